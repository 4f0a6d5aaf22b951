"""The quick reader gives what ruamel.yaml gives, or nothing."""

import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from unstyle.launch.plain_yaml import read_plain

WORDS = ["no", "on", "010", "1e-05", "1:30", "~", "null", "True", "0o7", "1_0", "2020-01-01", "é"]
SCALARS = st.one_of(
    st.none(), st.booleans(), st.integers(), st.floats(allow_nan=False), st.sampled_from(WORDS)
)


def dumped(content):
    YAML().dump(content, text := io.BytesIO())
    return text.getvalue()


def in_full(text):
    return YAML(typ="safe", pure=True).load(text)


@settings(derandomize=True)
@given(st.lists(SCALARS))
def test_what_unstyle_writes_is_read_back(values):
    content = {"sources": values, "settings": {"method": {}, **dict(enumerate(values))}}
    assert repr(read_plain(dumped(content))) == repr(content)


@settings(derandomize=True)
@given(st.text() | st.text("a1 .:-?#'\"\\\n\t\x85\u2028", max_size=200))
def test_any_name_is_read_as_the_full_reader_reads_it(name):
    text = dumped({"target": name, "sources": [name]})
    assert read_plain(text) in (None, in_full(text))
    assert read_plain(text) or not (name.isascii() and name.isalpha())


@pytest.mark.parametrize("word", WORDS)
def test_a_bare_word_means_what_it_does_in_yaml_1_2(word):
    text = f"key: {word}".encode()
    assert repr(read_plain(text)) == repr(in_full(text))


@pytest.mark.parametrize(
    "text",
    [
        b"",
        b"a: 1\na: 2",
        b"a: &x 1\nb: *x",
        b"a: !!str 1",
        b"<<:\n  a: 1",
        b"a: {b:1}",
        b"? - a\n: 1",
        b"%YAML 1.1\n---\na: no",
        b"a: 1\n---\nb: 2",
        b"a: b: c",
        b"a: \xff",
        pytest.param(b"[" * 60000, id="deep"),
    ],
)
def test_anything_else_is_left_to_the_full_reader(text):
    assert read_plain(text) is None

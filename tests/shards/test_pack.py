import io
import json
import os
import signal
import sys
import tarfile
from collections import Counter

import pytest
import webdataset
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import run, write_files
from unstyle import InputError, inspect, pack
from unstyle.shards import writer
from unstyle.shards.dataset import ShardSet
from unstyle.shards.format import NO_LABEL, Manifest
from unstyle.shards.images import Encoded
from unstyle.shards.sources.catalog import Entry

CLEAN = {"art/cat/1.png": None, "art/dog/2.png": None, "photo/dog/3.png": None}


def test_webdataset_and_the_index_both_give_back_every_file(images, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "SHARD_BYTES", 50_000)
    summary = pack(images, tmp_path)
    assert summary["shards"] > len(summary["domains"])
    data = ShardSet(tmp_path)
    tars = sorted(map(str, tmp_path.glob("*.tar")))
    seen = Counter()
    for row, sample in enumerate(webdataset.WebDataset(tars, shardshuffle=False)):
        name = json.loads(sample["json"])["name"]
        domain, label, _ = name.split("/")
        assert sample["png"] == data.read(row) == (images / name).read_bytes()
        assert int(sample["cls"]) == data.index["label"][row] == summary["classes"].index(label)
        assert row in data.rows(domain)
        seen[name] += 1
    assert len(seen) == seen.total() == 160


@settings(derandomize=True, database=None, deadline=None, max_examples=25)
@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(1, 3000)), min_size=1, max_size=20))
def test_the_index_finds_any_bytes_in_tars_as_tarfile_writes_them(tmp_path_factory, samples):
    folder = tmp_path_factory.mktemp("index")
    samples = [(domain, bytes([n]) * size) for n, (domain, size) in enumerate(sorted(samples))]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writer, "SHARD_BYTES", 10_000)
        shards = writer.ShardWriter(folder, len(samples))
        for n, (domain, content) in enumerate(samples):
            shards.add(Entry(domain, "cat", str(n), 1), 0, Encoded(content, "png", 1, 1))
        data = ShardSet(folder, Manifest(["cat"], *shards.finish(), [], 0))
    data.verify(data.shards(data.manifest.domains))
    for row, (domain, content) in enumerate(samples):
        assert (data.read(row), data.name_of(row)) == (content, f"{domain}/cat/{row}")
        assert row in data.rows(domain)
    for path in folder.glob("*.tar"):
        again = io.BytesIO()
        with (
            tarfile.open(path) as ours,
            tarfile.open(None, "w", again, format=tarfile.USTAR_FORMAT) as theirs,
        ):
            for member in ours:
                plain = tarfile.TarInfo(member.name)
                plain.size = member.size
                theirs.addfile(plain, ours.extractfile(member))
        assert again.getvalue() == path.read_bytes()


def test_the_same_images_give_the_same_bytes(images, shards, tmp_path):
    pack(images, tmp_path)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {
        path.name: path.read_bytes() for path in shards.iterdir()
    }


def test_clutter_changes_nothing(tmp_path):
    clean = pack(write_files(tmp_path / "clean", CLEAN), tmp_path / "a")
    clutter = ["art/.DS_Store", "art/cat/._1.png", "art/cat/Thumbs.db", "__MACOSX/art/cat/1.png"]
    messy = write_files(tmp_path / "messy", CLEAN | dict.fromkeys([*clutter, "README.txt"], b"x"))
    (messy / "art/cat/loop").symlink_to(messy)
    assert pack(messy, tmp_path / "b") == clean


def test_awkward_names_are_kept(tmp_path):
    names = ["Real World/Alarm Clock/two.dots v1.2 é.PNG", f"art/alarm clock/{'x' * 200}.png"]
    files = dict.fromkeys([*names, os.fsdecode(b"art/[b]ed/latin-\xe9.png")])
    summary = pack(write_files(tmp_path / "in", files), tmp_path / "out")
    assert summary["classes"] == ["[b]ed", "Alarm Clock"]
    assert summary["class_counts"]["art"] == {"[b]ed": 1, "Alarm Clock": 1}


def test_a_domain_without_class_folders_is_unlabelled(tmp_path):
    files = CLEAN | {"wild/4.png": None, "wild/5.png": None}
    summary = pack(write_files(tmp_path / "in", files), tmp_path / "out")
    assert (summary["classes"], summary["unlabelled"]) == (["cat", "dog"], ["wild"])
    data = ShardSet(tmp_path / "out")
    assert data.index["label"][data.rows("wild")].tolist() == [NO_LABEL] * 2
    assert data.manifest.format_version == 2


def test_rejects_are_named_with_their_causes(tmp_path):
    bad = {"art/cat/empty.jpg": b"", "art/cat/page.jpg": b"<html>", "art/loose.png": None}
    summary = pack(write_files(tmp_path / "in", CLEAN | bad), tmp_path / "out")
    assert summary["domains"] == {"art": 2, "photo": 1}
    assert summary["rejected"] == [
        {"file": "art/cat/empty.jpg", "cause": "empty file"},
        {"file": "art/cat/page.jpg", "cause": "not an image in a supported format"},
        {"file": "art/loose.png", "cause": "not inside a DOMAIN/CLASS folder"},
    ]


def test_many_rejects_fail_unless_they_are_accepted(tmp_path):
    empty = {f"art/cat/empty-{number}.jpg": b"" for number in range(10)}
    source = write_files(tmp_path / "in", CLEAN | empty)
    assert len(pack(source, tmp_path / "ten")["rejected"]) == 10
    write_files(source, {"art/cat/page.jpg": b"<html>"})
    with pytest.raises(InputError, match=r"over 1% of the 14 files .* art/cat/empty.*: empty file"):
        pack(source, tmp_path / "out")
    with pytest.raises(InputError, match="over 78%"):
        pack(source, tmp_path / "out", max_rejected=78)
    assert len(pack(source, tmp_path / "out", max_rejected=79)["rejected"]) == 11


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"notes.txt": b"x"}, "no images in"),
        ({"cat/1.png": None}, "no images in"),
        (CLEAN | {"art/cat/old/1.png": None}, "deeper than DOMAIN/CLASS/FILE"),
        ({"art/cat/1.png": b"x"}, "can be decoded"),
        (CLEAN | {"sketch/cat/1.png": b"x"}, "sketch can be decoded"),
        ({"art/a/1.png": None, "art/A/2.png": None}, "differ only in letter case"),
        ({"train/art/a/1.png": None, "test/Art/a/2.png": None}, "'art' is also spelled 'Art'"),
    ],
)
def test_a_source_that_cannot_be_packed_leaves_nothing(files, message, tmp_path):
    with pytest.raises(InputError, match=message):
        pack(write_files(tmp_path / "in", files), tmp_path / "out")
    assert not list((tmp_path / "out").glob("*"))


@pytest.mark.parametrize("name", ["manifest.json", "shard-000000.tar", "thesis.tex"])
def test_nothing_is_overwritten(name, images, tmp_path):
    (tmp_path / name).write_text("precious")
    with pytest.raises(InputError, match=r"not empty|already holds"):
        pack(images, tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]


def test_a_killed_pack_looks_unfinished_and_can_be_repeated(images, shards, tmp_path):
    script = """if True:
        import os, sys, unstyle
        unstyle.pack(*sys.argv[1:], on_progress=lambda n, _: n == 100 and os.kill(os.getpid(), 9))
    """
    assert run([sys.executable, "-c", script, images, tmp_path]).returncode == -signal.SIGKILL
    assert [path.name for path in tmp_path.iterdir()] == [".partial"]
    with pytest.raises(InputError, match="`unstyle pack` finished"):
        inspect(tmp_path)
    assert pack(images, tmp_path) == inspect(shards)


def test_ctrl_c_during_the_last_moves_leaves_nothing(images, tmp_path, monkeypatch):
    def move_then_interrupt(staged, path):
        staged.replace(path)
        raise KeyboardInterrupt

    monkeypatch.setattr("unstyle.shards.staging.commit", move_then_interrupt)
    with pytest.raises(KeyboardInterrupt):
        pack(images, tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["shard-000000.tar", "index.npy", "manifest.json"])
def test_damage_is_found(name, tmp_path):
    pack(write_files(tmp_path / "in", CLEAN), tmp_path / "out")
    content = bytearray((tmp_path / "out" / name).read_bytes())
    content[min(600, len(content) - 1)] ^= 0xFF
    (tmp_path / "out" / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name} is damaged"):
        inspect(tmp_path / "out", verify=True)
    with pytest.raises(InputError, match=f"{name} is damaged"):
        ShardSet(tmp_path / "out").read(0)

import json
import zlib

import pytest

from tests.support import command, encode, picture, succeed, write_files
from unstyle import inspect, pack

A, B, C, D = (encode(picture(10 * (seed + 1), 8, seed), "PNG") for seed in range(4))
FILES = {
    "art/train/cat/a.png": A,
    "photo/test/cat/a.png": A,
    "art/train/dog/b.png": B,
    "art/val/dog/b again.png": B,
    "art/train/cat/c.png": C,
    "art/train/dog/c.png": C,
    "art/train/dog/d.png": D,
}


@pytest.fixture
def leaky(tmp_path):
    pack(write_files(tmp_path / "in", FILES), tmp_path / "out")
    return tmp_path / "out"


def test_identical_images_are_named_with_what_they_leak_across(leaky):
    found = inspect(leaky)["duplicates"]
    assert (found["repeated"], found["across"]) == (3, {"domains": 1, "splits": 1, "classes": 1})
    assert {group["across"][0]: group["files"] for group in found["groups"]} == {
        "domains": ["art/cat/a.png", "photo/cat/a.png"],
        "splits": ["art/dog/b again.png", "art/dog/b.png"],
        "classes": ["art/cat/c.png", "art/dog/c.png"],
    }
    assert found["groups"][-1]["across"] == ["classes"]


def test_an_equal_crc_is_not_enough(tmp_path):
    # Any bytes followed by their own CRC have one and the same CRC.
    twins = [own + zlib.crc32(own).to_bytes(4, "little") for own in (A + b"1", A + b"2")]
    assert zlib.crc32(twins[0]) == zlib.crc32(twins[1])
    files = {"art/cat/1.png": twins[0], "photo/cat/2.png": twins[1]}
    summary = pack(write_files(tmp_path / "in", files), tmp_path / "out")
    assert summary["duplicates"]["repeated"] == 0


def test_a_folder_of_the_first_release_is_audited_alike(leaky):
    summary = inspect(leaky)
    facts = json.loads((leaky / "manifest.json").read_text())
    assert facts["format_version"] == 1
    del facts["source"], facts["unlisted_domains"]
    (leaky / "manifest.json").write_text(json.dumps(facts))
    (leaky / "duplicates.json").unlink()
    assert inspect(leaky) == summary


def test_inspect_prints_sizes_gaps_and_leaks(leaky):
    lines = [" ".join(own.split()) for own in succeed(command("inspect", leaky)).stdout.split("\n")]
    assert "art 10x8 30x8 40x8" in lines
    assert "photo has no image of dog" in lines
    assert "Identical across domains: art/cat/a.png, photo/cat/a.png" in lines


@pytest.mark.parametrize("text", ["[]", "[" * 100_000], ids=["list", "deep"])
def test_a_damaged_record_of_duplicates_is_passed_over(text, leaky):
    summary = inspect(leaky)
    (leaky / "duplicates.json").write_text(text)
    assert inspect(leaky) == summary

"""Folders and archives as they arrive give the shards of the clean form."""

import io
import os
import resource
import shutil
import struct
import tarfile
import unicodedata
import zipfile

import pytest
from PIL import Image

from tests.support import command, encode, last_line, picture, run, write_files
from unstyle import InputError, pack

NAMES = ["art/café/1 a.png", "art/train/2.png", "Real World/café/3.png", "Real World/dog/4.png"]
FILES = {name: encode(picture(seed=seed), "PNG") for seed, name in enumerate(NAMES)}
SPLITS = dict(zip(NAMES, ["train", "crossval", "train", "test"], strict=True))
CLUTTER = dict.fromkeys(["__MACOSX/art/dog/._1.png", "art/.DS_Store", "art/notes.txt"], b"x")


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    return pack(write_files(folder / "in", FILES), folder / "out")


def renamed(pattern):
    def rename(name):
        domain, _, rest = name.partition("/")
        return pattern.format(domain=domain, rest=rest, split=SPLITS[name])

    return {rename(name): content for name, content in FILES.items()}


def write_archive(path, files):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content)
        return path
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.SYMTYPE, content, b""
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return path


@pytest.mark.parametrize(
    "files",
    [
        renamed("PACS/kfold/{domain}/{rest}"),
        renamed("{domain}/images/{rest}"),
        renamed("{domain}/{domain}/{rest}"),
        renamed("set/set/{domain}/{domain}/images/images/{rest}"),
        {unicodedata.normalize("NFD", name): content for name, content in FILES.items()},
    ],
)
def test_folders(files, clean, tmp_path):
    assert pack(write_files(tmp_path / "in", files), tmp_path / "out") == clean


def test_a_picture_beside_the_wrapping_folder_is_a_stray(clean, tmp_path):
    files = renamed("PACS/{domain}/{rest}") | {"docs/teaser.png": None}
    summary = pack(write_files(tmp_path / "in", files), tmp_path / "out")
    assert summary["fingerprint"] == clean["fingerprint"]
    assert [reject["file"] for reject in summary["rejected"]] == ["docs/teaser.png"]


def test_links_are_followed_and_a_broken_one_is_named(clean, tmp_path, caplog):
    write_files(tmp_path / "real", FILES)
    (tmp_path / "in").mkdir()
    for domain in ("art", "Real World", "gone"):
        (tmp_path / "in" / domain).symlink_to(tmp_path / "real" / domain)
    assert pack(tmp_path / "in", tmp_path / "out") == clean
    assert "gone: the link leads nowhere" in caplog.text


@pytest.mark.parametrize(
    "pattern",
    ["{domain}/{split}/{rest}", "VLCS/{domain}/{split}/{rest}", "{split}/{domain}/{rest}"],
)
def test_split_folders_are_as_lists(pattern, tmp_path):
    lists = {f"{n}_{split}.txt": name.encode() for n, (name, split) in enumerate(SPLITS.items())}
    lists = write_files(tmp_path / "lists", lists)
    listed = pack(write_files(tmp_path / "clean", FILES), tmp_path / "a", lists=lists)
    assert pack(write_files(tmp_path / "in", renamed(pattern)), tmp_path / "b") == listed


def test_splits_may_repeat_a_file_name_and_a_full_folder_is_left_out(tmp_path):
    names = [f"art/{split}/cat/1.png" for split in ("train", "test", "full")]
    files = dict.fromkeys([*names, "wild/train/1.png", "wild/test/1.png"])
    summary = pack(write_files(tmp_path / "in", files), tmp_path / "out")
    assert [*summary["split_counts"].values()] == [{"train": 1, "validation": 0, "test": 1}] * 2
    assert (summary["unlisted"], summary["unlabelled"]) == (1, ["wild"])


@pytest.mark.parametrize("name", ["set.zip", "set.tar", "set.tar.gz"])
@pytest.mark.parametrize("pattern", ["./{domain}/{rest}", "/set\\{domain}\\{rest}"])
def test_archives(name, pattern, clean, tmp_path):
    archive = write_archive(tmp_path / name, CLUTTER | renamed(pattern))
    assert pack(archive, tmp_path / "out") == clean
    assert not list((tmp_path / "out").glob(".*"))


@pytest.mark.parametrize(
    ("archive", "pattern"),
    [
        ("{split}.zip", "{domain}/{rest}"),
        ("{split}.zip", "{split}/{domain}/{rest}"),
        ("set_{split}.tar.gz", "set/{domain}/{rest}"),
        ("{split}/{domain}.zip", "{domain}/{rest}"),
    ],
)
def test_an_archive_for_each_split_is_as_split_folders(archive, pattern, tmp_path):
    expected = pack(write_files(tmp_path / "a", renamed("{domain}/{split}/{rest}")), tmp_path / "b")
    archives = {}
    for path, (name, content) in zip(NAMES, renamed(pattern).items(), strict=True):
        own = archive.format(split=SPLITS[path], domain=path.partition("/")[0])
        archives.setdefault(tmp_path / "in" / own, {})[name] = content
    for path, files in archives.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_archive(path, files)
    assert pack(tmp_path / "in", tmp_path / "out") == expected


def test_a_folder_with_an_archive_for_each_domain(clean, tmp_path):
    for domain in ("art", "Real World"):
        own = {name: content for name, content in FILES.items() if name.startswith(domain)}
        write_archive(tmp_path / f"{domain}.zip", own)
    assert pack(tmp_path, tmp_path / "out") == clean
    shutil.copy(tmp_path / "art.zip", tmp_path / "art (1).zip")
    with pytest.raises(InputError, match=r"holds art/café/1 a\.png twice"):
        pack(tmp_path, tmp_path / "again")


@pytest.mark.parametrize(
    ("name", "member", "message"),
    [
        ("set.zip", {"../../escaped.png": b"x"}, "leads outside the archive"),
        ("set.tar", {"art/../../../escaped.png": b"x"}, "leads outside the archive"),
        ("set.tar", {"photo": ".."}, "'photo' is a link"),
    ],
)
def test_an_archive_writes_nothing_outside(name, member, message, tmp_path):
    with pytest.raises(InputError, match=message):
        pack(write_archive(tmp_path / name, FILES | member), tmp_path / "out")
    assert {path.name for path in tmp_path.rglob("*")} == {name, "out"}


@pytest.mark.parametrize("name", ["set.zip", "set.tar", "set.tar.gz"])
def test_a_download_cut_short_is_refused(name, tmp_path):
    archive = write_archive(tmp_path / name, FILES)
    end = archive.stat().st_size - 6
    if name == "set.tar":  # between two members, where tarfile sees nothing wrong
        with tarfile.open(archive) as tar:
            end = tar.getmembers()[-1].offset
    archive.write_bytes(archive.read_bytes()[:end])
    with pytest.raises(InputError, match=f"cannot unpack .*{name}"):
        pack(archive, tmp_path / "out")


def pack_under_caps(source, *words):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (300 * 2**20,) * 2)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**20,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    one_thread = {"OPENBLAS_NUM_THREADS": "1"}  # each takes memory of its own
    words = command("pack", source, source.parent / "out", *words)
    return run(words, preexec_fn=cap, env=os.environ | one_thread)


@pytest.mark.parametrize("name", ["bomb.zip", "bomb.tar.gz"])
def test_an_archive_that_expands_too_far_is_refused_under_caps(name, tmp_path):
    archive = write_archive(tmp_path / name, {"art/cat/1.png": bytes(320 * 2**20)})
    assert "expands to over 100 times its size" in last_line(pack_under_caps(archive))


@pytest.mark.parametrize(
    ("size", "message"), [(2**29 + 1, "is over 512 MiB"), (2**29, "memory ran out")]
)
def test_a_zips_directory_is_bounded(size, message, tmp_path):
    with (archive := tmp_path / "set.zip").open("wb") as file:
        file.seek(size)
        file.write(struct.pack("<4s4H2LH", b"PK\5\6", 0, 0, 1, 1, size, 0, 0))
    assert message in last_line(pack_under_caps(archive))


def test_a_list_without_line_ends_is_not_read_whole(tmp_path):
    source = write_files(tmp_path / "in", FILES | {"art_train.txt": b"\n"})
    os.truncate(source / "art_train.txt", 2**30)
    assert "line 2: it has over" in last_line(pack_under_caps(source, "--lists", source))


def test_an_image_beyond_the_memory_is_not_called_damaged(tmp_path):
    vast = encode(Image.new("1", (10_000, 10_000)), "PNG")
    source = write_files(tmp_path / "in", FILES | {"art/train/a.png": b"", "art/train/b.png": vast})
    os.truncate(source / "art/train/a.png", 2**29)
    assert pack_under_caps(source).stdout.count("too large for the memory") == 2


@pytest.mark.parametrize("name", ["set", "set.zip", "set.tar"])
def test_folders_nested_without_end_are_refused(name, tmp_path):
    write = write_files if name == "set" else write_archive
    with pytest.raises(InputError, match="nests folders over 100 deep"):
        pack(write(tmp_path / name, {"a/b/" * 51 + "1.png": b"x"}), tmp_path / "out")


@pytest.mark.parametrize("source", ["in", "in/set.tar"])
@pytest.mark.parametrize(
    ("kind", "size", "count", "message"),
    [
        (tarfile.XHDTYPE, 2**32, 1, "header is over 1 MiB"),
        (tarfile.GNUTYPE_LONGNAME, 2**32, 1, "header is over 1 MiB"),
        (tarfile.XHDTYPE, 0, 1500, "cannot unpack"),
    ],
)
def test_a_tars_extended_headers_are_bounded(source, kind, size, count, message, tmp_path):
    header = tarfile.TarInfo("header")
    header.type, header.size = kind, size
    write_files(tmp_path, {"in/set.tar": header.tobuf() * count + bytes(1024)})
    with pytest.raises(InputError, match=message):
        pack(tmp_path / source, tmp_path / "out")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"sketch.zip": b"", "sketch/notes.txt": b""}, "sketch.zip: unpack it"),
        ({"art.v2.zip": b""}, "art.v2.zip: unpack it"),
        ({"sketch.rar": b""}, "sketch.rar: unpack it"),
        ({"art.parquet": b""}, "art.parquet: to pack it"),
    ],
)
def test_no_file_of_images_is_skipped_in_silence(files, message, tmp_path, caplog):
    pack(write_files(tmp_path / "in", FILES | files), tmp_path / "out")
    assert message in caplog.text


def test_an_archive_that_is_not_read_is_named(clean, tmp_path, caplog):
    files = FILES | {"art.zip": b"", "sketch.zip": b""}
    assert pack(write_files(tmp_path / "in", files), tmp_path / "a") == clean
    [message] = caplog.messages
    assert "sketch.zip: unpack it" in message
    assert pack(write_archive(tmp_path / "set.zip", files), tmp_path / "b") == clean
    assert "Skipped sketch.zip in" in caplog.text


@pytest.mark.parametrize("name", ["PACS.zip", "PACS.tar.gz"])
def test_lists_inside_the_archive(name, tmp_path):
    lists = {
        f"PACS/splits/{n}_{SPLITS[own]}_kfold.txt": own.encode() for n, own in enumerate(NAMES)
    }
    files = renamed("PACS/kfold/{domain}/{rest}") | lists | {"PACS/README.txt": b"\xff"}
    folder, archive = write_files(tmp_path / "in", files), write_archive(tmp_path / name, files)
    unpacked = pack(folder, tmp_path / "a", lists=folder / "PACS/splits")
    assert pack(archive, tmp_path / "b", lists=archive) == unpacked
    assert pack(folder, tmp_path / "d", lists=folder) == unpacked
    write_archive(archive, files | {"PACS/mini/art_train.txt": b""})
    with pytest.raises(InputError, match="lie apart"):
        pack(archive, tmp_path / "c", lists=archive)


@pytest.mark.parametrize(
    "pattern", ["{split}/{domain}/{rest}", "{domain}/{split}/{rest}", "{domain}/images/{rest}"]
)
def test_an_unlabelled_domains_one_split_is_no_class(pattern, tmp_path):
    files = renamed(pattern) | {pattern.format(domain="wild", split="test", rest="5.png"): None}
    summary = pack(write_files(tmp_path / "in", files), tmp_path / "out")
    assert (summary["classes"], summary["unlabelled"]) == (["café", "dog", "train"], ["wild"])


def test_a_subfolder_does_not_turn_classes_into_domains(tmp_path):
    names = ["train/cat/1.png", "train/dog/2.png", "test/cat/3.png", "test/cat/old/4.png"]
    with pytest.raises(InputError, match="test/cat/old lie deeper"):
        pack(write_files(tmp_path / "in", dict.fromkeys(names)), tmp_path / "out")


def test_doubled_folders_keep_their_lists_and_unlabelled_domains(tmp_path):
    def packed(name, files):
        source = write_files(tmp_path / name, files | {"all_test.txt": "\n".join(listed).encode()})
        return pack(source, tmp_path / f"{name}-out", lists=source)

    listed = [*NAMES, "wild/5.png"]
    doubled = renamed("{domain}/{domain}/{rest}") | {"wild/wild/5.png": FILES[NAMES[0]]}
    assert packed("doubled", doubled) == packed("clean", FILES | {"wild/5.png": FILES[NAMES[0]]})


@pytest.mark.parametrize(
    "names",
    [
        ["art/cat/1.png", "dog/dog/2.png"],
        ["art/art/cat/1.png", "art/art/dog/2.png", "dog/dog/3.png"],
    ],
)
def test_a_class_named_like_its_domain_is_no_double(names, tmp_path):
    summary = pack(write_files(tmp_path / "in", dict.fromkeys(names)), tmp_path / "out")
    assert summary["class_counts"]["dog"] == {"cat": 0, "dog": 1}


@pytest.mark.parametrize(
    ("art", "world"),
    [
        (("art.tar", "art/"), ("Real World.tar", "./Real World/")),
        (("art.tar", "art/"), ("Real World.zip", "Real World/")),
        (("art.tar", ""), ("Real World.tar.gz", "")),
        (("art.zip", "images/"), ("Real World.zip", "images/")),
        (("all/v1.zip", "art/"), ("all/Real World.zip", "")),
        (("art/images.zip", "images/"), ("Real World/images.zip", "")),
    ],
)
def test_an_archive_holds_its_domain_or_is_named_for_it(art, world, tmp_path):
    files = FILES | {"art/dog/5.png": FILES[NAMES[0]]}
    clean = write_files(tmp_path / "clean", files)
    for domain, (name, top) in {"art/": art, "Real World/": world}.items():
        own = {key.replace(domain, top): files[key] for key in files if key.startswith(domain)}
        (path := tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        write_archive(path, CLUTTER | own)
    assert pack(tmp_path / "in", tmp_path / "a") == pack(clean, tmp_path / "b")


def write_domains(folder, names, **more):
    for name in names:
        files = ["cat/1.png", "dog/2.png", *more.get(name.partition(".")[0], [])]
        write_archive(folder / name, dict.fromkeys(files, FILES[NAMES[0]]))


@pytest.mark.parametrize("other", ["art_test.zip", "art-001.tar", "art (1).zip", "Art.tar.gz"])
def test_two_parts_of_a_domain_are_not_two_domains(other, tmp_path):
    write_domains(tmp_path, ["art.zip", "photo.zip", other])
    with pytest.raises(InputError, match="may be parts of one domain"):
        pack(tmp_path, tmp_path / "out")


def test_numbered_sites_are_domains_and_a_companion_file_changes_nothing(tmp_path):
    write_domains(tmp_path, ["site_1.tar.gz", "site_2.tar.gz"], site_1=["dog/2.xml"])
    assert pack(tmp_path, tmp_path / "out")["domains"] == {"site_1": 2, "site_2": 2}


def test_a_stray_image_does_not_turn_an_archives_classes_into_domains(tmp_path):
    write_domains(tmp_path, ["art.zip", "photo.zip"], art=["docs/figures/1.png"])
    with pytest.raises(InputError, match="art/docs/figures lie deeper"):
        pack(tmp_path, tmp_path / "out")


@pytest.mark.parametrize(("name", "member"), [("wild.zip", "5.png"), ("more.zip", "wild/5.png")])
def test_an_archive_of_an_unlabelled_domain(name, member, tmp_path):
    write_archive(tmp_path / "set.zip", FILES)
    write_archive(tmp_path / name, {member: FILES[NAMES[0]]})
    assert pack(tmp_path, tmp_path / "out")["unlabelled"] == ["wild"]


@pytest.mark.parametrize(
    ("name", "members"), [("{}-0.tar.gz", ["a/1.png", "a/1.cls"]), ("{}/0.tar", ["1.png"])]
)
def test_no_class_is_made_of_a_shards_name_or_keys(name, members, tmp_path):
    for domain in ("art", "photo"):
        (path := tmp_path / name.format(domain)).parent.mkdir(exist_ok=True)
        write_archive(path, dict.fromkeys(members, FILES[NAMES[0]]))
    with pytest.raises(InputError, match="no image"):
        pack(tmp_path, tmp_path / "out")

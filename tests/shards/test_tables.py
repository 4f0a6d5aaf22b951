"""CSV, Parquet and other tools' WebDataset tars."""

import json
import os
import shutil
import unicodedata
from pathlib import Path

import pyarrow
import pytest
import webdataset
from pyarrow.parquet import write_table

from tests.support import command, encode, picture, succeed, write_files
from unstyle import InputError, inspect, pack
from unstyle.shards.dataset import ShardSet
from unstyle.shards.images import standardize_bytes
from unstyle.shards.sources.records import implied_by_paths

ROWS = [("art", "dog", "1 é"), ("photo", "cat", "2"), ("art", "cat", "3"), ("photo", "dog", "4")]
IMAGES = [encode(picture(seed=seed), "PNG") for seed in range(len(ROWS))]
FILES = {"{}/{}/{}.png".format(*row): image for row, image in zip(ROWS, IMAGES, strict=True)}
CSV = "path,label,domain\n" + "".join(f"{d}/{c}/{f}.png,{c},{d}\n" for d, c, f in ROWS)
NUMBERED = CSV.replace(",dog", ",1").replace(",cat", ",2")
CLASSES = ["dog", "cat"]


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    return pack(write_files(folder / "in", FILES), folder / "out")


def pack_csv(folder, text, files=FILES, **options):
    write_files(folder, files | {"set.csv": text.encode()})
    return pack(folder / "set.csv", folder / "out", **options)


def with_splits(*splits):
    lines = CSV.splitlines()
    return "".join(f"{lines[line]},{split}\n" for line, split in [(0, "split"), *splits])


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        "\ufeff" + CSV.replace("\n", "\r\n").replace(",", ";").replace("/", "\\"),
        "sep=;\nMy images;;\n;;\n" + CSV.replace(",", ";").replace("\n", ";;\n;;;;\n"),
        CSV.replace(",", "\t").replace("path\tlabel\tdomain", "File Name\tClass\tDomain "),
        '"' + CSV.strip().replace(",", '", "').replace("\n", '"\n"') + '"',
        CSV + CSV,
        CSV.replace(",", ";").replace("domain", "domain;size, kB"),
        unicodedata.normalize("NFD", CSV),
        NUMBERED.replace(",2", ",2.0").replace(",1", ",1.00E+00"),
    ],
)
def test_a_csv_as_spreadsheets_save_it(text, clean, tmp_path):
    assert pack_csv(tmp_path, text) == clean


def test_a_csv_of_ones_own_columns_and_numbers(clean, tmp_path):
    files = {f"all/{name.split('/')[-1]}": image for name, image in FILES.items()}
    text = "site,y,path\n" + "".join(f"{d},{CLASSES.index(c)},all/{f}.png\n" for d, c, f in ROWS)
    write_files(tmp_path, files | {"set.csv": text.encode(), "classes.txt": b"dog\r\ncat\r\n"})
    options = ["--column", "domain=site", "--column", "label=y", "--classes", "classes.txt"]
    succeed(command("pack", tmp_path / "set.csv", tmp_path / "out", *options), cwd=tmp_path)
    assert inspect(tmp_path / "out") == clean


def test_a_csv_gives_splits(tmp_path):
    text = with_splits((1, "Train"), (1, "test"), (2, "train test"), (3, "val"), (4, "one_shot"))
    summary = pack_csv(tmp_path, text)
    assert summary["split_counts"] == {
        "art": {"train": 1, "validation": 1, "test": 1},
        "photo": {"train": 1, "validation": 0, "test": 1},
    }
    assert summary["shot_counts"]["photo"] == {"one_shot": 1, "three_shots": 0}


def test_an_empty_label_suits_only_an_unlabelled_domain(tmp_path):
    text = CSV.replace("cat,photo", ",photo").replace("dog,photo", ",photo")
    summary = pack_csv(tmp_path, text.replace("cat,art", ",art"))
    assert (summary["unlabelled"], summary["domains"]) == (["photo"], {"art": 1, "photo": 2})
    assert "set.csv, line 4" in summary["rejected"][0]["file"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CSV.replace("3.png", "9.png"), "line 4: there is no image 'art/cat/9.png'"),
        (CSV.replace("3.png,cat", "3.png,dog"), r"line 4\): the label 'dog' contradicts the"),
        (NUMBERED.replace("3.png,2", "3.png,1"), "line 4: label 1 .* contradicts .*line 3"),
        (CSV + "art/cat/3.png,cat,photo", "line 6: its domain or label contradicts .*line 4"),
        (CSV.replace("3.png,cat", "3.png,cat,wild"), "line 4: more cells than columns"),
        (CSV.replace("cat,art", "cat,Art"), "line 4: the domain 'Art' is also spelled 'art'"),
        (CSV.replace("cat,art", "cat,"), "line 4: it has no domain"),
        (CSV.replace("cat,art", "cat,a/b"), "line 4: 'a/b' cannot be a domain"),
        (CSV.replace("cat,art", "cat,\uff41rt."), "line 4: the domain .* is also spelled 'art'"),
        (CSV.replace("cat,art", "Dog,art").replace(",cat", ",x"), "differ only in letter case"),
        (CSV.replace("cat,art", "NA,art"), "line 4: the label 'NA' looks like a missing value"),
        (CSV.replace("domain", "site"), "line 1: no column for the domain among path, label, site"),
        (CSV.replace("label", "class,category"), "several columns for the label"),
        (CSV.replace("cat,photo", 'cat,"photo'), "line 2: what follows is not CSV"),
        (NUMBERED.replace("2,art", "2,web"), r"line 4\) does not lie so; correct its domain"),
        (CSV.partition("\n")[2], "has no header"),
        (with_splits((1, "holdout")), "line 2: 'holdout' is not a split"),
        (with_splits((1, "train"), (1, "val")), "line 3: .* both training and validation"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_a_doubtful_csv_is_refused(text, message, tmp_path):
    with pytest.raises(InputError, match=message):
        pack_csv(tmp_path, text)


def write_parquet(path, places, *, with_domain=True):
    rows = [
        {"image": {"bytes": IMAGES[n], "path": f"/home/{file}.png"}, "label": CLASSES.index(name)}
        | ({"domain": domain} if with_domain else {})
        for n, (domain, name, file) in enumerate(ROWS)
        if n in places
    ]
    features = {"image": {"_type": "Image"}, "label": {"names": CLASSES, "_type": "ClassLabel"}}
    facts = {"huggingface": json.dumps({"info": {"features": features}})}
    path.parent.mkdir(parents=True, exist_ok=True)
    write_table(pyarrow.Table.from_pylist(rows).replace_schema_metadata(facts), path)
    return path


def test_parquet_with_a_domain_column(clean, tmp_path):
    write_parquet(tmp_path / "in/data/train-00000-of-00002.parquet", [0, 1])
    write_parquet(tmp_path / "in/data/train-00001-of-00002.parquet", [2, 3])
    assert pack(write_files(tmp_path / "in", {"banner.png": None}), tmp_path / "a") == clean
    assert pack(write_parquet(tmp_path / "set.parquet", range(4)), tmp_path / "b") == clean


@pytest.mark.parametrize(
    "pattern",
    ["{0}/{1}-00000-of-00001", "{1}-{0}-000", "{0}/partial-{1}/0000", "domain={0}/split={1}/0"],
)
def test_parquet_paths_give_domains_and_splits(pattern, tmp_path):
    for name, places in {"art/train": [0], "art/test": [2], "photo/validation": [1, 3]}.items():
        path = tmp_path / f"in/{pattern.format(*name.split('/'))}.parquet"
        write_parquet(path, places, with_domain=False)
    assert pack(tmp_path / "in", tmp_path / "out")["split_counts"] == {
        "art": {"train": 1, "validation": 0, "test": 1},
        "photo": {"train": 0, "validation": 2, "test": 0},
    }


def test_damaged_parquet_is_refused(tmp_path):
    path = write_parquet(tmp_path / "set.parquet", range(4))
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match=r"cannot read .*set\.parquet"):
        pack(path, tmp_path / "out")


def write_tar(path, samples):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file, webdataset.TarWriter(file) as tar:
        for sample in samples:
            tar.write(sample)
    return path.parent


def samples():
    return [
        {"__key__": file, "png": image, "json": {"domain": domain, "label": name}}
        for (domain, name, file), image in zip(ROWS, IMAGES, strict=True)
    ]


def test_foreign_tars_are_checked_and_indexed_where_they_lie(tmp_path):
    cmyk = encode(picture().convert("CMYK"), "JPEG")
    facts = {"domain": "art", "label": "cat"}
    first, *rest = samples()
    odd = [{"__key__": "cmyk", "jpg": cmyk}, {"__key__": "cut", "png": IMAGES[0][:-300]}]
    odd = [own | {"json": facts} for own in odd]
    source = write_tar(tmp_path / "a/tars/shard-000000.tar", [first, *odd, *rest])
    before = (source / "shard-000000.tar").read_bytes()
    summary = pack(source, tmp_path / "a/index")
    assert summary["shards"] == 2  # theirs, and one for the converted image
    assert summary["rejected"][0]["file"].endswith("shard-000000.tar, sample cut")

    moved = (tmp_path / "a").rename(tmp_path / "b")
    assert inspect(moved / "index", verify=True) == summary
    data = ShardSet(moved / "index")
    assert data.manifest.format_version == 2
    assert [(data.read(row), data.index["label"][row]) for row in data.rows("art")] == [
        (IMAGES[0], 1),
        (IMAGES[2], 0),
        (standardize_bytes(cmyk).data, 0),
    ]
    assert [path.read_bytes() for path in (moved / "tars").iterdir()] == [before]
    shutil.rmtree(moved / "tars")
    with pytest.raises(InputError, match=r"tars/shard-000000\.tar cannot be read"):
        data.read(0)


def test_copied_tars_give_the_clean_shards(clean, tmp_path):
    for domain in ("art", "photo"):
        own = [
            {
                "__key__": f"a.b/{s['__key__']}",
                "png": s["png"],
                "cls": CLASSES.index(facts["label"]),
            }
            for s in samples()
            if (facts := s["json"])["domain"] == domain
        ]
        write_tar(tmp_path / f"in/shards/{domain}-train-000000.tar", own)
    (classes := tmp_path / "classes.txt").write_text("dog\ncat\n")
    assert pack(tmp_path / "in", tmp_path / "out", classes=classes, copy=True) == clean


def test_a_sample_with_two_images_needs_a_choice(tmp_path):
    source = write_tar(tmp_path / "in/all.tar", [s | {"mask.png": IMAGES[0]} for s in samples()])
    with pytest.raises(InputError, match=r"all\.tar, sample 1 é: .* --column image="):
        pack(source, tmp_path / "out")
    pack(source, tmp_path / "out", columns={"image": "png"})
    assert ShardSet(tmp_path / "out").read(1) == IMAGES[2]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("ant\n\ndog\ncat\n", "line 2: it is empty"),
        ("", "line 1: it is empty"),
        ("ant\ncrane\ncrane\n", "line 3: 'crane' is also on line 2"),
    ],
)
def test_class_names_neither_shift_nor_merge(names, message, tmp_path):
    (classes := tmp_path / "classes.txt").write_text(names)
    with pytest.raises(InputError, match=message):
        pack_csv(tmp_path, NUMBERED, classes=classes)


def test_numbered_labels_take_the_folders_below_images(clean, tmp_path):
    files = {name.replace("art/", "Art/images/"): image for name, image in FILES.items()}
    assert pack_csv(tmp_path, NUMBERED.replace("art/", "Art/images/"), files) == clean


def test_a_file_of_an_unknown_split_is_not_trained_on(tmp_path):
    write_parquet(tmp_path / "in/train-00000.parquet", [0, 1])
    write_parquet(tmp_path / "in/eval-00000.parquet", [2, 3])
    with pytest.raises(InputError, match=r"eval-00000.* only one has a split"):
        pack(tmp_path / "in", tmp_path / "out")


def test_parquet_labels_of_other_kinds(tmp_path):
    def pack_label(label):
        facts = {"info": {"features": {"label": {"names": CLASSES}}}}
        table = pyarrow.table({"image": IMAGES[:1], "label": [label], "domain": ["art"]})
        path = tmp_path / "set.parquet"
        write_table(table.replace_schema_metadata({"huggingface": json.dumps(facts)}), path)
        return pack(path, tmp_path / "out")

    with pytest.raises(InputError, match="several labels"):
        pack_label([0, 1])
    with pytest.raises(InputError, match="label 2 is not among its 2 names"):
        pack_label(2)
    assert pack_label(b"cat")["classes"] == ["cat"]


def test_two_samples_of_one_key_are_refused(tmp_path):
    source = write_tar(tmp_path / "in/all.tar", [s | {"__key__": "1"} for s in samples()])
    with pytest.raises(InputError, match=r"holds 1\.json twice"):
        pack(source, tmp_path / "out")


def test_a_tars_parquet_description_is_passed_over(clean, tmp_path):
    source = write_files(write_tar(tmp_path / "in/00000.tar", samples()), {"00000.parquet": b""})
    assert pack(source, tmp_path / "out", copy=True) == clean


def test_a_number_that_may_be_part_of_a_domain_merges_none():
    files = [Path("site-100-000000.tar"), Path("site-200-000000.tar")]
    assert [own["domain"] for own in implied_by_paths(Path(), files).values()] == [None, None]


@pytest.mark.parametrize("facts", ["[" * 100_000, '{"info": null}'], ids=["deep", "null"])
def test_damaged_parquet_metadata_is_refused(facts, tmp_path):
    table = pyarrow.table({"image": IMAGES[:1], "label": [0], "domain": ["art"]})
    write_table(table.replace_schema_metadata({"huggingface": facts}), tmp_path / "set.parquet")
    with pytest.raises(InputError, match="metadata is damaged"):
        pack(tmp_path / "set.parquet", tmp_path / "out")


def test_json_nested_without_end_is_refused(tmp_path):
    source = write_tar(tmp_path / "in/all.tar", [samples()[1] | {"json": b"[" * 100_000}])
    with pytest.raises(InputError, match="sample 2: its json is no JSON object"):
        pack(source, tmp_path / "out")


@pytest.mark.parametrize("words", [["in/set.csv"], ["in", "--lists", "in"]])
def test_accents_under_an_ascii_locale(words, clean, tmp_path):
    lists = dict.fromkeys(["all_train.txt", "all_test.txt"], "\n".join(FILES).encode())
    write_files(tmp_path / "in", FILES | lists | {"set.csv": CSV.encode()})
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    succeed(command("pack", *words, "out"), cwd=tmp_path, env=os.environ | locale)
    assert inspect(tmp_path / "out") == clean


@pytest.mark.parametrize("label", [{"cls": b"\x80\x04K\x01."}, {"json": b'{"label": "\\ud800"}'}])
def test_a_label_that_is_not_text_names_no_class(label, tmp_path):
    source = write_tar(tmp_path / "in/art-000.tar", [{"__key__": "1", "png": IMAGES[0]} | label])
    with pytest.raises(InputError, match="sample 1: its label is not text"):
        pack(source, tmp_path / "out")

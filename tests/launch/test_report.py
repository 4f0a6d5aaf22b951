"""Tables and the page, from one real run whose copies are given other scores."""

import csv
import json
import re
import shutil
from html.parser import HTMLParser

import pytest

from tests.support import TINY, command, run, succeed
from unstyle import InputError, pack, report, train
from unstyle.launch.sweeps.index import Candidate, Cell, Index, write_index

SCRIPT, FORMULA = "<script>alert(1)&|$_%\\", "=1+1"
# Each point's validation and target accuracy, for seeds 0 and 1.
SCORES = {
    ("art", 0.1): [(90, 60), (80, 64)],
    ("art", 1.0): [(86, 70), (83, 72)],
    (FORMULA, 0.1): [(50, 40), (50, 42)],
    (FORMULA, 1.0): [(60, 30), (60, 30)],
}


@pytest.fixture(scope="module")
def real(images, tmp_path_factory):
    folder = tmp_path_factory.mktemp("real")
    renamed = shutil.copytree(images, folder / "images")
    for star in renamed.glob("*/star"):
        star.rename(star.with_name(SCRIPT))
    (renamed / "flat").rename(renamed / "<img src=x>")
    pack(renamed, folder / "shards")
    train("sagnet", data=folder / "shards", target="neon", out=folder / "run", settings=TINY)
    shutil.rmtree(folder / "run/checkpoints")
    (folder / "run/model.safetensors").unlink()
    return folder / "run"


@pytest.fixture
def sweep(real, tmp_path):
    cells = {column: Cell(SCRIPT, column, "sagnet-paper") for column, _ in SCORES}
    for (column, value), scores in SCORES.items():
        runs = {seed: f"{column}/{value}/{seed}" for seed in (0, 1)}
        cells[column].candidates.append(Candidate({"method.lambda_adv": value}, runs))
        for name, (validation, target) in zip(runs.values(), scores, strict=True):
            path = shutil.copytree(real, tmp_path / name) / "result.json"
            own = {"validation_accuracy": validation, "target_accuracy": target}
            path.write_text(json.dumps(json.loads(path.read_text()) | own))
    index = Index([0, 1], [0, 1], "source-validation", [*cells.values()], is_complete=True)
    write_index(tmp_path, index)
    return tmp_path


def test_the_table_has_the_point_that_validates_best(sweep):
    results = report(sweep)
    assert results.accuracy_table()[1][1:] == [
        "sagnet-paper",
        "62.0 ± 2.0",
        "30.0 ± 0.0",
        "46.0 ± 1.0",
    ]
    assert results.choice_table()[1][1:] == ["method.lambda_adv", "0.1", "1.0"]


def test_the_oracle_is_labelled_everywhere(sweep):
    printed = succeed(command("report", sweep, "--selection", "oracle")).stdout
    assert "71.0 ± 1.0" in printed
    assert "ORACLE" in printed
    for name in ("table.md", "table.tex", "table.csv", "report.html"):
        assert "oracle" in (sweep / "report" / name).read_text()
    with pytest.raises(InputError, match="lacks the runs"):
        report(sweep, selection="leave-one-source-out")


def test_missing_runs_show_as_missing(sweep):
    for path in [*sweep.glob("art/*/1/result.json"), *sweep.glob("=*/*/*/result.json")]:
        path.unlink()
    assert report(sweep).accuracy_table()[1][2:] == ["60.0 (1 of 2 seeds)", "missing", "missing"]


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(source)

    def handle_starttag(self, tag, _):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_names_stay_text(sweep):
    files = report(sweep).folder
    page = Page((files / "report.html").read_text())
    assert not page.tags & {"script", "img"}
    assert f"{SCRIPT} as " in page.text  # in the confusion matrix
    assert "<img src=x>" in page.text
    for name in ("table.csv", "runs.csv"):
        cells = [cell for line in csv.reader((files / name).open()) for cell in line]
        assert f"'{FORMULA}" in cells
        assert not any(cell.startswith("=") for cell in cells)
    latex = r"\textless{}script\textgreater{}alert(1)\&\textbar{}\$\_\%\textbackslash{} & "
    assert latex in (files / "table.tex").read_text()
    assert r"| \<script\>alert(1)\&\|\$\_%\\ |" in (files / "table.md").read_text()


def test_the_page_opens_with_no_error_and_no_request(sweep, tmp_path_factory):
    if not shutil.which("chromium") or run(["unshare", "--map-root-user", "-n", "true"]).returncode:
        pytest.skip("needs chromium, and a network namespace to keep it in")
    page, profile = report(sweep).page, tmp_path_factory.mktemp("chromium")
    words = ["unshare", "--map-root-user", "--net", "chromium", "--headless", "--no-sandbox"]
    words += ["--disable-gpu", "--disable-background-networking", f"--user-data-dir={profile}"]
    process = succeed([*words, "--enable-logging=stderr", "--dump-dom", page.as_uri()])
    # The page's own policy forbids every request, and a refused one would be on the console.
    assert "default-src 'none'" in process.stdout
    assert "CONSOLE" not in process.stderr
    assert len(re.findall("<polyline", process.stdout)) > 10


def test_a_target_without_labels_takes_no_column_and_spoils_no_mean(real, tmp_path):
    shutil.copytree(real, tmp_path / "scored")
    wild = shutil.copytree(real, tmp_path / "wild")
    config, result = wild / "config.yaml", wild / "result.json"
    config.write_text(config.read_text().replace("target: neon", "target: wild"))
    result.write_text(json.dumps(json.loads(result.read_text()) | {"target_accuracy": None}))
    results = report(tmp_path)
    assert "missing" not in str(results.accuracy_table())
    assert "→ wild" in results.page.read_text()


def test_a_plain_folder_of_runs_groups_seeds_and_tells_settings_apart(real, tmp_path):
    for name, (old, new) in {
        "a": ("", ""),
        "b": ("\n  seed: 0", "\n  seed: 1"),
        "from-0.1.0": ("\n  seed: 0", "\n  seed: 2"),
        "deep/c": ("dropout: 0.5", "dropout: 0.1"),
    }.items():
        config = shutil.copytree(real, tmp_path / name) / "config.yaml"
        config.write_text(config.read_text().replace(old, new))
    old = tmp_path / "from-0.1.0/config.yaml"
    old.write_text(re.sub(r".*(shuffle_shards|timeout).*\n", "", old.read_text()))
    rows = report(tmp_path).rows
    assert {name: row["neon"].accuracy.seeds for name, row in rows.items()} == {
        "sagnet (a)": 3,
        "sagnet (deep/c)": 1,
    }
    assert list(report(tmp_path / "a").rows) == ["sagnet"]
    with pytest.raises(InputError, match="no run or sweep"):
        report(tmp_path / "report")

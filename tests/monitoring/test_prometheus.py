"""A real Prometheus, set up by `unstyle monitor`, watching a real run and a real sweep."""

import json
import shlex
import shutil
import subprocess
import time
from contextlib import closing, suppress
from http.client import HTTPConnection
from urllib.parse import urlencode

import pytest

from tests.support import (
    TINY,
    TINY_GAN,
    command,
    free_ports,
    journal,
    start,
    succeed,
    train_command,
    wait_until,
)
from unstyle import monitor

pytestmark = pytest.mark.skipif(
    not (shutil.which("prometheus") and shutil.which("promtool")),
    reason="needs prometheus and promtool, as in Debian's package prometheus",
)
EVER = "[1h]"


def get(endpoint, path):
    with closing(HTTPConnection(endpoint, timeout=30)) as connection:
        connection.request("GET", path)
        return connection.getresponse().read().decode()


class Watched:
    def __init__(self, runs, endpoint):
        self.runs, self.endpoint = runs, endpoint

    def query(self, query, **more):
        kind = "query_range" if "step" in more else "query"
        path = f"/api/v1/{kind}?{urlencode({'query': query, **more})}"
        answer = json.loads(get(self.endpoint, path))
        assert answer["status"] == "success", (query, answer)
        return answer["data"]["result"]

    def values(self, query, label):
        """Every sample of each series, by one of its labels."""
        return {s["metric"][label]: s["values"] for s in self.query(query + EVER)}

    def is_ready(self):
        with suppress(OSError):
            return "is Ready" in get(self.endpoint, "/-/ready")


@pytest.fixture(scope="module")
def watched(shards, tmp_path_factory):
    """After a generator has trained on two workers, and then a sweep."""
    runs = tmp_path_factory.mktemp("runs")
    advice = succeed(command("monitor", runs)).stdout.splitlines()[-1]
    [port] = free_ports(1)
    watched = Watched(runs, f"127.0.0.1:{port}")
    words = shlex.split(advice.replace("127.0.0.1:9090", watched.endpoint))
    with subprocess.Popen(words, stderr=subprocess.DEVNULL) as server:
        try:
            wait_until(watched.is_ready)
            watched.began = time.time()
            settings = TINY_GAN | {"steps": 120, "checkpoint_every": 40}
            with start(train_command(shards, runs / "gan", "--workers", 2, **settings)) as process:
                wait_until(lambda: len(journal(runs / "gan")) > 50, process)
                entries = runs.glob(".monitoring/targets/*.json")
                endpoints = [json.loads(path.read_text())[0]["targets"][0] for path in entries]
                watched.pages = [get(endpoint, "/metrics") for endpoint in endpoints]
                errors = process.communicate()[1]
            assert process.returncode == 0, errors
            sweep = {"data": str(shards), "methods": "sagnet", "targets": "neon"}
            sweep |= {"settings": TINY | {"steps": 70}, "search": {"method.lambda_adv": [0.1, 1]}}
            (runs / "sweep.yaml").write_text(json.dumps(sweep))
            succeed(command("sweep", runs / "sweep.yaml", "--out", runs / "sweep"))
            yield watched
        finally:
            server.kill()


def test_the_advised_command_keeps_out_of_the_systems_database(watched):
    assert (watched.runs / ".monitoring/data/wal").exists()


def test_each_ranks_page_is_clean(watched):
    assert len(watched.pages) == 2
    for page in watched.pages:
        process = succeed(["promtool", "check", "metrics"], input=page)
        assert not process.stdout + process.stderr


def test_the_rate_agrees_with_the_result(watched):
    images = 'unstyle_images_total{run=~"cstargan.*"}'
    by_rank = watched.values(images, "rank")
    assert set(by_rank) == {"0", "1"}
    # Over the same steps: the machine's speed varies with the other tests.
    records = journal(watched.runs / "gan")
    for rank, samples in by_rank.items():
        busy = [(when, int(count) // 2) for when, count in samples if 4 < int(count) < 240]
        (began, first), (ended, last) = busy[0], busy[-1]
        window = f"{images[:-1]},rank='{rank}'}}[{int(1000 * (ended - began)) + 10}ms]"
        rate = float(watched.query(f"rate({window})", time=ended + 0.005)[0]["value"][1])
        seconds = sum(4 / record["images_per_second"] for record in records[first:last])
        assert 2 * rate == pytest.approx(4 * (last - first) / seconds, rel=0.1)
    result = json.loads((watched.runs / "gan/result.json").read_text())
    seconds = sum(4 / record["images_per_second"] for record in records[2:])
    assert result["images_per_second"] == pytest.approx(4 * 118 / seconds)


def test_the_losses_are_the_journals(watched):
    records = journal(watched.runs / "gan")
    scraped = watched.values('unstyle_loss{run=~"cstargan.*"}', "term")
    assert {f"loss/{term}" for term in scraped} == {k for k in records[0] if k.startswith("loss/")}
    for term, samples in scraped.items():
        assert {float(value) for _, value in samples} <= {r[f"loss/{term}"] for r in records}
        assert float(samples[-1][1]) == records[-1][f"loss/{term}"]


def test_trials_come_and_go_by_themselves(watched):
    trials = watched.values('unstyle_run_info{method="sagnet"}', "lambda_adv")
    assert set(trials) == {"0.1", "1"}
    assert not list(watched.runs.glob(".monitoring/targets/*.json"))
    wait_until(lambda: not watched.query('{job="unstyle"}'), seconds=60)


def test_every_query_of_the_dashboard_returns_data(watched):
    path = watched.runs / ".monitoring/grafana/dashboards/unstyle.json"
    panels = json.loads(path.read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel.get("targets", [])]
    assert len(queries) > 20
    for query in queries:
        for name, value in {"$__rate_interval": "20s", "$__range": "1h", "$run": ".+"}.items():
            query = query.replace(name, value)
        assert watched.query(query, start=watched.began, end=time.time(), step=2), query


def series(name, values, **labels):
    inside = ",".join(
        f'{key}="{value}"' for key, value in ({"run": "r", "rank": 0} | labels).items()
    )
    return {"series": f"{name}{{{inside}}}", "values": values}


def activities(rank, **seconds_a_minute):
    name = "unstyle_activity_seconds_total"
    return {
        f"{activity}{rank}": series(name, f"0+{seconds}x70", rank=rank, activity=activity)
        for activity, seconds in seconds_a_minute.items()
    }


def health(**figures):
    return {name: series("unstyle_health", f"{v}+0x70", figure=name) for name, v in figures.items()}


HEALTHY = {
    "step": series("unstyle_last_step_timestamp_seconds", "0+60x70"),
    "up": series("up", "1+0x70", job="unstyle"),
    "diverged": series("unstyle_diverged", "0+0x70"),
    "age": series("unstyle_checkpoint_age_seconds", "300+0x70"),
    **activities(0, loading=3, computing=47, exchanging=10),
    **activities(1, loading=3, computing=43, exchanging=14),
    **health(fake_spread=0.4, fake_accepted=0.25, real_accepted=0.75),
}
TROUBLES = [
    (None, {}),
    ("Stalled", {"step": series("unstyle_last_step_timestamp_seconds", "0+60x50 3000+0x20")}),
    ("RankDown", {"up": series("up", "1+0x50 0+0x20", job="unstyle")}),
    ("Straggler", activities(1, loading=3, computing=20, exchanging=37)),
    ("StarvedOfData", activities(1, loading=30, computing=20, exchanging=10)),
    ("NonFiniteLoss", {"diverged": series("unstyle_diverged", "0+0x60 1 stale")}),
    ("GanCollapsed", health(fake_spread=0.001)),
    ("GanCollapsed", health(fake_accepted=0, real_accepted=1)),
    ("OldCheckpoint", {"age": series("unstyle_checkpoint_age_seconds", "0+60x70")}),
]


@pytest.mark.parametrize(("alert", "changes"), TROUBLES)
def test_each_trouble_fires_its_own_alert_alone(alert, changes, tmp_path):
    expected = [{"labels": f'{{alertname="Unstyle{alert}"}}', "value": 1}] if alert else []
    firing = 'count by (alertname) (ALERTS{alertstate="firing"})'
    case = {
        "interval": "1m",
        "input_series": list((HEALTHY | changes).values()),
        "promql_expr_test": [{"expr": firing, "eval_time": "68m", "exp_samples": expected}],
    }
    file = monitor(tmp_path) / "test.json"
    file.write_text(json.dumps({"rule_files": ["alerts.yml"], "tests": [case]}))
    succeed(["promtool", "test", "rules", file])

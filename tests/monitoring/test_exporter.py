import json
import re
import socket
import struct
import threading
from contextlib import closing
from http.client import HTTPConnection

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families
from tensorboardX.proto.event_pb2 import Event

from tests.support import TINY, journal, start, train_command, wait_until
from unstyle import monitor, train
from unstyle.core.events import StepTimes
from unstyle.monitoring.discovery import announced
from unstyle.monitoring.exporter import Exporter, Subject

OWN = ("run", "rank")


def scrape(port):
    with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request("GET", "/metrics")
        families = text_string_to_metric_families(connection.getresponse().read().decode())
    samples = (sample for family in families for sample in family.samples)
    return {(s.name, *(v for k, v in s.labels.items() if k not in OWN)): s.value for s in samples}


def test_a_live_run_serves_its_throughput_and_every_loss(shards, tmp_path):
    with start(train_command(shards, tmp_path, steps=10**5, log_every=5)) as process:
        try:
            wait_until(lambda: journal(tmp_path) and len(journal(tmp_path)) > 1, process)
            port = int(re.search(r":(\d+)/metrics", (tmp_path / "train.log").read_text())[1])
            metrics = scrape(port)
            sockets = psutil.Process(process.pid).net_connections()
        finally:
            process.kill()

    assert {s.laddr.ip for s in sockets if s.status == "LISTEN"} == {"127.0.0.1"}
    assert abs(metrics["unstyle_images_total",] / 12 - metrics["unstyle_step",]) <= 1
    records = journal(tmp_path)
    assert metrics["unstyle_images_per_second",] in [r["images_per_second"] for r in records]
    for term in ("classification", "style", "adversarial"):
        assert metrics["unstyle_loss", term] in [record[f"loss/{term}"] for record in records]


def test_a_busy_port_does_not_stop_training(shards, tmp_path, caplog):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        settings = TINY | {"metrics_port": taken.getsockname()[1]}
        result = train("erm", data=shards, target="neon", out=tmp_path, settings=settings)
    assert result["steps"] == TINY["steps"]
    assert "No metrics on port" in caplog.text


def exporter_of(name):
    return Exporter(Subject("run", 0, {"target": name}, {}, 12, 100, 0, lambda: 1), step=0)


def test_any_name_stays_a_label():
    name = '"}\n<script>\\ é'
    with closing(exporter_of(name + "\udcff")) as exporter:
        exporter.recorded({"images_per_second": 1, f"validation_accuracy/{name}": 50})
        metrics = scrape(exporter.serve("127.0.0.1", 0).rpartition(":")[2])
    assert metrics["unstyle_validation_accuracy_percent", name] == 50


def test_only_a_watched_run_waits_to_show_how_it_ended():
    with closing(exporter_of("")) as exporter:
        port = exporter.serve("127.0.0.1", 0).rpartition(":")[2]
        for is_watched in (False, True):
            exporter.stepped(1, StepTimes(0, 1, 0))
            exporter.diverged()
            farewell = threading.Thread(target=exporter.await_last_scrape)
            farewell.start()
            farewell.join(1)
            assert farewell.is_alive() == is_watched
            assert scrape(port)["unstyle_diverged",] == 1
            farewell.join(2)
            assert not farewell.is_alive()


def test_a_run_is_found_by_a_later_watcher_and_a_killed_one_is_forgotten(tmp_path, monkeypatch):
    monkeypatch.setattr("unstyle.monitoring.discovery.SECONDS_BETWEEN_LOOKS", 0.05)
    with announced(tmp_path / "deep/run", "living-0", "127.0.0.1:9"):
        targets = monitor(tmp_path) / "targets"
        (targets / "dead-0.json").write_text(json.dumps([{"labels": {"__meta_renewed": "0"}}]))
        wait_until(
            lambda: [path.stem for path in targets.glob("*.json")] == ["living-0"], seconds=9
        )
    assert not list(targets.glob("*.json"))


def test_tensorboard_has_the_journals_figures(shards, tmp_path):
    train("erm", data=shards, target="neon", out=tmp_path, settings=TINY | {"tensorboard": True})
    [file] = tmp_path.glob("tensorboard/*")
    data, found = file.read_bytes(), {}
    while data:  # a length, its checksum, an event, and that one's checksum
        [size] = struct.unpack_from("<Q", data)
        event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
        for value in event.summary.value:
            found.setdefault(event.step, {"step": event.step})[value.tag] = value.simple_value
    assert list(found.values()) == [pytest.approx(record) for record in journal(tmp_path)]

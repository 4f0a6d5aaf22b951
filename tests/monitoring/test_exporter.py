import re
import socket
from contextlib import closing
from http.client import HTTPConnection

import psutil
from prometheus_client.parser import text_string_to_metric_families

from tests.support import TINY, journal, start, train_command, wait_until
from unstyle import train


def scrape(port):
    with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request("GET", "/metrics")
        families = text_string_to_metric_families(connection.getresponse().read().decode())
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def test_a_live_run_serves_its_throughput_and_every_loss(shards, tmp_path):
    with start(
        train_command(shards, tmp_path, steps=10**5, log_every=5, metrics_port=0)
    ) as process:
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

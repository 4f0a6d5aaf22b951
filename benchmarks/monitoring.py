"""Measure the processor time that the exporter takes: in a step, at a log, and at a scrape."""

import json
import time
from collections.abc import Callable
from contextlib import closing
from http.client import HTTPConnection

import psutil

from unstyle.core.events import StepTimes
from unstyle.monitoring.exporter import Exporter, Subject

# As many figures as C-StarGAN has, which has the most.
_RECORD = {"images_per_second": 1.0} | {f"loss/term{number}": 1.0 for number in range(31)}


def _microseconds(action: Callable[[], object], times: int) -> float:
    """Of all threads, so that a scrape counts its server and its client."""
    began = time.process_time()
    for _ in range(times):
        action()
    return (time.process_time() - began) / times * 1e6


def main() -> None:
    process = psutil.Process()
    subject = Subject("run", 0, {}, {}, 96, 1, 0, lambda: process.memory_info().rss)
    with closing(Exporter(subject, 0)) as exporter:
        endpoint = str(exporter.serve("127.0.0.1", 0))

        def scrape() -> None:
            with closing(HTTPConnection(endpoint)) as connection:
                connection.request("GET", "/metrics", headers={"Accept-Encoding": "gzip"})
                connection.getresponse().read()

        costs = {
            "step": _microseconds(lambda: exporter.stepped(1, StepTimes(0.1, 1, 0.1)), 10_000),
            "log": _microseconds(lambda: exporter.recorded(_RECORD), 1000),
            "scrape": _microseconds(scrape, 200),
        }
    print(json.dumps({"microseconds": costs}))


if __name__ == "__main__":
    main()

"""The Prometheus endpoint, `/metrics`."""

import logging
from socketserver import BaseServer

from prometheus_client import CollectorRegistry, Counter, Gauge, start_http_server

from unstyle.core.events import Observer, Record

log = logging.getLogger(__name__)

# A record's `KIND/NAME` becomes `unstyle_METRIC{LABEL="NAME"}`.
_FAMILIES = {
    "loss": ("loss", "term", "Each weighted loss term at the last logged step"),
    "lr": ("learning_rate", "group", "Each group's learning rate at the last logged step"),
    "gradient_norm": ("gradient_norm", "group", "Each group's gradient norm, averaged over ranks"),
    "validation_accuracy": ("validation_accuracy_percent", "domain", "Accuracy on each source"),
}


class Exporter(Observer):
    def __init__(self, batch_size: int) -> None:
        self.registry = CollectorRegistry()
        self._batch_size = batch_size
        self._server: BaseServer | None = None
        self._images = Counter(
            "unstyle_images", "Source images trained on, over all ranks", registry=self.registry
        )
        self._step = self._gauge("step", "The last step taken")
        self._throughput = self._gauge(
            "images_per_second", "Source images a second over all ranks, loading included"
        )
        self._families = {
            kind: self._gauge(metric, description, label)
            for kind, (metric, label, description) in _FAMILIES.items()
        }

    def stepped(self, step: int) -> None:
        self._step.set(step)
        self._images.inc(self._batch_size)

    def recorded(self, record: Record) -> None:
        self._throughput.set(record["images_per_second"])
        for key, value in record.items():
            kind, _, name = key.partition("/")
            if name:
                self._families[kind].labels(name).set(value)

    def serve(self, port: int) -> None:
        """Listen on loopback. A busy port is no reason to stop training."""
        try:
            server, _ = start_http_server(port, "127.0.0.1", self.registry)
        except OSError as error:
            log.warning("No metrics on port %d: %s", port, error.strerror)
            return
        log.info("Metrics at http://127.0.0.1:%d/metrics", server.server_port)
        self._server = server

    def close(self) -> None:
        if self._server is not None:
            self._server.shutdown()
            self._server.server_close()

    def _gauge(self, metric: str, description: str, *labels: str) -> Gauge:
        return Gauge(f"unstyle_{metric}", description, labels, registry=self.registry)

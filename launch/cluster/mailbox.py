"""How workers on any node reach the driver: notes and records go up, a request to stop down."""

import logging
import os
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import ray

from unstyle.core.events import Observer, Record
from unstyle.core.repeating import repeating
from unstyle.launch.cluster.messages import Mission, Note, Recorded
from unstyle.launch.cluster.nodes import on_nodes

_SECONDS_BETWEEN_CALLS = 0.25


class _Mailbox:
    """An actor. It also ends a worker that has fallen silent and has no peers to notice."""

    def __init__(self) -> None:
        self._news: list[object] = []
        self._stopping = False
        self._loners: dict[str, tuple[float, Any, str]] = {}

    def post(self, sender: str, news: list[object], loner: tuple[Any, str] | None) -> bool:
        self._news += news
        self._loners.pop(sender, None)
        if loner:
            self._loners[sender] = time.monotonic(), *loner
        return self._stopping

    def collect(self, stopping: bool, timeout: float) -> list[object]:
        self._stopping = stopping
        for sender, (heard, actor, name) in list(self._loners.items()):
            if time.monotonic() - heard > timeout:
                text = f"{name} has not answered for {timeout:g} s"
                self._news.append(Note(logging.WARNING, text))
                ray.kill(actor)
                del self._loners[sender]
        news, self._news = self._news, []
        return news


def open_mailbox() -> Any:
    here = on_nodes([ray.get_runtime_context().get_node_id()])
    return ray.remote(num_cpus=0, label_selector=here)(_Mailbox).remote()


@dataclass(frozen=True)
class Context:
    """What every process of a driver is given."""

    mission: Mission
    scratch: Path  # on the driver's node
    mailbox: Any

    def collect(self, stopping: bool) -> list[object]:
        return ray.get(self.mailbox.collect.remote(stopping, self.mission.demand.timeout))

    def move_in(self) -> None:
        """Give a worker the surroundings of the user's command."""
        if self.mission.address is None:
            os.environ["HOME"] = str(self.mission.home)  # for credentials and caches
        with suppress(OSError):  # a node that does not share it has no file there to find
            os.chdir(self.mission.folder)


class NoteTaker(logging.Handler):
    def __init__(self, news: SimpleQueue[object], level: int = logging.INFO) -> None:
        super().__init__(level)
        self._news = news

    def emit(self, record: logging.LogRecord) -> None:
        self._news.put(Note(record.levelno, record.getMessage()))


class Courier(Observer):
    def __init__(self, context: Context) -> None:
        self.news = SimpleQueue[object]()
        self.stopping = threading.Event()
        self._context = context
        self._name = uuid.uuid4().hex

    def recorded(self, record: Record) -> None:
        if not self._context.mission.is_sweep:  # which shows its trials, and not their steps
            self.news.put(Recorded(record))

    def call(self, loner: tuple[Any, str] | None = None) -> None:
        if ray.get(self._context.mailbox.post.remote(self._name, drain(self.news), loner)):
            self.stopping.set()


@contextmanager
def courier_for(context: Context, *, lone_name: str | None) -> Iterator[Courier]:
    """Carries this process's notes. With `lone_name`, the process is ended if it falls silent."""
    courier = Courier(context)
    loner = (ray.get_runtime_context().current_actor, lone_name) if lone_name else None
    call, patience = partial(courier.call, loner), context.mission.demand.timeout / 2
    logger = logging.getLogger("unstyle")
    handler = NoteTaker(courier.news, logging.WARNING if context.mission.is_sweep else logging.INFO)
    call()  # so that work which is asked to stop does not begin
    with repeating(call, _SECONDS_BETWEEN_CALLS, at_end=courier.call, patience=patience):
        logger.addHandler(handler)
        try:
            yield courier
        finally:
            logger.removeHandler(handler)


def drain[T](queue: SimpleQueue[T]) -> list[T]:
    """For a queue's only reader."""
    return [queue.get() for _ in range(queue.qsize())]

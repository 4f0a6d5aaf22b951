"""Telling which rank has died or hung. Each one beats in the store where the ranks first met."""

import json
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import count

import torch.distributed as dist

from unstyle.core.ranks import Exchanges
from unstyle.launch.job import Seat

BEAT_SECONDS = 1.0
_SHORTEST_SILENCE = 3 * BEAT_SECONDS


@dataclass(frozen=True)
class _Beat:
    number: int
    address: str
    exchanges: int
    waiting: bool


class Watchdog:
    """The store may hang too, so only a thread of its own ever talks to it."""

    def __init__(self, seat: Seat, store: dist.Store, exchanges: Exchanges, timeout: float) -> None:
        self._seat, self._store, self._exchanges, self._timeout = seat, store, exchanges, timeout
        self._beats: dict[int, _Beat] = {}
        self._heard = dict.fromkeys(range(seat.count), time.monotonic())
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._beat, daemon=True, name="unstyle-beat")
        self._thread.start()

    def complaint(self) -> str | None:
        """What is wrong, once it has been so for the whole time-out."""
        since = self._exchanges.waiting_since
        overdue = since is not None and time.monotonic() - since > self._timeout
        if not (overdue or self._silent(self._timeout)):
            return None
        if silent := self._silent(max(self._timeout / 2, _SHORTEST_SILENCE)):
            return f"{self._names(silent)} has not answered for {self._timeout:g} s"
        late = [
            rank
            for rank, beat in list(self._beats.items())
            if not beat.waiting or beat.exchanges < self._exchanges.begun
        ]
        if late:
            return f"{self._names(late)} has kept the others waiting for {self._timeout:g} s"
        return f"all ranks have waited {self._timeout:g} s for the network or for a GPU"

    def who_is_gone(self) -> str | None:
        """After a broken connection, listen for long enough to tell whose end it was."""
        time.sleep(_SHORTEST_SILENCE + BEAT_SECONDS)
        silent = self._silent(_SHORTEST_SILENCE)
        return f"{self._names(silent)} is gone" if silent else None

    def close(self) -> None:
        self._closed.set()
        self._thread.join(BEAT_SECONDS)

    def _silent(self, seconds: float) -> list[int]:
        silent = [rank for rank, when in self._heard.items() if time.monotonic() - when > seconds]
        # If not even our own beat comes back, it is the store that is gone: the first rank's.
        return [0] if self._seat.rank in silent else silent

    def _names(self, ranks: list[int]) -> str:
        return " and ".join(
            f"rank {rank} on {self._beats[rank].address}" if rank in self._beats else f"rank {rank}"
            for rank in sorted(ranks)
        )

    def _beat(self) -> None:
        seat, exchanges, seen = self._seat, self._exchanges, set[int]()
        with suppress(RuntimeError):  # the store is gone, which the silence then shows
            for number in count():
                own = [number, seat.address, exchanges.begun, exchanges.waiting_since is not None]
                self._store.set(f"beat/{seat.rank}", json.dumps(own))
                seen |= {r for r in self._heard.keys() - seen if self._store.check([f"beat/{r}"])}
                values = self._store.multi_get([f"beat/{rank}" for rank in seen])
                for rank, value in zip(seen, values, strict=True):
                    if (beat := _Beat(*json.loads(value))) != self._beats.get(rank):
                        self._beats[rank], self._heard[rank] = beat, time.monotonic()
                if self._closed.wait(BEAT_SECONDS):
                    return

"""Forming a process group and working in it under a watchdog, whichever launcher seated us."""

import atexit
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import closing
from datetime import timedelta

import psutil
import torch
import torch.distributed as dist

from unstyle.core.errors import LostWorkerError, first_line
from unstyle.core.ranks import Exchanges, Ranks
from unstyle.launch.job import Seat
from unstyle.launch.watchdog import BEAT_SECONDS, Watchdog


def take_part[T](seat: Seat, store: dist.Store, timeout: float, task: Callable[[Ranks], T]) -> T:
    """Do `task` on a thread of its own, since a collective that hangs cannot be interrupted.

    After a `LostWorkerError` that thread may still be waiting, and the process must end.
    """
    exchanges, outcome = Exchanges(), Future[T]()

    def attempt() -> None:
        try:
            with exchanges.one():
                _form_group(seat, store, timeout)
            ranks = Ranks(exchanges)
            result = task(ranks)
            ranks.any(False)  # the first rank may hold the store, so it must not leave early
            outcome.set_result(result)
        except BaseException as error:
            outcome.set_exception(error)

    with closing(Watchdog(seat, store.clone(), exchanges, timeout)) as watchdog:
        threading.Thread(target=attempt, daemon=True, name="unstyle-rank").start()
        while not wait([outcome], BEAT_SECONDS).done:
            if complaint := watchdog.complaint():
                raise _lost(complaint)
        error = outcome.exception()
        if isinstance(error, dist.DistError) or (
            isinstance(error, RuntimeError) and "gloo" in str(error).lower()
        ):
            raise _lost(watchdog.who_is_gone() or first_line(error)) from error
        return outcome.result()


def _form_group(seat: Seat, store: dist.Store, timeout: float) -> None:
    if seat.gpu is not None:
        torch.cuda.set_device(seat.gpu)
    if dist.is_initialized():  # by an earlier call; DeepSpeed could not move to a new group
        return
    # Left alone, gloo takes the host name's address, which is often a loopback one.
    for interface, addresses in psutil.net_if_addrs().items():
        if seat.address in (own.address for own in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    dist.init_process_group(
        "gloo" if seat.gpu is None else "nccl",
        store=store,
        rank=seat.rank,
        world_size=seat.count,
        timeout=timedelta(seconds=2 * timeout),  # the watchdog comes first, and names the rank
    )
    atexit.register(dist.destroy_process_group)


def _lost(cause: str) -> LostWorkerError:
    return LostWorkerError(f"{cause}; repeat the command to resume from the last checkpoint")

"""The driver's time on Ray: connect, start what the supervisor sends, and pass the news back."""

import logging
import os
import signal
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from queue import SimpleQueue

import psutil
import ray

from unstyle.core.errors import InputError, first_line
from unstyle.launch.cluster.mailbox import Context, NoteTaker, drain, open_mailbox
from unstyle.launch.cluster.messages import Ended, Mission, Ready, Start, Stop
from unstyle.launch.cluster.nodes import allot, survey
from unstyle.shards.node_cache import SIZE_VARIABLE
from unstyle.shards.parallel import usable_cores

_OBJECT_STORE_BYTES = 80 * 2**20  # the least that Ray allows; no data passes through it
_POLL_SECONDS = 0.25


def serve(mission: Mission, supervisor: Connection, scratch: Path) -> None:
    _connect(mission, scratch)
    try:
        _relay(Context(mission, scratch, open_mailbox()), supervisor)
    finally:
        _end_own_ray()


def _end_own_ray() -> None:
    """A cluster's Ray is not ours, and lets go of the workers when this process ends.

    After `ray.shutdown`, a thread that still waits on Ray may end this process before it has
    cleaned up, and Ray's agents then stay for a minute.
    """
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            process.kill()


def _connect(mission: Mission, scratch: Path) -> None:
    if mission.address is None:
        ray.init(
            address="local",
            num_cpus=max([usable_cores(), *mission.demand.worker_counts]),
            include_dashboard=False,
            object_store_memory=_OBJECT_STORE_BYTES,
            _temp_dir=str(scratch),
        )
        return
    # The order of a run's images may depend on the cache's size, so the nodes take ours.
    variables = {name: os.environ[name] for name in [SIZE_VARIABLE] if name in os.environ}
    try:
        ray.init(mission.address, runtime_env={"env_vars": variables} if variables else None)
    except Exception as error:  # a missing cluster, another version and a wrong token all differ
        if mission.address == "auto" and isinstance(error, ConnectionError):
            raise InputError(
                "no Ray cluster answers on this machine; leave --address out to work here alone, "
                "or give a cluster's dashboard as --address http://HOST:8265"
            ) from error
        raise InputError(
            f"cannot join the Ray at {mission.address} ({first_line(error)}); run this on one of "
            "its nodes with its token, or give its dashboard as --address http://HOST:8265"
        ) from error


def _relay(context: Context, supervisor: Connection) -> None:
    starts, news = SimpleQueue[Start](), SimpleQueue[object]()
    logging.getLogger("unstyle").addHandler(NoteTaker(news))
    stopping = threading.Event()
    # `ray job stop` signals this process too, and Ray's own handler would end it at once.
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    running: Future[None] = ThreadPoolExecutor(1).submit(_run, context, starts, news, stopping)
    with suppress(EOFError, BrokenPipeError, ConnectionResetError):
        while True:
            while supervisor.poll(_POLL_SECONDS * news.empty()):
                message = supervisor.recv()
                if isinstance(message, Stop):
                    stopping.set()
                else:
                    starts.put(message)
            # A run's last words are in the mailbox before its end is known, and go first.
            own = drain(news)
            for message in [*context.collect(stopping.is_set()), *own]:
                supervisor.send(message)
            if running.done():
                running.result()


def _run(
    context: Context,
    starts: SimpleQueue[Start],
    news: SimpleQueue[object],
    stopping: threading.Event,
) -> None:
    demand = context.mission.demand
    allotment = allot(survey(context.mission), demand, may_shrink=False)
    if context.mission.is_sweep:
        from unstyle.launch.cluster.tuning import tune_trials

        news.put(Ready(allotment.slots))
        tune_trials(context, allotment, starts, news)
    else:
        from unstyle.launch.cluster.training import fit

        start = starts.get()
        news.put(Ended(start.name, fit(context, start.task, demand, stopping.is_set, allotment)))

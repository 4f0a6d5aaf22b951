"""Starting Ray's driver and following it from the user's process.

The driver is a child process with a session of its own. Ctrl-C therefore reaches only this
process, which asks for a checkpoint, and Ray's environment never touches the user's.
"""

import logging
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from unstyle.core.errors import InputError, TrainingError
from unstyle.core.events import Observer
from unstyle.core.files import growing
from unstyle.core.places import Place
from unstyle.launch.cluster.addresses import require_head
from unstyle.launch.cluster.messages import (
    Demand,
    Ended,
    Mission,
    Note,
    Recorded,
    Returned,
    Start,
    Stop,
)

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.2


def run_on_ray(
    task: Callable[..., Any],
    demand: Demand,
    address: str | None,
    output: Place,
    stop: Callable[[], bool],
    observers: Sequence[Observer] = (),
) -> Any:
    """Call `task(seat, ranks, stop, observers)` on each worker, and return the first's answer."""
    value = None
    with ray_driver(demand, address, output, stop) as driver:
        driver.start("run", task)
        while True:
            match driver.receive():
                case Recorded(record):
                    for observer in observers:
                        observer.recorded(record)
                case Returned(returned):
                    value = returned
                case Ended(_, None):
                    return value
                case Ended(_, failure) if failure is not None:
                    raise failure


class Driver:
    def __init__(self, pipe: Connection, output: Place, stop: Callable[[], bool]) -> None:
        self._pipe, self._output, self._stop = pipe, output, stop
        self._has_stopped = False

    def start(self, name: str, task: object) -> None:
        with self._talking():
            self._pipe.send(Start(name, pickle.dumps(task)))

    def receive(self) -> object:
        """The next message that is more than a note."""
        with self._talking():
            while True:
                if self._stop() and not self._has_stopped:
                    self._pipe.send(Stop())
                    self._has_stopped = True
                match self._pipe.recv() if self._pipe.poll(_POLL_SECONDS) else None:
                    case None:
                        pass
                    case Note(level, text):
                        log.log(level, "%s", text)
                    case Ended(None, failure) if failure is not None:
                        raise failure
                    case message:
                        return message

    @contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, ConnectionError):
            raise TrainingError(
                f"Ray ended unexpectedly; see {self._output}, and repeat the command to resume"
            ) from None


@contextmanager
def ray_driver(
    demand: Demand, address: str | None, output: Place, stop: Callable[[], bool]
) -> Iterator[Driver]:
    """The driver lets go of Ray when its pipe closes, however this process ends."""
    if find_spec("ray") is None:
        raise InputError("several workers and sweeps need Ray; pip install 'ray[train,tune]'")
    if address is not None:
        require_head(address)
    log.info("Starting the workers; their output goes to %s", output)
    ours, theirs = Pipe()
    with growing(output) as file:
        with theirs, file.local.open("ab") as lines:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.driver", str(theirs.fileno())],
                env=os.environ
                | {"PYTHONPATH": os.pathsep.join(str(Path(p).absolute()) for p in sys.path)},
                stdin=subprocess.DEVNULL,
                stdout=lines,
                stderr=lines,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        with process, ours:
            ours.send(Mission(demand, address, Path.home(), Path.cwd()))
            yield Driver(ours, output, stop)

"""Starting several workers and following them from the user's process.

Ray lives in a child process with a session of its own. Ctrl-C therefore reaches only this
process, which asks for a checkpoint, and Ray's environment never touches the user's.
"""

import json
import logging
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from multiprocessing import Pipe
from pathlib import Path

from unstyle.core.devices import choose_device
from unstyle.core.errors import InputError, TrainingError
from unstyle.core.events import Observer
from unstyle.launch.job import Job, Launch

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.2
_TAIL_BYTES = 2**16


def supervise_workers(job: Job, stop: Callable[[], bool], observers: Sequence[Observer]) -> None:
    """Do as `worker.work` does, on `job.workers` processes."""
    if find_spec("ray") is None:
        raise InputError("several workers need Ray; pip install 'ray[train]', or drop --workers")
    log.info("Starting %d workers; their output goes to %s", job.workers, job.run.worker_output)
    job.run.stop_request.unlink(missing_ok=True)
    on_gpus = choose_device(job.settings.device).type == "cuda"
    relay = _Relay(job, observers)
    ours, theirs = Pipe()
    with theirs, job.run.worker_output.open("ab") as output:
        driver = subprocess.Popen(
            [sys.executable, "-P", "-m", "unstyle.launch.local_ray", str(theirs.fileno())],
            env=os.environ
            | {"PYTHONPATH": os.pathsep.join(str(Path(p).absolute()) for p in sys.path)},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=[theirs.fileno()],
            start_new_session=True,
        )
    # The driver ends Ray when the pipe closes, however this process ends.
    with driver, ours:
        try:
            ours.send(Launch(pickle.dumps(job), job.workers, on_gpus, Path.home()))
            while not ours.poll(_POLL_SECONDS):
                relay.pass_on()
                if stop():
                    job.run.stop_request.touch()
            failure = ours.recv()
        except (EOFError, ConnectionError):
            failure = TrainingError(f"Ray ended unexpectedly; see {job.run.worker_output}")
        relay.pass_on()
    job.run.stop_request.unlink(missing_ok=True)
    if failure is not None:
        raise failure


class _Relay:
    """Repeats here what the first rank writes in the run folder."""

    def __init__(self, job: Job, observers: Sequence[Observer]) -> None:
        self._run = job.run
        self._observers = observers
        self._noted = len(self._notes())
        self._record = _last_line(job.run.journal)

    def pass_on(self) -> None:
        for note in self._notes()[self._noted :]:
            log.info("%s", note)
            self._noted += 1
        if (line := _last_line(self._run.journal)) and line != self._record:
            self._record = line
            record = json.loads(line)
            for observer in self._observers:
                observer.stepped(record["step"])
                observer.recorded(record)

    def _notes(self) -> list[str]:
        path = self._run.notes
        return path.read_text("utf-8", "replace").split("\n")[:-1] if path.exists() else []


def _last_line(path: Path) -> bytes | None:
    """The last line that has been written whole."""
    if not path.exists():
        return None
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
        lines = file.read().split(b"\n")[:-1]
    return lines[-1] if lines else None

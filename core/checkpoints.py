"""A run's checkpoints: one file each, committed by its rename."""

import logging
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import asdict, dataclass
from threading import Thread

from safetensors import SafetensorError
from torch import Tensor

from unstyle.core.errors import InputError, TrainingError
from unstyle.core.places import Place, listing
from unstyle.core.tensor_files import read_tensors, write_tensors

log = logging.getLogger(__name__)


@dataclass
class Progress:
    """How far a run has come, over all the processes that have worked on it."""

    step: int = 0
    timed_steps: int = 0
    timed_seconds: float = 0.0
    best_step: int | None = None
    best_accuracy: float | None = None


@dataclass(frozen=True)
class Checkpoint:
    progress: Progress
    tensors: Mapping[str, Tensor]


def checkpoint_paths(folder: Place) -> list[Place]:
    """Committed checkpoints, oldest first."""
    return listing(folder, "step-*.safetensors")


class CheckpointWriter:
    """Writes one checkpoint at a time while training goes on. Its block waits for the last."""

    def __init__(self, folder: Place, keep: int) -> None:
        self._folder, self._keep = folder, keep
        self._pending: Future[None] = Future()
        self._pending.set_result(None)

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        if error is None:
            self.wait()
        elif not isinstance(error, KeyboardInterrupt):
            self._pending.exception()  # waits, and leaves the first error to be raised

    def write(self, checkpoint: Checkpoint, then: Callable[[], None]) -> None:
        """Nothing may change `checkpoint` afterwards. `then` is called once it is committed."""

        def save(outcome: Future[None]) -> None:
            try:
                _save_checkpoint(self._folder, checkpoint, self._keep)
                then()
            except BaseException as error:
                outcome.set_exception(error)
            else:
                outcome.set_result(None)

        self.wait()
        self._pending = Future()
        # Python would wait for an executor's thread at exit, even after a second Ctrl-C.
        Thread(target=save, args=[self._pending], daemon=True).start()

    def wait(self) -> None:
        """Raises whatever the write did."""
        self._pending.result()

    def check(self) -> None:
        if self._pending.done():
            self.wait()


def _save_checkpoint(folder: Place, checkpoint: Checkpoint, keep: int) -> None:
    """Commit a checkpoint, then delete all but the newest `keep`."""
    path = folder / f"step-{checkpoint.progress.step:09}.safetensors"
    try:
        folder.mkdir(exist_ok=True)
        for abandoned in folder.glob(".*.partial"):
            abandoned.unlink()
        write_tensors(path, checkpoint.tensors, asdict(checkpoint.progress))
    except OSError as error:
        raise TrainingError(
            f"cannot write {path}: {error.strerror}; put that right and repeat the command"
        ) from error
    # Any later file is a damaged one that this run resumed from behind.
    kept = [other for other in checkpoint_paths(folder) if other.name <= path.name][-keep:]
    for other in checkpoint_paths(folder):
        if other not in kept:
            other.unlink()


def load_newest_checkpoint(folder: Place) -> Checkpoint | None:
    """The newest checkpoint that opens, or None if the run has written none."""
    paths = checkpoint_paths(folder)
    for path in reversed(paths):
        try:
            tensors, facts = read_tensors(path)
        except SafetensorError:
            log.warning("Passing over %s, which is damaged", path)
        else:
            return Checkpoint(Progress(**facts), tensors)
    if paths:
        raise InputError(f"every checkpoint in {folder} is damaged; delete them to start again")
    return None

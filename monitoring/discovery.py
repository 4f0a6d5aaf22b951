"""How Prometheus finds ranks: each keeps a `file_sd` entry in the watched folder above its run."""

import json
import time
from contextlib import AbstractContextManager, suppress

from unstyle.core.errors import StorageError
from unstyle.core.files import write_text
from unstyle.core.places import Place, RemotePath
from unstyle.core.repeating import repeating

FOLDER = ".monitoring"
TARGETS = "targets"

SECONDS_BETWEEN_LOOKS = 5.0
_SECONDS_IN_A_STORE = 45.0  # which charges for every look
_ABANDONED_AFTER = 120.0
_RENEWED = "__meta_renewed"  # any other label would make each renewal a new target


def announced(run: Place, name: str, endpoint: str) -> AbstractContextManager[None]:
    """Keep an entry for as long as the block lasts, even if the watching begins later."""
    entries: set[Place] = set()

    def renew() -> None:
        with suppress(OSError, StorageError):  # monitoring never stops training
            for folder in (above / FOLDER / TARGETS for above in [run, *run.parents]):
                if folder.exists():
                    entries.add(entry := folder / f"{name}.json")
                    group = {"targets": [endpoint], "labels": {_RENEWED: str(time.time())}}
                    write_text(entry, json.dumps([group]))
                    if name.endswith("-0"):
                        remove_abandoned(folder)

    def withdraw() -> None:
        with suppress(OSError, StorageError):
            for entry in entries:
                entry.unlink(missing_ok=True)

    seconds = _SECONDS_IN_A_STORE if isinstance(run, RemotePath) else SECONDS_BETWEEN_LOOKS
    return repeating(renew, seconds, at_end=withdraw)


def remove_abandoned(folder: Place) -> None:
    """Remove the entries of processes that were killed."""
    for entry in folder.glob("*.json"):
        with suppress(FileNotFoundError, ValueError, LookupError):
            renewed = float(json.loads(entry.read_bytes())[0]["labels"][_RENEWED])
            if time.time() - renewed > _ABANDONED_AFTER:
                entry.unlink()

"""`monitor`: set a folder of runs up for Prometheus and Grafana."""

import json
import time
from contextlib import suppress
from pathlib import Path

from unstyle.core.errors import InputError, StorageError
from unstyle.core.files import write_text
from unstyle.core.places import Place, RemotePath, local_path, locate
from unstyle.monitoring.dashboard import dashboard
from unstyle.monitoring.discovery import FOLDER, SECONDS_BETWEEN_LOOKS, TARGETS

_SHIPPED = Path(__file__).with_name("servers")


def monitor(runs: str | Path, *, out: str | Path | None = None) -> Path:
    """Write the servers' files for all runs under the folder `runs`, and return where they are.

    A file that is already there may have been edited, and is left alone.

    Args:
        out: For runs in an object store, a local folder; `mirror_targets` keeps it up to date.
    """
    watched = locate(runs) / FOLDER
    if isinstance(watched, RemotePath) != (out is not None):
        raise InputError("--out goes with runs in an object store; give both or neither")
    folder = watched if isinstance(watched, Path) else local_path(str(out)).absolute()
    files = {p.relative_to(_SHIPPED): p.read_text("utf-8") for p in _SHIPPED.rglob("*.y*ml")}
    files[Path("grafana/dashboards/unstyle.json")] = json.dumps(dashboard(), indent=1)
    try:
        (folder / TARGETS).mkdir(parents=True, exist_ok=True)
        write_text(watched / TARGETS / ".keep", "")  # a store has no empty folders
        for name, text in files.items():
            if not (folder / name).exists():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                write_text(folder / name, text)
    except OSError as error:
        raise InputError(f"cannot write in {folder}: {error.strerror}; put that right") from error
    for entry in (watched / TARGETS).glob("*.json"):  # living ranks write theirs again
        entry.unlink(missing_ok=True)
    return folder


def mirror_targets(runs: Place, folder: Path) -> None:
    """Prometheus cannot read a store, so copy the ranks' entries for it, until interrupted."""
    while True:
        with suppress(FileNotFoundError, StorageError):
            entries = {own.name: own for own in (runs / FOLDER / TARGETS).glob("*.json")}
            for gone in (
                own for own in (folder / TARGETS).glob("*.json") if own.name not in entries
            ):
                gone.unlink()
            for name, entry in entries.items():
                write_text(folder / TARGETS / name, entry.read_bytes().decode())
        time.sleep(SECONDS_BETWEEN_LOOKS)

"""`metrics.jsonl`: a line of JSON for each logged step."""

import json
from pathlib import Path

from unstyle.core.events import Observer, Record
from unstyle.core.files import atomic


class Journal(Observer):
    """Continues the journal at `path` from `step`, so that no step appears twice."""

    def __init__(self, path: Path, step: int) -> None:
        self._path = path
        # What follows the last newline is nothing, or a line that a crash cut short.
        lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
        with atomic(path) as partial:
            partial.write_bytes(b"".join(line + b"\n" for line in lines if _stands(line, step)))

    def recorded(self, record: Record) -> None:
        with self._path.open("a") as file:
            file.write(json.dumps(record) + "\n")


def _stands(line: bytes, step: int) -> bool:
    try:
        return json.loads(line)["step"] <= step
    except ValueError:  # a power cut can leave zeros in place of what was written
        return False

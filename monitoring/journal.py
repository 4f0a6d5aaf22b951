"""`metrics.jsonl`: a line of JSON for each logged step."""

import json
from contextlib import suppress

from unstyle.core.events import Observer, Record
from unstyle.core.files import GrowingFile, write_text
from unstyle.core.places import Place


class Journal(Observer):
    """Continues the journal in `file` from `step`, so that no step appears twice."""

    def __init__(self, file: GrowingFile, step: int) -> None:
        self._file = file
        standing = [record for record in read_journal(file.local) if record["step"] <= step]
        write_text(file.local, "".join(map(_line, standing)))

    def recorded(self, record: Record) -> None:
        with self._file.local.open("a") as file:
            file.write(_line(record))

    def saving(self) -> None:
        self._file.publish()  # first, so that no checkpoint is ahead of the journal


def read_journal(path: Place) -> list[Record]:
    records = []
    # What follows the last newline is nothing, or a line that a crash cut short.
    for line in path.read_bytes().split(b"\n")[:-1] if path.exists() else []:
        with suppress(ValueError):  # a power cut can leave zeros in place of what was written
            records.append(json.loads(line))
    return records


def _line(record: Record) -> str:
    return json.dumps(record) + "\n"

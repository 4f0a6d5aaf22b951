"""Reading users' text files."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from unstyle.core.errors import InputError

MAX_LINE = 2**20


def read_lines(path: Path, stream: IO[bytes] | None = None) -> Iterator[str]:
    """With a `stream`, the path only names it."""
    try:
        with io.TextIOWrapper(stream or path.open("rb"), encoding="utf-8-sig") as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), start=1):
                if len(line) > MAX_LINE:
                    raise InputError(
                        f"{path}, line {number}: it has over {MAX_LINE} characters; "
                        "check that this is the right file"
                    )
                yield line
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from error

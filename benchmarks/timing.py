"""Timing a command or a function, each in a process of its own."""

import contextlib
import io
import multiprocessing
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

Call = Callable[[], object]
Times = dict[str, float]

ROOT = Path(__file__).parent.parent


def time_command(words: Sequence[object], until: str | None = None, status: int = 0) -> Times:
    """Run `python -m WORDS`, to its end or to the first line of notes that begins with `until`."""
    command, notes = [sys.executable, "-m", *map(str, words)], ""
    began, spent = time.perf_counter(), _cpu_seconds(resource.RUSAGE_CHILDREN)
    with subprocess.Popen(
        command, cwd=ROOT, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        for line in process.stderr or ():
            notes += line
            if until and line.startswith(until):
                process.kill()
                break
        else:
            if process.wait() != status or until:
                raise RuntimeError(f"{command} failed:\n{notes}")
    seconds = time.perf_counter() - began
    return {"seconds": seconds, "cpu_seconds": _cpu_seconds(resource.RUSAGE_CHILDREN) - spent}


def time_call(call: Call, warm_up: Call | None = None) -> Times:
    """Time a call after itself or `warm_up` has done the imports. It may return its own seconds."""
    # In a new process, since unstyle tunes the allocator of the one that it runs in.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_second_call, warm_up or call, call).result()


def _second_call(*calls: Call) -> Times:
    both = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
    for call in calls:
        began, spent = time.perf_counter(), _cpu_seconds(*both)
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            answer = call()
            if isinstance(answer, Iterator):
                list(answer)
    if isinstance(answer, float):
        return {"seconds": answer}
    return {"seconds": time.perf_counter() - began, "cpu_seconds": _cpu_seconds(*both) - spent}


def _cpu_seconds(*whose: int) -> float:
    return sum(usage.ru_utime + usage.ru_stime for usage in map(resource.getrusage, whose))

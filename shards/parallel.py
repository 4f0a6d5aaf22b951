"""Working ahead of a consumer, in order and in bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from itertools import islice

_ITEMS_IN_A_TASK = 8  # since handing a task to a thread costs as much as a small image


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_ahead[In, Out](
    executor: Executor, function: Callable[[In], Out], items: Iterable[In], depth: int
) -> Iterator[Out]:
    """Like `executor.map`, with no more than `depth` results waiting for the consumer."""
    pending: deque[Future[Out]] = deque()
    for item in items:
        pending.append(executor.submit(function, item))
        if len(pending) > depth:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def map_on_cores[In, Out](
    function: Callable[[In], Out], items: Iterable[In]
) -> Generator[Out, None, None]:
    """`map` on a thread for each core, for a function that mostly runs outside the GIL."""
    remaining = iter(items)
    tasks = iter(lambda: list(islice(remaining, _ITEMS_IN_A_TASK)), [])
    with ThreadPoolExecutor(cores := usable_cores()) as pool:
        for results in map_ahead(pool, lambda task: [*map(function, task)], tasks, 2 * cores):
            yield from results

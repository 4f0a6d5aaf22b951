"""Sharing out torch's threads by images, and not within each operation.

A pass over a few images is too short to divide: the threads would mostly wait for each other.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import torch
from threadpoolctl import ThreadpoolController


def lone_threads(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count, "unstyle-pixels", work_alone)


def work_alone() -> None:
    """For this thread only, unlike `torch.set_num_threads`."""
    torch.get_num_threads()  # torch sets a new thread's count at its first use
    _openmp().limit(limits=1)


def discourage_spinning() -> None:
    """While this thread lives, torch's threads sleep between operations.

    GNU OpenMP spins for milliseconds unless it has more threads than cores, and two runs that
    spin on the same cores take four times as long. This thread's idle team tips that count.
    GOMP_SPINCOUNT would come too late for a program that has imported torch.
    """
    torch.ones(2**17)  # the work that starts a team


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")

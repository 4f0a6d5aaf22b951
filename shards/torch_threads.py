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


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")

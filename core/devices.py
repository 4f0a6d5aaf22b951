"""Choosing a device and a precision, and setting the process up for them."""

import ctypes
import platform
import threading
from typing import Literal

import torch

from unstyle.core.errors import InputError

# From glibc's malloc.h.
_M_MXFAST, _M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_MAX = 1, -1, -2, -4

# A library that waits for the whole GPU, on any thread, spoils a CUDA graph under recording.
RECORDING = threading.Lock()


def choose_device(choice: Literal["auto", "cpu", "cuda"]) -> torch.device:
    if choice == "cpu" or (choice == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise InputError("device=cuda, but torch finds no GPU; check the driver, or set device=cpu")
    return torch.device("cuda", torch.cuda.current_device())


def has_bf16(device: torch.device) -> bool:
    """Whether the hardware multiplies bfloat16 itself; emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def tune_process(device: torch.device) -> None:
    """Set the process-wide switches that pay when the same shapes recur at every step."""
    if device.type == "cuda":
        torch.backends.cudnn.benchmark = True
    elif platform.libc_ver()[0] == "glibc":
        # By default each large tensor is mapped afresh, and the kernel zeroes its every page.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
        libc.mallopt(_M_TOP_PAD, 2**27)  # other threads' heaps shrink whatever the threshold
        libc.mallopt(_M_MXFAST, 0)  # slivers kept between freed tensors stop them from merging

"""Being one of the ranks that torchrun or Slurm's srun has started. No Ray is involved."""

import os
import socket
import subprocess
from collections.abc import Callable
from datetime import timedelta
from functools import cache
from itertools import count
from typing import TYPE_CHECKING, Any, Literal

from unstyle.core.errors import LostWorkerError, first_line

if TYPE_CHECKING:
    from unstyle.core.ranks import Ranks
    from unstyle.launch.job import Seat


_calls = count()


def launched_count() -> int | None:
    """How many ranks a launcher has started, if this process is one of several."""
    ranks = _from_launcher("WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
    return ranks if ranks > 1 else None


def launched_rank() -> int:
    return _from_launcher("RANK", "SLURM_PROCID") if launched_count() else 0


def join_launched_ranks[T](
    task: Callable[["Seat", "Ranks"], T], device: Literal["auto", "cpu", "cuda"], timeout: float
) -> T:
    import torch
    from torch.distributed import PrefixStore

    from unstyle.core.devices import choose_device
    from unstyle.launch.job import Seat
    from unstyle.launch.team import take_part

    store, address = _meeting_place(timeout)
    local_rank = _from_launcher("LOCAL_RANK", "SLURM_LOCALID")
    ranks = launched_count() or 1
    nodes = int(os.environ.get("SLURM_STEP_NUM_NODES", 1))
    if "OMP_NUM_THREADS" not in os.environ:  # torchrun sets it, and Slurm does not
        torch.set_num_threads(int(os.environ.get("SLURM_CPUS_PER_TASK", 1)))
    neighbours = int(os.environ.get("LOCAL_WORLD_SIZE", -(-ranks // nodes)))
    on_gpus = choose_device(device).type == "cuda"
    seat = Seat(
        rank=launched_rank(),
        count=ranks,
        address=address if neighbours == ranks else _reachable(address),
        local_rank=local_rank,
        neighbours=neighbours,
        # Slurm may show a task all of its node's GPUs, or only its own.
        gpu=local_rank % torch.cuda.device_count() if on_gpus else None,
        restarts=_from_launcher("TORCHELASTIC_RESTART_COUNT", "SLURM_RESTART_COUNT"),
    )
    # torchrun's store outlives a restart, and a script may train more than once.
    own = PrefixStore(f"unstyle/{seat.restarts}/{next(_calls)}", store)
    return take_part(seat, own, timeout, lambda ranks: task(seat, ranks))


def _from_launcher(of_torchrun: str, of_slurm: str) -> int:
    """torchrun's variables win, since srun often starts one torchrun on each node."""
    by_torchrun = {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys()
    return int(os.environ.get(of_torchrun if by_torchrun else of_slurm, 0))


@cache
def _meeting_place(timeout: float) -> tuple[Any, str]:
    """The store in which the ranks meet, and this node's address on the way to it."""
    from torch.distributed import DistError, TCPStore

    host = os.environ.get("MASTER_ADDR") or _first_slurm_node()
    step = 31 * int(os.environ.get("SLURM_JOB_ID", 0)) + int(os.environ.get("SLURM_STEP_ID", 0))
    port = int(os.environ.get("MASTER_PORT", 20000 + step % 10000))
    serves = launched_rank() == 0 and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True"
    try:
        with socket.socket(type=socket.SOCK_DGRAM) as probe:
            probe.connect((host, port))  # this chooses a route, and sends nothing
            address = probe.getsockname()[0]
        return TCPStore(host, port, None, serves, timedelta(seconds=timeout)), address
    except (OSError, DistError) as error:
        raise LostWorkerError(
            f"cannot meet rank 0 at {host}:{port} ({first_line(error)}); "
            "set MASTER_ADDR and MASTER_PORT to an address that every node reaches"
        ) from error


def _reachable(address: str) -> str:
    """On Debian and Ubuntu the first node's own name is a loopback address, which others lack."""
    import psutil

    is_up = {name for name, state in psutil.net_if_stats().items() if state.isup}
    others = (
        own.address
        for name, addresses in psutil.net_if_addrs().items()
        for own in addresses
        if name in is_up and own.family == socket.AF_INET
    )
    return next((own for own in [address, *others] if not own.startswith("127.")), address)


def _first_slurm_node() -> str:
    words = ["scontrol", "show", "hostnames", os.environ["SLURM_STEP_NODELIST"]]
    try:
        return subprocess.check_output(words, text=True).split()[0]
    except (OSError, subprocess.CalledProcessError) as error:
        raise LostWorkerError("scontrol cannot name the first node; set MASTER_ADDR") from error

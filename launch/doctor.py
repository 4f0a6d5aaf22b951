"""`doctor`: whether a machine or a cluster can train, and what to fix if not."""

import tempfile
import uuid
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from unstyle.core.errors import InputError, UnstyleError
from unstyle.core.files import write_text
from unstyle.core.places import Place, locate
from unstyle.launch import checks
from unstyle.launch.job import Seat
from unstyle.launch.launchers import join_launched_ranks, launched_count

if TYPE_CHECKING:
    from unstyle.core.ranks import Ranks

_TIMEOUT = 120.0
_REINSTALL = "install unstyle again"


@dataclass(frozen=True)
class Finding:
    """`detail` is what was found, or the cause and then the remedy."""

    node: str
    check: str
    is_well: bool
    detail: str


def doctor(
    *,
    address: str | None = None,
    workers: int | None = None,
    data: str | Path | None = None,
    out: str | Path | None = None,
) -> list[Finding]:
    """Try the versions, the device, DALI, collectives and storage, on real workers.

    Args:
        address: A Ray cluster, as `auto` or HOST:PORT; by default, this machine or a launcher's.
        workers: How many; by default, one here, or one on each node of a cluster.
        data: Shards that every node must read.
        out: A folder in which every node must write.
    """
    if workers is not None and workers < 1:
        raise InputError(f"--workers cannot be {workers}; give 1 or more")
    examine = partial(_examine, locate(data) if data else None, locate(out) if out else None)
    try:
        if launched_count():
            return join_launched_ranks(examine, "auto", _TIMEOUT)
        if address or (workers or 1) > 1:
            return _on_ray(examine, address, workers)
        from unstyle.core.ranks import Ranks

        return examine(Seat(), Ranks())
    except UnstyleError as error:
        return [Finding(address or Seat.address, "workers", False, str(error))]
    except ImportError:
        return [Finding(Seat.address, "versions", *checks.attempt(checks.packages, _REINSTALL))]


def _on_ray(
    examine: Callable[..., list[Finding]], address: str | None, workers: int | None
) -> list[Finding]:
    from unstyle.launch.cluster.messages import Demand
    from unstyle.launch.cluster.supervisor import run_on_ray

    output = Path(tempfile.mkdtemp(prefix="unstyle-doctor-"), "workers.log")
    demand = Demand([workers] if workers else [], timeout=_TIMEOUT)
    try:
        findings = run_on_ray(examine, demand, address, output, stop=lambda: False)
        output.unlink()
    finally:
        if not output.exists():  # the log of a failure stays
            output.parent.rmdir()
    return findings


def _examine(
    data: Place | None, out: Place | None, seat: Seat, ranks: "Ranks", *_: object
) -> list[Finding]:
    wanted: dict[str, tuple[Callable[[], str], str]] = {
        "versions": (checks.packages, _REINSTALL),
        "device": (checks.device, "install a torch that suits the driver"),
        "DALI": (checks.dali, "install the build for your CUDA, or set decoder=torchvision"),
        "DeepSpeed": (checks.deepspeed, _REINSTALL),
    }
    if data:
        wanted["data"] = partial(checks.data, data), "check the path"
    if out:
        wanted["storage"] = partial(checks.storage, out), "choose a folder that can be written"
    own = [Finding(seat.address, name, *checks.attempt(*how)) for name, how in wanted.items()]
    everyones = ranks.gather(own)
    ill = {finding.check for theirs in everyones for finding in theirs if not finding.is_well}
    if not ill & {"device", "DeepSpeed"}:  # or the others would wait for the rank that failed
        outcome = checks.attempt(partial(checks.collectives, ranks), "check the network")
        everyones.append(ranks.gather(Finding(seat.address, "collectives", *outcome)))
    if out and ranks.count > 1 and "storage" not in ill:
        everyones.append(_sharing(out, seat, ranks))
    if own[0].is_well and len({theirs[0].detail for theirs in everyones[: ranks.count]}) > 1:
        everyones.append([Finding("all", "versions", False, "they differ; install the same ones")])
    firsts: dict[tuple[str, str, bool], Finding] = {}
    for finding in chain(*everyones):
        firsts.setdefault((finding.node, finding.check, finding.is_well), finding)
    return sorted(firsts.values(), key=lambda finding: finding.node)


def _sharing(out: Place, seat: Seat, ranks: "Ranks") -> list[Finding]:
    """Whether every node sees a file that the first rank has written."""
    probe = out / f".doctor-{ranks.gather(uuid.uuid4().hex)[0]}"
    with ExitStack() as stack:
        if ranks.is_first:
            stack.callback(probe.unlink)
        ranks.on_first(lambda: write_text(probe, ""))
        seen = probe.exists()
        detail = (
            "sees the others' files" if seen else f"has its own {out}; share it, or use a store"
        )
        return ranks.gather(Finding(seat.address, "sharing", seen, detail))

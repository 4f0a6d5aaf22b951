"""What `doctor` tries on each machine. A check returns what it found, or raises with the remedy."""

import io
import os
import shutil
import time
import uuid
from collections.abc import Callable
from importlib.metadata import PackageNotFoundError, requires, version
from pathlib import Path
from typing import TYPE_CHECKING

from unstyle.core.errors import InputError, UnstyleError, first_line
from unstyle.core.files import write_text
from unstyle.core.locks import locked
from unstyle.core.places import Place

if TYPE_CHECKING:
    from unstyle.core.ranks import Ranks

_LEAST_FREE_GB = 2
_MESSAGE_ELEMENTS = 2**22


def attempt(check: Callable[[], str], remedy: str) -> tuple[bool, str]:
    try:
        return True, check()
    except UnstyleError as error:
        return False, str(error)
    except Exception as error:  # a broken library can raise anything
        return False, f"{first_line(error)}; {remedy}"


def packages() -> str:
    from packaging.requirements import Requirement

    from unstyle.launch.run_config import versions

    for needed in map(Requirement, requires("unstyle") or []):
        if needed.marker is None or needed.marker.evaluate({"extra": ""}):
            remedy = f"pip install '{needed.name}{needed.specifier}'"
            try:
                found = version(needed.name)
            except PackageNotFoundError:
                if not needed.name.startswith("nvidia-dali"):  # it has a check of its own
                    raise InputError(f"{needed.name} is absent; {remedy}") from None
            else:
                if not needed.specifier.contains(found, prereleases=True):
                    raise InputError(f"{needed.name} is {found}; {remedy}")
    return ", ".join(f"{name} {number}" for name, number in versions().items())


def device() -> str:
    import torch

    from unstyle.core.devices import choose_device, has_bf16

    chosen = choose_device("auto")
    if chosen.type == "cpu" and Path("/dev/nvidia0").exists():
        raise InputError(
            "there is a GPU that torch cannot use; check CUDA_VISIBLE_DEVICES, and that the "
            f"driver supports CUDA {torch.version.cuda}"
        )
    torch.nn.Conv2d(3, 4, 3).to(chosen)(torch.ones(1, 3, 8, 8, device=chosen)).sum().item()
    name = torch.cuda.get_device_name(chosen) if chosen.type == "cuda" else "no GPU, so the CPU"
    return f"{name}, in {'bf16' if has_bf16(chosen) else 'fp32'}"


def dali() -> str:
    from PIL import Image

    from unstyle.core.devices import choose_device
    from unstyle.shards.decoders import open_decoder

    file = io.BytesIO()
    Image.new("RGB", (32, 24), "red").save(file, "JPEG")
    [image] = open_decoder("dali", choose_device("auto")).decode([file.getvalue()])
    if image[0, 0, 0] < 250 or image[0, 0, 2] > 5:
        raise InputError("DALI decodes wrong colours; set decoder=torchvision")
    return f"decodes on {image.device.type}"


def deepspeed() -> str:
    from unstyle.core.devices import choose_device
    from unstyle.core.engine.zero import start_deepspeed

    start_deepspeed(choose_device("auto"))
    return "starts"


def collectives(ranks: "Ranks") -> str:
    """A step of ZeRO-2 whose answer is known, and the rate of an all-reduce."""
    import torch

    from unstyle.core.devices import choose_device
    from unstyle.core.engine.zero import ZeroUpdater
    from unstyle.core.method import Group
    from unstyle.core.options import OptimizerOptions

    message = torch.zeros(_MESSAGE_ELEMENTS, device=choose_device("auto"))
    weight = torch.nn.Parameter(message[:1024].clone())
    with ranks.exchanging():
        updater = ZeroUpdater(Group([weight], OptimizerOptions()), {weight: "weight"}, stage=2)
        updater.set_rate(1.0)
        updater.update([torch.full_like(weight, ranks.rank + 1)])
    if not torch.allclose(weight, torch.full_like(weight, -(ranks.count + 1) / 2)):
        raise InputError("ZeRO-2 gives wrong weights; install the pinned DeepSpeed")
    if ranks.count == 1:
        return "ZeRO-2 steps on one worker"
    ranks.sum(message)[0].item()
    started = time.perf_counter()
    ranks.sum(message)[0].item()
    rate = message.nbytes / (time.perf_counter() - started) / 1e6
    return f"ZeRO-2 steps on {ranks.count} workers; all-reduce at {rate:,.0f} MB/s"


def data(shards: Place) -> str:
    from unstyle.shards.dataset import ShardSet

    opened = ShardSet(shards)
    opened.verify_at_source([opened.shard_of(0)])
    return f"{len(opened.index)} images, fingerprint {opened.manifest.fingerprint}"


def storage(folder: Place) -> str:
    probe, lock = (folder / f".doctor-{uuid.uuid4().hex}" for _ in range(2))
    try:
        with locked(lock, busy=None):
            write_text(probe, "probe")
            probe.read_bytes()
    finally:
        probe.unlink(missing_ok=True)
        lock.unlink(missing_ok=True)
    if not isinstance(folder, os.PathLike):
        return "writes, locks and deletes"
    free = shutil.disk_usage(folder).free / 1e9
    if free < _LEAST_FREE_GB:
        raise InputError(f"{folder} has {free:.1f} GB free; make room for checkpoints")
    return f"writes, locks and deletes; {free:,.0f} GB free"

"""Helpers that tests in several folders share."""

import io
import json
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack

import numpy as np
from PIL import Image

# The smallest run that still goes through every part.
TINY = {"weights": "random", "image_size": 16, "batch_size": 12, "steps": 4, "log_every": 1}
# A generator of next to no weights, for when checkpoints must be quick.
TINY_GAN = {"method": "cstargan", "batch_size": 4, "method.width": 2, "method.ema": 0.5}


def picture(width=64, height=48, seed=0):
    """Smooth colours with no symmetry, so that any turn, mirror or swap of channels shows."""
    coarse = np.random.default_rng(seed).integers(0, 256, (4, 5, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def encode(image, kind, **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def write_files(root, files):
    """Write `{name: content}` under `root`; the content None stands for some image."""
    for seed, (name, content) in enumerate(files.items()):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(encode(picture(seed=seed), "PNG") if content is None else content)
    return root


def distance(first, second):
    """The mean difference of two images, in levels of 255."""
    first, second = np.asarray(first, float), np.asarray(second, float)
    assert first.shape == second.shape
    return np.abs(first - second).mean()


def command(*words):
    return [sys.executable, "-m", "unstyle", *map(str, words)]


def train_command(shards, out, *words, method="sagnet", **settings):
    assignments = [f"{key}={value}" for key, value in (TINY | settings).items()]
    places = ["--data", shards, "--target", "striped", "--out", out]
    return command("train", method, *places, *assignments, *words)


def run(words, **options):
    return subprocess.run(words, capture_output=True, text=True, timeout=600, **options)


def succeed(words, **options):
    process = run(words, **options)
    assert process.returncode == 0, process.stderr
    return process


def start(words, **options):
    """Start a command in a process group of its own, as a shell does."""
    return subprocess.Popen(
        words,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        process_group=0,
        **options,
    )


def wait_until(condition, process=None, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process is None or process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.005)


def journal(run_folder):
    path = run_folder / "metrics.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines]


def untimed(records):
    return [{k: v for k, v in record.items() if k != "images_per_second"} for record in records]


def assert_same_run(out, unbroken):
    assert (out / "model.safetensors").read_bytes() == (unbroken / "model.safetensors").read_bytes()
    assert untimed(journal(out)) == untimed(journal(unbroken))


def newest_step(out):
    names = [path.stem for path in out.glob("checkpoints/step-*")]
    return int(max(names).removeprefix("step-")) if names else 0


def last_line(process):
    assert "Traceback" not in process.stderr
    return process.stderr.splitlines()[-1]


def has_ended(process):
    import psutil

    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def free_ports(count):
    with ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


def on_ranks(count, function, folder, *arguments):
    """Call `function(*arguments)` in `count` real processes that form a gloo group."""
    import torch.multiprocessing

    store = folder / f"rendezvous-{time.monotonic_ns()}"
    torch.multiprocessing.spawn(_as_rank, (count, store, function, arguments), nprocs=count)


def _as_rank(rank, count, store, function, arguments):
    import torch
    import torch.distributed as dist

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", store.as_uri(), rank=rank, world_size=count)
    function(*arguments)
    dist.barrier()
    dist.destroy_process_group()

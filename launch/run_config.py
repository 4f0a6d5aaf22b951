"""`config.yaml`: what a run is, and whether a command asks for the same run."""

import platform
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from ruamel.yaml import YAML

import unstyle
from unstyle.core.errors import InputError
from unstyle.core.files import atomic
from unstyle.core.places import Place
from unstyle.launch.job import Job
from unstyle.launch.layers import flatten
from unstyle.launch.protocols import GENERATOR_METHOD
from unstyle.launch.run_folder import RunFolder
from unstyle.launch.settings import OPERATIONAL, Settings
from unstyle.launch.yaml_files import read_yaml

FORMAT_VERSION = 1

_DEFAULTS = asdict(Settings())
_PACKAGES = (
    "torch",
    "torchvision",
    "deepspeed",
    "ray",
    "numpy",
    "nvidia-dali-cuda120",
    "nvidia-dali-cuda130",
)


@cache
def versions() -> dict[str, str]:
    found = {"unstyle": unstyle.__version__, "python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):
            found[package] = version(package)
    return found


def describe(job: Job, fingerprint: str) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "method": job.method,
        "protocol": job.protocol,
        "data": {"path": str(job.data), "fingerprint": fingerprint},
        "sources": job.sources,
        "target": job.target,
        "shots": job.shots,
        "workers": job.workers,
        "generator_fingerprint": job.generator_fingerprint,
        "settings": asdict(job.settings),
        "versions": versions(),
    }


def write_config(run: RunFolder, config: Mapping[str, Any]) -> None:
    try:
        with atomic(run.config) as partial:
            YAML().dump(config, partial)
    except OSError as error:
        raise InputError(f"cannot write {run.config}: {error.strerror}; put that right") from error


def read_config(run: RunFolder) -> dict[str, Any]:
    config = read_yaml(run.config)
    if "format_version" not in config or "settings" not in config:
        raise InputError(f"{run.config} was not written by unstyle; choose another folder")
    if config["format_version"] > FORMAT_VERSION:
        raise InputError(f"{run.path} is in a newer format; upgrade unstyle")
    _add_later_settings(config["method"], config["settings"])
    config.setdefault("shots", config["settings"]["method"].get("shots", 0))
    return config


def _add_later_settings(method: str, settings: dict[str, Any]) -> None:
    """A run from before a setting existed ran with its default."""
    for key, default in _DEFAULTS.items():
        stored = settings.get(key, default)
        settings[key] = default | stored if isinstance(default, dict) else stored
    if method == GENERATOR_METHOD:
        settings["method"].setdefault("content_size", 16)
    if settings["generator"]:
        _add_later_settings(GENERATOR_METHOD, settings["generator"])


def method_of(folder: Place) -> str | None:
    run = RunFolder(folder)
    return read_config(run)["method"] if run.config.is_file() else None


def require_same_run(run: RunFolder, wanted: Mapping[str, Any]) -> None:
    before, now = identity(read_config(run)), identity(wanted)
    differences = [
        f"{key} was {before[key]} and is now {now[key]}"
        for key in before
        if key in now and before[key] != now[key]
    ]
    if differences:
        raise InputError(
            f"{run.path} holds another run: {', '.join(differences)}; "
            "repeat the original command, or choose another --out"
        )


def identity(config: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "the method": config["method"],
        "the data's fingerprint": config["data"]["fingerprint"],
        "the generator's fingerprint": config["generator_fingerprint"],
        "--target": config["target"],
        "--sources": ",".join(config["sources"]),
        **{
            key: value
            for key, value in flatten(config["settings"]).items()
            # A generator is known by its fingerprint, and may move.
            if key.removeprefix("generator.") not in OPERATIONAL and key != "method.generator"
        },
    }

"""Versioned safetensors files. They hold tensors and JSON, so loading one runs no code."""

import json
import zlib
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from unstyle.core.errors import InputError
from unstyle.core.files import atomic
from unstyle.core.places import Place, local_copy

FORMAT_VERSION = 1

Tensor = Any  # torch's or NumPy's: copying a model need not wait for torch
Framework = Literal["pt", "numpy"]


def write_tensors(path: Place, tensors: Mapping[str, Tensor], facts: Mapping[str, Any]) -> None:
    # One metadata key keeps the bytes reproducible: safetensors writes several in random order.
    header = {"format_version": FORMAT_VERSION, "crc32": _checksum(tensors)}
    metadata = {"unstyle": json.dumps({**header, **facts})}
    with atomic(path) as partial:
        partial.write_bytes(save({key: np.asarray(own) for key, own in tensors.items()}, metadata))


def read_tensors(
    path: Place, framework: Framework = "pt"
) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and facts of a file. A damaged one raises `SafetensorError`."""
    with local_copy(path) as local, safe_open(local, framework) as file:
        facts = json.loads((file.metadata() or {}).get("unstyle", "{}"))
        version = facts.pop("format_version", None)
        if version is None:
            raise InputError(f"{path} was not written by unstyle; give a run folder or its export")
        if version > FORMAT_VERSION:
            raise InputError(f"{path} is in the newer format {version}; upgrade unstyle")
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    if _checksum(tensors) != facts.pop("crc32", None):
        raise SafetensorError("the tensors differ from those that were written")
    return tensors, facts


def _checksum(tensors: Mapping[str, Tensor]) -> int:
    checksum = 0
    for name in sorted(tensors):
        checksum = zlib.crc32(np.asarray(tensors[name]).data, checksum)
    return checksum


def read_model(
    path: Place, kind: Literal["classifier", "generator"], framework: Framework = "pt"
) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The weights and the card of a finished model, which must be of this kind."""
    try:
        weights, card = read_tensors(path, framework)
    except SafetensorError as error:
        raise InputError(f"{path} is damaged or not a model; copy it again") from error
    found = card.pop("kind", "checkpoint")
    if found != kind:
        raise InputError(f"{path} is a {found}; give the folder of a finished {kind} run")
    return weights, card

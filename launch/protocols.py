"""Named sets of settings that reproduce a publication's way of training."""

from typing import Any

from unstyle.core.errors import InputError, unknown

GENERATOR_METHOD = "cstargan"
_OF_THE_DIR_PAPER = {GENERATOR_METHOD, "dir", "coral", "groupdro", "mixup", "mldg", "mmd", "mtl"}

# What each changes from the defaults in `settings`.
_OF_CLASSIFIERS: dict[str, dict[str, Any]] = {
    "sagnet-paper": {},
    "dir-paper": {
        "steps": 5000,
        "dropout": 0.0,
        "freeze_batch_norm": True,
        "optimizer.name": "adam",
        "optimizer.lr": 5e-5,
        "optimizer.weight_decay": 0.0,
        "optimizer.schedule": "constant",
        "augment.min_crop_area": 0.7,
        "augment.jitter": 0.3,
        "augment.hue": 0.3,
        "augment.grey": 0.1,
        "test_crop": None,
        "validate_every": 300,
        "select": "best",
    },
}
_OF_CLASSIFIERS["domainbed"] = _OF_CLASSIFIERS["dir-paper"] | {
    "backbone": "resnet50",
    "validation.use_lists": False,
    "validation.fraction": 0.2,
    "target_holdout": 0.2,
}
_BATCH_FOR_EACH_SOURCE = {"dir-paper": 32, "domainbed": 32}
_OF_GENERATORS: dict[str, dict[str, Any]] = {
    "dir-paper": {
        "steps": 150_000,
        "batch_size": 8,
        "image_size": 256,
        "weights": "random",
        "optimizer.name": "adam",
        "optimizer.lr": 1e-4,
        "optimizer.momentum": 0.0,
        "optimizer.beta2": 0.99,
        "optimizer.schedule": "constant",
        "augment.crop": 0.5,
        "augment.min_crop_area": 0.8,
        "augment.max_crop_ratio": 1.1,
        "augment.jitter": 0.0,
        "augment.hue": 0.0,
        "test_crop": None,
        "validate_every": 2500,
        "checkpoint_every": 1000,
    }
}


def default_protocol(method: str) -> str:
    return "dir-paper" if method in _OF_THE_DIR_PAPER else "sagnet-paper"


def protocol_settings(protocol: str, method: str, sources: int) -> dict[str, Any]:
    if protocol not in _OF_CLASSIFIERS:
        raise unknown("protocol", protocol, _OF_CLASSIFIERS)
    if method == GENERATOR_METHOD:
        if protocol not in _OF_GENERATORS:
            raise InputError(f"the protocol {protocol} trains no generator; leave --protocol out")
        return dict(_OF_GENERATORS[protocol])
    each = _BATCH_FOR_EACH_SOURCE.get(protocol)
    return _OF_CLASSIFIERS[protocol] | ({"batch_size": each * sources} if each else {})

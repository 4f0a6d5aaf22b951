"""Train image classifiers that hold up on domains they never saw.

Each command of the `unstyle` program is one of the functions below. They are imported on first
use, so that `import unstyle` and `unstyle --help` do not wait for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from unstyle.core.errors import InputError, StoppedError, TrainingError, UnstyleError
    from unstyle.launch.analyze import analyze
    from unstyle.launch.cluster.jobs import submit
    from unstyle.launch.demo import demo
    from unstyle.launch.doctor import doctor
    from unstyle.launch.export import export
    from unstyle.launch.generator_scores import evaluate_generator
    from unstyle.launch.inference import evaluate, predict
    from unstyle.launch.report import report
    from unstyle.launch.sweep import sweep
    from unstyle.launch.train import train
    from unstyle.launch.translate import translate
    from unstyle.monitoring.watching import monitor
    from unstyle.shards.audit import inspect
    from unstyle.shards.pack import pack

__version__ = "0.4.0"
__all__ = [
    "InputError",
    "StoppedError",
    "TrainingError",
    "UnstyleError",
    "analyze",
    "demo",
    "doctor",
    "evaluate",
    "evaluate_generator",
    "export",
    "inspect",
    "monitor",
    "pack",
    "predict",
    "report",
    "submit",
    "sweep",
    "train",
    "translate",
]

_HOMES = {
    "core.errors": ("InputError", "StoppedError", "TrainingError", "UnstyleError"),
    "launch.analyze": ("analyze",),
    "launch.cluster.jobs": ("submit",),
    "launch.demo": ("demo",),
    "launch.doctor": ("doctor",),
    "launch.export": ("export",),
    "launch.generator_scores": ("evaluate_generator",),
    "launch.inference": ("evaluate", "predict"),
    "launch.report": ("report",),
    "launch.sweep": ("sweep",),
    "launch.translate": ("translate",),
    "launch.train": ("train",),
    "monitoring.watching": ("monitor",),
    "shards.audit": ("inspect",),
    "shards.pack": ("pack",),
}


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"unstyle.{module}"), name)
    raise AttributeError(f"module 'unstyle' has no attribute {name!r}")

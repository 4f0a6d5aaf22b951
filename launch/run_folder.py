"""The files of a run."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from unstyle.core.errors import InputError
from unstyle.core.files import write_text
from unstyle.core.places import Place


@dataclass(frozen=True)
class RunFolder:
    path: Place

    @property
    def config(self) -> Place:
        return self.path / "config.yaml"

    @property
    def journal(self) -> Place:
        return self.path / "metrics.jsonl"

    @property
    def checkpoints(self) -> Place:
        return self.path / "checkpoints"

    @property
    def model(self) -> Place:
        return self.path / "model.safetensors"

    @property
    def result(self) -> Place:
        """Written last, so it marks a finished run."""
        return self.path / "result.json"

    @property
    def samples(self) -> Place:
        return self.path / "samples"

    @property
    def generator(self) -> Place:
        """The run of the generator that this run trained for itself."""
        return self.path / "generator"

    @property
    def notes(self) -> Place:
        return self.path / "train.log"

    @property
    def worker_output(self) -> Place:
        return self.path / "workers.log"

    @property
    def command_lock(self) -> Place:
        return self.path / ".lock"

    @property
    def writer_lock(self) -> Place:
        """Held by the first rank, which outlives a killed command by a moment."""
        return self.path / ".writer.lock"

    @property
    def tensorboard(self) -> Place:
        return self.path / "tensorboard"

    def has_checkpoint(self) -> bool:
        return any(self.checkpoints.glob("[!.]*"))

    def finished_model(self) -> Place:
        if not self.model.is_file():
            raise InputError(f"{self.path} holds no model; give the folder of a finished run")
        return self.model

    def read_result(self) -> dict[str, Any]:
        return json.loads(self.result.read_bytes())

    def write_result(self, result: Mapping[str, Any]) -> None:
        write_text(self.result, json.dumps(result, indent=1) + "\n")


def model_file(run: Place) -> Place:
    """The model of a finished run, or `run` itself if that is an exported file."""
    return run if run.is_file() else RunFolder(run).finished_model()

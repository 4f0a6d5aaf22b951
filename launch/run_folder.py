"""The files of a run."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from unstyle.core.errors import InputError
from unstyle.core.files import atomic


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def config(self) -> Path:
        return self.path / "config.yaml"

    @property
    def journal(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def model(self) -> Path:
        return self.path / "model.safetensors"

    @property
    def result(self) -> Path:
        """Written last, so it marks a finished run."""
        return self.path / "result.json"

    @property
    def samples(self) -> Path:
        return self.path / "samples"

    @property
    def generator(self) -> Path:
        """The run of the generator that this run trained for itself."""
        return self.path / "generator"

    @property
    def notes(self) -> Path:
        return self.path / "train.log"

    @property
    def worker_output(self) -> Path:
        return self.path / "workers.log"

    @property
    def command_lock(self) -> Path:
        return self.path / ".lock"

    @property
    def writer_lock(self) -> Path:
        """Held by the first rank, which outlives a killed command by a moment."""
        return self.path / ".writer.lock"

    @property
    def stop_request(self) -> Path:
        """While it exists, workers write a checkpoint and end."""
        return self.path / ".stop"

    def finished_model(self) -> Path:
        if not self.model.is_file():
            raise InputError(f"{self.path} holds no model; give the folder of a finished run")
        return self.model

    def read_result(self) -> dict[str, Any]:
        return json.loads(self.result.read_bytes())

    def write_result(self, result: Mapping[str, Any]) -> None:
        with atomic(self.result) as partial:
            partial.write_text(json.dumps(result, indent=1) + "\n")


def model_file(run: Path) -> Path:
    """The model of a finished run, or `run` itself if that is an exported file."""
    return run if run.is_file() else RunFolder(run).finished_model()

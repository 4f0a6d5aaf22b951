"""Which of a target's images a run is told the labels of, and which it is scored on.

`settings` are nested as in `config.yaml`, which outlives the package of the run's method.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from unstyle.shards.dataset import Rows, ShardSet
from unstyle.shards.splits import scored_rows, shot_rows

TEST_SHARE = "/test"  # after a source's name, among an in-domain run's scores


def told_rows(data: ShardSet, target: str, shots: int, settings: Mapping[str, Any]) -> Rows:
    if not shots:
        return np.arange(0)
    return shot_rows(data, target, shots, settings["seed"], settings["validation"]["use_lists"])


def target_rows(data: ShardSet, target: str, shots: int, settings: Mapping[str, Any]) -> Rows:
    rows = scored_rows(data, target, settings["target_holdout"], settings["validation"]["seed"])
    return np.setdiff1d(rows, told_rows(data, target, shots, settings), assume_unique=True)

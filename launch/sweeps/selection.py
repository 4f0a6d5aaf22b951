"""Choosing a cell's candidate. Only the oracle reads a score on the cell's target."""

from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import Any

from unstyle.launch.sweeps.index import Candidate, Rule

Results = Callable[[str], Mapping[str, Any] | None]  # from a run's folder, if it has finished


def choose(
    candidates: Sequence[Candidate], rule: Rule, seeds: Sequence[int], results: Results
) -> Candidate | None:
    """The best of those with the most finished runs; of equals, the first."""

    def merit(candidate: Candidate) -> tuple[int, float]:
        folders = [candidate.runs[seed] for seed in seeds if seed in candidate.runs]
        if not any(map(results, folders)):
            return 0, 0
        key = "validation_accuracy" if rule == "source-validation" else "target_accuracy"
        if rule == "leave-one-source-out" and len(candidates) > 1:
            # The target of each of these runs is one of the cell's sources.
            folders = list(candidate.without.values())
        scores = [result[key] for result in map(results, folders) if result is not None]
        return len(scores), fmean(scores or [0])

    best = max(candidates, key=merit, default=None)
    return best if best is not None and merit(best)[0] else None

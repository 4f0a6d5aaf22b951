"""Which images of a domain train, validate and test."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from unstyle.core.errors import InputError
from unstyle.core.options import Options, bounded
from unstyle.shards.dataset import Rows, ShardSet
from unstyle.shards.format import Split
from unstyle.shards.order import permute

_LISTED_SHOTS = {1: Split.ONE_SHOT, 3: Split.THREE_SHOTS}


@dataclass(frozen=True)
class SplitOptions(Options):
    use_lists: bool = True
    fraction: float = bounded(0.1, gt=0, lt=1)
    seed: int = bounded(0, ge=0, lt=2**63)
    test_fraction: float = bounded(0.0, ge=0, le=0.9)


def in_domain_rows(data: ShardSet, domain: str, options: SplitOptions) -> Rows:
    """The share of a source that neither trains nor validates."""
    if not options.test_fraction:
        return np.arange(0)
    pool = data.rows(domain, Split.TRAIN | Split.VALIDATION)
    return _divided(pool, max(1, round(options.test_fraction * len(pool))), options.seed)[1]


def source_pool(data: ShardSet, domain: str, options: SplitOptions) -> Rows:
    """The rows of a source that train or validate."""
    pool = data.rows(domain, Split.TRAIN | Split.VALIDATION)
    if len(tested := in_domain_rows(data, domain, options)):
        pool = np.setdiff1d(pool, tested, assume_unique=True)
    if len(pool) < 2:
        raise InputError(
            f"the source {domain!r} has {len(pool)} images to train and validate on, and needs "
            "two; give it a train list or more images, or leave it out with --sources"
        )
    return pool


def source_rows(data: ShardSet, domain: str, options: SplitOptions) -> tuple[Rows, Rows]:
    """A source's training and validation rows: its own lists, or else a seeded fraction."""
    pool = source_pool(data, domain, options)
    if options.use_lists:
        splits = data.index["splits"][pool]
        training, validation = (
            pool[splits & own.value > 0] for own in (Split.TRAIN, Split.VALIDATION)
        )
        if len(training) and len(validation):
            return training, validation
    return _divided(pool, max(1, round(options.fraction * len(pool))), options.seed)


def source_labels(data: ShardSet, sources: Sequence[str]) -> Rows:
    """The labels that a model learns. Other domains' classes must not even widen its head."""
    present = np.zeros(len(data.manifest.classes), bool)
    for name in sources:
        present[data.index["label"][data.rows(name, Split.TRAIN | Split.VALIDATION)]] = True
        if present.all():
            break
    return np.flatnonzero(present)


def scored_rows(data: ShardSet, domain: str, holdout: float = 0.0, seed: int = 0) -> Rows:
    """Where an unseen domain is scored: its test list or else all of it, less a seeded share."""
    listed = data.rows(domain, Split.TEST)
    pool = listed if len(listed) else data.rows(domain)
    return _divided(pool, round(holdout * len(pool)), seed)[0]


def unlabelled_rows(data: ShardSet, domain: str) -> Rows:
    """What an adaptation method sees of its target: all of it, but for a separate test list."""
    listed = data.rows(domain, Split.TRAIN | Split.VALIDATION)
    return listed if len(listed) else data.rows(domain)


def shot_rows(data: ShardSet, domain: str, shots: int, seed: int, use_lists: bool) -> Rows:
    """A target's labelled images: its own list of that many shots, or else a seeded draw."""
    if use_lists and shots in _LISTED_SHOTS and len(own := data.rows(domain, _LISTED_SHOTS[shots])):
        return own
    pool = unlabelled_rows(data, domain)
    pool = pool[permute(np.arange(len(pool)), len(pool), [seed])]
    pool = pool[np.argsort(data.index["label"][pool], kind="stable")]
    labels = data.index["label"][pool]
    return np.sort(pool[np.arange(len(pool)) - np.searchsorted(labels, labels) < shots])


def _divided(pool: Rows, count: int, seed: int) -> tuple[Rows, Rows]:
    """The rest, which is never empty, and `count` rows drawn from the pool."""
    drawn = permute(np.arange(min(count, len(pool) - 1)), len(pool), [seed])
    return np.delete(pool, drawn), pool[np.sort(drawn)]

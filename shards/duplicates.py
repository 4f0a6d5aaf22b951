"""Finding identical images, which leak into a score when they lie in two splits or domains."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from unstyle.shards.dataset import Rows, ShardSet
from unstyle.shards.format import DUPLICATES, NO_LABEL

MOST_GROUPS_NAMED = 10_000
MOST_COPIES_NAMED = 20


class Group(TypedDict):
    copies: int
    across: list[str]  # of domains, splits and classes
    files: list[str]


class Duplicates(TypedDict):
    repeated: int  # images that have a copy, each counted once
    across: dict[str, int]  # those whose copies differ in domain, split or class
    groups: list[Group]  # those that leak come first


def record_duplicates(data: ShardSet) -> None:
    """Store the search's result beside local shards, so that `inspect` need read none of them."""
    assert isinstance(data.folder, Path)
    record = {"fingerprint": data.manifest.fingerprint, "duplicates": _search(data)}
    (data.folder / DUPLICATES).write_text(json.dumps(record, indent=1))


def duplicates(data: ShardSet) -> Duplicates:
    with suppress(OSError, ValueError, KeyError, TypeError, RecursionError):  # absent or damaged
        record = json.loads((data.folder / DUPLICATES).read_bytes())
        if record["fingerprint"] == data.manifest.fingerprint:
            return record["duplicates"]
    return _search(data)


def _search(data: ShardSet) -> Duplicates:
    rows, starts = _identical(data)
    domains, samples = data.domain_numbers(rows), data.index[rows]
    labels = samples["label"].astype(np.int64)
    highest_label = np.maximum.reduceat(np.where(labels == NO_LABEL, -1, labels), starts)
    # Splits are a domain's own. A group's rows are in order, so each domain's lie together.
    changes_split = (np.diff(samples["splits"], prepend=0) != 0) & (
        np.diff(domains, prepend=0) == 0
    )
    changes_split[starts] = False
    across = {
        "domains": np.minimum.reduceat(domains, starts) < np.maximum.reduceat(domains, starts),
        "splits": np.logical_or.reduceat(changes_split, starts),
        "classes": np.minimum.reduceat(labels, starts) < highest_label,
    }
    ends = np.append(starts[1:], len(rows))
    named = np.lexsort((rows[starts], ~(across["domains"] | across["splits"])))[:MOST_GROUPS_NAMED]
    groups = [
        Group(
            copies=int(ends[group] - starts[group]),
            across=[kind for kind, flags in across.items() if flags[group]],
            files=sorted(map(data.name_of, rows[starts[group] : ends[group]][:MOST_COPIES_NAMED])),
        )
        for group in named
    ]
    counts = {kind: int(flags.sum()) for kind, flags in across.items()}
    return Duplicates(repeated=len(starts), across=counts, groups=groups)


def _identical(data: ShardSet) -> tuple[Rows, Rows]:
    """The rows that share their bytes with another, group after group, and where groups start."""
    keys = data.index["size"].astype(np.uint64) << np.uint64(32) | data.index["crc32"]
    # Among millions of images, thousands of pairs share a CRC by chance.
    suspects = np.sort(_repeats(keys)[0])
    digests = (hashlib.sha256(data.read(row)).digest() for row in suspects)
    places, starts = _repeats(np.fromiter(digests, "S32", len(suspects)))
    return suspects[places], starts


def _repeats(values: NDArray[np.uint64 | np.bytes_]) -> tuple[Rows, Rows]:
    """The places of values that occur more than once, grouped, and where each group starts."""
    order = values.argsort(kind="stable")
    values = values[order]
    as_previous = np.zeros(len(values), bool)
    as_previous[1:] = values[1:] == values[:-1]
    repeated = as_previous | np.roll(as_previous, -1)
    return order[repeated], np.flatnonzero(~as_previous[repeated])

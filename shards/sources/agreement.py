"""Checking that the lines and folders which name images agree with each other."""

import unicodedata

from unstyle.core.errors import InputError
from unstyle.shards.format import Split
from unstyle.shards.sources.catalog import Entry

_LEAK = int(Split.TRAIN | Split.VALIDATION)


def joined_splits(place: str, entry: Entry, more: int) -> int:
    splits = int(entry.splits) | int(more)
    if splits & _LEAK == _LEAK:
        raise InputError(
            f"{place}: {entry.name} is listed for both training and validation; keep one of them"
        )
    return splits


class LabelCheck:
    """Numbered labels and class folders must pair off one to one."""

    def __init__(self, remedy: str = "give each class folder one label") -> None:
        self._remedy = remedy
        self._by_class: dict[str, tuple[str, int, str]] = {}
        self._by_label: dict[int, tuple[str, int, str]] = {}

    def check(self, place: str, label: int, entry: Entry) -> None:
        line = (place, label, entry.name)
        same_class = self._by_class.setdefault(entry.class_key, line)
        same_label = self._by_label.setdefault(label, line)
        if same_class is not same_label:
            other_place, other_label, other_name = same_label if same_class is line else same_class
            raise InputError(
                f"{place}: label {label} for {entry.name} contradicts {other_place}, "
                f"which has {other_label} for {other_name}; {self._remedy}"
            )


class SpellingCheck:
    """A domain spelled in two ways would be trained on while it is held out."""

    def __init__(self) -> None:
        self._firsts: dict[str, str] = {}

    def check(self, place: str, domain: str) -> None:
        key = unicodedata.normalize("NFKC", domain).casefold().rstrip(".")
        if (other := self._firsts.setdefault(key, domain)) != domain:
            raise InputError(
                f"{place}: the domain {domain!r} is also spelled {other!r}; choose one"
            )

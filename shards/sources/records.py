"""What the rows of a CSV or Parquet file and the samples of a WebDataset have in common."""

import re
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from functools import lru_cache
from pathlib import Path

from unstyle.core.errors import InputError, unknown
from unstyle.shards.format import Split
from unstyle.shards.sources.agreement import SpellingCheck
from unstyle.shards.sources.catalog import UNDIVIDED, Entry
from unstyle.shards.sources.names import SPLIT_WORDS, canonical, split_named_in
from unstyle.shards.sources.text import read_lines

# Each role, and the other names that its column goes by.
_ALIASES = {
    "image": ("path", "file", "filename", "filepath", "imagepath", "img"),
    "label": ("class", "classname", "category", "cls"),
    "domain": (),
    "split": ("splits",),
}
_SPLIT_VALUES = SPLIT_WORDS | {name.lower(): flag for name, flag in Split.__members__.items()}
_NUMBER = re.compile(r"-?\d{1,18}([.,]0{1,2}|(\.\d+)?[eE]\+\d\d)?")
_SPLIT = f"(?:{'|'.join(SPLIT_WORDS)})"
_BEFORE_NUMBERING = re.compile(rf"(?i)^(?:{_SPLIT}-(?!\d))?(.+?)(?:[-_]{_SPLIT})?-\d{{3,}}")
_BINARY = re.compile("[\0-\b\ud800-\udc7f\udd00-\udfff]")  # other surrogates are escaped bytes
_GAPS = frozenset(["NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "#REF!", "#VALUE!", "#DIV/0!"])


class Records:
    """Turns rows into entries.

    Args:
        columns: The user's own column for any of the roles.
        classes: A text file whose lines name the labels 0, 1 and so on.
    """

    def __init__(self, columns: Mapping[str, str], classes: Path | None) -> None:
        for role in columns.keys() - _ALIASES.keys():
            raise unknown("role of a column", role, _ALIASES)
        self.chosen = columns
        self.classes = classes and _read_classes(classes)
        self._spellings = SpellingCheck()
        self._first_rows: dict[str, tuple[bool, str]] = {}  # whether a domain has splits, and where

    def candidates(self, role: str, names: Iterable[str]) -> list[str]:
        """The columns that could play a role. Its own name comes before the others."""
        choices = [[_plain(self.chosen[role])]] if role in self.chosen else [[role], _ALIASES[role]]
        found = ([name for name in names if _plain(name) in own] for own in choices)
        return next(filter(None, found), [])

    def columns(
        self, place: str, names: Sequence[str], *required: str, roles: Iterable[str] = _ALIASES
    ) -> dict[str, str]:
        """The column of each role that has one."""
        columns = {}
        for role in roles:
            found = self.candidates(role, names)
            if len(found) == 1:
                columns[role] = found[0]
            elif found or role in required or role in self.chosen:
                problem = "several columns" if found else "no column"
                problem += f" {self.chosen[role]!r}" if role in self.chosen else ""
                raise InputError(
                    f"{place}: {problem} for the {role} among {', '.join(found or names)}; "
                    f"name one with --column {role}=NAME"
                )
        return columns

    def entry(self, place: str, row: Mapping[str, object], file: str) -> Entry:
        """`row` holds values by role. The caller adds where the image's bytes are."""
        for role in ("label", "domain", "split"):
            if isinstance(value := row.get(role), str) and _BINARY.search(value):
                raise InputError(f"{place}: its {role} is not text; store a name or a number")
        splits = _splits(_text(row["split"])) if "split" in row else UNDIVIDED
        if not splits:
            raise InputError(
                f"{place}: {_text(row['split'])!r} is not a split; write train, val or test"
            )
        domain = self._domain(place, _text(row.get("domain")))
        has_split, other = self._first_rows.setdefault(domain, ("split" in row, place))
        if has_split != ("split" in row):
            raise InputError(
                f"of {other} and {place}, in the same domain, only one has a split; "
                "put train, val or test in the other file's name"
            )
        return Entry(domain, self._class(place, row.get("label")), canonical(file), splits, place)

    def _domain(self, place: str, name: str) -> str:
        if not name:
            raise InputError(
                f"{place}: it has no domain; give it one in a column, which --column domain=NAME "
                "chooses, or keep each domain's Parquet or tar files in a folder of its name"
            )
        if name.startswith(".") or "/" in name:
            raise InputError(
                f"{place}: {name!r} cannot be a domain; give it one that could name a folder, "
                "or choose the column with --column domain=NAME"
            )
        self._spellings.check(place, name)
        return name

    def _class(self, place: str, label: object) -> str:
        if isinstance(label, list | dict):
            raise InputError(f"{place}: it has several labels; choose one with --column label=NAME")
        text = _text(label)
        if text in _GAPS:
            raise InputError(
                f"{place}: the label {text!r} looks like a missing value; "
                "leave it empty, or give the class another name"
            )
        number = as_number(text)
        if number == -1:  # as Hugging Face marks a withheld label
            return ""
        if number is None or not self.classes:
            return text if number is None else str(number)
        if not 0 <= number < len(self.classes):
            raise InputError(
                f"{place}: label {number} is not among the {len(self.classes)} of --classes; "
                "give a line for each label, from 0"
            )
        return self.classes[number]


def _read_classes(path: Path) -> list[str]:
    """Passing over an empty or repeated line would shift or merge labels."""
    lines: dict[str, int] = {}
    for number, line in enumerate("".join(read_lines(path)).rstrip().split("\n"), start=1):
        if not (name := _text(line)) or lines.setdefault(name, number) != number:
            problem = f"{name!r} is also on line {lines[name]}" if name else "it is empty"
            raise InputError(f"{path}, line {number}: {problem}; give each label a name of its own")
    return [*lines]


def as_number(label: str) -> int | None:
    """Spreadsheets, pandas and NumPy also write 30 as 30.0 or 3.00E+01."""
    if not _NUMBER.fullmatch(label):
        return None
    number = Decimal(label.replace(",", "."))
    return int(number) if number == int(number) else None


def implied_by_paths(root: Path, files: Sequence[Path]) -> dict[Path, dict[str, object]]:
    """The domain and split that each file's path gives to rows without their own.

    Domains are the folders (`art/train-00000.parquet`), unless the files' own names tell more
    of them apart (`shards/art-train-000000.tar`).
    """
    paths = [path.relative_to(root) for path in files]
    folders = [_domain_among(path.parent.parts) for path in paths]
    # In `site-100-000000`, the first number may be the domain's or a writer's, so it names none.
    stems = ("" if re.search(r"-\d{3,}-\d{3,}", path.stem) else path.stem for path in paths)
    prefixes = [_domain_among(_BEFORE_NUMBERING.findall(stem)) for stem in stems]
    domains = max(folders, prefixes, key=lambda names: len(set(names) - {None}))
    splits = [split_named_in(str(path)) for path in paths]
    is_divided = set(splits) != {Split.TRAIN}  # Hugging Face calls an undivided data set `train`
    return {
        path: {"domain": domain, **({"split": split.name} if split and is_divided else {})}
        for path, domain, split in zip(files, domains, splits, strict=True)
    }


def _domain_among(names: Sequence[str]) -> str | None:
    # Arrow names folders `domain=art`, and Hugging Face's conversions `partial-train`.
    names = [re.sub(r"^(\w+=|partial-)", "", name) for name in names]
    return next((own for own in reversed(names) if own.lower() not in ("data", *SPLIT_WORDS)), None)


@lru_cache(256)
def _splits(text: str) -> int:
    """The flags of `train` or `train, test`, or 0 if any word is unknown."""
    flags = [_SPLIT_VALUES.get(word, 0) for word in re.findall(r"\w+", text.lower())]
    return sum(map(int, set(flags))) if all(flags) else 0


def _text(value: object) -> str:
    if isinstance(value, bytes):  # Parquet's text columns need not be marked as text
        value = value.decode(errors="surrogateescape")
    return "" if value is None else canonical(str(value).strip())


@lru_cache(256)
def _plain(column: str) -> str:
    return re.sub(r"[\W_]", "", column.casefold())

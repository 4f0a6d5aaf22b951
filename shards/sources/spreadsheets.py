"""CSV files with a row for each image."""

import csv
import os
import re
import unicodedata
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Literal

from unstyle.core.errors import InputError
from unstyle.shards.sources.agreement import LabelCheck, joined_splits
from unstyle.shards.sources.catalog import Catalog, Entry
from unstyle.shards.sources.names import SPLIT_WORDS, canonical, path_parts
from unstyle.shards.sources.records import Records, as_number
from unstyle.shards.sources.text import read_lines

_DELIMITERS = ",;\t|"


def read_csv(path: Path, records: Records, catalog: Catalog) -> None:
    numbers = LabelCheck("give each class folder one label, or name the labels with --classes")
    first_rows: dict[tuple[str, str], Entry] = {}  # by folder and class
    numbered: dict[bool, str] = {}  # a row whose folder renames its label, and one without
    for place, row in _rows(path, records):
        written = row["image"].strip().replace("\\", "/")
        spellings = (written, *(_on_disk(form, written) for form in ("NFC", "NFD")))
        paths = (os.path.normpath(path.parent / spelling) for spelling in spellings)
        if not (image := next(filter(os.path.isfile, paths), None)):
            raise InputError(
                f"{place}: there is no image {written!r}; restore it or remove the row"
            )
        *folders, file = path_parts(canonical(written))
        entry = records.entry(place, row, file)._replace(origin=f"{written} ({place})", path=image)
        if (label := as_number(entry.class_name)) is not None:
            if is_named := _ends_in_class(folders, entry):
                entry = entry._replace(class_name=folders[-1])
                numbers.check(place, label, entry)
            if not is_named or entry.class_name != str(label):
                numbered.setdefault(is_named, entry.origin)
        if folders and entry.class_name:
            first_rows.setdefault((folders[-1].casefold(), entry.class_key), entry)
        _add(catalog, place, entry)
    if len(numbered) > 1:
        raise InputError(
            f"{numbered[True]} takes its class from DOMAIN/CLASS/FILE, but {numbered[False]} "
            "does not lie so; correct its domain, or name the labels with --classes"
        )
    classes = {class_key for _, class_key in first_rows}
    for (folder, class_key), entry in first_rows.items():
        if folder != class_key and folder in classes:
            raise InputError(
                f"{entry.origin}: the label {entry.class_name!r} contradicts the folder; "
                "correct the row or move the image"
            )


def _on_disk(form: Literal["NFC", "NFD"], path: str) -> str:
    """Files are named in UTF-8, whatever the locale."""
    return os.fsdecode(unicodedata.normalize(form, path).encode())


def _ends_in_class(folders: list[str], entry: Entry) -> bool:
    """Whether they are DOMAIN/CLASS, perhaps with a split or `images` between."""
    above = [name for name in folders[:-1] if name.lower() not in (*SPLIT_WORDS, "images")]
    return bool(above) and above[-1].casefold() == entry.domain.casefold()


def _add(catalog: Catalog, place: str, entry: Entry) -> None:
    """An image may have a row for each of its splits."""
    earlier = catalog.find(entry.path)
    if earlier is None:
        catalog.add(entry._replace(splits=joined_splits(place, entry, 0)), entry.path)
    elif (earlier.domain, earlier.class_key) == (entry.domain, entry.class_key):
        catalog.set_splits(entry.path, joined_splits(place, earlier, entry.splits))
    else:
        raise InputError(f"{place}: its domain or label contradicts {earlier.origin}; keep one row")


def _rows(path: Path, records: Records) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row's place, and its cells by role."""
    lines = read_lines(path)
    skipped, heading = _heading(path, lines, records)
    delimiter = max(_DELIMITERS, key=re.sub(r'"[^"]*"', "", heading).count)
    # Unless strict, a quote that is never closed swallows the rows after it.
    reader = csv.reader(
        chain([heading], lines), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    place = f"{path}, line {skipped + 1}"
    try:
        names = next(reader)
        columns = records.columns(place, names, "image", "label", "domain")
        for cells in reader:
            place = f"{path}, line {skipped + reader.line_num}"
            if "".join(cells[len(names) :]).strip():
                raise InputError(f"{place}: more cells than columns; quote any with {delimiter!r}")
            if "".join(cells).strip() and cells != names:
                by_name = dict(zip(names, cells, strict=False))
                yield place, {role: by_name.get(name, "") for role, name in columns.items()}
    except csv.Error as error:
        raise InputError(f"{place}: what follows is not CSV ({error}); check its quotes") from error


def _heading(path: Path, lines: Iterator[str], records: Records) -> tuple[int, str]:
    """The first line that names columns, and how many lines of title come before it."""
    for skipped, line in enumerate(lines):
        cells = re.split(f"[{_DELIMITERS}]", line)
        if any(cell.strip() for cell in cells[1:]) and records.candidates("image", cells):
            return skipped, line
    raise InputError(
        f"{path} has no header with an image column; start it with path,label,domain, "
        "or name the column with --column image=NAME"
    )

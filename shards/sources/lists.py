"""Split lists: text files with a line `DOMAIN/CLASS/FILE LABEL` for each image."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from unstyle.core.errors import InputError
from unstyle.shards.format import Split
from unstyle.shards.sources.agreement import LabelCheck, joined_splits
from unstyle.shards.sources.archives import ARCHIVE_SUFFIXES, archive_files, unpacking
from unstyle.shards.sources.catalog import Catalog, Entry
from unstyle.shards.sources.folders import walk
from unstyle.shards.sources.names import canonical, path_parts, split_named_in
from unstyle.shards.sources.text import read_lines

log = logging.getLogger(__name__)

# MME's names. Its validation lists only score, since no model is chosen on target labels.
_ADAPTATION_LISTS = {
    r"labeled_source_images_.+": Split.TRAIN | Split.TEST,
    r"(unlabeled|validation)_target_images_.+": Split.TEST,
    r"labeled_target_images_.+_1": Split.ONE_SHOT,
    r"labeled_target_images_.+_3": Split.THREE_SHOTS,
}


def apply_lists(catalog: Catalog, folder: Path) -> None:
    """Keep only the entries that the lists in `folder` name, each in its lists' splits.

    An image's class is its folder. The lists' labels may be numbered in any way, and are
    checked to agree with the folders.
    """
    catalog.clear_splits()
    labels = LabelCheck()
    for place, line, split in _lines(folder):
        parts, label = parse_line(line)
        key, entry = _find(catalog, place, parts)
        if label is not None and entry.class_name:
            labels.check(place, label, entry)
        elif label is not None and label >= 0:
            raise InputError(
                f"{place}: {entry.name} has label {label} but no class folder; "
                "remove the label, or describe the images in a CSV file"
            )
        catalog.set_splits(key, joined_splits(place, entry, split))
    if not catalog.counts(kept=True):
        raise InputError(f"the lists in {folder} are empty; give a line for each image")


def parse_line(line: str) -> tuple[list[str], int | None]:
    """The parts of its path, and its label if it has one."""
    *start, last = line.strip().rsplit(maxsplit=1)
    is_labelled = start and re.fullmatch(r"-?\d{1,18}", last)
    path, label = (start[0], int(last)) if is_labelled else (line.strip(), None)
    return path_parts(canonical(path)), label


def _find(catalog: Catalog, place: str, parts: list[str]) -> tuple[str, Entry]:
    # Lists often lead with the folders that their author kept the data in. Four parts hold a
    # split folder, and two are an unlabelled image.
    keys = ["/".join(parts[-count:]) for count in (3, 4, 2)]
    for key in keys:
        if entry := catalog.find(key):
            return key, entry
    raise InputError(f"{place}: there is no image {keys[0][:300]!r}; restore it or remove the line")


def _lines(source: Path) -> Iterator[tuple[str, str, Split]]:
    first = None
    for path, lines in _text_files(source):
        if (split := _split_of(path.stem)) is None:
            log.warning("Skipped %s: its name has no train, val or test", path)
            continue
        first = first or path
        if path.parent != first.parent:
            raise InputError(
                f"{first} and {path} lie apart; give the one folder of lists, unpacked"
            )
        for number, line in enumerate(lines, start=1):
            if line.strip():
                yield f"{path}, line {number}", line, split
    if first is None:
        raise InputError(
            f"no split lists in {source}; "
            "give a folder of files named like DOMAIN_train.txt, DOMAIN_val.txt, DOMAIN_test.txt"
        )


def _text_files(source: Path) -> Iterator[tuple[Path, Iterator[str]]]:
    if source.is_file() and source.name.lower().endswith(ARCHIVE_SUFFIXES):
        with unpacking(source):
            for name, stream in archive_files(source):
                if name.lower().endswith(".txt"):
                    path = source.joinpath(*path_parts(name))
                    yield path, _unpacked_lines(path, stream)
    else:
        paths = sorted(source.glob("[!.]*.[tT][xX][tT]"))
        if source.is_dir() and not any(_split_of(path.stem) for path in paths):
            below = (
                source.joinpath(*folder, name)
                for folder, name in walk(source)
                if folder and name.lower().endswith(".txt")
            )
            paths += (path for path in below if _split_of(path.stem))
        for path in paths:
            yield path, read_lines(path)


def _unpacked_lines(path: Path, stream: IO[bytes]) -> Iterator[str]:
    with unpacking(path):
        yield from read_lines(path, stream)


def _split_of(name: str) -> Split | None:
    named = (split for pattern, split in _ADAPTATION_LISTS.items() if re.fullmatch(pattern, name))
    return next(named, None) or split_named_in(name)

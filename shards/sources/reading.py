"""Choosing how to read a source."""

import logging
import os
import tempfile
from collections.abc import Mapping
from itertools import chain
from pathlib import Path

from unstyle.core.errors import InputError
from unstyle.shards.format import INDEX
from unstyle.shards.sources.archives import ARCHIVE_SUFFIXES, read_archive, without_ending
from unstyle.shards.sources.catalog import Catalog
from unstyle.shards.sources.folders import find_images, walk
from unstyle.shards.sources.layout import Tree
from unstyle.shards.sources.lists import apply_lists
from unstyle.shards.sources.names import is_image, path_parts
from unstyle.shards.sources.records import Records, implied_by_paths
from unstyle.shards.sources.spool import Spool
from unstyle.shards.sources.spreadsheets import read_csv
from unstyle.shards.sources.webdatasets import are_samples, first_names, read_webdataset

log = logging.getLogger(__name__)

_FILES = {"CSV": (".csv", ".tsv"), "Parquet": (".parquet",), "archives": ARCHIVE_SUFFIXES}
_FILES_IN_A_FOLDER = {
    "WebDataset": (".tar",),
    "Parquet": (".parquet",),
    "archives": ARCHIVE_SUFFIXES,
    "unreadable": (".rar", ".7z"),
}


def read_source(
    source: Path,
    catalog: Catalog,
    scratch: Path,
    lists: Path | None,
    columns: Mapping[str, str],
    classes: Path | None,
) -> bool:
    """Fill the catalog. Returns whether its images lie in tars that can be indexed in place."""
    with tempfile.TemporaryFile(dir=scratch) as names, (scratch / "spool").open("wb") as images:
        tree, spool = Tree(source, names), Spool(images)
        kind, files = _survey(source, tree)
        if kind in ("images", "archives"):
            if columns or classes:
                raise InputError(f"{source} has no columns; leave out --column and --classes")
            _read_archives(files, tree, spool)
            if tree.has_classes:
                tree.describe(catalog)
                if lists is not None:
                    apply_lists(catalog, lists)
        elif lists is not None:
            raise InputError(f"{kind} files give their own splits; leave out --lists")
        else:
            _read_records(source, kind, files, Records(columns, classes), catalog, spool)
    if not catalog.counts(kept=True):
        raise InputError(
            f"no images in {source}"
            + (" at DOMAIN/CLASS/FILE" if kind in ("images", "archives") else "")
            + "; give the folder that holds the domains, a CSV file with a row for each image, "
            "or a folder of Parquet files or of uncompressed WebDataset tars"
        )
    return kind == "WebDataset"


def _survey(source: Path, tree: Tree) -> tuple[str, list[Path]]:
    """The kind of source, and the files to open. A folder's own images go into the tree."""
    if not source.is_dir():
        if kind := _kind(source.name, _FILES):
            return kind, [source]
        raise InputError(f"cannot pack {source}; give a folder, or a zip, tar, CSV or Parquet file")
    found: dict[str, list[Path]] = {}
    for folder, name in walk(source):
        if is_image(name):
            tree.add(folder, name, "/".join((str(source), *folder, name)))
        elif kind := _kind(name, _FILES_IN_A_FOLDER):
            if folder and source.joinpath(*folder, INDEX).exists():
                continue  # what an earlier pack of this source wrote
            if kind == "Parquet" and source.joinpath(*folder, name).with_suffix(".tar").exists():
                continue  # img2dataset describes each tar in one
            found.setdefault(kind, []).append(source.joinpath(*folder, name))
    for path in found.pop("unreadable", []):
        _report_skipped(path)
    if tree.has_classes or not found:
        for path in chain(*found.values()):
            _report_skipped(path)
        return "images", []
    if "WebDataset" in found and _hold_only_folders(found["WebDataset"], found.get("archives")):
        found["archives"] = sorted(found.pop("WebDataset") + found.get("archives", []))
    if len(found) > 1:
        examples = " and ".join(str(paths[0]) for paths in found.values())
        raise InputError(f"{source} holds both {examples}; give a folder with one kind")
    return found.popitem()


def _report_skipped(path: Path) -> None:
    unpacked = without_ending(path)
    if _kind(path.name, _FILES) == "Parquet":
        log.warning("Skipped %s: to pack it, give a folder without folders of images", path)
    elif not (unpacked.is_dir() and any(find_images(unpacked))):
        log.warning("Skipped %s: unpack it to include its images", path)


def _hold_only_folders(tars: list[Path], other_archives: list[Path] | None) -> bool:
    """Whether they are plain archives, and not WebDataset tars."""
    has_folders = bool(other_archives)
    for names in map(first_names, tars):
        if are_samples(names):
            return False
        has_folders |= any(is_image(name) and len(path_parts(name)) > 1 for name in names)
    return has_folders


def _read_archives(paths: list[Path], tree: Tree, spool: Spool) -> None:
    # Compressed WebDataset tars are named for no domain, and their keys hold no class.
    are_named = len(paths) > 1 and any(
        path.suffix.lower() == ".zip" or not are_samples(first_names(path)) for path in paths
    )
    root = os.path.commonpath([path.parent for path in paths]) if are_named else None
    for path in paths:
        named = () if root is None else without_ending(path).relative_to(root).parts
        read_archive(path, named, tree, spool)


def _kind(name: str, kinds: Mapping[str, tuple[str, ...]]) -> str | None:
    return next((kind for kind, endings in kinds.items() if name.lower().endswith(endings)), None)


def _read_records(
    source: Path, kind: str, files: list[Path], records: Records, catalog: Catalog, spool: Spool
) -> None:
    root = source if source.is_dir() else source.parent
    for path, implied in implied_by_paths(root, files).items():
        if kind == "CSV":
            read_csv(path, records, catalog)
        elif kind == "WebDataset":
            read_webdataset(path, implied, records, catalog)
        else:
            from unstyle.shards.sources.parquet import read_parquet  # Arrow is slow to import

            read_parquet(path, implied, records, catalog, spool)

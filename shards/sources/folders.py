"""Finding the files under a folder."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path

from unstyle.core.errors import InputError
from unstyle.shards.sources.names import is_clutter, is_image

log = logging.getLogger(__name__)

Folder = tuple[str, ...]  # the names that lead to it

MAX_DEPTH = 100


def require_shallow(root: Path, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise InputError(f"{root} nests folders over {MAX_DEPTH} deep; move its images up")


def walk(
    root: Path, _folder: Folder = (), _ancestors: frozenset[Path] = frozenset()
) -> Iterator[tuple[Folder, str]]:
    """Each file's folder and name, in order, through links, without system and hidden files."""
    require_shallow(root, len(_folder))
    path = root.joinpath(*_folder)
    real = path.resolve()
    if real in _ancestors:
        return
    try:
        children = sorted((own.name, own.is_dir(), own.is_symlink()) for own in os.scandir(path))
    except OSError as error:
        raise InputError(f"cannot read the folder {path}: {error.strerror}") from error
    for name, is_folder, is_link in children:
        if is_clutter(name):
            continue
        if is_folder:
            yield from walk(root, (*_folder, name), _ancestors | {real})
        elif is_link and not is_image(name) and not (path / name).exists():
            log.warning("Skipped %s: the link leads nowhere", path / name)
        else:
            yield _folder, name


def find_images(root: Path) -> Iterator[Path]:
    return (root.joinpath(*folder, name) for folder, name in walk(root) if is_image(name))

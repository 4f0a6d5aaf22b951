"""The folder that an archive leaves out, and the one that unpacking it repeats."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping

from unstyle.core.errors import InputError
from unstyle.shards.sources.folders import Folder
from unstyle.shards.sources.names import MIDDLE_FOLDERS, SPLIT_WORDS, canonical, split_named_in

# What tells the parts of one domain apart: a split, `-001`, `part2`, `(1)` or `copy`.
_PART = re.compile(rf"(?<![^\W_])({'|'.join(SPLIT_WORDS)}|0\d+|part.?\d+|copy)(?![^\W_])|\(\d+\)")

Archives = Mapping[Folder, Mapping[Folder, int]]  # by path without the ending: each folder's images


def unpacked_folders(archives: Archives) -> dict[tuple[Folder, Folder], Folder]:
    """Where each folder of each archive belongs, with what only the archive's name says."""
    named = {path: own for path, own in archives.items() if path}
    missing = _missing_folders(named)
    splits = _missing_splits({path: own for path, own in named.items() if path not in missing})
    return {
        (path, folder): (*missing.get(path, ()), *_divided(folder, splits.get(path)))
        for path, folders in archives.items()
        for folder in folders
    }


def _missing_splits(archives: Archives) -> dict[Folder, str]:
    """Of `train.zip` and `test.zip`, where neither has split folders."""
    splits = {
        path: str(split.name).lower()
        for path, folders in archives.items()
        if (split := split_named_in("/".join(path)))
        and not any(name.lower() in SPLIT_WORDS for folder in folders for name in folder[:-1])
    }
    return splits if len(set(splits.values())) > 1 else {}


def _divided(folder: Folder, split: str | None) -> Folder:
    """The split goes before the class, or after an unlabelled domain."""
    place = max(1, len(folder) - 1)
    return (*folder[:place], split, *folder[place:]) if split and folder else folder


def _missing_folders(archives: Archives) -> dict[Folder, Folder]:
    """What goes before the folders of archives such as `art.zip` that start at their classes."""
    if len(archives) < 2 or not any(map(any, archives.values())):
        return {}
    whole = {path for path, folders in archives.items() if _holds_domains(folders)}
    classes = {name for path in whole for name in _last_names(archives[path])}
    missing = {}
    for path in archives.keys() - whole:
        names = _last_names(archives[path])
        if names and classes and not names & classes:
            continue  # unlabelled domains
        holds_itself = {folder[0] for folder in archives[path] if folder} == {path[-1]}
        missing[path] = path[:-1] if holds_itself else path
    _refuse_parts(missing)
    return missing


def _refuse_parts(named: Collection[Folder]) -> None:
    """Taken for two domains, one part would be trained on while the other is held out."""
    firsts: dict[Folder, Folder] = {}
    for path in sorted(own for own in named if own[-1].lower() not in MIDDLE_FOLDERS):
        rest = re.sub(r"[\W_]", "", _PART.sub("", canonical(path[-1]).casefold()))
        if (first := firsts.setdefault((*path[:-1], rest), path)) != path:
            raise InputError(
                f"the archives {'/'.join(first)} and {'/'.join(path)} may be parts of one domain; "
                "unpack each into the folder DOMAIN or DOMAIN/SPLIT"
            )


def undoubled(folders: Collection[Folder]) -> dict[Folder, Folder]:
    """Each without the second folder of `art/art/dog`, where the first holds no other."""
    children: dict[Folder, set[str]] = defaultdict(set)
    for folder in folders:
        for depth, name in enumerate(folder):
            children[folder[:depth]].add(name)
    doubles = {(*own, own[-1]) for own, names in children.items() if own and names == {own[-1]}}
    # `wild/wild/1.png` may be a class, unless the domains beside it are doubled too.
    certain = doubles & children.keys()
    levels = {double[:-2] for double in certain}
    classes = _last_names([folder for folder in folders if folder not in doubles])
    doubles = certain | {
        own for own in doubles if own[:-2] in levels and own[-1].casefold() not in classes
    }
    return {
        folder: tuple(name for end, name in enumerate(folder, 1) if folder[:end] not in doubles)
        for folder in folders
    }


def _holds_domains(counts: Mapping[Folder, int]) -> bool:
    """By most of its images, so that a stray one does not turn classes into domains."""
    deep = sum(count for folder, count in counts.items() if _has_domain(folder))
    return 2 * deep >= sum(counts.values())


def _has_domain(folder: Folder) -> bool:
    return len(folder) > 2 or (len(folder) == 2 and folder[0].lower() not in MIDDLE_FOLDERS)


def _last_names(folders: Collection[Folder]) -> set[str]:
    return {folder[-1].casefold() for folder in folders if folder}

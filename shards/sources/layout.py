"""Reading domains, classes and splits from the folders that images lie in."""

import marshal
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

from unstyle.core.errors import InputError
from unstyle.shards.format import Reject
from unstyle.shards.sources.agreement import SpellingCheck
from unstyle.shards.sources.catalog import UNDIVIDED, Catalog, Entry
from unstyle.shards.sources.folders import Folder
from unstyle.shards.sources.names import MIDDLE_FOLDERS, SPLIT_WORDS, canonical
from unstyle.shards.sources.nesting import undoubled, unpacked_folders

_Meaning = tuple[str, str, int]  # domain, class and splits


class Tree:
    """The images of a folder or of archives. What a folder means is known once all are seen."""

    def __init__(self, root: Path, scratch: BinaryIO) -> None:
        self._root = root
        self._scratch = scratch
        self._counts: dict[Folder, Counter[Folder]] = defaultdict(Counter)  # by archive
        self._as_found: dict[Folder, Folder] = {}  # for messages

    def add(
        self,
        folder: Folder,
        name: str,
        path: str,
        span: tuple[int, int] | None = None,
        archive: Folder = (),
    ) -> None:
        """`archive` is the path, without its ending, of one that may be named for a domain."""
        self._counts[archive][folder] += 1
        record = marshal.dumps((archive, folder, name, path, span))
        self._scratch.write(len(record).to_bytes(4) + record)

    @property
    def has_classes(self) -> bool:
        return any(len(folder) >= 2 for folder in unpacked_folders(self._counts).values())

    def describe(self, catalog: Catalog) -> None:
        """Enter each image under its path below the wrapping folders, by which lists name it."""
        unpacked = unpacked_folders(self._counts)
        clean = undoubled(unpacked.values())
        self._as_found = {tidy: found for found, tidy in clean.items()}
        counts: Counter[Folder] = Counter()
        for (archive, folder), whole in unpacked.items():
            counts[clean[whole]] += self._counts[archive][folder]
        wrapping = _wrapping(counts)
        meanings = dict(self._meanings(wrapping, counts))
        self._scratch.seek(0)
        while size := int.from_bytes(self._scratch.read(4)):
            archive, folder, name, path, span = marshal.loads(self._scratch.read(size))
            origin = canonical("/".join((*unpacked[archive, folder], name)))
            folder = clean[unpacked[archive, folder]]
            if folder not in meanings:
                catalog.rejected.append(Reject(origin, "not inside a DOMAIN/CLASS folder"))
                continue
            domain, class_name, splits = meanings[folder]
            key = canonical("/".join((*folder[len(wrapping) :], name)))
            if span and catalog.find(key):
                raise InputError(f"{self._root} holds {origin} twice; unpack it and keep one")
            catalog.add(Entry(domain, class_name, canonical(name), splits, origin, path, span), key)

    def _meanings(
        self, wrapping: Folder, counts: Mapping[Folder, int]
    ) -> Iterator[tuple[Folder, _Meaning]]:
        inner = _inside(wrapping, counts)
        domain_level = 1 if _splits_lead(inner) else 0
        domains: dict[str, dict[Folder, Folder]] = defaultdict(dict)
        for folder in inner:
            names = [*map(canonical, folder)]
            if len(names) > domain_level:
                domain = names.pop(domain_level)
                domains[domain][(*wrapping, *folder)] = tuple(names)
        is_usual = any(len(names) > 1 for own in domains.values() for names in own.values())
        spellings = SpellingCheck()
        for domain, folders in domains.items():
            if domain_level:  # each split names it anew
                spellings.check(str(self._root), domain)
            for folder, class_name, splits in self._classes(folders, is_middle_usual=is_usual):
                yield folder, (domain, class_name, splits)

    def _classes(
        self, folders: Mapping[Folder, Folder], *, is_middle_usual: bool
    ) -> Iterator[tuple[Folder, str, int]]:
        """The class and splits of one domain's folders, given their names below the domain."""
        tops = {names[0].lower() for names in folders.values() if names}
        depth = max(map(len, folders.values()))
        if depth > 1 or (depth and is_middle_usual):
            has_middle = tops <= MIDDLE_FOLDERS.keys()
        else:  # a lone `train` with images in it is a class, as in DomainNet
            has_middle = len(tops) > 1 and tops <= SPLIT_WORDS.keys()
        for folder, names in folders.items():
            if len(names) > 1 + has_middle:
                raise InputError(
                    f"the images in {self._root.joinpath(*self._as_found[folder])} lie deeper than "
                    "DOMAIN/CLASS/FILE; give the folder that holds the domains, with images "
                    "directly inside each class folder, or a CSV file that describes them"
                )
            if len(names) == depth:
                is_divided = has_middle and tops != {"full"}
                splits = MIDDLE_FOLDERS[names[0].lower()] if is_divided else UNDIVIDED
                yield folder, "".join(names[has_middle:]), splits


def _wrapping(counts: Mapping[Folder, int]) -> Folder:
    """The folders around the domains, such as `PACS/kfold`."""
    tops = {folder[0] for folder in counts if len(folder) >= 2}
    too_deep = sum(count for folder, count in counts.items() if len(folder) > 2)
    if len(tops) != 1 or 2 * too_deep <= sum(counts.values()):
        return ()
    inner = _inside(tuple(tops), counts)
    seconds = {folder[0].lower() for folder in inner if folder}
    if seconds <= MIDDLE_FOLDERS.keys() and max(map(len, inner)) == 2:
        return ()  # a lone domain with split folders
    return (*tops, *_wrapping(inner))


def _inside(outer: Folder, counts: Mapping[Folder, int]) -> dict[Folder, int]:
    depth = len(outer)
    return {folder[depth:]: count for folder, count in counts.items() if folder[:depth] == outer}


def _splits_lead(folders: Mapping[Folder, int]) -> bool:
    """Whether they are SPLIT/DOMAIN/CLASS."""
    tops = {folder[0].lower() for folder in folders if len(folder) >= 2}
    depths = Counter(min(len(folder), 3) for folder in folders)
    return tops <= SPLIT_WORDS.keys() and depths[3] >= max(1, depths[2])

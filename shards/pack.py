"""Packing a source of images into shards."""

import os
import sqlite3
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from unstyle.core.errors import InputError
from unstyle.core.places import locate
from unstyle.shards.audit import Summary, inspect
from unstyle.shards.dataset import ShardSet
from unstyle.shards.duplicates import record_duplicates
from unstyle.shards.format import MANIFEST, NO_LABEL, Domain, Manifest, Reject, StoredFile
from unstyle.shards.images import Encoded, UnusableImageError, read_image, standardize_bytes
from unstyle.shards.parallel import map_on_cores
from unstyle.shards.sources.catalog import Catalog, Entry
from unstyle.shards.sources.reading import read_source
from unstyle.shards.staging import staged
from unstyle.shards.writer import ShardWriter

TOLERATED_REJECTS = 10  # however small the data set

Progress = Callable[[int, int], None]


def pack(
    source: str | Path,
    shards: str | Path,
    *,
    lists: str | Path | None = None,
    columns: Mapping[str, str] | None = None,
    classes: str | Path | None = None,
    copy: bool = False,
    max_rejected: float = 1.0,
    on_progress: Progress | None = None,
) -> Summary:
    """Check the images of `source`, and pack them into the new or empty folder `shards`.

    Args:
        source: `DOMAIN/CLASS/FILE` in a folder, zip or tar; a CSV file; Parquet files; or a
            folder of WebDataset tars, which are indexed in place.
        lists: A folder or archive of split lists. Only the images that they name are packed.
        columns: A table's own name for its `image`, `label`, `domain` or `split`.
        classes: A text file whose lines name a table's labels 0, 1 and so on.
        copy: Copy the images out of WebDataset tars, as is always done for an object store.
        max_rejected: Fail if over this percentage of the files, and over ten, are unusable.
        on_progress: Called with the number of images done and their total.

    Returns:
        What `inspect` says of the result. Unusable files are under `rejected`.
    """
    source, out = Path(source).expanduser(), locate(shards)
    if not os.path.exists(source):  # noqa: PTH110  # which does not raise
        raise InputError(f"there is no {source}; check the path")
    if not 0 <= max_rejected <= 100:
        raise InputError(f"--max-rejected cannot be {max_rejected}; give a percentage, 0 to 100")
    try:
        with staged(out) as staging, closing(Catalog()) as catalog:
            in_tars = read_source(
                source, catalog, staging, _path(lists), columns or {}, _path(classes)
            )
            in_place = in_tars and not copy and isinstance(out, Path)
            packing = _Packing(source, catalog, max_rejected)
            domains, index = packing.write(staging, in_place, on_progress)
            manifest = packing.manifest(domains, index)
            record_duplicates(ShardSet(staging, manifest.borrowing(source, staging)))
            if in_place:
                manifest = manifest.borrowing(source, staging.parent)
            manifest.write(staging / MANIFEST)
    except sqlite3.OperationalError as error:
        raise InputError(f"cannot list the images: {error}; give TMPDIR more room") from error
    except MemoryError:
        raise InputError(f"memory ran out while packing {source}; allow more") from None
    return inspect(shards)


def _path(given: str | Path | None) -> Path | None:
    return None if given is None else Path(given).expanduser()


class _Packing:
    def __init__(self, source: Path, catalog: Catalog, max_rejected: float) -> None:
        self._source = source
        self._catalog = catalog
        self._max_rejected = max_rejected
        self._counts = catalog.counts(kept=True)
        self._total = sum(self._counts.values())
        self._files = self._total + len(catalog.rejected)
        examples = [entry for entry in catalog.examples() if entry.class_name]
        if not examples:
            raise InputError(
                f"no image in {source} has a label; "
                "put them in class folders, or name a table's with --column label=NAME"
            )
        self._classes = _class_names(examples)
        self._labelled = {entry.domain for entry in examples}

    def write(
        self, folder: Path, in_place: bool, on_progress: Progress | None
    ) -> tuple[dict[str, Domain], StoredFile]:
        labels = {key: label for label, key in enumerate(self._classes)} | {"": NO_LABEL}
        failures: dict[str, Reject] = {}
        self._require_few_rejects()
        entries = self._catalog.kept(shuffled=not in_place)
        images = map_on_cores(partial(_load, labelled=self._labelled), entries)
        with closing(images), closing(ShardWriter(folder, self._total)) as writer:
            for done, (entry, image, is_unchanged) in enumerate(images, start=1):
                if isinstance(image, Reject):
                    failures.setdefault(entry.domain, image)
                    self._catalog.rejected.append(image)
                    self._require_few_rejects()
                elif in_place and is_unchanged:
                    writer.add_in_place(entry, labels[entry.class_key], image, self._source)
                else:
                    writer.add(entry, labels[entry.class_key], image)
                if on_progress:
                    on_progress(done, self._total)
            domains, index = writer.finish()
        for domain, reject in failures.items():
            if domain not in domains:
                raise InputError(
                    f"no image in {self._source / domain} can be decoded ({reject.file}: "
                    f"{reject.cause}); convert them to JPEG or PNG, or move that domain away"
                )
        return domains, index

    def manifest(self, domains: dict[str, Domain], index: StoredFile) -> Manifest:
        unlisted = self._catalog.counts(kept=False)
        return Manifest(
            list(self._classes.values()),
            domains,
            index,
            sorted(self._catalog.rejected, key=lambda reject: reject.file),
            sum(unlisted.values()),
            [name for name in unlisted if name not in domains],
            format_version=1 if self._labelled == domains.keys() else 2,
        )

    def _require_few_rejects(self) -> None:
        rejected = self._catalog.rejected
        if len(rejected) > max(TOLERATED_REJECTS, self._max_rejected / 100 * self._files):
            [(cause, _)] = Counter(reject.cause for reject in rejected).most_common(1)
            example = next(reject.file for reject in rejected if reject.cause == cause)
            raise InputError(
                f"over {self._max_rejected:g}% of the {self._files} files are unusable, such as "
                f"{example}: {cause}; mend them, or leave them out with --max-rejected PERCENT"
            )


def _load(entry: Entry, labelled: set[str]) -> tuple[Entry, Encoded | Reject, bool]:
    """The entry, its image or why there is none, and whether the image has kept its bytes."""
    if not entry.class_name and entry.domain in labelled:
        return entry, Reject(entry.origin, "it has no label, unlike others of its domain"), False
    try:
        data = read_image(entry.path, entry.span)
        image = standardize_bytes(data)
    except UnusableImageError as error:
        return entry, Reject(entry.origin, str(error)), False
    return entry, image, image.data is data


def _class_names(examples: Sequence[Entry]) -> dict[str, str]:
    """Each class's name by its key, in the order of the labels. The first domain spells it."""
    firsts: dict[tuple[str, str], Entry] = {}
    for entry in examples:
        if (other := firsts.setdefault((entry.domain, entry.class_key), entry)) is not entry:
            raise InputError(
                f"the classes {other.class_name!r} of {other.origin} and {entry.class_name!r} of "
                f"{entry.origin} differ only in letter case; merge them or rename one"
            )
    return dict(sorted({entry.class_key: entry.class_name for entry in reversed(examples)}.items()))

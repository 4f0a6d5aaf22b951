"""Parquet files that hold their images, as Hugging Face's `datasets` writes them."""

import io
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow
from pyarrow.parquet import ParquetFile

from unstyle.core.errors import InputError, first_line
from unstyle.shards.sources.catalog import Catalog
from unstyle.shards.sources.names import path_parts
from unstyle.shards.sources.records import Records
from unstyle.shards.sources.spool import Expansion, Spool

_ROWS_AT_ONCE = 64


def read_parquet(
    path: Path, implied: Mapping[str, object], records: Records, catalog: Catalog, spool: Spool
) -> None:
    try:
        expansion = Expansion(path)
        for number, row in enumerate(_rows(path, records), start=1):
            place, image = f"{path}, row {number}", row["image"]
            data, name = (
                (image.get("bytes"), image.get("path")) if isinstance(image, dict) else (image, "")
            )
            if not isinstance(data, bytes) and image is not None:
                raise InputError(
                    f"{place}: the image is not embedded; describe image files in a CSV file"
                )
            expansion.add(len(data or b""))
            *_, file = f"{path.stem}-{number}", *path_parts(name or "")
            entry = records.entry(place, {**implied, **row}, file)
            catalog.add(entry._replace(path=spool.path, span=spool.add(io.BytesIO(data or b""))))
    except MemoryError:  # Arrow's is an ArrowException too, but no sign of damage
        raise
    except (OSError, ValueError, pyarrow.ArrowException) as error:
        raise InputError(f"cannot read {path}: {first_line(error)}; download it again") from error


def _rows(path: Path, records: Records) -> Iterator[dict[str, Any]]:
    """Each row's values by role, with names in place of the numbers that have them."""
    # Without a buffer, a whole row group is read at once.
    with ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        Expansion(path).add(sum(group.total_byte_size for group in groups))
        schema = file.schema_arrow
        columns = records.columns(str(path), schema.names, "image")
        names = _class_labels(path, schema, columns)
        for batch in file.iter_batches(_ROWS_AT_ONCE, columns=[*columns.values()]):
            for cells in batch.to_pylist():
                row = {role: cells[column] for role, column in columns.items()}
                yield row | {
                    role: _named(path, role, row[role], own) for role, own in names.items() if own
                }


def _class_labels(
    path: Path, schema: pyarrow.Schema, columns: Mapping[str, str]
) -> dict[str, list[str]]:
    """The names that Hugging Face gives to each role's numbers."""
    try:
        facts = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        features = facts.get("info", {}).get("features", {})
        return {
            role: list(feature.get("names") or ())
            for role, column in columns.items()
            if role != "image" and isinstance(feature := features.get(column), dict)
        }
    except (ValueError, AttributeError, TypeError, RecursionError):
        raise InputError(f"{path}: its Hugging Face metadata is damaged; export it again") from None


def _named(path: Path, role: str, value: object, names: Sequence[str]) -> object:
    if not isinstance(value, int) or value == -1:
        return value
    if not 0 <= value < len(names):
        raise InputError(f"{path}: {role} {value} is not among its {len(names)} names; correct it")
    return names[value]

"""WebDataset tars made by other tools. They are only ever read."""

import json
import re
import tarfile
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby, islice
from pathlib import Path

from unstyle.core.errors import InputError
from unstyle.shards.format import Reject
from unstyle.shards.sources.archives import BoundedMember, tar_members, unpacking
from unstyle.shards.sources.catalog import Catalog
from unstyle.shards.sources.names import is_image, path_parts
from unstyle.shards.sources.records import Records

_LARGEST_FIELD = 2**24
_MEMBERS_GLANCED_AT = 200


def first_names(path: Path) -> list[str]:
    with unpacking(path), tarfile.open(path, tarinfo=BoundedMember) as tar:
        return [member.name for member in islice(tar_members(path, tar), _MEMBERS_GLANCED_AT)]


def are_samples(names: Sequence[str]) -> bool:
    """Whether some image has a file about it, as KEY.jpg has KEY.cls."""
    keys = {_key(name) for name in names if is_image(name)}
    return any(_key(name) in keys for name in names if not is_image(name))


def read_webdataset(
    path: Path, implied: Mapping[str, object], records: Records, catalog: Catalog
) -> None:
    with unpacking(path), tarfile.open(path, "r:", tarinfo=BoundedMember) as tar:
        for key, group in groupby(tar_members(path, tar), lambda member: _key(member.name)):
            place = f"{path}, sample {key}"
            members: dict[str, tarfile.TarInfo] = {}
            for member in group:
                if members.setdefault(member.name[len(key) + 1 :], member) is not member:
                    raise InputError(f"{path} holds {member.name} twice; make the keys differ")
            images = [ending for ending in members if is_image(f".{ending}")]
            fields = _fields(place, tar, {e: m for e, m in members.items() if e not in images})
            if not images:
                if records.candidates("label", fields):
                    catalog.rejected.append(Reject(place, "it has a label and no image"))
                continue
            image = members[_chosen(place, images, records)]
            columns = records.columns(place, [*fields], roles=("label", "domain", "split"))
            row = {**implied, **{role: fields[name] for role, name in columns.items()}}
            entry = records.entry(place, row, path_parts(image.name)[-1])
            catalog.add(entry._replace(path=str(path), span=(image.offset_data, image.size)))


def _key(name: str) -> str:
    """A sample's files share their path up to the first dot of their names."""
    return re.sub(r"\.[^/]*$", "", name)


def _chosen(place: str, endings: Iterable[str], records: Records) -> str:
    found = [own for own in endings if records.chosen.get("image", own) == own]
    if len(found) != 1:
        raise InputError(
            f"{place}: its images end in {', '.join(endings)}; name one with --column image=ENDING"
        )
    return found[0]


def _fields(
    place: str, tar: tarfile.TarFile, members: Mapping[str, tarfile.TarInfo]
) -> dict[str, object]:
    """The text of files such as KEY.cls and KEY.domain.txt, and the items of KEY.json."""
    fields: dict[str, object] = {}
    for ending, member in members.items():
        if member.size > _LARGEST_FIELD or not (file := tar.extractfile(member)):
            continue
        if not ending.endswith("json"):
            fields[ending.removesuffix(".txt")] = file.read().decode(errors="surrogateescape")
            continue
        try:
            fields.update(json.load(file).items())
        except (ValueError, AttributeError, RecursionError):
            raise InputError(f"{place}: its {ending} is no JSON object; write it again") from None
    return fields

"""Reading YAML of the plain kind that unstyle writes, fast enough for thousands of runs.

libyaml finds the structure. PyYAML would read `no` and `1e-05` by YAML 1.1, so the meaning of each
value is left to ruamel.yaml, which wrote it.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import yaml
from ruamel.yaml import YAML, ScalarNode

_PARSER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_RUAMEL = YAML(typ="safe", pure=True)
_ENDS = (yaml.MappingEndEvent, yaml.SequenceEndEvent)


def read_plain(text: bytes) -> Any:
    """None if it has mistakes, anchors, tags or filled brackets, which a full reader must judge."""
    try:
        events = iter(_PARSER(text).get_event, None)
        _, document = next(events), next(events)
        [content] = _items(events, until=(yaml.DocumentEndEvent,))
        is_alone = isinstance(next(events), yaml.StreamEndEvent)
        return content if is_alone and not document.explicit else None
    except (yaml.YAMLError, LookupError, RecursionError, StopIteration, TypeError, ValueError):
        return None


def _items(events: Iterator[Any], until: tuple[type, ...] = _ENDS) -> list[Any]:
    items = []
    while not isinstance(event := next(events), until):
        if event.anchor or event.tag:
            raise ValueError
        if isinstance(event, yaml.ScalarEvent):
            items.append(event.value if event.style else _meaning(event.value))
        else:
            items.append(_collection(event, _items(events)))
    return items


def _collection(start: Any, items: list[Any]) -> Any:
    if start.flow_style and items:
        raise ValueError
    if isinstance(start, yaml.SequenceStartEvent):
        return items
    mapping = dict(zip(items[::2], items[1::2], strict=True))
    if 2 * len(mapping) < len(items):
        raise ValueError  # a key is repeated
    return mapping


@lru_cache(maxsize=4096)
def _meaning(word: str) -> Any:
    tag, constructor = (
        _RUAMEL.resolver.resolve(ScalarNode, word, (True, False)),
        _RUAMEL.constructor,
    )
    return constructor.yaml_constructors[str(tag)](constructor, ScalarNode(tag, word))

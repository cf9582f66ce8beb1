"""From a column of ClickHouse's JSON type, which nests dotted keys, back to attributes."""

import json
from collections.abc import Collection, Iterator
from typing import Any


class _Object(list[tuple[str, Any]]):
    """A JSON object as pairs: ClickHouse writes `a` twice when both `a` and `a.b` are paths."""


def flattened(document: str, whole: Collection[str] = ()) -> Iterator[tuple[str, str]]:
    """Dotted keys and their values as text. The objects under the keys in `whole` stay one value."""

    def walk(members: _Object, prefix: str) -> Iterator[tuple[str, str]]:
        for name, value in members:
            key = prefix + name
            if isinstance(value, _Object) and key not in whole:
                yield from walk(value, f"{key}.")
            elif isinstance(value, str):
                yield key, value
            else:
                yield key, json.dumps(_plain(value), ensure_ascii=False, separators=(",", ":"))

    return walk(json.loads(document, object_pairs_hook=_Object), "")


def _plain(value: Any) -> Any:
    if isinstance(value, _Object):
        return {name: _plain(member) for name, member in value}
    return list(map(_plain, value)) if isinstance(value, list) else value

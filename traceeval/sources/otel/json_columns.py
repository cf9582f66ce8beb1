"""The collector's `otel_traces` table, JSON variant, whose paths are gathered into maps."""

import json
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import ibis.expr.types as ir

from traceeval.clickhouse import functions as ch
from traceeval.clickhouse.sql import identifier, quote
from traceeval.schema.mapping import CONTENT_FIELDS
from traceeval.schema.spans import ATTRIBUTES, KeysInUse
from traceeval.sources.base import Delivered
from traceeval.sources.batches import Batch, Scan
from traceeval.sources.otel.maps import PLACES, OtelLayout

# With content, all of a span's or event's attributes travel as one document under this key.
_WHOLE = "traceeval.attributes"


class _Object(list[tuple[str, Any]]):
    """A JSON object as pairs: ClickHouse writes `a` twice when both `a` and `a.b` are paths."""


class OtelJsonLayout(OtelLayout):
    @cached_property
    def objects(self) -> frozenset[str]:
        """Keys whose sub-paths are one value that was sent as a key-value list.

        Not `gen_ai.prompt` and its like, under which other attributes have their names.
        """
        keys = [(field, key) for field in self.mapping.fields for key in self.mapping.keys(field)]
        documents = {key.name for field, key in keys if field in CONTENT_FIELDS or key.path}
        return frozenset(documents - {space for _, key in keys for space in _namespaces(key.name)})

    def keys_in_use(self, scan: Scan) -> KeysInUse:
        found = vars(super().keys_in_use(scan))
        return KeysInUse(
            **{
                place: paths | self.objects & {space for path in paths for space in _namespaces(path)}
                for place, paths in found.items()
            }
        )

    def _keys(self, column: str) -> str:
        if column == PLACES["event"]:
            return f"arrayFlatten(arrayMap(event -> JSONAllPaths(event), `{column}`))"
        return f"JSONAllPaths({column})"

    def _distinct_keys(self, scan: Scan, column: str) -> frozenset[str]:
        if (listed := f"{column}Keys") not in self.rows.columns:
            return super()._distinct_keys(scan, column)
        # The list spares reading the values, but older exporters leave it empty.
        paths, names = ch.sql(self._keys(column), "array<string>"), ch.sql(listed, "array<string>")
        rows = self.scanned(scan, None, keys=paths, listed=names)
        unlisted = rows.filter(ch.size(rows.listed) == 0)
        return self._distinct(unlisted["keys"]) | self._distinct(rows.listed)

    def _carried(self, keys: KeysInUse | None) -> dict[str, ir.Value]:
        events = f"`{PLACES['event']}`"
        if keys is None:
            whole = f"map({quote(_WHOLE)}, toJSONString({{}}))"
            maps = {
                "span": whole.format(PLACES["span"]),
                "event": f"arrayMap(e -> {whole.format('e')}, {events})",
            }
        else:
            maps = {place: self._map(PLACES[place], getattr(keys, place)) for place in ("span", "resource")}
            each = events if keys.event else "`Events.Name`"
            maps["event"] = f"arrayMap(e -> {self._map('e', keys.event)}, {each})"
        names = {"span": "attributes", "resource": "resource", "event": "event_attributes"}
        return super()._carried(keys) | {
            names[place]: ch.sql(text, f"array<{ATTRIBUTES}>" if place == "event" else ATTRIBUTES)
            for place, text in maps.items()
            if PLACES[place] in self.rows.columns
        }

    def _map(self, column: str, keys: Iterable[str]) -> str:
        entries = ", ".join(f"{quote(key)}, {self._text(column, key)}" for key in sorted(keys))
        return f"mapFilter((key, value) -> value != '', CAST(map({entries}), 'Map(String, String)'))"

    def _text(self, column: str, key: str) -> str:
        value = f"{column}.{identifier(key)}"
        absent = "''"
        if key in self.objects:
            absent = f"nullIf(toJSONString(getSubcolumn({column}, {quote('^' + identifier(key))})), '{{}}')"
        is_list = f"match(toString(dynamicType({value})), '^(Array|Tuple|Map)')"
        cases = f"isNull({value}), {absent}, {is_list}, toJSONString({value}), toString({value})"
        return f"ifNull(multiIf({cases}), '')"

    def content(self, batch: Batch) -> Iterator[Delivered]:
        return map(self._with_attributes, super().content(batch))

    def _with_attributes(self, trace: Delivered) -> Delivered:
        for span in trace.spans:
            span.attributes = self._unpacked(span.attributes)
            span.events = [(name, self._unpacked(attributes)) for name, attributes in span.events]
        return trace

    def _unpacked(self, attributes: dict[str, str]) -> dict[str, str]:
        return dict(self._flattened(json.loads(attributes[_WHOLE], object_pairs_hook=_Object)))

    def _flattened(self, members: _Object, prefix: str = "") -> Iterator[tuple[str, str]]:
        for name, value in members:
            key = prefix + name
            if isinstance(value, _Object) and key not in self.objects:
                yield from self._flattened(value, f"{key}.")
            elif isinstance(value, str):
                yield key, value
            else:
                yield key, json.dumps(_plain(value), ensure_ascii=False, separators=(",", ":"))


def _plain(value: Any) -> Any:
    if isinstance(value, _Object):
        return {name: _plain(member) for name, member in value}
    return list(map(_plain, value)) if isinstance(value, list) else value


def _namespaces(key: str) -> list[str]:
    return [key[:at] for at, character in enumerate(key) if character == "."]

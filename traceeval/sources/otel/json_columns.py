"""The collector's `otel_traces` table, JSON variant, whose paths are gathered into maps."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import ibis.expr.types as ir

from traceeval.clickhouse import functions as ch
from traceeval.clickhouse.sql import identifier, quote
from traceeval.schema.mapping import CONTENT_FIELDS
from traceeval.schema.spans import ATTRIBUTES, KeysInUse, Span
from traceeval.sources.batches import Scan
from traceeval.sources.otel.json_values import flattened
from traceeval.sources.otel.maps import PLACES, OtelLayout

# With content, all of a span's or event's attributes travel as one document under this key.
_WHOLE = "traceeval.attributes"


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
        found = super().keys_in_use(scan)
        places = {place: getattr(found, place) for place in PLACES}
        objects = {
            place: paths | self.objects & {space for path in paths for space in _namespaces(path)}
            for place, paths in places.items()
        }
        return replace(found, **objects)

    def _keys(self, column: str) -> str:
        if column == PLACES["event"]:
            paths = f"arrayFlatten(arrayMap(event -> JSONAllPaths(event), `{column}`))"
            return f"arrayConcat({paths}, `Events.Name`)"
        return f"JSONAllPaths({column})"

    def _checked(self) -> list[ir.Value]:
        others = [value for name, value in self._carried(None).items() if name != "resource"]
        return [*self._identity().values(), *others, ch.to_json(self.rows[PLACES["resource"]])]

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
        # Under an old profile, only a real column's paths can be named with a dot.
        value = (
            f"{column}.{identifier(key)}"
            if column in PLACES.values()
            else f"getSubcolumn({column}, {quote(key)})"
        )
        absent = "''"
        if key in self.objects:
            absent = f"nullIf(toJSONString(getSubcolumn({column}, {quote('^' + identifier(key))})), '{{}}')"
        is_list = f"match(toString(dynamicType({value})), '^(Array|Tuple|Map)')"
        cases = f"isNull({value}), {absent}, {is_list}, toJSONString({value}), toString({value})"
        return f"ifNull(multiIf({cases}), '')"

    def _span(self, row: dict[str, Any]) -> Span:
        span = super()._span(row)
        span.attributes = self._unpacked(span.attributes)
        span.events = [(name, self._unpacked(attributes)) for name, attributes in span.events]
        return span

    def _unpacked(self, attributes: dict[str, str]) -> dict[str, str]:
        return dict(flattened(attributes[_WHOLE], self.objects))


def _namespaces(key: str) -> list[str]:
    return [key[:at] for at, character in enumerate(key) if character == "."]

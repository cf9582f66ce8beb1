"""The collector's `otel_traces` table, JSON variant, read through a view in the shape of the Map variant."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import ibis.expr.types as ir

from traceeval.clickhouse import identifier, quote
from traceeval.clickhouse.engine import Engine
from traceeval.sampler.summaries import SUMMARY_KEY
from traceeval.schema.mapping import CONTENT_FIELDS
from traceeval.schema.settings import Settings
from traceeval.schema.spans import KeysInUse
from traceeval.sources.base import Day, Part, Scan, Span
from traceeval.sources.otel.maps import OtelLayout

BAGS = {"span": "SpanAttributes", "resource": "ResourceAttributes", "event": "Events.Attributes"}
# With content, all of a span's or event's attributes travel as one document under this key.
_WHOLE = "traceeval.attributes"


class _Object(list[tuple[str, Any]]):
    """A JSON object as pairs: ClickHouse writes `a` twice when both `a` and `a.b` are paths."""


class OtelJsonLayout(OtelLayout):
    def __init__(
        self,
        engine: Engine,
        settings: Settings,
        parts: Callable[[], list[Part] | None],
        table: str,
        columns: dict[str, str],
    ) -> None:
        super().__init__(engine, settings, parts, table, columns)
        self.table = table

    @cached_property
    def objects(self) -> frozenset[str]:
        """Keys whose sub-paths are one value that was sent as a key-value list.

        Not `gen_ai.prompt` and its like, under which other attributes have their names.
        """
        keys = [(field, key) for field in self.mapping.fields for key in self.mapping.keys(field)]
        documents = {key.name for field, key in keys if field in CONTENT_FIELDS or key.path}
        return frozenset(documents - {space for _, key in keys for space in _namespaces(key.name)})

    def keys_in_use(self, scan: Scan) -> KeysInUse:
        found = {}
        for place, column in BAGS.items():
            if column in self.columns:
                paths = self._paths(scan, column)
                found[place] = paths | self.objects & {space for path in paths for space in _namespaces(path)}
        return KeysInUse(**found)

    def _paths(self, scan: Scan, column: str) -> frozenset[str]:
        listed = f"{column}Keys"
        reads = {f"JSONAllPaths({column})": "true"}
        if column == BAGS["event"]:
            reads = {f"arrayFlatten(arrayMap(bag -> JSONAllPaths(bag), `{column}`))": "true"}
        elif listed in self.columns:
            # The list spares reading the values, but older exporters leave it empty.
            reads = {listed: "true", f"JSONAllPaths({column})": f"empty({listed})"}
        rows = self.engine.to_sql(self.rows.filter(scan.covers(self.rows.Timestamp)))
        query = " UNION ALL ".join(
            f"SELECT DISTINCT toValidUTF8(arrayJoin({paths})) AS key FROM ({rows}) WHERE {test}"
            for paths, test in reads.items()
        )
        return frozenset(row["key"] for row in self.engine.rows(query))

    def spans(
        self, scan: Scan, keys: KeysInUse, trace_ids: Sequence[str] | None = None, content: bool = False
    ) -> ir.Table:
        bags = {
            "span": self._bag(BAGS["span"], keys.span, content),
            "resource": self._bag(BAGS["resource"], keys.resource, False),
            "event": f"arrayMap(bag -> {self._bag('bag', keys.event, content)}, `{BAGS['event']}`)",
        }
        if not (keys.event or content):
            bags["event"] = f"arrayMap(name -> {self._bag('', (), False)}, `Events.Name`)"
        plain = [identifier(name) for name, dtype in self.columns.items() if "JSON" not in dtype]
        present = [place for place, column in BAGS.items() if column in self.columns]
        # Paths are named right on the table, as only there does ClickHouse read them one by one.
        built = ", ".join([*plain, *(f"{bags[place]} AS {place}_bag" for place in present)])
        renamed = ", ".join([*plain, *(f"{place}_bag AS `{BAGS[place]}`" for place in present)])
        view = f"(SELECT {renamed} FROM (SELECT {built} FROM {self.table}))"
        as_maps = OtelLayout(self.engine, self.settings, self.parts, view, self.columns)
        return as_maps.spans(scan, keys, trace_ids, content)

    def _bag(self, column: str, keys: Iterable[str], whole: bool) -> str:
        entries = [f"{quote(key)}, {self._text(column, key)}" for key in sorted(keys)]
        entries += [f"{quote(_WHOLE)}, toJSONString({column})"] if whole else []
        bag = f"CAST(map({', '.join(entries)}), 'Map(String, String)')"
        return f"mapFilter((key, value) -> value != '', {bag})"

    def _text(self, column: str, key: str) -> str:
        value = f"{column}.{identifier(key)}"
        absent = "''"
        if key in self.objects:
            absent = f"nullIf(toJSONString(getSubcolumn({column}, {quote('^' + identifier(key))})), '{{}}')"
        is_list = f"match(toString(dynamicType({value})), '^(Array|Tuple|Map)')"
        cases = f"isNull({value}), {absent}, {is_list}, toJSONString({value}), toString({value})"
        return f"ifNull(multiIf({cases}), '')"

    def content(self, wanted: dict[Day, list[str]]) -> Iterator[tuple[str, list[Span]]]:
        for trace_id, spans in super().content(wanted):
            for span in spans:
                span.attributes = self._unpacked(span.attributes)
                span.events = [(name, self._unpacked(bag)) for name, bag in span.events]
            if kept := [span for span in spans if SUMMARY_KEY not in span.attributes]:
                yield trace_id, kept

    def _unpacked(self, bag: dict[str, str]) -> dict[str, str]:
        return dict(self._flattened(json.loads(bag[_WHOLE], object_pairs_hook=_Object)))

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

"""Each of a store's tables as rows of one shape. A store's own module says what its columns mean."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import ibis
import ibis.expr.types as ir

from traceeval.clickhouse import functions as ch
from traceeval.schema.spans import ATTRIBUTES, KeysInUse
from traceeval.sources.batches import Scan
from traceeval.sources.fields import is_blank
from traceeval.sources.stored import StoredTable

ROW = {
    "trace_id": "!string",
    "what": "!string",  # trace, observation, event or score
    "version": "!int64",
    "deleted": "!boolean",
    "span_id": "!string",
    "parent_id": "!string",
    "is_root": "!boolean",  # of a score: it is on the whole trace
    "name": "!string",
    "status": "!string",  # of a score: its value
    "status_message": "!string",
    "start_ns": "!int64",
    "end_ns": "!int64",  # 0 when it has not ended
    "service": "!string",
    "scope": "!string",
    "attributes": ATTRIBUTES,
    "resource": ATTRIBUTES,
    "text_bytes": "!int64",
}
# Of a row's versions, the one that is highest in these counts.
NEWEST = ("version", "deleted", "end_ns")
# An OpenTelemetry span's own attributes are kept under these names in Langfuse's metadata.
SPAN, RESOURCE = "attributes.", "resourceAttributes."
ENVIRONMENT = "langfuse.environment"

Choice = Callable[[ir.StringValue], ir.BooleanValue]
"""A test on a trace id."""


@dataclass(frozen=True)
class Wanted:
    """The attributes to read when there is to be no content."""

    keys: KeysInUse
    with_values: frozenset[str]
    members: frozenset[tuple[str, str]]
    """JSON attributes and their members that are read too. Of other keys, only whether they are blank is."""
    sizes: bool = False


@dataclass(frozen=True, eq=False)
class VersionedTable(ABC):
    role: str
    stored: StoredTable
    rows: ir.Table

    @property
    def is_scores(self) -> bool:
        return self.role == "scores"

    @property
    @abstractmethod
    def stored_trace_id(self) -> ir.StringColumn:
        """The column itself, so that a test on it can use the table's indexes."""

    @property
    @abstractmethod
    def time(self) -> ir.TimestampColumn: ...

    @abstractmethod
    def identity(self) -> dict[str, ir.Value]:
        """`trace_id`, `span_id`, `version` and `deleted`."""

    @abstractmethod
    def facts(self, with_content: bool) -> dict[str, ir.Value]:
        """The other columns of ROW that it has, but for the attributes."""

    @abstractmethod
    def metadata(self) -> tuple[ir.ArrayValue, ir.ArrayValue]:
        """Names and texts of its free attributes. Of a repeated name, the first counts."""

    @abstractmethod
    def columns(self) -> dict[str, ir.StringValue]:
        """Its columns as attributes, under the keys of a dialect."""

    def text(self, column: str) -> ir.StringValue:
        """Columns came with releases, so any may be missing."""
        return self.rows[column].fill_null("") if column in self.rows.columns else ibis.literal("")

    def where(self, test: ir.BooleanValue) -> Self:
        return replace(self, rows=self.rows.filter(test))

    def distinct(self, column: str) -> list[str]:
        values = self.rows.select(value=ch.up_to_nul(self.rows[column])).distinct()
        return self.stored.engine.arrow(values)["value"].to_pylist()

    def starts(self, scan: Scan) -> ir.Table:
        scanned = self.where(scan.covers(self.time))
        return scanned.rows.select(
            stored_id=scanned.stored_trace_id,
            id_of_trace=scanned.identity()["trace_id"],
            start_ns=ch.to_nanoseconds(scanned.time),
        )

    def keys_in_use(self) -> KeysInUse:
        query = self.rows.aggregate(names=ch.distinct_elements(self.metadata()[0]), rows=self.rows.count())
        (row,) = self.stored.engine.rows(query.mutate(names=ch.array_map(_valid, query.names)))
        found = set(row["names"])
        resource = {name for name in found if name.startswith(RESOURCE)}
        return KeysInUse(
            span=frozenset({name.removeprefix(SPAN) for name in found - resource} | self.columns().keys()),
            resource=frozenset({name.removeprefix(RESOURCE) for name in resource} | {ENVIRONMENT}),
            rows=row["rows"],
        )

    def versions(self) -> ir.Table:
        """Each row's identity, and `edits`, which changes if the row is changed in place."""
        edits = self.stored.edits()
        if edits is None:
            row = self._values(None)
            edits = ch.hash64(*(row[name] for name in ROW if name in row), self.text("environment"))
        values = self.identity() | {"start_ns": ch.to_nanoseconds(self.time), "edits": ch.hash64(edits)}
        what = ibis.literal("score" if self.is_scores else "")
        return self._typed(
            values | {"what": what}, {name: ROW.get(name, "!uint64") for name in (*values, "what")}
        )

    def select(self, wanted: Wanted | None) -> ir.Table:
        """The columns of ROW. With no `wanted`, they have all the content."""
        absent = {"!string": ibis.literal(""), ATTRIBUTES: ch.make_map({})}
        defaults = {name: absent.get(dtype, ibis.literal(0)) for name, dtype in ROW.items()}
        return self._typed(defaults | self._values(wanted), ROW)

    def _typed(self, values: dict[str, ir.Value], types: dict[str, str]) -> ir.Table:
        # Two steps, because an alias would hide the table's column of the same name.
        named = self.rows.select(**{f"row_{name}": ch.cast(values[name], types[name]) for name in types})
        return named.rename({name: f"row_{name}" for name in types})

    def _values(self, wanted: Wanted | None) -> dict[str, ir.Value]:
        values = self.identity() | {"name": self.text("name"), "start_ns": ch.to_nanoseconds(self.time)}
        values |= self.facts(with_content=wanted is None)
        if self.is_scores:
            return values
        metadata = ch.map_from(*self.metadata())
        keys = sorted(wanted.keys.resource) if wanted else []
        resource = {key: ch.element(metadata, RESOURCE + key) for key in keys}
        values["attributes"] = self._attributes(wanted)
        if wanted:
            resource[ENVIRONMENT] = self.text("environment")
            values["resource"] = ch.make_map(_without_content(resource, wanted))
        else:
            values["resource"] = ch.map_filter(lambda key, _: key.startswith(RESOURCE), metadata)
        if wanted and wanted.sizes:
            texts = ibis.array([self.text(name) for name in ("name", "input", "output")]).concat(
                *self.metadata()
            )
            values["text_bytes"] = ch.array_sum(ch.array_map(lambda text: ch.byte_length(text), texts))
        return values

    def _attributes(self, wanted: Wanted | None) -> ir.MapValue:
        """Of a repeated key, ClickHouse reads the first: the columns go before the metadata."""
        names, texts = self.metadata()
        keys = ch.array_map(lambda name: ch.without_prefix(name, SPAN), names)
        metadata, columns = ch.map_from(keys, texts), self.columns()
        if wanted is None:
            metadata = ch.map_filter(lambda key, text: ch.filled(text) & ~key.startswith(RESOURCE), metadata)
            return ch.map_concat(ch.make_map(columns), metadata)
        read = sorted(wanted.keys.span)
        metadata = ch.map_filter(lambda key, text: ch.filled(text) & ch.is_in(key, read), metadata)
        hidden = sorted(wanted.keys.span - wanted.with_values - dict(wanted.members).keys() - columns.keys())
        if hidden:
            keys, texts = ch.map_keys(metadata), ch.map_values(metadata)
            texts = ch.array_map(
                lambda key, text: ch.is_in(key, hidden).ifelse(_presence(text), text), keys, texts
            )
            metadata = ch.map_from(keys, texts)
        if documents := sorted(wanted.keys.span & dict(wanted.members).keys()):
            names = [member for key, member in wanted.members if key in documents]
            keys, texts = ch.map_keys(metadata), ch.map_values(metadata)
            texts = ch.array_map(
                lambda key, text: ch.is_in(key, documents).ifelse(_only(text, names), text), keys, texts
            )
            metadata = ch.map_from(keys, texts)
        columns = {key: text for key, text in columns.items() if key in wanted.keys.span}
        return ch.map_concat(ch.make_map(_without_content(columns, wanted)), metadata)


def with_members(names: ir.ArrayValue, texts: ir.ArrayValue) -> tuple[ir.ArrayValue, ir.ArrayValue]:
    """Last first. A text that is a JSON object also gives its members, as `name.member`."""
    entries = ch.map_from(names, texts)
    objects = ch.map_filter(lambda _, text: text.startswith("{"), entries)
    members = ch.array_map(ch.json_members, ch.map_values(objects))
    member_names = ch.array_map(
        lambda name, own: ch.array_map(lambda member: name.concat(".", member), ch.map_keys(own)),
        ch.map_keys(objects),
        members,
    )
    entries = ch.map_filter(lambda name, _: ~ch.is_in(name, [SPAN[:-1], RESOURCE[:-1]]), entries)
    return (
        ch.array_reverse(member_names.flatten().concat(ch.map_keys(entries))),
        ch.array_reverse(ch.array_map(ch.map_values, members).flatten().concat(ch.map_values(entries))),
    )


def outside_traffic(test: ir.BooleanValue) -> dict[str, ir.StringValue]:
    """The flags of a store's own runs, such as its judges and experiments."""
    return {
        "user_agent.synthetic.type": test.ifelse("test", ""),
        "traceeval.eval.eligible": test.ifelse("false", ""),
    }


def _valid(name: ir.StringValue) -> ir.StringValue:
    return ch.valid_utf8(name)


def _presence(text: ir.StringValue) -> ir.StringValue:
    return is_blank(text).ifelse("", "present")


def _without_content(values: dict[str, ir.StringValue], wanted: Wanted) -> dict[str, ir.StringValue]:
    def kept(key: str, text: ir.StringValue) -> ir.StringValue:
        if names := [member for document, member in wanted.members if document == key]:
            return _only(text, names)
        return text if key in wanted.with_values else _presence(text)

    return {key: kept(key, text) for key, text in values.items()}


def _only(document: ir.StringValue, names: list[str]) -> ir.StringValue:
    members = ch.map_filter(lambda name, _: ch.is_in(name, sorted(set(names))), ch.json_raw_members(document))
    return ch.filled(document).ifelse(as_document(members), "")


def as_document(members: ir.MapValue) -> ir.StringValue:
    """The JSON object with these members, whose values are JSON."""
    texts = ch.array_map(
        lambda name, raw: ch.to_json(name).concat(":", raw), ch.map_keys(members), ch.map_values(members)
    )
    return "{" + ch.joined(texts, ",") + "}"

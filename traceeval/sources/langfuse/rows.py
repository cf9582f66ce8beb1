"""Each of Langfuse's tables as rows of one shape, under the keys of the Langfuse SDK."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import ibis
import ibis.expr.types as ir

from traceeval.clickhouse import functions as ch
from traceeval.clickhouse.sql import TIMESTAMP
from traceeval.errors import TraceevalError
from traceeval.schema.spans import ATTRIBUTES, KeysInUse
from traceeval.schema.values import first_filled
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

# The columns that tell each table, besides `project_id`, `event_ts` and `is_deleted`.
TELLING_COLUMNS = {
    "events_full": {"trace_id", "span_id", "parent_span_id", "start_time", "metadata_names"},
    "observations": {"trace_id", "id", "parent_observation_id", "start_time"},
    "traces": {"id", "timestamp", "tags", "metadata"},
    "scores": {"trace_id", "id", "timestamp", "value", "data_type"},
}
_TYPES = {
    **dict.fromkeys(("timestamp", "start_time", "end_time", "event_ts"), TIMESTAMP),
    **dict.fromkeys(("tags", "metadata_names", "metadata_values"), "array<string>"),
    **dict.fromkeys(("usage_details", "provided_usage_details"), "map<string, int64>"),
    **dict.fromkeys(("cost_details", "provided_cost_details"), "map<string, decimal>"),
    **dict.fromkeys(("is_deleted", "is_app_root"), "int8"),
    "total_cost": "decimal",
    "metadata": ATTRIBUTES,
}
_TRACE_KEYS = {
    "langfuse.release": "release",
    "langfuse.version": "version",
    "user.id": "user_id",
    "session.id": "session_id",
}
_ENVIRONMENT = "langfuse.environment"
# An OpenTelemetry span's own attributes are kept under these names in the metadata.
_SPAN, _RESOURCE = "attributes.", "resourceAttributes."

Choice = Callable[[ir.StringValue], ir.BooleanValue]
"""A test on a trace id."""


@dataclass(frozen=True)
class Wanted:
    """The attributes to read when there is to be no content."""

    keys: KeysInUse
    with_values: frozenset[str]
    """Of the other keys, only whether they are blank is read."""
    sizes: bool = False


def role_of(columns: Iterable[str]) -> str | None:
    """Which of Langfuse's tables has these columns."""
    shared = {"project_id", "event_ts", "is_deleted"}
    return next((role for role, own in TELLING_COLUMNS.items() if own | shared <= set(columns)), None)


def tables_beside(table: StoredTable) -> list["LangfuseTable"]:
    """Those that hold rows. An upgraded server has its older traces in v3's and its newer ones in v4's."""
    tables = {role: table.beside(role) for role in TELLING_COLUMNS}
    if table.name != "events_core":
        tables[role_of(table.columns()) or ""] = table
    elif not tables["events_full"].columns():
        raise TraceevalError("events_core cuts each payload to 200 characters. Grant SELECT on events_full.")
    found = []
    for role, stored in tables.items():
        columns = stored.columns()
        if role_of(columns) == role and table.engine.rows(f"SELECT 1 FROM {stored.path} LIMIT 1"):
            rows = stored.rows({name: _TYPES.get(name, "string") for name in columns})
            found.append(LangfuseTable(role, stored, rows))
    return found


@dataclass(frozen=True, eq=False)
class LangfuseTable:
    role: str
    stored: StoredTable
    rows: ir.Table

    @property
    def is_scores(self) -> bool:
        return self.role == "scores"

    @property
    def trace_id(self) -> ir.StringColumn:
        return self.rows["id" if self.role == "traces" else "trace_id"]

    @property
    def time(self) -> ir.TimestampColumn:
        return self.rows["start_time" if "start_time" in self.rows.columns else "timestamp"]

    def where(self, test: ir.BooleanValue) -> "LangfuseTable":
        return LangfuseTable(self.role, self.stored, self.rows.filter(test))

    def distinct(self, column: str) -> list[str]:
        return self.stored.engine.arrow(self.rows.select(column).distinct())[column].to_pylist()

    def starts(self, scan: Scan) -> ir.Table:
        scanned = self.where(scan.covers(self.time))
        return scanned.rows.select(id_of_trace=scanned.trace_id, start_ns=ch.to_nanoseconds(scanned.time))

    def keys_in_use(self) -> KeysInUse:
        names = self.rows.select(key=self._metadata[0].unnest()).distinct()
        found = set(self.stored.engine.arrow(names.select(key=ch.valid_utf8(names.key)))["key"].to_pylist())
        resource = {name for name in found if name.startswith(_RESOURCE)}
        return KeysInUse(
            span=frozenset({name.removeprefix(_SPAN) for name in found - resource} | self._columns().keys()),
            resource=frozenset({name.removeprefix(_RESOURCE) for name in resource} | {_ENVIRONMENT}),
        )

    def select(self, wanted: Wanted | None) -> ir.Table:
        """The columns of ROW. With no `wanted`, they have all the content."""
        rows = self.rows
        # A v4 row outranks its v3 twin, which dual mode writes too.
        rank = 2**60 if self.role == "events_full" else 0
        values = {
            "trace_id": self.trace_id.fill_null(""),
            "version": ch.to_nanoseconds(rows.event_ts) // 1000 + rank,
            "deleted": rows.is_deleted != 0,
            "name": self._text("name"),
            "start_ns": ch.to_nanoseconds(self.time),
        } | (self._score() if self.is_scores else self._span(wanted))
        absent = {"!string": ibis.literal(""), ATTRIBUTES: ch.make_map({})}
        typed = {
            name: ch.cast(values.get(name, absent.get(dtype, ibis.literal(0))), dtype)
            for name, dtype in ROW.items()
        }
        # Two steps, because an alias would hide the table's column of the same name.
        named = rows.select(**{f"row_{name}": value for name, value in typed.items()})
        return named.rename({name: f"row_{name}" for name in ROW})

    def _text(self, column: str) -> ir.StringValue:
        """Columns came with releases, so any may be missing."""
        return self.rows[column].fill_null("") if column in self.rows.columns else ibis.literal("")

    def _score(self) -> dict[str, ir.Value]:
        rows, label = self.rows, self._text("string_value")
        return {
            "what": ibis.literal("score"),
            "span_id": rows.id,
            "is_root": self._text("observation_id") == "",
            "status": ibis.cases(
                # Corrections and free text are content, which a snapshot must not hold.
                (~rows.data_type.isin(["NUMERIC", "CATEGORICAL", "BOOLEAN"]), ""),
                ((rows.data_type == "NUMERIC") | (label == ""), ch.to_text(rows.value)),
                else_=label,
            ),
        }

    def _span(self, wanted: Wanted | None) -> dict[str, ir.Value]:
        rows, metadata = self.rows, ch.map_from(*self._metadata)
        values = {
            "service": first_filled(
                [self._text("service_name"), ch.element(metadata, f"{_RESOURCE}service.name")]
            ),
            "scope": first_filled([self._text("scope_name"), ch.element(metadata, "scope.name")]),
            "attributes": self._attributes(wanted),
        }
        if wanted:
            environment = {_ENVIRONMENT: self._text("environment")}
            resource = {key: ch.element(metadata, _RESOURCE + key) for key in sorted(wanted.keys.resource)}
            values["resource"] = ch.make_map(_without_content(resource | environment, wanted))
        if wanted and wanted.sizes:
            texts = ibis.array([self._text(name) for name in ("name", "input", "output")]).concat(
                *self._metadata
            )
            values["text_bytes"] = ch.array_sum(ch.array_map(lambda text: ch.byte_length(text), texts))
        if self.role == "traces":
            return values | {
                "what": ibis.literal("trace"),
                "span_id": "t-" + rows.id,
                "status": ibis.literal("unset"),
            }

        is_v4 = self.role == "events_full"
        span_id = rows.span_id if is_v4 else rows.id
        parent_id = self._text("parent_span_id" if is_v4 else "parent_observation_id")
        of_trace, is_event = "t-" + rows.trace_id, rows["type"] == "EVENT"
        return values | {
            "what": ibis.cases((span_id == of_trace, "trace"), (is_event, "event"), else_="observation"),
            "span_id": span_id,
            "parent_id": (parent_id == of_trace).ifelse("", parent_id),
            "is_root": rows.is_app_root if "is_app_root" in rows.columns else ibis.literal(False),
            "status": (self._text("level") == "ERROR").ifelse("error", "unset"),
            "status_message": ibis.literal("") if wanted else self._text("status_message"),
            "end_ns": ch.to_nanoseconds(rows.end_time).fill_null(
                is_event.ifelse(ch.to_nanoseconds(rows.start_time), 0)
            ),
        }

    def _attributes(self, wanted: Wanted | None) -> ir.MapValue:
        """Of a repeated key, ClickHouse reads the first: the columns go before the metadata."""
        names, texts = self._metadata
        keys = ch.array_map(lambda name: name.startswith(_SPAN).ifelse(name.substr(len(_SPAN)), name), names)
        metadata, columns = ch.map_from(keys, texts), self._columns()
        if wanted is None:
            metadata = ch.map_filter(lambda key, text: ch.filled(text) & ~key.startswith(_RESOURCE), metadata)
            return ch.map_concat(ch.make_map(columns), metadata)
        read = sorted(wanted.keys.span)
        metadata = ch.map_filter(lambda key, text: ch.filled(text) & ch.is_in(key, read), metadata)
        if hidden := sorted(wanted.keys.span - wanted.with_values - columns.keys()):
            keys, texts = ch.map_keys(metadata), ch.map_values(metadata)
            texts = ch.array_map(
                lambda key, text: ch.is_in(key, hidden).ifelse(_presence(text), text), keys, texts
            )
            metadata = ch.map_from(keys, texts)
        columns = {key: text for key, text in columns.items() if key in wanted.keys.span}
        return ch.map_concat(ch.make_map(_without_content(columns, wanted)), metadata)

    @cached_property
    def _metadata(self) -> tuple[ir.ArrayValue, ir.ArrayValue]:
        """Names and texts, last first. An object also gives its members, as `name.member`."""
        rows = self.rows
        if self.role == "events_full":
            names, texts = rows.metadata_names, rows.metadata_values
        else:
            names, texts = ch.cast(ch.map_keys(rows.metadata), "array<!string>"), ch.map_values(rows.metadata)
        objects = ch.map_filter(lambda _, text: text.startswith("{"), ch.map_from(names, texts))
        members = ch.array_map(ch.json_members, ch.map_values(objects))
        member_names = ch.array_map(
            lambda name, own: ch.array_map(lambda member: name.concat(".", member), ch.map_keys(own)),
            ch.map_keys(objects),
            members,
        )
        entries = ch.map_filter(
            lambda name, _: ~ch.is_in(name, [_SPAN[:-1], _RESOURCE[:-1]]), ch.map_from(names, texts)
        )
        return (
            ch.array_reverse(member_names.flatten().concat(ch.map_keys(entries))),
            ch.array_reverse(ch.array_map(ch.map_values, members).flatten().concat(ch.map_values(entries))),
        )

    def _columns(self) -> dict[str, ir.StringValue]:
        """The SDK's key for each column."""
        rows, environment = self.rows, self._text("environment")
        found = {key: self._text(column) for key, column in _TRACE_KEYS.items() if column in rows.columns}
        # "default" is what Langfuse writes for none, so it goes after the resource's own keys.
        found[_ENVIRONMENT] = (environment == "default").ifelse("", environment)
        if "tags" in rows.columns:
            found["langfuse.trace.tags"] = (ch.size(rows.tags) == 0).ifelse("", ch.to_json(rows.tags))
        if self.role == "traces":
            return found | {
                f"langfuse.trace.{name}": self._text(name) for name in ("name", "input", "output")
            }
        is_trace = rows.span_id == "t-" + rows.trace_id if self.role == "events_full" else ibis.literal(False)
        for name in ("input", "output"):
            found[f"langfuse.trace.{name}"] = is_trace.ifelse(self._text(name), "")
            found[f"langfuse.observation.{name}"] = is_trace.ifelse("", self._text(name))
        costs = self._details("cost_details")
        if self.role == "observations" and "total_cost" in rows.columns:  # v4's is 0 when it is not known
            costs.append(('{"total":' + ch.to_text(rows.total_cost.nullif(0)) + "}").fill_null(""))
        return found | {
            "langfuse.trace.name": self._text("trace_name"),
            "langfuse.observation.type": ch.lower_ascii(rows["type"]),
            "langfuse.observation.model.name": self._text("provided_model_name"),
            "langfuse.observation.usage_details": first_filled(self._details("usage_details")),
            "langfuse.observation.cost_details": first_filled(costs),
        }

    def _details(self, column: str) -> list[ir.StringValue]:
        """Langfuse's map and then the SDK's, as JSON. Zeros alone make no call of what is no model call."""
        rows = self.rows
        is_call = rows["type"].isin(["GENERATION", "EMBEDDING"])
        maps = (rows[name] for name in (column, f"provided_{column}") if name in rows.columns)
        return [
            ch.array_exists(lambda amount: (amount != 0) | is_call, ch.map_values(each)).ifelse(
                ch.to_json(each), ""
            )
            for each in maps
        ]


def _presence(text: ir.StringValue) -> ir.StringValue:
    return is_blank(text).ifelse("", "present")


def _without_content(values: dict[str, ir.StringValue], wanted: Wanted) -> dict[str, ir.StringValue]:
    return {key: text if key in wanted.with_values else _presence(text) for key, text in values.items()}

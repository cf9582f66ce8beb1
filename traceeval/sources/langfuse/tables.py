"""Langfuse's tables, v3 and v4, under the keys of the Langfuse SDK."""

from collections.abc import Iterable

import ibis
import ibis.expr.types as ir

from traceeval.clickhouse import functions as ch
from traceeval.clickhouse.sql import TIMESTAMP
from traceeval.errors import TraceevalError
from traceeval.schema.spans import ATTRIBUTES
from traceeval.schema.values import first_filled
from traceeval.sources.stored import StoredTable
from traceeval.sources.versioned.rows import (
    ENVIRONMENT,
    RESOURCE,
    VersionedTable,
    outside_traffic,
    with_members,
)

# The columns that tell each table, besides `project_id`, `event_ts` and `is_deleted`.
TELLING_COLUMNS = {
    "events_full": {"trace_id", "span_id", "parent_span_id", "start_time", "metadata_names"},
    "observations": {"trace_id", "id", "parent_observation_id", "start_time"},
    "traces": {"id", "timestamp", "tags", "metadata"},
    "scores": {"trace_id", "id", "timestamp", "value", "data_type"},
}
_TYPES = {
    **dict.fromkeys(("timestamp", "start_time", "end_time", "event_ts", "completion_start_time"), TIMESTAMP),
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


def role_of(columns: Iterable[str]) -> str | None:
    """Which of Langfuse's tables has these columns."""
    shared = {"project_id", "event_ts", "is_deleted"}
    return next((role for role, own in TELLING_COLUMNS.items() if own | shared <= set(columns)), None)


def tables_beside(table: StoredTable) -> tuple[list["LangfuseTable"], list[str]]:
    """Those that hold rows, and notes. An upgraded server has older traces in v3's and newer ones in v4's."""
    tables = {role: table.beside(role) for role in TELLING_COLUMNS}
    if table.name != "events_core":
        tables[role_of(table.columns()) or ""] = table
    elif not tables["events_full"].columns():
        raise TraceevalError("events_core cuts each payload to 200 characters. Grant SELECT on events_full.")
    for seen, needed in (("traces", "observations"), ("observations", "traces")):
        if tables[seen].columns() and tables[needed].is_denied:
            raise TraceevalError(
                f"Langfuse's {needed} cannot be seen. It needs GRANT SELECT ON {tables[needed].path}."
            )
    found = []
    for role, stored in tables.items():
        columns = stored.columns()
        if role_of(columns) == role and table.engine.rows(f"SELECT 1 FROM {stored.path} LIMIT 1"):
            rows = stored.rows({name: _TYPES.get(name, "string") for name in columns})
            found.append(LangfuseTable(role, stored, rows))
    return found, [stored.denial for stored in tables.values() if stored.is_denied]


class LangfuseTable(VersionedTable):
    @property
    def stored_trace_id(self) -> ir.StringColumn:
        return self.rows["id" if self.role == "traces" else "trace_id"]

    @property
    def time(self) -> ir.TimestampColumn:
        return self.rows["start_time" if "start_time" in self.rows.columns else "timestamp"]

    def identity(self) -> dict[str, ir.Value]:
        rows, is_v4 = self.rows, self.role == "events_full"
        own_id = rows.span_id if is_v4 else rows.id
        return {
            "trace_id": self.stored_trace_id.fill_null(""),
            "span_id": "t-" + own_id if self.role == "traces" else own_id,
            # A v4 row outranks its v3 twin, which dual mode writes too.
            "version": ch.to_nanoseconds(rows.event_ts) // 1000 + (2**60 if is_v4 else 0),
            "deleted": rows.is_deleted != 0,
        }

    def facts(self, with_content: bool) -> dict[str, ir.Value]:
        if self.is_scores:
            return self._score()
        rows, metadata = self.rows, ch.map_from(*self.metadata())
        values = {
            "service": first_filled(
                [self.text("service_name"), ch.element(metadata, f"{RESOURCE}service.name")]
            ),
            "scope": first_filled([self.text("scope_name"), ch.element(metadata, "scope.name")]),
        }
        if self.role == "traces":
            return values | {"what": ibis.literal("trace"), "status": ibis.literal("unset")}
        parent_id = self.text("parent_span_id" if self.role == "events_full" else "parent_observation_id")
        of_trace, is_event = "t-" + rows.trace_id, rows["type"] == "EVENT"
        is_trace = self.identity()["span_id"] == of_trace
        return values | {
            "what": ibis.cases((is_trace, "trace"), (is_event, "event"), else_="observation"),
            "parent_id": (parent_id == of_trace).ifelse("", parent_id),
            "is_root": rows.is_app_root if "is_app_root" in rows.columns else ibis.literal(False),
            "status": (self.text("level") == "ERROR").ifelse("error", "unset"),
            "status_message": self.text("status_message") if with_content else ibis.literal(""),
            # The row that stands for a v3 trace has no duration of its own.
            "end_ns": is_trace.ifelse(0, ch.to_nanoseconds(rows.end_time)).fill_null(
                is_event.ifelse(ch.to_nanoseconds(rows.start_time), 0)
            ),
        }

    def _score(self) -> dict[str, ir.Value]:
        rows, label = self.rows, self.text("string_value")
        return {
            "what": ibis.literal("score"),
            "is_root": self.text("observation_id") == "",
            "status": ibis.cases(
                # Corrections and free text are content, which a snapshot must not hold.
                (~rows.data_type.isin(["NUMERIC", "CATEGORICAL", "BOOLEAN"]), ""),
                ((rows.data_type == "NUMERIC") | (label == ""), ch.to_text(rows.value)),
                else_=label,
            ),
        }

    def metadata(self) -> tuple[ir.ArrayValue, ir.ArrayValue]:
        rows = self.rows
        if self.role == "events_full":
            return with_members(rows.metadata_names, rows.metadata_values)
        return with_members(
            ch.cast(ch.map_keys(rows.metadata), "array<!string>"), ch.map_values(rows.metadata)
        )

    def columns(self) -> dict[str, ir.StringValue]:
        rows, environment = self.rows, self.text("environment")
        found = {key: self.text(column) for key, column in _TRACE_KEYS.items() if column in rows.columns}
        # "default" is what Langfuse writes for none, so it goes after the resource's own keys.
        found[ENVIRONMENT] = (environment == "default").ifelse("", environment)
        # Langfuse keeps these names for its judges and experiments, and hides them in its own views.
        found |= outside_traffic(environment.startswith("langfuse-") | (environment == "sdk-experiment"))
        if "tags" in rows.columns:
            found["langfuse.trace.tags"] = (ch.size(rows.tags) == 0).ifelse("", ch.to_json(rows.tags))
        if self.role == "traces":
            return found | {f"langfuse.trace.{name}": self.text(name) for name in ("name", "input", "output")}
        is_trace = rows.span_id == "t-" + rows.trace_id if self.role == "events_full" else ibis.literal(False)
        for name in ("input", "output"):
            found[f"langfuse.trace.{name}"] = is_trace.ifelse(self.text(name), "")
            found[f"langfuse.observation.{name}"] = is_trace.ifelse("", self.text(name))
        costs = self._details("cost_details")
        if self.role == "observations" and "total_cost" in rows.columns:  # v4's is 0 when it is not known
            costs.append(('{"total":' + ch.to_text(rows.total_cost.nullif(0)) + "}").fill_null(""))
        if "completion_start_time" in rows.columns:
            first_token = ch.to_text(ch.to_nanoseconds(rows.completion_start_time)).fill_null("")
            found["langfuse.observation.completion_start_time"] = first_token
        if "prompt_version" in rows.columns:
            found["langfuse.observation.prompt.version"] = ch.to_text(rows.prompt_version).fill_null("")
        return found | {
            "langfuse.observation.model.parameters": self.text("model_parameters"),
            "langfuse.trace.name": self.text("trace_name"),
            "langfuse.observation.type": ch.lower_ascii(rows["type"]),
            "langfuse.observation.model.name": self.text("provided_model_name"),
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

"""Opik's tables, before and after its move to `spans_local_v2`, under the keys of the `opik` dialect."""

from collections.abc import Iterable
from typing import Any

import ibis
import ibis.expr.types as ir

from traceeval.clickhouse import functions as ch
from traceeval.clickhouse.sql import TIMESTAMP
from traceeval.errors import TraceevalError
from traceeval.schema.mapping import Mapping
from traceeval.sources.stored import StoredTable
from traceeval.sources.versioned.rows import VersionedTable, as_document, outside_traffic, with_members

ROLES = {
    "spans": "spans",
    "traces": "traces",
    "feedback_scores": "scores",
    "authored_feedback_scores": "scores",
}
_TYPES = {
    **dict.fromkeys(("start_time", "end_time", "last_updated_at"), TIMESTAMP),
    "tags": "array<string>",
    "usage": "map<string, int64>",
    "total_estimated_cost": "decimal",
    "is_deleted": "int8",
}
_OWN_RUNS = ("experiment", "playground", "optimization", "evaluator")


def is_opik(columns: Iterable[str]) -> bool:
    return {"workspace_id", "project_id", "last_updated_at", "start_time", "error_info"} <= set(columns)


def tables_beside(table: StoredTable) -> tuple[list["OpikTable"], list[str]]:
    """With notes on those that the account may not see."""
    found, notes = [], []
    for name, role in ROLES.items():
        stored = (
            table if role == ("spans" if "trace_id" in table.columns() else "traces") else table.beside(name)
        )
        if columns := stored.columns():
            rows = stored.rows({column: _TYPES.get(column, "string") for column in columns})
            is_of_trace = [ch.to_text(rows.entity_type) == "trace"] if role == "scores" else [True]
            found.append(OpikTable(role, stored, rows.filter(is_of_trace)))
        elif role != "scores":
            raise TraceevalError(
                f"Opik's table {name} cannot be seen. It needs GRANT SELECT ON {stored.path}."
            )
        elif stored.is_denied:
            notes.append(stored.denial)
    return found, notes


class OpikTable(VersionedTable):
    @property
    def stored_trace_id(self) -> ir.StringColumn:
        return self.rows[{"spans": "trace_id", "traces": "id", "scores": "entity_id"}[self.role]]

    @property
    def time(self) -> ir.TimestampColumn:
        return self.rows.last_updated_at if self.is_scores else self.rows.start_time

    def identity(self) -> dict[str, ir.Value]:
        rows, trace_id = self.rows, ch.up_to_nul(self.stored_trace_id)
        if self.is_scores:
            own_id = rows["name"].concat(" ", self.text("author"))
        else:
            own_id = "t-" + trace_id if self.role == "traces" else ch.up_to_nul(rows.id)
        return {
            "trace_id": trace_id,
            "span_id": own_id,
            "version": ch.to_nanoseconds(rows.last_updated_at),
            "deleted": rows.is_deleted != 0 if "is_deleted" in rows.columns else ibis.literal(False),
        }

    def facts(self, with_content: bool) -> dict[str, ir.Value]:
        rows = self.rows
        if self.is_scores:
            label = self.text("category_name")
            value = ch.filled(label).ifelse(label, ch.to_text(rows.value))
            return {"what": ibis.literal("score"), "is_root": ibis.literal(True), "status": value}
        parent_id = ch.up_to_nul(self.text("parent_span_id"))
        return {
            "what": ibis.literal("trace" if self.role == "traces" else "observation"),
            "service": ch.json_text(ch.json_at(rows.metadata, "service.name")),
            "parent_id": parent_id.startswith("*").ifelse("", parent_id),
            "status": ch.filled(rows.error_info).ifelse("error", "unset"),
            "status_message": self._error("message") if with_content else ibis.literal(""),
            # One that has not ended has NULL, or since the move the start of 1970.
            "end_ns": ch.to_nanoseconds(rows.end_time).fill_null(0),
        }

    def metadata(self) -> tuple[ir.ArrayValue, ir.ArrayValue]:
        """Opik files an OpenTelemetry attribute under the metadata, the output, or by default the input."""
        own = ch.json_members(self.rows.metadata)
        names, texts = with_members(ch.map_keys(own), ch.map_values(own))
        sent = ch.map_filter(
            lambda key, _: key.contains("."),
            ch.map_concat(ch.json_members(self.rows.input), ch.json_members(self.rows.output)),
        )
        return names.concat(ch.map_keys(sent)), texts.concat(ch.map_values(sent))

    def columns(self) -> dict[str, ir.StringValue]:
        rows = self.rows
        found = {
            "opik.input": _without_attributes(rows.input),
            "opik.output": _without_attributes(rows.output),
            "opik.tags": (ch.size(rows.tags) == 0).ifelse("", ch.to_json(rows.tags)),
            "opik.thread_id": self.text("thread_id"),
            "opik.prompt_version": self._said("opik_prompts", 1, "version", "commit"),
            "opik.environment": self.text("environment"),
            "opik.error_type": self._error("exception_type"),
            **outside_traffic(ch.is_in(ch.to_text(self.text("source")), _OWN_RUNS)),
        }
        if self.role == "traces":
            return found
        counts = sorted(key for key in Mapping().value_keys() if key.startswith("opik.usage."))
        cost = rows.total_estimated_cost
        return found | {
            "opik.type": ch.to_text(rows["type"]),
            "opik.ttft": ch.to_text(rows.ttft).fill_null("") if "ttft" in rows.columns else ibis.literal(""),
            "opik.service_tier": self._said("service_tier"),
            "opik.model": rows.model,
            "opik.provider": rows.provider,
            "opik.cost": (cost == 0).ifelse("", ch.to_text(cost)),  # 0 is also what it has for not known
            **{key: self._count(key.removeprefix("opik.usage.")) for key in counts},
        }

    def _said(self, *path: Any) -> ir.StringValue:
        """A text in the metadata. ClickHouse numbers a list's items from 1."""
        return ch.json_text(ch.json_at(self.rows.metadata, *path))

    def _count(self, name: str) -> ir.StringValue:
        return ch.map_has(self.rows.usage, name).ifelse(ch.to_text(ch.element(self.rows.usage, name)), "")

    def _error(self, member: str) -> ir.StringValue:
        return ch.json_text(ch.json_at(self.rows.error_info, member))


def _without_attributes(document: ir.StringValue) -> ir.StringValue:
    pairs = ch.json_raw_members(document)
    plain = ch.map_filter(lambda key, _: ~key.contains("."), pairs)
    return (ch.size(plain) == ch.size(pairs)).ifelse(document, as_document(plain))

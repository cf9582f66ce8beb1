"""Traces that keep their place in a registry, but give no content."""

from collections.abc import Collection
from typing import Any

import ibis.expr.types as ir
import pyarrow as pa
import pyarrow.compute as pc

from traceeval.clickhouse import functions as ch
from traceeval.clickhouse.embedded import local
from traceeval.clickhouse.limits import within_limits
from traceeval.clickhouse.steps import Steps
from traceeval.contracts.model import Contract
from traceeval.contracts.selection import ALWAYS_EXCLUDED, EXCLUSIONS
from traceeval.exports.records import INCOMPLETE
from traceeval.schema.columns import REPLACEABLE, ROOTS
from traceeval.schema.mapping import Mapping
from traceeval.schema.spans import KeysInUse
from traceeval.sources.base import SpanLayout
from traceeval.sources.batches import Batch, Scan, by_id
from traceeval.sources.fields import FLAGS, FieldReader
from traceeval.sources.source import TraceSource

DELETED = "deleted_user_data"
_EXCLUDING = (DELETED, "eval_eligible", "synthetic_traffic")
# All else is a label, or may hold one.
_IMPERSONAL = {*ROOTS, "cost_usd", "stratum", "sampled", "weight"} - {*REPLACEABLE, "request_id", "root_name"}


def flagged_rows(rows: ir.Table) -> ir.Table:
    """The rows in which a flag keeps the trace out."""
    names = [name for name in _EXCLUDING if name in rows.columns]
    return rows.select("trace_id", *names).filter(
        lambda own: ch.any_of((own[name] == FLAGS[name]).fill_null(False) for name in names)
    )


def flags_by_id(source: TraceSource, trace_ids: list[str]) -> list[dict[str, Any]]:
    """The same for any span of these traces, however far from the window it starts."""
    with source.open() as layout:
        if not (isinstance(layout, SpanLayout) and layout.reach_ns):
            return []  # the other layouts give a snapshot each trace whole
        names = frozenset(key.name for flag in _EXCLUDING for key in layout.mapping.keys(flag))
        keys, steps = KeysInUse(names, names, names), Steps(local())

        def read(batch: Batch) -> list[dict[str, Any]]:
            with steps.batch(**batch.parameters):
                spans = layout.spans(steps, keys, batch.trace_ids)
                return steps.rows(_flagged_spans, spans, keys, layout.mapping)

        batches = by_id(dict.fromkeys(trace_ids, Scan()))
        return [row for rows in within_limits(read, batches, _halves) for row in rows]


def _flagged_spans(spans: ir.Table, keys: KeysInUse, mapping: Mapping) -> ir.Table:
    reader = FieldReader(spans, keys, mapping)
    flags = {name: flag for name in _EXCLUDING if (flag := reader.flag(name, FLAGS[name])) is not None}
    return flagged_rows(spans.select("trace_id", **flags))


def _halves(batch: Batch) -> list[Batch]:
    """By time first: fewer ids do not make a server read fewer rows."""
    return [Batch(batch.starts, half, batch.trace_ids) for half in batch.scan.halves()] or batch.halves()


def with_flags(registry: pa.Table, flagged: list[dict[str, Any]]) -> pa.Table:
    """The registry with these flags set. A deleted user's trace also loses its labels."""
    for name in _EXCLUDING:
        ids = {row["trace_id"] for row in flagged if row.get(name) == FLAGS[name]}
        registry = _replaced(registry, ids, {name: FLAGS[name]})
        registry = without_labels(registry, ids) if name == DELETED else registry
    return registry


def as_deleted(registry: pa.Table, trace_ids: Collection[str]) -> pa.Table:
    return with_flags(registry, [{"trace_id": trace_id, DELETED: True} for trace_id in trace_ids])


def without_labels(registry: pa.Table, trace_ids: Collection[str]) -> pa.Table:
    """These traces keep their id, stratum and figures, but nothing that leads back to a user."""
    return _replaced(registry, trace_ids, dict.fromkeys(set(registry.column_names) - _IMPERSONAL))


def among(rows: pa.Table, trace_ids: Collection[str]) -> pa.ChunkedArray:
    return pc.is_in(rows["trace_id"], pa.array(list(trace_ids), pa.string()))


def _replaced(rows: pa.Table, trace_ids: Collection[str], values: dict[str, Any]) -> pa.Table:
    chosen = among(rows, trace_ids)
    for place, field in enumerate(rows.schema):
        if trace_ids and field.name in values:
            column = pc.if_else(chosen, pa.scalar(values[field.name], field.type), rows[place])
            rows = rows.set_column(place, field, column)
    return rows


def withheld_records(contract: Contract, registry: pa.Table, schema: pa.Schema) -> dict[str, dict[str, Any]]:
    """By id, the record of each sampled trace that a flag keeps out."""
    empty: dict[str, Any] = {field.name: [] if pa.types.is_list(field.type) else None for field in schema}
    empty |= {"payload_state": INCOMPLETE, "payload_policy_version": contract.payload_policy_version}
    records: dict[str, dict[str, Any]] = {}
    for reason in (*ALWAYS_EXCLUDED, *contract.exclude):
        column, trigger = EXCLUSIONS[reason]
        if column in _EXCLUDING:
            rows = registry.filter((pc.field(column) == trigger) & pc.field("sampled"))
            for row in rows.drop_columns("sampled").to_pylist():
                records.setdefault(row["trace_id"], empty | row | {"payload_reason": reason})
    return records

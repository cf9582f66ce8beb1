"""Keeping the labels of forgotten traces out of snapshots."""

import ibis.expr.types as ir

from traceeval.clickhouse.steps import Steps
from traceeval.common import forgotten
from traceeval.sources.fields import label_columns


def without_forgotten_labels(steps: Steps, rows: ir.Table) -> ir.Table:
    """`rows` are deliveries, or the roots of a summary table."""
    if not (trace_ids := forgotten.unlabelled()):
        return rows
    listed = steps.upload("forgotten", [{"trace_id": each} for each in trace_ids], {"trace_id": "!string"})
    return steps.run(_erased, rows, listed)


def _erased(rows: ir.Table, listed: ir.Table) -> ir.Table:
    is_listed = rows.trace_id.isin(listed.trace_id)
    names = [name for name in (*label_columns(rows), "request_id") if name in rows.columns]
    # Deliveries spell "not known" as empty text, and roots as NULL.
    unknown = None if "root_span_id" in rows.columns else ""
    return rows.mutate(**{name: is_listed.ifelse(unknown, rows[name]) for name in names})

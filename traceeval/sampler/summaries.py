"""Reading back the content-free copies that our collector config exports before it samples.

They lie beside the kept traces, in the same folder or in a table named like theirs, and are read with them.
A kept span and its summary then count once, as any span that was delivered twice.
"""

from typing import TYPE_CHECKING

import ibis.expr.types as ir
import re2

from traceeval.clickhouse import quote, when

if TYPE_CHECKING:
    from traceeval.sources.base import Part, StoredTable

SUMMARY_KEY = "traceeval.summary"
"""On each summary: `spans`, or `roots` if the rest of its trace has none."""
TABLE_SUFFIX = "_summaries"

_NEED_CHILDREN = (
    *("span_count", "model_calls", "failed_tool_calls", "model_latency_ms", "retrieval_latency_ms"),
    *("tool_latency_ms", "max_model_call_ms", "retry_latency_ms", "retry_cost_usd"),
)


class WithSummaries:
    """A span table and, if it is there, the table of its summaries, as one."""

    def __init__(self, table: "StoredTable") -> None:
        summaries = table.beside(table.name + TABLE_SUFFIX)
        self.tables = [table, summaries] if summaries.columns() else [table]
        both = f"^{re2.escape(table.name)}({TABLE_SUFFIX})?$"
        self.path = f"merge({quote(table.database)}, {quote(both)})" if self.tables[1:] else table.path

    def parts(self) -> "list[Part] | None":
        each = [table.parts() for table in self.tables]
        return [part for parts in each for part in parts or ()] if all(each) else None


def unknown_without_children(
    columns: dict[str, ir.Value], root_summary: ir.StringValue
) -> dict[str, ir.Value]:
    """A dropped trace of which only the root was summarised did not have one span and no calls."""
    return {name: when(root_summary == "roots", None, columns[name]) for name in _NEED_CHILDREN}

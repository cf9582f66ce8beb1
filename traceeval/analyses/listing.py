"""The roots themselves, printed in order of start."""

from collections.abc import Iterator
from typing import TextIO

import ibis.expr.types as ir
import pandas as pd

from traceeval.analyses.population import Population
from traceeval.analyses.scope import assumptions
from traceeval.common.wording import counted
from traceeval.display.results import Result, mask_texts, write_rows

MAIN_COLUMNS = [
    "trace_id", "started_at", "root_name", "scenario", "outcome", "end_to_end_latency_ms", "span_count",
    "input_tokens", "output_tokens", "total_cost_usd", "cost_state",
]  # fmt: skip
TABLE_ROWS = 1000
BATCH_ROWS = 20_000


def write_roots(population: Population, out: TextIO, notes: TextIO, form: str) -> None:
    snapshot, rows = population.snapshot, population.rows
    (found,) = snapshot.engine.rows(rows.aggregate(traces=rows.count()))
    said = [*population.left_out_notes, *snapshot.notes, *assumptions(snapshot)]
    said = said if found["traces"] else population.why_empty()
    if form == "table":
        first = snapshot.engine.arrow(_in_order(rows.select(MAIN_COLUMNS)).limit(TABLE_ROWS))
        cut = []
        if found["traces"] > TABLE_ROWS:
            cut.append(f"The first {TABLE_ROWS:,} are shown; --format jsonl or csv gives all.")
        title = f"{counted(found['traces'], 'trace')}{population.condition}, {snapshot.window}"
        Result(title, first.to_pandas(integer_object_nulls=True), cut + said).write(out)
    else:
        write_rows(_batches(population), out, form)
        notes.writelines(f"{note}\n" for note in mask_texts(said))


def _in_order(rows: ir.Table) -> ir.Table:
    return rows.order_by("started_at", "trace_id")


def _batches(population: Population) -> Iterator[pd.DataFrame]:
    """A range of starts at a time, so that memory does not grow with the window."""
    snapshot, rows = population.snapshot, population.rows
    yield snapshot.roots.schema().to_pyarrow().empty_table().to_pandas()  # the header, even with no rows
    for starts in snapshot.ranges:
        chosen = rows.filter(starts.holds(rows.trace_start_ns)).select(snapshot.roots.columns)
        for batch in snapshot.engine.arrow(_in_order(chosen)).to_batches(BATCH_ROWS):
            yield batch.to_pandas(integer_object_nulls=True)

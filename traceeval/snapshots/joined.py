"""A team's own columns, such as scores and feedback, joined to a snapshot's roots."""

from dataclasses import replace
from typing import TypeVar

import ibis
import pyarrow as pa
import pyarrow.compute as pc

from traceeval.clickhouse.engine import lasts_as_long_as
from traceeval.clickhouse.relations import looked_up
from traceeval.clickhouse.steps import Steps
from traceeval.common.wording import counted, listed
from traceeval.errors import TraceevalError
from traceeval.schema.settings import RESERVED_NAMES
from traceeval.snapshots.data import SnapshotData
from traceeval.sources.keyed import TableLike, plain_ids, read_keyed, refuse_repeats

KEYS = ("trace_id", "session_id", "user_id")
TYPES = {pa.int64(): "int64", pa.float64(): "float64", pa.bool_(): "boolean", pa.string(): "string"}
# Names that a grouping or a rule already reads as something else.
_TAKEN = (*RESERVED_NAMES, "hour", "latency_ms", "any_of")

Snapshot = TypeVar("Snapshot", bound=SnapshotData)


def with_columns(snapshot: Snapshot, columns: TableLike) -> Snapshot:
    """The same traces with your own columns, which work in `by`, `where`, metrics and contracts.

    Args:
        columns: A CSV, Parquet, JSON or JSON Lines file, or a DataFrame. It has one row for each `trace_id`,
            or else for each `session_id` or `user_id`. A trace with no row gets NULL.

    Examples:
        >>> scores = week.roots.select("trace_id").limit(50).execute().assign(score=0.5)
        >>> int(week.with_columns(scores).roots.score.count().execute())
        50
    """
    table = read_keyed(columns, KEYS)
    if not len(table.rows):
        raise TraceevalError(f"{table.name} has no row with a {table.key}.")
    refuse_repeats(table)
    others = [name for name in table.rows.column_names if name != table.key]
    new = [name for name in others if name not in (*snapshot.rows.columns, *_TAKEN)]
    taken = listed(name for name in others if name not in new)
    if not new:
        remedy = f"The names {taken} are taken; rename yours." if taken else "Add one beside the id."
        raise TraceevalError(f"{table.name} has no new column. {remedy}")
    traces = snapshot.engine.arrow(snapshot.rows.select("trace_key", table.key))
    places = pc.index_in(plain_ids(traces[table.key]), table.rows[table.key].combine_chunks())
    matched = pc.count_distinct(places).as_py()
    if not matched:
        raise TraceevalError(
            f"None of the {counted(len(table.rows), table.key)} in {table.name} is among the "
            f"{pc.count_distinct(traces[table.key]).as_py():,} of {snapshot.window}. Check the window, and "
            "that the ids are the app's own and not placeholders."
        )
    note = (
        f"{table.name} gives {listed(new)} to {len(places) - places.null_count:,} of "
        f"{counted(len(places), 'trace')}, by {table.key}."
    )
    if unmatched := len(table.rows) + table.keyless - matched:
        note += f" No trace matches {unmatched:,} of its {counted(len(table.rows) + table.keyless, 'row')}."
    note += f" Left out, as the name is taken: {taken}." if taken else ""
    joined = with_values(snapshot, traces["trace_key"], table.rows.select(new), places)
    return replace(joined, notes=[*snapshot.notes, *table.notes, note])


def with_values(
    snapshot: Snapshot, trace_keys: pa.ChunkedArray, values: pa.Table, places: pa.ChunkedArray
) -> Snapshot:
    """Each trace gets the row of `values` at its place, if it has one."""
    types = {field.name: TYPES[field.type] for field in values.schema}
    found = values.take(places).append_column("trace_key", trace_keys).filter(places.is_valid())
    schema = types | {"trace_key": "!uint64"}
    steps = Steps(snapshot.engine, snapshot.source.settings.scratch)
    if snapshot.source.settings.scratch:
        added = steps.upload("columns", found.to_pylist(), schema)
    else:
        added = ibis.memtable(found, schema=schema)
    rows = looked_up(snapshot.rows.drop(*types.keys() & snapshot.joined.keys()), added, "trace_key")
    view = snapshot.engine.view(rows, "roots")
    # The view is only SQL text, so it must keep alive the tables that it reads.
    lasts_as_long_as(view, lambda read=rows: steps.keep_only())  # type: ignore[misc]
    return replace(snapshot, rows=view, joined=snapshot.joined | types)

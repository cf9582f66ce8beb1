"""How many traces a snapshot holds."""

import ibis

from traceeval.analyses.scope import assumptions
from traceeval.common.wording import counted
from traceeval.display.results import Result
from traceeval.snapshots.data import SnapshotData


def summarise(snapshot: SnapshotData) -> Result:
    rows = snapshot.rows
    counts = rows.group_by("scenario").aggregate(
        traces=rows.count(),
        completed=rows.count(where=rows.completed),
        unknown_cost=rows.count(where=rows.cost_state == "unknown"),
    )
    table = snapshot.engine.arrow(counts.order_by(ibis.desc("traces"), "scenario")).to_pandas()
    return Result(
        f"{counted(table.traces.sum(), 'trace')}, {snapshot.window}",
        table,
        [*snapshot.notes, *assumptions(snapshot)],
    )

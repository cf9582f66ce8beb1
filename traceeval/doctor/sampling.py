"""Noticing a store that a tail sampler has thinned, though its traces carry no weights."""

import math

import ibis.expr.types as ir
import numpy as np

from traceeval.clickhouse import functions as ch
from traceeval.snapshots.data import SnapshotData
from traceeval.tail_policy.drawing import trace_hash

_SHARES = (0.001, 0.01, 0.05, 0.1, 0.25, 0.5)
_SIGMAS = 6
_STEP = 0.01  # of the logarithm of latency, so about 1%
_FIX = (
    "Its tails and costs come out far too high, and so does each threshold derived from them. List the "
    "sampler under `samplers` in traceeval.yml, or export unsampled summaries as `traceeval sampler build` "
    "does."
)


def looks_sampled(snapshot: SnapshotData) -> str | None:
    """A finding with its fix, or None."""
    rows = snapshot.rows
    rows = rows.filter(rows.sample_weight.isnull(), rows.completed)
    sign = _drawn_ids(snapshot, rows) or _latency_cliff(snapshot, rows)
    return sign and f"The store looks tail-sampled but has no weights: {sign}. {_FIX}"


def _drawn_ids(snapshot: SnapshotData, rows: ir.Table) -> str | None:
    """A control group is drawn by trace id, so its ids crowd where chance would put few."""
    rows = rows.filter(ch.byte_length(rows.trace_id) == 32)
    last_bytes = ch.reversed_bytes(ch.from_hex(rows.trace_id.right(14)))
    places = rows.select(
        by_hash=trace_hash(rows.trace_id) / 2.0**64,
        by_randomness=1 - ch.little_endian(last_bytes) / 2.0**56,
        middle=ch.bytes_at(rows.trace_id, 19, 2),
    )
    tests = {f"{way} {share}": (way, share) for way in ("by_hash", "by_randomness") for share in _SHARES}
    counts = {name: places.count(where=places[way] <= share) for name, (way, share) in tests.items()}
    query = places.aggregate(traces=places.count(), kinds=places.middle.nunique(), **counts)
    (found,) = snapshot.engine.rows(query)
    traces = found["traces"]
    if found["kinds"] < min(traces / 4, 128):  # counted ids crowd by themselves
        return None
    excesses = {name: found[name] - traces * share for name, (_, share) in tests.items()}
    surprises = {
        name: excesses[name] / (math.sqrt(traces * share * (1 - share)) + 1)
        for name, (_, share) in tests.items()
    }
    name = max(surprises, key=surprises.__getitem__)
    if surprises[name] < _SIGMAS or excesses[name] < traces / 20:
        return None
    share = tests[name][1]
    return (
        f"{found[name]:,} of {traces:,} trace ids are among those that a {100 * share:g}% "
        f"control group draws, where chance would give {traces * share:,.0f}"
    )


def _latency_cliff(snapshot: SnapshotData, rows: ir.Table) -> str | None:
    """Whatever drew the control group, a latency rule leaves a wall with a long tail behind it."""
    rows = rows.filter(rows.outcome == "success", rows.end_to_end_latency_ms >= 1 / _STEP)
    step = ch.to_integer(rows.end_to_end_latency_ms.ln() / _STEP)
    steps = snapshot.engine.arrow(
        rows.group_by("scenario", step=step).aggregate(traces=rows.count())
    ).to_pandas()
    for _, group in steps.sort_values("step").groupby("scenario", dropna=False):
        at, totals = group.step.to_numpy(), np.concatenate([[0], group.traces.cumsum()])
        far, before, wall, half, after, beyond = (
            totals[np.searchsorted(at, at + n)] for n in (-60, -10, 0, 5, 10, 30)
        )
        near, above = after - wall, totals[-1] - wall
        is_wall = (near >= np.maximum(12, above / 10)) & (near >= 12 * (wall - before + 0.5))
        # A timeout is a spike and a second mode rises gently. A cut tail only falls.
        is_tail = (half - wall >= 0.8 * (after - half)) & (beyond - after >= near / 3)
        found = at[is_wall & is_tail & (wall >= 10) & (wall > far) & (above >= 0.15 * totals[-1])]
        if len(found):
            latency = math.exp(found[-1] * _STEP)
            return f"in one scenario, successes become many times more common at about {latency:,.0f} ms"
    return None

"""The two sides of a comparison. Unless they are named, the baseline is the one that came first in time."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import ibis.expr.types as ir
import pandas as pd

from traceeval.analyses.grouping import Key, bound
from traceeval.analyses.population import Population
from traceeval.analyses.quantiles import Group
from traceeval.analyses.scope import tally_text
from traceeval.clickhouse import functions as ch
from traceeval.common.window import SECOND_NS, from_nanoseconds, iso
from traceeval.common.wording import listed
from traceeval.display.hiding import Hider, Label
from traceeval.display.units import format_cell
from traceeval.errors import TraceevalError
from traceeval.snapshots.facts import Tally

VERSION_COLUMNS = ("app_version", "prompt_version")
SIDE = "(side)"


@dataclass(frozen=True)
class Sides:
    baseline: Population
    candidate: Population
    on: str | None = None
    named: str = ""
    labels: Sequence[Label] = ()
    notes: Sequence[str] = ()
    together: Population | None = None
    """If both are of one snapshot: their traces, which can be grouped by `SIDE`, to be read in one pass."""

    def distributions(
        self, by: list[str], metrics: list[str], levels: Sequence[Fraction]
    ) -> list[list[Group]]:
        """The baseline's groups and the candidate's, each with its `weight` among the extras."""

        def of(population: Population, *more: str) -> list[Group]:
            return population.distributions(
                [*by, *more], metrics, levels, {"weight": population.total_weight}
            )

        if self.together is None:
            return [of(self.baseline), of(self.candidate)]
        found: list[list[Group]] = [[], []]
        for group in of(self.together, SIDE):
            found[group.keys.pop(SIDE)].append(group)
        return found

    @property
    def text(self) -> str:
        """As in `from app_version 2.3 to 2.4`."""
        return self.named or f"from ({self.baseline.snapshot.window}) to ({self.candidate.snapshot.window})"


def sides_of(population: Population, on: str | None, asked: Sequence[Any]) -> Sides:
    """`asked` are the values of the baseline and the candidate, or None."""
    names = [None if value is None else _text(value) for value in asked]
    for column in [on] if on else VERSION_COLUMNS[:1] if any(names) else VERSION_COLUMNS:
        values = _values(population, column)
        if on or any(names) or values.text.count() > 1:
            return _by_column(population, column, values, names)
    return _by_time(population)


def _text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _values(population: Population, on: str) -> pd.DataFrame:
    """Each value of the column, in the order in which they first came, and NULL."""
    rows, cost = population.rows, ch.to_float(population.rows.cost_usd)
    key = population.groups(on)[on]
    totals = {
        "first": rows.trace_start_ns.min(),
        "traces": rows.count(),
        "usd": (cost * population.weight if population.weighted else cost).sum().fill_null(0),
        "stored": ch.to_text(key).arbitrary(),
    }
    found = population.aggregate(None, totals, value=key)
    if found.empty:
        raise TraceevalError(" ".join(population.why_empty()))
    texts = [None if pd.isna(value) else _text(value) for value in found.value]
    # Versions that begin together go by their numbers: 2.9 comes before 2.10.
    spelt = [re.sub(r"\d+", lambda digits: digits[0].zfill(20), text or "") for text in texts]
    return found.assign(text=pd.Series(texts, dtype=object), spelt=spelt).sort_values(["first", "spelt"])


def _by_column(population: Population, on: str, values: pd.DataFrame, asked: list[str | None]) -> Sides:
    ordered = list(values.text.dropna())
    old, new = asked
    if len(ordered) == 2 or (len(ordered) > 2 and on.endswith("version")):
        new = new or next(name for name in reversed(ordered) if name != old)
        earlier = ordered[: ordered.index(new)] if new in ordered else []
        old = old or (earlier[-1] if earlier else ordered[1])
    if old == new or old not in ordered or new not in ordered:
        hider = Hider()
        shown = listed([*(format_cell(hider.cell(on, name)) for name in ordered[:10]), *ordered[10:]])
        raise TraceevalError(
            f"`baseline` and `candidate` must be two different values of {on}. "
            f"These traces have {shown or 'none'}."
        )

    def side(name: str | None) -> ir.BooleanValue:
        stored = values.stored[values.text == name].iloc[0]
        return ch.to_text(population.groups(on)[on]) == stored

    others = values[~values.text.isin([old, new])]
    left_out = [
        tally_text(Tally(rows.traces.sum(), rows.usd.sum()), place=what)
        for what, rows in (
            (f"with another {on}", others[others.text.notna()]),
            (f"with no {on}", others[others.text.isna()]),
        )
        if len(rows)
    ]
    notes = [f"On neither side: {'; '.join(left_out)}."] if left_out else []
    if len(ordered) > 2 and not any(asked):
        notes.append(f"These are the two newest values of {on}. Name `baseline` and `candidate` for others.")
    sides = _parted(population, side(old), side(new))
    return replace(
        sides, on=on, named=f"from {on} {old} to {new}", labels=[(on, old), (on, new)], notes=notes
    )


def _by_time(population: Population) -> Sides:
    starts = population.rows.trace_start_ns
    # The median, as one stray old trace would move the middle of the window.
    totals = {"first": starts.min(), "last": starts.max(), "median": (starts // SECOND_NS).median()}
    first, last, median = population.aggregate(None, totals).astype(object).iloc[0]
    middle = math.ceil(median) * SECOND_NS
    middle += SECOND_NS if middle <= first else 0
    if middle > last:
        raise TraceevalError("These traces have one version and one start, so there is nothing to compare.")
    return replace(
        _parted(population, starts < middle, starts >= middle),
        named=f"from before {iso(from_nanoseconds(middle))} to after",
        notes=[
            "These traces have no two app or prompt versions, so the earlier are compared with the later."
        ],
    )


def _parted(population: Population, is_old: ir.BooleanValue, is_new: ir.BooleanValue) -> Sides:
    """A side says what the whole left out, and not that it lacks the other side."""
    rows = population.rows
    baseline, candidate = (replace(population, rows=rows.filter(test)) for test in (is_old, is_new))
    both = rows.filter(is_old | is_new)
    side = Key(lambda kept: ch.to_integer(bound(is_new, rows, kept)))
    return Sides(
        baseline, candidate, together=replace(population, rows=both, keys={**population.keys, SIDE: side})
    )

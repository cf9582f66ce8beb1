"""The columns by which traffic is cut into segments, and the segments that each one offers.

A column gives every trace a whole number, its code, with -1 for not known. A segment is a range of codes.
"""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
import pandas as pd

from traceeval.analyses.population import Population
from traceeval.analyses.why.sample import Sample
from traceeval.clickhouse import functions as ch
from traceeval.clickhouse.engine import engine_of
from traceeval.common.window import HOUR_NS
from traceeval.display.units import format_cell

SEPARATOR = "\x1f"
# Of two columns that cut the traffic alike, the earlier is named. What a request led to is none of them.
FIRST = ("prompt_version", "app_version", "scenario")
OF_CALLS = {"call_models": "model", "call_providers": "provider"}
LAST = ("user_id", "route_class", "environment", "service", "input_tokens", "session_id")
BAND_SHARES = np.array([0.5, 0.35, 0.25, 0.15, 0.1, 0.05, 0.025, 0.01, 0.005])
MOST_ROOTS_ALONE = 0.05  # of the traces, for a column that they all lack to be used
RUN_LENGTHS = np.unique(np.round(1.4 ** np.arange(40)).astype(int))

Ranges = tuple[np.ndarray, np.ndarray]


@dataclass(eq=False)
class Column:
    """Each value is a segment."""

    name: str
    codes: np.ndarray
    values: Any

    @property
    def is_category(self) -> bool:
        return not isinstance(self, Bands | Hours | HoursOfDay) and self.name != "session_id"

    def ranges(self, cells: np.ndarray, traffic: np.ndarray) -> Ranges:
        """The first and last code of each segment to try. `cells` are the codes that occur, in order."""
        return cells, cells

    def totals(self, cells: np.ndarray, sums: np.ndarray, ranges: Ranges) -> np.ndarray:
        """From a row of sums for each cell to a row for each segment."""
        running = np.vstack([np.zeros(sums.shape[1]), sums.cumsum(axis=0)])
        return running[cells.searchsorted(ranges[1], "right")] - running[cells.searchsorted(ranges[0])]

    def holds(self, rows: np.ndarray, first: int, last: int) -> np.ndarray:
        return (self.codes[rows] >= first) & (self.codes[rows] <= last)

    def value(self, first: int, last: int) -> str:
        value = self.values[first]
        return str(value).lower() if isinstance(value, bool | np.bool_) else str(value)

    def rules(self, first: int, last: int) -> dict[str, Any]:
        """As a contract's `where`, as far as its rules reach."""
        return {f"{self.name}_in": [self.value(first, last)]}


@dataclass(eq=False)
class ListColumn(Column):
    """A code stands for a set of values, and a segment is the traces that have one value among theirs."""

    members: np.ndarray
    """Whether each code's set has each value. The last row is for the code -1."""

    def ranges(self, cells: np.ndarray, traffic: np.ndarray) -> Ranges:
        present = np.flatnonzero(self.members[cells].any(axis=0))
        return present, present

    def totals(self, cells: np.ndarray, sums: np.ndarray, ranges: Ranges) -> np.ndarray:
        return self.members[cells][:, ranges[0]].T @ sums

    def holds(self, rows: np.ndarray, first: int, last: int) -> np.ndarray:
        return self.members[self.codes[rows], first]

    def rules(self, first: int, last: int) -> dict[str, Any]:
        return {"models_in": [self.values[first]]} if self.name == "model" else {}


class Bands(Column):
    """The largest values of a number, or the smallest."""

    def ranges(self, cells: np.ndarray, traffic: np.ndarray) -> Ranges:
        running = traffic.cumsum() / traffic.sum()
        upper, lower = (
            np.unique(cells[np.minimum(running.searchsorted(shares) + skip, len(cells) - 1)])
            for shares, skip in ((1 - BAND_SHARES, 1), (BAND_SHARES, 0))
        )
        top = np.full(len(upper), len(self.values) - 1)
        return np.concatenate([upper, 0 * lower]), np.concatenate([top, lower])

    def value(self, first: int, last: int) -> str:
        if first == last:
            return format_cell(float(self.values[first]))
        if first:
            return f"{format_cell(float(self.values[first]))} and up"
        return f"up to {format_cell(float(self.values[last]))}"

    def rules(self, first: int, last: int) -> dict[str, Any]:
        lower = {f"{self.name}_gte": float(self.values[first])} if first else {}
        upper = {f"{self.name}_lt": float(self.values[last + 1])} if last + 1 < len(self.values) else {}
        return lower | upper


class Hours(Column):
    """Runs of neighbouring hours. A code counts hours from 1970."""

    def ranges(self, cells: np.ndarray, traffic: np.ndarray) -> Ranges:
        lengths = RUN_LENGTHS[len(cells) > RUN_LENGTHS].tolist() or [1]
        # Counted from the end, as an incident that is still going on is the one most asked about.
        lasts = [np.arange(len(cells) - 1, length - 2, -(length // 5 or 1)) for length in lengths]
        firsts = [last - length + 1 for last, length in zip(lasts, lengths, strict=True)]
        return cells[np.concatenate(firsts)], cells[np.concatenate(lasts)]

    def window(self, first: int, last: int) -> tuple[datetime, datetime]:
        epoch = datetime(1970, 1, 1, tzinfo=UTC)
        return epoch + timedelta(hours=first), epoch + timedelta(hours=last + 1)

    def value(self, first: int, last: int) -> str:
        return " to ".join(f"{end:%Y-%m-%d %H:%M}" for end in self.window(first, last))

    def rules(self, first: int, last: int) -> dict[str, Any]:
        return {}


class HoursOfDay(Column):
    """Runs of hours on every day. One that passes midnight has a last code of 24 or more."""

    def ranges(self, cells: np.ndarray, traffic: np.ndarray) -> Ranges:
        lengths = np.arange(1, 15)
        return np.tile(cells, len(lengths)), (cells + lengths[:, None] - 1).ravel()

    def totals(self, cells: np.ndarray, sums: np.ndarray, ranges: Ranges) -> np.ndarray:
        return super().totals(np.concatenate([cells, cells + 24]), np.vstack([sums, sums]), ranges)

    def holds(self, rows: np.ndarray, first: int, last: int) -> np.ndarray:
        return (self.codes[rows] - first) % 24 <= last - first

    def value(self, first: int, last: int) -> str:
        return f"{first:02}:00 to {(last + 1) % 24:02}:00"

    def rules(self, first: int, last: int) -> dict[str, Any]:
        return {}


def column_names(population: Population, without: Collection[str]) -> list[str]:
    """The columns of the roots to read. A team's own come before the user, who is often inside one."""
    names = dict.fromkeys([*FIRST, *(name for name in population.snapshot.labels if name not in LAST), *LAST])
    return [name for name in names if name not in without]


def with_calls(sample: Sample, traces: pd.DataFrame, without: Collection[str]) -> pd.DataFrame:
    """Adds each trace's models and providers as one text each. A fallback is an effect, and is left out."""
    if "models" in without:
        return traces
    calls = sample.population.snapshot.counted_calls
    calls = calls.filter(~calls.fallback, calls.trace_key.isin(sample.drawn.trace_key))
    lists = {
        key: ch.valid_utf8(calls[name])
        .collect(where=ch.filled(calls[name]), distinct=True)
        .sort()
        .join(SEPARATOR)
        for key, name in OF_CALLS.items()
    }
    found = engine_of(calls).arrow(calls.group_by("trace_key").aggregate(**lists)).to_pandas()
    return traces.merge(found, on="trace_key", how="left")


def columns_of(traces: pd.DataFrame) -> list[Column]:
    """From the columns named `of_…`, those of the calls, and the time."""
    columns: list[Column] = []
    alone = traces.only_root_kept.to_numpy(bool)
    keys = dict.fromkeys([*(f"of_{name}" for name in FIRST), *OF_CALLS, *traces.filter(regex="^of_")])
    for key in (key for key in keys if key in traces):
        name, given = OF_CALLS.get(key) or key.removeprefix("of_"), traces[key]
        # A sampler keeps the spans of slow traces, so what only spans tell is known mostly in the tail.
        if alone.sum() > MOST_ROOTS_ALONE * len(alone) and (given[alone].isna() | (given[alone] == "")).all():
            continue
        is_number = given.dtype.kind in "iuf" and not name.endswith("_id")
        codes, values = pd.factorize(given, sort=is_number)
        if key in OF_CALLS:
            sets = pd.Series(values, dtype=str).str.get_dummies(SEPARATOR)
            members = np.vstack([sets.to_numpy(bool), np.zeros(sets.shape[1], bool)])
            columns.append(ListColumn(name, codes, list(sets.columns), members))
        else:
            if given.dtype.kind == "f" and not is_number:  # whole numbers beside unknown ones
                values = [f"{value:.15g}" for value in values]
            columns.append((Bands if is_number else Column)(name, codes, values))
    hours = traces.trace_start_ns.to_numpy() // HOUR_NS
    columns.append(Hours("hour", hours, None))
    if len(np.unique(hours // 24)) >= 3:
        columns.append(HoursOfDay("hour_of_day", hours % 24, None))
    return [column for column in columns if len(column.codes) and np.ptp(column.codes)]

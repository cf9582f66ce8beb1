"""What is found in each group: of one population's tail, or of the change between two populations."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from fractions import Fraction
from typing import Any

import numpy as np
import pandas as pd

from traceeval.analyses.population import Population
from traceeval.analyses.why import steps
from traceeval.analyses.why.columns import Column, Hours, column_names, columns_of, with_calls
from traceeval.analyses.why.evidence import effective, evidence
from traceeval.analyses.why.sample import TAIL, TYPICAL, Sample
from traceeval.analyses.why.segments import FALSE_ALARMS, MOST_PICKS, Found, Pick, Search

MOST_STEPS, EXAMPLES = 8, 3
OTHER_STEPS = (steps.NAME, "(other steps)")
NEARLY_ALL = 0.9

Key = tuple[Any, ...]
Label = tuple[str, str]
Means = dict[Label, tuple[float, list[str]]]
"""Each step's mean, and the traces that have the most of it."""


@dataclass
class Step:
    """Its mean in the traces asked about, and in those that they are set beside."""

    column: str
    value: str
    mean: float
    reference: float
    trace_ids: list[str]

    @property
    def label(self) -> Label:
        return self.column, self.value

    @property
    def extra(self) -> float:
        return self.mean - self.reference


@dataclass
class Segment:
    """Traces that are over-represented in a tail. docs/why.md explains the figures.

    `where`, `since` and `until` select them, as far as a contract's rules and a window can.
    """

    column: str
    value: str
    share: float
    tail_share: float
    traffic_share: float
    other_tail_share: float | None
    n: int
    p_value: float | None
    step: Label | None
    repeats: list[Label]
    trace_ids: list[str]
    where: dict[str, Any]
    since: datetime | None = None
    until: datetime | None = None

    @property
    def label(self) -> Label:
        return self.column, self.value


@dataclass
class Finding:
    key: Key
    n: int
    """Stored traces in the tail."""
    cut: float
    """The value at which the tail begins."""
    total: float = 0
    """The sum of the tail's values."""
    steps: list[Step] = field(default_factory=list)
    segments: list[Segment] = field(default_factory=list)
    is_clear: bool = True
    """Whether a change is more than chance."""
    in_candidate: bool = True
    """Whether the segments are of the candidate's tail. They are of the side that is higher."""

    @property
    def extra(self) -> float:
        return sum(step.extra for step in self.steps)


class _Side:
    """One population's traces, and the steps of those that its means are about."""

    def __init__(self, sample: Sample, traces: pd.DataFrame) -> None:
        self.sample, self.traces = sample, traces
        self.places = {key: place for place, key in enumerate(sample.keys)}
        self.rows = {group: rows.to_numpy() for group, rows in traces.groupby("group").groups.items()}
        self.amounts = steps.amounts(sample, traces)

    def means(self, parts: Collection[int] | None) -> dict[int, Means]:
        """By group, of the traces in these parts. A group is absent if none of them has its spans."""
        traces, amounts = (
            rows if parts is None else rows[rows.part.isin(parts)] for rows in (self.traces, self.amounts)
        )
        totals = traces.groupby("group").step_weight.sum()
        amounts = amounts.assign(mean=amounts.amount * amounts.step_weight / amounts.group.map(totals))
        keys = ["group", "column", "value"]
        found: dict[int, Means] = {each: {} for each in totals.index[totals > 0]}
        for (group, *label), mean in amounts.groupby(keys)["mean"].sum().items():
            found[group][tuple(label)] = (mean, [])
        largest = amounts.sort_values("amount", ascending=False, kind="stable").groupby(keys).head(EXAMPLES)
        for group, column, value, trace_id in largest[[*keys, "trace_id"]].to_numpy():
            found[group][column, value][1].append(trace_id)
        return found


class Investigation:
    """Of one population, or of a baseline and a candidate. `without` are columns that make no segments."""

    def __init__(
        self,
        populations: Sequence[Population],
        by: Sequence[str],
        metric: str,
        level: Fraction,
        without: Collection[str] = (),
        whole: bool = False,
    ) -> None:
        """With `whole`, a comparison's steps are of all traces, and not of the tails."""
        self.whole = whole
        self.samples = [Sample(each, by, metric, level, whole, len(populations)) for each in populations]
        offered = [column_names(each, {*by, *without, metric}) for each in populations]
        names = [name for name in offered[0] if name in offered[-1]]
        read = [with_calls(sample, sample.read(names), {*by, *without}) for sample in self.samples]
        # In one table, so that a value has the same code on both sides.
        self.traces = pd.concat([each.assign(side=n) for n, each in enumerate(read)], ignore_index=True)
        self.columns = columns_of(self.traces)
        self.sides = [_Side(each, self.traces[self.traces.side == n]) for n, each in enumerate(self.samples)]
        self.in_tail = self.traces.part.to_numpy() == TAIL
        self.weights, self.measured = self.traces.weight.to_numpy(float), self.traces.measured.to_numpy()

    def of_tail(self) -> Iterator[Finding]:
        (side,) = self.sides
        tails, typical = side.means([TAIL]), side.means([TYPICAL])
        cuts = side.sample.cuts(side.sample.level)
        for group, key in enumerate(side.sample.keys):
            finding = Finding(key, int(side.sample.counts[group, TAIL]), float(cuts[group]))
            if finding.n:
                rows = side.rows[group]
                finding.total = self._tail_total(rows)
                finding.steps = _steps(tails.get(group), typical.get(group))
                found = self._search(rows).run()
                finding.segments = [self._segment(each, side, rows, typical.get(group, {})) for each in found]
            yield finding

    def of_change(self) -> Iterator[Finding]:
        """For the groups that both sides have."""
        means = [side.means(None if self.whole else [TAIL]) for side in self.sides]
        typical = [side.means([TYPICAL]) for side in self.sides]
        cuts = [sample.cuts(sample.level) for sample in self.samples]
        for key in (key for key in self.samples[1].keys if key in self.sides[0].places):
            groups = [side.places[key] for side in self.sides]
            rows = [side.rows[group] for side, group in zip(self.sides, groups, strict=True)]
            worse = int(self._mean(rows[1]) >= self._mean(rows[0]))
            side, group, others = self.sides[worse], groups[worse], rows[1 - worse]
            found = [
                each for each in self._search(rows[worse]).run() if self._grew(each, rows[worse], others)
            ]
            finding = Finding(key, int(side.sample.counts[group, TAIL]), float(cuts[worse][group]))
            finding.total = self._tail_total(rows[worse])
            finding.steps = _steps(means[1].get(groups[1]), means[0].get(groups[0]))
            finding.in_candidate, finding.is_clear = bool(worse), self._differ(groups)
            if finding.is_clear:
                found += self._replaced(rows[worse], others, found)
            reference = typical[worse].get(group, {})
            finding.segments = [self._segment(each, side, rows[worse], reference, others) for each in found]
            yield finding

    def _search(self, rows: np.ndarray) -> Search:
        return Search(self.columns, rows, self.in_tail[rows], self.weights[rows], len(self.samples[-1].keys))

    def _tail_total(self, rows: np.ndarray) -> float:
        return float((self.weights[rows] * self.in_tail[rows]) @ self.measured[rows])

    def _mean(self, rows: np.ndarray) -> float:
        """Of the traces that a comparison's steps are about."""
        rows = rows[self.in_tail[rows]] if self.in_tail[rows].any() and not self.whole else rows
        return float(np.average(self.measured[rows], weights=self.weights[rows]))

    def _share_of(self, pick: Pick, rows: np.ndarray) -> float:
        return float(np.average(pick.holds(rows), weights=self.weights[rows])) if len(rows) else 0.0

    def _grew(self, found: Found, rows: np.ndarray, others: np.ndarray) -> bool:
        """Whether it holds more of this side's tail than of the other's, and was not always slow."""
        counts = []
        for side in (rows, others):
            weights = effective(self.weights[side], self.in_tail[side]) * self.in_tail[side]
            counts += [weights @ found.pick.holds(side), weights.sum()]
        if not counts[-1]:
            return True
        return evidence(*counts) >= math.log(len(self.samples[-1].keys) * MOST_PICKS / FALSE_ALARMS)

    def _differ(self, groups: Sequence[int]) -> bool:
        """Whether the intervals of the median or of the tail's quantile lie apart, as in a comparison."""
        old, new = (
            sample.groups[group].metrics[sample.metric].quantiles
            for sample, group in zip(self.samples, groups, strict=True)
        )
        pairs = (pair for level in old for pair in ((old[level], new[level]), (new[level], old[level])))
        return any(a.low is not None and b.high is not None and a.low > b.high for a, b in pairs)

    def _replaced(self, rows: np.ndarray, others: np.ndarray, found: list[Found]) -> list[Found]:
        """A value that nearly all of one side has and the other lacks, such as a new version."""
        picks = []
        for column in (each for each in self.columns if each.is_category):
            cells, places = np.unique(column.codes[rows], return_inverse=True)
            traffic = np.bincount(places, self.weights[rows]) / self.weights[rows].sum()
            cells, traffic = cells[cells >= 0], traffic[cells >= 0]
            ranges = column.ranges(cells, traffic)
            for code in ranges[0][column.totals(cells, traffic[:, None], ranges)[:, 0] >= NEARLY_ALL]:
                if self._share_of(pick := Pick(column, int(code), int(code), 1), others) <= 1 - NEARLY_ALL:
                    picks.append(pick)
        picks = [pick for pick in picks if all(pick.label != each.pick.label for each in found)]
        return [Found(picks[0], math.nan, None, picks[1:])] if picks else []

    def _segment(
        self,
        found: Found,
        side: _Side,
        rows: np.ndarray,
        typical: Means,
        others: np.ndarray | None = None,
    ) -> Segment:
        pick, tail = found.pick, rows[self.in_tail[rows]]
        inside = tail[pick.holds(tail)]
        amounts = side.amounts[side.amounts.row.isin(inside)]
        sums = (amounts.amount * amounts.step_weight).groupby([amounts.column, amounts.value]).sum()
        total = self.traces.step_weight.to_numpy()[inside].sum()
        extras = {label: amount / total - typical.get(label, (0,))[0] for label, amount in sums.items()}
        # From the middle of them, as the very slowest often have a second cause.
        middle = inside[np.argsort(self.measured[inside], kind="stable")][max(len(inside) // 2 - 1, 0) :]
        return Segment(
            *pick.label,
            found.share,
            self._share_of(pick, tail),
            self._share_of(pick, rows),
            None if others is None else self._share_of(pick, others[self.in_tail[others]]),
            len(inside),
            found.p_value,
            max(extras, key=extras.__getitem__, default=None),
            [each.label for each in found.repeats],
            self.traces.trace_id.iloc[middle[:EXAMPLES]].tolist(),
            pick.column.rules(pick.first, pick.last),
            *_window(pick.column, pick),
        )


def _window(column: Column, pick: Pick) -> tuple[datetime | None, datetime | None]:
    return column.window(pick.first, pick.last) if isinstance(column, Hours) else (None, None)


def _steps(means: Means | None, references: Means | None) -> list[Step]:
    """The largest part of the difference first. The smallest are added up in one row."""
    if means is None or references is None:
        return []
    nothing: tuple[float, list[str]] = (0.0, [])
    found = [
        Step(
            *label,
            means.get(label, nothing)[0],
            references.get(label, nothing)[0],
            means.get(label, nothing)[1],
        )
        for label in sorted({*means, *references})
    ]
    sign = math.copysign(1, sum(step.extra for step in found))
    found.sort(key=lambda step: -abs(step.extra))
    shown, rest = sorted(found[:MOST_STEPS], key=lambda step: -sign * step.extra), found[MOST_STEPS:]
    others = Step(*OTHER_STEPS, sum(step.mean for step in rest), sum(step.reference for step in rest), [])
    return [*shown, others] if rest else shown

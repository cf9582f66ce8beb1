"""The search for the segments that are over-represented in one group's tail. docs/why.md has the method."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from traceeval.analyses.why.columns import Bands, Column, Hours, Ranges
from traceeval.analyses.why.evidence import clustered_evidence, correlations, effective, evidence

FALSE_ALARMS = 0.05  # the chance of any false segment in a whole answer
FEWEST_IN_TAIL = 3
MOST_PICKS = 6
# A segment must hold this many times its share of the tail, and account for this much of it.
LEAST_LIFT, LEAST_SHARE = 1.2, 0.05
# And its traces must be this many times as likely to be in the tail as the others.
LEAST_RISK_RATIO = 1.5
MANY_VALUES = 20  # from which a column's values are expected to differ a little, as users do


@dataclass(frozen=True)
class Pick:
    column: Column
    first: int
    last: int
    tried: int
    """How many segments of its column were tried."""
    score: float = 0
    """The evidence, less what trying so many would give by chance."""

    def holds(self, rows: np.ndarray) -> np.ndarray:
        return self.column.holds(rows, self.first, self.last)

    @property
    def label(self) -> tuple[str, str]:
        return self.column.name, self.column.value(self.first, self.last)


@dataclass
class Found:
    pick: Pick
    share: float
    """Of the tail: what it would lose if the segment's traces were as seldom in it as the rest."""
    p_value: float | None
    repeats: list[Pick] = field(default_factory=list)


class Search:
    """`rows` are the group's places in the columns. So many `groups` share the chance of a false alarm."""

    def __init__(
        self,
        columns: Sequence[Column],
        rows: np.ndarray,
        in_tail: np.ndarray,
        weights: np.ndarray,
        groups: int,
    ) -> None:
        self.rows, self.in_tail, self.weights = rows, in_tail, weights
        self.scaled = effective(weights, in_tail)
        self.cells = {column: np.unique(column.codes[rows], return_inverse=True) for column in columns}
        self.columns = [
            column for column in columns if len(self.cells[column][0]) > 1 and column.name != "session_id"
        ]
        # Bonferroni's rule: the chance is split among the groups, then the columns, then their segments.
        self.needed = math.log(groups * max(len(self.columns), 1) / FALSE_ALARMS)
        self.sums = np.stack(
            [self.scaled * in_tail, self.scaled, self.scaled**2, weights * in_tail, weights, in_tail]
        )

    def run(self) -> list[Found]:
        """The largest share first."""
        if self.in_tail.sum() < FEWEST_IN_TAIL:
            return []
        at_first = list(self._best(self.columns, np.ones(len(self.rows), bool)))
        found = self._confirmed(self._picks()) if at_first else []
        for each in found:
            inside = each.pick.holds(self.rows)
            for other in (pick for pick in at_first if pick.column is not each.pick.column):
                theirs = other.holds(self.rows)
                if self.weights @ (inside & theirs) >= self.weights @ (inside | theirs) / 2:
                    each.repeats.append(other)
        return sorted(found, key=lambda each: -each.share)

    def _picks(self) -> list[Pick]:
        """The best segment, then the best of the traces outside it, and so on."""
        picks: list[Pick] = []
        left = np.ones(len(self.rows), bool)
        # Numbers come last. A version with a longer prompt is to be named, not the tokens that it adds.
        for is_number in (False, True):
            columns = [column for column in self.columns if isinstance(column, Bands) == is_number]
            for _ in range(MOST_PICKS):
                best = max(self._best(columns, left), key=lambda pick: round(pick.score, 6), default=None)
                if best is None:
                    break
                picks = _merged(picks, best)
                left = self._strata(picks) == len(picks)
        return picks

    def _best(self, columns: Sequence[Column], left: np.ndarray) -> Iterator[Pick]:
        """Of each column, if it would stand out among independent traces."""
        sums = self.sums[:, left]
        whole = sums.sum(axis=1)
        for column in columns:
            cells, places = self.cells[column]
            by_cell = np.stack([np.bincount(places[left], each, len(cells)) for each in sums], axis=1)
            known = (cells >= 0) & (by_cell[:, 1] > 0)
            if not known.any():
                continue
            # Scores are often given only to slow traces. So a value must also stand out from other values.
            wholes = [whole, by_cell[known].sum(axis=0)] if cells[0] < 0 and len(cells) > 2 else [whole]
            cells, by_cell = cells[known], by_cell[known]
            ranges = column.ranges(cells, by_cell[:, 4])
            if not (tried := len(ranges[0])):
                continue
            totals = column.totals(cells, by_cell, ranges)
            scores = np.min([self._scores(totals, each) for each in wholes], axis=0)
            if isinstance(column, Hours) and scores.max():
                ranges = _runs_near(cells, *(ends[scores.argmax()] for ends in ranges))
                scores = self._scores(column.totals(cells, by_cell, ranges), whole)
            if (score := scores.max() - math.log(tried)) >= self.needed:
                first, last = (int(ends[scores.argmax()]) for ends in ranges)
                yield Pick(column, first, last, tried, score)

    def _scores(self, totals: np.ndarray, whole: np.ndarray) -> np.ndarray:
        """Each segment's evidence, and 0 for one that is too small a matter."""
        scores = np.zeros(len(totals))
        matters = (totals[:, 5] > FEWEST_IN_TAIL - 0.5) & (self._share(totals.T, whole) >= LEAST_SHARE)
        if matters.any():
            hits, size, squares = totals[matters].T[:3]
            kept = np.minimum(1, size / squares)  # a few heavy traces are still only a few
            scores[matters] = evidence(hits * kept, size * kept, whole[0] - hits, whole[1] - size)
        return scores

    def _share(self, totals: np.ndarray, whole: np.ndarray) -> np.ndarray:
        hits, size, all_hits, all_size = totals[3], totals[4], whole[3], whole[4]
        expected = size * (all_hits - hits) / np.maximum(all_size - size, 1e-9)
        stands_out = (hits * all_size >= LEAST_LIFT * all_hits * size) & (hits >= LEAST_RISK_RATIO * expected)
        return np.where(stands_out, hits - expected, 0) / (self.weights @ self.in_tail)

    def _strata(self, picks: Sequence[Pick]) -> np.ndarray:
        """Each trace's first pick, or their number if it is in none."""
        strata = np.full(len(self.rows), len(picks))
        for place, pick in reversed(list(enumerate(picks))):
            strata[pick.holds(self.rows)] = place
        return strata

    def _confirmed(self, picks: list[Pick]) -> list[Found]:
        """Those that also stand out from how much hours, users and sessions differ anyway.

        The last is judged first, as in Rosner's test, so that two real causes do not hide each other.
        """
        p_values: dict[Pick, float] = {}
        for pick in reversed(picks.copy()):
            strata, place = self._strata(picks), picks.index(pick)
            inside, outside = strata == place, strata > place
            if inside.any() and outside.any():
                clusters = correlations(self._nestings(pick.column), strata, self.in_tail, self.scaled)
                strength = clustered_evidence(inside, outside, self.in_tail, self.scaled, clusters)
                p_values[pick] = FALSE_ALARMS * math.exp(self.needed + math.log(pick.tried) - strength)
            if p_values.get(pick, 1) > FALSE_ALARMS:
                picks.remove(pick)
        strata = self._strata(picks)
        shares = (
            self._share(self.sums[:, strata == place].sum(axis=1), self.sums[:, strata >= place].sum(axis=1))
            for place in range(len(picks))
        )
        found = (Found(pick, float(share), p_values[pick]) for pick, share in zip(picks, shares, strict=True))
        return [each for each in found if each.share >= LEAST_SHARE]

    def _nestings(self, own: Column) -> list[list[np.ndarray]]:
        named = {column.name: column for column in self.cells}
        people = [named[name] for name in ("user_id", "session_id") if name in named]
        nestings = [[self._clusters(column) for column in people]]
        if type(own) is Column and own not in people and len(self.cells[own][0]) >= MANY_VALUES:
            nestings.append([self._clusters(own)])
        for hours in (column.codes[self.rows] for column in self.cells if isinstance(column, Hours)):
            nestings.append([np.unique(hours // length, return_inverse=True)[1] for length in (24, 6, 1)])
        return nestings

    def _clusters(self, column: Column) -> np.ndarray:
        """A trace with no value is a cluster of its own."""
        cells, places = self.cells[column]
        return np.where(cells[places] < 0, len(cells) + np.arange(len(places)), places)


def _runs_near(cells: np.ndarray, first: int, last: int) -> Ranges:
    """Long runs are tried only in steps, so the best one's ends are then found to the hour."""
    begin, end = cells.searchsorted([first, last])
    reach = min((end - begin) // 3 + 1, 100)
    firsts, lasts = np.meshgrid(*(cells[max(at - reach, 0) : at + reach + 1] for at in (begin, end)))
    return firsts[firsts <= lasts], lasts[firsts <= lasts]


def _merged(picks: list[Pick], new: Pick) -> list[Pick]:
    """Hours that touch are one incident, and bands that touch are one band."""
    for place, old in enumerate(picks):
        touches = old.first <= new.last + 1 and new.first <= old.last + 1
        if old.column is new.column and isinstance(new.column, Hours | Bands) and touches:
            wider = replace(old, first=min(old.first, new.first), last=max(old.last, new.last))
            return [*picks[:place], wider, *picks[place + 1 :]]
    return [*picks, new]

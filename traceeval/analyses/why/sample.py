"""The traces that `why` reads: all of a small population, and a seeded, weighted sample of a large one."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import ibis
import ibis.expr.types as ir
import numpy as np
import pandas as pd

from traceeval.analyses.population import Population, aggregated
from traceeval.clickhouse import functions as ch
from traceeval.clickhouse.engine import engine_of

MEDIAN = Fraction(1, 2)
TYPICAL, MIDDLE, TAIL = PARTS = (0, 1, 2)
MOST_GROUPS = 1000
MOST_TRACES = 200_000
MOST_SPANS = 160_000
FEWEST_DRAWN, FEWEST_WITH_STEPS = 300, 20  # of each part of a group, whatever the limits above
_LOTS = 2**30


class Sample:
    """`traces` has a row for each trace that was drawn, with its place in `groups` as `group`.

    Its `weight` is how many it stands for, and `step_weight` the same among the fewer whose steps are read.
    """

    def __init__(
        self,
        population: Population,
        by: Sequence[str],
        metric: str,
        level: Fraction,
        with_middle: bool,
        sides: int,
    ) -> None:
        """The `sides` of a comparison share the limits on traces and spans."""
        self.population, self.metric, self.level = population, metric, level
        keys = list(population.groups(by).values())
        name = {"name": _name([key.arbitrary() for key in keys])} if keys else {}
        self.all_groups = population.distributions(by, [metric], sorted({MEDIAN, level}), name)
        known = [group for group in self.all_groups if group.metrics[metric].n]
        self.groups = sorted(known, key=lambda group: -group.metrics[metric].n)[:MOST_GROUPS]
        self.keys = [tuple(group.keys.values()) for group in self.groups]

        measured = population.metric(metric)
        places = {group.extras.get("name"): n for n, group in enumerate(self.groups, 1)}
        place = ch.lookup(_name(keys), places, 0) if keys else ch.per_row(len(self.groups))
        rows = population.rows.mutate(why_group=place, why_value=measured, why_weight=population.weight)
        rows = rows.filter(rows.why_group > 0, rows.why_value.notnull())
        median, cut = (
            ch.element(ch.constants(self.cuts(each), measured.type()), rows.why_group)
            for each in (MEDIAN, level)
        )
        # The tail lies above the median, so that equal values make none.
        part = ibis.cases((rows.why_value <= median, TYPICAL), (rows.why_value >= cut, TAIL), else_=MIDDLE)
        rows = rows.mutate(
            why_cell=(rows.why_group - 1) * len(PARTS) + part + 1,
            why_lot=ch.to_integer(ch.sip_hash(rows.trace_id) % _LOTS),
        )

        self.counts, self.with_spans, spans = self._count(rows)
        self.rates = _rates(self.counts, MOST_TRACES // sides)
        step_rates = _step_rates(self.with_spans, spans, with_middle, MOST_SPANS // sides)
        self.step_rates = np.minimum(self.rates, step_rates)
        self._rows = rows
        self.traced = self._drawn(self.step_rates).filter(~ibis._.only_root_kept)
        """The traces whose steps are read, as a lazy table."""

    def cuts(self, level: Fraction) -> list[Any]:
        return [group.metrics[self.metric].quantiles[level].value for group in self.groups]

    def read(self, columns: Sequence[str]) -> pd.DataFrame:
        """In an order that does not depend on storage."""
        rows = self._drawn(self.rates)
        query = rows.select(
            "trace_key", "trace_id", "trace_start_ns", "root_span_id", "only_root_kept",
            "why_cell", "why_lot", "why_weight",
            ch.to_float(rows.why_value).name("measured"),
            *(rows[name].name(f"of_{name}") for name in columns),
        )  # fmt: skip
        found = engine_of(rows).arrow(query).sort_by("trace_key").to_pandas()
        cell = found.pop("why_cell").to_numpy(int) - 1
        stored = found.pop("why_weight").to_numpy(float) if self.population.weighted else 1.0
        weight = stored / self.rates.ravel()[cell]
        is_drawn = found.pop("why_lot").to_numpy() < _lots(self.step_rates.ravel()[cell])
        traced = weight * (is_drawn & ~found.only_root_kept.to_numpy(bool))
        # Those whose steps are read stand for all of their group's part.
        scale = np.bincount(cell, weight) / np.maximum(np.bincount(cell, traced), 1e-9)
        return found.assign(
            group=cell // len(PARTS),
            part=cell % len(PARTS),
            weight=weight,
            step_weight=traced * scale[cell],
        )

    @property
    def drawn(self) -> ir.Table:
        return self._drawn(self.rates)

    def _drawn(self, rates: np.ndarray) -> ir.Table:
        limits = ch.constants(_lots(rates.ravel()).tolist(), "int64")
        return self._rows.filter(self._rows.why_lot < ch.element(limits, self._rows.why_cell))

    def _count(self, rows: ir.Table) -> list[np.ndarray]:
        """Of each group and part: the stored traces, those that have their spans, and the spans."""
        counts = [rows.count(), rows.count(where=~rows.only_root_kept), rows.span_count.fill_null(1).sum()]
        found = aggregated(rows, [rows.why_cell], counts)
        cells, *totals = (column.to_numpy().astype(int) for column in found.columns)
        return [
            np.bincount(cells - 1, total, len(self.groups) * len(PARTS)).reshape(-1, len(PARTS))
            for total in totals
        ]


def _name(keys: Sequence[ir.Value]) -> ir.IntegerValue:
    """A number that stands for a group."""
    return ch.hash64(*(part for key in keys for part in (key.isnull(), ch.to_text(key).fill_null(""))))


def _lots(rates: np.ndarray) -> np.ndarray:
    return np.ceil(rates * _LOTS).astype(np.int64)


def _rates(counts: np.ndarray, budget: int) -> np.ndarray:
    """The chance of each group's and part's traces to be drawn. All but the tail share one."""
    sizes = np.stack([counts[:, :TAIL].sum(axis=1), counts[:, TAIL]], axis=1)
    most = max(_equal_share(sizes, budget), FEWEST_DRAWN)
    return np.minimum(1, most / np.maximum(sizes, 1))[:, [0, 0, 1]]


def _step_rates(counts: np.ndarray, spans: np.ndarray, with_middle: bool, budget: int) -> np.ndarray:
    wanted = np.array([True, with_middle, True])
    by_spans = _equal_share(spans * wanted, budget) / np.maximum(spans, 1)
    return np.minimum(1, np.maximum(by_spans, FEWEST_WITH_STEPS / np.maximum(counts, 1))) * wanted


def _equal_share(sizes: np.ndarray, budget: int) -> float:
    """The limit on each size under which they add up to the budget."""
    ordered = np.sort(sizes.ravel())
    shares = (budget - np.cumsum(ordered) + ordered) / np.arange(len(ordered), 0, -1)
    return float(next(iter(shares[shares < ordered]), ordered.max(initial=0)))

"""How many traces are at or above each of a fine grid of round values. Every count is exact."""

import math
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import ibis
import numpy as np
import pandas as pd

from traceeval.analyses.metrics import Columns
from traceeval.analyses.population import Population
from traceeval.clickhouse import functions as ch
from traceeval.clickhouse.sql import MONEY

# Round numbers at most 2.5% apart, over all that 64 bits hold.
_STEPS = (*range(100, 200, 2), *range(200, 500, 5), *range(500, 1000, 10))
GRID = sorted({0, *(min(step * 10**power // 100, 9 * 10**18) for power in range(19) for step in _STEPS)})
FRACTIONS = 10**6  # a float, such as a score, is counted in millionths


def histogram(
    population: Population, by: Columns, metric: str, cuts: Iterable[Decimal] = (), **sums: Any
) -> pd.DataFrame:
    """A row per group and occupied bin, from the highest bin down. Traces with no value are left out.

    `edge` is the bin's lower end and `least` its lowest value, both times `scale`. `cuts` are further edges.
    """
    value = population.metric(metric)
    units, scale = ch.not_null(value), 1
    if value.type().is_floating():
        units, scale = ch.to_integer(ibis.least(units * FRACTIONS, 9e18).round()), FRACTIONS
    elif value.type().is_decimal():
        scale = 10**MONEY.scale
        capped = units if population.narrow_money else ibis.least(units, ch.money(Decimal(GRID[-1]) / scale))
        units = ch.money_units(capped)
    edges = sorted({*GRID, *(min(math.ceil(cut * scale), GRID[-1]) for cut in cuts)})
    edge = ch.round_down(units, ch.constants(edges, "int64"))
    totals = {"n": population.rows.count(), "least": units.min(), **sums}
    if population.weighted:
        weight = population.weight
        totals |= {"weight": weight.sum(), "squares": (weight * weight).sum()}
    found = population.aggregate(by, totals, edge=value.notnull().ifelse(edge, -1))
    if not population.weighted:
        found = found.assign(weight=found.n, squares=found.n)
    found = found[found.edge >= 0].sort_values("edge", ascending=False)
    return found.assign(scale=np.int64(scale))

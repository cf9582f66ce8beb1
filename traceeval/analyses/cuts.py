"""Each group's own quantiles as values in a second query, with no join."""

from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from functools import cache

import ibis.expr.types as ir
import numpy as np
import pandas as pd

from traceeval.analyses.metrics import Columns, as_list
from traceeval.analyses.population import Population
from traceeval.analyses.quantiles import Number
from traceeval.analyses.tables import keys_of
from traceeval.clickhouse import agg, fn, sql


class Cuts:
    def __init__(
        self, population: Population, by: Columns, metrics: Sequence[str], levels: Sequence[Fraction]
    ) -> None:
        self.population = population
        self.by = as_list(by)
        self.keys = list(population.groups(by).values())
        name = {"name": _name([agg("any", key) for key in self.keys])} if self.keys else {}
        self.groups = population.distributions(by, metrics, sorted(set(levels)), name)
        self.notes = population.notes(self.groups)

    def values(self, metric: str, level: Fraction) -> list[Number | None]:
        return [group.metrics[metric].quantiles[level].value for group in self.groups]

    def of_trace(self, metric: str, level: Fraction) -> ir.Value:
        """The quantile of each trace's group. A group with none has no value to compare with it."""
        measured = self.population.metric(metric)
        form = "Array(Decimal(38, 12))" if measured.type().is_decimal() else "Array(Int64)"
        written = [f"{Decimal(value or 0):f}" for value in self.values(metric, level)]
        cuts = fn("CAST", f"[{','.join(written)}]", form, type=f"array<{measured.type()}>")
        names = [group.extras.get("name", 0) for group in self.groups] or [0]
        places = [f"CAST('{each}', 'Array(UInt64)')" for each in (names, list(range(1, len(names) + 1)))]
        place = (
            fn("transform", _name(self.keys), *(sql(each, "array<uint64>") for each in places), 0)
            if self.keys
            else 1
        )
        return fn("arrayElement", cuts, place, type=measured.type())

    def aggregate(
        self, totals: Mapping[str, ir.Scalar], **tests: ir.BooleanValue
    ) -> Callable[..., pd.DataFrame]:
        """A function from names of tests to the totals of the traces that pass, in the order of `groups`."""
        passed = {f"is {name}": fn("ifNull", test, False) for name, test in tests.items()}
        found = self.population.aggregate(self.by, totals, **passed)
        order = {tuple(group.keys.values()): place for place, group in enumerate(self.groups)}
        places = np.array([order[key] for key in keys_of(found, self.by)], dtype=int)
        sums = np.nan_to_num(found[list(totals)].to_numpy(float))

        @cache
        def passing(*names: str) -> pd.DataFrame:
            chosen = found[[f"is {name}" for name in names]].to_numpy(bool).all(axis=1)
            added = np.zeros((len(order), len(totals)))
            np.add.at(added, places[chosen], sums[chosen])
            return pd.DataFrame(added, columns=list(totals))

        return passing


def _name(keys: Sequence[ir.Value]) -> ir.IntegerValue:
    """A number that stands for a group."""
    parts = (part for key in keys for part in (key.isnull(), fn("ifNull", fn("toString", key), "")))
    return fn("cityHash64", *parts, type="uint64")

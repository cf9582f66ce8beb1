"""Each group's own quantiles as values in a second query."""

from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from functools import cache

import ibis.expr.types as ir
import numpy as np
import pandas as pd

from traceeval.analyses.metrics import Columns, as_list
from traceeval.analyses.population import Population
from traceeval.analyses.quantiles import Number
from traceeval.clickhouse import functions as ch
from traceeval.display.results import keys_of


class Cuts:
    def __init__(
        self, population: Population, by: Columns, metrics: Sequence[str], levels: Sequence[Fraction]
    ) -> None:
        self.population = population
        self.by = as_list(by)
        self.keys = list(population.groups(by).values())
        name = {"name": _name([key.arbitrary() for key in self.keys])} if self.keys else {}
        self.groups = population.distributions(by, metrics, sorted(set(levels)), name)
        self.notes = population.notes(self.groups)

    def values(self, metric: str, level: Fraction) -> list[Number | None]:
        return [group.metrics[metric].quantiles[level].value for group in self.groups]

    def of_trace(self, metric: str, level: Fraction) -> ir.Value:
        """The quantile of each trace's group. A group with none has no value to compare with it."""
        measured = self.population.metric(metric)
        cuts = {
            group.extras.get("name"): value or 0
            for group, value in zip(self.groups, self.values(metric, level), strict=True)
        }
        place = (
            ch.lookup(_name(self.keys), {name: n for n, name in enumerate(cuts, 1)}, 0) if self.keys else 1
        )
        return ch.element(ch.constants(cuts.values(), measured.type()), place)

    def aggregate(
        self, totals: Mapping[str, ir.Scalar], **tests: ir.BooleanValue
    ) -> Callable[..., pd.DataFrame]:
        """A function from names of tests to the totals of the traces that pass, in the order of `groups`."""
        passed = {f"is {name}": test.fill_null(False) for name, test in tests.items()}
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
    parts = (part for key in keys for part in (key.isnull(), ch.to_text(key).fill_null("")))
    return ch.hash64(*parts)

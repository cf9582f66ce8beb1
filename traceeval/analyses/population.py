"""The traces that one question is about."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, TypeAlias

import ibis.expr.types as ir
import pandas as pd
import pyarrow as pa
from ibis import Deferred

from traceeval.analyses import metrics, quantiles
from traceeval.analyses.filters import Where, parse_where
from traceeval.analyses.metrics import COST, KNOWN_PARTS
from traceeval.clickhouse.engine import engine_of, moved
from traceeval.common.wording import listed
from traceeval.errors import TraceevalError
from traceeval.snapshots.data import SnapshotData

Filter: TypeAlias = (
    Mapping[str, Any] | Where | Deferred | ir.BooleanValue | Callable[[ir.Table], ir.BooleanValue] | None
)


@dataclass(frozen=True)
class Population:
    snapshot: SnapshotData
    rows: ir.Table
    """The chosen rows of the snapshot, with its detail columns."""
    cost_states: Collection[str] = KNOWN_PARTS
    weighted: bool = False

    @classmethod
    def of(
        cls,
        snapshot: SnapshotData,
        where: Filter = None,
        all_traces: bool = False,
        cost_states: Sequence[str] = KNOWN_PARTS,
        weighted: bool = True,
    ) -> "Population":
        rows = snapshot.rows
        if not all_traces:
            rows = rows.filter(rows.completed, ~rows.synthetic_traffic.fill_null(False))
        return cls(
            snapshot, rows, metrics.as_list(cost_states), weighted and snapshot.facts.weighted
        ).narrowed(where)

    def metric(self, name: str) -> ir.NumericValue:
        return metrics.metric(self.rows, name, self.cost_states)

    def groups(self, by: metrics.Columns) -> dict[str, ir.Value]:
        return {name: metrics.grouping(self.rows, name) for name in metrics.as_list(by)}

    @property
    def weight(self) -> ir.NumericValue:
        """How many traces each row stands for, if the figures are weighted."""
        return self.rows.sample_weight.fill_null(1.0)

    @property
    def total_weight(self) -> ir.NumericScalar:
        return self.weight.sum() if self.weighted else self.rows.count()

    @property
    def narrow_money(self) -> bool:
        return self.snapshot.facts.largest_cost_usd < quantiles.NARROW_MONEY_LIMIT

    @property
    def mixing(self) -> dict[str, ir.Scalar]:
        """The aggregate `environments`, where a group may have several."""
        if self.snapshot.facts.environments < 2:
            return {}
        return {"environments": self.rows.environment.fill_null("").collect(distinct=True)}

    def aggregate(
        self, by: metrics.Columns, totals: Mapping[str, ir.Scalar], **keys: ir.Value
    ) -> pd.DataFrame:
        """A row per group, in no order. `keys` are further values to group by."""
        named = self.groups(by)
        found = aggregated(self.rows, [*named.values(), *keys.values()], totals.values())
        return found.rename_columns([*named, *keys, *totals]).to_pandas(integer_object_nulls=True)

    def narrowed(self, where: Filter) -> "Population":
        """The traces that also pass a filter: a contract's `where` rules, or an ibis test on the roots."""
        if where is None:
            return self
        if isinstance(where, Mapping):
            try:
                where = parse_where(where, self.snapshot.labels)
            except ValueError as error:
                raise TraceevalError(f"The filter: {error}") from None
        if isinstance(where, Where):
            test = where.test(self.rows, self.cost_states)
        elif isinstance(where, ir.Expr):
            if (test := moved(where, self.snapshot.roots, self.rows)) is None:
                raise TraceevalError(
                    "The filter is on another table. Write it with ibis's `_`, as in _.outcome."
                )
        elif isinstance(where, Deferred) or callable(where):
            (test,) = self.rows.bind(where)
        else:
            raise TraceevalError(
                "A filter is a dict of contract rules, or an ibis test such as _.outcome == 'success'."
            )
        return replace(self, rows=self.rows.filter(test))

    def distributions(
        self,
        by: metrics.Columns,
        names: Sequence[str],
        levels: Sequence[Fraction],
        extras: Mapping[str, ir.Scalar] | None = None,
    ) -> list[quantiles.Group]:
        """Quantiles per group. The groups' extras gain `n_partial`, and `environments` where they may mix."""
        facts = self.snapshot.facts
        extras = {**(extras or {}), **self.mixing}
        if COST in names and (facts.partial_costs or set(self.cost_states) < set(KNOWN_PARTS)):
            extras["n_partial"] = self.rows.count(where=metrics.is_partial(self.rows, self.cost_states))
        return quantiles.distributions(
            self.rows,
            self.groups(by),
            {name: self.metric(name) for name in names},
            levels,
            weight=self.weight if self.weighted else None,
            extras=extras,
            narrow_money=self.narrow_money,
        )

    def notes(
        self, groups: Sequence[quantiles.Group] = (), environments: Iterable[Sequence[str]] = ()
    ) -> list[str]:
        """What a reader must know about these numbers."""
        notes = list(self.snapshot.notes)
        seen = [*environments, *(group.extras.get("environments", ()) for group in groups)]
        mixed = {name for names in seen if len(names) > 1 for name in names}
        if mixed:
            names = listed(sorted(name or "none" for name in mixed))
            notes.append(f"These figures mix environments: {names}. Filter or group by environment.")
        if self.weighted:
            notes.append("The store is sampled: figures are weighted estimates, and n counts stored traces.")
        elif self.snapshot.facts.weighted:
            notes.append("The store is sampled, and its weights are not used here: tails will be too high.")
        return notes


def aggregated(rows: ir.Table, keys: Iterable[ir.Value], totals: Iterable[ir.Scalar]) -> pa.Table:
    """The columns are numbered, as in SQL an alias such as `scenario` would hide the column of that name."""
    query = rows.aggregate(
        [total.name(f"total{n}") for n, total in enumerate(totals)],
        by=[key.name(f"key{n}") for n, key in enumerate(keys)],
    )
    engine = engine_of(rows)
    return engine.arrow(engine.to_sql(query))

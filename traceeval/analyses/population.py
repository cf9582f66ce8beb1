"""The traces that one question is about."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, ClassVar, Self, TypeAlias

import ibis.expr.types as ir
import pandas as pd
import pyarrow as pa

from traceeval.analyses import metrics, quantiles, scope
from traceeval.analyses.filters import Rule, Where, parse_where
from traceeval.analyses.grouping import By, Expression, Key, bound, grouping, parse_by, unclashing
from traceeval.analyses.metrics import COST, KNOWN_PARTS
from traceeval.clickhouse.engine import engine_of
from traceeval.common.wording import listed
from traceeval.errors import TraceevalError
from traceeval.snapshots.data import SnapshotData
from traceeval.snapshots.facts import SYNTHETIC, UNFINISHED, tallies

Filter: TypeAlias = Mapping[str, Any] | Where | Expression | None


@dataclass(frozen=True)
class Population:
    snapshot: SnapshotData
    rows: ir.Table
    """The chosen rows of the snapshot, with its detail columns."""
    cost_states: Collection[str] = KNOWN_PARTS
    weighted: bool = False
    passing: ir.Table | None = None
    """The traces that pass the filters, of every kind. None where a funnel tells what was left out."""
    left_out: Sequence[str] = ()
    """The kinds of trace that do not count."""
    filters: tuple[str, ...] = ()
    rules: tuple[Rule, ...] = ()
    keys: Mapping[str, Key] = field(default_factory=dict)

    unit: ClassVar[str] = "trace"

    @classmethod
    def of(
        cls,
        snapshot: SnapshotData,
        where: Filter = None,
        all_traces: bool = False,
        cost_states: Sequence[str] = KNOWN_PARTS,
        weighted: bool = True,
        *,
        leave_out: Sequence[str] = (UNFINISHED, SYNTHETIC),
    ) -> "Population":
        rows = snapshot.rows
        tests = {UNFINISHED: rows.completed, SYNTHETIC: ~rows.synthetic_traffic.fill_null(False)}
        kinds = () if all_traces else leave_out
        counted = rows.filter(*(tests[kind] for kind in kinds)) if kinds else rows
        weighted = weighted and snapshot.facts.weighted
        return cls(snapshot, counted, metrics.as_list(cost_states), weighted, rows, kinds).narrowed(where)

    def metric(self, name: str) -> ir.NumericValue:
        return metrics.metric(self.rows, name, self.cost_states)

    def grouped(self, by: By) -> tuple[Self, list[str]]:
        """The same traces, on which `by` can be given as these names."""
        keys = unclashing(parse_by(by, self.snapshot.roots))
        return replace(self, keys={**self.keys, **keys}), list(keys)

    def groups(self, by: metrics.Columns) -> dict[str, ir.Value]:
        return {
            name: self.keys[name].value(self.rows) if name in self.keys else grouping(self.rows, name)
            for name in metrics.as_list(by)
        }

    def place(self, keys: Mapping[str, Any]) -> list[tuple[bool, Any]]:
        """Sorts groups by their keys, with NULL last."""
        orders = {name: key.order for name, key in self.keys.items() if key.order}
        return [
            (key is None, orders[name].index(key) if key and name in orders else key)
            for name, key in keys.items()
        ]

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

    @property
    def has_partial_costs(self) -> bool:
        return self.snapshot.facts.partial_costs or set(self.cost_states) < set(KNOWN_PARTS)

    def aggregate(
        self, by: metrics.Columns, totals: Mapping[str, ir.Scalar], **keys: ir.Value
    ) -> pd.DataFrame:
        """A row per group, in no order. `keys` are further values to group by."""
        named = self.groups(by)
        found = aggregated(self.rows, [*named.values(), *keys.values()], totals.values())
        return found.rename_columns([*named, *keys, *totals]).to_pandas(integer_object_nulls=True)

    def narrowed(self, where: Filter, text: str | None = None) -> Self:
        """The traces that also pass a filter: a contract's `where` rules, or an ibis test on the roots."""
        if where is None:
            return self
        if isinstance(where, Mapping):
            try:
                where = parse_where(where, self.snapshot.label_types)
            except ValueError as error:
                raise TraceevalError(f"The filter: {error}") from None

        def passing(rows: ir.Table) -> ir.Table:
            if isinstance(where, Where):
                return rows.filter(where.test(rows, self.cost_states))
            return rows.filter(as_test(bound(where, self.snapshot.roots, rows)))

        text = text or (scope.rules_text(where) if isinstance(where, Where) else scope.test_text(where))
        return replace(
            self,
            rows=passing(self.rows),
            passing=None if self.passing is None else passing(self.passing),
            filters=(*self.filters, text) if text else self.filters,
            rules=(*self.rules, *where.all_rules()) if isinstance(where, Where) else self.rules,
        )

    @property
    def condition(self) -> str:
        """The filter, as a title names it."""
        return f" where {' and '.join(self.filters)}" if self.filters else ""

    def distributions(
        self,
        by: metrics.Columns,
        names: Sequence[str],
        levels: Sequence[Fraction],
        extras: Mapping[str, ir.Scalar] | None = None,
    ) -> list[quantiles.Group]:
        """Quantiles per group. The groups' extras gain `n_partial`, and `environments` where they may mix."""
        extras = {**(extras or {}), **self.mixing}
        if COST in names and self.has_partial_costs:
            extras["n_partial"] = self.rows.count(where=metrics.is_partial(self.rows, self.cost_states))
        groups = quantiles.distributions(
            self.rows,
            self.groups(by),
            {name: self.metric(name) for name in names},
            levels,
            weight=self.weight if self.weighted else None,
            extras=extras,
            narrow_money=self.narrow_money,
        )
        return sorted(groups, key=lambda group: self.place(group.keys))

    def notes(
        self, groups: Sequence[quantiles.Group] = (), environments: Iterable[Sequence[str]] = ()
    ) -> list[str]:
        """What a reader must know about these numbers."""
        notes = [*self.left_out_notes, *self.snapshot.notes]
        seen = [*environments, *(group.extras.get("environments", ()) for group in groups)]
        mixed = {name for names in seen if len(names) > 1 for name in names}
        if mixed:
            names = listed(sorted(name or "(not set)" for name in mixed))
            notes.append(f"These figures mix environments: {names}. Filter or group by environment.")
        if self.weighted:
            notes.append("The store is sampled: figures are weighted estimates, and n counts stored traces.")
        elif self.snapshot.facts.weighted:
            notes.append("The store is sampled, and its weights are not used here: tails will be too high.")
        if self.passing is None:
            return notes
        if len(parts := [part for part in KNOWN_PARTS if part in self.cost_states]) == 1:
            notes.append(f"Only {parts[0]} cost is counted.")
        has_costs = not groups or any(name.endswith("_usd") for name in groups[0].metrics)
        return notes + scope.assumptions(self.snapshot, "scenario" in self.keys, has_costs)

    @cached_property
    def left_out_notes(self) -> list[str]:
        """How many traces and dollars do not count and why, and the listed values that nothing has."""
        if self.passing is None:
            return []
        rows, facts = self.snapshot.rows, self.snapshot.facts
        whole = facts.tallies if self.weighted == facts.weighted else tallies(rows, False, facts.stray_costs)
        chosen = tallies(self.passing, self.weighted, facts.stray_costs) if self.filters else whole
        misses = self._misses(rule for rule in self.rules if rule.operator == "in" and len(rule.value) > 1)
        return [*(misses if chosen else []), *scope.left_out_note(whole, chosen, self.left_out)]

    def why_empty(self) -> list[str]:
        """The notes of a result with no rows. A scenario that does not exist is an error."""
        if not self.snapshot.facts.tallies:
            return list(self.snapshot.notes) or ["No trace passes the filters."]
        if unknown := self._misses(rule for rule in self.rules if rule.column == "scenario"):
            raise TraceevalError(unknown[0])
        return [*self.notes(), *self._misses(self.rules), f"No {self.unit} passes the filters."]

    def _misses(self, rules: Iterable[Rule]) -> list[str]:
        return scope.misses(self.snapshot.rows, rules, self.snapshot.window)


def as_test(value: ir.Value) -> ir.BooleanValue:
    if not value.type().is_boolean():
        raise TraceevalError("A filter is a dict of rules, or an ibis test such as _.outcome == 'success'.")
    return value


def aggregated(rows: ir.Table, keys: Iterable[ir.Value], totals: Iterable[ir.Scalar]) -> pa.Table:
    """The columns are numbered, as in SQL an alias such as `scenario` would hide the column of that name."""
    query = rows.aggregate(
        [total.name(f"total{n}") for n, total in enumerate(totals)],
        by=[key.name(f"key{n}") for n, key in enumerate(keys)],
    )
    engine = engine_of(rows)
    return engine.arrow(engine.to_sql(query))

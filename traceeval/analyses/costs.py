"""Where the money goes: by group, model and accounting state."""

from decimal import Decimal
from functools import cached_property
from typing import TYPE_CHECKING, Any

import ibis.expr.operations as ops
import ibis.expr.types as ir
import pandas as pd

from traceeval.analyses import metrics
from traceeval.analyses.metrics import COST, KNOWN_PARTS, Columns
from traceeval.analyses.population import Population
from traceeval.analyses.tables import Answer, keys_of, ratio
from traceeval.clickhouse import agg, arrays, cast, collect, const, fn, struct, when
from traceeval.clickhouse.layers import project

if TYPE_CHECKING:
    from traceeval.charts import Chart

UNATTRIBUTED = "(not attributed to calls)"
ZERO = Decimal(0)
TINY = Decimal("1e-12")


class Costs(Answer):
    """One row per group, the largest spend first. Amounts are exact decimals."""

    def __init__(self, population: Population, by: Columns) -> None:
        rows, cost = population.rows, population.metric(COST)
        self.parts = [part for part in KNOWN_PARTS if part in population.cost_states]
        retried = _retry_cost(population)
        totals = {
            "traces": agg("count", type="int64"),
            "n": agg("count", cost, type="int64"),
            "n_partial": _count(metrics.is_partial(rows, population.cost_states)),
            "n_retry_unknown": _count(cost.notnull() & retried.isnull()),
            "known_weight": agg("sum", population.weight, where=cost.notnull()),
            **{f"{part}_usd": _spend(population, rows[f"{part}_cost_usd"]) for part in self.parts},
            "retry_usd": _spend(population, retried),
            "top_usd": _costliest_percent(population),
        }
        found = population.aggregate(by, totals | population.mixing)
        found = found[found.traces > 0]
        known = {name: [_money(value) for value in found[name]] for name in totals if name.endswith("_usd")}
        spend = [
            sum(part or ZERO for part in parts) if n else None
            for n, *parts in zip(found.n, *(known[f"{part}_usd"] for part in self.parts), strict=True)
        ]
        table = found[[*metrics.as_list(by), "n", "n_partial"]].assign(
            n_unknown=found.traces - found.n,
            spend_usd=pd.Series(spend, found.index, object),
            share=ratio(spend, sum(filter(None, spend))),
            mean_usd=ratio(spend, found.known_weight),
            top_1pct_share=ratio(known["top_usd"], spend),
            retry_share=ratio(known["retry_usd"], spend),
            **{f"{part}_usd": pd.Series(known[f"{part}_usd"], found.index, object) for part in self.parts},
        )
        notes = [
            _unknown_note(table.n_partial.sum(), table.n_unknown.sum()),
            *[f"Traces whose retry cost is not known: {n:,}." for n in [found.n_retry_unknown.sum()] if n],
            *population.notes(environments=found.get("environments", ())),
        ]
        table = table.sort_values(metrics.as_list(by)).sort_values("share", ascending=False, kind="stable")
        super().__init__("Spend", population, by, table, notes)

    def by_model(self) -> Answer:
        """Each group's spend by the model that was called. Its total is the group's."""
        return self._split("model")

    def by_state(self) -> Answer:
        """Each group's spend by the accounting state of its calls. Its total is the group's."""
        return self._split("state")

    def chart(self) -> "Chart":
        from traceeval.charts.costs import costs_chart

        return costs_chart(self)

    def _split(self, column: str) -> Answer:
        sums: dict[tuple[Any, ...], dict[str | None, list[Any]]] = {}
        attributed: dict[tuple[Any, ...], Decimal] = {}
        for key, call in zip(keys_of(self._calls, self.by), self._calls.to_dict("records"), strict=True):
            line = sums.setdefault(key, {}).setdefault(call[f"call_{column}"] or None, [0, 0, None])
            line[0] += call["calls"]
            line[1] += call["calls"] * (call["call_state"] == "unknown")
            if (spent := _money(call["spend"])) is not None:
                line[2] = (line[2] or ZERO) + spent
                place = (*key, "billed" if call["call_billed"] else "estimated")
                attributed[place] = attributed.get(place, ZERO) + spent

        lines = []
        for key, group in zip(keys_of(self.rows, self.by), self.rows.to_dict("records"), strict=True):
            own = sums.get(key, {})
            for part in self.parts:
                whole = group[f"{part}_usd"] or ZERO
                rest = whole - attributed.get((*key, part), ZERO)
                # Weighted sums are floats, whose rounding is no spend.
                if rest > (whole * Decimal("1e-9") + 100 * TINY if self.population.weighted else 0):
                    name = UNATTRIBUTED if column == "model" else f"{part} {UNATTRIBUTED}"
                    own[name] = [0, 0, own.get(name, [ZERO])[-1] + rest]
            ordered = sorted(own.items(), key=lambda item: (-(item[1][2] or 0), str(item[0])))
            lines += [[*key, name, *line, group["spend_usd"]] for name, line in ordered]
        column = f"call_{column}" if column in self.by else column
        table = pd.DataFrame(
            lines, columns=[*self.by, column, "calls", "calls_unknown", "spend_usd", "share"]
        )
        table["share"] = ratio(table.spend_usd, table.share)
        split = Answer("Spend", self.population, [*self.by, column], table, [])
        split.notes = list(self.notes)
        return split

    @cached_property
    def _calls(self) -> pd.DataFrame:
        """Counted calls by group, model and state, with the spend that they account for."""
        population, rows = self.population, self.population.rows
        fields = {name: arrays.field(rows.calls, name) for name in ("model", "state", "cost_usd", "billed")}

        def fits(part: str) -> ir.BooleanValue:
            # A total on the root replaces its calls' amounts, which explain it only if they stay within it.
            total = _sum_of_calls(rows, lambda billed: billed == (part == "billed"), "billed")
            return (
                fn("ifNull", total <= rows[f"{part}_cost_usd"], False) if part in self.parts else const(False)
            )

        zipped: ir.ArrayValue = arrays.zipped(**fields)
        keys = {f"key{n}": value for n, value in enumerate(population.groups(self.by).values())}
        calls = project(
            rows,
            **keys,
            **{part: fits(part) for part in KNOWN_PARTS},
            weight=population.weight,
            call=fn("arrayJoin", zipped, type=zipped.type().value_type),
        )
        counted = when(when(calls.call.billed, calls.billed, calls.estimated), calls.call.cost_usd, None)
        groups = {name: calls[name] for name in keys}
        groups |= {f"call_{name}": calls.call[name] for name in ("model", "state", "billed")}
        totals = {"calls": agg("count", type="int64"), "spend": _spend(population, counted, calls.weight)}
        query = ops.Aggregate(
            calls.op(), *({k: v.op() for k, v in each.items()} for each in (groups, totals))
        )
        engine = population.snapshot.engine
        found = engine.arrow(engine.to_sql(query.to_expr()))
        names = [*self.by, "call_model", "call_state", "call_billed", *totals]
        return found.rename_columns(names).to_pandas(integer_object_nulls=True)


def _count(test: ir.BooleanValue) -> ir.IntegerValue:
    return agg("count", type="int64", where=test)


def _money(value: Any) -> Decimal | None:
    if pd.isna(value):
        return None
    return value if isinstance(value, Decimal) else Decimal(f"{value:.12f}")


def _spend(population: Population, amount: ir.Value, weight: ir.Value | None = None) -> ir.Value:
    """NULL when no amount is known."""
    if not population.weighted:
        return agg("sum", amount)
    return agg("sum", cast(amount, "float64") * (population.weight if weight is None else weight))


def _sum_of_calls(rows: ir.Table, chosen: Any, *fields: str) -> ir.Value:
    return arrays.total(
        lambda cost, *values: when(chosen(*values), fn("ifNull", cost, ZERO), ZERO),
        *(arrays.field(rows.calls, name) for name in ("cost_usd", *fields)),
    )


def _retry_cost(population: Population) -> ir.Value:
    """Zero for a trace known to have no retry, and never more than the trace cost."""
    rows, cost = population.rows, population.metric(COST)
    spent = rows.retry_cost_usd
    if not set(KNOWN_PARTS) <= set(population.cost_states):
        wanted = "billed" in population.cost_states
        in_part = _sum_of_calls(rows, lambda retry, billed: retry & (billed == wanted), "retry", "billed")
        spent = when(spent.notnull(), in_part, None)
    return when(
        cost.isnull(), None, spent > cost, cost, spent.isnull() & (rows.retry_count == 0), ZERO, spent
    )


def _costliest_percent(population: Population) -> ir.Value:
    """What the costliest 1% of the traces spend, rounded up to a whole trace."""
    cost = population.metric(COST)
    known = fn("toFloat64", fn("assumeNotNull", cost), type="float64")
    if not population.weighted:
        costs = collect(known, cost.notnull())
        top = fn("intDiv", arrays.size(costs) + 99, 100)
        ordered = fn("arrayPartialReverseSort", top, costs, type=costs.type())
        return fn("arraySum", arrays.head(ordered, top), type="float64")
    ordered = fn("arrayReverseSort", collect(struct(cost=known, weight=population.weight), cost.notnull()))
    weights = arrays.field(ordered, "weight")
    top = fn("ceil", fn("arraySum", weights, type="float64") / 100 - 1e-9)
    return arrays.total(
        lambda cost, weight, reached: cost * fn("greatest", fn("least", weight, top - reached + weight), 0.0),
        *(arrays.field(ordered, "cost"), weights, fn("arrayCumSum", weights)),
    )


def _unknown_note(partial: int, unknown: int) -> str:
    if not partial and not unknown:
        return "Every trace's cost is known."
    return f"Spend is a lower bound. Traces of unknown cost: {unknown:,}; partly known: {partial:,}."

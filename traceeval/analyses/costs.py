"""Where the money goes: by group, model and accounting state."""

from collections.abc import Mapping
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Any

import ibis
import ibis.expr.types as ir
import pandas as pd

from traceeval import charts
from traceeval.analyses import metrics
from traceeval.analyses.metrics import COST, KNOWN_PARTS, Columns
from traceeval.analyses.population import Population, aggregated
from traceeval.analyses.spending import as_money, calls_of, spend, undated, with_stray_money
from traceeval.analyses.tables import Answer, percent, ratio
from traceeval.analyses.what_if import WhatIf
from traceeval.charts import views
from traceeval.charts.theme import BLUE, SKY, Spec
from traceeval.charts.views import Groups, layer, number, word
from traceeval.clickhouse import functions as ch
from traceeval.display.results import keys_of
from traceeval.pricing.table import PriceTable, installed

UNATTRIBUTED = "(not attributed to calls)"
ZERO = Decimal(0)
TINY = Decimal("1e-12")


class Costs(Answer):
    """One row per group, the largest spend first."""

    def __init__(self, population: Population, by: Columns) -> None:
        population = with_stray_money(population)
        rows, cost = population.rows, population.metric(COST)
        self.parts = [part for part in KNOWN_PARTS if part in population.cost_states]
        retried = _retry_cost(population)
        totals = {
            "traces": rows.count(),
            "n": cost.count(),
            "n_partial": rows.count(where=metrics.is_partial(rows, population.cost_states)),
            "n_retry_unknown": rows.count(where=cost.notnull() & retried.isnull()),
            "known_weight": population.weight.sum(where=cost.notnull())
            if population.weighted
            else cost.count(),
            **{f"{part}_usd": spend(population, rows[f"{part}_cost_usd"]) for part in self.parts},
            "retry_usd": spend(population, retried),
            "top_usd": _costliest_percent(population),
        }
        found = population.aggregate(by, totals | population.mixing)
        found = found[found.traces > 0]
        known = {name: [as_money(value) for value in found[name]] for name in totals if name.endswith("_usd")}
        spent = [
            sum(part or ZERO for part in parts) if n else None
            for n, *parts in zip(found.n, *(known[f"{part}_usd"] for part in self.parts), strict=True)
        ]
        table = found[[*metrics.as_list(by), "n", "n_partial"]].assign(
            n_unknown=found.traces - found.n,
            spend_usd=pd.Series(spent, found.index, object),
            share=ratio(spent, sum(filter(None, spent))),
            mean_usd=ratio(spent, found.known_weight),
            top_1pct_share=ratio(known["top_usd"], spent),
            retry_share=ratio(known["retry_usd"], spent),
            **{f"{part}_usd": pd.Series(known[f"{part}_usd"], found.index, object) for part in self.parts},
        )
        notes = [_unknown_note(table.n_partial.sum(), table.n_unknown.sum()), *_own_estimates(population)]
        if retries_unknown := found.n_retry_unknown.sum():
            notes.append(f"Traces whose retry cost is not known: {retries_unknown:,}.")
        notes += population.notes(environments=found.get("environments", ()))
        table = table.sort_values(metrics.as_list(by)).sort_values("share", ascending=False, kind="stable")
        super().__init__("Spend", population, by, table, notes)

    def by_model(self) -> "Split":
        """Each group's spend by the model that was called. Its total is the group's."""
        return self._split("model")

    def by_state(self) -> "Split":
        """Each group's spend by the accounting state of its calls. Its total is the group's."""
        return self._split("state")

    def what_if(
        self,
        models: Mapping[str, str] | None = None,
        pricing: str | Path | PriceTable | None = None,
        cached_share: float | str | None = None,
    ) -> WhatIf:
        """Each group's spend beside what the same tokens would have cost.

        Args:
            models: What replaces what. A name also stands for its dated releases.
            pricing: Another price table, by version or path. It reprices billed calls and estimates alike.
            cached_share: The share of each model call's input that is read from the cache, like 0.6 or "60%".

        Examples:
            >>> list(week.costs(by=None).what_if(cached_share="50%").to_pandas().columns)[:3]
            ['spend_usd', 'what_if_usd', 'change_usd']
        """
        return WhatIf(self, models, pricing, cached_share)

    def chart(self) -> "charts.Chart":
        return _chart(self)

    def _split(self, column: str) -> "Split":
        sums: dict[tuple[Any, ...], dict[str | None, list[Any]]] = {}
        attributed: dict[tuple[Any, ...], Decimal] = {}
        for key, call in zip(keys_of(self._calls, self.by), self._calls.to_dict("records"), strict=True):
            line = sums.setdefault(key, {}).setdefault(call[f"call_{column}"] or None, [0, 0, None])
            line[0] += call["calls"]
            line[1] += call["calls"] if call["call_state"] == "unknown" else 0
            if (spent := as_money(call["spend"])) is not None:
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
        split = Split("Spend", self.population, [*self.by, column], table, [])
        split.notes = list(self.notes)  # also when no call gives it a row
        return split

    @cached_property
    def _calls(self) -> pd.DataFrame:
        """Counted calls by group, model and state, with the spend that they account for."""
        calls, keys = calls_of(self.population, self.by)
        totals = {"calls": calls.count(), "spend": spend(self.population, calls.spent, calls.weight)}
        found = aggregated(
            calls, [calls[name] for name in (*keys, "model", "state", "billed")], totals.values()
        )
        names = [*self.by, "call_model", "call_state", "call_billed", *totals]
        table = found.rename_columns(names).to_pandas(integer_object_nulls=True)
        # A model and its dated releases are one row. One that has a single spelling keeps it.
        plain = table.call_model.map(undated)
        return table.assign(
            call_model=plain.where(table.call_model.groupby(plain).transform("nunique") > 1, table.call_model)
        )


class Split(Answer):
    """One row per group and model or state. `share` is of the group's spend."""

    def chart(self) -> "charts.Chart":
        if self.rows.spend_usd.isna().all():
            return views.nothing(self.title, "No call has a known cost.", self.notes)
        groups = Groups(self.rows, self.by, "spend_usd")
        shown = groups.numbered(self.rows)
        rows = shown[["g", "calls", "calls_unknown"]].assign(
            spend=shown.spend_usd.astype(float).fillna(0),
            label=["not known" if pd.isna(usd) else views.amount(usd, COST) for usd in shown.spend_usd],
        )
        tooltip = views.tips(
            ("name", "Group"), ("label", "Spend"), ("calls", "Calls", ","), ("calls_unknown", "Unknown", ",")
        )
        x = number("spend", "Spend (USD)", axis=views.axis(COST, tickCount=6))
        shared: Spec = {"x": x, "y": views.named_rows(), "tooltip": tooltip}
        layers = [
            layer("bar", {"color": BLUE}, **shared),
            layer("text", views.BESIDE, text=word("label"), **shared),
        ]
        view = views.single(rows, layers, {"step": 28 if len(groups) < 12 else 18}, 480)
        return charts.themed(view, self.title, groups.notes + self.notes, groups.names)


def _own_estimates(population: Population) -> list[str]:
    """Someone who names a table expects its rates, but an instrumentor's estimate stands."""
    snapshot = population.snapshot
    if (
        not (snapshot.prices and snapshot.facts.estimated_costs)
        or snapshot.prices.version == installed().version
    ):
        return []
    calls = snapshot.call_rows
    own = calls.filter(
        calls.state == "estimated", ~calls.needs_price, calls.trace_key.isin(population.rows.trace_key)
    )
    if not (count := snapshot.engine.rows(own.aggregate(calls=own.count()))[0]["calls"]):
        return []
    return [f"Calls that keep their instrumentor's own estimate: {count:,}. A what-if reprices them."]


def _retry_cost(population: Population) -> ir.Value:
    """Zero for a trace known to have no retry, and never more than the trace cost."""
    rows, cost = population.rows, population.metric(COST)
    spent = rows.retry_cost_usd
    if not set(KNOWN_PARTS) <= set(population.cost_states):
        billed = rows.retry_billed_usd.fill_null(ch.money(0))
        spent = spent.notnull().ifelse(billed, None) if "billed" in population.cost_states else spent - billed
    return ibis.cases(
        (cost.isnull(), None),
        (spent > cost, cost),
        (spent.isnull() & (rows.retry_count == 0), ch.money(0)),
        else_=spent,
    )


def _costliest_percent(population: Population) -> ir.Value:
    """What the costliest 1% of the traces spend, rounded up to a whole trace."""
    cost = population.metric(COST)
    known = ch.to_float(ch.not_null(cost))
    if not population.weighted:
        return ch.array_sum(ch.largest(known.collect(where=cost.notnull()), (cost.count() + 99) // 100))
    pairs = ch.struct(cost=known, weight=population.weight).collect(where=cost.notnull())
    ordered = ch.array_reverse(pairs.sort())
    weights = ch.field(ordered, "weight")
    top = ch.not_null((ch.array_sum(weights) / 100 - 1e-9).ceil())
    shares = ch.array_map(
        lambda cost, weight, reached: cost * ibis.greatest(ibis.least(weight, top - reached + weight), 0.0),
        ch.field(ordered, "cost"),
        weights,
        ch.running_sum(weights),
    )
    return ch.array_sum(shares)


def _unknown_note(partial: int, unknown: int) -> str:
    if not partial and not unknown:
        return "Every trace's cost is known."
    return f"Spend is a lower bound. Traces of unknown cost: {unknown:,}; partly known: {partial:,}."


def _chart(costs: Costs) -> "charts.Chart":
    if not costs.rows.n.any():
        return views.nothing(costs.title, "No trace has a known cost.", costs.notes)
    groups = Groups(costs.rows, costs.by, "spend_usd")
    shown = groups.numbered(costs.rows)
    rows = shown[["g", "n", "n_partial", "n_unknown"]].assign(
        spend=shown.spend_usd.astype(float).fillna(0),
        billed=shown.billed_usd.astype(float).fillna(0) if "billed" in costs.parts else 0.0,
        top=shown.top_1pct_share.map(percent),
        retries=shown.retry_share.map(percent),
        label=[
            (f"{views.amount(row.spend_usd, COST)} · {percent(row.share)}" if row.n else "not known")
            + (f" · {row.n_unknown:,} unknown" if row.n and row.n_unknown else "")
            for row in shown[["spend_usd", "share", "n", "n_unknown"]].itertuples()
        ],
    )
    tooltip = views.tips(
        ("name", "Group"),
        ("label", "Spend"),
        ("top", "By the costliest 1%"),
        ("retries", "On retries"),
        ("n", "Traces with a cost", ","),
        ("n_partial", "Partly known", ","),
        ("n_unknown", "Unknown", ","),
    )
    shared: Spec = {"y": views.named_rows(), "tooltip": tooltip}
    x = number("billed", "Spend (USD)", axis=views.axis(COST, tickCount=6))
    layers = [
        *views.keyed(
            ("billed", BLUE, layer("bar", x=x, **shared)),
            ("estimated", SKY, layer("bar", x="billed", x2="spend", **shared)),
        ),
        layer("text", views.BESIDE, x="spend", text=word("label"), **shared),
    ]
    view = views.single(rows, layers, {"step": 28 if len(groups) < 12 else 18}, 480)
    return charts.themed(view, costs.title, groups.notes + costs.notes, groups.names)

"""Spend on another model, price table or cached share, from the same tokens."""

from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path

import ibis
import ibis.expr.types as ir
import pandas as pd

from traceeval import charts
from traceeval.analyses.metrics import COST, KNOWN_PARTS
from traceeval.analyses.population import aggregated
from traceeval.analyses.scope import near_miss
from traceeval.analyses.spending import as_money, calls_of, spend, undated
from traceeval.analyses.tables import Answer, percent, ratio
from traceeval.charts import views
from traceeval.charts.theme import BLUE, GREY, Spec
from traceeval.charts.views import Groups, layer, number, word
from traceeval.clickhouse import functions as ch
from traceeval.clickhouse.steps import Steps, as_it_is
from traceeval.common.wording import counted
from traceeval.common.workspace import HERE
from traceeval.display.results import keys_of
from traceeval.display.units import in_units
from traceeval.errors import TraceevalError
from traceeval.pricing import PriceTable, exploring_prices
from traceeval.rollup.prices import priced

_TOTALS = ("calls_repriced", "calls_kept", "newly_priced", "change", "newly_spent")


class WhatIf(Answer):
    """One row per group of `costs`. `calls_kept` are those in question that could not be priced again."""

    def __init__(
        self,
        costs: Answer,
        models: Mapping[str, str] | None,
        pricing: str | Path | PriceTable | None,
        cached_share: float | str | None,
    ) -> None:
        if not models and pricing is None and cached_share is None:
            raise TraceevalError("Say what is to differ: `models`, `pricing` or `cached_share`.")
        population = costs.population
        snapshot = population.snapshot
        prices = exploring_prices(pricing or snapshot.prices, HERE.contracts)
        if prices is None:
            raise TraceevalError("A what-if needs rates. Name a price table, or leave `pricing` out.")
        share = None if cached_share is None else _parse_share(cached_share)

        calls, keys = calls_of(population, costs.by)
        moves = _moves(calls, models or {}, prices)
        if pricing is None and share is None:
            calls = calls.filter(ch.is_in(_sold_as(calls), moves))
        steps = Steps(snapshot.engine, snapshot.source.settings.scratch)
        with steps.batch():
            calls = priced(steps, steps.run(as_it_is, _changed(calls, moves, share)), prices)
            is_repriced = calls.needs_price & calls.cost_usd.notnull()
            is_new = is_repriced & calls.is_unpriced
            change = calls.cost_usd - calls.spent.fill_null(ch.money(0))
            totals = [
                calls.count(where=is_repriced),
                calls.count(where=~is_repriced),
                calls.count(where=is_new),
                spend(population, is_repriced.ifelse(change, None), calls.weight),
                spend(population, is_new.ifelse(change, None), calls.weight),
            ]
            found = aggregated(calls, [calls[key] for key in keys], totals)
        sums = found.rename_columns([*keys, *_TOTALS]).to_pandas(integer_object_nulls=True)

        differences = [
            *(f"{new} in place of {old}" for old, new in (models or {}).items()),
            *([f"{percent(share)} of input cached"] if share is not None else []),
            *([f"the rates of {prices.version}"] if pricing else []),
        ]
        notes = [
            f"The same tokens at the rates of {prices.version}. Another model may use more or fewer, and "
            "a billed amount may hold a discount that these rates lack.",
            *_gaps(sums),
            *costs.notes,
        ]
        subject = f"Spend with {' and '.join(differences)}"
        super().__init__(subject, population, costs.by, _beside(costs, sums, keys), notes)

    def readable(self) -> pd.DataFrame:
        return self.rows.assign(relative=[percent(change, "+") for change in self.rows.relative])

    def chart(self) -> "charts.Chart":
        return _chart(self)


def _parse_share(given: float | str) -> float:
    text = str(given).strip()
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        share = -1
    if not 0 <= share <= 1:
        raise TraceevalError(f"`cached_share` is {given!r}. Write it like 0.6 or 60%.")
    return share


def _sold_as(calls: ir.Table) -> ir.StringValue:
    return calls.provider + "\t" + calls.model


def _moves(calls: ir.Table, models: Mapping[str, str], prices: PriceTable) -> dict[str, tuple[str, str]]:
    """For each provider and model in use that is to change, the new pair."""
    if not isinstance(models, Mapping) or not all(
        isinstance(name, str) for name in (*models, *models.values())
    ):
        raise TraceevalError('`models` says what replaces what, as in {"gpt-4o": "gpt-4o-mini"}.')
    if not models:
        return {}
    used = aggregated(calls, [calls.provider, calls.model], [calls.count()]).to_pylist()
    moves = {}
    # A dated release that is named on its own comes last, and so wins.
    for old, new in sorted(models.items(), key=lambda pair: len(pair[0])):
        own = [row for row in used if old.lower() in (row["key1"].lower(), undated(row["key1"].lower()))]
        if not own:
            present = sorted({row["key1"] for row in used} - {""})
            raise TraceevalError(f"No call here has the model {near_miss('model', [old], present)}")
        for row in own:
            # Today's provider if it sells the new model, and else its maker.
            sellers = [each for each in (row["key0"], "") if prices.matcher.prices(each, new)]
            if not sellers:
                raise TraceevalError(f"{prices.version} has no rate for {new}. Check it, or add its rates.")
            moves[f"{row['key0']}\t{row['key1']}"] = sellers[0], new
    return moves


def _changed(calls: ir.Table, moves: Mapping[str, tuple[str, str]], cached_share: float | None) -> ir.Table:
    """Only a call whose part in today's spend is known can be priced again."""
    has_tokens = calls.input_tokens.notnull() | calls.output_tokens.notnull()
    # A cache hit is free on any model, and a local model is free until it is replaced.
    is_paid = ch.is_in(calls.state, KNOWN_PARTS) | (
        (calls.state == "local") & ch.is_in(_sold_as(calls), moves)
    )
    changes = {
        name: ch.lookup(_sold_as(calls), {old: new[n] for old, new in moves.items()}, calls[name])
        for n, name in enumerate(("provider", "model"))
    }
    if cached_share is not None:
        most = calls.input_tokens - calls.cache_write_tokens.fill_null(0)
        cached = ibis.least(ch.to_integer((calls.input_tokens * cached_share).round()), most)
        changes["cached_input_tokens"] = calls.is_model_call.ifelse(cached, calls.cached_input_tokens)
    needs_price = has_tokens & ((is_paid & calls.spent.notnull()) | calls.is_unpriced)
    return calls.mutate(needs_price=needs_price, **changes)


def _beside(costs: Answer, sums: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    by_group = dict(zip(keys_of(sums, keys), sums.to_dict("records"), strict=True))
    own = [by_group.get(key, {}) for key in keys_of(costs.rows, costs.by)]
    today = list(costs.rows.spend_usd)
    changes = [as_money(each.get("change")) for each in own]
    then = [
        old if change is None else (old or 0) + change for old, change in zip(today, changes, strict=True)
    ]
    return costs.rows[[*costs.by, "spend_usd"]].assign(
        what_if_usd=pd.Series(then, dtype=object),
        change_usd=pd.Series([change or Decimal(0) for change in changes], dtype=object),
        relative=ratio(then, today) - 1,
        **{name: [each.get(name, 0) for each in own] for name in _TOTALS[:2]},
    )


def _gaps(sums: pd.DataFrame) -> list[str]:
    notes = []
    if kept := sums.calls_kept.sum():
        notes.append(
            f"Kept at today's cost: {counted(kept, 'call')} with no tokens, rate or amount of their own."
        )
    if new := sums.newly_priced.sum():
        added = in_units(float(sums.newly_spent.dropna().sum()), COST)
        notes.append(f"{added} of the change is for {counted(new, 'call')} whose cost today is not known.")
    return notes


def _chart(what_if: WhatIf) -> "charts.Chart":
    if what_if.rows.what_if_usd.isna().all():
        return views.nothing(what_if.title, "No trace has a known cost.", what_if.notes)
    groups = Groups(what_if.rows, what_if.by, "spend_usd", 20)
    shown = groups.numbered(what_if.rows)
    cases = {"today": "spend_usd", "what if": "what_if_usd"}
    rows = pd.concat(
        shown[["g"]].assign(
            case=case,
            spend=shown[column].astype(float).fillna(0),
            label=[views.amount(amount, COST) for amount in shown[column]],
        )
        for case, column in cases.items()
    )
    shared: Spec = {
        "x": number("spend", "Spend (USD)", axis=views.axis(COST, tickCount=6), stack=None),
        "y": views.named_rows(),
        "yOffset": word("case", scale={"domain": list(cases)}),
        "tooltip": views.tips(("name", "Group"), ("case", "Case"), ("label", "Spend")),
    }
    layers = [
        layer("bar", color=views.colours("case", dict(zip(cases, (GREY, BLUE), strict=True))), **shared),
        layer("text", views.BESIDE, text=word("label"), **shared),
    ]
    view = views.single(rows, layers, 40 * len(groups), 480)
    return charts.themed(view, what_if.title, groups.notes + what_if.notes, groups.names)

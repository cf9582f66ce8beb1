"""The money of a population's traces, and the calls that account for it."""

import re
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any

import ibis.expr.types as ir
import pandas as pd

from traceeval.analyses.metrics import KNOWN_PARTS
from traceeval.analyses.population import Population
from traceeval.clickhouse import functions as ch
from traceeval.schema.values import known_sum

_RELEASE_DATE = re.compile(r"[-@]20\d\d-?\d\d-?\d\d$")


def with_stray_money(population: Population) -> Population:
    """Spend includes the calls that start out of their trace's reach, which its own columns leave out."""
    rows = population.rows
    if not population.snapshot.facts.stray_costs:
        return population
    rows = rows.mutate(
        **{
            name: known_sum(rows[name], rows[f"stray_{part}_usd"])
            for part in KNOWN_PARTS
            for name in (f"{part}_cost_usd", f"calls_{part}_usd")
        }
    )
    rows = rows.mutate(cost_usd=known_sum(rows.billed_cost_usd, rows.estimated_cost_usd))
    return replace(population, rows=rows)


def calls_of(population: Population, by: Sequence[str]) -> tuple[ir.Table, list[str]]:
    """The traces' calls, and the names of the columns that hold their groups.

    `spent` is what a call adds to the spend, if that is known. `is_unpriced` marks one that it still lacks.
    """
    rows = population.rows
    parts = [part for part in KNOWN_PARTS if part in population.cost_states]
    keys = {f"group{n}": value for n, value in enumerate(population.groups(by).values())}
    # A total on the root replaces its calls' amounts, which explain it only if they stay within it.
    explained = {f"explains_{part}": rows[f"calls_{part}_usd"] <= rows[f"{part}_cost_usd"] for part in parts}
    traces = rows.select(
        "trace_key", weight=population.weight, lacks_a_cost=rows.cost_state == "unknown", **keys, **explained
    )
    calls = population.snapshot.call_rows.inner_join(traces, "trace_key")
    calls = calls.filter(~calls.is_rest, ~calls.out_of_reach | calls.lacks_a_cost)
    counted = ch.any_of(calls[f"explains_{part}"] & (calls.billed == (part == "billed")) for part in parts)
    is_unpriced = calls.lacks_a_cost & (calls.state == "unknown")
    return calls.mutate(spent=counted.ifelse(calls.cost_usd, None), is_unpriced=is_unpriced), list(keys)


def spend(population: Population, amount: ir.Value, weight: ir.Value | None = None) -> ir.Value:
    """NULL when no amount is known."""
    if not population.weighted:
        return amount.sum()
    return (ch.to_float(amount) * (population.weight if weight is None else weight)).sum()


def as_money(value: Any) -> Decimal | None:
    if pd.isna(value):
        return None
    return value if isinstance(value, Decimal) else Decimal(f"{value:.12f}")


def undated(model: str) -> str:
    """`gpt-4.1` for its release `gpt-4.1-2025-04-14`."""
    return _RELEASE_DATE.sub("", model)

"""The steps of a roll-up, in order. docs/architecture.md follows one trace through them."""

from dataclasses import dataclass

import ibis.expr.types as ir

from traceeval.clickhouse.steps import Steps
from traceeval.pricing import PriceTable
from traceeval.rollup import calls, money, prices, roots, spans, trees, usage
from traceeval.schema.mapping import Mapping
from traceeval.tail_policy.weights import Samplers


@dataclass(frozen=True)
class Rules:
    """A team's part in how its spans are counted."""

    mapping: Mapping
    margin_ns: int
    samplers: Samplers


@dataclass(frozen=True)
class RolledUp:
    spans: ir.Table
    calls: ir.Table
    roots: ir.Table
    extents: ir.Table
    has_foreign_amounts: bool
    """Whether exchange rates had a say in which spans count, so that other rates need every step again."""


def roll_up(steps: Steps, deliveries: ir.Table, rules: Rules, table: PriceTable | None) -> RolledUp:
    """From the source's flat rows to the tables of the traces that start in the current batch."""
    identified = steps.run(spans.identified, deliveries)
    distinct = spans.distinct_spans(steps, identified)
    root_spans, several_roots = spans.root_spans(steps, distinct)
    bounds = steps.run(spans.trace_bounds, identified, root_spans, rules.margin_ns)
    in_reach = trees.with_ancestry(steps, steps.run(spans.spans_in_reach, distinct, bounds))

    totals = steps.run(roots.span_totals, in_reach, rules.mapping)
    names = steps.run(roots.scenarios_by_name, root_spans, rules.mapping)
    facts = steps.run(roots.root_facts, root_spans, names, rules.mapping)
    traces = steps.run(roots.from_spans, bounds, totals, facts, several_roots, rules.samplers)

    call_like = [steps.run(usage.call_spans, in_reach)]
    if steps.count(bounds, spans.has_spans_out_of_reach):
        beyond = trees.with_ancestry(steps, steps.run(spans.spans_in_reach, distinct, bounds, False))
        call_like.append(steps.run(calls.not_yet_counted, steps.run(usage.call_spans, beyond), call_like[0]))
    has_foreign_amounts = any(steps.count(each, usage.is_foreign) for each in call_like)
    if has_foreign_amounts and table:
        call_like = [prices.in_dollars(steps, each, table) for each in call_like]
    call_like = [steps.run(usage.with_usage, each) for each in call_like]

    kept = steps.run(spans.as_kept, in_reach)
    steps.keep_only(kept, bounds, traces, *call_like, *([deliveries] if has_foreign_amounts else []))
    unpriced, *strays = (calls.count_calls(steps, each) for each in call_like)
    if strays:
        unpriced = steps.run(calls.with_strays, unpriced, *strays)
    return RolledUp(kept, *price(steps, unpriced, traces, table), bounds, has_foreign_amounts)


def price(
    steps: Steps, unpriced: ir.Table, traces: ir.Table, table: PriceTable | None
) -> tuple[ir.Table, ir.Table]:
    """The calls and the roots under this price table. It also takes them as kept under another."""
    priced = prices.priced(steps, unpriced, table)
    return priced, steps.run(money.with_calls, traces, steps.run(money.call_totals, priced), priced)

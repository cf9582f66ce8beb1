"""The steps of a roll-up, in order. docs/architecture.md follows one trace through them."""

from dataclasses import dataclass

import ibis.expr.types as ir

from traceeval.clickhouse.steps import Steps
from traceeval.pricing import PriceTable
from traceeval.rollup import calls, prices, roots, spans, trees, usage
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
    counted = trees.with_ancestry(steps, steps.run(spans.spans_in_reach, distinct, bounds))

    totals = steps.run(roots.span_totals, counted)
    facts = steps.run(roots.root_facts, root_spans, rules.mapping)
    traces = steps.run(roots.from_spans, bounds, totals, facts, several_roots, rules.samplers)

    call_spans = steps.run(usage.call_spans, counted)
    has_foreign_amounts = steps.count(call_spans, usage.is_foreign) > 0
    if has_foreign_amounts and table:
        call_spans = prices.in_dollars(steps, call_spans, table)
    call_spans = steps.run(usage.with_usage, call_spans)

    kept = steps.run(spans.as_kept, counted)
    steps.keep_only(kept, bounds, traces, call_spans, *([deliveries] if has_foreign_amounts else []))
    unpriced = calls.count_calls(steps, call_spans)
    return RolledUp(kept, *price(steps, unpriced, traces, table), bounds, has_foreign_amounts)


def price(
    steps: Steps, counted: ir.Table, traces: ir.Table, table: PriceTable | None
) -> tuple[ir.Table, ir.Table]:
    """The calls and the roots under this price table. It also takes them as kept under another."""
    priced = prices.priced(steps, counted, table)
    return priced, steps.run(roots.with_calls, traces, steps.run(roots.call_totals, priced))

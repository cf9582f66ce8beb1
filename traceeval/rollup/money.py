"""What a trace's calls add to its row: tokens, model time, retries and money."""

from decimal import Decimal

import ibis
import ibis.expr.types as ir

from traceeval.clickhouse import functions as ch
from traceeval.clickhouse.relations import looked_up
from traceeval.rollup.roots import covered_ms
from traceeval.schema.columns import COST_STATES, TOKENS
from traceeval.schema.values import FREE_STATES, distinct_names, known_sum, whole_ms

# A root total and its calls may differ by float noise, or by rounding to a hundredth of a cent.
TOTAL_TOLERANCE = Decimal("0.0001")
_COST_FAULTS = ("unexplained_zero", "invalid_cost", "no_exchange_rate")


def call_totals(calls: ir.Table) -> ir.Table:
    """Sums over each trace's calls."""
    calls = calls.filter(~calls.out_of_reach)
    # The answer is from the last call to end. If that has no first token, the trace has none.
    first_token, end = calls.first_token_ns, calls.start_ns + calls.duration_ns.fill_null(0)
    last_end = end.max(where=calls.may_answer)
    streamed = calls.may_answer & first_token.notnull()
    # Of calls that end together, the one that began to answer last.
    order = ch.struct(end=-end, first_token=-ch.not_null(first_token))
    first_token = (end.max(where=streamed) == last_end).ifelse(
        ch.first_by(first_token, order, streamed), None
    )
    timed = calls.duration_ns.notnull()
    state_order = ch.lookup(calls.state, {state: place for place, state in enumerate(COST_STATES)}, 99)
    return calls.group_by("trace_key").aggregate(
        **{name: calls[name].sum() for name in TOKENS if name != "cache_write_tokens"},
        first_token_ns=first_token,
        models=calls.model.collect(where=~calls.is_rest),
        pricing_versions=calls.pricing_version.collect(where=ch.filled(calls.pricing_version)),
        calls_made=calls.count(where=calls.is_model_call),
        seen_retries=ibis.greatest(calls.retries, ch.to_integer(calls.retry)).sum(),
        fell_back=calls.fallback.any(),
        model_latency_ms=covered_ms(calls, timed),
        retry_latency_ms=covered_ms(calls, timed & calls.retry),
        max_model_call_ms=whole_ms(calls.duration_ns.max()),
        first_state=state_order.min(),
        calls_billed_usd=calls.cost_usd.sum(where=calls.billed),
        calls_estimated_usd=calls.cost_usd.sum(where=~calls.billed),
        retry_cost_usd=calls.cost_usd.sum(where=calls.retry),
        retry_billed_usd=calls.cost_usd.sum(where=calls.retry & calls.billed),
        no_billing_id=(
            calls.is_model_call & ~calls.has_billing_id & ch.is_in(calls.state, COST_STATES[:3])
        ).any(),
        **{name: (calls.cost_fault == name).any() for name in _COST_FAULTS},
    )


def with_calls(traces: ir.Table, totals: ir.Table, calls: ir.Table) -> ir.Table:
    """The roots. `traces` may be roots already, whose columns from other calls are then replaced."""
    strays = calls.filter(calls.out_of_reach)
    strays = strays.group_by("trace_key").aggregate(
        stray_calls=strays.count(),
        stray_billed_usd=strays.cost_usd.sum(where=strays.billed),
        stray_estimated_usd=strays.cost_usd.sum(where=~strays.billed),
    )
    stale = {*totals.columns, *strays.columns} & set(traces.columns) - {"trace_key"}
    rows = looked_up(looked_up(traces.drop(*sorted(stale)), totals, "trace_key"), strays, "trace_key")
    waited = rows.first_token_ns - rows.trace_start_ns
    model_calls = ch.to_integer(rows.calls_made.fill_null(0))
    # With only a total on the root, the calls were sampled away, not absent.
    is_uncounted = rows.only_root_kept | ((model_calls == 0) & rows.states_total)
    fell_back = rows.stated_fallback.fill_null(False) | rows.fell_back.fill_null(False)
    rows = rows.mutate(
        time_to_first_token_ms=(rows.completed & (waited >= 0)).ifelse(whole_ms(waited), None),
        models=distinct_names(rows.models),
        pricing_versions=distinct_names(rows.pricing_versions),
        model_calls=is_uncounted.ifelse(None, model_calls),
        retry_count=rows.stated_retries.fill_null((model_calls > 0).ifelse(rows.seen_retries, None)),
        used_fallback=((model_calls > 0) | rows.stated_fallback.notnull()).ifelse(fell_back, None),
        no_billing_id=rows.no_billing_id.fill_null(False),
        **{
            name: rows.only_root_kept.ifelse(None, rows[name])
            for name in ("model_latency_ms", "max_model_call_ms", "retry_latency_ms", "retry_cost_usd")
        },
    )
    return _with_money(rows)


def _with_money(rows: ir.Table) -> ir.Table:
    """A trace has the first state that one of its calls has. A total on the root replaces both."""
    first_state = rows.stray_calls.isnull().ifelse(rows.first_state, None).fill_null(0)
    rows = rows.mutate(of_calls=ch.lookup(first_state, dict(enumerate(COST_STATES)), "unknown"))
    stated, stated_state = rows.stated_amount, rows.stated_cost_state
    replaces = ((stated > 0) | ((stated == 0) & stated_state.notnull())).fill_null(False)
    rows = rows.mutate(
        replaces=replaces, cost_state=replaces.ifelse(stated_state.fill_null("billed"), rows.of_calls)
    )

    def part(of_calls: ir.DecimalValue, *states: str) -> ir.DecimalValue:
        return ibis.cases((~rows.replaces, of_calls), (ch.is_in(rows.cost_state, states), rows.stated_amount))

    rows = rows.mutate(
        billed_cost_usd=part(rows.calls_billed_usd, "billed", *FREE_STATES),
        estimated_cost_usd=part(rows.calls_estimated_usd, "estimated"),
        **{
            name: rows.replaces.ifelse(None, rows[name])
            for name in ("stray_billed_usd", "stray_estimated_usd")
        },
    )
    known = known_sum(rows.billed_cost_usd, rows.estimated_cost_usd)
    rows = rows.mutate(cost_usd=known, total_cost_usd=(rows.cost_state == "unknown").ifelse(None, known))
    return rows.mutate(**{name: test.fill_null(False) for name, test in _money_faults(rows).items()})


def _money_faults(rows: ir.Table) -> dict[str, ir.BooleanValue]:
    gap = known_sum(rows.calls_billed_usd, rows.calls_estimated_usd) - rows.total_cost_usd
    tolerance, stated = ch.money(TOTAL_TOLERANCE), rows.stated_amount
    return {
        "root_total_disagrees": (gap > tolerance) | ((-gap > tolerance) & (rows.of_calls != "unknown")),
        "unexplained_zero": rows.unexplained_zero | ((stated == 0) & rows.stated_cost_state.isnull()),
        "invalid_cost": rows.invalid_cost | (rows.states_total & stated.isnull()),
        "no_exchange_rate": rows.no_exchange_rate,
    }

"""One row per trace: first what its spans say, then what its calls add."""

from decimal import Decimal

import ibis
import ibis.expr.types as ir

from traceeval.clickhouse import functions as ch
from traceeval.clickhouse.relations import looked_up
from traceeval.schema.columns import COST_STATES, DETAILS, LATENCY, TOKENS, label_column
from traceeval.schema.mapping import OUTCOMES, Mapping, builtin
from traceeval.schema.values import (
    FREE_STATES,
    distinct_names,
    first_filled,
    is_possible,
    known_sum,
    lowered,
    parse_amount,
    parse_cost_state,
    parse_count,
    text_of,
    whole_ms,
)
from traceeval.tail_policy.weights import Samplers

SUMMARY_ROOT_ID = "root"
PART_LATENCIES = {"retrieval": "retrieval_latency_ms", "tool": "tool_latency_ms", "queue": "queue_wait_ms"}
# A root total and its calls may differ by float noise, or by rounding to a hundredth of a cent.
TOTAL_TOLERANCE = Decimal("0.0001")
_NAMED_BY_ROOT = (
    "service",
    "app_version",
    "request_id",
    "scenario",
    "route_class",
    "error_type",
    "quality_signal",
)
_COST_FAULTS = ("unexplained_zero", "invalid_cost", "no_exchange_rate")


def span_totals(spans: ir.Table) -> ir.Table:
    """Sums over each trace's spans."""
    # A failed tool span directly around another is one failure, told twice.
    failed_tools = spans.filter(spans.tool_failed)
    is_innermost = spans.tool_failed & ~spans.span_key.isin(failed_tools.parent_key)
    timed = is_possible(spans.duration_ns)
    return spans.group_by("trace_key").aggregate(
        span_count=spans.count(),
        failed_tool_calls=spans.count(where=is_innermost),
        call_has_input=(spans.has_input & spans.call_like).any(),
        parent_cycle=spans.in_cycle.any(),
        **{
            column: _covered_ms(spans, timed & (spans.kind == kind))
            for kind, column in PART_LATENCIES.items()
        },
    )


def _covered_ms(rows: ir.Table, where: ir.BooleanValue) -> ir.IntegerValue:
    """Time that the rows cover, so that parallel ones are not added up. NULL when there are none."""
    length = ch.covered_length(rows.start_ns, rows.start_ns + ch.not_null(rows.duration_ns), where)
    return (rows.count(where=where) > 0).ifelse(whole_ms(length), None)


def root_facts(roots: ir.Table, mapping: Mapping) -> ir.Table:
    """What each root span says of its trace."""

    def label(name: str) -> ir.StringValue:
        return ch.valid_utf8(text_of(roots, name)).nullif("")

    completed, summary = is_possible(roots.duration_ns), text_of(roots, "summary")
    return roots.select(
        "trace_key",
        **{name: label(name) for name in _NAMED_BY_ROOT},
        **{name: label(name) for name in map(label_column, mapping.labels)},
        root_name=label("name"),
        root_span_id=label("span_id"),
        root_environment=label("environment"),
        secondary_scenarios=_listed(text_of(roots, "secondary_scenarios")),
        completed=completed,
        outcome=completed.ifelse(_outcome(roots, mapping.outcomes), None),
        **{LATENCY: completed.ifelse(whole_ms(roots.duration_ns), None)},
        root_has_input=roots.has_input,
        stated_queue_wait=parse_count(text_of(roots, "queue_wait_ms")),
        stated_retries=parse_count(text_of(roots, "retry_count")),
        states_total=ch.filled(text_of(roots, "trace_cost")),
        stated_amount=parse_amount(text_of(roots, "trace_cost")),
        stated_cost_state=parse_cost_state(text_of(roots, "cost_state")).nullif(""),
        stated_weight=_stated_weight(roots),
        sampled_away=ch.filled(summary),
        only_root_kept=summary == "roots",
    )


def _outcome(roots: ir.Table, spellings: dict[str, str]) -> ir.StringValue:
    known = {name: name for name in OUTCOMES}
    stated, of_workflow = text_of(roots, "outcome"), text_of(roots, "workflow_outcome")
    ended_badly = lowered(text_of(roots, "finish_reason")).re_search(r'(^|")error("|$)')
    workflow_words = known | builtin()["workflow_outcomes"] | spellings
    outcome = ibis.cases(
        (ch.filled(stated), ch.lookup(lowered(stated), known | spellings, stated)),
        (ch.filled(of_workflow), ch.lookup(lowered(of_workflow), workflow_words, of_workflow)),
        (roots.failed | ended_badly, "terminal_error"),
        else_="success",
    )
    return ch.valid_utf8(outcome)


def _listed(text: ir.StringValue) -> ir.ArrayValue:
    """A JSON array, or names with commas between."""
    return distinct_names(text.startswith("[").ifelse(ch.json_as(text, "array<!string>"), text.split(",")))


def _stated_weight(roots: ir.Table) -> ir.FloatingValue:
    """How many traces this one stands for, by its `SampleRate` or its OpenTelemetry rejection threshold."""
    rate = ch.parse_float(text_of(roots, "sample_rate"))
    digits = ch.first_group(roots.trace_state, r"(?:^|,)\s*ot=(?:[^,]*;)?th:([0-9a-f]{1,14})(?:[;,\s]|$)")
    padded = ch.bytes_at(digits + "0" * 14, 1, 14)
    kept = 2**56 - ch.to_integer(ch.little_endian(ch.reversed_bytes(ch.from_hex(padded))))
    return ibis.cases(((rate >= 1) & (rate < 1e18), rate), (ch.filled(digits), 2**56 / kept))


def from_spans(
    bounds: ir.Table, totals: ir.Table, roots: ir.Table, several_roots: ir.Table, samplers: Samplers
) -> ir.Table:
    """The columns that need no calls."""
    rows = looked_up(bounds.inner_join(totals, "trace_key"), roots, "trace_key")

    def said(name: str) -> ir.BooleanValue:
        return rows[name] if name in rows.columns else ibis.null("boolean")

    only_root_kept = rows.only_root_kept.fill_null(False)
    out_of_reach = (rows.first_ns < rows.reach_since) | (rows.last_ns > rows.reach_until)
    # A weight that the trace states is from an earlier sampler, as ours writes none.
    weight, stated_weight = samplers.weight(rows), rows.stated_weight
    columns = {
        "started_at": ch.from_nanoseconds(rows.trace_start_ns),
        "environment": first_filled(
            [rows.root_environment.fill_null(""), ch.valid_utf8(text_of(rows, "any_environment"))]
        ).nullif(""),
        "completed": rows.completed.fill_null(False),
        "queue_wait_ms": rows.stated_queue_wait.fill_null(rows.queue_wait_ms),
        **{name: said(name) for name in ("eval_eligible", "synthetic_traffic", "deleted_user_data")},
        "root_input_available": rows.root_has_input.fill_null(False) | rows.call_has_input,
        "sample_weight": ibis.coalesce(weight * stated_weight, weight, stated_weight),
        "stated_fallback": said("fallback"),
        "states_total": rows.states_total.fill_null(False),
        "sampled_away": rows.sampled_away.fill_null(False),
        "only_root_kept": only_root_kept,
        "no_root": rows.completed.isnull(),
        "several_roots": rows.trace_key.isin(several_roots.trace_key),
        "spans_out_of_reach": out_of_reach,
        "repeated_spans": (rows.deliveries > rows.span_count)
        & ~out_of_reach
        & ~said("has_summary").fill_null(False),
    }
    # A dropped trace of which only the root was summarised did not have one span and no tools.
    for name in ("span_count", "failed_tool_calls", "retrieval_latency_ms", "tool_latency_ms"):
        columns[name] = only_root_kept.ifelse(None, ch.to_integer(rows[name]))
    return rows.mutate(**columns)


def call_totals(calls: ir.Table) -> ir.Table:
    """Sums over each trace's calls."""
    timed = calls.duration_ns.notnull()
    state_order = ch.lookup(calls.state, {state: place for place, state in enumerate(COST_STATES)}, 99)
    return calls.group_by("trace_key").aggregate(
        **{name: calls[name].sum() for name in TOKENS if name != "cache_write_tokens"},
        models=calls.model.collect(),
        pricing_versions=calls.pricing_version.collect(where=ch.filled(calls.pricing_version)),
        made=calls.count(where=calls.is_model_call),
        seen_retries=ibis.greatest(calls.retries, ch.to_integer(calls.retry)).sum(),
        fell_back=calls.fallback.any(),
        model_latency_ms=_covered_ms(calls, timed),
        retry_latency_ms=_covered_ms(calls, timed & calls.retry),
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


def with_calls(traces: ir.Table, totals: ir.Table) -> ir.Table:
    """The roots. `traces` may be roots already, whose columns from other calls are then replaced."""
    stale = [name for name in totals.columns if name in traces.columns and name != "trace_key"]
    rows = looked_up(traces.drop(*stale), totals, "trace_key")
    made = ch.to_integer(rows.made.fill_null(0))
    # With only a total on the root, the calls were sampled away, not absent.
    is_uncounted = rows.only_root_kept | ((made == 0) & rows.states_total)
    fell_back = rows.stated_fallback.fill_null(False) | rows.fell_back.fill_null(False)
    rows = rows.mutate(
        models=distinct_names(rows.models),
        pricing_versions=distinct_names(rows.pricing_versions),
        model_calls=is_uncounted.ifelse(None, made),
        retry_count=rows.stated_retries.fill_null((made > 0).ifelse(rows.seen_retries, None)),
        used_fallback=((made > 0) | rows.stated_fallback.notnull()).ifelse(fell_back, None),
        no_billing_id=rows.no_billing_id.fill_null(False),
        **{
            name: rows.only_root_kept.ifelse(None, rows[name])
            for name in ("model_latency_ms", "max_model_call_ms", "retry_latency_ms", "retry_cost_usd")
        },
    )
    return _with_money(rows)


def _with_money(rows: ir.Table) -> ir.Table:
    """A trace has the first state that one of its calls has. A total on the root replaces both."""
    rows = rows.mutate(
        of_calls=ch.lookup(rows.first_state.fill_null(0), dict(enumerate(COST_STATES)), "unknown")
    )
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


def from_summaries(summaries: ir.Table) -> ir.Table:
    """The roots of a table that has one row per trace. Its repeated rows are the same in every column."""
    rows = summaries.distinct()
    unknown = {name: ch.empty(dtype) for name, dtype in DETAILS.items() if name not in rows.columns}
    return rows.mutate(
        **unknown
        | {
            "trace_key": ch.hash64(rows.trace_id),
            "trace_start_ns": ch.not_null(ch.to_nanoseconds(rows.started_at)),
            "cost_usd": known_sum(rows.billed_cost_usd, rows.estimated_cost_usd),
            "root_span_id": ibis.literal(SUMMARY_ROOT_ID),
        }
    )

"""One row per trace, with what its spans say. `money` adds what its calls say."""

import ibis
import ibis.expr.types as ir

from traceeval.clickhouse import functions as ch
from traceeval.clickhouse.relations import looked_up
from traceeval.schema.columns import DETAILS, LABELS, LATENCY, label_column
from traceeval.schema.mapping import OUTCOMES, Mapping, builtin
from traceeval.schema.scenarios import without_ids
from traceeval.schema.values import (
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
from traceeval.sources.fields import label_columns
from traceeval.tail_policy.weights import Samplers

SUMMARY_ROOT_ID = "root"
PART_LATENCIES = {"retrieval": "retrieval_latency_ms", "tool": "tool_latency_ms", "queue": "queue_wait_ms"}
_NAMED_BY_ROOT = (
    "service",
    "app_version",
    "request_id",
    "route_class",
    "error_type",
    "quality_signal",
)


def span_totals(spans: ir.Table, mapping: Mapping) -> ir.Table:
    """Sums over each trace's spans."""
    # A failed tool span directly around another is one failure, told twice.
    failed_tools = spans.filter(spans.tool_failed)
    is_innermost = spans.tool_failed & ~spans.span_key.isin(failed_tools.parent_key)
    timed = is_possible(spans.duration_ns)
    # A label is the root's, else that of the outermost span that has one, then the earliest.
    order = [(spans.span_key == spans.root_key).fill_null(False).ifelse(0, spans.depth + 1), spans.start_ns]
    labels = {
        name: ch.valid_utf8(ch.first_text(spans[name], order)).nullif("")
        if name in label_columns(spans)
        else ch.empty("string")
        for name in (*LABELS, *map(label_column, mapping.labels))
    }
    return spans.group_by("trace_key").aggregate(
        **labels,
        span_count=spans.count(),
        failed_tool_calls=spans.count(where=is_innermost),
        has_inner_input=(spans.has_input & (spans.call_like | (spans.kind == "workflow"))).any(),
        parent_cycle=spans.in_cycle.any(),
        **{
            column: covered_ms(spans, timed & (spans.kind == kind)) for kind, column in PART_LATENCIES.items()
        },
    )


def covered_ms(rows: ir.Table, where: ir.BooleanValue) -> ir.IntegerValue:
    """Time that the rows cover, so that parallel ones are not added up. NULL when there are none."""
    length = ch.covered_length(rows.start_ns, rows.start_ns + ch.not_null(rows.duration_ns), where)
    return (rows.count(where=where) > 0).ifelse(whole_ms(length), None)


def scenarios_by_name(roots: ir.Table, mapping: Mapping) -> ir.Table:
    """The scenario that each name stands for, where a root states none. Each name is worked out once."""
    names = (
        roots.filter(text_of(roots, "scenario") == "", mapping.scenario_from_name).select("name").distinct()
    )
    return names.mutate(named_scenario=without_ids(ch.valid_utf8(names["name"])).nullif(""))


def root_facts(roots: ir.Table, names: ir.Table, mapping: Mapping) -> ir.Table:
    """What each root span says of its trace."""
    roots = looked_up(roots, names, "name")

    def label(name: str) -> ir.StringValue:
        return ch.valid_utf8(text_of(roots, name)).nullif("")

    completed, summary = is_possible(roots.duration_ns), text_of(roots, "summary")
    return roots.select(
        "trace_key",
        **{name: label(name) for name in _NAMED_BY_ROOT},
        scenario=label("scenario").fill_null(roots.named_scenario),
        scenario_is_name=label("scenario").isnull() & roots.named_scenario.notnull(),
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
        "root_input_available": rows.root_has_input.fill_null(False) | rows.has_inner_input,
        "sample_weight": ibis.coalesce(weight * stated_weight, weight, stated_weight),
        "stated_fallback": said("fallback"),
        "states_total": rows.states_total.fill_null(False),
        "scenario_is_name": rows.scenario_is_name.fill_null(False),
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


def from_summaries(summaries: ir.Table, mapping: Mapping) -> ir.Table:
    """The roots of a table that has one row per trace. Its repeated rows are the same in every column."""
    rows = summaries.distinct()
    is_named = rows.scenario.isnull() & mapping.scenario_from_name
    named = without_ids(is_named.ifelse(rows.root_name, "").fill_null("")).nullif("")
    unknown = {name: ch.empty(dtype) for name, dtype in DETAILS.items() if name not in rows.columns}
    return rows.mutate(
        **unknown
        | {
            "trace_key": ch.hash64(rows.trace_id),
            "trace_start_ns": ch.not_null(ch.to_nanoseconds(rows.started_at)),
            "cost_usd": known_sum(rows.billed_cost_usd, rows.estimated_cost_usd),
            "scenario": rows.scenario.fill_null(named),
            "scenario_is_name": rows.scenario.isnull() & named.notnull(),
            "root_span_id": ibis.literal(SUMMARY_ROOT_ID),
        }
    )

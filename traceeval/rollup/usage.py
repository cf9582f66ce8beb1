"""What one call-like span says about tokens and money, in one form for every dialect."""

import ibis
import ibis.expr.types as ir

from traceeval.clickhouse import functions as ch
from traceeval.common.window import MILLISECOND_NS, SECOND_NS
from traceeval.schema.columns import PRICE_TERMS, RARE_COUNTS, TOKENS
from traceeval.schema.values import lowered, parse_amount, parse_cost_state, parse_count, text_of
from traceeval.sources.fields import CALL_FIELDS

# The columns of a delivery that are read here.
USAGE_FIELDS = (
    *CALL_FIELDS,
    "own_retry_count",
    "billing_key",
    "response_key",
    "cache_hit",
    "cached_beside_input",
    "scope_key",
)
# Where and when a span is, which a call takes from one of its spans.
PLACE = (
    "trace_key",
    "trace_start_ns",
    "span_key",
    "span_id",
    "start_ns",
    "duration_ns",
    "failed",
    "kind",
)
MAX_SPAN_USD = 1_000_000
TOTALS = ("input_tokens", "output_tokens")


def detail_columns(rows: ir.Table) -> list[str]:
    """The other counts, such as that of cached tokens."""
    return [name for name in (*TOKENS, *RARE_COUNTS) if name in rows.columns and name not in TOTALS]


def call_spans(spans: ir.Table) -> ir.Table:
    """The call-like spans, with their fields as numbers."""
    rows = spans.filter(spans.call_like)

    def column(name: str, absent: ir.Value) -> ir.Value:
        return rows[name] if name in rows.columns else absent

    def key(name: str) -> ir.IntegerValue:
        own = column(name, ch.unsigned(0))
        return (own != 0).ifelse(ch.hash64(rows.trace_key, name, own), 0)

    state, cost = parse_cost_state(text_of(rows, "cost_state")), text_of(rows, "cost")
    was_cached = column("cache_hit", ibis.literal(False)).fill_null(False)
    currency = ch.trim_spaces(text_of(rows, "currency")).upper()
    return rows.select(
        *PLACE,
        "wrapper_key",
        "depth",
        "role",
        "is_aside",
        "scope_key",
        is_top=rows.parent_key == 0,
        billing_key=key("billing_key"),
        response_key=key("response_key"),
        **{name: text_of(rows, name) for name in ("provider", "model", "pricing_version")},
        **{name: parse_count(text_of(rows, f"{name}_tokens")) for name in _COUNTS},
        **{name: parse_count(rows[name]) for name in RARE_COUNTS if name in rows.columns},
        price_terms=_price_terms(rows),
        first_token_ns=_first_token_ns(rows),
        cached_beside_input=column("cached_beside_input", ibis.literal(False)),
        state=((state == "") & was_cached).ifelse("cached", state),
        states_amount=ch.filled(cost),
        written_amount=parse_amount(cost),
        currency=(currency == "USD").ifelse("", currency),
        retry=(parse_count(text_of(rows, "attempt")) > 1).fill_null(False),
        retries=parse_count(text_of(rows, "own_retry_count")).fill_null(0),
    )


_COUNTS = ("input", "cache_read", "cache_write", "output", "reasoning", "total")


def _price_terms(rows: ir.Table) -> ir.StringValue:
    """What the call was bought as, such as `service_tier=flex `."""
    terms = (
        ch.filled(rows[name]).ifelse(f"{name}=" + lowered(rows[name]) + " ", "")
        for name in PRICE_TERMS
        if name in rows.columns
    )
    return ibis.literal("").concat("", *terms)


def _first_token_ns(rows: ir.Table) -> ir.IntegerValue:
    """A time, whether the span gives one or a delay. NULL if it lies outside the span."""
    times = [
        rows.start_ns + ch.whole_or_null(ch.parse_float(rows[name]) * unit + 0.5)
        for name, unit in (("first_token_ms", MILLISECOND_NS), ("first_token_s", SECOND_NS))
        if name in rows.columns
    ]
    if "first_token_at" in rows.columns:
        text = rows.first_token_at.replace('"', "")
        times.append(ch.parse_integer(text).fill_null(ch.to_nanoseconds(ch.parse_timestamp(text))))
    # A store may keep a span's times to the millisecond only.
    end = rows.start_ns + rows.duration_ns + MILLISECOND_NS
    return ibis.coalesce(
        *(time.between(rows.start_ns, end).ifelse(time, None) for time in times), ch.empty("int64")
    )


def is_foreign(spans: ir.Table) -> ir.BooleanValue:
    return ch.filled(spans.currency) & (spans.written_amount > 0).fill_null(False)


def with_usage(spans: ir.Table) -> ir.Table:
    """Tokens with their details inside them, and the amount if it can be used."""
    if "dollars" not in spans.columns:
        spans = spans.mutate(dollars=is_foreign(spans).ifelse(None, spans.written_amount))
    fault = ibis.cases(
        (~spans.states_amount, ""),
        (spans.written_amount.isnull() | (spans.dollars >= MAX_SPAN_USD), "invalid_cost"),
        ((spans.written_amount == 0) & (spans.state == ""), "unexplained_zero"),
        (spans.dollars.isnull(), "no_exchange_rate"),
        else_="",
    )
    rows = spans.mutate(cost_fault=fault, **_tokens(spans))
    amount = ((rows.cost_fault == "") & (rows.state != "unknown")).ifelse(rows.dollars, None)
    # All zeros is what instrumentors write when a stream reported no usage.
    has_tokens = (rows.input_tokens.fill_null(0) > 0) | (rows.output_tokens.fill_null(0) > 0)
    rows = rows.mutate(
        amount=amount,
        # As counts, which can be summed over descendants.
        spans=ch.unsigned(1),
        with_tokens=has_tokens.ifelse(ch.unsigned(1), 0),
        with_amount=amount.notnull().ifelse(ch.unsigned(1), 0),
    )
    return rows.drop(*_COUNTS, "cached_beside_input", "written_amount", "dollars", "currency")


def _tokens(spans: ir.Table) -> dict[str, ir.IntegerValue]:
    """A detail stands beside its count when it is the larger, or when the span's total adds up only so."""
    used, read, written, made, reasoning = (spans[name].fill_null(0) for name in _COUNTS[:5])
    cached, unexplained = read + written, spans.total.fill_null(-1) - used - made
    both_beside = unexplained == cached + reasoning
    cached_beside = spans.cached_beside_input | (cached > used) | (unexplained == cached) | both_beside
    reasoning_beside = (reasoning > made) | (unexplained == reasoning) | both_beside
    # These models' thinking is billed as output, and some instrumentors have it in the total alone.
    thinks = ch.lower_ascii(spans.model).re_search("gemini|grok") & (reasoning == 0)
    thought = (thinks & (unexplained > 0) & ~cached_beside).ifelse(unexplained, None)
    stated = (spans.kind == "embedding").ifelse(spans.input.fill_null(spans.total), spans.input)
    return {
        "input_tokens": stated + cached_beside.ifelse(cached, 0),
        "cached_input_tokens": spans.cache_read,
        "cache_write_tokens": spans.cache_write,
        "output_tokens": spans.output + reasoning_beside.ifelse(reasoning, 0) + thought.fill_null(0),
        "reasoning_tokens": spans.output.notnull().ifelse(thought, None).fill_null(spans.reasoning),
    }

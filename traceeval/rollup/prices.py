"""Estimates and currencies, as joins to a price table's rows."""

import ibis
import ibis.expr.types as ir

from traceeval.clickhouse import functions as ch
from traceeval.clickhouse.relations import looked_up
from traceeval.clickhouse.steps import Steps
from traceeval.common.window import DAY_NS, SECOND_NS
from traceeval.pricing import PriceTable
from traceeval.pricing.rates import EXCHANGE_RATES, RATES, exchange_rows, rate_rows
from traceeval.pricing.schema import DAY_SECONDS, MAX_TOKENS
from traceeval.rollup.usage import is_foreign

_PART_OF = {
    "input_audio_tokens": "input",
    "input_image_tokens": "input",
    "cache_write_1h_tokens": "cache_write",
    "output_audio_tokens": "output",
    "output_image_tokens": "output",
}
_SOLD_AS = ["provider", "model", "price_terms"]


def in_dollars(steps: Steps, spans: ir.Table, prices: PriceTable) -> ir.Table:
    """Adds `dollars`, which is NULL for a currency with no rate on that day."""
    rates = steps.upload("exchange_rates", list(exchange_rows(prices.prices.exchange_rates)), EXCHANGE_RATES)
    return steps.run(_converted, spans, rates)


def _converted(spans: ir.Table, rates: ir.Table) -> ir.Table:
    foreign = spans.filter(is_foreign(spans)).select("span_key", "currency", "written_amount", "start_ns")
    rows = foreign.inner_join(rates, "currency")
    rows = rows.filter(_within(rows, "day", rows.start_ns // DAY_NS))
    product = ch.multiply(rows.usd_per_unit, rows.written_amount)
    converted = rows.select("span_key", converted=ch.to_money(product))
    spans = looked_up(spans, converted, "span_key")
    return spans.mutate(dollars=is_foreign(spans).ifelse(spans.converted, spans.written_amount))


def priced(steps: Steps, calls: ir.Table, prices: PriceTable | None) -> ir.Table:
    """The calls with their estimates. Any that they had from another table are replaced."""
    if not steps.count(calls, needs_price):
        return calls
    rows = list(rate_rows(prices.matcher, steps.rows(_models, calls))) if prices else []
    rates = steps.upload("rates", rows, RATES)
    return steps.run(_with_estimates, calls, rates)


def needs_price(calls: ir.Table) -> ir.BooleanValue:
    return calls.needs_price


def _models(calls: ir.Table) -> ir.Table:
    return calls.filter(calls.needs_price).select(_SOLD_AS).distinct()


def _within(rows: ir.Table, unit: str, value: ir.IntegerValue) -> ir.BooleanValue:
    return (value >= rows[f"since_{unit}"]) & (value < rows[f"until_{unit}"])


def _with_estimates(calls: ir.Table, rates: ir.Table) -> ir.Table:
    rows = calls.filter(calls.needs_price).inner_join(rates, _SOLD_AS)
    rows = rows.filter(
        _within(rows, "day", rows.start_ns // DAY_NS),
        _within(rows, "second", rows.start_ns // SECOND_NS % DAY_SECONDS),
        _within(rows, "tokens", rows.input_tokens.fill_null(0)),
    )
    rows = rows.mutate(**{f"{rate}_count": count for rate, count in _counts(rows).items()})
    calls = looked_up(calls, rows.select("span_key", estimate=_estimate(rows)), "span_key")
    return calls.mutate(
        cost_usd=calls.needs_price.ifelse(calls.estimate, calls.cost_usd),
        state=ibis.cases(
            (~calls.needs_price, calls.state), (calls.estimate.isnull(), "unknown"), else_="estimated"
        ),
    )


def _counts(rows: ir.Table) -> dict[str, ir.IntegerValue]:
    """How many tokens each rate applies to. NULL where the span does not tell."""
    read, written, made = (
        rows[f"{name}_tokens"].fill_null(0) for name in ("cached_input", "cache_write", "output")
    )

    def split_off(name: str, rate: str, whole: str) -> ir.IntegerValue:
        """Only where it has a rate of its own, as its count may overlap another."""
        return (rows[rate] == rows[whole]).ifelse(0, rows[name].fill_null(0))

    counts = {
        # A call that is sold by the request needs no count.
        "input": rows.input_tokens.fill_null((rows.input == 0).ifelse(0, None)) - read - written,
        "cache_read": read,
        "cache_write": written,
        "reasoning": split_off("reasoning_tokens", "reasoning", "output"),
    }
    counts["output"] = made - counts["reasoning"]
    for name, whole in _PART_OF.items():
        if name in rows.columns:
            counts[f"{name}_rate"] = split_off(name, f"{name}_rate", whole)
            counts[whole] -= counts[f"{name}_rate"]
    if "input_audio_tokens" in rows.columns:
        stated = (
            rows.cache_audio_read_tokens if "cache_audio_read_tokens" in rows.columns else ch.empty("int64")
        )
        audio = counts["input_audio_tokens_rate"]
        # Cached audio is part of both, and has a rate of its own, so it must be stated.
        cached = ((audio > 0) & (read > 0)).ifelse(stated, 0)
        counts["cache_audio_read_tokens_rate"], counts["input_audio_tokens_rate"] = cached, audio - cached
        counts["input"], counts["cache_read"] = counts["input"] + cached, read - cached
    if "input_image_tokens" in rows.columns:
        images = counts["input_image_tokens_rate"]
        # No span tells how many of them were cached.
        counts["input_image_tokens_rate"] = ((images > 0) & (read > 0)).ifelse(None, images)
    if "web_searches" in rows.columns:
        counts["web_searches_rate"] = rows.web_searches.fill_null(0)
    return counts


def _estimate(rows: ir.Table) -> ir.DecimalValue:
    """NULL for tokens that have no rate, and for counts that cannot be."""
    microdollars = rows.request
    for name in rows.columns:
        if name.endswith("_count"):
            count = rows[name].between(0, MAX_TOKENS).ifelse(rows[name], None)
            # A NULL still holds a number, which must not overflow the product.
            charge = ch.multiply(rows[name.removesuffix("_count")], count.fill_null(0))
            microdollars += ibis.cases((count == 0, 0), (count.notnull(), charge))
    return ch.to_money(ch.multiply(microdollars, ch.sql("toDecimal32('0.000001', 6)", "decimal(9, 6)")))

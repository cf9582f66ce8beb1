"""What one span says about a model call, in one form for every dialect."""

from dataclasses import dataclass
from decimal import Decimal

import ibis.expr.types as ir

from traceeval.clickhouse import TIMESTAMP, any_of, const, fn, when
from traceeval.pricing import PriceTable
from traceeval.schema.columns import COST_STATES
from traceeval.schema.mapping import builtin
from traceeval.schema.spans import SpanReader, filled, is_absent, lookup, lowered, parse_amount

# States are numbered so that a trace's is the lowest of its calls'. 0 is none declared.
UNKNOWN, ESTIMATED, BILLED, CACHED, LOCAL, COVERED = range(1, 7)
STATE_NAMES = [*COST_STATES, "covered"]
TOKENS = ("input", "cache_read", "cache_write", "output", "reasoning")
# Counts and amounts travel as plain integers, with negative codes for why there is none.
NONE, DISOWNED, INVALID, BARE_ZERO, NO_RATE = -1, -2, -3, -4, -5
CODE_FAULTS = {INVALID: "invalid_cost", BARE_ZERO: "unexplained_zero", NO_RATE: "no_exchange_rate"}
# One span's amount is a 64-bit count of 1e-12 dollars.
MAX_SPAN_USD = Decimal(1_000_000)


@dataclass(frozen=True)
class Prices:
    """A pinned table, and the (provider, model) pairs that it may be asked about."""

    table: PriceTable
    pairs: list[tuple[str, str]]


def hashed(*values: ir.Value) -> ir.IntegerValue:
    return fn("toInt64", fn("cityHash64", *values), type="int64")


def id_number(text: ir.StringValue) -> ir.IntegerValue:
    """A number that stands for an id within one trace; 0 for no id."""
    return const(0) if is_absent(text) else when(filled(text), hashed(text), 0)


def declared_state(text: ir.StringValue) -> ir.IntegerValue:
    """A word that is no state cannot vouch for an amount, so it means unknown."""
    if is_absent(text):
        return const(0)
    return lookup(lowered(text), {"": 0} | {name: code for code, name in enumerate(COST_STATES, 1)}, UNKNOWN)


def tokens(reader: SpanReader) -> dict[str, ir.Value]:
    """Input with cached tokens inside it, and output with reasoning inside it."""
    counts = {name: reader.count(f"{name}_tokens") for name in TOKENS}
    total = reader.count("total_tokens")
    used, cache_read, cache_write, made, reasoning = (fn("greatest", count, 0) for count in counts.values())
    cached = cache_read + cache_write
    unexplained = total - used - made
    if not (is_absent(counts["cache_read"]) and is_absent(counts["cache_write"])):
        rules = [reader.matches(rule) for rule in builtin()["cached_beside_input"]]
        proven = [cached > used, unexplained == cached, unexplained == cached + reasoning]
        beside = (
            (cached > 0) & (counts["input"] >= 0) & any_of([*proven, *(r for r in rules if r is not None)])
        )
        counts["input"] = when(beside, used + cached, counts["input"])
    if not is_absent(counts["reasoning"]):
        proven = [reasoning > made, unexplained == reasoning, unexplained == cached + reasoning]
        beside = (reasoning > 0) & (counts["output"] >= 0) & any_of(proven)
        counts["output"] = when(beside, made + reasoning, counts["output"])
    return counts


def amount(reader: SpanReader, state: ir.IntegerValue, prices: Prices | None) -> ir.IntegerValue:
    """A usable amount in units of 1e-12 dollars, or the code for what spoils it."""
    text, currency = reader.text("cost"), reader.text("currency")
    if is_absent(text):
        return const(NONE)
    written = dollars = parse_amount(text)
    if not is_absent(currency):
        code = when(filled(currency), fn("upper", fn("trimBoth", currency)), "USD")
        at = fn("fromUnixTimestamp64Nano", reader.spans.start_ns, "UTC", type=TIMESTAMP)
        dollars = prices.table.to_usd(written, code, at) if prices else when(code == "USD", written, None)
    units = fn("reinterpretAsInt64", fn("assumeNotNull", dollars), type="int64")
    return fn("assumeNotNull", when(
        ~filled(text), NONE,
        written.isnull() | (dollars >= const(MAX_SPAN_USD)), INVALID,
        (written == 0) & (state == 0), BARE_ZERO,
        dollars.isnull() & (written > 0), NO_RATE,
        state == UNKNOWN, DISOWNED,
        written == 0, 0,
        units,
    ))  # fmt: skip

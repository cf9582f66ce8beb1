"""Prices as ClickHouse expressions: lookups into constant arrays, with no join and no setting.

A name picks a schedule. The day, the time of day and the input size each narrow it by one binary search,
down to one row of rates. The SQL grows with the distinct prices in use, and the ibis tree does not grow.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from datetime import date
from decimal import Context, Decimal
from typing import Any, NamedTuple

import ibis.expr.datatypes as dt
import ibis.expr.types as ir

from traceeval.clickhouse import MONEY, all_of, cast, fn, function_of, sql, when
from traceeval.common.documents import plain_decimal
from traceeval.pricing.schema import DAY_SECONDS, MAX_TOKENS, RATE_PLACES, ExchangeRate, Price, seconds_of_day

_EXACT = Context(prec=76)
_LAST_DAY = (date.max - date(1970, 1, 1)).days

# What a lookup has narrowed down so far, and how that changes along an axis: {from this position on: state}.
State = Hashable
Steps = Callable[[Any], Mapping[int, State]]


class _Row(NamedTuple):
    """Microdollars per token and per request. None where there is no rate."""

    input: Decimal | None = None
    cache_read: Decimal | None = None
    cache_write: Decimal | None = None
    output: Decimal | None = None
    reasoning: Decimal | None = None
    request: Decimal | None = None


class _Lookup:
    """An expression that gives each span's position in `states`. Position 0 is the unknown name."""

    def __init__(self, name: ir.StringValue, schedules: Mapping[str, tuple[Any, ...]]) -> None:
        self.states: list[Any] = list(dict.fromkeys([(), *schedules.values()]))
        positions = {state: position for position, state in enumerate(self.states)}
        found = _integers(positions[schedule] for schedule in schedules.values())
        self.position = fn("transform", name, list(schedules), found, 0, type="int64")

    def narrow(self, steps: Steps, axis: ir.IntegerValue, limit: int) -> None:
        """Replace each state by the one that holds at `axis`, which lies in [0, limit]."""
        changes = [steps(state) for state in self.states]
        if all(len(change) == 1 for change in changes):
            self.states = [change[0] for change in changes]
            return
        width = limit + 1
        flat = {
            position * width + start: state
            for position, change in enumerate(changes)
            for start, state in sorted(change.items())
        }
        self.states = list(dict.fromkeys(flat.values()))
        positions = {state: position for position, state in enumerate(self.states)}
        starts, found = _integers(flat), _integers(positions[state] for state in flat.values())
        start = fn("roundDown", self.position * width + axis, starts, type="int64")
        self.position = fn("transform", start, starts, found, 0, type="int64")

    def narrow_by_day(self, at: ir.TimestampValue) -> None:
        day = fn("intDiv", _seconds(at), DAY_SECONDS, type="int64")
        self.narrow(_by_day, day, _LAST_DAY)


def estimate(
    schedules: Mapping[str, tuple[Price, ...]],
    name: ir.StringValue,
    at: ir.TimestampValue,
    tokens: Mapping[str, ir.IntegerValue],
) -> ir.DecimalValue:
    """`tokens` has the input, cache_read, cache_write, output and reasoning counts."""
    if not schedules:
        return cast(None, MONEY)
    total = tokens["input"]
    read, write, output, reasoning = (
        tokens[key].fill_null(0) for key in ("cache_read", "cache_write", "output", "reasoning")
    )
    lookup = _Lookup(name, schedules)
    lookup.narrow_by_day(at)
    lookup.narrow(_by_hours, fn("modulo", _seconds(at), DAY_SECONDS, type="int64"), DAY_SECONDS)
    lookup.narrow(_by_tier, _bounded(total), MAX_TOKENS)
    rows: list[_Row] = lookup.states

    counts = {"input": total - read - write, "cache_read": read, "cache_write": write, "output": output}
    if any(row.reasoning != row.output for row in rows):
        counts |= {"output": output - reasoning, "reasoning": reasoning}

    def cost(position: ir.IntegerValue) -> ir.Value:
        def rate(key: str) -> ir.Value:
            return _decimal_at(position, [getattr(row, key) for row in rows], f"Decimal(38, {RATE_PLACES})")

        amount = rate("request")
        for key, count in counts.items():
            charge = fn("multiply", rate(key), _bounded(count))
            if any(getattr(row, key) is None and row.request is not None for row in rows):
                charge = when(count == 0, 0, charge)  # only tokens that were used need a rate
            amount = fn("plus", amount, charge)
        return amount

    # ibis would write the lookup out again for each rate; a lambda's argument names it once.
    costs = fn("arrayMap", function_of(cost, [dt.int64], "rates"), fn("array", lookup.position))
    dollars = fn("multiply", fn("arrayElement", costs, 1), sql("toDecimal32('0.000001', 6)", MONEY))
    possible = all_of(count.between(0, MAX_TOKENS) for count in (total, *counts.values()))
    return when(possible, _to_money(dollars), None)


def to_usd(
    rates: Sequence[ExchangeRate], amount: ir.DecimalValue, currency: ir.StringValue, at: ir.TimestampValue
) -> ir.DecimalValue:
    if not rates:
        return when(currency == "USD", amount, None)
    dated = sorted(rates, key=lambda rate: rate.since or date.min)
    schedules = {rate.currency: tuple(r for r in dated if r.currency == rate.currency) for rate in dated}
    lookup = _Lookup(currency, schedules)
    lookup.narrow_by_day(at)
    dollars = [_usd_per_unit(in_force[-1]) if in_force else None for in_force in lookup.states]
    product = fn("multiply", _decimal_at(lookup.position, dollars, "Decimal(76, 30)"), amount, type=MONEY)
    fits = fn("abs", product) < sql("toDecimal256('1e26', 0)", MONEY)
    return when(currency == "USD", amount, fits, _to_money(product), None)


def _usd_per_unit(rate: ExchangeRate) -> Decimal:
    exact = _EXACT.divide(rate.usd_per_unit or 1, rate.units_per_usd or 1)
    return exact.quantize(Decimal("1e-30"), context=_EXACT)


def _by_day(entries: tuple[Price | ExchangeRate, ...]) -> dict[int, State]:
    days = [max(0, (entry.since - date(1970, 1, 1)).days) if entry.since else 0 for entry in entries]
    return {
        day: tuple(entry for entry, since in zip(entries, days, strict=True) if since <= day)
        for day in (0, *days)
    }


def _by_hours(prices: tuple[Price, ...]) -> dict[int, State]:
    spans = [seconds_of_day(price.hours) if price.hours else (0, DAY_SECONDS) for price in prices]

    def in_force(second: int) -> Price | None:
        for price, (start, end) in zip(reversed(prices), reversed(spans), strict=True):
            if start <= second < end or (end < start and not end <= second < start):
                return price
        return None

    return {second: in_force(second) for second in (0, *(edge % DAY_SECONDS for s in spans for edge in s))}


def _by_tier(price: Price | None) -> dict[int, State]:
    rates = price.stated() if price else {}
    rows: dict[int, State] = {0: _row(rates)}
    for tier in sorted(price.tiers if price else (), key=lambda tier: tier.above):
        rates |= tier.stated()
        rows[tier.above + 1] = _row(rates)
    return rows


def _row(rates: Mapping[str, Decimal]) -> _Row:
    if not rates:
        return _Row()
    # A model sold only by the request includes its tokens.
    included = Decimal(0) if rates.keys() == {"requests_kcount"} else None
    uncached, output = rates.get("input_mtok", included), rates.get("output_mtok", included)
    return _Row(
        input=uncached,
        cache_read=rates.get("cache_read_mtok", uncached),
        cache_write=rates.get("cache_write_mtok", uncached),
        output=output,
        reasoning=rates.get("output_reasoning_mtok", output),
        request=rates.get("requests_kcount", Decimal(0)).scaleb(3, _EXACT),
    )


def _seconds(at: ir.TimestampValue) -> ir.IntegerValue:
    return fn("greatest", fn("toInt64", at, type="int64"), 0, type="int64")


def _bounded(count: ir.IntegerValue) -> ir.IntegerValue:
    """Keeps an impossible count, whose estimate is dropped anyway, from overflowing the arithmetic."""
    return fn("least", fn("greatest", count.fill_null(0), 0), fn("toInt64", MAX_TOKENS))


def _integers(values: Iterable[int]) -> ir.Value:
    return _array(map(str, values), "Int64")


def _array(texts: Iterable[str], item: str) -> ir.Value:
    """An array from one string, which is short and keeps decimals exact."""
    return fn("CAST", f"[{','.join(texts)}]", f"Array({item})")


def _decimal_at(position: ir.IntegerValue, values: Sequence[Decimal | None], item: str) -> ir.Value:
    texts = ("NULL" if value is None else plain_decimal(value) for value in values)
    return fn("arrayElement", _array(texts, f"Nullable({item})"), position + 1, type=MONEY)


def _to_money(amount: ir.Value) -> ir.DecimalValue:
    # A cast alone would truncate.
    return fn("accurateCastOrNull", fn("round", amount, 12, type=MONEY), "Decimal(38, 12)", type=MONEY)

"""A price table as flat rows, which calls are joined to."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date
from decimal import Context, Decimal
from itertools import pairwise
from typing import Any

from traceeval.pricing.matching import Matcher
from traceeval.pricing.schema import DAY_SECONDS, MAX_TOKENS, RATE_PLACES, ExchangeRate, Price, seconds_of_day

_EXACT = Context(prec=76)
_EPOCH = date(1970, 1, 1)
_FIRST_DAY, _LAST_DAY = -(10**6), 10**6
_RATE = f"decimal(38, {RATE_PLACES})"

# Days count from 1970, and each range is half-open. Rates are in microdollars, and NULL where there is none.
RATES = {
    **dict.fromkeys(("provider", "model"), "!string"),
    **dict.fromkeys(("since_day", "until_day", "since_second", "until_second"), "!int64"),
    **dict.fromkeys(("since_tokens", "until_tokens"), "!int64"),
    **dict.fromkeys(("input", "cache_read", "cache_write", "output", "reasoning", "request"), _RATE),
}
EXCHANGE_RATES = {
    "currency": "!string",
    "since_day": "!int64",
    "until_day": "!int64",
    "usd_per_unit": "!decimal(76, 30)",
}


def rate_rows(matcher: Matcher, pairs: Iterable[tuple[str, str]]) -> Iterator[dict[str, Any]]:
    """For each provider and model as the spans spell them. At most one row fits any call."""
    for provider, model in pairs:
        for days, dated in _by_day(matcher.prices(provider, model)):
            for seconds, price in _by_hours(dated):
                for tokens, rates in _by_tier(price):
                    yield {"provider": provider, "model": model} | days | seconds | tokens | _per_token(rates)


def exchange_rows(rates: Sequence[ExchangeRate]) -> Iterator[dict[str, Any]]:
    for currency in sorted({rate.currency for rate in rates}):
        own = sorted((rate for rate in rates if rate.currency == currency), key=_first_day)
        for days, (*_, rate) in _by_day(own):
            exact = _EXACT.divide(rate.usd_per_unit or 1, rate.units_per_usd or 1)
            yield days | {
                "currency": currency,
                "usd_per_unit": exact.quantize(Decimal("1e-30"), context=_EXACT),
            }


def _first_day(entry: Price | ExchangeRate) -> int:
    return (entry.since - _EPOCH).days if entry.since else _FIRST_DAY


def _by_day(entries: Sequence[Any]) -> Iterator[tuple[dict[str, int], list[Any]]]:
    """Each run of days, with the entries that have begun by then."""
    for since, until in pairwise(sorted({*map(_first_day, entries), _LAST_DAY})):
        yield (
            {"since_day": since, "until_day": until},
            [each for each in entries if _first_day(each) <= since],
        )


def _by_hours(prices: Sequence[Price]) -> Iterator[tuple[dict[str, int], Price]]:
    """Each stretch of the day, with the last price that is in force."""
    hours = [seconds_of_day(price.hours) if price.hours else (0, DAY_SECONDS) for price in prices]
    for since, until in pairwise(sorted({0, DAY_SECONDS, *(edge for ends in hours for edge in ends)})):
        in_force = [
            price
            for price, (start, end) in zip(prices, hours, strict=True)
            if start <= since < end or (end < start and not end <= since < start)
        ]
        if in_force:
            yield {"since_second": since, "until_second": until}, in_force[-1]


def _by_tier(price: Price) -> Iterator[tuple[dict[str, int], dict[str, Decimal]]]:
    """Each range of input sizes. Rates that a tier leaves out carry on."""
    tiers = sorted(price.tiers, key=lambda tier: tier.above)
    edges = [0, *(tier.above + 1 for tier in tiers), MAX_TOKENS + 1]
    rates: dict[str, Decimal] = {}
    for tier, (since, until) in zip([price, *tiers], pairwise(edges), strict=True):
        rates = rates | tier.stated()
        if rates:
            yield {"since_tokens": since, "until_tokens": until}, rates


def _per_token(rates: Mapping[str, Decimal]) -> dict[str, Decimal | None]:
    # A model sold only by the request includes its tokens.
    included = Decimal(0) if rates.keys() == {"requests_kcount"} else None
    uncached, output = rates.get("input_mtok", included), rates.get("output_mtok", included)
    return {
        "input": uncached,
        "cache_read": rates.get("cache_read_mtok", uncached),
        "cache_write": rates.get("cache_write_mtok", uncached),
        "output": output,
        "reasoning": rates.get("output_reasoning_mtok", output),
        "request": rates.get("requests_kcount", Decimal(0)).scaleb(3, _EXACT),
    }

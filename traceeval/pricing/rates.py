"""A price table as flat rows, which calls are joined to."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date
from decimal import Context, Decimal
from itertools import pairwise
from typing import Any

from traceeval.pricing.matching import Matcher
from traceeval.pricing.schema import (
    DAY_SECONDS,
    MAX_TOKENS,
    RATE_PLACES,
    ExchangeRate,
    Price,
    TeamPrice,
    seconds_of_day,
    special_terms,
)
from traceeval.schema.columns import RARE_COUNTS

_EXACT = Context(prec=76)
_EPOCH = date(1970, 1, 1)
_FIRST_DAY, _LAST_DAY = -(10**6), 10**6
_RATE = f"decimal(38, {RATE_PLACES})"

# Days count from 1970, and each range is half-open. Rates are in microdollars, and NULL where there is none.
RATES = {
    **dict.fromkeys(("provider", "model", "price_terms"), "!string"),
    **dict.fromkeys(("since_day", "until_day", "since_second", "until_second"), "!int64"),
    **dict.fromkeys(("since_tokens", "until_tokens"), "!int64"),
    **dict.fromkeys(("input", "cache_read", "cache_write", "output", "reasoning", "request"), _RATE),
    **dict.fromkeys((f"{name}_rate" for name in RARE_COUNTS), _RATE),
}
EXCHANGE_RATES = {
    "currency": "!string",
    "since_day": "!int64",
    "until_day": "!int64",
    "usd_per_unit": "!decimal(76, 30)",
}


def rate_rows(matcher: Matcher, kinds: Iterable[Mapping[str, str]]) -> Iterator[dict[str, Any]]:
    """For each `provider`, `model` and `price_terms` as the spans spell them. At most one fits a call."""
    for kind in kinds:
        terms = stated_terms(kind["price_terms"])
        prices = matcher.prices(kind["provider"], kind["model"])
        for days, dated in _by_day([price for price in prices if price.when.items() <= terms.items()]):
            for seconds, in_force in _by_hours(dated):
                for tokens, rates in _by_tier(_applying(in_force, terms)):
                    yield {**kind, **days, **seconds, **tokens, **_per_token(rates)}


def stated_terms(price_terms: str) -> dict[str, str]:
    return special_terms(dict(term.partition("=")[::2] for term in price_terms.split()))


def _applying(in_force: Sequence[Price], terms: Mapping[str, str]) -> list[Price]:
    """The last standard price, then those for the terms. None unless each term has one."""
    standard = [price for price in in_force if not price.when][-1:]
    special = [price for price in in_force if price.when]
    if standard and isinstance(standard[0], TeamPrice):  # the catalogue's discounts are off its own rates
        special = [price for price in special if isinstance(price, TeamPrice)]
    return standard + special if {name for price in special for name in price.when} == terms.keys() else []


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


def _by_hours(prices: Sequence[Price]) -> Iterator[tuple[dict[str, int], list[Price]]]:
    """Each stretch of the day, with the prices that are in force."""
    hours = [seconds_of_day(price.hours) if price.hours else (0, DAY_SECONDS) for price in prices]
    for since, until in pairwise(sorted({0, DAY_SECONDS, *(edge for ends in hours for edge in ends)})):
        in_force = [
            price
            for price, (start, end) in zip(prices, hours, strict=True)
            if start <= since < end or (end < start and not end <= since < start)
        ]
        yield {"since_second": since, "until_second": until}, in_force


def _by_tier(prices: Sequence[Price]) -> Iterator[tuple[dict[str, int], dict[str, Decimal]]]:
    """Each range of input sizes. Rates that a tier or a later price leaves out carry on."""
    edges = {0, MAX_TOKENS + 1, *(tier.above + 1 for price in prices for tier in price.tiers)}
    for since, until in pairwise(sorted(edges)):
        rates: dict[str, Decimal] = {}
        for price in prices:
            for each in (price, *sorted((t for t in price.tiers if t.above < since), key=lambda t: t.above)):
                rates |= each.stated()
        if rates:
            yield {"since_tokens": since, "until_tokens": until}, rates


def _per_token(rates: Mapping[str, Decimal]) -> dict[str, Decimal | None]:
    # A model sold only by the request includes its tokens.
    included = Decimal(0) if rates.keys() == {"requests_kcount"} else None
    uncached, output = rates.get("input_mtok", included), rates.get("output_mtok", included)
    searches = rates.get("web_searches_kcount")
    return {
        "input": uncached,
        "cache_read": rates.get("cache_read_mtok", uncached),
        "cache_write": rates.get("cache_write_mtok", uncached),
        "output": output,
        "reasoning": rates.get("output_reasoning_mtok", output),
        "request": rates.get("requests_kcount", Decimal(0)).scaleb(3, _EXACT),
        **{f"{name}_rate": rates.get(name.replace("_tokens", "_mtok")) for name in RARE_COUNTS},
        "input_image_tokens_rate": rates.get("input_image_mtok", uncached),
        "web_searches_rate": searches and searches.scaleb(3, _EXACT),
    }

"""The installed genai-prices package as a price table."""

import importlib
import re
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any, TypeAlias

import lazy_loader

from traceeval.common.documents import exact_json, validate
from traceeval.errors import TraceevalError
from traceeval.pricing.schema import RATE_PLACES, REGEX_PREFIX, Prices, Rates
from traceeval.schema.columns import PRICE_TERMS

genai_prices = lazy_loader.load("genai_prices")  # it is slow to load, and only an estimate needs it
Entry: TypeAlias = dict[str, Any]
_LEADING_KEYS = ("model", "provider", "currency", "when", "since", "hours", "above")
_HEADER = "# A published price table. To change it: traceeval prices pin NEXT --from THIS --add rates.yml\n"


def catalogue() -> dict[str, Any]:
    """The `source` and `catalogue` of a table."""
    source = f"genai-prices {genai_prices.__version__} (MIT licence)"
    providers = importlib.import_module("genai_prices.data").providers  # never an update from the network
    return {"source": source, "catalogue": [_provider(provider) for provider in providers]}


def table_content(data: dict[str, Any]) -> bytes:
    content = validate(Prices, data, "genai-prices").model_dump(exclude_defaults=True)
    return f"{_HEADER}{_layout({'models': [], 'exchange_rates': [], **content})}\n".encode()


def _layout(value: Any, key: str = "", indent: str = "") -> str:
    """The JSON form of YAML, which loads quickly, with one model to a line, which diffs well."""
    inner = indent + " "
    if isinstance(value, dict):
        names = sorted(value, key=lambda name: name not in _LEADING_KEYS)
        items = [f'"{name}": {_layout(value[name], name, indent)}' for name in names]
        return "{" + (", " if key else ",\n").join(items) + "}"
    if isinstance(value, list | tuple):
        if value and key in ("models", "exchange_rates", "catalogue"):
            return "[\n" + ",\n".join(inner + _layout(item, key, inner) for item in value) + f"\n{indent}]"
        return "[" + ", ".join(_layout(item, key) for item in value) + "]"
    return exact_json(value)


def _provider(provider: Any) -> dict[str, Any]:
    return {
        "id": provider.id,
        "match": _patterns(provider.provider_match),
        "model_match": _patterns(provider.model_match),
        "fallbacks": provider.fallback_model_providers or [],
        "models": [
            {"id": model.id, "match": _patterns(model.match), "prices": _prices(provider.id, model)}
            for model in provider.models
        ],
    }


def _patterns(clause: Any) -> list[str]:
    match clause:
        case None:
            return []
        case genai_prices.types.ClauseOr(parts):
            return list(dict.fromkeys(pattern for part in parts for pattern in _patterns(part)))
        case genai_prices.types.ClauseEquals(text):
            return [text.lower()]
        case genai_prices.types.ClauseStartsWith(text):
            return [f"{text.lower()}*"]
        case genai_prices.types.ClauseEndsWith(text):
            return [f"*{text.lower()}"]
        case genai_prices.types.ClauseContains(text):
            return [f"*{text.lower()}*"]
        case genai_prices.types.ClauseRegex(regex):
            return [REGEX_PREFIX + regex]
        case genai_prices.types.ClauseAnd(parts):
            each = ("|".join(map(_as_regex, _patterns(part))) for part in parts)
            return [REGEX_PREFIX + "^" + "".join(f"(?=.*(?:{regex}))" for regex in each)]
    raise _unsupported(clause)


def _as_regex(pattern: str) -> str:
    if pattern.startswith(REGEX_PREFIX):
        return pattern.removeprefix(REGEX_PREFIX)
    return "^" + ".*".join(map(re.escape, pattern.split("*"))) + "$"


def _prices(provider: str, model: Any) -> list[dict[str, Any]]:
    plain = isinstance(model.prices, genai_prices.types.ModelPrice)
    dated = [genai_prices.types.ConditionalPrice(prices=model.prices)] if plain else model.prices
    implied = {
        key: source
        for key, source in _implied(provider, model.id).items()
        if all(getattr(price.prices, key) is None for price in dated)
    }
    # The package applies the first price whenever no other is in force, whatever its own condition.
    prices = [
        _rates(price.prices, implied) | (_condition(price.constraint) if index else {})
        for index, price in enumerate(dated)
    ]
    variants = [
        _rates(variant.prices, implied) | _condition(variant.constraint) | {"when": variant.when}
        for variant in model.price_variants or ()
        if variant.when.keys() <= set(PRICE_TERMS)
    ]
    # Of its variants the first stands, and of ours the last.
    return prices + [_backdated(variant, variants, prices) for variant in reversed(variants)]


def _implied(provider: str, model: str) -> dict[str, str]:
    """Rates that the catalogue leaves out because they are the model's ordinary ones."""
    implied = {"input_audio_mtok": "input_mtok"} if provider == "google" else {}
    if "-tts" in model:
        implied["output_audio_mtok"] = "output_mtok"
    if model.startswith("gpt-image-"):
        implied["output_image_mtok"] = "output_mtok"
    return implied


def _backdated(variant: Entry, variants: list[Entry], standard: list[Entry]) -> Entry:
    """A variant's first date is when it was checked. It holds as long as that day's standard rate has."""
    since = variant.get("since", date.min)
    if any(other["when"] == variant["when"] and other.get("since", date.min) < since for other in variants):
        return variant
    changes = [price["since"] for price in standard if price.get("since", date.max) <= since]
    return variant | {"since": max(changes, default=None)}


def _condition(constraint: Any) -> dict[str, Any]:
    match constraint:
        case None:
            return {}
        case genai_prices.types.StartDateConstraint(day):
            return {"since": day}
        case genai_prices.types.TimeOfDateConstraint(start, end):
            return {"hours": f"{_utc_clock(start)}-{_utc_clock(end)}"}
    raise _unsupported(constraint)


def _utc_clock(clock: time) -> str:
    moment = datetime.combine(date(2000, 1, 1), clock, clock.tzinfo or UTC)
    return f"{moment.astimezone(UTC):%H:%M:%S}"


def _rates(price: Any, implied: dict[str, str]) -> dict[str, Any]:
    base: dict[str, Decimal] = {}
    tiers: dict[int, dict[str, Decimal]] = {}
    for key in Rates.model_fields:
        rate = getattr(price, implied.get(key, key))
        if isinstance(rate, genai_prices.types.TieredPrices):
            for tier in rate.tiers:
                tiers.setdefault(tier.start, {})[key] = round(tier.price, RATE_PLACES)
            rate = rate.base
        if rate is not None:
            base[key] = round(rate, RATE_PLACES)
    return {**base, "tiers": [{"above": above, **rates} for above, rates in sorted(tiers.items())]}


def _unsupported(rule: object) -> TraceevalError:
    return TraceevalError(
        f"genai-prices {genai_prices.__version__} has a kind of rule, {type(rule).__name__}, "
        "that cannot be pinned. Upgrade traceeval, or install an earlier genai-prices."
    )

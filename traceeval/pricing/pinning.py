"""Publishing a price table. The only module that reads the genai-prices package."""

import re
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path
from typing import Any

import genai_prices
from genai_prices import types as listed
from genai_prices.data import providers

from traceeval.common import versions
from traceeval.common.documents import exact_json, load, validate
from traceeval.errors import TraceevalError
from traceeval.pricing.schema import RATE_PLACES, REGEX_PREFIX, Prices, Rates, TeamRates
from traceeval.pricing.table import FOLDER, check_prices, find_prices, open_prices

_LEADING_KEYS = ("model", "provider", "currency", "since", "hours", "above")
_HEADER = "# A published price table. To change it: traceeval prices pin NEXT --from THIS --add rates.yml\n"


def pin(
    version: str,
    contracts: Path,
    *,
    start_from: str | None = None,
    add: Path | None = None,
    refresh: bool = False,
) -> Path:
    """Publish the installed catalogue, or an earlier table, with the team's rates in `add` laid over it."""
    relative = f"{FOLDER}/{versions.check_name(version)}.yml"
    path = contracts / relative
    if path.exists() and not (start_from or add or refresh):
        generated = relative in versions.read_lock(contracts) and open_prices(path, contracts).prices.source
        if not generated:
            check_prices(path)
            return versions.lock(contracts, relative)

    earlier = Prices()
    if start_from:
        table = find_prices(start_from, contracts)
        if table is None:
            raise TraceevalError(f"{contracts / FOLDER} has no price table {start_from}. Check --from.")
        earlier = table.prices
    added = load(TeamRates, add) if add else TeamRates()
    data = {
        "models": list({entry.subject: entry for entry in earlier.models + added.models}.values()),
        "exchange_rates": list(
            {entry.subject: entry for entry in earlier.exchange_rates + added.exchange_rates}.values()
        ),
        "source": earlier.source,
        "catalogue": earlier.catalogue,
    }
    if refresh or not start_from:
        data["source"] = f"genai-prices {genai_prices.__version__} (MIT licence)"
        data["catalogue"] = [_provider(provider) for provider in providers]
    content = validate(Prices, data, "genai-prices").model_dump(exclude_defaults=True)
    text = _layout({"models": [], "exchange_rates": [], **content})
    return versions.publish(contracts, relative, f"{_HEADER}{text}\n")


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


def _provider(provider: listed.Provider) -> dict[str, Any]:
    return {
        "id": provider.id,
        "match": _patterns(provider.provider_match),
        "model_match": _patterns(provider.model_match),
        "fallbacks": provider.fallback_model_providers or [],
        "models": [
            {"id": model.id, "match": _patterns(model.match), "prices": _prices(model)}
            for model in provider.models
        ],
    }


def _patterns(clause: Any) -> list[str]:
    match clause:
        case None:
            return []
        case listed.ClauseOr(parts):
            return list(dict.fromkeys(pattern for part in parts for pattern in _patterns(part)))
        case listed.ClauseEquals(text):
            return [text.lower()]
        case listed.ClauseStartsWith(text):
            return [f"{text.lower()}*"]
        case listed.ClauseEndsWith(text):
            return [f"*{text.lower()}"]
        case listed.ClauseContains(text):
            return [f"*{text.lower()}*"]
        case listed.ClauseRegex(regex):
            return [REGEX_PREFIX + regex]
        case listed.ClauseAnd(parts):
            each = ("|".join(map(_as_regex, _patterns(part))) for part in parts)
            return [REGEX_PREFIX + "^" + "".join(f"(?=.*(?:{regex}))" for regex in each)]
    raise _unsupported(clause)


def _as_regex(pattern: str) -> str:
    if pattern.startswith(REGEX_PREFIX):
        return pattern.removeprefix(REGEX_PREFIX)
    return "^" + ".*".join(map(re.escape, pattern.split("*"))) + "$"


def _prices(model: listed.ModelInfo) -> list[dict[str, Any]]:
    if isinstance(model.prices, listed.ModelPrice):
        return [_rates(model.prices)]
    # The package applies the first price whenever no other is in force, whatever its own condition.
    return [
        _rates(price.prices) | (_condition(price.constraint) if index else {})
        for index, price in enumerate(model.prices)
    ]


def _condition(constraint: Any) -> dict[str, Any]:
    match constraint:
        case None:
            return {}
        case listed.StartDateConstraint(day):
            return {"since": day}
        case listed.TimeOfDateConstraint(start, end):
            return {"hours": f"{_utc_clock(start)}-{_utc_clock(end)}"}
    raise _unsupported(constraint)


def _utc_clock(clock: time) -> str:
    moment = datetime.combine(date(2000, 1, 1), clock, clock.tzinfo or UTC)
    return f"{moment.astimezone(UTC):%H:%M:%S}"


def _rates(price: listed.ModelPrice) -> dict[str, Any]:
    base: dict[str, Decimal] = {}
    tiers: dict[int, dict[str, Decimal]] = {}
    for key in Rates.model_fields:
        rate = getattr(price, key)
        if isinstance(rate, listed.TieredPrices):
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

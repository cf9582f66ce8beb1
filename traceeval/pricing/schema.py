"""What a price table holds: a team's own rates, exchange rates, and a frozen catalogue."""

import re
from collections import Counter
from collections.abc import Mapping
from datetime import date, time
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    StringConstraints,
    field_validator,
    model_validator,
)

from traceeval.common.documents import Document

REGEX_PREFIX = "re:"
RATE_PLACES = 18
DAY_SECONDS = 86_400
MAX_TOKENS = 10**12
_STANDARD_TERMS = (
    "default", "auto", "standard", "standard_only", "on_demand", "unspecified", "not_given", "none", "null",
)  # fmt: skip


def _day(value: Any) -> date:
    try:
        return date.fromisoformat(str(value))
    except ValueError:
        raise ValueError("write a UTC day as 2026-06-01") from None


def seconds_of_day(hours: str) -> tuple[int, int]:
    start, end = (time.fromisoformat(part.strip().replace("24:00", "00:00")) for part in hours.split("-"))
    return (
        start.hour * 3600 + start.minute * 60 + start.second,
        end.hour * 3600 + end.minute * 60 + end.second,
    )


def _hours(value: str) -> str:
    clock = r"(([01]\d|2[0-3]):[0-5]\d(:[0-5]\d)?|24:00)"
    if not re.fullmatch(f"{clock} ?- ?{clock}", value) or len(set(seconds_of_day(value))) == 1:
        raise ValueError("write two different UTC times as 16:30-00:30")
    return value


def _pattern(value: str) -> str:
    if not value.startswith(REGEX_PREFIX):
        return value.lower()
    try:
        re.compile(value.removeprefix(REGEX_PREFIX))
    except re.error as error:
        raise ValueError(f"fix the regular expression: {error}") from None
    return value


def special_terms(terms: Mapping[str, str]) -> dict[str, str]:
    """Those that differ from the standard ones, in the catalogue's spelling."""
    special = {name: value.lower() for name, value in terms.items() if value.lower() not in _STANDARD_TERMS}
    if special.get("service_tier") == "batch":  # as Anthropic reports it
        special["processing"] = special.pop("service_tier")
    return special


Day = Annotated[date, BeforeValidator(_day)]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Pattern = Annotated[Name, AfterValidator(_pattern)]
Rate = Annotated[Decimal, Field(ge=0, le=10**6, decimal_places=RATE_PLACES)]
Exchange = Annotated[Decimal, Field(ge=Decimal("1e-8"), le=10**8, decimal_places=RATE_PLACES)]


class Rates(Document):
    """US dollars per million tokens, and per thousand requests or searches."""

    input_mtok: Rate | None = None
    cache_read_mtok: Rate | None = None
    cache_write_mtok: Rate | None = None
    output_mtok: Rate | None = None
    output_reasoning_mtok: Rate | None = None
    requests_kcount: Rate | None = None
    cache_write_1h_mtok: Rate | None = None
    input_audio_mtok: Rate | None = None
    cache_audio_read_mtok: Rate | None = None
    output_audio_mtok: Rate | None = None
    input_image_mtok: Rate | None = None
    output_image_mtok: Rate | None = None
    web_searches_kcount: Rate | None = None

    def stated(self) -> dict[str, Decimal]:
        return {key: rate for key in Rates.model_fields if (rate := getattr(self, key)) is not None}


class Tier(Rates):
    above: int = Field(ge=0, lt=MAX_TOKENS, strict=True)
    """With more input tokens than this, the whole call pays these rates."""


class Price(Rates):
    since: Day | None = None
    hours: Annotated[str, AfterValidator(_hours)] | None = None
    tiers: tuple[Tier, ...] = ()
    when: dict[Literal["service_tier", "processing", "speed"], Name] = Field(default={})
    """The terms that it is for, such as `service_tier: flex`. Its rates replace only those that it states."""


class TeamPrice(Price):
    model: Pattern
    provider: Annotated[Name, StringConstraints(to_lower=True)] | None = None

    @model_validator(mode="after")
    def _is_clear(self) -> Self:
        if not self.stated():
            raise ValueError("it has no rate; add `input_mtok` and `output_mtok`, 0 if the model is free")
        if len({tier.above for tier in self.tiers}) < len(self.tiers):
            raise ValueError("two tiers have the same `above`; keep one")
        return self

    @field_validator("when")
    @classmethod
    def _as_spans_are_read(cls, when: dict[str, str]) -> dict[str, str]:
        return special_terms(when)

    @property
    def subject(self) -> str:
        """What the entry prices. One for the same subject replaces it."""
        parts = {"": self.model, "at ": self.provider, "since ": self.since, "during ": self.hours}
        parts |= {f"with {name} ": value for name, value in sorted(self.when.items())}
        return " ".join(f"{word}{value}" for word, value in parts.items() if value)


class ExchangeRate(Document):
    currency: Annotated[Name, StringConstraints(to_upper=True)]
    since: Day | None = None
    usd_per_unit: Exchange | None = None
    units_per_usd: Exchange | None = None

    @model_validator(mode="after")
    def _is_clear(self) -> Self:
        if (self.usd_per_unit is None) == (self.units_per_usd is None):
            raise ValueError("give either `usd_per_unit` or `units_per_usd`")
        if self.currency == "USD":
            raise ValueError("USD needs no exchange rate; remove it")
        return self

    @property
    def subject(self) -> str:
        return f"{self.currency} since {self.since}" if self.since else self.currency


class ListedModel(Document):
    id: Name
    match: tuple[Pattern, ...]
    prices: tuple[Price, ...]
    """The last one in force applies."""


class Provider(Document):
    id: Name
    match: tuple[Pattern, ...] = ()
    """Other spellings of the provider."""
    model_match: tuple[Pattern, ...] = ()
    """Models taken to be this provider's when a span names none."""
    fallbacks: tuple[Name, ...] = ()
    """Providers whose models this one resells at their price."""
    models: tuple[ListedModel, ...] = ()


class TeamRates(Document):
    models: tuple[TeamPrice, ...] = ()
    exchange_rates: tuple[ExchangeRate, ...] = ()

    @model_validator(mode="after")
    def _has_no_repeats(self) -> Self:
        for entries in (self.models, self.exchange_rates):
            for subject, count in Counter(entry.subject for entry in entries).items():
                if count > 1:
                    raise ValueError(f"{subject} is listed twice; keep one, or give each its `since`")
        return self


class Prices(TeamRates):
    source: str | None = None
    """Where the catalogue came from."""
    catalogue: tuple[Provider, ...] = ()

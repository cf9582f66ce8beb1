"""Half-open UTC time windows, and the spellings of times and durations that people use."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta

from traceeval.errors import TraceevalError

Moment = str | date | datetime

MILLISECOND_NS = 10**6
SECOND_NS = 10**9
HOUR_NS = 3600 * SECOND_NS
DAY_NS = 24 * HOUR_NS
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
# Year first, which no locale reads another way; separators and padding are free.
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d{1,2})[-/.](\d{1,2})(?:(?:T|\s+)(\d{1,2})(:.*))?")


def parse_time(value: Moment) -> datetime:
    """An instant in UTC. A time without an offset is UTC, never the host's zone."""
    if isinstance(value, str):
        text = re.sub(r"\s*(UTC|GMT|Z)$", "Z", value.strip().upper())
        if match := _YEAR_FIRST.fullmatch(text):
            year, month, day, hour, rest = match.groups()
            text = f"{year}-{month:0>2}-{day:0>2}" + (f"T{hour:0>2}{rest.replace(' ', '')}" if hour else "")
        try:
            value = datetime.fromisoformat(text)
        except ValueError:
            raise ValueError(f"{value!r} is not a time; write 2026-06-01 or 2026-06-01T09:30:00Z") from None
    elif not isinstance(value, date):
        raise ValueError(f"{value!r} is not a time; write 2026-06-01 or 2026-06-01T09:30:00Z")
    if not isinstance(value, datetime):
        value = datetime(value.year, value.month, value.day, tzinfo=UTC)
    if not 1900 < value.year < 2200:
        raise ValueError(f"the year {value.year} is out of range; use one from 1901 to 2199")
    return value.replace(tzinfo=UTC) if value.tzinfo is None else value.astimezone(UTC)


def parse_duration(value: str | timedelta) -> timedelta:
    if isinstance(value, timedelta):
        if value >= timedelta(0):
            return value
    elif match := re.fullmatch(r"(\d{1,6})\s*([smhd])", str(value).strip().lower()):
        return timedelta(seconds=int(match[1]) * _UNITS[match[2]])
    raise ValueError(f"{value!r} is not a duration; write it like 90s, 30m, 2h or 1d")


def iso(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat().replace("+00:00", "Z")


def nanoseconds(value: datetime | timedelta) -> int:
    span = value - EPOCH if isinstance(value, datetime) else value
    return span // timedelta(microseconds=1) * 1000


def from_nanoseconds(value: int) -> datetime:
    return EPOCH + timedelta(microseconds=value // 1000)


@dataclass(frozen=True)
class Window:
    since: datetime
    until: datetime

    def __post_init__(self) -> None:
        if self.until <= self.since:
            raise TraceevalError(
                f"The window from {iso(self.since)} to {iso(self.until)} is empty. Its end is left out, "
                "so give a later one."
            )

    def __str__(self) -> str:
        return " to ".join(iso(moment).removesuffix("T00:00:00Z") for moment in (self.since, self.until))

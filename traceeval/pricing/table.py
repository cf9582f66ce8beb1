"""A price table on disk, and what the roll-up asks of it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import ibis.expr.types as ir

from traceeval.clickhouse import const, fn
from traceeval.common import versions
from traceeval.common.documents import content_sha256, load, read_yaml, validate
from traceeval.errors import TraceevalError
from traceeval.pricing import expressions
from traceeval.pricing.matching import Matcher
from traceeval.pricing.schema import Prices

FOLDER = "pricing"
_SEPARATOR = "\n"


@dataclass(frozen=True)
class PriceTable:
    version: str
    sha256: str
    """Of what the file says; the hash that `contracts.lock` holds."""
    prices: Prices = field(repr=False, compare=False)

    def estimate(
        self,
        pairs: Iterable[tuple[str, str]],
        *,
        provider: ir.StringValue,
        model: ir.StringValue,
        at: ir.TimestampValue,
        input_tokens: ir.IntegerValue,
        cache_read_tokens: ir.IntegerValue,
        cache_write_tokens: ir.IntegerValue,
        output_tokens: ir.IntegerValue,
        reasoning_tokens: ir.IntegerValue | None = None,
    ) -> ir.DecimalValue:
        """A call's cost in dollars, or NULL. `pairs` are the (provider, model) values that occur.

        Input includes cached tokens and output includes reasoning. Only the input count must be known.
        """
        matcher = Matcher(self.prices)
        schedules = {
            _SEPARATOR.join(pair): tuple(prices)
            for pair in sorted(map(tuple, pairs))
            if (prices := matcher.prices(*pair))
        }
        tokens = {
            "input": input_tokens,
            "cache_read": cache_read_tokens,
            "cache_write": cache_write_tokens,
            "output": output_tokens,
            "reasoning": const(0) if reasoning_tokens is None else reasoning_tokens,
        }
        name = fn("concat", provider, _SEPARATOR, model, type="string")
        return expressions.estimate(schedules, name, at, tokens)

    def to_usd(
        self, amount: ir.DecimalValue, currency: ir.StringValue, at: ir.TimestampValue
    ) -> ir.DecimalValue:
        """NULL for a currency with no rate on that day."""
        return expressions.to_usd(self.prices.exchange_rates, amount, currency, at)


def find_prices(version_or_path: str | Path, contracts: Path) -> PriceTable | None:
    """None for a version that `contracts` does not have. A path must exist."""
    if isinstance(version_or_path, Path) or version_or_path.lower().endswith((".yml", ".yaml")):
        path = Path(version_or_path).expanduser().absolute()
        return open_prices(path, path.parent.parent)
    path = contracts / FOLDER / f"{version_or_path}.yml"
    if not re.fullmatch(versions.NAME_PATTERN, version_or_path) or not path.exists():
        return None
    return open_prices(path, contracts)


def open_prices(path: Path, contracts: Path) -> PriceTable:
    data = read_yaml(path)
    prices = validate(Prices, data, str(path))
    digest = content_sha256(data)
    versions.refuse_edited(path, contracts, digest)
    return PriceTable(path.stem, digest, prices)


def check_prices(path: str | Path) -> None:
    load(Prices, Path(path))


def missing_prices(version: str, contracts: Path) -> TraceevalError:
    return TraceevalError(
        f"There is no price table {version} in {contracts / 'pricing'}. "
        f"Pin it with `traceeval prices pin {version}`."
    )

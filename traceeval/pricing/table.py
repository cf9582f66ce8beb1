"""A price table on disk."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from traceeval.common import versions
from traceeval.common.disk import typed_path
from traceeval.common.documents import content_sha256, load, read_yaml, validate
from traceeval.errors import TraceevalError
from traceeval.pricing.matching import Matcher
from traceeval.pricing.schema import Prices

FOLDER = "pricing"


@dataclass(frozen=True)
class PriceTable:
    version: str
    sha256: str
    """Of what the file says; the hash that `contracts.lock` holds."""
    prices: Prices = field(repr=False, compare=False)

    @cached_property
    def matcher(self) -> Matcher:
        return Matcher(self.prices)


def find_prices(version_or_path: str | Path, contracts: Path) -> PriceTable | None:
    """None for a version that `contracts` does not have. A path must exist."""
    if isinstance(version_or_path, Path) or version_or_path.lower().endswith((".yml", ".yaml")):
        path = typed_path(version_or_path).absolute()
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

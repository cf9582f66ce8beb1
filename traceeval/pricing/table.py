"""A price table: a file, or the installed catalogue."""

import re
from collections.abc import Callable
from functools import cache, cached_property
from importlib import metadata
from pathlib import Path
from typing import Any

from traceeval.common import versions
from traceeval.common.disk import typed_path
from traceeval.common.documents import content_sha256, load, parse_yaml, read_document, validate
from traceeval.errors import TraceevalError
from traceeval.pricing.catalogue import catalogue, table_content
from traceeval.pricing.matching import Matcher
from traceeval.pricing.schema import Prices

FOLDER = "pricing"


class PriceTable:
    def __init__(self, version: str, content: Callable[[], bytes], origin: str) -> None:
        """Nothing is read until it is needed."""
        self.version = version
        self._content, self._origin = content, origin

    def __repr__(self) -> str:
        return f"PriceTable({self.version!r})"

    @cached_property
    def content(self) -> bytes:
        return self._content()

    @cached_property
    def _data(self) -> Any:
        return parse_yaml(self.content, self._origin)

    @cached_property
    def sha256(self) -> str:
        """Of what it says; the hash that `contracts.lock` holds."""
        return content_sha256(self._data)

    @property
    def cache_key(self) -> str:
        return content_sha256(self.version)[:16] if self is installed() else self.sha256[:16]

    @cached_property
    def prices(self) -> Prices:
        return validate(Prices, self._data, self._origin)

    @cached_property
    def matcher(self) -> Matcher:
        return Matcher(self.prices)

    def pin(self, contracts: Path) -> None:
        """Publish it under its version, unless that is done."""
        if (pinned := find_prices(self.version, contracts)) is None or pinned is installed():
            versions.publish(contracts, f"{FOLDER}/{self.version}.yml", self.content)
        elif pinned.sha256 != self.sha256:
            raise TraceevalError(
                f"{contracts / FOLDER} has other rates under the name {self.version}. Take the snapshot with "
                f"pricing={self.version!r}, or rename this table."
            )


@cache
def installed() -> PriceTable:
    """The rates of the installed genai-prices."""
    name = f"genai-prices-{metadata.version('genai-prices')}"
    return PriceTable(name, lambda: table_content(catalogue()), name)


def exploring_prices(given: str | Path | PriceTable | None, contracts: Path) -> PriceTable | None:
    """With none given, the installed rates, as they were pinned if they have been. "none" is no table."""
    if isinstance(given, PriceTable):
        return given
    if str(given).lower() == "none" and given is not None:
        return None
    if (table := find_prices(given or installed().version, contracts)) is None:
        raise MissingPrices(str(given), contracts)
    return table


def find_prices(version_or_path: str | Path, contracts: Path) -> PriceTable | None:
    """None for a version that is neither in `contracts` nor installed. A path must exist."""
    if isinstance(version_or_path, Path) or version_or_path.lower().endswith((".yml", ".yaml")):
        path = typed_path(version_or_path).absolute()
        return open_prices(path, path.parent.parent)
    path = contracts / FOLDER / f"{version_or_path}.yml"
    if not re.fullmatch(versions.NAME_PATTERN, version_or_path) or not path.exists():
        return installed() if version_or_path == installed().version else None
    return open_prices(path, contracts)


def open_prices(path: Path, contracts: Path) -> PriceTable:
    content = read_document(path)
    table = PriceTable(path.stem, lambda: content, str(path))
    table.prices  # noqa: B018  A bad table is refused now.
    versions.refuse_edited(path, contracts, table.sha256)
    return table


def check_prices(path: str | Path) -> None:
    load(Prices, Path(path))


class MissingPrices(TraceevalError):
    def __init__(self, version: str, contracts: Path) -> None:
        super().__init__(
            f"There is no price table {version} in {contracts / FOLDER}. "
            f"Pin it with `traceeval prices pin {version}`."
        )

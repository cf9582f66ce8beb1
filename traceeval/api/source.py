"""`connect`, and the source that it returns."""

import os
from contextlib import AbstractContextManager
from pathlib import Path

from traceeval.api.snapshot import Snapshot, take_snapshot
from traceeval.common import documents
from traceeval.common.window import Moment
from traceeval.errors import TraceevalError
from traceeval.pricing import PriceTable, find_prices, missing_prices
from traceeval.schema.settings import Settings, load_settings
from traceeval.sources.base import Layout
from traceeval.sources.locations import Location, locate


class Source:
    """Traces in files or in ClickHouse. It is only ever read."""

    def __init__(self, location: Location, settings: Settings) -> None:
        self.location = location
        self.settings = settings

    def __repr__(self) -> str:
        return f"Source({self.location.name!r})"

    def open(self, extra_keys: frozenset[str] = frozenset()) -> AbstractContextManager[Layout]:
        """The source as it stands now. `extra_keys` are attributes to be read besides the mapping's."""
        return self.location.open(self.settings, extra_keys)

    def snapshot(
        self,
        since: Moment | None = None,
        until: Moment | None = None,
        *,
        pricing: str | Path | PriceTable | None = None,
        contracts: str | Path = "contracts",
    ) -> Snapshot:
        """One row per trace that starts in [since, until). An end left out is the source's own.

        `pricing` is a pinned price table under `contracts`, by version or by path.
        """
        pricing = pricing or self.settings.pricing
        if isinstance(pricing, str | Path):
            version, pricing = pricing, find_prices(pricing, Path(contracts))
            if pricing is None:
                raise missing_prices(str(version), Path(contracts))
        return take_snapshot(self, since, until, pricing)


def connect(
    source: str | os.PathLike[str] | Source | None = None,
    *,
    config: str | Path | None = None,
    span_margin: str | None = None,
) -> Source:
    """Open trace files, a ClickHouse server or a chDB folder.

    Left out, `source` is TRACEEVAL_SOURCE or else the one in `config`, which defaults to ./traceeval.yml.
    """
    if isinstance(source, Source):
        return source
    settings = load_settings(config)
    if span_margin is not None:
        checked = documents.validate(Settings, {"span_margin": span_margin}, "connect")
        settings = settings.model_copy(update={"span_margin": checked.span_margin})
    text = os.fspath(source or "") or os.environ.get("TRACEEVAL_SOURCE")
    if not text and settings.source:
        is_url = "://" in settings.source
        text = (
            settings.source
            if is_url
            else str(Path(config or ".").parent / Path(settings.source).expanduser())
        )
    if not text:
        raise TraceevalError(
            "No source is given. Pass one, or set TRACEEVAL_SOURCE or `source` in traceeval.yml."
        )
    return Source(locate(text), settings.model_copy(update={"source": None}))

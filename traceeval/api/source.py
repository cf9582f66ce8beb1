"""`connect`, and the source that it returns."""

import os
from pathlib import Path

from traceeval.api.snapshot import Snapshot
from traceeval.common import documents
from traceeval.common.disk import typed_path
from traceeval.common.window import Moment
from traceeval.common.workspace import HERE
from traceeval.errors import TraceevalError
from traceeval.pricing import PriceTable, exploring_prices
from traceeval.schema.settings import Settings, load_settings
from traceeval.sources.locations import locate
from traceeval.sources.source import TraceSource


class Source(TraceSource):
    """Traces in files or in ClickHouse, as `connect` returns them. They are only ever read.

    Examples:
        >>> te.connect("traces")
        Source('traces')
    """

    def snapshot(
        self,
        since: Moment | None = None,
        until: Moment | None = None,
        *,
        pricing: str | Path | PriceTable | None = None,
        contracts: str | Path = HERE.contracts,
    ) -> Snapshot:
        """The traces that start in a window, rolled up and kept in the cache.

        Args:
            since: The window's start, in UTC unless it has an offset. By default the source's first day.
                A length such as "7d" or "12h" is counted back from the source's newest trace.
            until: Its end, which is left out, or such a length. By default just past the source's last trace.
            pricing: A price table, by version or by path, or "none". By default the one in
                traceeval.yml, and else the rates of the installed genai-prices.
            contracts: The folder in which a version is sought.

        Examples:
            >>> str(te.connect("traces").snapshot("2026-06-01", "2026-06-02T12:00").window)
            '2026-06-01 to 2026-06-02T12:00:00Z'
        """
        return Snapshot.take(
            self, since, until, exploring_prices(pricing or self.settings.pricing, Path(contracts))
        )


def connect(
    source: str | os.PathLike[str] | Source | None = None,
    *,
    config: str | Path | None = None,
    span_margin: str | None = None,
) -> Source:
    """Open trace files, a ClickHouse server or a chDB folder.

    Args:
        source: A path, a glob, or a clickhouse:// or chdb:// URL. By default TRACEEVAL_SOURCE, and else the
            one in `config`.
        config: The team's settings. By default traceeval.yml in the working folder, if it is there.
        span_margin: How far from its root a span may start, such as "2h", in place of the one in `config`.

    Examples:
        >>> te.connect("traces", span_margin="2h").settings.span_margin.seconds
        7200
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
        text = settings.source if is_url else str(Path(config or ".").parent / typed_path(settings.source))
    if not text:
        raise TraceevalError(
            "No source is given. Pass one, or set TRACEEVAL_SOURCE or `source` in traceeval.yml."
        )
    return Source(locate(text), settings.model_copy(update={"source": None}))

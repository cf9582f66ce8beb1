"""From a source string to the layout behind it."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from traceeval.clickhouse import identifier
from traceeval.engine import Embedded, Engine
from traceeval.errors import TraceevalError
from traceeval.sampler.summaries import WithSummaries
from traceeval.server import Server
from traceeval.settings import Settings
from traceeval.sources import otel
from traceeval.sources.base import Layout, StoredTable
from traceeval.sources.files import find_files
from traceeval.sources.trace_files import FileLayout

SERVER_PORTS = {"clickhouse": 8123, "clickhouses": 8443}
OPTIONS = ("table", "database")
DEFAULT_TABLES = ("otel_traces",)
_URL = re.compile(r"([a-z][a-z0-9+.-]*)://(?:([^:@/]*)(?::(.*))?@)?(.*)", re.IGNORECASE | re.DOTALL)


class Location(ABC):
    name: str
    """The source as a string that is safe to show and to store: it has no password."""

    @abstractmethod
    @contextmanager
    def open(self, settings: Settings, extra_keys: frozenset[str]) -> Iterator[Layout]: ...


class Files(Location):
    def __init__(self, pattern: str) -> None:
        find_files(pattern)
        self.name = pattern
        self._pattern = str(Path(pattern).expanduser().absolute())

    @contextmanager
    def open(self, settings: Settings, extra_keys: frozenset[str]) -> Iterator[Layout]:
        found = find_files(self.name if str(Path(self.name).absolute()) == self._pattern else self._pattern)
        layout = FileLayout(found.paths, settings, extra_keys)
        layout.notes += found.notes
        yield layout


class Database(Location):
    def __init__(self, name: str, engine: Engine, database: str, options: dict[str, str]) -> None:
        self.name = name
        self.engine = engine
        self.database = database
        self.options = options
        with engine.session():
            self._table()

    @contextmanager
    def open(self, settings: Settings, extra_keys: frozenset[str]) -> Iterator[Layout]:
        with self.engine.session():
            table, columns = self._table()
            if columns.keys() >= otel.REQUIRED:
                spans = WithSummaries(table)
                yield otel.OtelLayout(self.engine, settings, spans.parts, spans.path, columns)
            else:
                raise TraceevalError(f"The table {table.path} is in no known layout. See docs/sources.md.")

    def _table(self) -> tuple[StoredTable, dict[str, str]]:
        names = [self.options["table"]] if "table" in self.options else DEFAULT_TABLES
        for name in names:
            table = StoredTable(self.engine, self.database, name)
            if columns := table.columns():
                return table, columns
        present = [row["name"] for row in self.engine.rows(f"SHOW TABLES FROM {identifier(self.database)}")]
        raise TraceevalError(
            f"{self.engine.label} has no table {' or '.join(names)} in the database {self.database!r}. "
            + (
                f"Add ?table= with one of: {', '.join(present[:20])}."
                if present
                else "It has no tables at all."
            )
        )


def locate(source: str) -> Location:
    # The password is cut out by pattern first: URL parsers stumble on an unescaped /, ? or # and then quote it.
    url = _URL.fullmatch(source.strip())
    if not url:
        if re.match(r"[^/\\]*:[^/\\]*@|clickhouses?:", source) and not Path(source).exists():
            raise TraceevalError("The source is not a URL. Write it as clickhouse://user@host:8123/database.")
        return Files(source)
    scheme, user, password = url[1].lower(), unquote(url[2] or "default"), url[3]
    if scheme not in (*SERVER_PORTS, "chdb"):
        raise TraceevalError(
            f"{scheme}:// is not a source. Use clickhouse://, clickhouses://, chdb:// or a path."
        )
    place, _, query = url[4].partition("?")
    options = dict(parse_qsl(query))
    if options.keys() - set(OPTIONS):
        raise TraceevalError(
            f"The source's URL has an option that is not one of {', '.join(OPTIONS)}. A password goes before "
            "the @ or in CLICKHOUSE_PASSWORD."
        )
    suffix = f"?{urlencode(options)}" if options else ""
    if scheme == "chdb":
        folder = Path(unquote(place)).expanduser().resolve()
        if not (folder / "metadata").is_dir():
            raise TraceevalError(f"{folder} is not a chDB folder. Write it as chdb:///path/to/folder.")
        return Database(
            f"chdb://{folder}{suffix}", Embedded(folder), options.get("database", "default"), options
        )
    try:
        parts = urlsplit(f"//{place}")
        host, port = parts.hostname or "", parts.port or SERVER_PORTS[scheme]
    except ValueError:
        host = ""
    if not host:
        raise TraceevalError(
            "The source's host or port is malformed. Write clickhouse://user@host:8123/database."
        )
    database = unquote(parts.path.strip("/")) or options.get("database", "default")
    secret = os.environ.get("CLICKHOUSE_PASSWORD", "") if password is None else unquote(password)
    server = Server(
        f"[{host}]" if ":" in host else host, port, user, secret, database, scheme == "clickhouses"
    )
    name = f"{scheme}://{url[2] or 'default'}@{place}{suffix}"
    return Database(name, server, database, options)


def password_in(source: str) -> str | None:
    url = _URL.fullmatch(source.strip())
    return unquote(url[3]) if url and url[3] is not None else None

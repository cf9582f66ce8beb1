"""From a source string to the layout behind it."""

import os
import re
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from traceeval.clickhouse.embedded import Embedded
from traceeval.clickhouse.engine import Engine
from traceeval.clickhouse.server import Server
from traceeval.clickhouse.sql import identifier
from traceeval.common.disk import typed_path
from traceeval.common.wording import listed
from traceeval.errors import TraceevalError
from traceeval.schema.settings import TABLE_FILE, Settings
from traceeval.sources import opik
from traceeval.sources.base import Layout
from traceeval.sources.files import find_files
from traceeval.sources.files.downloads import phoenix
from traceeval.sources.files.downloads.langfuse import IsLangfuse
from traceeval.sources.files.layout import FileLayout
from traceeval.sources.langfuse import tables as langfuse
from traceeval.sources.langfuse.download import local_tables
from traceeval.sources.otel import maps as otel
from traceeval.sources.otel import signoz
from traceeval.sources.otel.json_columns import OtelJsonLayout
from traceeval.sources.otel.parquet import parquet_layout
from traceeval.sources.stored import StoredTable
from traceeval.sources.summary.cells import find_column, folded, names_of
from traceeval.sources.summary.layout import SummaryLayout
from traceeval.sources.summary.tables import Staging, Table, file_tables, is_parquet, parquet_schema
from traceeval.sources.versioned.layout import VersionedLayout

SERVER_PORTS = {"clickhouse": 8123, "clickhouses": 8443}
OPTIONS = ("table", "database", "project", "score", "payloads")
DEFAULT_TABLES = ("otel_traces", "events_full", "observations", *signoz.TABLES, "spans", "trace_roots")
TRACE_FILES, SPAN_TABLES, SUMMARIES = "trace files", "exports of otel_traces", "summary tables"
# All up to the last @ is the account, so no part of a password can pass for the host.
_URL = re.compile(
    r"([a-z][a-z0-9+.-]*)://(?:(?<!chdb://)([^:]*)(?::(.*))?@)?([^@]*|(?<=chdb://).*)",
    re.IGNORECASE | re.DOTALL,
)


class Location(ABC):
    name: str
    """The source as a string that is safe to show and to store: it has no password."""

    @abstractmethod
    @contextmanager
    def open(self, settings: Settings, extra_keys: frozenset[str]) -> Iterator[Layout]: ...


class Files(Location):
    def __init__(self, source: str) -> None:
        self.name = source
        option = re.fullmatch(r"(.*)\?(payloads|score)=(.*)", source, re.DOTALL)
        self._given = option[1] if option else source
        self._options = {option[2]: option[3]} if option else {}
        self._payloads = _absolute(self._options["payloads"]) if "payloads" in self._options else None
        self._pattern = _absolute(self._given)
        find_files(self._given)

    @contextmanager
    def open(self, settings: Settings, extra_keys: frozenset[str]) -> Iterator[Layout]:
        found = find_files(
            self._given if str(Path(self._given).absolute()) == self._pattern else self._pattern
        )
        payloads = self._payloads or settings.summary.payloads
        skipped = _payload_files(payloads) if payloads and TABLE_FILE.search(payloads) else []
        kinds: dict[str, list[Path]] = {}
        for path in found.paths:
            if not any(map(path.samefile, skipped)):
                kinds.setdefault(_kind(path, settings), []).append(path)
        if len(kinds) != 1:
            held = " and ".join(f"{kind} ({paths[0]})" for kind, paths in kinds.items()) or "only payloads"
            raise TraceevalError(
                f"{self._given} holds {held}. Choose one kind, with a glob such as '*.parquet'."
            )
        ((kind, paths),) = kinds.items()
        with ExitStack() as cleanup:
            staging = _staging(cleanup)
            if kind == SUMMARIES:
                _refuse_unused(self._options, "payloads")
                tables = _file_tables(paths, settings.summary.columns, settings, staging)
                layout: Layout = SummaryLayout(tables, _payloads(payloads, None, settings, staging), settings)
            elif kind == SPAN_TABLES:
                _refuse_unused(self._options)
                layout = parquet_layout(paths, settings)
            else:
                layout = self._trace_files(paths, settings, extra_keys, staging)
            layout.notes += found.notes
            yield layout

    def _trace_files(
        self, paths: list[Path], settings: Settings, extra_keys: frozenset[str], staging: Staging
    ) -> Layout:
        """Only reading them tells whether they are Langfuse's, and the cache spares the others that."""
        try:
            layout: Layout = FileLayout(paths, settings, extra_keys)
            _refuse_unused(self._options)
        except IsLangfuse:
            _refuse_unused(self._options, "score")
            table, notes = local_tables(paths, staging)
            tables, _ = langfuse.tables_beside(table)
            layout = VersionedLayout(tables, settings, extra_keys, None, self._options.get("score"))
            layout.notes += notes
        return layout


def _absolute(path: str) -> str:
    return str(Path(os.path.expanduser(path)).absolute())  # noqa: PTH111 - Path's raises for an unknown user


def _kind(path: Path, settings: Settings) -> str:
    if not TABLE_FILE.search(path.name):
        return TRACE_FILES
    if not is_parquet(path):
        return SUMMARIES
    names = set(parquet_schema(path).names)
    if names >= otel.REQUIRED:
        return SPAN_TABLES
    is_mapped = settings.summary.columns.get("trace_id") in names
    return TRACE_FILES if phoenix.is_row(names) and not is_mapped else SUMMARIES


def _staging(cleanup: ExitStack) -> Staging:
    """For copies that may hold prompts. They have no name, so not even a killed process leaves one behind."""
    return lambda: cleanup.enter_context(tempfile.TemporaryFile())


def _file_tables(
    paths: list[Path], given: Mapping[Any, str], settings: Settings, staging: Staging
) -> list[Table]:
    id_names = set(map(folded, names_of("trace_id", given, settings)))
    return file_tables(paths, lambda names: any(folded(name) in id_names for name in names), staging)


def _payload_files(pattern: str) -> list[Path]:
    return find_files(pattern).paths


def _payloads(
    name: str | None, beside: StoredTable | None, settings: Settings, staging: Staging
) -> Table | None:
    if not name:
        return None
    if TABLE_FILE.search(name):
        table, *others = _file_tables(
            _payload_files(name), settings.summary.payload_columns, settings, staging
        )
        if others:
            raise TraceevalError(
                f"{table.name} and {others[0].name} have different columns. Give files of one shape."
            )
        return table
    if not (beside and beside.beside(name).columns()):
        raise TraceevalError(
            f"There is no payload table {name!r}. Name a table beside the summary, or a Parquet or CSV file."
        )
    return Table.stored(beside.beside(name))


def _refuse_unused(options: Mapping[str, str], *used: str) -> None:
    if unused := options.keys() - {"table", "database", *used}:
        raise TraceevalError(f"?{min(unused)}= has no meaning for this source's layout. Remove it.")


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
        with self.engine.session(), ExitStack() as cleanup:
            table, columns = self._table()
            options = self.options
            if columns.keys() >= otel.REQUIRED:
                _refuse_unused(options)
                kind = OtelJsonLayout if columns["SpanAttributes"].startswith("JSON") else otel.OtelLayout
                yield kind(otel.OtelTable.stored(table), settings)
            elif columns.keys() >= signoz.REQUIRED:
                _refuse_unused(options)
                yield signoz.SignozLayout(table, settings)
            elif langfuse.role_of(columns) or opik.is_opik(columns):
                _refuse_unused(options, "project", "score")
                tables, notes = (opik if opik.is_opik(columns) else langfuse).tables_beside(table)
                layout = VersionedLayout(
                    tables, settings, extra_keys, options.get("project"), options.get("score")
                )
                layout.notes += notes
                yield layout
            elif find_column(columns, names_of("trace_id", settings.summary.columns, settings), table.name):
                _refuse_unused(options, "payloads")
                named = options.get("payloads", settings.summary.payloads)
                payloads = _payloads(named, table, settings, _staging(cleanup))
                yield SummaryLayout([Table.stored(table)], payloads, settings)
            else:
                raise TraceevalError(
                    f"The table {table.name} is in no known layout. Choose another with ?table=, or name its "
                    "columns under `summary` in traceeval.yml, as docs/sources.md shows."
                )

    def _table(self) -> tuple[StoredTable, dict[str, str]]:
        names = [self.options["table"]] if "table" in self.options else DEFAULT_TABLES
        tables = [StoredTable(self.engine, self.database, name) for name in names]
        for table in tables:
            # `spans` is a common name, so it is taken unasked only if it is Opik's.
            if (columns := table.columns()) and (
                table.name != "spans" or not tables[1:] or opik.is_opik(columns)
            ):
                return table, columns
        if all(table.is_denied for table in tables):
            wanted = f"{identifier(self.database)}.*" if tables[1:] else tables[0].path
            raise TraceevalError(
                f"{self.engine.label} does not let this account see {listed(names, len(names))} "
                f"in {self.database!r}. Check the name, add ?table=, or GRANT SELECT ON {wanted}."
            )
        present = [row["name"] for row in self.engine.rows(f"SHOW TABLES FROM {identifier(self.database)}")]
        raise TraceevalError(
            f"{self.engine.label} has no table {' or '.join(names)} in the database {self.database!r}. "
            + (f"Add ?table= with one of: {listed(present, 20)}." if present else "It has no tables at all.")
        )


def locate(source: str) -> Location:
    # The password is cut out first: URL parsers stumble on an unescaped /, ? or # and then quote it.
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
    if options.keys() - set(OPTIONS) or re.search(r"[?&]password=", source, re.IGNORECASE):
        raise TraceevalError(
            f"The source's URL has an option that is not one of {', '.join(OPTIONS)}. A password goes before "
            "the @ or in CLICKHOUSE_PASSWORD."
        )
    suffix = f"?{urlencode(options)}" if options else ""
    if scheme == "chdb":
        folder = typed_path(unquote(place)).resolve()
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
    if ":" in user:
        raise TraceevalError("The source's user has a colon, which HTTP cannot send. Use another account.")
    secret = os.environ.get("CLICKHOUSE_PASSWORD", "") if password is None else unquote(password)
    server = Server(
        f"[{host}]" if ":" in host else host, port, user, secret, database, scheme == "clickhouses"
    )
    name = f"{scheme}://{url[2] or 'default'}@{place}{suffix}"
    return Database(name, server, database, options)


def password_in(source: str) -> str | None:
    url = _URL.fullmatch(source.strip())
    return unquote(url[3]) if url and url[3] is not None else None

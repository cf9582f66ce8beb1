"""Langfuse's JSON files as local copies of its tables, so that one mapping serves both."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from traceeval.clickhouse.embedded import local
from traceeval.common.progress import progress
from traceeval.common.wording import listed
from traceeval.errors import TraceevalError
from traceeval.sources.files import chunks, decoding
from traceeval.sources.files.downloads.langfuse import Download, Row
from traceeval.sources.files.finding import left_out
from traceeval.sources.files.otlp import Unreadable
from traceeval.sources.stored import Part, StoredTable
from traceeval.sources.summary.tables import Staging, file_part, read_staged

WRITE_BYTES = 16 * 2**20
_TEXT, _TIME = pa.large_string(), pa.timestamp("ns", "UTC")
# Each column's type in Arrow and in ClickHouse, where it is not text. A null becomes the type's default.
_TYPES = {
    **dict.fromkeys(("timestamp", "start_time", "event_ts"), (_TIME, "DateTime64(9, 'UTC')")),
    **dict.fromkeys(("end_time", "completion_start_time"), (_TIME, "Nullable(DateTime64(9, 'UTC'))")),
    **dict.fromkeys(("tags", "metadata_names", "metadata_values"), (pa.list_(_TEXT), "Array(String)")),
    **dict.fromkeys(
        ("usage_details", "provided_usage_details"), (pa.map_(_TEXT, pa.int64()), "Map(String, Int64)")
    ),
    **dict.fromkeys(
        ("cost_details", "provided_cost_details"),
        (pa.map_(_TEXT, pa.decimal128(38, 12)), "Map(String, Decimal(38, 12))"),
    ),
    **dict.fromkeys(("is_deleted", "is_app_root"), (pa.uint8(), "UInt8")),
    "metadata": (pa.map_(_TEXT, _TEXT), "Map(String, String)"),
    "value": (pa.float64(), "Float64"),
}
_EVERY = "project_id event_ts is_deleted name environment"
_OF_TRACE = "release user_id session_id tags"
_OF_OBSERVATION = """trace_id type start_time end_time completion_start_time level status_message version
    input output prompt_name prompt_version provided_model_name model_parameters
    usage_details provided_usage_details cost_details provided_cost_details"""
TABLES = {
    table: {name: _TYPES.get(name, (_TEXT, "String")) for name in f"{_EVERY} {own}".split()}
    for table, own in {
        "traces": f"id timestamp version input output metadata {_OF_TRACE}",
        "observations": f"id parent_observation_id metadata {_OF_OBSERVATION}",
        "events_full": "span_id parent_span_id is_app_root trace_name metadata_names metadata_values "
        f"{_OF_OBSERVATION} {_OF_TRACE}",
        "scores": "id trace_id observation_id timestamp data_type value string_value",
    }.items()
}


@dataclass(frozen=True)
class LocalTable(StoredTable):
    sql: dict[str, str]
    """What follows FROM, for this table and those beside it."""
    files: list[Part]

    def beside(self, name: str) -> "LocalTable":
        return replace(self, name=name)

    @property
    def path(self) -> str:
        return self.sql[self.name]

    @property
    def is_denied(self) -> bool:
        return False

    def columns(self) -> dict[str, str]:
        return _columns(self.name)

    def parts(self, *time_columns: str) -> list[Part]:
        return self.files

    def edits(self) -> None:
        """Any row may have changed with a file."""


def local_tables(paths: Sequence[Path], staging: Staging) -> tuple[LocalTable, list[str]]:
    """One of the tables, and notes. They hold prompts, so they are not kept in the cache."""
    parts, download, others = list(map(file_part, paths)), Download(), []
    files = {table: staging() for table in TABLES}
    with ExitStack() as open_files:
        writers = {table: open_files.enter_context(_Writer(table, file)) for table, file in files.items()}
        for path in progress(paths, "Reading Langfuse files", "file"):
            count = 0
            for table, row in _rows(path, download):
                writers[table].add(row | {"project_id": "download"})
                count += 1
            others += [] if count else [path]
    if missing := download.named - download.present:
        raise TraceevalError(
            f"The Langfuse traces in {listed(paths, 3)} name observations that are not in the files "
            f"({len(missing):,}). Add the observations, or download each trace by its id."
        )
    notes = [f"{what}: {count:,}." for what, count in download.skipped.items()] + left_out(others, "no spans")
    if download.page_is_last == {False}:
        notes.append("The last page of Langfuse's answer is not among the files, so traces may lack spans.")
    sql = {table: read_staged(file, _columns(table)) for table, file in files.items()}
    return LocalTable(local(), "", "observations", sql, parts), notes


def _columns(table: str) -> dict[str, str]:
    return {name: dtype for name, (_, dtype) in TABLES[table].items()}


def _rows(path: Path, download: Download) -> Iterator[tuple[str, Row]]:
    """A file of other JSON has none. Among Langfuse's records, such JSON may be a damaged one."""
    has_rows, foreign = False, None
    for chunk in chunks.read_chunks(path):
        try:
            for table, row in _chunk_rows(chunk.data, download):
                if table:
                    has_rows = True
                    yield table, row
                else:
                    foreign = foreign or chunk
        except decoding.Malformed as problem:
            raise chunks.refusal(path, chunk.offset, problem, problem.lines_before) from None
        except Unreadable:
            raise _refusal(path, chunk, refuse_foreign=False) from None
    if has_rows and foreign:
        raise _refusal(path, foreign, refuse_foreign=True)


def _chunk_rows(data: bytes, download: Download) -> Iterator[tuple[str, Any]]:
    mixed = Unreadable("these spans are not Langfuse's, as other files are. Choose one kind, with a glob")
    if chunks.is_protobuf(data := chunks.unpacked(data)):
        raise mixed
    with decoding.explained(data):
        for document in decoding.documents(data):
            for table, row in download.rows(document):
                if not table and decoding.holds_telemetry(msgspec.json.encode(row)):
                    raise mixed
                yield table, row


def _refusal(path: Path, chunk: chunks.Chunk, *, refuse_foreign: bool) -> TraceevalError:
    def fault(data: bytes) -> Unreadable | None:
        try:
            tables = {table for table, _ in _chunk_rows(data, Download())}
        except Unreadable as problem:
            return problem.with_traceback(None)
        return Unreadable(decoding.NOT_TRACES) if refuse_foreign and "" in tables else None

    problem = fault(chunk.data)
    assert problem
    return chunks.refusal(path, chunk.offset, problem, decoding.lines_before(problem, chunk.data, fault))


class _Writer(pq.ParquetWriter):
    def __init__(self, table: str, file: Any) -> None:
        super().__init__(file, pa.schema({name: kind for name, (kind, _) in TABLES[table].items()}))
        self.held: list[Row] = []
        self.held_bytes = 0

    def add(self, row: Row) -> None:
        self.held.append(row)
        texts = (row.get("input"), row.get("output"), *row.get("metadata", {}).values())
        self.held_bytes += 1024 + sum(len(text or "") for text in texts)
        if self.held_bytes >= WRITE_BYTES:
            self._flush()

    def _flush(self) -> None:
        self.write_table(pa.Table.from_pylist(self.held, self.schema))
        self.held, self.held_bytes = [], 0

    def __exit__(self, *_: object) -> None:
        self._flush()
        self.close()

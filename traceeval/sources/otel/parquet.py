"""Parquet files that were exported from an `otel_traces` table."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from traceeval.clickhouse.embedded import local
from traceeval.errors import TraceevalError
from traceeval.schema.settings import Settings
from traceeval.sources.otel.json_columns import OtelJsonLayout
from traceeval.sources.otel.maps import OtelLayout, OtelTable
from traceeval.sources.stored import Part
from traceeval.sources.summary.tables import file_part, parquet_schema, read_parquet

_TEXT = (
    "TraceId SpanId ParentSpanId TraceState SpanName SpanKind ServiceName ScopeName StatusCode StatusMessage"
)
MAP = "Map(String, String)"
_NANOSECONDS = {"ms": 10**6, "us": 10**3, "ns": 1}


def parquet_layout(paths: Sequence[Path], settings: Settings) -> OtelLayout:
    variants = {_is_json(path): path for path in paths}
    if len(variants) > 1:
        raise TraceevalError(
            f"{variants[True]} has attributes as JSON and {variants[False]} as maps. Give files of one kind."
        )
    columns = otel_columns("JSON" if True in variants else MAP)
    layout = OtelJsonLayout if True in variants else OtelLayout

    def parts() -> list[Part]:
        return [timed_part(file_part(path).name, path) for path in paths]

    return layout(OtelTable(local(), read_parquet(paths, columns), columns, parts), settings)


def otel_columns(attributes: str) -> dict[str, str]:
    """ClickHouse's types of the columns that are read, with attributes of the type `attributes`."""
    # ClickHouse finds `Events.Name` in a nested `Events` too, and gives a missing column its default.
    return dict.fromkeys(_TEXT.split(), "String") | {
        "Timestamp": "DateTime64(9, 'UTC')",
        "Duration": "Int64",
        "SpanAttributes": attributes,
        "ResourceAttributes": attributes,
        "Events.Timestamp": "Array(DateTime64(9, 'UTC'))",
        "Events.Name": "Array(String)",
        "Events.Attributes": f"Array({attributes})",
    }


def _is_json(path: Path) -> bool:
    schema = parquet_schema(path)
    attributes = schema.field("SpanAttributes").type
    if not pa.types.is_timestamp(schema.field("Timestamp").type) or pa.types.is_struct(attributes):
        raise TraceevalError(
            f"{path} needs `Timestamp` as a timestamp and `SpanAttributes` as a map or JSON. Export it with "
            "SELECT * FROM otel_traces FORMAT Parquet."
        )
    return not pa.types.is_nested(attributes)


def timed_part(name: str, path: Path) -> Part:
    """With the times of the file's first and last span, where its statistics have them."""
    with path.open("rb") as file:
        metadata = pq.read_metadata(file)
    place = [column.path for column in metadata.schema].index("Timestamp")
    groups = [metadata.row_group(index).column(place).statistics for index in range(metadata.num_row_groups)]
    if not groups or not all(
        group and group.has_min_max and group.physical_type == "INT64" for group in groups
    ):
        return Part(name)
    unit = _NANOSECONDS[metadata.schema.to_arrow_schema().field("Timestamp").type.unit]
    return Part(
        name,
        min(group.min_raw for group in groups) * unit,
        max(group.max_raw for group in groups) * unit,
    )

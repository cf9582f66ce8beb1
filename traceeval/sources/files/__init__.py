"""Trace files as rows of the collector's `otel_traces` table.

Data moves through finding, chunks, decoding (with jaeger and protobuf), flattening and columns.
`reading` drives these steps, and `staging` keeps their result as Parquet.
"""

from traceeval.sources.files.finding import FoundFiles, find_files
from traceeval.sources.files.staging import Staged, TraceFiles

__all__ = ["FoundFiles", "Staged", "TraceFiles", "find_files"]

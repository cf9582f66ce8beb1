"""Trace files as rows of the collector's `otel_traces` table.

Data moves through finding, chunks, decoding (with downloads, protobuf and logs), flattening and columns.
`reading` drives these steps, and `staging` keeps their result as Parquet.
"""

from traceeval.sources.files.finding import find_files
from traceeval.sources.files.staging import TraceFiles

__all__ = ["TraceFiles", "find_files"]

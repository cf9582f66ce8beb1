"""Trace files as rows of the collector's `otel_traces` table.

finding -> chunks (bytes) -> decoding (OTLP, via jaeger or protobuf) -> columns (Arrow) -> staging (Parquet)
"""

from traceeval.sources.files.finding import FoundFiles, find_files
from traceeval.sources.files.staging import Staged, TraceFiles

__all__ = ["FoundFiles", "Staged", "TraceFiles", "find_files"]

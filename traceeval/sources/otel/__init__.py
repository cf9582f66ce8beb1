"""The collector's `otel_traces` table."""

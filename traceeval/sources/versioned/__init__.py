"""Stores that keep a trace and its observations as rows with versions: Langfuse and Opik."""

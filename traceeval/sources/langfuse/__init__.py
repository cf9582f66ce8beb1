"""Langfuse's tables, v3 and v4."""

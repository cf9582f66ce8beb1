"""Sources of traces. Each turns its own layout into the common span table, or straight into roots."""

"""Questions about a snapshot. Each is answered inside ClickHouse and returns a result that shows itself."""

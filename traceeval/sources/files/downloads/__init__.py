"""What other tools write, as OTLP. Each module knows one tool's format."""

"""From spans to calls to roots, by the rules of docs/counting.md."""

"""Lists and counts in messages."""

from collections.abc import Iterable


def listed(items: Iterable[object], most: int = 10, separator: str = ", ") -> str:
    """As in `a, b, and 3 more`."""
    texts = [str(item) for item in items]
    rest = [f"and {len(texts) - most:,} more"] if len(texts) > most else []
    return separator.join([*texts[:most], *rest])


def counted(count: int, noun: str) -> str:
    """As in `1 trace` and `1,200 traces`."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"

"""The pieces of Markdown that a review is written in. Whatever comes from traces or contracts stays text."""

import re
from collections.abc import Iterable, Sequence

from traceeval.display.hiding import Hider, mask_texts
from traceeval.display.results import UNKNOWN, markdown_text

MOST_LISTED, MOST_ROWS = 6, 30
_FIGURE = re.compile(rf"[-+$]*\d[\d,.]*(%| ms| s| min| h)?|{UNKNOWN}")


def text(words: str) -> str:
    """Words that are already masked."""
    return markdown_text(words).strip()


def masked(words: str) -> str:
    return text(mask_texts([words])[0])


def label(column: str, value: object) -> str:
    """A value of a column, masked. Nothing, for one that is not there."""
    return Hider().cell(column, value) if isinstance(value, str) else ""


def bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def some(items: Sequence[str], elsewhere: str) -> str:
    """The first few as bullets. `elsewhere` begins the sentence that counts the rest."""
    rest = [f"{elsewhere} {len(items) - MOST_LISTED:,} more."] if len(items) > MOST_LISTED else []
    return bullets([*items[:MOST_LISTED], *rest])


def code(content: str, language: str = "text") -> str:
    fence = "`" + max(["``", *re.findall("`+", content)], key=len)
    return f"{fence}{language}\n{content}\n{fence}"


def table(header: Sequence[str], rows: Sequence[Sequence[str]], most: int = 1000) -> str:
    """From cells that are already masked. A column with nothing in it is left out."""
    columns = [
        [name, "--:" if all(map(_FIGURE.fullmatch, cells)) else ":--", *map(text, cells)]
        for name, cells in zip(header, zip(*rows[:most], strict=True), strict=bool(rows))
        if any(cells)
    ]
    lines = [f"| {' | '.join(line)} |" for line in zip(*columns, strict=True)]
    rest = [f"\nThese are the first {most:,} of {len(rows):,} rows."] if len(rows) > most else []
    return "\n".join(lines + rest)


def joined(parts: Sequence[str], word: str = "and") -> str:
    """As in `a, b and c`."""
    return f" {word} ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))

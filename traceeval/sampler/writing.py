"""Collector YAML with comments, in which every value stays the text that it is."""

import re
import textwrap
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

from traceeval.common.documents import plain_decimal


class Comment(str):
    """As a key, a comment above the next key. Its value is ignored."""


class Expanded(str):
    """Our own `${env:NAME}`. In any other string the collector is kept from expanding `$`."""


def comment(text: str) -> dict[str, None]:
    return {Comment(text): None}


def to_text(config: Mapping[str, Any]) -> str:
    return "\n".join(_lines(config, "")) + "\n"


def _lines(block: Mapping[str, Any], indent: str) -> Iterator[str]:
    for key, value in block.items():
        if isinstance(key, Comment):
            yield from (f"{indent}# {line}" for line in textwrap.wrap(key, 104 - len(indent)))
        elif isinstance(value, dict) and value:
            yield f"{indent}{key}:"
            yield from _lines(value, indent + "  ")
        elif not isinstance(value, list):
            yield f"{indent}{key}: {'{}' if value == {} else _scalar(value)}"
        elif not any(isinstance(v, dict) for v in value) and len(row := ", ".join(map(_scalar, value))) < 90:
            yield f"{indent}{key}: [{row}]"
        else:
            yield f"{indent}{key}:"
            for item in value:
                first, *rest = _lines(item, indent + "    ") if isinstance(item, dict) else [_scalar(item)]
                yield f"{indent}  - {first.lstrip()}"
                yield from rest


def _scalar(value: str | int | Decimal) -> str:
    if not isinstance(value, str):
        return plain_decimal(value) if isinstance(value, Decimal) else str(value).lower()
    if re.fullmatch(r"[a-z][\w./-]*|\d+m?s", value, re.ASCII) and value not in ("true", "false", "null"):
        return value
    text = value if isinstance(value, Expanded) else value.replace("$", "$$")
    if text.isprintable():
        return "'" + text.replace("'", "''") + "'"
    return '"' + "".join(c if c.isprintable() and c not in '"\\' else f"\\U{ord(c):08x}" for c in text) + '"'

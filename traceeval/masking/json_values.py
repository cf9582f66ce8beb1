"""What keeps masked JSON valid, and a masked record in its own types."""

import json
from collections import Counter
from typing import Any

from traceeval.masking.keys import DROPPED
from traceeval.masking.text import PLACEHOLDER, QUOTES, Finding, Q, Text, regex


def bare_value(text: Text, finding: Finding) -> tuple[int, int, int] | None:
    """For JSON outside of quotes, such as a number: its whole extent, and its depth in strings."""
    plain, start, end = text.plain, finding.start, finding.end
    if finding.kind != DROPPED:
        if not regex(r"[\d.eE+-]+").fullmatch(plain, start, end):
            return None
        start -= len(regex(r"[\d.eE+-]{0,400}").match(text.backwards, len(plain) - start)[0])
        end = regex(r"[\d.eE+-]{0,400}").match(plain, end).end()
    lead = regex(rf"\s*+(?:([\[,])|:\s*+[{Q}])").match(text.backwards, len(plain) - start)
    if not lead or not regex(rf"\s*+(?:[,\]}}{Q}]|\Z)").match(plain, end):
        return None
    depth, opening = text.enclosing_string(start)
    if not lead[1]:
        depth = max(depth, QUOTES.index(lead[0][-1]))
    elif not regex(r"\s{0,200}+[\[{]").match(plain, opening):
        return None
    return start, end, depth


def is_json(text: str) -> bool:
    try:
        json.loads(text, parse_int=len)
    except (ValueError, RecursionError):
        return False
    return True


def as_text(value: Any) -> str:
    if isinstance(value, bytes | bytearray | memoryview):
        return f"data:;base64,{value.hex() or 0}"
    return str(value)


def restored(original: Any, masked: Any) -> Any:
    """The masked JSON, with the original's own objects wherever nothing was replaced."""
    if isinstance(original, dict) and isinstance(masked, tuple):
        result: dict[Any, Any] = {}
        repeats: Counter[str] = Counter()
        for (key, item), (masked_key, masked_item) in zip(original.items(), masked, strict=True):
            name = restored(key, masked_key)
            repeats[name] += 1  # two spellings of one value are still two keys
            result[name if repeats[name] == 1 else f"{name} ({repeats[name]})"] = restored(item, masked_item)
        return result
    if isinstance(original, list | tuple) and isinstance(masked, list):
        return [restored(item, masked_item) for item, masked_item in zip(original, masked, strict=True)]
    replaced = isinstance(masked, str) and (isinstance(original, str) or regex(PLACEHOLDER).search(masked))
    return masked if replaced else original

"""What a trace's attributes say about its user."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from traceeval.masking.keys import KIND, NOTHING, fits, key_words, labeller
from traceeval.masking.text import PLACEHOLDER, regex

MAX_KNOWN_LENGTH = 300

_OWNER = r"(?:end ?user|user|usr|customer|visitor|patient)"
_IDS = {
    "USER_ID": rf"(?:{_OWNER} (?:pseudo )?(?:id|uuid|hash|login)|userid|^user|^enduser|distinct id"
    r"|(?:request|metadata|parameters) user|safety identifier)",
    "SESSION_ID": r"(?:(?:session|conversation|(?<!^)thread)(?: previous)? ?id|^session)",
}
# Attributes whose JSON describes the request. Prompts and tool results speak of other people too.
_HOLDS_JSON = rf"(?:metadata|properties|parameters|params|baggage|{_OWNER})"
_NOT_THE_USERS = (
    r"\b(?:documents?|messages?|tools?|input|output|server|service|host|db|process|url|http|code)\b"
)
_label = labeller()


class KnownValue(NamedTuple):
    """A value to hide wherever it occurs."""

    kind: str
    value: str
    placeholder: str | None = None
    """What to write in its place, if not the scope's next placeholder."""


def user_values(attributes: Mapping[str, Any]) -> list[KnownValue]:
    """The user's ids, name, e-mail address, phone, address and the like, from a span's attributes or labels.

    Examples:
        >>> [known[:2] for known in user_values({"user.id": "u-17", "metadata": '{"thread_id": "t9"}'})]
        [('USER_ID', 'u-17'), ('SESSION_ID', 't9')]
    """
    found = (_known(words, value) for words, value in _flattened("", attributes, 0))
    return list(dict.fromkeys(filter(None, found)))


def id_kind(words: str, value: str) -> str | None:
    """The kind of a value under a key such as `user id`."""
    kind = next((kind for kind, key in _IDS.items() if regex(rf"(?:^| ){key}\Z").search(words)), None)
    return "EMAIL" if kind and fits("EMAIL", value, quoted=True) else kind


def _flattened(words: str, value: Any, depth: int) -> Iterator[tuple[str, str]]:
    if regex(_NOT_THE_USERS).search(words) or depth > 6:
        return
    if isinstance(value, str) and value.lstrip()[:1] == "{" and regex(rf"{_HOLDS_JSON}\Z").search(words):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if isinstance(value, Mapping):
        for key, member in value.items():
            yield from _flattened(f"{words} {key_words(str(key))}".strip(), member, depth + 1)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _flattened(words, item, depth + 1)
    elif isinstance(value, str | int) and not isinstance(value, bool):
        yield words, str(value).strip()


def _known(words: str, value: str) -> KnownValue | None:
    if len(value) > MAX_KNOWN_LENGTH or regex(rf"{NOTHING}|{PLACEHOLDER}|\W*|\{{.*").fullmatch(value):
        return None
    if kind := id_kind(words, value):
        return KnownValue(kind, value)
    label = _label(words)
    if label == "USER_ID" or regex(rf"\b{_OWNER} (?:display |nick ?)?name\Z").search(words):
        # `user.name` holds a login in some apps, and a name in others.
        is_name = fits("PERSON", value, quoted=True) and (" " in value or not value.islower())
        return KnownValue("PERSON" if is_name else "EMAIL" if "@" in value[1:] else "USER_ID", value)
    if label == "ADDRESS" and regex(rf"\b(?:{_OWNER}|shipping|billing|home|delivery) ").search(words):
        return KnownValue("ADDRESS", value)
    if regex(r"\baddress (?:lines?|text|formatted)(?: ?\d)?\Z").search(words):
        label = "STREET"
    if label and label not in ("VALUE", "DATA") and fits(label, value, quoted=True):
        return KnownValue(KIND.get(label, label), value)
    return None

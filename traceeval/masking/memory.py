"""Values that are hidden wherever they occur in a scope, as something else has given them away."""

import re
from collections import defaultdict
from collections.abc import Iterator

from traceeval.masking.lexicon import grade, is_ordinary
from traceeval.masking.names import STARTS_A_QUESTION, learn
from traceeval.masking.runs import PARTICLES
from traceeval.masking.shapes import UNIT, digits_of, is_id_or_measure
from traceeval.masking.text import UNSPACED, Finding, Q, Text, regex

MAX_REMEMBERED_LENGTH = 200

_TOKEN = rf"[^\W_{UNSPACED}]+|[{UNSPACED}]"
_LETTER = rf"[^\W_{UNSPACED}]"
# What must stand before an id that is too short or too plain to be sought alone.
_NAMES_ID = (
    rf"(?i)(?:(?:user|customer|session|conversation|thread|account|\bmy)s?[ _.-]?(?:id|name)"
    rf"(?: is)?[ :=#'{Q}]{{1,5}}"
    r"|(?:user|customer|session|conversation|thread)s?(?: #?|[/=]))\Z"
)


class Memory:
    def __init__(self) -> None:
        self.names: dict[str, bool] = {}
        """The words of people's names, as `find_names` takes them."""
        self._values: dict[str, str] = {}
        # By a remembered value's first word: how far into the value that word is, and the value's length.
        self._extents: defaultdict[str, set[tuple[int, int]]] = defaultdict(set)
        self._known: dict[re.Pattern[str], tuple[str, str]] = {}

    def remember(self, kind: str, value: str) -> None:
        """A value that its context gave away. It is sought as it was spelled."""
        if kind == "PERSON":
            learn(value, self.names, certain=True)
        word = regex(_TOKEN).search(value)
        # A short number or word would be met by chance.
        shortest = 6 if not regex(r"[^\W\d]").search(value) else 2 if not value.isascii() else 4
        if word and word.start() < 8 and shortest <= len(value) <= MAX_REMEMBERED_LENGTH:
            self._values.setdefault(value.lower(), kind)
            self._extents[word[0].lower()].add((word.start(), len(value)))

    def know(self, kind: str, value: str) -> None:
        """One of the user's own values. It is sought in any letter case, spacing and punctuation."""
        if kind == "PERSON":
            learn(value, self.names, certain=True)
        for pattern in _spellings(kind, value):
            self._known.setdefault(re.compile(rf"(?:(?<!{_LETTER})|(?!{_LETTER})){pattern}"), (kind, value))

    def known(self, text: Text) -> Iterator[Finding]:
        plain = text.plain
        for pattern, (kind, value) in self._known.items():
            for match in pattern.finditer(plain):
                start, end = match.span()
                if not regex(_LETTER * 2).match(plain, end - 1) and _is_meant(text, start, end, kind):
                    yield Finding(start, end, kind, stands_for=None if kind == "PERSON" else value)

    def recalled(self, text: Text) -> Iterator[Finding]:
        plain, extents = text.plain, self._extents
        if not extents:
            return
        for word in regex(_TOKEN).finditer(plain):
            for offset, length in extents.get(word[0].lower(), ()):
                start = max(0, word.start() - offset)
                end = start + length
                kind = self._values.get(plain[start:end].lower())
                if kind and end <= len(plain) and _is_repeat(text, start, end, kind):
                    yield Finding(start, end, kind)


def _spellings(kind: str, value: str) -> Iterator[str]:
    digits, words = digits_of(value), regex(r"[^\W_]+").findall(value)
    if kind in ("PHONE", "CARD", "SSN", "IIN") and len(digits) > 6:
        # A phone is also written without its country code, or with a trunk prefix in its place.
        lead, rest = (digits[:-9], digits[-9:]) if kind == "PHONE" else ("", digits)
        gap = r"[ ()./-]{0,3}"
        leads = [*(gap.join(lead[at:]) for at in range(len(lead))), f"[08]{gap}{lead[-1:]}", "0"]
        yield rf"(?:\+?\(?(?:{'|'.join(leads)}){gap})?{gap.join(rest)}"
    elif kind in ("PERSON", "ADDRESS") and words:
        # The street's line tells where someone lives; the town alone does not.
        lines = [line for line in regex(r"[,\n]").split(value) if regex(r"(?=.*\d).*[^\W\d]{4}").match(line)]
        for part in [value, *lines] if kind == "ADDRESS" or len(words) > 1 else ():
            yield "(?i:" + r"[\s,._+#/'’-]{0,3}".join(regex(r"[^\W_]+").findall(part)) + ")"
        for word in words if kind == "PERSON" else ():
            if len(word) > 1 and grade(word) != "s" and not regex(PARTICLES).fullmatch(word):
                is_word = word.lower() != word.upper() and (is_ordinary(word) or len(word) < 3)
                yield word.title() if is_word else f"(?i:{word})"
    elif words:
        yield f"(?i:{re.escape(value)})"


def _is_meant(text: Text, start: int, end: int, kind: str) -> bool:
    value = text.plain[start:end]
    if kind == "PERSON":
        return not (is_ordinary(value) and regex(rf"{STARTS_A_QUESTION}| \d|['{Q}]:").match(text.plain, end))
    if regex(_NAMES_ID).search(text.before(start, 24)):
        return True
    if value.isalpha() and value.isascii():
        return len(value) > 2 and not is_ordinary(value)
    if value.isdecimal() and len(value) < 7:
        is_amount = regex(r"(?:\d[.,]|[$€£])\Z").search(text.before(start, 2)) or regex(UNIT).match(
            text.plain, end
        )
        return len(value) > 3 and not is_amount and not regex(r"[.,-]\d").match(text.plain, end)
    return len(value) > 2


def _is_repeat(text: Text, start: int, end: int, kind: str) -> bool:
    value = text.plain[start:end]
    if value[-1].isalnum() and text.plain[end : end + 1].isalnum() and value[-1].isascii():
        return False
    if value.isalpha():
        is_key = regex(rf"['{Q}]:|=|_").match(text.plain, end) or text.before(start, 1) == "_"
        return not is_key and not (kind == "PERSON" and value.islower())
    if value.isdecimal():
        in_fraction = regex(r"\d\.\Z").search(text.before(start, 2)) or regex(r"\.\d").match(text.plain, end)
        return not in_fraction and (len(value) > 8 or not is_id_or_measure(text, start, end))
    return True

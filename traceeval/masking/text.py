"""Text as its reader sees it, with every escape undone, and the way back to the source.

Rules search the plain text, so one rule serves prose, JSON in JSON, cut-off JSON, Python reprs and URLs.
A replacement starts and ends between escapes, and nothing else in the source is touched.
"""

import html
import re
import unicodedata
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from functools import cache, cached_property, lru_cache
from itertools import accumulate
from typing import Any, NamedTuple
from urllib.parse import unquote

import re2

from traceeval.errors import TraceevalError

MAX_CHARACTERS = 200_000_000
MAX_ESCAPE_DEPTH = 30

# In plain text a double quote is a noncharacter that tells how many times it was escaped.
QUOTES = "".join(map(chr, range(0xFDD0, 0xFDD2 + MAX_ESCAPE_DEPTH)))
Q = f"{QUOTES[0]}-{QUOTES[-1]}"
CLOSING_QUOTE = rf"[{Q}]\s{{0,200}}+(?:[,:}}\]]|\Z)"
PLACEHOLDER = r"<[A-Z][A-Z_]*(?:_[0-9]+|(?<=DROPPED))>"
CYRILLIC = "а-яёәғқңөұүһі"
UNSPACED = "\u0e00-\u0e7f\u2e80-\ud7a3"  # Thai, Chinese, Japanese and Korean: a word may touch the next

_HEX = "[0-9a-fA-F]"
_TAIL = f"%[89abAB]{_HEX}"
# Each match is one escape, or a run of escapes of one length, so that positions within it can be divided.
_ESCAPES = (
    rf"(\\(?:[\\/'nrtbf@@]|u{_HEX}{{4}}(?:\\u{_HEX}{{4}}){{0,999}}|x{_HEX}{{2}})"
    rf"|%(?:5[cC](?=[untr]|%2[27]|%5[cC])|(?!5[cC])[2-7]{_HEX}|0[9aAdD]|[cdCD]{_HEX}{_TAIL}"
    rf"|[eE]{_HEX}{_TAIL}{_TAIL})|&(?:#\d{{2,5}}|#x{_HEX}{{2,4}}|amp|lt|gt|quot|apos|nbsp|commat);)"
)
_INVISIBLE = "\u00ad\u200b\u200c\u200d\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2060\ufeff"
_UNUSUAL = re.compile(
    rf"([{_INVISIBLE}\u00a0\u2000-\u200a\u2010-\u2013\u202f\u205f\u2212\u3000\uff01\uff03-\uff5e"
    r"\u0660-\u0669\u06f0-\u06f9\u0966-\u096f\u09e6-\u09ef\u0e50-\u0e59\U0001d7ce-\U0001d7ff\ud800-\udfff])"
)
_RESERVED = re.compile(f"[{Q}]")
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f"}


class MaskingError(TraceevalError):
    """A value could not be masked, so it must be withheld."""


class Finding(NamedTuple):
    start: int
    end: int
    kind: str
    by_context: bool = False
    """Known from the words around it, so the same value must be sought where they are absent."""
    stands_for: str | None = None
    """The known value of which this is another spelling."""


class Text:
    def __init__(self, source: str) -> None:
        if len(source) > MAX_CHARACTERS:
            raise MaskingError(f"The text is over {MAX_CHARACTERS:,} characters and cannot be masked.")
        self.source = source
        self._layers: list[tuple[array[int], array[int]]] = []
        self._quote_positions: dict[str, array[int]] = {}
        text = source if source.isascii() else _RESERVED.sub("\ufffd", source)
        text = text.replace('"', QUOTES[0])
        while "\\" in text or "%" in text or "&" in text:
            pattern, unescape = _escapes(len(self._layers))
            if not pattern.search(text):
                break
            if len(self._layers) == MAX_ESCAPE_DEPTH:
                raise MaskingError(f"The text is escaped over {MAX_ESCAPE_DEPTH} times and cannot be masked.")
            text = self._rewrite(text, pattern, unescape)
        self.depth = len(self._layers)
        unusual = (self.depth or not source.isascii()) and _UNUSUAL.search(text)
        self.plain = self._rewrite(text, _UNUSUAL, _usual) if unusual else text
        self._unblanked = self.plain
        self._utf8 = self.plain.encode()

    def _rewrite(self, text: str, pattern: re.Pattern[str], replace: Callable[[str], str]) -> str:
        parts = pattern.split(text)
        before = array("q", accumulate(map(len, parts), initial=0))
        replacements = {part: replace(part) for part in set(parts[1::2])}
        parts[1::2] = map(replacements.__getitem__, parts[1::2])
        self._layers.append((before, array("q", accumulate(map(len, parts), initial=0))))
        return "".join(parts)

    def in_source(self, position: int) -> int:
        for before, after in reversed(self._layers):
            part = bisect_left(after, position)
            if after[part] == position:
                position = before[part]
            else:
                stride = (before[part] - before[part - 1]) // (after[part] - after[part - 1])
                position = before[part - 1] + (position - after[part - 1]) * stride
        return position

    def blank(self, found: list[Finding]) -> None:
        """Keep later rules from reading these, for speed and so that they find nothing by chance."""
        pieces, done = [], 0
        for start, end, *_ in sorted(found):
            if start >= done:
                pieces += [self.plain[done:start], "*" * (end - start)]
                done = end
        if pieces:
            self.plain = "".join([*pieces, self.plain[done:]])
            self._utf8 = self.plain.encode()

    def original(self, start: int, end: int) -> str:
        return self._unblanked[start:end]

    def is_percent_encoded(self, position: int) -> bool:
        start = self.in_source(position)
        return self.source.startswith("%", start) and self.in_source(position + 1) - start > 1

    def spans(self, pattern: str, longest: bool = False) -> Iterator[tuple[int, int]]:
        return spans(pattern, self._utf8, longest)

    @cached_property
    def backwards(self) -> str:
        """For patterns that start at a rare character and read what stands before it."""
        return self.plain[::-1]

    def before(self, position: int, length: int) -> str:
        return self.plain[max(0, position - length) : position]

    def enclosing_string(self, position: int) -> tuple[int, int]:
        """How many quoted strings are open at `position`, and where the innermost one's content starts."""
        depth = start = since = 0
        for level, quote in enumerate(QUOTES[: self.depth + 1]):
            if quote not in self._quote_positions:
                lengths = (len(part) + 1 for part in self.plain.split(quote))
                self._quote_positions[quote] = array("q", accumulate(lengths))
            ends = self._quote_positions[quote]
            seen = bisect_right(ends, position)
            if (seen - bisect_right(ends, since)) % 2:
                depth, start = level + 1, ends[seen - 1]
            since = max(since, ends[seen - 1] if seen else 0)
        return depth, start


@cache
def _escapes(level: int) -> tuple[re.Pattern[str], Callable[[str], str]]:
    def unescape(escape: str) -> str:
        if escape[0] != "\\":
            # An encoded quote is no part of the JSON around it.
            plain = unquote(escape) if escape[0] == "%" else html.unescape(escape)
            return _RESERVED.sub("\ufffd", plain[:1] or "\ufffd").replace('"', "'")
        if len(escape) == 2:
            return QUOTES[level + 1] if escape[1] == QUOTES[level] else _CONTROLS.get(escape[1], escape[1])
        return _RESERVED.sub("\ufffd", escape.encode().decode("unicode_escape")).replace(
            '"', QUOTES[level + 1]
        )

    return re.compile(_ESCAPES.replace("@@", QUOTES[level])), unescape


def _usual(character: str) -> str:
    if character in _INVISIBLE:
        return ""
    if character.isdecimal():
        return str(int(character))
    by_category = {"Cs": "\ufffd", "Pd": "-", "Zs": " "}.get(unicodedata.category(character))
    return by_category or unicodedata.normalize("NFKC", character).replace("\u2212", "-")


@lru_cache(maxsize=256)
def _automaton(pattern: str, longest: bool = False) -> Any:
    """An RE2 pattern, compiled at first use. It searches for many alternatives at the cost of one."""
    options = re2.Options()
    options.longest_match = longest
    options.max_mem = 64 << 20
    options.log_errors = False
    return re2.compile(pattern, options)


def spans(pattern: str, utf8: bytes, longest: bool = False) -> Iterator[tuple[int, int]]:
    """In characters, where an RE2 pattern matches: its first group that matched, or else all of it.

    Each search is linear. For all to be, no alternative may read far past another's match and then fail.
    """
    compiled = _automaton(pattern, longest)
    groups = (*range(1, compiled.groups + 1), 0)
    done = end = 0
    for match in compiled.finditer(utf8):
        first, last = next(span for span in map(match.span, groups) if span[0] >= 0)
        start = end + len(utf8[done:first].decode())
        done, end = last, start + len(utf8[first:last].decode())
        yield start, end


def match_end(pattern: str, plain: str, position: int) -> int:
    """Where a pattern that starts at `position` ends, or `position` if it does not match."""
    match = regex(pattern).match(plain, position)
    return match.end() if match else position


regex: Callable[..., Any] = cache(re.compile)
"""A Python pattern, compiled at first use, so that a short label does not pay for every rule.

Give no group a possessive quantifier: Python before 3.11.5 matches those wrongly.
"""

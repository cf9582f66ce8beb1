"""Runs the rules over a text or a record, and replaces what they find with placeholders."""

import json
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from importlib.metadata import version
from typing import Any

import re2

from traceeval.masking.addresses import find_addresses
from traceeval.masking.credentials import find_credentials, find_opaque
from traceeval.masking.cues import find_cued
from traceeval.masking.fields import DROPPED, Fields
from traceeval.masking.lexicon import word_list_sha256
from traceeval.masking.names import find_names, learn
from traceeval.masking.policy import Policy
from traceeval.masking.shapes import digits_of, find_shapes, is_id_or_measure
from traceeval.masking.text import QUOTES, Finding, MaskingError, Q, Text, regex, spans

# A released revision never changes what it gives; tests/masking/test_pinned.py guards that.
RULES_REVISION = "1"
LIBRARIES = ("phonenumbers", "python-stdnum", "pymorphy3", "pymorphy3-dicts-ru")
MAX_CHARACTERS = 200_000_000
MAX_REMEMBERED_LENGTH = 200

_PLACEHOLDER = r"<[A-Z][A-Z_]*(?:_[0-9]+|(?<=DROPPED))>"
_TOKEN = r"[^\W_]+"
_NUMBER_KINDS = ("PHONE", "CARD", "SSN", "IIN")


class Masker:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.version = str(policy.version)
        self._fields = Fields(policy.drop_fields)
        self._kept = "(?i)" + "|".join(re2.escape(Text(value).plain) for value in policy.keep_values)

    @cached_property
    def dependencies(self) -> dict[str, str]:
        """Everything that decides the output."""
        return {
            "policy_sha256": self.policy.sha256,
            "rules": RULES_REVISION,
            "names_sha256": word_list_sha256(),
            **{library: version(library) for library in LIBRARIES},
        }

    def scope(self) -> "Scope":
        """Take one for each trace: within it, one value keeps one placeholder."""
        return Scope(self)

    def find(self, text: Text) -> list[Finding]:
        """All but names. Of two findings in the same place, the earlier one gives the kind."""
        found = list(self._team_findings(text))
        opaque = list(find_opaque(text))
        text.blank(opaque)
        found += [*opaque, *find_credentials(text)]
        shapes = list(find_shapes(text))
        found += [finding for finding in shapes if finding.kind in ("EMAIL", "IBAN")]
        return [*found, *self._fields.find(text), *shapes, *find_cued(text), *find_addresses(text)]

    def _team_findings(self, text: Text) -> Iterator[Finding]:
        plain = regex(f"[{Q}]").sub('"', text.plain) if self.policy.patterns else ""
        for kind, pattern in sorted(self.policy.patterns.items()):
            for start, end in spans(pattern, plain.encode()):
                # Quotes, and the punctuation between two JSON strings, stay.
                for part in regex(r'[^"]+').finditer(plain, start, end):
                    if not regex(r"[\s,:\[\]{}]*").fullmatch(part[0]):
                        yield Finding(part.start(), part.end(), kind, by_context=True)

    def without_kept(self, text: Text, found: list[Finding]) -> list[Finding]:
        kept = list(text.spans(self._kept, longest=True)) if self.policy.keep_values and found else []
        if "<" in text.plain and found:
            kept = sorted([*kept, *(match.span() for match in regex(_PLACEHOLDER).finditer(text.plain))])

        def is_kept(finding: Finding) -> bool:
            at = bisect_right(kept, finding.start, key=lambda span: span[0])
            return at > 0 and finding.end <= kept[at - 1][1] and finding.kind != DROPPED

        return [f for f in found if f.kind not in self.policy.keep_kinds and not is_kept(f)]


class Scope:
    def __init__(self, masker: Masker) -> None:
        self.counts: Counter[str] = Counter()
        self._masker = masker
        self._placeholders: dict[tuple[str, str], str] = {}
        self._numbers: Counter[str] = Counter()
        self._taken: set[str] = set()
        self._names: dict[str, bool] = {}
        self._values: dict[str, str] = {}
        # By a remembered value's first word: how far into the value that word is, and the value's length.
        self._extents: defaultdict[str, set[tuple[int, int]]] = defaultdict(set)

    def mask(self, text: str) -> str:
        """Free text or JSON. What is not replaced stays byte for byte."""
        read, found = self._find(text)
        self._taken.update(regex(_PLACEHOLDER).findall(read.plain))
        if not found:
            return text
        pieces, done = [], 0
        for finding in found:
            start, end, replacement = self._replacement(read, finding)
            pieces += [text[done : max(done, read.in_source(start))], replacement]
            done = max(done, read.in_source(end))
        masked = "".join([*pieces, text[done:]])
        if text.lstrip()[:1] in '{["' and not _is_json(masked) and _is_json(text):
            raise MaskingError(
                "Masking would break this JSON. Check that the policy's patterns match values only."
            )
        return masked

    def mask_value(self, value: Any) -> Any:
        """Dicts, lists and scalars, in the same shape. A masked number becomes its placeholder, a string."""
        if isinstance(value, str):
            return self.mask(value)
        try:
            text = json.dumps([value], ensure_ascii=False, default=_as_text)
            masked = self.mask(text)
            return _restored(value, json.loads(masked, object_pairs_hook=tuple)[0])
        except (RecursionError, TypeError, ValueError):
            raise MaskingError(
                "The value is nested too deeply or is not JSON, and cannot be masked."
            ) from None

    def find(self, text: str) -> list[Finding]:
        """Where `mask` would replace."""
        read, found = self._find(text)
        return [f._replace(start=read.in_source(f.start), end=read.in_source(f.end)) for f in found]

    def _find(self, source: str) -> tuple[Text, list[Finding]]:
        if len(source) > MAX_CHARACTERS:
            raise MaskingError(f"The text is over {MAX_CHARACTERS:,} characters and cannot be masked.")
        text = Text(source)
        found = self._masker.without_kept(text, self._masker.find(text))
        for finding in found:
            if finding.by_context:
                self._remember(text.plain[finding.start : finding.end], finding.kind)
        more = list(self._recalled(text))
        if "PERSON" not in self._masker.policy.keep_kinds:
            more += find_names(text, self._names)
        return text, _merged([*found, *self._masker.without_kept(text, more)])

    def _remember(self, value: str, kind: str) -> None:
        if kind == "PERSON":
            learn(value, self._names, certain=True)
        word = regex(_TOKEN).search(value)
        # A short number or word would be met by chance.
        shortest = 6 if not regex(r"[^\W\d]").search(value) else 2 if not value.isascii() else 4
        if word and word.start() < 8 and shortest <= len(value) <= MAX_REMEMBERED_LENGTH:
            self._values.setdefault(value.lower(), kind)
            self._extents[word[0].lower()].add((word.start(), len(value)))

    def _recalled(self, text: Text) -> Iterator[Finding]:
        """Values that their context gave away elsewhere in the trace."""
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

    def _replacement(self, text: Text, finding: Finding) -> tuple[int, int, str]:
        start, end, kind, _ = finding
        self.counts[kind] += 1
        placeholder = (
            f"<{DROPPED}>" if kind == DROPPED else self._placeholder(kind, text.original(start, end))
        )
        bare = _bare_value(text, finding)
        if bare is None:
            return start, end, placeholder
        start, end, depth = bare
        quote = "\\" * (2**depth - 1) + '"'
        return start, end, f"{quote}{placeholder}{quote}"

    def _placeholder(self, kind: str, value: str) -> str:
        if kind in _NUMBER_KINDS:
            # With or without its country code, it is the same phone.
            value = digits_of(value)[-10 if kind == "PHONE" else 0 :]
        elif kind in ("IBAN", "PERSON", "EMAIL", "ADDRESS", "IP"):
            value = regex(r"[\s_+-]" if kind in ("IBAN", "PERSON") else r"\s").sub("", value.lower())
        while (kind, value) not in self._placeholders:
            self._numbers[kind] += 1
            if (placeholder := f"<{kind}_{self._numbers[kind]}>") not in self._taken:
                self._placeholders[kind, value] = placeholder
        return self._placeholders[kind, value]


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


def _merged(found: Iterable[Finding]) -> list[Finding]:
    """Findings that overlap become one, of the kind of the longest."""
    merged: list[Finding] = []
    longest = 0
    for finding in sorted(found, key=lambda finding: finding.start):
        length = finding.end - finding.start + (finding.kind == DROPPED)
        if merged and finding.start < merged[-1].end:
            last = merged[-1]
            kind = finding.kind if length > longest else last.kind
            merged[-1], longest = Finding(last.start, max(last.end, finding.end), kind), max(length, longest)
        elif finding.end > finding.start:
            merged.append(finding)
            longest = length
    return merged


def _bare_value(text: Text, finding: Finding) -> tuple[int, int, int] | None:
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


def _is_json(text: str) -> bool:
    try:
        json.loads(text, parse_int=len)
    except (ValueError, RecursionError):
        return False
    return True


def _as_text(value: Any) -> str:
    if isinstance(value, bytes | bytearray | memoryview):
        return f"data:;base64,{value.hex() or 0}"
    return str(value)


def _restored(original: Any, masked: Any) -> Any:
    """The masked JSON, with the original's own objects wherever nothing was replaced."""
    if isinstance(original, dict) and isinstance(masked, tuple):
        result: dict[Any, Any] = {}
        repeats: Counter[str] = Counter()
        for (key, item), (masked_key, masked_item) in zip(original.items(), masked, strict=True):
            name = _restored(key, masked_key)
            repeats[name] += 1  # two spellings of one value are still two keys
            result[name if repeats[name] == 1 else f"{name} ({repeats[name]})"] = _restored(item, masked_item)
        return result
    if isinstance(original, list | tuple) and isinstance(masked, list):
        return [_restored(item, masked_item) for item, masked_item in zip(original, masked, strict=True)]
    replaced = isinstance(masked, str) and (isinstance(original, str) or regex(_PLACEHOLDER).search(masked))
    return masked if replaced else original

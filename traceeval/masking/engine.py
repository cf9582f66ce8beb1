"""A policy's masker, and its scopes, which replace what the rules find with placeholders."""

import json
from collections import Counter
from collections.abc import Hashable, Iterable
from functools import cached_property
from importlib.metadata import version
from itertools import pairwise
from typing import Any

from traceeval.masking.cells import find_in_cell
from traceeval.masking.json_values import as_text, bare_value, is_json, restored
from traceeval.masking.keys import DROPPED
from traceeval.masking.lexicon import word_list_sha256
from traceeval.masking.memory import Memory
from traceeval.masking.names import find_names
from traceeval.masking.people import People
from traceeval.masking.policy import Policy
from traceeval.masking.rules import Rules
from traceeval.masking.shapes import digits_of
from traceeval.masking.text import PLACEHOLDER, Finding, MaskingError, Q, Text, regex
from traceeval.masking.users import KnownValue

# Raised whenever the output changes; tests/masking/test_pinned.py tells when.
RULES_REVISION = "2"
LIBRARIES = ("phonenumbers", "python-stdnum", "pymorphy3", "pymorphy3-dicts-ru")
MAX_REPORTED_LENGTH = 200
WITHHELD = "<WITHHELD>"

_TO_FAMILY_NAME = rf"(?i)[\s,;&'{Q}]{{1,40}}(?:last|family|sur|middle)[ _-]?name[\s:='{Q}]{{1,6}}"


class Masker:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.version = str(policy.version)
        self._rules = Rules(policy)

    @cached_property
    def dependencies(self) -> dict[str, str]:
        """Everything that decides the output."""
        return {
            "policy_sha256": self.policy.sha256,
            "rules": RULES_REVISION,
            "names_sha256": word_list_sha256(),
            **{library: version(library) for library in LIBRARIES},
        }

    def drops(self, field: str) -> bool:
        """Whether the policy's `drop_fields` names this field."""
        return self._rules.label(field) == DROPPED

    def scope(self, known: Iterable[KnownValue] = ()) -> "Scope":
        """Take one for each trace or table: within it, one value or person keeps one placeholder.

        Args:
            known: Values to hide wherever they occur, such as those that `user_values` gives.
        """
        return Scope(self._rules, known)


class Scope:
    def __init__(self, rules: Rules, known: Iterable[KnownValue]) -> None:
        self.counts: Counter[str] = Counter()
        """How many replacements were made, by kind."""
        self.replaced: Counter[tuple[str, str]] = Counter()
        """The same by kind and original value. This is personal data, so never write it into an export."""
        self._rules = rules
        self._memory = Memory()
        self._people = People()
        self._placeholders: dict[tuple[str, Hashable], str] = {}
        self._numbers: Counter[str] = Counter()
        self._taken: set[str] = set()
        self._cells: dict[tuple[str, str], str] = {}
        self._cell_uses: Counter[tuple[str, str]] = Counter()
        for kind, value, placeholder in known:
            plain = Text(value).plain
            self._memory.know(kind, plain)
            identity = self._identity(kind, plain)
            if placeholder and (given := regex(PLACEHOLDER).match(placeholder)):
                self._placeholders.setdefault((kind, identity), given[0])
                self._taken.add(given[0])

    def mask(self, text: str) -> str:
        """Free text or JSON. What is not replaced stays byte for byte."""
        read, found = self._find(text)
        self._introduce_people(read, found)
        masked = self._replace(read, found)
        if found and text.lstrip()[:1] in '{["' and not is_json(masked) and is_json(text):
            raise MaskingError(
                "Masking would break this JSON. Check that the policy's patterns match values only."
            )
        return masked

    def mask_value(self, value: Any) -> Any:
        """Dicts, lists and scalars, in the same shape. A masked number becomes its placeholder, a string."""
        if isinstance(value, str):
            return self.mask(value)
        try:
            text = json.dumps([value], ensure_ascii=False, default=as_text)
            masked = self.mask(text)
            return restored(value, json.loads(masked, object_pairs_hook=tuple)[0])
        except (RecursionError, TypeError, ValueError):
            raise MaskingError(
                "The value is nested too deeply or is not JSON, and cannot be masked."
            ) from None

    def mask_cell(self, column: str, value: str) -> str:
        """A label or another cell of a table. Two values of one column never come to read alike.

        A value that cannot be masked becomes `<WITHHELD>`.

        Examples:
            >>> scope = Masker(Policy()).scope()
            >>> scope.mask_cell("customer_name", "olivia"), scope.mask_cell("scenario", "olivia")
            ('<PERSON_1>', 'olivia')
        """
        if (column, value) not in self._cells:
            try:
                text = Text(value)
                found = _merged(find_in_cell(column, text, self._rules, self._memory))
                masked = self._replace(text, found, in_cell=True)
            except MaskingError:
                masked = WITHHELD
            if masked == value:
                return value
            self._cell_uses[column, masked] += 1
            uses = self._cell_uses[column, masked]
            self._cells[column, value] = masked if uses == 1 else f"{masked} ({uses})"
        return self._cells[column, value]

    def ids(self) -> dict[str, tuple[str, str]]:
        """The kind and value behind each placeholder of a user or session id. This is personal data."""
        return {
            placeholder: (kind, str(value))
            for (kind, value), placeholder in self._placeholders.items()
            if kind in ("USER_ID", "SESSION_ID")
        }

    def find(self, text: str) -> list[Finding]:
        """Where `mask` would replace."""
        read, found = self._find(text)
        return [f._replace(start=read.in_source(f.start), end=read.in_source(f.end)) for f in found]

    def _find(self, source: str) -> tuple[Text, list[Finding]]:
        text, rules, memory = Text(source), self._rules, self._memory
        known = rules.without_kept(text, list(memory.known(text)))
        found = rules.find(text)
        for finding in found:
            if finding.by_context:
                memory.remember(finding.kind, text.plain[finding.start : finding.end])
        more = list(memory.recalled(text))
        if "PERSON" not in rules.policy.keep_kinds:
            more += find_names(text, memory.names)
        return text, _merged([*known, *found, *rules.without_kept(text, more)])

    def _introduce_people(self, text: Text, found: list[Finding]) -> None:
        """Full names first, so that "Maria" and "Gonzalez" are one person wherever the full name stands."""
        names = [finding for finding in found if finding.kind == "PERSON"]
        for start, end, *_ in names:
            if regex(r"[\W_]").search(text.plain, start, end):
                self._people.introduce(text.plain[start:end], text.before(start, 6))
        for one, two in pairwise(names):
            if regex(_TO_FAMILY_NAME).fullmatch(text.plain, one.end, two.start):
                self._people.introduce(f"{text.plain[one.start : one.end]} {text.plain[two.start : two.end]}")

    def _replace(self, text: Text, found: list[Finding], in_cell: bool = False) -> str:
        self._taken.update(regex(PLACEHOLDER).findall(text.plain))
        pieces, done = [], 0
        for finding in found:
            start, end, kind = finding[:3]
            value = text.original(start, end)
            self.counts[kind] += 1
            self.replaced[kind, regex(f"[{Q}]").sub('"', value[:MAX_REPORTED_LENGTH])] += 1
            identity = self._identity(kind, finding.stands_for or value, text.before(start, 6), in_cell)
            replacement = self._placeholder(kind, identity)
            if bare := bare_value(text, finding):
                start, end, depth = bare
                quote = "\\" * (2**depth - 1) + '"'
                replacement = f"{quote}{replacement}{quote}"
            pieces += [text.source[done : max(done, text.in_source(start))], replacement]
            done = max(done, text.in_source(end))
        return "".join([*pieces, text.source[done:]])

    def _identity(self, kind: str, value: str, before: str = "", in_cell: bool = False) -> Hashable:
        """What the spellings of one value have in common."""
        if kind in ("PHONE", "CARD", "SSN", "IIN"):
            # With or without its country code, it is the same phone.
            return digits_of(value)[-10 if kind == "PHONE" else 0 :] or value
        if kind in ("IBAN", "PERSON", "EMAIL", "ADDRESS", "IP"):
            plain = regex(r"[\s_+-]" if kind in ("IBAN", "PERSON") else r"\s").sub("", value.lower())
            # In a table, Maria and Maria Lopez may be two customers.
            if kind != "PERSON" or in_cell or (kind, plain) in self._placeholders:
                return plain
            return self._people.mentioned(value, before)
        return value

    def _placeholder(self, kind: str, identity: Hashable) -> str:
        if kind == DROPPED:
            return f"<{DROPPED}>"
        while (kind, identity) not in self._placeholders:
            self._numbers[kind] += 1
            if (placeholder := f"<{kind}_{self._numbers[kind]}>") not in self._taken:
                self._placeholders[kind, identity] = placeholder
        return self._placeholders[kind, identity]


def _merged(found: Iterable[Finding]) -> list[Finding]:
    """Findings that overlap become one, of the kind of the longest."""
    merged: list[Finding] = []
    longest = 0
    for finding in sorted(found, key=lambda finding: finding.start):
        length = finding.end - finding.start + (finding.kind == DROPPED)
        if merged and finding.start < merged[-1].end:
            last = merged[-1]
            merged[-1] = (finding if length > longest else last)._replace(
                start=last.start, end=max(last.end, finding.end)
            )
            longest = max(length, longest)
        elif finding.end > finding.start:
            merged.append(finding)
            longest = length
    return merged

"""Values that follow their key: in JSON, Python reprs, YAML, headers, query strings, XML and forms."""

from collections.abc import Iterable, Iterator

from traceeval.masking.cues import NUMBERS, PASSPHRASE
from traceeval.masking.keys import DROPPED, KIND, Labeller, checked, key_words
from traceeval.masking.lexicon import grade, is_ordinary
from traceeval.masking.text import CLOSING_QUOTE, QUOTES, UNSPACED, Finding, Q, Text, match_end, regex

# Members of an object that hold a part of what the object's own key names.
_PARTS = (
    r"(?:(?:string|int) )?values?|number|no|series|text|raw|formatted|primary|home|work|old|new|current"
    r"|first|last|middle|given|family|full|year|month|day|date|"  # the last for a row's number
)
_ADDRESS_PARTS = r"lines?|city|town|house|building|apartment|apt|flat|unit|suite|number|город|дом|квартира"

_KEY_BACKWARDS = (
    rf"[:=>](?=[ \t*]{{0,3}}+\]?(['{Q}]?\d?\.?[^\W\d][\w.'’/-]{{0,60}}+"
    r"(?: [^\W\d][\w.'’/-]{0,20}+){0,3}<?))"
)
# As in Kubernetes and HAR files, a member named `value` may have its real key beside it.
_NAMED_BY_SIBLING = (
    rf"(?i)(?:name|key|field|label|type|id)['{Q}]? ?[:=>] ?['{Q}]?([\w .:-]{{2,60}}?)(?:['{Q}]"
    rf"|</\w+)?[,>]?\s*"
    rf"['<{Q}]?(?:\w*value|string)['{Q}]? ?\Z"
)
_NAMED_LATER = (
    rf"(?i)(?: ?['{Q}][^'{Q}]{{1,200}}+['{Q}],?| \S{{1,200}}+\n)\s{{0,40}}+['{Q}]?(?:name|key)['{Q}]?[:=] ?"
    rf"['{Q}]?([\w.:-]{{2,60}}+)['{Q}]?\s{{0,40}}+(?:[}}/{Q}-]|\Z)"
)
_ITEM = rf"\s*+(?:[\[\]{{}}(),:]|['{Q}]|[^\s\[\]{{}}(),:'{Q}]++)"
_PROSE = (
    r"(?i)the|your|must|should|please|enter|not|an?|at|is|if|we|i|it|this|yes|no|int|bool|bytes|any"
    r"|secretstr|varchar|text|не|введите"
)
_DESCRIPTION = r"[A-Z][A-Za-z]+ [a-z]+ [a-z]"
# A type, a call or a shell's default, which programs.py reads.
_CODE = (
    rf"(?:&'\w+ |[&*])?[A-Za-z][\w.?\[\]]{{0,40}}+(?: = | \| None|=['{Q}])|\w{{1,40}}::\w"
    rf"|(?<=[A-Z]:)-[^\s}}]{{1,200}}+}}"
)
_NAME = r"[^\W\d_][\w'’.-]{0,40}+"
_UNQUOTED = {
    "HEADER": rf"[^\r\n'{Q}]*+",
    "PEOPLE": rf"{_NAME}(?: {_NAME}){{0,3}}(?=[\r\n,;{Q}]|\Z)",
    "PERSON": rf"{_NAME}(?:[ +](?![a-zа-я]{{4}}|and\b|is\b|и\b){_NAME}(?![:=])){{0,3}}",
    **dict.fromkeys(
        ("ADDRESS", "STREET"), rf"(?:(?!\. [A-ZА-Я]\w* [a-zа-я]|,? \w+[:=])[^\r\n|;&<{{}}{Q}]){{1,160}}"
    ),
    "POSTCODE": r"[A-Z]{0,2}\d[A-Z\d]{0,6}(?:[ -]\d[A-Z\d]{2,3})?",
    DROPPED: rf"[^\r\n{Q}]*+",
    **{kind: shape for kind, (shape, _, _) in NUMBERS.items()},
}
_WORD = (
    rf"(?:[^\s&;,<'`){Q}{UNSPACED}]++|\)(?!\])|[&;,<'](?![\s/]|[\w.-]{{1,40}}=|[\W_]{{0,3}}(?:[\s{Q}]|\Z)))*"
)


class Fields:
    def __init__(self, label: Labeller) -> None:
        self.label = label

    def find(self, text: Text) -> Iterator[Finding]:
        plain, size = text.plain, len(text.plain)
        labels: dict[str, str | None] = {}
        keys = []
        for match in regex(_KEY_BACKWARDS).finditer(text.backwards):
            key = match[1]
            if key not in labels:
                labels[key] = self.label(key[::-1].strip("<'" + QUOTES))
            if label := labels[key]:
                keys.append((size - match.start(), label, key[0], key[-1] == "<"))
        read_until: dict[str, int] = {}
        for position, label, last, in_tag in reversed(keys):
            quote = last if last == "'" or last in QUOTES else ""
            if label == "VALUE":
                sibling = regex(_NAMED_BY_SIBLING).search(text.before(position - 1, 160))
                sibling = sibling or regex(_NAMED_LATER).match(plain, position)
                label = (sibling and self.label(sibling[1])) or ""
            if (
                label in ("", "VALUE")
                or position < read_until.get(quote + label, 0)
                or (plain[position - 1] == ">") != in_tag
            ):
                continue
            start = match_end(
                r"[=>]?[ \t*`]{0,40}+(?:[bfruN@](?=['" + Q + "]))?" if not quote else r">?\s*+",
                plain,
                position,
            )
            if in_tag:
                end = match_end(
                    rf"[^<{Q}]*+" if label != DROPPED else rf"(?:[^<{Q}]++|<(?!/))*", plain, position
                )
                found: Iterable[Finding] = checked(plain, position, end, label, quoted=True)
            elif plain[start : start + 1] in ("[", "{") and (
                quote or plain[start + 1 : start + 2] in "'" + QUOTES
            ):
                if position < read_until.get(quote, 0) and label != DROPPED:
                    continue
                found, end = self._container(plain, start, quote, label)
                read_until[quote] = end
            else:
                found, end = _scalar(text, start, quote, label)
            read_until[quote + label] = end
            yield from found

    def _container(self, plain: str, start: int, quote: str, label: str) -> tuple[list[Finding], int]:
        """Read a list or object to its end, or to where it is cut off."""
        found: list[Finding] = []
        outer: list[str | None] = []
        current: str | None = label
        position = start
        while item := regex(_ITEM).match(plain, position):
            begin, end = item.end() - len(item[0].lstrip()), item.end()
            first = plain[begin]
            if first in "[{(":
                outer.append(current)
            elif first in "]})":
                outer.pop()
                current = outer[-1] if outer else None
            elif first not in ",:":
                quoted = first == "'" or first in QUOTES
                if quoted:
                    leaves = first < quote if quote != "'" and first != "'" else False
                    if leaves or (first != quote and regex(CLOSING_QUOTE).match(plain, begin)):
                        break
                    begin, end = begin + 1, string_end(plain, begin)
                after = end + (quoted and plain.startswith(first, end))
                if regex(r"\s*+:").match(plain, after):
                    current = self._member(outer[-1], plain[begin:end])
                elif current and label != DROPPED:
                    found += checked(plain, begin, end, current, quoted)
                end = after
            position = end
            if not outer:
                break
        return [Finding(start, position, DROPPED)] if label == DROPPED else found, position

    def _member(self, outer: str | None, key: str) -> str | None:
        words = regex(r" ?\d+\Z").sub("", key_words(key[:80]))
        if outer == "ADDRESS" and regex(_ADDRESS_PARTS).fullmatch(words):
            return "ADDRESS_PART"
        if outer == "PEOPLE":
            if regex("name|first|last|middle|given|family").fullmatch(words):
                return "PERSON"
        elif outer and regex(_PARTS).fullmatch(words):
            return outer
        label = self.label(key[-80:])
        return None if label in (DROPPED, "VALUE") else label


def string_end(plain: str, opening: int) -> int:
    """A string ends at its own quote or, if it is cut off, at the end of the string that holds it."""
    if plain[opening] == "'":
        return match_end(rf"(?:[^'\n{Q}]++|(?!{CLOSING_QUOTE})[{Q}]|'(?=\w))*", plain, opening + 1)
    return match_end(rf"[^{QUOTES[0]}-{plain[opening]}]*+", plain, opening + 1)


def _scalar(text: Text, start: int, quote: str, label: str) -> tuple[Iterable[Finding], int]:
    plain = text.plain
    first = plain[start : start + 1]
    if first and first in "'" + QUOTES:
        if first != quote and (
            regex(CLOSING_QUOTE).match(plain, start) or regex(r".(?:\)\W| [+%] |\n)").match(plain, start)
        ):
            return (), start
        end = string_end(plain, start)
        return checked(plain, start + 1, end, label, quoted=True), end
    if quote:
        end = match_end(rf"[^\s,}}\])'{Q}]*+", plain, start)
        is_variable = label != DROPPED and regex(r"[A-Za-z_]").match(plain, start)
        return () if is_variable else checked(plain, start, end, label, quoted=False), end
    if KIND.get(label) == "SECRET" and regex(_CODE).match(plain, start):
        return (), start
    if label in ("PASSWORD", "TOKEN"):
        # YAML may put the value on the next line.
        start = match_end(rf"(?:[|>][+-]?)?\r?\n +(?=[^\s:]++[\r\n{Q}]|[^\s:]++\Z)", plain, start)
    end = match_end(_UNQUOTED.get(label, _WORD), plain, start)
    if label == "PASSWORD" and plain[start:end].isalpha() and is_ordinary(plain[start:end]):
        if regex(_DESCRIPTION).match(plain, start):
            return (), end
        phrase = regex(PASSPHRASE).match(plain, start)
        if phrase and plain[start - 1] == " " and all(grade(word) != "s" for word in phrase[0].split()):
            return checked(plain, start, phrase.end(), label, quoted=True), phrase.end()
    if KIND.get(label) == "SECRET":
        while end < len(plain) and plain[end] not in QUOTES and text.is_percent_encoded(end):
            end = match_end(_WORD, plain, end + 1)
    value = plain[start:end].rstrip(" .,")
    if regex(r"[(\[{]").search(value) is None:
        value = value.rstrip(")]}")
    is_code = regex(
        r"[A-Za-z_][\w.]*[(\[].*|(?:self|this|os|args|config|settings|process|req\w*|user)\.[\w.]+|[a-z_]*"
        r"(?:key|token|password|secret|name)|[A-Z_]*_(?:KEY|TOKEN|PASSWORD|SECRET)|value|&str"
    ).fullmatch(value)
    if label != DROPPED and (is_code or regex(_PROSE).fullmatch(value) or regex(r"\w").match(plain, end)):
        return (), end
    in_query = label == "KEY" and regex(r"[?&]key=\Z").search(text.before(start, 5))
    return checked(plain, start, start + len(value), "TOKEN" if in_query else label, quoted=False), end

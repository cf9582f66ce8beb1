"""Secrets that code names in other ways than `key: value`: declarations, calls, pairs and settings."""

from collections.abc import Iterator

from traceeval.masking.cues import looks_random
from traceeval.masking.keys import KIND, Labeller, checked
from traceeval.masking.lexicon import is_ordinary
from traceeval.masking.text import CLOSING_QUOTE, Finding, Q, Text, regex

_KEYS = r"(?i)[\w.-]*(?:pass|pwd|secret|token|key|auth|credential|cookie)[\w.-]*"
_TYPE = r"[\w&*.?<>\[\]|' ]{1,40}?"
_WRAPPER = r"(?:(?:new )?[\w.:\[\]]{1,40}(?<!code)\((?:default=)?)?"
_LITERAL = rf"[bfruLN@]?(?P<quote>['`{Q}])(?:(?P=quote){{2}})?(?P<value>[^'`\n{Q}]{{1,500}}+)(?P=quote)"
# What may follow a key: a type or an operator, a call, the other half of a pair, a block, or a gap.
_ASSIGNED = (
    rf"(?:\??: ?{_TYPE} ?= ?| (?:As )?[Ss]tring = |\[\d*\] = |\s*(?::=|<-|[=!]==?|\?=|\|\|=?|\?\?) ?"
    rf"|['{Q}][)\]] (?:or|\|\||\?\?) | ?= ?(?=(?P<triple>['{Q}])(?P=triple){{2}})){_WRAPPER}{_LITERAL}"
)
_WRAPPED = rf"(?: ?[=:] ?{_WRAPPER}|\(\s*| +){_LITERAL}"
_PAIRED = rf"['{Q}],\s*(?:default=)?{_LITERAL}\s*[)\]}}]"
_IN_BLOCK = (
    rf"['{Q}](?: \{{[^{{}}]{{0,300}}?\bdefault += ['{Q}]|>)(?P<value>[^\s<'{Q}]{{4,200}}+)(?:['{Q}]|</)"
)
_KUBERNETES_DATA = (
    rf"(?m)^( *)(?:data|stringData):\r?\n((?:\1 +[\w.-]+: (?:[{Q}][^\s{Q}]++[{Q}]|[^\n{Q}]*+)\n?)+)"
)
_BARE = rf"(?::-|:\r?\n| *[|│\t] *| +)(?P<value>[^\s|│'`{Q}}}]{{6,200}}+)(?= *(?:[\r\n|│;}}{Q}]|\Z))"


def find_in_code(text: Text, label_of: Labeller) -> Iterator[Finding]:
    plain = text.plain
    if "kind: Secret" in plain:
        yield from _in_kubernetes_secret(plain)
    for start, end in text.spans(_KEYS) if len(plain) > 8 else ():
        key = plain[max(start, end - 80) : end]
        label = label_of(key)
        if not label or KIND.get(label) != "SECRET":
            continue
        if match := regex(_ASSIGNED).match(plain, end):
            is_secret = not _is_identifier(match["value"])
        elif match := regex(_PAIRED).match(plain, end):
            opens = regex(rf"[(\[{{]\s*b?['{Q}]\Z").search(text.before(start, 40))
            is_secret = bool(opens) and not _is_field_name(match["value"], label_of)
        elif match := regex(_IN_BLOCK).match(plain, end):
            is_secret = label == "PASSWORD" or _is_unusual(match["value"])
        elif match := regex(_WRAPPED).match(plain, end):
            is_setter = regex(r"(?i)(?:^|\.)(?:set|with)\w+\Z").search(key) and plain[end] == "("
            looks_up = regex(r"(?i)get|load|read|fetch|env").search(plain, start, match.start("value"))
            is_secret = bool(is_setter) or (not looks_up and _is_unusual(match["value"]))
        elif match := regex(_BARE).match(plain, end):
            is_setting = plain[end] != " " or not key.isalpha() or "|" in match[0] or label == "PASSWORD"
            is_secret = is_setting and _is_unusual(match["value"]) and looks_random(match["value"], 6)
        # The quote before the value may be the end of the JSON string that holds the key.
        if match and is_secret and not regex(CLOSING_QUOTE).match(plain, match.start("value") - 1):
            yield from checked(plain, match.start("value"), match.end("value"), label, quoted=True)


def _in_kubernetes_secret(plain: str) -> Iterator[Finding]:
    """Every value of a Secret is one, whatever its key."""
    for document in regex(r"(?s).+?(?:\n---|\Z)").finditer(plain):
        blocks = (
            regex(_KUBERNETES_DATA).finditer(plain, *document.span()) if "kind: Secret" in document[0] else ()
        )
        for block in blocks:
            for value in regex(rf": (?!{CLOSING_QUOTE})['{Q}]?([^\s'{Q}|>]+)").finditer(
                plain, *block.span(2)
            ):
                yield from checked(plain, value.start(1), value.end(1), "PASSWORD", quoted=True)


def _is_identifier(value: str) -> bool:
    """The name of the variable or setting that holds the secret."""
    return bool(regex(r"[A-Z]+(?:_[A-Z]+)+|(?i:[a-z_./-]*(?:key|token|password|secret))").fullmatch(value))


def _is_field_name(value: str, label_of: Labeller) -> bool:
    return len(value) < 6 or _is_identifier(value) or bool(label_of(value) and not looks_random(value, 6))


def _is_unusual(value: str) -> bool:
    if _is_identifier(value) or regex(r"\s|[=(\[]|://|^[-./]|\.[a-z]{2,4}\Z").search(value):
        return False
    return looks_random(value, 6) or (value.isalpha() and not is_ordinary(value))

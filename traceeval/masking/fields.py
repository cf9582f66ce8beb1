"""Values that a key names: in JSON, Python reprs, YAML, headers, query strings, XML, forms and tables."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from traceeval.masking.credentials import STAND_IN, looks_encoded
from traceeval.masking.cues import DATE, NUMBERS, WORDS, looks_random
from traceeval.masking.shapes import digits_of
from traceeval.masking.text import CLOSING_QUOTE, QUOTES, Finding, Q, Text, regex

DROPPED = "DROPPED"

_ROLE = (
    "customer|client|patient|person|contact|employee|passenger|guest|applicant|candidate|student"
    "|recipient|sender|owner|holder|beneficiary|payee|payer|buyer|author|spouse|mother|father|doctor"
    "|driver|member|tenant|signer"
)
_NUMBERED = r"(?: (?:number|num|no|nr|id|series|home|work|номер\w*|нөмір\w*|личности|клиента))*"
# How a key ends, in small letters and with spaces between its words. The first match decides.
_KEYS: dict[str | None, str] = {
    None: r"(?:page|next|continuation|cursor|eos|bos|pad|stop|first|per|sync|idempotency|cache|partition"
    r"|sort|primary|foreign|public|object|s3|row|routing|service) (?:token|key|account)|(?:ip|ipv\d"
    r"|e ?mail|mac|server|host|remote|local|peer|web|wallet|contract|memory|listen|bind"
    r"|base) addr\w*|(?:has|is|use|require|requires|show) \w+|(?:tool|function|model|api|llm) call"
    r"|call(?: id)?|desk|cc",
    "HEADER": "authorization|cookies?",
    "PASSWORD": rf"(?:{WORDS['PASSWORD']}|[a-z]*passwords?|pw|(?:db|user|smtp|admin|ssh|mail|redis) pass"
    r"|secret"
    r"|(?:api|access|secret|private|signing|encryption|license|account|subscription|master|app) ?keys?"
    r"|(?:access|refresh|id|auth|api|bearer|session|bot|csrf|oauth|security) ?token|security answer|mnemonic"
    r"|(?:seed|recovery) phrase|api ключ)(?: (?:hash|value|confirm|confirmation|again))?",
    "PIN": WORDS["PIN"],
    "TOKEN": r"token|auth|credentials?|pass|jwt|sig|signature|jsessionid|phpsessid|токен",
    "KEY": "key|ключ|кілт",
    "PERSON": rf"(?:first|last|full|middle|given|family|maiden|nick|legal|real|billing|{_ROLE}) ?names?"
    r"|[fl]name"
    r"|surname|forename|patronymic|(?:card|account) ?holder|name on card|fio|фио|ф и о|(?:фамилия"
    r"|отчество)(?: \w+)?|имя (?:клиента|получателя)|аты жөні|тегі|әкесінің аты",
    "PEOPLE": rf"(?:{_ROLE}|user|profile)s?|^names?",
    "STREET": r"street(?: (?:name|address))?|address line|house (?:number|no)|улица|көше(?:сі)?",
    "POSTCODE": r"zip(?: ?code)?|post(?:al)? ?code|почтовый индекс",
    "ADDRESS": r"address(?:es)?|addr|адрес(?: \w+)?|прописка|место жительства|мекен ?жай\w*",
    "BIRTH_DATE": rf"(?:{WORDS['BIRTH_DATE']}|d o b|dateofbirth)(?: (?:on|at|year|күні|жылы))?",
    "EMAIL": "e ?mail(?: address)?",
    **{
        kind: rf"(?:номер )?(?:{WORDS[kind]}){_NUMBERED}"
        for kind in ("SSN", "IIN", "PASSPORT", "NATIONAL_ID", "ACCOUNT", "CARD", "PHONE")
    },
    "DATA": "data|bytes|base64|b64|b64 json|blob|image|audio",
}
_KIND = {
    **dict.fromkeys(("HEADER", "PASSWORD", "PIN", "TOKEN", "KEY"), "SECRET"),
    **dict.fromkeys(("STREET", "POSTCODE", "ADDRESS_PART"), "ADDRESS"),
    "PEOPLE": "PERSON",
    "DATA": "ATTACHMENT",
}
# Members of an object that hold a part of what the object's own key names.
_PARTS = (
    r"(?:(?:string|int) )?values?|number|no|series|text|raw|formatted|primary|home|work|old|new|current"
    r"|first|last|middle|given|family|full|year|month|day|date"
)
_ADDRESS_PARTS = r"lines?|city|town|house|building|apartment|apt|flat|unit|suite|number|город|дом|квартира"

_KEY_BACKWARDS = (
    rf"[:=>](?=[ \t*]{{0,3}}+\]?(['{Q}]?\d?\.?[^\W\d][\w.'’/-]{{0,60}}+"
    r"(?: [^\W\d][\w.'’/-]{0,20}+){0,3}<?))"
)
_NAMED_BY_SIBLING = (
    rf"(?:name|key|field|label|type)['{Q}]?[:=] ?['{Q}]([\w .-]{{2,60}})['{Q}],?\s*['{Q}]?[Vv]alue['{Q}]? ?\Z"
)
_ITEM = rf"\s*+(?:[\[\]{{}}(),:]|['{Q}]|[^\s\[\]{{}}(),:'{Q}]++)"
_NOTHING = r"(?i)null|none|nil|true|false|undefined|nan|n/?a|unknown|redacted|required|optional|str|string|"
_PROSE = (
    r"(?i)the|your|must|should|please|enter|not|an?|at|is|if|we|i|it|this|yes|no|int|bool|bytes|any"
    r"|secretstr|varchar|text|не|введите"
)
_NAME = r"[^\W\d_][\w'’.-]{0,40}+"
_UNQUOTED = {
    "HEADER": rf"[^\r\n'{Q}]*+",
    "PERSON": rf"{_NAME}(?:[ +](?![a-zа-я]{{4}}|and\b|is\b|и\b){_NAME}(?![:=])){{0,3}}",
    **dict.fromkeys(
        ("ADDRESS", "STREET"), rf"(?:(?!\. [A-ZА-Я]\w* [a-zа-я]|,? \w+[:=])[^\r\n|;&<{{}}{Q}]){{1,160}}"
    ),
    "POSTCODE": r"[A-Z]{0,2}\d[A-Z\d]{0,6}(?:[ -]\d[A-Z\d]{2,3})?",
    DROPPED: rf"[^\r\n{Q}]*+",
    **{kind: shape for kind, (shape, _, _) in NUMBERS.items()},
}
_WORD = rf"(?:[^\s&;,<'`){Q}]++|\)(?!\])|[&;,<'](?![\s/]|[\w.-]{{1,40}}=|[\W_]{{0,3}}(?:[\s{Q}]|\Z)))*"


def key_words(key: str) -> str:
    """`customerFirstName`, `customer.first_name` and `Customer-First-Name` read the same."""
    return " ".join(regex(r"[^\W_]+").findall(regex(r"(?<=[a-z])(?=[A-Z])").sub(" ", key).lower()))


class Fields:
    def __init__(self, dropped: Iterable[str]) -> None:
        self._dropped = {key_words(key) for key in dropped}
        self.label = lru_cache(maxsize=65536)(self._label)

    def _label(self, key: str) -> str | None:
        """What a key says about its value."""
        if self._dropped:
            tails = (key[gap.end() :] for gap in regex(r"^|[. /]").finditer(key))
            if any(key_words(tail) in self._dropped for tail in tails):
                return DROPPED
        words = regex(r" ?\d+\Z").sub("", key_words(key))
        if words == "value":
            return "VALUE"
        if regex(r"(?:account|card|phone|mobile|cell) id\Z").search(words):
            return None
        for label, ending in _KEYS.items():
            if regex(rf"(?:^| )(?:{ending})\Z").search(words):
                return "TOKEN" if label == "KEY" and key.endswith("_KEY") else label
        return None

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
                sibling = regex(_NAMED_BY_SIBLING).search(text.before(position - 1, 120))
                label = (sibling and self.label(sibling[1])) or ""
            if (
                not label
                or position < read_until.get(quote + label, 0)
                or (plain[position - 1] == ">") != in_tag
            ):
                continue
            start = _match_end(
                r"[=>]?[ \t*`]{0,40}+(?:[bfru](?=['" + Q + "]))?" if not quote else r">?\s*+", plain, position
            )
            if in_tag:
                end = _match_end(
                    rf"[^<{Q}]*+" if label != DROPPED else rf"(?:[^<{Q}]++|<(?!/))*", plain, position
                )
                found: Iterable[Finding] = _checked(plain, position, end, label, quoted=True)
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
        if "\n" in plain:
            yield from self._tables(text)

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
                    begin, end = begin + 1, _string_end(plain, begin)
                after = end + (quoted and plain.startswith(first, end))
                if regex(r"\s*+:").match(plain, after):
                    current = self._member(outer[-1], plain[begin:end])
                elif current and label != DROPPED:
                    found += _checked(plain, begin, end, current, quoted)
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

    def _tables(self, text: Text) -> Iterator[Finding]:
        """CSV and Markdown tables, whose header names the columns."""
        plain, size, read_until = text.plain, len(text.plain), 0
        headers = regex(rf"\n\r?([\w ./-]{{0,60}}+[|,;\t][\w .|,;\t/-]{{1,2000}}+)(?![^\n{Q}])").finditer(
            text.backwards
        )
        for position, header in reversed([(size - match.start(), match[1][::-1]) for match in headers]):
            separator = max("|\t;,", key=header.count)
            if position <= read_until or ", " in header:
                continue
            labels = [
                self.label(name.strip()) if len(name) < 60 else None for name in header.split(separator)
            ]
            cell = regex(rf" *+(?:([{Q}])([^\n{Q}]*+)\1|([^\r\n{separator}{Q}]*+))([{separator}]|\r?\n)?")
            while any(labels):
                row: list[re.Match[str]] = []
                while len(row) < len(labels) and (match := cell.match(plain, position)):
                    row.append(match)
                    position = match.end()
                    if match[4] != separator:
                        break
                if len(row) != len(labels) or row[-1][4] == separator:
                    break
                read_until = position
                for match, label in zip(row, labels, strict=True):
                    start, end = match.span(2 if match[1] else 3)
                    if label and label != "VALUE" and regex(r"\w").search(plain, start, end):
                        yield from _checked(plain, start, start + len(plain[start:end].rstrip()), label, True)


def _match_end(pattern: str, plain: str, position: int) -> int:
    match = regex(pattern).match(plain, position)
    return match.end() if match else position


def _string_end(plain: str, opening: int) -> int:
    """A string ends at its own quote or, if it is cut off, at the end of the string that holds it."""
    if plain[opening] == "'":
        return _match_end(rf"(?:[^'\n{Q}]++|(?!{CLOSING_QUOTE})[{Q}]|'(?=\w))*", plain, opening + 1)
    return _match_end(rf"[^{QUOTES[0]}-{plain[opening]}]*+", plain, opening + 1)


def _scalar(text: Text, start: int, quote: str, label: str) -> tuple[Iterable[Finding], int]:
    plain = text.plain
    first = plain[start : start + 1]
    if first and first in "'" + QUOTES:
        if first != quote and (
            regex(CLOSING_QUOTE).match(plain, start) or regex(r".(?:\)\W| [+%] |\n)").match(plain, start)
        ):
            return (), start
        end = _string_end(plain, start)
        return _checked(plain, start + 1, end, label, quoted=True), end
    if quote:
        end = _match_end(rf"[^\s,}}\])'{Q}]*+", plain, start)
        is_variable = label != DROPPED and regex(r"[A-Za-z_]").match(plain, start)
        return () if is_variable else _checked(plain, start, end, label, quoted=False), end
    end = _match_end(_UNQUOTED.get(label, _WORD), plain, start)
    if _KIND.get(label) == "SECRET":
        while end < len(plain) and plain[end] not in QUOTES and text.is_percent_encoded(end):
            end = _match_end(_WORD, plain, end + 1)
    value = plain[start:end].rstrip(" .,")
    if regex(r"[(\[{]").search(value) is None:
        value = value.rstrip(")]}")
    is_code = regex(
        r"[A-Za-z_][\w.]*[(\[].*|(?:self|this|os|args|config|settings|process|req\w*|user)\.[\w.]+|[a-z_]*"
        r"(?:key|token|password|secret|name)|[A-Z_]*_(?:KEY|TOKEN|PASSWORD|SECRET)"
    ).fullmatch(value)
    if label != DROPPED and (is_code or regex(_PROSE).fullmatch(value) or regex(r"\w").match(plain, end)):
        return (), end
    in_query = label == "KEY" and regex(r"[?&]key=\Z").search(text.before(start, 5))
    return _checked(plain, start, start + len(value), "TOKEN" if in_query else label, quoted=False), end


def _checked(plain: str, start: int, end: int, label: str, quoted: bool) -> Iterator[Finding]:
    if label == "HEADER":
        start = min(end, _match_end(r"(?i)(?:bearer|basic|token|digest|api-?key) +", plain, start))
    value = plain[start:end]
    if label == DROPPED:
        if value:
            yield Finding(start, end, DROPPED)
    elif (
        not regex(_NOTHING).fullmatch(value) and not STAND_IN.fullmatch(value) and _fits(label, value, quoted)
    ):
        yield Finding(start, end, _KIND.get(label, label), by_context=label != "ADDRESS_PART")


def _fits(label: str, value: str, quoted: bool) -> bool:
    """Whether a value can be what its key says. Schemas, code and settings use the same keys."""
    if label == "PASSWORD":
        return not regex(r"/\w+/\S*|\W*").fullmatch(value)
    if label == "HEADER":
        return bool(regex(r"[\w.-]+=").match(value)) or (
            len(value) > 5 and (looks_random(value, 6) or (quoted and " " not in value))
        )
    if label == "TOKEN":
        return looks_random(value, 6) or bool(regex(r"[A-Za-z0-9-]{16,}").fullmatch(value))
    if label == "KEY":
        return looks_random(value, 16) and bool(
            regex(r"(?=.*[A-Z])(?=.*[a-z])[A-Za-z0-9+=]+").fullmatch(value)
        )
    if label == "DATA":
        return (
            bool(regex(r"[\w+/-]{22,}=*").fullmatch(value)) and looks_encoded(value) and not value.isupper()
        )
    if label == "PERSON":
        return len(value) < 100 and bool(
            regex(r"[^\W\d_](?:[^\W\d_]|[ ,.'’+\u0300-\u036f-])*").fullmatch(value)
        )
    if label == "PEOPLE":
        return False  # only its members; the rules for names take such a key as a hint
    if label == "EMAIL":
        return bool(regex(r"[^\s@]+@[^\s@]+").fullmatch(value))
    if len(value) > 300:
        return False
    if label == "ADDRESS":
        worded = regex(r"[^\W\d][ ,+]|[ ,+][^\W\d]").search(value) and not regex(
            r"://|@|0x|\d\.\d+\."
        ).search(value)
        return bool(worded and (regex(r"\d").search(value) or (quoted and "," in value)))
    if label in ("STREET", "ADDRESS_PART"):
        return quoted or not value.islower()
    count = len(digits_of(value))
    if label == "POSTCODE":
        return count > 1 and len(value) < 11
    if label == "BIRTH_DATE":
        return bool(count and (regex(rf"{DATE}|\d+\Z").match(value)))
    _, fewest, most = NUMBERS[label]
    if label == "PIN":
        return bool(regex(r"\d{3,8}").fullmatch(value))
    is_other = regex(r"[a-z]{4}|^\d+\.\d\d?\Z|^\d{4}-\d\d-\d\d|-\w{4}-\w{4}-\w{4}-\w{12}", re.ASCII).search(
        value
    )
    return (
        min(fewest, 5 if label != "CARD" else 12) - (label == "PHONE") <= count <= most + 10 and not is_other
    )

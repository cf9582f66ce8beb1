"""Values that a sentence names: "my passport number is …", "родился …", "құпиясөзім …"."""

import re
from collections.abc import Iterator
from functools import lru_cache

from traceeval.masking.credentials import STAND_IN
from traceeval.masking.shapes import UNIT, digits_of, is_id_or_measure
from traceeval.masking.text import CYRILLIC, Finding, Q, Text, regex

# `~` stands for any Russian or Kazakh ending. Keys and column names are read with these words too.
WORDS = {
    kind: words.replace("~", f"[{CYRILLIC}]*")
    for kind, words in {
        "SSN": "ssns?|ss#|social security|social(?: is)",
        "IIN": "iin|иин~|жсн~|жеке сәйкестендіру|индивидуальн~ идентификационн~",
        "PASSPORT": "passports?|паспорт~|загранпаспорт~|загран|төлқұжат~",
        "NATIONAL_ID": "national (?:id|identity|insurance)|(?:id|identity) (?:card|document)|government id"
        "|personal (?:id|number|code)|tax ?(?:payer )?(?:id|number|identification)|i?tin|nino|nhs"
        "|aadhaa?r|pesel|cpf|dni|nie|bsn|medicare|social insurance|driv(?:er|ing)(?:'?s|’s)? licen[cs]e"
        "|licen[cs]e (?:number|no)|inn|snils|инн|снилс~|удостоверени~|уд\\. ?л~|водительск~|полис~"
        "|куәлі[кг]~",
        "ACCOUNT": "accounts?|acct|a/c|iban|(?:routing|checking|savings) (?:number|no)|sort code|р/сч?"
        "|л/сч?|иик|жск|сч[её]т~|[eе]сепшот~|шот(?:ы~|қа|т~)?",
        "CARD": "cards?|cc|ccn|visa|mastercard|amex|maestro|карт(?:а~|ы|е|у|ой|очк~)",
        "PHONE": "(?:tele|cell)?phones?|tel|ph|mobile|mob|cell|fax|landline|whatsapp|viber|msisdn|dial|desk"
        "|(?:call|text|ring|reach|contact|sms)(?:ed|ing|s)? (?:me|us|him|her|them|back|at|on)|call"
        "|(?:my|his|her|our|new|contact|home|work|office|callback) number"
        "|тел|телефон~|моб|мобильн~|сотов~|факс~|(?:по|пере)?звон~|по номеру|(?:мой|его|е[её]|наш) номер"
        "|ватсап~|ұялы|нөмірім~|хабарлас~|қоңырау",
        "BIRTH_DATE": "born|dob|d\\.o\\.b|birth ?(?:day|date)?|b-?day|рождени~|родил~|д\\.р|туған|туылған",
        "PASSWORD": "pass(?:word|code|phrase|wd)|pwd?|парол~|кодовое слово|құпия ?сөз~|құпиясөз~",
        "PIN": "pin(?:[ -]?code)?|cvv2?|cvc2?|otp|(?:security|verification|one-time|2fa|sms|access) code"
        "|пин(?:-?код~)?|код~ (?:из смс|из sms|подтверждения)|смс-код~",
        "TOKEN": "(?:api|access|secret|private|licen[cs]e|my)[ _-]?key|token|secret|токен~|ключ~|кілт~",
    }.items()
}
_LETTER = f"a-z{CYRILLIC}"
_CUES = rf"(?i)(?:^|[^{_LETTER}])(?:{'|'.join(WORDS.values())})"

_MONTH = (
    r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|янв|фев|мар|апр|ма[йяе]|июн|июл|авг|сен|окт|ноя|дек"
    r"|қаңтар|ақпан|наурыз|сәуір|мамыр|маусым|шілде|тамыз|қыркүйек|қазан|қараша|желтоқсан)[^\W\d]{0,7}"
)
_DAY = r"\d\d?(?:st|nd|rd|th|-?го|-?ші|-?шы)?"
DATE = (
    rf"(?i:\d{{4}}[ -]жыл\w*+ {_DAY}[ -]{_MONTH}|{_DAY}(?: of |[ ./-])?{_MONTH}(?:[.,]{{0,2}}[ /-]?'?"
    rf"(?:\d{{4}}|\d\d))?|{_MONTH}\.? (?:the )?{_DAY}(?:,? \d{{4}})?|\d{{4}}[ -]{_MONTH}[ -]\d\d?"
    r"|\d{1,4}(?P<by>[./ -]) ?\d\d?(?P=by) ?\d{1,4}|(?:19|20)\d{6}|\d{4}(?:19|20)\d\d|\d\d/\d\d)(?!\d)"
)
_DOCUMENT = (
    r"(?:[A-ZА-Я]{1,5}[ -]?|[a-z]{1,2})?\d[A-Z0-9]{0,33}+"
    r"(?:(?:[ ./-]|,? ?(?:№|номер|No\.?) ?)[A-Z]{0,4}\d[A-Z0-9]{0,20}+){0,8}(?: [A-D]\b)?"
)
NUMBERS = {
    # kind: the value's shape, and the fewest and most digits
    "SSN": (r"\d(?:[ .-]?\d){3,8}", 4, 9),
    "IIN": (r"\d(?:[ -]?\d){10,12}", 11, 13),
    "PASSPORT": (_DOCUMENT, 5, 24),
    "NATIONAL_ID": (_DOCUMENT, 5, 24),
    "ACCOUNT": (_DOCUMENT, 6, 40),
    "CARD": (r"\d(?:[ .-]{0,3}\d){11,18}", 12, 19),
    "PHONE": (r"\+?\(?\d(?:[ ()./-]{0,3}\d){4,14}(?: ?(?:x|ext\.?) ?\d{1,6})?", 6, 21),
    "PIN": (r"\d{3,8}", 3, 8),
    "BIRTH_DATE": (DATE, 1, 8),
}
# From a question to the answer in the next message.
_NEXT_TURN = (
    rf"[.?!:]?\s?['{Q}][\s,\]}}\[{{]{{1,60}}+"
    rf"(?:['{Q}](?:role|type|parts|content|text|user|human|assistant)['{Q}][\s:,\[{{]{{1,30}}+){{1,9}}['{Q}]"
)
_GAP = rf"(?:[^\d{Q}]{{0,48}}?{_NEXT_TURN})??[^\d{Q}]{{0,48}}?[{Q}]??"
_AND = r"(?:[,;/] ?| (?:or|and|или|и|немесе|және) )"
_LEADS_TO_VALUE = (
    r"(?i)(?:[:#№=—/-]|\b(?:is|was|or|and|или|и|немесе|it['’]?s|to|at|on|number|no|nr|номер\w*|нөмір\w*"
    r"|это|ім|ым))\W*\Z"
)
_LEAVES_TOPIC = (
    r"(?i)\w{4}[.!] +\w+ \w+ |\n.*\w.*\n|\b(?:balance|amount|total|order|invoice|ticket|limit|expir\w+"
    r"|issued|since|valid|until|charged|error|баланс\w*|сумм\w+|заказ\w*|выдан\w*|оплат\w+|фактур\w+)\b"
)
_NO_NUMBER = (
    r"(?:19|20)\d\d[-./]\d\d?[-./]\d\d?.*|\d\d?[-./]\d\d?[-./](?:19|20)\d\d.*|\d+\.\d+|(?:19"
    r"|20)\d\d(?: ?- ?(?:19|20)\d\d)?|\d{1,3}(?: \d{3})* 000|[1-9]\d{1,3}0000?"
)
_SAID = (
    rf"(?i)(?P<gap>(?:{_NEXT_TURN})|(?:,? (?!is\b|was\b)[^\W\d]{{1,24}}){{0,5}}?,?"
    r"(?P<verb> (?:is|was|to|это|теперь|на|будет)(?: now| still| just)?:?| ?[:=—]| -) {1,3}| )"
    rf"(?:['`«“{Q}](?P<quoted>[^\s,:)}}\]'`»”{Q}][^\n'`»”{Q}]{{2,99}})['`»”{Q}]"
    rf"|(?P<word>[^\s'`«“{Q}]{{4,200}}+))"
)
_NAMED_AFTER = (
    r"(?i)(?:г\. ?р\.|года? рождения|туған|туылған|туылдым|дүниеге кел|нөмірлі|нөміріне|шотына|картасына"
    r"|is my |[( -](?:mobile|cell|home|work|office|fax)\b)"
)
_KIND_AFTER = {
    "BIRTH_DATE": r"(?: ?г\.?| жылы| күні)? ?(?:г\. ?р\.|года? рождения|(?:\w+ ){0,4}(?:ту[ғы]|дүниеге)"
    r"|is my (?:birth|dob|date of b))",
    "PASSPORT": r" (?:нөмірлі (?:паспорт|төлқұжат)|is my passport)",
    "ACCOUNT": r" (?:нөмірлі шот|шотына|is my (?:bank )?account)",
    "CARD": r" (?:(?:нөмірлі )?карта|is my (?:\w+ )?card)",
    "PHONE": r" (?:нөміріне|is my (?:\w+ )?(?:number|phone))|[ (-]{1,3}(?:mobile|cell|home|work|office"
    r"|fax)\b(?!:| \w)",
}


def looks_random(value: str, least: int) -> bool:
    """Letters with digits, or letters whose case keeps changing, as no word or identifier has."""
    mixed = regex(r"\d").search(value) and regex(r"[^\W\d_]").search(value)
    changes = len(regex("[a-z][A-Z]").findall(value))
    return len(value) >= least and " " not in value and bool(mixed or changes > len(value) / 6)


def find_cued(text: Text) -> Iterator[Finding]:
    plain = text.plain
    if len(plain) < 7:
        return
    for start, end in text.spans(_CUES, longest=True):
        kind = None if plain[end : end + 1].isalpha() else _kind_of(plain[start:end])
        if kind in NUMBERS:
            yield from _numbers_after(text, end, kind)
        elif kind:
            yield from _secret_after(text, end, kind)
    for start, _ in text.spans(_NAMED_AFTER):
        yield from _number_before(text, start)


@lru_cache(maxsize=4096)
def _kind_of(cue: str) -> str | None:
    kinds = (kind for kind, words in WORDS.items() if regex(rf"(?i)[^{_LETTER}]?(?:{words})").fullmatch(cue))
    return next(kinds, None)


def _numbers_after(text: Text, position: int, kind: str) -> Iterator[Finding]:
    plain = text.plain
    if not regex(r"\d").search(plain, position, position + 160) or regex(
        "_[a-z0-9]" if kind == "PHONE" else "_[a-z]"
    ).match(plain, position):
        return
    value = rf"(?<![A-Za-z0-9])(?P<value>{NUMBERS[kind][0]})(?![A-Za-z0-9]|-[a-z0-9]|:\d)"
    match = regex(_GAP + value).match(plain, position)
    while match and _is_what_was_named(text, match, kind):
        yield Finding(match.start("value"), match.end(), "SECRET" if kind == "PIN" else kind, by_context=True)
        match = regex(_AND + value).match(plain, match.end())


def _is_what_was_named(text: Text, match: re.Match[str], kind: str) -> bool:
    value, (_, fewest, most) = match["value"], NUMBERS[kind]
    between = regex(_NEXT_TURN).sub(":", text.plain[match.start() : match.start("value")])
    if not fewest <= len(digits_of(value)) <= most or regex(_LEAVES_TOPIC).search(between):
        return False
    if kind == "BIRTH_DATE":
        return True
    if regex(_NO_NUMBER).fullmatch(value) or regex(UNIT).match(text.plain, match.end()):
        return False
    if regex(r"(?i)\W*(?:id|code)?\W*(?:is )?").fullmatch(between):
        return True
    # A few plain digits far from the cue could count anything.
    distinctive = not value.isdecimal() or len(value) > 9 or regex(_LEADS_TO_VALUE).search(between)
    return bool(distinctive) and not is_id_or_measure(text, *match.span("value"))


def _number_before(text: Text, position: int) -> Iterator[Finding]:
    start = max(0, position - 80)
    if regex(r"\d").search(text.plain, start, position):
        for kind, words in _KIND_AFTER.items():
            shape, fewest, _ = NUMBERS[kind]
            pattern = regex(rf"(?<![\w.])(?P<value>{shape})(?i:{words})")
            for match in pattern.finditer(text.plain, start, position + 30):
                is_date = kind != "BIRTH_DATE" and regex(_NO_NUMBER).fullmatch(match["value"])
                if len(digits_of(match["value"])) >= fewest and not is_date:
                    yield Finding(match.start(), match.end("value"), kind, by_context=True)


def _secret_after(text: Text, position: int, kind: str) -> Iterator[Finding]:
    match = regex(_SAID).match(text.plain, position)
    if not match:
        return
    start, end = match.span("quoted" if match["quoted"] else "word")
    value = text.plain[start:end] if match["quoted"] else match["word"].rstrip(".,;:)?")
    if STAND_IN.fullmatch(value) or regex(r"://|^[\w.]+[(\[=]|^[/<(\[{]").search(value):
        return
    if kind == "TOKEN":
        secret = looks_random(value, 12) and not regex(r"[a-z_.]{9}").search(value)
    else:
        secret = _is_password(value, match)
    if secret:
        yield Finding(start, start + len(value), "SECRET", by_context=True)


def _is_password(value: str, said: re.Match[str]) -> bool:
    from traceeval.masking.lexicon import is_ordinary

    if len(value) > 3 and regex(r"\d|[!@#$%^&*+~].|[@#$%^&*+~]|[a-z][A-Z]").search(value):
        return True
    verb = (said["verb"] or "").strip()
    if said["quoted"]:
        return bool(verb) or said["gap"] == " "
    if (
        said["gap"] == " "
        and regex("[a-z]+").fullmatch(value)
        and not said.string[said.start() - 1].isascii()
    ):
        return True  # Latin letters right after a Russian or Kazakh cue
    if not verb or not value.replace("-", "").replace("_", "").rstrip("!").isalpha():
        return False
    ends_sentence = regex(rf"[.,;]|\Z|[\n{Q}]").match(said.string, said.start("word") + len(value))
    describes = len(value) < 4 or regex(
        r"(?i)\w+(?:ed|ing|ble|ly|ive|ory|al)|wrong|(?:in)?(?:correct|valid|secure)|weak|strong|empty"
        r"|blank|safe|null|none|short|long|fine|good|same|reset|set|lost|hidden|unknown|here|there|below"
        r"|above|this|that|gone|okay"
    ).fullmatch(value.rstrip("!"))
    stated = verb.startswith("is") and said["gap"].strip() == verb and ends_sentence
    return not describes and bool(stated or not is_ordinary(value.rstrip("!")))

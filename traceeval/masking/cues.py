"""Values that a sentence names: "my passport number is …", "родился …", "құпиясөзім …"."""

import re
from collections.abc import Iterator
from functools import lru_cache

from traceeval.masking.credentials import STAND_IN
from traceeval.masking.lexicon import grade, is_ordinary
from traceeval.masking.shapes import UNIT, digits_of, is_id_or_measure
from traceeval.masking.text import CYRILLIC, QUOTES, UNSPACED, Finding, Q, Text, regex
from traceeval.masking.vocabulary import LISTS, PHRASES, WORDS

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
    r"|\d{4}[年년] ?\d\d?[月월] ?\d\d?[日일]?|\d\d?\.? (?:de )?[^\W\d]{3,10} (?:de )?(?:19|20)\d\d"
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
    rf"|ім|ым|{PHRASES['is']})|[{UNSPACED}])\W*\Z"
)
_LEAVES_TOPIC = (
    r"(?i)\w{4}[.!] +\w+ \w+ |\n.*\w.*\n|\b(?:balance|amount|total|order|invoice|ticket|limit|expir\w+"
    r"|issued|since|valid|until|charged|error|баланс\w*|сумм\w+|заказ\w*|выдан\w*|оплат\w+|фактур\w+)\b"
)
_NO_NUMBER = (
    r"(?:19|20)\d\d[-./]\d\d?[-./]\d\d?.*|\d\d?[-./]\d\d?[-./](?:19|20)\d\d.*|(?:[0-3]?\d ){1,2}20\d\d|"
    r"\d+\.\d+|(?:19"
    r"|20)\d\d(?: ?- ?(?:19|20)\d\d)?|\d{1,3}(?: \d{3})* 000|[1-9]\d{1,3}0000?"
)
_SAID = (
    rf"(?i)(?P<gap>(?:{_NEXT_TURN})|(?:,? (?!is\b|was\b)[^\W\d]{{1,24}}){{0,5}}?,?"
    rf"(?P<verb> (?:{PHRASES['is']})(?: now| still| just)?:?| ?[:=—]| -) {{1,3}}"
    rf"|[{UNSPACED}]{{1,6}}+:? ?|(?<=[{UNSPACED}]):? ?| )"
    rf"(?:['`«“„「{Q}](?P<quoted>[^\s,:)}}\]'`»”{Q}][^\n'`»”“」{Q}]{{2,99}})['`»”“」{Q}]"
    rf"|(?P<word>[^\s'`«“{Q}{UNSPACED}]{{3,200}}+))"
)
_RANDOM_WORD = rf"(?<=[\s:'{Q}])[A-Za-z0-9][A-Za-z0-9!@#$%^&*+]{{7,63}}+(?![\w/:=(-]|\.\w)"
_NAMES_ANOTHER = (
    r"(?i)(?:\b|_)(?:ids?|model|ref|order|ticket|code|version|type|commit|import)\b|(?-i:Id)\b|[.;] |\n.*\n"
)
PASSPHRASE = rf"[^\W\d_]{{2,20}}+(?: [^\W_]{{2,20}}+){{1,23}}(?= ?(?:[\r\n.,;#{Q}]|\Z))"
_DESCRIBES = (
    r"(?i)\w+(?:ed|ing|ble|ly|ive|ory|al)|wrong|(?:in)?(?:correct|valid|secure)|weak|strong|empty"
    r"|blank|safe|null|none|short|long|fine|good|same|reset|set|lost|hidden|unknown|here|there|below"
    r"|above|this|that|gone|okay|\w{1,3}"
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
    if len(plain) < 6:
        return
    for start, end in text.spans(_CUES, longest=True):
        goes_on = regex(rf"[^\W\d_{UNSPACED}]{{2}}").match(plain, end - 1)
        kind = None if goes_on else _kind_of(plain[start:end])
        if kind in NUMBERS:
            yield from _numbers_after(text, end, kind)
        elif kind:
            yield from list(_secret_after(text, end, kind)) or _random_word_near(text, start, end, kind)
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
    if not match or text.plain.startswith(" = ", match.end()):  # a type, as in `password: SecretStr = …`
        return
    start, end = match.span("quoted" if match["quoted"] else "word")
    value = text.plain[start:end] if match["quoted"] else match["word"].rstrip(".,;:)}?")
    if STAND_IN.fullmatch(value) or regex(r"://|^[\w.]+[(\[=]|^[/<(\[{]").search(value):
        return
    stated = match["gap"] != " "
    if kind == "USER_ID":
        is_number = match["verb"] == " is" and regex(r"\d{4,}").fullmatch(value)
        found = stated and len(match["gap"]) < 8 and (is_login(value) or bool(is_number))
    elif kind == "TOKEN":
        found = looks_random(value, 8 if stated else 12) and not regex(r"[a-z_.]{9}").search(value)
    elif phrase := _passphrase(text, position, match):
        found, value = True, phrase
    else:
        found = len(value) > 3 and _is_password(value, match)
    if found:
        yield Finding(start, start + len(value), kind if kind == "USER_ID" else "SECRET", by_context=True)


def _random_word_near(text: Text, cue_start: int, position: int, kind: str) -> Iterator[Finding]:
    """For syntax that no rule knows: soon after "password", a word that could hardly be anything else."""
    plain = text.plain
    if kind != "PASSWORD" and not regex(r"(?i)\W?_?(?:api|secret|cred)").match(plain, cue_start):
        return
    for word in regex(_RANDOM_WORD).finditer(plain, position, position + 100):
        between, value = plain[position : word.start()], word[0]
        if word.end() == position + 100 or regex(_NAMES_ANOTHER).search(between):
            return
        worded = sum(
            len(part) for part in regex("[A-Z][a-z]{2,}|[a-z]{4,}").findall(value) if grade(part) in "csp"
        )
        is_quoted = plain[word.start() - 1] in "'" + QUOTES and regex(r"[a-z]{4}.*\d\d").search(value)
        is_mixed = regex(r"(?=.*[A-Z])(?=.*[a-z]).*[A-Za-z]\d+[A-Za-z!@#$%^&*]").match(value)
        if is_quoted or (is_mixed and worded < len(value) / 2):
            yield Finding(word.start(), word.end(), "SECRET", by_context=True)
            return


def is_login(value: str) -> bool:
    """Not a word such as `admin` or `failed`, nor a way to log in such as `OAuth2`."""
    if not regex(r"@?[^\W\d_][\w.-]{2,39}").fullmatch(value) or regex(r"[A-Z]{2}\w{0,4}").fullmatch(value):
        return False
    unusual = regex(r"\d").search(value) or not is_ordinary(value)
    return bool(unusual) and value.lower() not in LISTS["products"]


def _passphrase(text: Text, position: int, said: re.Match[str]) -> str | None:
    """Four words or more that make no sentence."""
    phrase = said["word"] and said["verb"] and regex(PASSPHRASE).match(text.plain, said.start("word"))
    words = phrase[0].split() if phrase else []
    if len(words) < 4 or not phrase[0].isascii():
        return None
    if text.before(position, 6).lower() == "phrase" and len(words) > 11:
        return phrase[0]
    is_sentence = any(grade(word) == "s" or regex(r"\w+(?:ed|ing|ly)").fullmatch(word) for word in words)
    return None if is_sentence or said["verb"].strip() not in ("is", "was", ":") else phrase[0]


def _is_password(value: str, said: re.Match[str]) -> bool:
    if regex(r"\d|[!@#$%^&*+~].|[@#$%^&*+~]|[a-z][A-Z]").search(value):
        return True
    verb = (said["verb"] or "").strip()
    if said["quoted"]:
        return bool(verb) or len(said["gap"]) < 3
    if len(said["gap"]) < 3 and regex("[a-z]+").fullmatch(value) and said.string[said.start() - 1] > "\u0400":
        return True  # Latin letters right after a cue in another script
    if not verb or not value.replace("-", "").replace("_", "").rstrip("!").isalpha():
        return False
    ends_sentence = regex(rf"[.,;]|\Z|[\n{Q}]").match(said.string, said.start("word") + len(value))
    stated, word = said["gap"].strip() == verb and ends_sentence, value.rstrip("!")
    if not regex(r"(?:is|was|to)\b|[^a-zà-ÿ]").match(verb):
        # The word list does not know the words of this language.
        return bool(stated) and not regex(f"(?i){PHRASES['password_states']}").match(word)
    stated = stated and verb.startswith("is")
    return not regex(_DESCRIBES).fullmatch(word) and bool(stated or not is_ordinary(word))

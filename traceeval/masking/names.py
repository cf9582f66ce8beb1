"""People's names, from each word's grade (see lexicon.py) and the words around it."""

from collections.abc import Iterator
from itertools import pairwise

from traceeval.masking.lexicon import MAX_WORD_LENGTH, grade, is_name_in_small_letters, small_grade, stems
from traceeval.masking.runs import INTRODUCED, TITLED, WORD, Word, find_runs
from traceeval.masking.spelling import fold, is_cyrillic
from traceeval.masking.text import QUOTES, Finding, Q, Text, regex
from traceeval.masking.things import ACTS, PRODUCTS, names_a_thing, names_software
from traceeval.masking.vocabulary import WORDS

_LISTED = r",? (?:and|&|и|және|[мбп]ен) |, "

_ADDRESSED = r" ?, (?:can|could|would|will|do|did|are|please|you|I|thank)\b"
_OWNS = r" ?['’] ?s\b"
_ENGLISH = (
    r"(?i)\b(?:the|and|is|was|you|your|my|it|its|of|to|for|with|that|this|he|she|his|her|have|has|are|i"
    r"|but|not"
    r"|like|love|from|about|what|when|who|how|just|please|thanks|at)\b"
)
STARTS_A_QUESTION = r" (?:you|I|i|we|it|the|this|that|they|there|my|your)\b"
# As on an air ticket: JOHNSON/SARAH MRS.
_TICKET = (
    r"(?<![\w/])(([A-Z]{2,24}+)/([A-Z]{2,24}?)(?: (?!M[RSI])[A-Z]{2,24}(?= M))?)( ?(?:MRS?|MS|MISS"
    r"|MSTR))?\b(?!/)"
)
_FIELD_NAME = "(?i)" + "|".join(WORDS.values())
_HANDLE = r"@(?<![\w.]@)([A-Za-z]\w{4,29}+)(?![/(]|\.\w)"
_CHINESE = r"(?:我叫|我的名字[是叫])([\u4e00-\u9fff]{2,3})(?![\u4e00-\u9fff])"
_HOME = r"(?i)(?:(?:home|users?|people)[/\\]|\s@|^@)\Z"
_FILE = r"[\w .-]{0,60}\.(?:pdf|docx?|xlsx?|pptx?|jpe?g|png|heic|csv|txt|zip|vcf|eml|mp[34]|wav)\b"

# How much a word speaks for a name of several words, as the first and as a later one.
_AS_FIRST = {"L": 4, "G": 4, "A": 3, "F": 3, "N": 2, "g": 2, "B": 2, "I": 2, "u": 1, "f": 0, "p": 0, "c": -9}
_AS_LATER = {"L": 4, "G": 4, "A": 2, "F": 4, "N": 3, "g": 1, "B": 3, "I": 1, "u": 2, "f": 1, "p": 0, "c": -9}


def find_names(text: Text, known: dict[str, bool]) -> Iterator[Finding]:
    """`known` holds the words of names seen before in this trace, and gains those found here."""
    yield from _in_set_forms(text, known)
    runs = list(find_runs(text))
    for at, run in enumerate(runs):
        for name in _names(text, run, {}):
            certain = (
                name[0].cue >= TITLED or name[0].grade == "L" or (len(name) > 1 and name[0].grade in "GFA")
            )
            if certain or len(name) > 1 or name[0].grade not in "Bf":
                learn(text.plain[name[0].start : name[-1].end], known, certain)
            # What is listed with a name is likely a name.
            for other in runs[max(0, at - 1) : at + 2]:
                left, right = (other[-1], name[0]) if other[0].start < run[0].start else (name[-1], other[0])
                if other is not run and regex(_LISTED).fullmatch(text.plain, left.end, right.start):
                    other[0].cue = other[0].cue or int(other[0].case == name[0].case != "small")
    for run in runs:
        for name in _names(text, run, known):
            yield Finding(*_with_syllables(text, name[0].start, name[-1].end), "PERSON")


def _in_set_forms(text: Text, known: dict[str, bool]) -> Iterator[Finding]:
    """Names that are not written as separate words."""
    for ticket in regex(_TICKET).finditer(text.plain) if regex("/[A-Z]{2}").search(text.plain) else ():
        family, given = grade(ticket[2]), grade(ticket[3])
        if (given in "LGAFN" and ticket[4]) or (given in "LG" and family in "LGFB" and len(ticket[1]) > 8):
            learn(ticket[1], known, certain=True)
            yield Finding(ticket.start(1), ticket.end(1), "PERSON")
    yield from (
        Finding(name.start(1), name.end(1), "PERSON") for name in regex(_CHINESE).finditer(text.plain)
    )
    for handle in regex(_HANDLE).finditer(text.plain):
        if _spells_a_name(handle[1]):
            yield Finding(handle.start(1), handle.end(1), "PERSON")


def _spells_a_name(handle: str) -> bool:
    """A given name and a family name, written together: AnnLee, ann_lee_89 or annlee."""
    parts = regex("[A-Z]?[a-z]+").findall(handle)
    if len(parts) == 1 and grade(word := parts[0]) in "uNF":
        pairs = [(word[:at], word[at:]) for at in range(3, len(word) - 3)]
        return any(
            grade(given) in "LG" and is_name_in_small_letters(given.lower()) and small_grade(family) in "FLG"
            for given, family in pairs
        )
    return any(grade(one) in "LG" and grade(two) in "LGFNB" for one, two in pairwise(parts))


def _with_syllables(text: Text, start: int, end: int) -> tuple[int, int]:
    """Parts of East Asian names that look like small words: Ji-woo Park, Kim Min-jun, Jenny Do."""
    left = regex(r"\b[A-Z][a-z]{1,5}-([a-z]{2,5}) \Z").search(text.before(start, 14))
    right = regex(r"(?: [A-Z][a-z]{1,5})?-([a-z]{2,5})\b(?![.\w-]\w)").match(text.plain, end)
    if short := regex(r" (?:An|Do|He|So|To|No|My)\b(?! [A-Z])").match(text.plain, end):
        return start, short.end()
    if left and grade(left[1]) not in "cs":
        start -= len(left[0])
    return start, right.end() if right and grade(right[1]) not in "cs" else end


def learn(name: str, known: dict[str, bool], certain: bool) -> None:
    """The words of a certain name are then hidden in small letters too."""
    for word in regex(WORD).findall(name):
        if 2 < len(word) <= MAX_WORD_LENGTH and grade(word) != "c":
            for stem in stems(fold(word)):
                if len(stem) > 3 or stem == fold(word):
                    known[stem] = certain or known.get(stem, False)


def _names(text: Text, run: list[Word], known: dict[str, bool]) -> Iterator[list[Word]]:
    at = done = 0
    while at < len(run):
        word = run[at]
        if word.grade in "cp" and not word.cue:
            at += 1
            continue
        is_known = bool(known) and _is_known(text, word, known)
        if not (is_known or _is_pair(text, run, at) or _stands_alone(text, run, at)):
            at += 1
            continue
        first = last = at
        while first > done and _leads(text, run[first - 1], run[first]):
            first -= 1
        while last + 1 < len(run) and _follows(text, run[last], run[last + 1]):
            last += 1
        at = done = last + 1
        certain = is_known or any(part.cue >= TITLED for part in run[first:at])
        if (certain or not names_a_thing(text, run[first:at])) and not names_software(
            text, run[first:at], known
        ):
            yield run[first:at]


def _is_known(text: Text, word: Word, known: dict[str, bool]) -> bool:
    if word.grade in "cI" or (word.case != "Title" and word.grade in "fgABp"):
        return False
    if (
        word.grade in "fgAB"
        and regex(STARTS_A_QUESTION).match(text.plain, word.end)
        and _opens_sentence(text, word)
    ):
        return False
    return any(stem in known and (known[stem] or word.case == "Title") for stem in stems(fold(word.text)))


def _is_pair(text: Text, run: list[Word], at: int) -> bool:
    if at + 1 == len(run):
        return False
    one, two = run[at], run[at + 1]
    grades, joint = one.grade + two.grade, text.plain[one.end : two.start]
    if one.case == "Title" and two.case == "small":
        return False
    if one.case == "small":
        if is_cyrillic(one.text):
            return grades.replace("L", "G") in ("GF", "FG", "AF", "FA", "GB", "GG")
        both_long = min(len(one.text), len(two.text)) > 3
        if two.grade == "I":
            after = run[at + 2].grade if at + 2 < len(run) else "c"
            return bool(regex("[LG][FNBufG]|[FNA][FN]").fullmatch(one.grade + after))
        if joint == " " and two.case == "small" and min(len(one.text), len(two.text)) > 2:
            sure = is_name_in_small_letters(one.text) + is_name_in_small_letters(two.text)
            if sure == 2 or (one.grade in "LG" and sure and two.grade in "LGFN"):
                return True
            unusual = regex("[LGFNAg][LGFN]|[LGF]u|u[LGF]").fullmatch(grades)
            if (
                unusual
                and (sure or (both_long and "u" not in grades and "g" not in grades))
                and _in_english(text, one.start, two.end)
            ):
                return True
        return grades in ("LF", "LG", "LL") or (
            both_long and grades in ("LB", "FL", "GF", "GG", "GL", "AF", *["FF", "NF", "GN"] * (joint == " "))
        )
    if one.grade == "I":
        return (
            "." in joint
            and two.grade in "LGFNB" + "fAu" * is_cyrillic(one.text)
            and not _is_abbreviation(text, one)
        )
    if two.grade == "I":
        after = run[at + 2].grade if at + 2 < len(run) else "c"
        if not text.plain.startswith((".", " . "), two.end):
            return (
                one.grade in "AFNgu"
                and after in "FNBuf" + "cp" * (one.grade == "N")
                and joint == " "
                and two.text != "I"
                and not is_cyrillic(two.text)
            )
        if is_cyrillic(one.text):
            return after == "I" and one.grade not in "cp"
        return (one.grade in "LGAFNgu" and after not in "cI") or (one.grade in "fB" and after in "FN")
    if one.grade in "Bf" and two.grade in "LG" and _opens_sentence(text, one):
        return False
    score = _AS_FIRST[one.grade] + _AS_LATER[two.grade] + (one.cue > 0)
    if "UPPER" in (one.case, two.case):
        return score >= 6 and min(len(one.text), len(two.text)) > 2 and joint != "."
    return score >= (4 if joint[0] == " " else 6) or (joint == " " and grades in ("uu", "Nf"))


def _is_abbreviation(text: Text, initial: Word) -> bool:
    return bool(regex(r"(?:\bU\.|[\w'’°/&-])\Z").search(text.before(initial.start, 3)))


def _stands_alone(text: Text, run: list[Word], at: int) -> bool:
    word, titled = run[at], run[at].case == "Title"
    if word.cue == INTRODUCED:
        return word.grade != "c" or (titled and len(word.text) > 3)
    if word.cue == TITLED:
        return titled or word.grade in ("LGF" if word.case == "small" else "LGFABN")
    if word.grade in "cIp" or (
        word.grade == "f" and not (titled and regex(ACTS).match(text.plain, word.end))
    ):
        return False
    if word.text.lower() in PRODUCTS or (len(word.text) > 6 and regex(_FIELD_NAME).fullmatch(word.text)):
        return False
    if titled and word.grade == "L":
        return True
    before = text.before(word.start, 24)
    if regex(r"(?:\w[./-]|[_@$#\\/])\Z").search(before) or regex(r"[._/-]\w|[(=_]").match(
        text.plain, word.end
    ):
        in_path = regex(_HOME).search(before) or regex(_FILE).match(text.plain, word.end)
        return bool(in_path) and word.grade in ("LGF" if titled else "L")
    if not titled and is_name_in_small_letters(word.text.lower()) and _in_english(text, word.start, word.end):
        # Among small letters, capitals make an abbreviation.
        is_shouted = regex(r"\b[A-Z]{2,}\W{1,3}\Z").search(before) or regex(r" [A-Z]{2,}\b").match(
            text.plain, word.end
        )
        if word.case == "small" or (is_shouted and len(word.text) > 3):
            return len(word.text) > 3 or word.grade != "F"
    if not titled:
        return len(word.text) > 3 and word.grade in (
            "L" if not word.cue else "LG" if word.case == "small" else "LGF"
        )
    # A capital among other capitals is a heading or a product.
    neighbours = run[max(0, at - 1) : at] + run[at + 1 : at + 2]
    in_heading = any(
        other.grade in "cp" and other.case != "small" and not _opens_sentence(text, other)
        for other in neighbours
    )
    if word.grade in "GF":
        return word.grade == "G" or not in_heading or is_cyrillic(word.text) or word.cue > 0
    return not (in_heading and (at + 1 < len(run) or not word.cue)) and _is_used_as_name(text, word)


def _is_used_as_name(text: Text, word: Word) -> bool:
    """For a capitalised word that may or may not be one."""
    plain, before = text.plain, text.before(word.start, 24)
    if regex(ACTS).match(plain, word.end):
        return True
    if word.cue and not (word.grade == "g" and regex(STARTS_A_QUESTION).match(plain, word.end)):
        in_field = regex(rf"[:=]\s*['{Q}]?\Z").search(before)
        return word.grade in "AN" or not in_field
    if regex(r"(?:« ?|\b(?:in|near|[Tt]he|an?) )\Z").search(before):
        return False
    speaks = before[-1:] in f"\n{QUOTES}" and regex(r": [^\W\d]").match(plain, word.end)
    if word.grade in "gu":
        ends_a_call = before.endswith(", ") and regex(r" ?[?!]").match(plain, word.end)
        addressed = (
            regex(_ADDRESSED).match(plain, word.end) or ends_a_call or regex(_OWNS).match(plain, word.end)
        )
        return word.grade == "u" and bool(addressed) and _in_english(text, word.start, word.end)
    if not _opens_sentence(text, word):
        # "from Read output" names a kind of output.
        addressed = regex(r"\b(?:with|by|from|to|that|for|about|and) \Z").search(before) and not _is_modifier(
            text, word
        )
        return (
            word.grade != "B"
            or is_cyrillic(word.text)
            or bool(addressed or regex(_OWNS).match(plain, word.end))
        )
    is_subject = regex(
        rf" ?, |{_OWNS}| (?:is|was|has|had|and|will|can|did|does|would|[a-z]+(?:ed|s)|[мбп]ен|—) "
    ).match(plain, word.end)
    if word.grade == "A" and regex(STARTS_A_QUESTION).match(plain, word.end):
        return False
    return word.grade != "B" and bool(speaks or (is_subject and (len(word.text) > 4 or word.text.isascii())))


def _is_modifier(text: Text, word: Word) -> bool:
    following = regex(r" (\d|[a-z]+)").match(text.plain, word.end)
    return bool(following) and grade(following[1]) != "s"


def _in_english(text: Text, start: int, end: int) -> bool:
    """Whether it stands in a sentence of English, and not in code or another language."""
    plain = text.plain
    if not regex(rf"(?:^|[\s({Q}])\Z").search(text.before(start, 1)) or regex(
        r"[^\s,.!?)'’" + Q + r"]| ?[=(]|\.\w"
    ).match(plain, end):
        return False
    return bool(regex(_ENGLISH).search(plain, max(0, start - 50), end + 50))


def _opens_sentence(text: Text, word: Word) -> bool:
    return not regex(r"(?:[^\W\d]|[,;]) \Z").search(text.before(word.start, 2))


def _leads(text: Text, word: Word, name: Word) -> bool:
    if word.grade == "I":
        return text.plain.startswith(".", word.end) and not _is_abbreviation(text, word)
    if word.case == "small":
        return word.grade in "LG" or (word.grade == "F" and is_cyrillic(word.text))
    if word.case == "UPPER" and name.case != "UPPER":
        return word.grade in "LGF" and len(word.text) > 3
    if text.plain[word.end] == "-":
        return word.grade != "c"
    if name.grade == "I" and word.grade in "fB":
        return True
    if word.grade in "fpB":
        surname_first = is_cyrillic(word.text)
        return (
            word.grade != "p"
            and not name.cue
            and (surname_first or name.grade not in "LG")
            and not _opens_sentence(text, word)
        )
    return word.grade != "c" and not name.cue


def _follows(text: Text, name: Word, word: Word) -> bool:
    joint = text.plain[name.end : word.start]
    if word.grade == "I":
        return (
            word.text not in "IЯВСКОУИАA"
            or text.plain.startswith(".", word.end)
            or _before_capital(text, word)
        )
    if word.case == "small" and name.case != "small" and name.cue != INTRODUCED:
        return joint == " " and word.text.isascii() and word.grade in "FN" and len(word.text) > 3
    if word.case == "small":
        after_given = (
            name.grade in ("LGF" if word.grade == "u" else "L")
            and joint == " "
            and not is_cyrillic(word.text)
        )
        follows_surely = after_given or name.cue == INTRODUCED or name.grade == "I"
        return word.grade in "LGFBN" or (word.grade in "ufA" and follows_surely)
    if word.case == "UPPER" and name.case != "UPPER":
        return word.grade in "LGFBN" and len(word.text) > 3
    if word.grade in "cp":
        # Any word can be a family name, but a second one needs to look like it.
        is_label = text.plain.startswith((":", "="), word.end)
        return word.case == "Title" and joint in (" ", "-", ". ") and name.grade in "LGAI" and not is_label
    return joint != "." or word.grade in "LGFB" or name.grade == "I"


def _before_capital(text: Text, word: Word) -> bool:
    return bool(regex(r" [^\W\d_a-zа-я]\w").match(text.plain, word.end))

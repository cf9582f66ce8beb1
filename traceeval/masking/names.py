"""People's names, from each word's grade (see lexicon.py) and the words around it."""

from collections.abc import Iterator
from dataclasses import dataclass

from traceeval.masking.lexicon import MAX_WORD_LENGTH, MODEL_FAMILIES, grade, is_place, small_grade, stems
from traceeval.masking.spelling import fold, is_cyrillic
from traceeval.masking.text import CYRILLIC, Finding, Q, Text, regex

MAX_NAME_WORDS = 12

_WORD = r"[^\W\d_]++(?:[\u0300-\u036f]++[^\W\d_]*+|(?<=\b[OoDd])['’][^\W\d_]{3,}+)*"
_PARTICLES = (
    "van|von|der|den|de|del|della|di|da|dos|das|du|la|le|ten|ter|bin|ibn|bint|al|el|фон|ван|де|аль|әл|ибн"
)
_JOINT = rf"[ _+-]|\. ?|  | (?:(?:{_PARTICLES})[ -]){{1,2}}"

_LISTED = r",? (?:and|&|и|және|[мбп]ен) |, "

_SEPARATOR = rf"[\s:,*—'{Q}-]"
# After these, a name follows, however it is spelled.
_INTRODUCTIONS = (
    r"(?:my|his|her|their|whose|first|last|full|middle|maiden|[a-z]+['’]s) (?:sur)?name(?: is| was|['’]s)"
    r"|surname is|(?:меня|его|е[её]|тебя|вас|[а-я]+[ау]) зовут|зовут меня|мо[её] имя|моя фамилия|по имени"
    r"|по фамилии|на имя|фио|менің атым|есімім|аты-жөні[м]?|тегім"
)
_TITLES = (
    r"mrs?\.?|ms\.?|mx\.?|miss|dr\.?|prof\.?|professor|mme\.?|herr|frau|señora?|rev\.|sgt\.?|capt\."
    r"|господин[ауе]?|госпож[аиеу]|г-н[ау]?|г-ж[аеи]|граждан(?:ин[ау]?|к[аеиу])|уважаем(?:ый|ая)"
)
# After these, a name is likely.
_HINTS = (
    r"dear|doctor|sir|madam|hi|hello|hey|thanks|thank you|regards|sincerely|cheers|best|signed|attn|i am"
    r"|i['’]m|im|this is|calls? me|named(?: him| her)?|called|ask|asked|tell|told|meet|met|cc|(?:written"
    r"|signed|sent|reviewed|approved|directed|said|says) ?(?:by)?|(?:speak|spoke|speaking|talk|talked"
    r"|talking) (?:to|with)|married|wife|husband|son|daughter|mother|father|mom|dad|brother|sister|friend"
    r"|colleague|boss|uncle|aunt|cousin|child|kid|partner|neighbou?r|manager|president|ceo|senator|judge"
    r"|officer|nurse|coach|customer|client|patient|employee|passenger|guest|applicant|candidate|student"
    r"|recipient|sender|owner|author|assignee|contact|user|name|имя|фамилия|клиент[а-я]*|пациент[а-я]*"
    r"|сотрудни[а-я]+|менеджер[а-я]*|получател[а-я]+|отправител[а-я]+|врач[а-я]*|коллег[а-я]|друг[ау]?"
    r"|жена|муж|сын|дочь|привет|здравствуйте|спасибо|с уважением|это|я|аты|атым|құрметті|сәлем"
    r"|азамат[а-я]*|әкімі|министрі|төрағасы|басшысы|директоры|президент[а-яі]*|елбасы|орынбасары|тұрғыны"
    r"|маманы|өкілі"
)
_CUES = rf"(?i)(?:^|[^a-z{CYRILLIC}])(?:{_INTRODUCTIONS}|{_TITLES}|{_HINTS})"
_ACTS = (
    r"(?:['’]s (?:phone|e-?mail|address|account|card|wife|husband|mother|father|birthday|number|order)"
    r"| (?:said|says|wrote|asked|told|replied|lives|lived|was born|died|phoned|married|loves|wants|thinks)"
    r"| (?:сказал|написал|спросил|ответил|позвонил|родил|заявил|отметил)\w*"
    r"| (?:мырза|ханым|аға|апа|ата|есімді|деген|батыр|ақын)\w*)\b"
)
# With one of these, a name stands for a place, a firm or a thing.
_THINGS = (
    r"(?i)[ -](?:street|st|avenue|ave|road|rd|boulevard|blvd|square|county|city|river|valley|island"
    r"|islands|airport|station|university|college|school|institute|hospital|museum|library|foundation"
    r"|award|prize|cent(?:er|re)|hotel|bank|group|inc|llc|ltd|corp|corporation|company|gmbh|airlines"
    r"|motors|technologies|systems|labs|api|sdk|theorem|algorithm|distribution|equation|transform"
    r"|syndrome|disease|(?:(?P<only_place>облысы|ауданы|көшесі|даңғылы|атында)|қаласы|ауылы|кенті|өзені"
    r"|өңірі|әуежайы|ықшамауданы|саябағы|алаңы|област[ьи]|район[аеу]?\b)\w*)\b"
)
_PLACE_BEFORE = (
    r"(?i)(?:\b(?:san|santa|saint|st\.|fort|lake|mount|port|los|las|new|north|south|east|west|город[ае]?"
    r"|в|сел[оае]|улиц[аеыу]|ул\.|проспект[ае]?|имени)|(?<!\d )\b(?-i:г)\.) \Z"
)
_MODEL_BEFORE = rf"\b(?=[A-Z])(?i:{MODEL_FAMILIES.replace(' ', '|')})(?:[ -]?[\d.]+)? \Z"
_HOME = r"(?i)(?:(?:home|users?|people)[/\\]|\s@|^@)\Z"
_FILE = r"[\w .-]{0,60}\.(?:pdf|docx?|xlsx?|pptx?|jpe?g|png|heic|csv|txt|zip|vcf|eml|mp[34]|wav)\b"

# How much a word speaks for a name of several words, as the first and as a later one.
_AS_FIRST = {"L": 4, "G": 4, "A": 3, "F": 3, "N": 2, "g": 2, "B": 2, "I": 2, "u": 1, "f": 0, "p": 0, "c": -9}
_AS_LATER = {"L": 4, "G": 4, "A": 2, "F": 4, "N": 3, "g": 1, "B": 3, "I": 1, "u": 2, "f": 1, "p": 0, "c": -9}
_INTRODUCED, _TITLED, _HINTED = 3, 2, 1


@dataclass(slots=True)
class _Word:
    start: int
    end: int
    text: str
    grade: str
    case: str  # "Title", "small" or "UPPER"
    cue: int


def find_names(text: Text, known: dict[str, bool]) -> Iterator[Finding]:
    """`known` holds the words of names seen before in this trace, and gains those found here."""
    runs = list(_runs(text))
    for at, run in enumerate(runs):
        for name in _names(text, run, {}):
            certain = (
                name[0].cue >= _TITLED or name[0].grade == "L" or (len(name) > 1 and name[0].grade in "GFA")
            )
            learn(text.plain[name[0].start : name[-1].end], known, certain)
            # What is listed with a name is likely a name.
            for other in runs[max(0, at - 1) : at + 2]:
                left, right = (other[-1], name[0]) if other[0].start < run[0].start else (name[-1], other[0])
                if other is not run and regex(_LISTED).fullmatch(text.plain, left.end, right.start):
                    other[0].cue = other[0].cue or int(other[0].case == name[0].case != "small")
    for run in runs:
        for name in _names(text, run, known):
            yield Finding(*_with_syllables(text, name[0].start, name[-1].end), "PERSON")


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
    for word in regex(_WORD).findall(name):
        if 2 < len(word) <= MAX_WORD_LENGTH and grade(word) != "c":
            for stem in stems(fold(word)):
                if len(stem) > 3 or stem == fold(word):
                    known[stem] = certain or known.get(stem, False)


def _cues(text: Text) -> dict[int, int]:
    """The strength of each cue, by where the name would start."""
    plain, cues = text.plain, {}
    for start, end in text.spans(_CUES, longest=True) if len(plain) > 4 else ():
        separator = regex(rf"{_SEPARATOR}{{1,12}}|=").match(plain, end)
        if not separator:
            continue
        end = separator.end()
        cue = plain[start:end]
        if regex(rf"(?i)\W?(?:{_INTRODUCTIONS})[\s:,*—'-]+[{Q}]?").fullmatch(cue):
            cues[end] = _INTRODUCED
        elif regex(rf"(?i)\W?(?:{_TITLES}) ").fullmatch(cue) and not regex(r"\W?(?:ms|MS|miss)\W").match(cue):
            cues[end] = _TITLED
        elif regex(rf"[^{Q}]*[{Q}]?|\W?\w+[{Q}]\s*:\s*[{Q}]").fullmatch(cue):
            cues[end] = _HINTED
    return cues


def _runs(text: Text) -> Iterator[list[_Word]]:
    """Neighbouring words that could be parts of a name."""
    plain, cues = text.plain, _cues(text)
    joint, glued = regex(_JOINT).fullmatch, regex(r"\d|['’]t\b").match
    run: list[_Word] = []
    for match in regex(_WORD).finditer(plain):
        word, start = match[0], match.start()
        if len(word) > MAX_WORD_LENGTH:
            continue
        if word.islower():
            case, found = "small", small_grade(word)
            follows = (
                run and start - run[-1].end == 1 and (run[-1].case == "small" or run[-1].cue == _INTRODUCED)
            )
            if found not in "LGFu" and not follows and start not in cues:
                continue
            found = grade(word) if follows or cues.get(start) == _INTRODUCED else found
            if len(word) == 1 and follows and word not in "aiявскоуиа":
                found = "I"
            elif found == "c" or len(word) < 2 or regex(_PARTICLES).fullmatch(word):
                continue
        elif len(word) == 1:
            case, found = "Title", "I"
        elif word.isupper():
            case, found = "UPPER", grade(word)
        elif word[0].isupper():
            case, found = "Title", grade(word) if word[1:].islower() else _mixed_case_grade(word)
        elif cues.get(start) == _INTRODUCED:  # a script without capitals
            case, found = "Title", "u"
        else:
            continue
        if found == "s" or plain[start - 1 : start].isdigit() or glued(plain, match.end()):
            continue
        if run and (
            len(run) == MAX_NAME_WORDS
            or not joint(plain, run[-1].end, start)
            or _parted(plain, run[-1], case, start)
        ):
            yield run
            run = []
        run.append(_Word(start, match.end(), word, found, case, cues.get(start, 0)))
    if run:
        yield run


def _mixed_case_grade(word: str) -> str:
    if regex(r"(?:Ma?c|[OD]['’]|D[aeiu]|L[ae]|Van|Fitz)[A-Z][a-z]+").fullmatch(word):
        return "F" if grade(word) in "FGLBN" else "f"
    parts = regex(r"([A-Z][a-z]{2,})([A-Z][a-z]{2,})").fullmatch(word)
    return "F" if parts and grade(parts[1]) == "L" and grade(parts[2]) in "FGLB" else "c"


def _parted(plain: str, last: _Word, case: str, start: int) -> bool:
    """A full stop or a change of case ends a name, except at an initial."""
    if last.grade == "I":
        return (last.case == "small") != (case == "small")
    if plain[last.end] == "." and start - last.end > 1:
        return True
    return (last.case == "small") != (case == "small") and last.cue != _INTRODUCED


def _names(text: Text, run: list[_Word], known: dict[str, bool]) -> Iterator[list[_Word]]:
    at = done = 0
    while at < len(run):
        word = run[at]
        if word.grade in "cp" and not word.cue:
            at += 1
            continue
        is_known = bool(known) and _is_known(word, known)
        if not (is_known or _is_pair(text, run, at) or _stands_alone(text, run, at)):
            at += 1
            continue
        first = last = at
        while first > done and _leads(text, run[first - 1], run[first]):
            first -= 1
        while last + 1 < len(run) and _follows(text, run[last], run[last + 1]):
            last += 1
        at = done = last + 1
        certain = is_known or any(part.cue >= _TITLED for part in run[first:at])
        if certain or not _names_a_thing(text, run[first:at]):
            yield run[first:at]


def _is_known(word: _Word, known: dict[str, bool]) -> bool:
    if word.grade in "cI" or (word.case != "Title" and word.grade in "fgABp"):
        return False
    return any(stem in known and (known[stem] or word.case == "Title") for stem in stems(fold(word.text)))


def _is_pair(text: Text, run: list[_Word], at: int) -> bool:
    if at + 1 == len(run):
        return False
    one, two = run[at], run[at + 1]
    grades, joint = one.grade + two.grade, text.plain[one.end : two.start]
    if one.case == "small":
        if is_cyrillic(one.text):
            return grades.replace("L", "G") in ("GF", "FG", "AF", "FA", "GB", "GG")
        both_long = min(len(one.text), len(two.text)) > 3
        if two.grade == "I":
            return one.grade in "LG" and at + 2 < len(run) and run[at + 2].grade == "F"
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
        if not text.plain.startswith(".", two.end):
            return (
                one.grade in "AFNgu"
                and after in "FNBuf" + "cp" * (one.grade == "N")
                and joint == " "
                and two.text != "I"
                and not is_cyrillic(two.text)
            )
        if is_cyrillic(one.text):
            return after == "I" and one.grade not in "cp"
        return one.grade in "LGAFNgu" and after not in "cI"
    if one.grade in "Bf" and two.grade in "LG" and _opens_sentence(text, one):
        return False
    score = _AS_FIRST[one.grade] + _AS_LATER[two.grade] + (one.cue > 0)
    if "UPPER" in (one.case, two.case):
        return score >= 6 and min(len(one.text), len(two.text)) > 2 and joint != "."
    return score >= (4 if joint[0] == " " else 6) or (joint == " " and grades in ("uu", "Nf"))


def _is_abbreviation(text: Text, initial: _Word) -> bool:
    return bool(regex(r"(?:\bU\.|[\w'’°/&-])\Z").search(text.before(initial.start, 3)))


def _stands_alone(text: Text, run: list[_Word], at: int) -> bool:
    word, titled = run[at], run[at].case == "Title"
    if word.cue == _INTRODUCED:
        return word.grade != "c" or (titled and len(word.text) > 3)
    if word.cue == _TITLED:
        return titled or word.grade in ("LGF" if word.case == "small" else "LGFABN")
    if word.grade in "cIpf":
        return False
    if titled and word.grade == "L":
        return True
    before = text.before(word.start, 24)
    if regex(r"(?:\w[./-]|[_@$#\\/])\Z").search(before) or regex(r"[._/-]\w|[(=_]").match(
        text.plain, word.end
    ):
        in_path = regex(_HOME).search(before) or regex(_FILE).match(text.plain, word.end)
        return bool(in_path) and word.grade in ("LGF" if titled else "L")
    if not titled:
        return len(word.text) > 3 and word.grade in (
            "L" if not word.cue else "LG" if word.case == "small" else "LGF"
        )
    # A capital among other capitals is a heading or a product.
    neighbours = run[max(0, at - 1) : at] + run[at + 1 : at + 2]
    in_heading = any(other.grade in "cp" and not _opens_sentence(text, other) for other in neighbours)
    if word.grade in "GF":
        return word.grade == "G" or not in_heading or is_cyrillic(word.text) or word.cue > 0
    return not (in_heading and (at + 1 < len(run) or not word.cue)) and _is_used_as_name(text, word)


def _is_used_as_name(text: Text, word: _Word) -> bool:
    """For a capitalised word that may or may not be one."""
    plain, before = text.plain, text.before(word.start, 24)
    if regex(_ACTS).match(plain, word.end):
        return True
    if word.cue:
        in_field = regex(rf"[:=]\s*['{Q}]?\Z").search(before)
        return word.grade in "AN" or not in_field
    if word.grade in "gu" or regex(r"(?:« ?|\b(?:in|near|[Tt]he|an?) )\Z").search(before):
        return False
    if not _opens_sentence(text, word):
        addressed = regex(r"\b(?:with|by|from|to|that) \Z").search(before) and not regex(r" \d").match(
            plain, word.end
        )
        return word.grade != "B" or is_cyrillic(word.text) or bool(addressed)
    speaks = before[-1:] in "\n" and regex(r": [^\W\d]").match(plain, word.end)
    is_subject = regex(r", | (?:is|was|has|had|and|will|[мбп]ен|—|,) ").match(plain, word.end)
    return word.grade != "B" and bool(speaks or (is_subject and (len(word.text) > 4 or word.text.isascii())))


def _opens_sentence(text: Text, word: _Word) -> bool:
    return not regex(r"(?:[^\W\d]|[,;]) \Z").search(text.before(word.start, 2))


def _leads(text: Text, word: _Word, name: _Word) -> bool:
    if word.grade == "I":
        return text.plain.startswith(".", word.end) and not _is_abbreviation(text, word)
    if word.case == "small":
        return word.grade in "LG" or (word.grade == "F" and is_cyrillic(word.text))
    if word.case == "UPPER" and name.case != "UPPER":
        return word.grade in "LGF" and len(word.text) > 3
    if text.plain[word.end] == "-":
        return word.grade != "c"
    if word.grade in "fpB":
        surname_first = is_cyrillic(word.text)
        return (
            word.grade != "p"
            and not name.cue
            and (surname_first or name.grade not in "LG")
            and not _opens_sentence(text, word)
        )
    return word.grade != "c" and not name.cue


def _follows(text: Text, name: _Word, word: _Word) -> bool:
    joint = text.plain[name.end : word.start]
    if word.grade == "I":
        return (
            word.text not in "IЯВСКОУИАA"
            or text.plain.startswith(".", word.end)
            or _before_capital(text, word)
        )
    if word.case == "small":
        after_given = name.grade == "L" and joint == " " and not is_cyrillic(word.text)
        return word.grade in "LGFBN" or (word.grade in "ufA" and (after_given or name.cue == _INTRODUCED))
    if word.case == "UPPER" and name.case != "UPPER":
        return word.grade in "LGFBN" and len(word.text) > 3
    if word.grade in "cp":
        # Any word can be a family name, but a second one needs to look like it.
        is_label = text.plain.startswith((":", "="), word.end)
        return word.case == "Title" and joint in (" ", "-", ". ") and name.grade in "LGAI" and not is_label
    return joint != "." or word.grade in "LGFB" or name.grade == "I"


def _before_capital(text: Text, word: _Word) -> bool:
    return bool(regex(r" [^\W\d_a-zа-я]\w").match(text.plain, word.end))


def _names_a_thing(text: Text, name: list[_Word]) -> bool:
    words = text.before(name[0].start, 20).split()[-1:] + [word.text for word in name]
    if any(is_place(" ".join(words[at:])) for at in (0, 1) if len(words) - at > 1):
        return True
    full = len(name) > 1 and name[0].grade in "LGIAF"
    for at, word in enumerate(name):
        thing = regex(_THINGS).match(text.plain, word.end)
        # A person's full name is hidden even where something is named after them.
        if thing and not name[0].cue and not (at and full):
            return thing[0][1].isupper() or word.grade not in "LG" or bool(thing["only_place"])
    before = text.before(name[0].start, 20)
    return not full and bool(regex(_PLACE_BEFORE).search(before) or regex(_MODEL_BEFORE).search(before))

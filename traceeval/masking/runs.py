"""Runs of neighbouring words that could be parts of a name, with each word's grade and cue."""

from collections.abc import Iterator
from dataclasses import dataclass

from traceeval.masking.lexicon import MAX_WORD_LENGTH, grade, small_grade
from traceeval.masking.text import CYRILLIC, Q, Text, regex
from traceeval.masking.vocabulary import PHRASES

MAX_NAME_WORDS = 12
WORD = r"[^\W\d_]++(?:[\u0300-\u036f]++[^\W\d_]*+|(?<=\b[OoDd])['’][^\W\d_]{3,}+)*"
PARTICLES = (
    "van|von|der|den|de|del|della|di|da|dos|das|du|la|le|ten|ter|bin|ibn|bint|binti|al|el|ul|ur|фон|ван"
    "|де|аль|әл|ибн"
)
_JOINT = rf"[ _+-]|\. ?|(?<=\b\w) \. |  |[ -](?:(?:{PARTICLES})[ -]){{1,2}}"
_SEPARATOR = rf"[\s:,*—'{Q}-]"
_INTRODUCTIONS, _TITLES, _HINTS = PHRASES["introductions"], PHRASES["titles"], PHRASES["hints"]
_CUES = rf"(?i)(?:^|[^a-z{CYRILLIC}])(?:{_INTRODUCTIONS}|{_TITLES}|{_HINTS})"
# How surely the words before say that a name follows.
INTRODUCED, TITLED, HINTED = 3, 2, 1
_MONTH, _WEEKDAY = f"(?:{PHRASES['months']})", f"(?:{PHRASES['weekdays']})"
_CALENDAR = rf"(?:{_MONTH}|{_WEEKDAY})"
_DATES = "(?i)" + "|".join((
    rf"(?:\b{_WEEKDAY}\.?,? +)?(?:the )?\b\d\d?(?:st|nd|rd|th|er|\.)?(?: of | de |[ /-])?{_MONTH}",
    rf"\b(?:{_WEEKDAY}\.?,? +)?{_CALENDAR}\.?(?: +|[/-])(?:the |of |at |de )?['’]?\d",
    rf"\b(?:{_WEEKDAY}\.?, \d\d?[:/.]|{_MONTH}, \d{{4}})",
    rf"\b\d{{4}}[ /-]{_MONTH}\b",
    rf"\b{_CALENDAR}(?:(?: ?[,/-] ?| to | and | or | through ){_CALENDAR})+\b",
    rf"\b(?:in|since|until|last|next|early|late|mid|end of|every)[ -]{_CALENDAR}\b",
))  # fmt: skip


@dataclass(slots=True)
class Word:
    start: int
    end: int
    text: str
    grade: str
    case: str  # "Title", "small" or "UPPER"
    cue: int


def find_runs(text: Text) -> Iterator[list[Word]]:
    """Neighbouring words that could be parts of a name."""
    plain, cues = text.plain, _cues(text)
    joint, glued = regex(_JOINT).fullmatch, regex(r"\d|['’]t\b").match
    dates = set(_words_of_dates(text))
    run: list[Word] = []
    for match in regex(WORD).finditer(plain):
        word, start = match[0], match.start()
        if len(word) > MAX_WORD_LENGTH or match.span() in dates:
            continue
        if word.islower():
            case, found = "small", small_grade(word)
            follows = (
                run
                and start - run[-1].end == 1 + (run[-1].grade == "I" and plain[run[-1].end] == ".")
                and (run[-1].case == "small" or run[-1].cue == INTRODUCED or run[-1].grade in "LG")
            )
            if found not in "LGFNu" and not follows and start not in cues:
                continue
            found = grade(word) if follows or cues.get(start) == INTRODUCED else found
            if len(word) == 1 and follows and run[-1].case == "small" and word not in "aiuявскоуиа":
                found = "I"
            elif found == "c" or len(word) < 2 or regex(PARTICLES).fullmatch(word):
                continue
        elif len(word) == 1:
            case, found = "Title", "I"
        elif word.isupper():
            case, found = "UPPER", grade(word)
        elif word[0].isupper():
            case, found = "Title", grade(word) if word[1:].islower() else _mixed_case_grade(word)
        elif cues.get(start) == INTRODUCED:  # a script without capitals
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
        run.append(Word(start, match.end(), word, found, case, cues.get(start, 0)))
    if run:
        yield run


def _words_of_dates(text: Text) -> Iterator[tuple[int, int]]:
    for start, end in text.spans(_DATES, longest=True):
        # "1. Jan Kowalski" is an item of a list.
        after = regex(r" ([A-Z][^\W\d]+)").match(text.plain, end)
        if not (after and text.plain[end - 1].isalpha() and grade(after[1]) in "FN"):
            yield from (word.span() for word in regex(WORD).finditer(text.plain, start, end))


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
            cues[end] = INTRODUCED
        elif regex(rf"(?i)\W?(?:{_TITLES}) ").fullmatch(cue) and not regex(r"\W?(?:ms|MS|miss)\W").match(cue):
            cues[end] = TITLED
        elif regex(rf"[^{Q}]*[{Q}]?|\W?\w+[{Q}]\s*:\s*[{Q}]").fullmatch(cue):
            cues[end] = HINTED
    return cues


def _mixed_case_grade(word: str) -> str:
    if regex(r"(?:Ma?c|[OD]['’]|D[aeiu]|L[ae]|Van|Fitz)[A-Z][a-z]+").fullmatch(word):
        return "F" if grade(word) in "FGLBN" else "f"
    parts = regex(r"([A-Z][a-z]{2,})([A-Z][a-z]{2,})").fullmatch(word)
    return "F" if parts and grade(parts[1]) == "L" and grade(parts[2]) in "FGLB" else "c"


def _parted(plain: str, last: Word, case: str, start: int) -> bool:
    """A full stop or a change of case ends a name, except at an initial."""
    if last.grade == "I":
        return (last.case == "small") != (case == "small")
    if plain[last.end] == "." and start - last.end > 1:
        return True
    return (last.case == "small") != (case == "small") and last.cue != INTRODUCED and last.grade not in "LG"

"""Which mentions are one person: "Maria", "M. Gonzalez" and "Maria Gonzalez", or "Иван" and "Ивану"."""

from collections import defaultdict, deque
from dataclasses import dataclass
from functools import partial

from traceeval.masking.lexicon import base_forms
from traceeval.masking.text import regex

MAX_NAMESAKES = 20

Word = frozenset[str]
"""What one word of a name may be without its case ending."""


@dataclass(slots=True, eq=False)
class Person:
    words: list[Word]
    title: str
    """"mr", "mrs" or empty. It tells Mr Smith from Mrs Smith."""
    mentioned_at: int = 0


class People:
    def __init__(self) -> None:
        self._by_form: defaultdict[str, deque[Person]] = defaultdict(partial(deque, maxlen=MAX_NAMESAKES))
        self._by_full_name: dict[tuple[frozenset[Word], str], Person] = {}
        self._mentions = 0

    def mentioned(self, name: str, before: str = "") -> Person:
        """A part of a name that fits several people goes to the one who was mentioned last."""
        person = self.introduce(name, before)
        self._mentions += 1
        person.mentioned_at = self._mentions
        return person

    def introduce(self, name: str, before: str = "") -> Person:
        """The person whose name holds this one or lies within it, or else a new one."""
        words = [base_forms(word) for word in regex(r"[^\W\d_][^\W\d_]*").findall(name[:200]) or [name]]
        titled = regex(r"(?i)\b(?:(mr|herr)|mrs|ms|miss|frau)\.? \Z").search(before)
        title = "" if not titled else "mr" if titled[1] else "mrs"
        if person := self._by_full_name.get((frozenset(words), title)):
            return person
        forms = sorted(form for word in words for form in word)
        namesakes = dict.fromkeys(person for form in forms for person in self._by_form[form])
        fitting = [person for person in namesakes if _fits(person, words, title)]
        person = max(fitting, key=lambda person: person.mentioned_at, default=Person(words, title))
        person.words = max(person.words, words, key=_fullness)
        person.title = person.title or title
        for form in forms:
            if person not in self._by_form[form]:
                self._by_form[form].append(person)
        if len(words) > 1:
            self._by_full_name[frozenset(words), title] = person
        return person


def _fullness(words: list[Word]) -> tuple[int, int]:
    return sum(len(min(word)) > 1 for word in words), len(words)


def _fits(person: Person, words: list[Word], title: str) -> bool:
    if title and person.title not in ("", title):
        return False
    shorter, longer = sorted((words, person.words), key=len)
    unmatched, shares_a_word = list(longer), False
    for word in sorted(shorter, key=lambda word: len(min(word)) == 1):  # initials take what is left
        same = [other for other in unmatched if word & other]
        alike = same or [other for other in unmatched if min(word)[0] in other or min(other)[0] in word]
        if not alike:
            return False
        unmatched.remove(alike[0])
        shares_a_word |= bool(same) and (len(min(word)) > 1 or len(longer) == len(shorter))
    return shares_a_word

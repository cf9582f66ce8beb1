"""How likely one word is to be a name: from the shipped word list, pymorphy3, and the word's letters.

Grades:
    L  a given name, even in small letters      G  a given name       F  a family name or patronymic
    A  a given name that is also a word         B  the same for a family name
    g  can be a given name, mostly is not       f  the same for a family name
    N  a name in the middle of a sentence       u  unlisted           p  a place or brand
    c  an ordinary word                         s  never part of a name

In the word list, + after a grade says that the word is a name in small letters too.
"""

import hashlib
from collections.abc import Iterator
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from traceeval.masking.spelling import fold, is_cyrillic, letter_groups, russified
from traceeval.masking.text import regex
from traceeval.masking.vocabulary import LISTS

WORD_LIST = Path(__file__).parent / "data" / "names.marisa"
MAX_WORD_LENGTH = 32

# Where the word list errs.
_CORRECTIONS = {
    "g": "darwin newton pascal gemma kimi nova ada alexa cortana ruby maven aurora athena luna ray "
    "sora hermes phoenix terra ernie bert elmo dolly rosetta tesla mercedes jun thu",
    "F": "doe",
    "B": "пак цой тен",
    "c": "шот сәлем",
    "A": "julia cassandra travis jordan charlotte адам азамат назар арман света любовь вера надежда "
    "роман слава лилия роза",
    "f": " ".join([*LISTS["products"], *LISTS["seldom_names"]]),
    "p": " ".join(LISTS["vendors"])
    + " алматы астана астане астану астаны семей тараз орал ақтау актау ақтөбе "
    "атырау ростов саратов тамбов",
    "s": f"{' '.join(LISTS['model_families'])} groq ollama anthropic openai anyscale bedrock "
    "langchain langfuse langgraph pydantic istio grafana prometheus kubernetes redis nginx numpy pandas "
    "jinja jira kibana keras ansible perplexity voyage cerebras kaspi halyk json yaml lorem ipsum hi hey "
    "ok okay dear thanks mr mrs ms dr prof sir madam miss the a an i is in on to do so no my me we us or "
    "of at as be by if it up am has was are and for not you your our his her from this that please hello "
    "yes monday tuesday wednesday thursday friday saturday sunday january february september october "
    "november december what who why how when where can could would should he she they we but with вы вас "
    "вам ваш ал мен сіз біз бұл ол",
}
_CORRECTED = {word: grade for grade, words in _CORRECTIONS.items() for word in words.split()}

_KAZAKH_ENDINGS = (
    "ның нің дың дің тың тің ға ге қа ке на не ны ні ды ді ты ті да де та те нда нде дан ден тан тен нан нен "
    "мен бен пен дағы дегі тағы тегі ндағы ндегі н тар тер"
)
_RUSSIAN_ENDINGS = "а я у ю е ы и ом ем ой ей ым"
_ENDINGS = sorted(
    {*_KAZAKH_ENDINGS.split(), *_RUSSIAN_ENDINGS.split()}, key=lambda ending: (len(ending), ending)
)
_ROMANISED_FAMILY = r"[a-z]{4,}(?:[oe]va?|[oe]vi[ct]h?|enko|[cs]ki|dottir|sson|shvili|escu|poulos)"
_RUSSIAN_FAMILY = r"\w{3,}(?:[ое]в|енко)"
_FAMILY_ENDING = r"\w{3,}(?:[ое]ва?|[ое]вич|[ое]вна|ұлы|қызы|улы|кызы|енко|швили|дзе)"


@cache
def word_list_sha256() -> str:
    return hashlib.sha256(WORD_LIST.read_bytes()).hexdigest()


@cache
def _trie() -> Any:
    import marisa_trie

    return marisa_trie.BytesTrie().mmap(str(WORD_LIST))


@cache
def _russian() -> Any:
    import pymorphy3

    return pymorphy3.MorphAnalyzer(result_type=None)


def _entry(key: str) -> str:
    values = _trie().get(key)
    return values[0].decode() if values else ""


def _listed(word: str) -> str:
    return _entry(word)[:1]


@lru_cache(maxsize=1 << 17)
def is_name_in_small_letters(word: str) -> bool:
    """Whether English text that has this word in small letters still mostly means a person."""
    entry = _entry(fold(word))
    if word in _CORRECTED or word in LISTS["products_or_people"]:
        return False
    return entry.endswith("+") or (
        entry in ("", "F") and bool(regex(_ROMANISED_FAMILY).fullmatch(fold(word)))
    )


def stems(word: str) -> Iterator[str]:
    """A folded word, then what it may be without a Russian or Kazakh case ending."""
    yield word
    if is_cyrillic(word):
        for ending in _ENDINGS:
            if word.endswith(ending) and len(word) - len(ending) > 2:
                stem = word.removesuffix(ending)
                yield stem
                if ending in ("ы", "и", "е", "у", "ю", "ой", "ей", "я", "ем"):
                    yield from (stem + letter for letter in "аяйь")


@lru_cache(maxsize=1 << 14)
def base_forms(word: str) -> frozenset[str]:
    """What a word of a name may be in the nominative. Two forms of one name have one in common."""
    word = fold(word)
    if not is_cyrillic(word):
        return frozenset([word])
    parses = _russian().parse(word) if _russian().word_is_known(word) else []
    known = [fold(lemma) for _, tag, lemma, *_ in parses if "Name" in tag or "Surn" in tag]
    return frozenset(map(russified, [word, *(known or stems(word))]))


@lru_cache(maxsize=1 << 17)
def grade(word: str) -> str:
    """Of a word with a capital."""
    word = fold(word)
    if word in _CORRECTED:
        return _CORRECTED[word]
    if is_cyrillic(word):
        return _cyrillic_grade(word)
    if listed := _listed(word):
        return listed
    if regex(
        rf"(?:o|d|l)'\w{{3,}}|ma?c\w{{3,}}|\w{{4,}}(?:uly|kyzy|qyzy|ovna|evna)|{_ROMANISED_FAMILY}"
    ).fullmatch(word):
        return "F" if word[0] != "l" and _listed(word[2:]) != "c" else "u"
    return _by_letters(word) if word[0] < "\u0250" else "u"


@lru_cache(maxsize=1 << 17)
def small_grade(word: str) -> str:
    """Of a word in small letters. Most are no name, which the word list alone can tell."""
    folded = fold(word)
    if not is_cyrillic(folded):
        return _CORRECTED.get(folded) or _listed(folded) or "u"
    listed = [_listed(stem) for stem in stems(folded)]
    if listed[0] == "c" or {"L", "G", "F", "A"}.isdisjoint(listed):
        return "c"
    only_a_name = next(filter(None, listed)) == "L" or (not listed[0] and _russian_grade(folded) == "G")
    return "L" if grade(word) == "G" and only_a_name else grade(word)


def is_place(words: str) -> bool:
    return _listed(fold(words)) == "p"


def is_ordinary(word: str) -> bool:
    """Whether it is a dictionary word of English, Russian or Kazakh."""
    parts = regex(r"[^\W\d_]{1,40}").findall(word)
    return all(grade(part) in "csfgABp" for part in parts) and len(parts) < 3


def _by_letters(word: str) -> str:
    odds = sum(int(_entry(f"#{group}") or 0) for group in letter_groups(word)) / 20
    return "F" if odds > 4 and len(word) > 5 else "N" if odds > 0.5 else "u"


def _cyrillic_grade(word: str) -> str:
    listed = _listed(word).replace("L", "G")
    russian = _russian_grade(word)
    if russian in ("F", "B", "f", "A", "g") and any(
        regex(_RUSSIAN_FAMILY).fullmatch(stem) for stem in stems(word)
    ):
        return "B" if listed == "p" and russian == "f" and word.endswith(("е", "о")) else "F"
    if russian == "G":
        return "g" if listed == "p" else "A" if listed in ("c", "f", "g") else "G"
    if russian == "F":
        return "f" if listed == "p" else "B" if listed in ("c", "f", "g", "A") else "F"
    if russian == "c":
        return {"G": "B", "A": "B", "F": "B", "f": "f"}.get(listed, "c")
    if russian == "p":
        return {"G": "A", "A": "g", "F": "f"}.get(listed, "p")
    if russian:
        return "f" if listed == "p" else russian
    if listed and listed != "c":
        return listed
    shorter = list(stems(word))[1:]
    by_stem = [_listed(stem).replace("L", "G") for stem in shorter]
    if any(
        regex(_FAMILY_ENDING).fullmatch(stem) and (len(stem) > 6 or not listed) for stem in (word, *shorter)
    ):
        return "p" if "p" in by_stem else "F"
    if any(_CORRECTED.get(stem) == "p" for stem in shorter):
        return "p"
    if listed == "c" and "p" not in by_stem:
        return (
            "G"
            if "G" in by_stem and len(word) > 6
            else "A"
            if "A" in by_stem or "G" in by_stem
            else "c"
            if _by_letters(word) == "u"
            else "g"
        )
    for stem, found in zip(shorter, by_stem, strict=True):
        if found and found != "c" and (len(stem) > 3 or "c" not in by_stem):
            return _cyrillic_grade(stem)
    for stem in (word, *shorter):
        if len(stem) > 4 and (found := _listed(russified(stem))) in ("L", "G", "F", "p"):
            return found.replace("L", "G")
    if "c" in by_stem:
        return "c"
    return "N" if any(_by_letters(stem) != "u" for stem in (word, *shorter[:2])) else "u"


def _russian_grade(word: str) -> str:
    if not _russian().word_is_known(word):
        return ""
    tags = [str(tag) for tag in _russian().tag(word)]
    given = any("Name" in tag for tag in tags)
    personal = ["Name" in tag or "Surn" in tag or "Patr" in tag for tag in tags]
    if not any(personal):
        return "p" if any("Geox" in tag or "Orgn" in tag or "Trad" in tag for tag in tags) else "c"
    others = [tag for tag, is_name in zip(tags, personal, strict=True) if not is_name]
    if not others:
        return "G" if given else "F"
    if "Geox" in tags[0]:
        return "g" if given else "f"
    return "G" if "Name" in tags[0] else "A" if given else "B"

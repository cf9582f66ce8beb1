"""The spelling of a word as the name list holds it. The script that builds the list uses this too."""

import re
import unicodedata

_LATIN_MARKS = re.compile(r"(?<=[a-z])[\u0300-\u036f]+")
_PLAIN = str.maketrans("ёłøđðıþ’", "еloddit'")
_WITHOUT_KAZAKH = str.maketrans("әғқңөұүһі", "агкноуухи")


def fold(word: str) -> str:
    """Lower case, without Latin accents."""
    if word.isascii():
        return word.lower()
    plain = _LATIN_MARKS.sub("", unicodedata.normalize("NFD", word.casefold()))
    return unicodedata.normalize("NFC", plain).translate(_PLAIN)


def russified(word: str) -> str:
    """A Kazakh name as Russian text spells it."""
    return word.translate(_WITHOUT_KAZAKH)


def is_cyrillic(word: str) -> bool:
    return "\u0400" <= word[0] <= "\u04ff"


def letter_groups(word: str) -> list[str]:
    """The features from which an unlisted word is judged."""
    padded = f"^{word}$"
    return [padded[at : at + size] for size in (2, 3, 4, 5) for at in range(len(padded) - size + 1)]

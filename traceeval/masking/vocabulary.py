"""The word lists of data/words.toml, as patterns and sets."""

import tomllib
from pathlib import Path

from traceeval.masking.text import CYRILLIC

_FILE = tomllib.loads((Path(__file__).parent / "data" / "words.toml").read_text(encoding="utf-8"))

WORDS, PHRASES = (
    {name: text.replace("\n", "|").replace("~", f"[{CYRILLIC}]*") for name, text in _FILE[table].items()}
    for table in ("kinds", "phrases")
)
LISTS = {name: frozenset(text.split()) for name, text in _FILE["lists"].items()}

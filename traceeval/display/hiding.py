"""What tables and charts hide: by the team's policy, and by the name of each value's column."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from pathlib import Path
from typing import Any

import pandas as pd

from traceeval import masking
from traceeval.common import versions
from traceeval.common.workspace import Workspace
from traceeval.display.units import is_number
from traceeval.masking.keys import key_words
from traceeval.masking.policy import FOLDER, Policy
from traceeval.masking.users import id_kind

Label = tuple[str, Any]
"""A column's name, and one of its values."""

_LEADS_TO_SOURCE = ("trace_id", "trace_ids", "span_id", "sha256")
_HEX = re.compile(r"[0-9a-fA-F-]{16,}")
_LOGIN = re.compile(r"[^\W\d_]+(?:[._-][^\W\d_]+)*[._-]?\d{0,4}")
_OBVIOUS_ID = re.compile(r"(?i)(?:u|user|s|sess|session)[_-]\w")
_chosen: ContextVar[tuple[masking.Masker, masking.Scope] | None] = ContextVar("masking", default=None)


@contextmanager
def masked_by(masker: masking.Masker) -> Iterator[None]:
    """For a document: its tables and charts follow this policy, share their placeholders and show no id."""
    token = _chosen.set((masker, masker.scope()))
    try:
        yield
    finally:
        _chosen.reset(token)


def team_masker() -> masking.Masker:
    """Hides all that the latest version of any policy published in the workspace hides."""
    workspace = Workspace.around(Path.cwd())
    if workspace is None or not (paths := sorted((workspace.contracts / FOLDER).glob("*.yml"))):
        return masking.default_masker()
    published = versions.read_lock(workspace.contracts)
    numbered = sorted(
        (versions.split_version(path.stem), path) for path in paths if f"{FOLDER}/{path.name}" in published
    )
    latest = {name: path for (name, _), path in numbered}
    return _strictest(tuple((path, path.stat().st_mtime_ns) for path in latest.values()))


@lru_cache(maxsize=4)
def _strictest(files: tuple[tuple[Path, int], ...]) -> masking.Masker:
    policies = [masking.check_policy(path) for path, _ in files] or [Policy()]
    patterns: dict[str, str] = {}
    for kind, pattern in (entry for policy in policies for entry in policy.patterns.items()):
        while patterns.setdefault(kind, pattern) != pattern:
            kind += "_"
    return masking.Masker(
        Policy(
            patterns=patterns,
            drop_fields=tuple(field for policy in policies for field in policy.drop_fields),
            keep_values=tuple(set.intersection(*(set(policy.keep_values) for policy in policies))),
            keep_kinds=tuple(set.intersection(*(set(policy.keep_kinds) for policy in policies))),
        )
    )


class Hider:
    """Masks one table, chart or stream of rows. In it a value keeps one placeholder."""

    def __init__(self) -> None:
        self._masker, self._scope = _chosen.get() or (masker := team_masker(), masker.scope())
        self._shows_ids = _chosen.get() is None
        self._shown: dict[tuple[str, str], str] = {}

    def cell(self, column: str, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self.cell(column, item) for item in value]
        if is_number(value) and _is_private(self._masker, column) and not pd.isna(value):
            value = str(value)
        if not isinstance(value, str) or (column.endswith(_LEADS_TO_SOURCE) and _HEX.fullmatch(value)):
            return value
        if column == "stratum" and re.match(r"\w+=", value):
            parts = (part.partition("=") for part in re.split(r", (?=\w+=)", value))
            return ", ".join(f"{name}={self.cell(name, text)}" for name, _, text in parts)
        if (column, value) not in self._shown:
            is_kept = self._shows_ids and _holds_ids(column) and self._is_opaque(column, value)
            self._shown[column, value] = value if is_kept else self._scope.mask_cell(column, value)
        return self._shown[column, value]

    def frame(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Row by row, so that the first rows read the same however many follow, and in the chart too."""
        self._shown.clear()  # a stream may hold millions of ids
        names = [
            name
            for name, dtype in rows.dtypes.items()
            if dtype.kind in "OU" or _is_private(self._masker, str(name))
        ]
        cells = {name: [plain(value) for value in rows[name].tolist()] for name in names}
        for row in range(len(rows)):
            # In a table of `column` and `value`, each row says which column its value is from.
            named = cells["column"][row] if "column" in cells else None
            for name, values in cells.items():
                values[row] = self.cell(str((name == "value" and named) or name), values[row])
        result = rows.copy()
        for name, values in cells.items():
            result[name] = pd.Series(values, index=rows.index, dtype=object)
        return result

    def texts(self, texts: Sequence[str], labels: Iterable[Label] = ()) -> list[str]:
        """Titles and notes. A cell that they mention, or one of `labels`, reads as it does in its column."""
        for column, value in labels:
            self.cell(column, value)
        return [self._text(text) for text in texts]

    def _text(self, text: str) -> str:
        met = [(value, shown) for (_, value), shown in self._shown.items() if value and value in text]
        # Short ones are also plain words and numbers.
        hidden = {value: shown for value, shown in met if shown != value and len(value) > 2}
        if hidden:
            either = "|".join(map(re.escape, sorted(hidden, key=len, reverse=True)))
            text = re.sub(rf"(?<!\w)(?:{either})(?!\w)", lambda match: hidden[match[0]], text)
        if not (found := self._masker.scope().find(text)):
            return text
        kept = [
            match.span()
            for value, shown in met
            if shown == value
            for match in re.finditer(re.escape(value), text)
        ]
        if all(any(start <= each.start and each.end <= end for start, end in kept) for each in found):
            return text
        return self._scope.mask(text)

    def _is_opaque(self, column: str, value: str) -> bool:
        """Whether an id says nothing about its person, unlike an e-mail address or a login."""
        policy = self._masker.policy
        if policy.drop_fields and self._masker.scope().mask_cell(column, value) == "<DROPPED>":
            return False
        if not policy.patterns and _HEX.fullmatch(value) and re.search("[a-fA-F]", value):
            return True
        if _LOGIN.fullmatch(value) and not _OBVIOUS_ID.fullmatch(value):
            words = re.sub(r"[\W\d_]+", " ", value)
            if not value[-1].isdigit() or self._masker.scope().find(words):
                return False
        # Auth0 writes `provider|id`, which would read as a key and its secret.
        return " " not in value and not any(self._masker.scope().find(part) for part in value.split("|"))


class Name(str):
    """A chart's label whose values `hider` has masked."""

    hider: Hider

    def __new__(cls, text: str, hider: Hider) -> "Name":
        name = super().__new__(cls, text)
        name.hider = hider
        return name


@lru_cache(maxsize=1024)
def _holds_ids(column: str) -> bool:
    return id_kind(key_words(column), "") is not None


@lru_cache(maxsize=1024)
def _is_private(masker: masking.Masker, column: str) -> bool:
    """Whether a column is hidden whatever it holds, such as a `phone` that was read as a number."""
    masked = masker.scope().mask_cell(column, "x")
    is_count = column.endswith("s")
    return masked == "<DROPPED>" or (masked != "x" and not is_count and not _holds_ids(column))


def mask_texts(texts: Sequence[str], labels: Iterable[Label] = ()) -> list[str]:
    """Mask texts together, so that different values stay different. `labels` are those that they mention."""
    return Hider().texts(texts, labels)


def masked(rows: pd.DataFrame) -> pd.DataFrame:
    return Hider().frame(rows)


def plain(value: Any) -> Any:
    """A Python value for a pandas or NumPy one, and None for every kind of missing."""
    if isinstance(value, str):
        return value
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return list(value)
    return None if pd.isna(value) else value

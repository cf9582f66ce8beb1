"""From a file's rows to a number for each record and score. What is in doubt is refused."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from traceeval.common.wording import listed
from traceeval.display.hiding import mask_texts
from traceeval.errors import TraceevalError
from traceeval.exports.scores.files import Row, Sheet
from traceeval.sources.summary.cells import NO_VALUE, folded

# With the words for true and false that spreadsheets write in other languages.
_PASSES = "pass passed yes y true correct right good ok accept accepted 👍 ✓ ✔ ✅ wahr vrai verdadero истина"
_FAILS = "fail failed no n false incorrect wrong bad reject rejected 👎 ✗ ✘ ❌ falsch faux falso ложь"
WORDS = dict.fromkeys(_PASSES.split(), 1.0) | dict.fromkeys(_FAILS.split(), 0.0) | {"partial": 0.5}
UNLABELLED = (*NO_VALUE, "skip", "skipped", "unsure", "?", "–", "—")
LARGEST = 1e15
_NUMBER = re.compile(r"([-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d+)?) ?(%?)")
_TWO_WAYS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_NAMES_A_SCORE = re.compile(r"(?i)(.*[\W_])?(label|score)\W*\d*")
_NAMES_NO_SCORE = re.compile(r"(?i)trace[._].*|.*[\W_]id|id|row|comments?|notes?|labell?er|annotator|rater")


@dataclass
class Run:
    name: str
    values: pd.DataFrame
    """A row for each record and a column for each score. NaN is unlabelled."""
    rates: set[str]
    """The scores that are passes and failures."""
    notes: list[str]


@dataclass(frozen=True)
class Records:
    """What labels are checked against."""

    ids: list[str]
    """In the export's order."""
    without_input: set[str]
    unsampled: set[str]
    columns: list[str]
    """The export's own, which a labeller's file still has."""


def read_run(sheet: Sheet, records: Records, columns: Sequence[str]) -> Run:
    names, notes = _score_columns(sheet, records, columns)
    # A labeller may leave a line such as "checked by" under the table.
    rows = [row for row in sheet.rows if row.trace_id or not all(_is_blank(row.cells.get(n)) for n in names)]
    ids = _record_ids(sheet, rows, records)
    _refuse(
        sheet,
        "labels that are neither a number nor a known word",
        [(row, f" has {str(row.cells[name])[:40]!r} under `{name}`")
         for row in rows for name in names if _value(row.cells.get(name)) is None],
        "Write pass or fail, yes or no, or a number such as 0.5, or leave the cell empty.",
    )  # fmt: skip
    values = pd.DataFrame(
        {name: [_value(row.cells.get(name)) for row in rows] for name in names}, ids, dtype=float
    )
    rates = set()
    for name in names:
        if values[name].dropna().isin([0, 1]).all() or any(
            _word(row.cells.get(name)) in WORDS for row in rows
        ):
            beyond = [row for row, value in zip(rows, values[name], strict=True) if value < 0 or value > 1]
            fix = "Use words and numbers from 0 to 1, or numbers alone."
            _refuse(sheet, f"both words and a wider scale under `{name}`", [(row, "") for row in beyond], fix)
            rates.add(name)
    if sheet.is_from_tool:
        if empty := records.without_input & set(ids):
            values = values.drop(list(empty))
            notes.append(f"Records that have no input, whose results are not counted: {len(empty):,}.")
        if values.index.has_duplicates:
            notes.append("A record that was run several times counts once, with its mean.")
    values = values.groupby(level=0).mean().reindex(records.ids).dropna(axis="columns", how="all")
    if values.empty:
        raise TraceevalError(
            " ".join([f"{sheet.name} has no label or score.", *sheet.notes, *notes, _hint(sheet)])
        )
    return Run(sheet.name, values, rates, sheet.notes + notes)


def _hint(sheet: Sheet) -> str:
    if sheet.is_from_tool:
        return "Give the eval a scorer or an assertion."
    return "Fill in a `label` column, or name yours with `--column`."


def _score_columns(sheet: Sheet, records: Records, asked: Sequence[str]) -> tuple[list[str], list[str]]:
    """Those asked for; else `label`, and each added column in which most filled cells read as labels."""
    present = list(dict.fromkeys(name for row in sheet.rows for name in row.cells))
    if asked:
        spelt = {folded(name): name for name in present}
        if missing := [name for name in asked if folded(name) not in spelt]:
            raise TraceevalError(f"{sheet.name} has no `{missing[0]}`. It has {listed(present, 30)}.")
        return list(dict.fromkeys(spelt[folded(name)] for name in asked)), []
    own = set(map(folded, records.columns))
    # A file that a team wrote afresh may have a score named like one of the export's labels.
    is_fresh = sheet.is_from_tool or own.isdisjoint(map(folded, present)) or len(present) == 1
    names, others = list[str](), list[str]()
    for name in present:
        if folded(name) != "label" and not is_fresh and folded(name) in own:
            continue
        filled = [_value(row.cells[name]) for row in sheet.rows if not _is_blank(row.cells.get(name))]
        if not filled or (_NAMES_NO_SCORE.fullmatch(name) and not sheet.is_from_tool):
            continue
        is_score = _NAMES_A_SCORE.fullmatch(name) or filled.count(None) * 2 <= len(filled)
        (names if is_score else others).append(name)
    if not names:
        return others, []  # and their cells are refused
    return names, [f"Not read, as they hold no labels: {listed(others)}."] if others else []


def _record_ids(sheet: Sheet, rows: list[Row], records: Records) -> list[str]:
    known = {_spelling(each): each for each in records.ids} | {each: each for each in records.ids}
    ids = [
        known.get(row.trace_id) or known.get(_spelling(row.trace_id)) or _by_row_number(row, records.ids)
        for row in rows
    ]
    unknown = [
        (row, " was not sampled" if row.trace_id in records.unsampled else "")
        for row, found in zip(rows, ids, strict=True)
        if not found
    ]
    fix = "Check that the file belongs to this export, and remove rows that are no records."
    _refuse(sheet, "trace ids that are not among the export's records", unknown, fix)
    if not sheet.is_from_tool:
        counts, repeats = Counter(ids), defaultdict(list)
        for row, found in zip(rows, ids, strict=True):
            if counts[found] > 1:
                repeats[found].append((row, ""))
        fix = "Keep one row for each, and give each labeller a column or a file."
        _refuse(sheet, "repeated trace ids", [each for same in repeats.values() for each in same], fix)
    return ids


def _spelling(trace_id: str) -> str:
    """Tools write a hexadecimal id in capitals, or as a UUID."""
    return trace_id.lower().replace("-", "") if re.fullmatch(r"[0-9A-Fa-f-]{32,36}", trace_id) else trace_id


def _by_row_number(row: Row, ids: list[str]) -> str:
    """A spreadsheet takes an id of digits for a number, and rounds it. The export's `row` still tells."""
    try:
        found = ids[int(row.cells["row"]) - 1]
        is_same = math.isclose(float(found), float(row.trace_id.replace(",", ".")), rel_tol=0.01)
    except (LookupError, TypeError, ValueError):
        return ""
    return found if is_same else ""


def _word(cell: Any) -> str:
    """In plain letters, without a full stop or the marks that keyboards add to an emoji."""
    text = unicodedata.normalize("NFKC", str(cell))
    return re.sub("[\ufe0f\u200b\U0001f3fb-\U0001f3ff]", "", text).strip().removesuffix(".").casefold()


def _is_blank(cell: Any) -> bool:
    return _word(cell) in UNLABELLED


def _value(cell: Any) -> float | None:
    """NaN for no label, and None for what cannot be read."""
    text = _word(cell)
    if text in UNLABELLED or text in WORDS:
        return WORDS.get(text, math.nan)
    match = _NUMBER.fullmatch(text.replace("−", "-"))
    if not match or _TWO_WAYS.fullmatch(match[1]):
        return None
    number = float(match[1].replace(",", ".")) / (100 if match[2] else 1)
    return number if abs(number) < LARGEST else None


def _refuse(sheet: Sheet, what: str, faults: Iterable[tuple[Row, str]], fix: str) -> None:
    if not (faults := list(faults)):
        return
    lines = []
    for row, more in faults[:10]:
        is_plain = re.fullmatch(r"[0-9A-Fa-f-]+", row.trace_id)
        trace_id = row.trace_id[:64] if is_plain else mask_texts([repr(row.trace_id[:64])])[0]
        lines.append(f"{row.place} ({trace_id})" if row.place else trace_id)
        lines[-1] += mask_texts([more])[0]
    lines += [f"and {len(faults) - 10:,} more"] if faults[10:] else []
    raise TraceevalError(f"{sheet.name} has {what}: {'; '.join(lines)}. {fix}")

"""A team's own table, such as scores or feedback, with an id in each row."""

import codecs
import json
import os
import re
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from traceeval.common.disk import typed_path
from traceeval.common.wording import counted, listed
from traceeval.errors import TraceevalError
from traceeval.sources.summary.cells import NO_TEXT, NO_VALUE, find_column, folded
from traceeval.sources.summary.tables import file_tables, is_parquet

TableLike: TypeAlias = str | os.PathLike[str] | pd.DataFrame
MAX_BYTES = 2**30
_FLAGS = {"true": True, "yes": True, "false": False, "no": False}
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?%?"
_GROUPED = r"[-+]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?%?"
_GROUPED_BY_POINTS = r"[-+]?[1-9]\d{0,2}(?:\.\d{3})+,\d+%?"
_AS_IN_ACCOUNTS = r"^(?:\(([\d.,]+%?)\)|([\d.,]+%?)-)$"  # a negative number as (2) or 2-
_NOT_A_VALUE = [
    *NO_VALUE,
    "inf",
    "-inf",
    "infinity",
    "-infinity",
    "#div/0!",
    "#value!",
    "#ref!",
    "#num!",
    "#name?",
]
_HEX_ID = r"(?i)^[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}$"


@dataclass(frozen=True)
class Keyed:
    name: str
    key: str
    rows: pa.Table
    """The key as text, and the other columns as whole numbers, fractions, flags or text."""
    keyless: int
    """How many rows were left out for having no key."""
    notes: list[str]


def read_keyed(given: TableLike, keys: Sequence[str] = ("trace_id",)) -> Keyed:
    """From CSV, Parquet, JSON, JSON Lines or a DataFrame. Its key is the first of `keys` that it has."""
    if isinstance(given, pd.DataFrame):
        name, frame = "The table", given.reset_index(drop=not any(given.index.names))
    elif isinstance(given, str | os.PathLike):
        name, frame = os.fspath(given), _read(typed_path(given), keys)
    else:
        raise TraceevalError(f"Give a file's path or a pandas DataFrame, not a {type(given).__name__}.")
    names = [_snake_case(str(column)) for column in frame.columns]
    if repeated := [each for each in names if each and names.count(each) > 1]:
        raise TraceevalError(f"{name} has two columns named `{repeated[0]}`. Remove or rename one.")
    frame = frame.set_axis(names, axis=1)
    found = {key: column for key in keys if (column := find_column(names, [key], name))}
    if not found:
        raise _no_key(name, keys)
    key, ids = next(iter(found)), _texts(frame[next(iter(found.values()))])
    kept = [each for each in names if each != found[key] and not re.fullmatch(r"(unnamed_\d+)?", each)]
    texts = {
        column: _texts(frame[column])[ids.notna()] for column in kept
    }  # pandas's row numbers are left out
    has_commas = any(cells.str.fullmatch(r"-?[\d.]+,\d+%?").any() for cells in texts.values())
    notes: list[str] = []
    columns = {key: plain_ids(pa.array(ids.dropna(), pa.string()))}
    columns |= {
        column: _typed(cells, f"{name}: `{column}`", has_commas, notes) for column, cells in texts.items()
    }
    return Keyed(name, key, pa.table(columns), int(ids.isna().sum()), notes)


def refuse_repeats(table: Keyed) -> None:
    counts = pc.value_counts(table.rows[table.key]).field("counts").to_numpy()
    if (counts > 1).any():
        raise TraceevalError(
            f"{table.name} repeats {int((counts > 1).sum()):,} of its {counted(len(counts), table.key)}, in "
            f"{int(counts[counts > 1].sum()):,} of {counted(len(table.rows), 'row')}. Keep one row for each, "
            f"as by `frame.groupby({table.key!r}).mean()`."
        )


def plain_ids(ids: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """One spelling for an id of 32 hexadecimal digits, which tools write in capitals or as a UUID."""
    return pc.if_else(
        pc.match_substring_regex(ids, _HEX_ID), pc.utf8_lower(pc.replace_substring(ids, "-", "")), ids
    )


def _no_key(name: object, keys: Sequence[str]) -> TraceevalError:
    return TraceevalError(
        f"{name} needs a column named {listed(keys, separator=' or ')}, beside the columns of values."
    )


def _read(path: Path, keys: Sequence[str]) -> pd.DataFrame:
    if not path.is_file():
        raise TraceevalError(f"{path} is not a file. Check the path.")
    if path.stat().st_size > MAX_BYTES:
        raise TraceevalError(f"{path} is over {MAX_BYTES >> 30} GB. Keep only the id and the values.")
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise TraceevalError(f"{path} is not CSV, Parquet or JSON. Save it as one of those.")
    if path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
        return pd.DataFrame(_json_rows(path), dtype=object)
    if is_parquet(path):
        try:
            with path.open("rb") as file:
                rows = pq.read_table(file)
        except (OSError, pa.ArrowException):
            raise TraceevalError(f"{path} cannot be read. It must be a whole Parquet file.") from None
        return rows.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
    wanted = set(map(folded, keys))
    with ExitStack() as files:
        try:
            (table,) = file_tables(
                [path],
                lambda names: not wanted.isdisjoint(map(folded, names)),
                lambda: files.enter_context(tempfile.TemporaryFile()),
            )
        except TraceevalError as error:
            raise _no_key(path, keys) if "no header" in str(error) else error from None
        return table.engine.arrow(f"SELECT * FROM {table.sql()}").to_pandas()


def _json_rows(path: Path) -> list[dict[str, Any]]:
    """One list of objects, or an object on each line. Arrow's reader would turn text into times."""
    content = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    is_list = content.lstrip().startswith(b"[")
    rows: list[Any] = []
    for number, text in enumerate([content] if is_list else content.split(b"\n")):
        try:
            if text.strip():
                found = json.loads(text, parse_float=lambda digits: digits.removesuffix(".0"))
                rows += found if is_list else [found]
        except (ValueError, RecursionError) as error:
            line = number + getattr(error, "lineno", 1)
            raise TraceevalError(f"{path}, line {line}, is not JSON. Give an object on each line.") from None
    if not all(isinstance(row, dict) for row in rows):
        raise TraceevalError(f"{path} must hold an object for each row, with its id and its values.")
    return rows


def _snake_case(name: str) -> str:
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)).strip("_").lower()


def _texts(cells: pd.Series) -> pd.Series:
    if cells.dtype.kind == "f":  # pandas holds whole numbers so once one is missing
        return cells.astype("string").str.removesuffix(".0").mask(cells.isna())
    try:
        texts = cells.astype("string").str.strip()
    except UnicodeEncodeError:
        raise TraceevalError(f"`{cells.name}` holds half of a character. Mend or drop that column.") from None
    return texts.mask(texts.isin(NO_TEXT))


def _typed(texts: pd.Series, origin: str, has_commas: bool, notes: list[str]) -> pa.Array:
    """`has_commas` tells whether some number in the file has one, so that a point may group thousands."""
    words = (
        texts.str.normalize("NFKC").str.lower().str.replace(r"[\s$]", "", regex=True).str.replace("−", "-")
    )
    words = words.mask(words.isin(_NOT_A_VALUE)).str.replace(_AS_IN_ACCOUNTS, r"-\1\2", regex=True)
    known = words.dropna()
    if len(known) and known.isin(list(_FLAGS)).all():
        return pa.array(words.map(_FLAGS), pa.bool_(), from_pandas=True)
    plain = words.mask(words.str.fullmatch(_GROUPED, na=False), words.str.replace(",", ""))
    plain = plain.mask(words.str.fullmatch(_GROUPED_BY_POINTS, na=False), words.str.replace(".", ""))
    plain = plain.str.replace(",", ".")
    others = texts[~plain.str.fullmatch(_NUMBER, na=True)]
    # As numbers, the versions 1.1 and 1.10 would merge, and 007 or a long id would lose digits.
    is_code = re.search(r"(\b|_)(id|version)`$", origin) or known.str.fullmatch(r"0\d+|\d{16,}").any()
    if is_code or len(others) or not len(known):
        if not is_code and 0 < len(others) <= len(known) / 2:
            notes.append(f"{origin} is read as text, as it has {others.iloc[0][:40]!r} among its numbers.")
        return pa.array(texts.str.normalize("NFC"), pa.string(), from_pandas=True)
    if (doubtful := known.str.fullmatch(rf"[-+]?[1-9]\d{{0,2}}[,{'.' * has_commas}]\d{{3}}%?")).any():
        raise TraceevalError(
            f"{origin} has {known[doubtful].iloc[0]}, which reads two ways. Write plain numbers such as "
            "1234.5, with no thousands separator."
        )
    numbers = pa.array(plain.str.replace("%$", "e-2", regex=True), pa.string(), from_pandas=True)
    fractions = numbers.cast(pa.float64())
    is_whole = pc.all(pc.and_(pc.equal(pc.floor(fractions), fractions), pc.less(pc.abs(fractions), 2.0**53)))
    return fractions.cast(pa.int64()) if is_whole.as_py() else fractions

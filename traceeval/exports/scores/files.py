"""A labeller's table, Inspect AI's log or promptfoo's results, as rows of cells."""

import codecs
import csv
import io
import json
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice, product
from pathlib import Path
from typing import Any, NamedTuple

from traceeval.common.disk import typed_path
from traceeval.errors import TraceevalError
from traceeval.sources.files.chunks import DAMAGED
from traceeval.sources.keyed import MAX_BYTES, TableLike, read_keyed
from traceeval.sources.summary.cells import folded
from traceeval.sources.summary.tables import MAX_CELL_BYTES, SEPARATORS, TITLE_LINES

# Inspect compresses its logs with Zstandard.
if sys.version_info >= (3, 14):
    import zipfile
else:
    from backports.zstd import zipfile

_INSPECT_VALUES = {"C": "correct", "I": "incorrect", "P": "partial", "N": "incorrect"}
_PROMPTFOO_ERROR = 2  # its `failureReason`; 1 is a failed assertion
_ID = folded("trace_id")


class Row(NamedTuple):
    place: str
    """Where a person finds it, such as `row 7`."""
    trace_id: str
    cells: dict[str, Any]


@dataclass
class Sheet:
    """One run's rows."""

    name: str
    rows: list[Row]
    is_from_tool: bool = False
    """A tool may run a record several times, and runs even one that has no input."""
    notes: list[str] = field(default_factory=list)


def read_sheets(given: TableLike) -> list[Sheet]:
    """promptfoo's results have a run for each prompt and provider."""
    if not isinstance(given, str | Path):
        return [_keyed(given, "DataFrame")]
    path = typed_path(given)
    if not path.is_file():
        raise TraceevalError(
            f"{path} is not a file. Give a CSV file, an Inspect AI log or promptfoo's results."
        )
    suffix = path.suffix.lower()
    try:
        if suffix == ".eval":
            return [_inspect(path.name, *_unzipped(path))]
        _refuse_large(path, path.stat().st_size)
        if suffix == ".json":
            log = json.loads(path.read_bytes())
            if "eval" in log:
                return [_inspect(path.name, log, log.get("samples") or [])]
            return _promptfoo(path.name, log["results"]["results"])
        if suffix == ".jsonl":
            lines = [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]
            if lines and "promptIdx" in lines[0]:
                return _promptfoo(path.name, lines)
        elif suffix not in (".parquet", ".xlsx", ".xls", ".ods"):
            return [Sheet(path.name, list(_spreadsheet(path)))]
    except OSError as error:
        raise TraceevalError(f"{path} cannot be read: {error.strerror}.") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, zipfile.BadZipFile, *DAMAGED):
        raise TraceevalError(
            f"{path} is not a whole Inspect AI log or promptfoo results file. Write it again."
        ) from None
    return [_keyed(path, path.name)]


def _refuse_large(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise TraceevalError(f"{path} holds over {MAX_BYTES >> 30} GB. Give only the ids and scores, as CSV.")


def _keyed(given: TableLike, name: str) -> Sheet:
    table = read_keyed(given)
    rows = [Row("", cells.pop(table.key), cells) for cells in table.rows.to_pylist()]
    notes = [f"Rows left out because they have no trace id: {table.keyless:,}."] if table.keyless else []
    return Sheet(name, rows, notes=notes)


def _spreadsheet(path: Path) -> Iterator[Row]:
    """The cells stay as they were typed, and rows are numbered as a spreadsheet shows them."""
    content = path.read_bytes()
    # Ids and labels are ASCII in any code page, and a label that is not is refused later.
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    file = io.StringIO(content.decode("utf-16" if is_wide else "utf-8-sig", "replace"), newline="")
    csv.field_size_limit(MAX_CELL_BYTES)
    header, separator = _header(path, islice(file, TITLE_LINES))
    names = ["trace_id" if folded(name) == _ID else name for name in header]
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise TraceevalError(f"{path} has two columns named `{repeated[0]}`. Remove or rename one.")
    file.seek(0)
    number, has_begun = 0, False
    try:
        reader = csv.reader(file, delimiter=separator, skipinitialspace=True, strict=True)
        for number, line in enumerate(reader, 1):
            texts = [text.strip() for text in line]
            if texts == header:
                has_begun = True
            elif has_begun and any(texts):
                if any(texts[len(names) :]):
                    raise TraceevalError(
                        f"{path}, row {number}: there are more cells than columns. Name every column, "
                        "and quote a cell that holds the separator."
                    )
                cells = {name: text for name, text in zip(names, texts, strict=False) if name}
                yield Row(f"row {number}", cells.pop("trace_id", "").removeprefix("'"), cells)
    except csv.Error as error:
        raise TraceevalError(f"{path}, row {number + 1}: {error}. Check its quotes.") from None


def _header(path: Path, lines: Iterable[str]) -> tuple[list[str], str]:
    """The columns' names and their separator. A title may stand above them."""
    for line, separator in product(lines, SEPARATORS):
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        if len(cells) > 1 and _ID in map(folded, cells):
            return [cell.strip() for cell in cells], separator
    raise TraceevalError(f"{path} needs a header with `trace_id` and `label`.")


def _unzipped(path: Path) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """A log's header and the summaries of its samples. One that was cut short has only its journal."""
    with zipfile.ZipFile(path) as log:
        names = log.namelist()
        journal = [name for name in names if re.fullmatch(r"_journal/summaries/\d+\.json", name)]
        parts = (
            ["summaries.json"] if "summaries.json" in names else sorted(journal, key=lambda n: (len(n), n))
        )
        header = "header.json" if "header.json" in names else "_journal/start.json"
        _refuse_large(path, sum(log.getinfo(name).file_size for name in (header, *parts)))
        return json.loads(log.read(header)), [each for name in parts for each in json.loads(log.read(name))]


def _inspect(name: str, header: dict[str, Any], samples: list[dict[str, Any]]) -> Sheet:
    # A sample that was run again is listed again, and the last counts.
    latest = {(str(sample["id"]), sample["epoch"]): sample for sample in samples}
    rows = []
    for (trace_id, epoch), sample in latest.items():
        cells = {}
        for scorer, score in (sample.get("scores") or {}).items():
            parts = score["value"] if isinstance(score["value"], dict) else {"": score["value"]}
            for part, value in parts.items():
                is_letter = isinstance(value, str) and value in _INSPECT_VALUES
                cells[f"{scorer}.{part}" if part else scorer] = _INSPECT_VALUES[value] if is_letter else value
        rows.append(Row(f"epoch {epoch}", trace_id, cells))
    notes = []
    if (status := header.get("status", "started")) != "success":
        notes.append(f"The run did not finish: its status is {status}.")
    if not rows:
        raise TraceevalError(f"{name} has no samples. Run it to the end, without --no-log-samples.")
    return Sheet(name, rows, True, notes + _errors(sum(bool(each.get("error")) for each in latest.values())))


def _promptfoo(name: str, results: list[dict[str, Any]]) -> list[Sheet]:
    runs = defaultdict(list)
    for result in results:
        runs[result["promptIdx"]].append(result)
    if not runs:
        raise TraceevalError(f"{name} has no results. Run the eval again.")
    sheets = []
    for place, own in sorted(runs.items()):
        rows = [
            Row(f"test {each['testIdx'] + 1}", _promptfoo_id(each), _promptfoo_cells(each)) for each in own
        ]
        if all(row.cells.get("score") == row.cells.get("pass") for row in rows):
            rows = [row._replace(cells=row.cells | {"score": None}) for row in rows]
        provider = own[0]["provider"].get("label") or own[0]["provider"]["id"]
        title = f"{name} {place + 1} ({provider})" if len(runs) > 1 else name
        sheets.append(Sheet(title, rows, True, _errors(sum(map(_is_error, own)))))
    return sheets


def _promptfoo_id(result: dict[str, Any]) -> str:
    test = result.get("testCase") or {}
    places = (result.get("vars"), test.get("vars"), test.get("metadata"))
    found = next(
        (each["trace_id"] for each in places if each and "trace_id" in each), test.get("description")
    )
    return str(found or "").replace("\u2060", "")


def _graded(result: dict[str, Any]) -> list[dict[str, Any]]:
    return (result.get("gradingResult") or {}).get("componentResults") or []


def _is_error(result: dict[str, Any]) -> bool:
    """promptfoo counts a grader's own failure as the answer's."""
    grader_failed = any((each.get("metadata") or {}).get("graderError") for each in _graded(result))
    return result.get("failureReason") == _PROMPTFOO_ERROR or grader_failed


def _promptfoo_cells(result: dict[str, Any]) -> dict[str, Any]:
    # A test that asserts nothing is a success there.
    if _is_error(result) or not (_graded(result) or (result.get("testCase") or {}).get("assert")):
        return {}
    named = {f"metric.{name}": value for name, value in (result.get("namedScores") or {}).items()}
    return {"pass": result["success"], "score": result["score"], **named}


def _errors(count: int) -> list[str]:
    return [f"Results that ended in an error, which is no failure: {count:,}."] if count else []

"""The records for other tools. Each format has every record, in order, and trace text stays text."""

import csv
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from traceeval.content.messages import as_text, plain_text
from traceeval.display.results import csv_cell
from traceeval.errors import TraceevalError
from traceeval.exports.records import json_line

Record = dict[str, Any]
ALWAYS_WRITTEN = ("parquet", "jsonl")
EXCEL_CELL_UNITS = 32_767
_CUT = " [cut here; data/records.jsonl has the whole text]"
_ABOUT = (
    "trace_id", "scenario", "outcome", "stratum", "weight", "payload_state", "payload_reason",
    "end_to_end_latency_ms", "total_cost_usd", "expected_result",
)  # fmt: skip
# Where the list separator is a semicolon, Excel starts a cell after each one, and a row after each line end.
_INNER_FORMULA = re.compile(r"""([;\t\r\n][ "]{0,20})(?=[=@]|[+-][^;\r\n(|]{0,200}[(|])""")
# Inside Nunjucks' delimiters, and inside the prefixes that make promptfoo read a file or run a module.
_PROMPTFOO_SYNTAX = re.compile(r"(?<=\{)(?=[{%#])|(?<=#)(?=\})|(?<=file)(?=://)|(?<=\Apackage)(?=:)")


def _readable(record: Record, name: str) -> str | None:
    """The input or output as people read it: a lone message's words, a transcript, or the text as it is."""
    messages = record[f"{name}_messages"]
    if len(messages) == 1:
        return messages[0]["content"]
    return "\n\n".join(f"{message['role']}: {message['content']}" for message in messages) or record[name]


def _absent(record: Record) -> str:
    return f"[no input: {record['payload_reason']}]"


def _context(record: Record) -> str:
    return "\n\n".join(document["content"] or "" for document in record["retrieved_context"])


def _tools(record: Record) -> str:
    return "\n".join(
        f"{call['tool']}({call['arguments'] or ''}) -> {call['error'] or call['result'] or ''}"
        for call in record["tool_calls"]
    )


def _write_csv(records: Iterable[Record], path: Path) -> None:
    # Excel reads UTF-8 only after a byte order mark.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        texts = ("input", "output", "retrieved_context", "tool_calls", "error_message")
        writer.writerow([*_ABOUT, *texts, "row", "label", "comment"])
        for number, record in enumerate(records, 1):
            content = (
                _readable(record, "input"),
                _readable(record, "output"),
                _context(record),
                _tools(record),
            )
            cells = [
                *(record[name] for name in _ABOUT),
                *content,
                record["error_message"],
                number,
                None,
                None,
            ]
            writer.writerow(map(_excel_cell, cells))


def _excel_cell(value: Any) -> str:
    units = _INNER_FORMULA.sub(r"\1'", csv_cell(value)).encode("utf-16-le")
    if len(units) <= 2 * EXCEL_CELL_UNITS:
        return units.decode("utf-16-le")
    return units[: 2 * (EXCEL_CELL_UNITS - len(_CUT))].decode("utf-16-le", "ignore") + _CUT


def _conversation(record: Record) -> list[dict[str, str]]:
    """What to send to a model; empty where the input is one plain text."""
    # Providers refuse a tool's message without its call, which is plain text here.
    messages = [
        message | {"role": "user"} if message["role"] == "tool" else message
        for message in record["input_messages"]
        if message["content"]
    ]
    if messages or not (record["input"] and record["instructions"]):
        return messages
    system = {"role": "system", "content": plain_text(record["instructions"])}
    return [system, {"role": "user", "content": record["input"]}]


def _inspect_sample(record: Record) -> Record:
    return {
        "id": record["trace_id"],
        # Inspect refuses an empty input.
        "input": _conversation(record) or record["input"] or _absent(record),
        "target": _readable(record, "output") or "",
        "metadata": {name: record[name] for name in (*_ABOUT, "retrieved_context", "tool_calls")},
    }


def _promptfoo_test(record: Record) -> Record:
    asked = _readable(record, "input") or _absent(record)
    # Only strings: promptfoo makes a test of each item of a list.
    texts = {
        "trace_id": record["trace_id"],
        "input": asked,
        "messages": as_text(_conversation(record) or [{"role": "user", "content": asked}]),
        "recorded_output": _readable(record, "output") or "",
        "context": _context(record),
        "tool_calls": _tools(record),
        "expected_result": record["expected_result"] or "",
    }
    return {
        "description": _inert(record["trace_id"]),
        "vars": {name: _inert(text) for name, text in texts.items()},
        "metadata": {name: _inert(record[name]) for name in _ABOUT if record[name] is not None},
    }


def _inert(value: Any) -> Any:
    """A word joiner breaks the syntax. No escape would: a variable may be rendered twice, or never."""
    return _PROMPTFOO_SYNTAX.sub("\u2060", value) if isinstance(value, str) else value


def _as_lines(shape: Callable[[Record], Record]) -> Callable[[Iterable[Record], Path], None]:
    def write(records: Iterable[Record], path: Path) -> None:
        with path.open("wb") as file:
            file.writelines(json_line(shape(record)) for record in records)

    return write


class Format(NamedTuple):
    file: str
    write: Callable[[Iterable[Record], Path], None]


FORMATS = {
    "csv": Format("formats/records.csv", _write_csv),
    "inspect": Format("formats/inspect.jsonl", _as_lines(_inspect_sample)),
    "promptfoo": Format("formats/promptfoo.jsonl", _as_lines(_promptfoo_test)),
}


def chosen_formats(names: str | Iterable[str]) -> list[Format]:
    listed = ",".join([names] if isinstance(names, str) else names).lower().replace(",", " ").split()
    for name in listed:
        if name not in (*FORMATS, *ALWAYS_WRITTEN):
            raise TraceevalError(f"{name!r} is not a format. Use {', '.join(FORMATS)}.")
    return [form for name, form in FORMATS.items() if name in listed]

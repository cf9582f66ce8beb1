"""The records for other tools. Each format has every record, in order, and trace text stays text."""

import csv
import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from traceeval.content.messages import as_text
from traceeval.display.results import csv_cell
from traceeval.errors import TraceevalError
from traceeval.exports.records import json_line, label_names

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


def _absent(record: Record) -> str:
    return f"[no input: {record['payload_reason']}]"


def _context(record: Record) -> str:
    return "\n\n".join(document["content"] or "" for document in record["retrieved_context"])


def _tools(record: Record) -> str:
    return "\n".join(
        f"{call['tool']}({call['arguments'] or ''}) -> {call['error'] or call['result'] or ''}"
        for call in record["tool_calls"]
    )


def _transcript(record: Record) -> str:
    """The conversation as people read it, less the system prompt. Empty where it is only the input."""
    messages = [message for message in record["input_messages"] if message["role"] != "system"]
    if [message["content"] for message in messages] == [record["input"]]:
        return ""
    turns = []
    for message in messages:
        calls = (
            f"[calls {call['name']}] {call['arguments'] or ''}" for call in message.get("tool_calls") or ()
        )
        speaker = " ".join(filter(None, (message["role"], message.get("name"))))
        turns.append(f"{speaker}: " + "\n".join(filter(None, (message["content"], *calls))))
    return "\n\n".join(turns)


def _csv_row(record: Record, number: int) -> Record:
    content = {
        "input": record["input"],
        "output": record["output"],
        "conversation": _transcript(record),
        "instructions": record["instructions"],
        "retrieved_context": _context(record),
        "tool_calls": _tools(record),
        "error_message": record["error_message"],
        "row": number,
        "label": None,
        "comment": None,
    }
    labels = {f"trace.{name}" if name in content else name: record[name] for name in label_names(record)}
    return {name: record[name] for name in _ABOUT} | labels | content


def _write_csv(records: Iterable[Record], path: Path) -> None:
    # Excel reads UTF-8 only after a byte order mark.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        for number, record in enumerate(records, 1):
            row = _csv_row(record, number)
            if number == 1:
                writer.writerow(map(_excel_cell, row))
            writer.writerow(map(_excel_cell, row.values()))


def _excel_cell(value: Any) -> str:
    units = _INNER_FORMULA.sub(r"\1'", csv_cell(value)).encode("utf-16-le")
    if len(units) <= 2 * EXCEL_CELL_UNITS:
        return units.decode("utf-16-le")
    return units[: 2 * (EXCEL_CELL_UNITS - len(_CUT))].decode("utf-16-le", "ignore") + _CUT


def _conversation(record: Record) -> list[Record]:
    """What to send to a model. Providers want an id on each tool call, and a call for each result."""
    messages: list[Record] = []
    waiting: list[Record] = []
    for place, message in enumerate(record["input_messages"]):
        turn = {"role": message["role"], "content": message["content"]}
        if calls := message.get("tool_calls"):
            turn["tool_calls"] = [
                {
                    "id": call["id"] or f"call_{place}_{n}",
                    "name": call["name"] or "",
                    "arguments": call["arguments"],
                }
                for n, call in enumerate(calls)
            ]
            waiting += turn["tool_calls"]
        elif message["role"] == "tool":
            by_id = [call for call in waiting if call["id"] == message.get("tool_call_id")]
            if fitting := by_id or [call for call in waiting if message.get("name") in (None, call["name"])]:
                waiting.remove(fitting[0])
                turn |= {"tool_call_id": fitting[0]["id"], "name": fitting[0]["name"]}
            else:
                turn["role"] = "user"
        if turn["content"] or len(turn) > 2:
            messages.append(turn)
    if messages:
        return messages
    system = [{"role": "system", "content": record["instructions"]}] if record["instructions"] else []
    return [*system, {"role": "user", "content": record["input"] or _absent(record)}]


def _object(text: str | None) -> Record | None:
    """A JSON object that can be written again."""
    try:
        value = json.loads(text or "{}")
        json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
        json_line(value)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _definitions(record: Record) -> list[Record]:
    return [
        {
            "name": tool["name"],
            "description": tool["description"] or "",
            "parameters": _object(tool["parameters"]) or {"type": "object", "properties": {}},
        }
        for tool in record.get("tool_definitions") or ()
    ]


def _about(record: Record) -> Record:
    return {name: record[name] for name in (*_ABOUT, *label_names(record))}


def _inspect_message(message: Record) -> Record:
    if "name" in message:
        message["function"] = message.pop("name")
    for call in message.get("tool_calls", ()):
        arguments = _object(call["arguments"])
        call["arguments"] = {"input": call["arguments"]} if arguments is None else arguments
        call["function"] = call.pop("name")
    return message


def _inspect_sample(record: Record) -> Record:
    messages = list(map(_inspect_message, _conversation(record)))
    is_text = len(messages) == 1 and not record["input_messages"]
    details = {name: record[name] for name in ("retrieved_context", "tool_calls")}
    return {
        "id": record["trace_id"],
        "input": messages[0]["content"] if is_text else messages,
        "target": record["output"] or "",
        "metadata": _about(record)
        | details
        | {"input": record["input"], "tool_definitions": _definitions(record)},
    }


def _openai_message(message: Record) -> Record:
    message.pop("name", None)
    for call in message.get("tool_calls", ()):
        function = {"name": call.pop("name"), "arguments": call.pop("arguments") or "{}"}
        call |= {"type": "function", "function": function}
    return message


def _promptfoo_test(record: Record) -> Record:
    tools = [{"type": "function", "function": tool} for tool in _definitions(record)]
    # Only strings: promptfoo makes a test of each item of a list.
    texts = {
        "trace_id": record["trace_id"],
        "input": record["input"] or _absent(record),
        "messages": as_text(list(map(_openai_message, _conversation(record)))),
        "instructions": record["instructions"] or "",
        "recorded_output": record["output"] or "",
        "context": _context(record),
        "tool_calls": _tools(record),
        "tool_definitions": as_text(tools),
        "expected_result": record["expected_result"] or "",
    }
    return _inert(
        {
            "description": record["trace_id"],
            "vars": texts,
            "metadata": {name: value for name, value in _about(record).items() if value is not None},
            **({"options": {"tools": tools}} if tools else {}),
        }
    )


def _inert(value: Any) -> Any:
    """A word joiner breaks the syntax. No escape would: a variable may be rendered twice, or never."""
    if isinstance(value, dict):
        return {_inert(name): _inert(inner) for name, inner in value.items()}
    if isinstance(value, list):
        return list(map(_inert, value))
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

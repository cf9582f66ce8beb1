"""An export's records as conversations, to be read whole. They were masked when they were written."""

import html
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from traceeval.display.results import in_notebook
from traceeval.display.units import in_units
from traceeval.schema.columns import COST, LATENCY

Record = Mapping[str, Any]

# Grey that is mostly transparent suits a light theme and a dark one.
_BOX = "margin:0.3em 0;padding:0.4em 0.7em;border-radius:4px;background:rgba(128,128,128,0.13)"
_TEXT = "white-space:pre-wrap;overflow-wrap:anywhere;max-height:24em;overflow-y:auto"
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class Turn(NamedTuple):
    speaker: str
    text: str


class Conversations:
    """Each record's question and answer. Its instructions, history, context and tool calls unfold."""

    def __init__(self, records: Iterable[Record], total: int, start: int = 0) -> None:
        self.records = list(records)
        shown = f"Records {start + 1:,} to {start + len(self.records):,}" if self.records else "No records"
        self.title = f"{shown} of {total:,}"

    def __repr__(self) -> str:
        lines = [self.title]
        for record in self.records:
            lines += ["", _heading(record)]
            for name, turns in _sections(record):
                lines += [f"  {name}"] if name else []
                lines += [textwrap.indent(": ".join(turn), "    " if name else "  ") for turn in turns]
        return _CONTROL.sub(" ", "\n".join(lines))

    def _repr_html_(self) -> str:
        parts = [f"<p><strong>{self.title}</strong></p>"]
        for record in self.records:
            parts.append(
                f'<p style="margin:1.2em 0 0.3em"><strong>{html.escape(_heading(record))}</strong></p>'
            )
            for name, turns in _sections(record):
                boxes = "".join(
                    f'<div style="{_BOX}"><small><strong>{html.escape(speaker)}</strong></small>'
                    f'<div style="{_TEXT}">{html.escape(text)}</div></div>'
                    for speaker, text in turns
                )
                parts.append(f"<details><summary>{name}</summary>{boxes}</details>" if name else boxes)
        return in_notebook("".join(parts))


def _heading(record: Record) -> str:
    amounts = [in_units(record[name], name) for name in (LATENCY, COST) if record.get(name) is not None]
    reason = record["payload_reason"] and f"incomplete: {record['payload_reason']}"
    facts = [record["trace_id"], record.get("scenario"), record.get("outcome"), *amounts, reason]
    return " · ".join(filter(None, facts))


def _sections(record: Record) -> Iterator[tuple[str, list[Turn]]]:
    """In the order of events. One with no name is always in view."""
    sections = [
        ("Instructions", [Turn("system", record["instructions"])]),
        ("Conversation that the model saw", [_message(each) for each in record["input_messages"] or ()]),
        ("", [Turn("Input", record["input"])]),
        (
            "Retrieved context",
            [Turn(each["id"] or "document", each["content"]) for each in record["retrieved_context"] or ()],
        ),
        ("Tool calls", [_tool_call(each) for each in record["tool_calls"] or ()]),
        ("", [Turn("Output", record["output"]), Turn("Error", record["error_message"])]),
        ("", [Turn("Expected", record["expected_result"])]),
    ]
    for name, turns in sections:
        if said := [turn for turn in turns if turn.text]:
            yield (f"{name} ({len(said):,})" if name and said[1:] else name), said


def _message(message: Record) -> Turn:
    calls = [f"→ {call['name']}({call['arguments'] or ''})" for call in message.get("tool_calls") or ()]
    speaker = " ".join(filter(None, [message["role"], message.get("name")]))
    return Turn(speaker, "\n".join(filter(None, [message["content"], *calls])))


def _tool_call(call: Record) -> Turn:
    outcome = f"failed: {call['error'] or 'no reason given'}" if call["failed"] else call["result"]
    return Turn(
        call["tool"] or "tool", f"{call['arguments'] or '(no arguments)'}\n→ {outcome or '(no result)'}"
    )

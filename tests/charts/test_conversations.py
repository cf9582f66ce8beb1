import json

import traceeval as te
from tests.contracts.traffic import contract
from tests.otlp import span, write
from traceeval.display.conversations import Conversations


def test_a_record_reads_whole_with_its_history_and_tool_calls_and_stays_text():
    question = "Does <b>that</b> apply to ann@example.com? " + "Tell me more. " * 40
    history = [("user", "What is the refund window?"), ("assistant", "Thirty days."), ("user", question)]
    asked = json.dumps([{"role": role, "content": text} for role, text in history])
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "find_plan"}
    spans = [
        span("t", 1, None, {"input.value": asked, "output.value": "It does.\x1b[2J"}, ms=9000),
        span("t", 2, 1, tool | {"gen_ai.tool.call.arguments": '{"plan": "pro"}'}, status="error"),
    ]
    export = te.export(contract(), te.connect(write("t.jsonl", spans)))
    shown = Conversations(export.stream(), 1)
    for text in (repr(shown), shown._repr_html_()):
        assert all(part in text for part in ("Thirty days.", "find_plan", "failed", "It does.", "9 s"))
        assert "Tell me more. " * 39 in text and "ann@" not in text
    assert "<b>" not in shown._repr_html_() and "\x1b" not in repr(shown)
    assert repr(Conversations([], 1, 5)) == "No records of 1"

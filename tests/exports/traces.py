"""The traces and contracts that the export tests share."""

import json

import pyarrow.parquet as pq

from tests.otlp import hex_id, span
from traceeval.common import documents
from traceeval.contracts.model import Contract

EMAIL = "m.holloway@example.com"
OTHER_EMAIL = "j.okafor@example.org"
CARD = "4111 1111 1111 1111"
PLANTED = (EMAIL, OTHER_EMAIL, CARD, "Holloway", "Zyxqua")
WINDOW = {"started_at_gte": "2026-06-01", "started_at_lt": "2026-06-08"}
# What an eval tool or a spreadsheet would run, fetch or choke on.
HOSTILE = {
    "template": "Explain {{ 6 * 7 }} and {% if true %}this{% endif %} {# note #} and {{ trace_id }}",
    "half_template": "A lone #} and a lone {{",
    "file": "file://canary.txt",
    "module": "package:canary:run",
    "formula": "=SUM(1,2)",
    "inner_formula": "one;=SUM(1,2)\n@SUM(1,2)\n- a plain bullet",
    "line_ends": 'жаңа "әлем", тағы\r\nnext\u2028line\x85end',
    "long": "word " * 8000,
}


def contract(selection_id="eval-v1", **fields):
    return documents.validate(
        Contract, {"selection_id": selection_id, "source_window": WINDOW} | fields, "test"
    )


def request(name, attributes=None, *, cost=0.03, ms=9000, **fields):
    """A root and one billed model call. An attribute set to None is left out."""
    root = {
        "app.scenario": "support_rag",
        "deployment.environment.name": "production",
        "app.request_id": f"req-{name}",
        "input.value": f"Question {name} from {EMAIL}",
        "output.value": f"Answer {name}",
    } | (attributes or {})
    root = {key: value for key, value in root.items() if value is not None}
    return [span(name, 1, None, root, ms=ms, kind="server", **fields), call(name, 2, cost, **fields)]


def call(name, span_id, cost, *, billing_id=None, at=10, **fields):
    account = {
        "billing.call_id": billing_id or f"{name}-{span_id}",
        "gen_ai.request.model": "large",
        "usage.input_tokens": 1842,
        "usage.output_tokens": 516,
    }
    return span(name, span_id, 1, account | ({} if cost is None else {"cost.amount": cost}), at=at, **fields)


def tool(name, span_id, tool_name, arguments, result):
    attributes = {
        "gen_ai.tool.name": tool_name,
        "gen_ai.tool.call.arguments": arguments,
        "gen_ai.tool.call.result": result,
    }
    return span(name, span_id, 1, attributes, at=20 + span_id)


def varied():
    """One trace for each thing that can be special about a record."""
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": f"I am {EMAIL}"}]
    image = "data:image/png;base64," + "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJ" * 4
    personal = {
        "app.request_id": f"req-{OTHER_EMAIL}",
        "app.customer": "Zyxqua Vrolt",
        "input.value": json.dumps(
            {"question": f"Margaret Holloway here, {EMAIL}", "body": json.dumps({"card": CARD})}
        ),
        "output.value": f"We wrote to {EMAIL} for zyxqua vrolt.",
    }
    return [
        *request("personal", personal),
        tool("personal", 3, "crm", json.dumps({"email": EMAIL}), f"Card {CARD}"),
        tool("personal", 4, "clock", '{"zone": "UTC"}', "noon"),
        span("personal", 5, 1, {"retrieval.documents.0.document.content": f"Write to {EMAIL}"}, at=5),
        *request("chat", {"input.value": json.dumps(chat)}, cost="12345.123456789012"),
        *request(
            "failed",
            {"output.value": None},
            status="error",
            events=[("exception", {"exception.message": f"No user {EMAIL}"})],
        ),
        *request("no_input", {"input.value": None}),
        *request("no_output", {"output.value": None}),
        *request("cancelled", {"output.value": None, "app.outcome": "cancelled"}),
        *request("redacted", {"input.value": "__REDACTED__"}),
        *request("emptied", {"input.value": '[{"role": "user", "parts": [{"type": "text"}]}]'}),
        *request("cut", {"input.value": json.dumps(chat)[:45]}),
        *request("image", {"input.value": f"What is this? {image}"}),
        *request("surrogate", {"input.value": '[{"role": "user", "content": "half \\ud83d"}]'}),
        *request("mail_one", {"app.scenario": f"for {EMAIL}"}),
        *request("mail_two", {"app.scenario": f"for {EMAIL.upper()}"}),
        *request("deleted", {"app.user_data.deleted": True}),
        *request("ineligible", {"app.eval.eligible": False}),
        *(
            each
            for name, text in HOSTILE.items()
            for each in request(name, {"input.value": text, "output.value": text})
        ),
    ]


def lines(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def record(export, name):
    return next(each for each in export.stream() if each["trace_id"] == hex_id(name))


def all_text(folder):
    """Everything under a folder as text, with Parquet decoded where it is whole."""
    texts = []
    for path in sorted(folder.rglob("*")):
        data = path.read_bytes() if path.is_file() else b""
        is_parquet = data.endswith(b"PAR1") and len(data) > 4
        texts.append(str(pq.read_table(path).to_pylist()) if is_parquet else data.decode(errors="replace"))
    return "\n".join(texts)


def leaks(text):
    return [value for value in PLANTED if value.lower() in text.lower()]


def as_stored(attributes):
    return {key: value if isinstance(value, str) else json.dumps(value) for key, value in attributes.items()}

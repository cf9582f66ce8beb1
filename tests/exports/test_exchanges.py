"""A record is one exchange, whatever else the trace's models were asked."""

import base64
import json
import random
from pathlib import Path

import pytest

import traceeval as te
from tests import otlp
from tests.exports.test_formats import peer, promptfoo_results
from tests.exports.traces import contract, lines, record
from tests.otlp import hex_id

QUESTION, ANSWER = "And on the Pro plan?", "Yes, on the Pro plan you have 60 days to send it back to us."
SYSTEM, REWRITER = "You are the support bot.", "Rewrite the question."
SCHEMA = {
    "type": "object",
    "properties": {name: {"type": "string"} for name in ("name", "email", "address", "password", "user_id")},
    "required": ["email", "password"],
}
TOOL = {
    "type": "function",
    "function": {"name": "find", "description": "Finds an order.", "parameters": SCHEMA},
}
ASKS_TOOL = {
    "role": "assistant",
    "tool_calls": [{"id": "c1", "type": "function", "function": {"name": "find", "arguments": '{"n": 7}'}}],
}
HISTORY = [
    {"role": "system", "content": SYSTEM},
    {"role": "user", "content": "Can I return order 7?"},
    ASKS_TOOL,
    {"role": "tool", "tool_call_id": "c1", "content": "delivered"},
    {"role": "assistant", "content": "Yes, within 30 days."},
    {"role": "user", "content": QUESTION},
]


def talk(system, question):
    return [{"role": "system", "content": system}, {"role": "user", "content": question}]


def chat(messages, answer, name="chat", **more):
    said = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "m", "gen_ai.input.messages": messages}
    if answer:
        said["gen_ai.output.messages"] = [{"role": "assistant", "content": answer}]
    return name, said | more, "unset" if answer else "error"


REWRITE = chat(talk(REWRITER, QUESTION), "pro plan returns", "rewrite")
REPLY = chat(HISTORY, ANSWER, **{"gen_ai.tool.definitions": [TOOL]})
SEARCH = ("search", {"gen_ai.operation.name": "retrieval"}, "unset")
TITLE = chat(talk("Give this a title.", f"{QUESTION}\n{ANSWER}"), "Pro returns")
JUDGE = chat(talk("Judge this.", ANSWER), json.dumps({"score": 4, "feedback": "It is clear and right. " * 5}))
GRAPH = {
    "openinference.span.kind": "CHAIN",
    "input.value": {"question": QUESTION, "chat_history": ["Can I return order 7?"]},
    "output.value": {"question": QUESTION, "query": "pro plan returns", "answer": ANSWER},
}
# By name: the root's attributes, those of a workflow under it, and the steps.
ANSWERED = {
    "bare_root": ({}, None, [REWRITE, SEARCH, REPLY]),
    "root_says_both": ({"input.value": QUESTION, "output.value": ANSWER}, None, [REWRITE, REPLY, TITLE]),
    "root_asks": ({"input.value": QUESTION}, None, [REWRITE, REPLY, TITLE]),
    "graph": ({}, GRAPH, [REWRITE, SEARCH, REPLY, JUDGE]),
    "titled": ({}, None, [REPLY, TITLE]),
    "judged": ({}, None, [REWRITE, REPLY, JUDGE, TITLE]),
    "retried": ({}, None, [REWRITE, chat(HISTORY, None), REPLY]),
}


def any_app(seed):
    rng = random.Random(seed)
    embed = ("embed", {"gen_ai.operation.name": "embeddings", "input.value": "pro plan returns"}, "unset")
    before = rng.sample([REWRITE, SEARCH, embed, chat(HISTORY, None)], rng.randint(0, 3))
    after = rng.sample([TITLE, JUDGE, embed], rng.randint(0, 3))
    root = dict(rng.sample([("input.value", QUESTION), ("output.value", ANSWER)], rng.randint(0, 2)))
    return root, rng.choice([None, GRAPH]), [*before, REPLY, *after]


ANSWERED |= {f"seed {seed}": any_app(seed) for seed in range(60)}
TOKEN = base64.urlsafe_b64encode(random.Random(0).randbytes(120)).decode()
MEDIA = "@@@langfuseMedia:type=text/plain|id=cc48838a|source=base64_data_uri@@@"
WITHHELD = ["redacted-by-litellm", "<fully masked due to failed mask function>", MEDIA]
OTHERS = {
    "search_failed": ({"input.value": QUESTION}, None, [REWRITE, (*SEARCH[:2], "error")]),
    "bare_search_failed": ({}, None, [REWRITE, (*SEARCH[:2], "error")]),
    "unrelated": ({"input.value": "Where is my parcel?"}, None, [REWRITE, REPLY]),
    "translated": (
        {},
        None,
        [REPLY, chat(talk("Translate.", ANSWER), "Ja, im Pro-Tarif haben Sie 60 Tage Zeit.")],
    ),
    "tracked": ({}, None, [chat(talk(SYSTEM, f"See https://t.example/c?t={TOKEN}"), ANSWER)]),
    "dropped": ({}, None, [chat(HISTORY, ANSWER, "dropped")]),
    "langfuse": (
        {},
        None,
        [
            chat(
                [
                    *HISTORY[:2],
                    {"role": "assistant", "content": "", "additional_kwargs": ASKS_TOOL},
                    HISTORY[3],
                    {"role": "tool", "content": TOOL},
                ],
                ANSWER,
            ),
            ("find", {"ai.toolCall.name": "find", "ai.toolCall.result": '"one\\ntwo"'}, "unset"),
        ],
    ),
    **{f"asked {text}": ({}, None, [chat(talk(SYSTEM, text), ANSWER)]) for text in WITHHELD},
    **{f"told {text}": ({"input.value": QUESTION, "output.value": text}, None, []) for text in WITHHELD},
    "speaks_of_marker": ({}, None, [chat(talk(SYSTEM, "Why do I see redacted-by-litellm?"), ANSWER)]),
}


def spans_of(name, root, graph, steps):
    def span(id, parent, attributes, **fields):
        stored = {
            key: text if isinstance(text, str) else json.dumps(text) for key, text in attributes.items()
        }
        return otlp.span(name, id, parent, stored, **fields)

    status = "error" if steps and steps[-1][2] == "error" else "unset"
    yield span(1, None, root | {"app.plan": "pro"}, name="POST /chat", kind="server", ms=900, status=status)
    if graph:
        yield span(2, 1, graph, name="LangGraph", at=1, ms=800)
    for n, (step, attributes, status) in enumerate(steps, 3):
        yield span(n, 2 if graph else 1, attributes, name=step, at=100 * n - 290, ms=50, status=status)


@pytest.fixture(scope="module")
def app(home):
    spans = [each for name, parts in (ANSWERED | OTHERS).items() for each in spans_of(name, *parts)]
    path = otlp.write(home / "exchanges.jsonl", spans)
    path.write_text(
        path.read_text().replace('"name": "dropped"', '"name": "chat", "droppedAttributesCount": 9')
    )
    (home / "plans.yml").write_text("labels: {plan: app.plan}\n")
    return te.connect(path, config=home / "plans.yml")


@pytest.fixture(scope="module")
def made(home, app):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRACEEVAL_CACHE", str(home / "cache"))
        return te.export(contract(), app, home / "exchanges", formats="csv,inspect,promptfoo")


def test_the_record_is_the_users_exchange(made):
    records = {each["trace_id"]: each for each in made.stream()}
    for name in ANSWERED:
        found = records[hex_id(name)]
        assert (found["input"], found["output"], found["instructions"]) == (QUESTION, ANSWER, SYSTEM), name
        assert [each["role"] for each in found["input_messages"]] == [each["role"] for each in HISTORY], name
        assert found["payload_state"] == "complete", name


@pytest.mark.parametrize("name", ["search_failed", "bare_search_failed"])
def test_a_rewritten_query_is_not_the_answer_to_a_request_that_failed(made, name):
    found = record(made, name)
    assert (found["input"], found["output"], found["outcome"]) == (QUESTION, None, "terminal_error")


def test_sides_from_different_conversations_are_not_complete(made):
    found = record(made, "unrelated")
    assert (found["input"], found["payload_reason"]) == ("Where is my parcel?", "different_conversations")
    assert found["input_messages"] == []


def test_a_call_that_rewords_the_answer_has_the_last_word(made):
    assert record(made, "translated")["output"].startswith("Ja, im Pro-Tarif")


def test_a_marker_or_dropped_attributes_make_a_record_incomplete(made):
    reasons = {
        record(made, f"{side} {text}")["payload_reason"] for side in ("asked", "told") for text in WITHHELD
    }
    assert reasons == {"redacted_at_source"}
    assert record(made, "dropped")["payload_reason"] == "truncated_at_source"
    assert record(made, "speaks_of_marker")["payload_reason"] is None


def test_a_tracking_token_is_masked_and_is_no_attachment(made):
    found = record(made, "tracked")
    assert (found["input"], found["payload_reason"]) == ("See https://t.example/c?t=<SECRET_1>", None)


def test_tools_listed_among_the_messages_are_definitions(made):
    found = record(made, "langfuse")
    asked, told = found["input_messages"][2:]
    assert asked["tool_calls"] == [{"id": "c1", "name": "find", "arguments": '{"n": 7}'}]
    assert (told["role"], told["name"], told["content"]) == ("tool", "find", "delivered")
    assert [json.loads(tool["parameters"]) for tool in found["tool_definitions"]] == [SCHEMA]
    assert found["tool_calls"][0]["result"] == "one\ntwo"


def test_a_spec_may_name_the_span_to_take(app):
    export = te.export(contract(scenarios={"POST /chat": {"span": "rewrite"}}), app, "out")
    for name in ("bare_root", "root_says_both", "graph", "search_failed"):
        found = record(export, name)
        sides = [
            found[field] for field in ("instructions", "input", "output", "output_from", "payload_reason")
        ]
        assert sides == [REWRITER, QUESTION, "pro plan returns", "named_span", None]
    assert record(export, "titled")["payload_reason"] == "missing_span"
    assert "**Records are of the step:** rewrite" in Path("out/README.md").read_text()


INSPECT = """
import sys
from inspect_ai.dataset import json_dataset
from inspect_ai.tool import ToolInfo
(sample,) = json_dataset(sys.argv[1]).filter(lambda each: each.id == sys.argv[2])
sample.metadata["tools"] = [ToolInfo(**tool).name for tool in sample.metadata["tool_definitions"]]
print(sample.model_dump_json())
"""


def test_inspect_gets_tool_messages_definitions_and_labels(made):
    sample = json.loads(
        peer("peers/bin/python", "-c", INSPECT, made.path / "formats/inspect.jsonl", hex_id("graph"))
    )
    assert [each["role"] for each in sample["input"]] == [each["role"] for each in HISTORY]
    (call,), result = sample["input"][2]["tool_calls"], sample["input"][3]
    assert (call["id"], call["function"], call["arguments"]) == ("c1", "find", {"n": 7})
    assert (result["tool_call_id"], result["function"], result["content"]) == ("c1", "find", "delivered")
    assert (sample["target"], sample["metadata"]["plan"], sample["metadata"]["tools"]) == (
        ANSWER,
        "pro",
        ["find"],
    )


# What promptfoo's own providers do: the test's options are merged into the prompt's config.
PROVIDER = """
module.exports = class {
  id() { return "seen"; }
  async callApi(prompt, context) {
    return { output: JSON.stringify({ messages: JSON.parse(prompt), tools: context.prompt.config?.tools }) };
  }
};
"""


def test_promptfoo_gives_a_provider_tool_messages_and_definitions(made):
    Path("seen.cjs").write_text(PROVIDER)
    results = promptfoo_results(made.path, "file://seen.cjs", ["{{messages}}"])
    (result,) = (each for each in results if each["testCase"]["description"] == hex_id("graph"))
    messages = [*HISTORY[:2], ASKS_TOOL | {"content": ""}, *HISTORY[3:]]
    assert json.loads(result["response"]["output"]) == {"messages": messages, "tools": [TOOL]}
    assert result["testCase"]["metadata"]["plan"] == "pro"


def test_a_tool_result_whose_call_is_gone_is_still_a_valid_conversation():
    spans = spans_of("cut", {}, None, [chat([HISTORY[3], HISTORY[5]], ANSWER)])
    export = te.export(contract(), otlp.write("spans.jsonl", spans), "out", formats="inspect")
    (sample,) = lines(export.path / "formats/inspect.jsonl")
    assert sample["input"] == [{"role": "user", "content": text} for text in ("delivered", QUESTION)]

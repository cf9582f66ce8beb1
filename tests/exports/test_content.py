import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import traceeval as te
from tests import otlp
from tests.exports import traces
from tests.rollup.rolling import export_all
from traceeval.content.messages import messages_in
from traceeval.content.reading import ContentReader
from traceeval.schema.mapping import BLANKS, Mapping
from traceeval.schema.settings import Settings
from traceeval.schema.spans import Span

MAPPING = Mapping()
HOUR_MS = 3_600_000


def span(id, parent="", attributes=None, role="", at=0, ms=10, events=(), status="unset", name="span"):
    events = [(event, traces.as_stored(bag)) for event, bag in events]
    stored = traces.as_stored(attributes or {})
    return Span(
        id,
        parent,
        name,
        status,
        "",
        at * 10**6,
        ms * 10**6,
        role,
        role in ("model", "embedding"),
        stored,
        events,
    )


def trace_content(spans, root_id, mapping):
    return ContentReader(mapping).read(spans, next((each for each in spans if each.span_id == root_id), None))


def read(*spans, mapping=MAPPING):
    return trace_content([span("root", ms=1000), *spans], "root", mapping)


def said(text, role="user"):
    return [(message.role, message.content) for message in messages_in(text, role)]


def parts(role, text):
    return [{"role": role, "parts": [{"type": "text", "content": text}]}]


def langchain(kind, text):
    return {"lc": 1, "type": "constructor", "id": ["langchain", kind], "kwargs": {"content": text}}


ASKED = [{"role": "user", "content": "Hi"}]
REPLY = {"role": "assistant", "content": "Hello"}
DIALECTS = {
    "otel": (
        {"gen_ai.input.messages": parts("user", "Hi"), "gen_ai.output.messages": parts("assistant", "Hello")},
        [],
    ),
    "otel, one event": (
        {},
        [
            (
                "gen_ai.client.inference.operation.details",
                {
                    "gen_ai.input.messages": parts("user", "Hi"),
                    "gen_ai.output.messages": parts("assistant", "Hello"),
                },
            )
        ],
    ),
    "otel, old events": (
        {},
        [
            ("gen_ai.content.prompt", {"gen_ai.prompt": ASKED}),
            ("gen_ai.content.completion", {"gen_ai.completion": [REPLY]}),
        ],
    ),
    "strands": (
        {},
        [
            ("gen_ai.user.message", {"content": [{"text": "Hi"}]}),
            ("gen_ai.choice", {"message": [{"text": "Hello"}]}),
        ],
    ),
    "openinference": (
        {
            "llm.input_messages.0.message.role": "user",
            "llm.input_messages.0.message.contents.0.message_content.type": "text",
            "llm.input_messages.0.message.contents.0.message_content.text": "Hi",
            "llm.output_messages.0.message.role": "assistant",
            "llm.output_messages.0.message.content": "Hello",
        },
        [],
    ),
    "openinference, langchain": (
        {
            "input.value": {"messages": [[langchain("HumanMessage", "Hi")]]},
            "output.value": {
                "generations": [[{"text": "Hello", "message": langchain("AIMessage", "Hello")}]]
            },
        },
        [],
    ),
    "openllmetry": (
        {
            "gen_ai.prompt.0.role": "user",
            "gen_ai.prompt.0.content": "Hi",
            "gen_ai.completion.0.role": "assistant",
            "gen_ai.completion.0.content": "Hello",
        },
        [],
    ),
    "adk": (
        {
            "gcp.vertex.agent.llm_request": {"contents": [{"role": "user", "parts": [{"text": "Hi"}]}]},
            "gcp.vertex.agent.llm_response": {
                "content": {"role": "model", "parts": [{"text": "Hm", "thought": True}, {"text": "Hello"}]}
            },
        },
        [],
    ),
    "mlflow": (
        {"mlflow.spanInputs": {"messages": ASKED}, "mlflow.spanOutputs": {"choices": [{"message": REPLY}]}},
        [],
    ),
    "langfuse": ({"langfuse.observation.input": ASKED, "langfuse.observation.output": REPLY}, []),
    "vercel": ({"ai.prompt": {"prompt": "Hi"}, "ai.response.text": "Hello"}, []),
    "pydantic": (
        {
            "pydantic_ai.all_messages": parts("user", "Hi") + parts("assistant", "Hello"),
            "final_result": "Hello",
        },
        [],
    ),
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_messages_of_every_dialect(dialect):
    attributes, events = DIALECTS[dialect]
    content = read(span("call", "root", attributes, "model", events=events))
    assert (content.input, content.output) == ("Hi", "Hello")
    assert [(message["role"], message["content"]) for message in content.input_messages] == [("user", "Hi")]
    assert (content.input_from, content.output_from) == ("first_model_call", "last_model_call")


def test_a_numbered_list_keeps_its_order_past_ten():
    attributes = {
        f"gen_ai.prompt.{n}.{key}": value
        for n in range(12)
        for key, value in (("role", "user"), ("content", f"m{n}"))
    }
    content = read(span("a", "root", attributes, "model"))
    assert [message["content"] for message in content.input_messages] == [f"m{n}" for n in range(12)]
    assert content.input == "m11"


@pytest.mark.parametrize(
    "text",
    ['{"question": "Hi"}', '[{"type": "text", "value": "x"}]', '{"prompt": "Hi", "doc": "x"}', "[1]", "Hi"],
)
def test_other_data_is_not_taken_for_messages(text):
    assert said(text) == []


@pytest.mark.parametrize(
    ("attributes", "events"),
    [
        ({"gen_ai.tool.name": "find", "gen_ai.tool.call.arguments": "a", "gen_ai.tool.call.result": "r"}, []),
        ({"tool.name": "find", "input.value": "a", "output.value": "r"}, []),
        ({"ai.toolCall.name": "find", "ai.toolCall.args": "a", "ai.toolCall.result": "r"}, []),
        (
            {"traceloop.entity.name": "find", "traceloop.entity.input": "a", "traceloop.entity.output": "r"},
            [],
        ),
        (
            {"gen_ai.tool.name": "find"},
            [("gen_ai.tool.message", {"content": "a"}), ("gen_ai.choice", {"message": "r"})],
        ),
    ],
)
def test_tool_spans_of_every_dialect(attributes, events):
    (call,) = read(span("t", "root", attributes, "tool", events=events)).tool_calls
    assert (call["tool"], call["arguments"], call["result"], call["failed"]) == ("find", "a", "r", False)


def test_a_tool_told_by_two_spans_is_one_call_and_a_repeat_is_two():
    asked = {"tool.name": "find", "input.value": "a"}
    calls = read(
        span("outer", "root", asked, "tool"),
        span("inner", "outer", asked | {"output.value": "r"}, "tool", at=1, ms=5),
        span("again", "root", asked, "tool", at=20, status="error"),
    ).tool_calls
    assert [(call["span_id"], call["result"], call["failed"]) for call in calls] == [
        ("outer", "r", False),
        ("again", None, True),
    ]


def test_tools_without_spans_come_from_the_messages():
    first = {
        "gen_ai.completion.0.role": "assistant",
        "gen_ai.completion.0.tool_calls.0.id": "c1",
        "gen_ai.completion.0.tool_calls.0.name": "find",
        "gen_ai.completion.0.tool_calls.0.arguments": '{"q": 1}',
    }
    second = {"gen_ai.input.messages": [{"role": "tool", "tool_call_id": "c1", "content": "found"}]}
    (call,) = read(span("a", "root", first, "model"), span("b", "root", second, "model", at=50)).tool_calls
    assert (call["tool"], call["arguments"], call["result"]) == ("find", '{"q": 1}', "found")


@pytest.mark.parametrize(
    ("attributes", "events"),
    [
        ({"retrieval.documents.0.document.content": "text", "retrieval.documents.0.document.id": "d"}, []),
        ({"gen_ai.retrieval.documents": [{"id": "d", "content": "text", "score": float("nan")}]}, []),
        ({"mlflow.spanOutputs": [{"id": "d", "page_content": "text"}]}, []),
        ({"langfuse.observation.output": {"documents": [{"id": "d", "text": "text"}]}}, []),
        ({}, [("db.query.result", {"db.query.result.id": "d", "db.query.result.document": "text"})]),
    ],
)
def test_documents_of_every_dialect_are_kept_once(attributes, events):
    spans = [span(id, "root", attributes, "retrieval", events=events) for id in "ab"]
    assert read(*spans).retrieved_context == [
        {"span_id": "a", "id": "d", "content": "text", "metadata": None, "score": None}
    ]


def test_the_input_is_the_roots_then_the_last_chat_calls():
    calls = [
        span("e", "root", {"input.value": "embedded"}, "embedding"),
        span("b", "root", {"input.value": "second"}, "model", at=90),
        span("a", "root", {"input.value": "first"}, "model", at=50),
    ]
    assert read(*calls).input == "second"
    assert read(calls[0]).input == "embedded"
    own = trace_content([*calls, span("root", "", {"input.value": "own"})], "root", MAPPING)
    assert (own.input, own.input_from) == ("own", "root")


def test_an_earlier_calls_output_is_not_the_answer():
    router = span("a", "root", {"output.value": "route: billing"}, "model")
    assert read(router, span("b", "root", {}, "model", at=50)).output is None
    wrapper = span("w", "root", {"output.value": "answer"}, "model", at=40, ms=100)
    assert read(router, wrapper, span("b", "w", {}, "model", at=50)).output == "answer"


def test_a_teams_key_may_point_into_json():
    mapping = Settings(attributes={"input": ["body#ask.text"]}).mapping()
    assert read(span("a", "root", {"body": {"ask": {"text": "Hi"}}}, "model"), mapping=mapping).input == "Hi"


def test_a_parent_cycle_ends():
    spans = [span("a", "b", {"output.value": "x"}, "model"), span("b", "a", {}, "model")]
    assert trace_content(spans, None, MAPPING).output == "x"


NAMES = "role content parts type text messages tool_calls function name id lc kwargs data"
NAMES += " system config thought documents score node"
WORDS = "user tool text tool_call function tool_result ai"
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(WORDS.split()),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(NAMES.split()), inner, max_size=4)
    ),
    max_leaves=12,
)


@given(st.lists(ANY_JSON, min_size=3, max_size=3), st.randoms(use_true_random=False))
def test_any_json_is_read_alike_in_any_order(values, rng):
    keys = ("input.value", "pydantic_ai.all_messages", "output.value", "gen_ai.retrieval.documents")
    spans = [
        span(role, "root", dict.fromkeys(rng.sample(keys, 2), value), role)
        for value, role in zip(values, ("model", "retrieval", "tool"), strict=True)
    ]
    content = read(*spans)
    assert read(*rng.sample(spans, 3)) == content
    assert all(isinstance(text, str) for value in values for _, text in said(json.dumps(value)))


@pytest.mark.parametrize("seed", range(3))
def test_a_record_is_of_the_copy_and_the_span_that_were_counted(seed, tmp_path):
    rng = random.Random(seed)
    spans = [otlp.span(n, 1, None, {"input.value": "Hi"}) for n in range(1, 41)]
    for root in list(spans):
        for tokens in rng.sample(range(1, 200), 3):
            said = {"gen_ai.usage.output_tokens": tokens, "output.value": f"{tokens} tokens"}
            spans.append(
                otlp.span(int(root.trace_id, 16), 2, 1, said, at=rng.choice([0, 0, 5]), ms=rng.choice([7, 9]))
            )
        far = {"gen_ai.request.model": "m", "output.value": "out of reach"}
        spans.append(otlp.span(int(root.trace_id, 16), 3, 1, far, origin=otlp.NOON + 2 * otlp.HOUR))
    rng.shuffle(spans)
    records = export_all(otlp.write("spans.jsonl", spans), tmp_path)
    assert [record["output"] for record in records] == [
        f"{record['output_tokens']} tokens" for record in records
    ]


def test_a_record_has_an_input_exactly_when_the_rollup_says_so():
    rng = random.Random(0)
    places = [(key.event, probe) for key in MAPPING.keys("input") for probe in key.probes()]
    places += [(None, "gen_ai.prompt.2.content"), ("other.event", "content")]
    natures = [
        {},
        {"gen_ai.operation.name": "chat"},
        {"gen_ai.operation.name": "embeddings"},
        {"gen_ai.tool.name": "find"},
        {"gen_ai.tool.name": "find", "cost.amount": 0.1},
        {"llm.observed_cost_usd": 0.1, "cost.accounting_state": "billed"},
    ]
    spans = []
    for trace in range(1, 500):
        for id in range(rng.choice([1, 1, 1, 2]), rng.randint(3, 4)):
            at = rng.choice([0, 5, 5, 2 * HOUR_MS, -2 * HOUR_MS]) if id > 1 else 0
            nature = rng.choice(natures)
            for _ in range(rng.choice([1, 1, 1, 2])):
                each = otlp.span(trace, id, None if id == 1 else 1, dict(nature), at=at)
                for event, key in rng.sample(places, rng.randint(0, 2)):
                    value = rng.choice([*sorted(BLANKS), *["text", " ", "[REDACTED] but longer"] * 2])
                    if event:
                        each.events.append((event.replace("*", "any"), {key: value}))
                    else:
                        each.attributes[key] = value
                spans.append(each)
    records = list(te.export(traces.contract(), otlp.write("spans.jsonl", spans), "out").stream())
    assert [
        each["trace_id"] for each in records if (each["input"] is not None) != each["root_input_available"]
    ] == []
    assert 100 < sum(each["root_input_available"] for each in records) < len(records) - 100

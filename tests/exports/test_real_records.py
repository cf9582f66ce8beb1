"""The records of real traces, as a labeller reads them. What is expected here is model-labelled."""

import json
import re

import pytest

import traceeval as te
from tests.exports.traces import all_text, contract

EVER = {"started_at_gte": "2018-01-01", "started_at_lt": "2028-01-01"}
SOURCES = (
    "cases/helpdesk.otlp.jsonl",
    "data/traces",
    "data/exports/langfuse-*",
    "data/exports/mlflow-trace.json",
    "data/other/langfuse-langgraph.json",
)
# By the start of a trace's id: how its input, output and instructions begin, and the turns before the answer.
# A turn is `s`ystem, `u`ser, `a`ssistant or `t`ool.
EXCHANGES = {
    "4bedea77": ("Find what year", '{"steps"', "Use the available", "su"),
    "97847cb3": ("What is 15", "15 multiplied", "You are a math", "suat"),
    "6a74fd19": ("What is 42", "Here are your", "", ""),
    "3e289017": ("list all Helm", "There are two", "# Helm", "suat"),
    "d497c9dd": ("list all Helm", "To list all", "# Kubernetes", "su"),
    "dd547580": ("list all helm", "There are two", "# Helm", "suat"),
    "28385e08": ("Provide a 14-day", "Hello!", "You are Weather", "su"),
    "ab054d46": ("Extract info: <PERSON_1>", '{\n  "name": "<PERSON_1>"', "You are Information", "su"),
    "ea5b7ff4": ("Evaluate the", "FINAL DECISION", "You are Art", "su"),
    "7a38edd8": ("Now write a funny joke", "Why do programmers hate", "You are a creative", "suatttau"),
    "25664b71": ("What's the weather", "The current weather", "You are a helpful", "suat"),
    "b47d761f": ("what was meta's", "Meta Platforms", "", "u"),
    "5e0612a3": ("Provide a 3-day", "Great!", "You're a helpful", "suatt"),
    "828e5c75": ("Calculate step", "Perfect!", "", "uatat"),
    "dc636371": ("Extract info: <PERSON_1>", '{"name":"<PERSON_1>"', "", "u"),
    "c252b107": ("What is 2", "", "", "u"),
    "4deb34a4": ("Rank all", "I calculated", "You are a data", "suattttttt"),
    "845c2c53": ("what's your name", "I’m the", "You are a helpful", "sau"),
    "006eee07": ("What percentage", "Mars accounts", "You are a skilled", "su"),
    "e1fde3ef": ("Search the web", "The search for", "", "uuat"),
}


@pytest.fixture(scope="module")
def exports(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("real")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRACEEVAL_CACHE", str(folder / "cache"))
        return [
            te.export(contract(source_window=EVER), shared / source, folder / str(n), formats="csv,inspect")
            for n, source in enumerate(SOURCES)
        ]


@pytest.fixture(scope="module")
def records(exports):
    return {record["trace_id"][:8]: record for export in exports for record in export.stream()}


def turns(record):
    return "".join(message["role"][0] for message in record["input_messages"])


def of_route(records, route):
    return [record for record in records.values() if record["scenario"] == f"POST /{route}"]


@pytest.mark.parametrize("trace", EXCHANGES)
def test_each_framework_gives_its_exchange(records, trace):
    found, (*starts, expected_turns) = records[trace], EXCHANGES[trace]
    texts = [found[name] or "" for name in ("input", "output", "instructions")]
    assert [text[: len(start) or None] for text, start in zip(texts, starts, strict=True)] == starts
    assert (turns(found), found["payload_state"]) == (expected_turns, "complete")


def test_only_traces_with_no_prompt_are_incomplete(records):
    incomplete = {
        (each["scenario"], each["payload_reason"]) for each in records.values() if each["payload_reason"]
    }
    names = ("POST /feedback", "BedrockRuntime.InvokeModel", "I'm a server span", "invoke_agent {id}")
    assert incomplete == {(name, "missing_input") for name in names}


def test_no_side_is_a_frameworks_json_and_every_tool_message_answers_a_call(records):
    for found in records.values():
        assert not re.search(r'"(messages|role|kwargs|raw|parts)":', f"{found['input']}{found['output']}")
        called = [call["name"] for each in found["input_messages"] for call in each["tool_calls"] or ()]
        assert [each["name"] for each in found["input_messages"] if each["role"] == "tool"] == called


@pytest.mark.parametrize(
    ("trace", "tool", "arguments", "result", "offered"),
    [
        ("97847cb3", "calculator", {"expression": "15 * 37"}, '{"result"', 1),
        ("28385e08", "temperature_forecast", {"city": "London", "days": 7}, "{'status'", 0),
        ("006eee07", "knowledge_lookup", {"topic": "jupiter"}, '{"type"', 0),
        ("e1fde3ef", "Web-Search", {"query": "example"}, '[{"url"', 1),
        ("aa6b0f30", "search_knowledge", {"query": "SideSeat AI observability", "num_results": 3}, "[1]", 1),
    ],
)
def test_tool_calls_are_structured(records, trace, tool, arguments, result, offered):
    call = records[trace]["tool_calls"][0]
    assert (call["tool"], json.loads(call["arguments"])) == (tool, arguments)
    assert call["result"].startswith(result)
    assert len(records[trace]["tool_definitions"]) == offered


def test_the_help_desks_chat_is_the_customers_and_not_the_rewriters(records, exports):
    assert "Rewrite the question" not in all_text(exports[0].path)
    chats = of_route(records, "chat")
    assert len(chats) == 9
    for found in chats:
        assert found["instructions"].startswith("You are Acme's support bot")
        assert found["input"] == found["input_messages"][-1]["content"]
        assert (found["output"] is None) == (found["outcome"] == "terminal_error")
        assert [each["id"] for each in found["retrieved_context"]] == ["kb-101", "kb-207"]
        assert (found["prompt_version"], found["payload_state"]) == ("v1", "complete")
    follow_up = records["4e47afb4"]
    assert (follow_up["input"], turns(follow_up)) == ("And does that also apply on the Pro plan?", "suau")
    assert follow_up["output"].startswith("Yes, on the Pro plan")
    first = records["2f9a7893"]
    assert first["input"].startswith("Hi, I'm <PERSON_1>") and first["output"].startswith("Hi <PERSON_1>,")


def test_the_help_desks_agent_keeps_the_earlier_turns_tools(records):
    found = records["6073be27"]
    assert (found["input"], turns(found)) == ("That's too late, please refund it.", "suatatauat")
    assert found["output"].startswith("Done, <PERSON_1>.")
    assert [call["tool"] for call in found["tool_calls"]] == ["issue_refund"]
    assert [tool["name"] for tool in found["tool_definitions"]] == [
        "lookup_order",
        "track_shipment",
        "issue_refund",
    ]
    first = records["9a4d3a66"]
    assert json.loads(first["tool_calls"][0]["result"])["customer"]["id"] == first["user_id"]
    (summary,) = of_route(records, "summarize")
    assert "4.12.0.1" in summary["input"] and "4.12.0.1" in summary["output"]

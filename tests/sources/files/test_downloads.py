"""Other tools' downloads give what the same spans give as OTLP, or a refusal that says where and why."""

import gzip
import json
import re
from dataclasses import asdict, replace
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.sdk.trace.export import ConsoleSpanExporter

import traceeval as te
from tests import otlp
from tests.otlp import span
from tests.sources.files.downloads import mlflow_traces, phoenix_frame, sdk_span
from tests.sources.files.samples import full_rows, lines, save, stage
from tests.sources.samples import call, export, only_root, refusal, roots, week
from traceeval.content.fetching import traces_with_content
from traceeval.content.reading import ContentReader
from traceeval.schema.mapping import Mapping
from traceeval.sources.files import chunks, decoding


def traces():
    raised = [("exception", {"exception.type": "Boom", "exception.message": "no"})]
    return [*week(), span("raised", 20, None, {"app.scenario": "chat"}, status="error", events=raised)]


def console(spans):
    with Path("console.log").open("w") as out:
        ConsoleSpanExporter(out=out).export(list(map(sdk_span, spans)))
    return "console.log"


def sdk(write):
    return lambda spans: save(write([sdk_span(each).to_json(indent=None) for each in spans]).encode())


def mlflow(version, write=lambda traces: lines(*traces)):
    return lambda spans: save(write(mlflow_traces(spans, version)))


def phoenix(spans):
    phoenix_frame(spans).to_parquet("spans.parquet", row_group_size=5)
    return "spans.parquet"


def phoenix_records(spans):
    phoenix_frame(spans).to_json(
        "spans.jsonl", orient="records", lines=True, date_format="iso", date_unit="us"
    )
    return "spans.jsonl"


WITH_RESOURCES = {
    "console": console,
    "sdk-lines": sdk("\n".join),
    "sdk-run-together": sdk("".join),
    "sdk-array": sdk(lambda texts: json.dumps(list(map(json.loads, texts)), indent=2)),
    "sdk-array-of-texts": sdk(json.dumps),
}
DOWNLOADS = WITH_RESOURCES | {
    "mlflow-2": mlflow("2"),
    "mlflow-3": mlflow("3"),
    "mlflow-3.5": mlflow("3.5"),
    "mlflow-quoted-times": mlflow(
        "3", lambda traces: re.sub(rb'(?<=nano": )(\d+)', rb'"\1"', lines(*traces))
    ),
    "mlflow-search": mlflow("3", lambda traces: lines({"traces": traces, "next_page_token": None})),
    "mlflow-artifacts": mlflow("3", lambda traces: gzip.compress(lines(*(each["data"] for each in traces)))),
    "phoenix": phoenix,
    "phoenix-records": phoenix_records,
}


def told(source):
    """Each trace's root and content."""
    snapshot = te.connect(source).snapshot()
    found = {row["trace_id"]: row for row in snapshot.engine.rows(snapshot.roots)}
    for trace in traces_with_content(snapshot, list(found)):
        found[trace.trace_id] |= asdict(ContentReader(Mapping()).read(trace.spans, trace.root))
    return found


@pytest.mark.parametrize("name", DOWNLOADS)
def test_the_same_roots_and_content_as_from_otlp(name, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_ROWS", 3)
    monkeypatch.setattr(decoding, "PIECE_BYTES", 700)
    spans = traces() if name in WITH_RESOURCES else [replace(each, resource={}) for each in traces()]
    assert told(DOWNLOADS[name](spans)) == told(otlp.write("expected.jsonl", spans))


@pytest.mark.parametrize("name", ["console", "mlflow-3", "phoenix"])
def test_an_export_is_the_same_as_from_otlp_and_the_cache_has_no_content(name):
    spans = [replace(each, resource={}) for each in traces()]
    _, records = export(DOWNLOADS[name](spans), "ours")
    assert len(records) == 4
    assert records == export(otlp.write("expected.jsonl", spans), "expected")[1]
    for part in Path(".traceeval/files").glob("*.parquet"):
        assert "Where is order" not in str(pd.read_parquet(part).to_dict())


ATTRIBUTES = st.dictionaries(
    st.sampled_from(["tokens", "cost", "app.scenario", "prompt", "ключ"]),
    st.text()
    | st.sampled_from(['": NaN,', "NaN"])
    | st.booleans()
    | st.integers(-(2**63), 2**63 - 1)
    | st.floats()
    | st.lists(st.text()),
)


@settings(max_examples=60)
@given(ATTRIBUTES, st.sampled_from(otlp.KINDS[1:]), st.sampled_from(["", "ot=th:8,a=b}'c"]))
def test_the_sdks_json_gives_the_rows_of_otlp(attributes, kind, state):
    spans = [span("t", 2, 1, attributes, kind=kind, trace_state=state, events=[("e", attributes)])]
    assert full_rows(console(spans)) == full_rows(otlp.write("expected.jsonl", spans))


def test_a_folder_may_mix_formats_whatever_the_files_are_called():
    first, second, third = ([span(name, 1, None, call(5))] for name in "abc")
    Path("in").mkdir()
    for path in (console(first), phoenix(second), save(lines(*mlflow_traces(third, "3")), "trace.txt")):
        Path(path).rename(Path("in", path))
    assert len(roots("in")) == 3


def test_what_mlflow_knows_of_a_whole_trace_is_on_its_root_or_counted():
    info = {
        "tags": {"erased": "true", "mlflow.traceName": "x"},
        "trace_metadata": {"mlflow.trace.user": "u1"},
        "assessments": [{"feedback": {"value": 1}}] * 2,
    }
    saved = mlflow_traces([span("t", 1), span("t", 2, 1)], "3", **info)
    saved[0]["data"]["spans"][1]["colour"] = "red"
    path = save(lines(*saved, {"info": {"trace_id": "tr-1"}, "data": {"spans": []}}))
    Path("traceeval.yml").write_text("attributes: {deleted_user_data: [mlflow.traceTag.erased]}")
    assert only_root(path)["deleted_user_data"] is True
    assert [row["SpanAttributes"].get("user.id") for row in full_rows(path)] == ["u1", None]
    assert stage(path).notes == [
        "Fields left out because their format does not define them: 1.",
        "MLflow assessments left out: 2.",
        "MLflow traces left out because they were saved without their spans: 1.",
    ]


def test_a_real_mlflow_trace_has_mlflows_own_totals(shared):
    root = only_root(shared / "data/exports/mlflow-trace.json")
    names = ("span_count", "end_to_end_latency_ms", "input_tokens", "output_tokens", "total_cost_usd")
    assert [root[name] for name in names] == [23, 14_951, 5160, 419, Decimal("0.0027344")]


def test_phoenixs_lists_and_parsed_values_are_attributes_again():
    nested = {
        "llm.input_messages": [{"message.role": "user", "message.content": "Hi"}, {"message.role": "tool"}],
        "retrieval.documents": [{"document.metadata": {"page": 1}}, {"document.metadata": {"url": "x"}}],
        "gen_ai.tool.call.arguments": {"city": "Oslo"},
        "llm.token_count.prompt": 7,
    }
    rows = full_rows(phoenix([span("t", 1, None, nested), span("t", 2, 1)]))
    assert [row["SpanAttributes"] for row in rows] == [
        {
            "llm.input_messages.0.message.role": "user",
            "llm.input_messages.0.message.content": "Hi",
            "llm.input_messages.1.message.role": "tool",
            "retrieval.documents.0.document.metadata": '{"page": 1}',
            "retrieval.documents.1.document.metadata": '{"url": "x"}',
            "gen_ai.tool.call.arguments": '{"city":"Oslo"}',
            "llm.token_count.prompt": "7",
        },
        {},
    ]


def test_what_phoenix_adds_to_a_genai_span_is_no_answer_input_or_model():
    sent = call(5, gen_ai__response__id="r1", gen_ai__response__model="gpt-4o-2024-08-06")
    sent |= {"gen_ai.system_instructions": '[{"type": "text", "content": "Be brief"}]'}
    added = {
        "llm.model_name": "gpt-4o",
        "output.value": '{"id": "r1", "model": "gpt-4o-2024-08-06"}',
        "llm.input_messages": [{"message.role": "system", "message.content": "Be brief"}],
    }
    expected = told(otlp.write("expected.jsonl", [span("t", 1, None, sent, resource={})]))
    assert told(phoenix([span("t", 1, None, sent | added)])) == expected


def test_a_phoenix_file_that_ends_at_the_default_limit_is_noted():
    for count, notes in ((1000, 1), (1001, 0)):
        with te.connect(phoenix([span(number + 1, 1) for number in range(count)])).open() as layout:
            assert sum("larger `limit`" in note for note in layout.notes) == notes


def test_phoenixs_columns_that_traceeval_yml_names_are_a_summary():
    phoenix_frame([span("t", 1)]).assign(scenario="mine").to_parquet("roots.parquet")
    Path("traceeval.yml").write_text("summary: {columns: {trace_id: context.trace_id}}")
    assert only_root("roots.parquet")["scenario"] == "mine"


PRETTY = {
    "sdk": [json.loads(sdk_span(each).to_json()) for each in traces()[3:6]],
    "mlflow-2": mlflow_traces(traces()[3:6], "2"),
    "mlflow-3": mlflow_traces(traces()[3:6], "3"),
}


def pretty(documents):
    return "".join(json.dumps(each, indent=1) + "\n" for each in documents)


@settings(max_examples=60)
@given(st.sampled_from(list(PRETTY)), st.data())
def test_a_download_cut_anywhere_is_refused_with_its_last_line(name, data):
    text = pretty(PRETTY[name])
    cut = text[
        : data.draw(st.integers(1, len(text) - 2).filter(lambda at: "\n}\n" not in text[at - 3 : at + 1]))
    ]
    with pytest.raises(te.TraceevalError, match=f"traces.json, line {len(cut.rstrip().splitlines())}: "):
        stage(save(cut.encode()))


@settings(max_examples=150)
@given(st.sampled_from(list(PRETTY)), st.data())
def test_a_changed_byte_never_loses_a_span_silently_or_crashes(name, data):
    changed = bytearray(pretty(PRETTY[name]).encode())
    changed[data.draw(st.integers(0, len(changed) - 1))] = data.draw(st.integers(0, 255))
    try:
        assert len(full_rows(save(changed))) == 3 or stage("traces.json").notes
    except te.TraceevalError as error:
        assert "traces.json" in str(error)


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("sdk", {"start_time": "noon"}, "start_time"),
        ("sdk", {"start_time": None}, "no start time"),
        ("sdk", {"end_time": "9999-01-01T00:00:00Z"}, "after the year"),
        ("sdk", {"context": {"trace_id": "0xzz", "span_id": "0x1"}}, "traceId is neither"),
        ("sdk", {"children": PRETTY["sdk"][:1]}, "spans in a field"),
        ("mlflow-2", {"context": None}, "not valid trace data"),
        ("mlflow-3", {"start_time_unix_nano": -1}, "start_time_unix_nano"),
        ("mlflow-3", {"status": {"code": "FINE"}}, "status code is none of"),
    ],
)
def test_a_bad_span_is_refused_with_its_own_line(name, change, words):
    documents = json.loads(json.dumps(PRETTY[name]))
    bad = documents[1] if name == "sdk" else documents[0]["data"]["spans"][1]
    bad |= change | {"name": "the bad one"}
    text = pretty(documents)
    message = refusal(save(text.encode()))
    assert f"traces.json, line {text[: text.index('the bad one')].count(chr(10))}: " in message
    assert words in message


def test_a_bad_phoenix_file_is_refused_with_its_row():
    spans = [span("t", number) for number in range(1, 200)]
    whole = Path(phoenix(spans)).read_bytes()
    assert "not a whole, readable Parquet file" in refusal(save(whole[:-9], "spans.parquet"))
    assert "row 1: the Parquet file is cut short" in refusal(
        save(b"PAR1" + bytes(99) + whole[103:], "spans.parquet")
    )
    phoenix_frame(spans).drop(columns="parent_id").to_parquet("spans.parquet")
    assert "row 1: this is not valid trace data (Object missing required field `parent_id`)" in refusal(
        "spans.parquet"
    )
    spans[150].span_id = "nonsense"
    assert "spans.parquet, row 151: a span's spanId" in refusal(phoenix(spans))


OTHERS = [
    ("Zipkin", "`zipkin` receiver", [[{"traceId": "a", "id": "b", "localEndpoint": {}}]]),
    ("LangSmith", "LANGSMITH_OTEL_ENABLED", {"runs": [{"id": "a", "run_type": "llm", "dotted_order": "a"}]}),
    ("Datadog", "`datadog` receiver", {"data": [{"attributes": {"span_id": "1", "resource_name": "a"}}]}),
    (
        "Datadog",
        "`datadog` receiver",
        [[dict.fromkeys(["span_id", "resource", "service", "start", "duration"], 1)]],
    ),
    ("X-Ray", "`awsxray` receiver", {"Traces": [{"Segments": [{"Id": "a", "Document": "{}"}]}]}),
    ("Chrome", "instrument the app", {"traceEvents": []}),
    ("Chrome", "instrument the app", [{"ph": "X", "ts": 1, "pid": 1}]),
    ("Go SDK", "OTLP exporter", {"Name": "a", "SpanContext": {"TraceID": "a"}, "StartTime": "b"}),
    ("JavaScript SDK", "OTLP exporter", "{\n  traceId: 'a',\n  id: 'b',\n  duration: 1,\n  links: []\n}\n"),
    ("debug exporter", "`file` exporter", "Span #0\n  Trace ID : a\n  Kind : Server\n  Start time : b\n"),
    ("Agents SDK", "instrument the app", {"object": "trace.span", "trace_id": "a", "span_data": {}}),
    ("Phoenix's REST", "to_parquet", {"data": [{"context": {}, "span_kind": "LLM", "status_code": "OK"}]}),
    ("otel_traces", "FORMAT Parquet", {"TraceId": "a", "SpanId": "b", "SpanAttributes": {}}),
]


@pytest.mark.parametrize(("name", "remedy", "document"), OTHERS)
def test_another_known_format_is_refused_by_its_name_also_beside_otlp(name, remedy, document):
    otlp.write("in/good.jsonl", [span("t", 1)])
    save(document.encode() if isinstance(document, str) else lines(document), "in/other.json")
    message = refusal("in")
    assert "other.json, line 1: this is " in message
    assert name in message
    assert remedy in message


def test_another_tools_table_is_refused_by_its_name():
    phoenix_frame([span("t", 1)]).to_csv("spans.csv")
    assert "spans.csv: this is Phoenix's REST or CSV" in refusal("spans.csv")
    runs = {"trace_id": "a", "start_time": "2026-06-01", "end_time": ["2026-06-02", "2026-06-03"]}
    pd.DataFrame(runs | {"run_type": "llm", "dotted_order": "a"}).to_parquet("runs.parquet")
    assert "runs.parquet: this is a list of LangSmith runs" in refusal("runs.parquet")

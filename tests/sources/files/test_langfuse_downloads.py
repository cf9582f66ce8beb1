"""Langfuse's JSON gives what its tables give."""

import gzip
import json
import re
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import traceeval as te
from tests import layouts, otlp
from tests.otlp import span
from tests.sources.files.downloads import iso
from tests.sources.files.samples import lines, protobuf, request, save
from tests.sources.files.samples import span as otlp_span
from tests.sources.files.test_downloads import told
from tests.sources.samples import call, export, only_root, refusal, roots, week

UPDATED = "2026-06-10T00:00:00.000Z"


def observation(each, **changes):
    row = layouts.langfuse_row(each, 3)
    return {
        "id": each.span_id,
        "traceId": each.trace_id,
        "parentObservationId": each.parent_id or None,
        "startTime": iso(each.start_ns),
        "endTime": iso(each.end_ns),
        "updatedAt": UPDATED,
        "model": row["provided_model_name"],
        "usageDetails": row["usage_details"],
        "costDetails": row["cost_details"],
        "totalCost": row["total_cost"] or 0,
        "metadata": {key: json.loads(text) for key, text in row["metadata"].items()},
        **{name: row.get(name) for name in ("name", "type", "level", "input", "output")},
    } | changes


def traces(spans):
    """As the API gives each by its id."""
    found = {}
    for each in spans:
        first = {"id": each.trace_id, "timestamp": iso(each.start_ns), "name": each.name, "observations": []}
        found.setdefault(each.trace_id, first)["observations"].append(observation(each))
    return list(found.values())


def web_app(spans):
    whole = traces(spans)
    for each in (each for trace in whole for each in trace["observations"]):
        each["metadata"] = json.dumps(each["metadata"])
    for number, trace in enumerate(whole):
        document = {"trace": trace, "observations": trace["observations"]}
        save(json.dumps(document, indent=2).encode(), f"in/trace-{number}.json")
    return "in"


def web_app_4(spans):
    return save(lines({"observations": [observation(each, traceName="") for each in spans], "scores": []}))


def python_sdk(spans):
    def snake(members):
        return {re.sub("[A-Z]", r"_\g<0>", name).lower(): value for name, value in members.items()}

    return save(
        lines([each | {"observations": list(map(snake, each["observations"]))} for each in traces(spans)])
    )


def pages(spans):
    listed = [each | {"observations": [own["id"] for own in each["observations"]]} for each in traces(spans)]
    save(lines({"data": listed, "meta": {"page": 1, "totalPages": 1}}), "in/traces.json")
    for page in (1, 2):
        data = list(map(observation, spans[page - 1 :: 2]))
        save(
            gzip.compress(lines({"data": data, "meta": {"page": page, "totalPages": 2}})),
            f"in/{page}.json.gz",
        )
    return "in"


def api(spans):
    return save(lines(*traces(spans)))


def notes(source):
    with te.connect(source).open() as layout:
        return layout.notes


@pytest.mark.parametrize("write", [api, web_app, web_app_4, python_sdk, pages])
def test_the_same_roots_and_content_as_from_otlp(write):
    source = write(week())
    assert told(source) == told(otlp.write("expected.jsonl", week()))
    assert notes(source) == []


def test_the_same_export_as_from_the_tables_and_no_content_in_the_cache(server):
    layouts.write_langfuse(server, week(), 3)
    records = export(api(week()), "ours")[1]
    assert len(records) == 4
    assert records == export(server.url(), "expected")[1]
    assert not list(Path(".traceeval/files").glob("*.parquet"))


def test_a_changed_file_is_seen_though_its_times_are_the_same():
    for tokens in (5, 6):
        assert only_root(api([span("t", 1, None, call(tokens))]))["input_tokens"] == tokens


REAL = {
    "exports/langfuse-download.json": (5, 5009, 1115, 101, Decimal("0.00240375")),
    # The trace itself is its root. Langfuse had no price, so the cost is the catalogue's.
    "exports/langfuse-api.json": (31 + 1, 18_312, 5848, 798, Decimal("0.0032704")),
    "other/langfuse-langgraph.json": (9, 2610, 168, 66, Decimal("0.000234")),
}


@pytest.mark.parametrize("name", REAL)
def test_real_downloads_have_langfuses_own_totals(shared, name):
    (root,) = told(shared / "data" / name).values()
    names = ("span_count", "end_to_end_latency_ms", "input_tokens", "output_tokens", "total_cost_usd")
    assert tuple(root[name] for name in names) == REAL[name]


def test_scores_the_traces_own_input_and_the_fuller_of_two_copies():
    (trace,) = traces([span("t", 1)])
    score = {"timestamp": UPDATED, "source": "API", "dataType": "NUMERIC", "traceId": trace["id"]}
    scores = [score | {"id": name, "name": name, "value": value} for name, value in (("a", 0.5), ("b", 1))]
    scores += [scores[0] | {"id": "of a session", "traceId": None}, "an id", score | {"id": "c", "name": "c"}]
    fuller = trace["observations"][0] | {"output": {"cost": 0.1}}
    whole = {"trace": trace | {"input": '"Hi"', "scores": scores}, "observations": [fuller]}
    path = save(lines(whole, trace["observations"]))
    (root,) = told(path).values()
    assert (root["quality_signal"], root["input"], root["output"]) == ("a=0.5, b=1", "Hi", '{"cost":0.1}')
    assert only_root(f"{path}?score=a")["quality_signal"] == "0.5"
    assert notes(path) == [
        "Langfuse scores left out because they belong to no trace: 1.",
        "Langfuse scores left out because only their ids are in the files: 1.",
        "Langfuse scores left out because they have no value: 1.",
    ]
    assert "?score= has no meaning" in refusal(f"{otlp.write('t.jsonl', [span('t', 1)])}?score=a")


def test_steps_with_no_root_have_a_latency_only_where_langfuse_states_one():
    (trace,) = traces([span("t", 2, 1, ms=100), span("t", 3, 1, at=200, ms=300)])
    assert only_root(save(lines(trace)))["end_to_end_latency_ms"] is None
    trace["latency"] = 0.5
    for document in (trace, {"trace": trace, "observations": trace["observations"]}):
        assert only_root(save(lines(document)))["end_to_end_latency_ms"] == 500


def test_usage_and_cost_as_older_releases_give_them():
    old = observation(span("t", 1, None, call(5)), usage={"input": 7, "output": 2, "unit": "TOKENS"})
    del old["usageDetails"], old["costDetails"]
    root = only_root(save(lines(old | {"calculatedTotalCost": 0.25})))
    assert (root["input_tokens"], root["output_tokens"], root["total_cost_usd"]) == (7, 2, Decimal("0.25"))


def test_missing_pages_are_refused_or_noted():
    pages(week())
    Path("in/2.json.gz").unlink()
    assert "name observations that are not in the files" in refusal("in")
    assert "last page" in notes("in/1.json.gz")[0]


def test_other_files_beside_langfuses_are_named_or_refused():
    web_app(week())
    save(b'{"name": "package"}', "in/package.json")
    assert notes("in") == ["Files left out (no spans): 1 (in/package.json)."]
    for other in (lines(request(otlp_span())), protobuf(request(otlp_span()))):
        save(other, "in/z.json")
        assert re.search(r"z.json(, line 1)?: these spans are not Langfuse's", refusal("in"))


GOOD = observation(span("t", 1, None, call(5)))


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        (lines(GOOD | {"startTime": "noon"}), "starttime"),
        (lines(GOOD | {"endTime": "9999-01-01T00:00:00Z"}), "after the year 2190"),
        (lines(GOOD | {"usageDetails": {"input": 10**30}}), "too large"),
        (lines(GOOD | {"costDetails": {"total": "NaN"}}), "no number"),
        (lines({"level": "info"}), "not trace data"),
        (lines(GOOD)[:-9], "cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_record_is_refused_with_its_line(bad, words):
    message = refusal(save(lines(GOOD) * 300 + bad))
    assert "traces.json, line 301: " in message
    assert words in message


@settings(max_examples=40)
@given(st.data())
def test_a_changed_byte_never_loses_an_observation_silently_or_crashes(data):
    changed = bytearray(lines(*traces([span("t", 1), span("t", 2, 1, call(5))])))
    changed[data.draw(st.integers(0, len(changed) - 1))] = data.draw(st.sampled_from(b'x0"{,\xff'))
    try:
        assert sum(root["span_count"] for root in roots(save(changed)).values()) >= 2 or notes("traces.json")
    except te.TraceevalError as error:
        assert "traces.json" in str(error)

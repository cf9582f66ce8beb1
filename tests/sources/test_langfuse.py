import json
from decimal import Decimal
from pathlib import Path

import pytest

import traceeval as te
from tests import layouts
from tests.layouts import langfuse_row, langfuse_trace, time_text
from tests.otlp import DAY, NOON, hex_id, span
from tests.sources.samples import call, contents, export, only_root, refusal, root, roots

LATER = "2026-06-11T00:00:00Z"
SPANS = {3: "observations", 4: "events_full"}
both = pytest.mark.parametrize("version", [3, 4])


@pytest.fixture
def langfuse(server):
    layouts.create_langfuse(server)
    return server


def add_traces(server, version, metadata_by_trace, **columns):
    """Trace rows, or the synthetic spans that stand for them."""
    for name, metadata in metadata_by_trace.items():
        top = span(name, 0, name="trace", ms=0, at=-500, resource={})
        if version == 3:
            server.insert("traces", [langfuse_trace(top, metadata=metadata, **columns)])
        else:
            flat = {"metadata_names": list(metadata), "metadata_values": list(metadata.values())}
            server.insert(
                "events_full", [langfuse_row(top, 4, span_id=f"t-{top.trace_id}", **flat, **columns)]
            )


def under_trace(each, version, **changes):
    if version == 4 and not each.parent_id:
        changes["parent_span_id"] = f"t-{each.trace_id}"
    return langfuse_row(each, version, **changes)


@both
def test_the_root_of_a_trace_with_one_several_or_no_top_observations(langfuse, version):
    names = ("one", "several", "none", "event", "running", "days long")
    metadata = {"app.scenario": "rag", "app": '{"synthetic": true}'}
    add_traces(
        langfuse, version, dict.fromkeys(names, metadata), input="asked " * 100, output="told", release="7"
    )
    rows = [
        under_trace(span("one", 1, None, {"app.synthetic": False}, name="handle", ms=1509), version),
        under_trace(span("one", 2, 1, call(10), ms=4000), version),
        under_trace(span("several", 3, None, call(10), ms=200, status="error"), version),
        under_trace(span("several", 4, None, call(20), at=300, ms=700), version),
        under_trace(span("several", 7, at=400), version, type="EVENT", end_time=None),
        under_trace(span("days long", 8), version),
        under_trace(span("days long", 9, None, call(5), origin=NOON + 2 * DAY), version),
        under_trace(span("event", 5), version, type="EVENT", end_time=None),
        under_trace(span("running", 6), version, end_time=None),
    ]
    langfuse.insert(SPANS[version], rows)
    found = roots(langfuse.url())
    shown = ("root_name", "end_to_end_latency_ms", "span_count", "input_tokens", "outcome")
    assert {name: tuple(found[hex_id(name)][column] for column in shown) for name in names} == {
        "one": ("handle", 1509, 2, 10, "success"),
        "several": ("trace", 1000, 4, 30, "success"),
        "days long": ("trace", 172_801_000, 3, 5, "success"),
        "none": ("trace", None, 1, None, None),
        "event": ("span", None, 1, None, None),
        "running": ("span", None, 1, None, None),
    }
    inherited = ("scenario", "synthetic_traffic", "app_version", "root_input_available")
    assert {tuple(row[name] for name in inherited) for row in found.values()} == {("rag", True, "7", True)}
    for spans in contents(langfuse.url()).values():
        (top,) = (each for each in spans if not each.parent_id)
        assert top.attributes["langfuse.trace.input"] == "asked " * 100
        assert "pk-lf-key" not in repr(spans)


@both
def test_the_newest_version_counts_wherever_an_update_moved_it(langfuse, version):
    def row(*arguments, changes=None, **fields):
        return langfuse_row(span(*arguments, **fields), version, **(changes or {}))

    newer, gone = {"event_ts": LATER}, {"event_ts": LATER, "is_deleted": 1}
    langfuse.insert(
        SPANS[version],
        [
            row("moved", 1),
            row("moved", 1, origin=NOON + 40 * DAY, changes=newer),
            row("retyped", 2),
            row("retyped", 3, 2),
            row("retyped", 3, 2, call(10, gen_ai__usage__cost=0.5), changes=newer),
            row("retyped", 4, 2, call(99)),
            row("retyped", 4, 2, origin=NOON - 40 * DAY, changes=gone),
            row("deleted", 5),
            row("deleted", 5, changes={"is_deleted": 1}),
            row("trace deleted", 6),
            row(
                "unpriced",
                7,
                None,
                call(10, gen_ai__request__model="ours"),
                changes={"metadata_names": ["app.scenario"] * 2, "metadata_values": ["a", "b"]},
            ),
        ],
    )
    add_traces(langfuse, version, {"trace deleted": {}}, **gone)
    found = roots(langfuse.url(), "2026-06-01", "2026-06-02")
    assert found.keys() == {hex_id("retyped"), hex_id("unpriced")}
    retyped, unpriced = found[hex_id("retyped")], found[hex_id("unpriced")]
    assert (retyped["span_count"], retyped["input_tokens"], retyped["total_cost_usd"]) == (
        2,
        10,
        Decimal("0.5"),
    )
    assert (unpriced["total_cost_usd"], unpriced["scenario"]) == (None, "b" if version == 4 else "span")


def test_a_long_run_with_a_large_prompt_fits_a_memory_limit(langfuse):
    spans = [span(1, 1, None, {"input.value": "x" * 10**7}), *(span(1, n, 1) for n in range(2, 1001))]
    langfuse.insert("events_full", [langfuse_row(each, 4) for each in spans])
    (found,) = contents(langfuse.url(langfuse.account(max_memory_usage=2**31))).values()
    assert len(found) == 1000


def test_projects_are_never_mixed(langfuse):
    rows = [
        langfuse_row(span(1, 1, ms=ms), 3, project_id=project) for project, ms in (("it's", 5), ("shop", 9))
    ]
    langfuse.insert("observations", rows)
    assert "several projects. Add ?project= to the source with one of: it's, shop." in refusal(langfuse.url())
    assert "no project 'shpo'" in refusal(langfuse.url(project="shpo"))
    assert only_root(langfuse.url(project="it's"))["end_to_end_latency_ms"] == 5


def test_an_upgraded_server_has_each_trace_once_whichever_table_is_named(langfuse):
    assert "have no traces" in refusal(langfuse.url())
    old, dual, new = (span(name, 1, None, call(10)) for name in ("old", "dual", "new"))
    langfuse.insert("observations", [langfuse_row(each, 3) for each in (old, dual)])
    langfuse.insert("traces", [langfuse_trace(each) for each in (old, dual)])
    outside = {"is_app_root": True, "parent_span_id": "caller"}
    langfuse.insert("events_full", [langfuse_row(dual, 4), langfuse_row(new, 4, **outside)])
    langfuse.run(f"CREATE TABLE {langfuse.table('events_core')} AS {langfuse.table('events_full')}")
    found = roots(langfuse.url(table="events_core"))
    assert [(row["completed"], row["span_count"], row["input_tokens"]) for row in found.values()] == [
        (True, 1, 10)
    ] * 3


def test_scores_are_the_quality_signal_and_a_late_one_is_seen(langfuse):
    def score(id, name, value, **more):
        when = {"timestamp": time_text(NOON + 90 * DAY + id * 10**9), "event_ts": "2026-06-10T00:00:00Z"}
        named = {"id": str(id), "name": name, "value": value, "data_type": "NUMERIC"}
        return {"project_id": "shop", "trace_id": hex_id(1)} | when | named | more

    langfuse.insert("events_full", [langfuse_row(span(1, 1), 4)])
    assert only_root(langfuse.url())["quality_signal"] is None
    langfuse.insert(
        "scores",
        [
            score(1, "helpful", 0.1),
            score(2, "helpful", 0.2),
            score(2, "helpful", 0.25, event_ts=LATER),
            score(3, "helpful", 0.3),
            score(3, "helpful", 0.3, event_ts=LATER, is_deleted=1),
            score(4, "helpful", 0.4, observation_id="x"),
            score(5, "helpful", 0.5, project_id="other"),
            score(6, "feedback", 0, data_type="CATEGORICAL", string_value="thumbs_down"),
            score(7, "output", 0, data_type="CORRECTION", string_value="free text"),
        ],
    )
    assert only_root(langfuse.url())["quality_signal"] == "feedback=thumbs_down, helpful=0.25"
    assert only_root(langfuse.url(score="helpful"))["quality_signal"] == "0.25"
    assert "feedback, helpful" in refusal(langfuse.url(score="helpfull"))


def test_a_teams_mapping_reads_langfuses_columns(langfuse):
    Path("traceeval.yml").write_text(
        "attributes: {scenario: langfuse.trace.name, secondary_scenarios: langfuse.trace.tags}\n"
        "labels: {tier: tier}"
    )
    add_traces(langfuse, 3, {1: {"tier": "gold"}}, tags=["b", "a"], timestamp=time_text(NOON - 30 * DAY))
    langfuse.insert("observations", [langfuse_row(span(1, 1), 3)])
    (row,) = roots(langfuse.url(), "2026-06-01", "2026-06-02").values()
    assert (row["scenario"], row["secondary_scenarios"], row["tier"]) == ("trace", ["a", "b"], "gold")


def test_real_rows(langfuse, shared):
    real = json.loads((shared / "data/other/langfuse-langgraph.json").read_text())

    def stored(row):
        snake = {"".join(f"_{c.lower()}" if c.isupper() else c for c in key): to for key, to in row.items()}
        metadata = {
            key: to if isinstance(to, str) else json.dumps(to)
            for key, to in json.loads(row["metadata"]).items()
        }
        return snake | {
            "metadata": metadata,
            "provided_model_name": row.get("model"),
            "event_ts": row["updatedAt"],
        }

    langfuse.insert("traces", [stored(real["trace"] | {"observations": None, "scores": None})])
    langfuse.insert("observations", map(stored, real["observations"]))
    langfuse.insert("scores", map(stored, real["trace"]["scores"]))
    row = only_root(langfuse.url())
    assert (row["root_name"], row["end_to_end_latency_ms"], row["span_count"]) == ("LangGraph", 2610, 9)
    assert (row["model_calls"], row["input_tokens"], row["output_tokens"]) == (2, 168, 66)
    assert (row["total_cost_usd"], row["cost_state"]) == (Decimal("0.000234"), "estimated")
    assert row["quality_signal"] == "hallucination=0.1, toxicity=0"


@both
def test_langfuses_own_judges_and_experiments_are_not_traffic(langfuse, version):
    environments = ["staging", "langfuse-llm-as-a-judge", "langfuse-prompt-experiment", "sdk-experiment"]
    rows = [
        langfuse_row(span(n, 1, None, root(n)), version, environment=name)
        for n, name in enumerate(environments, 1)
    ]
    langfuse.insert(SPANS[version], rows)
    contract = te.connect(langfuse.url()).snapshot().derive("all", latency=1)
    assert contract.where["environment_in"] == ["staging"]
    assert export(langfuse.url(), "out")[1].keys() == {hex_id(1)}

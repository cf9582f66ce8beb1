"""An export is rebuilt from its own folder, and stops when it differs from what its contract gave before."""

import shutil
from pathlib import Path

import pytest

import traceeval as te
from tests import otlp
from tests.exports.traces import all_text, contract, request
from tests.otlp import DAY, NOON
from traceeval.errors import CheckFailed
from traceeval.masking import publish_policy
from traceeval.workspace.folder import record_manifest


def traffic(days, each=4):
    return [
        span
        for day in days
        for n in range(each)
        for span in request(f"{day}-{n}", ms=1000 * (n + 1), origin=NOON + day * DAY)
    ]


@pytest.fixture(scope="module")
def sources(home):
    made = {
        "right": traffic([0, 1]),
        "shrunken": traffic([1]),
        "grown": traffic([0, 1], 5),
        "expired": traffic([40]),
    }
    return {name: otlp.write(home / f"{name}.jsonl", spans) for name, spans in made.items()}


@pytest.fixture
def derived(sources):
    week = te.connect(sources["right"]).snapshot("2026-06-01", "2026-06-08", pricing="none")
    return week.derive("slow", latency=3000).save()


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("shrunken", ["selects 2 traces, but its evidence says 4", "2 fewer", "no trace on 2026-06-01"]),
        ("grown", ["2 more", "arrived late"]),
        ("expired", ["selects no trace", "has expired", "traceeval retire"]),
    ],
)
def test_a_source_that_disagrees_with_the_evidence_stops_it(derived, sources, cli, source, said):
    code, _, err = cli("export", derived, "--source", sources[source])
    assert code == 1 and all(text in err for text in said), err
    assert te.export(derived, sources["right"]).manifest["trace_count"] == 4


def test_an_accepted_difference_is_recorded_and_then_holds(derived, sources, cli):
    assert cli("export", derived, "--source", sources["shrunken"], "--accept-difference")[0] == 0
    made = te.Export("exports/slow-v1")
    assert "evidence says 4" in made.manifest["accepted_difference"][0]
    assert "A difference was accepted" in repr(te.verify(made, sources["shrunken"]))
    assert cli("reproduce", "--source", sources["shrunken"], "--record", "--accept-difference")[0] == 0
    assert te.export(derived, sources["shrunken"], "again").manifest == made.manifest
    with pytest.raises(CheckFailed, match=r"recorded manifest: trace_count was 2 and is 4 \(2 more\)"):
        te.export(derived, sources["right"], "right")


def test_a_rule_that_was_edited_since_is_no_difference(derived, sources):
    record_manifest(derived.parent, te.export(derived, sources["right"]).path)
    saved = te.load_contract(derived)
    narrower = saved.changed(where=saved.where | {"latency_ms_lt": 4000})
    assert te.export(narrower, sources["right"], "narrower").manifest["trace_count"] == 2


SETTINGS = """
source: ../secret-place/spans.jsonl
span_margin: 2h
attributes: {scenario: flow, input: asked}
outcomes: {ok: success}
labels: {plan: app.plan}
samplers: [{version: none, effective_from: 2026-01-01}]
"""


@pytest.mark.parametrize(
    ("pattern", "is_copied"), [(r"\bORD-\d{4}\b", True), (r"(?i)\b(ORD-1234|falcon)\b", False)]
)
def test_it_is_rebuilt_elsewhere_from_its_folder(workspace, monkeypatch, pattern, is_copied):
    said = {"flow": "returns", "asked": "Where is ORD-1234?", "app.plan": "pro", "input.value": None}
    spans = otlp.write(workspace / "secret-place/spans.jsonl", [*request("a", said), *request("b")])
    (workspace / "team").mkdir()
    monkeypatch.chdir(workspace / "team")
    Path("traceeval.yml").write_text(SETTINGS)
    Path("ours.yml").write_text(f"patterns: {{ORDER: '{pattern}'}}\n")
    policy = publish_policy("ours.yml").stem
    rules = {"scenario": "returns", "plan": "pro"}
    made = te.export(contract(labels=["plan"], where=rules, payload_policy_version=policy).save())
    assert not any(text in all_text(made.path) for text in ("secret-place", "ORD-1234", "falcon"))
    assert any("no copy" in note for note in made.notes) != is_copied

    shutil.copytree(made.path, workspace / "elsewhere/copy")
    monkeypatch.chdir(workspace / "elsewhere")
    Path("traceeval.yml").write_text("attributes: {scenario: other}\n")
    more = {} if is_copied else {"contracts": workspace / "team/contracts"}
    assert te.verify("copy", spans, **more).notes == []
    assert te.export("copy", spans, "one", **more).manifest == made.manifest
    assert te.export("copy/contract.yml", spans, "two", **more).manifest == made.manifest
    assert te.refill("copy", spans, "three", **more).manifest == made.manifest

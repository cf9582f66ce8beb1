"""The five guarantees of a reproducible export, and what must not change a manifest."""

import hashlib
import json
import os
import random
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest

import traceeval as te
from tests import otlp
from tests.exports import traces
from tests.exports.traces import call, record, request
from tests.otlp import hex_id, span
from tests.rollup import trees

SLOW_AND_COSTLY = """
selection_id: slow-v3
source_window: {started_at_gte: "2026-06-01T00:00:00Z", started_at_lt: "2026-06-08T00:00:00Z"}
where: {scenario: support_rag, completed: true, environment: production, latency_ms_gte: 8000,
        total_cost_usd_gte: 0.02, outcome_in: [success, terminal_error]}
exclude: [synthetic_traffic, deleted_user_data, missing_root_input]
pricing_version: provider-rates-2026-06-01
"""
SELECTED = sorted(map(hex_id, ["success", "retry", "error", "no_payload", "twin_a", "twin_b"]))


def six_kinds():
    return [
        *request("success"),
        *request("retry", cost=0.011),
        call("retry", 3, 0.012, at=4000),
        call("retry", 4, 0.012, at=4001, billing_id="retry-3"),  # a wrapper that repeats the second attempt
        *request("error", {"app.outcome": "terminal_error"}),
        *request("cancelled", {"app.outcome": "cancelled"}),
        *request("no_payload", {"output.value": None}),
        *request("twin_a", cost=0.015),
        call("twin_a", 3, 0.015),
        *request("twin_b"),
        # Each of these would pass if one guarantee did not hold.
        span("rootless", 2, 1, {"billing.call_id": "x", "cost.amount": 1, "input.value": "?"}, ms=9000),
        *request("doubled", cost=0.015),
        call("doubled", 3, 0.015, billing_id="doubled-2"),
        *request("unknown", cost=None),
    ]


@pytest.fixture(params=["ours", "the article's"])
def contract_file(request, workspace):
    text = SLOW_AND_COSTLY
    if request.param != "ours":
        article = (request.getfixturevalue("shared") / "background/reproducible-exports.en.txt").read_text()
        text = article[article.index("selection_id: eval") : article.index("This file does two things")]
    (workspace / "contract.yml").write_text(text)
    return workspace / "contract.yml"


@pytest.fixture(scope="module")
def six(tmp_path_factory):
    return otlp.write(tmp_path_factory.mktemp("six") / "six.jsonl", six_kinds())


def test_the_five_guarantees(contract_file, six):
    export = te.export(contract_file, six, "first")
    registry = export.registry().set_index("trace_id")

    assert list(registry.index) == SELECTED
    assert registry.completed.all()

    assert registry.total_cost_usd[hex_id("retry")] == Decimal("0.023")
    assert registry.total_cost_usd[hex_id("twin_a")] == Decimal("0.03")
    assert len(record(export, "retry")["calls"]) == 2

    cheap = te.load_contract(contract_file).changed(where={"total_cost_usd_lt": 0.02})
    assert list(te.export(cheap, six, "cheap").registry().trace_id) == [hex_id("doubled")]

    assert list(export.records().trace_id) == SELECTED
    assert record(export, "no_payload")["payload_state"] == "missing_or_redacted"
    assert export.manifest["payload_reasons"] == {"missing_output": 1}

    te.export(contract_file, six, "second")
    assert Path("first/manifest.json").read_bytes() == Path("second/manifest.json").read_bytes()
    listed = "".join(f"{trace_id}\n" for trace_id in SELECTED)
    assert export.manifest["trace_id_sha256"] == hashlib.sha256(listed.encode()).hexdigest()
    assert export.manifest["trace_count"] == export.manifest["unique_trace_count"] == 6
    assert Path("first/contract.yml").read_bytes() == contract_file.read_bytes()


def test_order_repeats_files_and_time_zone_leave_the_manifest_alone(workspace):
    rng = random.Random(3)
    spans = [*trees.traces(3, 60), *traces.varied()]
    # Two copies of one span that say different things.
    spans += [*request("edited"), *request("edited", {"output.value": "Another answer"})]
    sampling = {"seed": 0, "strata": ["outcome", "day"], "per_stratum": 40}
    window = {"started_at_gte": "2026-05-30", "started_at_lt": "2026-06-08"}
    Path("contract.yml").write_text(traces.contract(sampling=sampling, source_window=window).to_yaml())
    first = te.export("contract.yml", otlp.write("plain/spans.jsonl", spans), "first")

    mixed = [*spans[::-1], *rng.sample(spans, len(spans) // 3)]
    rng.shuffle(mixed)
    for number in range(4):
        otlp.write(f"mixed/{number}.jsonl", mixed[number::4], per_line=7)
    elsewhere = {"TZ": "Pacific/Kiritimati", "PYTHONHASHSEED": "5", "LC_ALL": "C", "TRACEEVAL_CACHE": "other"}
    command = [
        sys.executable,
        "-m",
        "traceeval",
        "export",
        "contract.yml",
        "--source",
        "mixed",
        "--out",
        "second",
    ]
    subprocess.run(command, env=os.environ | elsewhere, check=True, capture_output=True)

    text = Path("second/manifest.json").read_text()
    assert text == Path("first/manifest.json").read_text()
    assert first.manifest["record_count"] > 40
    assert str(workspace) not in text


def test_real_traces_export_and_verify(shared, cli):
    folder = shared / "data/traces"
    window = {"started_at_gte": "2018-01-01", "started_at_lt": "2027-01-01"}
    Path("real.yml").write_text(traces.contract(source_window=window).to_yaml())
    assert cli("export", "real.yml", "--source", folder)[:2] == (0, "exports/eval-v1\n")
    assert cli("verify", "exports/eval-v1", "--source", folder)[0] == 0

    records = list(te.Export("exports/eval-v1").stream())
    expected = json.loads((shared / "data/expected-roots.json").read_text())
    assert {each["trace_id"] for each in records} == {
        root["trace_id"] for roots in expected.values() for root in roots
    }
    assert all((each["input"] is not None) == each["root_input_available"] for each in records)
    assert {each["payload_reason"] for each in records} == {None, "missing_input"}
    assert sum(bool(each["input_messages"]) for each in records) > 20


def test_an_export_from_the_first_release_still_opens():
    golden = Path(__file__).with_name("golden")
    export = te.Export(golden)
    assert te.verify(golden).failures == []
    assert export.contract.filter_sha256 == "fa59bfa8048c35332dd6f5a8e59f84983f848a1d0449fb7a921eb0a418f9e3a3"
    assert (
        export.manifest["records_sha256"]
        == "ca4ad4e1ef8900cf7a208ced7863436913963c88bfcb9e5ee56f7de7026a8129"
    )
    assert (len(export.registry()), len(export.records())) == (6, 5)

"""What records hold: reasons, masking, scenario specs and samples."""

import hashlib
import json
import shutil
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import traceeval as te
from tests import otlp
from tests.exports import traces
from tests.exports.traces import EMAIL, all_text, contract, leaks, record
from tests.otlp import hex_id
from traceeval.contracts.sampling import Sampling
from traceeval.errors import CheckFailed, TraceevalError
from traceeval.masking import MaskingError, Scope


@pytest.mark.parametrize(
    ("name", "reason"),
    {
        "personal": None,
        "failed": None,
        "cancelled": None,
        "surrogate": None,
        "no_input": "missing_input",
        "no_output": "missing_output",
        "redacted": "redacted_at_source",
        "emptied": "redacted_at_source",
        "cut": "truncated_at_source",
        "image": "attachment_withheld",
    }.items(),
)
def test_payload_reasons(whole, name, reason):
    found = record(whole, name)
    assert found["payload_reason"] == reason
    assert found["payload_state"] == ("missing_or_redacted" if reason else "complete")


def test_deleted_and_ineligible_traces_are_nowhere(whole):
    text = all_text(whole.path)
    assert hex_id("personal") in text
    assert hex_id("deleted") not in text and hex_id("ineligible") not in text


def test_nothing_planted_survives_on_disk_or_on_screen(whole, home):
    shown = [repr(whole), whole._repr_html_(), repr(whole.incomplete), repr(whole.strata), repr(whole.funnel)]
    assert leaks(all_text(whole.path) + "".join(shown)) == []
    assert "iVBORw0KGgo" not in all_text(whole.path)
    assert "Question" not in "".join(shown) + all_text(home / "cache")
    assert whole.manifest["masked"].keys() >= {"EMAIL", "CARD", "PERSON", "ATTACHMENT"}


def test_a_masked_record_stays_usable(whole):
    found = record(whole, "personal")
    asked = json.loads(found["input"])
    placeholder = json.loads(found["tool_calls"][0]["arguments"])["email"]
    assert json.loads(asked["body"]) == {"card": "<CARD_1>"}
    assert all(
        placeholder in text
        for text in (asked["question"], found["output"], found["retrieved_context"][0]["content"])
    )
    assert placeholder not in found["request_id"]  # which holds another address
    assert record(whole, "failed")["error_message"] == "No user <EMAIL_1>"


def test_amounts_are_exact_in_both_files(whole):
    amount = Decimal("12345.123456789012")
    text = (whole.path / "data/records.jsonl").read_text()
    in_lines = [json.loads(line, parse_float=Decimal) for line in text.splitlines()]
    for found in (
        record(whole, "chat"),
        next(each for each in in_lines if each["trace_id"] == hex_id("chat")),
    ):
        assert found["total_cost_usd"] == found["calls"][0]["cost_usd"] == amount
    assert whole.manifest["records_sha256"] == hashlib.sha256(text.encode()).hexdigest()


def test_masked_labels_stay_different_in_strata_and_quotas(source):
    sampled = contract(
        labels=["customer_name"],
        sampling={"seed": 1, "strata": ["scenario", "customer_name"], "per_stratum": 1},
    )
    export = te.export(sampled, source, "out")
    registry = export.registry()
    assert len(export.manifest["quotas"]) == registry.stratum.nunique() == 4
    assert all(row.stratum.endswith(f"scenario={row.scenario}") for row in registry.itertuples())
    explained = te.explain(sampled, hex_id("mail_one"), source)
    compared = te.diff(export, contract(), source)
    assert leaks(all_text(export.path) + explained.to_pandas().to_csv() + compared.to_pandas().to_csv()) == []
    assert te.verify(export).ok


def test_a_contract_that_names_a_person_is_pointed_out(source):
    export = te.export(contract(where={"scenario": f"for {EMAIL}"}), source, "out")
    assert "Leave that file out" in repr(export)
    Path("out/contract.yml").unlink()
    assert leaks(all_text(export.path)) == []


@pytest.mark.parametrize("error", [MaskingError("too deep"), IndexError(EMAIL)])
def test_a_row_stays_when_masking_fails(source, whole, monkeypatch, error):
    mask_value = Scope.mask_value

    def failing(scope, value):
        if "Margaret" in str(value):
            raise error
        return mask_value(scope, value)

    monkeypatch.setattr(Scope, "mask_value", failing)
    export = te.export(contract(), source, "out")
    found = record(export, "personal")
    assert (found["payload_reason"], found["input"], found["tool_calls"]) == ("masking_failed", None, [])
    assert export.manifest["record_count"] == whole.manifest["record_count"]
    assert export.manifest["payload_reasons"]["masking_failed"] == 1


def test_a_teams_policy_reaches_content_and_labels(source):
    Path("team/redaction").mkdir(parents=True)
    Path("team/redaction/team-v1.yml").write_text(
        "patterns: {TICKET: 'req-[a-z_]+'}\ndrop_fields: [output, tool_calls]\n"
    )
    with pytest.raises(TraceevalError, match="masking policy team-v1"):
        te.export(contract(payload_policy_version="team-v1"), source, "out")
    export = te.export(contract(payload_policy_version="team-v1"), source, "out", contracts="team")
    found = record(export, "personal")
    assert (found["output"], found["tool_calls"], found["payload_reason"]) == (
        "<DROPPED>",
        [],
        "dropped_by_policy",
    )
    assert export.registry().request_id.str.startswith("<").all()
    assert te.verify(export, source, contracts="team").ok


def test_a_scenario_spec_shapes_records_and_becomes_the_card(source):
    spec = {
        "expected_result": "An answer [from](http://x) the context",
        "evaluation": "Compare with the documents.",
        "expected_failures": ["invented fact"],
        "required_fields": ["input.question", "tool_calls"],
        "keep_tool_calls": ["crm"],
        "keep_retrieved_context": False,
    }
    export = te.export(contract(scenarios={"support_rag": spec, "suport": {}}), source, "out")
    found = record(export, "personal")
    assert ([call["tool"] for call in found["tool_calls"]], found["retrieved_context"]) == (["crm"], [])
    assert (found["payload_reason"], found["expected_result"]) == (None, spec["expected_result"])
    assert record(export, "chat")["payload_reason"] == "missing_required_field"
    assert record(export, "mail_one")["payload_reason"] is None
    card = Path("out/README.md").read_text()
    assert all(
        text in card
        for text in ("Compare with the documents.", "invented fact", r"\[from\]", "missing_required_field")
    )
    assert "scenario suport" in repr(export)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"required_fields": ["question"]}, "write `input.question`"),
        ({"required_fields": "tool_calls", "keep_tool_calls": False}, "drops it"),
    ],
)
def test_a_spec_that_no_record_can_meet_is_refused(spec, message):
    with pytest.raises(TraceevalError, match=message):
        contract(scenarios={"support_rag": spec})


def test_a_specs_defaults_and_spellings_leave_the_hash_alone():
    def digest(**spec):
        return contract(scenarios={"support_rag": spec}).filter_sha256

    assert digest() == digest(required_fields=[], expected_failures=None, keep_tool_calls="yes")
    assert digest() != digest(keep_tool_calls=False) == digest(keep_tool_calls="no")
    assert contract(scenarios={"a": {"required_fields": []}}).meaning()["scenarios"] == {"a": {}}


def test_require_complete_fails_rather_than_shrinks(source):
    with pytest.raises(CheckFailed, match="missing_output"):
        te.export(contract(require_complete=True), source, "exports/out")
    assert list(Path("exports").iterdir()) == []
    assert (
        te.export(contract(require_complete=True, where={"outcome": "cancelled"}), source, "out").manifest[
            "record_count"
        ]
        == 1
    )


def test_an_empty_selection_shows_the_funnel_and_writes_nothing(source):
    with pytest.raises(TraceevalError, match=r"(?s)`latency_ms_gte` leaves none.*remaining"):
        te.export(contract(where={"latency_ms_gte": 10**6}), source)
    assert list(Path().iterdir()) == []


def test_a_sample_takes_the_lowest_hashes_and_weighs_them(source):
    def sample(quota):
        sampling = {"seed": 0, "strata": ["outcome"], "per_stratum": quota}
        return te.export(contract(sampling=sampling), source, f"sample{quota}")

    small, large = sample(3), sample(7)
    registry, records = small.registry(), small.records()
    for stratum, rows in registry.groupby("stratum"):
        drawn = sorted(rows.trace_id, key=lambda id: hashlib.sha256(f"0:{id}".encode()).hexdigest())[:3]
        assert set(records.trace_id[records.stratum == stratum]) == set(drawn)
        assert records.weight[records.stratum == stratum].sum() == pytest.approx(len(rows))
    assert set(records.trace_id) < set(large.records().trace_id)

    manifest = small.manifest
    listed = "".join(f"{trace_id}\n" for trace_id in sorted(records.trace_id))
    assert manifest["sample_trace_id_sha256"] == hashlib.sha256(listed.encode()).hexdigest()
    assert (manifest["sampling_method"], manifest["sampling_seed"]) == ("stratified_hash", 0)
    assert (manifest["trace_count"], manifest["quotas"]["outcome=success"]) == (len(registry), 3)
    assert "Short of their quota: outcome=cancelled" in repr(small) and "Near-empty" in repr(small)


def test_bands_and_explicit_quotas(source):
    quotas = {"<1/success": 2, ">=1/success": 1, ">=1/partial": 4}
    sampling = {"seed": 5, "strata": [{"cost_usd": [1]}, "outcome"], "quotas": quotas}
    export = te.export(contract(sampling=sampling), source, "out")
    assert export.records().stratum.value_counts().to_dict() == {
        "cost_usd=<1, outcome=success": 2,
        "cost_usd=>=1, outcome=success": 1,
    }
    assert "weights do not cover them: cost_usd=<1, outcome=cancelled" in repr(export)
    assert te.verify(export).ok


def test_quotas_that_draw_nothing_are_refused(source):
    sampling = {"seed": 5, "strata": ["outcome"], "quotas": {"sucess": 2}}
    with pytest.raises(TraceevalError, match=r"(?s)samples no trace.*outcome=success"):
        te.export(contract(sampling=sampling), source, "out")
    assert not Path("out").exists()


@given(st.lists(st.integers(1, 60), min_size=1, max_size=6), st.integers(1, 200), st.integers(0, 4))
def test_a_larger_total_takes_nothing_back(sizes, total, floor):
    sizes = {str(n): size for n, size in enumerate(sizes)}
    less, more = (Sampling(seed=0, total=n, min_per_stratum=floor).allot(sizes) for n in (total, total + 1))
    assert sum(less.values()) == min(total, sum(sizes.values()))
    assert all(less[name] <= more[name] <= sizes[name] for name in sizes)
    if total >= floor * len(sizes):
        assert all(less[name] >= min(floor, sizes[name]) for name in sizes)


def test_an_export_carries_its_price_table_and_margin():
    Path("contracts/pricing").mkdir(parents=True)
    Path("contracts/pricing/rates.yml").write_text(
        "models: [{model: large, input_mtok: 3, output_mtok: 15}]\n"
    )
    call = otlp.span(
        "a",
        2,
        1,
        {"gen_ai.request.model": "large", "usage.input_tokens": 10**6, "usage.output_tokens": 1},
        at=5_400_000,
    )
    file = otlp.write("spans.jsonl", [traces.request("a")[0], call])
    priced = contract(pricing_version="rates", cost_states=["estimated"], where={"total_cost_usd_gte": 3})
    export = te.export(priced, te.connect(file, span_margin="2h"), "out")
    shutil.rmtree("contracts")

    assert export.manifest["span_margin"] == "2h"
    result = te.verify("out", file)
    assert (result.failures, result.differences) == ([], [])
    assert (
        te.export("out/contract.yml", te.connect(file, span_margin="2h"), "again").manifest == export.manifest
    )

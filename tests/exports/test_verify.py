"""verify, diff, explain and refill."""

import json
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import traceeval as te
from tests import otlp
from tests.exports.traces import all_text, call, contract, record, request
from tests.otlp import DAY, NOON, hex_id
from traceeval.errors import CheckFailed, TraceevalError
from traceeval.exports import compare_manifests
from traceeval.exports.folder import checksums

STRANGER = "f" * 32
TAMPERINGS = {
    "dropped": lambda rows: rows[1:],
    "repeated": lambda rows: [rows[1], *rows[1:]],
    "swapped": lambda rows: [rows[0] | {"trace_id": STRANGER}, *rows[1:]],
    "edited": lambda rows: [rows[0] | {"outcome": "partial"}, *rows[1:]],
}


def cover_tracks(folder):
    run = json.loads((folder / "run.json").read_text())
    (folder / "run.json").write_text(json.dumps(run | {"files": checksums(folder)}))


@pytest.mark.parametrize("file", ["registry.parquet", "data/records.parquet", "data/records.jsonl"])
@pytest.mark.parametrize("how", TAMPERINGS)
def test_a_tampered_row_is_caught_and_named_without_the_checksums(copy, file, how):
    path = copy / file
    if path.suffix == ".parquet":
        table = pq.read_table(path)
        rows = table.to_pylist()
        pq.write_table(pa.Table.from_pylist(TAMPERINGS[how](rows), table.schema), path)
    else:
        lines = path.read_bytes().splitlines(keepends=True)
        rows = list(map(json.loads, lines))
        changed = TAMPERINGS[how](rows)
        path.write_bytes(
            b"".join(
                lines[rows.index(row)] if row in rows else f"{json.dumps(row)}\n".encode() for row in changed
            )
        )
    cover_tracks(copy)
    result = te.verify(copy)
    assert not result.ok
    assert rows[0]["trace_id"] in repr(result)


def test_any_changed_or_missing_file_fails(copy):
    files = sorted(path for path in copy.rglob("*") if path.is_file())
    assert len(files) == 11
    for path in files:
        data = path.read_bytes()
        for damaged in (data[: len(data) // 2], b"{}", None):
            path.unlink() if damaged is None else path.write_bytes(damaged)
            assert not te.verify(copy).ok, path
        path.write_bytes(data)
    assert te.verify(copy).ok


@pytest.mark.parametrize(
    "edit",
    [{"trace_count": 1}, {"payload_reasons": {}}, {"filter_sha256": "0"}, {"strata": []}, {"funnel": 3}],
)
def test_an_edited_manifest_fails(copy, whole, edit):
    (copy / "manifest.json").write_text(json.dumps(whole.manifest | edit))
    cover_tracks(copy)
    assert not te.verify(copy).ok


def test_added_files_are_noted_unless_a_loader_would_read_them(copy):
    (copy / "labels.csv").write_text("a")
    (copy / "data/.DS_Store").write_text("a")
    assert (te.verify(copy).ok, te.verify(copy).differences) == (
        True,
        ["labels.csv is not part of the export."],
    )
    (copy / "data/more.jsonl").write_text("{}")
    assert not te.verify(copy).ok


def test_exit_codes(copy, whole, cli):
    assert cli("verify", copy)[0] == 0
    assert cli("verify", "nowhere")[::2] == (
        2,
        "traceeval: nowhere is not an export: it has no manifest.json. Check the path.\n",
    )
    (copy / "README.md").write_text("")
    assert cli("verify", copy)[0] == 1
    (copy / "manifest.json").write_text(json.dumps(whole.manifest | {"format_version": 99}))
    assert "Upgrade" in cli("verify", copy)[2]


@pytest.mark.parametrize(
    ("edit", "fails"),
    [
        *(({name: "other"}, True) for name in ("filter_sha256", "trace_id_sha256", "sample_trace_id_sha256")),
        ({"payload_reasons": {"expired": 1}}, True),
        ({"funnel": [{"rule": "source_window", "removed": 0, "remaining": 99}]}, False),
        *(({name: "other"}, False) for name in ("records_sha256", "mapping_sha256", "a_later_field")),
    ],
)
def test_which_differences_fail(whole, edit, fails):
    failures, differences = compare_manifests(whole.manifest, whole.manifest | edit)
    assert (len(failures), len(differences)) == (fails, not fails)


def test_another_revision_of_the_rules_is_named_first_as_the_likely_cause(whole):
    old = whole.manifest | {"trace_id_sha256": "other", "masking_dependencies": {"rules": "0"}}
    del old["counting_revision"]
    cause = compare_manifests(old, whole.manifest)[0][0]
    assert "revision 1 of the counting rules" in cause and "revision 0 of the masking rules" in cause


COSTLY = contract(where={"total_cost_usd_gte": 0.02, "total_cost_usd_lt": 1})
NAMES = ("same", "expired", "repriced", "cheaper", "late_span", "stripped", "deleted", "thinned")


@pytest.fixture(scope="module")
def history(home):
    """An export, and its source as it stands later."""
    then = [
        *(each for name in NAMES for each in request(name)),
        *request("grown", cost=0.01),
        call("thinned", 3, 0.001),
    ]
    now = [
        *request("same"),
        *request("repriced", cost=0.04),
        *request("cheaper", cost=0.001),
        *request("late_span"),
        call("late_span", 3, 0.01),
        *request("stripped", {"input.value": None, "output.value": None}),
        *request("deleted", {"app.user_data.deleted": True}),
        *request("thinned"),
        *request("grown", cost=0.01),
        call("grown", 3, 0.02),
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRACEEVAL_CACHE", str(home / "cache"))
        export = te.export(COSTLY, otlp.write(home / "then.jsonl", then), home / "then", formats="csv")
    return export, then, otlp.write(home / "now.jsonl", now)


def test_a_source_names_the_traces_that_came_went_or_changed(history):
    export, _, now = history
    result = te.verify(export, now)
    found = {row.trace_id: f"{row.change}: {row.why}" for row in result.to_pandas().itertuples()}
    expected = {
        "expired": "went: expired",
        "cheaper": "went: now fails total_cost_usd_gte; another price: total_cost_usd was 0.03 and is 0.001",
        "deleted": "went: now fails exclude deleted_user_data",
        "grown": "came: late spans",
        "repriced": "changed: another price",
        "late_span": "changed: late spans: 2 then, 3 now",
        "thinned": "changed: expired spans",
        "stripped": "changed: differs in root_input_available; expired content",
    }
    assert found.keys() == set(map(hex_id, expected))
    assert {name: found[hex_id(name)][: len(start)] for name, start in expected.items()} == expected
    assert "The likely cause: " in result.title and "traceeval forget " + hex_id("deleted") in repr(result)
    assert [text.split(" differ")[0] for text in result.failures] == [
        "The set of trace ids",
        "The reasons for incomplete payloads",
    ]


def test_a_late_trace_that_only_moves_the_funnel_passes(history):
    export, then, _ = history
    later = otlp.write("later.jsonl", [*then, *request("late", cost=0.001)])
    result = te.verify(export, later)
    assert result.ok
    assert result.differences == [
        "The funnel differs: traces in the window was 9 and is 10; "
        "removed by total_cost_usd_gte was 1 and is 2."
    ]
    assert te.export(COSTLY, later, export.path).manifest == export.manifest


def test_a_source_where_everything_expired_fails_and_refills(history):
    export, _, _ = history
    empty = otlp.write("empty.jsonl", request("new", origin=NOON + 90 * DAY))
    result = te.verify(export, empty)
    assert not result.ok and list(result.to_pandas().change) == ["went"] * 8
    assert "The likely cause: the source has no trace in the window" in repr(result).splitlines()[0]
    assert result.readable()[["cause", "traces"]].to_numpy().tolist() == [["expired", 8]]
    assert te.refill(export, empty, "out").manifest["payload_reasons"] == {"expired": 8}
    assert "req-" not in all_text(Path("out"))


def test_refill_keeps_every_id_and_counts_the_reasons(history, cli):
    export, _, now = history
    erased = shutil.copytree(export.path, Path("erased"))
    shutil.rmtree(erased / "data")
    assert cli("refill", erased, "--source", now, "--out", "refilled")[0] == 0
    refilled = te.Export("refilled")

    assert te.verify(refilled).ok
    assert refilled.manifest["trace_id_sha256"] == export.manifest["trace_id_sha256"]
    assert refilled.manifest["payload_reasons"] == {"deleted_user_data": 1, "expired": 3}
    assert record(refilled, "cheaper")["payload_state"] == "complete"
    text = all_text(refilled.path)
    assert "Answer same" in text and "req-same" in text and Path("refilled/formats/records.csv").exists()
    assert "Answer deleted" not in text and "req-deleted" not in text


def test_refill_from_an_unchanged_source_is_the_same_export(whole, source):
    assert te.refill(whole, source, "out").manifest == whole.manifest


def test_refill_refuses_an_altered_registry(copy, source):
    pq.write_table(pq.read_table(copy / "registry.parquet").slice(1), copy / "registry.parquet")
    with pytest.raises(CheckFailed, match="cannot be refilled"):
        te.refill(copy, source, "out")


def test_diff_by_rule_stratum_and_trace(whole, source):
    narrow = contract("eval-v2", where={"outcome_in": ["success", "cancelled"]})
    for b, given in ((narrow, source), (te.export(narrow, source, "narrow"), None)):
        rows = te.diff(whole, b, given).to_pandas().fillna("")
        assert rows.to_numpy().tolist() == [
            ["rule", "selection_id", "", "eval-v1", "eval-v2", ""],
            ["rule", "where.outcome_in", "", "", "cancelled, success", ""],
            ["stratum", "all", "", "21 of 21", "20 of 20", ""],
            ["trace", "", hex_id("failed"), "in", "out", "fails outcome_in"],
        ]
    assert te.diff("narrow", whole).to_pandas().why.iloc[-1] == "failed outcome_in"
    assert te.diff(whole, whole.path / "contract.yml", source).same


def test_diff_leads_with_the_cause_and_groups_the_traces_that_share_it(whole, source):
    shown = te.diff(whole, contract(where={"outcome": "cancelled"}), source).to_text().splitlines()
    assert shown[0].endswith("The likely cause: a and b differ in where.outcome_in.")
    assert len(shown) < 10 and any("20 traces" in line and "fails outcome_in" in line for line in shown)


def test_diff_of_contracts_without_a_source_compares_their_meaning(cli):
    Path("a.yml").write_text(contract(where={"latency_ms_gte": 8000, "scenario": "x"}).to_yaml())
    Path("b.yml").write_text(contract(where={"scenario_in": ["x"], "latency_ms_gte": "9e3"}).to_yaml())
    code, out, err = cli("diff", "a.yml", "b.yml", "--format", "csv")
    assert (code, out.splitlines()[1:]) == (0, ["rule,where.latency_ms_gte,,8000,9000,"])
    assert "Give a source" in err


def test_explain_shows_each_rule_with_its_value(source):
    where = {
        "latency_ms_gte": 9001,
        "route_class": "fast",
        "any_of": [{"total_cost_usd_gte": 0.03}, {"outcome": "partial"}],
    }
    result = te.explain(contract(where=where), hex_id("deleted").upper(), source)
    rows = {row.rule: (row.value, row.passes) for row in result.to_pandas().itertuples()}
    assert rows["latency_ms_gte"] == ("9000", False)
    assert rows["route_class_in"] == ("not known", False)
    assert rows["any_of"][1] and ("0.03", True) in rows.values()
    assert not result.selected
    assert result.title.endswith("it fails route_class_in, latency_ms_gte, exclude deleted_user_data")


def test_explain_agrees_with_the_sample(source):
    sampled = contract(sampling={"seed": 2, "total": 3})
    registry = te.export(sampled, source, "out").registry()
    for is_sampled, rows in registry.groupby("sampled"):
        result = te.explain(sampled, rows.trace_id.iloc[0], source)
        place = int(result.to_pandas().value.iloc[-1].split()[1])
        assert (result.selected, result.sampled, place <= 3) == (True, is_sampled, is_sampled)


def test_explain_outside_the_window_and_outside_the_source(source):
    early = contract(source_window={"started_at_gte": "2026-06-01", "started_at_lt": "2026-06-01T12:00:00Z"})
    result = te.explain(early, hex_id("chat"), source)
    assert result.title.endswith("it fails source_window")
    assert result.to_pandas().value[0] == "2026-06-01T12:00:00Z"
    with pytest.raises(TraceevalError, match="has no trace"):
        te.explain(early, STRANGER, source)


def test_a_damaged_registry_or_an_unknown_home_folder_gets_a_plain_message():
    golden = shutil.copytree(Path(__file__).with_name("golden"), "golden")
    path = Path("golden/registry.parquet")
    registry = pq.read_table(path)
    for damaged in (registry.drop_columns("billed_cost_usd"), registry.slice(1), None):
        pq.write_table(damaged, path) if damaged else path.write_bytes(b"PAR1")
        with pytest.raises(te.TraceevalError, match="golden is damaged"):
            te.diff(golden, golden)
    with pytest.raises(te.TraceevalError, match="home folder of a user that is not there"):
        te.export("golden/contract.yml", "golden", out="~nobody-at-all/out")

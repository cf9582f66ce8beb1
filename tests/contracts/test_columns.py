"""The team's own columns, from a file to an export."""

import gc
import shutil
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest

import traceeval as te
from tests import layouts, otlp
from tests.contracts.traffic import WEEK, snapshot, trace
from traceeval.contracts.columns import erase_pinned

IDS = [otlp.hex_id(f"t{k}") for k in range(100)]
SCORES = pd.DataFrame(
    {
        "trace_id": IDS[:80],
        "score": [k / 100 for k in range(80)],
        "vote": [k % 3 - 1 for k in range(80)],
        "passed": [k % 2 == 0 for k in range(80)],
        "comment": "call dana.k@example.com",
    }
)
PLANS = pd.DataFrame({"user_id": [f"ann{n}@example.com" for n in (0, 1, 99)], "plan": ["free", "pro", "pro"]})


@pytest.fixture(scope="module")
def week(tmp_path_factory):
    traces = (
        trace(f"t{k}", 10 + k, billed="0.01", day=k % 2, root={"user.id": f"ann{k % 4}@example.com"})
        for k in range(100)
    )
    return snapshot(traces, tmp_path_factory.mktemp("columns"))


@pytest.fixture(scope="module")
def scored(week):
    both = week.with_columns(SCORES).with_columns(PLANS)
    gc.collect()  # the first join's table must outlive its snapshot
    return both


def test_columns_join_by_trace_and_by_user(week, scored):
    rows = scored.roots.execute().set_index("trace_id").loc[IDS]
    assert rows.score.dropna().tolist() == SCORES.score.tolist()
    assert rows.plan.fillna("").tolist() == ["free", "pro", "", ""] * 25
    assert scored.notes[-1].endswith("50 of 100 traces, by user_id. No trace matches 1 of its 3 rows.")
    assert "score" not in week.roots.columns


@pytest.mark.parametrize(
    ("where", "n"),
    [
        ({"score_lt": 0.1}, 10),
        ({"score": 0.1}, 1),
        ({"vote": -1}, 27),
        ({"vote_gte": -0.5}, 53),
        ({"passed": "no", "plan": "pro"}, 20),
    ],
)
def test_rules_on_them(scored, where, n):
    assert scored.tails(None, metrics="latency_ms", where=where).to_pandas().n.item() == n


def test_as_groups_and_metrics(scored):
    tails = scored.tails("plan", metrics="score", levels="p50")
    assert tails.to_pandas().p50.tolist() == [0.36, 0.37, 0.39]
    assert tails.chart("score").to_dict()
    assert scored.costs("passed").to_pandas().spend_usd.astype(float).sum() == pytest.approx(1)
    assert (
        scored.compare("plan", "free", "pro", metrics="score").gate("lower").to_pandas().baseline.min()
        == 0.36
    )


def test_why_finds_a_segment_among_them(week):
    tiers = pd.DataFrame({"trace_id": IDS, "tier": ["small"] * 80 + ["large"] * 20})
    rows = week.with_columns(tiers).why(tail="p80").to_pandas()
    assert rows.query("kind == 'segment'")[["column", "value"]].iloc[0].tolist() == ["tier", "large"]


def test_a_column_named_like_one_of_the_result_keeps_its_values(week):
    judged = week.with_columns(SCORES.rename(columns={"passed": "verdict"}))
    comparison = judged.compare("day", by="verdict", metrics="latency_ms", levels="p50")
    for rows in (comparison.to_pandas(), comparison.gate().to_pandas()):
        assert set(rows.by_verdict) == {True, False, None}


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pd.concat([SCORES, SCORES[:2]]), "repeats 2 of its 80 trace_ids, in 4 of 82 rows"),
        (SCORES.assign(trace_id=range(80)), "None of the 80 trace_ids in the table is among the 100"),
        (SCORES[:0], "no row with a trace_id"),
        (SCORES[["trace_id"]].assign(outcome=1), "outcome are taken"),
        (SCORES.drop(columns="trace_id"), "trace_id or session_id or user_id"),
        (None, "a pandas DataFrame"),
    ],
)
def test_refusals(week, frame, message):
    with pytest.raises(te.TraceevalError, match=f"(?i){message}"):
        week.with_columns(frame)


def test_a_contract_pins_what_it_uses_and_its_export_stands_alone(week, scored):
    sampling = {"seed": 1, "strata": ["plan", {"vote": [0]}], "per_stratum": 1}
    contract = scored.derive("bad", latency=1, where={"any_of": [{"score_lt": 0.2}]}, sampling=sampling)
    path = contract.save()
    assert te.load_contract(path).columns == {"plan": "text", "score": "number", "vote": "number"}
    (pinned,) = Path("contracts/columns").iterdir()
    assert pq.read_schema(pinned).names == ["_trace", "plan", "score", "vote"]

    made = te.export(path, week.source, "out")
    registry = pd.read_parquet("out/registry.parquet")
    assert set(registry.trace_id) == set(IDS[:20])
    assert {"plan=pro, vote=<0", "plan=(unknown), vote=>=0"} < set(registry.stratum)
    assert len(made.records()) == 6
    assert {"plan", "score"} < set(made.records().columns)
    for file in (*Path("contracts").rglob("*.*"), *Path("out").rglob("*.*")):
        text = str(pq.read_table(file).to_pydict()) if file.suffix == ".parquet" else file.read_text()
        assert "@example.com" not in text

    shutil.rmtree("contracts")
    assert te.verify("out", week.source).ok
    again = te.export("out/contract.yml", week.source, "again")
    assert again.manifest["records_sha256"] == made.manifest["records_sha256"]


def test_other_values_make_another_version_and_an_edit_is_caught(week, scored):
    def saved(snapshot):
        return snapshot.derive("bad", latency=1, where={"score_lt": 0.2}).save().stem

    assert saved(scored) == saved(week.with_columns(SCORES[::-1].drop(columns="vote"))) == "bad-v1"
    assert saved(week.with_columns(SCORES.assign(score=0.1))) == "bad-v2"
    assert te.check().ok
    first, second = Path("contracts/columns").iterdir()
    second.replace(first)
    assert sorted("missing" in problem for problem in te.check().problems) == [False, True]


def test_an_erased_trace_leaves_the_pinned_file_for_good(week, scored):
    derived = scored.derive("bad", latency=1, where={"score_lt": 0.2})
    path = derived.save()
    (pinned,) = erase_pinned(Path("contracts"), [IDS[3], IDS[99]])
    assert derived.save() == path
    assert sorted(pq.read_table(pinned)["score"].to_pylist()) == SCORES.score.drop(3).tolist()
    assert te.check().ok
    pq.write_table(pq.read_table(pinned)[1:], pinned)
    assert "was changed after it was pinned" in te.check().problems[0]


def test_a_contract_that_uses_none_is_as_without_them(week, scored):
    assert scored.derive("slow", latency=1).to_yaml() == week.derive("slow", latency=1).to_yaml()


def test_personal_data_is_not_pinned(scored):
    with pytest.raises(te.TraceevalError, match="`comment` holds personal data"):
        scored.derive("bad", latency=1, sampling={"seed": 1, "strata": ["comment"], "total": 5})


def test_commands(cli, week, monkeypatch):
    monkeypatch.setenv("TRACEEVAL_SOURCE", week.source.location.name)
    SCORES.to_csv("s.csv", sep=";", decimal=",")
    columns = ["--columns", "s.csv"]
    assert cli("tails", "--by", "passed", "--metric", "score", *columns)[0] == 0
    derived = cli(
        "derive", "bad", "--latency", 1, "--where", "score_lt=0.2", "--until", "2026-06-02", *columns
    )
    assert "selects 10 traces" in derived[2]
    assert "No trace matches 40 of its 80 rows" in derived[2]
    assert "`--columns`" in cli("roll", "contracts/bad-v1.yml")[2]
    assert cli("roll", "contracts/bad-v1.yml", *columns)[:2] == (0, "contracts/bad-v2.yml\n")

    window = f"source_window: {{started_at_gte: {WEEK[0]}, started_at_lt: {WEEK[1]}}}"
    Path("own.yml").write_text(f"selection_id: own-v1\n{window}\nwhere: {{vote: -1}}\n")
    assert "`--columns`" in cli("save", "own.yml")[2]
    assert cli("save", "own.yml", *columns)[:2] == (0, "contracts/own-v1.yml\n")
    assert len(te.export("contracts/own-v1.yml").records()) == 27
    assert te.check().ok


def test_with_a_scratch_database(server):
    layouts.write_otel(server, [span for k in range(100) for span in trace(f"t{k}", 10 + k)])
    Path("traceeval.yml").write_text(f"scratch: {server.name}")
    url = server.url(server.account(grants=("ALL ON shop.*", "TABLE ENGINE ON *"), readonly=0))
    scored = te.connect(url).snapshot(*WEEK).with_columns(SCORES)
    path = scored.derive("bad", latency=1, where={"score_lt": 0.2, "passed": True}).save()
    assert set(te.export(path, url).records().trace_id) == set(IDS[:20:2])

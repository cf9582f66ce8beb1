"""Deletion: flags however late, and `forget`."""

import csv
import json
import shutil
import sys
from functools import partial
from pathlib import Path

import pandas as pd
import pytest

import traceeval as te
from tests import layouts, otlp
from tests.exports.traces import all_text, contract, record, request
from tests.otlp import DAY, HOUR, NOON, hex_id, span
from traceeval.workspace.folder import record_manifest
from traceeval.workspace.remnants import Marks

DELETED = {"app.user_data.deleted": True}
HERS = sorted(hex_id(f"her{n}") for n in range(5))
SECRETS = ("quokka", "cust-7731", "sess-7731", "req-her", "larchwood")
FORMATS = ["csv", "inspect", "promptfoo"]


def user(name, count, number, team, topic):
    said = {"user.id": f"cust-{number}", "session.id": f"sess-{number}", "app.team": team}
    return [
        each
        for n in range(count)
        for each in request(
            f"{name}{n}",
            said
            | {
                "input.value": f"My {topic} stopped eating on day {n}, what should I do?\nPlease hurry.",
                "output.value": f"Take the {topic} to a vet before day {n + 1}.",
                "app.outcome": "partial" if n % 2 else "success",
            },
        )
    ]


HER = user("her", 5, 7731, "larchwood", "quokka")
OTHERS = [*user("him", 4, 9000, "oak", "ferret"), *user("they", 3, 1000, "oak", "gecko")]


@pytest.fixture(autouse=True)
def shared_cache(workspace):
    """Forgetting empties the cache, so each test has its own."""


def leaks():
    text = "".join(all_text(path) if path.is_dir() else path.read_text() for path in Path().iterdir())
    return [secret for secret in SECRETS if secret in text.lower()]


def notebook(path, *outputs):
    cells = [
        {
            "cell_type": "code",
            "source": "",
            "outputs": [{"output_type": "stream", "text": text.splitlines(True)}],
        }
        for text in outputs
    ]
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps({"cells": cells, "metadata": {}}))


@pytest.fixture
def spans(tmp_path_factory):
    """The source lies outside the workspace."""
    path = otlp.write(tmp_path_factory.mktemp("source") / "spans.jsonl", [*HER, *OTHERS])
    Path("traceeval.yml").write_text(f"source: {path}\nlabels: {{team: app.team}}\n")
    return path


def test_nothing_of_a_user_is_left_before_or_after_the_source_drops_them(spans, cli):
    path = contract(sampling={"seed": 1, "strata": ["outcome"], "total": 8}, require_complete=True).save()
    made = te.export(path, formats=FORMATS)
    record_manifest(path.parent, made.path)
    te.export(contract("all-v1"), out="elsewhere/all")
    week, records = te.connect().snapshot(), made.records()
    shown = [repr(week.trace(HERS[0])), repr(records.input), repr(week.roots.user_id.to_pyarrow())]
    notebook("notebooks/mine.ipynb", *shown, "A table of ferrets")
    notebook("notebooks/.ipynb_checkpoints/mine-checkpoint.ipynb", records._repr_html_())
    Path("reviews/old").mkdir(parents=True)
    Path("reviews/old/review.md").write_text("> Take the quokka to a vet before day 1\\.")
    assert leaks() == list(SECRETS)
    hers = records.trace_id.isin(HERS)
    assert 0 < hers.sum() < 5

    code, out, _ = cli("forget", "--where", "user_id=cust-7731")
    assert code == 0 and out.startswith("Forgot 5 traces")
    assert leaks() == []
    with pytest.raises(te.TraceevalError, match="Take the snapshot again"):
        week.tails().to_pandas()
    assert Path("contracts/forgotten.txt").read_text().split() == HERS
    assert "A table of ferrets" in Path("notebooks/mine.ipynb").read_text()
    after = te.Export(made.path)
    assert after.records()[~hers].astype(str).equals(records[~hers].astype(str))
    assert after.manifest["payload_reasons"] == {"deleted_user_data": hers.sum()}
    assert cli("forget", "--where", "user_id=cust-7731")[0] == 0

    flagged = [*HER, *OTHERS, *(span(f"her{n}", 9, 1, DELETED) for n in range(5))]
    for stage, now in enumerate([[*HER, *OTHERS], flagged, OTHERS]):
        otlp.write(spans, now)
        verification = te.verify(made.path, te.connect())
        assert verification.ok and verification.rows.empty, verification
        for again in (te.refill(made.path, None, f"refill{stage}"), te.export(path, out=f"again{stage}")):
            assert te.verify(again).ok
            for name in ("trace_id_sha256", "sample_trace_id_sha256", "strata", "payload_reasons", "funnel"):
                assert again.manifest[name] == after.manifest[name]
        assert te.export(path).manifest == after.manifest
        assert leaks() == []
    shutil.rmtree("exports")
    reproduction = te.reproduce()
    assert reproduction.ok, reproduction
    assert leaks() == []


def test_places_are_kept_with_no_export_and_under_rules_and_strata_on_labels(spans):
    """Her stratum and his tie for the last place, which goes by the names that she loses."""
    path = contract(
        labels=["team"],
        where={"team_in": ["larchwood", "oak"]},
        sampling={"seed": 1, "strata": ["user_id"], "total": 4},
    ).save()
    otlp.write(spans, [*HER[:8], *OTHERS])
    made = te.export(path)
    record_manifest(path.parent, made.path)
    weights = made.registry().weight
    shutil.rmtree("exports")
    forgetting = te.forget([hex_id("him0"), *(each.upper() for each in HERS)])
    assert f"found nowhere here: {hex_id('her4')}" in repr(forgetting)
    for stage, now in enumerate([[*HER[:8], *OTHERS], OTHERS[2:]]):
        otlp.write(spans, now)
        again = te.export(path, out=f"again{stage}")
        assert again.registry().weight.equals(weights)
        assert te.verify(again, te.connect()).ok


def test_a_contract_that_is_made_afterwards_holds_once_the_source_drops_them(spans):
    te.forget(HERS)
    path = contract().save()
    made = te.export(path)
    record_manifest(path.parent, made.path)
    assert made.manifest["payload_reasons"] == {"deleted_user_data": 5} and leaks() == []
    otlp.write(spans, OTHERS)
    assert te.export(path, out="again").manifest["trace_id_sha256"] == made.manifest["trace_id_sha256"]


def test_joined_columns_lose_their_values_also_where_the_trace_was_no_candidate(spans):
    plans = pd.DataFrame({"user_id": ["cust-7731", "cust-9000"], "plan": ["larchwood", "oak"], "age": [3, 7]})
    week = te.connect().snapshot().with_columns(plans)
    rules = {"both": {"age_gte": 1}, "his": {"plan": "oak"}}
    made = [te.export(week.derive(name, latency=1, where=rules[name]).save()) for name in rules]
    assert "larchwood" in all_text(made[1].path)
    assert te.forget(HERS).ok and leaks() == [] and te.check().ok
    assert te.Export(made[0].path).registry().age.dropna().tolist() == [7] * 4
    for export in made:
        assert te.verify(export.path, te.connect()).ok


def test_a_summary_table_s_labels_do_not_come_back_into_the_cache(tmp_path_factory):
    rows = pd.DataFrame({"trace_id": ["a1", "b2"], "user_id": ["cust-7731", "cust-9000"]})
    path = tmp_path_factory.mktemp("summary") / "roots.csv"
    rows.assign(started_at="2026-06-01T12:00:00Z", end_to_end_latency_ms=5).to_csv(path, index=False)
    assert te.forget(source=path, where={"user_id": "cust-7731"}).trace_ids == ["a1"]
    assert te.connect(path).snapshot().roots.user_id.to_pyarrow().drop_null().to_pylist() == ["cust-9000"]
    assert "cust-7731" not in all_text(Path(".traceeval/snapshots"))


def test_a_server_s_labels_do_not_come_back_into_the_cache(server):
    layouts.write_otel(server, [*HER, *OTHERS])
    made = te.export(contract(), server.url())
    assert te.forget(source=server.url(), where={"session_id": "sess-7731"}).trace_ids == HERS
    assert te.verify(made, server.url()).ok
    assert leaks() == [] and "cust-9000" in all_text(Path(".traceeval"))


def test_nor_into_a_scratch_database(server):
    layouts.write_otel(server, [*HER, *OTHERS])
    Path("traceeval.yml").write_text(f"scratch: {server.name}")
    url = server.url(server.account(grants=("ALL ON shop.*", "TABLE ENGINE ON *"), readonly=0))
    assert te.forget(source=url, where={"user_id": "cust-7731"}).ok
    assert server.run(f"SHOW TABLES FROM {server.name}") == "otel_traces"
    users = te.connect(url).snapshot().roots.user_id.to_pyarrow().drop_null()
    assert set(users.to_pylist()) == {"cust-1000", "cust-9000"}


def test_where_folders_cannot_be_swapped_the_next_run_finishes_the_job(spans, monkeypatch):
    made = te.export(contract(), out="contracts/kept")
    Path("traceeval.yml").unlink()
    rename = Path.rename

    def killed_afterwards(path, target):
        moved = rename(path, target)
        if path.name == "kept":
            shutil.copytree("contracts", spans.parent / "killed")
        return moved

    monkeypatch.setattr("traceeval.exports.staging._swapped", lambda one, other: False)
    monkeypatch.setattr(Path, "rename", killed_afterwards)
    assert "4 other records of the same sessions" in repr(te.forget(HERS[0]))
    assert te.Export(made.path).forgotten == HERS[:1]

    shutil.rmtree("contracts")
    shutil.copytree(spans.parent / "killed", "contracts")
    monkeypatch.setattr(Path, "rename", rename)
    assert te.forget(HERS[1:]).ok and te.verify(made.path).ok and leaks() == []


def test_a_kill_at_any_step_leaves_the_old_export_or_the_new_one(spans):
    made = te.export(contract(), formats=FORMATS)
    Path("traceeval.yml").unlink()
    states = {}

    def look(frame, event, _):
        if event == "return" and frame.f_code.co_filename.endswith(("erasing.py", "staging.py")):
            state = tuple((path, path.stat().st_size) for path in sorted(Path("exports").rglob("*")))
            if state not in states:
                states[state] = shutil.copytree("exports", spans.parent / str(len(states)))

    sys.setprofile(look)
    try:
        te.forget(HERS)
    finally:
        sys.setprofile(None)
    Path("contracts/forgotten.txt").rename("listed")
    kept = [te.Export(state / made.path.name) for state in states.values()]
    assert len(kept) > 5 and {(te.verify(each).ok, len(each.forgotten)) for each in kept} == {
        (True, 0),
        (True, 5),
    }

    Path("listed").rename("contracts/forgotten.txt")
    for killed in (kept[len(kept) // 2], next(each for each in kept if each.forgotten)):
        shutil.rmtree("exports")
        shutil.copytree(killed.path.parent, "exports")
        assert "quokka" in leaks()
        assert te.verify(made.path).ok == bool(killed.forgotten)
        assert te.forget().ok and leaks() == []


def test_a_labeller_s_work_is_kept_and_a_damaged_export_is_named(spans, cli):
    made = te.export(contract(), out=spans.parent / "outside", formats="csv")
    shutil.copytree(made.path, "damaged")
    Path("damaged/data/records.parquet").write_bytes(b"")
    sheet = made.path / "formats/records.csv"
    with sheet.open(encoding="utf-8-sig", newline="") as file:
        rows = [row | {"comment": "très bien"} for row in csv.DictReader(file)]
    with sheet.open("w", encoding="cp1252", newline="") as file:
        writer = csv.DictWriter(file, rows[0], delimiter=";")
        writer.writeheader()
        writer.writerows(row | {"trace_id": "1,2E+31"} if row["trace_id"] == HERS[0] else row for row in rows)
    shutil.copy(sheet, "labelled.csv")

    code, out, _ = cli("forget", *HERS, "--export", made.path)
    assert code == 1 and "damaged is damaged" in out and "still hold an id or some text: " in out
    assert "labelled.csv" in out and "quokka" not in all_text(made.path)
    with sheet.open(encoding="cp1252", newline="") as file:
        after = list(csv.DictReader(file, delimiter=";"))
    assert [row["row"] for row in after] == [row["row"] for row in rows]
    assert [row for row in after if row["comment"]] == [row for row in rows if row["trace_id"] not in HERS]
    assert te.verify(made.path).failures == ["formats/records.csv was changed: its checksum differs."]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Give the traces' ids"),
        (["cust-7731"], "--where user_id=ID"),
        ([""], "does not look like a trace id"),
        (["--where", "user_id=nobody"], "No trace in the source"),
        (["--where", "usr_id=cust-7731"], "did you mean"),
        ([HERS[0], "--export", "nowhere"], "not an export"),
    ],
)
def test_a_mistake_erases_nothing(spans, cli, arguments, message):
    code, _, err = cli("forget", *arguments)
    assert code == 2 and message in err
    assert not Path("contracts/forgotten.txt").exists()


def test_marks_find_text_as_tables_and_pages_show_it():
    marks = Marks(["cust-7731", "7", None], ["It's <cold>\nin here & my quokka has stopped eating", "Yes"])
    for shown in ("It&#x27;s &lt;cold&gt;\\nin here &amp; my quokka ha...", "| cust\\-7731 |"):
        assert marks.are_in(shown)
    assert not marks.are_in("Yes, 7 of cust-77310 are cold in here")


def late_flags():
    return [
        span("hours", 9, 1, DELETED, origin=NOON + 14 * HOUR),
        span("days", 9, 1, DELETED, origin=NOON + 20 * DAY),
        span("ineligible", 9, 1, {"app.eval.eligible": False}, origin=NOON + 20 * DAY),
        span("synthetic", 9, 1, {"app.synthetic": True}, origin=NOON + 20 * DAY),
        span("consumer", 1, None, DELETED, origin=NOON - DAY),
    ]


@pytest.mark.parametrize("store", ["files", "server"])
def test_a_flag_on_any_span_withholds_the_content(store, server):
    layouts.write_otel(server, request("elsewhere", origin=NOON + 40 * DAY))

    def source(spans):
        if store == "files":
            return otlp.write(f"traces/{len(spans)}.jsonl", spans).parent
        server.insert("otel_traces", list(map(layouts.otel_row, spans)))
        return server.url()

    names = ("hours", "days", "ineligible", "synthetic", "kept")
    consumer = span("consumer", 2, 1, {"input.value": "Question consumer"}, kind="consumer")
    plain = [consumer, *(each for name in names for each in request(name))]
    day = {"started_at_gte": "2026-06-01", "started_at_lt": "2026-06-02"}
    chosen = contract(source_window=day, exclude=["synthetic_traffic"])
    early = te.export(chosen, source(plain), "early")
    flagged = source(late_flags())

    assert not te.verify(early, flagged).ok
    for late in (te.export(chosen, flagged, "late"), te.refill(early, flagged, "refilled")):
        text = all_text(late.path)
        assert [name for name in (*names, "consumer") if f"Question {name}" in text] == ["kept"]
        assert "req-days" not in text and record(late, "days")["payload_reason"] == "deleted_user_data"
    assert te.verify("late", flagged).ok


@pytest.mark.parametrize(
    "write", [partial(layouts.write_langfuse, version=3), layouts.write_opik, layouts.write_signoz]
)
def test_a_late_flag_holds_in_other_stores(server, write):
    write(server, [*request("days"), *request("kept"), span("days", 9, 1, DELETED, origin=NOON + 20 * DAY)])
    text = all_text(te.export(contract(), server.url()).path)
    assert "Question kept" in text and "Question days" not in text

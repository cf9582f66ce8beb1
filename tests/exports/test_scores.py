"""From traces to an export, and back from its labels and eval results."""

import csv
import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import beta

import traceeval as te
from tests import otlp
from tests.exports.test_formats import peer
from tests.otlp import span
from tests.rollup.rolling import cache_in, contract
from traceeval.errors import TraceevalError
from traceeval.exports.scores.estimates import Sample, estimate

# Scenario, outcome, traces and how many each stands for. Four of each stratum are sampled.
STRATA = [("chat", "success", 40, 1), ("chat", "partial", 8, 1), ("search", "success", 4, 3)]
DIGITS = "12345678901234567890123456789012"


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    folder, spans = tmp_path_factory.mktemp("scores"), []
    for scenario, outcome, count, rate in STRATA:
        for number in range(count):
            root = {"app.scenario": scenario, "app.outcome": outcome, "SampleRate": rate}
            texts = {"input.value": f'Is it a "{scenario}",\nor {outcome}?', "output.value": outcome}
            spans.append(span(f"{scenario} {outcome} {number}", 1, None, root | texts))
    spans[-1].trace_id = DIGITS
    del spans[-2].attributes["input.value"]
    sampling = {"seed": 1, "strata": ["scenario", "outcome"], "per_stratum": 4}
    with cache_in(folder):
        return te.export(
            contract(folder, sampling=sampling),
            otlp.write(folder / "spans.jsonl", spans),
            folder / "export",
            formats=["csv", "inspect", "promptfoo"],
        )


def labelled(export, name="labelled.csv", delimiter=",", edit=None, **columns):
    """The labellers' file. Each column has four cells for each stratum, in the order of STRATA."""
    with (export.path / "formats/records.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = sorted(csv.DictReader(file), key=lambda row: (row["scenario"], row["outcome"] != "success"))
    for column, cells in columns.items():
        for row, cell in zip(rows, cells.split(" "), strict=True):
            row[column] = cell.strip("_")
    if edit:
        edit(rows)
    with Path(name).open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows)
    return name


LABELS = "pass ＰＡＳＳ Yes. fail 0 no fail 👍🏽 TRUE 1 pass false"


def estimates(scores):
    rows = scores.to_pandas()
    return dict(zip(rows.stratum.fillna(rows.scenario).fillna("all"), rows.estimate, strict=True))


def test_labels_are_weighted_by_stratum_and_by_sample_weight(export):
    scores = export.scores(labelled(export, label=LABELS))
    assert estimates(scores) == pytest.approx(
        {
            "all": (40 * 0.75 + 8 * 0.25 + 12 * 0.75) / 60,
            "chat": (40 * 0.75 + 8 * 0.25) / 48,
            "search": 0.75,
            "outcome=success, scenario=chat": 0.75,
            "outcome=partial, scenario=chat": 0.25,
            "outcome=success, scenario=search": 0.75,
        }
    )
    (row,) = scores.overall.itertuples()
    assert (row.score, row.kind, row.candidates, row.labelled, row.unlabelled) == ("label", "rate", 52, 12, 0)
    assert 0.2 < row.low < row.estimate < row.high < 1


def test_unlabelled_rows_are_counted_and_are_no_failures(export):
    file = labelled(export, label="pass _ n/a _ fail fail fail fail pass pass pass pass", edit=list.pop)
    (row,) = export.scores(file).overall.itertuples()
    assert (row.labelled, row.unlabelled, row.estimate) == (8, 4, pytest.approx(52 / 60))


def test_a_stratum_with_no_label_may_have_any_score(export):
    scores = export.scores(labelled(export, label="_ _ _ _ 1 1 1 1 1 1 1 1"))
    (row,) = scores.overall.itertuples()
    assert (row.estimate, row.covered_share) == (1, pytest.approx(1 / 3))
    assert row.low < 1 / 3
    assert np.isnan(estimates(scores)["outcome=success, scenario=chat"])
    assert "66.7% of the traffic is in strata with no label" in repr(scores)


def test_a_file_as_a_european_spreadsheet_saves_it(export):
    def as_excel(rows):
        for row in rows:
            row["trace_id"] = "1,23457E+31" if row["trace_id"] == DIGITS else row["trace_id"].upper()
            row["weight"], row["comment"] = "1,375", "5"

    columns = {
        "label": " ".join(["WAHR"] * 12),
        "Tone": "4,5 3,5 4 4 1 1 1 1 2 2 2 2",
        "who": "Ann " * 11 + "Bo",
    }
    file = Path(labelled(export, delimiter=";", edit=as_excel, **columns))
    file.write_text(f"Round 1;;\n;;\n{file.read_text('utf-8-sig')};;\n", "utf-8-sig")
    scores = export.scores(file)
    assert scores.overall[["score", "kind", "labelled", "estimate"]].values.tolist() == [
        ["label", "rate", 12, pytest.approx(1)],
        ["Tone", "mean", 12, pytest.approx((40 * 4 + 8 * 1 + 12 * 2) / 60)],
    ]
    assert scores.notes == ["Not read, as they hold no labels: who."]
    assert export.scores(file, columns="tone").overall.score.tolist() == ["Tone"]


@pytest.mark.parametrize(("encoding", "delimiter"), [("cp1252", ";"), ("utf-16", "\t"), ("mac_roman", ",")])
def test_a_file_in_one_of_excels_other_encodings(export, encoding, delimiter):
    columns = {
        "label": "1 1 1 1 0 0 0 0 1 1 1 1",
        "comment": "très " * 11 + "–",
        "conversation": "Hi " * 11 + "_",
    }
    file = Path(labelled(export, delimiter=delimiter, **columns))
    file.write_text(file.read_text("utf-8-sig"), encoding)
    scores = export.scores(file)
    assert (estimates(scores)["all"], scores.notes) == (pytest.approx(52 / 60), [])


def test_a_dataframe_serves_too(export):
    frame = export.records().assign(label=lambda rows: rows.outcome == "success")[["trace_id", "label"]]
    assert estimates(export.scores(frame))["all"] == pytest.approx(52 / 60)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"label": "meh"}, r"neither a number nor a known word: row 4 \(\w{32}\) has 'meh' under `label`"),
        ({"label": "1,234"}, "row 4 .* has '1,234'"),
        ({"label": "inf"}, "row 4 .* has 'inf'"),
        ({"label": "4"}, r"both words and a wider scale under `label`: row 4 "),
        ({"trace_id": "ab" * 16}, rf"not among the export's records: row 4 \({'ab' * 16}\)\."),
        ({"trace_id": "ann@example.com"}, r"row 4 \('<EMAIL_1>'\)"),
        ({"trace_id": ""}, "not among the export's records: row 4 "),
        ({"trace_id": DIGITS}, rf"repeated trace ids: row 4 \({DIGITS}\); row 1\d \({DIGITS}\)\."),
    ],
)
def test_a_doubtful_row_is_refused_with_its_number(export, changes, message):
    with pytest.raises(TraceevalError, match=message):
        export.scores(labelled(export, label=LABELS, edit=lambda rows: rows[2].update(changes)))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"id,label\n1,pass\n", "needs a header with `trace_id`"),
        ("a.csv", b"trace_id,label\n", "has no label or score"),
        ("a.csv", b"trace_id,label\n1,pass,fail\n", "row 2: there are more cells"),
        ("a.csv", b'trace_id,label\n1,"pass\n', "row 2: unexpected end"),
        ("a.csv", f"trace_id,label\n{DIGITS},tr\xe8s bien\n".encode("cp1252"), "row 2 .* has 'tr.s bien'"),
        ("a.csv", b"trace_id,label,label\n1,pass,fail\n", "two columns named `label`"),
        ("a.xlsx", b"PK", "is not CSV"),
        ("a.eval", b"PK\x03\x04", "not a whole Inspect AI log"),
        ("a.json", b"[1]", "not a whole Inspect AI log"),
        ("a.json", b'{"eval": {}, "status": "success"}', "has no samples"),
    ],
)
def test_a_file_that_holds_no_scores_gets_a_message(export, name, content, message):
    Path(name).write_bytes(content)
    with pytest.raises(TraceevalError, match=message):
        export.scores(name)


def test_a_candidate_that_was_not_sampled_is_refused(export):
    registry = export.registry()
    with pytest.raises(TraceevalError, match="was not sampled"):
        export.scores(pd.DataFrame({"trace_id": registry.trace_id[~registry.sampled], "label": 1}))


def test_labels_still_come_back_after_a_trace_is_forgotten(export):
    copy = te.Export(shutil.copytree(export.path, "exports/copy"))
    file = labelled(copy, label=LABELS)
    te.forget(DIGITS)
    after = te.Export(copy.path)
    assert after.forgotten == [DIGITS]
    assert estimates(after.scores(file)) == estimates(export.scores(file))


def test_two_runs_are_compared_record_by_record(export, cli):
    # The records differ far more than the runs do.
    labelled(export, "old.csv", label="10 30 50 70 20 40 60 80 15 35 55 _")
    labelled(export, "new.csv", label="12 32 52 73 22 42 62 82 17 37 57 0")
    code, out, _ = cli(
        "scores", export.path, "old.csv", "new.csv", "--format", "jsonl", "--chart", "scores.svg"
    )
    old, new, change = [row for row in map(json.loads, out.splitlines()) if row["by"] == "all"]
    assert (code, change["run"], change["versus"], change["verdict"]) == (0, "new.csv", "old.csv", "higher")
    assert (change["labelled"], change["estimate"]) == (11, pytest.approx(2 + 10 / 60))
    assert new["low"] < old["high"]
    assert "Change in label" in Path("scores.svg").read_text()

    same = export.scores("old.csv", "old.csv")
    assert set(same.changes.verdict) == {"no clear change"}
    assert same.chart().to_dict(validate=True)
    assert "old.csv (2) − old.csv (1)" in cli("scores", export.path, "old.csv", "old.csv")[1]


INSPECT = """
import sys
from inspect_ai import Task, eval
from inspect_ai.dataset import json_dataset
from inspect_ai.log import write_eval_log
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import Score, includes, mean, scorer

def answer(messages, *_):
    if "search" in messages[-1].text and not failed:
        failed.append(True)
        raise ValueError("down")
    output = ModelOutput.from_content("mockllm/model", "success")
    output.usage = ModelUsage()  # or the mock would fetch a tokenizer
    return output

@scorer(metrics={"stars": [mean()]})
def rubric():
    async def score(state, target):
        return Score(value={"stars": state.epoch * 2})
    return score

failed = []
task = Task(json_dataset(sys.argv[1]), scorer=[includes(), rubric()], epochs=2, fail_on_error=False)
(log,) = eval(task, model=get_model("mockllm/model", custom_outputs=answer), log_dir="logs", display="none")
write_eval_log(log, "log.json")
"""


def test_a_real_inspect_run_comes_back_in_both_of_its_formats(export):
    peer("peers/bin/python", "-c", INSPECT, export.path / "formats/inspect.jsonl")
    (log,) = Path("logs").glob("*.eval")
    for file in (log, "log.json"):
        scores = export.scores(file)
        rate, stars = scores.overall.itertuples()
        assert (rate.score, rate.labelled, rate.unlabelled) == ("includes", 11, 1)
        assert rate.estimate == pytest.approx(52 / 60)
        assert (stars.score, stars.kind) == ("rubric.stars", "mean")
        assert estimates(export.scores(file, columns="rubric.stars"))["chat"] == pytest.approx(3)
        assert "an error, which is no failure: 1." in repr(scores)
        assert "no input, whose results are not counted: 1." in repr(scores)


def test_an_inspect_run_that_was_cut_short_gives_what_its_journal_has(export):
    def summary(value):
        return json.dumps([{"id": DIGITS, "epoch": 1, "scores": {"match": {"value": value}}}])

    with zipfile.ZipFile("cut.eval", "w") as log:
        log.writestr("_journal/start.json", "{}")
        log.writestr("_journal/summaries/10.json", summary("P"))
        log.writestr("_journal/summaries/9.json", summary("I"))
    scores = export.scores("cut.eval")
    assert scores.overall[["labelled", "estimate"]].values.tolist() == [[1, 0.5]]
    assert "did not finish" in scores.notes[0]


def test_a_real_promptfoo_run_compares_its_prompts(export):
    Path("provider.js").write_text(
        'module.exports = class { id() { return "own"; } async callApi(prompt, { vars }) {'
        f'return vars.trace_id == "{DIGITS}" ? {{ error: "down" }} : {{ output: prompt }}; }} }};'
    )
    config = {
        "providers": ["file://provider.js"],
        "prompts": ["{{input}}", "success"],
        "tests": f"file://{export.path}/formats/promptfoo.jsonl",
        "defaultTest": {"assert": [{"type": "contains", "value": "success", "metric": "happy"}]},
    }
    Path("config.json").write_text(json.dumps(config))
    options = ("--no-cache", "--no-share", "--no-table", "--output", "results.json", "results.jsonl")
    Path("exit.env").write_text("PROMPTFOO_FAILED_TEST_EXIT_CODE=0")
    peer(
        "promptfoo/node_modules/.bin/promptfoo",
        "eval",
        "-c",
        "config.json",
        "--env-file",
        "exit.env",
        *options,
    )
    for file in ("results.json", "results.jsonl"):
        scores = export.scores(file)
        assert scores.overall.score.tolist() == ["pass", "metric.happy"] * 2
        assert scores.overall.estimate.tolist() == pytest.approx([52 / 60, 52 / 60, 1, 1])
        assert set(scores.overall.labelled) == {10}
        assert scores.changes.estimate[0] == pytest.approx(8 / 60)


def test_a_promptfoo_test_that_checked_nothing_is_no_pass_or_failure(export):
    result = {
        "promptIdx": 0,
        "testIdx": 0,
        "provider": {"id": "echo"},
        "vars": {"trace_id": DIGITS},
        "score": 0,
    }
    broken = {"componentResults": [{"pass": False, "metadata": {"graderError": True}}]}
    results = [result | {"success": True}, result | {"success": False, "gradingResult": broken}]
    Path("results.json").write_text(json.dumps({"results": {"results": results}}))
    with pytest.raises(TraceevalError, match="no label or score"):
        export.scores("results.json")


# Each stratum's candidates, labelled records and pass rate.
DESIGNS = {
    "plain": ([900, 500, 100], [40, 40, 40], [0.8, 0.6, 0.4]),
    "near 1, under a heavy stratum": ([5000, 300, 50], [30, 30, 30], [0.98, 0.8, 0.5]),
    "near 0": ([900, 500, 100], [40, 40, 40], [0.01, 0.02, 0.05]),
    "small strata": ([400, 200, 100, 50, 20, 9], [3] * 6, [0.8, 0.7, 0.6, 0.9, 0.5, 0.5]),
    "one record each": ([50] * 10 + [200] * 5, [1] * 15, [0.7] * 15),
    "one stratum": ([9000], [200], [0.5]),
}


@pytest.mark.parametrize("kind", ["rate", "mean", "scenario", "change"])
def test_the_interval_holds_the_truth_about_95_times_in_100(kind):
    rng, coverage = np.random.default_rng(7), {}
    for name, design in DESIGNS.items():
        sizes, counts, rates = map(np.array, design)
        strata, held = np.repeat(np.arange(len(sizes)), counts), 0
        for _ in range(600):
            # A sampler kept half of the traces at one in three, and these pass a little less.
            weights = rng.choice([1, 3], len(strata))
            chances = rates[strata] * np.where(weights == 3, 0.99, 1)
            truth = sizes @ rates / sizes.sum() * (1 + 3 * 0.99) / 4
            values, scale = (rng.random(len(strata)) < chances) * 1.0, (0, 1)
            chosen = rng.random(len(strata)) < (0.6 if kind == "scenario" else 1)
            if kind == "mean":
                values, truth = 1.0 + rng.binomial(4, chances), 1 + 4 * truth
                scale = (values.min(), values.max())
            if kind == "change":
                values, truth, scale = values - (rng.random(len(strata)) < 0.2), truth - 0.2, (-1, 1)
            found = estimate(Sample(values, (sizes / counts)[strata] * weights, strata), chosen, scale)
            held += found.low <= truth <= found.high
        coverage[name] = held / 600
    assert min(coverage.values()) >= 0.93, coverage
    assert max(coverage["plain"], coverage["one stratum"]) <= 0.975, coverage
    assert np.mean(list(coverage.values())) <= 0.98, coverage


def test_with_equal_weights_it_lies_between_jeffreys_interval_and_the_exact_one():
    for passes, count in [(0, 20), (1, 20), (15, 30), (98, 100), (100, 100)]:
        values = np.array([1.0] * passes + [0.0] * (count - passes))
        found = estimate(Sample(values, np.ones(count), np.zeros(count, int)), np.ones(count, bool), (0, 1))
        exact = beta.ppf(0.025, passes, count - passes + 1) if passes else 0
        assert exact <= found.low <= beta.ppf(0.025, passes + 0.5, count - passes + 0.5)

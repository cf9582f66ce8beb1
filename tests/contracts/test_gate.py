"""`compare` and `drift` as gates, and `roll`."""

import random
from pathlib import Path
from xml.etree import ElementTree

import pytest

import traceeval as te
from tests.contracts.traffic import contract, snapshot, trace

ROUTE = "GET /users/{id}"
# Each release has a day of its own.
FACTORS = {"base": 1, "same": 1, "slow": 1.5, "fast": 0.5}


@pytest.fixture(scope="module")
def week(tmp_path_factory):
    draw = random.Random(5)
    traces = []
    for day, (version, factor) in enumerate([*FACTORS.items(), ("thin", 1), ("unpriced", 1)]):
        for scenario, n in ((ROUTE, 3 if version == "thin" else 400), ("rare <dana.k@example.com>", 2)):
            for k in range(n):
                cost = {"unknown": True} if version == "unpriced" else {"billed": "0.01"}
                ms = factor * draw.lognormvariate(7, 0.3)
                root = {"app.version": version}
                traces.append(trace(f"{version}{scenario}{k}", ms, scenario, day=day, root=root, **cost))
    return snapshot(traces, tmp_path_factory.mktemp("gate"))


@pytest.fixture
def source(week, monkeypatch):
    path = Path(week.source.location.name)
    monkeypatch.setenv("TRACEEVAL_SOURCE", str(path))
    monkeypatch.setenv("TRACEEVAL_CACHE", str(path.with_name(".traceeval")))


def versus(candidate, *more):
    return "compare", "--on", "app_version", "--baseline", "base", "--candidate", candidate, *more


@pytest.mark.parametrize(
    ("candidate", "tolerance", "code", "verdict"),
    [
        ("same", "0", 0, "Passed"),
        ("fast", "0", 0, "Passed"),
        ("slow", "10%", 1, "Regression"),
        ("slow", "60%", 0, "Passed"),
        ("thin", "0", 2, "Too few traces"),
        ("unpriced", "0", 2, "Too few traces"),
    ],
)
def test_compare_fails_only_on_a_regression(cli, source, candidate, tolerance, code, verdict):
    reports = ["--junit", "runs/j.xml", "--markdown", "runs/s.md"]
    found, out, _ = cli(*versus(candidate, "--fail-on", "higher", "--tolerance", tolerance, *reports))
    caveat = ", but 8 of 12 comparisons had too few traces" if code == 0 else ""  # rare, and p99
    assert (found, out.partition(".")[0]) == (code, verdict + caveat)
    summary, junit = Path("runs/s.md").read_text(), Path("runs/j.xml").read_text()
    assert summary.startswith(f"### {verdict}")
    assert "too few traces to check" in summary  # the rare scenario, even when the rest pass
    assert "dana.k" not in summary + junit + out
    counts = ElementTree.fromstring(junit).attrib
    assert (counts["tests"], counts["failures"] != "0", counts["errors"] != "0") == (
        "12",
        code == 1,
        code == 2,
    )


def test_relative_windows(cli, source):
    gate = ["compare", "--fail-on", "higher", "--metric", "latency_ms"]
    assert cli(*gate, "--since", "108h", "--at", "84h", "--until", "60h")[0] == 1
    assert cli(*gate, "--since", "84h", "--at", "60h", "--until", "36h")[0] == 0


def test_the_gate_shows_the_comparisons_own_figures(week):
    comparison = week.compare("app_version", "base", "fast")
    keys = ["scenario", "metric", "quantile"]
    gate, table = (each.to_pandas().set_index(keys).sort_index() for each in (comparison.gate(), comparison))
    for column in ("baseline", "candidate", "n_baseline", "n_candidate"):
        assert gate[column].tolist() == pytest.approx(table[column].tolist())
    assert comparison.gate().ok
    assert comparison.gate("lower").verdict == "regression"


def test_weights_undo_a_sampler_that_keeps_the_slow_traces():
    def side(version, keeps_every):
        for k in range(1, 1001):
            weight = 1 if k > 800 else keeps_every
            if k % weight == 0:
                root = {"app.version": version, "SampleRate": weight}
                yield trace(f"{version}{k}", k, root=root)

    sampled = snapshot([*side("a", 1), *side("b", 5)])
    assert sampled.compare("app_version", "a", "b").gate().ok
    assert not sampled.compare("app_version", "a", "b", weighted=False).gate().ok


@pytest.mark.parametrize(("sessions", "verdict"), [(1, "too few traces"), (60, "regression")])
def test_one_slow_conversation_is_not_a_regression(sessions, verdict):
    traces = [trace(f"{day}-{k}", 100 + k, day=day) for day in (0, 1) for k in range(300)]
    traces += [trace(f"s{k}", 900, day=1, root={"session.id": f"s{k % sessions}"}) for k in range(60)]
    source = snapshot(traces).source
    before, after = (source.snapshot(f"2026-06-0{n}", f"2026-06-0{n + 1}") for n in (1, 2))
    assert before.compare(after, metrics="latency_ms", levels="p95").gate().verdict == verdict
    assert after.drift(before.derive("slow", latency="p95"), fail_on="higher").verdict == verdict


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--tolerance", "10%"], "Add --fail-on"),
        (["--fail-on", "higher", "--tolerance", "10"], "Write it like 10%"),
        (["--fail-on", "higher", "--tolerance", "-5%"], "Write it like 10%"),
    ],
)
def test_a_doubtful_tolerance_is_refused(cli, options, message):
    code, _, err = cli("compare", *options)
    assert code == 2
    assert message in err


@pytest.fixture
def saved(cli, source):
    return cli("derive", "slow", "--scenario", ROUTE, "--latency", "p90", "--until", "2026-06-02")[1].strip()


def day(number):
    return "--since", f"2026-06-0{number}", "--until", f"2026-06-0{number + 1}"


def test_drift_as_a_gate_passes_an_improvement(cli, saved):
    gate = ["drift", saved, "--fail-on", "higher"]
    assert [cli(*gate, *day(n))[0] for n in (2, 3, 4, 5)] == [0, 1, 0, 2]
    assert cli("drift", saved, *day(4))[0] == 1
    assert [cli(*gate, *day(3), "--tolerance", each)[0] for each in ("10%", "1.1", "600%", "0.1")] == [
        1,
        1,
        0,
        2,
    ]
    cli(*gate, *day(3), "--junit", "j.xml")
    assert ElementTree.parse("j.xml").getroot().attrib["failures"] == "1"


def test_roll_keeps_the_rules_and_measures_them_again(cli, saved):
    code, out, err = cli("roll", saved, *day(3))
    assert (code, out) == (0, "contracts/slow-v2.yml\n")
    old, new = te.load_contract(saved), te.load_contract(out.strip())
    assert (new.where, new.pricing_version, str(new.window)) == (
        old.where,
        old.pricing_version,
        "2026-06-03 to 2026-06-04",
    )
    (entry,) = new.evidence["thresholds"]
    assert float(entry["share_at_or_above"]) == new.evidence["selected"] / 400 > 0.4
    assert "quantile" not in entry
    assert f"selects {new.evidence['selected']} traces" in err
    assert cli("drift", out.strip(), *day(3))[0] == 0
    assert cli("roll", saved, *day(3))[1] == out
    assert cli("roll", saved, *day(4))[0] == cli("roll", saved, "--until", "2062-01-01")[0] == 2
    assert cli("roll", saved, "--since", "108h")[1] == "contracts/slow-v3.yml\n"
    assert te.load_contract("contracts/slow-v3.yml").window.since.day == 1
    assert te.check().ok


def test_a_written_contract_rolls_under_its_own_prices(week):
    rolled = week.roll(contract(where={"scenario": ROUTE, "latency_ms_gte": 2000}))
    assert rolled.pricing_version is None
    assert rolled.evidence["thresholds"][0]["n"] == 2003
    assert week.drift(rolled).ok

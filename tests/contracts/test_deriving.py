from decimal import Decimal
from pathlib import Path

import ibis
import pytest

import traceeval as te
from tests import otlp
from tests.contracts.traffic import WEEK, contract, parse, snapshot, trace
from traceeval.clickhouse.engine import Engine
from traceeval.contracts.evidence import Evidence
from traceeval.contracts.selection import Selection
from traceeval.pricing.table import installed


def ladder(scenario, step, n=400, first_day=0):
    """Trace k takes k steps of time, and costs k tenths of a cent."""
    return [
        trace(f"{scenario}{k}", k * step, scenario, billed=str(Decimal(k) / 1000), day=first_day + k % 2)
        for k in range(1, n + 1)
    ]


@pytest.fixture(scope="module")
def week(tmp_path_factory):
    # Each is far slower than the rest, so it would move every threshold if it were counted.
    never_selected = [
        {"app.synthetic": True},
        {"app.eval.eligible": False},
        {"app.user_data.deleted": True},
        {"input.value": None},
        {"deployment.environment.name": "staging"},
    ]
    others = [
        trace(f"x{n}{k}", 99_000, "chat", root=root)
        for n, root in enumerate(never_selected)
        for k in range(9)
    ]
    return snapshot(ladder("chat", 10) + ladder("іздеу", 100) + others, tmp_path_factory.mktemp("derive"))


def test_a_quantile_is_of_the_population_that_the_contract_selects_from(week):
    contract = week.derive("slow", scenario="chat", latency="p99", cost="p90")
    assert contract.rules.written() == {
        "completed": True,
        "environment": "production",
        "scenario_in": ("chat",),
        "outcome_in": ("cancelled", "partial", "policy_blocked", "success", "terminal_error"),
        "latency_ms_gte": 3960,
        "total_cost_usd_gte": Decimal("0.36"),
    }
    assert contract.cost_states == ["billed", "estimated"]
    assert contract.exclude == ["deleted_user_data", "missing_root_input", "synthetic_traffic"]
    assert contract.evidence["snapshot"] == week.fingerprint
    assert contract.evidence["window"] == contract.source_window.written()
    assert parse(contract.to_yaml()).evidence["thresholds"][0] == {
        "scenario": "chat",
        "metric": "end_to_end_latency_ms",
        "value": 3960,
        "quantile": "p99",
        "interval": [3920, 4000],
        "n": 400,
        "share_at_or_above": Decimal("0.0125"),
        "daily": [
            {"day": "2026-06-01", "n": 200, "share_at_or_above": Decimal("0.015")},
            {"day": "2026-06-02", "n": 200, "share_at_or_above": Decimal("0.01")},
        ],
    }


@pytest.mark.parametrize(
    ("asked", "values", "selected"),
    [
        ({}, [39_200], 9),
        ({"latency": "top3"}, [39_800], 3),
        ({"latency": 3900, "cost": "top20"}, [3900, "0.391"], 20),
        ({"scenario": "chat", "latency": "3.9s"}, [3900], 11),
        ({"scenario": "chat", "latency": " 3900 MS"}, [3900], 11),
        ({"scenario": "chat", "cost": "$0.39"}, ["0.39"], 11),
        ({"scenario": "chat", "cost": 0.39}, ["0.39"], 11),
        ({"scenario": "chat", "latency": "P99", "cost": "p90", "combine": "or"}, [3960, "0.36"], 41),
        ({"scenario": "each"}, [3960, 39_600], 10),
        ({"scenario": "each", "cost": "top7"}, ["0.394", "0.394"], 14),
        ({"latency": {"chat": "top2", "іздеу": "top5"}}, [3990, 39_600], 7),
        ({"scenario": "each", "latency": "top9", "cost": {"chat": 0.1}}, [3920, "0.1", 39_200], 18),
        (
            {"scenario": "each", "latency": "top2", "cost": "top3", "combine": "or"},
            [3990, "0.398", 39_900, "0.398"],
            6,
        ),
        ({"scenario": "chat", "latency": "p50", "where": {"total_cost_usd_gte": 0.201}}, [3000], 101),
        ({"scenario": "chat", "latency": "top9", "environment": "any"}, [99_000], 9),
        ({"scenario": "chat", "latency": "top9", "exclude": "synthetic_traffic"}, [99_000], 9),
    ],
)
def test_forms_of_thresholds(week, asked, values, selected):
    contract = parse(week.derive("slow", **asked).to_yaml())
    assert [entry["value"] for entry in contract.evidence["thresholds"]] == list(map(Decimal, values))
    assert contract.evidence["selected"] == len(Selection(contract, week).registry) == selected
    drift = week.drift(contract).to_pandas()
    assert drift.share_now.tolist() == pytest.approx(drift.share_then.tolist(), rel=1e-3)


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"scenario": "chat", "latency": "p99.9"}, "has 400 traces and needs 3,688"),
        ({"latency": "top900"}, "only 800 pass"),
        ({"latency": "1000s"}, "`latency_ms_gte` leaves none"),
        ({"scenario": "caht"}, "did you mean `chat`? There are: chat, іздеу"),
        ({"scenario": ["chat", "caht"]}, "did you mean `chat`?"),
        ({"environment": "prodution"}, "did you mean `production`?"),
        ({"where": ibis._.outcome == "success"}, "Give `where` as a dict"),
        ({"scenario": "chat", "latency": {"chat": 5, "caht": 5}}, "caht, which is not a chosen"),
        ({"scenario": "each", "latency": {"chat": 5}}, "has no threshold"),
        ({"latency": 0.99}, "Write a quantile as p99"),
        ({"latency": "8,000"}, "is not a threshold"),
        ({"latency": "$5"}, "is not a threshold"),
        ({"cost": "5s"}, "is not a threshold"),
        ({"latency": "p100"}, "is not a quantile"),
        ({"cost": "p90", "cost_states": "estimated"}, "known for no trace"),
        ({"scenario": 404}, "Give a name in quotes"),
        ({"combine": "xor"}, "`combine`"),
        ({"where": {"latency_ms_gte": 5}}, "Keep one"),
        ({"where": {"scenario_in": ["chat"]}, "scenario": "іздеу"}, "Keep one"),
    ],
)
def test_refusals_say_why(week, asked, message):
    with pytest.raises(te.TraceevalError) as error:
        week.derive("slow", **asked)
    assert message in str(error.value)


def test_unknown_costs_are_counted_apart_and_never_as_zero():
    unknown = [trace(f"u{k}", 10, None, unknown=True) for k in range(100)]
    partial = [trace("partial", 10, None, billed="9", unknown=True)]
    week = snapshot(ladder(None, 10, n=9) + unknown + partial)
    (entry,) = week.derive("costly", cost="p50").evidence["thresholds"]
    assert (entry["value"], entry["n"], entry["n_partial"], entry["n_unknown"]) == (
        Decimal("0.005"),
        10,
        1,
        100,
    )


def test_auto_takes_the_highest_quantile_that_each_scenario_supports():
    sizes = {"a": 368, "b": 367, "c": 36, "d": 6, "e": 5}
    week = snapshot(each for name, n in sizes.items() for each in ladder(name, 10, n))
    entries = week.derive("slow", scenario="each", latency="auto").evidence["thresholds"]
    assert [entry.get("quantile") for entry in entries] == ["p99", "p95", "p90", "p50", None]
    assert [entry["value"] for entry in entries] == [3650, 3490, 330, 30, 0]


def test_traces_without_scenarios_or_inputs_still_give_a_contract():
    week = snapshot(trace(n, n, None, root={"input.value": None}) for n in (1, 2, 3))
    contract = week.derive("slow", scenario="each", latency="top2")
    assert contract.exclude == ["deleted_user_data", "synthetic_traffic"]
    assert contract.evidence["selected"] == 2


def test_500_scenarios_take_a_handful_of_queries(monkeypatch):
    week = snapshot(trace(f"{n} {k}", n + k, f"s{n}", billed="0.01") for n in range(500) for k in (1, 2, 3))
    queries, raw = [], Engine.raw
    monkeypatch.setattr(Engine, "raw", lambda self, *args: queries.append(args) or raw(self, *args))
    contract = week.derive("slow", scenario="each", latency="top2", cost=0.01)
    assert contract.evidence["selected"] == 1000
    assert len(queries) <= 7
    with pytest.raises(te.TraceevalError, match="and 490 more"):
        week.derive("slow", scenario="each")


@pytest.mark.parametrize(
    ("later", "verdicts"),
    [
        (ladder("chat", 10) + ladder("іздеу", 100), ["fits", "fits"]),
        (ladder("chat", 10) + ladder("іздеу", 150), ["fits", "drifted"]),
        (ladder("chat", 5) + ladder("іздеу", 100), ["drifted", "fits"]),
        (ladder("chat", 10, n=5), ["fits", "no traces"]),
    ],
    ids=["same", "slower", "faster", "too few to tell"],
)
def test_drift(week, later, verdicts):
    drift = snapshot(later).drift(week.derive("slow", scenario="each", latency="p90"))
    assert drift.to_pandas().verdict.tolist() == verdicts
    assert drift.ok == (set(verdicts) == {"fits"})


@pytest.mark.parametrize(
    "change", [{"evidence": None}, {"evidence": {"thresholds": 3}}, {"where": {"latency_ms_gte": 5}}]
)
def test_drift_needs_evidence_for_the_thresholds_as_they_stand(week, change):
    with pytest.raises(te.TraceevalError, match="no `evidence`"):
        week.drift(week.derive("slow").changed(**change))


def test_commands(cli):
    snapshot(ladder("chat", 10) + [trace(f"later{k}", 9000, day=3) for k in range(50)])
    derive = ["derive", "slow", "--source", "spans.jsonl", "--scenario", "chat", "--until", "2026-06-03"]
    assert cli(*derive)[:2] == cli(*derive)[:2] == (0, "contracts/slow-v1.yml\n")
    code, out, err = cli(*derive, "--latency", "p90")
    assert (code, out) == (0, "contracts/slow-v2.yml\n")
    assert "-  latency_ms_gte: 3960\n+  latency_ms_gte: 3600" in err
    assert cli(*derive, "--latency", "p99.9")[:2] == (2, "")
    drift = ["drift", "contracts/slow-v2.yml", "--source", "spans.jsonl"]
    assert cli(*drift)[0] == 1
    assert cli(*drift, "--until", "2026-06-03")[0] == 0


def test_trace_text_with_personal_data_stays_out_of_the_contract(tmp_path):
    odd = trace("odd", 5, "chat", root={"app.outcome": "sent to dana.k@example.com"})
    found = snapshot([*ladder("chat", 10, n=9), odd, trace("named", 5, "for dana.k@example.com")], tmp_path)
    contract = found.derive("slow", scenario="chat", latency=1)
    assert "dana.k" not in contract.to_yaml()
    assert contract.evidence["selected"] == 10
    contract = found.derive("slow", scenario="each", latency=1)
    assert "dana.k" not in contract.to_yaml()
    assert contract.rules.scenario == "chat"
    assert "personal data are left out, with 1 trace" in repr(Evidence(contract))


@pytest.mark.parametrize(
    ("sizes", "chosen", "said"),
    [
        (
            {"eu": 2, "us": 3, None: 1},
            "us",
            "leaves out 3 traces that would count: those with no environment, eu.",
        ),
        ({"staging": 3, "Prod": 1}, "Prod", "leaves out 3 traces that would count: staging."),
        ({"staging": 1, None: 2}, None, "so all count"),
    ],
)
def test_mixed_environments_are_chosen_from_with_a_word(sizes, chosen, said):
    week = snapshot(
        trace(f"{name}{k}", 5, root={"deployment.environment.name": name})
        for name, n in sizes.items()
        for k in range(n)
    )
    derived = week.derive("slow", latency=1)
    assert derived.rules.written().get("environment") == chosen
    assert derived.evidence["selected"] == (sizes[chosen] if chosen else 3)
    assert said in derived.evidence["notes"][0]


def test_each_names_the_scenarios_that_it_drops_or_keeps_whole():
    roots = {"chat": {}, "mute": {"input.value": None}, "trial": {"deployment.environment.name": "dev"}}
    week = snapshot(trace(name, 5, name, root=root) for name, root in roots.items())
    notes = " ".join(week.derive("slow", scenario="each", latency="auto").evidence["notes"])
    assert "has an input: mute." in notes
    assert "has the chosen environment and outcome: trial." in notes
    assert "0 keeps them all: end_to_end_latency_ms of chat." in notes


def stock_traffic():
    """Routes for names, tokens for cost, and no attribute of ours."""
    call = {"gen_ai.operation.name": "chat", "gen_ai.system": "openai", "gen_ai.request.model": "gpt-4o"}
    for k, name in enumerate(["GET /users/81723", "GET /users/5512", "POST /chat, v2: [beta]"] * 3, 1):
        usage = {"gen_ai.usage.input_tokens": 1000 * k, "gen_ai.usage.output_tokens": 10}
        root = otlp.span(f"s{k}", 1, None, {"input.value": "Hi"}, ms=k, name=name)
        yield [root, otlp.span(f"s{k}", 2, 1, call | usage, ms=1)]


def test_derive_names_the_prices_and_saving_pins_them(cli):
    week = snapshot(stock_traffic())
    sampling = {"seed": 1, "strata": ["scenario", "outcome"], "quotas": {"GET /users/{id}/success": 1}}
    derived = week.derive("costly", scenario="each", cost="top2", sampling=sampling)
    assert derived.pricing_version == installed().version
    assert "Cost" in str(Evidence(derived, week).chart().to_dict()["title"])
    path = derived.save(None)
    assert Path(f"contracts/pricing/{installed().version}.yml").read_bytes() == installed().content
    assert te.export(path, "spans.jsonl").records().scenario.tolist() == ["GET /users/{id}"]

    _, out, err = cli("derive", "c", "--source", "spans.jsonl", "--cost", "top2", "--contracts", "other")
    assert "cost ≥ $0.0201 selects 2 traces" in err
    assert te.load_contract(out.strip()).pricing_version == installed().version
    assert te.check("other").to_pandas().file.tolist() == ["c-v1.yml", f"pricing/{installed().version}.yml"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (
            {"where": {"total_cost_usd_gte": 0.001}},
            "add `cost_states: [billed, estimated]` and `pricing_version",
        ),
        (
            {"where": {"any_of": [{"total_cost_usd_gte": 0.001}]}, "pricing_version": installed().version},
            "add `cost_states: [billed, estimated]`.",
        ),
        ({"where": {"scenario": "GET /user/{id}"}}, "did you mean `GET /users/{id}`?"),
        ({"where": {"any_of": [{"scenario": "GET /user/{id}"}]}}, "did you mean `GET /users/{id}`?"),
    ],
)
def test_a_written_contract_that_selects_nothing_is_told_why(fields, message):
    source = snapshot(stock_traffic()).source
    with pytest.raises(te.TraceevalError) as error:
        te.export(contract(**fields), source)
    assert message in str(error.value)
    assert "Loosen" not in str(error.value)


def test_a_window_that_ends_in_the_future_is_refused(cli, week):
    with pytest.raises(te.TraceevalError, match="ends in the future"):
        week.source.snapshot("2062-06-01", "2062-06-02").derive("slow")
    Path("c.yml").write_text(
        contract(pricing_version=installed().version).to_yaml().replace(WEEK[1], "2062-06-08")
    )
    assert "ends in the future" in cli("save", "c.yml")[2]
    assert not Path("contracts").exists()


def test_a_contract_is_titled_by_the_version_that_saving_gave_it(week):
    week.derive("slow", latency=1).save()
    second = week.derive("slow", latency=2)
    assert Evidence(second).title == "Thresholds of slow"
    second.save()
    assert Evidence(second).title == "Thresholds of slow-v2"
    assert second.filter_sha256 == te.load_contract("contracts/slow-v2.yml").filter_sha256


def test_a_misspelt_masking_policy_publishes_nothing(week):
    with pytest.raises(te.TraceevalError, match="redacton"):
        week.derive("slow", payload_policy_version="redacton-v1").save()
    assert not Path("contracts").exists()

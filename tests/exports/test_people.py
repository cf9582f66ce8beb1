"""Users' ids, names and labels leave only as placeholders."""

import re
from pathlib import Path

import pytest

import traceeval as te
from tests import otlp
from tests.exports.traces import all_text, contract, record, request
from traceeval.errors import TraceevalError

LABELS = {"customer_name": "sky strong", "phone": "5552671", "api_key": "tulip77", "release": "2.4.0.1"}
SKY = {
    "user.id": "cus_8841",
    "session.id": "chat-77f1",
    "user.address": "Flat 9, Long Meadow 14",
    **{f"app.{name}": value for name, value in LABELS.items()},
}
PRIVATE = [
    "cus_8841",
    "cus_9902",
    "cus_5150",
    "cus_7373",
    "chat-77f1",
    "Meadow",
    "Sky",
    *list(LABELS.values())[:3],
]
SLOW = {"where": {"latency_ms_gte": 5000}}


@pytest.fixture(scope="module")
def people(home):
    first = {
        "input.value": "Sky here, key tulip77. Ship to long meadow 14 or ring 555-2671.",
        "output.value": "See /orders/cus_8841?s=chat-77f1, Sky.",
        "app.request_id": "cus_8841-1",
    }
    other = {
        "user.id": "cus_9902",
        "input.value": "Merge cus_8841, cus_5150 and cus_7373 into cus_9902.",
        "app.release": "2.4.0.2",
        "app.scenario": "olivia",
    }
    spans = [
        *request("first", SKY | first),
        *request(
            "second", SKY | {"input.value": "Am I cus_8841? Is cus_7373 mine?"}, origin=otlp.NOON + otlp.DAY
        ),
        *request("other", other),
        *request("cancelled", {"user.id": "cus_5150", "app.outcome": "cancelled"}),
        *request("fast", {"user.id": "cus_7373"}, ms=100),
    ]
    (home / "people.yml").write_text(f"labels: {{{', '.join(f'{name}: app.{name}' for name in LABELS)}}}\n")
    return te.connect(otlp.write(home / "people.jsonl", spans), config=home / "people.yml")


def test_a_user_has_one_placeholder_in_every_record_label_and_format(people):
    sampling = {"seed": 1, "strata": ["outcome"], "quotas": {"success": 3}}
    export = te.export(contract(sampling=sampling, **SLOW), people, "out", formats="csv,inspect,promptfoo")
    assert [value for value in PRIVATE if value in all_text(export.path)] == []

    first, second, other = (record(export, name) for name in ("first", "second", "other"))
    user, session = first["user_id"], first["session_id"]
    assert (second["user_id"], second["session_id"], first["request_id"]) == (user, session, f"{user}-1")
    assert first["output"] == f"See /orders/{user}?s={session}, {first['customer_name']}."
    assert first["input"] == "<PERSON_1> here, key <SECRET_1>. Ship to <ADDRESS_1> or ring <PHONE_1>."

    # A candidate that was not sampled, and a user of the window who is no candidate.
    (unsampled,) = export.registry().query("not sampled").user_id
    assert other["input"] == f"Merge {user}, {unsampled} and <USER_ID_4> into {other['user_id']}."
    assert second["input"] == f"Am I {user}? Is <USER_ID_4> mine?"
    assert len({user, unsampled, other["user_id"], "<USER_ID_4>"}) == 4
    assert (first["release"], other["release"], other["scenario"]) == ("2.4.0.1", "2.4.0.2", "olivia")
    assert te.refill(export, people, "again").manifest["records_sha256"] == export.manifest["records_sha256"]


def test_two_people_stay_two_in_roots_over_two_days(cli):
    spans = [
        *request("a", {"user.id": "ann@example.com"}),
        *request("b", {"user.id": "bob@example.com"}, origin=otlp.NOON + otlp.DAY),
    ]
    code, out, _ = cli("roots", otlp.write("spans.jsonl", spans), "--format", "csv")
    assert (code, re.findall(r"<EMAIL_\d>|\w+@", out)) == (0, ["<EMAIL_1>", "<EMAIL_2>"])


@pytest.mark.parametrize("trace_id", ["ann@example.com/17", "whatsapp:+14155552671"])
def test_a_trace_id_that_names_a_person_is_refused(trace_id):
    Path("roots.csv").write_text(f"trace_id,started_at,latency_ms\n{trace_id},2026-06-01 10:00:00,900\n")
    with pytest.raises(TraceevalError, match="A trace id holds") as refusal:
        te.export(contract(), "roots.csv", "out")
    assert trace_id not in str(refusal.value) and not Path("out").exists()


def test_the_commonest_masked_values_lead_to_a_policy_that_keeps_them(cli):
    said = {"output.value": "Write to help@acme.example. The password is tulip77xyz"}
    spans = [
        each
        for n, user in enumerate(("u_1", "u_1", "u_2"))
        for each in request(
            n + 1, said | {"user.id": user, "input.value": f"I am {user}, {user}@example.com"}
        )
    ]
    spans += request(9, {"input.value": "I am gone@example.com"})
    spans.append(otlp.span(9, 3, 1, {"app.user_data.deleted": True}, origin=otlp.NOON + 20 * otlp.DAY))
    file = otlp.write("spans.jsonl", spans)
    assert te.masked_values(contract(), file).to_numpy().tolist() == [
        ["EMAIL", "help@acme.example", 3, 2],
        ["SECRET", "tul…", 3, 2],
        ["EMAIL", "u_1@example.com", 2, 1],
        ["EMAIL", "u_2@example.com", 1, 1],
    ]
    assert list(Path().iterdir()) == [file]

    Path("contracts/redaction").mkdir(parents=True)
    Path("contracts/redaction/team-v1.yml").write_text("keep_values: [help@acme.example]\n")
    Path("eval.yml").write_text(contract(payload_policy_version="team-v1").to_yaml())
    code, out, _ = cli("masked-values", "eval.yml", "--source", file, "--top", 2)
    assert (code, [line.split()[1] for line in out.splitlines()[2:]]) == (0, ["tul…", "u_1@example.com"])
    assert cli("masked-values", "eval.yml", "--source", file, "--top", 0)[0] == 2

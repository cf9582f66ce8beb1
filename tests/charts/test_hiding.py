"""Tables, charts and streams of rows hide the same things."""

import csv
import io
import json
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

import traceeval as te
from tests import otlp
from tests.analyses.roots import root, snapshot_of
from traceeval import masking
from traceeval.display.hiding import masked, masked_by
from traceeval.display.results import Result

PEOPLE = [
    {"customer_name": "zorblat", "phone": "5550123", "api_key": "hunter2x", "staff": "EMP-12345"},
    {"customer_name": "quuxley", "phone": "5550199", "api_key": "swordfish9", "staff": "EMP-54321"},
]
DAY_MS = 86_400_000


def test_labels_are_hidden_by_their_column_and_the_teams_policy(cli):
    labels = {name: f"app.{name}" for name in [*PEOPLE[0], "contact", "release_version"]}
    Path("traceeval.yml").write_text(json.dumps({"source": "t.jsonl", "labels": labels}))
    Path("staff.yml").write_text("patterns: {STAFF: 'EMP-\\d+'}")
    masking.publish_policy("staff.yml")
    spans = [
        otlp.span(
            n + 1,
            1,
            at=n * DAY_MS,
            ms=100 + n,
            attributes={f"app.{name}": value for name, value in person.items()}
            | {"app.scenario": "olivia", "app.release_version": f"2.4.0.{n + 1}", "user.id": f"u-{n}7"}
            | {"app.contact": f"person{n}@example.com"},
        )
        for n, person in enumerate(PEOPLE)
    ]
    otlp.write("t.jsonl", spans)
    week = te.connect().snapshot()
    tails = week.tails([*PEOPLE[0], "scenario", "release_version", "user_id"])
    listed = cli("roots", "--format", "csv")[1]
    names = json.dumps([week.tails(name).chart().to_dict() for name in tails.by])
    for text in (repr(tails), tails._repr_html_(), tails.to_markdown(), names, listed):
        assert not [value for person in PEOPLE for value in person.values() if value in text]
        assert all(kept in text for kept in ("olivia", "2.4.0.1", "2.4.0.2", "u-07"))
    assert [row["contact"] for row in csv.DictReader(io.StringIO(listed))] == ["<EMAIL_1>", "<EMAIL_2>"]
    with masked_by(masking.default_masker()):
        assert "EMP-12345" in repr(tails)


@pytest.mark.parametrize("column", ["user_id", "session_id"])
def test_ids_are_shown_only_if_they_are_opaque(column):
    opaque = ["u-17", "123456", "user_0042", "auth0|5f7c8ec7c33c6c004bbafe82", "a3f9c2e1b4d5a6f7", "user-a"]
    telling = ["ann@example.com", "+14155550123", "Ann Lee", "olivia", "jsmith", "maria.lopez85"]
    shown = masked(pd.DataFrame({column: opaque + telling}))[column].tolist()
    assert shown[: len(opaque)] == opaque
    assert len({text for text in shown[len(opaque) :] if text.startswith("<")}) == len(telling)


def test_a_number_is_hidden_only_in_a_column_that_is_private():
    counts = {
        name: [5550123]
        for name in ("n", "input_tokens", "tokens", "users", "accounts", "user_id", "passed", "pass")
    }
    (row,) = masked(pd.DataFrame({"phone": [5550123], **counts})).to_numpy().tolist()
    assert row == ["<PHONE_1>", *[5550123] * len(counts)]


def test_a_title_and_a_value_column_follow_the_column_that_they_name():
    rows = pd.DataFrame({"column": ["customer_name", "scenario"], "value": ["quuxley", "olivia"]})
    result = Result("olivia, for zorblat", rows, ["quuxley waits longest."])
    result.labels = [("customer_name", "zorblat")]
    lines = repr(result).splitlines()
    assert (lines[0], lines[-1]) == ("olivia, for <PERSON_2>", "<PERSON_1> waits longest.")
    assert [line.split()[1] for line in lines[3:5]] == ["<PERSON_1>", "olivia"]


def test_each_part_of_a_stratum_follows_its_column():
    rows = pd.DataFrame({"stratum": ["customer_name=zorblat, scenario=olivia"]})
    assert masked(rows).stratum[0] == "customer_name=<PERSON_1>, scenario=olivia"


def test_a_long_table_is_cut_and_arrow_money_stays_exact():
    amounts = pd.array([Decimal("0.000000000001"), None] * 150, pd.ArrowDtype(pa.decimal128(38, 12)))
    result, table, rows = Result("", pd.DataFrame({"spend_usd": amounts})), io.StringIO(), io.StringIO()
    result.write(table)
    result.write(rows, "csv")
    assert table.getvalue().splitlines()[-1] == "The first 100 of 300 rows; --format csv gives them all."
    assert rows.getvalue().splitlines()[1:] == ["0.000000000001", '""'] * 150


def test_a_placeholder_is_the_same_person_in_a_long_table_and_its_chart():
    roots = [root(user_id=f"person{n:03}@example.com") for n in [*range(120), 119, 119]]
    tails = snapshot_of(roots).tails("user_id")
    user, _, traces = repr(tails).splitlines()[3].split()[:3]
    assert (user, traces) == (tails.chart().to_dict()["params"][0]["value"][0], "3")

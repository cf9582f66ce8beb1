"""A cell is masked by its value and its column's name."""

import random

import pytest

from traceeval.masking import Masker, default_masker
from traceeval.masking.policy import Policy

KEY = "sk-abcDEF1234567890abcDEF"
THINGS = (
    "scenario",
    "model",
    "models",
    "tool",
    "service",
    "name",
    "root_name",
    "app_version",
    "plan",
    "trace_id",
)


@pytest.mark.parametrize(
    ("column", "value", "expected"),
    [
        ("customer_name", "olivia", "<PERSON_1>"),
        ("app.customerName", "Acme & Sons 2", "<PERSON_1>"),
        ("phone", "12", "<PHONE_1>"),
        ("phone_number", "ask reception", "<PHONE_1>"),
        ("api_key", "plain", "<SECRET_1>"),
        ("email", "ann", "<EMAIL_1>"),
        ("shipping_address", "The Old Mill", "<ADDRESS_1>"),
        ("user_id", "7", "<USER_ID_1>"),
        ("user_id", "ann@example.com", "<EMAIL_1>"),
        ("username", "admin", "<USER_ID_1>"),
        ("session_id", "s_000", "<SESSION_ID_1>"),
        ("customer", "olivia", "<PERSON_1>"),
        ("assignee", "amy wong", "<PERSON_1>"),
        ("scenario", "refund for Maria Gonzalez", "refund for <PERSON_1>"),
        ("root_name", "GET /users/john.smith", "GET /users/<PERSON_1>"),
        ("error_type", "No order for Olivia", "No order for <PERSON_1>"),
        ("client_ip", "2.4.0.1", "<IP_1>"),
        ("note", "4111 1111 1111 1111", "<CARD_1>"),
        ("note", "\\" + "u005c" * 40 + "u0041", "<WITHHELD>"),
    ],
)
def test_hidden(column, value, expected):
    assert default_masker().scope().mask_cell(column, value) == expected


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("scenario", "olivia"),
        ("scenario", "Olivia"),
        ("name", "invoke_agent Olivia"),
        ("prompt_version", "emma"),
        ("app_version", "2.4.0.1"),
        ("app_version", "120.33.7.201"),
        ("release", "2.4.0.2"),
        ("model", "Nous Hermes Adam"),
        ("tool", "ask_maria"),
        ("service", "jack-daniels"),
        ("customer", "enterprise"),
        ("account", "premium"),
        ("auth", "oauth"),
        ("has_phone", "yes"),
        ("phone", ""),
        ("phone", "<PHONE_3>"),
        ("trace_id", "2018678836144587"),
    ],
)
def test_kept(column, value):
    scope = default_masker().scope()
    scope.mask_cell("customer_name", "Olivia")
    assert scope.mask_cell(column, value) == value


@pytest.mark.parametrize("column", THINGS)
def test_an_address_or_key_is_hidden_in_any_column(column):
    scope = default_masker().scope()
    assert scope.mask_cell(column, "for ann@example.com") == "for <EMAIL_1>"
    assert scope.mask_cell(column, KEY) == "<SECRET_1>"


def test_two_values_never_read_alike_and_one_always_does():
    values = [
        "Maria",
        "Maria Lopez",
        "maria lopez",
        "a@x.org",
        "A@x.org",
        "+1 415 555 2671",
        "(415) 555-2671",
    ]
    for seed in range(20):
        chance, scope, seen = random.Random(seed), default_masker().scope(), {}
        for _ in range(60):
            cell = chance.choice(["customer_name", "note", "phone"]), chance.choice(values)
            assert seen.setdefault(cell, scope.mask_cell(*cell)) == scope.mask_cell(*cell)
        assert len({(column, masked) for (column, _), masked in seen.items()}) == len(seen)


def test_a_hidden_label_is_hidden_in_the_notes_too():
    scope = default_masker().scope()
    assert scope.mask_cell("customer_name", "Blue Sky") == "<PERSON_1>"
    assert scope.mask("Too few traces for Blue Sky.") == "Too few traces for <PERSON_1>."


def test_the_teams_policy_applies():
    policy = Policy(
        patterns={"EMPLOYEE": r"EMP-\d+"},
        drop_fields=("notes",),
        keep_values=("Acme",),
        keep_kinds=("PHONE",),
    )
    cells = [("tool", "EMP-1"), ("notes", "x"), ("customer_name", "acme"), ("phone", "5552671")]
    scope = Masker(policy).scope()
    assert [scope.mask_cell(*cell) for cell in cells] == ["<EMPLOYEE_1>", "<DROPPED>", "acme", "5552671"]

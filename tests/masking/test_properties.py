"""What must hold for any input: nothing planted survives, JSON stays JSON, and work grows linearly."""

import json
import sys
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from traceeval.masking import Masker, default_masker
from traceeval.masking.policy import Policy
from traceeval.masking.text import Text

PLANTED = [
    "ann.lee@example.com",
    "4111 1111 1111 1111",
    "5500000000000004",
    "+7 701 123 45 67",
    "(415) 555-2671",
    "DE89370400440532013000",
    "203.0.113.77",
    "2001:db8::8a2e:370:7334",
    "536-90-4399",
    "sk-abcDEF1234567890abcDEF",
    "Margaret Okafor",
    "Айгерим Серикбаева",
    "ул. Абая, д. 10",
]
# Pieces that start, end or confuse a rule.
PIECES = [
    *PLANTED, *"\"'\\{}[](),:=&%;|<>@.-+/\n\t 1aA", "password", "password: ", "password='", "token=",
    "phones", "name", "first_name", "address", "value", "note", "dob", "Authorization", "my name is ",
    "пароль ", "://u:", " -u a:", "1234567", "\\u0022", "\\n", "%22", "%5C", "&quot;", "\u200b", "\ud83d",
    "\ufdd0", "b'%PDF-", "a,dob\n", "<note>",
    "-----BEGIN PRIVATE KEY-----", "data:;base64,", "<EMAIL_1>", "born 1.2.1990", "x1y2z3",
    "password: str = ", "setToken(", "auth=(", "login -p ", "(a, phone) values (", "id  password\n",
    "<tr><th>dob", "<tr><td>", "kind: Secret\ndata:\n  a: ", "name: pwd\nvalue: ", "密码", "Jan 5", "echo ",
]  # fmt: skip
tricky = st.lists(st.sampled_from(PIECES), max_size=7).map("".join)
keys = st.sampled_from(["password", "phones", "first_name", "address", "value", "note", "card"]) | tricky
numbers = st.sampled_from([4111111111111111, -4111111111111111, 87011234567, 1234567, 1.5e-7, 415.5552671])
dumps = st.builds(
    lambda ascii_only, indent: lambda value: json.dumps(value, ensure_ascii=ascii_only, indent=indent),
    st.booleans(),
    st.sampled_from([None, 1]),
)


class Nested(str):
    """A string that holds JSON."""


def nested(value, dump):
    text = Nested(dump([value]))
    text.value = [value]
    return text


documents = st.recursive(
    tricky | numbers | st.none() | st.booleans(),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(keys, inner, max_size=3)
        | st.builds(nested, inner, dumps)
    ),
    max_leaves=8,
)
WRAPPINGS = {
    "json": lambda text: json.dumps({"content": text}),
    "utf-8 json": lambda text: json.dumps([text], ensure_ascii=False),
    "cut json": lambda text: json.dumps({"content": text + " and so on"})[:-6],
    "repr": lambda text: repr({"content": text}),
    "url": lambda text: "https://example.com/?q=" + quote(text, safe="", errors="replace"),
    "prose": lambda text: f"Got this:\n{text}\nThat is all.",
}


def assert_same_shape(original, masked):
    """`masked` is parsed with objects as tuples of pairs."""
    if isinstance(original, Nested) and isinstance(masked, str) and not masked.startswith("<"):
        assert_same_shape(original.value, json.loads(masked, object_pairs_hook=tuple))
    elif isinstance(original, dict | list):
        items = [item for _, item in masked] if isinstance(original, dict) else masked
        for one, other in zip(
            original.values() if isinstance(original, dict) else original, items, strict=True
        ):
            assert_same_shape(one, other)


@settings(max_examples=400)
@given(documents, dumps)
def test_json_stays_json_of_the_same_shape_at_every_depth(document, dump):
    masked = default_masker().scope().mask(dump([document]))
    assert_same_shape([document], json.loads(masked, object_pairs_hook=tuple))


@settings(max_examples=200)
@given(documents)
def test_json_stays_json_under_a_teams_policy(document):
    policy = Policy(drop_fields=("note",), patterns={"REF": "1234567", "WIDE": "x1y2z3[^a]{0,9}"})
    masked = Masker(policy).scope().mask(json.dumps({"a": document}))
    assert list(json.loads(masked)) == ["a"]


@settings(max_examples=300)
@given(st.sampled_from(PLANTED), tricky, tricky, st.lists(st.sampled_from(sorted(WRAPPINGS)), max_size=4))
def test_no_planted_value_survives(value, before, after, wrappings):
    text = f"{before.replace(value, '')} and then {value} with {after.replace(value, '')}"
    for name in wrappings:
        text = WRAPPINGS[name](text)
    assert value in Text(text).plain
    read = Text(default_masker().scope().mask(text)).plain
    assert value[:7] not in read.partition("then")[2][:12]
    assert value not in read


@given(st.text(st.sampled_from("bcxz \\\"'%&;\n{}[]:,é語😀\ud800\u00a0\ufdd0"), max_size=60))
def test_text_without_findings_comes_back_identical(text):
    assert default_masker().scope().mask(text) == text


def lines_run(text):
    """Calls made: unlike time, they do not depend on the machine. benchmarks/ times the patterns."""
    steps = 0

    def count(*_):
        nonlocal steps
        steps += 1

    default_masker().scope().mask(text)  # compiles patterns and fills caches
    sys.setprofile(count)
    try:
        default_masker().scope().mask(text)
    finally:
        sys.setprofile(None)
    return steps


@settings(max_examples=60)
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=4).map("".join))
def test_work_grows_linearly(unit):
    assert lines_run(unit * 800) < 5 * lines_run(unit * 200) + 500


@pytest.mark.parametrize(
    "unit",
    [
        '{"address":',
        '{"phones":[',
        "password=",
        "dob: ",
        "John ",
        "1 ",
        "a,dob\n",
        "\\",
        '["a","dob"],',
        "a  dob\n",
    ],
)
def test_work_grows_linearly_on_what_never_closes(unit):
    assert lines_run(unit * 2000) < 5 * lines_run(unit * 500) + 500

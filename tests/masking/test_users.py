"""What a trace's attributes say about its user is hidden in all its texts."""

import json

import pytest

from traceeval.masking import KnownValue, Masker, default_masker, user_values
from traceeval.masking.policy import Policy


def masked(attributes, text):
    return default_masker().scope(user_values(attributes)).mask(text)


@pytest.mark.parametrize(
    ("key", "value", "kind"),
    [
        ("user.id", "u_17", "USER_ID"),
        ("user.id", 48213, "USER_ID"),
        ("user.id", "ann@example.com", "EMAIL"),
        ("enduser.id", "auth0|5f7c", "USER_ID"),
        ("enduser.pseudo.id", "QdH5CAWJ", "USER_ID"),
        ("langfuse.user.id", "u_17", "USER_ID"),
        ("traceloop.association.properties.user_id", "u_17", "USER_ID"),
        ("ai.telemetry.metadata.userId", "u_17", "USER_ID"),
        ("user.name", "a.einstein", "USER_ID"),
        ("user.name", "Hope Strong", "PERSON"),
        ("user.full_name", "hope strong", "PERSON"),
        ("customer_name", "Sky", "PERSON"),
        ("user.email", "ann@example.com", "EMAIL"),
        ("user.phone", "555 2671", "PHONE"),
        ("user.address", "The Old Mill", "ADDRESS"),
        ("session.id", "s_000", "SESSION_ID"),
        ("gen_ai.conversation.id", "conv_5j66", "SESSION_ID"),
        ("gcp.vertex.agent.session_id", "s_000", "SESSION_ID"),
    ],
)
def test_an_attribute_gives_a_value_and_its_kind(key, value, kind):
    assert user_values({key: value}) == [KnownValue(kind, str(value))]
    assert masked({key: value}, f"Seen: {value}.") == f"Seen: <{kind}_1>."


def test_json_that_describes_the_request_is_read():
    attributes = {
        "metadata": json.dumps({"thread_id": "t9", "plan": "pro", "customer": {"id": 7, "name": "Sky Lo"}}),
        "llm.invocation_parameters": json.dumps({"user": "u_17", "max_tokens": 100}),
        "langfuse.trace.metadata": '{"cut off',
    }
    assert [known[:2] for known in user_values(attributes)] == [
        ("SESSION_ID", "t9"),
        ("USER_ID", "7"),
        ("PERSON", "Sky Lo"),
        ("USER_ID", "u_17"),
    ]


def test_other_attributes_give_nothing():
    attributes = {
        "service.name": "olivia",
        "tool.name": "lookup",
        "gen_ai.agent.name": "Maria",
        "server.address": "api.example.com",
        "user_agent.original": "curl/8.5",
        "thread.id": 140234,
        "llm.token_count.prompt": 1842,
        "input.value": '{"user_id": "someone-else"}',
        "retrieval.documents.0.document.metadata": '{"user_id": "an-author"}',
        "user.id": "",
        "session.id": None,
        "user.email": "null",
    }
    assert user_values(attributes) == []


@pytest.mark.parametrize(
    ("attributes", "text", "expected"),
    [
        (
            {"user.full_name": "Will Strong"},
            "Will you help? Hi Will, a strong case. STRONG, will_strong, Mr Strong",
            "Will you help? Hi <PERSON_1>, a strong case. STRONG, <PERSON_1>, Mr <PERSON_1>",
        ),
        ({"user.full_name": "Ерасыл Жумагазы"}, "жумагазы, Ерасылға", "<PERSON_1>, <PERSON_1>"),
        ({"user.full_name": "王伟"}, "你好王伟先生", "你好<PERSON_1>先生"),
        (
            {"user.address": "7 Old Mill, Little Snoring"},
            "To 7 old mill or 7 Old Mill,\nLittle Snoring. The old mill is shut.",
            "To <ADDRESS_1> or <ADDRESS_1>. The old mill is shut.",
        ),
        (
            {"user.phone": "+34612345678"},
            "612 34 56 78 = (+34) 612-345-678",
            "<PHONE_1> = <PHONE_1>",
        ),
        ({"user.id": "auth0|5f7c"}, "/u/auth0%7C5F7C?x auth0|5f7c9", "/u/<USER_ID_1>?x auth0|5f7c9"),
        (
            {"user.id": 4821},
            '{"a": 4821, "b": "$4821 or 0.4821"}',
            '{"a": "<USER_ID_1>", "b": "$4821 or 0.4821"}',
        ),
        (
            {"user.id": "42"},
            "42 rows for user 42 at /users/42",
            "42 rows for user <USER_ID_1> at /users/<USER_ID_1>",
        ),
        (
            {"user.id": "user", "session.id": "default"},
            '{"role": "user", "user_id": "user", "mode": "default"}',
            '{"role": "user", "user_id": "<USER_ID_1>", "mode": "default"}',
        ),
    ],
)
def test_every_spelling_is_hidden_and_plain_words_stay(attributes, text, expected):
    assert masked(attributes, text) == expected


def test_an_id_keeps_the_placeholder_that_its_label_has():
    labels = default_masker().scope()
    labels.mask_cell("user_id", "u_1")
    known = KnownValue("USER_ID", "u_2", labels.mask_cell("user_id", "u_2"))
    scope = default_masker().scope([known])
    assert scope.mask("u_2: my login is ann77, his login is bob77") == (
        "<USER_ID_2>: my login is <USER_ID_1>, his login is <USER_ID_3>"
    )


def test_the_policy_may_keep_them():
    masker = Masker(Policy(keep_kinds=("SESSION_ID",), keep_values=("load-test",)))
    scope = masker.scope(user_values({"session.id": "s_1", "user.id": "load-test", "customer.id": "c_1"}))
    assert scope.mask("s_1 load-test c_1") == "s_1 load-test <USER_ID_1>"

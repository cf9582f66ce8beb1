import base64
import json
import random
import re
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from traceeval.masking import MaskingError, default_masker


@pytest.fixture
def scope():
    return default_masker().scope()


def test_one_value_keeps_one_placeholder_numbered_by_first_appearance(scope):
    assert scope.mask("b@x.org, a@x.org, B@X.org") == "<EMAIL_1>, <EMAIL_2>, <EMAIL_1>"
    assert scope.mask("a@x.org +7 701 123 45 67 = 87011234567") == "<EMAIL_2> <PHONE_1> = <PHONE_1>"
    assert scope.counts == {"EMAIL": 4, "PHONE": 2}
    assert default_masker().scope().mask("a@x.org") == "<EMAIL_1>"


def test_a_placeholder_already_in_the_text_is_not_given_to_another_value(scope):
    assert scope.mask("<EMAIL_1> and a@x.org") == "<EMAIL_1> and <EMAIL_2>"


def test_json_keeps_its_formatting_and_number_spellings(scope):
    text = '{ "a" : 1.50E+3,\n "b":"\\u00e9\\/",  "card" :4111111111111111 }'
    assert scope.mask(text) == text.replace("4111111111111111", '"<CARD_1>"')


def test_a_number_in_nested_json_becomes_a_string_at_its_own_depth(scope):
    text = json.dumps({"a": json.dumps({"b": json.dumps({"c": [4111111111111111, 2]})})})
    assert json.loads(json.loads(json.loads(scope.mask(text))["a"])["b"]) == {"c": ["<CARD_1>", 2]}


def test_a_value_known_in_one_place_is_hidden_in_all(scope):
    record = {
        "input": "Zorblat forgot tulip77, see 7654321. Позвоните Жумагазы или Кайсарбеку.",
        "tool": {"first_name": "Zorblat", "password": "tulip77", "passport": 7654321},
        "output": "Меня зовут Кайсарбек Жумагазы",
    }
    masked = scope.mask_value(record)
    assert (
        masked["input"]
        == "<PERSON_1> forgot <SECRET_1>, see <PASSPORT_1>. Позвоните <PERSON_2> или <PERSON_2>."
    )
    assert masked["tool"] == {
        "first_name": "<PERSON_1>",
        "password": "<SECRET_1>",
        "passport": "<PASSPORT_1>",
    }


def test_a_record_keeps_its_types_and_every_key(scope):
    kept = {"cost": Decimal("0.10"), "at": datetime(2026, 6, 1, tzinfo=UTC), 7: None, "n": 1.5, "ok": True}
    masked = scope.mask_value({**kept, "a@x.org": 1, "A@x.org": 2, "file": b"\x89PNG"})
    assert masked == {**kept, "<EMAIL_1>": 1, "<EMAIL_1> (2)": 2, "file": "<ATTACHMENT_1>"}


@pytest.mark.parametrize("encode", [base64.b64encode, base64.encodebytes, base64.urlsafe_b64encode])
def test_attachments_are_withheld_and_counted(scope, encode):
    data = encode(random.Random(0).randbytes(3001)).decode().strip()
    assert scope.mask(json.dumps({"source": data, "n": 1})) == '{"source": "<ATTACHMENT_1>", "n": 1}'
    assert scope.counts == {"ATTACHMENT": 1}


def test_what_cannot_be_masked_is_refused_without_its_content(scope):
    deep = ["ann@example.com"]
    for _ in range(100_000):
        deep = [deep]
    for value in (deep, "ann@example.com \\" + "u005c" * 40 + "u0041"):
        with pytest.raises(MaskingError) as error:
            scope.mask_value(value)
        assert "ann" not in str(error.value).replace("cannot", "")


@pytest.mark.parametrize(
    "text",
    [
        "I'm 1⟦Maria Gonzalez⟧. Hi 1⟦Maria⟧! Ms 1⟦Gonzalez⟧ or 1⟦M. Gonzalez⟧? 1⟦MARIA GONZALEZ⟧'s card",
        "1⟦Maria⟧ called. Mrs 1⟦Gonzalez⟧ paid. The full name is 1⟦Maria Elena Gonzalez⟧.",
        "1⟦Maria Gonzalez⟧ wrote, and 1⟦Maria⟧ waits. 2⟦Maria Lopez⟧ called: 2⟦Maria⟧ knows 1⟦Gonzalez⟧.",
        "1⟦John Smith⟧ and 2⟦Mary Smith⟧: 1⟦J. Smith⟧ pays for 2⟦Mary⟧, not for 3⟦Mario⟧.",
        "Mr 1⟦Okafor⟧ came with Mrs 2⟦Okafor⟧, and Mr. 1⟦Okafor⟧ paid.",
        '{"first_name": "1⟦Zorblat⟧", "last_name": "1⟦Quux⟧", "note": "for 2⟦José⟧ or 2⟦Jose Ruiz⟧"}',
        "Я 1⟦Иван Петров⟧. Передайте 1⟦Ивану⟧, что 2⟦Анна Петрова⟧ ждёт 1⟦Ивана Петрова⟧ с 2⟦Анной⟧.",
        "Пришли 1⟦Мария⟧ и 2⟦Марина⟧. Скажите 2⟦Марине⟧ и 1⟦Марии⟧, что 3⟦Павел⟧ ждёт. Нет 3⟦Павла⟧.",
        "1⟦Айгерім Серікбаева⟧ келді. 1⟦Айгерімге⟧ және 2⟦Ержанға⟧ жаздым. Спасибо, 1⟦Айгерим⟧ и 2⟦Ержан⟧!",
    ],
)
def test_one_person_has_one_placeholder(scope, text):
    mark = re.compile(r"(\d)⟦(.*?)⟧")
    assert scope.mask(mark.sub(r"\2", text)) == mark.sub(r"<PERSON_\1>", text)


def test_people_keep_their_placeholders_from_text_to_text():
    given, family = (
        ["Maria", "John", "Priya", "Ahmed", "Olga"],
        ["Gonzalez", "Okafor", "Nguyen", "Kowalski", "Rossi"],
    )
    for seed in range(30):
        chance, scope = random.Random(seed), default_masker().scope()
        people = list(zip(chance.sample(given, 3), chance.sample(family, 3), strict=True))
        placeholders = [scope.mask(f"{first} {last}") for first, last in people]
        assert len(set(placeholders)) == 3
        for _ in range(10):
            first, last = person = chance.choice(people)
            form = chance.choice(
                [first, last, f"{first[0]}. {last}", f"{last} {first}", f"{first} {last}".lower()]
            )
            assert scope.mask(f"Please ask {form}.") == f"Please ask {placeholders[people.index(person)]}."


def test_a_scope_tells_what_it_replaced(scope):
    scope.mask(
        json.dumps({"to": "a@x.org, a@x.org, Иван", "password": 'a"b', "file": "iVBORw0KGg" + "A" * 999})
    )
    scope.mask_cell("owner_email", "a@x.org")
    assert scope.replaced.most_common(1) == [(("EMAIL", "a@x.org"), 3)]
    assert set(scope.replaced) == {
        ("EMAIL", "a@x.org"),
        ("PERSON", "Иван"),
        ("SECRET", 'a"b'),
        ("ATTACHMENT", "iVBORw0KGg" + "A" * 190),
    }
    assert scope.replaced.total() == scope.counts.total()

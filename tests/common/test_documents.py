import json
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from traceeval.common import documents
from traceeval.common.documents import (
    Document,
    canonical_json,
    content_sha256,
    parse_yaml,
    plain_decimal,
    read_yaml,
    to_yaml,
    validate,
)
from traceeval.errors import TraceevalError

TEXT = st.text("aZ09 .:-#'\"\\{}[],&*!|>%@\n\tӘя🙂", max_size=12) | st.sampled_from(
    ["no", "null", "1.5", "2026-06-01"]
)


def mappings(numbers):
    values = st.recursive(
        st.none() | st.booleans() | st.integers() | numbers | TEXT,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
        max_leaves=8,
    )
    return st.dictionaries(TEXT, values, max_size=4)


@given(mappings(st.decimals(-(10**9), 10**9, places=12)))
def test_what_is_written_reads_back(data):
    assert parse_yaml(to_yaml(data), "f") == data


@given(mappings(st.floats(allow_nan=False, allow_infinity=False)), st.sampled_from([None, 2]))
def test_the_json_form_reads_as_any_other_yaml(data, indent):
    text = "# note\n\n" + json.dumps(data, indent=indent, ensure_ascii=False)
    assert repr(parse_yaml(text, "f")) == repr(parse_yaml(f"---\n{text}", "f"))


def test_fractions_are_exact_and_times_and_words_stay_text():
    data = parse_yaml("cost: 0.07\nat: 2026-06-01T00:00:00Z\ncountry: no\nhour: 16:30", "f")
    assert data == {"cost": Decimal("0.07"), "at": "2026-06-01T00:00:00Z", "country": "no", "hour": "16:30"}
    assert parse_yaml('{"a": NaN}', "f") == {"a": "NaN"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", ["# ә\r\nname: Әсел\r\n", '# ә\r\n{"name": "Әсел"}\r\n', "{name: Әсел} # ә"])
def test_files_as_editors_save_them(text, encoding):
    Path("f.yml").write_bytes(text.encode(encoding))
    assert read_yaml(Path("f.yml")) == {"name": "Әсел"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a: secret\na: secret", "line 2: found duplicate key"),
        ('{"a": "secret",\n"a": "secret"}', "line 2: found duplicate key"),
        ("a:\n\tb: 1", "line 2"),
        ('# {"a": 1}', "is empty"),
        ("- a", "key: value"),
        (b"a: \xff\xfe\xfd", "UTF-8"),
        ("a: 1e999999999", "number"),
        ('{"a": 1e999999999}', "number"),
        ("a: !!int secret", "number"),
        ("a: !!python/name:os.getcwd", "line 1"),
        pytest.param("a: " + "[" * 1000, "f.yml", id="deep"),
        ("a: &a [*a]", "aliases"),
    ],
)
def test_bad_yaml_gets_a_plain_error(content, message):
    with pytest.raises(TraceevalError, match=message) as raised:
        parse_yaml(content, "f.yml")
    assert "f.yml" in str(raised.value)
    assert "secret" not in str(raised.value)


def test_a_missing_or_huge_file_is_refused(monkeypatch):
    with pytest.raises(TraceevalError, match=r"Cannot read f\.yml"):
        read_yaml(Path("f.yml"))
    monkeypatch.setattr(documents, "MAX_DOCUMENT_BYTES", 3)
    Path("f.yml").write_text("a: 1")
    with pytest.raises(TraceevalError, match="is over"):
        read_yaml(Path("f.yml"))


def test_validation_names_the_field_and_the_remedy():
    class Rule(Document):
        latency_ms: int

    with pytest.raises(TraceevalError, match=r"f.yml: `latency_ms` is missing.*did you mean `latency_ms`"):
        validate(Rule, {"Latency_MS": 1}, "f.yml")


def test_a_number_has_one_spelling():
    spellings = {"0.020": "0.02", "2E-2": "0.02", "1E+2": "100", "100.0": "100", "-0.0": "0"}
    assert {text: plain_decimal(Decimal(text)) for text in spellings} == spellings


def test_the_hash_of_stored_content_never_changes():
    data = parse_yaml("b: [1, 0.50, null]  # note\na: ә", "f")
    assert canonical_json(data) == '{"a":"ә","b":[1,"0.5",null]}'
    assert content_sha256(data) == "23deaaa7807f4ca834fe38e7307a5a4380425e61e0471c219905c38fc1b1167b"

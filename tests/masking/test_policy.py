import json
import subprocess
import sys
from pathlib import Path

import pytest

from traceeval.errors import TraceevalError
from traceeval.masking import check_policy, default_masker, load_masker, publish_policy

CONTRACTS = Path("contracts")
DRAFT = r"""
patterns:
  employee: 'EMP-\d{5}'
  BADGE: 'badge (\d+)'
drop_fields: [internal_notes]
keep_values: [help@acme.example, Anna Bot]
keep_kinds: [ip]
"""


def draft(text=DRAFT, name="support.yml"):
    Path(name).write_text(text, encoding="utf-8")
    return Path(name)


def traceeval(*arguments, stdin=b""):
    return subprocess.run([sys.executable, "-m", "traceeval", *arguments], input=stdin, capture_output=True)


def test_a_policy_adds_patterns_and_keeps_values():
    scope = load_masker(draft(), CONTRACTS).scope()
    masked = scope.mask("EMP-12345, badge 77, Help@acme.example, xhelp@acme.example, Anna Bot at 10.0.0.1")
    assert masked == "<EMPLOYEE_1>, badge <BADGE_1>, Help@acme.example, <EMAIL_1>, Anna Bot at 10.0.0.1"


@pytest.mark.parametrize("value", ["a b", 7, None, ["a", {"b": "]"}], {"internal_notes": {"x": 1}}])
def test_fields_are_dropped_at_any_depth_and_in_any_spelling(value):
    scope = load_masker(draft(), CONTRACTS).scope()
    masked = scope.mask_value(
        {"crm.internal_notes": value, "text": json.dumps({"InternalNotes": value, "n": 1})}
    )
    assert masked == {"crm.internal_notes": "<DROPPED>", "text": '{"InternalNotes": "<DROPPED>", "n": 1}'}
    assert scope.counts == {"DROPPED": 2}


def test_publishing_locks_the_next_version():
    assert publish_policy(draft()) == publish_policy(draft("# again\n" + DRAFT))
    second = publish_policy(draft("drop_fields: [x]"))
    assert second == CONTRACTS / "redaction/support-v2.yml"
    first = load_masker("support-v1", CONTRACTS)
    assert first.version == "support-v1"
    assert (
        first.dependencies["policy_sha256"]
        != load_masker("support-v2", CONTRACTS).dependencies["policy_sha256"]
    )
    second.write_text("drop_fields: [y]")
    with pytest.raises(TraceevalError, match="edited after it was published"):
        load_masker("support-v2", CONTRACTS)


def test_the_built_in_version_needs_no_file_and_cannot_be_replaced():
    assert load_masker("redaction-v1", CONTRACTS) is load_masker(None, CONTRACTS) is default_masker()
    assert publish_policy(draft(name="redaction.yml")).stem == "redaction-v2"
    with pytest.raises(TraceevalError, match="built-in"):
        check_policy(draft(name="redaction-v1.yml"))
    with pytest.raises(TraceevalError, match="redaction-v3 is not at"):
        load_masker("redaction-v3", CONTRACTS)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("drop_field: [x]", "did you mean `drop_fields`"),
        ("patterns: {A: '(?<=x)y'}", "A is not an RE2 expression"),
        ("patterns: {A: 'x*'}", "matches empty text"),
        ("keep_kinds: [NAMES]", "keep_kinds"),
        ("keep_values: ['']", "keep_values"),
    ],
)
def test_a_wrong_policy_says_what_is_wrong(text, message):
    with pytest.raises(TraceevalError, match=message):
        check_policy(draft(text))


def test_the_command_masks_each_line_in_its_own_scope():
    assert traceeval("publish-policy", str(draft())).returncode == 0
    lines = '\ufeff"a@x.org EMP-12345"\r\n\n"b@x.org \\ud800 ә"\nc@x.org\n'
    result = traceeval("mask", "--policy", "support-v1", stdin=lines.encode())
    assert result.stdout.decode() == '"<EMAIL_1> <EMPLOYEE_1>"\n\n"<EMAIL_1> \\ud800 ә"\n'
    assert result.returncode == 2
    assert b"Line 4 is not JSON" in result.stderr
    assert b"c@x" not in result.stderr

import hashlib
import json
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path

import jsonschema
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import traceeval as te
from tests.contracts.traffic import ARTICLE, contract, parse
from traceeval.contracts.model import SCHEMA_FILE, json_schema

EXAMPLES = Path(__file__).resolve().parents[2] / "contracts"
EVERY_FIELD = """\
selection_id: every-field-v2
description: Slow or costly
source_window: {started_at_gte: "2026-06-01T05:00:00.25+05:00", started_at_lt: "2026-06-08"}
labels: [tenant]
where:
  tenant_in: [b, a]
  models_in: [gpt-4.1]
  used_fallback: false
  retry_count_lt: 3
  any_of:
    - {scenario_in: [қолдау], latency_ms_gte: 8000}
    - {scenario_in: [chat], total_cost_usd_gte: 0.020}
exclude: [synthetic_traffic]
cost_states: [estimated, billed]
pricing_version: rates-v1
require_complete: true
payload_policy_version: strict-v2
sampling: {seed: 0, strata: [outcome, {latency_ms: [20000, 8000]}], total: 50, min_per_stratum: 2}
scenarios:
  chat: {expected_result: Grounded, required_fields: [output, input], keep_tool_calls: false}
"""


def test_the_hash_is_of_this_canonical_json():
    canonical = (
        '{"exclude":["deleted_user_data","missing_root_input","synthetic_traffic"],'
        '"pricing_version":"provider-rates-2026-06-01","selection_id":"eval-support-rag-slow-errors-v3",'
        '"source_window":{"started_at_gte":"2026-06-01T00:00:00Z","started_at_lt":"2026-06-08T00:00:00Z"},'
        '"where":{"completed_in":[true],"end_to_end_latency_ms_gte":"8000","environment_in":["production"],'
        '"outcome_in":["success","terminal_error"],"scenario_in":["support_rag"],"total_cost_usd_gte":"0.02"}}'
    )
    assert parse(ARTICLE).filter_sha256 == hashlib.sha256(canonical.encode()).hexdigest()


def test_hashes_that_users_have_stored_never_change():
    quotas = {"seed": 7, "strata": ["outcome"], "per_stratum": 5, "quotas": {"success": 25}}
    found = [parse(ARTICLE), parse(EVERY_FIELD), contract(), contract(sampling=quotas)]
    assert [each.filter_sha256 for each in found] == [
        "fadd6a1bf83c4ef41e2b090978b81dc8cfe85cf5b6033956d4a8750d8d617aba",
        "463a4686d88231667303b934bbbbd4a274a65196ec4ae95b6a1f6a94127396c6",
        "3feb7c5b5354954e4086534b8eb7c0ce7a84f61c6d28c0388d83f45e409f3f40",
        "6b9425c335bf20e94e81be041bfc4ea7d43e30606d75cba622cae52fc3d3f8c9",
    ]


@st.composite
def spellings(draw):
    """One contract, written in any of the ways that must not matter."""

    def pick(*options):
        return draw(st.sampled_from(options))

    def shuffled(*items):
        return draw(st.permutations([item for item in items if item]))

    def values(*items):
        return f"[{', '.join(shuffled(*items, pick('', items[0])))}]"

    def mapping(*pairs):
        return f"{{{', '.join(shuffled(*pairs))}}}"

    def time(day):
        zone = timezone(timedelta(minutes=15 * draw(st.integers(-48, 56))))
        moment = datetime(2026, 6, day, tzinfo=UTC).astimezone(zone).isoformat()
        plain = f"2026-06-0{day}"
        return pick(moment, f"'{moment}'", plain, f"{plain} 00:00:00", f"{plain}T00:00:00.000Z")

    latency = pick("latency_ms_gte", "end_to_end_latency_ms_gte")
    slow = f"{latency}: {pick('8000', '8000.0', '8e3', '8_000', '+8000', repr('8000'), '0x1F40')}"
    costly = f"total_cost_usd_gte: {pick('0.02', '0.0200', '2e-2', '.02', repr('0.02'))}"
    where = mapping(
        pick("completed: true", "completed: True", "completed: yes", "completed_in: [true]"),
        pick("environment: production", "environment_in: [production]", 'environment: "production"'),
        f"outcome_in: {values(pick('success', 'Success'), 'cancelled')}",
        f"any_of: {values(mapping('scenario_in: [a]', slow), mapping('scenario: b', costly))}",
    )
    sampling = mapping(
        "seed: 0",
        "per_stratum: 5",
        f"strata: [{', '.join(shuffled('outcome', 'scenario'))}]",
        pick("", "method: stratified_hash"),
    )
    lines = shuffled(
        "selection_id: c-v1",
        f"source_window: {mapping(f'started_at_gte: {time(1)}', f'started_at_lt: {time(8)}')}",
        f"where: {where}",
        f"exclude: {values('synthetic_traffic', 'missing_root_input')}",
        f"sampling: {sampling}",
        pick("", "# a comment"),
        pick("", "description: Anything", "description:"),
        pick("", "evidence: {}", "evidence: {n: 3}"),
        pick("", "unit: root_trace"),
        pick("", "schema_version: trace-eval-v2"),
        pick("", "cost_states: [billed]", "cost_states: billed", "cost_states:"),
        pick("", "require_complete: false"),
        pick("", "pricing_version: null"),
        pick("", "payload_policy_version: redaction-v1", "payload_policy_version:"),
    )
    return pick("", "\ufeff", "---\n") + pick("\n", "\r\n", "  # why\n\n").join(lines)


@given(spellings(), spellings())
@settings(max_examples=60)
def test_spelling_does_not_change_the_hash(one, other):
    assert parse(one).filter_sha256 == parse(other).filter_sha256 == parse(parse(one).to_yaml()).filter_sha256


def test_every_change_of_meaning_changes_the_hash():
    edits = [
        ("8000", "8001"),
        ("0.02", "0.020000000001"),
        ("latency_ms_gte", "latency_ms_lt"),
        ("08T00:00:00Z", "08T00:00:00+01:00"),
        ("production", "Production"),
        ("completed: true", "completed: false"),
        ("    - success\n", ""),
        ("  - synthetic_traffic\n", ""),
        ("rates-2026-06-01", "rates-2026-06-02"),
        ("unit: root_trace", "cost_states: [billed, estimated]"),
        ("unit: root_trace", "require_complete: true"),
        ("unit: root_trace", "payload_policy_version: redaction-v2"),
        ("unit: root_trace", "sampling: {seed: 0, total: 5}"),
        ("unit: root_trace", "sampling: {seed: 1, total: 5}"),
        ("unit: root_trace", "unit: root_trace"),
    ]
    assert len({parse(ARTICLE.replace(*edit)).filter_sha256 for edit in edits}) == len(edits)


AWKWARD = [
    "no",
    "null",
    "1e3",
    "007",
    "2026-06-01",
    "a, b",
    "a: b",
    "?",
    "[x]",
    "- x",
    "<<",
    "=",
    "12:30",
    "a\n",
]


@given(st.lists(st.sampled_from(AWKWARD) | st.text(min_size=1).filter(str.strip), min_size=1, max_size=4))
def test_any_scenario_name_survives_saving(names):
    written = contract(where={"any_of": [{"scenario_in": [name], "latency_ms_gte": 1} for name in names]})
    assert {branch.scenario for branch in parse(written.to_yaml()).rules.any_of} == set(names)


def test_written_yaml_is_compact_and_ordered_by_scenario():
    branches = [{"scenario": "b", "latency_ms_gte": 5}, {"scenario": "a", "cost_usd_gte": Decimal("1e-7")}]
    assert contract(
        where={"any_of": branches, "environment_in": ["prod"]}, exclude="synthetic_traffic"
    ).to_yaml() == (
        "selection_id: c-v1\n"
        "source_window:\n"
        '  started_at_gte: "2026-06-01T00:00:00Z"\n'
        '  started_at_lt: "2026-06-08T00:00:00Z"\n'
        "where:\n"
        "  environment: prod\n"
        "  any_of:\n"
        "    - {scenario_in: [a], total_cost_usd_gte: 0.0000001}\n"
        "    - {scenario_in: [b], latency_ms_gte: 5}\n"
        "exclude: [synthetic_traffic]\n"
    )


# Editors must mark these too.
SEEN_BY_SCHEMA = [
    ("unit: root_trace", "unit: span", "`unit`"),
    ("unit: root_trace", "exlude:", "did you mean `exclude`"),
    ("unit: root_trace", "cost_states: [billed, unknown]", "cost_states"),
    ("unit: root_trace", "sampling: {total: 5}", "`sampling.seed` is missing"),
    ("selection_id: eval", "selection_id: ../eval", "selection_id"),
    ("latency_ms_gte", "latncy_ms_gte", "did you mean `latency_ms`"),
    ("completed: true", "started_at_gte: 2026-06-02", "under `source_window`"),
    ("completed: true", "tenant_in: [acme]", "needs `labels: "),
    ("latency_ms_gte", "latency_ms_gt", "half-open"),
    ("environment:", "environment_gte:", "not a number"),
    ("8000", "8,000", "8,000"),
    ("8000", "8s", "no unit"),
    ("8000", "-1", "0 or more"),
    ("8000", "", "latency_ms_gte"),
    ("0.02", "0,02", "0,02"),
    ("completed: true", "completed: maybe", "true or false"),
    ("completed: true", "models_in: []", "empty list"),
    ("completed: true", "any_of: []", "at least one branch"),
    ("completed: true", "any_of: [{}]", "at least one rule"),
    ("completed: true", "any_of: [{any_of: [{completed: true}]}]", "only rules"),
    ("completed: true", "any_of: [{complete: true}]", "where.any_of.0.complete"),
    ("  - synthetic_traffic", "  - synthetic", "exclude"),
]
OTHERS = [
    ("completed: true", "latency_ms_gte: 1", "line 11"),
    ("completed: true", "end_to_end_latency_ms_gte: 1", "repeats"),
    ("completed: true", "trace_id_in: [00000000000000000000000000000012]", "quotes"),
    ("completed: true", "app_version: 12e4", "quotes"),
    ("production", '""', "empty value"),
    ("8000", ".nan", "not a number"),
    ("2026-06-08T00:00:00Z", "2026-06-01", "must be after"),
    ("2026-06-08T00:00:00Z", "08/06/2026", "not a time"),
]


@pytest.mark.parametrize(("old", "new", "message"), SEEN_BY_SCHEMA + OTHERS)
def test_a_mistake_is_refused_by_name(old, new, message):
    with pytest.raises(te.TraceevalError, match=r"^c\.yml") as error:
        parse(ARTICLE.replace(old, new))
    assert message in str(error.value)


def test_the_schema_agrees_with_the_model():
    schema = json.loads(json_schema())
    jsonschema.Draft202012Validator.check_schema(schema)
    editor = jsonschema.Draft202012Validator(schema)
    examples = [path.read_text() for path in EXAMPLES.glob("*.yml")]
    for text in [ARTICLE, EVERY_FIELD, parse(EVERY_FIELD).to_yaml(), *examples]:
        editor.validate(yaml.safe_load(text))
    assert [
        new for old, new, _ in SEEN_BY_SCHEMA if editor.is_valid(yaml.safe_load(ARTICLE.replace(old, new)))
    ] == []


def test_the_committed_schema_is_current():
    assert (EXAMPLES / SCHEMA_FILE).read_text() == json_schema(), (
        f"traceeval schema > contracts/{SCHEMA_FILE}"
    )

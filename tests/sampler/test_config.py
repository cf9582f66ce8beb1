import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.sampler.cases import FRACTIONAL_COST, OTTL_COST, by_hand, every, ottl, policy
from traceeval.common.documents import parse_yaml
from traceeval.errors import TraceevalError
from traceeval.sampler.writing import CollectorConfig
from traceeval.tail_policy import ottl as language
from traceeval.tail_policy.config import read_sampler

ERRORS = policy("status_code", "errors", status_codes=["ERROR"])


def read(*policies, **settings):
    return read_sampler({"policies": list(policies), **settings}, "c.yml")


@pytest.mark.parametrize(
    "wrap",
    [
        lambda block: block,
        lambda block: {"tail_sampling": block},
        lambda block: {"processors": {"batch": None, "tail_sampling/llm": block}},
        lambda block: {"config": {"processors": {"tail_sampling": block}}},
        lambda block: {
            "kind": "OpenTelemetryCollector",
            "spec": {"config": {"processors": {"tail_sampling": block}}},
        },
    ],
)
def test_the_sampler_is_found_however_it_is_wrapped(wrap):
    sampler = read_sampler(wrap(by_hand(OTTL_COST)), "c.yml")
    assert [p.name for p in sampler.policies] == ["errors", "tools", "costly", "slow", "control"]
    assert (sampler.settings.decision_wait, sampler.findings) == (20 * 10**9, ())


@pytest.mark.parametrize(
    ("bad", "said"),
    [
        (FRACTIONAL_COST, "`costly`.*min_value.*0.05 is fractional.*ottl_condition"),
        (every("both", ERRORS, FRACTIONAL_COST), "`both`.*`costly`.*fractional"),
        (policy("numeric_attribute", key="k", min_value=0), "crashes"),
        (policy("status_code", status_codes=["error"]), "'ERROR'"),
        (policy("trace_flags"), "cannot evaluate the type `trace_flags`"),
        (policy("my_extension"), "cannot evaluate the type `my_extension`"),
        ({"name": "slow", "type": "latency", "latancy": {"threshold_ms": 5}}, "does not read `latancy`"),
        (policy("latency", threshold=5), "did you mean `threshold_ms`"),
        (every("outer", every("inner", ERRORS)), "no `and` inside `and`"),
        ({"type": "always_sample"}, "no `name`"),
        (ERRORS, "two policies are named `errors`"),
        (policy("string_attribute", key="k", values=["(?=a)"], enabled_regex_matching=True), "Go regular"),
        (ottl("o", 'Len(attributes["k"]) > 1'), "`o`.*function `Len`"),
        (ottl("o", "dropped_links_count > 1"), "path `dropped_links_count`"),
        (ottl("o", 'attributes["k"] > 5e-05'), "decimal point"),
        (ottl("o", 'IsMatch(name, "\\d")'), "backslash"),
        (ottl("o", "name == 'a'"), "out of place"),
        (ottl("o", "name =="), "ends too early"),
        (ottl("o", "(" * 500 + "true" + ")" * 500), "nests"),
        (policy("ottl_condition", error_mode="propagate", span=["Double(name) > 1"]), "order of spans"),
        (policy("latency", threshold_ms="${env:NOT_SET_ANYWHERE}"), "NOT_SET_ANYWHERE"),
    ],
)
def test_what_cannot_run_is_refused_by_name(bad, said):
    with pytest.raises(TraceevalError, match=said):
        read(ERRORS, bad)


@pytest.mark.parametrize(
    ("doubtful", "said"),
    [
        (policy("always_sample"), "save nothing"),
        (policy("rate_limiting", spans_per_second=10), "limits no other policy"),
        (policy("bytes_limiting", bytes_per_second=10), "limits no other policy"),
        (policy("string_attribute", key="k", values=["a"], invert_match=True), "vetoes nothing"),
        (policy("numeric_attribute", key="k", max_value=100), "read as 0"),
        (policy("numeric_attribute", key="k", min_value=5, max_value=2), "matches nothing"),
        (policy("drop", drop_sub_policy=[]), "every trace"),
        (policy("probabilistic", hash_salt="x"), "keeps nothing"),
    ],
)
def test_what_misleads_is_reported(doubtful, said):
    (finding,) = read(ERRORS, doubtful).findings
    assert said in finding


def test_the_way_to_the_sampler_is_checked_through_connectors():
    config = {
        "processors": {
            "redaction": {
                "allowed_keys": ["llm.operation", "llm.tool_call.failed"],
                "blocked_key_patterns": ["tool"],
            },
            "tail_sampling": by_hand(OTTL_COST),
        },
        "service": {
            "pipelines": {
                "traces/in": {"receivers": ["otlp"], "processors": ["redaction"], "exporters": ["forward"]},
                "traces": {
                    "receivers": ["forward"],
                    "processors": ["attributes", "tail_sampling", "transform"],
                },
            }
        },
    }
    changed, masked, deleted = read_sampler(config, "c.yml").findings
    assert "`attributes` runs before" in changed
    assert "masks `llm.tool_call.failed`" in masked
    assert "deletes `llm.observed_cost_usd`" in deleted
    config["service"]["pipelines"].pop("traces")
    assert "in no pipeline" in read_sampler(config, "c.yml").findings[0]


def test_one_of_several_samplers_must_be_chosen():
    config = {"processors": {"tail_sampling/a": {"policies": []}, "tail_sampling/b": {"policies": [ERRORS]}}}
    with pytest.raises(TraceevalError, match="--processor"):
        read_sampler(config, "c.yml")
    assert len(read_sampler(config, "c.yml", "tail_sampling/b").policies) == 1


def test_environment_references_are_filled_in(monkeypatch):
    monkeypatch.setenv("SLOW_MS", "700")
    sampler = read(policy("latency", threshold_ms="${env:SLOW_MS}"), decision_wait="${env:NO_WAIT:-1m30s}")
    assert (sampler.policies[0].rule.threshold_ms, sampler.settings.decision_wait) == (700, 90 * 10**9)


@given(st.text(st.sampled_from("\"'\\${}:#\n\t\x00\x85\u2028 aя😀") | st.characters(codec="utf-8")))
def test_any_text_survives_yaml_and_ottl(text):
    policies = [ottl("o", f"name == {language.quote(text)}"), policy("string_attribute", key=text)]
    first, second = read_sampler(
        parse_yaml(CollectorConfig.of({"policies": policies}).text, "c"), "c"
    ).policies
    assert first.rule.conditions[0].args[1].value == second.rule.key == text


@given(
    st.lists(st.sampled_from([*'()[],-*"', "name", "attributes", '"a"', "==", "and", "not", "1", "IsMatch"]))
)
def test_a_condition_is_read_or_plainly_refused(tokens):
    try:
        assert read(ottl("o", " ".join(tokens))).policies[0].rule.conditions
    except TraceevalError as error:
        assert "policy `o`" in str(error)

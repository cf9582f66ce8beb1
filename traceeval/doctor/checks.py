"""The findings that the roots and calls show, counted per scenario in one query."""

import ibis
import ibis.expr.types as ir

from traceeval.clickhouse import functions as ch
from traceeval.clickhouse.relations import looked_up
from traceeval.doctor.findings import OTHER_SCENARIOS, Finding, Scenarios, examples, spend
from traceeval.doctor.unpriced import CALL_FINDINGS, call_facts, described
from traceeval.schema.mapping import OUTCOMES
from traceeval.snapshots.data import SnapshotData

# The roll-up notices these itself.
_FAULTS = (
    "no_root", "several_roots", "repeated_spans", "spans_out_of_reach", "impossible_duration", "parent_cycle",
    "unexplained_zero", "invalid_cost", "no_exchange_rate", "root_total_disagrees",
)  # fmt: skip
_FAMILIES = "gpt|chatgpt|claude|gemini|gemma|llama|mistral|mixtral|qwen|deepseek|grok|phi|glm|kimi"
_SIZES = "sonnet|opus|haiku|flash|pro|large|medium|small|chat|reasoner|oss"
_RELEASE = (
    rf"(meta-)?({_FAMILIES})[-_ ]?([rvk]?\d|({_SIZES})\b)|o[134]($|-(mini|pro|preview))|text-embedding-"
)
_MODEL = rf"^([\w-]+[/.:])*({_RELEASE})|^({_FAMILIES}|openai|anthropic|bedrock|ollama)$"


def check_roots(snapshot: SnapshotData, scenarios: Scenarios) -> list[Finding]:
    rows = looked_up(snapshot.rows, call_facts(snapshot.call_rows), "trace_key")
    group, usual_version = scenarios.group(rows.scenario), _usual_pricing_version(snapshot)
    values = {
        "unforeseen_outcome": ibis.array([rows.outcome.fill_null("")]),
        "calls_no_model": ibis.array([group.fill_null("(none)")]),
        "mixed_pricing_versions": ch.array_filter(
            lambda version: version != usual_version, rows.pricing_versions
        ),
        **{name: rows[f"_{name}"] for name in CALL_FINDINGS},
    }
    tests = {
        **{name: rows[name] for name in _FAULTS},
        **_scenario_tests(rows, snapshot.rows),
        **_call_tests(rows, snapshot.rows),
        "too_many_scenarios": group == OTHER_SCENARIOS,
        "unforeseen_outcome": ~ch.is_in(rows.outcome, OUTCOMES) & rows.outcome.notnull(),
        "mixed_pricing_versions": ch.size(values["mixed_pricing_versions"]) > 0,
    }
    marked = rows.select(
        "trace_id",
        scenario=group,
        spend=spend(rows),
        **{f"has {name}": test.fill_null(False) for name, test in tests.items()},
        **{f"{name} values": value for name, value in values.items()},
    )
    has = {name: marked[f"has {name}"] for name in tests}
    counted = marked.group_by("scenario").aggregate(
        **{f"{name} traces": marked.count(where=has[name]) for name in tests},
        **{f"{name} spend": marked.spend.sum(where=has[name]) for name in tests},
        **{f"{name} ids": examples(marked.trace_id, has[name]) for name in tests},
        **{f"{name} seen": ch.distinct_elements(marked[f"{name} values"], has[name]) for name in values},
    )

    def details(name: str, seen: list[str]) -> list[str]:
        if name in CALL_FINDINGS:
            return sorted({described(call, snapshot.prices) for call in seen})
        return sorted(f"{each} beside {usual_version}" if "versions" in name else each for each in seen)

    return [
        Finding(
            name,
            row["scenario"],
            row[f"{name} traces"],
            row[f"{name} spend"],
            row[f"{name} ids"],
            details(name, row.get(f"{name} seen", [])),
        )
        for row in snapshot.engine.rows(counted)
        for name in tests
        if row[f"{name} traces"]
    ]


def _scenario_tests(rows: ir.Table, roots: ir.Table) -> dict[str, ir.BooleanValue]:
    stated = roots.filter(roots.scenario.notnull(), ~roots.scenario_is_name)
    # Such a trace is counted apart from the others that its route served.
    left_behind = rows.scenario_is_name & rows.root_name.isin(stated.root_name).fill_null(False)
    scenario = rows.scenario.fill_null("")
    is_model = scenario.lower().re_search(_MODEL) | rows.models.contains(scenario)
    return {
        "no_scenario": (rows.scenario.isnull() & ~rows.no_root) | left_behind,
        "scenario_from_name": rows.scenario_is_name & ~left_behind,
        "scenario_is_model": is_model & rows.scenario.notnull() & ~rows.scenario_is_name,
    }


def _call_tests(rows: ir.Table, roots: ir.Table) -> dict[str, ir.BooleanValue]:
    # Of a trace that a sampler dropped only a summary is left, which is meant to lack content and calls.
    whole = ~rows.sampled_away
    unknown = (rows.cost_state == "unknown") & whole
    has_calls = rows["_calls"].fill_null(0) > 0
    # A trace is listed under the cause of its unknown cost, not again under the effect.
    is_explained = rows.unexplained_zero | rows.invalid_cost | rows.spans_out_of_reach | rows.no_root
    bare = unknown & ~has_calls & ~is_explained
    idle = bare & (rows.model_calls == 0).fill_null(False)
    # A health check or a cached answer calls no model. A named task with prompts should, at some time.
    calling = roots.filter(roots.model_calls.fill_null(1) > 0)
    never_calls = ~rows.scenario.fill_null("").isin(calling.scenario.fill_null(""))
    is_task = rows.root_input_available & ~rows.scenario_is_name
    lost = idle & ((never_calls & is_task) | (calling.count().as_scalar() == 0))
    is_exchange = rows["_answers"].fill_null(False) | (~has_calls & (rows.model_calls.fill_null(1) > 0))

    def has(name: str) -> ir.BooleanValue:
        return unknown & (ch.size(rows[f"_{name}"]) > 0).fill_null(False)

    return {
        "unpriced_model": has("unpriced_model"),
        "unknown_cost": has("unknown_cost") | (bare & ~idle),
        "failed_call": has("failed_call"),
        "no_calls": lost,
        "calls_no_model": idle & ~lost,
        "no_input": ~rows.root_input_available & whole & is_exchange,
    }


def _usual_pricing_version(snapshot: SnapshotData) -> str:
    versions = snapshot.rows.select(version=snapshot.rows.pricing_versions.unnest())
    counts = versions.group_by("version").aggregate(traces=versions.count())
    found = snapshot.engine.rows(counts.order_by(counts.traces.desc(), counts.version).limit(1))
    return found[0]["version"] if found else ""

"""The findings that the roots alone show, counted per scenario in one query."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import ibis.expr.types as ir

from traceeval.clickhouse import agg, any_of, arrays, fn, is_in, when
from traceeval.clickhouse.layers import project
from traceeval.schema.columns import FAULTS, fault_bit
from traceeval.schema.mapping import OUTCOMES

if TYPE_CHECKING:
    from traceeval.api.snapshot import Snapshot

EXAMPLES = 3
MAX_VALUES = 10
# A URL as the scenario can make one for every trace.
MAX_SCENARIOS = 200
OTHER_SCENARIOS = "(other scenarios)"

_URL = r"^([a-z]+ +)?(/|[a-z]+://|www\.)|^([a-z0-9-]+\.)+[a-z]{2,}(:\d+)?/|^api/"
_FAMILIES = "gpt|chatgpt|claude|gemini|gemma|llama|mistral|mixtral|qwen|deepseek|grok|phi|glm|kimi"
_SIZES = "sonnet|opus|haiku|flash|pro|large|medium|small|chat|reasoner|oss"
_RELEASE = (
    rf"(meta-)?({_FAMILIES})[-_ ]?([rvk]?\d|({_SIZES})\b)|o[134]($|-(mini|pro|preview))|text-embedding-"
)
_MODEL = rf"^([\w-]+[/.:])*({_RELEASE})|^({_FAMILIES}|openai|anthropic|bedrock|ollama)$"


@dataclass
class Finding:
    finding: str
    scenario: str | None
    traces: int
    example_trace_ids: list[str] = field(default_factory=list)
    detail: str | None = None


class Scenarios:
    """How many traces each scenario has. Past the largest, they are counted as one."""

    def __init__(self, snapshot: "Snapshot") -> None:
        rows = snapshot.rows
        counts = rows.group_by("scenario").aggregate(traces=rows.count())
        largest = counts.order_by(counts.traces.desc(), counts.scenario).limit(MAX_SCENARIOS)
        self.traces: dict[str | None, int] = {
            row["scenario"]: row["traces"] for row in snapshot.engine.rows(largest)
        }
        self.total = snapshot.engine.rows(rows.aggregate(traces=rows.count()))[0]["traces"]
        self._named = [name for name in self.traces if name]
        if others := self.total - sum(self.traces.values()):
            self.traces[OTHER_SCENARIOS] = others

    def group(self, scenario: ir.StringValue) -> ir.StringValue:
        if OTHER_SCENARIOS not in self.traces:
            return scenario
        named = fn("ifNull", is_in(scenario, self._named), False) | (
            scenario.isnull() & (None in self.traces)
        )
        return when(named, scenario, OTHER_SCENARIOS)


def examples(trace_id: ir.StringValue, chosen: ir.BooleanValue) -> ir.ArrayValue:
    """The lowest ids, so that every run names the same."""
    return agg(f"groupArraySortedIf({EXAMPLES})", trace_id, chosen, type="array<string>")


def check_roots(snapshot: "Snapshot", scenarios: Scenarios) -> list[Finding]:
    rows = snapshot.rows
    usual_version = _usual_pricing_version(snapshot)
    tests, values = _tests(rows, usual_version)
    marked = project(
        rows,
        trace_id=rows.trace_id,
        scenario=scenarios.group(rows.scenario),
        **{name: fn("ifNull", test, False) for name, test in tests.items()},
        **{f"{name} values": value for name, value in values.items()},
    )
    counted = marked.group_by("scenario").aggregate(
        **{f"{name} traces": agg("count", type="int64", where=marked[name]) for name in tests},
        **{f"{name} ids": examples(marked.trace_id, marked[name]) for name in tests},
        **{
            f"{name} seen": arrays.head(
                fn("arraySort", agg("groupUniqArrayArray", marked[f"{name} values"], where=marked[name])),
                MAX_VALUES + 1,
            )
            for name in values
        },
    )
    findings = []
    for row in snapshot.engine.rows(counted):
        for name in tests:
            if traces := row[f"{name} traces"]:
                seen = row.get(f"{name} seen", [])
                detail = ", ".join(seen[:MAX_VALUES]) + (" and more" if seen[MAX_VALUES:] else "")
                if name == "mixed_pricing_versions":
                    detail += f" beside {usual_version}"
                findings.append(Finding(name, row["scenario"], traces, row[f"{name} ids"], detail or None))
    return findings


def _tests(rows: ir.Table, usual_version: str) -> tuple[dict[str, ir.BooleanValue], dict[str, ir.ArrayValue]]:
    """Whether a trace has each finding, and for some the values to name."""
    tests = {name: fn("bitAnd", rows.faults, fault_bit(name)) > 0 for name in FAULTS}
    # Of a trace that a sampler dropped only a summary is left, which is meant to lack content and calls.
    whole = ~tests.pop("sampled_away")
    scenario = fn("lower", fn("ifNull", rows.scenario, ""))
    unpriced = arrays.where(
        lambda call: (call.state == "unknown") & (call.model != "") & call.input_tokens.notnull(), rows.calls
    )
    values = {
        "unforeseen_outcome": fn("array", fn("ifNull", rows.outcome, ""), type="array<string>"),
        "unpriced_model": arrays.field(unpriced, "model"),
        "mixed_pricing_versions": arrays.where(
            lambda version: version != usual_version, rows.pricing_versions
        ),
    }
    # A trace is listed under the cause of its unknown cost, not again under the effect.
    spoiled = any_of(tests[name] for name in ("unexplained_zero", "invalid_cost", "no_exchange_rate"))
    unknown = (rows.cost_state == "unknown") & ~spoiled & whole
    tests |= {
        "no_scenario": rows.scenario.isnull() & ~tests["no_root"],
        "scenario_is_model": fn("match", scenario, _MODEL, type="boolean")
        | fn("has", rows.models, fn("ifNull", rows.scenario, ""), type="boolean"),
        "scenario_is_url": fn("match", scenario, _URL, type="boolean"),
        "unforeseen_outcome": ~is_in(rows.outcome, OUTCOMES) & rows.outcome.notnull(),
        "unpriced_model": unknown & (arrays.size(unpriced) > 0),
        "unknown_cost": unknown & (arrays.size(unpriced) == 0),
        "mixed_pricing_versions": arrays.size(values["mixed_pricing_versions"]) > 0,
        "no_input": ~rows.root_input_available & whole,
    }
    return tests, values


def _usual_pricing_version(snapshot: "Snapshot") -> str:
    versions = snapshot.rows.select(version=fn("arrayJoin", snapshot.rows.pricing_versions, type="string"))
    counts = versions.group_by("version").aggregate(traces=versions.count())
    found = snapshot.engine.rows(counts.order_by(counts.traces.desc(), counts.version).limit(1))
    return found[0]["version"] if found else ""

"""The findings that the roots alone show, counted per scenario in one query."""

from dataclasses import dataclass, field

import ibis
import ibis.expr.types as ir

from traceeval.clickhouse import functions as ch
from traceeval.clickhouse.relations import looked_up
from traceeval.common.wording import listed
from traceeval.schema.columns import FAULTS
from traceeval.schema.mapping import OUTCOMES
from traceeval.snapshots.data import SnapshotData

EXAMPLES = 3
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

    def __init__(self, snapshot: SnapshotData) -> None:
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
        named = ch.is_in(scenario, self._named).fill_null(False) | (scenario.isnull() & (None in self.traces))
        return named.ifelse(scenario, OTHER_SCENARIOS)


def examples(trace_id: ir.StringValue, chosen: ir.BooleanValue | None = None) -> ir.ArrayValue:
    """The lowest ids, so that every run names the same."""
    return ch.lowest(trace_id, EXAMPLES, chosen)


def check_roots(snapshot: SnapshotData, scenarios: Scenarios) -> list[Finding]:
    calls = snapshot.call_rows
    unpriced = calls.filter(calls.state == "unknown", calls.model != "", calls.input_tokens.notnull())
    models = unpriced.group_by("trace_key").aggregate(_unpriced=unpriced.model.collect(distinct=True))
    rows = looked_up(snapshot.rows, models, "trace_key")
    usual_version = _usual_pricing_version(snapshot)
    tests, values = _tests(rows, usual_version)
    marked = rows.select(
        "trace_id",
        scenario=scenarios.group(rows.scenario),
        **{f"has {name}": test.fill_null(False) for name, test in tests.items()},
        **{f"{name} values": value for name, value in values.items()},
    )
    has = {name: marked[f"has {name}"] for name in tests}
    counted = marked.group_by("scenario").aggregate(
        **{f"{name} traces": marked.count(where=has[name]) for name in tests},
        **{f"{name} ids": examples(marked.trace_id, has[name]) for name in tests},
        **{
            f"{name} seen": ch.distinct_elements(marked[f"{name} values"], has[name]).sort()
            for name in values
        },
    )
    findings = []
    for row in snapshot.engine.rows(counted):
        for name in tests:
            if traces := row[f"{name} traces"]:
                detail = listed(row.get(f"{name} seen", []))
                if name == "mixed_pricing_versions":
                    detail += f" beside {usual_version}"
                findings.append(Finding(name, row["scenario"], traces, row[f"{name} ids"], detail or None))
    return findings


def _tests(rows: ir.Table, usual_version: str) -> tuple[dict[str, ir.BooleanValue], dict[str, ir.ArrayValue]]:
    """Whether a trace has each finding, and for some the values to name."""
    tests = {name: rows[name] for name in FAULTS}
    # Of a trace that a sampler dropped only a summary is left, which is meant to lack content and calls.
    whole = ~rows.sampled_away
    scenario = rows.scenario.fill_null("")
    values = {
        "unforeseen_outcome": ibis.array([rows.outcome.fill_null("")]),
        "unpriced_model": rows["_unpriced"],
        "mixed_pricing_versions": ch.array_filter(
            lambda version: version != usual_version, rows.pricing_versions
        ),
    }
    # A trace is listed under the cause of its unknown cost, not again under the effect.
    is_explained = rows.unexplained_zero | rows.invalid_cost | rows.no_exchange_rate
    unknown = (rows.cost_state == "unknown") & ~is_explained & whole
    tests |= {
        "no_scenario": rows.scenario.isnull() & ~rows.no_root,
        "scenario_is_model": scenario.lower().re_search(_MODEL) | rows.models.contains(scenario),
        "scenario_is_url": scenario.lower().re_search(_URL),
        "unforeseen_outcome": ~ch.is_in(rows.outcome, OUTCOMES) & rows.outcome.notnull(),
        "unpriced_model": unknown & (ch.size(values["unpriced_model"]) > 0),
        "unknown_cost": unknown & (ch.size(values["unpriced_model"]) == 0),
        "mixed_pricing_versions": ch.size(values["mixed_pricing_versions"]) > 0,
        "no_input": ~rows.root_input_available & whole,
    }
    return tests, values


def _usual_pricing_version(snapshot: SnapshotData) -> str:
    versions = snapshot.rows.select(version=snapshot.rows.pricing_versions.unnest())
    counts = versions.group_by("version").aggregate(traces=versions.count())
    found = snapshot.engine.rows(counts.order_by(counts.traces.desc(), counts.version).limit(1))
    return found[0]["version"] if found else ""

"""A sampler contract from a snapshot: thresholds, and the measurements that size the collector."""

from collections.abc import Iterable
from decimal import ROUND_DOWN, Context, Decimal
from fractions import Fraction
from typing import Any

import ibis.expr.types as ir

from traceeval.analyses.metrics import COST, LATENCY
from traceeval.analyses.population import Population
from traceeval.analyses.quantiles import Group, Level, parse_level
from traceeval.clickhouse import functions as ch
from traceeval.clickhouse.embedded import local
from traceeval.common import documents, versions
from traceeval.common.window import DAY_NS, SECOND_NS, iso
from traceeval.common.wording import listed
from traceeval.doctor.sampling import looks_sampled
from traceeval.errors import TraceevalError
from traceeval.sampler.contract import SamplerContract
from traceeval.sampler.running import no_traces, run, span_layout
from traceeval.schema.mapping import Mapping, terms
from traceeval.schema.spans import KeysInUse
from traceeval.snapshots.data import SnapshotData
from traceeval.sources.base import keys_in_use
from traceeval.tail_policy import rules
from traceeval.tail_policy.contract import Attributes, Errors, Measured, parse_budget
from traceeval.tail_policy.matching import either, negated
from traceeval.tail_policy.policies import read_policy

SMALLEST_CONTROL = Decimal("0.01")
_FIELDS = {LATENCY: "latency_ms_gte", COST: "cost_usd_gte"}
_UNMEASURED = dict.fromkeys((name for name, field in Measured.model_fields.items() if field.is_required()), 0)
# A mandatory share above this is worth a word: the sampler then saves little.
_LARGE_SHARE = 0.25


def derive(
    snapshot: SnapshotData,
    name: str,
    *,
    latency: Level | None = "p99",
    cost: Level | None = "p99",
    control: float | Decimal = 1,
    budget: str | int | None = None,
    by_route_class: bool = False,
    description: str | None = None,
    errors: dict[str, Any] | None = None,
    content: str | None = None,
    summaries: str | None = None,
) -> SamplerContract:
    """A sampler contract that keeps errors, each scenario's tails and a control group. It is not yet saved.

    Args:
        snapshot: Traffic that was stored whole, or whose weights are known.
        name: The contract's name, without a version.
        latency: Keep each scenario's traces from this quantile up. None for no such rule.
        cost: The same for cost.
        control: The percentage of the other traces to keep.
        budget: Bytes a day, such as "20GB". It can only lower `control`.
        by_route_class: Give each route class of a scenario its own thresholds.
        description: What the sampler is for.
        errors: As in a contract's file: which failures are always kept.
        content: "mask" or "drop" the text of the kept traces.
        summaries: What goes out of every trace, without content: its "spans" or its "roots".

    Examples:
        >>> te.sampler.derive(week, "live", latency="p95", control=2).sampler_id
        'live-v1'
    """
    levels = {
        metric: parse_level(level)
        for metric, level in {LATENCY: latency, COST: cost}.items()
        if level is not None and str(level).lower() != "none"
    }
    mapping = snapshot.source.settings.mapping()
    with span_layout(snapshot) as layout:
        attributes = _attributes(mapping, keys_in_use(layout, snapshot.scan))
    notes = [finding] if (finding := looks_sampled(snapshot)) else []
    by = ["scenario", "route_class"] if by_route_class else ["scenario"]
    population = Population.of(snapshot)
    groups = population.distributions(by, list(levels), sorted(set(levels.values())))
    for column in by:
        if not getattr(attributes, column) and any(group.keys[column] for group in groups):
            raise TraceevalError(
                f"The collector cannot read the key that traceeval.yml gives for `{column}`. "
                "Have the application write it as a plain attribute of the root, and map that."
            )
    if not (attributes.tool_failed or attributes.tool_spans):
        notes.append("There is no rule for failed tools, as no span is marked as a tool call.")
    kept = Errors().outcomes
    given = {"description": description, "errors": errors, "content": content, "summaries": summaries}
    spellings = [word for word, outcome in mapping.outcomes.items() if outcome in kept]
    written = {
        "sampler_id": versions.split_version(versions.check_name(name))[0] + "-v1",
        "errors": {"outcomes": [*kept, *spellings]},
        "control_percentage": Decimal(str(control)),
        "budget_bytes_per_day": parse_budget(budget),
        **{field: value for field, value in given.items() if value is not None},
    }

    def contract(entries: list[dict[str, Any]], **more: Any) -> SamplerContract:
        data = {"attributes": attributes, "thresholds": _thresholds(entries, by), "measured": _UNMEASURED}
        return documents.validate(SamplerContract, data | written | more, name)

    entries = [entry for group in groups for entry in _evidence(group, levels)]
    readable = [entry for entry in entries if entry["metric"] == LATENCY or attributes.cost_usd]
    found = _Measurement(snapshot, contract(readable), by)
    if found.remote_parents:
        attributes = attributes.model_copy(update={"remote_parents": True})
        found = _Measurement(snapshot, contract(readable), by)

    def can_fire(entry: dict[str, Any]) -> bool:
        return entry["metric"] == LATENCY or found.totals[tuple(entry[column] for column in by)][0] > 0

    if silent := [entry for entry in entries if not can_fire(entry)]:
        notes.append(
            f"There is no cost rule for {_names(silent)}: the roots lack the trace's total, and the "
            "collector cannot add up spans. Have the application write llm.observed_cost_usd on the root."
        )
    entries = list(filter(can_fire, entries))
    if COST in levels and (
        unseen := sum(without for with_total, without in found.totals.values() if with_total)
    ):
        notes.append(
            f"The cost rules cannot see {unseen:,} traces that cost something but have no total on the root."
        )
    if unsure := [entry for entry in entries if None in entry["interval"]]:
        notes.append(f"Too few traces for a closed interval, so the thresholds are rough: {_names(unsure)}.")
    if found.mandatory_share > _LARGE_SHARE:
        notes.append(f"The mandatory rules keep {found.mandatory_share:.0%} of the traces; is that meant?")
    if population.weighted:
        notes.append("The store is sampled: thresholds and measurements are weighted estimates.")
    draft = contract(entries, measured=found.measured)
    affordable = _affordable(draft)
    if affordable < draft.control_percentage:
        notes.append(
            f"The budget lowers the control group from {draft.control_percentage}% to {affordable}%."
        )
    window = {"started_at_gte": iso(snapshot.window.since), "started_at_lt": iso(snapshot.window.until)}
    evidence = {"window": window, "snapshot": snapshot.fingerprint, "notes": notes, "thresholds": entries}
    return contract(entries, measured=found.measured, control_percentage=affordable, evidence=evidence)


def _attributes(mapping: Mapping, in_use: KeysInUse) -> Attributes:
    """The mapping's keys that the traces have and that the collector can read."""

    def plain(*fields: str) -> list[str]:
        specs = [terms(spec) for field in fields for spec in mapping.fields[field]]
        keys = [key for key, *added in specs if not added and key.path is None and key.event is None]
        return [key.name for key in keys]

    def on_span(*fields: str) -> list[str]:
        special = {"$name": "$name", "$service": f"{rules.RESOURCE}service.name"}
        return [special.get(key, key) for key in plain(*fields) if key in in_use.span or key in special]

    def anywhere(*fields: str) -> list[str]:
        return on_span(*fields) + [rules.RESOURCE + key for key in plain(*fields) if key in in_use.resource]

    tools = {key: mapping.kinds["tool"] for key in on_span("kind") if not key.startswith(("$", "db."))}
    tools |= {key: [] for key in on_span("tool_name")}
    # The flag is often written only on failure, so a good week need not show it.
    flags = on_span("tool_failed") or (Attributes().tool_failed if tools else ())
    found = {
        "scenario": anywhere("scenario"),
        "route_class": anywhere("route_class"),
        "outcome": anywhere("outcome") + anywhere("workflow_outcome"),
        "finish_reason": on_span("finish_reason"),
        "cost_usd": on_span("trace_cost"),
        "tool_failed": flags,
        "tool_spans": tools,
        "root_names": mapping.root_names,
        "ids": plain("billing_id", "response_id", "request_id"),
        "summary": sorted(
            key for key in mapping.value_keys() - Mapping().value_keys() if not key.startswith("$")
        ),
    }
    return Attributes.model_validate(found)


def _evidence(group: Group, levels: dict[str, Fraction]) -> Iterable[dict[str, Any]]:
    for metric, level in levels.items():
        found = group.metrics[metric]
        if found.quantiles[level].value:  # a threshold of 0 would keep everything
            yield group.keys | {"metric": metric} | found.evidence(level)


def _thresholds(entries: list[dict[str, Any]], by: list[str]) -> list[dict[str, Any]]:
    groups: dict[tuple[Any, ...], dict[str, Any]] = {}
    for entry in entries:
        keys = {column: entry[column] for column in by}
        groups.setdefault(tuple(keys.values()), keys)[_FIELDS[entry["metric"]]] = entry["value"]
    return list(groups.values())


def _names(entries: list[dict[str, Any]]) -> str:
    return listed(dict.fromkeys(entry["scenario"] or "traces without a scenario" for entry in entries), 5)


def _affordable(contract: SamplerContract) -> Decimal:
    allowance, ordinary = rules.control_allowance(contract), contract.measured.ordinary_bytes_per_day
    if allowance is None or not ordinary:
        return contract.control_percentage
    fits = Context(prec=2, rounding=ROUND_DOWN).divide(100 * allowance * rules.HEADROOM, ordinary)
    return min(contract.control_percentage, max(fits, SMALLEST_CONTROL))


class _Measurement:
    """The traffic under a draft's mandatory rules, weighted where the store is already sampled."""

    def __init__(self, snapshot: SnapshotData, draft: SamplerContract, by: list[str]) -> None:
        rows, attributes = snapshot.rows, draft.attributes
        carried = {name: rows[name] for name in (*by, "completed", LATENCY)} | {
            "weight": rows.sample_weight.fill_null(1.0),
            "has_cost": (rows.cost_usd > 0).fill_null(False),
        }
        totals = [
            f"{rules.is_root(attributes)} and Double({rules.attribute(key)}) > 0"
            for key in attributes.cost_usd
        ]
        asked = {"name": "total", "type": "ottl_condition", "ottl_condition": {"span": totals or ["false"]}}
        probe = read_policy(asked, draft.sampler_id)
        unlimited = draft.model_copy(update={"budget_bytes_per_day": None})
        played = run(snapshot, rules.as_sampler(unlimited), carried, (probe,))
        traces = played.traces
        mandatory = either(*(vote for name, vote in played.whole.votes.items() if name != rules.CONTROL))
        has_total = traces[played.questions.column(probe)]

        def summed(value: Any) -> ir.Value:
            return (traces.weight * value).sum()

        def per(nanoseconds: int, **aggregates: ir.Value) -> Any:
            stretch = ch.to_nanoseconds(traces.started_at) // nanoseconds
            return local().arrow(traces.group_by(stretch=stretch).aggregate(**aggregates)).to_pandas()

        days = per(
            DAY_NS,
            stored=traces.count(),
            traces=summed(1),
            mandatory=summed(mandatory.ifelse(1, 0)),
            mandatory_bytes=summed(mandatory.ifelse(traces.bytes, 0)),
            ordinary_bytes=summed(mandatory.ifelse(0, traces.bytes)),
            latency=traces[LATENCY].fill_null(0).max(),
            arriving=traces.arriving_ns.max(),
            after_root=traces.after_root_ns.max(),
            remote=traces.count(where=traces.completed & (traces.after_root_ns < 0)),
        )
        if days.empty:
            raise no_traces(snapshot)
        marks = traces.select(*by, seen=has_total, unseen=traces.has_cost & negated(has_total))
        counts = {name: marks.count(where=marks[name]) for name in ("seen", "unseen")}
        self.totals = {
            tuple(row[column] for column in by): (row["seen"], row["unseen"])
            for row in local().rows(marks.group_by(by).aggregate(**counts))
        }
        self.remote_parents = bool(days.remote.sum())
        self.mandatory_share = days.mandatory.sum() / days.traces.sum()
        self.measured = {
            "traces": int(days.stored.sum()),
            "peak_traces_per_second": Decimal(f"{per(60 * SECOND_NS, n=summed(1)).n.max() / 60:.3g}"),
            "mean_trace_bytes": round((days.mandatory_bytes + days.ordinary_bytes).sum() / days.traces.sum()),
            "longest_latency_ms": int(days.latency.max()),
            "longest_arrival_ms": int(days.arriving.max()) // 10**6,
            "longest_after_root_ms": max(0, int(days.after_root.max())) // 10**6,
            "mandatory_bytes_per_day": round(days.mandatory_bytes.max()),
            "ordinary_bytes_per_day": round(days.ordinary_bytes.max()),
            "traces_with_cost_total": sum(seen for seen, _ in self.totals.values()),
        }

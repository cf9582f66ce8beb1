"""A sampler contract from a snapshot: thresholds, and the measurements that size the collector."""

from decimal import ROUND_DOWN, Context, Decimal
from itertools import takewhile
from typing import Any

from traceeval.analyses.metrics import COST, LATENCY
from traceeval.analyses.population import Population
from traceeval.analyses.quantiles import Group, Level, parse_level
from traceeval.common import documents, versions
from traceeval.common.window import iso
from traceeval.common.wording import counted, listed
from traceeval.doctor.sampling import looks_sampled
from traceeval.errors import TraceevalError
from traceeval.masking import default_masker
from traceeval.sampler.contract import SamplerContract
from traceeval.sampler.measuring import Measurement
from traceeval.sampler.running import span_layout
from traceeval.schema.mapping import Mapping, terms
from traceeval.schema.scenarios import without_ids
from traceeval.schema.spans import KeysInUse
from traceeval.snapshots.data import SnapshotData
from traceeval.sources.base import keys_in_use
from traceeval.tail_policy import rules
from traceeval.tail_policy.contract import NAME_KEY, Attributes, Errors, Measured, parse_budget

SMALLEST_CONTROL = Decimal("0.01")
_FIELDS = {LATENCY: "latency_ms_gte", COST: "cost_usd_gte"}
_UNMEASURED = dict.fromkeys((name for name, field in Measured.model_fields.items() if field.is_required()), 0)
# A mandatory share above this is worth a word: the sampler then saves little.
_LARGE_SHARE = 0.25
# The most that summaries and span metrics may take, of today's bytes or of a smaller budget.
_SUMMARY_SHARE, _METRIC_SHARE = 0.1, 0.05
_METRIC_INTERVALS_S = (60, 300, 900, 3600)


def derive(
    snapshot: SnapshotData,
    name: str,
    *,
    latency: Level | None = "p99",
    cost: Level | None = "p99",
    control: float | Decimal | str = 1,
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
        control: The percentage of the other traces to keep, such as 1 or "1%".
        budget: Bytes a day, such as "20GB". It never drops an error or a tail.
        by_route_class: Give each route class of a scenario its own thresholds.
        description: What the sampler is for.
        errors: As in a contract's file: which failures are always kept.
        content: "mask" or "drop" the text of the kept traces.
        summaries: What is also stored without content: all "spans", all "roots", or at most the "control"
            group. By default all spans if that takes under a tenth of today's bytes, and else "control".

    Examples:
        >>> te.sampler.derive(week, "live", latency="p95", control=2).sampler_id
        'live-v1'
    """
    levels = {
        metric: parse_level(level)
        for metric, level in {LATENCY: latency, COST: cost}.items()
        if level is not None and str(level).lower() != "none"
    }
    mapping, rows = snapshot.source.settings.mapping(), snapshot.rows
    named = rows.aggregate(traces=rows.count(where=rows.scenario == without_ids(rows.root_name)))
    by_name = bool(snapshot.engine.rows(named)[0]["traces"])
    with span_layout(snapshot) as layout:
        attributes = _attributes(mapping, keys_in_use(layout, snapshot.scan), by_name)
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
    groups = _nameable(groups, NAME_KEY in attributes.scenario, notes)
    if not (attributes.tool_failed or attributes.tool_spans):
        notes.append("There is no rule for failed tools, as no span is marked as a tool call.")
    kept = Errors().outcomes
    given = {"description": description, "errors": errors, "content": content, "summaries": summaries}
    spellings = [word for word, outcome in mapping.outcomes.items() if outcome in kept]
    written = {
        "sampler_id": versions.split_version(versions.check_name(name or ""))[0] + "-v1",
        "errors": {"outcomes": [*kept, *spellings]},
        "control_percentage": str(control).strip(" %"),
        "budget_bytes_per_day": parse_budget(budget),
        **{field: value for field, value in given.items() if value is not None},
    }

    def contract(entries: list[dict[str, Any]], **more: Any) -> SamplerContract:
        data = {"attributes": attributes, "thresholds": _thresholds(entries, by), "measured": _UNMEASURED}
        return documents.validate(SamplerContract, data | written | more, name)

    entries = [
        group.keys | {"metric": metric} | evidence
        for group in groups
        for metric, level in levels.items()
        if (evidence := group.metrics[metric].evidence(level))["value"]  # 0 would keep everything
    ]
    readable = [entry for entry in entries if entry["metric"] == LATENCY or attributes.cost_usd]
    found = Measurement(snapshot, contract(readable), by)
    if found.remote_parents:
        attributes = attributes.model_copy(update={"remote_parents": True})
        found = Measurement(snapshot, contract(readable), by)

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
    fitted = _fitted(contract(entries, measured=found.measured), found, summaries, notes)
    window = {"started_at_gte": iso(snapshot.window.since), "started_at_lt": iso(snapshot.window.until)}
    evidence = {"window": window, "snapshot": snapshot.fingerprint, "notes": notes, "thresholds": entries}
    return contract(entries, **fitted, evidence=evidence)


def _attributes(mapping: Mapping, in_use: KeysInUse, by_name: bool) -> Attributes:
    """The mapping's keys that the traces have and that the collector can read."""

    def plain(*fields: str) -> list[str]:
        specs = [terms(spec) for field in fields for spec in mapping.fields[field]]
        keys = [key for key, *added in specs if not added and key.path is None and key.event is None]
        return [key.name for key in keys]

    def on_span(keys: list[str]) -> list[str]:
        special = {"$name": "$name", "$service": f"{rules.RESOURCE}service.name"}
        return [special.get(key, key) for key in keys if key in in_use.span or key in special]

    def anywhere(keys: list[str]) -> list[str]:
        return on_span(keys) + [rules.RESOURCE + key for key in keys if key in in_use.resource]

    tools = {key: mapping.kinds["tool"] for key in on_span(plain("kind")) if not key.startswith(("$", "db."))}
    tools |= {key: [] for key in on_span(plain("tool_name"))}
    # The flag is often written only on failure, so a good week need not show it.
    flags = on_span(plain("tool_failed")) or (Attributes().tool_failed if tools else ())
    # The name comes after every key that is listed before it, those of the resource too.
    scenario = anywhere(list(takewhile(lambda key: key != "$name", plain("scenario"))))
    if by_name and "$name" in plain("scenario"):
        scenario.append(NAME_KEY)
    found = {
        "scenario": scenario,
        "route_class": anywhere(plain("route_class")),
        "outcome": anywhere(plain("outcome")) + anywhere(plain("workflow_outcome")),
        "finish_reason": on_span(plain("finish_reason")),
        "cost_usd": on_span(plain("trace_cost")),
        "tool_failed": flags,
        "tool_spans": tools,
        "root_names": mapping.root_names,
        "ids": plain("billing_id", "response_id", "request_id"),
        "summary": sorted(
            key for key in mapping.value_keys() - Mapping().value_keys() if not key.startswith("$")
        ),
    }
    return Attributes.model_validate(found)


def _nameable(groups: list[Group], by_name: bool, notes: list[str]) -> list[Group]:
    """The groups that get rules. A contract and its config are shared as they are, so they name nobody."""
    scope, chosen, personal = default_masker().scope(), [], []
    # A name that was seen once most likely holds an id or free text, and will not come again.
    recurring = [group for group in groups if group.traces > 1 or not by_name]
    for group in recurring:
        keys = {column: text for column, text in group.keys.items() if text}
        masked = {column: scope.mask_cell(column, text) for column, text in keys.items()}
        if masked == keys:
            chosen.append(group)
        else:
            personal.append(" · ".join(masked.values()))
    if personal:
        notes.append(f"These get no thresholds, as their names hold personal data: {listed(personal, 5)}.")
    if once := len(groups) - len(recurring):
        notes.append(f"There are no thresholds for {counted(once, 'scenario')} with only one trace.")
    return chosen


def _thresholds(entries: list[dict[str, Any]], by: list[str]) -> list[dict[str, Any]]:
    groups: dict[tuple[Any, ...], dict[str, Any]] = {}
    for entry in entries:
        keys = {column: entry[column] for column in by}
        groups.setdefault(tuple(keys.values()), keys)[_FIELDS[entry["metric"]]] = entry["value"]
    return list(groups.values())


def _names(entries: list[dict[str, Any]]) -> str:
    return listed(dict.fromkeys(entry["scenario"] or "traces without a scenario" for entry in entries), 5)


def _fitted(
    draft: SamplerContract, found: Measurement, summaries: str | None, notes: list[str]
) -> dict[str, Any]:
    """The summaries, span metrics and control group that leave a real saving, and fit the budget."""
    budget, all_spans = draft.budget_bytes_per_day, found.summary_bytes["spans"]
    room = min(found.today_bytes, budget or found.today_bytes)
    if summaries is None:
        summaries = "spans" if all_spans <= _SUMMARY_SHARE * room else "control"
        if summaries == "control":
            notes.append(
                f"Summaries of all spans would take {all_spans / found.today_bytes:.0%} of today's bytes, so "
                "kept traces get weights instead, and later figures are estimates. Set `summaries` to "
                "spans to keep them exact."
            )
    flush = found.flush_bytes(draft)
    daily = {seconds: flush * rules.SECONDS_A_DAY // seconds for seconds in _METRIC_INTERVALS_S}
    interval = next((seconds for seconds, size in daily.items() if size <= _METRIC_SHARE * room), 0)
    if not interval:
        notes.append(
            f"There are no span metrics, as even hourly ones would take {min(daily.values()):,} bytes a day. "
            "To have them, set `metrics_interval_s` in the contract."
        )
    other, control = found.summary_bytes[summaries] + daily.get(interval, 0), draft.control_percentage
    if budget:
        of_control = all_spans if summaries == "control" else 0
        allowance = budget - draft.measured.mandatory_bytes_per_day - other
        at_full = max(1, draft.measured.ordinary_bytes_per_day + of_control)
        fits = Context(prec=2, rounding=ROUND_DOWN).divide(100 * allowance * rules.HEADROOM, at_full)
        control = min(control, max(fits, SMALLEST_CONTROL))
        other += round(of_control * control / 100)
    if control < draft.control_percentage:
        notes.append(f"The budget lowers the control group from {draft.control_percentage}% to {control:f}%.")
    return {
        "summaries": summaries,
        "metrics_interval_s": interval,
        "control_percentage": control,
        "measured": found.measured | {"other_bytes_per_day": other},
    }

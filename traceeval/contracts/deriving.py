"""Thresholds from a snapshot, with the evidence for them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from fractions import Fraction
from typing import Any, TypedDict

from traceeval.analyses import metrics
from traceeval.analyses.filters import parse_threshold
from traceeval.analyses.metrics import COST, LATENCY
from traceeval.analyses.population import Population
from traceeval.analyses.quantiles import Group, level_name, needed_for_interval, parse_level
from traceeval.clickhouse import functions as ch
from traceeval.common import documents, versions
from traceeval.common.wording import listed
from traceeval.contracts import defaults
from traceeval.contracts.columns import KINDS
from traceeval.contracts.model import SCHEMA_VERSION, Contract, refuse_future
from traceeval.contracts.selection import Selection
from traceeval.contracts.shares import at_least, daily_shares, share_evidence, threshold_rule
from traceeval.errors import TraceevalError
from traceeval.snapshots.data import SnapshotData

Threshold = str | int | float | Decimal
Thresholds = Threshold | Mapping[str, Threshold] | None

EACH = "each"
AUTO = "auto"
AUTO_LEVELS = tuple(map(parse_level, ("p99", "p95", "p90", "p50")))
EXCLUDE = ("synthetic_traffic", "deleted_user_data")
RULE_KEYS = {LATENCY: "latency_ms_gte", COST: "total_cost_usd_gte"}


class PickOptions(TypedDict, total=False):
    """The keywords of `derive` that set no threshold."""

    combine: str
    environment: str | Sequence[str] | None
    outcomes: Sequence[str] | None
    exclude: Sequence[str] | None
    cost_states: Sequence[str]
    where: Mapping[str, Any] | None
    description: str | None
    sampling: Mapping[str, Any] | None
    scenarios: Mapping[str, Any] | None
    require_complete: bool | None
    payload_policy_version: str | None


@dataclass(frozen=True)
class Request:
    """One threshold as asked for: a quantile, a value or a number of traces. With none, it is `AUTO`."""

    metric: str
    scenario: str | None
    level: Fraction | None = None
    value: Decimal | None = None
    top: int | None = None

    @staticmethod
    def parse(metric: str, scenario: str | None, asked: Threshold) -> "Request":
        text = str(asked).strip().lower()
        if text == AUTO:
            return Request(metric, scenario)
        if text.startswith("p"):
            return Request(metric, scenario, level=parse_level(text))
        if match := re.fullmatch(r"top[ :=-]?([1-9]\d{0,8})", text):
            return Request(metric, scenario, top=int(match[1]))
        if (value := parse_threshold(metric, asked)) is None:
            example = "8000 or 8s" if metric == LATENCY else "0.02"
            raise TraceevalError(
                f"{asked!r} is not a threshold. Give a quantile (p99), a value ({example}) "
                "or a number of traces (top200)."
            )
        return Request(metric, scenario, value=value)

    @property
    def is_auto(self) -> bool:
        return self.level is self.value is self.top is None

    def settled(self, group: Group) -> "Request":
        """`AUTO` as the highest usual quantile with a closed interval. With none, all are kept."""
        if not self.is_auto:
            return self
        found = group.metrics[self.metric].quantiles
        closed = [level for level in AUTO_LEVELS if None not in (found[level].low, found[level].high)]
        return replace(self, level=closed[0]) if closed else replace(self, value=Decimal(0))

    @property
    def subject(self) -> str:
        return f"{self.metric}{f' of {self.scenario}' if self.scenario else ''}"


def derive(
    snapshot: SnapshotData,
    name: str,
    *,
    scenario: str | Sequence[str] | None = None,
    latency: Thresholds = None,
    cost: Thresholds = None,
    combine: str = "and",
    environment: str | Sequence[str] | None = None,
    outcomes: Sequence[str] | None = None,
    exclude: Sequence[str] | None = None,
    cost_states: Sequence[str] = metrics.KNOWN_PARTS,
    where: Mapping[str, Any] | None = None,
    description: str | None = None,
    sampling: Mapping[str, Any] | None = None,
    scenarios: Mapping[str, Any] | None = None,
    require_complete: bool | None = None,
    payload_policy_version: str | None = None,
) -> Contract:
    """A contract for the slow or costly traces of the snapshot. Nothing is saved until `.save()`.

    Args:
        name: The contract's name, without a version.
        scenario: One name, a list or "each". Every scenario gets its own thresholds. None is all traffic.
        latency: A quantile ("p99"), a value (8000, "8s"), a number of traces ("top200"), "auto" for the
            highest usual quantile that the traces support, or a dict of those by scenario. With no `cost`,
            it is "p99".
        cost: The same, in dollars.
        combine: "and" for slow and costly, "or" for slow or costly.
        environment: By default production, or else the busiest. "any" takes all.
        outcomes: By default all.
        exclude: By default every exclusion, less `missing_root_input` if no trace has an input.
        cost_states: The known parts that count as cost.
        where: More rules, as a dict.
        description: What the dataset is for.
        sampling: As in a contract's file.
        scenarios: As in a contract's file: what is right for each scenario.
        require_complete: Fail the export when a record's content is incomplete.
        payload_policy_version: The masking policy, if not the built-in one.

    Examples:
        >>> contract = week.derive("eval-slowest", scenario="support_rag", latency="8s")
        >>> contract.selection_id, contract.where["latency_ms_gte"]
        ('eval-slowest-v1', Decimal('8000'))
    """
    _check_arguments(
        name, combine, where, scenario=scenario, environment=environment, outcomes=outcomes, exclude=exclude
    )
    refuse_future(snapshot.window)
    fields = {
        "description": description,
        "sampling": sampling,
        "scenarios": scenarios,
        "require_complete": require_complete,
        "payload_policy_version": payload_policy_version,
    }
    asked = {LATENCY: "p99" if latency is None and cost is None else latency, COST: cost}
    each_scenario = metrics.as_list(scenario) == [EACH]
    named = {key for each in asked.values() if isinstance(each, Mapping) for key in each}
    chosen = [] if each_scenario else metrics.as_list(scenario) or sorted(named)
    rules: dict[str, Any] = {"completed": True, **(where or {})}
    written = {
        "selection_id": versions.split_version(versions.check_name(name))[0] + "-v1",
        "source_window": {"started_at_gte": snapshot.window.since, "started_at_lt": snapshot.window.until},
        "unit": "root_trace",
        "exclude": EXCLUDE if exclude is None else metrics.as_list(exclude),
        "cost_states": metrics.as_list(cost_states),
        "pricing_version": snapshot.prices and snapshot.prices.version,
        "schema_version": SCHEMA_VERSION,
        **{key: value for key, value in fields.items() if value is not None},
    }
    written |= {
        "labels": [label for label in snapshot.labels if label not in snapshot.joined],
        "columns": {column: KINDS[dtype] for column, dtype in snapshot.joined.items()},
    }

    def contract_with(more: Mapping[str, Any]) -> Contract:
        return documents.validate(Contract, written | {"where": rules | dict(more)}, name).as_draft()

    first = contract_with({})
    written["labels"] = sorted(first.used_columns & set(first.labels)) or None
    given = {"scenario": chosen or each_scenario, "environment": environment, "outcome": outcomes}
    given |= {threshold_rule(metric, Decimal(0)).column: each is not None for metric, each in asked.items()}
    for rule in first.rules.rules:
        if given.get(rule.column) and rule.operator != "lt":
            raise TraceevalError(
                f"`where` has `{rule.key}`, which another argument also sets. Keep one of the two."
            )
    rules |= {"scenario_in": chosen} if chosen else {}
    widest = Selection(contract_with({}), snapshot)
    if chosen and (unknown := widest.unknown_values().get("scenario")):
        raise TraceevalError(unknown)
    kinds = ["scenario", "environment", "outcome", "root_input_available"]
    seen = all_seen = snapshot.engine.rows(widest.rows.aggregate(by=kinds, traces=widest.rows.count()))
    if not seen:
        widest.require_traces()
    if exclude is None and (with_input := [row for row in seen if row["root_input_available"] is not False]):
        seen, written["exclude"] = with_input, [*EXCLUDE, "missing_root_input"]
    notes: list[str] = []
    ruled = {rule.column for rule in first.rules.rules}
    if environment is None and "environment" not in ruled:
        environment = defaults.environments(seen, notes)
    if metrics.as_list(environment) not in ([], ["any"]):
        rules["environment_in"] = metrics.as_list(environment)
    if "outcome" not in ruled and (kept := defaults.outcomes(seen, outcomes)):
        rules["outcome_in"] = kept
    base = Selection(contract_with({}), snapshot)
    population = Population(snapshot, base.traffic, base.contract.cost_states, snapshot.facts.weighted)
    chosen = defaults.scenarios(population, all_seen, seen, notes) if each_scenario else chosen
    if stray := named - set(chosen):
        raise TraceevalError(
            f"A threshold is given for {listed(sorted(stray))}, which is not a chosen scenario. "
            f"Those are: {listed(chosen)}."
        )
    requests = _requests(asked, chosen or [None])
    levels = {request.level for request in requests if request.level}
    levels |= set(AUTO_LEVELS if any(request.is_auto for request in requests) else ())
    measured = metrics.as_list([request.metric for request in requests])
    found = population.distributions(["scenario"] if chosen else [], measured, sorted(levels))
    groups = {group.keys.get("scenario"): group for group in found}
    if missing := sorted({str(request.scenario) for request in requests if request.scenario not in groups}):
        base.require_traces()
        raise TraceevalError(
            f"No trace has the scenario {listed(missing)} among those that pass.\n{base.funnel.to_text()}"
        )
    settled = [request.settled(groups[request.scenario]) for request in requests]
    if thin := [
        new.subject for old, new in zip(requests, settled, strict=True) if old.is_auto and not new.level
    ]:
        notes.append(f"With too few traces for a quantile, 0 keeps them all: {listed(thin, 5)}.")
    requests = settled
    _refuse_open_intervals(requests, groups)

    evidence = _evidence(population, base, requests, groups, combine)
    threshold_rules = _threshold_rules(requests, [entry["value"] for entry in evidence], combine)
    if "any_of" in rules.keys() & threshold_rules.keys():
        raise TraceevalError(
            "`where` cannot have `any_of` here, as the thresholds need it. Derive one scenario with 'and'."
        )
    rules |= {"scenario_in": chosen} if chosen else {}
    contract = contract_with(threshold_rules).drafted_on(snapshot)
    summary = Selection(contract, snapshot).summary() | ({"notes": notes} if notes else {})
    return contract.changed(evidence=summary | {"thresholds": evidence})


def _check_arguments(name: object, combine: object, where: object, **lists: object) -> None:
    """A notebook's parameters may be of any type."""
    if not isinstance(name, str):
        raise TraceevalError(f"`name` is {name!r}. Give text, such as 'eval-slow'.")
    if combine not in ("and", "or"):
        raise TraceevalError(
            f"`combine` is {combine!r}. Use 'and' for slow and costly, 'or' for slow or costly."
        )
    if not isinstance(where, Mapping | None):
        raise TraceevalError(
            "A contract holds rules, not an ibis test. Give `where` as a dict, such as "
            "{'route_class': 'fast', 'input_tokens_gte': 2000}."
        )
    for argument, value in lists.items():
        if not isinstance(value, Iterable | None):
            raise TraceevalError(f"`{argument}` is {value!r}. Give a name in quotes, or a list of names.")


def _requests(asked: Mapping[str, Thresholds], scenarios: Sequence[str | None]) -> list[Request]:
    requests = []
    for scenario in scenarios:
        own = {
            metric: each.get(scenario or "") if isinstance(each, Mapping) else each
            for metric, each in asked.items()
        }
        if all(threshold is None for threshold in own.values()):
            raise TraceevalError(f"The scenario {scenario} has no threshold. Give it one, or leave it out.")
        requests += [
            Request.parse(metric, scenario, each) for metric, each in own.items() if each is not None
        ]
    return requests


def _refuse_open_intervals(requests: list[Request], groups: Mapping[Any, Group]) -> None:
    problems = []
    for request in requests:
        found = groups[request.scenario].metrics[request.metric]
        if not found.n:
            raise TraceevalError(
                f"{request.subject} is known for no trace. Leave it out; `traceeval doctor` says why."
            )
        if request.level and None in ((quantile := found.quantiles[request.level]).low, quantile.high):
            needed = needed_for_interval(request.level)
            needs = f"{needed:,}" if found.n < needed else "more, as they are a sample"
            problems.append(
                f"{level_name(request.level)} {request.subject} has {found.n:,} traces and needs {needs}"
            )
    if problems:
        raise TraceevalError(
            f"Too few traces for a closed 95% interval: {listed(problems, separator='; ')}. "
            "Take a longer window, a lower quantile, `auto` or a fixed value."
        )


def _evidence(
    population: Population,
    base: Selection,
    requests: list[Request],
    groups: Mapping[Any, Group],
    combine: str,
) -> list[dict[str, Any]]:
    values: dict[Request, Decimal] = {}
    for request in requests:
        if not request.top:
            quantiles = groups[request.scenario].metrics[request.metric].quantiles
            values[request] = (
                Decimal(quantiles[request.level].value or 0) if request.level else request.value or Decimal(0)
            )
    # A wanted number is of traces that also pass the scenario's other threshold, if both must hold.
    others = dict(values) if combine == "and" else {}
    for metric in RULE_KEYS:
        if wanted := [request for request in requests if request.top and request.metric == metric]:
            values |= _values_of_top(replace(population, rows=base.rows), wanted, others)

    daily = daily_shares(population, [(r.scenario, r.metric, values[r]) for r in requests])
    entries = []
    for request, days in zip(requests, daily, strict=True):
        group = groups[request.scenario]
        found = group.metrics[request.metric]
        entry: dict[str, Any] = {"scenario": request.scenario} if request.scenario else {}
        entry |= {"metric": request.metric, "value": values[request]}
        if request.level:
            entry |= found.evidence(request.level) | {"value": values[request]}
        entry |= {"wanted_traces": request.top} if request.top else {}
        entry["n"] = found.n
        if request.metric == COST:
            entry |= {"n_partial": group.extras.get("n_partial", 0), "n_unknown": group.traces - found.n}
        entries.append(entry | share_evidence(days, population.weighted))
    return entries


def _values_of_top(
    population: Population, requests: list[Request], others: Mapping[Request, Decimal]
) -> dict[Request, Decimal]:
    """The Nth largest value for each request, all on one metric, from one query."""
    rows, metric = population.rows, requests[0].metric
    wanted = {request.scenario: request.top or 0 for request in requests}
    value = population.metric(metric)
    counted = [value.notnull()]
    if bounds := {other.scenario: bound for other, bound in others.items() if other.metric != metric}:
        passes = at_least(population, COST if metric == LATENCY else LATENCY, bounds)
        unbound = [] if None in bounds else [~ch.is_in(rows.scenario, bounds)]
        counted.append(ch.any_of([passes, *unbound]))
    key = ch.per_row("") if None in wanted else rows.scenario
    grouped = rows.aggregate(by=key.name("key"), ordered=value.collect(where=ch.all_of(counted)).sort())
    rank = ch.lookup(grouped.key, {name or "": top for name, top in wanted.items()}, 1)
    query = grouped.select("key", n=ch.size(grouped.ordered), value=ch.element(grouped.ordered, -rank))
    found = {row["key"] or None: row for row in population.snapshot.engine.rows(query)}
    for request in requests:
        if (n := found.get(request.scenario, {"n": 0})["n"]) < wanted[request.scenario]:
            raise TraceevalError(
                f"{request.top:,} traces are wanted by {request.subject}, but only {n:,} pass. Ask for fewer."
            )
    return {request: Decimal(found[request.scenario]["value"]) for request in requests}


def _threshold_rules(requests: list[Request], values: list[Decimal], combine: str) -> dict[str, Any]:
    branches: dict[Any, dict[str, Any]] = {}
    several = len({request.scenario for request in requests}) > 1
    for request, value in zip(requests, values, strict=True):
        start = {"scenario_in": [request.scenario]} if several else {}
        branch = branches.setdefault(request.scenario if combine == "and" else request, start)
        branch[RULE_KEYS[request.metric]] = value
    return {"any_of": list(branches.values())} if len(branches) > 1 else next(iter(branches.values()))

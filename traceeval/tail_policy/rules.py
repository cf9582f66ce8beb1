"""A sampler contract as `tail_sampling` policies.

Stored traces are weighted by these, so a saved contract must give the same decisions in every release.
They are OTTL because it binds a threshold to the root that names the scenario, compares fractions, and
means the same by `>=` in every collector release. They accept a number or flag that was sent as text, so
their replay is exact even on a table that has lost value types.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any

import re2

from traceeval.common.documents import plain_decimal
from traceeval.tail_policy.config import Sampler, read_sampler
from traceeval.tail_policy.contract import NAME_KEY, Attributes, TailPolicy, Threshold
from traceeval.tail_policy.ottl import quote

CONTROL = "control-group"
RESOURCE = "resource:"
SECONDS_A_DAY = 86_400
HEADROOM = Decimal("0.5")
"""The control group is planned to fill this much of its allowance, so that its limiter stays idle."""

_FAILED = "span.status.code == STATUS_CODE_ERROR"
_LATENCY = "span.end_time_unix_nano - span.start_time_unix_nano"
_OTHER_SPELLINGS = {
    "success": "completed",
    "terminal_error": "failed",
    "cancelled": "abandoned",
    "policy_blocked": "guardrail_blocked",
}
# Amounts are rounded to 12 places before they are compared, and 0.019999999999999997 rounds to 0.02.
_HALF_A_DIGIT = Decimal("5e-13")


def attribute(key: str) -> str:
    if key.startswith(RESOURCE):
        return f"resource.attributes[{quote(key.removeprefix(RESOURCE))}]"
    return "span.name" if key == "$name" else f"span.attributes[{quote(key)}]"


def keys_read(attributes: Attributes) -> list[str]:
    """The attributes that policies may read, on a span or its resource."""
    lists = ("scenario", "route_class", "outcome", "finish_reason", "cost_usd", "tool_failed", "tool_spans")
    return plain_keys(key for name in lists for key in getattr(attributes, name))


def plain_keys(keys: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(key.removeprefix(RESOURCE) for key in keys if key != "$name"))


def is_root(attributes: Attributes) -> str:
    if not attributes.remote_parents:
        return "IsRootSpan()"
    own = [key for key in attributes.scenario if not key.startswith(("$", RESOURCE)) and key != NAME_KEY]
    marks = [f"{attribute(key)} != nil" for key in own]
    marks += [f"span.name == {quote(name)}" for name in attributes.root_names]
    entries = ["IsRootSpan()", "span.kind == SPAN_KIND_SERVER", "span.kind == SPAN_KIND_CONSUMER", *marks]
    return f"({' or '.join(entries)})"


def policies(contract: TailPolicy, collectors: int = 1) -> list[dict[str, Any]]:
    """One policy per reason, the control group last."""
    thresholds = contract.thresholds
    reasons = {
        "workflow-error": _workflow_errors(contract),
        "failed-tool": _failed_tools(contract.attributes) if contract.errors.failed_tools else (),
        "span-error": [_FAILED] if contract.errors.any_span else (),
        "costly": (rule for threshold in thresholds for rule in _costly(contract, threshold)),
        "slow": (rule for threshold in thresholds for rule in _slow(contract, threshold)),
    }
    mandatory = [
        _policy(name, "ottl_condition", {"error_mode": "silent", "span": conditions})
        for name, rules in reasons.items()
        if (conditions := list(rules))
    ]
    return [*mandatory, _control_group(contract, collectors)]


def as_sampler(contract: TailPolicy) -> Sampler:
    """The policies as replay and the weights evaluate them."""
    block = {"sample_on_first_match": True, "policies": policies(contract)}
    return read_sampler(block, contract.sampler_id, expand=False)


def control_allowance(contract: TailPolicy) -> int | None:
    """Bytes a day that the control group may use: what all else leaves of the budget."""
    if contract.budget_bytes_per_day is None:
        return None
    taken = contract.measured.mandatory_bytes_per_day + (contract.measured.other_bytes_per_day or 0)
    return max(0, contract.budget_bytes_per_day - taken)


def _control_group(contract: TailPolicy, collectors: int) -> dict[str, Any]:
    share = {"sampling_percentage": contract.control_percentage}
    allowance = control_allowance(contract)
    if allowance is None:
        return _policy(CONTROL, "probabilistic", share)
    burst = max(1, allowance // collectors)
    limit = {"bytes_per_second": max(1, burst // SECONDS_A_DAY), "burst_capacity": burst}
    steps = [_policy("share", "probabilistic", share), _policy("budget", "bytes_limiting", limit)]
    return _policy(CONTROL, "and", {"and_sub_policy": steps})


def _policy(name: str, kind: str, settings: dict[str, Any]) -> dict[str, Any]:
    return {"name": name, "type": kind, kind: settings}


def _absent(keys: Sequence[str]) -> list[str]:
    return [f'not IsMatch({attribute(key)}, "(?s).")' for key in keys]


def _first_of(keys: Sequence[str]) -> Iterator[tuple[list[str], str]]:
    """Each key, with the conditions under which it is the one that counts."""
    return ((_absent(keys[:number]), attribute(key)) for number, key in enumerate(keys))


def _one_of(value: str, words: Sequence[str]) -> str:
    return f"IsMatch({value}, {quote('(?i)^(' + '|'.join(map(re2.escape, words)) + ')$')})"


def _equals(keys: Sequence[str], text: str) -> list[list[str]]:
    could_be_typed = re.fullmatch(r"true|false|-?[0-9.]+", text)
    return [
        [*earlier, f"{f'String({value})' if could_be_typed else value} == {quote(text)}"]
        for earlier, value in _first_of(keys)
    ]


def _workflow_errors(contract: TailPolicy) -> Iterator[str]:
    attributes, outcomes = contract.attributes, contract.errors.outcomes
    words = [word for outcome in outcomes for word in (outcome, _OTHER_SPELLINGS.get(outcome)) if word]
    ways = [[*earlier, _one_of(value, words)] for earlier, value in _first_of(attributes.outcome) if words]
    if "terminal_error" in outcomes:
        signs = [
            _FAILED,
            *(f'IsMatch({attribute(key)}, "(?i)\\\\berror\\\\b")' for key in attributes.finish_reason),
        ]
        ways += [[*_absent(attributes.outcome), sign] for sign in signs]
    return (" and ".join([is_root(attributes), *way]) for way in ways)


def _failed_tools(attributes: Attributes) -> Iterator[str]:
    for key in attributes.tool_failed:
        yield _one_of(attribute(key), ("true", "1", "error"))
    for key, values in attributes.tool_spans.items():
        yield f"{_FAILED} and {_one_of(attribute(key), values) if values else attribute(key) + ' != nil'}"


def _roots_of(contract: TailPolicy, threshold: Threshold) -> Iterator[list[str]]:
    attributes = contract.attributes
    if threshold.scenario is None:
        scenarios = [_absent(attributes.scenario)]
    else:
        scenarios = _equals(attributes.scenario, threshold.scenario)
    if threshold.route_class:
        routes = _equals(attributes.route_class, threshold.route_class)
    else:
        own = [
            t.route_class for t in contract.thresholds if t.route_class and t.scenario == threshold.scenario
        ]
        routes = [
            [f"not ({' and '.join(way)})" for route in own for way in _equals(attributes.route_class, route)]
        ]
    return ([is_root(attributes), *scenario, *route] for scenario in scenarios for route in routes)


def _slow(contract: TailPolicy, threshold: Threshold) -> Iterator[str]:
    if threshold.latency_ms_gte is not None:
        for root in _roots_of(contract, threshold):
            yield " and ".join([*root, f"{_LATENCY} >= {threshold.latency_ms_gte * 10**6}"])


def _costly(contract: TailPolicy, threshold: Threshold) -> Iterator[str]:
    if threshold.cost_usd_gte is not None:
        bound = plain_decimal(threshold.cost_usd_gte - _HALF_A_DIGIT)
        for root in _roots_of(contract, threshold):
            for earlier, total in _first_of(contract.attributes.cost_usd):
                yield " and ".join([*root, *earlier, f"Double({total}) >= {bound}"])

"""Reading a collector config, ours or hand-written, and saying where it cannot do what it seems to."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import re2
from pydantic import AfterValidator, BeforeValidator

from traceeval.common.documents import Document, validate
from traceeval.errors import TraceevalError
from traceeval.tail_policy import ottl
from traceeval.tail_policy.policies import LIMITERS, Policy, Whole, read_policy

Duration = Annotated[int, BeforeValidator(lambda value: ottl.duration_ns(str(value)))]
_REFERENCE = re.compile(r"\$\$|\$\{([^}]*)\}")
# Processors that leave alone what a policy reads, as ours do.
_HARMLESS = re.compile(r"(batch|memory_limiter|groupbytrace|redaction)(/.*)?|\w+/traceeval_\w+")
DRAWING = "tail_sampling/traceeval_control"
"""Our second sampler, which only picks the control group's summaries."""


def _whole_traces(strategy: str) -> str:
    if strategy != "trace-complete":
        raise ValueError(
            f"replay cannot evaluate `{strategy}`, as stored spans do not say which batch they came in. "
            "Use `trace-complete`"
        )
    return strategy


class _Caches(Document):
    sampled_cache_size: Whole = 0
    non_sampled_cache_size: Whole = 0


class Settings(Document):
    """The processor's keys and defaults, with durations in nanoseconds."""

    policies: tuple[dict[str, Any], ...]
    decision_wait: Duration = 30 * 10**9
    decision_wait_after_root_received: Duration = 0
    num_traces: Whole = 50_000
    block_on_overflow: bool = False
    expected_new_traces_per_sec: Whole = 0
    decision_cache: _Caches | None = None
    sample_on_first_match: bool = False
    sampling_strategy: Annotated[str, AfterValidator(_whole_traces)] = "trace-complete"
    drop_pending_traces_on_shutdown: bool = False
    maximum_trace_size_bytes: Whole = 0
    num_shards: Whole = 1
    tail_storage: str | None = None


@dataclass(frozen=True)
class Sampler:
    """One `tail_sampling` processor."""

    settings: Settings
    policies: tuple[Policy, ...]
    findings: tuple[str, ...]
    config: Mapping[str, Any]
    """The whole config around it."""

    def every_policy(self) -> Iterator[Policy]:
        return (nested for policy in self.policies for nested in policy.walk())


def read_sampler(
    config: Mapping[str, Any], origin: str, processor: str | None = None, *, expand: bool = True
) -> Sampler:
    """The sampler of a whole config, a Helm or operator file around one, or only the processor's block."""
    for wrapper in ("spec", "config"):
        config = block(config, wrapper) or config
    processors = block(config, "processors") or (
        {"tail_sampling": config} if "policies" in config else config
    )
    pipelines = block(config, "service", "pipelines")
    defined = [name for name in processors if str(name).split("/")[0] == "tail_sampling" and name != DRAWING]
    running = [name for name in defined if any(name in names(p, "processors") for p in pipelines.values())]
    choices = [name for name in defined if name == processor] if processor else running or defined
    if not choices:
        raise TraceevalError(
            f"{origin} has no `{processor or 'tail_sampling'}` processor. "
            "Give a collector config that has one, or a sampler contract."
        )
    if len(choices) > 1:
        raise TraceevalError(f"{origin} has several samplers. Choose with --processor: {', '.join(choices)}.")
    name = choices[0]
    own = block(processors, name)
    settings = validate(Settings, _expand(own, origin) if expand else own, f"{origin}, {name}")
    policies = tuple(read_policy(policy, origin) for policy in settings.policies)
    for repeated, count in Counter(policy.name for policy in policies).items():
        if count > 1:
            raise TraceevalError(f"{origin}: two policies are named `{repeated}`. Rename one.")
    findings = [finding for policy in policies for finding in _lint(policy, len(policies) > 1)]
    if pipelines and name not in running:
        findings.append(
            f"`{name}` is in no pipeline, so the collector samples nothing. Add it under `service`."
        )
    for earlier in _before(name, pipelines):
        findings += _lint_earlier(earlier, block(processors, earlier), policies, origin)
    return Sampler(settings, policies, tuple(dict.fromkeys(findings)), config)


def block(data: Any, *path: str) -> dict[str, Any]:
    """The settings under these keys; none if something else is there."""
    for key in path:
        data = data.get(key) if isinstance(data, dict) else None
    return data if isinstance(data, dict) else {}


def names(settings: Any, key: str) -> list[str]:
    found = block(settings).get(key)
    return [str(name) for name in found] if isinstance(found, list) else []


def _expand(value: Any, origin: str) -> Any:
    """Fill in `${env:NAME}` and `${env:NAME:-default}` and undo `$$`, as the collector does."""

    def fill(match: re.Match[str]) -> str:
        if match[1] is None:
            return "$"
        name, has_default, default = match[1].removeprefix("env:").partition(":-")
        if ":" in name or not (has_default or name in os.environ):
            raise TraceevalError(
                f"{origin}: replay cannot fill in `{match[0]}`. Set it, or write the value out."
            )
        return os.environ.get(name, default)

    if isinstance(value, dict):
        return {key: _expand(item, origin) for key, item in value.items()}
    if isinstance(value, list):
        return [_expand(item, origin) for item in value]
    return _REFERENCE.sub(fill, value) if isinstance(value, str) else value


def _before(sampler: str, pipelines: Mapping[str, Any]) -> Iterator[str]:
    """The processors that spans pass on their way to the sampler, also through connectors."""
    reached = [p for p in pipelines.values() if sampler in names(p, "processors")]
    for pipeline in reached:  # grows as it goes
        processors = names(pipeline, "processors")
        yield from processors[: processors.index(sampler)] if sampler in processors else processors
        connectors = {name for name in names(pipeline, "receivers") if not name.startswith("otlp")}
        reached += [
            p for p in pipelines.values() if p not in reached and connectors & {*names(p, "exporters")}
        ]


def _lint(top: Policy, has_company: bool) -> Iterator[str]:
    if top.type == "always_sample" and has_company:
        yield (
            f"`{top.name}` is always_sample, so every trace that no `drop` policy vetoes is kept and the "
            "other rules save nothing. Use a probabilistic policy for the control group."
        )
    if top.type in LIMITERS and has_company:
        yield (
            f"`{top.name}` is a top-level {top.type} policy, which adds traces up to its rate and limits no "
            "other policy. To cap a policy, put the limiter last in an `and` with it."
        )
    if getattr(top.rule, "invert_match", False) and has_company:
        yield (
            f"`{top.name}` uses invert_match, which keeps every trace that does not match and vetoes "
            "nothing. To discard traces, use a `drop` policy."
        )
    for policy in top.walk():
        rule, label = policy.rule, f"`{policy.name or top.name}`"
        if policy.type in ("and", "drop") and not policy.children:
            yield f"{label} has no sub-policy, so it matches every trace. Add one."
        if policy.type == "probabilistic" and rule.sampling_percentage <= 0:
            yield f"{label} has no `sampling_percentage` above 0, so it keeps nothing."
        if policy.type == "latency" and 0 < rule.upper_threshold_ms <= rule.threshold_ms:
            yield f"{label} has an upper threshold that is not above its lower one, so it keeps nothing."
        if policy.type == "numeric_attribute":
            if rule.min_value and rule.max_value and rule.max_value < rule.min_value:
                yield f"{label} has `max_value` below `min_value`, so it matches nothing."
            elif rule.min_value <= 0 <= rule.max_value:
                yield f"{label} covers 0, so it also matches every fractional or text value, which read as 0."
        if policy.type == "composite":
            listed = [child.name for child in policy.children if child.name in rule.policy_order]
            if listed != list(rule.policy_order):
                yield f"The collector ignores the `policy_order` of {label}. Reorder `composite_sub_policy`."


def _lint_earlier(
    name: str, settings: dict[str, Any], policies: tuple[Policy, ...], origin: str
) -> Iterator[str]:
    if not _HARMLESS.fullmatch(name):
        yield f"`{name}` runs before the sampler, but replay reads the spans as stored and does not apply it."
    if name.split("/")[0] != "redaction":
        return

    def lists(field: str, key: str) -> bool:
        entries = _expand(names(settings, field), origin)
        if not field.endswith("patterns"):
            return key in entries
        try:
            return any(re2.search(ottl.check_regex(pattern), key) for pattern in entries)
        except ValueError as error:
            raise TraceevalError(f"{origin}, {name}, {field}: {error}.") from None

    for policy in policies:
        for key in sorted({field.key or "" for field in policy.attributes()}):
            allowed = settings.get("allow_all_keys") or lists("allowed_keys", key)
            ignored = lists("ignored_keys", key) or lists("ignored_key_patterns", key)
            if not ignored and (not allowed or lists("blocked_key_patterns", key)):
                yield (
                    f"`{name}` {'masks' if allowed else 'deletes'} `{key}` before `{policy.name}` reads it, "
                    "so the collector will not decide as this replay does. Add the key to `ignored_keys`."
                )

"""A complete OpenTelemetry Collector Contrib config from a sampler contract."""

import math
import re
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any

import pandas as pd

from traceeval.common.workspace import HERE
from traceeval.display.results import Result
from traceeval.errors import TraceevalError
from traceeval.sampler import prompts, scrubbing, storage
from traceeval.sampler.contract import SamplerContract, find_sampler
from traceeval.sampler.writing import CollectorConfig, Expanded, comment, replaceable
from traceeval.sources.otel.maps import SUMMARY_TABLE_SUFFIX
from traceeval.tail_policy import rules
from traceeval.tail_policy.contract import FOLDER, NAME_KEY, Measured

COLLECTOR_RELEASE = "v0.165.0"
EXPORT_DELAY_S = 10
MAX_WAIT_S = 600
_SURGE = 3
_MAX_THRESHOLD_BUCKETS = 20


def _env(name: str, default: str | None = None, then: str = "") -> Expanded:
    return Expanded(f"${{env:{name}{'' if default is None else ':-' + default}}}{then}")


_RECEIVERS = {
    "otlp": {
        "protocols": {
            "grpc": {"endpoint": _env("OTLP_GRPC_LISTEN", "localhost:4317")},
            "http": {"endpoint": _env("OTLP_HTTP_LISTEN", "localhost:4318")},
        }
    }
}
_MEMORY_LIMITER = {"check_interval": "1s", "limit_percentage": 80, "spike_limit_percentage": 20}
# The sampler sends each kept trace alone, so a burst of errors fills the queue. It must wait, not drop them.
_BATCHED = {"sending_queue": {"block_on_overflow": True, "batch": {"min_size": 1000, "flush_timeout": "5s"}}}
_CLICKHOUSE = {
    "endpoint": _env("CLICKHOUSE_ENDPOINT", "tcp://localhost:9000"),
    "username": _env("CLICKHOUSE_USER", "default"),
    "password": _env("CLICKHOUSE_PASSWORD", ""),
    "database": _env("CLICKHOUSE_DATABASE", "otel"),
    **_BATCHED,
}
_FILE = {"append": True, "create_directory": True}
# Each exporter's type, and its settings for what it stores.
_EXPORTS: dict[str, tuple[str, dict[str, dict[str, Any]]]] = {
    "clickhouse": (
        "clickhouse",
        {
            "traces": {**_CLICKHOUSE, "traces_table_name": "otel_traces"},
            "summaries": {**_CLICKHOUSE, "traces_table_name": f"otel_traces{SUMMARY_TABLE_SUFFIX}"},
            "logs": _CLICKHOUSE,
            "metrics": _CLICKHOUSE,
        },
    ),
    "file": (
        "file",
        {
            **{
                part: {"path": _env("TRACES_FOLDER", "sampled", f"/{part}.jsonl"), **_FILE}
                for part in ("traces", "summaries", "logs")
            },
            "metrics": {"path": _env("METRICS_FILE", "span-metrics.jsonl"), **_FILE},
        },
    ),
    "otlp": (
        "otlp_http",
        {
            part: {"endpoint": _env(f"{part.replace('logs', 'traces').upper()}_ENDPOINT"), **_BATCHED}
            for part in ("traces", "summaries", "logs", "metrics")
        },
    ),
}


def build(
    contract: SamplerContract | str | Path,
    *,
    export: str = "clickhouse",
    collectors: int = 1,
    contracts: str | Path = HERE.contracts,
) -> CollectorConfig:
    """The collector config of a sampler contract.

    Args:
        contract: A sampler contract, or its path or version.
        export: Where the collector sends traces: "clickhouse", "otlp" or "file".
        collectors: How many share the traffic. Several need `build_router` in front.
        contracts: The folder in which a version is sought.

    Examples:
        >>> te.sampler.build(te.sampler.derive(week, "live"), export="file").save("live.yml").name
        'live.yml'
    """
    if not isinstance(contract, SamplerContract):
        contract = find_sampler(contract, contracts)
    if export not in tuple(_EXPORTS):
        raise TraceevalError(f"`export` is {export!r}. Use one of {', '.join(_EXPORTS)}.")
    if collectors < 1:
        raise TraceevalError("`collectors` must be 1 or more.")
    notes = tuple(_notes(contract, collectors))
    kind, targets = _EXPORTS[export]
    exporters = {part: kind if part == "traces" else f"{kind}/{part}" for part in targets}
    pipelines = _pipelines(contract, collectors, exporters)
    used = {name for *_, ends in pipelines.values() for name in ends}
    connectors = {"forward": {}, "otlp_json": {}, "span_metrics": _span_metrics(contract)}
    labels = {"traceeval.sampler": contract.sampler_id, storage.BUDGET_KEY: contract.budget_bytes_per_day}
    config = {
        **comment(
            f"From the sampler contract {contract.sampler_id}, for OpenTelemetry Collector Contrib "
            f"{COLLECTOR_RELEASE}. Change the contract and build again, rather than edit this."
        ),
        **{key: None for note in notes for key in comment(note)},
        "receivers": _RECEIVERS,
        "processors": {name: each for _, steps, _ in pipelines.values() for name, each in steps.items()},
        "connectors": {name: settings for name, settings in connectors.items() if name in used},
        "exporters": {name: targets[part] for part, name in exporters.items() if name in used},
        "service": {
            **comment("Labels on the collector's own metrics. `traceeval sampler replay` reads the budget."),
            "telemetry": {
                "resource": {
                    "attributes": [
                        {"name": key, "value": f"{value}"} for key, value in labels.items() if value
                    ]
                }
            },
            "pipelines": {name: _pipeline(*parts) for name, parts in pipelines.items()},
        },
    }
    return CollectorConfig.of(config, notes)


def publish(
    contract: SamplerContract,
    out: str | Path | None = "collector.yml",
    *,
    export: str = "clickhouse",
    contracts: str | Path = HERE.contracts,
) -> Result:
    """Save the contract and write its collector config, or do neither if an argument is wrong.

    Args:
        contract: A sampler contract. If a saved version says the same, that is used.
        out: The config's file. With None, only the contract is saved.
        export: Where the collector sends traces: "clickhouse", "otlp" or "file".
        contracts: The folder to save in.

    Examples:
        >>> te.sampler.publish(te.sampler.derive(week, "shop"), "shop.yml").title
        'Saved as shop-v1'
    """
    notes = build(contract, export=export).notes
    config = None if out is None else replaceable(out)
    before = set(Path(contracts, FOLDER).glob("*.yml"))
    saved = contract.save(contracts)
    files = {"contract": saved} | (
        {"collector config": build(saved, export=export).save(config)} if config else {}
    )
    rows = pd.DataFrame({"what": list(files), "file": list(map(str, files.values()))})
    return Result(f"{'Already saved' if saved in before else 'Saved'} as {saved.stem}", rows, notes)


def _pipelines(
    contract: SamplerContract, collectors: int, exporters: dict[str, str]
) -> dict[str, tuple[list[str], dict[str, Any], list[str]]]:
    """Each one's receivers, its processors with their settings, and its exporters."""
    keeps_text = contract.content == "mask"
    limiter, masking = {"memory_limiter": _MEMORY_LIMITER}, scrubbing.masking(contract)
    stripping, sizing = scrubbing.stripping(contract), _sizing(contract.measured, collectors)
    intake = limiter | masking | scrubbing.naming(contract) | ({} if keeps_text else stripping)
    sampling = {"tail_sampling": sizing | _policies(contract, collectors)} | scrubbing.weighing(contract)
    not_prompts = prompts.dropping("no_prompts", prompts.HAS_SPAN if keeps_text else scrubbing.IS_GEN_AI)
    pipelines = {
        "traces/intake": (["otlp"], intake, ["forward"]),
        "traces/sampled": (
            ["forward", "otlp_json"] if keeps_text else ["forward"],
            sampling,
            [exporters["traces"]],
        ),
        "logs": (["otlp"], limiter | not_prompts | masking, [exporters["logs"]]),
        "metrics": (["otlp"], limiter, [exporters["metrics"]]),
    }
    if keeps_text:
        only_prompts = prompts.dropping("only_prompts", f"not ({prompts.HAS_SPAN})")
        pipelines["logs/prompts"] = (
            ["otlp"],
            limiter | only_prompts | masking | prompts.as_spans(),
            ["otlp_json"],
        )
    if summarising := scrubbing.summarising(contract, sizing["num_traces"]):
        pipelines["traces/summaries"] = (["forward"], summarising, [exporters["summaries"]])
    if contract.metrics_interval_s != 0:
        renaming = {
            **comment("Each id in a name would be a series of its own."),
            "transform/traceeval_series": scrubbing.transform(span=scrubbing.without_ids("span.name")),
        }
        pipelines["traces/counted"] = (["forward"], stripping | renaming, ["span_metrics"])
        pipelines["metrics/spans"] = (["span_metrics"], {}, [exporters["metrics"]])
    return pipelines


def _pipeline(receivers: list[str], processors: dict[str, Any], exporters: list[str]) -> dict[str, Any]:
    names = [name for name, settings in processors.items() if settings is not None]
    return {"receivers": receivers, "processors": names, "exporters": exporters}


def build_router(samplers: Sequence[str]) -> CollectorConfig:
    """The config of the collector in front of several sampling ones, which sends a trace's spans to the same.

    Args:
        samplers: Each one's `host:port`, or one `dns:NAME` for them all.

    Examples:
        >>> te.sampler.build_router(["dns:samplers.internal"]).save("router.yml").name
        'router.yml'
    """
    if not samplers or not all(re.fullmatch(r"[\w.:\[\]-]+", sampler) for sampler in samplers):
        raise TraceevalError("Name each sampling collector as host:port, or all of them as dns:NAME.")
    resolver: dict[str, Any] = {"static": {"hostnames": list(samplers)}}
    if any(sampler.startswith("dns:") for sampler in samplers):
        if len(samplers) > 1:
            raise TraceevalError("dns:NAME stands for all sampling collectors, so give it alone.")
        host, _, port = samplers[0].removeprefix("dns:").partition(":")
        resolver = {"dns": {"hostname": host, "port": port or "4317"}}
    tls = {
        **comment("Spans are not masked yet. Give the samplers a certificate, or trust the network between."),
        "insecure": _env("SAMPLERS_WITHOUT_TLS", "false"),
    }
    router = {"routing_key": "traceID", "protocol": {"otlp": {"tls": tls}}, "resolver": resolver}
    limiter = {"memory_limiter": _MEMORY_LIMITER}
    ends = {"traces": "load_balancing", "logs": "load_balancing", "metrics": "load_balancing/metrics"}
    config = {
        **comment("Sends all spans and log records of a trace to the same sampling collector."),
        "receivers": _RECEIVERS,
        "processors": limiter,
        "exporters": {ends["traces"]: router, ends["metrics"]: router | {"routing_key": "service"}},
        "service": {"pipelines": {name: _pipeline(["otlp"], limiter, [end]) for name, end in ends.items()}},
    }
    return CollectorConfig.of(config)


def _arrival_ms(measured: Measured) -> int:
    """A prompt that is logged arrives as its trace begins, and starts the wait before any span has ended."""
    return max(measured.longest_arrival_ms, measured.longest_latency_ms + measured.longest_after_root_ms)


def _wait_s(longest_ms: int) -> int:
    return math.ceil(longest_ms * 1.25 / 1000) + EXPORT_DELAY_S


def _sizing(measured: Measured, collectors: int) -> dict[str, Any]:
    wait = min(_wait_s(_arrival_ms(measured)), MAX_WAIT_S)
    after_root = _wait_s(measured.longest_after_root_ms)
    rate = math.ceil(measured.peak_traces_per_second / collectors)
    traces = max(1000, rate * (wait + 1) * _SURGE)
    sooner = {
        **comment(
            f"No span ended more than {measured.longest_after_root_ms / 1000:,.1f} s after its root, so most "
            "traces can be decided, and leave memory, sooner."
        ),
        "decision_wait_after_root_received": f"{after_root}s",
    }
    return {
        **comment(
            f"In {measured.traces:,} measured traces, spans and logs could arrive for up to "
            f"{_arrival_ms(measured) / 1000:,.1f} s. The wait is a quarter more, plus {EXPORT_DELAY_S} "
            f"s for the SDK's batching, and at most {MAX_WAIT_S} s. It must cover the slowest traces, whose "
            "root comes last."
        ),
        "decision_wait": f"{wait}s",
        **(sooner if after_root < wait else {}),
        **comment(
            f"The busiest minute had {measured.peak_traces_per_second:,} traces a second, for {collectors} "
            f"collector(s). This is room for {_SURGE} times that over the whole wait, and at least 1,000, as "
            f"a full buffer loses undecided traces. At {measured.mean_trace_bytes:,} bytes a trace it holds "
            f"{traces * measured.mean_trace_bytes / 1e6:,.0f} MB of span data when full."
        ),
        "num_traces": traces,
        "expected_new_traces_per_sec": rate,
        **comment("Ten times num_traces, as upstream advises, so that a late span follows its trace."),
        "decision_cache": {"sampled_cache_size": 10 * traces, "non_sampled_cache_size": 10 * traces},
    }


def _policies(contract: SamplerContract, collectors: int) -> dict[str, Any]:
    return {
        **comment("So that a trace kept for a reason is not charged to the control group."),
        "sample_on_first_match": True,
        **comment(
            "OTTL, because numeric_attribute cannot compare a fractional cost and the latency policy changed "
            "its boundary in v0.157. Durations are in nanoseconds. A cost bound lies 5e-13 under its "
            "threshold, for sums that floating point left just short of it."
        ),
        "policies": rules.policies(contract, collectors),
    }


def latency_buckets(contract: SamplerContract) -> list[int]:
    thresholds = {t.latency_ms_gte for t in contract.thresholds if t.latency_ms_gte}
    top = 2 * max(contract.measured.longest_latency_ms, 30_000, *thresholds)
    buckets = set(thresholds if len(thresholds) <= _MAX_THRESHOLD_BUCKETS else ())
    for bound in (step * 10**power for power in count() for step in (10, 15, 20, 30, 50, 70)):
        buckets.add(bound)
        if bound >= top:
            break
    return sorted(buckets)


def dimensions(contract: SamplerContract) -> tuple[str, ...]:
    attributes = contract.attributes
    keys = [*attributes.scenario, *attributes.route_class, *attributes.outcome, *attributes.tool_spans]
    return tuple(key for key in rules.plain_keys(keys) if key not in ("service.name", NAME_KEY))


def _span_metrics(contract: SamplerContract) -> dict[str, Any]:
    buckets = [f"{bound}ms" for bound in latency_buckets(contract)]
    return {
        **comment("The default buckets end at 15 s. These reach twice the slowest measured trace."),
        "histogram": {"unit": "ms", "explicit": {"buckets": buckets}},
        "dimensions": [{"name": key} for key in dimensions(contract)],
        "aggregation_cardinality_limit": storage.MAX_SERIES,
        **comment("Each flush writes every series, until its release has been silent for a day."),
        "metrics_flush_interval": f"{contract.metrics_interval_s or 60}s",
        "metrics_expiration": "24h",
    }


def _notes(contract: SamplerContract, collectors: int) -> list[str]:
    measured, notes = contract.measured, []
    allowance = rules.control_allowance(contract)
    if measured.mandatory_bytes_per_day >= (contract.budget_bytes_per_day or math.inf):
        notes.append(
            f"Incident: the mandatory classes alone took {measured.mandatory_bytes_per_day:,} bytes on their "
            f"heaviest day, against a budget of {contract.budget_bytes_per_day:,d}. They are all kept; the "
            "control group gets nothing. Find what grew, or raise the budget or the thresholds."
        )
    elif (
        allowance is not None
        and measured.ordinary_bytes_per_day * contract.control_percentage > 100 * allowance
    ):
        notes.append(
            "The control group is larger than what the budget leaves it, so some of its traces will keep "
            "only their summaries. Lower `control_percentage`, or raise the budget."
        )
    if _wait_s(_arrival_ms(measured)) > MAX_WAIT_S:
        notes.append(
            f"Some traces outlast the longest wait, {MAX_WAIT_S} s, and are decided without their root. "
            "`traceeval sampler replay` shows what that loses."
        )
    if measured.traces_with_cost_total == 0:
        notes.append(
            "There is no cost rule: no measured root carries the trace's total, and the collector cannot add "
            "up spans. Have the application write llm.observed_cost_usd on the root."
        )
    if contract.summaries == "roots":
        notes.append(
            "Only roots are summarised: per-call figures, and the cost of a trace with no total on its root, "
            "will be known for kept traces alone, which are not typical."
        )
    if collectors > 1:
        notes.append("Each collector must get whole traces. Build the tier in front with --route-to.")
    return notes

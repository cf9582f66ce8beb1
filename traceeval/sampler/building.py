"""A complete OpenTelemetry Collector Contrib config from a sampler contract."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from traceeval.common.disk import write_text
from traceeval.common.workspace import HERE
from traceeval.display.results import mask_texts
from traceeval.errors import TraceevalError
from traceeval.sampler import scrubbing
from traceeval.sampler.contract import SamplerContract, find_sampler
from traceeval.sampler.writing import Expanded, comment, to_text
from traceeval.sources.otel.maps import SUMMARY_TABLE_SUFFIX
from traceeval.tail_policy import rules
from traceeval.tail_policy.contract import Measured

COLLECTOR_RELEASE = "v0.165.0"
BUDGET_COMMENT = "budget_bytes_per_day: "
"""Replay finds the budget in this comment, as the collector has no key for it."""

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
_BATCHED = {"sending_queue": {"batch": {"min_size": 1000, "flush_timeout": "5s"}}}
_CLICKHOUSE = {
    "endpoint": _env("CLICKHOUSE_ENDPOINT", "tcp://localhost:9000"),
    "username": _env("CLICKHOUSE_USER", "default"),
    "password": _env("CLICKHOUSE_PASSWORD", ""),
    "database": _env("CLICKHOUSE_DATABASE", "otel"),
    **_BATCHED,
}
_FILE = {"append": True, "create_directory": True}
# Each is the exporter's type, then its settings for kept traces, summaries and metrics.
_EXPORTS: dict[str, tuple[str, list[dict[str, Any]]]] = {
    "clickhouse": (
        "clickhouse",
        [
            {**_CLICKHOUSE, "traces_table_name": "otel_traces"},
            {**_CLICKHOUSE, "traces_table_name": f"otel_traces{SUMMARY_TABLE_SUFFIX}"},
            _CLICKHOUSE,
        ],
    ),
    "file": (
        "file",
        [
            {"path": _env("TRACES_FOLDER", "sampled", "/traces.jsonl"), **_FILE},
            {"path": _env("TRACES_FOLDER", "sampled", "/summaries.jsonl"), **_FILE},
            {"path": _env("METRICS_FILE", "span-metrics.jsonl"), **_FILE},
        ],
    ),
    "otlp": (
        "otlp_http",
        [{"endpoint": _env(f"{part}_ENDPOINT"), **_BATCHED} for part in ("TRACES", "SUMMARIES", "METRICS")],
    ),
}


@dataclass(frozen=True, repr=False)
class CollectorConfig:
    text: str
    notes: tuple[str, ...] = ()

    def save(self, path: str | Path) -> Path:
        return write_text(Path(path), self.text)

    def __repr__(self) -> str:
        size = f"A collector config of {len(self.text.splitlines()):,} lines; .save(path) writes it."
        return "\n".join([size, *mask_texts(self.notes)])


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
    if export not in _EXPORTS:
        raise TraceevalError(f"`export` must be one of {', '.join(_EXPORTS)}.")
    if collectors < 1:
        raise TraceevalError("`collectors` must be 1 or more.")
    exporter, targets = _EXPORTS[export]
    stripping, summarising = scrubbing.stripping(contract), scrubbing.summarising(contract)
    early, late = (stripping, {}) if contract.content == "drop" else ({}, stripping)
    notes = tuple(_notes(contract, collectors))
    budget = contract.budget_bytes_per_day

    def pipeline(receiver: str, processors: dict[str, Any], *exporters: str) -> dict[str, Any]:
        names = [name for name, settings in processors.items() if settings is not None]
        return {"receivers": [receiver], "processors": names, "exporters": list(exporters)}

    intake = {"memory_limiter": _MEMORY_LIMITER, **scrubbing.masking(contract), **early}
    sampling = {"tail_sampling": _sizing(contract.measured, collectors) | _policies(contract, collectors)}
    config = {
        **comment(
            f"Built by traceeval from the sampler contract {contract.sampler_id}, for OpenTelemetry "
            f"Collector Contrib {COLLECTOR_RELEASE}. Change the contract and build again, rather than edit "
            "this."
        ),
        **(comment(f"{BUDGET_COMMENT}{budget:d}") if budget else {}),
        **{key: None for note in notes for key in comment(note)},
        "receivers": _RECEIVERS,
        "processors": intake | sampling | late | summarising,
        "connectors": {"forward": {}, "span_metrics": _span_metrics(contract)},
        "exporters": dict(
            zip([exporter, f"{exporter}/summaries", f"{exporter}/metrics"], targets, strict=True)
        ),
        "service": {
            "pipelines": {
                **comment("Every span is masked first. Metrics and summaries then see all of them."),
                "traces/intake": pipeline("otlp", intake, "forward", "span_metrics"),
                "traces/sampled": pipeline("forward", sampling, exporter),
                "traces/summaries": pipeline("forward", late | summarising, f"{exporter}/summaries"),
                "metrics": pipeline("span_metrics", {}, f"{exporter}/metrics"),
            }
        },
    }
    return CollectorConfig(to_text(config), notes)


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
    pipeline = {"receivers": ["otlp"], "processors": ["memory_limiter"], "exporters": ["load_balancing"]}
    config = {
        **comment("Built by traceeval. Sends all spans of a trace to the same sampling collector."),
        "receivers": _RECEIVERS,
        "processors": {"memory_limiter": _MEMORY_LIMITER},
        "exporters": {"load_balancing": router},
        "service": {"pipelines": {"traces": pipeline}},
    }
    return CollectorConfig(to_text(config))


def _wait_s(longest_ms: int) -> int:
    return math.ceil(longest_ms * 1.25 / 1000) + EXPORT_DELAY_S


def _sizing(measured: Measured, collectors: int) -> dict[str, Any]:
    wait = min(_wait_s(measured.longest_arrival_ms), MAX_WAIT_S)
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
            f"In {measured.traces:,} measured traces, spans kept arriving for up to "
            f"{measured.longest_arrival_ms / 1000:,.1f} s. The wait is a quarter more, plus {EXPORT_DELAY_S} "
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


def _span_metrics(contract: SamplerContract) -> dict[str, Any]:
    thresholds = {t.latency_ms_gte for t in contract.thresholds if t.latency_ms_gte}
    top = 2 * max(contract.measured.longest_latency_ms, 30_000, *thresholds)
    buckets = set(thresholds if len(thresholds) <= _MAX_THRESHOLD_BUCKETS else ())
    for bound in (step * 10**power for power in count() for step in (10, 15, 20, 30, 50, 70)):
        buckets.add(bound)
        if bound >= top:
            break
    attributes = contract.attributes
    keys = [*attributes.scenario, *attributes.route_class, *attributes.outcome, *attributes.tool_spans]
    return {
        **comment("The default buckets end at 15 s. These reach twice the slowest measured trace."),
        "histogram": {"unit": "ms", "explicit": {"buckets": [f"{bound}ms" for bound in sorted(buckets)]}},
        "dimensions": [{"name": key} for key in rules.plain_keys(keys) if key != "service.name"],
        "aggregation_cardinality_limit": 20_000,
    }


def _notes(contract: SamplerContract, collectors: int) -> list[str]:
    measured, notes = contract.measured, []
    allowance = rules.control_allowance(contract)
    if allowance == 0:
        notes.append(
            f"Incident: the mandatory classes alone took {measured.mandatory_bytes_per_day:,} bytes on their "
            f"heaviest day, against a budget of {contract.budget_bytes_per_day:,d}. They are all kept; the "
            "control group gets nothing. Find what grew, or raise the budget or the thresholds."
        )
    elif allowance and measured.ordinary_bytes_per_day * contract.control_percentage / 100 > allowance:
        notes.append(
            "The control group is larger than what the budget leaves it, so its limiter will cut it and "
            "weights will be too low. Lower `control_percentage`."
        )
    if _wait_s(measured.longest_arrival_ms) > MAX_WAIT_S:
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

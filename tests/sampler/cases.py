"""Configs, contracts and traces that several test files share."""

from decimal import Decimal
from pathlib import Path

from tests.sampler.collector import write_requests
from traceeval.api.source import connect
from traceeval.common.documents import to_yaml
from traceeval.sampler import SamplerContract, replay

MEASURED = {
    "traces": 10_000,
    "peak_traces_per_second": 200,
    "mean_trace_bytes": 2_000,
    "longest_latency_ms": 90_000,
    "longest_arrival_ms": 80_000,
    "longest_after_root_ms": 80_000,
}
AWKWARD = 'it\'s "x" or true \\ ${env:PLANTED} $$ #\n\u2028 қосымша'


def contract(**changes):
    thresholds = [
        {"scenario": "contract.check", "latency_ms_gte": 8000, "cost_usd_gte": Decimal("0.05")},
        {"scenario": "support.reply", "latency_ms_gte": 2000, "cost_usd_gte": Decimal("0.02")},
    ]
    return SamplerContract(
        **{"sampler_id": "live-v1", "thresholds": thresholds, "measured": MEASURED} | changes
    )


def replayed(config, requests, **options):
    Path("replayed.yml").write_text(config if isinstance(config, str) else to_yaml(config), encoding="utf-8")
    return replay("replayed.yml", connect(write_requests("sent.jsonl", requests)).snapshot(), **options)


def rows(table):
    return table.get_backend().rows(table)


def kept(result):
    """The policy of each kept trace."""
    return {row["trace_id"]: row["policy"] for row in rows(result.traces) if row["kept"]}


def decisions(config, requests):
    return kept(replayed(config, requests))


def policy(kind, name=None, **settings):
    return {"name": name or kind, "type": kind} | ({kind: settings} if settings else {})


def ottl(name, *conditions, context="span"):
    return policy("ottl_condition", name, error_mode="ignore", **{context: list(conditions)})


def every(name, *children):
    return policy("and", name, and_sub_policy=list(children))


def by_hand(cost_rule):
    """The five rules of the tail-sampling article, with the cost rule as given."""
    return {
        "decision_wait": "20s",
        "policies": [
            policy("status_code", "errors", status_codes=["ERROR"]),
            policy("boolean_attribute", "tools", key="llm.tool_call.failed", value=True),
            cost_rule,
            every(
                "slow",
                policy("string_attribute", key="llm.operation", values=["contract.check"]),
                policy("latency", threshold_ms=8000),
            ),
            policy("probabilistic", "control", sampling_percentage=1),
        ],
    }


FRACTIONAL_COST = policy(
    "numeric_attribute", "costly", key="llm.observed_cost_usd", min_value=Decimal("0.05")
)
OTTL_COST = ottl("costly", 'attributes["llm.observed_cost_usd"] >= 0.05')

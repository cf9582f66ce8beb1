"""The notes under a replay. `totals` holds its counts, summed over all days and classes."""

from collections.abc import Iterator

import pandas as pd

from traceeval.clickhouse.embedded import local
from traceeval.common.window import SECOND_NS
from traceeval.sampler.decisions import chance
from traceeval.sampler.running import Run
from traceeval.schema.spans import SUMMARY_KEY
from traceeval.tail_policy.config import Sampler
from traceeval.tail_policy.contract import NAME_KEY
from traceeval.tail_policy.matching import ATTRIBUTE_TYPES
from traceeval.tail_policy.ottl import COMPARISONS, Apply, Field, Literal, walk
from traceeval.tail_policy.policies import Attribute

_TYPE_NAMES = {"bool": "a boolean", "int": "an integer", "str": "a string"}


def findings(played: Run, totals: pd.Series) -> Iterator[str]:
    sampler, in_use = played.questions.sampler, played.in_use
    yield from sampler.findings
    places = {
        "any": in_use.span | in_use.resource,
        "attributes": in_use.span | {NAME_KEY},
        "resource.attributes": in_use.resource,
        "spanevent.attributes": in_use.event,
    }
    silent = {name for number, name in enumerate(played.whole.votes) if not totals[f"vote_{number}"]}
    for policy in sampler.policies:
        missing = sorted({f"`{f.key}`" for f in policy.attributes() if f.key not in places[f.path]})
        if missing:
            yield (
                f"`{policy.name}` reads {', '.join(missing)}, which no stored span has where it looks. "
                "Check the spelling against the instrumentation."
            )
        elif policy.name in silent and chance(policy) == 100:
            yield f"`{policy.name}` matches no stored trace."
        for part in policy.walk():
            if isinstance(part.rule, Attribute) and (
                count := totals[f"{played.questions.column(part)}_mistyped"]
            ):
                yield (
                    f"In {count:,} traces `{part.rule.key}` is not "
                    f"{_TYPE_NAMES[ATTRIBUTE_TYPES[part.type]]}, so `{policy.name}` reads it as 0, false "
                    "or empty. Use an `ottl_condition`."
                )


def losses(played: Run, totals: pd.Series) -> Iterator[str]:
    settings = played.questions.sampler.settings
    if totals.late:
        yield (
            f"Estimate: {totals.late:,} traces have spans that come after the decision (`decision_wait` "
            f"is {settings.decision_wait / SECOND_NS:g} s). Of those shown as kept, {totals.lost:,}, "
            f"with {totals.lost_spans:,} spans, would be lost. It takes a span to arrive when it ends."
        )
    if totals.traces > settings.num_traces and not settings.block_on_overflow:
        traces = played.traces
        # Traces that arrived earlier in the same stretch of one wait, and are undecided at its end.
        wait = max(settings.decision_wait, SECOND_NS)
        stretch = traces.arrived_ns // wait
        waiting = traces.filter(traces.decided_ns >= (stretch + 1) * wait)
        stretches = waiting.group_by(stretch=waiting.arrived_ns // wait).aggregate(n=waiting.count())
        (peak,) = local().rows(stretches.aggregate(most=stretches.n.max()))
        if peak["most"] > settings.num_traces:
            yield (
                f"Estimate: {peak['most']:,} traces wait at once, but `num_traces` is "
                f"{settings.num_traces:,}. One collector would lose the oldest undecided, errors "
                "included. Raise it."
            )


def caveats(played: Run, totals: pd.Series) -> Iterator[str]:
    sampler = played.questions.sampler
    for top in sampler.policies:
        parts = list(top.walk())
        if refused := [count for limit, count in played.refused.items() if limit.policy in parts]:
            yield (
                f"Estimate: `{top.name}` is rate-limited, which depends on the collector's clock. "
                f"On one collector the limit would turn away {sum(refused):,} traces."
            )
        if any(part.type == "latency" and part.rule.upper_threshold_ms for part in parts):
            yield (
                f"Estimate: with an upper threshold, `{top.name}` depends on the order in which spans "
                "arrive, and can keep a trace that ends up longer."
            )
    if sampler.settings.maximum_trace_size_bytes:
        yield "Estimate: `maximum_trace_size_bytes` is compared with estimated sizes."
    if not played.typed and (assumed := sorted(set(_assumed_types(sampler)))):
        yield (
            "This table keeps values as text, so each is assumed to have the type that its policy "
            f"compares it with, where the text allows: {'; '.join(assumed)}. A double such as 5.0 looks "
            "like an integer."
        )
    if SUMMARY_KEY in played.in_use.span or totals.weighted:
        yield (
            "This store is already sampled. Counts are of the traces that it holds, unweighted. "
            "Summaries have only the keys that figures need, and their traces get the mean size of kept "
            "spans."
        )
    yield (
        "Bytes estimate uncompressed OTLP protobuf. They leave out resources, and the application's own "
        "logs and metrics."
    )


def _assumed_types(sampler: Sampler) -> Iterator[str]:
    names = _TYPE_NAMES | {"int": "a number", "float": "a number"}
    for policy in sampler.every_policy():
        if isinstance(policy.rule, Attribute):
            yield f"`{policy.rule.key}` {_TYPE_NAMES[ATTRIBUTE_TYPES[policy.type]]}"
        for node in (
            node for condition in getattr(policy.rule, "conditions", ()) for node in walk(condition)
        ):
            if isinstance(node, Apply) and node.name in COMPARISONS:
                keys = [arg.key for arg in node.args if isinstance(arg, Field) and arg.key]
                kinds = [arg.kind for arg in node.args if isinstance(arg, Literal) and arg.kind in names]
                yield from (f"`{key}` {names[kind]}" for key in keys for kind in kinds)

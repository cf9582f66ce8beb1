"""The collector's decision about each trace.

`Questions.facts` reduces spans to one row per trace where they are stored, with one GROUP BY and no join.
`Judge` combines those rows into decisions, as the processor of collector v0.165.0 does.
"""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

import ibis.expr.datatypes as dt
import ibis.expr.types as ir

from traceeval.clickhouse import agg, arrays, collect, const, fn, when
from traceeval.clickhouse.layers import project
from traceeval.common.window import SECOND_NS
from traceeval.sampler.summaries import SUMMARY_KEY
from traceeval.schema.spans import KeysInUse, filled, valid_duration
from traceeval.tail_policy.config import Sampler
from traceeval.tail_policy.matching import FALSE, TRUE, Matcher, Test, both, either, negated
from traceeval.tail_policy.policies import LIMITERS, Attribute, Latency, Policy, Probabilistic

TOO_LARGE = "maximum_trace_size_bytes"
# What ids, times and framing add to a span and to each attribute in OTLP protobuf.
SPAN_OVERHEAD_BYTES, ATTRIBUTE_OVERHEAD_BYTES = 64, 8

_NEVER = 2**63 - 1
_FNV_START, _FNV_PRIME = 0xCBF29CE484222325, 0x100000001B3


def hash_limit(percentage: float) -> int:
    """The highest hash that is kept. Go's big.Float rounds the product to 64 bits before it is cut."""
    product = (2**64 - 1) * Fraction(min(max(percentage / 100, 0), 1))
    scale = 2 ** (64 - int(product).bit_length())
    return min(round(product * scale) // scale, 2**64 - 1)


def trace_hash(trace_id: ir.StringValue, salt: str = "") -> ir.IntegerValue:
    """64-bit FNV-1a of the salt and the id's 16 bytes."""
    start = _FNV_START
    for byte in (salt or "default-hash-seed").encode():
        start = (start ^ byte) * _FNV_PRIME % 2**64
    hashed = fn("toUInt64", start, type=dt.uint64)
    raw = fn("unhex", trace_id)
    for offset in (1, 9):
        half = fn("reinterpretAsUInt64", fn("substring", raw, offset, 8), type=dt.uint64)
        for shift in range(0, 64, 8):
            hashed = fn(
                "multiply",
                fn("bitXor", hashed, fn("bitAnd", fn("bitShiftRight", half, shift), 255)),
                _FNV_PRIME,
            )
    return hashed


def is_drawn(trace_id: ir.StringValue, rule: Probabilistic) -> Test:
    limit = fn("toUInt64", hash_limit(rule.sampling_percentage), type=dt.uint64)
    return trace_hash(trace_id, rule.hash_salt) <= limit


def span_bytes(spans: ir.Table) -> ir.IntegerValue:
    """About the size of a span in OTLP protobuf, leaving out its resource."""

    def texts(array: ir.ArrayValue) -> ir.IntegerValue:
        return arrays.total(arrays.size, array)

    def bag(attributes: ir.MapValue) -> ir.IntegerValue:
        keys, values = (fn(part, attributes, type="array<string>") for part in ("mapKeys", "mapValues"))
        return texts(keys) + texts(values)

    if "text_bytes" in spans.columns:
        text = spans.text_bytes
    else:
        events = texts(spans.event_names) + arrays.total(bag, spans.event_attributes)
        text = arrays.size(spans["name"]) + arrays.size(spans.status_message) + bag(spans.attributes) + events
    return text + arrays.size(spans.attributes) * ATTRIBUTE_OVERHEAD_BYTES + SPAN_OVERHEAD_BYTES


class Questions:
    """What the policies ask about a trace's spans, each question once."""

    def __init__(self, sampler: Sampler, extra: tuple[Policy, ...] = ()) -> None:
        self.sampler = sampler
        self.asked: dict[str, Policy] = {}
        self._columns: dict[object, str] = {}
        for policy in (*sampler.every_policy(), *extra):
            if policy.type in (*Matcher.TYPES, "latency"):
                column = self._columns.setdefault(policy.rule, f"q{len(self._columns)}")
                self.asked[column] = policy

    def column(self, policy: Policy) -> str:
        """Its answer. `<column>_in_time` leaves out late spans; `<column>_mistyped` marks a value's type."""
        return self._columns[policy.rule]

    def facts(self, spans: ir.Table, in_use: KeysInUse) -> ir.Table:
        """A span is taken to reach the collector when it ends."""
        matcher = Matcher(spans, in_use)
        end = spans.start_ns + when(valid_duration(spans.duration_ns), spans.duration_ns, 0)
        tests = {
            name: matcher.test(policy) for name, policy in self.asked.items() if policy.type != "latency"
        }
        mistyped = {
            f"{name}_mistyped": matcher.mistyped(policy)
            for name, policy in self.asked.items()
            if isinstance(policy.rule, Attribute)
        }
        size = span_bytes(spans)
        if SUMMARY_KEY in in_use.span:
            size = when(fn("mapContains", spans.attributes, SUMMARY_KEY), 0, size)
        copy_of = fn("cityHash64", spans.span_id, when(filled(spans.span_id), 0, end), type=dt.uint64)
        each_span = {"end": end, "bytes": fn("toInt64", size), "key": copy_of}
        each_span |= {"start": spans.start_ns} if len(tests) < len(self.asked) else {}
        # Each holds when the first span that answers yes arrived.
        times = {
            name: when(test, end, _NEVER) for name, test in (tests | {"root": spans.parent_id == ""}).items()
        }
        rows = project(spans, trace_id=spans.trace_id, **each_span, **times, **mistyped)
        traces = rows.group_by("trace_id").aggregate(
            # Arrays of plain numbers are collected twice as fast as one of tuples.
            **{f"all_{name}": collect(rows[name]) for name in each_span},
            **{f"{name}_at": agg("min", rows[name]) for name in times},
            **{f"any_{name}": agg("max", rows[name]) for name in mistyped},
        )
        delivered = {name: traces[f"all_{name}"] for name in each_span}
        if SUMMARY_KEY in in_use.span:  # of a span and its summary, the span counts
            delivered = {
                name: arrays.sort_by(lambda _, size: -size, values, traces.all_bytes)
                for name, values in delivered.items()
            }
        ends, sizes = (arrays.distinct_by(delivered[name], delivered["key"]) for name in ("end", "bytes"))
        first, last = (fn(extreme, traces.all_end, type=dt.int64) for extreme in ("arrayMin", "arrayMax"))
        decided = self._decided_at(first, traces.root_at)
        late_sizes = arrays.where(lambda _, at: at > decided, sizes, ends)
        answers = {name: traces[f"any_{name}"] for name in mistyped}
        for name, policy in self.asked.items():
            for column, until in ((name, const(_NEVER - 1)), (f"{name}_in_time", decided)):
                answers[column] = (
                    traces[f"{name}_at"] <= until if name in tests else _is_slow(policy.rule, traces, until)
                )
        return project(
            traces,
            trace_id=traces.trace_id,
            spans=arrays.size(ends),
            bytes=fn("arraySum", sizes, type=dt.int64),
            late_spans=arrays.size(late_sizes),
            late_bytes=fn("arraySum", late_sizes, type=dt.int64),
            arrived_ns=first,
            decided_ns=decided,
            arriving_ns=last - first,
            after_root_ns=when(traces.root_at < _NEVER, last - traces.root_at, -1),
            **answers,
        )

    def _decided_at(self, first: ir.IntegerValue, root_at: ir.IntegerValue) -> ir.IntegerValue:
        """The waits are cut to whole seconds. The collector may take up to a second more."""
        settings = self.sampler.settings
        decided = first + max(1, settings.decision_wait // SECOND_NS) * SECOND_NS
        if not settings.decision_wait_after_root_received:
            return decided
        after_root = settings.decision_wait_after_root_received // SECOND_NS * SECOND_NS
        return fn("least", decided - after_root, root_at) + after_root


def _is_slow(rule: Latency, traces: ir.Table, until: ir.IntegerValue) -> Test:
    """The policy measures from the earliest start to the latest end, after each span that it looks at."""
    spans = arrays.where(
        lambda span: span.end <= until, arrays.zipped(end=traces.all_end, start=traces.all_start)
    )
    if not rule.upper_threshold_ms:
        extent = arrays.largest(lambda span: span.end, spans) + arrays.largest(
            lambda span: -span.start, spans
        )
        return fn("intDiv", extent, 10**6) > rule.threshold_ms
    spans = fn("arraySort", spans)
    starts = arrays.field(spans, "start")
    # A running sum of differences that stops at 0 is how far each start lies past the earliest so far.
    past = fn("arrayCumSumNonNegative", fn("arrayDifference", starts))
    return arrays.exists(
        lambda end, start, lag: fn("intDiv", end - start + lag, 10**6).between(
            rule.threshold_ms + 1, rule.upper_threshold_ms
        ),
        arrays.field(spans, "end"),
        starts,
        past,
    )


@dataclass(frozen=True)
class Limit:
    """A cap on what a policy keeps: a token bucket, or with no burst, a count for each second."""

    policy: Policy
    cost: str
    per_second: int
    burst: int | None


class Judge:
    """`admits(limit, reached)` says which of the traces that reach a limit pass it."""

    def __init__(
        self,
        questions: Questions,
        facts: ir.Table,
        admits: Callable[[Limit, Test], Test],
        in_time: bool = False,
    ) -> None:
        self.questions, self.facts, self.admits, self.in_time = questions, facts, admits, in_time
        settings, policies = questions.sampler.settings, questions.sampler.policies
        largest = settings.maximum_trace_size_bytes
        vetoes = {TOO_LARGE: self._amount("bytes") > largest} if largest else {}
        for policy in policies:
            if policy.type == "drop":
                vetoes[policy.name] = self._vote(policy, lambda: negated(either(*vetoes.values())))
        vetoed = either(*vetoes.values())
        self.votes: dict[str, Test] = {}

        def reached() -> Test:
            return negated(either(vetoed, *(self.votes.values() if settings.sample_on_first_match else ())))

        keeping = [policy for policy in policies if policy.type != "drop"]
        for policy in keeping:
            self.votes[policy.name] = self._vote(policy, reached)
        if not settings.sample_on_first_match:  # the credit goes to the policy that was surest to keep it
            keeping.sort(key=lambda policy: -chance(policy))
        self.kept = both(negated(vetoed), either(*self.votes.values()))
        self.policy = when(vetoed, None, _first({policy.name: self.votes[policy.name] for policy in keeping}))
        self.dropped_by = _first(vetoes)

    def _amount(self, unit: str) -> ir.IntegerValue:
        return self.facts[unit] - self.facts[f"late_{unit}"] if self.in_time else self.facts[unit]

    def _vote(self, policy: Policy, reached: Callable[[], Test]) -> Test:
        rule = policy.rule
        match policy.type:
            case "always_sample":
                return TRUE
            case "probabilistic":
                return is_drawn(self.facts.trace_id, rule)
            case "span_count":
                spans = self._amount("spans")
                return both(spans >= rule.min_spans, spans <= rule.max_spans if rule.max_spans else TRUE)
            case "not":
                return negated(self._vote(policy.children[0], reached))
            case "and" | "drop":
                votes: list[Test] = []
                for child in policy.children:
                    votes.append(self._vote(child, lambda: both(reached(), *votes)))
                return both(*votes)
            case "composite":
                return self._composite(policy, reached())
        if policy.type in LIMITERS:
            cost = "spans" if policy.type == "rate_limiting" else "bytes"
            rate = getattr(rule, f"{cost}_per_second")
            return self.admits(Limit(policy, cost, rate, max(rule.burst_capacity, 0) or 2 * rate), reached())
        found = self.facts[self.questions.column(policy) + ("_in_time" if self.in_time else "")]
        return negated(found) if getattr(rule, "invert_match", False) else found

    def _composite(self, policy: Policy, reached: Test) -> Test:
        """The first child that matches decides, within its share of the rate."""
        total = policy.rule.max_total_spans_per_second
        percents = {share.policy: share.percent for share in policy.rule.rate_allocation if share.percent > 0}
        matched: list[Test] = []
        kept = []

        def is_open() -> Test:
            return both(reached, negated(either(*matched)))

        for child in policy.children:
            share = (
                percents[child.name] / 100 * total if child.name in percents else total / len(policy.children)
            )
            vote = self._vote(child, is_open)
            decides = both(is_open(), vote)
            kept.append(
                both(decides, self.admits(Limit(child, "spans", min(int(share), total), None), decides))
            )
            matched.append(vote)
        return either(*kept)


def chance(policy: Policy) -> float:
    """The percentage of matching traces that the policy keeps."""
    if policy.type == "probabilistic":
        return min(policy.rule.sampling_percentage, 100)
    return min(map(chance, policy.children), default=100) if policy.type == "and" else 100


def _first(tests: dict[str, Test]) -> ir.StringValue:
    nothing = fn("nullIf", "", "")
    cases = [part for name, test in tests.items() if test is not FALSE for part in (test, name)]
    return when(*cases, nothing) if cases else nothing

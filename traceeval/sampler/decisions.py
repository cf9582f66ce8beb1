"""The collector's decision about each trace.

`Questions.facts` reduces spans to one row per trace where they are stored, with one GROUP BY and no join.
`Judge` combines those rows into decisions, as the processor of collector v0.165.0 does.
"""

from collections.abc import Callable
from dataclasses import dataclass

import ibis
import ibis.expr.types as ir

from traceeval.clickhouse import functions as ch
from traceeval.common.window import SECOND_NS
from traceeval.sampler.storage import Storage
from traceeval.schema.spans import SUMMARY_KEY, KeysInUse
from traceeval.schema.values import is_possible
from traceeval.tail_policy.config import Sampler
from traceeval.tail_policy.drawing import is_drawn
from traceeval.tail_policy.matching import FALSE, TRUE, Matcher, Test, both, either, negated
from traceeval.tail_policy.policies import LIMITERS, Attribute, Latency, Policy

TOO_LARGE = "maximum_trace_size_bytes"
_NEVER = 2**63 - 1


class Questions:
    """What the policies ask about a trace's spans, each question once."""

    def __init__(self, sampler: Sampler, storage: Storage, extra: tuple[Policy, ...] = ()) -> None:
        self.sampler, self.storage = sampler, storage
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
        """A span is taken to reach the collector when it ends. Summaries keep the keys of `in_use`."""
        matcher = Matcher(spans, in_use)
        end = spans.start_ns + is_possible(spans.duration_ns).ifelse(spans.duration_ns, 0)
        tests = {
            name: matcher.test(policy) for name, policy in self.asked.items() if policy.type != "latency"
        }
        mistyped = {
            f"{name}_mistyped": matcher.mistyped(policy)
            for name, policy in self.asked.items()
            if isinstance(policy.rule, Attribute)
        }
        sized = self.storage.of_span(spans, in_use.span - {SUMMARY_KEY} | in_use.resource)
        size = sized.pop("bytes")
        if SUMMARY_KEY in in_use.span:
            size = ch.map_has(spans.attributes, SUMMARY_KEY).ifelse(0, size)
        copy_of = ch.hash64(spans.span_id, ch.filled(spans.span_id).ifelse(0, end))
        each_span = {
            "end": end,
            "bytes": ch.to_integer(size),
            "stripped": sized.pop("stripped"),
            "key": copy_of,
        }
        each_span |= {"start": spans.start_ns} if len(tests) < len(self.asked) else {}
        # Each holds when the first span that answers yes arrived.
        times = {
            name: test.ifelse(end, _NEVER) for name, test in (tests | {"root": spans.parent_id == ""}).items()
        }
        rows = spans.select("trace_id", **each_span, **times, **mistyped, **sized, began=spans.start_ns)
        traces = rows.group_by("trace_id").aggregate(
            # Arrays of plain numbers are collected twice as fast as one of tuples.
            **{f"all_{name}": rows[name].collect() for name in each_span},
            **{f"{name}_at": rows[name].min() for name in times},
            **{f"any_{name}": rows[name].any() for name in mistyped},
            root_bytes=ch.first_by(rows.stripped, rows.began),
            label_bytes=rows.labels.mean(),
            series=rows.series.collect(distinct=True),
        )
        delivered = {name: traces[f"all_{name}"] for name in each_span}
        if SUMMARY_KEY in in_use.span:  # of a span and its summary, the span counts
            delivered = {
                name: ch.array_sort_by(lambda _, size: -size, values, traces.all_bytes)
                for name, values in delivered.items()
            }
        copies = ch.occurrences(delivered["key"])
        ends, sizes, stripped = (
            ch.array_filter(lambda _, copy: copy == 1, delivered[name], copies)
            for name in ("end", "bytes", "stripped")
        )
        first, last = ch.array_min(traces.all_end), ch.array_max(traces.all_end)
        decided = self._decided_at(first, traces.root_at)
        late_sizes = ch.array_filter(lambda _, at: at > decided, sizes, ends)
        answers = {name: traces[f"any_{name}"] for name in mistyped}
        for name, policy in self.asked.items():
            for column, until in ((name, _NEVER - 1), (f"{name}_in_time", decided)):
                answers[column] = (
                    traces[f"{name}_at"] <= until if name in tests else _is_slow(policy.rule, traces, until)
                )
        return traces.select(
            "trace_id",
            "root_bytes",
            "label_bytes",
            "series",
            stripped_bytes=ch.array_sum(stripped),
            spans=ch.size(ends),
            bytes=ch.array_sum(sizes),
            late_spans=ch.size(late_sizes),
            late_bytes=ch.array_sum(late_sizes),
            arrived_ns=first,
            decided_ns=decided,
            arriving_ns=last - first,
            after_root_ns=(traces.root_at < _NEVER).ifelse(last - traces.root_at, -1),
            **answers,
        )

    def _decided_at(self, first: ir.IntegerValue, root_at: ir.IntegerValue) -> ir.IntegerValue:
        """The waits are cut to whole seconds. The collector may take up to a second more."""
        settings = self.sampler.settings
        decided = first + max(1, settings.decision_wait // SECOND_NS) * SECOND_NS
        if not settings.decision_wait_after_root_received:
            return decided
        after_root = settings.decision_wait_after_root_received // SECOND_NS * SECOND_NS
        return ibis.least(decided - after_root, root_at) + after_root


def _is_slow(rule: Latency, traces: ir.Table, until: ir.IntegerValue) -> Test:
    """The policy measures from the earliest start to the latest end, after each span that it looks at."""
    spans = ch.array_filter(
        lambda span: span.end <= until, ch.array_zip(end=traces.all_end, start=traces.all_start)
    )
    if not rule.upper_threshold_ms:
        extent = ch.array_max(ch.field(spans, "end")) - ch.array_min(ch.field(spans, "start"))
        return extent // 10**6 > rule.threshold_ms
    spans = spans.sort()
    starts = ch.field(spans, "start")
    return ch.array_exists(
        lambda end, start, lag: ((end - start + lag) // 10**6).between(
            rule.threshold_ms + 1, rule.upper_threshold_ms
        ),
        ch.field(spans, "end"),
        starts,
        ch.above_running_min(starts),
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
        self.policy = vetoed.ifelse(
            None, _first({policy.name: self.votes[policy.name] for policy in keeping})
        )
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
    cases = [(test, name) for name, test in tests.items() if test is not FALSE]
    return ibis.cases(*cases) if cases else ibis.null("string")

"""What a collector config would keep of stored traces, and what that would cost and lose."""

import html
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import ibis
import ibis.expr.types as ir
import pandas as pd

from traceeval import charts
from traceeval.analyses.listing import BATCH_ROWS
from traceeval.analyses.metrics import cost_usd
from traceeval.api.snapshot import Snapshot
from traceeval.clickhouse import functions as ch
from traceeval.clickhouse.embedded import local
from traceeval.common.documents import parse_yaml, read_yaml
from traceeval.common.window import SECOND_NS
from traceeval.common.workspace import HERE
from traceeval.display.results import Result, mask_texts, write_rows
from traceeval.sampler import building
from traceeval.sampler.building import BUDGET_COMMENT, CollectorConfig
from traceeval.sampler.charts import bytes_chart, traffic_chart
from traceeval.sampler.contract import SamplerContract, find_sampler
from traceeval.sampler.decisions import chance
from traceeval.sampler.running import Run, no_traces, run
from traceeval.schema.spans import SUMMARY_KEY
from traceeval.tail_policy.config import Sampler, read_sampler
from traceeval.tail_policy.contract import parse_budget
from traceeval.tail_policy.matching import ATTRIBUTE_TYPES, both, negated
from traceeval.tail_policy.ottl import COMPARISONS, Apply, Field, Literal, walk
from traceeval.tail_policy.policies import Attribute

if TYPE_CHECKING:
    pass

DROPPED = "(dropped)"
_AMOUNTS = ["traces", "spans", "bytes"]
_KINDS = {
    "failed": "failed workflows",
    "failed_tool": "traces with a failed tool call",
    "slow": "slow traces (from their scenario's p99)",
    "costly": "costly traces (from their scenario's p99)",
}
_TYPE_NAMES = {"bool": "a boolean", "int": "an integer", "str": "a string"}


def replay(
    config: CollectorConfig | SamplerContract | str | Path,
    snapshot: Snapshot,
    *,
    budget: str | int | None = None,
    processor: str | None = None,
    contracts: str | Path = HERE.contracts,
) -> "Replay":
    """What a sampler would keep of the snapshot's traces.

    Args:
        config: A collector config or a sampler contract, or the path or version of one.
        snapshot: The traces to run it over.
        budget: Bytes a day to compare with, such as "20GB". By default the contract's.
        processor: Which `tail_sampling` processor, if the config has several.
        contracts: The folder in which a version is sought.

    Examples:
        >>> replay = te.sampler.replay(te.sampler.derive(week, "live"), week)
        >>> "(dropped)" in set(replay.to_pandas().policy)
        True
    """
    sampler, own_budget = load_config(config, processor, contracts)
    budget = parse_budget(budget) or own_budget
    return Replay(snapshot, run(snapshot, sampler, _kinds_of_trace(snapshot)), budget)


def load_config(
    config: CollectorConfig | SamplerContract | str | Path, processor: str | None, contracts: str | Path
) -> tuple[Sampler, int | None]:
    """The sampler, and the budget if the config came from a contract that has one."""
    origin = "The built config"
    if isinstance(config, str | Path):
        path = Path(config)
        is_version = (
            not path.exists() and path.suffix not in (".yml", ".yaml", ".json") and len(path.parts) == 1
        )
        if is_version or "sampler_id" in (data := read_yaml(path)):
            config = find_sampler(config, contracts)
        else:
            origin, text = str(path), path.read_text(encoding="utf-8", errors="replace")
    if isinstance(config, SamplerContract):
        config = building.build(config)
    if isinstance(config, CollectorConfig):
        data, text = parse_yaml(config.text, origin), config.text
    budget = re.search(rf"^# {BUDGET_COMMENT}(\d{{1,18}})\s*$", text, re.MULTILINE)
    return read_sampler(data, origin, processor), int(budget[1]) if budget else None


def _kinds_of_trace(snapshot: Snapshot) -> dict[str, ir.Value]:
    rows = snapshot.rows
    scenario = rows.scenario.fill_null("")
    metrics = {"slow": rows.end_to_end_latency_ms, "costly": cost_usd(rows)}
    values = {name: ch.to_float(value) for name, value in metrics.items()}
    measured = rows.select(scenario=scenario, **values)
    tails = snapshot.engine.rows(
        measured.group_by("scenario").aggregate(**{name: measured[name].quantile(0.99) for name in values})
    )

    def in_tail(name: str) -> ir.Value:
        bounds = {row["scenario"]: row[name] for row in tails if row[name]}
        return values[name] >= ch.lookup(scenario, bounds, float("inf"))

    kinds = {
        "failed": rows.outcome == "terminal_error",
        "failed_tool": rows.failed_tool_calls > 0,
        **{name: in_tail(name) for name in values},
        "weighted": rows.sample_weight > 1,
    }
    return {name: test.fill_null(False) for name, test in kinds.items()}


class Replay(Result):
    """Its rows are traces, spans and bytes per day and class. A class is the policy that takes the credit."""

    def __init__(self, snapshot: Snapshot, played: Run, budget: int | None) -> None:
        self._run = played
        self._ranges = snapshot.ranges
        self.budget = budget
        self._counts = self._count()
        if self._counts.empty:
            raise no_traces(snapshot)
        order = [*(policy.name for policy in played.questions.sampler.policies), DROPPED]
        rows = self._counts.sort_values("policy", key=lambda names: names.map(order.index))
        rows = rows.sort_values("day", kind="stable")[["day", "policy", "kept", *_AMOUNTS]].reset_index(
            drop=True
        )
        self._order = order
        super().__init__(f"What the sampler would keep, {snapshot.window}", rows)
        self.incidents = list(self._incidents())
        """Days on which the mandatory classes alone exceed the budget."""
        self.notes = [*self.incidents, *self._findings(), *self._losses(), *self._caveats(), *snapshot.notes]

    @cached_property
    def traces(self) -> ir.Table:
        """A lazy table with each trace's decision, given all of its spans."""
        traces, judge = self._run.traces, self._run.whole
        return traces.select(
            "trace_id",
            kept=judge.kept,
            policy=judge.policy,
            dropped_by=judge.dropped_by,
            lost_to_late_spans=self._lost(),
            started_at=traces.started_at,
            spans=traces.spans,
            bytes=traces.bytes,
        )

    def write_traces(self, out: TextIO, notes: TextIO, form: str) -> None:
        """Every trace's row, in order of start, fetched a batch at a time."""
        rows = self.traces
        ordered = (
            rows.filter(starts.covers(rows.started_at)).order_by("started_at", "trace_id")
            for starts in self._ranges
        )
        frames = (
            batch.to_pandas() for query in ordered for batch in local().arrow(query).to_batches(BATCH_ROWS)
        )
        if form == "table":
            Result(self.title, pd.concat(frames)).write(out)
        else:
            write_rows(frames, out, form)
        notes.writelines(f"{note}\n" for note in mask_texts(self.notes))

    def readable(self) -> pd.DataFrame:
        classes = self.rows.groupby("policy")[_AMOUNTS].sum()
        classes = classes.reindex([name for name in self._order if name in classes.index])
        shares = {
            f"{name}_percent": 100 * classes[name] / max(1, classes[name].sum())
            for name in ("traces", "bytes")
        }
        return classes.assign(**shares).reset_index()

    @cached_property
    def days(self) -> Result:
        rows = self.rows
        controls = [policy.name for policy in self._run.questions.sampler.policies if chance(policy) < 100]
        days = rows.assign(
            **{f"kept_{name}": rows[name] * rows.kept for name in _AMOUNTS},
            mandatory_bytes=rows.bytes * (rows.kept & ~rows.policy.isin(controls)),
        )
        days = days.drop(columns=["policy", "kept", "spans"]).groupby("day", as_index=False).sum()
        if self.budget:
            days["budget_percent"] = 100 * days.kept_bytes / self.budget
        return Result(
            "By day" + (f", against a budget of {self.budget:,} bytes" if self.budget else ""), days
        )

    @cached_property
    def survival(self) -> Result:
        counts = self._counts
        rows = pd.DataFrame(
            {
                "kind": label,
                "traces": counts[name].sum(),
                "kept": counts[name][counts.kept].sum(),
                "lost_to_late_spans": counts[f"lost_{name}"].sum(),
            }
            for name, label in _KINDS.items()
        )
        rows.insert(3, "kept_percent", 100 * rows.kept / rows.traces.where(rows.traces > 0))
        return Result("What survives", rows)

    def chart(self) -> "charts.Chart":
        """Kept against dropped traffic, day by day."""
        return traffic_chart(self.days.rows)

    def bytes_chart(self) -> "charts.Chart":
        """Kept bytes by class, and by day against the budget."""
        classes = self.readable()
        return bytes_chart(classes[classes.policy != DROPPED], self.days.rows, self.budget)

    def to_text(self, max_rows: int | None = None) -> str:
        return "\n\n".join(part.to_text(max_rows) for part in self._sections())

    def to_html(self, max_rows: int | None = None) -> str:
        first, *rest = self._sections()
        titled = (
            f"<p><strong>{html.escape(part.title)}</strong></p>{part.to_html(max_rows)}" for part in rest
        )
        return first.to_html(max_rows) + "".join(titled)

    def _sections(self) -> list[Result]:
        last = Result(self.survival.title, self.survival.rows, self.notes)
        return [Result(self.title, self.readable()), self.days, last]

    def _lost(self) -> ir.BooleanValue:
        return both(self._run.whole.kept, negated(self._run.in_time.kept))

    def _count(self) -> pd.DataFrame:
        traces, judge, lost = self._run.traces, self._run.whole, self._lost()
        marks: dict[str, Any] = {
            **{
                name: traces[name]
                for name in traces.columns
                if name in (*_KINDS, "weighted") or "mistyped" in name
            },
            **{f"lost_{name}": both(lost, traces[name]) for name in _KINDS},
            **{f"vote_{number}": vote for number, vote in enumerate(judge.votes.values())},
            "traces": ibis.literal(1),
            "spans": traces.spans,
            "bytes": traces.bytes,
            "late": traces.late_spans > 0,
            "lost": lost,
            "lost_spans": lost.ifelse(traces.spans, 0),
        }
        day = ch.to_text(ch.utc_day(traces.started_at))
        rows = traces.select(
            day=day,
            policy=judge.policy.fill_null(DROPPED),
            **{f"_{name}": mark for name, mark in marks.items()},
        )
        sums = {name: ch.to_integer(rows[f"_{name}"]).sum() for name in marks}
        counts = local().arrow(rows.group_by("day", "policy").aggregate(**sums)).to_pandas()
        return counts.assign(kept=counts.policy != DROPPED)

    def _incidents(self) -> Iterator[str]:
        days = self.days.rows
        for day in days[days.mandatory_bytes > self.budget].itertuples() if self.budget else ():
            yield (
                f"Incident: on {day.day} the mandatory classes alone take {day.mandatory_bytes:,} bytes, "
                f"over the budget of {self.budget:,}. They are kept. Find what grew, or raise the budget or "
                "the thresholds."
            )

    def _findings(self) -> Iterator[str]:
        played, totals = self._run, self._counts.sum(numeric_only=True)
        sampler, in_use = played.questions.sampler, played.in_use
        yield from sampler.findings
        places = {
            "any": in_use.span | in_use.resource,
            "attributes": in_use.span,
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

    def _losses(self) -> Iterator[str]:
        settings, totals = self._run.questions.sampler.settings, self._counts.sum(numeric_only=True)
        if totals.late:
            yield (
                f"Estimate: {totals.late:,} traces have spans that come after the decision (`decision_wait` "
                f"is {settings.decision_wait / SECOND_NS:g} s). Of those shown as kept, {totals.lost:,}, "
                f"with {totals.lost_spans:,} spans, would be lost. It takes a span to arrive when it ends."
            )
        if totals.traces > settings.num_traces and not settings.block_on_overflow:
            traces = self._run.traces
            # Traces that arrived earlier in the same stretch of one wait, and are undecided at its end.
            wait = max(settings.decision_wait, SECOND_NS)
            stretch = traces.arrived_ns // wait
            waiting = traces.filter(traces.decided_ns >= (stretch + 1) * wait)
            counted = waiting.group_by(stretch=waiting.arrived_ns // wait).aggregate(n=waiting.count())
            (peak,) = local().rows(counted.aggregate(most=counted.n.max()))
            if peak["most"] > settings.num_traces:
                yield (
                    f"Estimate: {peak['most']:,} traces wait at once, but `num_traces` is "
                    f"{settings.num_traces:,}. One collector would lose the oldest undecided, errors "
                    "included. Raise it."
                )

    def _caveats(self) -> Iterator[str]:
        played = self._run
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
        if SUMMARY_KEY in played.in_use.span or self._counts.weighted.sum():
            yield (
                "This store is already sampled. Counts are of the traces that it holds, unweighted. "
                "Summaries have only the keys that figures need, and their traces get the mean size of kept "
                "spans."
            )
        yield "Bytes estimate uncompressed OTLP, without resources and summaries."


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

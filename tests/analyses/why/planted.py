"""Seeded traffic with one planted cause, as an `otel_traces` table in Parquet. Each seed is a scenario.

A seed also chooses its size, length and speed. With no cause, users, sessions and hours still differ:
each has a random speed of its own, and an hour's is much like that of the hour before.
"""

import math
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq

import traceeval as te

START = datetime(2026, 6, 1, tzinfo=UTC)
HOUR_MS = 3_600_000
CAUSES = ("slow tool", "longer prompt", "heavy tenant", "retries", "harmless branch")
HARMLESS = "audit_log"
MODELS = (("openai", "gpt-4o"), ("openai", "gpt-4o-mini"), ("anthropic", "claude-sonnet-4-5"))
_MAP = pa.map_(pa.string(), pa.string())
_SCHEMA = pa.schema(
    {"Timestamp": pa.timestamp("ns", "UTC"), "Duration": pa.int64()}
    | dict.fromkeys(["TraceId", "SpanId", "ParentSpanId", "SpanName", "StatusCode"], pa.string())
    | {"SpanAttributes": _MAP}
)


@dataclass
class Traffic:
    """`app` is a method of `_Trace`. The method of `why` was tuned on "rag", and never on "pipeline"."""

    seed: int
    cause: str | None = None
    app: str = "rag"
    correlated: bool = True
    sampled: bool = False
    """Whether a tail sampler kept the slowest tenth and a fifth of the rest."""

    def __post_init__(self):
        self.random = random = Random(f"{self.app} {self.cause} {self.seed}")
        self.name = f"{self.cause or 'nothing'} {self.seed}".replace(" ", "_")
        self.traces, self.hours = random.randint(1500, 3000), 24 * random.randint(2, 5)
        self.scale, self.spread = random.uniform(0.5, 3), random.uniform(0.25, 0.5)
        self.incident = 24 * random.randrange(self.hours // 24) + random.randint(6, 15)
        self.tenant = f"t{random.randrange(12)}"

    @property
    def truth(self):
        """The first segment and the first step, each as a column and a value. For hours it is the first."""
        return {
            "slow tool": (("hour", START + timedelta(hours=self.incident)), ("tool", "lookup")),
            "longer prompt": (("prompt_version", "v3"), None),
            "heavy tenant": (("tenant", self.tenant), None),
            "retries": (("model", MODELS[2][1]), ("failed_call", MODELS[2][1])),
        }[self.cause]

    def spans(self):
        random, differ = self.random, self.correlated
        users = [differ * random.gauss(0, 0.12) for _ in range(random.randint(60, 600))]
        activity = [1 / (rank + 10) for rank in range(len(users))]
        loads = [0.0]
        while len(loads) <= self.hours:
            loads.append(0.6 * loads[-1] + differ * random.gauss(0, 0.07))
        rhythm = [1.2 - math.cos(2 * math.pi * hour / 24) for hour in range(self.hours)]
        traces = []
        while len(traces) < self.traces:
            (user,), (hour,) = (
                random.choices(range(len(users)), activity),
                random.choices(range(self.hours), rhythm),
            )
            start, mood = (hour + random.random()) * HOUR_MS, differ * random.gauss(0, 0.15)
            labels = {"user.id": f"u_{user}", "session.id": f"s_{len(traces)}", "tenant": f"t{user % 12}"}
            # A user stays on one prompt version, as in an A/B test.
            labels["app.prompt_version"] = "v3" if user % 5 == 2 else f"v{1 + user % 2}"
            for _ in range(random.choice([1, 1, 2, 3, 6]) if differ else 1):
                speed = math.exp(users[user] + loads[min(int(start // HOUR_MS), self.hours)] + mood)
                traces.append(_Trace(self, start, speed, labels).rows)
                start += 40_000
        cut = sorted(rows[-1][1] for rows in traces)[len(traces) * 9 // 10]
        for rows in traces:
            if self.sampled and rows[-1][1] < cut:
                if random.random() >= 0.2:
                    continue
                rows[-1][-1].append(("SampleRate", "5"))
            yield from rows


class _Trace:
    def __init__(self, traffic, start, speed, labels):
        self.traffic, self.random, self.speed, self.rows = traffic, traffic.random, speed * traffic.scale, []
        self.id, cause = f"{self.random.getrandbits(128):032x}", traffic.cause
        self.in_incident = cause == "slow tool" and 0 <= start // HOUR_MS - traffic.incident < 3
        self.tokens = self.random.lognormvariate(7, 0.3)
        self.work = 1
        if cause == "longer prompt" and labels["app.prompt_version"] == "v3":
            self.tokens, self.work = self.tokens * 3, 2.2
        if cause == "heavy tenant" and labels["tenant"] == traffic.tenant:
            self.tokens, self.work = self.tokens * 4, 3
        (self.model,) = self.random.choices(MODELS, [5, 3, 2])
        now = getattr(self, traffic.app)(start + 2)
        self.add("POST /ask", start, now + 3, labels | {"app.scenario": traffic.name}, span_id=1, parent=0)

    def draw(self, median):
        if self.traffic.app == "rag":
            return median * self.speed * self.random.lognormvariate(0, self.traffic.spread)
        shape, stall = self.traffic.spread**-2, 4 if self.random.random() < 0.01 else 1
        return median * self.speed * stall * self.random.gammavariate(shape, 1 / shape)

    def add(self, name, start, end, values, span_id=None, parent=1, failed=False):
        began = int(START.timestamp()) * 10**9 + int(start * 10**6)
        ids = f"{span_id or len(self.rows) + 10:016x}", f"{parent:016x}" if parent else ""
        status = "Error" if failed else "Unset"
        self.rows.append(
            (began, int((end - start) * 10**6), self.id, *ids, name, status, list(values.items()))
        )
        return end

    def tool(self, name, start, ms, parent=1):
        values = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}
        return self.add(f"execute_tool {name}", start, start + ms, values, parent=parent)

    def lookup(self, start, parent=1):
        return self.tool("lookup", start, self.draw(200) * (15 if self.in_incident else 1), parent)

    def call(self, start, ms, parent=1):
        provider, model = self.model
        values = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": provider,
            "gen_ai.request.model": model,
        }
        while self.traffic.cause == "retries" and provider == "anthropic" and self.random.random() < 0.2:
            start = (
                self.add("chat", start, start + 3 * ms * self.traffic.scale, values, None, parent, True) + 1
            )
        values |= {"gen_ai.usage.input_tokens": str(int(self.tokens)), "gen_ai.usage.output_tokens": "100"}
        return self.add("chat", start, start + self.draw(ms) * self.work, values, parent=parent)

    def branch(self, start, end):
        """Started and not waited for. It lasts longer in slow traces, and often longer than they do."""
        if self.traffic.cause == "harmless branch":
            self.tool(HARMLESS, start, (end - start) * self.random.choice([0.8, 0.95, 1.5, 4]))

    def rag(self, start):
        """Retrieval, a tool and an answer."""
        now = self.add("search", start, start + self.draw(150), {"gen_ai.operation.name": "retrieval"})
        now = self.call(self.lookup(now + 1) + 1, 1000)
        self.branch(start, now)
        return now

    def pipeline(self, start):
        """A queue, a call that routes, two searches beside the tool, and an answer that is streamed."""
        now = self.add("queue.wait", start, start + self.draw(60), {"app.span.kind": "queue"})
        began = self.call(now + 1, 300) + 1
        search = {"gen_ai.operation.name": "retrieval"}
        ends = [self.add("search", began, began + self.draw(180), search, parent=2) for _ in range(2)]
        now = self.add("gather", began, max(*ends, self.lookup(began, 2)) + 1, {}, span_id=2)
        self.add("open_stream", now + 1, now + 20, {}, span_id=3)
        now = self.call(now + 2, 900, parent=3)
        self.branch(start, now)
        return now


def snapshot_of(traffics, folder):
    path, config = Path(folder, "spans.parquet"), Path(folder, "traceeval.yml")
    with pq.ParquetWriter(path, _SCHEMA) as writer:
        for traffic in traffics:
            writer.write_table(pa.table(list(zip(*traffic.spans(), strict=True)), schema=_SCHEMA))
    config.write_text("labels: {tenant: tenant}")
    return te.connect(path, config=config).snapshot()


def is_found(traffic, finding):
    """Whether the planted cause is the first segment and, where it has a step, that is the first step."""
    (column, value), step = traffic.truth
    if not finding.segments or step not in (None, (finding.steps[0].column, finding.steps[0].value)):
        return False
    first = finding.segments[0]
    if first.column == column == "hour":  # to within an hour at either end
        ends = first.since - value, first.until - value - timedelta(hours=3)
        return all(abs(end) <= timedelta(hours=1) for end in ends)
    # That provider has one model, so both name the same traces.
    same = [("provider", MODELS[2][0])] if column == "model" else []
    return (first.column, first.value) in [(column, value), *same]


def is_blamed(finding):
    """Whether the harmless branch has enough of the extra time to be shown."""
    return any(step.value == HARMLESS and step.extra >= finding.extra / 50 for step in finding.steps)

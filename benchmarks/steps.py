"""Each step beside its peer, on one table of spans. Run by `benchmarks.run` in a process of its own."""

import json
import os
import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import clickhouse_connect
import duckdb

import traceeval as te
from benchmarks.data import Shape, build, insert_day
from traceeval import sampler
from traceeval.clickhouse.embedded import Embedded, local
from traceeval.clickhouse.steps import Steps
from traceeval.content.fetching import traces_with_content
from traceeval.contracts.selection import Selection

WINDOW = ("2026-06-01", "2026-06-08")
CONTENT_TRACES = 2000
# quantilesExactWeighted is ClickHouse's nearest rank; quantilesExact is one rank higher at whole ranks.
QUANTILES = """
    SELECT scenario, quantilesExact(0.5, 0.9, 0.99)(latency), quantilesExact(0.5, 0.9, 0.99)(cost),
        count() AS n, max(latency) AS slowest, toFloat64(max(cost)) AS costliest{check}
    FROM ({roots}) AS roots LEFT JOIN ({costs}) AS costs USING id GROUP BY scenario"""
_CHECK = (
    ", quantileExactWeighted(0.5)(latency, 1) AS latency_p50, quantileExactWeighted(0.5)(cost, 1) AS cost_p50"
)
HAND_SQL = {
    "otel": {
        "roots": """SELECT TraceId AS id, SpanAttributes['app.scenario'] AS scenario, intDiv(Duration,
            1000000) AS latency
            FROM otel_traces WHERE ParentSpanId = ''""",
        "costs": """SELECT id, sum(amount) AS cost FROM (
            SELECT TraceId AS id, SpanAttributes['billing.call_id'] AS call,
                any(toDecimal64OrZero(SpanAttributes['cost.amount'], 12)) AS amount
            FROM otel_traces WHERE call != '' GROUP BY id, call) GROUP BY id""",
    },
    "langfuse": {
        "roots": """SELECT trace_id AS id, metadata_values[indexOf(metadata_names,
            'app.scenario')] AS scenario,
                intDiv(dateDiff('microsecond', start_time, assumeNotNull(end_time)), 1000) AS latency
            FROM events_full FINAL WHERE parent_span_id = ''""",
        "costs": """SELECT id, sum(amount) AS cost FROM (
            SELECT trace_id AS id, metadata_values[indexOf(metadata_names, 'billing.call_id')] AS call,
                any(cost_details['total']) AS amount
            FROM events_full FINAL WHERE call != '' GROUP BY id, call) GROUP BY id""",
    },
}


RATES = {"gpt-4o": (2.5, 10), "gpt-4o-mini": (0.15, 0.6)}
HAND_ESTIMATES = """SELECT TraceId AS id, sum(toDecimal64(
        toInt64OrZero(SpanAttributes['gen_ai.usage.input_tokens']) * if(is_mini, 15, 250)
        + toInt64OrZero(SpanAttributes['gen_ai.usage.output_tokens']) * if(is_mini, 60, 1000), 8))
        / 100000000 AS cost
    FROM otel_traces WHERE (SpanAttributes['gen_ai.request.model'] = 'gpt-4o-mini' AS is_mini)
        OR SpanAttributes['gen_ai.request.model'] != '' GROUP BY id"""


HAND_TOOLS = """SELECT SpanAttributes['gen_ai.tool.name'] AS tool, count() AS n,
        quantilesExact(0.5, 0.9, 0.95, 0.99)(intDiv(Duration, 1000000))
    FROM otel_traces WHERE tool != '' GROUP BY tool"""


def seconds(
    work: Callable[[], Any], repeats: int = 1, clock: Callable[[], float] = time.perf_counter
) -> float:
    """The best of some runs. Nothing remembers an answer: each run asks the engine again."""
    best = float("inf")
    for _ in range(repeats):
        began = clock()
        work()
        best = min(best, clock() - began)
    return best


def report(step: str, ours: float, peer: float | None = None, peer_name: str = "hand SQL") -> None:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(
        json.dumps({"step": step, "ours": ours, "peer": peer, "peer_name": peer_name, "peak_gb": peak}),
        flush=True,
    )


def hand_sql(folder: Path, shape: Shape) -> dict[str, Any]:
    engine = Embedded(folder / "db")
    with engine.session():
        parts = HAND_SQL[shape.layout] | ({} if shape.billed else {"costs": HAND_ESTIMATES})
        taken = seconds(
            lambda: engine.arrow(QUANTILES.format(check="", **parts)), 3 if shape.spans < 2e7 else 1
        )
        cpu = seconds(lambda: engine.arrow(QUANTILES.format(check="", **parts)), clock=time.process_time)
        tools = seconds(lambda: engine.arrow(HAND_TOOLS), 3) if shape.layout == "otel" else None
        names = ("n", "slowest", "costliest", "latency_p50", "cost_p50")
        answers = engine.rows(QUANTILES.format(check=_CHECK, **parts))
    return {
        "seconds": taken,
        "cpu": cpu,
        "tools": tools,
        "answers": {row["scenario"]: [float(row[name]) for name in names] for row in answers},
    }


def check_answers(week: te.Snapshot, expected: dict[str, list[float]]) -> None:
    tails = week.tails().to_pandas().set_index(["scenario", "metric"])
    for scenario, theirs in expected.items():
        latency, cost = (tails.loc[scenario, metric] for metric in ("end_to_end_latency_ms", "cost_usd"))
        ours = [latency["n"], latency["max"], cost["max"], latency["p50"], cost["p50"]]
        assert [round(value, 9) for value in ours] == [round(value, 9) for value in theirs], (
            scenario,
            ours,
            theirs,
        )
    assert len(tails) == 2 * len(expected)


def new_day(folder: Path, shape: Shape, first: float) -> None:
    """The window moves on by a day. This changes the table, so it comes last."""
    source = te.connect(f"chdb://{folder / 'db'}")
    _in_other_process("insert", folder, shape)
    moved = seconds(lambda: source.snapshot("2026-06-02", "2026-06-09", pricing=price_table(folder, 1)))
    report("snapshot, one new day", moved, first, "the first")


def questions(week: te.Snapshot, folder: Path, shape: Shape, hand: float) -> None:
    tails = seconds(week.tails, 9)
    report("tails", tails, hand)
    report("tails", tails, _in_other_process("duckdb", folder, shape), "DuckDB on our roots")
    wanted = {"latency": "p90", "cost": "p50", "scenario": "scenario_0"}
    contract = week.derive("bench", latency=week.tails(None).to_pandas().p99[0])
    steps: dict[str, Callable[[], Any]] = {
        "costs": week.costs,
        "costs by model": lambda: week.costs().by_model(),
        "what-if": lambda: week.costs().what_if(cached_share=0.5),
        "tails of calls": partial(week.tails, of="calls"),
        "breakdown": week.breakdown,
        "overlap": week.overlap,
        "why": week.why,
        "why of cost": lambda: week.why(metric="cost_usd"),
        "why of a change": lambda: week.compare().why(),
        "trend": week.trend,
        "compare": week.compare,
        "derive": lambda: week.derive("bench", **wanted),
        "registry of the slowest 1%": lambda: Selection(contract, week).registry,
    }
    for name, step in steps.items():
        report(name, seconds(step, 3), hand)
    for name in ("tails", "overlap"):
        results = [getattr(week, name)() for _ in range(3)]
        report(
            f"chart of {name}", min(seconds(lambda r=result: r.chart().to_dict()) for result in results), hand
        )


def duckdb_tails(folder: Path) -> float:
    files = [str(path) for path in (folder / "cache" / "snapshots").glob("*.roots.parquet")]
    duck = f"""SELECT scenario, count(*), quantile_disc(end_to_end_latency_ms, [0.5, 0.9, 0.95, 0.99]),
        quantile_disc(coalesce(billed_cost_usd + estimated_cost_usd, billed_cost_usd, estimated_cost_usd),
            [0.5, 0.9, 0.95, 0.99])
        FROM read_parquet({files}) WHERE completed AND synthetic_traffic IS NOT TRUE GROUP BY scenario"""
    with duckdb.connect() as connection:
        return seconds(lambda: connection.sql(duck).fetchall(), 9)


def content(week: te.Snapshot, shape: Shape) -> None:
    rows = week.roots
    chosen = (
        rows.order_by(rows.trace_id.hash()).limit(min(CONTENT_TRACES, shape.traces // 5)).trace_id.to_list()
    )
    table, column = ("otel_traces", "TraceId") if shape.layout == "otel" else ("events_full", "trace_id")
    look_up = f"SELECT * FROM {table} WHERE {column} IN {tuple(chosen)}"
    with week.source.open() as layout:
        assert sum(1 for _ in traces_with_content(week, chosen)) == len(chosen)
        ours = seconds(lambda: sum(1 for _ in traces_with_content(week, chosen)), 2)
        bare = seconds(lambda: layout.engine.client.query(look_up).result_rows, 2)
    report(f"content of {len(chosen):,} traces", ours, bare, "look-up by id")


def replay(week: te.Snapshot, hand: float) -> None:
    contract = sampler.derive(week, "bench", latency="p90", cost="p90")
    report("sampler replay", seconds(lambda: sampler.replay(contract, week)), hand)


def interfaces(folder: Path, hand: float) -> None:
    """Whole processes, with Python's start and the imports, on a kept snapshot."""
    Embedded.close()
    (folder / "traceeval.yml").write_text(f"pricing: {price_table(folder, 1)}")
    url, (since, until) = f"chdb://{folder / 'db'}", WINDOW
    notebook = Path(__file__).parents[1] / "notebooks" / "explore.ipynb"
    commands = {
        "traceeval --help": ["traceeval", "--help"],
        "traceeval tails": ["traceeval", "tails", url, "--since", since, "--until", until],
        "explore notebook": [
            "papermill",
            notebook,
            folder / "explore.ipynb",
            "-r",
            "source",
            url,
            "-r",
            "since",
            since,
            "-r",
            "until",
            until,
        ],
    }
    path = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for name, command in commands.items():
        run = partial(
            subprocess.run,
            [sys.executable, "-m", *command],
            check=True,
            capture_output=True,
            env=path,
            cwd=folder,
        )
        report(name, seconds(run), hand)


def _in_other_process(job: str, folder: Path, shape: Shape) -> Any:
    """So that a peer's memory is not counted as ours."""
    Embedded.close()
    command = [sys.executable, "-m", "benchmarks.steps", job, str(folder), json.dumps(vars(shape))]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout or "null")


def price_table(folder: Path, factor: float) -> Path:
    models = [
        {"model": model, "input_mtok": rates[0] * factor, "output_mtok": rates[1] * factor}
        for model, rates in RATES.items()
    ]
    path = folder / f"rates-{factor}.yml"
    path.write_text(json.dumps({"models": models}))
    return path


def source_cpu(week: te.Snapshot) -> float:
    """Of all that a first snapshot asks its source, with the rows thrown away."""

    def ask() -> None:
        steps = Steps(local())
        layout.census(week.scan)
        keys = layout.keys_in_use(week.scan).within(layout.wanted_keys)
        layout.engine.arrow(layout.long_spans(week.scan))
        query = layout.engine.to_sql(layout.deliveries(layout.spans(steps, keys), keys))
        for batch in week.batches:
            layout.engine.raw(query, "Null", batch.parameters)

    with week.source.open() as layout:
        return seconds(ask, clock=time.process_time)


def small_days(source: te.Source) -> None:
    """Each in a process that has made a snapshot before, so that neither has the imports to its account."""
    source.snapshot("2026-06-02", "2026-06-03")
    day = seconds(lambda: source.snapshot("2026-06-01", "2026-06-02"))
    shutil.rmtree(os.environ["TRACEEVAL_CACHE"])
    report("a year of small days", seconds(source.snapshot), day, "one such day")


def measure(folder: Path, shape: Shape) -> None:
    source = te.connect(f"chdb://{folder / 'db'}")
    shutil.rmtree(folder / "cache", ignore_errors=True)
    os.environ["TRACEEVAL_CACHE"] = str(folder / "cache")
    if shape.name == "year":
        return small_days(source)
    hand = _in_other_process("hand", folder, shape)
    snapshot = partial(source.snapshot, *WINDOW, pricing=price_table(folder, 1))
    first = seconds(snapshot)
    report("first snapshot", first, hand["seconds"])
    report("snapshot, nothing changed", seconds(snapshot, 3), first, "the first")
    week = snapshot()
    check_answers(week, hand["answers"])
    questions(week, folder, shape, hand["seconds"])
    content(week, shape)
    report("other prices", seconds(partial(snapshot, pricing=price_table(folder, 2))), first, "the first")
    if shape.layout == "otel":
        by_tool = seconds(partial(week.tails, "tool", of="spans"), 3)
        report("tails by tool", by_tool, hand["tools"], "hand SQL for them")
        report("the source's CPU", source_cpu(week), hand["cpu"], "hand SQL's")
        replay(week, hand["seconds"])
        interfaces(folder, hand["seconds"])
        new_day(folder, shape, first)
    return None


if __name__ == "__main__":
    job, folder, shape = sys.argv[1], Path(sys.argv[2]), Shape(**json.loads(sys.argv[3]))
    if job == "hand":
        print(json.dumps(hand_sql(folder, shape)))
    elif job == "duckdb":
        print(duckdb_tails(folder))
    elif job in ("build", "insert"):
        with closing(clickhouse_connect.get_client(interface="chdb", path=str(folder / "db"))) as client:
            build(client.command, shape) if job == "build" else insert_day(client.command, shape, shape.days)
    else:
        measure(folder, shape)

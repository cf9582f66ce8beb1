"""The real collector with our config, into a real server, out to a verified export."""

import json

import traceeval as te
from tests import otlp
from tests.sampler.cases import contract
from tests.sampler.collector import (
    Collector,
    log_request,
    metric_request,
    record,
    request,
    span,
    trace_id,
    write_requests,
)
from tests.sources.samples import call
from traceeval.sampler import build, derive


def test_from_the_collector_to_a_verified_export(server, tmp_path):
    spans = []
    for n in range(1, 101):
        said = {
            "llm.operation": "contract.check",
            "input.value": f"Write to kim{n}@example.com",
            "output.value": "Done.",
        }
        ms = 9000 if n <= 10 else 100
        spans += [otlp.span(f"t{n}", 1, None, said, ms=ms), otlp.span(f"t{n}", 2, 1, call(n), ms=50)]
    with Collector(build(contract()).text, tmp_path, server.node) as collector:
        collector.send([otlp.request(spans)])

    assert "example.com" not in server.run("SELECT * FROM shop.otel_traces")
    assert int(server.run("SELECT uniqExact(TraceId) FROM shop.otel_traces")) < 20
    source = te.connect(server.url())
    week = source.snapshot()
    assert (week.roots.count().execute(), week.roots.input_tokens.sum().execute()) == (100, 5050)
    export = te.export(week.derive("slow", latency="8s"), source)
    assert export.manifest["payload_reasons"] == {}
    assert sorted(export.records().trace_id) == sorted(otlp.hex_id(f"t{n}") for n in range(1, 11))
    assert te.verify(export.path, source).ok


def test_a_stock_app_that_logs_its_prompts(server, tmp_path):
    """Its prompts are kept or dropped with their traces, and its other logs and metrics pass."""
    spans, records = [], []
    for n in range(1, 401):
        at, ms = n * 1000, 9000 if n <= 10 else 100
        chat = span(n, 2, call(n), at=at, ms=50)
        spans += [span(n, 1, {"app.scenario": "ask"}, at=at, ms=ms), chat]
        answer = {"index": 0, "finish_reason": "stop", "message": {"content": f"Answer {n}."}}
        records += [
            record(chat, "gen_ai.user.message", {"content": f"Question {n} from kim@example.com"}),
            record(chat, "gen_ai.choice", answer, at=1),
        ]
    before = te.connect(write_requests("before.jsonl", [request(spans)])).snapshot()
    with Collector(build(derive(before, "live", control=10)).text, tmp_path, server.node) as collector:
        collector.send([log_request([*records, record(None, "", "Started by kim@example.com")])], "logs")
        collector.send([metric_request("queue.depth")], "metrics")
        collector.send([request(spans)])

    assert server.run("SELECT Body FROM shop.otel_logs").strip() == "Started by ****"
    assert server.run("SELECT MetricName FROM shop.otel_metrics_gauge").strip() == "queue.depth"
    stored = server.run("SELECT * FROM shop.otel_traces")
    source = te.connect(server.url())
    week = source.snapshot()
    roots = week.roots.to_pandas()
    assert "example.com" not in stored and stored.count("Question") == len(roots) < 70
    assert roots.root_input_available.all() and set(roots.span_count) == {2}
    assert roots.sample_weight.tolist() == [1 if ms == 9000 else 10 for ms in roots.end_to_end_latency_ms]
    assert len(roots) > 30
    export = te.export(week.derive("slow", latency="8s"), source)
    assert export.manifest["payload_reasons"] == {}
    said = {row.trace_id: json.dumps([row.input, row.output]) for row in export.records().itertuples()}
    assert len(said) == 10
    assert all(
        f"Question {n} from" in said[trace_id(n)] and f"Answer {n}." in said[trace_id(n)]
        for n in range(1, 11)
    )
    assert te.verify(export.path, source).ok


def test_a_burst_of_errors_is_stored_whole(server, tmp_path):
    """The sampler hands each trace to the exporter alone, faster than the exporter's queue empties."""
    with Collector(build(contract(summaries="control")).text, tmp_path, server.node) as collector:
        collector.send([request([span(n, error=True) for n in range(20_000)])])
    assert int(server.run("SELECT count() FROM shop.otel_traces")) == 20_000

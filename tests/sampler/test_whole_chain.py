"""The real collector with our config, into a real server, out to a verified export."""

import traceeval as te
from tests import otlp
from tests.sampler.cases import contract
from tests.sampler.collector import Collector
from tests.sources.samples import call
from traceeval.sampler import build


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

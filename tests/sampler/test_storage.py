"""What replay says that a config stores, against what the real collector writes."""

import base64
import json
import re
from decimal import Decimal
from pathlib import Path

import pytest
from google.protobuf.json_format import Parse
from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

import traceeval as te
from tests.sampler import collector
from tests.sampler.cases import contract, rows
from tests.sampler.collector import request, span, write_requests
from traceeval.common.documents import parse_yaml
from traceeval.demo.week import generate_traces
from traceeval.sampler import build, derive, replay


def span_bytes(path):
    """Of a file of OTLP JSON, as protobuf."""

    def as_base64(found):
        return f'{found[1]}"{base64.b64encode(bytes.fromhex(found[2])).decode()}"'

    text = Path(path).read_text() if Path(path).exists() else ""
    lines = re.sub(r'("(?:trace|span|parentSpan)Id": ?)"(\w*)"', as_base64, text).split("\n")[:-1]
    resources = (each for line in lines for each in Parse(line, TracesData()).resource_spans)
    return sum(scope.ByteSize() for resource in resources for scope in resource.scope_spans)


def rushed(live, **changes):
    """The week arrives in a second, so the buffer must hold all of it."""
    measured = live.measured.model_copy(update={"peak_traces_per_second": Decimal(100)})
    return live.model_copy(update={"measured": measured, **changes})


@pytest.fixture(scope="module")
def demo():
    traces = [trace for (trace,) in generate_traces(traces=2500)]
    return [{"resourceSpans": traces[at : at + 250]} for at in range(0, len(traces), 250)]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"budget": "20GB", "control": 10},
        {"summaries": "spans"},
        {"summaries": "roots", "content": "drop"},
    ],
    ids=str,
)
def test_the_bill_is_what_the_collector_writes(demo, tmp_path, options):
    sent = Path(write_requests("all.jsonl", demo))
    week = te.connect(sent).snapshot()
    path = build(rushed(derive(week, "live", **options)), export="file").save("built.yml")
    with collector.Collector(path.read_text(), tmp_path, records_policy=False) as real:
        real.send(demo)
    days = replay(path, week).days.to_pandas().sum()
    told = [days["bytes"], days.kept_bytes, days.summary_bytes]
    written = [
        span_bytes(each) for each in (sent, real.store / "traces.jsonl", real.store / "summaries.jsonl")
    ]
    compact = len(json.dumps(demo, separators=(",", ":"), ensure_ascii=False).encode())
    share_on_disk = sum(file.stat().st_size for file in real.store.iterdir()) / compact
    print(options, told, written, days.stored_bytes / days["bytes"], share_on_disk)
    assert told == pytest.approx(written, rel=0.1)
    assert days.metric_bytes == (tmp_path / "metrics.jsonl").stat().st_size == 0
    if not options:
        assert 0.1 > share_on_disk == pytest.approx(days.stored_bytes / days["bytes"], rel=0.1)


def test_span_metrics_are_in_the_bill(demo, tmp_path):
    week = te.connect(write_requests("all.jsonl", demo)).snapshot("2026-06-01", "2026-06-08")
    config = build(rushed(derive(week, "live"), metrics_interval_s=3600), export="file")
    with collector.Collector(config.text, tmp_path) as real:
        real.send(demo)
        real.histograms(json.dumps(demo).count('"startTimeUnixNano"'))
    flush = Parse((tmp_path / "metrics.jsonl").read_text().split("\n")[-2], MetricsData()).ByteSize()
    assert parse_yaml(config.text, "")["connectors"]["span_metrics"]["metrics_flush_interval"] == "3600s"
    bill = replay(config, week).bill.to_pandas().set_index("stored").bytes
    print(bill["· span metrics"], 7 * 24 * flush)
    assert bill["· span metrics"] == pytest.approx(7 * 24 * flush, rel=0.1)
    assert bill["with this sampler"] == bill.iloc[2:].sum()


def test_long_prompts_leave_room_for_exact_summaries_and_metrics():
    spans = [span(n, 1, {"app.scenario": "chat", "input.value": "x" * 20_000}, ms=n) for n in range(1, 501)]
    week = te.connect(write_requests("t.jsonl", [request(spans)])).snapshot("2026-06-01", "2026-06-02")
    live = derive(week, "live")
    assert (live.summaries, live.metrics_interval_s) == ("spans", 300)
    assert replay(live, week).bill.to_pandas().percent_of_today[1] < 10
    tight = derive(week, "live", control=50, budget="400kB")
    assert (tight.summaries, tight.metrics_interval_s) == ("control", 0)
    assert 0.3 * 400_000 < replay(tight, week).days.to_pandas().stored_bytes[0] < 400_000


def test_weights_stay_right_when_the_budget_cuts_the_control_group(tmp_path):
    spans = [span(n, 1, {"input.value": "Hello"}, error=n < 100) for n in range(4000)]
    spans += [span(n, 2) for n in range(4000)]

    def stored(folder, **changes):
        live = contract(summaries="control", control_percentage=25, **changes)
        real = collector.run(build(live, export="file").text, [request(spans)], tmp_path / folder)
        return {row["trace_id"]: row for row in rows(te.connect(real.store).snapshot().roots)}

    whole, cut = stored("whole"), stored("cut", budget_bytes_per_day=20_000)
    assert sum(row["root_input_available"] for row in cut.values()) < len(whole) / 3
    for found in (whole, cut):
        figures = {trace: (row["sample_weight"], row["span_count"]) for trace, row in found.items()}
        assert figures == {t: (4 if row["outcome"] == "success" else 1, 2) for t, row in whole.items()}
    assert sum(row["sample_weight"] for row in cut.values()) == pytest.approx(4000, rel=0.1)


@pytest.mark.parametrize(("budget", "has_line"), [("20GB", False), (8000, True)])
def test_a_budget_far_above_the_bars_is_told_and_not_drawn(budget, has_line):
    week = te.connect(
        write_requests("t.jsonl", [request([span(n, error=True) for n in range(50)])])
    ).snapshot()
    chart = replay(contract(metrics_interval_s=0), week, budget=budget).bytes_chart().to_dict(validate=True)
    assert ('"type": "rule"' in json.dumps(chart)) == has_line
    assert "of a budget of" in " ".join(chart["title"]["subtitle"])

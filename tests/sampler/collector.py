"""Runs the real collector, on loopback only, and writes the traces to send it."""

import hashlib
import http.client
import json
import os
import socket
import subprocess
import time
from collections import defaultdict
from pathlib import Path

import pytest

from traceeval.common.documents import parse_yaml, to_yaml

BINARY = Path(__file__).resolve().parents[2] / ".tools" / "otelcol"
JUNE_FIRST_NS = 1_780_272_000 * 10**9
MS = 10**6


def require_collector():
    if not BINARY.exists():
        reason = "the test collector is not built; run .ci/build-collector, which needs Go"
        (pytest.fail if os.environ.get("TRACEEVAL_REQUIRE_COLLECTOR") else pytest.skip)(reason)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def around(sampler):
    """The smallest whole config for a `tail_sampling` block."""
    receiver = {"protocols": {"http": {"endpoint": "${env:OTLP_HTTP_LISTEN}"}}}
    pipeline = {"receivers": ["otlp"], "processors": ["tail_sampling"], "exporters": ["file"]}
    return to_yaml(
        {
            "receivers": {"otlp": receiver},
            "processors": {"tail_sampling": sampler},
            "exporters": {"file": {"path": "${env:TRACES_FOLDER}/traces.jsonl"}},
            "service": {"pipelines": {"traces": pipeline}},
        }
    )


class Collector:
    """On leaving the block the collector is shut down, which makes it decide every waiting trace."""

    def __init__(self, config, folder, node=None, records_policy=True):
        """`node` is the tests' own ClickHouse, for a config that exports to one."""
        require_collector()
        self.node, self.records_policy = node, records_policy
        parsed = parse_yaml(config, "config")
        allowed = ("file", "clickhouse") if node else "file"
        assert all(name.startswith(allowed) for name in parsed["exporters"]), "tests export only to their own"
        self.folder, self.port = Path(folder), free_port()
        self.store = self.folder / "store"
        self.store.mkdir(parents=True)
        self.config = self.folder / "collector.yml"
        self.config.write_text(config, encoding="utf-8")

    def __enter__(self):
        self.log = self.folder / "collector.log"
        quiet = self.folder / "for-tests.yml"
        hurried = "connectors: {span_metrics: {metrics_flush_interval: 200ms}}"
        quiet.write_text(f"service: {{telemetry: {{metrics: {{level: none}}}}}}\n{hurried}")
        command = [
            BINARY,
            f"--config={self.config}",
            f"--config={quiet}",
        ]
        if self.records_policy:
            command.append("--feature-gates=processor.tailsamplingprocessor.recordpolicy")
        environment = {
            "OTLP_HTTP_LISTEN": f"127.0.0.1:{self.port}",
            "OTLP_GRPC_LISTEN": "127.0.0.1:0",
            "TRACES_FOLDER": str(self.store),
            "METRICS_FILE": str(self.folder / "metrics.jsonl"),
            "PLANTED": "expanded",
        }
        if self.node:
            environment |= {
                "CLICKHOUSE_ENDPOINT": f"tcp://127.0.0.1:{self.node.tcp_port}",
                "CLICKHOUSE_DATABASE": "shop",
            }
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        deadline = time.monotonic() + 60
        while "Everything is ready" not in self.log.read_text():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.process.kill()
                raise AssertionError(self.log.read_text()[-3000:])
            time.sleep(0.02)
        self.ready_at = time.monotonic()
        return self

    def __exit__(self, *error):
        # It reports being ready just before it starts to handle signals.
        time.sleep(max(0, self.ready_at + 0.5 - time.monotonic()))
        self.process.terminate()
        try:
            self.process.wait(120)
        finally:
            self.process.kill()

    def send(self, requests, signal="traces"):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        for request in requests:
            body = request if isinstance(request, bytes) else json.dumps(request).encode()
            connection.request("POST", f"/v1/{signal}", body, {"Content-Type": "application/json"})
            reply = connection.getresponse()
            assert reply.status == 200, reply.read()
            reply.read()
        connection.close()

    def wait_for_export(self):
        deadline = time.monotonic() + 60
        while not (self.store / "traces.jsonl").stat().st_size:
            assert time.monotonic() < deadline
            time.sleep(0.05)

    def exported(self, name="traces.jsonl"):
        """Spans by trace id, each with the `policy` that the collector recorded."""
        traces = defaultdict(list)
        path = self.store / name
        for line in path.read_bytes().splitlines() if path.exists() else ():
            for resource in json.loads(line)["resourceSpans"]:
                for scope in resource["scopeSpans"]:
                    recorded = {a["key"]: a["value"] for a in scope["scope"].get("attributes", [])}
                    policy = recorded.get("tailsampling.policy", {}).get("stringValue")
                    for exported in scope["spans"]:
                        traces[exported["traceId"]].append(exported | {"policy": policy})
        return dict(traces)

    def histograms(self, spans):
        """The span metrics, once they have counted this many spans."""
        deadline = time.monotonic() + 60
        while True:
            points = [
                point
                for line in (self.folder / "metrics.jsonl").read_bytes().split(b"\n")[-2:-1]
                for resource in json.loads(line).get("resourceMetrics", [])  # a flush may be empty
                for metric in resource["scopeMetrics"][0]["metrics"]
                for point in metric.get("histogram", {}).get("dataPoints", [])
            ]
            if sum(int(point["count"]) for point in points) == spans:
                return points
            assert time.monotonic() < deadline
            time.sleep(0.1)

    def policies(self):
        return {trace: spans[0]["policy"] for trace, spans in self.exported().items()}


def run(config, requests, folder):
    with Collector(config, folder) as collector:
        collector.send(requests)
    assert collector.process.returncode == 0, collector.log.read_text()[-3000:]
    return collector


def trace_id(name):
    """Random-looking, as the control group's hash is far from uniform on counted ids."""
    return hashlib.sha256(str(name).encode()).hexdigest()[:32]


def any_value(value):
    if isinstance(value, dict):
        return {"kvlistValue": {"values": pairs(value)}}
    if isinstance(value, list):
        return {"arrayValue": {"values": [any_value(item) for item in value]}}
    kind = {bool: "boolValue", int: "intValue", float: "doubleValue", str: "stringValue"}[type(value)]
    return {kind: str(value) if kind == "intValue" else value}


def pairs(attributes):
    return [{"key": k, "value": any_value(v)} for k, v in (attributes or {}).items() if v is not None]


def span(trace, number=1, attributes=None, *, parent=None, at=0, ms=100, error=False, **more):
    """Span 1 is the root and the others its children, unless `parent` says otherwise. Times are in ms."""
    parent = (1 if number > 1 else 0) if parent is None else parent
    start = JUNE_FIRST_NS + round(at * MS)
    return {
        "traceId": trace_id(trace),
        "spanId": f"{number:016x}",
        "parentSpanId": f"{parent:016x}" if parent else "",
        "name": "request" if number == 1 else "step",
        "kind": 1,
        "startTimeUnixNano": str(start),
        "endTimeUnixNano": str(start + round(ms * MS)),
        "attributes": pairs(attributes),
        "status": {"code": 2} if error else {},
        **more,
    }


def request(spans, resource=None):
    attributes = pairs({"service.name": "app", **(resource or {})})
    return {"resourceSpans": [{"resource": {"attributes": attributes}, "scopeSpans": [{"spans": spans}]}]}


def record(of, name, body=None, attributes=None, at=0):
    """A log record of the span `of`, or of none."""
    ids = {key: of[key] for key in ("traceId", "spanId")} if of else {}
    said = {} if body is None else {"body": any_value(body)}
    time = str(int(of["startTimeUnixNano"] if of else JUNE_FIRST_NS) + at)
    return {"timeUnixNano": time, "eventName": name, "attributes": pairs(attributes), **ids, **said}


def log_request(records):
    resource = {"attributes": pairs({"service.name": "app"})}
    return {"resourceLogs": [{"resource": resource, "scopeLogs": [{"logRecords": records}]}]}


def metric_request(name):
    metric = {"name": name, "gauge": {"dataPoints": [{"timeUnixNano": str(JUNE_FIRST_NS), "asInt": "7"}]}}
    return {"resourceMetrics": [{"scopeMetrics": [{"metrics": [metric]}]}]}


def write_requests(path, requests):
    Path(path).write_text("".join(json.dumps(r) + "\n" for r in requests))
    return str(path)

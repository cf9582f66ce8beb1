"""Spans from the OpenTelemetry SDK and real instrumentors, whose clients call a model stub on loopback."""

import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count, product
from pathlib import Path

import pytest

from tests.rollup.rolling import export_all, part

ANSWER = "It ships today."
GPT, CLAUDE = "gpt-5-mini-2025-08-07", "claude-haiku-4-5-20251001"
NUMBERS = count()
# OpenInference names no model on a failed call, and OpenLLMetry writes no reasoning count for a stream.
NOT_RECORDED = {("openinference", "fallback"): "used_fallback", ("openllmetry", "stream"): "reasoning_tokens"}


def reply(path, streamed):
    """In each API's words: 1,000 input tokens with 300 cached, and 200 output tokens with 50 of reasoning."""
    head = {"id": f"id-{next(NUMBERS)}", "model": GPT}
    cached, reasoning = {"cached_tokens": 300}, {"reasoning_tokens": 50}
    if path.endswith("/messages"):
        usage = {"input_tokens": 600, "cache_read_input_tokens": 300, "cache_creation_input_tokens": 100}
        message = {"type": "message", "role": "assistant", "content": [{"type": "text", "text": ANSWER}]}
        return (
            head
            | message
            | {"model": CLAUDE, "stop_reason": "end_turn", "usage": usage | {"output_tokens": 200}}
        )
    if path.endswith("/responses"):
        usage = {"input_tokens": 1000, "output_tokens": 200, "total_tokens": 1200}
        usage |= {"input_tokens_details": cached, "output_tokens_details": reasoning}
        text = {"type": "output_text", "text": ANSWER, "annotations": []}
        message = {
            "type": "message",
            "id": "m",
            "role": "assistant",
            "status": "completed",
            "content": [text],
        }
        return head | {
            "object": "response",
            "created_at": 1,
            "status": "completed",
            "output": [message],
            "usage": usage,
        }
    usage = {"prompt_tokens": 1000, "completion_tokens": 200, "total_tokens": 1200}
    usage |= {"prompt_tokens_details": cached, "completion_tokens_details": reasoning}
    message = {"delta" if streamed else "message": {"role": "assistant", "content": ANSWER}}
    kind = "chat.completion.chunk" if streamed else "chat.completion"
    return head | {
        "object": kind,
        "created": 1,
        "choices": [{"index": 0, "finish_reason": "stop"} | message],
        "usage": usage,
    }


class Stub(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        failed, streamed = request["model"] == "overloaded", request.get("stream")
        body = json.dumps({"error": {"message": "Overloaded"}} if failed else reply(self.path, streamed))
        self.send_response(503 if failed else 200)
        self.send_header("Content-Type", "text/event-stream" if streamed else "application/json")
        self.end_headers()
        self.wfile.write((f"data: {body}\n\ndata: [DONE]\n\n" if streamed else body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    home = tmp_path_factory.mktemp("instrumentors")
    (home / "traces").mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), Stub) as stub:
        threading.Thread(target=stub.serve_forever, daemon=True).start()
        script, url = Path(__file__).with_name("instrumented.py"), f"http://127.0.0.1:{stub.server_port}"
        try:
            # With no environment, no proxy, key or exporter of the host's is picked up.
            subprocess.run([sys.executable, script, url, home / "traces"], env={}, check=True, timeout=300)
        finally:
            stub.shutdown()
    return {(each["app_version"], each["scenario"]): each for each in export_all(home / "traces", home)}


@pytest.mark.parametrize(
    ("family", "task"),
    list(product(["openinference", "openllmetry"], ["chat", "stream", "responses", "messages", "fallback"])),
)
def test_a_real_trace_is_counted_and_exported(records, family, task):
    record, fell_back = records[family, task], task == "fallback"
    by_claude = task in ("messages", "fallback")
    expected = {
        "outcome": "success",
        "model_calls": 1 + fell_back,
        "retry_count": int(fell_back),
        "used_fallback": fell_back,
        "input_tokens": 1000,
        "cached_input_tokens": 300,
        "output_tokens": 200,
        "reasoning_tokens": None if by_claude else 50,
        "cost_state": "unknown",
        "payload_state": "complete",
        "input_messages": [{"role": "user", "content": "Where is my order?"}],
        "output_messages": [{"role": "assistant", "content": ANSWER}],
    }
    expected.pop(NOT_RECORDED.get((family, task)), None)
    assert part(record, expected) == expected
    assert (CLAUDE if by_claude else GPT) in record["models"]

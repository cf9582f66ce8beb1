"""A model on loopback that speaks OpenAI's and Anthropic's APIs.

Every call uses 1,000 input tokens, 300 of them cached, and 200 output tokens. OpenAI's have 50 of reasoning.
Anthropic's write 100 to the cache, 40 of them for an hour. A model that is given a tool calls it once.
"""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4

ANSWER = "It ships today."
GPT, CLAUDE = "gpt-5-mini-2025-08-07", "claude-haiku-4-5-20251001"
CACHED, REASONING = {"cached_tokens": 300}, {"reasoning_tokens": 50}
FUNCTION = {"name": "find_order", "arguments": "{}"}


def messages(_request, _calls_tool):
    usage = {"input_tokens": 600, "cache_read_input_tokens": 300, "cache_creation_input_tokens": 100}
    by_lifetime = {"ephemeral_5m_input_tokens": 60, "ephemeral_1h_input_tokens": 40}
    return {
        "model": CLAUDE,
        "type": "message",
        "role": "assistant",
        "content": [{"type": "text", "text": ANSWER}],
        "stop_reason": "end_turn",
        "usage": usage | {"output_tokens": 200, "cache_creation": by_lifetime},
    }


def responses(_request, calls_tool):
    usage = {"input_tokens": 1000, "output_tokens": 200, "total_tokens": 1200}
    text = {"type": "output_text", "text": ANSWER, "annotations": []}
    message = {"type": "message", "role": "assistant", "content": [text]}
    item = {"type": "function_call", "call_id": "c1", **FUNCTION} if calls_tool else message
    return {
        "object": "response",
        "created_at": 1,
        "status": "completed",
        "output": [item | {"id": "m", "status": "completed"}],
        "usage": usage | {"input_tokens_details": CACHED, "output_tokens_details": REASONING},
    }


def completions(request, calls_tool):
    usage = {"prompt_tokens": 1000, "completion_tokens": 200, "total_tokens": 1200}
    call = {"tool_calls": [{"id": "c1", "type": "function", "function": FUNCTION}]}
    message = {"role": "assistant"} | (call if calls_tool else {"content": ANSWER})
    choice = {"index": 0, "finish_reason": "tool_calls" if calls_tool else "stop"}
    return {
        "object": "chat.completion.chunk" if request.get("stream") else "chat.completion",
        "created": 1,
        "service_tier": request.get("service_tier", "default"),
        "choices": [choice | {"delta" if request.get("stream") else "message": message}],
        "usage": usage | {"prompt_tokens_details": CACHED, "completion_tokens_details": REASONING},
    }


class Stub(BaseHTTPRequestHandler):
    def do_POST(self):
        text = self.rfile.read(int(self.headers["Content-Length"])).decode()
        request = json.loads(text)
        failed, streamed = request["model"] == "overloaded", request.get("stream")
        api = next(api for api in (messages, responses, completions) if api.__name__ in self.path)
        reply = {"id": uuid4().hex, "model": GPT} | api(
            request, request.get("tools") and "packed" not in text
        )
        body = json.dumps({"error": {"message": "Overloaded"}} if failed else reply)
        self.send_response(503 if failed else 200)
        self.send_header("Content-Type", "text/event-stream" if streamed else "application/json")
        self.end_headers()
        self.wfile.write((f"data: {body}\n\ndata: [DONE]\n\n" if streamed else body).encode())

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    """Yields its address."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Stub) as stub:
        threading.Thread(target=stub.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{stub.server_port}"
        finally:
            stub.shutdown()

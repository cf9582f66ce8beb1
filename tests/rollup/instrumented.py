"""An application under real instrumentors: `python instrumented.py STUB_URL FOLDER`.

It writes one OTLP protobuf file for each family of instrumentors. Spans go to memory and nowhere else.
"""

import sys
from pathlib import Path

import anthropic
import openai
from openinference.instrumentation.anthropic import AnthropicInstrumentor as OpenInferenceAnthropic
from openinference.instrumentation.openai import OpenAIInstrumentor as OpenInferenceOpenAI
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.instrumentation.anthropic import AnthropicInstrumentor as OpenLLMetryAnthropic
from opentelemetry.instrumentation.openai import OpenAIInstrumentor as OpenLLMetryOpenAI
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

url, folder = sys.argv[1:]
MESSAGES = [{"role": "user", "content": "Where is my order?"}]
gpt = openai.OpenAI(base_url=url, api_key="stub", max_retries=0)
claude = anthropic.Anthropic(base_url=url, api_key="stub", max_retries=0)


def chat():
    gpt.chat.completions.create(model="gpt-5-mini", messages=MESSAGES)


def stream():
    options = {"stream": True, "stream_options": {"include_usage": True}}
    list(gpt.chat.completions.create(model="gpt-5-mini", messages=MESSAGES, **options))


def responses():
    gpt.responses.create(model="gpt-5-mini", input=MESSAGES)


def messages():
    claude.messages.create(model="claude-haiku-4-5", max_tokens=500, messages=MESSAGES)


def fallback():
    try:
        gpt.chat.completions.create(model="overloaded", messages=MESSAGES)
    except openai.APIStatusError:
        messages()


def record(family, *instrumentors):
    memory, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(memory))
    for instrumentor in instrumentors:
        instrumentor.instrument(tracer_provider=provider)
    for task in (chat, stream, responses, messages, fallback):
        labels = {"app.scenario": task.__name__, "app.version": family}
        with provider.get_tracer("app").start_as_current_span("request", attributes=labels):
            task()
    for instrumentor in reversed(instrumentors):
        instrumentor.uninstrument()
    Path(folder, f"{family}.pb").write_bytes(encode_spans(memory.get_finished_spans()).SerializeToString())


record("openinference", OpenInferenceOpenAI(), OpenInferenceAnthropic())
record("openllmetry", OpenLLMetryOpenAI(), OpenLLMetryAnthropic())

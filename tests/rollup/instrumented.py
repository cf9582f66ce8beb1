"""Applications under real instrumentors: `python instrumented.py STUB_URL FOLDER SETUP...`.

It writes one OTLP protobuf file for each set-up. Spans go to memory and nowhere else.
"""

import asyncio
import multiprocessing
import os
import sys
from pathlib import Path

import agent_framework
import agents
import anthropic
import langfuse
import langsmith
import openai
import pydantic_ai
from agent_framework.observability import enable_instrumentation
from agent_framework.openai import OpenAIChatCompletionClient
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_core.tracers import LangChainTracer
from langchain_openai import ChatOpenAI
from langfuse.langchain import CallbackHandler
from openinference.instrumentation import anthropic as openinference_anthropic
from openinference.instrumentation import langchain as openinference_langchain
from openinference.instrumentation import openai as openinference_openai
from openinference.instrumentation import openai_agents as openinference_agents
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.instrumentation import anthropic as openllmetry_anthropic
from opentelemetry.instrumentation import langchain as openllmetry_langchain
from opentelemetry.instrumentation import openai as openllmetry_openai
from opentelemetry.instrumentation import openai_agents as opentelemetry_agents
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel

URL, FOLDER, *SETUPS = sys.argv[1:]
GPT, CLAUDE, QUESTION = "gpt-5-mini", "claude-haiku-4-5", "Where is my order?"
MESSAGES = [{"role": "user", "content": QUESTION}]
for service in ("OPENAI", "ANTHROPIC", "LANGFUSE"):
    os.environ[f"{service}_BASE_URL"], os.environ[f"{service}_API_KEY"] = URL, "stub"
callbacks, flushes = [], []


def find_order() -> str:
    """Looks the order up."""
    return "packed"


def clients():
    gpt, claude = openai.OpenAI(max_retries=0), anthropic.Anthropic(max_retries=0)

    def chat(model=GPT, **options):
        return gpt.chat.completions.create(model=model, messages=MESSAGES, **options)

    def messages():
        claude.messages.create(model=CLAUDE, max_tokens=500, messages=MESSAGES)

    def fallback():
        try:
            chat("overloaded")
        except openai.APIStatusError:
            messages()

    return {
        "chat": chat,
        "flex": lambda: chat(service_tier="flex"),
        "stream": lambda: list(chat(stream=True, stream_options={"include_usage": True})),
        "responses": lambda: gpt.responses.create(model=GPT, input=MESSAGES),
        "claude": messages,
        "fallback": fallback,
    }


def openai_client():
    return {name: task for name, task in clients().items() if name not in ("claude", "fallback")}


def langchain():
    def run(model, *tools):
        config = {"callbacks": callbacks, "metadata": {"user_id": "u1"}, "configurable": {"thread_id": "s1"}}
        create_agent(model, tools).invoke({"messages": MESSAGES}, config)

    return {
        "tool": lambda: run(ChatOpenAI(model=GPT), find_order),
        "flex": lambda: run(ChatOpenAI(model=GPT, service_tier="flex")),
        "claude": lambda: run(ChatAnthropic(model=CLAUDE, max_tokens=500)),
    }


def pydantic():
    def run(model, *tools, **settings):
        pydantic_ai.Agent(model, tools=tools, model_settings=settings).run_sync(
            QUESTION, conversation_id="s1"
        )

    pydantic_ai.Agent.instrument_all()
    return {
        "tool": lambda: run(OpenAIChatModel(GPT), find_order),
        "flex": lambda: run(OpenAIChatModel(GPT), openai_service_tier="flex"),
        "claude": lambda: run(AnthropicModel(CLAUDE), max_tokens=500),
    }


def microsoft():
    enable_instrumentation(enable_sensitive_data=True)
    agent = agent_framework.Agent(OpenAIChatCompletionClient(model=GPT), tools=[find_order])
    return {"tool": lambda: asyncio.run(agent.run(QUESTION))}


def openai_agents():
    agent = agents.Agent("support", model=GPT, tools=[agents.function_tool(find_order)])
    return {"tool": lambda: asyncio.run(agents.Runner.run(agent, QUESTION))}


def with_langfuse():
    langfuse.Langfuse(public_key="stub", secret_key="stub", span_exporter=InMemorySpanExporter())
    callbacks.append(CallbackHandler())


def with_langfuse_openai():
    with_langfuse()
    import langfuse.openai  # noqa: F401 - importing it patches the client


def with_langsmith():
    client = langsmith.Client(URL, api_key="stub", info={}, tracing_mode="otel")
    callbacks.append(LangChainTracer(client=client))
    flushes.append(client.flush)


INSTRUMENTORS = {
    "openinference": lambda: (
        openinference_openai.OpenAIInstrumentor().instrument(),
        openinference_anthropic.AnthropicInstrumentor().instrument(),
    ),
    "openllmetry": lambda: (
        openllmetry_openai.OpenAIInstrumentor().instrument(),
        openllmetry_anthropic.AnthropicInstrumentor().instrument(),
    ),
    "openinference_langchain": lambda: openinference_langchain.LangChainInstrumentor().instrument(),
    "openllmetry_langchain": lambda: openllmetry_langchain.LangchainInstrumentor().instrument(),
    "openinference_agents": lambda: openinference_agents.OpenAIAgentsInstrumentor().instrument(),
    "opentelemetry_agents": lambda: opentelemetry_agents.OpenAIAgentsInstrumentor().instrument(),
    "langfuse": with_langfuse,
    "langfuse_openai": with_langfuse_openai,
    "langsmith": with_langsmith,
}


def record(setup):
    application, *instrumentors = setup.split("+")
    memory, provider = InMemorySpanExporter(), TracerProvider(resource=Resource({"service.version": setup}))
    provider.add_span_processor(SimpleSpanProcessor(memory))
    trace.set_tracer_provider(provider)
    agents.set_trace_processors([])  # its own one uploads
    for name in instrumentors:
        INSTRUMENTORS[name]()
    for name, task in globals()[application]().items():
        with provider.get_tracer("app").start_as_current_span(name):
            task()
            for flush in flushes:
                flush()
    Path(FOLDER, f"{setup}.pb").write_bytes(encode_spans(memory.get_finished_spans()).SerializeToString())


# Instrumentors patch libraries for good, so each set-up has a fork. Forks share what is loaded here.
for client in (
    openai.OpenAI().chat.completions,
    openai.OpenAI().responses,
    anthropic.Anthropic().beta.messages,
):
    assert client.create
with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
    pool.map(record, SETUPS, chunksize=1)

"""Seeded span tables for the benchmarks, generated inside chDB."""

from collections.abc import Callable
from dataclasses import dataclass

from tests.layouts import LANGFUSE_DDL, OTEL_MAP_DDL

FIRST_DAY = 1780272000  # 2026-06-01
# A merge in the background would be timed with the step, and would change the parts of a kept day.
NO_MERGES = " SETTINGS max_bytes_to_merge_at_max_space_in_pool = 0"
WORDS = [
    "the",
    "order",
    "refund",
    "account",
    "invoice",
    "please",
    "check",
    "status",
    "shipping",
    "address",
    "policy",
    "customer",
    "support",
    "agent",
    "summary",
    "contract",
    "clause",
    "payment",
    "total",
    "amount",
    "document",
    "extract",
    "field",
    "value",
    "answer",
    "question",
    "context",
]


@dataclass(frozen=True)
class Shape:
    """A trace is a root and `steps` times: retrieval, two billed calls over SDK spans, a tool, a queue."""

    name: str
    traces: int
    steps: int = 1
    scenarios: int = 8
    prompt_words: int = 60
    mixed_dialects: bool = False
    layout: str = "otel"
    billed: bool = True
    """Else it has only what stock instrumentation writes, and every cost is an estimate."""
    days: int = 7

    @property
    def spans(self) -> int:
        return self.traces * (1 + 7 * self.steps)


def day_rows(shape: Shape, day: int, first: int, count: int) -> str:
    """A SELECT of the spans of `count` traces that start on `day`."""
    per_trace = 1 + 7 * shape.steps
    sdk_keys = [
        "['gen_ai.operation.name', 'gen_ai.request.model', 'gen_ai.usage.input_tokens',"
        " 'gen_ai.usage.output_tokens', 'gen_ai.response.id', 'gen_ai.input.messages']",
        "['openinference.span.kind', 'llm.model_name', 'llm.token_count.prompt',"
        " 'llm.token_count.completion', 'session.id', 'input.value']",
        "['llm.request.type', 'gen_ai.response.model', 'gen_ai.usage.prompt_tokens',"
        " 'gen_ai.usage.completion_tokens', 'gen_ai.response.id', 'gen_ai.prompt.0.content']",
        "['ai.operationId', 'ai.model.id', 'ai.usage.promptTokens', 'ai.usage.completionTokens',"
        " 'ai.response.id', 'ai.prompt.messages']",
    ]
    return f"""
    WITH {first} + intDiv(number, {per_trace}) AS trace, number % {per_trace} AS position,
        if(position = 0, 0, (position - 1) % 7 + 1) AS part,
            trace % {4 if shape.mixed_dialects else 1} + 1 AS dialect,
        (x -> (cityHash64(trace, x) % 1000003 + 1) / 1000004) AS uniform,
        toUInt32(pow(uniform('scenario'), 2) * {shape.scenarios}) AS scenario,
        toUInt64((400 + 300 * (scenario % 8)) * 1e6 * (0.5 + uniform('body')) * pow(uniform('tail'),
            -0.45)) AS latency,
        if(part IN (3, 5), position - 1, position) AS call,
        toUInt32(200 + 900 * pow(uniform(call), -0.5)) AS tokens_in,
            toUInt32(20 + 400 * uniform(-call)) AS tokens_out,
        (n -> lower(hex(reinterpretAsFixedString(cityHash64(trace, 'span', toUInt64(n)))))) AS span_id,
        arrayStringConcat(arrayMap(n -> {WORDS}[cityHash64(trace, position, n) % {len(WORDS)} + 1],
            range(if(part IN (0, 3, 5), {shape.prompt_words}, 0))), ' ') AS prompt
    SELECT fromUnixTimestamp64Nano(toInt64({FIRST_DAY + day * 86400} * 1000000000
            + toUInt64(uniform('start') * 86400e9) + intDiv(latency * call, {per_trace + 1}))) AS Timestamp,
        lower(hex(sipHash128(trace))) AS TraceId, span_id(position) AS SpanId,
        multiIf(part = 0, '', part IN (3, 5), span_id(position - 1), span_id(0)) AS ParentSpanId,
        ['POST /answer', 'retrieve', 'llm.call', 'chat', 'llm.call', 'chat', 'tool',
            'queue.wait'][part + 1] AS SpanName,
        multiIf(part = 0, 'Server', part IN (3, 5), 'Client', 'Internal') AS SpanKind,
            'assistant' AS ServiceName,
        map('service.name', 'assistant', 'service.version', if({day} < 4, '1.4.0', '1.5.0'),
            'deployment.environment.name', 'production') AS ResourceAttributes,
        multiIf(
            part = 0, map('app.scenario', concat('scenario_', toString(scenario)),
                'app.outcome', if(uniform('outcome') < 0.03, 'terminal_error', 'success'),
                'app.request_id', concat('req-', toString(trace)), 'input.value', prompt,
                'output.value', left(prompt, 120)),
            part = 1, map('gen_ai.operation.name', 'retrieval'),
            part IN (2, 4) AND NOT {shape.billed}, map(),
            part IN (2, 4), map('billing.call_id', concat('call_', span_id(position)), 'cost.currency', 'USD',
                'cost.amount', toString(toDecimal64(tokens_in * 3 + tokens_out * 15, 6) / 1000000),
                'usage.input_tokens', toString(tokens_in), 'usage.output_tokens', toString(tokens_out)),
            part IN (3, 5), mapFromArrays([{", ".join(sdk_keys)}][dialect],
                [['chat', 'LLM', 'chat', 'ai.generateText.doGenerate'][dialect], if(part = 3,
                    'gpt-4o-mini', 'gpt-4o'),
                 toString(tokens_in), toString(tokens_out), concat('resp_', span_id(position)), prompt]),
            part = 6, map('gen_ai.operation.name', 'execute_tool', 'gen_ai.tool.name', 'lookup'),
            map('app.span.kind', 'queue')) AS SpanAttributes,
        if(part = 0, latency, intDiv(latency, {per_trace + 1})) AS Duration,
        if(part = 0 AND uniform('outcome') < 0.03, 'Error', 'Unset') AS StatusCode
    FROM numbers({count * per_trace})"""


def insert_day(run: Callable[[str], object], shape: Shape, day: int, table: str = "otel_traces") -> None:
    columns = (
        "Timestamp, TraceId, SpanId, ParentSpanId, SpanName, SpanKind, ServiceName, ResourceAttributes, "
        "SpanAttributes, Duration, StatusCode"
    )
    per_day = shape.traces // shape.days
    batch = max(1, min(1_200_000 // (1 + 7 * shape.steps), 12_000_000 // (shape.prompt_words * shape.steps)))
    settings = f"session_timezone = 'UTC', max_block_size = {max(64, 600_000 // shape.prompt_words)}"
    run(OTEL_MAP_DDL.format(table=f"IF NOT EXISTS {table}") + NO_MERGES)
    for done in range(0, per_day, batch):
        rows = day_rows(shape, day, day * per_day + done, min(batch, per_day - done))
        run(f"INSERT INTO {table} ({columns}) {rows} SETTINGS {settings}, insert_distributed_sync = 1")


def copy_to_langfuse(run: Callable[[str], object]) -> None:
    """Move the spans into Langfuse v4's table."""
    run(LANGFUSE_DDL["events_full"].format(table="events_full"))
    run("""
        INSERT INTO events_full (project_id, trace_id, span_id, parent_span_id, name, type, level, start_time,
            end_time, event_ts, version, input, metadata_names, metadata_values, usage_details, cost_details)
        WITH SpanAttributes AS given, mapFilter((key, _) -> match(key, '^(app|billing)[.]'),
        given) AS metadata,
            given['billing.call_id'] != '' AS billed
        SELECT 'project', TraceId, SpanId, ParentSpanId, SpanName, if(billed, 'GENERATION',
        'SPAN'), 'DEFAULT',
            Timestamp, Timestamp + toIntervalNanosecond(Duration), Timestamp,
            ResourceAttributes['service.version'], given['input.value'] || given['gen_ai.input.messages'],
            mapKeys(metadata), mapValues(metadata),
            mapFilter((_, count) -> billed, map('input', toUInt64OrZero(given['usage.input_tokens']),
                'output', toUInt64OrZero(given['usage.output_tokens']))),
            mapFilter((_, amount) -> billed, map('total', toDecimal64OrZero(given['cost.amount'], 12)))
        FROM otel_traces""")
    run("DROP TABLE otel_traces SYNC")
    run("OPTIMIZE TABLE events_full FINAL")


def build(run: Callable[[str], object], shape: Shape) -> None:
    for day in range(shape.days):
        insert_day(run, shape, day)
    if shape.layout == "langfuse":
        copy_to_langfuse(run)

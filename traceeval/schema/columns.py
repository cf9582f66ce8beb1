"""The columns of a snapshot, where one row is one trace and NULL means not known."""

MONEY = "decimal(38, 12)"
COST_STATES = ("unknown", "estimated", "billed", "cached", "local")  # a trace takes the first that a call has

ROOTS = {
    "trace_id": "!string",
    "started_at": "!timestamp('UTC', 6)",
    "root_name": "string",
    "service": "string",
    "environment": "string",
    "app_version": "string",
    "request_id": "string",
    "scenario": "string",
    "secondary_scenarios": "array<!string>",
    "route_class": "string",
    "models": "array<!string>",
    "completed": "!boolean",
    "outcome": "string",
    "error_type": "string",
    "quality_signal": "string",
    "retry_count": "int64",
    "used_fallback": "boolean",
    "failed_tool_calls": "int64",
    "end_to_end_latency_ms": "int64",
    "model_latency_ms": "int64",
    "retrieval_latency_ms": "int64",
    "tool_latency_ms": "int64",
    "queue_wait_ms": "int64",
    "max_model_call_ms": "int64",
    "span_count": "int64",
    "model_calls": "int64",
    "input_tokens": "int64",
    "cached_input_tokens": "int64",
    "output_tokens": "int64",
    "reasoning_tokens": "int64",
    "billed_cost_usd": MONEY,
    "estimated_cost_usd": MONEY,
    "total_cost_usd": MONEY,
    "cost_state": "!string",
    "eval_eligible": "boolean",
    "synthetic_traffic": "boolean",
    "deleted_user_data": "boolean",
    "root_input_available": "boolean",
    "sample_weight": "float64",
}

# One counted call. `state` is a cost state, or "covered" when another span's amount already includes it.
CALL = {
    "span_id": "!string",
    "cost_span_id": "!string",  # the span whose amount was counted, when it is not `span_id`
    "model": "!string",
    "state": "!string",
    "cost_usd": MONEY,
    "billed": "!boolean",
    "input_tokens": "int64",
    "cached_input_tokens": "int64",
    "output_tokens": "int64",
    "reasoning_tokens": "int64",
    "duration_ms": "int64",
    "failed": "!boolean",
    "retry": "!boolean",
}

# What the roll-up noticed about a trace's instrumentation, as bits of `faults`.
FAULTS = (
    "no_root",
    "several_roots",
    "repeated_spans",
    "spans_out_of_reach",
    "impossible_duration",
    "parent_cycle",
    "no_billing_id",
    "unexplained_zero",
    "invalid_cost",
    "no_exchange_rate",
    "root_total_disagrees",
    "sampled_away",  # no fault of the instrumentation: a sampler left only the trace's summary
)

# Kept beside the roots for exports, breakdowns and `doctor`.
DETAILS = {
    "root_span_id": "string",
    "calls": f"array<!struct<{', '.join(f'{name}: {dtype}' for name, dtype in CALL.items())}>>",
    "retry_latency_ms": "int64",
    "retry_cost_usd": MONEY,
    "pricing_versions": "array<!string>",
    "faults": "!uint16",
}

ALL_COLUMNS = ROOTS | DETAILS


def fault_bit(name: str) -> int:
    return 1 << FAULTS.index(name)


def snapshot_columns(labels: list[str]) -> dict[str, str]:
    return ROOTS | dict.fromkeys(labels, "string") | DETAILS

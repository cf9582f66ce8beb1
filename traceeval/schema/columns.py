"""The columns of a snapshot's three tables. NULL means not known."""

from collections.abc import Iterable

# Raise it with any change to the rules that can change a trace's row. Manifests record it.
COUNTING_REVISION = 2
MONEY = "decimal(38, 12)"
COST_STATES = ("unknown", "estimated", "billed", "cached", "local")  # a trace takes the first that a call has
LATENCY = "end_to_end_latency_ms"
COST = "cost_usd"
KINDS = ("model", "embedding", "retrieval", "tool", "queue", "workflow")

# One row per trace. Contracts test these columns, and a summary table may give them.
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
    "user_id": "string",
    "session_id": "string",
    "prompt_version": "string",
    "time_to_first_token_ms": "int64",
}
# Like a team's labels, these come from any span.
LABELS = ("user_id", "session_id", "prompt_version")
# A team's label of the same name takes the place of one of these.
REPLACEABLE = (*LABELS, "time_to_first_token_ms")

# One row per distinct span.
SPANS = (
    "trace_id", "span_id", "parent_span_id", "name", "service", "kind", "tool",
    "started_at", "duration_ms", "failed", "depth",
)  # fmt: skip

# One row per counted call. `state` is a cost state, or "covered" when another span's amount includes it.
CALLS = (
    "trace_id", "span_id", "started_at", "provider", "model", "state", "cost_usd", "billed",
    "input_tokens", "cached_input_tokens", "cache_write_tokens", "output_tokens", "reasoning_tokens",
    "duration_ms", "time_to_first_token_ms", "failed", "retry", "is_model_call",
)  # fmt: skip

# What the roll-up noticed about a trace's instrumentation. Each is a column of the kept roots.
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
)

# Every kept row names its trace by a number, which joins quickly, and by its start, which places it in time.
_OF_TRACE = {"trace_key": "!uint64", "trace_start_ns": "!int64"}

# Kept beside the roots' public columns.
DETAILS = _OF_TRACE | {
    "root_span_id": "string",
    "retry_latency_ms": "int64",
    "retry_cost_usd": MONEY,
    "retry_billed_usd": MONEY,
    "calls_billed_usd": MONEY,
    "calls_estimated_usd": MONEY,
    "stray_billed_usd": MONEY,  # of the calls that lie out of reach
    "stray_estimated_usd": MONEY,
    "scenario_is_name": "!boolean",
    "pricing_versions": "array<!string>",
    "sampled_away": "!boolean",  # a sampler left only the trace's summary
    # What the spans say themselves. With the calls, it gives the roots again under other prices.
    "only_root_kept": "!boolean",
    "states_total": "!boolean",
    "stated_amount": MONEY,
    "stated_cost_state": "string",
    "stated_retries": "int64",
    "stated_fallback": "boolean",
    **dict.fromkeys(FAULTS, "!boolean"),
}

# In these two, text that is not known is "". A trace's id is with its root alone, as it is a third of a span.
KEPT_SPANS = _OF_TRACE | {
    **dict.fromkeys(("span_id", "parent_span_id", "name", "service", "kind", "tool"), "!string"),
    "start_ns": "!int64",
    "duration_ns": "!int64",
    "failed": "!boolean",
    "depth": "!int64",
    "call_like": "!boolean",
}
TOKENS = ("input_tokens", "cached_input_tokens", "cache_write_tokens", "output_tokens", "reasoning_tokens")
# What else changes a call's price. The steps have a count's column only if some span states it.
RARE_COUNTS = (
    "input_audio_tokens",
    "cache_audio_read_tokens",
    "input_image_tokens",
    "cache_write_1h_tokens",
    "output_audio_tokens",
    "output_image_tokens",
    "web_searches",
)
PRICE_TERMS = ("service_tier", "processing", "speed")
KEPT_CALLS = _OF_TRACE | {
    "span_key": "!uint64",
    **dict.fromkeys(("span_id", "provider", "model", "pricing_version", "state"), "!string"),
    "cost_span_id": "!string",  # the span whose amount was counted, when it is not `span_id`
    "cost_fault": "!string",  # one of FAULTS, where it left the cost unknown
    "cost_usd": MONEY,
    "price_terms": "!string",
    **dict.fromkeys((*TOKENS, *RARE_COUNTS), "int64"),
    "first_token_ns": "int64",
    "start_ns": "!int64",
    "duration_ns": "int64",  # NULL when the span's time is not a model's
    "retries": "!int64",
    **dict.fromkeys(("billed", "failed", "retry", "fallback", "is_model_call", "has_billing_id"), "!boolean"),
    "needs_price": "!boolean",
    "may_answer": "!boolean",
    # Money, but no counted call: a parent's cost less its descendants', and a call out of reach.
    "is_rest": "!boolean",
    "out_of_reach": "!boolean",
}

# Of every trace that a batch saw, its own or not: the starts of its first and last span.
EXTENTS = _OF_TRACE | {"trace_id": "!string", "first_ns": "!int64", "last_ns": "!int64"}


def root_columns(labels: Iterable[str]) -> dict[str, str]:
    """The public ones. `cost_usd` is the sum of the known parts."""
    return ROOTS | dict.fromkeys(labels, "string") | {"cost_usd": MONEY}


def label_column(name: str) -> str:
    """Until a snapshot shows it, so that it cannot be taken for a column of some step."""
    return f"label_{name}"


def kept_roots(labels: Iterable[str]) -> dict[str, str]:
    return root_columns(map(label_column, labels)) | DETAILS

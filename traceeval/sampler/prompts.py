"""The collector's processors for prompts that are sent as log records.

The collector cannot tail-sample logs. So each such record is turned into a span under the one that it
belongs to, and is kept or dropped with its trace. `sources/log_events.py` reads it back.
"""

from typing import Any

from traceeval.sampler.scrubbing import IS_GEN_AI, transform
from traceeval.sampler.writing import comment
from traceeval.schema.spans import LOG_KEY
from traceeval.sources import log_events
from traceeval.tail_policy.ottl import quote

HAS_SPAN = f'{IS_GEN_AI} and IsMatch(log.span_id.string, "[^0]") and IsMatch(log.trace_id.string, "[^0]")'


def dropping(name: str, condition: str) -> dict[str, Any]:
    return {f"filter/traceeval_{name}": {"log_conditions": [{"context": "log", "conditions": [condition]}]}}


def as_spans() -> dict[str, Any]:
    """Makes each record's body an OTLP JSON request, which the `otlp_json` connector passes on as traces."""
    time, name, attributes = (f'log.cache["{key}"]' for key in ("time", "name", "attributes"))
    texts = {
        LOG_KEY: "log.event_name",
        log_events.BODY_KEY: "log.body",
        log_events.ATTRIBUTES_KEY: attributes,
    }
    identity = f'Concat([log.span_id.string, {time}, {", ".join(texts.values())}], " ")'
    span = (
        f'{{"traceId": log.trace_id.string, "parentSpanId": log.span_id.string, "name": {name}, "kind": 1, '
        f'"spanId": Substring(SHA256({identity}), 0, 16), "startTimeUnixNano": {time}, '
        f'"endTimeUnixNano": {time}, "attributes": {_pairs(texts)}}}'
    )
    service = _pairs({"service.name": 'Coalesce([resource.attributes["service.name"], ""])'})
    request = f'{{"resource": {{"attributes": {service}}}, "scopeSpans": [{{"spans": [{span}]}}]}}'
    statements = [
        f'set(log.event_name, log.attributes["{log_events.NAME_KEY}"]) where log.event_name == ""',
        "set(log.time_unix_nano, log.observed_time_unix_nano) where log.time_unix_nano == 0",
        f"set({time}, String(log.time_unix_nano))",
        f"set({attributes}, String(log.attributes))",
        f'set({name}, "{log_events.SPAN_NAME}")',
        *(
            f'set({name}, "{log_events.INPUT_SPAN_NAME}") where log.event_name == "{event}" and {_holds(key)}'
            for event, key in log_events.INPUT_KEYS.items()
        ),
        f'set(log.body, {{"resourceSpans": [{request}]}})',
    ]
    return {
        **comment("Logs cannot be tail-sampled, so a record with a prompt goes on as a span of its trace."),
        "transform/traceeval_as_spans": transform(log=statements),
    }


def _pairs(texts: dict[str, str]) -> str:
    pairs = (f'{{"key": "{key}", "value": {{"stringValue": {text}}}}}' for key, text in texts.items())
    return f"[{', '.join(pairs)}]"


def _holds(key: str) -> str:
    """Whether the key has a value, in the body or the attributes. With capture off, events lack it."""
    filled = rf'"{key}":\s*(?:\[[^\]]|\{{[^}}]|"[^"\[{{]|"[\[{{][^\]}}])'
    both = 'Concat([log.body, log.cache["attributes"]], "")'
    plain = ' or IsMatch(log.body, "^[^{]")' if key == "content" else ""
    elided = quote(r'(?:^|")(?:<|\\u003c)elided(?:>|\\u003e)(?:"|$)')  # Go's JSON escapes < and >
    return f"(IsMatch({both}, {quote(filled)}){plain}) and not IsMatch(log.body, {elided})"

"""The collector's processors that keep content out of summaries and mask it before the sampler buffers it.

The collector has only regular expressions, so this is a coarse first net. Exports get the full masking.
"""

from typing import Any

from traceeval.common.documents import plain_decimal
from traceeval.sampler import storage
from traceeval.sampler.writing import comment
from traceeval.schema.mapping import Mapping
from traceeval.schema.scenarios import QUERY_STRING, REWRITES
from traceeval.schema.spans import PERCENT_KEY, SUMMARY_KEY
from traceeval.tail_policy.config import DRAWING
from traceeval.tail_policy.contract import NAME_KEY, TailPolicy
from traceeval.tail_policy.ottl import quote
from traceeval.tail_policy.rules import CONTROL, is_root, keys_read, plain_keys, policies

# Any GenAI event but a score may hold a prompt or an answer.
_EVENT = 'Concat([log.event_name, log.attributes["event.name"]], " ")'
IS_GEN_AI = f'IsMatch({_EVENT}, "^ ?gen_ai[.]") and not IsMatch({_EVENT}, "^ ?gen_ai[.]evaluation[.]")'

_SECRET_KEYS = (
    r"(?i)(?:^|[._-])(?:authorization|cookie|password|passwd|secret|api[._-]?key|access[._-]token)$"
)
# In JSON text a line begins after `\n`, which is no word boundary. The whole escape is masked with the value.
_ESCAPE = r"\\+(?:[nrt]|u[0-9a-f]{4})"
_START = rf"(?:\b|{_ESCAPE})"
_VALUES = (
    r"\\*[\pL\pN._%+-]+(?:@|%40)[\pL\pN.-]+\.\pL{2,}",
    _START + r"(?:(?:sk|pk|rk|ghp|gho|xox[abp])[-_][\w-]{16,}|AKIA[A-Z0-9]{16}\b|eyJ[\w-]+\.[\w-]+\.[\w-]*)",
    _START + r"(?i)bearer [\w.~+/=-]{12,}",
    _START + r"[A-Z]{2}\d\d(?: ?[A-Z0-9]{4}){3,7}(?: ?[A-Z0-9]{1,3})?\b",
    _START + r"[2-6]\d{3}(?:(?: \d{4}){3}|(?:-\d{4}){3})\b",
    r"\+\d(?:[ ()-]{0,2}\d){8,14}\b",
    _START + r"8(?: ?\(\d{3}\) ?\d{3}[ -]?|[ -]\d{3}[ -]\d{3}[ -])\d\d[ -]?\d\d\b",
)
# A run of digits needs a look at what is before it, lest the decimals of 0.4123456789012345 pass for a card.
_DIGITS = rf"(^|[^\w.-]|{_ESCAPE})" + r"(?:[2-6]\d{14,15}|\d{12}|[78]\d{10})\b"


def _among(keys: list[str]) -> str:
    return f"[{', '.join(map(quote, keys))}]"


def transform(**statements: list[str]) -> dict[str, Any]:
    # A failed statement must lose the batch rather than let content through.
    settings: dict[str, Any] = {"error_mode": "propagate"}
    for context, lines in statements.items():
        signal = "log_statements" if context == "log" else "trace_statements"
        settings.setdefault(signal, []).append({"context": context, "statements": lines})
    return settings


def without_ids(target: str) -> list[str]:
    groups = {r"\1{id}\2": "${1}{id}${2}"}
    return [
        f"replace_pattern({target}, {quote(pattern)}, {quote(groups.get(replacement, replacement))})"
        for pattern, replacement in REWRITES
    ]


def _reads_exact_names(contract: TailPolicy) -> bool:
    return "$name" in contract.attributes.scenario + contract.attributes.route_class


def masking(contract: TailPolicy) -> dict[str, Any]:
    attributes = contract.attributes
    untouched = plain_keys([*keys_read(attributes), *attributes.ids])

    def mask(target: str) -> list[str]:
        return [
            f'replace_pattern({target}, {quote("|".join(f"(?:{value})" for value in _VALUES))}, "****")',
            f'replace_pattern({target}, {quote(_DIGITS)}, "${{1}}****")',
        ]

    def mask_digits(values: str) -> str:
        return f'replace_all_patterns({values}, "value", {quote(_DIGITS)}, "${{1}}****")'

    def mask_attributes(owner: str) -> list[str]:
        return [
            f'set({owner}.cache["untouched"], {owner}.attributes)',
            f'keep_keys({owner}.cache["untouched"], {_among(untouched)})',
            mask_digits(f"{owner}.attributes"),
            f'merge_maps({owner}.attributes, {owner}.cache["untouched"], "upsert")',
        ]

    return {
        **comment(
            "Masks e-mail addresses, credentials, IBANs, cards and phone numbers before anything is "
            "buffered. Names and street addresses pass. Ids and the keys that policies read are left as "
            "they are."
        ),
        "redaction": {
            "allow_all_keys": True,
            "redact_all_types": True,
            "summary": "silent",
            "blocked_key_patterns": [_SECRET_KEYS],
            "blocked_values": list(_VALUES),
            "ignored_keys": untouched,
        },
        **comment("What `redaction` does not reach: bare runs of digits, status messages and span names."),
        "transform/traceeval_mask": transform(
            span=[
                *mask_attributes("span"),
                *mask("span.status.message"),
                *(() if _reads_exact_names(contract) else mask("span.name")),
            ],
            spanevent=[mask_digits("spanevent.attributes")],
            log=[
                # As text, so that the patterns reach all that is nested.
                f'set(log.body, "") where log.body == nil and {IS_GEN_AI}',
                f"set(log.body, String(log.body)) where {IS_GEN_AI}",
                f"stringify_all(log.attributes) where {IS_GEN_AI}",
                *mask_attributes("log"),
                *(f"{statement} where IsString(log.body)" for statement in mask("log.body")),
                f"{mask_digits('log.body')} where IsMap(log.body)",
            ],
        ),
    }


def naming(contract: TailPolicy) -> dict[str, Any]:
    if NAME_KEY not in keys_read(contract.attributes):
        return {}
    name = f"span.attributes[{quote(NAME_KEY)}]"
    return {
        **comment("A root's name with {id} for its ids is its scenario, unless it states one."),
        "transform/traceeval_name": _only_where(
            [is_root(contract.attributes)], [f"set({name}, span.name)", *without_ids(name)]
        ),
    }


def _only_where(conditions: list[str], statements: list[str]) -> dict[str, Any]:
    group = {"context": "span", "conditions": conditions, "statements": statements}
    return {"error_mode": "silent", "trace_statements": [group]}


def stripping(contract: TailPolicy) -> dict[str, Any]:
    attributes = contract.attributes
    built_in = (key for key in Mapping().value_keys() if not key.startswith("$"))
    own = [*keys_read(attributes), *attributes.ids, *attributes.summary]
    kept = sorted(plain_keys(["service.name", PERCENT_KEY, *built_in, *own]))
    cut_query = f'replace_pattern(span.name, {quote(QUERY_STRING)}, "")'
    return {
        **comment("Leaves ids, names, times, status codes and the keys that figures need."),
        storage.STRIP: transform(
            resource=[f"keep_keys(resource.attributes, {_among(kept)})"],
            scope=["keep_keys(scope.attributes, [])"],
            span=[
                f"keep_keys(span.attributes, {_among(kept)})",
                'set(span.status.message, "")',
                "set(span.links, nil)",
                *(() if _reads_exact_names(contract) else [cut_query]),
            ],
        ),
        "filter/traceeval_no_events": {"trace_conditions": ["spanevent.name != nil"]},
    }


def weighing(contract: TailPolicy) -> dict[str, Any]:
    if contract.summaries != "control":
        return {}
    percent = f"span.attributes[{quote(PERCENT_KEY)}]"
    mandatory = [rule for policy in policies(contract)[:-1] for rule in policy["ottl_condition"]["span"]]
    settings = _only_where(mandatory or ["false"], [f"set({percent}, 100)"])
    by_chance = f"set({percent}, {plain_decimal(contract.control_percentage)})"
    settings["trace_statements"].insert(0, {"context": "span", "statements": [by_chance]})
    return {
        **comment("The chance that a span's trace is kept. traceeval weights a trace by its highest."),
        storage.WEIGHT: settings,
    }


def summarising(contract: TailPolicy, traces: int) -> dict[str, Any]:
    """Nothing, if no summary is needed. `traces` is how many the sampler has room for."""
    chosen: dict[str, Any] = {}
    if contract.summaries == "roots":
        others = {"context": "span", "conditions": [f"not {is_root(contract.attributes)}"]}
        chosen = {storage.ONLY_ROOTS: {"trace_conditions": [others]}}
    if contract.summaries == "control":
        if not contract.budget_bytes_per_day:
            return {}
        share = {"sampling_percentage": contract.control_percentage}
        drawn = {"name": CONTROL, "type": "probabilistic", "probabilistic": share}
        chosen = {
            **comment(
                "Draws the same control group, but with no budget. A trace that the budget cuts still "
                "leaves a summary, so weights stay right. The trace id decides, so it need not wait."
            ),
            DRAWING: {"decision_wait": "1s", "num_traces": traces, "policies": [drawn]},
            **weighing(contract),
        }
    mark = f"set(span.attributes[{quote(SUMMARY_KEY)}], {quote(contract.summaries)})"
    return chosen | stripping(contract) | {storage.SUMMARY: transform(span=[mark])}

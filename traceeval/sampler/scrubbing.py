"""The collector's processors that keep content out of summaries and mask it before the sampler buffers it.

The collector has only regular expressions, so this is a coarse first net. Exports get the full masking.
"""

from typing import Any

from traceeval.sampler.contract import SamplerContract
from traceeval.sampler.writing import comment
from traceeval.schema.mapping import Mapping
from traceeval.schema.spans import SUMMARY_KEY
from traceeval.tail_policy.ottl import quote
from traceeval.tail_policy.rules import is_root, keys_read, plain_keys

_SECRET_KEYS = (
    r"(?i)(?:^|[._-])(?:authorization|cookie|password|passwd|secret|api[._-]?key|access[._-]token)$"
)
_VALUES = (
    # Leading backslashes go too: in JSON, the `n` of `\n` would be masked and leave a broken escape.
    r"\\*[\pL\pN._%+-]+@[\pL\pN.-]+\.\pL{2,}",
    r"\b(?:sk|pk|rk|ghp|gho|xox[abp])[-_][\w-]{16,}|\bAKIA[A-Z0-9]{16}\b|\beyJ[\w-]+\.[\w-]+\.[\w-]*",
    r"(?i)\bbearer [\w.~+/=-]{12,}",
    r"\b[A-Z]{2}\d\d(?: ?[A-Z0-9]{4}){3,7}(?: ?[A-Z0-9]{1,3})?\b",
    r"\b[2-6]\d{3}(?: \d{4}){3}\b|\b[2-6]\d{3}(?:-\d{4}){3}\b",
    r"\+\d(?:[ ()-]{0,2}\d){8,14}\b|\b8 ?\(\d{3}\) ?\d{3}[ -]?\d\d[ -]?\d\d\b",
    r"\b8[ -]\d{3}[ -]\d{3}[ -]\d\d[ -]?\d\d\b",
)
# A run of digits needs a look at what is before it, lest the decimals of 0.4123456789012345 pass for a card.
_DIGITS = r"(^|[^\w.-]|\\n)(?:[2-6]\d{14,15}|\d{12}|[78]\d{10})\b"


def _among(keys: list[str]) -> str:
    return f"[{', '.join(map(quote, keys))}]"


def _transform(**statements: list[str]) -> dict[str, Any]:
    # A failed statement must lose the batch rather than let content through.
    groups = [{"context": context, "statements": lines} for context, lines in statements.items()]
    return {"error_mode": "propagate", "trace_statements": groups}


def masking(contract: SamplerContract) -> dict[str, Any]:
    attributes = contract.attributes
    untouched = plain_keys([*keys_read(attributes), *attributes.ids])
    mask_names = "$name" not in attributes.scenario + attributes.route_class

    def mask(target: str) -> list[str]:
        return [
            f'replace_pattern({target}, {quote("|".join(f"(?:{value})" for value in _VALUES))}, "****")',
            f'replace_pattern({target}, {quote(_DIGITS)}, "${{1}}****")',
        ]

    def mask_digits(owner: str) -> str:
        return f'replace_all_patterns({owner}.attributes, "value", {quote(_DIGITS)}, "${{1}}****")'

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
        "transform/traceeval_mask": _transform(
            span=[
                'set(span.cache["untouched"], span.attributes)',
                f'keep_keys(span.cache["untouched"], {_among(untouched)})',
                mask_digits("span"),
                'merge_maps(span.attributes, span.cache["untouched"], "upsert")',
                *mask("span.status.message"),
                *(mask("span.name") if mask_names else ()),
            ],
            spanevent=[mask_digits("spanevent")],
        ),
    }


def stripping(contract: SamplerContract) -> dict[str, Any]:
    attributes = contract.attributes
    built_in = (key for key in Mapping().value_keys() if not key.startswith("$"))
    kept = sorted(
        plain_keys(["service.name", *built_in, *keys_read(attributes), *attributes.ids, *attributes.summary])
    )
    return {
        **comment("Leaves ids, names, times, status codes and the keys that figures need."),
        "transform/traceeval_strip": _transform(
            resource=[f"keep_keys(resource.attributes, {_among(kept)})"],
            scope=["keep_keys(scope.attributes, [])"],
            span=[
                f"keep_keys(span.attributes, {_among(kept)})",
                'set(span.status.message, "")',
                "set(span.links, nil)",
            ],
        ),
        "filter/traceeval_no_events": {"trace_conditions": ["spanevent.name != nil"]},
    }


def summarising(contract: SamplerContract) -> dict[str, Any]:
    only_roots = {
        "filter/traceeval_roots": {
            "trace_conditions": [{"context": "span", "conditions": [f"not {is_root(contract.attributes)}"]}]
        }
    }
    return {
        **(only_roots if contract.summaries == "roots" else {}),
        "transform/traceeval_summary": _transform(
            span=[f"set(span.attributes[{quote(SUMMARY_KEY)}], {quote(contract.summaries)})"]
        ),
    }

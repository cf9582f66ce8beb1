"""The `tail_sampling` policies as the collector reads them, and the ones it would refuse or misread."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from traceeval.common.documents import Document, validate
from traceeval.errors import TraceevalError
from traceeval.tail_policy import ottl


def _whole(value: Any) -> Any:
    if isinstance(value, Decimal | float) and value % 1:
        raise ValueError(
            f"{value} is fractional, but the field is an integer and the collector cuts it to {int(value)}. "
            "Use a whole number; to compare a fractional attribute such as a cost, use an `ottl_condition`"
        )
    return value


Whole = Annotated[int, BeforeValidator(_whole), Field(gt=-(2**63), lt=2**63)]


class Plain(Document):
    """A type that has no settings."""


class StatusCode(Document):
    status_codes: tuple[Literal["OK", "ERROR", "UNSET"], ...] = Field(min_length=1)


class Attribute(Document):
    key: str
    invert_match: bool = False


class BooleanAttribute(Attribute):
    value: bool = False


class NumericAttribute(Attribute):
    min_value: Whole = 0
    max_value: Whole = 0

    @model_validator(mode="after")
    def _has_a_bound(self) -> Self:
        if not (self.min_value or self.max_value):
            raise ValueError(
                "a bound of 0 means no bound, and with neither bound the collector crashes at its first "
                "decision. Set `min_value` or `max_value`, or use an `ottl_condition`"
            )
        return self


class StringAttribute(Attribute):
    values: tuple[str, ...] = ()
    enabled_regex_matching: bool = False
    cache_max_size: Whole = 0

    @model_validator(mode="after")
    def _patterns_compile(self) -> Self:
        for pattern in self.values if self.enabled_regex_matching else ():
            ottl.check_regex(pattern)
        return self


class Latency(Document):
    threshold_ms: Whole = 0
    upper_threshold_ms: Whole = 0


class Probabilistic(Document):
    sampling_percentage: float = Field(default=0, allow_inf_nan=False)
    hash_salt: str = ""


class SpanCount(Document):
    min_spans: Whole = 0
    max_spans: Whole = 0


class TraceState(Document):
    key: str
    values: tuple[str, ...] = ()


class RateLimiting(Document):
    spans_per_second: Whole = 0
    burst_capacity: Whole = 0


class BytesLimiting(Document):
    bytes_per_second: Whole = 0
    burst_capacity: Whole = 0


class OttlCondition(Document):
    error_mode: Annotated[
        Literal["ignore", "silent", "propagate"], BeforeValidator(lambda m: str(m).lower())
    ] = "silent"
    span: tuple[Annotated[str, AfterValidator(ottl.parse)], ...] = ()
    spanevent: tuple[Annotated[str, AfterValidator(lambda text: ottl.parse(text, "spanevent"))], ...] = ()

    @property
    def conditions(self) -> tuple[Any, ...]:
        """Parsed, as validation left them."""
        return self.span + self.spanevent

    @model_validator(mode="after")
    def _can_be_replayed(self) -> Self:
        if not self.conditions:
            raise ValueError("it has no `span` or `spanevent` condition; add one")
        if self.error_mode == "propagate" and any(map(ottl.can_fail, self.conditions)):
            raise ValueError(
                "under `error_mode: propagate` a failed conversion or sum makes the decision depend on "
                "the order of spans, so replay cannot evaluate it. Use `error_mode: ignore`"
            )
        return self


class And(Document):
    and_sub_policy: tuple[dict[str, Any], ...] = ()


class Drop(Document):
    drop_sub_policy: tuple[dict[str, Any], ...] = ()


class Not(Document):
    not_sub_policy: dict[str, Any]


class Allocation(Document):
    policy: str
    percent: Whole = 0


class Composite(Document):
    max_total_spans_per_second: Whole = 0
    policy_order: tuple[str, ...] = ()
    composite_sub_policy: tuple[dict[str, Any], ...] = ()
    rate_allocation: tuple[Allocation, ...] = ()


LIMITERS = ("rate_limiting", "bytes_limiting")
_LEAVES: dict[str, type[Document]] = {
    "always_sample": Plain,
    "status_code": StatusCode,
    "boolean_attribute": BooleanAttribute,
    "numeric_attribute": NumericAttribute,
    "string_attribute": StringAttribute,
    "latency": Latency,
    "probabilistic": Probabilistic,
    "span_count": SpanCount,
    "trace_state": TraceState,
    "rate_limiting": RateLimiting,
    "bytes_limiting": BytesLimiting,
    "ottl_condition": OttlCondition,
}
_TYPES: dict[str, Any] = _LEAVES | {"and": And, "drop": Drop, "not": Not, "composite": Composite}
_NESTABLE = {"and": ("not",), "drop": ("not",), "not": (), "composite": ("and",)}


@dataclass(frozen=True, eq=False)
class Policy:
    name: str
    type: str
    rule: Any
    """The model above that belongs to the type."""
    children: tuple["Policy", ...] = ()

    def walk(self) -> Iterator["Policy"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def attributes(self) -> set[ottl.Field]:
        """What this policy and its children read. The path `any` is a span or its resource."""
        found = set()
        for policy in self.walk():
            if isinstance(policy.rule, Attribute):
                found.add(ottl.Field("any", policy.rule.key))
            if isinstance(policy.rule, OttlCondition):
                nodes = (node for condition in policy.rule.conditions for node in ottl.walk(condition))
                found |= {node for node in nodes if isinstance(node, ottl.Field) and node.key is not None}
        return found


def read_policy(data: Mapping[str, Any], origin: str, parent: str | None = None) -> Policy:
    name, kind = str(data.get("name") or ""), str(data.get("type"))
    if not name and parent is None:
        raise TraceevalError(f"{origin}: a policy has no `name`, so the collector would not start. Name it.")
    origin = f"{origin}, policy `{name or kind}`"
    if kind not in _TYPES:
        raise TraceevalError(
            f"{origin}: replay cannot evaluate the type `{kind}`. It knows {', '.join(_TYPES)}."
        )
    if parent and kind not in (*_LEAVES, *_NESTABLE[parent]):
        raise TraceevalError(f"{origin}: the collector takes no `{kind}` inside `{parent}`. Move it out.")
    for key in data.keys() - {"name", "type", kind}:
        if data[key] is not None and (data.get(kind) is None or not isinstance(data[key], dict)):
            raise TraceevalError(
                f"{origin}: the collector does not read `{key}` here. The settings belong under `{kind}:`."
            )
    rule: Any = validate(_TYPES[kind], data.get(kind) or {}, f"{origin}, {kind}")
    nested = getattr(rule, f"{kind}_sub_policy", ())
    children = [nested] if isinstance(nested, dict) else nested
    return Policy(name, kind, rule, tuple(read_policy(child, origin, kind) for child in children))

"""The one flat SELECT that a source answers: a row per delivered span, with its fields and no content."""

import operator
import re
from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import takewhile

import ibis
import ibis.expr.types as ir

from traceeval.clickhouse import functions as ch
from traceeval.schema.columns import KINDS, LABELS, PRICE_TERMS, RARE_COUNTS, label_column
from traceeval.schema.mapping import BLANKS, Key, Mapping, builtin, conditions, terms
from traceeval.schema.spans import KeysInUse
from traceeval.schema.values import lowered, parse_amount, parse_flag

# Read from the span, and then from its resource.
ROOT_FIELDS = (
    "secondary_scenarios", "route_class", "environment", "app_version", "request_id",
    "outcome", "workflow_outcome", "finish_reason", "error_type", "quality_signal",
    "trace_cost", "retry_count", "queue_wait_ms", "sample_rate",
)  # fmt: skip
CALL_FIELDS = (
    "model", "provider", "attempt", "cost", "currency", "cost_state", "pricing_version",
    "input_tokens", "output_tokens", "total_tokens", "cache_read_tokens", "cache_write_tokens",
    "reasoning_tokens", *RARE_COUNTS, *PRICE_TERMS, "first_token_ms", "first_token_s", "first_token_at",
)  # fmt: skip
# Of several claims the one listed here wins, and so does a word that is neither yes nor no.
FLAGS = {"eval_eligible": False, "synthetic_traffic": True, "deleted_user_data": True, "fallback": True}
_SUMMABLE = r"^\d{1,12}(\.\d+)?([eE]-\d+)?$"  # not negative, and too small for a sum to overflow
_PSEUDO_KEYS = {"$name": "name", "$service": "service", "$scope": "scope"}


def deliveries(spans: ir.Table, in_use: KeysInUse, mapping: Mapping, **more: ir.Value) -> ir.Table:
    """`spans` is the common span table. A field that none of the keys in use gives is left out."""
    read = FieldReader(spans, in_use, mapping)
    optional = {
        **{name: read.first(mapping.fields[name], resource=True) for name in (*ROOT_FIELDS, *LABELS)},
        "scenario": read.first(
            takewhile(lambda spec: spec != "$name", mapping.fields["scenario"]), resource=True
        ),
        **{label_column(name): read.first(specs, resource=True) for name, specs in mapping.labels.items()},
        **{name: read.field(name) for name in (*CALL_FIELDS, "summary")},
        "own_retry_count": read.field("retry_count"),
        "tool": read.first([*mapping.fields["tool_name"], *mapping.fields["tool_label"]]),
        "tool_failed": read.field("tool_failed"),
        "billing_key": _id_key(read.field("billing_id")),
        "response_key": _id_key(read.field("response_id")),
        **{name: read.flag(name, stronger) for name, stronger in FLAGS.items()},
        "cache_hit": read.flag("cache_hit", True, otherwise=False),
        "cached_beside_input": read.cached_beside_input(),
    }
    return spans.select(
        "trace_id",
        "span_id",
        "parent_id",
        "name",
        "service",
        "start_ns",
        "duration_ns",
        "trace_state",
        failed=spans.status == "error",
        kind=read.kind(),
        role=read.role(),
        scope_key=ch.hash64(spans.scope),
        is_entry_point=read.is_entry_point(),
        has_input=read.has_input(),
        **{name: value for name, value in optional.items() if value is not None},
        **more,
    )


def label_columns(rows: ir.Table) -> list[str]:
    return [name for name in rows.columns if name in LABELS or name.startswith(label_column(""))]


def column_types(rows: ir.Table) -> dict[str, str]:
    """Of the deliveries, in which only a flag can be NULL."""
    flags = (*FLAGS, "cache_hit")
    return {name: str(dtype.copy(nullable=name in flags)) for name, dtype in rows.schema().items()}


def _id_key(text: ir.StringValue | None) -> ir.IntegerValue | None:
    """A number that stands for an id; 0 for none."""
    return None if text is None else ch.filled(text).ifelse(ch.hash64(text), 0)


class FieldReader:
    """Reads mapped fields, whatever dialect each span speaks. None is a field that no span has."""

    def __init__(self, spans: ir.Table, in_use: KeysInUse, mapping: Mapping) -> None:
        self.spans = spans
        self.in_use = in_use
        self.mapping = mapping

    def field(self, name: str) -> ir.StringValue | None:
        if name not in ("model", "provider"):
            return self.first(self.mapping.fields[name])
        # A `model_label` is also on spans around and inside a call, so `kind` does not go by it.
        specs = self.mapping.fields[name] + (self.mapping.fields["model_label"] if name == "model" else [])
        texts = _present(self.first([spec]) for spec in specs)
        named = (text.nullif("").nullif("unknown").nullif("Unknown") for text in texts)
        return ibis.coalesce(*named, "") if texts else None

    def first(self, specs: Iterable[str], *, resource: bool = False) -> ir.StringValue | None:
        """The first key with a value, on the span and then, if asked, on its resource."""
        specs = list(specs)
        places = (False, True) if resource else (False,)
        texts = _present(self._if_met(spec, place) for place in places for spec in specs)
        if len(texts) < 2:
            return texts[0] if texts else None
        # Each text is written once, which keeps the query within a server's default length.
        return ibis.coalesce(*(text.nullif("") for text in texts), "")

    def flag(self, name: str, stronger: bool, otherwise: bool | None = None) -> ir.BooleanValue | None:
        texts = _present(self.first([spec], resource=True) for spec in self.mapping.fields[name])
        if not texts:
            return None
        claims = [parse_flag(text, stronger if otherwise is None else otherwise) for text in texts]
        if len(claims) == 1:
            return claims[0]
        return ch.any_of(claim == stronger for claim in claims).ifelse(stronger, ibis.coalesce(*claims))

    def kind(self) -> ir.StringValue:
        """One of columns.KINDS, or empty."""
        claims = self._claims(self.mapping.kinds, KINDS)
        for name, kind in (("tool_name", "tool"), ("tool_failed", "tool"), ("model", "model")):
            if (text := self.first(self.mapping.fields[name])) is not None:
                claims.append(ch.filled(text).ifelse(KINDS.index(kind) + 1, None))
        return ch.element(ch.constants(KINDS, "string"), ibis.coalesce(*claims, 0))

    def role(self) -> ir.StringValue:
        """One of the `roles` in dialects.yml, or empty."""
        roles = builtin()["roles"]
        return ch.element(ch.constants(roles, "string"), ibis.coalesce(*self._claims(roles, list(roles)), 0))

    def _claims(self, words: dict[str, list[str]], names: Sequence[str]) -> list[ir.IntegerValue]:
        """For each `kind` key, the place of the name that its value means. Numbers are quicker than texts."""
        places = {word: names.index(name) + 1 for name, own in words.items() for word in own}
        texts = _present(self.first([spec]) for spec in self.mapping.fields["kind"])
        return [ch.lookup(ch.lower_ascii(text), places, 0).nullif(0) for text in texts]

    def is_entry_point(self) -> ir.BooleanValue:
        """Whether the span may stand for its trace when its parent was not collected."""
        spans = self.spans
        scenario = self.first(spec for spec in self.mapping.fields["scenario"] if not spec.startswith("$"))
        tests = [
            ch.is_in(spans.span_kind, ["server", "consumer"]),
            ch.is_in(spans["name"], self.mapping.root_names),
            *_present(map(self._matches, builtin()["whole_runs"])),
        ]
        return ch.any_of(tests if scenario is None else [*tests, ch.filled(scenario)])

    def has_input(self) -> ir.BooleanValue:
        keys = (Key(probe, event=key.event) for key in self.mapping.keys("input") for probe in key.probes())
        return ch.any_of(~is_blank(text) for text in _present(map(self._read, keys)))

    def cached_beside_input(self) -> ir.BooleanValue | None:
        """Whether the span is from an instrumentation whose input count leaves cached tokens out."""
        if self.field("cache_read_tokens") is None and self.field("cache_write_tokens") is None:
            return None
        return ch.any_of(_present(map(self._matches, builtin()["cached_beside_input"])))

    def _matches(self, patterns: dict[str, str]) -> ir.BooleanValue | None:
        """Whether each key's value matches its pattern; None if the keys in use rule that out."""
        tests = []
        for key, pattern in patterns.items():
            wanted, pattern = not pattern.startswith("!"), pattern.removeprefix("!")
            if (text := self.first([key], resource=True)) is not None:
                tests.append(lowered(text).re_search(pattern) == wanted)
            elif bool(re.search(pattern, "")) != wanted:
                return None
        return ch.all_of(tests)

    def _if_met(self, spec: str, resource: bool) -> ir.StringValue | None:
        text, wanted = self._sum(terms(spec), resource), conditions(spec)
        if text is None or not wanted:
            return text
        return None if (is_met := self._matches(wanted)) is None else is_met.ifelse(text, "")

    def _sum(self, keys: list[Key], resource: bool) -> ir.StringValue | None:
        texts = _present(self._read(key, resource) for key in keys)
        if len(texts) < 2:
            return texts[0] if texts else None
        amount = reduce(operator.add, (parse_amount(ch.filled(text).ifelse(text, "0")) for text in texts))
        return ch.any_of(map(ch.filled, texts)).ifelse(ch.to_text(amount).fill_null("NaN"), "")

    def _read(self, key: Key, resource: bool = False) -> ir.StringValue | None:
        spans = self.spans
        if key.name.startswith("$="):
            return None if resource else ibis.literal(key.name.removeprefix("$="))
        if key.name in _PSEUDO_KEYS:
            return None if resource else spans[_PSEUDO_KEYS[key.name]]
        if key.event is None and key.name in (self.in_use.resource if resource else self.in_use.span):
            value = ch.element(spans.resource if resource else spans.attributes, key.name)
        elif key.name == "$time" and not resource and key.event in self.in_use.event:
            times = ch.array_map(lambda time: ch.to_text(ch.to_nanoseconds(time)), spans.event_times)
            value = ch.array_first(lambda _, event: event == key.event, times, spans.event_names)
        elif key.event is not None and not resource and key.name in self.in_use.event:
            value = ch.array_first(
                lambda text, event: ch.filled(text) & (True if key.event == "*" else event == key.event),
                ch.array_map(lambda attributes: ch.element(attributes, key.name), spans.event_attributes),
                spans.event_names,
            )
        else:
            return None
        if key.path is None:
            return value
        if key.name in builtin()["python_documents"]:
            value = value.replace("'", '"')
        # Seeking a member's name is far quicker than parsing a document that lacks it.
        if named := [member for member in key.path.split(".") if member and "*" not in member]:
            value = value.contains(f'"{named[-1]}"').ifelse(value, "")
        return _from_json(value, key.path)


def is_blank(text: ir.StringValue) -> ir.BooleanValue:
    """Its first bytes tell, so a long prompt is not hashed."""
    return ch.is_in(ch.bytes_at(text, 1, max(map(len, BLANKS)) + 1), sorted(BLANKS))


def _present(values: Iterable[ir.Value | None]) -> list[ir.Value]:
    return [value for value in values if value is not None]


def _from_json(document: ir.StringValue, path: str) -> ir.StringValue:
    if summing := re.fullmatch(r"(?:([^*]+)\.)?\*(.*)\*(?:!(.+))?", path):
        inner = ch.json_at(document, *summing[1].split(".")) if summing[1] else document
        return _sum_of_members(ch.json_members(inner), summing[2], summing[3])
    if path:
        return ch.json_as(ch.json_at(document, *path.split(".")), "!string")
    return ibis.cases(
        (document.startswith('"'), ch.json_text(document)), (document == "null", ""), else_=document
    )


def _sum_of_members(members: ir.MapValue, wanted: str, unwanted: str | None) -> ir.StringValue:
    def counts(name: ir.StringValue, text: ir.StringValue) -> ir.BooleanValue:
        tests = [name.contains(wanted), text.re_search(_SUMMABLE)]
        return ch.all_of([*tests, ~name.contains(unwanted)] if unwanted else tests)

    texts = ch.map_values(ch.map_filter(counts, members))
    total = ch.array_sum(ch.array_map(lambda text: ch.not_null(ch.parse_decimal(text, 20)), texts))
    return (ch.size(texts) > 0).ifelse(ch.to_text(total), "")

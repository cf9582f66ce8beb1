"""Labels that no span has, and attributes that would make good ones. No value is ever shown."""

import difflib
import re
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import ibis
import ibis.expr.types as ir

from traceeval.clickhouse import functions as ch
from traceeval.clickhouse.embedded import local
from traceeval.clickhouse.limits import within_limits
from traceeval.clickhouse.steps import Steps
from traceeval.display.hiding import team_masker
from traceeval.doctor.findings import ALL_SCENARIOS, Finding, Scenarios
from traceeval.masking.keys import key_words, labeller
from traceeval.masking.users import id_kind
from traceeval.schema.columns import kept_roots
from traceeval.schema.mapping import Mapping, terms
from traceeval.schema.settings import RESERVED_NAMES
from traceeval.schema.spans import ATTRIBUTES, KeysInUse
from traceeval.snapshots.data import SnapshotData
from traceeval.sources.base import Delivered, SpanLayout
from traceeval.sources.batches import Batch, Scan
from traceeval.sources.files.layout import FileLayout

SAMPLED_TRACES = 500
MAX_KEYS = 500
MAX_OFFERS = 8
MAX_VALUES = 50
MIN_SHARE = 0.2
# OpenInference writes an app's own metadata as one JSON object.
METADATA = "metadata"

# Where frameworks pass an app's own attributes on.
_PASSED_ON = re.compile(
    r"(?:app|metadata|baggage|ai\.telemetry\.metadata|traceloop\.association\.properties"
    r"|(?:langfuse\.\w+|langsmith|opik)\.metadata)[.#]"
)
_OF_LIBRARIES = re.compile(
    r"(?:agent_name|ai|asgi|aws|client|code|container|crew\w*|db|embedding|event|exception|gcp|gen_ai|graph|host"
    r"|http|input|k8s|langfuse|langsmith|litellm|llm|logfire|messaging|mlflow|net|network|openai|openinference"
    r"|opik|os|otel|output|peer|process|pydantic_ai|reranker|retrieval|rpc|server|service|session|span|telemetry"
    r"|thread|tool|traceeval|traceloop|url|user_agent)(?:\.|$)|ls_|lc_|langgraph_|checkpoint_"
)
_CONTENT_OR_MEASURE = re.compile(
    r"\b(?:prompts?|question|query|answer|messages?|text|content|body|comment|title|description|summary|input"
    r"|output|response|result|args|arguments|tokens|count|ms|seconds|duration|latency|cost|usd|model name)$"
)
_ABOUT_A_PERSON = re.compile(r"\b(?:end ?user|user|customer|patient|employee|member|visitor|person)\b")
# These need no second value to be worth having, and may have many.
_USUAL = re.compile(
    r"\b(?:tenant|org|organi[sz]ation|workspace|team|project|plan|tier|segment|region|country|locale|language"
    r"|channel|platform|feature|experiment|variant|cohort|flag)(?: (?:id|name|code|type))?$"
)
_SHORT = r"^[\pL\pN_.:/+-]{1,40}( [\pL\pN_.:/+-]{1,20}){0,2}$"
_label_of = labeller()


class Attribute(NamedTuple):
    """As the sampled traces have it."""

    key: str
    share: float
    distinct: int
    values: list[str]
    """Some of them; none unless it could be a label."""


class Offer(NamedTuple):
    name: str
    attribute: Attribute

    @property
    def line(self) -> str:
        key, share, distinct, _ = self.attribute
        # Values that are not read, such as Langfuse's unmapped ones, all look like one.
        values = f", {distinct:,} values" if distinct > 1 else ""
        return f'  {self.name}: "{key}"  # on {share:.0%} of traces{values}'


def missing_labels(snapshot: SnapshotData, scenarios: Scenarios, present: Collection[str]) -> list[Finding]:
    """Also a key under `attributes` that looks misspelt. Any other may just be rare, as a flag is."""
    rows, settings = snapshot.rows, snapshot.source.settings
    known = {name: rows[name].count() for name in settings.labels}
    counts = snapshot.engine.rows(rows.aggregate(**known))[0] if known else {}
    unmapped = sorted(set(present) - _mapped(settings.mapping()))

    def detail(setting: str, specs: list[str], close: list[str]) -> list[str]:
        return [
            f"{setting}: no span has {' or '.join(specs)}" + "".join(f"; did you mean {c}?" for c in close)
        ]

    found = []
    for name, specs in settings.labels.items():
        if not counts[name]:
            close = _closest([*specs, name], sorted(present), 0.75)
            found.append(("missing_label", detail(f"labels.{name}", specs, close)))
    for name, specs in settings.attributes.items():
        keys = [key for spec in specs for key in terms(spec)]
        is_absent = not any(key.event or key.name[0] == "$" or key.name in present for key in keys)
        if is_absent and (close := _closest(specs, unmapped, 0.9)):
            found.append(("misspelt_attribute", detail(f"attributes.{name}", specs, close)))
    return [Finding(finding, ALL_SCENARIOS, *scenarios.total, [], details) for finding, details in found]


def _closest(wanted: list[str], keys: list[str], alike: float) -> list[str]:
    """By the whole key, or else without the prefix under which a framework passes it on."""
    for spelling in (str.lower, _own_words):
        spelt = {spelling(key): key for key in keys if key not in wanted[:1]}
        for each in wanted:
            if close := difflib.get_close_matches(spelling(each), spelt, 1, alike):
                return [spelt[close[0]]]
    return []


def _own_words(key: str) -> str:
    prefix = _PASSED_ON.match(key)
    return key_words(key[prefix.end() :] if prefix else key)


def _mapped(mapping: Mapping) -> set[str]:
    specs = [spec for specs in (*mapping.fields.values(), *mapping.labels.values()) for spec in specs]
    keys = [key for spec in specs for key in terms(spec)]
    return {f"{key.name}#{key.path}" if key.path else key.name for key in keys}


def _may_be_label(key: str) -> bool:
    """By its name alone."""
    prefix, words = _PASSED_ON.match(key), _own_words(key)
    if not re.fullmatch(r"[\w.-]{1,80}(#[\w-]{1,40})?", key, re.ASCII) or re.search(r"\.\d+(\.|$)", key):
        return False
    if _OF_LIBRARIES.match(key[prefix.end() :] if prefix else key) or _CONTENT_OR_MEASURE.search(words):
        return False
    if id_kind(words, "") or _ABOUT_A_PERSON.search(words):
        return bool(_USUAL.search(words))
    return _label_of(key) is None or words == "tenant"


def own_attributes(snapshot: SnapshotData, layout: SpanLayout, keys: KeysInUse) -> list[Attribute]:
    """The app's unmapped attributes on the latest traces. The source counts their values itself."""
    names = sorted(filter(_may_be_label, (keys.span | keys.resource) - _mapped(layout.mapping)))[:MAX_KEYS]
    roots = snapshot.rows.filter(~snapshot.rows.sampled_away).select("trace_id", "trace_start_ns")
    latest = snapshot.engine.rows(
        roots.order_by(roots.trace_start_ns.desc(), roots.trace_id).limit(SAMPLED_TRACES)
    )
    if not (names and latest):
        return []
    scan = Scan(latest[-1]["trace_start_ns"], latest[0]["trace_start_ns"] + 1).widened(layout.reach_ns)
    steps = Steps(local())

    def count(batch: Batch) -> list[Attribute]:
        with steps.batch(**batch.parameters):
            spans = layout.spans(steps, keys.within([*names, *layout.wanted_keys]), batch.trace_ids)
            if isinstance(layout, FileLayout):
                spans = _with_values_from_files(steps, spans, layout.content(batch), names)
            rows = steps.rows(_counted_values, spans, tuple(names))
        traces = len(batch.trace_ids or ())
        return [Attribute(row["key"], row["traces"] / traces, row["kinds"], row["some"]) for row in rows]

    # Where the account's limits split the sample, its first piece is sample enough.
    sample = Batch(Scan(), scan, tuple(row["trace_id"] for row in latest))
    return next(within_limits(count, [sample], Batch.halves))


def _with_values_from_files(
    steps: Steps, staged: ir.Table, traces: Iterable[Delivered], names: list[str]
) -> ir.Table:
    """The staged copy of trace files has no values for unmapped keys, so the spans' are read again."""
    wanted = set(names)
    rows = [
        {"trace_id": trace.trace_id, "attributes": own}
        for trace in traces
        for span in trace.spans
        if (own := {key: text for key, text in span.attributes.items() if key in wanted})
    ]
    read = steps.upload("attributes", rows, {"trace_id": "!string", "attributes": ATTRIBUTES})
    return steps.run(_with_resources, read, staged)


def _with_resources(read: ir.Table, staged: ir.Table) -> ir.Table:
    rows = ibis.union(
        *(
            table.select(
                trace_id=ch.cast(table.trace_id, "string"), attributes=ch.cast(table[name], ATTRIBUTES)
            )
            for table, name in ((read, "attributes"), (staged, "resource"))
        )
    )
    return rows.mutate(resource=ch.empty(ATTRIBUTES))


def _counted_values(spans: ir.Table, names: tuple[str, ...]) -> ir.Table:
    own = ch.map_filter(
        lambda key, text: ch.is_in(key, names) & ch.filled(text),
        ch.map_concat(spans.attributes, spans.resource),
    )
    spans = spans.select("trace_id", own=own)
    members = ch.json_members(ch.element(spans.own, METADATA))
    entries = ch.array_zip(
        key=ch.map_keys(spans.own).concat(
            ch.array_map(lambda name: ibis.literal(f"{METADATA}#").concat(name), ch.map_keys(members))
        ),
        text=ch.map_values(spans.own).concat(ch.map_values(members)),
    )
    rows = spans.select("trace_id", entry=entries.unnest())
    rows = rows.select(
        "trace_id",
        key=ch.valid_utf8(rows.entry["key"]),
        text=ch.valid_utf8(ch.bytes_at(rows.entry["text"], 1, 200)),
    )
    rows = rows.filter(ch.filled(rows.text), rows.key != METADATA).distinct()
    found = rows.group_by("key").aggregate(
        pairs=rows.count(),
        traces=rows.trace_id.nunique(),
        kinds=rows.text.nunique(),
        is_short=rows.text.re_search(_SHORT).all(),
        texts=rows.text.collect(distinct=True),
    )
    # A label is a short text that traces share, and a trace has one.
    fits = found.is_short & (found.kinds * 2 <= found.traces) & (found.pairs <= found.traces * 1.1)
    some = ch.array_filter(lambda _: fits, found.texts.sort()[:MAX_VALUES])
    return (
        found.select("key", "traces", "kinds", some=some).order_by(ibis.desc("traces"), "key").limit(MAX_KEYS)
    )


def offers(attributes: list[Attribute], snapshot: SnapshotData) -> list[Offer]:
    """The best first."""
    mapped = _mapped(snapshot.source.settings.mapping())
    taken = {*kept_roots([]), *RESERVED_NAMES, *snapshot.labels}
    found = []
    for attribute in sorted(_suitable(attributes), key=lambda one: (one.distinct == 1, -one.share, one.key)):
        name = _own_words(attribute.key).replace(" ", "_")
        if attribute.key not in mapped and name not in taken and name[:1].isalpha():
            taken.add(name)
            found.append(Offer(name, attribute))
    return found[:MAX_OFFERS]


def _suitable(attributes: list[Attribute]) -> Iterator[Attribute]:
    for attribute in attributes:
        key, share, distinct, values = attribute
        if not (values and share >= MIN_SHARE and _may_be_label(key)):
            continue
        if _USUAL.search(_own_words(key)) or 1 < distinct <= MAX_VALUES:
            scope = team_masker().scope()
            if all(scope.mask_cell(key, text) == text for text in (key, *values)):
                yield attribute

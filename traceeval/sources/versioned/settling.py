"""From a store's rows, in all their versions, to the common span table."""

import ibis
import ibis.expr.types as ir

from traceeval.clickhouse import functions as ch
from traceeval.clickhouse.relations import first_of_each, looked_up
from traceeval.clickhouse.steps import Steps
from traceeval.schema.mapping import Mapping
from traceeval.schema.spans import ATTRIBUTES
from traceeval.schema.values import first_filled, parse_flag
from traceeval.sources.fields import FLAGS
from traceeval.sources.versioned.rows import NEWEST

SCORE_KEY = "app.quality_signal"
_EXCLUDING_FLAGS = ("deleted_user_data", "synthetic_traffic", "eval_eligible")
_OBSERVATIONS = ("observation", "event")
_CARRIED = ("trace_key", "trace_id", "span_id", "name", "status", "status_message", "scope", "text_bytes")


def settled(steps: Steps, rows: ir.Table, mapping: Mapping, score: str | None) -> ir.Table:
    newest, _ = first_of_each(steps, steps.run(_with_keys, rows), "row_key", _newest_first)
    observations = steps.run(_live, newest, _OBSERVATIONS)
    traces = steps.run(_live, newest, ("trace",))
    signals = steps.run(_signals, steps.run(_live, newest, ("score",)), score)
    tops = steps.run(_tops, observations, steps.run(_without_parentless, observations), mapping)
    heads = steps.run(_heads, tops)
    roots = steps.run(
        _roots, steps.run(_root_rows, traces, tops, heads, observations), traces, signals, mapping, score
    )
    spans = steps.run(_spans, roots, observations, tops)
    steps.keep_only(spans)
    return spans


def _with_keys(rows: ir.Table) -> ir.Table:
    # An update may turn an event into another type.
    family = (rows.what == "event").ifelse("observation", rows.what)
    return rows.mutate(
        trace_key=ch.hash64(rows.trace_id), row_key=ch.hash64(rows.trace_id, family, rows.span_id)
    )


def _newest_first(rows: ir.Table) -> list[ir.Value]:
    return [rows[name].desc() for name in NEWEST]


def _live(rows: ir.Table, kinds: tuple[str, ...]) -> ir.Table:
    deleted_traces = rows.filter(rows.what == "trace", rows.deleted)
    return rows.filter(
        ch.is_in(rows.what, kinds), ~rows.deleted, ~rows.trace_key.isin(deleted_traces.trace_key)
    )


def _signals(scores: ir.Table, chosen: str | None) -> ir.Table:
    """The latest score of each name. One on the trace goes before one on an observation."""
    scores = scores.filter(scores.status != "", *([scores["name"] == chosen] if chosen else []))
    order = ch.struct(on_trace=scores.is_root, time=scores.start_ns, id=scores.span_id)
    latest = scores.group_by("trace_key", "name").aggregate(value=scores.status.argmax(order))
    text = latest.value if chosen else latest["name"].concat("=", latest.value)
    return latest.group_by("trace_key").aggregate(signal=text.collect().sort().join(", "))


def _without_parentless(observations: ir.Table) -> ir.Table:
    parentless = observations.filter(observations.parent_id == "")
    return observations.filter(~observations.trace_key.isin(parentless.trace_key))


def _tops(observations: ir.Table, others: ir.Table, mapping: Mapping) -> ir.Table:
    """Those with no parent; else those marked as roots; else the only orphan, if it has a scenario."""
    marked = others.filter(others.is_root)
    parent_key = ch.hash64(others.trace_id, "observation", others.parent_id)
    orphans = others.filter(~others.trace_key.isin(marked.trace_key), ~parent_key.isin(others.row_key))
    orphans = orphans.filter(orphans.count().over(group_by="trace_key") == 1)
    has_scenario = ch.array_has_any(
        ch.map_keys(orphans.attributes), [key.name for key in mapping.keys("scenario")]
    )
    standing_in = orphans.filter(has_scenario | ch.is_in(orphans["name"], mapping.root_names))
    return ibis.union(observations.filter(observations.parent_id == ""), marked, standing_in)


def _heads(tops: ir.Table) -> ir.Table:
    """What a trace's top observations say together."""
    first = ch.struct(start=tops.start_ns, id=tops.span_id)
    return tops.group_by("trace_key").aggregate(
        tops=tops.count(),
        first_top=ch.first_by(tops.row_key, first),
        top_service=ch.first_by(tops.service, first),
        top_name=ch.first_by(tops["name"], first),
        # An event is an instant, so events alone give no latency.
        ended=(tops.what != "event").any() & (tops.end_ns != 0).all(),
    )


def _root_rows(traces: ir.Table, tops: ir.Table, heads: ir.Table, observations: ir.Table) -> ir.Table:
    """Its one top observation, or else the trace itself. A trace with an end is work of its own, unless
    that observation has its name.
    """
    whole = looked_up(traces, heads, "trace_key")
    whole = whole.filter(
        (whole.tops.fill_null(0) != 1) | ((whole.end_ns != 0) & (whole.top_name != whole["name"]))
    )
    inside = observations.filter(observations.trace_key.isin(whole.trace_key))
    extents = inside.group_by("trace_key").aggregate(
        first_start=inside.start_ns.min(), last_end=inside.end_ns.max()
    )
    whole = looked_up(whole, extents, "trace_key")
    own = tops.filter(tops.row_key.isin(heads.first_top), ~tops.trace_key.isin(whole.trace_key))
    shared = (*_CARRIED, "what", "attributes", "resource")
    return whole.select(
        *shared,
        service=first_filled([whole.service, whole.top_service.fill_null("")]),
        start_ns=(whole.end_ns != 0).ifelse(whole.start_ns, whole.first_start.fill_null(whole.start_ns)),
        end_ns=(whole.end_ns != 0).ifelse(whole.end_ns, whole.ended.ifelse(whole.last_end, 0).fill_null(0)),
    ).union(own.select(*shared, "service", "start_ns", end_ns=(own.what == "event").ifelse(0, own.end_ns)))


def _roots(
    rows: ir.Table, traces: ir.Table, signals: ir.Table, mapping: Mapping, score: str | None
) -> ir.Table:
    """Each root with what its trace and its scores say."""
    said = traces.select(
        "trace_key", trace_service="service", trace_attributes="attributes", trace_resource="resource"
    )
    rows = looked_up(looked_up(rows, said, "trace_key"), signals, "trace_key")

    def excludes(key: ir.StringValue, text: ir.StringValue) -> ir.BooleanValue:
        return ch.any_of(
            ch.is_in(key, [each.name for each in mapping.keys(flag)])
            & (parse_flag(text, FLAGS[flag]) == FLAGS[flag]).fill_null(False)
            for flag in _EXCLUDING_FLAGS
        )

    # A trace that was marked later, as for a deleted user, stays so whatever its observation says.
    attributes = ch.map_concat(
        ch.map_filter(excludes, rows.trace_attributes), rows.attributes, rows.trace_attributes
    )
    signal = rows.signal.fill_null("")
    if score:  # also when it is empty, so that no other signal passes for that score
        attributes = ch.map_concat(ch.map_from(ibis.array([SCORE_KEY]), ibis.array([signal])), attributes)
    else:
        attributes = ch.map_concat(attributes, ch.make_map({SCORE_KEY: signal}))
    return rows.select(
        *_CARRIED,
        "what",
        "start_ns",
        "end_ns",
        service=first_filled([rows.service, rows.trace_service.fill_null("")]),
        attributes=ch.cast(attributes, ATTRIBUTES),
        resource=ch.map_concat(rows.resource, rows.trace_resource),
    )


def _spans(roots: ir.Table, observations: ir.Table, tops: ir.Table) -> ir.Table:
    chosen = roots.select("trace_key", root_id="span_id", root_is_trace=roots.what == "trace")
    others = looked_up(observations, chosen, "trace_key")
    others = others.filter(others.span_id != others.root_id.fill_null(""))
    above_tops = others.root_is_trace.ifelse(others.root_id, "").fill_null("")
    shared = (*_CARRIED, "start_ns", "end_ns", "service", "attributes", "resource")
    spans = roots.select(*shared, parent_id=ibis.literal("")).union(
        others.select(
            *shared, parent_id=others.row_key.isin(tops.row_key).ifelse(above_tops, others.parent_id)
        )
    )
    return spans.mutate(duration_ns=(spans.end_ns > 0).ifelse(spans.end_ns - spans.start_ns, -1))

"""Each trace's time, money or tokens, split among its steps."""

import ibis.expr.types as ir
import numpy as np
import pandas as pd
import re2

from traceeval.analyses.metrics import COST, KNOWN_PARTS, LATENCY
from traceeval.analyses.why.critical_path import Span, critical_path
from traceeval.analyses.why.sample import Sample
from traceeval.clickhouse import functions as ch
from traceeval.clickhouse.engine import engine_of
from traceeval.common.window import MILLISECOND_NS
from traceeval.schema.columns import TOKENS
from traceeval.schema.scenarios import REWRITES
from traceeval.schema.values import is_possible

# A step is a column and a value.
TOOL, MODEL, FAILED_CALL, NAME = "tool", "model", "failed_call", "name"
UNATTRIBUTED = (NAME, "(not attributed)")
METRICS = (LATENCY, COST, *TOKENS)
_COLUMNS = ["trace_key", "column", "value", "amount"]
_REWRITES = [(re2.compile(pattern), replacement) for pattern, replacement in REWRITES]


def amounts(sample: Sample, traces: pd.DataFrame) -> pd.DataFrame:
    """A row for each trace and step, with the trace's columns. A trace's `amount`s add up to its value."""
    traced = traces[traces.step_weight > 0]
    if sample.metric not in METRICS:
        found = pd.DataFrame(columns=_COLUMNS).astype({"trace_key": "uint64", "amount": float})
    else:
        found = _times(sample, traced) if sample.metric == LATENCY else _usage(sample)
        found = _with_rest(found, traced.set_index("trace_key").measured)
    found = found[found.amount != 0].groupby(_COLUMNS[:-1], as_index=False).amount.sum()
    known = traced[["trace_key", "trace_id", "group", "part", "step_weight"]]
    return found.merge(known.assign(row=known.index), on="trace_key")


def _with_rest(found: pd.DataFrame, totals: pd.Series) -> pd.DataFrame:
    """A total on the root may be more than its calls say. If it is less, they do not explain it."""
    rest = totals.sub(found.groupby("trace_key").amount.sum(), fill_value=0)
    rest = rest[rest.abs() > 1e-9 * totals.reindex(rest.index).abs()]
    found = found[~found.trace_key.isin(rest.index[rest < 0])]
    rest = rest.where(rest > 0, totals).rename("amount").reset_index()
    return pd.concat([found, rest.assign(column=UNATTRIBUTED[0], value=UNATTRIBUTED[1])])


def _calls(sample: Sample) -> ir.Table:
    calls = sample.population.snapshot.counted_calls
    calls = calls.filter(calls.trace_key.isin(sample.traced.trace_key))
    return calls.mutate(column=calls.failed.ifelse(FAILED_CALL, MODEL), value=ch.valid_utf8(calls.model))


def _usage(sample: Sample) -> pd.DataFrame:
    calls = _calls(sample)
    if sample.metric == COST:
        counted = [part == "billed" for part in KNOWN_PARTS if part in sample.population.cost_states]
        calls = calls.filter(calls.billed.isin(counted))
    calls = calls.mutate(amount=ch.to_float(calls[sample.metric]).fill_null(0))
    found = engine_of(calls).arrow(calls.select(_COLUMNS)).to_pandas()
    return found.assign(value=found.value.replace("", "(no model)"))


def _times(sample: Sample, traces: pd.DataFrame) -> pd.DataFrame:
    spans = _spans(sample)
    steps = spans.groupby(["column", "value"])
    columns = (spans.start_ns, spans.end_ns, steps.ngroup(), (spans.column != NAME) | spans.is_retrieval)
    nodes = list(map(Span, *(column.tolist() for column in columns)))
    places = spans[["trace_key", "span_id"]].assign(place=range(len(spans)))
    places = places.drop_duplicates(["trace_key", "span_id"])
    roots = traces[["trace_key", "measured"]].assign(span_id=traces.root_span_id).merge(places)
    parents = spans[["trace_key"]].assign(span_id=spans.parent_id).merge(places, how="left").place
    # A span whose parent was lost is taken for a child of the root.
    own_roots = spans.trace_key.map(roots.set_index("trace_key").place)
    parents = parents.where(spans.parent_id != "").fillna(own_roots)
    parents = parents[own_roots.notna() & (own_roots != spans.index)]
    for child, parent in zip(parents.index.tolist(), parents.astype(int).tolist(), strict=True):
        nodes[parent].children.append(nodes[child])

    lines = []
    for key, place, latency in zip(
        *(roots[name].tolist() for name in ("trace_key", "place", "measured")), strict=True
    ):
        root = nodes[place]
        root.end = root.start + int(latency) * MILLISECOND_NS  # a latency is in whole milliseconds
        lines += [(key, step, time) for step, time in critical_path(root)]
    found = np.array(lines, dtype=[("trace_key", "u8"), ("step", "i8"), ("time", "i8")])
    named = steps.size().index[found["step"]].to_frame(index=False)
    return named.assign(trace_key=found["trace_key"], amount=found["time"] / MILLISECOND_NS)


def _spans(sample: Sample) -> pd.DataFrame:
    """A span's step is its tool, or the model of its call, or else its name."""
    spans, calls = sample.population.snapshot.span_rows, _calls(sample)
    spans = spans.filter(spans.trace_key.isin(sample.traced.trace_key))
    is_tool = ch.filled(spans.tool)
    query = spans.select(
        "trace_key",
        "start_ns",
        end_ns=spans.start_ns + is_possible(spans.duration_ns).ifelse(spans.duration_ns, 0),
        span_id=ch.valid_utf8(spans.span_id),
        parent_id=ch.valid_utf8(spans.parent_span_id),
        is_retrieval=spans.kind == "retrieval",
        column=is_tool.ifelse(TOOL, NAME),
        value=ch.valid_utf8(is_tool.ifelse(spans.tool, spans["name"])),
    )
    # Only a call's own time is its model's, not that of a workflow that states a total.
    calls = calls.filter(ch.filled(calls.model), calls.duration_ns.notnull())
    calls = calls.select("trace_key", "column", "value", span_id=ch.valid_utf8(calls.span_id))
    found, models = (engine_of(spans).arrow(each).to_pandas() for each in (query, calls))
    found["value"] = found.value.map({name: _without_ids(name) for name in found.value.unique()})
    keys = ["trace_key", "span_id"]
    models = found[keys].merge(models.sort_values("value").drop_duplicates(keys), on=keys, how="left")
    return found.assign(column=models.column.fillna(found.column), value=models.value.fillna(found.value))


def _without_ids(name: str) -> str:
    """So that `GET /orders/42` and `GET /orders/43` are one step."""
    for pattern, replacement in _REWRITES:
        name = pattern.sub(replacement, name)
    return name

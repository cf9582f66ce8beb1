"""Keeping the labels of forgotten traces out of the staged files."""

from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from traceeval.common import forgotten
from traceeval.schema.columns import LABELS
from traceeval.schema.mapping import Mapping, terms


class Eraser(NamedTuple):
    trace_ids: tuple[str, ...] = ()
    keys: tuple[str, ...] = ()

    @staticmethod
    def of(mapping: Mapping) -> "Eraser":
        personal = (*LABELS, "request_id")
        names = {key.name for field in personal for key in mapping.keys(field)}
        names |= {key.name for specs in mapping.labels.values() for spec in specs for key in terms(spec)}
        # A label may repeat what counting needs, such as the model.
        names -= {
            key.name for field in mapping.fields if field not in personal for key in mapping.keys(field)
        }
        trace_ids = forgotten.unlabelled()
        return Eraser(trace_ids, tuple(sorted(names))) if trace_ids else Eraser()

    def erased(self, spans: pa.Table) -> pa.Table:
        is_forgotten = pc.is_in(spans["TraceId"], pa.array(self.trace_ids, pa.string()))
        if not pc.any(is_forgotten).as_py():
            return spans
        own = spans.filter(is_forgotten)
        for name in ("SpanAttributes", "ResourceAttributes"):
            maps = [[pair for pair in each if pair[0] not in self.keys] for each in own[name].to_pylist()]
            field = own.field(name)
            own = own.set_column(own.column_names.index(name), field, pa.array(maps, field.type))
        return pa.concat_tables([spans.filter(pc.invert(is_forgotten)), own])

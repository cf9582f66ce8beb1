"""Keeping the labels of forgotten traces out of the staged files."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from traceeval.common import forgotten
from traceeval.schema.columns import LABELS
from traceeval.schema.mapping import Key, Mapping, terms


class Eraser(NamedTuple):
    trace_ids: tuple[str, ...] = ()
    keys: tuple[tuple[str, str], ...] = ()
    """Attributes, each with a member of its JSON, or with "" for all of it."""

    @staticmethod
    def of(mapping: Mapping) -> "Eraser":
        personal = (*LABELS, "request_id")
        keys = [key for field in personal for key in mapping.keys(field)]
        keys += [key for specs in mapping.labels.values() for spec in specs for key in terms(spec)]
        # A label may repeat what counting needs, such as the model, or share a JSON attribute with it.
        counted = [key for field in mapping.fields if field not in personal for key in mapping.keys(field)]
        shared = {key.name for key in counted}

        def place(key: Key) -> tuple[str, str]:
            return key.name, (key.path or "").partition(".")[0] if key.name in shared else ""

        places, trace_ids = set(map(place, keys)) - set(map(place, counted)), forgotten.unlabelled()
        return Eraser(trace_ids, tuple(sorted(places))) if trace_ids else Eraser()

    def erased(self, spans: pa.Table) -> pa.Table:
        is_forgotten = pc.is_in(spans["TraceId"], pa.array(self.trace_ids, pa.string()))
        if not pc.any(is_forgotten).as_py():
            return spans
        own = spans.filter(is_forgotten)
        for name in ("SpanAttributes", "ResourceAttributes"):
            maps = [list(self._without_labels(each)) for each in own[name].to_pylist()]
            field = own.field(name)
            own = own.set_column(own.column_names.index(name), field, pa.array(maps, field.type))
        return pa.concat_tables([spans.filter(pc.invert(is_forgotten)), own])

    def _without_labels(self, attributes: list[tuple[str, str]]) -> Iterator[tuple[str, str]]:
        for name, text in attributes:
            members = {member for key, member in self.keys if key == name}
            if not members:
                yield name, text
            elif "" not in members:
                with suppress(msgspec.DecodeError):
                    own = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
                    yield (
                        name,
                        msgspec.json.encode({key: own[key] for key in own if key not in members}).decode(),
                    )

"""The trees that a trace's spans form. Walks double their stride, so a chain of n spans takes log n steps."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import ibis.expr.datatypes as dt
import ibis.expr.types as ir

from traceeval.clickhouse import arrays, fn, function_of, struct, when
from traceeval.clickhouse.arrays import Array, each, pick
from traceeval.clickhouse.items import Items, item


def _repeat(times: ir.IntegerValue, step: Callable[[Any], Any], start: ir.Value) -> Any:
    stepper = function_of(lambda state, _: step(state), [start.type(), dt.uint8])
    return fn("arrayFold", stepper, fn("range", times, type=dt.Array(dt.uint8)), start, type=start.type())


def _steps(generations: ir.IntegerValue) -> ir.IntegerValue:
    """How many doublings pass this many generations."""
    return fn("toUInt8", fn("ceil", fn("log2", generations + 1)), type=dt.uint8)


class Forest:
    """`parents` has each node's parent's position, or 0."""

    def __init__(self, nodes: Items, parents: Array, grandparents: ir.IntegerValue | None = None) -> None:
        self.nodes = nodes
        self.parents = parents
        # On any path, all nodes but the last two are grandparents. Most traces have few, so need few steps.
        self.grandparents = (
            arrays.size(arrays.nonzero(pick(parents, parents))) if grandparents is None else grandparents
        )

    @cached_property
    def _walked_to_top(self) -> Any:
        return _repeat(
            _steps(self.grandparents + 1),
            lambda walk: struct(
                at=pick(walk.at, walk.at),
                depth=each(lambda a, b: fn("toUInt32", a + b), walk.depth, pick(walk.depth, walk.at)),
            ),
            struct(
                at=self.parents, depth=self.nodes.array(fn("toUInt32", item(self.parents) > 0, type="uint32"))
            ),
        )

    @property
    def depth(self) -> Any:
        return item(self._walked_to_top.depth)

    @property
    def cycles(self) -> Array:
        """The positions of the nodes that are their own ancestors: only there do walks not end."""
        return arrays.nonzero(self._walked_to_top.at)

    def without_cycles(self) -> "Forest":
        parents = when(self._among(self.cycles), 0, item(self.parents))
        return Forest(self.nodes, self.nodes.array(parents), self.grandparents)

    def _among(self, positions: Array) -> Any:
        return item(arrays.positions(self.nodes.array(self.nodes.position), positions)) > 0

    @property
    def is_leaf(self) -> Any:
        return ~self._among(arrays.nonzero(self.parents))

    def nearest(self, marked: Any) -> Any:
        """The position of each node's nearest marked ancestor, or 0."""

        def hop(walk: Any) -> Any:
            onward = each(lambda own, up: when(own > 0, own, up), walk.own, walk.at)
            return struct(at=pick(onward, walk.at), own=walk.own)

        own = self.nodes.array(when(marked, self.nodes.position, 0))
        return item(pick(own, _repeat(_steps(self.grandparents), hop, struct(at=self.parents, own=own)).at))

    def has_below(self, marked: Any) -> Any:
        """Whether each node has a marked descendant."""
        walked = _repeat(
            _steps(self.grandparents),
            lambda walk: struct(
                found=arrays.nonzero(arrays.join(walk.found, pick(walk.at, walk.found))),
                at=pick(walk.at, walk.at),
            ),
            struct(found=arrays.nonzero(self.nodes.those(item(self.parents), marked)), at=self.parents),
        )
        return self._among(walked.found)

"""Rules over a trace's lists of spans and calls, written as for one item.

An item is an ordinary ibis value that stands for each element of an array in turn. It becomes an `arrayMap`
over just the arrays that it reads, and a value that reads none stays a constant and costs nothing.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ibis.expr.datashape as ds
import ibis.expr.datatypes as dt
import ibis.expr.operations as ops
import ibis.expr.types as ir
from ibis.common.annotations import attribute

from traceeval.clickhouse import arrays, const, fn, when
from traceeval.clickhouse.arrays import Array
from traceeval.clickhouse.layers import inputs, rebuilt

NOWHERE = 2**31 - 1  # a position past the end of any list


class _Item(ops.Value):
    array: ops.Value
    shape = ds.columnar

    @attribute
    def dtype(self) -> dt.DataType:
        return self.array.dtype.value_type


def item(array: Array) -> Any:
    return _Item(array.op()).to_expr()


def _items_in(*values: ir.Value) -> list[ops.Value]:
    return inputs([value.op() for value in values], lambda node: isinstance(node, _Item))


class Items:
    """One list of each trace. Positions count from 1, and 0 means none."""

    def __init__(self, like: Array) -> None:
        self.size = arrays.size(like)
        self.position = item(arrays.numbered(like))

    def _lifted(self, apply: Callable[..., Any], value: Any, over: Array | None = None) -> Any:
        value = const(value)
        read = list(dict.fromkeys([*([_Item(over.op())] if over is not None else []), *_items_in(value)]))
        read = read or [self.position.op()]

        def body(*elements: ir.Value) -> ir.Value:
            return rebuilt(
                value.op(), {node: element.op() for node, element in zip(read, elements, strict=True)}
            ).to_expr()

        return apply(body, *(node.array.to_expr() for node in read))

    def array(self, value: Any) -> Array:
        node = const(value).op()
        return node.array.to_expr() if isinstance(node, _Item) else self._lifted(arrays.each, value)

    def once(self, value: Any) -> Any:
        """The same value, computed once however many rules read it."""
        return item(self.array(value)) if _items_in(value) else value

    def any(self, test: Any) -> ir.BooleanValue:
        return self._lifted(arrays.exists, test)

    def count(self, test: Any) -> ir.IntegerValue:
        return self._lifted(arrays.count, test)

    def sum(self, value: Any) -> ir.NumericValue:
        return self._lifted(arrays.total, value)

    def max(self, value: Any) -> ir.Value:
        """The largest, or 0 for an empty list."""
        return self._lifted(arrays.largest, value)

    def those(self, value: Any, where: Any) -> Array:
        return self._lifted(arrays.where, where, over=self.array(value))

    def is_first(self, key: Any) -> Any:
        return item(arrays.occurrence(self.array(key))) == 1

    def at(self, value: Any, position: Any) -> Any:
        """The value at a position, which is an item of any list. A constant stays itself, even at 0."""
        return item(arrays.pick(self.array(value), self.array(position))) if _items_in(value) else value

    def take(self, where: Any, order_by: Any = None) -> "Taken":
        positions = self.array(self.position)
        if order_by is None:
            return Taken(self, self.those(self.position, where))
        ordered = self._lifted(arrays.sort_by, order_by, over=positions)
        if where is None:
            return Taken(self, ordered)
        return Taken(self, self.those(item(ordered), self.at(where, item(ordered))))


class Taken(Items):
    """Some items of another list, in any order."""

    def __init__(self, source: Items, positions: Array) -> None:
        super().__init__(positions)
        self.source = source
        self.source_position = item(positions)

    def of(self, value: Any) -> Any:
        """A value of the source's items, for these."""
        return self.source.at(value, self.source_position)


class Runs(Items):
    """The runs of equal keys in another list."""

    def __init__(self, source: Items, key: Any) -> None:
        self.source = source
        self._starts = source.array(source.is_first(key))
        super().__init__(source.those(key, item(self._starts)))
        self.run = item(fn("arrayCumSum", self._starts, type=arrays.POSITIONS))
        """For each of the source's items, its run's position."""

    def _split(self, value: Any) -> Any:
        return item(arrays.split_before(lambda _, starts: starts, self.source.array(value), self._starts))

    def first(self, test: Any) -> Any:
        """The source position of each run's first item that passes, or NOWHERE."""
        passing = self._split(when(test, self.source.position, NOWHERE))
        return self.once(fn("arrayMin", passing, type=dt.uint32))

    def total(self, value: Any) -> Any:
        return self.once(fn("arraySum", self._split(value), type=value.type()))


@dataclass(frozen=True)
class Packing:
    """A span's whole numbers side by side in one array, which ClickHouse collects far faster than a tuple.

    `small` values, each with its number of bits, share the last word. Constants are left out.
    """

    numbers: dict[str, ir.Value]
    small: dict[str, tuple[ir.Value, int]]

    def _layout(self) -> tuple[list[str], dict[str, int]]:
        shifts, used = {}, 0
        for name, (value, bits) in self.small.items():
            if value.op().relations:
                shifts[name], used = used, used + bits
        return [name for name, value in self.numbers.items() if value.op().relations], shifts

    def packed(self) -> Array:
        names, shifts = self._layout()
        word = fn("toInt64", 0)
        for name, shift in shifts.items():
            word = fn("plus", word, fn("multiply", self.small[name][0], 1 << shift))
        return fn("array", *(self.numbers[name] for name in names), word, type="array<int64>")

    def width(self) -> int:
        return len(self._layout()[0]) + 1

    def unpacked(self, collected: Array, items: Items, position: Any) -> dict[str, Any]:
        """Every value, as items, of the spans at these positions of the collected array."""
        names, shifts = self._layout()
        last = items.once(position * self.width())

        def column(back: int) -> Any:
            return item(arrays.pick(collected, items.array(last - back if back else last)))

        word = column(0)
        values = self.numbers | {name: column(len(names) - n) for n, name in enumerate(names)}
        for name, (value, bits) in self.small.items():
            if name in shifts:
                value = fn("bitAnd", fn("bitShiftRight", word, shifts[name]), (1 << bits) - 1)
                value = value > 0 if bits == 1 else value
            values[name] = value
        return values | {"word": word}

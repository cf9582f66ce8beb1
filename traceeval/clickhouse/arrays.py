"""Work on one trace's spans as parallel arrays.

Positions count from 1, and 0 means none. No lambda here reads an array from outside itself: many ClickHouse
versions copy such an array for each element, which is quadratic in a long agent run.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import ibis.expr.datatypes as dt
import ibis.expr.types as ir

from traceeval.clickhouse import fn, function_of, when

Array: TypeAlias = ir.ArrayValue
POSITIONS = dt.Array(dt.uint32)


def _apply(function: str, body: Callable[..., Any], arrays: tuple[Array, ...], result: Any) -> ir.Value:
    mapper = function_of(body, [array.type().value_type for array in arrays])
    return fn(function, mapper, *arrays, type=result(mapper.type()))


def each(body: Callable[..., Any], *arrays: Array) -> Array:
    return _apply("arrayMap", body, arrays, dt.Array)


def where(test: Callable[..., Any], *arrays: Array) -> Array:
    """The elements of the first array that pass."""
    return _apply("arrayFilter", test, arrays, lambda _: arrays[0].type())


def sort_by(key: Callable[..., Any], *arrays: Array) -> Array:
    return _apply("arraySort", key, arrays, lambda _: arrays[0].type())


def split_before(test: Callable[..., Any], *arrays: Array) -> Array:
    return _apply("arraySplit", test, arrays, lambda _: dt.Array(arrays[0].type()))


def exists(test: Callable[..., Any], *arrays: Array) -> ir.BooleanValue:
    return _apply("arrayExists", test, arrays, lambda _: dt.boolean)


def count(test: Callable[..., Any], *arrays: Array) -> ir.IntegerValue:
    return _apply("arrayCount", test, arrays, lambda _: dt.int64)


def total(value: Callable[..., Any], *arrays: Array) -> ir.NumericValue:
    return _apply("arraySum", value, arrays, lambda dtype: dtype)


def largest(value: Callable[..., Any], *arrays: Array) -> ir.Value:
    return _apply("arrayMax", value, arrays, lambda dtype: dtype)


def first(test: Callable[..., Any], *arrays: Array) -> ir.Value:
    """The first element that passes, or its type's default."""
    return _apply("arrayFirst", test, arrays, lambda _: arrays[0].type().value_type)


def field(array: Array, name: str) -> Array:
    """One field of an array of structs, which costs no copy."""
    fields = array.type().value_type
    return fn("tupleElement", array, fields.names.index(name) + 1, type=dt.Array(fields[name]))


def zipped(**arrays: Array) -> Array:
    fields = dt.Struct({name: array.type().value_type for name, array in arrays.items()})
    return fn("arrayZip", *arrays.values(), type=dt.Array(fields))


def size(array: Array) -> ir.IntegerValue:
    return fn("length", array, type=dt.int64)


def element(array: Array, position: Any) -> ir.Value:
    return fn("arrayElement", array, position, type=array.type().value_type)


def join(*arrays: Array) -> Array:
    return fn("arrayConcat", *arrays)


def head(array: Array, length: Any) -> Array:
    return fn("arraySlice", array, 1, length)


def previous(array: Array, before_first: Any) -> Array:
    return fn("arrayPopBack", fn("arrayPushFront", array, before_first))


def numbered(array: Array) -> Array:
    return fn("arrayEnumerate", array, type=POSITIONS)


def occurrence(*keys: Array) -> Array:
    """1 where a key first appears, 2 the next time, and so on."""
    return fn("arrayEnumerateUniq", *keys, type=POSITIONS)


def distinct_by(array: Array, keys: Array) -> Array:
    return where(lambda _, nth: nth == 1, array, occurrence(keys))


def positions(wanted: Array, among: Array) -> Array:
    """Where each wanted key stands in `among`, whose keys are distinct."""
    dense = fn("arrayEnumerateDense", join(among, wanted), type=POSITIONS)
    known = fn("toUInt32", size(among), type=dt.uint32)
    return each(lambda at: when(at <= known, at, 0), fn("arraySlice", dense, size(among) + 1))


def pick(values: Array, at: Array) -> Array:
    """The values at the positions, with the type's default at 0."""
    return fn("pick", values, at)


def nonzero(array: Array) -> Array:
    return fn("arrayDistinct", where(lambda value: value > 0, array))


def covered(starts: Array, ends: Array) -> ir.IntegerValue:
    """The length of a union of intervals. Sorting starts and ends apart leaves the union as it is."""
    ends = fn("arraySort", ends)
    return total(
        lambda start, end, last_end: end - fn("greatest", start, last_end),
        fn("arraySort", starts),
        ends,
        previous(ends, -(2**63)),
    )

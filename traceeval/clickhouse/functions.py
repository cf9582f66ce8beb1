"""ClickHouse functions that ibis lacks, or that it wraps in checks which are slow on every span.

Positions count from 1. A position or key that is not there gives the type's default, such as "" or 0.
"""

# ibis reads each builtin's signature, and never runs its body.
# mypy: disable-error-code="empty-body"

import inspect
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from functools import reduce
from typing import Any, TypeAlias

import ibis
import ibis.expr.datashape as ds
import ibis.expr.datatypes as dt
import ibis.expr.operations as ops
import ibis.expr.types as ir

from traceeval.clickhouse.compiler import AggregateCall, Call, Lambda, Sql
from traceeval.clickhouse.sql import MONEY, TIMESTAMP, default_of, literal, quote, type_name

builtin = ibis.udf.scalar.builtin
Type: TypeAlias = dt.DataType | str
_TYPES = {
    bool: dt.boolean,
    int: dt.int64,
    float: dt.float64,
    str: dt.string,
    Decimal: MONEY,
    datetime: TIMESTAMP,
}


def _nodes(values: Iterable[Any]) -> tuple[ops.Value, ...]:
    return tuple(
        value.op() if isinstance(value, ir.Expr) else Sql(literal(value), _TYPES[type(value)])
        for value in values
    )


def _call(function: str, *operands: Any, type: Type | None = None) -> Any:
    """Without `type`, the result has the type of the first operand."""
    nodes = _nodes(operands)
    # Every result is taken to allow NULL, as ibis will not stack two tables that differ in that.
    dtype = nodes[0].dtype if type is None else dt.dtype(type)
    return Call(function, nodes, dtype.copy(nullable=True)).to_expr()


def _aggregate(function: str, *operands: Any, where: Any, type: Type, of: str = "") -> Any:
    name = function if where is None else f"{function}If"
    nodes = _nodes(operands if where is None else (*operands, where))
    return AggregateCall(name + of, nodes, dt.dtype(type)).to_expr()


def _lambda(body: Callable[..., Any], arrays: Iterable[ir.ArrayValue]) -> ir.Value:
    """Its parameters have the Python function's names, so an inner one hides only what Python hides."""
    names = inspect.signature(body).parameters
    parameters = tuple(
        ops.Argument(name, ds.columnar, array.type().value_type)
        for name, array in zip(names, arrays, strict=True)
    )
    return Lambda(parameters, body(*(parameter.to_expr() for parameter in parameters)).op()).to_expr()


# Constants and tests


def sql(text: str, type: Type) -> Any:
    """A column's path that ibis cannot name, such as the keys of a map without its values."""
    return Sql(text, dt.dtype(type)).to_expr()


def parameter(name: str) -> ir.IntegerValue:
    """A whole number that is given when the query runs."""
    return sql(f"{{{name}:Int64}}", dt.int64)


def money(amount: Decimal | int) -> ir.DecimalValue:
    return sql(literal(Decimal(amount)), MONEY)


def constants(values: Iterable[Any], type: Type) -> ir.ArrayValue:
    """An array as one text, which compiles at once however long it is."""
    items = (quote(each) if isinstance(each, str) else f"{Decimal(str(each)):f}" for each in values)
    array = dt.Array(dt.dtype(type).copy(nullable=False))
    return sql(f"CAST({quote('[' + ','.join(items) + ']')}, '{type_name(array)}')", array)


def empty(type: Type) -> Any:
    """The type's default: NULL if it allows that, and else nothing, false or 0."""
    return sql(default_of(type), type)


def any_of(tests: Iterable[ir.BooleanValue]) -> ir.BooleanValue:
    return reduce(operator.or_, list(tests) or [ibis.literal(False)])


def all_of(tests: Iterable[ir.BooleanValue]) -> ir.BooleanValue:
    return reduce(operator.and_, list(tests) or [ibis.literal(True)])


def is_in(value: ir.Value, options: Iterable[Any]) -> ir.BooleanValue:
    """As `isin`, which is slow to compile for a long list and slow to run for a short one."""
    options = list(options)
    if len(options) <= 3:
        return any_of(_call("equals", value, option, type=dt.boolean) for option in options)
    return _call("in", value, sql(f"({', '.join(map(literal, options))})", dt.null), type=dt.boolean)


def lookup(key: ir.Value, table: Mapping[Any, Any], otherwise: Any) -> Any:
    """The table's value for the key, by one hash look-up."""
    (default,) = _nodes([otherwise])
    if not table:
        return default.to_expr()
    keys, values = constants(table, key.type()), constants(table.values(), default.dtype)
    return _call("transform", key, keys, values, otherwise, type=default.dtype)


def not_null(value: ir.Value) -> Any:
    """The value without its NULL flag. Where it is NULL, the result is arbitrary."""
    return _call("assumeNotNull", value)


def cast(value: ir.Value, type: Type) -> Any:
    """A cast that is always sent. ibis drops one when it believes that the type already fits."""
    return _call("CAST", value, type_name(type), type=type)


def per_row(constant: Any) -> Any:
    """A constant as a column, which a query may group by."""
    return _call("materialize", constant)


def hash64(*values: Any) -> ir.IntegerValue:
    """A quick key. It decides no selection, which must not depend on an engine's hash."""
    return _call("cityHash64", *values, type=dt.uint64)


def sip_hash(*values: Any) -> ir.IntegerValue:
    return _call("sipHash64", *values, type=dt.uint64)


# Text


def to_text(value: ir.Value) -> ir.StringValue:
    return _call("toString", value, type=dt.string)


def to_json(value: ir.Value) -> ir.StringValue:
    return _call("toJSONString", value, type=dt.string)


def json_at(document: ir.StringValue, *path: str) -> ir.StringValue:
    """A member as JSON text."""
    return _call("JSONExtractRaw", document, *path)


def json_as(document: ir.StringValue, type: Type) -> Any:
    return _call("JSONExtract", document, type_name(type), type=type)


def json_members(document: ir.StringValue) -> ir.MapValue:
    """An object's members, each as text."""
    pairs = _call("JSONExtractKeysAndValues", document, "String")
    return cast(pairs, "map<!string, !string>")


def json_raw_members(document: ir.StringValue) -> ir.MapValue:
    """An object's members, each as JSON."""
    return cast(_call("JSONExtractKeysAndValuesRaw", document), "map<!string, !string>")


def without_prefix(text: ir.StringValue, prefix: str) -> ir.StringValue:
    return _call("substring", text, text.startswith(prefix).ifelse(len(prefix.encode()) + 1, 1))


def joined(texts: ir.ArrayValue, separator: str) -> ir.StringValue:
    return _call("arrayStringConcat", texts, separator, type=dt.string)


@builtin(name="toStringCutToZero")
def up_to_nul(text: str) -> str: ...


@builtin(name="JSONExtractString")
def json_text(document: str) -> str: ...


@builtin(name="notEmpty")
def filled(text: str) -> bool: ...


@builtin(name="lower")
def lower_ascii(text: str) -> str: ...


@builtin(name="trimBoth")
def trim_spaces(text: str) -> str: ...


@builtin(name="toValidUTF8")
def valid_utf8(text: str) -> str: ...


@builtin(name="length")
def byte_length(text: str) -> int: ...


@builtin(name="substring")
def bytes_at(text: str, position: int, length: int) -> str: ...


@builtin(name="extract")
def first_group(text: str, pattern: str) -> str: ...


@builtin(name="hex")
def to_hex(data: str) -> str: ...


@builtin(name="unhex")
def from_hex(text: str) -> str: ...


@builtin(name="SHA256")
def sha256(text: str) -> str: ...


@builtin(name="reverse")
def reversed_bytes(data: str) -> str: ...


@builtin(name="reinterpretAsUInt64")
def little_endian(data: str) -> dt.uint64: ...


# Numbers and times


@builtin(name="toFloat64OrNull")
def parse_float(text: str) -> float: ...


@builtin(name="toInt64OrNull")
def parse_integer(text: str) -> int: ...


def parse_decimal(text: ir.StringValue, places: int) -> ir.DecimalValue:
    """Cut, not rounded, after this many places. NULL for what is no number."""
    return _call("toDecimal128OrNull", text, places, type=dt.Decimal(38, places))


def parse_timestamp(text: ir.StringValue) -> ir.TimestampValue:
    return _call("parseDateTime64BestEffortOrNull", text, 9, "UTC", type=TIMESTAMP)


def to_integer(number: ir.Value) -> ir.IntegerValue:
    """Rounded towards zero. Unlike a cast, it adds no NULL flag."""
    return _call("toInt64", number, type=dt.int64)


def whole_or_null(number: ir.Value) -> ir.IntegerValue:
    """Rounded down. NULL when 64 bits cannot hold it."""
    return _call("accurateCastOrNull", _call("floor", number), "Int64", type=dt.int64)


def to_float(number: ir.Value) -> ir.FloatingValue:
    return _call("toFloat64", number, type=dt.float64)


def unsigned(number: int) -> ir.IntegerValue:
    return sql(f"toUInt64({number})", dt.uint64)


def divide_whole(left: ir.IntegerValue, right: ir.IntegerValue) -> ir.IntegerValue:
    """Rounded towards zero, and 0 for a division by zero."""
    return _call("intDivOrZero", left, right)


def multiply(left: ir.DecimalValue, right: Any) -> ir.DecimalValue:
    """An exact product, whose places are those of both sides. ibis would want them to be the same."""
    return _call("multiply", left, right)


def wrapping_product(left: ir.IntegerValue, right: int) -> ir.IntegerValue:
    """Modulo 2 to the 64."""
    return _call("multiply", left, right, type=dt.uint64)


def to_money(amount: ir.Value) -> ir.DecimalValue:
    """Rounded half up, where a cast alone would truncate. NULL when it is too large."""
    rounded = _call("round", amount, MONEY.scale)
    return _call("accurateCastOrNull", rounded, type_name(MONEY.copy(nullable=False)), type=MONEY)


def money_units(amount: ir.DecimalValue) -> ir.IntegerValue:
    """As a count of 1e-12 dollars, which sorts several times faster. It must be under 9 million dollars."""
    return _call("reinterpretAsInt64", amount, type=dt.int64)


def round_down(number: ir.IntegerValue, edges: ir.ArrayValue) -> ir.IntegerValue:
    """The highest of the sorted edges that the number reaches."""
    return _call("roundDown", number, edges)


def to_nanoseconds(time: ir.Value) -> ir.IntegerValue:
    return _call("toUnixTimestamp64Nano", _call("toDateTime64", time, 9), type=dt.int64)


def from_nanoseconds(count: ir.IntegerValue) -> ir.TimestampValue:
    return _call("fromUnixTimestamp64Nano", to_integer(count), "UTC", type=TIMESTAMP)


def in_utc(time: ir.Value) -> ir.TimestampValue:
    return _call("toTimeZone", time, "UTC", type=TIMESTAMP)


def utc_day(time: ir.TimestampValue) -> ir.DateValue:
    return _call("toDate32", time, "UTC", type=dt.date)


# Maps and arrays


def element(values: ir.ArrayValue | ir.MapValue, at: Any) -> Any:
    """By position or key."""
    return _call("arrayElement", values, at, type=values.type().value_type)


def run_of(values: ir.ArrayValue, first: ir.IntegerValue, length: int) -> ir.ArrayValue:
    """Always this many elements, with defaults past the end."""
    return _call("arrayResize", _call("arraySlice", values, first, length), length)


def make_map(entries: Mapping[str, ir.StringValue]) -> ir.MapValue:
    """Of the entries that have a value."""
    pairs = _call("map", *(part for entry in entries.items() for part in entry), type="map<string, string>")
    return map_filter(lambda key, value: filled(value), cast(pairs, "map<!string, !string>"))


def map_from(keys: ir.ArrayValue, values: ir.ArrayValue) -> ir.MapValue:
    return _call("mapFromArrays", keys, values, type=dt.Map(keys.type().value_type, values.type().value_type))


def map_keys(entries: ir.MapValue) -> ir.ArrayValue:
    return _call("mapKeys", entries, type=dt.Array(entries.type().key_type))


def map_values(entries: ir.MapValue) -> ir.ArrayValue:
    return _call("mapValues", entries, type=dt.Array(entries.type().value_type))


def map_has(entries: ir.MapValue, key: str) -> ir.BooleanValue:
    return _call("mapContains", entries, key, type=dt.boolean)


def map_concat(*maps: ir.MapValue) -> ir.MapValue:
    """Of a key that several have, a look-up finds the first."""
    return _call("mapConcat", *maps)


def map_filter(test: Callable[[Any, Any], Any], entries: ir.MapValue) -> ir.MapValue:
    kept = _lambda(test, [map_keys(entries), map_values(entries)])
    return _call("mapFilter", kept, entries, type=entries.type())


def size(values: ir.ArrayValue | ir.MapValue) -> ir.IntegerValue:
    return _call("length", values, type=dt.int64)


def field(structs: ir.ArrayValue, name: str) -> ir.ArrayValue:
    """One field of an array of structs, which costs no copy."""
    fields = structs.type().value_type
    return _call("tupleElement", structs, fields.names.index(name) + 1, type=dt.Array(fields[name]))


def struct(**fields: ir.Value) -> ir.StructValue:
    return _call(
        "tuple", *fields.values(), type=dt.Struct({name: each.type() for name, each in fields.items()})
    )


def array_zip(**arrays: ir.ArrayValue) -> ir.ArrayValue:
    fields = dt.Struct({name: array.type().value_type for name, array in arrays.items()})
    return _call("arrayZip", *arrays.values(), type=dt.Array(fields))


def array_map(body: Callable[..., Any], *arrays: ir.ArrayValue) -> ir.ArrayValue:
    mapper = _lambda(body, arrays)
    return _call("arrayMap", mapper, *arrays, type=dt.Array(mapper.type()))


def array_filter(test: Callable[..., Any], *arrays: ir.ArrayValue) -> ir.ArrayValue:
    """The elements of the first array that pass."""
    return _call("arrayFilter", _lambda(test, arrays), *arrays, type=arrays[0].type())


def array_first(test: Callable[..., Any], *arrays: ir.ArrayValue) -> Any:
    return _call("arrayFirst", _lambda(test, arrays), *arrays, type=arrays[0].type().value_type)


def array_exists(test: Callable[..., Any], *arrays: ir.ArrayValue) -> ir.BooleanValue:
    return _call("arrayExists", _lambda(test, arrays), *arrays, type=dt.boolean)


def array_count(test: Callable[..., Any], *arrays: ir.ArrayValue) -> ir.IntegerValue:
    return _call("arrayCount", _lambda(test, arrays), *arrays, type=dt.int64)


def array_sort_by(key: Callable[..., Any], *arrays: ir.ArrayValue) -> ir.ArrayValue:
    return _call("arraySort", _lambda(key, arrays), *arrays, type=arrays[0].type())


def array_sum(numbers: ir.ArrayValue) -> ir.NumericValue:
    return _call("arraySum", numbers, type=numbers.type().value_type)


def array_mean(numbers: ir.ArrayValue) -> ir.FloatingValue:
    return _call("arrayReduce", "avg", numbers, type=dt.float64)


def array_min(values: ir.ArrayValue) -> Any:
    return _call("arrayMin", values, type=values.type().value_type)


def array_max(values: ir.ArrayValue) -> Any:
    return _call("arrayMax", values, type=values.type().value_type)


def array_distinct(values: ir.ArrayValue) -> ir.ArrayValue:
    return _call("arrayDistinct", values)


def array_reverse(values: ir.ArrayValue) -> ir.ArrayValue:
    return _call("arrayReverse", values)


def array_has_any(values: ir.ArrayValue, wanted: Iterable[str]) -> ir.BooleanValue:
    return _call("hasAny", values, constants(wanted, dt.string), type=dt.boolean)


def occurrences(values: ir.ArrayValue) -> ir.ArrayValue:
    """1 where a value first appears, 2 the next time, and so on."""
    return _call("arrayEnumerateUniq", values, type="array<int64>")


def largest(values: ir.ArrayValue, count: ir.IntegerValue) -> ir.ArrayValue:
    """The largest few, without sorting the rest."""
    ordered = _call("arrayPartialReverseSort", count, values, type=values.type())
    return _call("arraySlice", ordered, 1, count)


def running_sum(numbers: ir.ArrayValue) -> ir.ArrayValue:
    return _call("arrayCumSum", numbers)


def above_running_min(numbers: ir.ArrayValue) -> ir.ArrayValue:
    """How far each number lies above the least so far."""
    return _call("arrayCumSumNonNegative", _call("arrayDifference", numbers))


# Aggregates


def first_by(value: ir.Value, order: ir.Value, where: Any = None) -> Any:
    """The value that is not NULL in the row of the lowest order. `argmin` would keep a NULL."""
    return _aggregate("argMin", value, order, where=where, type=value.type())


def first_text(text: ir.StringValue, order: Sequence[ir.IntegerValue]) -> ir.StringValue:
    """The text that is filled in the row of the lowest order, and of several the lowest. Else it is empty."""
    # Numbers as bytes that sort alike, in front of the text, are several times quicker than a tuple.
    keys = [
        reversed_bytes(_call("reinterpretAsFixedString", to_integer(key), type=dt.string)) for key in order
    ]
    least = _aggregate("min", _call("concat", *keys, text), where=filled(text), type=dt.string)
    return _call("substring", least, 8 * len(keys) + 1)


def covered_length(start: ir.IntegerValue, end: ir.IntegerValue, where: Any = None) -> ir.IntegerValue:
    """The length of a union of intervals."""
    return to_integer(_aggregate("intervalLengthSum", start, end, where=where, type=dt.int64))


def lowest(value: ir.Value, count: int, where: Any = None) -> ir.ArrayValue:
    return _aggregate("groupArraySorted", value, where=where, type=dt.Array(value.type()), of=f"({count})")


def distinct_elements(values: ir.ArrayValue, where: Any = None) -> ir.ArrayValue:
    return _aggregate("groupUniqArrayArray", values, where=where, type=values.type())

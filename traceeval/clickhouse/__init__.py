"""ClickHouse's own functions as ibis expressions, and a compiler that avoids its silent estimates."""

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from datetime import datetime
from decimal import Decimal
from typing import Any, ClassVar

import ibis
import ibis.expr.datashape as ds
import ibis.expr.datatypes as dt
import ibis.expr.operations as ops
import ibis.expr.types as ir
import sqlglot.expressions as sge
from ibis.backends.sql.compilers.clickhouse import ClickHouseCompiler
from ibis.common.annotations import attribute
from ibis.common.typing import VarTuple

from traceeval.common.window import nanoseconds

MONEY = dt.Decimal(38, 12)
TIMESTAMP = dt.Timestamp("UTC", 9)

_lambda_depth: ContextVar[int] = ContextVar("lambda_depth", default=0)


class Sql(ops.Value):
    """A constant or a column path, already written as SQL."""

    text: str
    dtype: dt.DataType
    shape = ds.scalar


class Call(ops.Value):
    function: str
    operands: VarTuple[ops.Value]
    dtype: dt.DataType

    @attribute
    def shape(self) -> ds.DataShape:
        return max((operand.shape for operand in self.operands), default=ds.scalar)

    @property
    def name(self) -> str:
        return self.function


class AggregateCall(ops.Reduction):
    function: str
    operands: VarTuple[ops.Value]
    dtype: dt.DataType

    @property
    def name(self) -> str:
        return self.function


class Lambda(ops.Value):
    parameters: VarTuple[ops.Argument]
    body: ops.Value
    shape = ds.scalar

    @attribute
    def dtype(self) -> dt.DataType:
        return self.body.dtype


class GlobalIn(ops.InSubquery):
    """Unlike a plain IN, it means the same on a Distributed table."""


class TableExpression(ops.DatabaseTable):
    """A table function or a subquery, already written as SQL."""

    text: str = ""


class Compiler(ClickHouseCompiler):
    """A `recent` engine can index an array by an array, and plans nested subqueries quickly."""

    # ibis writes a method for each of these into every subclass, which would replace `visit_Median`.
    SIMPLE_OPS: ClassVar[dict[Any, str]] = {}

    def __init__(self, recent: bool = True) -> None:
        super().__init__()
        self.recent = recent

    def visit_Sql(self, op: Sql, *, text: str, dtype: dt.DataType) -> sge.Expression:
        return sge.Var(this=text)

    def visit_Call(self, op: Call, *, function: str, operands: Any, dtype: dt.DataType) -> sge.Expression:
        if function == "pick":
            values, positions = operands
            if self.recent:
                return self.f.anon.arrayElement(values, positions)
            ranges = self.f.anon.arrayMap(sge.Var(this="_at -> (_at, 1)"), positions)
            return self.f.anon.arrayReduceInRanges("any", ranges, values)
        return sge.Anonymous(this=function, expressions=list(operands))

    visit_AggregateCall = visit_Call

    def visit_Lambda(self, op: Lambda, *, parameters: Any, body: Any) -> sge.Expression:
        return sge.Lambda(this=body, expressions=list(parameters))

    def visit_Argument(self, op: ops.Argument, **_: Any) -> sge.Expression:
        return sge.to_identifier(f"_{op.name}")

    def visit_GlobalIn(self, op: GlobalIn, *, rel: Any, needle: Any) -> sge.Expression:
        return sge.Anonymous(this="globalIn", expressions=[needle, sge.Subquery(this=rel.this)])

    def visit_TableExpression(self, op: TableExpression, *, text: str, **_: Any) -> sge.Expression:
        return sge.Table(this=sge.Var(this=text))

    def visit_StructField(self, op: ops.StructField, *, arg: Any, field: str) -> sge.Expression:
        # ibis adds a cast, which makes every field Nullable and fails on an array.
        return self.f.anon.tupleElement(arg, op.arg.dtype.names.index(field) + 1)

    def visit_CountDistinct(self, op: ops.CountDistinct, *, arg: Any, where: Any) -> sge.Expression:
        return self.agg.uniqExact(arg, where=where)

    def visit_Quantile(self, op: ops.Quantile, *, arg: Any, quantile: Any, where: Any) -> sge.Expression:
        """Exact nearest rank, for people who call `.quantile()` on the roots themselves."""
        values = self.f.anon.arraySort(self.agg.groupArray(arg, where=where))
        level = self.f.anon.toDecimal128(self.f.anon.toString(quantile), 18)
        rank = self.f.anon.toUInt64(self.f.anon.ceil(level * self.agg.count(arg, where=where)))
        return self.f.anon.arrayElementOrNull(values, self.f.anon.greatest(rank, 1))

    def visit_Median(self, op: ops.Median, *, arg: Any, where: Any) -> sge.Expression:
        return self.visit_Quantile(op, arg=arg, quantile=sge.convert(0.5), where=where)


def quote(text: str) -> str:
    """A SQL string literal."""
    return (
        "'" + text.replace("\\", "\\\\").replace("'", "\\'").replace("\0", "\\0").replace("\n", "\\n") + "'"
    )


def identifier(name: str) -> str:
    return "`" + name.replace("\\", "\\\\").replace("`", "\\`") + "`"


def type_name(dtype: dt.DataType | str) -> str:
    return Compiler.type_mapper.to_string(dt.dtype(dtype))


def _constant(value: Any) -> tuple[str, dt.DataType]:
    match value:
        case None:
            return "NULL", dt.null
        case bool():
            return str(value).lower(), dt.boolean
        case int():
            return str(value), dt.int64
        case float():
            return repr(value), dt.float64
        case str():
            return quote(value), dt.string
        case Decimal():
            # From text: ibis writes a number, which ClickHouse reads as a float and truncates.
            scale = max(MONEY.scale, -int(value.as_tuple().exponent))
            return f"toDecimal128('{value:f}', {scale})", dt.Decimal(38, scale)
        case datetime():
            return f"fromUnixTimestamp64Nano(toInt64({nanoseconds(value)}), 'UTC')", TIMESTAMP
    items = [_constant(item) for item in value]
    return f"[{', '.join(text for text, _ in items)}]", dt.Array(items[0][1] if items else dt.null)


def const(value: Any) -> ir.Value:
    """An exact literal: a number, text, decimal, aware datetime, or a list of them."""
    return value if isinstance(value, ir.Expr) else Sql(*_constant(value)).to_expr()


def sql(text: str, type: dt.DataType | str) -> ir.Value:
    return Sql(text, dt.dtype(type)).to_expr()


def _operands(values: Iterable[Any]) -> tuple[ops.Value, ...]:
    return tuple(value.op() if isinstance(value, ir.Expr) else Sql(*_constant(value)) for value in values)


def fn(function: str, *operands: Any, type: dt.DataType | str | None = None) -> ir.Value:
    """Call a ClickHouse function. Without `type`, the result has the type of the first operand."""
    nodes = _operands(operands)
    return Call(function, nodes, nodes[0].dtype if type is None else dt.dtype(type)).to_expr()


def agg(function: str, *operands: Any, type: dt.DataType | str | None = None, where: Any = None) -> ir.Value:
    """Call a ClickHouse aggregate function."""
    nodes = _operands(operands if where is None else (*operands, where))
    dtype = nodes[0].dtype if type is None else dt.dtype(type)
    return AggregateCall(function if where is None else f"{function}If", nodes, dtype).to_expr()


def collect(value: ir.Value, where: Any = None) -> ir.ArrayValue:
    return agg("groupArray", value, type=dt.Array(value.type()), where=where)


def cast(value: Any, type: dt.DataType | str) -> ir.Value:
    """A cast that is always sent. ibis drops one when it believes that the type already fits."""
    return fn("CAST", value, type_name(type), type=type)


def when(*cases: Any) -> ir.Value:
    """`when(test, value, test, value, ..., otherwise)`."""
    nodes = _operands(cases)
    results = [node.dtype for node in (*nodes[1::2], nodes[-1]) if not node.dtype.is_null()]
    return Call("if" if len(nodes) == 3 else "multiIf", nodes, results[0]).to_expr()


def any_of(tests: Iterable[Any]) -> ir.BooleanValue:
    return _connect("or", tests, empty=False)


def all_of(tests: Iterable[Any]) -> ir.BooleanValue:
    return _connect("and", tests, empty=True)


def _connect(function: str, tests: Iterable[Any], empty: bool) -> ir.BooleanValue:
    tests = list(tests)
    return fn(function, *tests, type=dt.boolean) if len(tests) > 1 else const(tests[0] if tests else empty)


def is_in(value: ir.Value, options: Iterable[Any] | ir.Column) -> ir.BooleanValue:
    """Membership in a list, however long, or in a column of another query."""
    if isinstance(options, ir.Column):
        return GlobalIn(rel=options.as_table().op(), needle=value.op()).to_expr()
    options = list(options)
    if len(options) <= 3 and not isinstance(value.op(), Sql):
        return any_of(
            fn("equals", value, option, type=dt.boolean) for option in options
        )  # quicker than a set
    texts = [_constant(option)[0] for option in options]
    return fn("in", value, sql(f"({', '.join(texts)})", dt.null), type=dt.boolean) if texts else const(False)


def struct(**fields: Any) -> ir.StructValue:
    nodes = _operands(fields.values())
    dtype = dt.Struct({name: node.dtype for name, node in zip(fields, nodes, strict=True)})
    return Call("tuple", nodes, dtype).to_expr()


def function_of(body: Callable[..., Any], types: Sequence[dt.DataType], prefix: str = "") -> ir.Value:
    """A ClickHouse lambda from a Python function.

    One that is built apart from the lambda that it ends up in needs a `prefix`, or it hides that one's names.
    """
    depth = _lambda_depth.get()
    parameters = tuple(
        ops.Argument(f"{prefix or 'xyzw'[depth]}{n}", ds.columnar, dtype) for n, dtype in enumerate(types)
    )
    token = _lambda_depth.set(depth + 1)
    try:
        result = const(body(*(parameter.to_expr() for parameter in parameters)))
    finally:
        _lambda_depth.reset(token)
    return Lambda(parameters, result.op()).to_expr()


def table_expression(text: str, schema: Any, backend: Any, name: str = "rows") -> ir.Table:
    return TableExpression(name=name, schema=ibis.schema(schema), source=backend, text=text).to_expr()

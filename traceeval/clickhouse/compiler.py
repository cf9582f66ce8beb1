"""ibis's ClickHouse compiler, corrected so that ordinary ibis gives exact answers."""

from typing import Any, ClassVar

import ibis.expr.datashape as ds
import ibis.expr.datatypes as dt
import ibis.expr.operations as ops
import sqlglot.expressions as sge
from ibis.backends.sql.compilers.clickhouse import ClickHouseCompiler
from ibis.common.annotations import attribute
from ibis.common.typing import VarTuple

from traceeval.clickhouse.sql import literal

# ClickHouse takes the rank as a float, in which 0.07 of 100 is a little over 7. This keeps it under.
JUST_BELOW = 1 - 1e-14


class Sql(ops.Value):
    """A constant, a query parameter or a column's path, already written as SQL."""

    text: str
    dtype: dt.DataType
    shape = ds.scalar


class Call(ops.Value):
    """A function that `ibis.udf` cannot declare, as its types or its number of arguments vary."""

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


class TableExpression(ops.DatabaseTable):
    """A table's path, a table function or a subquery, already written as SQL."""

    text: str = ""


class Compiler(ClickHouseCompiler):
    # ibis writes a method for each of these. Its own choices work on bytes, not on letters.
    SIMPLE_OPS: ClassVar[dict[Any, str]] = {
        ops.Lowercase: "lowerUTF8",
        ops.Uppercase: "upperUTF8",
        ops.StringLength: "lengthUTF8",
    }

    def visit_Sql(self, op: Sql, *, text: str, dtype: dt.DataType) -> sge.Expression:
        return sge.Var(this=text)

    def visit_Call(self, op: Call, *, function: str, operands: Any, dtype: dt.DataType) -> sge.Expression:
        return sge.Anonymous(this=function, expressions=list(operands))

    visit_AggregateCall = visit_Call

    def visit_Lambda(self, op: Lambda, *, parameters: Any, body: Any) -> sge.Expression:
        return sge.Lambda(this=body, expressions=list(parameters))

    def visit_TableExpression(self, op: TableExpression, *, text: str, **_: Any) -> sge.Expression:
        return sge.Table(this=sge.Var(this=text))

    def visit_ScalarUDF(self, op: ops.ScalarUDF, **operands: Any) -> sge.Expression:
        # By its name alone: sqlglot would rewrite the functions that it believes it knows.
        return sge.Anonymous(this=op.__func_name__, expressions=list(operands.values()))

    def visit_NonNullLiteral(self, op: ops.Literal, *, value: Any, dtype: dt.DataType) -> sge.Expression:
        if dtype.is_decimal() or dtype.is_timestamp():
            return sge.Var(this=literal(value))
        return super().visit_NonNullLiteral(op, value=value, dtype=dtype)

    def visit_InSubquery(self, op: ops.InSubquery, *, rel: Any, needle: Any) -> sge.Expression:
        # Unlike a plain IN, it means the same on a Distributed table.
        return sge.In(this=needle, query=sge.Subquery(this=rel.this), is_global=True)

    def visit_FloorDivide(self, op: ops.FloorDivide, *, left: Any, right: Any) -> sge.Expression:
        # ibis divides as floats, which cannot hold a time in nanoseconds.
        by_count = isinstance(op.right, ops.Literal) and op.right.dtype.is_integer() and op.right.value > 0
        if not (by_count and op.left.dtype.is_integer()):
            return super().visit_FloorDivide(op, left=left, right=right)
        call = self.f.anon
        return call.minus(call.intDiv(left, right), call.less(call.modulo(left, right), 0))

    def visit_Substring(self, op: ops.Substring, **operands: Any) -> sge.Expression:
        by_bytes = super().visit_Substring(op, **operands)
        given = (by_bytes.args.get(name) for name in ("this", "start", "length"))
        return self.f.anon.substringUTF8(*(operand for operand in given if operand is not None))

    def visit_StructField(self, op: ops.StructField, *, arg: Any, field: str) -> sge.Expression:
        # ibis adds a cast, which makes every field Nullable and fails on an array.
        return self.f.anon.tupleElement(arg, op.arg.dtype.names.index(field) + 1)

    def visit_Min(self, op: ops.Min, *, arg: Any, where: Any) -> sge.Expression:
        return self.agg.min(self._null_if_none(op, arg), where=where)

    def visit_Max(self, op: ops.Max, *, arg: Any, where: Any) -> sge.Expression:
        return self.agg.max(self._null_if_none(op, arg), where=where)

    def _null_if_none(self, op: ops.Reduction, arg: Any) -> Any:
        """Of no rows, ClickHouse would give the year 1970."""
        return self.f.anon.toNullable(arg) if op.dtype.is_timestamp() else arg

    def visit_Lag(self, op: ops.Lag, *, arg: Any, **more: Any) -> sge.Expression:
        return super().visit_Lag(op, arg=self.f.anon.toNullable(arg), **more)

    def visit_Lead(self, op: ops.Lead, *, arg: Any, **more: Any) -> sge.Expression:
        return super().visit_Lead(op, arg=self.f.anon.toNullable(arg), **more)

    def visit_CountDistinct(self, op: ops.CountDistinct, *, arg: Any, where: Any) -> sge.Expression:
        return self.agg.uniqExact(arg, where=where)

    def visit_Quantile(self, op: ops.Quantile, *, arg: Any, where: Any, **_: Any) -> sge.Expression:
        return self._nearest_rank("quantile", arg, [op.quantile.value], where)

    def visit_MultiQuantile(self, op: ops.MultiQuantile, *, arg: Any, where: Any, **_: Any) -> sge.Expression:
        return self._nearest_rank("quantiles", arg, op.quantile.value, where)

    def visit_Median(self, op: ops.Median, *, arg: Any, where: Any) -> sge.Expression:
        return self._nearest_rank("quantile", arg, [0.5], where)

    def _nearest_rank(self, function: str, arg: Any, levels: Any, where: Any) -> sge.Expression:
        """One aggregate, so that it also works over a window."""
        listed = ", ".join(repr(float(level) * JUST_BELOW) for level in levels)
        name = f"{function}ExactWeighted{'' if where is None else 'If'}({listed})"
        operands = [arg, sge.convert(1)] if where is None else [arg, sge.convert(1), where]
        return sge.Anonymous(this=name, expressions=operands)

"""Values and names written as ClickHouse SQL."""

from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any

import ibis.expr.datatypes as dt
from ibis.backends.sql.datatypes import ClickHouseType

from traceeval.common.window import nanoseconds, parse_time

MONEY = dt.Decimal(38, 12)
TIMESTAMP = dt.Timestamp("UTC", 9)


def quote(text: str) -> str:
    """A SQL string literal."""
    return (
        "'" + text.replace("\\", "\\\\").replace("'", "\\'").replace("\0", "\\0").replace("\n", "\\n") + "'"
    )


def identifier(name: str) -> str:
    return "`" + name.replace("\\", "\\\\").replace("`", "\\`") + "`"


def type_name(dtype: dt.DataType | str) -> str:
    return ClickHouseType.to_string(dt.dtype(dtype))


def default_of(dtype: dt.DataType | str) -> str:
    return f"defaultValueOfTypeName({quote(type_name(dtype))})"


def structure(schema: Mapping[str, Any]) -> str:
    """Columns with their ibis types, as CREATE TABLE and `file()` take them."""
    return ", ".join(f"{identifier(name)} {type_name(dtype)}" for name, dtype in schema.items())


def literal(value: bool | int | float | str | Decimal | datetime) -> str:
    """An exact constant. A time without an offset is UTC."""
    match value:
        case str():
            return quote(value)
        case Decimal():
            # From text: ClickHouse reads a bare number as a float, and truncates that.
            return f"toDecimal128('{value:f}', {max(MONEY.scale, -int(value.as_tuple().exponent))})"
        case datetime():
            return f"fromUnixTimestamp64Nano(toInt64({nanoseconds(parse_time(value))}), 'UTC')"
    return str(value).lower()

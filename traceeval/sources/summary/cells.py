"""Which column of a summary table holds each field, and its cells as exact values."""

import re
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from typing import Any

import ibis.expr.types as ir

from traceeval.clickhouse import MONEY, TIMESTAMP, arrays, cast, const, fn, is_in, table_expression, when
from traceeval.errors import TraceevalError
from traceeval.schema.settings import SUMMARY_FIELDS, Settings
from traceeval.schema.spans import lowered, parse_amount, parse_flag
from traceeval.sources.summary.tables import Table

# Besides a field's own name and its attribute keys, such as `app.scenario`. Case and punctuation are free.
OTHER_NAMES = {
    "started_at": "start_time start_at started timestamp",
    "ended_at": "end_time finished_at",
    "root_name": "trace_name span_name",
    "service": "service_name",
    "environment": "env",
    "models": "model model_name",
    "completed": "is_completed",
    "end_to_end_latency_ms": "latency_ms duration_ms e2e_latency_ms total_latency_ms",
    "end_to_end_latency_s": "latency_s duration_s e2e_latency_s latency_seconds duration_seconds latency_sec",
    "input_tokens": "prompt_tokens",
    "output_tokens": "completion_tokens",
    "total_cost_usd": "cost_usd total_cost cost llm.observed_cost_usd",
    "cost_state": "accounting_state",
    "synthetic_traffic": "synthetic is_synthetic",
    "deleted_user_data": "user_data_deleted deleted_user",
    "input": "root_input user_input prompt",
    "output": "root_output response completion answer",
}
NO_TEXT = ["", "\\N", "NULL", "null"]
NO_VALUE = ["", "\\n", "null", "none", "nan", "nat", "na", "n/a", "#n/a", "<na>", "-"]
_YEAR_FIRST = r"^\d{4}[-/.]\d\d?[-/.]\d\d?([ tT]|$)"
_MONTH_NAMED = r"^(\w{3},? )?\d\d?[ -][A-Za-z]{3,9}[ -]\d{4}\b"
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_GROUPED = r"^[1-9]\d{0,2}(,\d{3})+(\.\d+)?$"


def folded(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def find_column(columns: Iterable[str], names: Iterable[str], origin: str) -> str | None:
    """The column under the first of the names that is there."""
    columns = list(columns)
    for name in names:
        found = (
            [name] if name in columns else [column for column in columns if folded(column) == folded(name)]
        )
        if found[1:]:
            raise TraceevalError(f"{origin} has both `{found[0]}` and `{found[1]}`. Remove or rename one.")
        if found:
            return found[0]
    return None


def names_of(field: str, given: Mapping[Any, str], settings: Settings) -> list[str]:
    if field in given:
        return [given[field]]
    keys = settings.mapping().fields.get(field, [])
    return [*settings.attributes.get(field, []), field, *keys, *OTHER_NAMES.get(field, "").split()]


class Cells:
    """Reads fields from a table. `unreadable` gathers the tests for cells that must not pass as unknown."""

    def __init__(self, table: Table, given: Mapping[Any, str], settings: Settings) -> None:
        self.table = table
        self.columns: dict[str, str] = {}
        for field in SUMMARY_FIELDS:
            if column := find_column(table.columns, names_of(field, given, settings), table.name):
                self.columns[field] = column
        for field in given:
            self.require(field, f"`{given[field]}`, which traceeval.yml names")
        # What the team mapped goes before a column that is only named like the field in the other unit.
        for field in given:
            if field.endswith("_s"):
                self.columns.pop(field.removesuffix("_s") + "_ms", None)
        self.require("trace_id", "`trace_id`")
        self.unreadable: dict[str, tuple[ir.BooleanValue, str]] = {}
        self._rows: ir.Table | None = None

    def require(self, field: str, what: str) -> None:
        if field not in self.columns:
            raise TraceevalError(
                f"{self.table.name} has no column {what}. Name its columns under `summary` in traceeval.yml; "
                f"it has {', '.join(list(self.table.columns)[:40])}."
            )

    @property
    def rows(self) -> ir.Table:
        if self._rows is None:
            schema = dict.fromkeys(self.table.columns, "string")
            self._rows = table_expression(self.table.sql(), schema, self.table.engine)
        return self._rows

    def _type(self, field: str) -> str:
        return self.table.columns.get(self.columns.get(field, ""), "")

    def raw(self, field: str) -> ir.StringValue:
        """The cell as text; "" when it is NULL or there is no such column."""
        if field not in self.columns:
            return const("")
        nested = re.search(r"(Array|Map|Tuple)\(|JSON", self._type(field))
        text = fn("toJSONString" if nested else "toString", self.rows[self.columns[field]])
        return cast(fn("ifNull", text, ""), "!string")

    def _trimmed(self, field: str) -> ir.StringValue:
        return fn(
            "replaceRegexpAll", fn("toValidUTF8", self.raw(field)), r"^[\s\x{a0}]+|[\s\x{a0}\x00]+$", ""
        )

    def _value(self, field: str) -> ir.StringValue:
        if "String" not in self._type(field):
            return fn("nullIf", fn("nullIf", self.raw(field), "nan"), "").fill_null("")
        text = self._trimmed(field)
        return when(is_in(lowered(text), NO_VALUE), "", text)

    def _checked(self, field: str, is_bad: ir.BooleanValue, remedy: str) -> None:
        if field in self.columns:
            self.unreadable[self.columns[field]] = (fn("ifNull", is_bad, False), remedy)

    def text(self, field: str) -> ir.StringValue:
        if field not in self.columns:
            return cast(None, "string")
        return when(is_in(self._trimmed(field), NO_TEXT), None, self._trimmed(field))

    def trace_id(self) -> ir.StringValue:
        text = fn("ifNull", self.text("trace_id"), "")
        if "FixedString(16)" in self._type("trace_id"):  # OpenTelemetry's own 16 bytes
            text = when(_matches(text, "^[!-~]*$"), text, fn("hex", self.rows[self.columns["trace_id"]]))
        return cast(when(_matches(text, "^[0-9A-Fa-f]{32}$"), fn("lower", text), text), "!string")

    def names(self, field: str) -> ir.ArrayValue:
        text = fn("ifNull", self.text(field), "")
        items = when(
            _matches(text, r'^\[\s*"'),
            fn("JSONExtract", text, "Array(String)", type="array<string>"),
            fn("splitByChar", ",", fn("replaceRegexpAll", text, r"^\[|\]$|'", "")),
        )
        items = arrays.where(lambda item: item != "", arrays.each(lambda item: fn("trimBoth", item), items))
        return fn("arraySort", fn("arrayDistinct", items))

    def flag(self, field: str) -> ir.BooleanValue:
        if field not in self.columns:
            return cast(None, "boolean")
        code = parse_flag(self._value(field))
        self._checked(field, code == 3, "Write true or false.")
        return when(code == 0, None, code == 2)

    def _digits(self, field: str, whole: bool = False) -> ir.StringValue:
        """A number as a spreadsheet may show it, in plain digits. One that reads two ways is unreadable."""
        text = self._value(field)
        if "String" not in self._type(field):
            return text
        text = fn("replaceRegexpAll", text, r"[\s\x{a0}\x{202f}$]|^USD|USD$", "")
        # 1,234 and 1.234 are a thousand and more in one country, and little over one in the next.
        dot_may_group = whole or (self.table.separator == ";" and field.endswith("_ms"))
        doubtful = "[.]" if whole else "[.,]" if dot_may_group else ","
        is_doubtful = _matches(text, rf"^[1-9]\d{{0,2}}{doubtful}\d{{3}}$")
        plain = when(
            _matches(text, _GROUPED), fn("replaceAll", text, ",", ""), fn("replaceOne", text, ",", ".")
        )
        # An amount that is a word is an unknown cost; any other cell that is no number is a mistake.
        is_word = ~_matches(text, r"\pN") if field.endswith("_usd") else text == ""
        remedy = "Write plain numbers such as 1234.5, with no unit or thousands separator."
        self._checked(field, is_doubtful | ~(is_word | _matches(plain, _NUMBER)), remedy)
        return plain

    def _number(
        self, field: str, convert: Callable[[ir.DecimalValue], ir.Value], whole: bool = False
    ) -> ir.Value:
        if field not in self.columns:
            return cast(None, "int64")
        digits = self._digits(field, whole)
        number = fn("toDecimal128OrNull", fn("nullIf", digits, ""), 18, type=MONEY)
        return convert(when((number >= 0) & (number < const(Decimal(10**15))), number, None))

    def count(self, field: str) -> ir.IntegerValue:
        return self._number(field, _floor, whole=True)

    def weight(self, field: str) -> ir.FloatingValue:
        return self._number(
            field, lambda number: when(number >= 1, fn("toFloat64", number, type="float64"), None)
        )

    def milliseconds(self, field: str) -> ir.IntegerValue:
        """Rounded down, from the column in milliseconds or else the one in seconds."""
        if field in self.columns:
            return self._number(field, _floor)
        return self._number(
            field.removesuffix("_ms") + "_s", lambda seconds: _floor(fn("multiply", seconds, 1000))
        )

    def amount(self, field: str) -> ir.DecimalValue:
        return parse_amount(self._digits(field)) if field in self.columns else cast(None, MONEY)

    def is_given(self, field: str) -> ir.BooleanValue:
        return self._value(field) != ""

    def time(self, field: str) -> ir.TimestampValue:
        """UTC unless the cell has an offset. A number is seconds since 1970, or their 1000th parts."""
        if "DateTime" in self._type(field):
            return fn("toTimeZone", self.rows[self.columns[field]], "UTC", type=TIMESTAMP)
        text = self._value(field)
        number = fn(
            "toDecimal128OrNull", when(_matches(text, r"^\d{9,19}(\.\d+)?$"), text, None), 9, type=MONEY
        )
        scale = when(
            *(part for power in (9, 6, 3) for part in (number < 5 * 10 ** (18 - power), 10**power)), 1
        )
        # The parser needs a padded date, and guesses at one that begins with the day or the month.
        spelled = fn("replaceRegexpOne", text, r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)", r"\1-0\2-0\3")
        spelled = fn("replaceRegexpOne", spelled, r"^(\d{4})-0?(\d\d)-0?(\d\d)", r"\1-\2-\3")
        spelled = when(_matches(text, f"{_YEAR_FIRST}|{_MONTH_NAMED}"), spelled, "")
        time = fn(
            "coalesce",
            fn("parseDateTime64BestEffortOrNull", spelled, 9, "UTC", type=TIMESTAMP),
            fn("fromUnixTimestamp64Nano", _floor(fn("multiply", number, scale)), "UTC"),
        )
        self._checked(
            field, time.isnull() & (text != ""), "Write times with the year first, as 2026-06-01 09:30:00."
        )
        return time


def _matches(text: ir.StringValue, pattern: str) -> ir.BooleanValue:
    return fn("match", text, pattern, type="boolean")


def _floor(number: ir.DecimalValue) -> ir.IntegerValue:
    return fn("accurateCastOrNull", fn("floor", number), "Int64", type="int64")

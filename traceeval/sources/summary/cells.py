"""Which column of a summary table holds each field, and its cells as exact values."""

import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import ibis
import ibis.expr.types as ir

from traceeval.clickhouse import functions as ch
from traceeval.clickhouse.sql import MONEY
from traceeval.common.wording import listed
from traceeval.errors import TraceevalError
from traceeval.schema.settings import SUMMARY_FIELDS, Settings
from traceeval.schema.values import NO_WORDS, distinct_names, lowered, parse_amount, parse_flag
from traceeval.sources.batches import FIRST_YEAR, LAST_YEAR
from traceeval.sources.summary.tables import Table, refuse_other_format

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
    "time_to_first_token_ms": "ttft_ms",
    "time_to_first_token_s": "ttft_s",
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
_COMPACT = r"^([12]\d{3})(\d\d)(\d\d)T?(\d\d)(\d\d)"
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
    keys = [key for key in settings.mapping().fields.get(field, []) if key != "$name"]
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

    def require(self, field: str, what: str) -> None:
        if field not in self.columns:
            refuse_other_format(self.table.name, self.table.columns)
            raise TraceevalError(
                f"{self.table.name} has no column {what}. Name its columns under `summary` in traceeval.yml; "
                f"it has {listed(self.table.columns, 40)}."
            )

    @cached_property
    def rows(self) -> ir.Table:
        return self.table.engine.table_at(self.table.sql(), dict.fromkeys(self.table.columns, "string"))

    def _type(self, field: str) -> str:
        return self.table.columns.get(self.columns.get(field, ""), "")

    def raw(self, field: str) -> ir.StringValue:
        """The cell as text; "" when it is NULL or there is no such column."""
        if field not in self.columns:
            return ibis.literal("")
        cell = self.rows[self.columns[field]]
        text = (
            ch.to_json(cell)
            if re.search(r"(Array|Map|Tuple)\(|JSON", self._type(field))
            else ch.to_text(cell)
        )
        return ch.cast(text.fill_null(""), "!string")

    def _trimmed(self, field: str) -> ir.StringValue:
        return ch.valid_utf8(self.raw(field)).re_replace(r"^[\s\x{a0}]+|[\s\x{a0}\x00]+$", "")

    def _value(self, field: str) -> ir.StringValue:
        if "String" not in self._type(field):
            return self.raw(field).nullif("nan").fill_null("")
        text = self._trimmed(field)
        return ch.is_in(lowered(text), NO_VALUE).ifelse("", text)

    def _checked(self, field: str, is_bad: ir.BooleanValue, remedy: str) -> None:
        if field in self.columns:
            self.unreadable[self.columns[field]] = (is_bad.fill_null(False), remedy)

    def text(self, field: str) -> ir.StringValue:
        if field not in self.columns:
            return ibis.null("string")
        text = self._trimmed(field)
        return ch.is_in(text, NO_TEXT).ifelse(None, text)

    def trace_id(self) -> ir.StringValue:
        text = self.text("trace_id").fill_null("")
        if "FixedString(16)" in self._type("trace_id"):  # OpenTelemetry's own 16 bytes
            text = text.re_search("^[!-~]*$").ifelse(text, ch.to_hex(self.rows[self.columns["trace_id"]]))
        return ch.cast(text.re_search("^[0-9A-Fa-f]{32}$").ifelse(ch.lower_ascii(text), text), "!string")

    def names(self, field: str) -> ir.ArrayValue:
        text = self.text(field).fill_null("")
        plain = text.re_replace(r"^\[|\]$|'", "").split(",")
        return distinct_names(text.re_search(r'^\[\s*"').ifelse(ch.json_as(text, "array<!string>"), plain))

    def flag(self, field: str) -> ir.BooleanValue:
        if field not in self.columns:
            return ibis.null("boolean")
        text = self._value(field)
        flag = parse_flag(text, otherwise=None)
        self._checked(field, flag.isnull() & ~ch.is_in(lowered(text), NO_WORDS), "Write true or false.")
        return flag

    def _digits(self, field: str, whole: bool = False) -> ir.StringValue:
        """A number as a spreadsheet may show it, in plain digits. One that reads two ways is unreadable."""
        text = self._value(field)
        if "String" not in self._type(field):
            return text
        text = text.re_replace(r"[\s\x{a0}\x{202f}$]|^USD|USD$", "")
        # 1,234 and 1.234 are a thousand and more in one country, and little over one in the next.
        dot_may_group = whole or (self.table.separator == ";" and field.endswith("_ms"))
        doubtful = "[.]" if whole else "[.,]" if dot_may_group else ","
        is_doubtful = text.re_search(rf"^[1-9]\d{{0,2}}{doubtful}\d{{3}}$")
        plain = text.re_search(_GROUPED).ifelse(text.replace(",", ""), text.replace(",", "."))
        # An amount that is a word is an unknown cost; any other cell that is no number is a mistake.
        is_word = ~text.re_search(r"\pN") if field.endswith("_usd") else text == ""
        remedy = "Write plain numbers such as 1234.5, with no unit or thousands separator."
        self._checked(field, is_doubtful | ~(is_word | plain.re_search(_NUMBER)), remedy)
        return plain

    def _number(self, field: str, whole: bool = False) -> ir.DecimalValue:
        if field not in self.columns:
            return ibis.null("decimal(38, 18)")
        number = ch.parse_decimal(self._digits(field, whole).nullif(""), 18)
        return ((number >= 0) & (number < 10**15)).ifelse(number, None)

    def count(self, field: str) -> ir.IntegerValue:
        return ch.to_integer(self._number(field, whole=True))

    def weight(self, field: str) -> ir.FloatingValue:
        number = self._number(field)
        return (number >= 1).ifelse(ch.to_float(number), None)

    def milliseconds(self, field: str) -> ir.IntegerValue:
        """Rounded down, from the column in milliseconds or else the one in seconds."""
        if field in self.columns:
            return ch.to_integer(self._number(field))
        return ch.to_integer(ch.multiply(self._number(field.removesuffix("_ms") + "_s"), 1000))

    def amount(self, field: str) -> ir.DecimalValue:
        return parse_amount(self._digits(field)) if field in self.columns else ibis.null(MONEY)

    def is_given(self, field: str) -> ir.BooleanValue:
        return self._value(field) != ""

    def time(self, field: str) -> ir.TimestampValue:
        """UTC unless the cell has an offset. A number is seconds since 1970, or their 1000th parts."""
        if "DateTime" in self._type(field):
            time, is_unread = ch.in_utc(self.rows[self.columns[field]]), ibis.literal(False)
        else:
            time = _parsed_time(self._value(field))
            is_unread = time.isnull() & self.is_given(field)
        remedy = f"Write times from {FIRST_YEAR} to {LAST_YEAR} with the year first, as 2026-06-01 09:30:00."
        self._checked(field, is_unread | ~time.year().between(FIRST_YEAR, LAST_YEAR), remedy)
        return time


def _parsed_time(text: ir.StringValue) -> ir.TimestampValue:
    # As a count from 1970, 20260601103000 would be a day in that year.
    text = text.re_replace(_COMPACT + r"(\d\d)\.?(\d{3})Z?$", r"\1-\2-\3 \4:\5:\6.\7")
    text = text.re_replace(_COMPACT + r"(\d\d)Z?$", r"\1-\2-\3 \4:\5:\6")
    text = text.re_replace(_COMPACT + "Z?$", r"\1-\2-\3 \4:\5")
    number = ch.parse_decimal(text.re_search(r"^\d{9,19}(\.\d+)?$").ifelse(text, None), 9)
    scale = ibis.cases(*((number < 5 * 10 ** (18 - power), 10**power) for power in (9, 6, 3)), else_=1)
    # The parser needs a padded date, and guesses at one that begins with the day or the month.
    spelled = text.re_replace(r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)", r"\1-0\2-0\3")
    spelled = spelled.re_replace(r"^(\d{4})-0?(\d\d)-0?(\d\d)", r"\1-\2-\3")
    spelled = text.re_search(f"{_YEAR_FIRST}|{_MONTH_NAMED}").ifelse(spelled, "")
    count = ch.whole_or_null(ch.multiply(number, scale))
    # A count that ends before 1973 is more likely a far year in a larger unit.
    return ch.parse_timestamp(spelled).fill_null(ch.from_nanoseconds((count >= 10**17).ifelse(count, None)))

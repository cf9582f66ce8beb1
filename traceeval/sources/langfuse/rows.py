"""Each of Langfuse's tables as SQL that gives rows of one shape, under the keys of the Langfuse SDK."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from traceeval.clickhouse import TIMESTAMP, quote
from traceeval.errors import TraceevalError
from traceeval.schema.mapping import BLANKS
from traceeval.schema.spans import BAG, KeysInUse
from traceeval.sources.base import Scan, StoredTable

EVENT, OBSERVATION, TRACE, SCORE = range(4)
ROW = {
    "what": "int64",
    "version": "int64",
    "deleted": "boolean",
    "span_id": "string",
    "parent_id": "string",
    "is_root": "boolean",  # of a score: it is on the whole trace
    "name": "string",
    "status": "string",  # of a score: its value
    "status_message": "string",
    "start_ns": "int64",
    "end_ns": "int64",  # 0 when it has not ended
    "service": "string",
    "scope": "string",
    "attributes": BAG,
    "resource": BAG,
}

# The columns that tell each table, besides `project_id`, `event_ts` and `is_deleted`.
TELLING_COLUMNS = {
    "events_full": {"trace_id", "span_id", "parent_span_id", "start_time", "metadata_names"},
    "observations": {"trace_id", "id", "parent_observation_id", "start_time"},
    "traces": {"id", "timestamp", "tags", "metadata"},
    "scores": {"trace_id", "id", "timestamp", "value", "data_type"},
}
_TRACE_KEYS = {
    "langfuse.release": "release",
    "langfuse.version": "version",
    "user.id": "user_id",
    "session.id": "session_id",
}
_ENVIRONMENT = "langfuse.environment"
_PROBE_BYTES = max(map(len, BLANKS)) + 1
_NO_BAG = "CAST(map(), 'Map(String, String)')"
# An OpenTelemetry span's own attributes are kept under these names in the metadata.
_SPAN, _RESOURCE = "attributes.", "resourceAttributes."


def role_of(columns: Iterable[str]) -> str | None:
    """Which of Langfuse's tables has these columns."""
    shared = {"project_id", "event_ts", "is_deleted"}
    return next((role for role, own in TELLING_COLUMNS.items() if own | shared <= set(columns)), None)


def tables_beside(table: StoredTable) -> list["Rows"]:
    """Those that hold rows. An upgraded server has its older traces in v3's and its newer ones in v4's."""
    tables = {role: table.beside(role) for role in TELLING_COLUMNS}
    if table.name != "events_core":
        tables[role_of(table.columns()) or ""] = table
    elif not tables["events_full"].columns():
        raise TraceevalError("events_core cuts each payload to 200 characters. Grant SELECT on events_full.")
    found = [Rows(role, stored, frozenset(stored.columns())) for role, stored in tables.items()]
    return [
        rows
        for rows in found
        if role_of(rows.columns) == rows.role
        and table.engine.rows(f"SELECT 1 FROM {rows.table.path} LIMIT 1")
    ]


@dataclass(frozen=True)
class Rows:
    role: str
    table: StoredTable
    columns: frozenset[str]
    test: str = "true"

    @property
    def is_scores(self) -> bool:
        return self.role == "scores"

    @property
    def _trace_id(self) -> str:
        return "id" if self.role == "traces" else "trace_id"

    @property
    def _time(self) -> str:
        return "start_time" if "start_time" in self.columns else "timestamp"

    def of_project(self, project: str) -> "Rows":
        return replace(self, test=f"project_id = {quote(project)}")

    def distinct(self, column: str) -> list[str]:
        query = f"SELECT DISTINCT toString({column}) AS found FROM {self.table.path} WHERE {self.test}"
        return [row["found"] for row in self.table.engine.rows(query)]

    def starts(self, scan: Scan) -> str:
        rows = self.table.rows(dict.fromkeys(sorted(self.columns), "string") | {self._time: TIMESTAMP})
        scanned = self.table.engine.to_sql(rows.filter(scan.covers(rows[self._time])))
        named = f"{self._trace_id} AS trace_id, {_ns(self._time)} AS start_ns"
        return f"SELECT {named} FROM ({scanned}) WHERE {self.test}"

    def keys_in_use(self, chosen: str) -> KeysInUse:
        names = f"SELECT DISTINCT toValidUTF8(arrayJoin({self._metadata}).1) AS key {self._from(chosen)}"
        found = {row["key"] for row in self.table.engine.rows(names)}
        resource = {name for name in found if name.startswith(_RESOURCE)}
        return KeysInUse(
            span=frozenset(
                {name.removeprefix(_SPAN) for name in found - resource} | self._attributes().keys()
            ),
            resource=frozenset({name.removeprefix(_RESOURCE) for name in resource} | {_ENVIRONMENT}),
        )

    def select(self, chosen: str, keys: KeysInUse, cut: frozenset[str], content: bool) -> str:
        """`trace_id` and ROW where the trace id passes `chosen`, with the `cut` keys' values shortened."""
        # A v4 row outranks its v3 twin, which dual mode writes too.
        rank = 2**60 if self.role == "events_full" else 0
        values = {
            "trace_id": self._text(self._trace_id),
            "version": f"toUnixTimestamp64Micro(toDateTime64(event_ts, 6)) + {rank}",
            "deleted": "is_deleted != 0",
            "name": self._text("name"),
            "start_ns": _ns(self._time),
        } | (self._score() if self.is_scores else self._span(keys, cut, content))
        absent = {"string": "''", "int64": "0", BAG: _NO_BAG}
        types = {"string": "String", "int64": "Int64", "boolean": "UInt8", BAG: "Map(String, String)"}
        shape = {"trace_id": "string"} | ROW
        # Two steps, because an alias would hide the table's column of the same name.
        inner = ", ".join(
            f"CAST({values.get(name) or absent[dtype]}, '{types[dtype]}') AS row_{name}"
            for name, dtype in shape.items()
        )
        outer = ", ".join(f"row_{name} AS {name}" for name in shape)
        return f"SELECT {outer} FROM (SELECT {inner} {self._from(chosen)})"

    def _from(self, chosen: str) -> str:
        return f"FROM {self.table.path} WHERE {self.test} AND {self._trace_id} {chosen}"

    def _text(self, column: str) -> str:
        """Columns came with releases, so any may be missing."""
        return f"ifNull(toString({column}), '')" if column in self.columns else "''"

    def _score(self) -> dict[str, str]:
        label = self._text("string_value")
        return {
            "what": str(SCORE),
            "span_id": "id",
            "is_root": f"{self._text('observation_id')} = ''",
            # Corrections and free text are content, which a snapshot must not hold.
            "status": f"multiIf(data_type NOT IN ('NUMERIC', 'CATEGORICAL', 'BOOLEAN'), '', "
            f"data_type = 'NUMERIC' OR {label} = '', toString(value), {label})",
        }

    def _span(self, keys: KeysInUse, cut: frozenset[str], content: bool) -> dict[str, str]:
        def from_metadata(name: str, column: str) -> str:
            own = self._text(column)
            return f"if({own} != '', {own}, arrayFirst(pair -> pair.1 = '{name}', {self._metadata}).2)"

        own = [
            f"({quote(key)}, {value})"
            for key, value in self._attributes().items()
            if content or key in keys.span
        ]
        unprefixed = f"if(startsWith(pair.1, '{_SPAN}'), substring(pair.1, {len(_SPAN) + 1}), pair.1)"
        of_span = (
            f"arrayMap(pair -> ({unprefixed}, pair.2),"
            f" arrayFilter(pair -> NOT startsWith(pair.1, '{_RESOURCE}'), {self._metadata}))"
        )
        of_resource = (
            f"arrayMap(pair -> (substring(pair.1, {len(_RESOURCE) + 1}), pair.2),"
            f" arrayFilter(pair -> startsWith(pair.1, '{_RESOURCE}'), {self._metadata}))"
        )
        pairs = f"arrayConcat([{', '.join(own)}], {of_span})"
        values = {
            "service": from_metadata(f"{_RESOURCE}service.name", "service_name"),
            "scope": from_metadata("scope.name", "scope_name"),
            "attributes": _bag(pairs, None) if content else _bag(pairs, keys.span, cut),
            "resource": _bag(
                f"arrayPushBack({of_resource}, ('{_ENVIRONMENT}', {self._text('environment')}))",
                keys.resource,
            ),
        }
        if self.role == "traces":
            return values | {
                "what": str(TRACE),
                "span_id": "concat('t-', id)",
                "is_root": "0",
                "status": "'unset'",
            }
        v4 = self.role == "events_full"
        span_id, parent = ("span_id", "parent_span_id") if v4 else ("id", "parent_observation_id")
        return values | {
            "what": f"multiIf({span_id} = concat('t-', trace_id), {TRACE}, "
            f"type = 'EVENT', {EVENT}, {OBSERVATION})",
            "span_id": span_id,
            "parent_id": f"if({self._text(parent)} = concat('t-', trace_id), '', {self._text(parent)})",
            "is_root": "is_app_root" if "is_app_root" in self.columns else "0",
            "status": f"if({self._text('level')} = 'ERROR', 'error', 'unset')",
            "status_message": self._text("status_message"),
            "end_ns": f"ifNull({_ns('end_time')}, if(type = 'EVENT', {_ns('start_time')}, 0))",
        }

    @property
    def _metadata(self) -> str:
        """Pairs, last first, in which an object also gives its members as `name.member`."""
        v4 = self.role == "events_full"
        stored = (
            "metadata_names, metadata_values"
            if v4
            else "CAST(mapKeys(metadata), 'Array(String)'), mapValues(metadata)"
        )
        members = (
            "arrayMap(member -> (concat(key, '.', member.1), member.2), "
            "JSONExtractKeysAndValues(if(startsWith(text, '{'), text, ''), 'String'))"
        )
        whole = f"if(concat(key, '.') IN ('{_SPAN}', '{_RESOURCE}'), [], [(key, text)])"
        return (
            f"arrayReverse(arrayFlatten(arrayMap((key, text) -> arrayConcat({members}, {whole}), {stored})))"
        )

    def _attributes(self) -> dict[str, str]:
        """The SDK's key for each column."""
        found = {key: self._text(column) for key, column in _TRACE_KEYS.items() if column in self.columns}
        # "default" is what Langfuse writes for none, so it goes after the resource's own keys.
        found[_ENVIRONMENT] = f"if({self._text('environment')} = 'default', '', {self._text('environment')})"
        if "tags" in self.columns:
            found["langfuse.trace.tags"] = "if(empty(tags), '', toJSONString(tags))"
        if self.role == "traces":
            return found | {
                f"langfuse.trace.{name}": self._text(name) for name in ("name", "input", "output")
            }
        is_trace = "span_id = concat('t-', trace_id)" if self.role == "events_full" else "false"
        for name in ("input", "output"):
            found[f"langfuse.trace.{name}"] = f"if({is_trace}, {self._text(name)}, '')"
            found[f"langfuse.observation.{name}"] = f"if({is_trace}, '', {self._text(name)})"
        cost = self._details("cost_details")
        if self.role == "observations" and "total_cost" in self.columns:  # v4's is 0 when it is not known
            total = "ifNull(concat('{\"total\":', toString(nullIf(total_cost, 0)), '}'), '')"
            cost = f"if({cost} = '', {total}, {cost})"
        return found | {
            "langfuse.trace.name": self._text("trace_name"),
            "langfuse.observation.type": "lower(type)",
            "langfuse.observation.model.name": self._text("provided_model_name"),
            "langfuse.observation.usage_details": self._details("usage_details"),
            "langfuse.observation.cost_details": cost,
        }

    def _details(self, column: str) -> str:
        """A map as JSON. Zeros alone do not make a call of what is no model call."""
        cases = (
            f"arrayExists(amount -> amount != 0 OR type IN ('GENERATION', 'EMBEDDING'), mapValues({name})), "
            f"toJSONString({name}), "
            for name in (column, f"provided_{column}")
            if name in self.columns
        )
        return f"multiIf(false, '', {''.join(cases)}'')"


def _ns(column: str) -> str:
    return f"toUnixTimestamp64Nano(toDateTime64({column}, 9))"


def _bag(pairs: str, keys: frozenset[str] | None, cut: frozenset[str] = frozenset()) -> str:
    """The pairs with a value, and with one of the keys if any are given."""
    if keys is not None and not keys:
        return _NO_BAG
    wanted = "true" if keys is None else f"pair.1 IN ({', '.join(map(quote, sorted(keys)))})"
    pairs = f"arrayFilter(pair -> pair.2 != '' AND {wanted}, {pairs})"
    if shortened := sorted(cut & (keys or frozenset())):
        is_cut = f"pair.1 IN ({', '.join(map(quote, shortened))})"
        pairs = f"arrayMap(pair -> (pair.1, if({is_cut}, left(pair.2, {_PROBE_BYTES}), pair.2)), {pairs})"
    return pairs

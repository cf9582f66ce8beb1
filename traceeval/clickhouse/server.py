"""A ClickHouse server as an engine: read-only accounts, dropped connections and limits that cut results."""

import logging
import re
import secrets
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property

import clickhouse_connect
import pyarrow as pa
import urllib3
from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import ClickHouseError

from traceeval.clickhouse.embedded import local, received
from traceeval.clickhouse.engine import Engine, LimitError, Parameters, Query, QueryError, Reply
from traceeval.errors import TraceevalError

OLDEST_VERSION = (24, 3)
ATTEMPTS = 4
RETRY_PAUSE_SECONDS = 0.25
QUERY_TIMEOUT_SECONDS = 3600

# Under these modes a server returns part of the answer as if it were all, once one of the limits is met.
OVERFLOW_LIMITS = {
    "read_overflow_mode": ("max_rows_to_read", "max_bytes_to_read"),
    "read_overflow_mode_leaf": ("max_rows_to_read_leaf", "max_bytes_to_read_leaf"),
    "group_by_overflow_mode": ("max_rows_to_group_by",),
    "sort_overflow_mode": ("max_rows_to_sort", "max_bytes_to_sort"),
    "result_overflow_mode": ("max_result_rows", "max_result_bytes"),
    "timeout_overflow_mode": ("max_execution_time",),
    "timeout_overflow_mode_leaf": ("max_execution_time_leaf",),
    "set_overflow_mode": ("max_rows_in_set", "max_bytes_in_set"),
    "distinct_overflow_mode": ("max_rows_in_distinct", "max_bytes_in_distinct"),
    "transfer_overflow_mode": ("max_rows_to_transfer", "max_bytes_to_transfer"),
}
OTHER_CUTS = ("limit", "offset", "skip_unavailable_shards")
# A cut by these shows in the reply itself.
VISIBLE_CUTS = ("max_result_rows", "max_execution_time", "max_execution_time_leaf")
# Errors on the server's side that may pass, by their names in ClickHouse's ErrorCodes.cpp.
_PASSING = (
    "NETWORK_ERROR", "SOCKET_TIMEOUT", "ALL_CONNECTION_TRIES_FAILED", "ATTEMPT_TO_READ_AFTER_EOF",
    "TOO_MANY_SIMULTANEOUS_QUERIES",
)  # fmt: skip
_DENIED = ("AUTHENTICATION_FAILED", "REQUIRED_PASSWORD", "WRONG_PASSWORD", "UNKNOWN_USER")
_TIMED_OUT = re.compile(r"HTTP status (504|524)\b")  # the second is Cloudflare's
_OLD_DENIED_CODES = re.compile(r"Code: (192|193|194|516)\b|HTTP status 40[13]")


class Dropped(QueryError):
    """The connection failed, which may pass."""


class Abandoned(LimitError):
    """A proxy stopped waiting for the query."""


class Server(Engine):
    def __init__(self, host: str, port: int, user: str, password: str, database: str, secure: bool) -> None:
        super().__init__()
        self.label = f"ClickHouse at {host}:{port}"
        self.user = user
        self.database = database
        self._cuts: dict[str, float] = {}
        # The driver logs failures that are explained here, and a closure keeps the password out of `vars()`.
        logging.getLogger("clickhouse_connect").addHandler(_SILENCE)
        self._connect = lambda: clickhouse_connect.get_client(
            host=host,
            port=port,
            username=user,
            password=password,
            database=database,
            interface="https" if secure else "http",
            client_name="traceeval",
            send_receive_timeout=QUERY_TIMEOUT_SECONDS,
            autogenerate_session_id=False,
            query_retries=0,  # it would send a query that a proxy gave up on again, beside the first
        )

    @cached_property
    def client(self) -> Client:
        client = self.send(self._connect)
        version = str(client.server_version)
        release = tuple(map(int, re.findall(r"\d+", version)[:2]))
        if release < OLDEST_VERSION:
            raise self._too_old(version)
        self._guard_against_cuts(client)
        _use_settings(client, {"cancel_http_readonly_queries_on_client_close": 1})
        return client

    def raw(self, query: Query, form: str, parameters: Parameters = None) -> bytes:
        attempt = 1
        while True:
            try:
                return self._whole(query, form, parameters)
            except Dropped:
                # A server that never answered is more likely a wrong address than a passing fault.
                if attempt >= (ATTEMPTS if "client" in vars(self) else 2):
                    raise
            time.sleep(RETRY_PAUSE_SECONDS * 2**attempt)
            attempt += 1

    def use_settings(self, settings: Mapping[str, object]) -> None:
        """For every later query, if the account may change them."""
        _use_settings(self.client, settings)

    def _request(self, sql: str, parameters: dict[str, int | str], form: str | None) -> bytes:
        client, query_id = self.client, f"traceeval-{secrets.token_hex(12)}"
        try:
            return self.send(lambda: client.raw_query(sql, parameters, {"query_id": query_id}, fmt=form))
        except (Abandoned, Dropped, KeyboardInterrupt):
            # The server works on until it is told. An account may lack the right to tell it.
            with suppress(QueryError):
                self.send(lambda: client.raw_query(f"KILL QUERY WHERE query_id = '{query_id}' ASYNC"))
            raise

    def _arrow(self, query: Query, parameters: Parameters) -> pa.Table:
        """Made here, as a server's Arrow depends on its release and on the account's profile."""
        if not (reply := self.raw(query, "Native", parameters)):
            return pa.table({}) if isinstance(query, str) else query.schema().to_pyarrow().empty_table()
        with received(reply) as rows:
            return local().arrow(f"SELECT * FROM {rows}")

    def _whole(self, query: Query, form: str, parameters: Parameters) -> bytes:
        sql = self.to_sql(query)
        began = time.monotonic()
        reply = super().raw(sql, form, parameters)
        seconds = time.monotonic() - began
        # A failure after the first bytes cannot change the HTTP status, so it arrives in the body.
        if (rows := _row_count(reply, form)) is None:
            tail = reply[-20_000:].decode(errors="replace")
            raise self.explain(tail[tail.rindex("Code: ") :]) if "Code: " in tail else self._dropped()
        met = {"max_execution_time": seconds, "max_execution_time_leaf": seconds, "max_result_rows": rows}
        for name, limit in self._cuts.items():
            if met[name] >= limit:
                raise LimitError(
                    f"{self.label} may have cut a result at `{name}`, as its overflow mode is `break`. "
                    "Ask for a shorter window, or have the limit raised for this account."
                )
        return reply

    def _guard_against_cuts(self, client: Client) -> None:
        settings = client.server_settings
        if "limit" not in settings:  # it cut the list of settings too
            raise self._may_cut("limit", "a `limit`", 0)

        def number(name: str) -> float:
            return float(settings[name].value) if name in settings else 0

        risks = {name: (0, [name]) for name in OTHER_CUTS} | {
            mode: ("throw", list(limits))
            for mode, limits in OVERFLOW_LIMITS.items()
            if mode in settings and settings[mode].value != "throw"
        }
        for name, (safe_value, limits) in risks.items():
            active = {limit: number(limit) for limit in limits if number(limit)}
            if active and not settings[name].readonly:
                client.set_client_setting(name, safe_value)
            elif active.keys() <= set(VISIBLE_CUTS):
                self._cuts |= active
            else:
                raise self._may_cut(name, f"`{name} = {settings[name].value}`", safe_value)

    def _may_cut(self, name: str, given: str, safe_value: object) -> TraceevalError:
        return TraceevalError(
            f"{self.label} gives the account {self.user!r} {given}, under which results can be cut without "
            f"notice. Have `{name}` set to {safe_value} for this account."
        )

    def send(self, request: Callable[[], Reply]) -> Reply:
        # `from None` throughout: the driver's frames and messages are no place for a reader of a notebook.
        try:
            return request()
        except (urllib3.exceptions.HTTPError, ConnectionError) as error:
            raise self._dropped(str(error)) from None
        except ClickHouseError as error:
            # The driver shortens a long message, which ends with the error's name.
            name = getattr(error, "name", None)
            raise self.explain(f"{error}\n({name})" if name else str(error)) from None

    def explain(self, message: str) -> QueryError:
        error = super().explain(message)
        if error.name in _DENIED or _OLD_DENIED_CODES.search(message):
            return QueryError(
                f"{self.label} refused the user {self.user!r} or its password. Check the user in the URL, "
                "and the password there or in CLICKHOUSE_PASSWORD."
            )
        if error.name == "UNKNOWN_DATABASE":
            named = re.search(r"Database `?(\w+)`? does", message)
            if named and named[1] != self.database:
                return QueryError(
                    f"{self.label} has no database {named[1]!r}. Check `scratch` in traceeval.yml."
                )
            return QueryError(f"{self.label} has no database {self.database!r}. Check the path of the URL.")
        if error.name in ("READONLY", "ACCESS_DENIED"):
            grant = re.search(
                r"grant ([A-Z ]+)(?:\(.*?\)| for at least one column)? (?:ON|on) (\S+?)\.?\s", message
            )
            remedy = (
                f"GRANT {grant[1]} ON {grant[2]}" if grant else "`readonly = 0`, as `scratch` creates tables"
            )
            return QueryError(
                f"{self.label} does not let the account {self.user!r} run a query. It needs {remedy}.",
                error.name,
            )
        if _TIMED_OUT.search(message):
            return Abandoned(
                f"A proxy before {self.label} stopped waiting for a query. Have its timeout raised."
            )
        if "Max query size exceeded" in message:
            return LimitError(
                f"{self.label} refused a query for its length. Have `max_query_size` raised for this account."
            )
        if error.name in _PASSING:
            return Dropped(f"{self.label} is busy or cannot reach a shard ({error.name}). Try again later.")
        if "e.displayText()" in message:  # how servers before 21.9 word their errors
            return self._too_old("21 or earlier")
        if "Code: " not in message:
            return self._dropped(message)
        return error

    def _too_old(self, version: str) -> QueryError:
        oldest = ".".join(map(str, OLDEST_VERSION))
        return QueryError(f"{self.label} is version {version}, which is too old. Use {oldest} or later.")

    def _dropped(self, cause: str = "") -> QueryError:
        if "CERTIFICATE_VERIFY_FAILED" in cause:
            return QueryError(
                f"{self.label} has a certificate that is not trusted. Set SSL_CERT_FILE to its CA."
            )
        return Dropped(
            f"{self.label} cannot be reached, or dropped the connection. Check the host, that the port is "
            "the HTTP one (8123, or 8443 with clickhouses://), and that the server is up."
        )


def _use_settings(client: Client, settings: Mapping[str, object]) -> None:
    for name, value in settings.items():
        if name in client.server_settings and not client.server_settings[name].readonly:
            client.set_client_setting(name, value)


def _row_count(reply: bytes, form: str) -> int | None:
    """None for a reply that is not whole."""
    if not (form and reply):
        return None if reply.strip() else 0
    try:
        with received(reply) as rows:
            return local().rows(f"SELECT count() AS rows FROM {rows}")[0]["rows"]
    except QueryError:
        return None


_SILENCE = logging.NullHandler()

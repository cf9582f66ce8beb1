"""A ClickHouse server for tests: a loopback HTTP front over chDB, or the real one at TRACEEVAL_TEST_URL.

    from tests.front import front, server  # noqa: F401

    def test_something(server):
        server.run(OTEL_MAP_DDL.format(table=server.table("otel_traces")))
        server.insert("otel_traces", rows)
        te.connect(server.url())  # as a readonly=1 account

Both fixtures give a `Database` of its own to each test. `front` is for tests that need the request log or
faults, and skips on a real server. TRACEEVAL_TEST_PYTHON names a Python with another chDB for the front.
"""

import atexit
import base64
import json
import os
import pickle
import re
import secrets
import subprocess
import sys
import tempfile
import threading
from dataclasses import dataclass
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

import clickhouse_connect
import pytest

from traceeval.clickhouse.sql import quote as literal

REAL_URL = os.environ.get("TRACEEVAL_TEST_URL")
PASSWORD = "s3cret-Pw!7"
# URL parameters that are not settings, and so pass under readonly=1.
TRANSPORT = {"query", "database", "query_id", "wait_end_of_query", "client_protocol_version"}
READS = re.compile(r"\s*\(*\s*(SELECT|WITH|DESCRIBE|SHOW|EXISTS|EXPLAIN)\b", re.I)
LITERAL = re.compile(r"'(?:[^'\\]|\\.)*'", re.S)

# A process holds one chDB path, and the tests' own process needs it for the embedded engine.
WORKER = """
import os, pickle, sys
queries, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # older releases read an INSERT's rows from here
os.dup2(2, 1)
from chdb.session import Session
session = Session(sys.argv[1])
while queries.peek(1):
    try:
        result = session.query(*pickle.load(queries))
        reply = result.bytes() if result is not None else b""
    except Exception as error:
        reply = str(error)
    pickle.dump(reply, replies)
    replies.flush()
"""


class Refused(Exception):
    """An error in ClickHouse's own words."""


@dataclass
class Request:
    user: str
    sql: str
    settings: dict
    parameters: dict
    reply: bytes = b""


@dataclass
class Fault:
    pattern: str
    how: str
    skip: int
    times: int


class Front(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.accounts = {"default": ("", {})}
        self.log = []
        self.faults = []
        self.lock = threading.Lock()
        self.folder = tempfile.TemporaryDirectory()
        self.worker = subprocess.Popen(
            [os.environ.get("TRACEEVAL_TEST_PYTHON", sys.executable), "-c", WORKER, self.folder.name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=self.folder.name,
            env=os.environ | {"TZ": "Asia/Kathmandu"},  # nothing may depend on the server's zone
        )
        threading.Thread(target=self.serve_forever, daemon=True).start()
        atexit.register(self.stop)

    def stop(self):
        self.worker.communicate()
        self.folder.cleanup()

    def execute(self, sql, form="TabSeparated", parameters=None):
        sql = "".join(f"SET {name} = {literal(to)}; " for name, to in (parameters or {}).items()) + sql
        with self.lock:
            pickle.dump((sql, form), self.worker.stdin)
            self.worker.stdin.flush()
            reply = pickle.load(self.worker.stdout)
        if isinstance(reply, str):
            raise Refused(reply)
        return reply

    def answer(self, request, password, database):
        known, profile = self.accounts.get(request.user, (None, {}))
        if password != known:
            raise Refused(
                f"Code: 516. DB::Exception: {request.user}: Authentication failed: password is incorrect, "
                "or there is no user with such name. (AUTHENTICATION_FAILED)"
            )
        if database and self.execute(f"EXISTS DATABASE `{database}`").strip() != b"1":
            raise Refused(f"Code: 81. DB::Exception: Database {database} does not exist. (UNKNOWN_DATABASE)")
        sql, settings = request.sql, profile | request.settings
        if profile.get("readonly") == 1 and (
            request.settings or re.search(r"\bSETTINGS\b", LITERAL.sub("", sql))
        ):
            raise Refused("Code: 164. DB::Exception: Cannot modify a setting in readonly mode. (READONLY)")
        if profile.get("readonly") and not READS.match(sql):
            raise Refused("Code: 164. DB::Exception: Cannot execute query in readonly mode. (READONLY)")
        if sql.startswith("INSERT"):
            return self.execute(sql)
        if len(sql.encode()) > int(settings.get("max_query_size", 2**18)):
            raise Refused("Code: 62. DB::Exception: Syntax error: Max query size exceeded. (SYNTAX_ERROR)")
        sql, form = re.fullmatch(r"(.*?)(?:\s+FORMAT (\w+))?\s*", sql, re.S).groups("TabSeparated")
        if settings and (READS.match(sql) or re.search(" AS (SELECT|WITH) ", sql)):
            sql += " SETTINGS " + ", ".join(f"{name} = {literal(str(to))}" for name, to in settings.items())
        return self.execute(sql, form, request.parameters)

    def fault_for(self, sql):
        for fault in self.faults:
            if fault.times and re.search(fault.pattern, sql):
                fault.skip -= 1
                if fault.skip < 0:
                    fault.times -= 1
                    return fault.how
        return None


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        front = self.server
        parameters = dict(parse_qsl(urlsplit(self.path).query))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        credentials = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic ")).decode()
        user, _, password = credentials.partition(":")
        bound = {name: parameters.pop(name) for name in list(parameters) if name.startswith("param_")}
        settings = {name: value for name, value in parameters.items() if name not in TRANSPORT}
        request = Request(
            user or "default", f"{parameters.get('query', '')}\n{body}".strip(), settings, bound
        )
        front.log.append(request)
        try:
            reply = request.reply = front.answer(request, password, parameters.get("database"))
        except Refused as error:
            self.refuse(str(error))
            return
        half = reply[: len(reply) // 2]
        match front.fault_for(request.sql):
            case None:
                self.send(200, reply)
            case "drop":
                self.close_connection = True
            case "cut":
                self.send(200, half, length=len(reply))
                self.close_connection = True
            case "short":
                self.send(200, half)
            case "unavailable":
                self.send(503, b"<html>Service Unavailable</html>")
            case late if late.startswith("late "):
                self.send(200, half + late.removeprefix("late ").encode())
            case message:
                self.refuse(message)

    def refuse(self, message):
        code = re.search(r"Code: (\d+)", message)
        self.send(500, message.encode(), headers={"X-ClickHouse-Exception-Code": code[1] if code else "0"})

    def send(self, status, body, length=None, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": length or len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@cache
def running_front():
    return Front()


class Database:
    """A fresh database on the front."""

    scheme = "clickhouse"

    def __init__(self):
        self.name = f"traceeval_test_{secrets.token_hex(4)}"
        self.start()
        self.run(f"CREATE DATABASE {self.name}")

    def start(self):
        self.front = running_front()
        self.address = "{}:{}".format(*self.front.server_address)
        self.log = self.front.log
        self.log.clear()
        self.front.faults.clear()

    def run(self, sql):
        """Run a statement with every right; returns its rows as tab-separated text."""
        return self.front.execute(sql).decode().strip()

    def table(self, name):
        return f"{self.name}.{name}"

    def insert(self, table, rows):
        """Rows as dicts. Times are text, in UTC with a Z; a column left out takes its default."""
        lines = "\n".join(json.dumps(row, default=str) for row in rows)
        self.run(
            f"INSERT INTO {self.table(table)} SETTINGS date_time_input_format = 'best_effort', "
            f"optimize_on_insert = 0 FORMAT JSONEachRow\n{lines}"
        )

    def account(self, password=PASSWORD, readonly=1, **limits):
        """A new user with these settings in its profile, as `user:password` for `url`."""
        user = f"{self.name}_{secrets.token_hex(2)}"
        self.add_user(user, password, limits | {"readonly": readonly})
        return f"{user}:{quote(password, safe='')}"

    def add_user(self, user, password, settings):
        self.front.accounts[user] = (password, settings)

    def url(self, account=None, **options):
        query = f"?{urlencode(options)}" if options else ""
        return f"{self.scheme}://{account or self.account()}@{self.address}/{self.name}{query}"

    def fail(self, pattern, how, skip=0, times=1):
        """Spoil the replies to queries that match, after the first `skip`.

        `how` is drop (no reply), cut (half of it), short (half of it, as if whole), unavailable (a proxy's
        503), an error in ClickHouse's words, or "late " and such an error (sent after half of the reply).
        """
        self.front.faults.append(Fault(pattern, how, skip, times))

    def close(self):
        self.run(f"DROP DATABASE {self.name}")


class RealDatabase(Database):
    """A fresh database on a real server, whose account may create databases and users."""

    def start(self):
        url = urlsplit(REAL_URL)
        self.scheme, self.address = url.scheme, url.netloc.rpartition("@")[2]
        self.client = clickhouse_connect.get_client(dsn=REAL_URL, secure=url.scheme == "clickhouses")
        self.users = []

    def run(self, sql):
        return self.client.raw_query(sql).decode().strip()

    def add_user(self, user, password, settings):
        profile = ", ".join(f"{name} = {literal(str(value))}" for name, value in settings.items())
        self.run(f"CREATE USER {user} IDENTIFIED BY {literal(password)} SETTINGS {profile}")
        self.users.append(user)
        self.run(f"GRANT SELECT, INSERT, CREATE TABLE, DROP TABLE ON {self.name}.* TO {user}")

    def close(self):
        for user in self.users:
            self.run(f"DROP USER {user}")
        super().close()


@pytest.fixture
def server(monkeypatch):
    monkeypatch.delenv("CLICKHOUSE_PASSWORD", raising=False)
    monkeypatch.setattr("traceeval.clickhouse.server.RETRY_PAUSE_SECONDS", 0)
    database = RealDatabase() if REAL_URL else Database()
    yield database
    database.close()


@pytest.fixture
def front(server):
    if REAL_URL:
        pytest.skip("needs the loopback front's log or faults")
    return server

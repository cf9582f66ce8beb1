"""An imitation of a server, over chDB, for what a real one cannot give: network faults and older engines."""

import atexit
import base64
import os
import pickle
import re
import subprocess
import sys
import tempfile
import threading
from dataclasses import dataclass
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from traceeval.clickhouse.sql import quote as literal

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
    query_id: str
    reply: bytes = b""


@dataclass
class Fault:
    pattern: str
    how: str
    skip: int
    times: int


class Front(ThreadingHTTPServer):
    def __init__(self, engine=""):
        """`engine` is a folder with another release of chDB."""
        super().__init__(("127.0.0.1", 0), Handler)
        self.accounts = {"default": ("", {})}
        self.log = []
        self.faults = []
        self.lock = threading.Lock()
        self.folder = tempfile.TemporaryDirectory()
        self.worker = subprocess.Popen(
            [sys.executable, "-c", WORKER, self.folder.name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=self.folder.name,
            env=os.environ
            | {"TZ": "Asia/Kathmandu", "PYTHONPATH": str(engine)},  # nothing may depend on the server's zone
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
        if sql.startswith("KILL QUERY"):
            return b""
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
            user or "default",
            f"{parameters.get('query', '')}\n{body}".strip(),
            settings,
            bound,
            parameters.get("query_id"),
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
            case "timeout":
                self.send(504, b"<html>Gateway Timeout</html>")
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
def running_front(engine=""):
    return Front(engine)

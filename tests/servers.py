"""A database of its own for each test, on a server.

    def test_something(server):
        server.run(OTEL_MAP_DDL.format(table=server.table("otel_traces")))
        server.insert("otel_traces", rows)
        te.connect(server.url())  # as a readonly=1 account

`server` is a real one, with a second node for clusters. `front` is an imitation that logs requests
and makes faults.
"""

import json
import os
import tempfile
from functools import cache
from urllib.parse import quote, urlencode

import pytest

from tests.front import Fault, running_front
from tests.nodes import CLUSTER, LIBRARY, TOOLS, Account, Node

PASSWORD = "s3cret-Pw!7"
READER = Account(PASSWORD, {"readonly": 1}, ("SELECT ON shop.*", "SELECT ON system.parts"))
READER_IN_URL = f"reader:{quote(PASSWORD, safe='')}"


def require(path):
    if not path.exists():
        reason = f"{path} is not installed; run .ci/install-clickhouse"
        (pytest.fail if os.environ.get("TRACEEVAL_REQUIRE_CLICKHOUSE") else pytest.skip)(reason)
    return path


class Database:
    name = "shop"

    def __init__(self):
        self.accounts = {"reader": READER}
        self.run(f"DROP DATABASE IF EXISTS {self.name}")
        self.run(f"CREATE DATABASE {self.name}")

    def run(self, sql):
        """Run a statement with every right; returns its rows as tab-separated text."""
        return self.execute(sql).decode().strip()

    def table(self, name):
        return f"{self.name}.{name}"

    def insert(self, table, rows):
        """Rows as dicts. Times are text, in UTC with a Z; a column left out takes its default."""
        lines = " ".join(json.dumps(row, default=str) for row in rows)
        self.run(
            f"INSERT INTO {self.table(table)} SETTINGS date_time_input_format = 'best_effort', "
            f"optimize_on_insert = 0, insert_distributed_sync = 1 FORMAT JSONEachRow\n{lines}"
        )

    def account(self, password=PASSWORD, *, user=None, grants=READER.grants, filters=(), **settings):
        """A user with these settings in its profile, as `user:password` for `url`."""
        user = user or f"user_{len(self.accounts)}"
        filters = {(self.name, table): test for table, test in dict(filters).items()}
        self.accounts[user] = Account(password, {"readonly": 1} | settings, grants, filters)
        self.load_accounts()
        return f"{user}:{quote(password, safe='')}"

    def url(self, account=READER_IN_URL, **options):
        query = f"?{urlencode(options)}" if options else ""
        return f"clickhouse://{account}@{self.address}/{self.name}{query}"


@cache
def _nodes():
    folder = tempfile.TemporaryDirectory()
    nodes = [Node(f"{folder.name}/{name}") for name in "ab"]
    for node in nodes:
        node.start({"reader": READER}, nodes)
    return nodes, folder


class RealDatabase(Database):
    def __init__(self, number=0):
        require(LIBRARY)
        self.node = _nodes()[0][number]
        self.address = self.node.address
        super().__init__()
        if self.node.accounts != self.accounts:
            self.load_accounts()

    def execute(self, sql, form=None):
        return self.node.run(sql, form)

    def load_accounts(self):
        self.node.start(dict(self.accounts), _nodes()[0])

    def spread(self, ddl, table, by="rand()"):
        """A Distributed table over both nodes. Returns the other node's database."""
        other = RealDatabase(1)
        for database in (self, other):
            database.run(ddl.format(table=self.table(f"{table}_local")))
        self.run(
            f"CREATE TABLE {self.table(table)} AS {self.table(f'{table}_local')} "
            f"ENGINE = Distributed({CLUSTER}, {self.name}, {table}_local, {by})"
        )
        return other


class Imitation(Database):
    def __init__(self, engine=""):
        self.front = running_front(engine)
        self.address = "{}:{}".format(*self.front.server_address)
        self.execute, self.log = self.front.execute, self.front.log
        self.log.clear()
        self.front.faults.clear()
        super().__init__()
        self.load_accounts()

    def load_accounts(self):
        self.front.accounts |= {user: (each.password, each.settings) for user, each in self.accounts.items()}

    def fail(self, pattern, how, skip=0, times=1):
        """Spoil the replies to queries that match, after the first `skip`.

        `how` is drop (no reply), cut (half of it), short (half of it, as if whole), unavailable or timeout (a
        proxy's 503 or 504), an error in ClickHouse's words, or "late " and one (after half of the reply).
        """
        self.front.faults.append(Fault(pattern, how, skip, times))


def older(release):
    return Imitation(require(TOOLS / f"clickhouse-{release}"))


@pytest.fixture
def _quick_retries(monkeypatch):
    monkeypatch.delenv("CLICKHOUSE_PASSWORD", raising=False)
    monkeypatch.setattr("traceeval.clickhouse.server.RETRY_PAUSE_SECONDS", 0)


@pytest.fixture
def server(_quick_retries):
    return RealDatabase()


@pytest.fixture
def front(_quick_retries):
    return Imitation()

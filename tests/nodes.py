"""Real ClickHouse servers on loopback, from the library that .ci/install-clickhouse installs."""

import os
import socket
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

import clickhouse_connect

TOOLS = Path(__file__).resolve().parents[1] / ".tools"
LIBRARY = TOOLS / "clickhouse" / "libchdb.so"
CLUSTER = "both"
# `clickhouse local` serves for as long as its query runs. It ends with the process that started it.
LOCAL = """
import ctypes, signal, sys
ctypes.CDLL(None).prctl(1, signal.SIGKILL)
arguments = [each.encode() for each in ["clickhouse", *sys.argv[2:]]]
library = ctypes.CDLL(sys.argv[1])
library.chdb_query_cmdline.restype, library.chdb_result_error.restype = ctypes.c_void_p, ctypes.c_char_p
result = library.chdb_query_cmdline(len(arguments), (ctypes.c_char_p * len(arguments))(*arguments))
print(library.chdb_result_error(ctypes.c_void_p(result)))
"""
SERVE = """SYSTEM START LISTEN HTTP; SYSTEM START LISTEN TCP;
    SELECT sum(sleepEachRow(1)) FROM numbers(100000) SETTINGS max_block_size = 1"""


@dataclass
class Account:
    password: str = ""
    settings: dict = field(default_factory=dict)
    grants: tuple = ("ALL ON *.*",)
    filters: dict = field(default_factory=dict)  # by (database, table)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _xml(content, element=None):
    """A list repeats its tag."""
    element = Element("clickhouse") if element is None else element
    for tag, value in content.items():
        for each in value if isinstance(value, list) else [value]:
            child = SubElement(element, tag)
            if isinstance(each, dict):
                _xml(each, child)
            else:
                child.text = str(each)
    return tostring(element)


class Node:
    """It reads its accounts only when it starts."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.http_port, self.tcp_port = free_port(), free_port()
        self.address = f"127.0.0.1:{self.http_port}"
        self.process = None

    def start(self, accounts, cluster=()):
        self.stop()
        self.accounts = accounts
        accounts = {"default": Account()} | accounts
        users = {
            "profiles": {name: account.settings for name, account in accounts.items()},
            "users": {name: self._user(name, account) for name, account in accounts.items()},
            "quotas": {"default": {}},
        }
        shards = [{"replica": {"host": "127.0.0.1", "port": node.tcp_port}} for node in cluster or [self]]
        config = {
            "listen_host": "127.0.0.1",
            "http_port": self.http_port,
            "tcp_port": self.tcp_port,
            "users_config": self.folder / "users.xml",
            "remote_servers": {CLUSTER: {"shard": shards}},
            # As in the configuration that ClickHouse ships.
            "access_control_improvements": {
                "select_from_system_db_requires_grant": "true",
                "users_without_row_policies_can_read_rows": "true",
            },
        }
        (self.folder / "users.xml").write_bytes(_xml(users))
        (self.folder / "node.xml").write_bytes(_xml(config))
        options = [f"--config-file={self.folder / 'node.xml'}", f"--path={self.folder / 'db'}"]
        self.process = subprocess.Popen(
            [sys.executable, "-c", LOCAL, LIBRARY, *options, f"--query={SERVE}"],
            stdin=subprocess.DEVNULL,
            cwd=self.folder,
            env=os.environ | {"TZ": "Asia/Kathmandu"},  # nothing may depend on the server's zone
        )
        self._wait()
        self.client = clickhouse_connect.get_client(
            host="127.0.0.1", port=self.http_port, autogenerate_session_id=False
        )

    def _user(self, name, account):
        databases = {}
        for (database, table), test in account.filters.items():
            databases.setdefault(database, {})[table] = {"filter": test}
        return {
            "password": account.password,
            "profile": name,
            "networks": {"ip": "127.0.0.1"},
            "grants": {"query": [f"GRANT {grant}" for grant in account.grants]},
        } | ({"databases": databases} if databases else {})

    def _wait(self):
        deadline = time.monotonic() + 60
        while True:
            with socket.socket() as probe:
                if not probe.connect_ex(("127.0.0.1", self.tcp_port)):
                    return
            assert self.process.poll() is None and time.monotonic() < deadline, "the server did not start"
            time.sleep(0.02)

    def run(self, sql, form=None):
        return self.client.raw_query(sql, fmt=form)

    def cpu_seconds(self):
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()
        self.process = None

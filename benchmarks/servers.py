"""Langfuse and a cluster on real servers, which .ci/install-clickhouse installs."""

import os
import tempfile
from dataclasses import replace
from functools import partial
from typing import Any

import traceeval as te
from benchmarks.data import NO_MERGES, Shape, build, insert_day
from benchmarks.steps import HAND_SQL, QUANTILES, WINDOW, seconds
from tests.layouts import LANGFUSE_DDL, OTEL_MAP_DDL
from tests.nodes import CLUSTER, Node

LANGFUSE = Shape("langfuse", 300_000, layout="langfuse")
SCORE = """INSERT INTO scores (project_id, id, name, data_type, value, timestamp, trace_id)
    SELECT project_id, 's', 'good', 'NUMERIC', 1, now(), trace_id FROM events_full LIMIT 1"""
ROW = "INSERT INTO events_full SELECT * REPLACE (now() AS event_ts) FROM events_full LIMIT 1 OFFSET 1000000"


def _line(step: str, ours: float, peer: float, peer_name: str) -> dict[str, Any]:
    return {"step": step, "ours": ours, "peer": peer, "peer_name": peer_name}


def _hand(node: Node, layout: str) -> float:
    return seconds(partial(node.run, QUANTILES.format(check="", **HAND_SQL[layout])), 3)


def _snapshot(node: Node) -> float:
    return seconds(partial(te.connect(f"clickhouse://{node.address}").snapshot, *WINDOW))


def langfuse(node: Node) -> list[dict[str, Any]]:
    node.run(LANGFUSE_DDL["scores"].format(table="scores"))
    build(node.run, replace(LANGFUSE, traces=14))
    before = node.cpu_seconds()
    _snapshot(node)
    lines = [_line("Langfuse, 14 traces: the server's CPU", node.cpu_seconds() - before, 1, "a second")]
    node.run("DROP TABLE events_full SYNC")
    build(node.run, LANGFUSE)
    first = _snapshot(node)
    lines.append(_line("Langfuse, first snapshot", first, _hand(node, "langfuse"), "hand SQL"))
    for name, change in (("row", ROW), ("score", SCORE)):
        node.run(change)
        lines.append(_line(f"again, after a new {name}", _snapshot(node), first, "the first"))
    node.run("DROP TABLE events_full SYNC")
    return lines


def cluster(nodes: list[Node]) -> list[dict[str, Any]]:
    for node in nodes:
        node.run(OTEL_MAP_DDL.format(table="shard") + NO_MERGES)
    nodes[0].run(f"CREATE TABLE otel_traces AS shard ENGINE = Distributed({CLUSTER}, default, shard, rand())")
    for day in range(7):
        insert_day(nodes[0].run, Shape("cluster", 1_000_000), day)
    first = _snapshot(nodes[0])
    return [
        _line("two shards, first snapshot", first, _hand(nodes[0], "otel"), "hand SQL"),
        _line("again, nothing changed", _snapshot(nodes[0]), first, "the first"),
    ]


def run() -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TRACEEVAL_CACHE"] = f"{folder}/cache"
        nodes = [Node(f"{folder}/{name}") for name in "ab"]
        try:
            for node in nodes:
                node.start({}, nodes)
            return langfuse(nodes[0]) + cluster(nodes)
        finally:
            for node in nodes:
                node.stop()

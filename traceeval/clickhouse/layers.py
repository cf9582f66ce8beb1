"""A projection in which each shared expression is computed once.

SQL has no local variables, so an expression used twice is written twice, and a chain of them grows
exponentially. Here each large shared expression is computed in a layer below its users.
"""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import ibis.expr.datashape as ds
import ibis.expr.operations as ops
import ibis.expr.types as ir
from ibis.common.graph import Graph

from traceeval.clickhouse import Lambda, const, fn

# Repeating fewer nodes than this is cheaper for ClickHouse than planning one more layer.
REPEAT_LIMIT = 16
DEEP_REPEAT_LIMIT = 6


def project(table: ir.Table, **columns: Any) -> ir.Table:
    """With a subquery for each layer."""
    relation = table.op()
    below: dict[ops.Value, ops.Value] = {}
    for layer in _layers(columns, REPEAT_LIMIT):
        relation = ops.Project(relation, {name: rebuilt(node, below) for name, node in layer.items()})
        below = {node: ops.Field(relation, name) for name, node in layer.items()}
    return relation.to_expr()


def project_deep(table: ir.Table, **columns: Any) -> ir.Table:
    """For dozens of layers. Older servers take cubic time to plan as many subqueries, over half a minute.

    They get a lambda for each layer instead, mapped over an array of one tuple, which runs more slowly.
    """
    if table.get_backend().compiler.recent:
        return project(table, **columns)
    layers = _layers(columns, DEEP_REPEAT_LIMIT)
    nodes = inputs(list(layers[0].values()), partial(_is_column, set()))
    state = fn("array", fn("tuple", *(node.to_expr() for node in nodes)))
    for layer in layers:
        parameters = tuple(ops.Argument(f"c{n}", ds.columnar, node.dtype) for n, node in enumerate(nodes))
        below: dict[ops.Value, ops.Value] = dict(zip(nodes, parameters, strict=True))
        nodes = list(layer.values())
        body = fn("tuple", *(rebuilt(node, below).to_expr() for node in nodes))
        state = fn("arrayMap", Lambda(parameters, body.op()).to_expr(), state)
    packed = ops.Project(table.op(), {"row": fn("arrayElement", state, 1).op()}).to_expr()
    unpacked = {
        name: fn("tupleElement", packed.row, n, type=node.dtype).op()
        for n, (name, node) in enumerate(layers[-1].items(), 1)
    }
    return ops.Project(packed.op(), unpacked).to_expr()


def _layers(columns: dict[str, Any], repeat_limit: int) -> list[dict[str, ops.Value]]:
    """From the bottom up: what each layer must offer to the one above it."""
    offers = [{name: const(column).op() for name, column in columns.items()}]
    shared = _shared_layers(list(offers[0].values()), repeat_limit)
    names: dict[ops.Value, str] = {}
    for layer in range(max(shared.values(), default=0), 0, -1):
        ready = {node for node, at in shared.items() if at <= layer}
        needed = inputs(list(offers[-1].values()), partial(_is_column, ready))
        offers.append({names.setdefault(node, f"c{len(names)}"): node for node in needed})
    return offers[::-1]


def _is_column(computed: set[ops.Value], node: ops.Value) -> bool:
    return node in computed or isinstance(node, ops.Field)


def _operands(node: ops.Value) -> list[ops.Value]:
    return [child for child in node.__children__ if isinstance(child, ops.Value)]


def _shared_layers(outputs: list[ops.Value], repeat_limit: int) -> dict[ops.Value, int]:
    """The expressions that get a column, each with the lowest layer that can compute it."""
    order, _ = Graph.from_bfs(outputs, filter=ops.Value).toposort()
    uses = Counter([*outputs, *(operand for node in order for operand in _operands(node))])
    size: dict[ops.Value, int] = {}
    depth: dict[ops.Value, int] = {}
    unbound: dict[ops.Value, frozenset[ops.Value]] = {}
    layers = {}
    for node in order:
        operands = _operands(node)
        size[node] = 1 + sum(size[operand] for operand in operands)
        depth[node] = max((depth[operand] for operand in operands), default=0)
        unbound[node] = frozenset([node] if isinstance(node, ops.Argument) else ()).union(
            *(unbound[operand] for operand in operands)
        )
        if isinstance(node, Lambda):
            unbound[node] -= set(node.parameters)
        elif node.relations and not unbound[node] and (uses[node] - 1) * size[node] > repeat_limit:
            size[node] = 1
            depth[node] = layers[node] = depth[node] + 1
    return layers


def inputs(nodes: list[ops.Value], is_input: Callable[[ops.Value], bool]) -> list[ops.Value]:
    """The outermost expressions of a kind that these nodes read."""
    seen: dict[ops.Value, bool] = {}
    pending = list(nodes)
    while pending:
        node = pending.pop()
        if node not in seen:
            seen[node] = is_input(node)
            pending.extend(() if seen[node] else _operands(node))
    return [node for node, found in seen.items() if found]


def rebuilt(value: Any, replacements: dict[ops.Value, ops.Value]) -> Any:
    """The expression with the replacements made. They grow as it goes, so shared parts stay shared."""
    if isinstance(value, tuple):
        return tuple(rebuilt(part, replacements) for part in value)
    if not isinstance(value, ops.Value) or not value.relations:
        return value
    if value not in replacements:
        arguments = {
            name: rebuilt(arg, replacements)
            for name, arg in zip(value.__argnames__, value.__args__, strict=True)
        }
        replacements[value] = value if isinstance(value, ops.Field) else value.__recreate__(arguments)
    return replacements[value]

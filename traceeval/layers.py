"""A projection in which each shared expression is computed once.

SQL has no local variables, so an expression used twice is written twice, and a chain of them grows
exponentially. Here each large shared expression becomes a column of a subquery below its users.
"""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import ibis.expr.operations as ops
import ibis.expr.types as ir
from ibis.common.graph import Graph

from traceeval.clickhouse import Lambda, const

# Repeating fewer nodes than this is cheaper for ClickHouse than planning one more subquery.
REPEAT_LIMIT = 16


def project(table: ir.Table, **columns: Any) -> ir.Table:
    outputs = {name: const(column).op() for name, column in columns.items()}
    layers = _shared_layers(list(outputs.values()))
    top = max(layers.values(), default=0) + 1

    # From the top down: what each layer must offer to the one above it.
    offers: list[dict[str, ops.Value]] = [outputs]
    names: dict[ops.Value, str] = {}
    for layer in range(top - 1, 0, -1):
        ready = {node for node, at in layers.items() if at <= layer}
        needed = inputs(list(offers[-1].values()), partial(_is_column, ready))
        offers.append({names.setdefault(node, f"c{len(names)}"): node for node in needed})

    relation = table.op()
    below: dict[ops.Value, ops.Value] = {}
    for offer in reversed(offers):
        memo = dict(below)
        relation = ops.Project(relation, {name: rebuilt(node, memo) for name, node in offer.items()})
        below = {node: ops.Field(relation, name) for name, node in offer.items()}
    return relation.to_expr()


def _is_column(computed: set[ops.Value], node: ops.Value) -> bool:
    return node in computed or isinstance(node, ops.Field)


def _operands(node: ops.Value) -> list[ops.Value]:
    return [child for child in node.__children__ if isinstance(child, ops.Value)]


def _shared_layers(outputs: list[ops.Value]) -> dict[ops.Value, int]:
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
        elif node.relations and not unbound[node] and (uses[node] - 1) * size[node] > REPEAT_LIMIT:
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

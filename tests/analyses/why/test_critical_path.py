"""Each tree is the whole tail of a scenario of its own, so `why` gives its critical path."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import count
from random import Random

import pytest

import traceeval as te
from tests import otlp

NAMES = ["load", "rank", "render", "fetch", "parse", "merge"]


@dataclass(eq=False)
class Node:
    name: str
    start: int
    end: int
    children: list = field(default_factory=list)
    attributes: dict = field(default_factory=dict)
    status: str = "unset"


def paths(trees):
    spans = []
    for number, tree in enumerate(trees):
        labels, ids = {"app.scenario": f"tree{number}"}, count(1)
        spans.append(otlp.span(f"quick{number}", 1, None, labels, ms=0))
        waiting = [(tree, None)]
        for node, parent in waiting:
            own, values = next(ids), node.attributes if parent else labels
            times = {"at": node.start, "ms": node.end - node.start}
            spans.append(
                otlp.span(number + 1, own, parent, values, name=node.name, status=node.status, **times)
            )
            waiting += [(child, own) for child in node.children]
    Random(0).shuffle(spans)
    rows = te.connect(otlp.write("trees.jsonl", spans)).snapshot().why(tail="p99").to_pandas()
    found = {name: dict(zip(own.value, own.tail_mean, strict=True)) for name, own in rows.groupby("scenario")}
    return [found[f"tree{number}"] for number in range(len(trees))]


def slack(start, end):
    return max((end - start) / 100, 1)


def oracle(root):
    """The rules of docs/why.md, a millisecond at a time."""
    held = {}

    def place(node, ancestors):
        fits = [each for each in ancestors if node.end <= each.end + slack(each.start, each.end)]
        if ancestors:
            held.setdefault(fits[-1] if root in fits else ancestors[-1], []).append(node)
        for child in node.children:
            place(child, [*ancestors, node])

    def paint(node, start, end):
        owners.update(dict.fromkeys(range(start, end), node.name))
        room = slack(start, end)
        children = [each for each in held.get(node, []) if max(each.start, start) < min(each.end, end)]
        ends = {each: each.end for each in children if each.end <= end + room}
        finished = list(ends.values())
        for late in (each for each in children if each.end > end + room):
            if all(other <= max(late.start, start) + room for other in finished):
                ends[late] = end
        while end > start and (left := [each for each in ends if each.start < end >= ends[each] - room]):
            child = min(left, key=lambda each: (abs(ends[each] - end), each.start, each.name))
            paint(child, max(child.start, start), min(child.end, end))
            end = child.start

    owners = {}
    place(root, [])
    paint(root, root.start, root.end)
    return Counter(owners.values())


def any_tree(random, start, end, depth=0):
    """Children overlap, start before their parent, end a little after it, and outlast it by far."""
    node, cursor = Node(random.choice(NAMES) if depth else "request", start, end), start
    for _ in range(random.randint(not depth, 5) if depth < 3 else 0):
        began = random.choice([cursor, cursor, random.randint(start, end)]) + random.randint(-8, 4)
        ended = random.choice(
            [end + random.randint(-3, 12), began + random.randint(0, end - start), end + 400]
        )
        cursor = random.choice([ended, began + (end - start) // 4])
        node.children.append(any_tree(random, began, max(began, cursor), depth + 1))
    return node


def test_random_trees_agree_with_the_oracle():
    trees = [any_tree(Random(seed), 0, 200 + 7 * seed) for seed in range(200)]
    for seed, (tree, found) in enumerate(zip(trees, paths(trees), strict=True)):
        assert found == pytest.approx(oracle(tree)), seed
        assert sum(found.values()) == pytest.approx(tree.end), seed


def program(random, start, depth=0):
    """Runs code that waits for tasks, alone or side by side. Gives its span, and what it waited for."""
    node = Node(random.choice(NAMES), start, start + random.randint(20, 300))
    waited = Counter({node.name: node.end - start})
    for _ in range(random.randint(not depth, 3) if depth < 2 else 0):
        tasks = [program(random, node.end, depth + 1) for _ in range(random.randint(1, 3))]
        last, its_waits = max(tasks, key=lambda task: task[0].end)
        node.children += [task for task, _ in tasks if task is last or task.end < last.end]
        node.end, waited = last.end, waited + its_waits
    return node, waited


def test_the_path_is_what_a_program_waited_for_and_never_its_background_work():
    runs = [program(Random(seed), 0) for seed in range(60)]
    for seed, (tree, _) in enumerate(runs):
        first = tree.children[0].start
        tree.children.append(Node("background", first - 1, tree.end + Random(seed).choice([-1, 1, 50, 9000])))
    assert paths([tree for tree, _ in runs]) == [pytest.approx(waited) for _, waited in runs]


def test_steps_are_tools_models_and_names():
    chat = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4o"}
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "lookup"}
    children = [
        Node("execute_tool", 0, 300, [Node("GET", 10, 290)], tool),
        Node("GET /orders/4211", 300, 350),
        Node("GET /orders/9378", 350, 400),
        Node("open_stream", 400, 410, [Node("chat", 401, 990, [Node("POST", 402, 600)], chat)]),
    ]
    cancelled = Node("request", 0, 1000, [Node("rank", 0, 100), Node("execute_tool", 100, 5000, [], tool)])
    assert paths([Node("request", 0, 1000, children), cancelled]) == [
        {"lookup": 300, "GET /orders/{id}": 100, "gpt-4o": 589, "request": 11},
        {"rank": 100, "lookup": 900},
    ]

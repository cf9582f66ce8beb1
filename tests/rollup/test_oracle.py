import random
from collections import Counter

import pytest

from tests import oracle
from tests.rollup import trees
from tests.rollup.rolling import roll
from traceeval.schema.columns import ROOTS


def differences(spans, found, expected):
    """How many traces differ in each column, and the smallest of them."""
    assert found.keys() == expected.keys()
    wrong = {
        key: columns
        for key, row in expected.items()
        if (
            columns := {
                name: (found[key][name], row[name]) for name in ROOTS if found[key][name] != row[name]
            }
        )
    }
    if not wrong:
        return ""
    smallest = min(wrong, key=Counter(span.trace_id for span in spans).get)
    lines = [f"{len(wrong)} traces differ: {Counter(name for columns in wrong.values() for name in columns)}"]
    lines += [f"{name}: {got!r}, not {wanted!r}" for name, (got, wanted) in wrong[smallest].items()]
    return "\n".join(lines + [repr(span) for span in spans if span.trace_id == smallest])


@pytest.mark.parametrize(("seed", "priced"), [(1, False), (2, True), (3, True)])
def test_random_span_trees_give_the_oracles_roots(seed, priced):
    spans = trees.traces(seed, 3000)
    found = roll(spans, prices=trees.PRICE_TABLE if priced else None)
    if report := differences(spans, found, oracle.roots(spans, trees.PRICES if priced else None)):
        pytest.fail(report, pytrace=False)


@pytest.mark.parametrize(("seed", "share"), [(4, 0), (5, 0.3), (6, 0.5), (7, 0.7)])
def test_so_do_trees_that_use_only_some_keys(seed, share):
    """The query leaves out the rules for keys that no span has, so each set of keys is another query."""
    spans = trees.traces(seed, 400)
    rng = random.Random(seed)
    used = {key for key in sorted({key for span in spans for key in span.attributes}) if rng.random() < share}
    for span in spans:
        span.attributes = {key: value for key, value in span.attributes.items() if key in used}
    found = roll(spans, prices=trees.PRICE_TABLE if seed % 2 else None)
    if report := differences(spans, found, oracle.roots(spans, trees.PRICES if seed % 2 else None)):
        pytest.fail(report, pytrace=False)

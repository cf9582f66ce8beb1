import json
from decimal import Decimal

from tests.rollup.rolling import by_id, part
from traceeval.api.source import connect


def test_every_shared_trace_file_gives_its_expected_roots(shared):
    folder = shared / "data/traces"
    answers = json.loads((shared / "data/expected-roots.json").read_text())
    assert answers.keys() == {path.name for path in folder.iterdir()}
    for name, rows in answers.items():
        found = by_id(connect(folder / name).snapshot())
        assert found.keys() == {row["trace_id"] for row in rows}, name
        for row in rows:
            cost = row.get("total_cost_usd")
            expected = row | {"total_cost_usd": cost and Decimal(cost)}
            assert part(found[row["trace_id"]], expected) == expected, name

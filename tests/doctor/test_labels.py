import json
from pathlib import Path

import pytest

from tests import layouts
from tests.doctor.test_doctor import trace
from tests.rollup.rolling import snapshot
from traceeval.api.source import connect

GOOD = {
    "tenant": "app.tenant",
    "retriever": "app.retriever",
    "plan": "metadata#plan",
    "user_tier": "user.tier",
}


def app(count=12):
    def attributes(number):
        def one_of(*values):
            return values[number % len(values)]

        root = {
            "app.tenant": one_of("acme", "globex"),
            "user.tier": one_of("gold", "basic"),
            # Personal by name, by value or by whom it describes.
            "customer_name": one_of("olivia", "noah"),
            "app.assigned": one_of("Maria Gonzalez", "John Smith"),
            "app.reply_to": one_of("ann@example.com", "bob@example.com"),
            "user.diagnosis": one_of("asthma", "flu"),
            "api_key": one_of("one", "two"),
            # Content, an id, a constant, a library's own, and one that differs within a trace.
            "app.question": one_of("Hello", "Thanks"),
            "app.said": one_of("Where is my order?", "I want my money back now"),
            "app.order": f"o{number}",
            "app.build": "linux",
            "http.response.status_code": one_of(200, 500),
            "app.stage": "outer",
        }
        metadata = {
            "plan": one_of("pro", "free"),
            "thread_id": one_of("a", "b"),
            "ls_provider": one_of("x", "y"),
        }
        call = {
            "app.retriever": one_of("bm25", "dense"),
            "app.stage": "inner",
            "metadata": json.dumps(metadata),
        }
        return root, call

    return [each for number in range(count) for each in trace(f"trace {number}", *attributes(number))]


def test_good_labels_are_offered_as_lines_that_work_and_no_value_is_shown():
    diagnosis = snapshot(app()).doctor()
    assert (diagnosis.ok, diagnosis.suggested_labels) == (True, GOOD)
    for shown in (repr(diagnosis), diagnosis._repr_html_(), diagnosis.to_markdown()):
        assert "metadata#plan" in shown
        assert not any(value in shown for value in ("acme", "gold", "bm25", "olivia", "Hello"))

    text = repr(diagnosis)
    labelled = snapshot(app(), config=text[text.index("labels:\n") :])
    assert {name: labelled.roots[name].nunique().execute() for name in GOOD} == dict.fromkeys(GOOD, 2)
    assert (labelled.doctor().ok, labelled.doctor().suggested_labels) == (True, {})


def test_a_label_that_no_span_has_is_a_finding_with_the_likely_key():
    config = """
labels:
  customer: app.tennant
  plan: plan
  search: app.retriever
  colour: zzz
attributes:
  route_class: app.stag
  deleted_user_data: app.erased
"""
    diagnosis = snapshot(app(), config=config).doctor()
    assert diagnosis.rows.detail.tolist() == [
        "labels.colour: no span has zzz",
        "labels.customer: no span has app.tennant; did you mean app.tenant?",
        "labels.plan: no span has plan; did you mean metadata#plan?",
        "attributes.route_class: no span has app.stag; did you mean app.stage?",
    ]
    assert diagnosis.totals["missing_label"].traces == 12
    assert "labels:" not in diagnosis.offer_text()


def test_a_misspelt_member_of_the_metadata_is_found():
    diagnosis = snapshot(app(), config="labels: {tariff: 'metadata#plann'}").doctor()
    assert diagnosis.rows.detail[0].endswith("did you mean metadata#plan?")


@pytest.mark.parametrize("layout", ["Map", "JSON", 4])
def test_labels_are_offered_on_a_server_in_each_layout(server, layout):
    if isinstance(layout, int):
        layouts.write_langfuse(server, app(), layout)
    else:
        layouts.write_otel(server, app(), layouts.OTEL_MAP_DDL if layout == "Map" else layouts.OTEL_JSON_DDL)
    offered = connect(server.url()).snapshot().doctor().suggested_labels
    # Langfuse's unmapped values are not read, so there only the names can tell.
    assert offered.keys() == ({"tenant", "user_tier", "plan"} if layout == 4 else GOOD.keys())
    Path("traceeval.yml").write_text(json.dumps({"labels": offered}))
    roots = connect(server.url()).snapshot().roots.to_pandas()
    assert roots[list(offered)].nunique().tolist() == [2] * len(offered)

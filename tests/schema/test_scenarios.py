import string
import uuid
from random import Random

import ibis

from traceeval.clickhouse import functions as ch
from traceeval.clickhouse.embedded import local
from traceeval.schema.scenarios import without_ids

WITH_IDS = {
    "GET /users/42": "GET /users/{id}",
    "GET /users/42/orders/7/8/9?full=1&q=a b": "GET /users/{id}/orders/{id}/{id}/{id}",
    "GET /search?q=why": "GET /search",
    "ticket #8812 (3)": "ticket #{id} ({id})",
    "заказ 15": "заказ {id}",
    "POST /v2/chats/3F2504E0-4F89-11D3-9A0C-0305E82C3301:run": "POST /v2/chats/{id}:run",
    "Crew_3f2504e0-4f89-11d3-9a0c-0305e82c3301.kickoff": "Crew_{id}.kickoff",
    "GET /blobs/507f1f77bcf86cd799439011.json": "GET /blobs/{id}.json",
    "job 01ARZ3NDEKTSV4RRFFQ69G5FAV": "job {id}",
    "poll run_8f3a2b1c9d": "poll {id}",
    "GET /threads/thread_Qx7bTn2LmWc9RkVd4HsYpZaE/runs": "GET /threads/{id}/runs",
    "process_order_8f3a2b1c": "process_order_{id}",
    "order-123456": "order-{id}",
    "reply to ann.lee+1@example.co.uk.": "reply to {id}.",
    "GET /users/ann%40example.com/inbox": "GET /users/{id}/inbox",
    "GET /users/****": "GET /users/{id}",
}
WITHOUT = [
    *("", "GET /v2/s3/top10", "base64", "sha256", "utf-8", "step_2", "GET /users/{id}", "GET /users/me"),
    *("chat gpt-4o", "chat gpt-4", "chat gpt-4.1", "gpt-4o-2024-08-06", "claude-3-5-haiku-20241022"),
    *("get_recommendations", "run_customerSupportWorkflow", "Text2SqlQueryEngine", "decode_base64"),
    *("is it spam?", "SELECT a WHERE b = ? AND c", "@app/agent", "feedback", "этап2"),
]


def scenarios(names):
    cleaned = ch.array_map(without_ids, ch.constants(names, "string"))
    return local().rows(ibis.literal(1).name("one").as_table().select(found=cleaned))[0]["found"]


def test_ids_are_replaced_and_other_words_stay():
    expected = WITH_IDS | {name: name for name in [*WITHOUT, *WITH_IDS.values()]}
    assert dict(zip(expected, scenarios(expected), strict=True)) == expected


def test_names_that_differ_only_in_their_ids_are_one_scenario():
    random = Random(0)

    def drawn(alphabet, length):
        return "".join(random.choices(alphabet, k=length))

    kinds = [
        lambda: str(random.randrange(10 ** random.randint(1, 19))),
        lambda: str(uuid.UUID(int=random.getrandbits(128))),
        lambda: drawn("0123456789abcdef", random.choice([8, 12, 16, 32, 64])),
        lambda: "01" + drawn("0123456789ABCDEFGHJKMNPQRSTVWXYZ", 24),
        lambda: "run_" + drawn("0123456789abcdef", 10),
        lambda: drawn(string.ascii_lowercase + string.digits, 9) + "@example.com",
    ]
    for shape in ("GET /a/{id}/{id}/{id}", "{id} {id}", "sync({id},{id}) v2", "tenant:{id}/gpt-4o"):
        first, *rest = shape.split("{id}")
        names = [first + "".join(random.choice(kinds)() + part for part in rest) for _ in range(500)]
        assert set(scenarios(names)) == {shape}

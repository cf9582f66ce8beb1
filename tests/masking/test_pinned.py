"""One revision of the rules always gives the same output. If these fail, raise RULES_REVISION."""

import hashlib
import json
import random

from traceeval.masking import default_masker

WORDS = """
John Smith Will Brown Mr. maria Okafor Zorblat Paris Street Bank the in my name is said and
, . : = " ' ( ) { }
Иван Петрову Айгерім Серікбаевқа Алматы ул. Абая дом көшесі пароль родился ИИН тел.
password token key phone card account passport born order_id version address first_name hunter2 N1234567
12 1990-01-02 5552671 415-555-2671 +77011234567
4111111111111111 880229400013 10.0.0.1 a@example.com
"""


def test_what_the_built_in_policy_depends_on():
    assert default_masker().dependencies == {
        "policy_sha256": "44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a",
        "rules": "2",
        "names_sha256": "33f72e66bbaad41116d0ed65ec2bbfa27f9f6754f178eb00ed15bacfdd68d769",
        "phonenumbers": "9.0.46",
        "python-stdnum": "2.2",
        "pymorphy3": "2.0.6",
        "pymorphy3-dicts-ru": "2.4.417150.4580142",
    }


def test_what_the_built_in_policy_gives():
    choose, words = random.Random(1).random, WORDS.split()
    texts = (" ".join(words[int(choose() * len(words))] for _ in range(8)) for _ in range(2000))
    masked = json.dumps([default_masker().scope().mask(text) for text in texts])
    digest = hashlib.sha256(masked.encode()).hexdigest()
    assert digest == "af0513e0d1767f9aa4fcfa04b2cb97595b76f17a0640ed5e9d3c57ac5e10d44c"

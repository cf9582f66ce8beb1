"""`redaction-v1` gives the same output in every release. A change calls for a new built-in version."""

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
        "rules": "1",
        "names_sha256": "6edd8bbfd56d0d8aa89acc91e67a030e6b1534a748b6b167aad206ad259780cf",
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
    assert digest == "fdeadf4178b1c63774a0fc94233351558501a612a84cad13ac7c18d4ab00ba79"

"""Each example marks what must be hidden as ⟦KIND value⟧. Everything else must stay as it is."""

import json
import re
from datetime import UTC, datetime, timedelta

import pytest

from traceeval.masking import default_masker

MARK = re.compile(r"⟦([A-Z_]+) (.*?)⟧", re.DOTALL)

EXAMPLES = r"""
mail ⟦EMAIL ann.o'neil+x@mail.example.co.uk⟧, card ⟦CARD 4111111111111111⟧, thanks
почта ⟦EMAIL иван@пример.рф⟧.
write to ⟦EMAIL ann [at] example [dot] com⟧ today
https://x.example/u?email=⟦EMAIL ann%40example.com⟧&page=2
<a href="mailto:⟦EMAIL ann&#64;example.com⟧">
{'to': '⟦EMAIL ann@example.com⟧', 'n': 3}
⟦CARD 4111 1111 1111 1111⟧ 12/29 and ⟦CARD 3782 822463 10005⟧
⟦CARD 4111111111111111⟧ ⟦CARD 5500000000000004⟧
pay with ⟦CARD ４１１１ １１１１ １１１１ １１１１⟧
my card number is ⟦CARD 4532123456789012⟧, cvv ⟦SECRET 123⟧
scan_⟦CARD 4111111111111111⟧.pdf
IBAN ⟦IBAN DE89 3704 0044 0532 0130 00⟧ EUR, ⟦IBAN KZ86125KZT5004100100⟧, ⟦IBAN gb82west12345698765432⟧
from ⟦IP 203.0.113.7⟧:8080 and [⟦IP 2001:db8::8a2e:370:7334⟧]:443, then ⟦IP 10.0.0.1⟧.
⟦PHONE +7 (701) 123-45-67⟧, ⟦PHONE 8 701 123 45 67⟧, ⟦PHONE 87011234567⟧, ⟦PHONE 8(495)123-45-67⟧
⟦PHONE (415) 555-2671⟧ or ⟦PHONE 415.555.2671⟧ or ⟦PHONE 1-800-555-0199 x12⟧
⟦PHONE 020 7946 0958⟧; ⟦PHONE 06 12 34 56 78⟧; ⟦PHONE +44 20 7946 0958⟧ 24 hours a day
call any time ⟦PHONE 415-555-2671⟧, transaction: ⟦CARD 4111 1111 1111 1111⟧ $50
call me on ⟦PHONE 5552671⟧ or ⟦PHONE 5552672⟧
/call?to=⟦PHONE %2B14155552671⟧&n=1
⟦SSN 536-90-4399⟧ and SSN ⟦SSN 536904398⟧
ИИН ⟦IIN 900101300123⟧, менің ЖСН-ім ⟦IIN 850615400987⟧
passport no. ⟦PASSPORT N12345678⟧, паспорт серия ⟦PASSPORT 45 08 № 123456⟧ выдан 01.02.2015
My account number is ⟦ACCOUNT 00123456789⟧ and the balance is 1500000.
номер счёта ⟦ACCOUNT 40817810099910004312⟧
СНИЛС ⟦NATIONAL_ID 112-233-445 95⟧, driver's license ⟦NATIONAL_ID D1234567⟧
born on ⟦BIRTH_DATE March 3rd, 1985⟧; DOB: ⟦BIRTH_DATE 03/04/1985⟧; shipped 2026-06-01
родилась ⟦BIRTH_DATE 5 мая 1990⟧ года, а он ⟦BIRTH_DATE 01.02.1988⟧ г.р.
Мен ⟦BIRTH_DATE 1990 жылы 5 мамырда⟧ туғанмын, туған күні: ⟦BIRTH_DATE 05.05.1990⟧
[{"content": "Your date of birth?"}, {"role": "user", "content": "⟦BIRTH_DATE 4 July 1990⟧"}]
key ⟦SECRET sk-proj-abcDEF1234567890abcDEF⟧ and ⟦SECRET AKIAIOSFODNN7EXAMPLE⟧
Authorization: Bearer ⟦SECRET abc.DEF-123_xyz⟧
postgres://app:⟦SECRET s3cr3t@x⟧@db.example.com:5432/app
export OPENAI_API_KEY="⟦SECRET abc def⟧"; DB_PASSWORD=⟦SECRET hunter2⟧ run
/login?user=7&password=⟦SECRET a%26b%20c⟧&next=1
my password is ⟦SECRET sunshine⟧. мой пароль ⟦SECRET Qwerty123!⟧ құпия сөзім: ⟦SECRET almaty2020⟧
Сәлем, ⟦PERSON Айгерім⟧! my pw is ⟦SECRET hunter22⟧
The password for the wifi is "⟦SECRET blue horse⟧"
<password>⟦SECRET hunter2⟧</password><id>7</id>
{"password": "⟦SECRET a\"b, c\\⟧", "user_id": 7}
{'password': '⟦SECRET a"b⟧', 'ok': True}
{"headers": [{"name": "X-Api-Key", "value": "⟦SECRET abcdef⟧"}]}
{"key": "password", "value": {"stringValue": "⟦SECRET abcdef⟧"}}
{"Cookie": "⟦SECRET sid=abc; theme=dark⟧"}
{"phones": ["⟦PHONE 5552671⟧", "⟦PHONE 5552672⟧"], "total": 5552673}
{"passport": {"number": "⟦PASSPORT 1234567⟧", "country": "KZ"}, "dateOfBirth": "⟦BIRTH_DATE 1990-01-02⟧"}
{"customer": {"name": "⟦PERSON Hope Strong⟧", "tier": "Gold"}, "last_name": "⟦PERSON 王⟧"}
{"address": {"line1": "⟦ADDRESS The Old Mill⟧", "zip": "⟦ADDRESS 12345⟧", "country": "US"}}
{"a": "{\"first_name\": \"⟦PERSON \\u0418\\u0432\\u0430\\u043d⟧\", \"password\": \"⟦SECRET cut of⟧
{"url": "⟦ATTACHMENT data:image/png;base64,iVBORw0KGgoAAAANSUhEUg==⟧", "detail": "low"}
I live at ⟦ADDRESS 221B Baker Street, London NW1 6XE⟧ and like it.
Ship to ⟦ADDRESS 1600 Pennsylvania Ave NW, Apt 4, Washington, DC 20500⟧. Thanks
office at ⟦ADDRESS Hauptstraße 5, 10115 Berlin⟧ or ⟦ADDRESS 12 rue de la Paix⟧ or ⟦ADDRESS PO Box 123⟧
Доставка: ⟦ADDRESS г. Алматы, ул. Абая, д. 10, кв. 5⟧. Спасибо
живу на ⟦ADDRESS Невском проспекте, 28⟧ давно
Мен ⟦ADDRESS Абай көшесі, 52 үй, 14 пәтер⟧ тұрамын
⟦PERSON John Smith⟧ met ⟦PERSON Priya Raghunathan⟧ and Dr. ⟦PERSON Okonkwo⟧ in Paris on Monday.
Hi, I'm ⟦PERSON Mark⟧. Please mark the date.
hi my name is ⟦PERSON zorblat quux⟧ and i need help
pls tell ⟦PERSON sarah⟧ that ⟦PERSON john smith⟧ called
Call ⟦PERSON Mary-Jane O'Connor⟧, ⟦PERSON Ludwig van Beethoven⟧ or ⟦PERSON J. R. McAllister⟧.
/home/⟦PERSON alice⟧/⟦PERSON John_Smith⟧_CV.pdf
PASSENGER ⟦PERSON MARIA GONZALEZ⟧, SEAT 4A
Передайте ⟦PERSON Ивану Петровичу Сидорову⟧, что ⟦PERSON Кузнецова А. В⟧. уехала в Москву.
Вчера ⟦PERSON Айгерим Нурлановна⟧ говорила с ⟦PERSON Ержаном⟧ в Астане.
Кеше ⟦PERSON Нұрсұлтан Әбішұлына⟧ және ⟦PERSON Айгүл Серікбаеваға⟧ Алматыда хат жаздым.
⟦PERSON Иванов⟧ оформил возврат. ⟦PERSON Максим⟧ опоздает. ⟦PERSON Ерасыл⟧ ертең келеді.
My wife ⟦PERSON Ji-woo Park⟧ and ⟦PERSON Kim Min-jun⟧ know ⟦PERSON Don Smith⟧, don't they?
From: "⟦PERSON Doe⟧, ⟦PERSON Jane⟧" to ⟦PERSON Alice⟧/⟦PERSON Sarah⟧ and ⟦PERSON Jenny Do⟧
**Password:** `⟦SECRET abc123⟧`
by ⟦PERSON jane doe⟧ in ⟦PERSON ivanov_ivan⟧.pdf; my name is ⟦PERSON 王伟⟧
headers=[('authorization', '⟦SECRET abc123def⟧')] ?q=%7B%22password%22%3A%22⟦SECRET abc⟧%22%7D
i live at ⟦ADDRESS 42 wallaby way⟧; ⟦ADDRESS 3-й микрорайон, дом 7⟧; ⟦ADDRESS Ленинский проспект 32к2⟧
меня зовут ⟦PERSON оля иванова⟧, помогите
PASSENGER: ⟦PERSON JOHNSON/SARAH⟧ MRS, 1.⟦PERSON OKAFOR/CHIDI⟧MR, READ/WRITE, TCP/IP
{"patient":"⟦PERSON amy wong⟧","recipient":"⟦PERSON tom baker⟧","sender":"system","owner":"platform team"}
cc @⟦PERSON annkowalski⟧ and @⟦PERSON MariaLopez_89⟧, not @support, @dataclass or @types/node
i told ⟦PERSON joe⟧ that ⟦PERSON faina d. yefremova⟧ and ⟦PERSON Kylie minogue⟧ are here
⟦PERSON Adam⟧ broke the Kafka build, and ⟦PERSON Cassandra⟧ said so to Mr ⟦PERSON Jenkins⟧.
⟦PERSON Jan⟧ said ⟦PERSON April Smith⟧ moved to ⟦ADDRESS 12 May Street⟧ on 5 Jan 2026.
1. ⟦PERSON Jan Kowalski⟧ 2. ⟦PERSON María⟧ 3. ⟦PERSON Julio García⟧. Hi ⟦PERSON Jan⟧, 5 items left.
Author: ⟦PERSON Ann Lee⟧ Thu Jun 4 10:00:00 2026 +0200
Me llamo ⟦PERSON Paz⟧. Ich heiße ⟦PERSON Ernst⟧. {"nachname": "⟦PERSON Klein⟧", "姓名": "⟦PERSON 王伟⟧"}
{"wa_id":"⟦PHONE 77011234567⟧", "to_number": "⟦PHONE 5552671⟧"}
Mi teléfono es ⟦PHONE 612 345 678⟧. Meine Handynummer ist ⟦PHONE 151 2345678⟧.
電話番号は⟦PHONE 090-1234-5678⟧です
身份证⟦NATIONAL_ID 11010119840312001X⟧，我的手机号是⟦PHONE 13812345678⟧。護照⟦PASSPORT E12345678⟧
Mon passeport est ⟦PASSPORT 12AB34567⟧, date de naissance : ⟦BIRTH_DATE 3 février 1985⟧
My login is ⟦USER_ID mgonzalez88⟧, {"username": "⟦USER_ID zorblat⟧"}, логин: ⟦USER_ID ivan_1990⟧
client ⟦IP 1.2.3.4⟧, http://⟦IP 5.6.7.8⟧/, login from ⟦IP 2.4.0.1⟧, upgraded the box at ⟦IP 192.168.1.7⟧
Ship 2 boxes to ⟦ADDRESS 2 Oak Drive⟧ please; ⟦ADDRESS 14 Mill Way⟧ is next door
""".strip().splitlines()
EXAMPLES += [
    "id,first_name,dob,total\n1,⟦PERSON Hope⟧,⟦BIRTH_DATE 1.2.90⟧,5\n2,⟦PERSON Sky⟧,⟦BIRTH_DATE 2.1.91⟧,7\n",
    "| item | passport |\n|---|---|\n| 1 | ⟦PASSPORT 7654321⟧ |\n",
    "⟦SECRET -----BEGIN RSA PRIVATE KEY-----\nMIIBOgIBAAJBAKj34GkxFhD9\n-----END RSA PRIVATE KEY-----⟧ done",
    "\ud83d ⟦EMAIL a\u200bnn@example.com⟧ ⟦PHONE +1\u00a0415\u2011555\u20112671⟧",
]

KEPT = r"""
support_rag contract.check chat gpt-4o invoke_agent weather_agent POST /v1/chat
claude-sonnet-4-5 mistral gemini anyscale Claude Mistral Gemini Llama text-embedding-ada-002 gemma
Claude Sonnet 4.5 answered with Amazon Bedrock, LangChain and Kubernetes.
version 1.2.3.4, app_version=10.2.0.1, Mozilla/5.0 Chrome/120.0.0.0, numpy==1.2.3.4
1748503543012 1748503543 1748503543012345678 2026-06-01T12:30:45.123456Z 2026-06-01 12:30:45
47223179-9330-4259-b66c-f2db26efb20c 4bf92f3577b34da6a3ce929d0e0e4736 00f067aa0ba902b7
{"trace_id": "2018678836144587", "order_id": 4111111111111111, "orderId": "415-555-2671"}
{"llm.token_count.prompt": 1842, "max_tokens": 4096, "token": "Hello", "next_page_token": "abc123def"}
{"cost": 0.4111111111111111, "amount": 1234567.89, "total": "1 250 000 000 ₸"}
{"name": "get_weather", "parameters": {"password": {"type": "string", "description": "The user's password"}}}
{"prompt": "Enter password: ", "email": {"type": "string"}, "address": "localhost:8080"}
{"key": "gen_ai.usage.input_tokens", "value": {"intValue": "123456789"}}
api_key = os.environ["OPENAI_API_KEY"]; password: str = self.password; token=get_token()
The password is incorrect. Reset your password to continue. Authorization: Bearer $TOKEN
Order #123-456-7890 of 3 items, ISBN 978-0-306-40615-7, INV-2026-000123
d0616ebc-0449-4100-9357-ea2a513cc4ae ffcfdfe8-89d6-40a9-83cc-019159067945
std::vector<int> a[::2] 12:30:45 icon@2x.png react@18.2.0
The first 100 of 1,234 rows; p99 is 8000 ms from 2026-06-01 to 2026-06-08 (n = 12 345).
Will you mark the bill as paid? May I help? Grace period ends in March.
upgraded from 2.4.0.1 to 2.4.0.2; Oracle 12.1.0.2 and 11.2.0.4; rolled back to 45.0.2454.1 or 31.2.0.7
listen 127.0.0.1:80, 127.0.1.1, [::1]:80, ::ffff:127.0.0.1, 0.0.0.0, mask 255.255.255.0, ping 8.8.8.8
git clone git@github.com:org/repo.git ssh://git@gitlab.example.com/a/b.git
It works with Jenkins, Cassandra and the Adam optimizer, but I can't log in with Okta or Keycloak.
We moved from Cassandra to Postgres, use Hugo for docs, wrote it in Julia.
We run Apache Spark on Azure Databricks.
Copy the text from Read output. Upgrade to Gold. Pay with Klarna, Venmo or Zelle. Our Kafka cluster is down.
Order 2 Hard Drive enclosures, 3 USB Flash Drive, 1 Docking Station and 4 Garden Path lights
Open Mon-Thu, Jan-Mar only; closed since Jan; due 5 de Julio or 8 Марта
The login is broken. Login: failed. Last login: Mon. My login is SSO. username=admin
Das Passwort ist abgelaufen. La contraseña es incorrecta. Mon mot de passe est oublié. 密码不正确
password: Password for the proxy. The password is stored securely using bcrypt.
password = os.getenv("DB_PASSWORD"); key = config.get("api_key", ""); ["password", "email"]
const token: string = await getToken("github"); if (token === "undefined") {}; token = Token("NUMBER")
docker run -p 8080:80 app; mkdir -p build; ssh -p 2222 host; docker login -u bob -p $TOKEN
INSERT INTO users (email, password) VALUES (?, ?); insert into t (password, n) values (:password, 1)
New York, San Francisco, London and Kazakhstan; Google, Microsoft and Visa
Роман вышел в Москве. Заказ 1234567890 на сумму 150 000 тенге оплачен 01.06.2026.
Қазақстан Республикасының Ақмола облысында жаңа мектеп ашылды.
10 20 30 40 50 60 70 80 and 100 200 3000 4000 and 2019 2020 2021 2022
pplx-embed-context-v1-4b, GPT-6 Astra, Шот A-48213
Qwen Max, Claude Opus, Weather Agent, Terminal 2 Main Hall
Error 404 Page View
def login(username: str, password: bytes | None): getpass("Password: "); return {"password": hashed}
На счету 150000, your account earned 1234567 points, the API call returned 2345678 rows
{"trace_ids": ["2018678836144587", "4111111111111111"], "id": "call_4155552671"} Plan for Day 2
<EMAIL_1> password=<SECRET_1> {"first_name": "<PERSON_2>"}
""".strip().splitlines()

KEPT += [
    "def connect(\n    password,\n    database,\n    port,\n):",
    "- name: DB_PASSWORD\n  valueFrom:\n    secretKeyRef:\n      name: db-login\n      key: password",
    "password:\n  type: string\ntoken:\n  required: true",
    "| password | email |\n|---|---|\n",
]


def unnumbered(text):
    return re.sub(r"<([A-Z_]+)_\d+>", r"<\1>", text)


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_hides_what_is_marked_and_nothing_else(example):
    masked = default_masker().scope().mask(MARK.sub(r"\2", example))
    assert unnumbered(masked) == MARK.sub(r"<\1>", example)


@pytest.mark.parametrize("text", KEPT, ids=range(len(KEPT)))
def test_keeps(text):
    assert default_masker().scope().mask(text) == text


def test_reported_bugs_of_other_tools(shared):
    for line in (shared / "data/pii/bug_cases.jsonl").read_text(encoding="utf-8").splitlines():
        case = json.loads(line)
        masked = default_masker().scope().mask(case["input"])
        assert not [value for value in case["must_not_contain"] if value in masked], case["id"]
        assert all(value in masked for value in case["must_contain"]), case["id"]
        if case["must_parse_as_json"]:
            json.loads(masked)


def test_the_cases_that_the_first_release_got_wrong(shared):
    for line in (shared / "cases/masking.jsonl").read_text(encoding="utf-8").splitlines():
        case = json.loads(line)
        masked = default_masker().scope().mask(case["input"])
        assert not [value for value in case.get("hidden", ()) if value in masked], masked
        assert masked == case.get("output", masked)


DATE_FORMATS = (
    "%a %b %d %Y",
    "%a %b %d %Y %H:%M:%S GMT+0200 (Central European Summer Time)",
    "Date:   %a %b {day} %H:%M:%S %Y -0700",
    "%a, %d %b %Y %H:%M:%S GMT",
    "%A, %d-%b-%y %H:%M:%S GMT",
    "%a %b {day:2} %H:%M:%S UTC %Y",
    "[%d/%b/%Y:%H:%M:%S +0000]",
    "%b {day} %H:%M:%S web sshd",
    "See you on %A, %B {day}, %Y at 3 PM",
    "Hi, it's due by %a {day} %B.",
    "from %b {day}th to the {day}th of %b, or %b. '%y",
    "Thanks, %B %Y is fine",
    "%d.%m.%Y %H:%M, %m/%d/%Y %H%M, %Y-%m-%d %H:%M:%S, %Y%m%d%H%M%S, %d-%m-%y",
    "%Y-%b-%d %d%b%Y",
    "Call me on %d %m %Y",
)


@pytest.mark.parametrize("form", DATE_FORMATS)
def test_every_day_of_a_year_stays(form):
    scope = default_masker().scope()
    scope.mask("My name is Jan Mar, and I am with April Sun and Jun May.")
    for day in range(365):
        moment = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days=day, seconds=day * 233)
        text = moment.strftime(form.format(day=moment.day))
        assert scope.mask(text) == text

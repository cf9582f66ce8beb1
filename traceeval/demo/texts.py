"""What the demo's users and models say. Every personal detail is invented or a published test value."""

from typing import NamedTuple

PEOPLE = {
    "en": {
        "name": "Margaret Holloway",
        "email": "m.holloway@example.com",
        "phone": "+1 202 555 0143",
        "card": "4111 1111 1111 1111",
        "iban": "GB82 WEST 1234 5698 7654 32",
        "ip": "203.0.113.47",
        "key": "sk-demo4Tq8Zr2Lw9Xc5Vb7Nm1Kj3Hg6Fd0Sa",
    },
    "ru": {
        "name": "Ирина Соколова",
        "email": "irina.sokolova@example.org",
        "phone": "+7 700 000 01 27",
        "card": "5555 5555 5555 4444",
        "iban": "DE89370400440532013000",
        "ip": "198.51.100.23",
        "iin": "880229400013",
        "key": "AKIAIOSFODNN7EXAMPLE",
    },
    "kk": {
        "name": "Айгерім Нұрланова",
        "email": "aigerim.n@example.net",
        "phone": "+7 700 000 01 58",
        "card": "4012888888881881",
        "iban": "KZ86125KZT5004100100",
        "ip": "2001:db8:85a3::8a2e:370:7334",
        "iin": "920229400013",
        "key": "sk-demo7Pw3Ym6Rb1Gt8Uc2Je5Qa9Dn4Hx0Lz",
    },
}

# Each planted value and its kind.
PLANTED = {value: kind for person in PEOPLE.values() for kind, value in person.items()}


class Exchange(NamedTuple):
    """`{order}` and the keys of `PEOPLE` are filled in."""

    language: str
    question: str
    answer: str


SUPPORT = (
    Exchange("en", "Where is order {order}? It was due on Monday.", "Order {order} arrives tomorrow."),
    Exchange("en", "Can I return order {order} without the box?", "Yes, within 30 days of delivery."),
    Exchange("en", "Why does invoice {order} have two VAT rates?", "Goods and delivery are taxed apart."),
    Exchange(
        "en",
        "My name is {name}. Card {card} was charged twice for order {order}. Write to {email}.",
        "The second charge is a hold that lapses in 3 days. A confirmation went to {email}.",
    ),
    Exchange(
        "en",
        "Since ticket {order}, calls from {ip} with the key {key} get a 401. Ring me on {phone}.",
        "That key was revoked. Create a new one and add {ip} to its allowed addresses.",
    ),
    Exchange("ru", "Как изменить адрес доставки заказа {order}?", "Откройте заказ и нажмите «Изменить»."),
    Exchange(
        "ru",
        "Меня зовут {name}, ИИН {iin}. Верните деньги за заказ {order} на карту {card}. Тел. {phone}.",
        "Возврат оформлен и займёт до 5 рабочих дней. Мы позвоним на {phone}.",
    ),
    Exchange("kk", "{order} тапсырысы қашан жеткізіледі?", "Тапсырыс ертең кешке дейін жеткізіледі."),
    Exchange(
        "kk",
        "Менің атым {name}, ЖСН {iin}. {order} тапсырысының ақшасын {iban} шотына қайтарыңызшы.",
        "Ақша 5 жұмыс күні ішінде қайтарылады. Растау {email} поштасына жіберілді.",
    ),
)
INVOICES = (
    Exchange("en", "Extract the fields. Invoice {order}, total 1,240.50 EUR.", '{{"total": 1240.5}}'),
    Exchange(
        "en",
        "Extract the fields. Invoice {order}. Name: {name}. IBAN {iban}. Total 86.00 GBP.",
        '{{"name": "{name}", "iban": "{iban}", "total": 86.0}}',
    ),
    Exchange(
        "ru",
        "Извлеки реквизиты. Счёт {order}. ФИО: {name}, ИИН {iin}, IBAN {iban}. Итого 45 900 тенге.",
        '{{"name": "{name}", "iin": "{iin}", "total": 45900}}',
    ),
    Exchange("kk", "Деректемелерді шығар. Шот {order}, барлығы 12 500 теңге.", '{{"total": 12500}}'),
)
ACTIONS = (
    Exchange("en", "Cancel order {order} and refund it.", "Order {order} is cancelled and refunded."),
    Exchange("en", "Move delivery {order} to Friday and tell {email}.", "Moved to Friday; {email} knows."),
    Exchange("ru", "Перенеси доставку {order} на среду, мой номер {phone}.", "Доставка перенесена на среду."),
    Exchange("kk", "{order} төлемін {card} картасына қайтар.", "Төлем картаға қайтарылды."),
)
CONTRACTS = (
    Exchange("en", "Check agreement {order} against our terms.", "Clause 9.2 leaves liability uncapped."),
    Exchange("ru", "Проверь договор {order}. Контакт: {email}.", "В пункте 4.1 не указан срок оплаты."),
    Exchange("kk", "{order} шартын тексер. Байланыс: {phone}.", "7.3-тармақта өсімпұл шектелмеген."),
)
TICKETS = (
    Exchange("en", "Route this ticket: parcel {order} came damaged.", "returns"),
    Exchange("en", "Route this ticket: no invoice for {order} reached {email}.", "billing"),
    Exchange("ru", "Определи тему: не проходит оплата заказа {order}.", "billing"),
    Exchange("kk", "Тақырыбын анықта: {order} тапсырысы кешікті.", "delivery"),
)

DOCUMENTS = {
    "kb-returns": "Goods can be returned within 30 days. Refunds take up to 5 working days.",
    "kb-delivery": "The address and day can be changed until the parcel is handed to the courier.",
    "kb-payments": "A failed payment may leave a hold on the card, which lapses in 3 days.",
    "kb-terms": "Liability is capped at a year's fees. Invoices are due in 30 days.",
    "crm-history": "Earlier ticket from {email}, phone {phone}, last seen at {ip}.",
}
TOOL_ARGUMENTS = (
    '{{"order": "{order}", "customer": {{"full_name": "{name}", '
    '"contacts": [{{"email": "{email}"}}, {{"phone": "{phone}"}}]}}}}'
)
TOOL_RESULT = '{{"status": "ok", "url": "https://crm.example.com/orders/{order}?email={email}"}}'
TOOL_ERROR = "403 from https://crm.example.com/v2/orders?api_key={key} for {email} (client {ip})"
FINAL_WORDS = {
    "terminal_error": "Sorry, something went wrong. Please try again.",
    "policy_blocked": "I can't help with that request.",
}

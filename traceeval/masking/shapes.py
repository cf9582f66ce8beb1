"""Values that show in their own shape: e-mail and IP addresses, cards, IBANs, national ids and phones."""

import ipaddress
from collections.abc import Iterator

from traceeval.masking.text import Finding, Q, Text, regex

_DOMAIN = (
    r"@(?:(?:[\w-]{1,63}+\.){1,8}(?:xn--[\w-]{2,59}|[^\W\d_\u2e80-\uffff]{2,24})"
    r"|\[?\d{1,3}(?:\.\d{1,3}){3}\]?)"
)
_MAILBOX_BACKWARDS = r"[\w+-](?:(?![\u2e80-\uffff])[\w.%+\u0300-\u036f-]|['’](?=\w{1,3}\b)){0,127}"
_NOT_MAIL = r"@[1-4]x\.\w+|@.*\.(?:py|js|ts|json|ya?ml|service)"
_SPELLED_MAIL = (
    r"(?i)[\w.+-]+(?: ?[\[({](?:at|собака)[\])}] ?[\w-]+(?:(?:\.| ?[\[({]dot[\])}] ?| dot )[\w-]+)+"
    r"|(?: dot \w+)* at [\w-]+(?: dot [a-z]{2,6})+\b| @ [\w-]+\.(?:com|org|net|ru|kz)\b)"
)
_IPV6 = (
    r"(?i)(?:[0-9a-f]{1,4}:){6}[0-9a-f]{1,4}(?::[0-9a-f]{1,4}|(?:\.[0-9]{1,3}){3})"
    r"|[0-9a-f:]{0,40}::[0-9a-f:]*(?:(?:\.[0-9]{1,3}){3})?"
)
_IBAN = r"(?:^|[^A-Za-z0-9])([A-Z]{2} ?[0-9]{2}[ -]?[A-Z0-9]{4}|[a-zA-Z]{2}[0-9]{2}[ -]?[a-zA-Z0-9]{4})"
_NEAR_IBAN = r"[A-Z]{2}\d\d(?:(?: [A-Z0-9]{4}){3,7}(?: \d{1,3})?|[A-Z]{0,4}\d{12,28})\b"

_DIGITS = r"[0-9](?<![A-Za-z0-9][0-9])[0-9 ()./-]{5,}[0-9]"
_PHONE_EXTENSION = r"(?:\ ?(?:x|ext\.?|доб\.?)\ ?\d{1,6})?"
_NUMBERS = rf"""(?x) (?<![A-Za-z0-9]) (?:
    (?P<international> \(?\+\ ?\(?\d (?:[ ()./-]{{0,3}}\d){{6,16}} {_PHONE_EXTENSION} )
  | (?P<time> (?:19|20)\d\d[-./][01]?\d[-./][0-3]?\d | [0-3]?\d[-./][0-3]?\d[-./](?:19|20)\d\d
            | (?:[0-3]?\d\ ){{1,2}}(?:19|20)\d\d(?!\ \d\d(?!:)) ) (?![-.]?\d)
  | (?P<ip> \d{{1,3}}(?:\.\d{{1,3}}){{3}} ) (?!\.\d)
  | (?P<card> \d{{4}}(?P<gap>[ .-]|\ -\ |\ \ ) (?: \d{{4}}(?P=gap)\d{{4}}(?P=gap)\d{{1,4}}(?:(?P=gap)\d{{3}})?
                                         | \d{{6}}(?P=gap)\d{{4,5}} ) )
  | (?P<ssn> \d{{3}}(?P<dash>[ .-])\d\d(?P=dash)\d{{4}} ) (?![-.]\d)
  | (?P<snils> \d{{3}}-\d{{3}}-\d{{3}}[ -]\d\d )
  | (?P<phone> (?:
        (?:(?:00)?1[ .-]?)? (?:\(\d{{3}}\)[ .-]?|\d{{3}}[ ./-]) \d{{3}}[ .-]\d{{4}}
      | (?:[78][ -]?)? (?:\(\d{{3}}\)[ -]?|\d{{3}}[ -]) \d{{3}}[ -]\d\d[ -]?\d\d
      | [78][ -]\d{{3}}[ -]?\d{{7}} | [78]7\d\d[ -]\d{{3}}[ -]?\d\d[ -]?\d\d
      | (?:[078][ -]?)? \(\d{{2,5}}\)[ -]? \d(?:[ -]?\d){{4,8}}
      | 0\d(?:\.\d\d){{4}}
      | (?:00[ -]?[1-9]\d{{0,3}}|0[1-9]\d{{0,3}}) (?:[ /-]|\ ?\(0\)\ ?) \d(?:[ -]?\d){{4,10}}
    ) {_PHONE_EXTENSION} )
  | (?P<bare> \d{{10,19}} )
  | (?P<grouped> \d{{2,6}}(?:[ -]\d{{2,8}}){{1,4}} )
) (?![A-Za-z0-9])"""

# What stands just before a number that is an id or a measure.
_THEN = rf"(?:[ _-](?:number|num|no|nr|is|was|of|номер\w*|нөмірі)\.?){{0,2}}[ \t'{Q}:=#№\[(/_*-]{{0,8}}\Z"
_ID = (
    r"(?i)(?:(?:\b|_)(?:(?<!caller.)ids?|uuid|guid|order|invoice|ticket|tracking|trace|span|txn?|ref"
    r"|reference|sku|isbn|ean|upc|imei|serial|seed|hash|nonce|заказ\w*|тапсырыс\w*|артикул\w*|трек\w*"
    r"|накладн\w+|бин|бсн|огрн)"
    rf"|(?-i:[a-z]I[Dd]s?|rderNumber)){_THEN}"
)
_MEASURE = (
    r"(?i)(?:(?:\b|_)(?:request|transaction|build|run|job|offset|amount|total|price|cost|balance|sum"
    r"|count|size|free|used|bytes|tokens|timestamp|ts|created|nano|ns|ms|duration|case|part|model|code"
    r"|сумм\w+"
    r"|сомасы|заявк\w+|договор\w*)"
    rf"|_at|_time|(?-i:[a-z](?:Nano|Time|Count|At|Ms))){_THEN}|[$€£₸₽] ?\Z"
)
_PERSON_ID = r"(?i)(?:user|customer|client|person|patient|citizen|holder)[ _.-]?id\W{0,8}\Z"
UNIT = (
    r"(?i) ?(?:[$€£₸₽%](?! ?\d)|(?:usd|eur|dollars|euros|pounds|kzt|rub|ms|ns|bytes|tokens|тг|тенге|теңге"
    r"|руб\w*|доллар\w*)\b)"
)
_VERSION = (
    r"(?i)(?:(?:version|\bver|\bv|release|build|firmware|section|верси\w+|нұсқа\w*"
    r"|пункт\w*)(?:\W{1,8}(?:is|to)?\W{0,2})?|[=~><]=)\Z"
)
_RELEASE = r"(?i)version|(?:up|down)grad|releas|\bbump|roll(?:ed)? ?back|firmware|fixed in|верси|обнов"
_NETWORK = (
    r"(?i)(?:(?:\b|_)(?:ips?|ipv4|addr\w*|host\w*|client|peer|proxy|gateway|dns|ping|ssh|forwarded|адрес\w*)"
    r"|(?:log|sign|connect|request|traffic|access|attempt|attack)[\w ]{0,12} (?:from|to)|(?-i:[a-z]I[Pp]))"
    r"(?:\W{1,6}(?:is|was|for|to|at))?\W{1,6}\Z|(?://|@)\Z"
)
_RESOLVERS = ("8.8.8.8", "8.8.4.4", "1.1.1.1", "1.0.0.1", "9.9.9.9")
_USER_AGENT = r"(?:^|[ (])[A-Z][A-Za-z]+/\Z"
_CARD_NETWORKS = (
    r"4\d{12}(?:\d{3}){0,2}|(?:5[0-8]|2[2-7]|6\d|35|8[126]|9[78])\d{14}(?:\d{3})?|3[47]\d{13}"
    r"|3[0689]\d{12}(?:\d\d)?|(?:2131|1800)\d{11}|(?:50|5[6-8]|6[037])\d{10,17}"
)
# Where national numbers are tried when nothing says that they are phone numbers.
_MOBILE_REGIONS = ("KZ", "RU", "GB", "DE", "FR", "AU", "IN", "TR", "UA", "CN", "US")
_GROUPED_REGIONS = ("US", "KZ", "IN", "CN", "BR", "MX", "ES", "IT", "PL")


def digits_of(value: str) -> str:
    return "".join(filter(str.isdecimal, value))


def _lead(text: Text, start: int) -> str:
    """What stands before a number or, if it is in a JSON list, before the list."""
    items = regex(rf"(?:[{Q}]?\s{{0,40}}+,[{Q}]?[\w-]{{1,40}}+){{0,100}}[{Q}]?\s{{0,40}}+\[")
    in_list = items.match(text.backwards, len(text.plain) - start)
    return text.before(start - len(in_list[0]) if in_list else start, 36)


def is_id_or_measure(text: Text, start: int, end: int) -> bool:
    before = _lead(text, start)
    return bool(
        regex(_ID).search(before) or regex(_MEASURE).search(before) or regex(UNIT).match(text.plain, end)
    )


def find_shapes(text: Text) -> Iterator[Finding]:
    plain = text.plain
    if "@" in plain:
        yield from _emails(text)
    if len(plain) > 12:
        yield from (Finding(*span, "EMAIL") for span in text.spans(_SPELLED_MAIL))
        yield from _ibans(text)
    if ":" in plain:
        yield from _ipv6(text)
    for run in regex(_DIGITS).finditer(plain):
        yield from _numbers(text, max(0, run.start() - 3), run.end())


def _emails(text: Text) -> Iterator[Finding]:
    size = len(text.plain)
    for domain in regex(_DOMAIN).finditer(text.plain):
        mailbox = regex(_MAILBOX_BACKWARDS).match(text.backwards, size - domain.start())
        if mailbox and not regex(_NOT_MAIL).fullmatch(domain[0]):
            start = domain.start() - len(mailbox[0].rstrip(".%-"))
            after_password = regex(rf"://[^\s/:{Q}]*:[^\s/{Q}]*\Z").search(text.before(start, 100))
            is_release = domain[0][-1].isdigit() and regex(r"@\d\.\d\.").match(domain[0])
            is_remote = text.plain[start : domain.start()] in ("git", "hg")
            if start < domain.start() and not (after_password or is_release or is_remote):
                yield Finding(start, domain.end(), "EMAIL")


def _ipv6(text: Text) -> Iterator[Finding]:
    for start, end in text.spans(_IPV6, longest=True):
        value = text.plain[start:end]
        if text.before(start, 1).isalnum() or regex(":[^:]").match(value):  # a label, as in addr:fe80::1
            value = value.partition(":")[2]
            start = end - len(value)
        value = value if value.endswith("::") else value.rstrip(":")
        is_code = (
            regex(r"[a-zA-Z:]*|-?\d{0,3}::\d{0,3}").fullmatch(value) or text.plain[end : end + 1].isalnum()
        )
        if not is_code and _is_someones_ip(value):
            yield Finding(start, start + len(value), "IP")


def _is_someones_ip(value: str) -> bool:
    """Loopback and broadcast addresses, netmasks and public resolvers are the same for everyone."""
    try:
        address = ipaddress.ip_address(value.lower().removeprefix("::ffff:") if "." in value else value)
    except ValueError:
        return False
    shared = address.is_loopback or address.is_unspecified or address.is_multicast
    return not (shared or value.startswith("255.") or value in _RESOLVERS)


def _is_version(value: str, before: str, after: str) -> bool:
    """For four numbers that could as well be an IP address."""
    if regex(_VERSION).search(before) or regex(_USER_AGENT).search(before) or regex(r"\d\.\Z").search(before):
        return True
    if regex(_NETWORK).search(before) or regex(r"[:/]\d").match(after):
        return False
    first, second, third, _ = map(int, value.split("."))
    if regex(_RELEASE).search(before):
        return max(first, second) < 100 and (first, second) != (10, 0)
    # About one public address in 2,000 starts with numbers this small.
    return first < 30 and first != 10 and second < 13 and third < 21


def _ibans(text: Text) -> Iterator[Finding]:
    for start, _ in text.spans(_IBAN):
        from stdnum import iban, numdb

        country = numdb.get("iban").info(text.plain[start : start + 2].upper())[0][1]
        if not country:
            continue
        length = 4 + sum(map(int, regex(r"\d+").findall(country["bban"])))
        exact = regex(rf"\w(?:[ -]?[A-Za-z0-9]){{{length - 1}}}(?![A-Za-z0-9])").match(text.plain, start)
        match = exact or regex(_NEAR_IBAN).match(text.plain, start)
        if not match:
            continue
        # A mistyped IBAN is as personal as a valid one.
        typed = match[0].isupper() and len(digits_of(match[0])) > 7
        if iban.is_valid(match[0], check_country=False) or (
            typed and not is_id_or_measure(text, *match.span())
        ):
            yield Finding(start, match.end(), "IBAN")


def _numbers(text: Text, position: int, run_end: int) -> Iterator[Finding]:
    """Read a run of digits and separators from the left, as it may hold several values."""
    pattern, plain = regex(_NUMBERS), text.plain
    while (match := pattern.search(plain, position, run_end + 14)) and match.start() < run_end:
        start, end = match.span()
        shape = str(match.lastgroup)
        if shape == "international":
            end = start + _phone_length(match[0])
        elif shape == "card" and len(digits_of(match[0])) == 19 and not _is_card(digits_of(match[0])):
            end -= 3 + len(match["gap"])
        kind = _kind(text, shape, start, end)
        if kind:
            yield Finding(start, end, kind, by_context=shape == "bare")
        position = end if kind or shape in ("time", "ip") else start + 1


def _kind(text: Text, shape: str, start: int, end: int) -> str | None:
    value, before, after = text.plain[start:end], text.before(start, 36), text.plain[end : end + 2]
    digits = digits_of(value)
    if shape == "time" or not digits:
        return None
    if shape == "international":
        return None if regex(r"\+\d+\.\d+").fullmatch(value) and len(digits) < 11 else "PHONE"
    if shape == "ip":
        unpadded = ".".join(str(int(part)) for part in value.split("."))
        return "IP" if _is_someones_ip(unpadded) and not _is_version(value, before, after) else None
    in_fraction = regex(r"\d\.\Z").search(before) or regex(r"\.\d").match(after)
    in_code = regex(r"(?:\d|\b[A-Z]{2,5}|\b[0-9a-fA-F]{4})-\Z").search(before) or regex(r"-\d").match(after)
    if in_fraction or in_code:
        return None
    kind = _number_kind(shape, value, digits)
    in_row = regex(r"[\d ]+").fullmatch(value) and (
        regex(r"\d \Z").search(before) or regex(r" \d").match(after)
    )
    if kind == "PHONE" and shape != "bare" and in_row and (value[0] not in "078" or shape == "grouped"):
        return None
    if shape == "grouped" and not kind and not in_row and 6 < len(digits) < 13:
        counted = regex(r"\d+-\d+|.*00|(?:\d+[05][ -]?)+|\d{4}-\d\d-\d\d|(?:19|20)\d\d\D.*").fullmatch(value)
        kind = "PHONE" if not counted and regex(r"\b(?:at|on|to|via) \Z").search(before) else None
    # No measure is written like a phone or card number.
    if kind and (
        is_id_or_measure(text, start, end)
        if shape in ("bare", "grouped")
        else regex(_ID).search(_lead(text, start))
    ):
        return kind if kind in ("IIN", "SSN", "PHONE") and regex(_PERSON_ID).search(before) else None
    return kind


def _number_kind(shape: str, value: str, digits: str) -> str | None:
    if shape == "card":
        years = regex(r"(?:(?:19|20)\d\d\D*)+|(?:\d{2}00\D*)+").fullmatch(value)
        mistyped = len(digits) > 14 and (digits[0] in "3456" or digits.startswith("1234"))
        return "CARD" if not years and (mistyped or _passes_luhn(digits)) else None
    if shape == "ssn":
        return "SSN" if value[:3] != "000" else None
    if shape == "snils":
        return "NATIONAL_ID"
    if shape == "phone":
        year_or_row = regex(r"\((?:19|20)\d\d\)|1\d\d \d{3} \d{4}").match(value)
        return "PHONE" if len(digits) > 7 and not year_or_row else None
    if is_iin(digits) and len(value) < 14:
        return "IIN"
    if shape == "bare":
        if _is_card(digits):
            return "CARD"
        dialled = digits[0] == "0" or regex(r"(?:[78][79]|1[3-9])\d{9}").fullmatch(digits)
        return "PHONE" if dialled and len(digits) < 13 and _is_phone(digits, _MOBILE_REGIONS) else None
    amount_or_range = regex(r"\d{1,3}(?: \d{3})+|\d+-\d+|(?:\d\d[ -]?)+(?<!\d{3})|.*0{3}").fullmatch(value)
    if 8 < len(digits) < 12 and not amount_or_range and _is_phone(digits, _GROUPED_REGIONS):
        return "PHONE"
    return None


def _passes_luhn(digits: str) -> bool:
    from stdnum import luhn

    return bool(luhn.is_valid(digits))


def _is_card(digits: str) -> bool:
    return bool(regex(_CARD_NETWORKS).fullmatch(digits)) and _passes_luhn(digits)


def is_iin(digits: str) -> bool:
    """Kazakhstan's personal number: a birth date, a digit for century and sex, and a check digit."""
    if not regex(r"\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])[0-6]\d{5}").fullmatch(digits):
        return False
    checks = (
        sum(int(d) * ((at + shift) % 11 + 1) for at, d in enumerate(digits[:11])) % 11 for shift in (0, 2)
    )
    return next((check for check in checks if check < 10), None) == int(digits[11])


def _is_phone(number: str, regions: tuple[str | None, ...]) -> bool:
    import phonenumbers

    for region in regions:
        try:
            if phonenumbers.is_valid_number(phonenumbers.parse(number, region)):
                return True
        except phonenumbers.NumberParseException:
            continue
    return False


def _phone_length(value: str) -> int:
    """A number ends where it is valid, so that a number after it stays. Unknown ones go whole."""
    ends = [len(value), *(gap.start() for gap in reversed(list(regex(r"(?<=\d) ").finditer(value))))]
    return next((end for end in ends[:4] if len(ends) > 1 and _is_phone(value[:end], (None,))), len(value))

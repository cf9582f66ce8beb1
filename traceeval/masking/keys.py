"""What a key or a column's name says about its value, and whether a value can be that."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

from traceeval.masking.credentials import STAND_IN, as_token_or_attachment, looks_encoded
from traceeval.masking.cues import DATE, NUMBERS, is_login, looks_random
from traceeval.masking.lexicon import grade
from traceeval.masking.shapes import digits_of
from traceeval.masking.text import UNSPACED, Finding, match_end, regex
from traceeval.masking.vocabulary import WORDS

DROPPED = "DROPPED"
Labeller = Callable[[str], str | None]
"""From a key to its label: one of `_KEYS`, VALUE, DROPPED or None."""

_ROLE = (
    "customer|client|patient|person|contact|employee|passenger|guest|applicant|candidate|student"
    "|recipient|sender|owner|holder|beneficiary|payee|payer|buyer|author|spouse|mother|father|doctor"
    "|driver|member|tenant|signer|assignee|reporter|requester|caller|attendee|travell?er|subscriber|manager"
)
_NUMBERED = r"(?: (?:number|num|no|nr|id|series|home|work|номер\w*|нөмір\w*|личности|клиента))*"
# How a key ends, in small letters and with spaces between its words. The first match decides.
_KEYS: dict[str | None, str] = {
    None: r"(?:page|next|continuation|cursor|eos|bos|pad|stop|first|per|sync|idempotency|cache|partition"
    r"|sort|primary|foreign|public|object|s3|row|routing|service) (?:token|key|account)|(?:ip|ipv\d"
    r"|e ?mail|mac|server|host|remote|local|peer|web|wallet|contract|memory|listen|bind"
    r"|base) addr\w*|(?:has|is|use|require|requires|show) \w+|(?:tool|function|model|api|llm) call"
    r"|call(?: id)?|desk|cc",
    "HEADER": "authorization|cookies?",
    "PASSWORD": rf"(?:{WORDS['PASSWORD']}|[a-z]*passwords?|pw|(?:db|user|smtp|admin|ssh|mail|redis) pass"
    r"|secret|secret key base|requirepass|[a-z]*passwd|(?:admin|root|sql|mq|ftp|ldap|proxy|store|key) ?pass"
    r"|(?:api|access|secret|private|signing|encryption|license|account|subscription|master|app) ?keys?"
    r"|(?:access|refresh|id|auth|api|bearer|session|bot|csrf|oauth|security) ?token|security answer|mnemonic"
    r"|api ключ)(?: (?:hash|value|confirm|confirmation|again|plain|raw|b64|base64|prod|dev|test|old|new))?",
    "PIN": WORDS["PIN"],
    "KEY": "key|ключ|кілт",
    "TOKEN": rf"{WORDS['TOKEN']}|auth|credentials?|pass|jwt|sig|signature|jsessionid|phpsessid|pat|salt"
    r"|(?:fb|g|d|ms|tt|tw|y)clid|[gw]braid|igshid|mc eid|mkt tok|hsenc",
    "USER_ID": WORDS["USER_ID"],
    "PERSON": rf"(?:first|last|full|middle|given|family|maiden|nick|legal|real|billing|{_ROLE}) ?names?"
    r"|[fl]name"
    r"|surname|forename|patronymic|(?:card|account) ?holder|name on card|fio|фио|ф и о|(?:фамилия"
    r"|отчество)(?: \w+)?|имя (?:клиента|получателя)|аты жөні|тегі|әкесінің аты"
    r"|(?:vor|nach|familien)name|pr[ée]nom|nom de famille|apellidos?|nombre completo|sobrenome|cognome"
    r"|achternaam|nazwisko|soyad[ıi]?|姓名|氏名|성명",
    "PEOPLE": rf"(?:{_ROLE}|user|profile)s?|^names?|display name|(?:created|signed|approved) by",
    "STREET": r"street(?: (?:name|address))?|address line|house (?:number|no)|улица|көше(?:сі)?",
    "POSTCODE": r"zip(?: ?code)?|post(?:al)? ?code|почтовый индекс",
    "ADDRESS": r"address(?:es)?|addr|адрес(?: \w+)?|прописка|место жительства|мекен ?жай\w*"
    r"|adresse|anschrift|direcci[óo]n|endere[çc]o|indirizzo|地址|住所|주소",
    "BIRTH_DATE": rf"(?:{WORDS['BIRTH_DATE']}|d o b|dateofbirth)(?: (?:on|at|year|күні|жылы))?",
    "EMAIL": "e ?mail(?: address)?",
    **{
        kind: rf"(?:номер )?(?:{WORDS[kind]}){_NUMBERED}"
        for kind in ("SSN", "IIN", "PASSPORT", "NATIONAL_ID", "ACCOUNT", "CARD")
    },
    "PHONE": rf"(?:номер )?(?:{WORDS['PHONE']}){_NUMBERED}|wa ?id|e164|(?:caller|callee) (?:id|number)"
    r"|(?:from|to) number",
    "DATA": "data|bytes|base64|b64|b64 json|blob|image|audio",
}
# Such as STRIPE_SECRET_LIVE, but not DB_PASSWORD_FILE.
_VARIABLE = (
    r"(?:[A-Z0-9]+_)*(?:SECRET|PASSWORD|TOKEN|KEY)_(?!\w*(?:NAME|ID|FILE|PATH|DIR|UR[LI]|ARN|REF|AT|TTL"
    r"|TYPE|VERSION"
    r"|HEADER|POLICY|ALG\w*|EXPIR\w+|LIMIT|LIFETIME|ENDPOINT|PREFIX|MODEL)\Z)[A-Z0-9_]+"
)
KIND = {
    **dict.fromkeys(("HEADER", "PASSWORD", "PIN", "TOKEN", "KEY"), "SECRET"),
    **dict.fromkeys(("STREET", "POSTCODE", "ADDRESS_PART"), "ADDRESS"),
    "PEOPLE": "PERSON",
}
NOTHING = r"(?i)null|none|nil|true|false|undefined|nan|n/?a|unknown|redacted|required|optional|str|string|"


def key_words(key: str) -> str:
    """`customerFirstName`, `customer.first_name` and `Customer-First-Name` read the same."""
    return " ".join(regex(r"[^\W_]+").findall(regex(r"(?<=[a-z])(?=[A-Z])").sub(" ", key).lower()))


def labeller(dropped: Iterable[str] = ()) -> Labeller:
    dropped_words = {key_words(key) for key in dropped}

    @lru_cache(maxsize=65536)
    def label(key: str) -> str | None:
        tails = (key[gap.end() :] for gap in regex(r"^|[. /]").finditer(key))
        if dropped_words and any(key_words(tail) in dropped_words for tail in tails):
            return DROPPED
        words = regex(r" ?\d+\Z").sub("", key_words(key))
        if regex(r"(?:default |parameter )?value").fullmatch(words) or key == "string":
            return "VALUE"
        if regex(r"(?:account|card|phone|mobile|cell) id\Z").search(words):
            return None
        edge = "^| " if words.isascii() else f"^| |(?<=[{UNSPACED}])"  # that set is slow to compile
        for label, ending in _KEYS.items():
            if regex(rf"(?:{edge})(?:{ending})\Z").search(words):
                return "TOKEN" if label == "KEY" and key.endswith("_KEY") else label
        return "TOKEN" if regex(_VARIABLE).fullmatch(key.rpartition(" ")[2]) else None

    return label


def checked(plain: str, start: int, end: int, label: str, quoted: bool) -> Iterator[Finding]:
    if label == "HEADER":
        start = min(end, match_end(r"(?i)(?:bearer|basic|token|digest|api-?key) +", plain, start))
    value = plain[start:end]
    if label == DROPPED:
        if value:
            yield Finding(start, end, DROPPED)
    elif not regex(NOTHING).fullmatch(value) and not STAND_IN.fullmatch(value) and fits(label, value, quoted):
        if label == "DATA":
            yield as_token_or_attachment(plain, start, end)
        else:
            yield Finding(start, end, KIND.get(label, label), by_context=label != "ADDRESS_PART")


def fits(label: str, value: str, quoted: bool) -> bool:
    """Whether a value can be what its key says. Schemas, code and settings use the same keys."""
    if label == "PASSWORD":
        return not regex(r"/\w+/\S*|\W*").fullmatch(value)
    if label == "HEADER":
        return bool(regex(r"[\w.-]+=").match(value)) or (
            len(value) > 5 and (looks_random(value, 6) or (quoted and " " not in value))
        )
    if label == "TOKEN":
        return looks_random(value, 6) or bool(regex(r"[A-Za-z0-9-]{16,}").fullmatch(value))
    if label == "KEY":
        return looks_random(value, 16) and bool(
            regex(r"(?=.*[A-Z])(?=.*[a-z])[A-Za-z0-9+=]+").fullmatch(value)
        )
    if label == "DATA":
        return (
            bool(regex(r"[\w+/-]{22,}=*").fullmatch(value)) and looks_encoded(value) and not value.isupper()
        )
    if label == "PERSON":
        return len(value) < 100 and bool(
            regex(r"[^\W\d_](?:[^\W\d_]|[ ,.'’+\u0300-\u036f-])*").fullmatch(value)
        )
    if label == "PEOPLE":
        # Such a key may as well hold a firm, a program or a role.
        grades = "".join(map(grade, value.split())) if fits("PERSON", value, quoted) else ""
        return bool(regex("[LGF]|[LG][^s]{1,3}|[AFNg][^scp]{1,3}|[Bfu][LGF]").fullmatch(grades))
    if label == "USER_ID":
        return is_login(value)
    if label == "EMAIL":
        return bool(regex(r"[^\s@]+@[^\s@]+").fullmatch(value))
    if len(value) > 300:
        return False
    if label == "ADDRESS":
        worded = regex(r"[^\W\d][ ,+]|[ ,+][^\W\d]").search(value) and not regex(
            r"://|@|0x|\d\.\d+\."
        ).search(value)
        return bool(worded and (regex(r"\d").search(value) or (quoted and "," in value)))
    if label in ("STREET", "ADDRESS_PART"):
        return quoted or not value.islower()
    count = len(digits_of(value))
    if label == "POSTCODE":
        return count > 1 and len(value) < 11
    if label == "BIRTH_DATE":
        return bool(count and (regex(rf"{DATE}|\d+\Z").match(value)))
    _, fewest, most = NUMBERS[label]
    if label == "PIN":
        return bool(regex(r"\d{3,8}").fullmatch(value))
    is_other = regex(r"[a-z]{4}|^\d+\.\d\d?\Z|^\d{4}-\d\d-\d\d|-\w{4}-\w{4}-\w{4}-\w{12}", re.ASCII).search(
        value
    )
    return (
        min(fewest, 5 if label != "CARD" else 12) - (label == "PHONE") <= count <= most + 10 and not is_other
    )

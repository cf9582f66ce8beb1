"""Names that stand for a place, a firm or software."""

from traceeval.masking.lexicon import is_place
from traceeval.masking.runs import TITLED, Word
from traceeval.masking.spelling import fold
from traceeval.masking.text import Text, regex
from traceeval.masking.vocabulary import LISTS, PHRASES

PRODUCTS = LISTS["products"] | LISTS["vendors"] | LISTS["model_families"]
ACTS = (
    rf"(?: ?['’] ?s (?:{PHRASES['belongings']})|(?: just| also| never| always| really| still)? "
    rf"(?:{PHRASES['acts']})"
    r"| (?:сказал|написал|спросил|ответил|позвонил|родил|заявил|отметил)\w*"
    r"| (?:мырза|ханым|аға|апа|ата|есімді|деген|батыр|ақын)\w*)\b"
)
_THINGS = (
    rf"(?i)[ -](?:{PHRASES['things']}|(?:(?P<only_place>облысы|ауданы|көшесі|даңғылы|атында)|қаласы|ауылы"
    rf"|кенті|өзені"
    r"|өңірі|әуежайы|ықшамауданы|саябағы|алаңы|област[ьи]|район[аеу]?\b)\w*)\b"
)
_PLACE_BEFORE = (
    r"(?i)(?:\b(?:san|santa|saint|st\.|fort|lake|mount|port|los|las|new|north|south|east|west|город[ае]?"
    r"|в|сел[оае]|улиц[аеыу]|ул\.|проспект[ае]?|имени)|(?<!\d )\b(?-i:г)\.) \Z"
)
_MAKERS = "|".join(sorted(LISTS["model_families"] | LISTS["vendors"]))
_MODEL_BEFORE = rf"\b(?=[A-Z])(?i:{_MAKERS})(?:[ -]?[\d.]+)? \Z"
_SOFTWARE_BEFORE = (
    r"(?i)\b(?:the|an?|our|in|using|uses?|via|install(?:ed|ing)?|runs? on|(?:up|down)grad\w+|(?:log"
    r"|sign)\w* ?in with|import|trained with) \Z"
)
_SOFTWARE_AFTER = rf"(?i) (?:(?:is an? (?:[\w-]+ ){{0,2}})?(?:{PHRASES['software']})s?\b|v?\d+\.\d)"
_NEXT_ITEM = r"(?:,? (?:and|or|vs\.?|is \w+ than) |, |/)"
_ITEMS_BEFORE = rf"(?:\b[A-Z]\w*+(?: [A-Z]\w*+)?{_NEXT_ITEM})*\Z"
_ITEMS_AFTER = rf"(?:(?:{_NEXT_ITEM}| to )[A-Z]\w*+){{0,6}}"


def names_a_thing(text: Text, name: list[Word]) -> bool:
    words = text.before(name[0].start, 20).split()[-1:] + [word.text for word in name]
    if any(is_place(" ".join(words[at:])) for at in (0, 1) if len(words) - at > 1):
        return True
    full = len(name) > 1 and name[0].grade in "LGIAF"
    for at, word in enumerate(name):
        thing = regex(_THINGS).match(text.plain, word.end)
        # A person's full name is hidden even where something is named after them.
        if thing and not name[0].cue and not (at and full):
            return thing[0][1].isupper() or word.grade not in "LG" or bool(thing["only_place"])
    before = text.before(name[0].start, 20)
    could_be_product = name[0].grade != "L" or name[0].text.lower() in LISTS["products_or_people"]
    after_maker = could_be_product and regex(_MODEL_BEFORE).search(before)
    return not full and bool(regex(_PLACE_BEFORE).search(before) or after_maker)


def names_software(text: Text, name: list[Word], known: dict[str, bool]) -> bool:
    """Cassandra, Adam and rare words that are spelled like names, where the text speaks of software."""
    word, plain = name[0], text.plain
    either = word.text.lower() in LISTS["products_or_people"]
    if len(name) > 1 or word.cue >= TITLED or regex(ACTS).match(plain, word.end):
        return False
    before = text.before(word.start, 80)
    noun = regex(_SOFTWARE_AFTER).match(plain, word.end)
    if not either and (word.grade not in "Nu" or known.get(fold(word.text))):
        return bool(noun and regex(r"(?i)\b(?:the|an?|our) \Z").search(before))
    items = regex(_ITEMS_BEFORE).search(before)[0] + regex(_ITEMS_AFTER).match(plain, word.end)[0]
    is_listed = not PRODUCTS.isdisjoint(regex(r"\w+").findall(items.lower()))
    return bool(noun or is_listed or regex(_SOFTWARE_BEFORE).search(before))

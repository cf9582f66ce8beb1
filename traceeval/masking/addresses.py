"""Street addresses: a street with a house number, and the flat, town and postcode that go with it."""

from collections.abc import Iterator

from traceeval.masking.lexicon import grade
from traceeval.masking.text import Finding, Text, regex

_UPPER = "A-ZÀ-ÞĄĆČĎĐĘĚĞİĽŁŃŇŐŘŚŞŠŤŰŹŻŽΆ-ΩА-ЯЁӘҒҚҢӨҰҮҺІ"
_LOWER = "a-zß-ſșțά-ώа-яёәғқңөұүһі"
_WORD = rf"[{_UPPER}][{_UPPER}{_LOWER}'’-]*"
_NAME = rf"(?:{_WORD}\.?|[0-9]+(?:st|nd|rd|th|-[{_LOWER}]+))"
_NUMBER = r"[0-9]{1,5}(?:[кс][0-9]{1,2}|[A-Za-zА-Яа-я])?(?:[/-][0-9]{1,4}[A-Za-zА-Яа-я]?)?"
_LINK = r"(?:d[aeiou]s?|del|dell[aeo]|dei|degli|la|le|les|los|las|el|van|der|den|of|the|им\.|имени)"
_STREET_NAME = rf"(?:{_LINK} ){{0,2}}(?:[dl]['’])?{_NAME}(?: (?:{_LINK} ){{0,2}}{_NAME}){{0,3}}"

_STREETS = "street|avenue|ave|boulevard|blvd|road|rd|lane|ln|parkway|pkwy|terrace|crescent"
_OTHER_STREETS = (
    "St|Dr|Drive|Ct|Court|Pl|Place|Way|Close|Square|Sq|Circle|Cir|Highway|Hwy|Trail|Plaza|Alley|Row|Loop"
    "|Gardens?|Grove|Mews|Hills?|Park|Parade|Quay|Walk|Pike|Turnpike|Heights|Ridge|Crossing|Creek"
    "|Broadway|Wharf|Green|Rise|Path|Run|Point|Cove|Harbou?r|Meadows?|Valley|Vista|Manor|Junction"
    "|Springs?|Landing|Causeway|Esplanade|Ter|Cres|Expressway|Freeway|Estates?|Marg|Nagar|Gate|Circus"
    "|View|Bypass|Canyon|Station|Villas?|Hollow|Route"
)
# The rest of the US Postal Service's suffixes, which are also everyday words.
_RARE_STREETS = (
    "(?:Branch|Bridge|Brook|Burg|Camp|Cape|Center|Centre|Cliff|Club|Common|Corner|Course|Cove|Court"
    "|Crest|Crossroad|Curve|Dale|Dam|Divide|Drive|Extension|Fall|Ferry|Field|Flat|Ford|Forest|Forge|Fork"
    "|Fort|Freeway|Gateway|Glen|Green|Grove|Haven|Inlet|Island|Isle|Junction|Key|Knoll|Lake|Land|Light"
    "|Loaf|Lock|Lodge|Mall|Manor|Mill|Mission|Motorway|Mount|Mountain|Neck|Orchard|Oval|Overpass|Park"
    "|Pass|Passage|Pine|Plain|Point|Port|Prairie|Radial|Ramp|Ranch|Rapid|Rest|Ridge|River|Road|Shoal"
    "|Shore|Skyway|Spur|Square|Stream|Street|Summit|Throughway|Trace|Track|Trafficway|Tunnel|Underpass"
    "|Union|Valley|Via|Viaduct|View|Village|Ville|Wall|Way|Well|Circle|Harbor)s?"
)
_STREET_FIRST = (
    r"rue|avenue|av\.?|avda\.?|avenida|boulevard|bd|chemin|allée|impasse|quai|calle|carrer|carrera|paseo"
    r"|plaza|camino|rua|travessa|praça|alameda|viale|piazza|piazzale|corso|vicolo|strada|ul\.|ulica|aleja"
    r"|al\.|jalan|jl\.|str\."
)
_STREET_ENDINGS = (
    r"stra(?:ss|ß)e|str\.?|weg|platz|gasse|allee|damm|ufer|straat|laan|plein|gracht|kade|dreef|gatan"
    r"|vägen|gränd|gata|veien|vegen|vej|gade|stræde|katu|kuja|ntie|itie|braut|vegur|stræti"
)
_STREET_LAST = (
    r"Stra(?:ss|ß)e|Str\.|Weg|Platz|Allee|utca|u\.|út|útja|tér|körút|krt\.|rkp\.|väg|vei|gate|tee|cesta"
    r"|ulica|iela|Caddesi|Cad\.|Sokak|Sok\.|Sk\.|Bulvarı|Street|Avenue|Ave\.?|St\.|street|avenue"
)
_RUSSIAN = (
    r"улиц[аеуы]|ул\.?|проспект[аеу]?|просп\.|пр-к?т\.?|пр\.|переул(?:ок|к[аеу])|пер\.|бульвар[аеу]?|б-р"
    r"|бул\.|шоссе|ш\.|набережн(?:ая|ой|ую)|наб\.|площад[ьи]|пл\.|проезд[ае]?|микрорайон[аеу]?|мкрн?\.?"
    r"|мкр-н|алле[яе]|тракт[ае]?|жк"
)
_KAZAKH = rf"(?:көшесі|даңғылы|(?:шағын|ықшам|мөлтек) ?аудан|алаңы|тас жолы)[{_LOWER}]*|к-сі|даңғ\.|көш\.|ш/а"
_HOUSE = rf"(?:(?i:дом[аеу]?|д\.?|үй|no[.:]?|nr\.?|nº|№) ?)?№?{_NUMBER}"
_ADJECTIVE = rf"[{_UPPER}][{_LOWER}-]+(?:ая|ой|ий|ый|ом|ое|ую)"
_UNIT = r"(?i:apt|apartment|suite|ste|unit|flat|floor|room|building|bldg)"

_CORE = "|".join((
    rf"{_NUMBER},? (?:{_NAME} ){{1,4}}(?:(?i:{_STREETS})|{_OTHER_STREETS}|{_OTHER_STREETS.upper()})",
    rf"{_NUMBER} (?:[a-z]+ |[0-9]+(?:st|nd|rd|th) ){{1,2}}(?:{_STREETS}|st|dr)",
    rf"{_NUMBER} (?:Broadway|(?:Highway|Route|County Road) [0-9]+)",
    rf"{_NUMBER},? (?:bis )?(?:(?i:{_STREET_FIRST})|[Pp]lace d[eu]s?|route d[eu]s?|Via) {_STREET_NAME}",
    rf"(?:(?i:{_STREET_FIRST})|Via|C/) {_STREET_NAME},? {_HOUSE}",
    rf"(?:{_WORD} )?{_WORD}(?:{_STREET_ENDINGS}) {_NUMBER}",
    rf"(?:{_NAME} ){{1,3}}(?:{_STREET_LAST}),? {_HOUSE}",
    rf"(?i:{_RUSSIAN})[ .]?(?:[0-9]+ )?{_STREET_NAME}(?: [{_LOWER}]+)?(?:-?[0-9]+)?,? ?{_HOUSE}",
    rf"(?i:{_RUSSIAN}) (?:[{_LOWER}-]+ )?[{_LOWER}-]+,? {_HOUSE}",
    rf"(?:(?:{_NAME} )?{_ADJECTIVE}|[0-9]+(?:-[{_LOWER}]+)?) (?i:{_RUSSIAN}),? {_HOUSE}",
    rf"(?:{_STREET_NAME}|[0-9]+ мкр\.?),? (?:(?:дом|д\.) ?{_NUMBER}|{_NUMBER},? (?:кв\.?|квартира) ?[0-9]+)",
    rf"(?:{_NAME}|[{_LOWER}]+|[0-9]+)(?:-[0-9]+)?(?: (?:батыр|хан|би|ата))?[ -](?:{_KAZAKH}),? {_HOUSE}",
    r"(?i:p\.? ?o\.? box|post office box|postfach|а/я) #?[0-9]+",
    r"(?:(?:PSC|Unit) [0-9]+,? Box [0-9]+|US(?:NS|NV|S|CGC) [A-Za-z]+)[,\s]+[ADF]PO [A-Z]{2} [0-9]{5}",
    rf"(?:[0-9]{{3}}|[3-9][0-9]{{3}}|1[0-8][0-9]{{2}}|[0-9]{{5}}) {_WORD} {_RARE_STREETS}",
    rf"(?:{_NUMBER} {_STREET_NAME}(?: [{_LOWER}.]+)?(?: {_NUMBER})?"
    rf"|{_STREET_NAME} {_NUMBER})[.,]?\s+(?i:apt|apartment|suite)\.? #?[0-9]+",
    rf"{_UNIT}\.? #?{_NUMBER}, {_NUMBER} {_STREET_NAME}",
    rf"{_NUMBER} (?:{_NAME} ){{0,3}}{_NAME}[,\n] ?(?:{_WORD} ){{0,2}}{_WORD}, [A-Z]{{2}} [0-9]{{5}}",
))  # fmt: skip
_LIVES_AT = (
    r"(?i:(?:liv(?:e|es|ed|ing)|resid(?:e|es|ing)|located|moved|(?:ship|deliver|send|mail)[a-z]*(?: it"
    r"| them)?) (?:at|on|to)|address(?: is| to| of)?:?|по адресу:?|живу на|проживае[тм] на|мой адрес:?"
    r"|мекенжайым:?)\s+"
    rf"({_NUMBER},? {_STREET_NAME}(?: {_NUMBER})?|{_STREET_NAME},? {_NUMBER}"
    rf"|{_NUMBER} (?:[a-z]+ ){{1,2}}(?:{_OTHER_STREETS.lower()}))"
)
_POSTCODE = (
    r"(?:[A-Z]{1,2}\d[A-Z\d]? ?\d[A-Z]{2}|[A-Z]\d[A-Z] ?\d[A-Z]\d|\d{4} ?[A-Z]{2}|\d{2,5}-\d{3,4}"
    r"|\d{3} \d\d|\d{4,6})"
)
_TOWN = rf"(?!I\b)(?:г\. ?|город )?{_WORD}+(?>(?: (?:{_LINK} )?{_WORD}+(?!\d)){{0,2}})"
_FLAT = (
    rf"(?:{_UNIT}\.? ?#?|#|(?i:кв|квартира|корп|корпус|к|стр|строение|оф|офис|под[ъь]езд|этаж|дом|д"
    rf"|пәтер)\.? ?)(?:{_NUMBER}|[A-Z]\d*\b)|(?:\d{{1,4}}\w?)?[ -]?(?:ші |шы )?(?:үй|пәтер|қабат)\w*"
    r"|\d+(?:st|nd|rd|th) [Ff]loor"
)
_REST = (
    rf"(?:\.?,? [NS][EW]?\b|\.?,? [EW]\b)?(?:\.?(?:,? |-|,?\n *)?(?:{_FLAT})(?!\w)){{0,5}}"
    r"(?:(?:(?<=\b\w\w)\.|(?<=Ave|lvd)\.)?[,\s]{1,4}+"
    rf"(?:{_TOWN}[,\s]{{1,4}}+){{0,3}}{_POSTCODE}(?![\w-])(?:,? {_TOWN}(?![\w:]))?"
    rf"|(?:\.?, {_TOWN}(?![\w:])){{1,3}})?"
)
_LEAD = (
    rf"(?:(?:{_UNIT}\.? #?{_NUMBER},? |\b\d{{6}}, )?(?:\d{{1,5}} )?"
    rf"(?:(?:\bг\. ?|\bгород ){_WORD},? |{_WORD} (?:қаласы|қ\.),? )?)\Z"
)
_NUMBERS_SOMETHING_ELSE = (
    r"(?i)(?:\w|\d[.,:]|[$€£]|\b(?:chapter|error|top|step|page|figure|table|day|part) )\Z"
)
_NOT_A_STREET = (
    r"(?i)\d+ (?:\w+ )?(?:the|a|an|of|on|in|to|by|and|or|per|for|at|is|new|miles?|km|minutes?|years?|lane"
    r"|million) (?:road|lane|street|avenue|st|dr|terrace)\Z|(?:19|20)\d\d .* (?:path|view|run|point"
    r"|station|route|drive)\Z"
)
_GOODS = (
    r"(?i)\b(?:order(?:ed)?|buy|bought|need|want|add|qty:?) \d+ \D+\Z"
    r"|(?:hard|flash|usb|disk|thumb|state|ssd|google|wheel|test|docking|access|charging) \w+\Z"
    r"|\b\d\d? (?:factor|bed(?:room)?|star|day|step|way|phase|port|lane) \w+\Z"
)


def find_addresses(text: Text) -> Iterator[Finding]:
    plain = text.plain
    if " " not in plain or not regex("[0-9]").search(plain):
        return
    for pattern in (_CORE, _LIVES_AT):
        for start, end in text.spans(pattern, longest=True):
            glued = regex(r"\w|[.,:]\d|%").match(plain, end) or regex(_NUMBERS_SOMETHING_ELSE).search(
                text.before(start, 10)
            )
            if glued or regex(_NOT_A_STREET).match(plain[start:end]):
                continue
            lead = regex(_LEAD).search(text.before(start, 60))
            rest = regex(_REST).match(plain, end, end + 200)
            if not (rest and rest[0]) and pattern == _CORE and _counts_goods(text, start, end):
                continue
            yield Finding(
                start - len(lead[0]) if lead else start, rest.end() if rest else end, "ADDRESS", True
            )


def _counts_goods(text: Text, start: int, end: int) -> bool:
    """As in "Order 2 Hard Drive enclosures", where what would be the kind of street is an everyday word."""
    value, before = text.plain[start:end], text.before(start, 16)
    if not regex(
        rf"\d{{1,3}} .* (?!St\Z|Dr\Z|Street\Z|Road\Z)(?:{_OTHER_STREETS}|{_RARE_STREETS})"
    ).fullmatch(value):
        return False
    if regex(r"(?i)(?:\b(?:at|to|on|from|near|is)|address\W*) \Z").search(before):
        return False
    noun = regex(r" ([a-z]{3,}s)\b").match(text.plain, end)
    return bool(regex(_GOODS).search(before + value) or (noun and grade(noun[1]) == "c"))

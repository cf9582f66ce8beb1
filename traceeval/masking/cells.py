"""What to hide in one cell of a table, given its column's name."""

from traceeval.masking.keys import DROPPED, KIND, NOTHING, fits, key_words
from traceeval.masking.memory import Memory
from traceeval.masking.names import find_names
from traceeval.masking.rules import UUID, Rules
from traceeval.masking.text import PLACEHOLDER, Finding, Text, regex
from traceeval.masking.users import id_kind

# Keys that often name something else, so the value must look the part.
_VAGUE = r"(?:^| )(?:key|token|auth|pass|sig|signature|account|cards?|cc|visa|mobile|cell|address|login)\Z"
_SURE = (
    r"(?:api|access|secret|private|auth|session|refresh|billing|shipping|home|e?mail|user|customer"
    r"|credit) \w+\Z"
)
_NAMES_SOFTWARE = r"(?:^| )(?:models?|tools?|services?|provider|version|environment|sha256)(?: names?)?\Z"
_NAMES_A_STEP = (
    r"(?:^|(?:root|span) )name\Z|(?:^| )(?:scenarios?|step|route|route class|agent|workflow)(?: name)?\Z"
)


def find_in_cell(column: str, text: Text, rules: Rules, memory: Memory) -> list[Finding]:
    """Other cells have no say, so a customer named Olivia does not hide the scenario `olivia`."""
    words, value = key_words(column), text.plain
    if kind := _kind_of_whole(words, rules.label(column), value):
        found = rules.without_kept(text, [Finding(0, len(value), kind)])
        if found and kind != DROPPED:
            memory.remember(kind, value)
        return found
    more = [finding for finding in memory.known(text) if finding.kind != "PERSON"]
    if not rules.policy.patterns and regex(UUID).fullmatch(value):  # for speed: a column may hold millions
        return rules.without_kept(text, more)
    # With its column before it, a number is read as an id or a version where the column says so.
    lead = f"{words}: " if regex(r"\d").search(value) else ""
    found = [
        finding._replace(start=max(0, finding.start - len(lead)), end=finding.end - len(lead))
        for finding in rules.find(Text(lead + text.source))
    ]
    if not regex(_NAMES_SOFTWARE).search(words):
        # Scenarios, agents and prompts are often called by a given name.
        is_label = " " not in value or regex(_NAMES_A_STEP).search(words)
        names = find_names(text, {})
        more += [name for name in names if not (is_label and value[name.start : name.end].isalpha())]
    return [*rules.without_kept(text, more), *found]


def _kind_of_whole(words: str, label: str | None, value: str) -> str | None:
    if label == DROPPED:
        return DROPPED
    if regex(rf"{NOTHING}|{PLACEHOLDER}(?: \(\d+\))?|\W*").fullmatch(value) or regex(_NAMES_A_STEP).search(
        words
    ):
        return None
    if kind := id_kind(words, value):
        return kind
    if regex(r"(?:^| )user name\Z").search(words):
        return "PERSON" if " " in value else "USER_ID"
    if label in (None, "VALUE", "DATA"):
        return None
    vague = label == "PEOPLE" or (regex(_VAGUE).search(words) and not regex(_SURE).search(words))
    return KIND.get(label, label) if not vague or fits(label, value, quoted=True) else None

"""Keys, tokens and passwords that show in their own shape, and inline attachments."""

import re
from collections.abc import Iterator

from traceeval.masking.text import CLOSING_QUOTE, Finding, Q, Text, match_end, regex

_KEY = "[A-Za-z0-9_-]"
_VENDOR_KEYS = (
    rf"(?:sk|pk-lf|nvapi|tvly|glpat|gldt|glrt|xox[a-z]|xapp|csk)-{_KEY}{{16,}}",
    rf"(?:rk|xai|pplx|pypi|fc|key)-[A-Za-z0-9]{{20}}{_KEY}*",
    rf"(?:hf|npm|secret|sk|y[0-3])_[A-Za-z0-9]{{16}}{_KEY}*",
    r"(?:[srp]k_(?:live|test)|whsec|gh[pousr]|github_pat|gsk|r8|lsv2|pcsk|dop_v1|shp[a-z]{2}"
    rf"|glsa|glc|lin_api|ntn|sbp|sb_secret|sntry[su])_{_KEY}{{16,}}",
    r"(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}",
    rf"(?:AIza|GOCSPX-|ya29\.|hvs\.|AQVN|ATATT|dapi|sq0[a-z]{{3}}-){_KEY}{{28,}}",
    rf"SG\.{_KEY}{{16,}}\.{_KEY}{{16,}}",
    rf"eyJ{_KEY}{{8,}}(?:\.{{1,2}}{_KEY}+){{0,4}}",
    rf"(?:bot)?[0-9]{{8,10}}:AA{_KEY}{{30,}}",
)
_WORD = rf"[^\s'`{Q}]"
_SHAPES = "|".join((
    rf"(?:^|[^A-Za-z0-9])({'|'.join(_VENDOR_KEYS)})",
    r"(?i:\bbearer) +([A-Za-z0-9._~+/=-]{7,}[A-Za-z0-9=])",
    r"\bBasic +([A-Za-z0-9+/]{12,}=*)",
    r"(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)/([A-Za-z0-9/_-]{16,})",
))  # fmt: skip
_LITERAL = rf"['{Q}][^'\n{Q}]{{1,120}}['{Q}]"
_GAP = r" +(?:\\\n *)?"
_OPTIONS = rf"(?:{_GAP}(?:[^\s'|;&{Q}]+|{_LITERAL})){{0,8}}?(?: +\\\n *)?"
_ARGUMENT = rf"(?:['{Q}]([^\s,:'{Q}][^'\n{Q}]*)|([^\s'`={Q}-]{_WORD}*))"
_IN_PLACE = "|".join((
    rf"://[^\s/:'{Q}]*:([^\s/'{Q}]+)@",
    rf"://({_KEY}{{20,}})@",
    rf"\s(?:-u|--user)[ =]['{Q}]?[\w.@-]+:({_WORD}+)",
    rf"\s--(?:[a-z]+-)*(?:password|passwd|pass|passphrase|token|api-key|apikey|secret) +{_ARGUMENT}",
    rf"\b(?:mysql[a-z]*|mariadb|7z){_OPTIONS} -p{_ARGUMENT}",
    rf"\b(?:sshpass|mongo[a-z]*|login|useradd){_OPTIONS} -p ?{_ARGUMENT}",
    rf"\b(?:redis|valkey)-cli{_OPTIONS} -a {_ARGUMENT}",
    rf"\b(?:sqlcmd|bcp|ipmitool|mosquitto_[a-z]+|zip|unzip){_OPTIONS} -P ?{_ARGUMENT}",
    rf"\bldap[a-z]+{_OPTIONS} -w {_ARGUMENT}",
    rf"\b(?:htpasswd -[a-zA-Z]*b[a-zA-Z]* {_WORD}+ {_WORD}+|rabbitmqctl (?:add_user|change_password) {_WORD}+"
    rf"|(?i:ConvertTo-SecureString(?: -String)?)|vault login|net user \w+|-(?:store|key)pass) {_ARGUMENT}",
    rf"(?:-pass(?:in|out)? pass:|\bsqlplus \w+/|\b(?:smbclient|rpcclient){_OPTIONS} -U \w+%)([^\s'`@{Q}]+)",
    rf"\becho (?:-n )?{_ARGUMENT}['{Q}]? ?\| ?(?:sudo -S|(?:sudo )?chpasswd"
    rf"|[a-z]+{_OPTIONS} --password-stdin)",
    rf"(?:IDENTIFIED (?:WITH \w+ )?BY|WITH (?:ENCRYPTED )?PASSWORD) {_ARGUMENT}",
    rf"(?i:identified (?:with \w+ )?by|(?:with|encrypted|login) password) ['{Q}]([^'\n{Q}]+)",
    # A user's name, then the password.
    rf"(?i:auth|credentials?|creds|login|authenticate|sign_?in|getConnection)(?: ?[=:] ?)?[(\[]"
    rf"(?:(?:[\w.]+|{_LITERAL}), ?){{1,2}}['{Q}]([^'\n{Q}]+)['{Q}][)\]]",
    rf"(?:mysqli?(?:_connect)?|new PDO)\({_LITERAL}, ?{_LITERAL}, ?['{Q}]([^'\n{Q}]+)",
))  # fmt: skip
_PRIVATE_KEY = (
    r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,9}-----"
    r"(?:\s++(?:Proc-Type|DEK-Info|Version|Comment): [\w ,.-]++)*"
    r"(?:[\w\s+/=.]*+-----END [A-Z ]{1,50}-----|(?:\s*+[\w+/=]{16,}+)*)"
)
# What stands where a secret would: a variable, a template, stars, or a placeholder.
STAND_IN = re.compile(
    r"\$\{.*|\$[A-Z_]+|\$(?:env:\w+|[a-z_]*(?:pass(?:word)?|pwd?|token|key|secret))|\$\(.*|\{\{.*|\{\w*\}"
    r"|%\(?\w*\)?s|<[\w -]*>|\[\w*\]|[*•xX.…_-]+|(?i:your[_ -].*)",
    re.DOTALL,
)

_BASE64 = "[A-Za-z0-9+/_-]"
_SIGNATURES = ("iVBORw0KGg", "/9j/", "_9j_", "R0lGOD", "UklGR", "JVBERi0", "UEsDB", "SUQz", "T2dnUw", "H4sI")
_INLINE = "|".join((
    rf"(?i:data:(?:[\w.+-]+/[\w.+-]+)?(?:;[\w-]+=[\w.-]+)*;base64),(?:{_BASE64}{{60,}}\r?\n)*{_BASE64}+=*",
    rf"(?:{_BASE64}{{60,}}\r?\n)+{_BASE64}{{60,}}(?:\r?\n{_BASE64}*=)?=*",
    rf"(?:{'|'.join(_SIGNATURES)}){_BASE64}{{8,}}=*",
    rf"{_BASE64}{{100,}}=*",
))  # fmt: skip
_NAMES_TOKEN = rf"(?i)(?:(?:token|secret|key|signature|password|bearer)[\s:='{Q}]{{1,6}}|cookie\W.*=)\Z"
_RAW_BYTES = (
    r"b'(?:\x89PNG|\xff\xd8\xff|%PDF-|GIF8|RIFF|PK\x03\x04)"
    rf"(?:[^'{Q}]++|(?!'[,)}}\]]|{CLOSING_QUOTE}).)*'?"
)


def looks_encoded(value: str) -> bool:
    """Base64 has all sorts of characters or long runs of one; hex, paths and identifiers do not."""
    sample = value[:2000]
    capitals = sum(map(str.isupper, sample))
    return capitals > len(sample) / 4 and not re.fullmatch(r"[0-9A-F\s-]+|[A-Z]+(?:_[A-Z0-9]+)+", sample)


def find_opaque(text: Text) -> Iterator[Finding]:
    """Long values that no other rule needs to read."""
    plain = text.plain
    if len(plain) < 16:
        return
    if "PRIVATE KEY" in plain:
        yield from (
            Finding(match.start(), match.end(), "SECRET") for match in regex(_PRIVATE_KEY).finditer(plain)
        )
    if "b'" in plain:
        yield from (
            Finding(match.start(), match.end(), "ATTACHMENT") for match in regex(_RAW_BYTES).finditer(plain)
        )
    for start, end in text.spans(_INLINE):
        value = plain[start:end]
        is_token = "." in (plain[start - 1 : start], plain[end : end + 1]) and "eyJ" in text.before(
            start + 3, 2000
        )
        declared = value[:5].lower() == "data:" or value.startswith(_SIGNATURES)
        if declared or (
            looks_encoded(value) and not is_token and not regex("|".join(_VENDOR_KEYS)).match(value)
        ):
            yield as_token_or_attachment(plain, start, end)


def as_token_or_attachment(plain: str, start: int, end: int) -> Finding:
    """Encoded text in a URL or a credential is a token: without it, the text still says all that it said."""
    lead = plain[max(0, start - 2000) : start]
    in_url = regex(rf"=[\w.-]{{1,40}}[?&]|[^\s'<>{Q}]*?//:").match(lead[::-1])
    if regex("(?i)data:").match(plain, start) or not (in_url or regex(_NAMES_TOKEN).search(lead[-80:])):
        return Finding(start, end, "ATTACHMENT")
    # The host and the plain steps of the path stay.
    return Finding(match_end(r"(?:[a-z0-9_-]{0,20}+/){0,8}", plain, start), end, "SECRET")


def find_credentials(text: Text) -> Iterator[Finding]:
    plain = text.plain
    if len(plain) < 8:
        return
    for start, end in text.spans(_SHAPES):
        # Words joined by dashes, such as sk-learn-compatible-model, are no key.
        if regex(r"\d|[a-z].{0,9}[A-Z]|^[A-Z]{20}\Z|[a-z]{20}").search(plain[start:end]):
            yield Finding(start, end, "SECRET", by_context=True)
    for start, end in text.spans(_IN_PLACE):
        opens_no_value = regex(CLOSING_QUOTE).match(plain, start - 1)
        if not opens_no_value and not STAND_IN.fullmatch(plain[start:end]):
            yield Finding(start, end, "SECRET", by_context=True)

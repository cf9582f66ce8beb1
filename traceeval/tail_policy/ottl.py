"""The part of OTTL, the collector's expression language, that replay evaluates, and safe quoting."""

import codecs
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import re2

MAX_NESTING = 40

PATHS = {
    "name", "kind", "kind.string", "status.code", "trace_id.string", "span_id.string",
    "parent_span_id.string", "trace_state", "start_time", "end_time", "start_time_unix_nano",
    "end_time_unix_nano", "spanevent.name",
}  # fmt: skip
MAPS = {"attributes", "resource.attributes", "spanevent.attributes"}
FUNCTIONS = {"IsRootSpan": 0, "IsMatch": 2, "Double": 1, "Int": 1, "String": 1}
STATUSES = ("UNSET", "OK", "ERROR")
KINDS = ("UNSPECIFIED", "INTERNAL", "SERVER", "CLIENT", "PRODUCER", "CONSUMER")
COMPARISONS = ("==", "!=", ">=", "<=", ">", "<")
ARITHMETIC = ("+", "-", "*", "/")
TESTS = ("and", "or", "not", "IsRootSpan", "IsMatch", *COMPARISONS)

_ENUMS = {f"STATUS_CODE_{name}": n for n, name in enumerate(STATUSES)} | {
    f"SPAN_KIND_{name}": n for n, name in enumerate(KINDS)
}
_WORDS = {"nil": None, "true": True, "false": False}
_TOKEN = re.compile(
    r'"(?:\\.|[^\\"])*"|(?:\d+\.\d*|\.\d+)(?:[eE][-+]?\d+)?|\d+|[A-Za-z]\w*(?:\.[a-z]\w*)*|[=!<>]=|\S',
    re.ASCII,
)
_ESCAPE = re.compile(r'\\([abfnrtv\\"]|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|[0-7]{3})?')
_NANOSECONDS = {
    "ns": 1,
    "us": 10**3,
    "µs": 10**3,
    "ms": 10**6,
    "s": 10**9,
    "m": 60 * 10**9,
    "h": 3600 * 10**9,
}
_DURATION_PART = r"(\d+\.?\d*|\.\d+)(ns|us|µs|ms|s|m|h)"


@dataclass(frozen=True)
class Literal:
    kind: str
    """`str`, `int`, `float`, `bool`, `NoneType` or `duration`, which is in nanoseconds."""
    value: str | int | float | bool | None


@dataclass(frozen=True)
class Field:
    path: str
    key: str | None = None


@dataclass(frozen=True)
class Apply:
    """An operator or a function."""

    name: str
    args: tuple["Node", ...] = ()


Node = Literal | Field | Apply


def literal(value: str | int | float | bool | None) -> Literal:
    return Literal(type(value).__name__, value)


def walk(node: Node) -> Iterator[Node]:
    yield node
    for child in node.args if isinstance(node, Apply) else ():
        yield from walk(child)


def quote(text: str) -> str:
    """A string literal that holds `text` and nothing else, on one line."""
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in escaped) + '"'


def duration_ns(text: str) -> int:
    """A duration as Go writes it, such as `1m30s`."""
    if text != "0" and not re.fullmatch(f"(?:{_DURATION_PART})+", text):
        raise ValueError("not a duration; write it with a unit, such as 30s")
    return sum(round(float(number) * _NANOSECONDS[unit]) for number, unit in re.findall(_DURATION_PART, text))


def check_regex(pattern: str) -> str:
    options = re2.Options()
    options.log_errors = False
    try:
        re2.compile(pattern, options)
    except re2.error:
        raise ValueError("a pattern is not a Go regular expression; fix it (Go has no look-around)") from None
    return pattern


def parse(condition: str, context: str = "span") -> Node:
    """Parse a `span` or `spanevent` condition. A ValueError names what is wrong or not supported."""
    parser = _Parser(condition, context)
    node = parser.either()
    if parser.tokens:
        raise parser.unexpected()
    return _condition(node)


def can_fail(node: Node) -> bool:
    """Whether some span could make the collector raise an error over it."""
    return any(
        part.name in ("Double", "Int", "/")
        or (part.name in ARITHMETIC and any(isinstance(n, Field) and n.key is not None for n in walk(part)))
        for part in walk(node)
        if isinstance(part, Apply)
    )


def _condition(node: Node) -> Node:
    is_flag = isinstance(node, Literal) and node.kind == "bool"
    if not is_flag and not (isinstance(node, Apply) and node.name in TESTS):
        raise ValueError("a value stands where a condition must; compare it with something, as in `== true`")
    return node


class _Parser:
    def __init__(self, condition: str, context: str) -> None:
        self.tokens = _TOKEN.findall(condition)[::-1]
        self.context = context
        self.depth = 0

    def take(self, *wanted: str) -> str | None:
        return self.tokens.pop() if self.tokens and self.tokens[-1] in wanted else None

    def expect(self, token: str) -> None:
        if not self.take(token):
            raise self.unexpected()

    def unexpected(self) -> ValueError:
        if not self.tokens:
            return ValueError("the condition ends too early; complete it")
        token = self.tokens[-1]
        if token in ("e", "E") or re.fullmatch(r"[eE]\d+", token):
            return ValueError("an OTTL number with an exponent needs a decimal point; write plain decimals")
        shown = "a string" if len(token) > 1 and token[0] == '"' else f"`{token}`"
        return ValueError(f"{shown} is out of place, or is OTTL that replay cannot evaluate; rewrite it")

    def deeper(self) -> None:
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise ValueError(f"the condition nests more than {MAX_NESTING} deep; split it")

    def chain(self, word: str, operand: Callable[[], Node]) -> Node:
        parts = [operand()]
        while self.take(word):
            parts.append(operand())
        return Apply(word, tuple(map(_condition, parts))) if len(parts) > 1 else parts[0]

    def either(self) -> Node:
        self.deeper()
        node = self.chain("or", lambda: self.chain("and", self.negation))
        self.depth -= 1
        return node

    def negation(self) -> Node:
        return Apply("not", (_condition(self.comparison()),)) if self.take("not") else self.comparison()

    def comparison(self) -> Node:
        left = self.sum()
        operator = self.take(*COMPARISONS)
        return Apply(operator, (left, self.sum())) if operator else left

    def sum(self) -> Node:
        return self.arithmetic(("+", "-"), lambda: self.arithmetic(("*", "/"), self.atom))

    def arithmetic(self, operators: tuple[str, str], operand: Callable[[], Node]) -> Node:
        node, depth = operand(), self.depth
        while operator := self.take(*operators):
            self.deeper()
            node = Apply(operator, (node, operand()))
        self.depth = depth
        return node

    def atom(self) -> Node:
        if self.take("("):
            node = self.either()
            self.expect(")")
            return node
        sign = self.take("-", "+") or ""
        token = self.tokens[-1] if self.tokens else ""
        if re.match(r"\.?[0-9]", token):
            number = sign + self.tokens.pop()
            if "." not in token and abs(int(number)) >= 2**63:
                raise ValueError("a whole number does not fit 64 bits; add `.0` to it")
            return literal(float(number) if "." in token else int(number))
        if token.startswith('"') and not sign:
            return literal(self.string())
        if sign or not re.match("[A-Za-z]", token):
            raise self.unexpected()
        self.tokens.pop()
        if token in _WORDS or token in _ENUMS:
            return literal(_WORDS[token] if token in _WORDS else _ENUMS[token])
        return self.call(token) if self.take("(") else self.field(token)

    def string(self) -> str:
        if not self.tokens or len(self.tokens[-1]) < 2 or self.tokens[-1][0] != '"':
            raise self.unexpected()
        return _ESCAPE.sub(_unescape, self.tokens.pop()[1:-1])

    def call(self, name: str) -> Node:
        if name == "Duration":
            length = Literal("duration", duration_ns(self.string()))
            self.expect(")")
            return length
        if name not in FUNCTIONS:
            known = ", ".join([*FUNCTIONS, "Duration"])
            raise ValueError(f"replay cannot evaluate the OTTL function `{name}`; it knows {known}")
        args = [self.either()] if FUNCTIONS[name] else []
        if name == "IsMatch":
            self.expect(",")
            args.append(literal(check_regex(self.string())))
        self.expect(")")
        return Apply(name, tuple(args))

    def field(self, written: str) -> Field:
        named = written.startswith(("span.", "spanevent.", "resource."))
        path = (written if named else f"{self.context}.{written}").removeprefix("span.")
        if path not in PATHS | MAPS or (path.startswith("spanevent.") and self.context == "span"):
            raise ValueError(
                f"replay cannot evaluate the OTTL path `{written}`; use another, or remove the rule"
            )
        if path in PATHS:
            return Field(path)
        self.expect("[")
        key = self.string()
        self.expect("]")
        return Field(path, key)


def _unescape(match: re.Match[str]) -> str:
    if not match[1]:
        raise ValueError("a string has an unknown escape; in OTTL, write each backslash of a pattern twice")
    return codecs.decode(match[0], "unicode_escape")

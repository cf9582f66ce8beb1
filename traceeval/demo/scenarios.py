"""The demo application: its models, and the steps of each scenario."""

from typing import NamedTuple

from traceeval.demo import texts


class Tail(NamedTuple):
    """A log-logistic distribution. The larger the spread, the heavier its tail."""

    median: int
    spread: float


class Model(NamedTuple):
    provider: str
    name: str
    rates: tuple[int, int, int]  # nanodollars per uncached input, cached input and output token
    first_token_ms: Tail
    ms_per_token: int


class Queue(NamedTuple):
    ms: Tail


class Retrieval(NamedTuple):
    ms: Tail


class Tool(NamedTuple):
    name: str
    ms: Tail
    failure_rate: float


class Call(NamedTuple):
    model: Model
    input_tokens: Tail
    output_tokens: Tail
    timeout_ms: int
    """How long to wait for the first token."""
    fallback: Model | None = None


class Agent(NamedTuple):
    """Plans and uses a tool, for some turns."""

    turns: Tail
    plan: Call
    tools: tuple[Tool, ...]


Step = Queue | Retrieval | Tool | Call | Agent


class Scenario(NamedTuple):
    name: str
    service: str
    route_class: str
    shares: tuple[int, int]  # percent of the traffic under each release
    exchanges: tuple[texts.Exchange, ...]
    steps: tuple[Step, ...]
    patience_ms: Tail  # after which the user cancels
    slowdown: tuple[float, float] = (1, 1)  # under each release


RELEASES = ("2.3.0", "2.4.0")

GPT = Model("openai", "gpt-4.1", (2000, 500, 8000), Tail(450, 0.3), 9)
MINI = Model("openai", "gpt-4o-mini", (150, 75, 600), Tail(260, 0.3), 6)
O3 = Model("openai", "o3", (2000, 500, 8000), Tail(1800, 0.3), 8)
SONNET = Model("anthropic", "claude-sonnet-4-5", (3000, 300, 15000), Tail(700, 0.3), 11)
FLASH = Model("gcp.gemini", "gemini-2.5-flash", (300, 30, 2500), Tail(500, 0.3), 4)
LOCAL = Model("vllm", "qwen3-8b", (0, 0, 0), Tail(90, 0.35), 12)

SCENARIOS = (
    Scenario(
        "support_rag",
        "support-api",
        "standard",
        (45, 45),
        texts.SUPPORT,
        (
            Queue(Tail(20, 0.75)),
            Retrieval(Tail(260, 0.55)),
            Call(GPT, Tail(3800, 0.33), Tail(220, 0.36), 4000, fallback=SONNET),
        ),
        Tail(45_000, 0.5),
    ),
    Scenario(
        "document_extract",
        "document-worker",
        "standard",
        (17, 17),
        texts.INVOICES,
        (
            Queue(Tail(300, 0.75)),
            Tool("read_scan", Tail(1100, 0.35), 0.015),
            Call(FLASH, Tail(9000, 0.55), Tail(500, 0.3), 10_000, fallback=GPT),
        ),
        Tail(300_000, 0.5),
        slowdown=(1, 1.4),
    ),
    Scenario(
        "agent_action",
        "support-api",
        "agentic",
        (9, 17),
        texts.ACTIONS,
        (
            Agent(
                Tail(2, 0.33),
                Call(SONNET, Tail(2600, 0.25), Tail(110, 0.3), 8000, fallback=GPT),
                (Tool("customer_lookup", Tail(240, 0.5), 0.03), Tool("update_order", Tail(650, 0.65), 0.06)),
            ),
            Call(MINI, Tail(1500, 0.2), Tail(70, 0.25), 4000),
        ),
        Tail(90_000, 0.5),
    ),
    Scenario(
        "contract.check",
        "document-worker",
        "reasoning",
        (4, 4),
        texts.CONTRACTS,
        (Retrieval(Tail(500, 0.4)), Call(O3, Tail(16_000, 0.35), Tail(1300, 0.4), 30_000)),
        Tail(400_000, 0.5),
    ),
    Scenario(
        "ticket_classify",
        "support-api",
        "fast",
        (25, 17),
        texts.TICKETS,
        (Call(MINI, Tail(420, 0.25), Tail(4, 0.2), 2000, fallback=LOCAL),),
        Tail(30_000, 0.5),
    ),
)

# Relative traffic by UTC hour, and by day from Monday.
HOURS = (2, 2, 3, 5, 8, 10, 12, 13, 13, 14, 15, 15, 14, 13, 12, 10, 9, 8, 6, 5, 4, 3, 2, 2)
DAYS = (11, 11, 10, 10, 9, 6, 5)

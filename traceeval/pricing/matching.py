"""From a span's provider and model, as instrumentors spell them, to the prices that apply."""

import re
from collections.abc import Iterable, Iterator
from datetime import date
from fnmatch import fnmatchcase

from traceeval.pricing.schema import REGEX_PREFIX, ListedModel, Price, Prices, TeamPrice

# Frameworks and routers that put their own name where the provider belongs.
NOT_PROVIDERS = (
    "agno", "autogen*", "crewai", "dspy", "gateway", "gcp.vertex.agent", "haystack", "langchain*",
    "langgraph", "litellm", "llama-index", "llama_index", "llamaindex", "mastra",
    "microsoft.agent_framework", "pydantic-ai", "pydantic_ai", "semantic_kernel", "smolagents",
    "strands*", "unknown", "_other",
)  # fmt: skip
# Spellings that the catalogue's own rules miss or give to another provider, and that a table written by
# hand needs too. What follows a dot is dropped first, so "az" stands for "az.ai.openai".
SPELLINGS = {
    "aws": ("amazon-bedrock", "amazon_bedrock", "aws_bedrock", "bedrock", "bedrock_converse"),
    "azure": ("az", "azure-openai", "azure_ai", "azure_openai", "azureopenai"),
    "fireworks": ("fireworks-ai", "fireworks_ai"),
    "google": ("gcp", "gemini", "google_genai", "google_vertexai", "vertex", "vertex_ai", "vertexai"),
    "mistral": ("mistral_ai", "mistralai"),
    "together": ("together-ai", "together_ai", "togetherai"),
    "x-ai": ("x_ai", "xai"),
}
# Makers' own model names that the catalogue does not tell by the name alone.
_OWN_NAMES = {
    "openai": ("text-embedding-3-*", "text-embedding-ada-*", "chatgpt-*", "codex-*", "ft:gpt-*"),
    "cohere": ("embed-v*", "rerank-v*"),
    "perplexity": ("sonar*",),
}
# Other makers and gateways are called through these clients, whose name is then on the span.
_CLIENTS = ("openai", "anthropic")
_BEDROCK_ID = re.compile(r"([a-z-]+\.)?(amazon|anthropic|cohere|meta|mistral)\.[a-z]")
# Ollama's names, which start like those that the model's maker sells.
_SELF_HOSTED = re.compile(r"[^:/]+:(latest|[\d.]+b(-.*)?)")
_GOOGLE_PATH = re.compile(r"^(.*publishers/[^/]+/)?models/")
_COMPACT_DATE = re.compile(r"-(20\d\d)(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(?=[-:]|$)")


def matches(patterns: Iterable[str], name: str) -> bool:
    """A pattern is a lower-case name, in which `*` is any text, or `re:` and a regular expression."""
    for pattern in patterns:
        if pattern.startswith(REGEX_PREFIX):
            found = bool(re.search(pattern.removeprefix(REGEX_PREFIX), name))
        elif "*" in pattern:
            # The substring test spares compiling the hundreds of patterns that cannot match.
            found = max(pattern.split("*"), key=len) in name and fnmatchcase(
                name, pattern.replace("[", "[[]").replace("?", "[?]")
            )
        else:
            found = pattern == name
        if found:
            return True
    return False


class Matcher:
    def __init__(self, prices: Prices) -> None:
        self._providers = {provider.id: provider for provider in prices.catalogue}
        self._team = prices.models

    def prices(self, provider: str, model: str) -> list[Price]:
        """The last price in force applies, so the team's follow the catalogue's. Empty if unlisted."""
        provider, model = provider.strip().lower(), model.strip().lower()
        if not model:
            return []
        provider_id = self._provider_id(provider)
        readings = list(self._readings(provider_id, model))
        if provider_id in ("", *_CLIENTS) and _SELF_HOSTED.fullmatch(model):
            readings = [("", model)]
        elif provider_id in _CLIENTS and not any(self._listed(*reading) for reading in readings):
            others = [*self._readings("", model), *([("openrouter", model)] if "/" in model else [])]
            readings += [reading for reading in others if self._listed(*reading)]
        listed = None
        for seller, name in readings:
            if listed := self._listed(seller, name):
                readings = [(seller, name), (seller, listed.id.lower())]
                break
        names = {model, *(name for _, name in readings)}
        own = [entry for entry in self._team if any(matches([entry.model], name) for name in names)]
        sellers = {_plain_provider(provider), *(seller for seller, _ in readings)}
        # A span that names no provider gets the only one that the team lists for its very model.
        named = {_plain_provider(entry.provider) for entry in own if entry.provider and entry.model in names}
        if len(named) == 1 and not any(seller for seller, _ in readings):
            sellers |= named
        own = [entry for entry in own if not entry.provider or _plain_provider(entry.provider) in sellers]
        return [*(listed.prices if listed else ()), *sorted(own, key=lambda e: _precedence(e, provider))]

    def _provider_id(self, spelling: str) -> str:
        """The catalogue's id for a provider, an unlisted one's own name, or "" for none."""
        if not spelling or matches(NOT_PROVIDERS, spelling):
            return ""
        name = _plain_provider(spelling)
        listed = (provider.id for provider in self._providers.values() if matches(provider.match, spelling))
        return name if name in self._providers else next(listed, name)

    def _readings(self, provider: str, model: str) -> Iterator[tuple[str, str]]:
        """Who may have sold the call and under what name, likeliest first."""
        model = _GOOGLE_PATH.sub("", model)
        prefix, slash, rest = model.partition("/")
        routed = self._provider_id(prefix) if slash else ""
        on_bedrock = [("aws", model)] if _BEDROCK_ID.match(model) else []
        if provider:
            yield provider, model
            if routed == provider:
                yield provider, rest
            if provider in self._providers:
                yield from on_bedrock
        elif routed in self._providers:
            yield from ((routed, rest), (routed, model))
        else:
            yield from on_bedrock
            makers = (
                maker.id
                for maker in self._providers.values()
                if matches((*maker.model_match, *_OWN_NAMES.get(maker.id, ())), model)
            )
            maker = next(makers, "")
            yield (routed, rest) if routed and not maker else (maker, model)

    def _listed(self, provider: str, model: str) -> ListedModel | None:
        if provider not in self._providers:
            return None
        sellers = [
            self._providers[key]
            for key in (provider, *self._providers[provider].fallbacks)
            if key in self._providers
        ]
        names = dict.fromkeys([model, _COMPACT_DATE.sub(r"-\1-\2-\3", model)])
        found = (
            # A reseller has the maker's standard rates, but not its discounts.
            listed
            if seller.id == provider
            else listed.model_copy(update={"prices": _standard(listed.prices)})
            for name in names
            for seller in sellers
            for listed in seller.models
            if matches(listed.match, name)
        )
        return next(found, None)


def _standard(prices: Iterable[Price]) -> tuple[Price, ...]:
    return tuple(price for price in prices if not price.when)


def _plain_provider(spelling: str) -> str:
    if spelling in NOT_PROVIDERS:
        return spelling
    name = spelling.partition(".")[0]
    return next((key for key, others in SPELLINGS.items() if name in others), name)


def _precedence(entry: TeamPrice, provider: str) -> tuple[object, ...]:
    """The narrower entry wins, then the newer, wherever they stand in the file."""
    exact = "*" not in entry.model and not entry.model.startswith(REGEX_PREFIX)
    narrowness = exact, bool(entry.provider), entry.provider == provider, len(entry.model)
    return *narrowness, entry.since or date.min, bool(entry.hours)

"""Publishing a price table."""

from pathlib import Path

from traceeval.common import versions
from traceeval.common.documents import load
from traceeval.errors import TraceevalError
from traceeval.pricing.catalogue import catalogue, table_content
from traceeval.pricing.schema import Prices, TeamRates
from traceeval.pricing.table import FOLDER, check_prices, find_prices, open_prices


def pin(
    version: str,
    contracts: Path,
    *,
    start_from: str | None = None,
    add: Path | None = None,
    refresh: bool = False,
) -> Path:
    """Publish the installed catalogue, or an earlier table, with the team's rates in `add` laid over it."""
    relative = f"{FOLDER}/{versions.check_name(version)}.yml"
    path = contracts / relative
    if path.exists() and not (start_from or add or refresh):
        generated = relative in versions.read_lock(contracts) and open_prices(path, contracts).prices.source
        if not generated:
            check_prices(path)
            return versions.lock(contracts, relative)

    earlier = Prices()
    if start_from:
        table = find_prices(start_from, contracts)
        if table is None:
            raise TraceevalError(f"{contracts / FOLDER} has no price table {start_from}. Check --from.")
        earlier = table.prices
    added = load(TeamRates, add) if add else TeamRates()
    data = {
        "models": list({entry.subject: entry for entry in earlier.models + added.models}.values()),
        "exchange_rates": list(
            {entry.subject: entry for entry in earlier.exchange_rates + added.exchange_rates}.values()
        ),
        "source": earlier.source,
        "catalogue": earlier.catalogue,
    }
    if refresh or not start_from:
        data |= catalogue()
    return versions.publish(contracts, relative, table_content(data))

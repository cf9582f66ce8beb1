"""Pinned price tables: estimates and exchange rates that no package upgrade can change."""

from traceeval.pricing.table import PriceTable, check_prices, find_prices, missing_prices

__all__ = ["PriceTable", "check_prices", "find_prices", "missing_prices"]

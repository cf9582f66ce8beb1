"""Pinned price tables: estimates and exchange rates that no package upgrade can change."""

from traceeval.pricing.table import PriceTable, check_prices, exploring_prices, find_prices

__all__ = ["PriceTable", "check_prices", "exploring_prices", "find_prices"]

"""A folder with notebooks and contracts: making one, working in it, and running its notebooks."""

from traceeval.workspace.folder import init
from traceeval.workspace.reproducing import reproduce
from traceeval.workspace.session import (
    chart_saver,
    if_possible,
    newest_contract,
    open_source,
    require_verified,
)

__all__ = [
    "chart_saver",
    "if_possible",
    "init",
    "newest_contract",
    "open_source",
    "reproduce",
    "require_verified",
]

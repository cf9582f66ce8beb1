"""The `doctor` command."""

import sys
from typing import Annotated

import typer

from traceeval.cli.app import (
    ConfigOption,
    ContractsOption,
    Format,
    FormatOption,
    PricingOption,
    Since,
    SourceArgument,
    Until,
    app,
    open_snapshot,
    show,
)
from traceeval.common.workspace import HERE


@app.command()
def doctor(
    source: SourceArgument = None,
    since: Since = None,
    until: Until = None,
    form: FormatOption = Format.table,
    strict: Annotated[bool, typer.Option("--strict", help="Exit 1 if anything is found.")] = False,
    pricing: PricingOption = None,
    contracts: ContractsOption = HERE.contracts,
    config: ConfigOption = None,
) -> None:
    """What the instrumentation lacks, the most traces and dollars first, with the fix."""
    from traceeval.doctor import diagnose

    diagnosis = diagnose(open_snapshot(source, since, until, pricing, config, contracts))
    show(diagnosis, form)
    if form is not Format.table:
        print(f"{diagnosis.title}\n{diagnosis.offer_text()}".strip(), file=sys.stderr)
    if strict and not diagnosis.ok:
        raise typer.Exit(1)

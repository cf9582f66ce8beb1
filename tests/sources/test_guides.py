"""The commands of each store's guide, run against a server."""

import json
import os
import re
import shlex
from functools import partial
from pathlib import Path

import pytest

from tests import layouts, otlp
from tests.servers import PASSWORD
from tests.sources.samples import call, root
from traceeval.cli import main

DOCS = Path(__file__).parents[2] / "docs"
WRITERS = {
    "collector": layouts.write_otel,
    "langfuse": partial(layouts.write_langfuse, version=3),
    "signoz": layouts.write_signoz,
    "opik": layouts.write_opik,
}


def commands(page):
    return re.findall(r"^\$ (.*)", (DOCS / f"{page}.md").read_text(), re.M)


@pytest.mark.parametrize("page", WRITERS)
def test_from_a_connection_string_to_a_verified_export(server, monkeypatch, page):
    spans = [
        otlp.span(n, 1, None, root(n) | call(n, gen_ai__usage__cost=n / 1000), ms=n) for n in range(1, 201)
    ]
    WRITERS[page](server, spans)
    url = server.url(server.account().partition(":")[0])
    # Each page has its own way in, up to `doctor`, and then refers to the collector's.
    for line in commands(page)[:3] + commands("collector")[3:]:
        program, *arguments = shlex.split(line)
        if program == "export":
            name, _, value = arguments[0].partition("=")
            monkeypatch.setenv(name, re.sub(r"^clickhouse://[^?]*", url, value).replace("...", PASSWORD))
        else:
            monkeypatch.setattr("sys.argv", [program, *map(os.path.expandvars, arguments)])
            with pytest.raises(SystemExit) as stopped:
                main()
            assert not stopped.value.code, line
    manifest = json.loads(Path("exports/slow-support-v1/manifest.json").read_text())
    assert manifest["trace_count"] == 21

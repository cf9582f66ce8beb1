"""Real JupyterLab in headless Chromium, on loopback."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from decimal import Decimal
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

import traceeval as te
from traceeval.common.disk import write_text
from traceeval.demo.week import write_week
from traceeval.workspace import init

PATIENCE_MS = 240_000
SETTINGS = {
    "notebook-extension/tracker": {"windowingMode": "none"},  # draw every cell, not only those in view
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
}


@pytest.fixture
def chromium():
    if not (path := shutil.which("chromium")):
        stop = pytest.fail if os.environ.get("TRACEEVAL_REQUIRE_BROWSER") else pytest.skip
        stop("Chromium is not installed; run .ci/install-browser")
    return path


@pytest.fixture
def lab(chromium, tmp_path):
    """The address and token of a JupyterLab on a workspace, apart from the user's own Jupyter files."""
    init()
    write_week(Path("traces"), traces=1500)
    home = tmp_path / ".jupyter"
    for plugin, values in SETTINGS.items():
        write_text(
            home / "lab/user-settings/@jupyterlab" / f"{plugin}.jupyterlab-settings", json.dumps(values)
        )
    folders = {f"JUPYTER_{kind}_DIR": str(home) for kind in ("CONFIG", "DATA", "RUNTIME")}
    options = [
        *("--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--expose-app-in-browser"),
        "--LabApp.extension_manager=readonly",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    with (home / "log").open("w") as log:
        server = subprocess.Popen(
            [sys.executable, "-m", "jupyterlab", *options], env=os.environ | folders, stderr=log
        )
    try:
        deadline = time.monotonic() + PATIENCE_MS / 1000
        while not (
            found := re.search(r"http://127\.0\.0\.1:[1-9]\d*/lab\?token=\w+", (home / "log").read_text())
        ):
            assert server.poll() is None and time.monotonic() < deadline, (home / "log").read_text()
            time.sleep(0.2)
        yield found[0]
    finally:
        server.terminate()
        server.wait()


def run_all(page, name):
    """Opens a notebook on a kernel of its own, runs it, and gives its part of the page."""
    script = """async path => {
        const panel = await jupyterapp.commands.execute("docmanager:open", {path});
        await panel.context.ready;
        await panel.sessionContext.ready;
        await panel.sessionContext.session.kernel.info;
        await jupyterapp.commands.execute("notebook:run-all-cells");
        return panel.id;
    }"""
    notebook = page.locator(f"[id='{page.evaluate(script, f'notebooks/{name}.ipynb')}']")
    assert notebook.locator("[data-mime-type$='stderr']", has_text="Error").all_inner_texts() == []
    return notebook


def run_in_last_cell(page, notebook, code):
    cell = notebook.locator(".jp-CodeCell").last
    cell.locator(".cm-content").fill(code)
    page.evaluate("jupyterapp.commands.execute('notebook:run-cell')")
    return cell.locator(".jp-OutputArea-output")


def test_an_analyst_explores_and_saves_a_dragged_threshold(lab, chromium):
    with sync_playwright() as playwright:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        page = playwright.chromium.launch(executable_path=chromium, args=[offline]).new_page()
        page.set_default_timeout(PATIENCE_MS)
        expect.set_options(timeout=60_000)
        page.set_viewport_size({"width": 1400, "height": 1000})
        requested = []
        page.on("request", lambda request: requested.append(request.url))
        page.goto(lab)
        page.wait_for_function("window.jupyterapp?.restored.then(() => true)")

        expect(run_all(page, "health")).to_contain_text("1,500 traces")
        explore = run_all(page, "explore")
        kernels = "[...jupyterapp.serviceManager.kernels.running()].length"
        assert page.evaluate(kernels) == 2

        charts = explore.locator(".jp-RenderedVegaCommon5")
        expect(charts.locator("canvas, svg.marks")).to_have_count(6)
        assert all(chart.bounding_box()["height"] > 150 for chart in charts.all())

        picker = explore.locator(".traceeval-picker")
        reading = picker.locator("svg text", has_text="selects")
        before = reading.text_content()
        picker.scroll_into_view_if_needed()
        box = picker.locator("svg.marks").bounding_box()
        page.mouse.move(box["x"] + 0.7 * box["width"], box["y"] + box["height"] / 2)
        page.mouse.down()
        page.mouse.move(box["x"] + 0.4 * box["width"], box["y"] + box["height"] / 2, steps=5)
        page.mouse.up()
        expect(reading).not_to_have_text(before)
        page.wait_for_timeout(1000)  # the widget waits for a pause before it tells the kernel
        shown = re.search(r"([\d,.]+) ms selects ([\d,]+) of", reading.text_content())
        value, traces = (Decimal(number.replace(",", "")) for number in shown.groups())

        expect(run_in_last_cell(page, explore, "path = picker.contract().save()")).to_contain_text("Saved")

    saved = te.load_contract("contracts/eval-picked-v1.yml")
    assert (saved.where["latency_ms_gte"], saved.evidence["selected"]) == (value, traces)
    assert {url.split("/")[2] for url in requested if url.startswith("http")} == {lab.split("/")[2]}

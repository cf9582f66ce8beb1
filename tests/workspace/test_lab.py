"""Real JupyterLab in headless Chromium, on loopback, in a laptop's window. One server serves every test."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from decimal import Decimal
from types import SimpleNamespace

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
READY = """async () => {
    await jupyterapp.restored;
    const panel = await jupyterapp.commands.execute("docmanager:open", {path: "notebooks/explore.ipynb"});
    await panel.context.ready;
    await panel.sessionContext.ready;
    await panel.sessionContext.session.kernel.info;
}"""
# Appends a cell and starts it, without waiting for its end.
START_CELL = """code => {
    const notebook = jupyterapp.shell.currentWidget.content;
    const cells = notebook.model.sharedModel;
    cells.addCell({cell_type: "code", source: code, metadata: {trusted: true}});
    notebook.deselectAll();
    notebook.activeCellIndex = cells.cells.length - 1;
    jupyterapp.commands.execute("notebook:run-cell");
    return cells.cells.length - 1;
}"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A JupyterLab on a workspace, apart from the user's own Jupyter files."""
    if not (chromium := shutil.which("chromium")):
        stop = pytest.fail if os.environ.get("TRACEEVAL_REQUIRE_BROWSER") else pytest.skip
        stop("Chromium is not installed; run .ci/install-browser")
    root = tmp_path_factory.mktemp("lab")
    init(root)
    write_week(root / "traces", traces=1500)
    home = root / ".jupyter"
    for plugin, values in SETTINGS.items():
        write_text(
            home / "lab/user-settings/@jupyterlab" / f"{plugin}.jupyterlab-settings", json.dumps(values)
        )
    own = {name: value for name, value in os.environ.items() if not name.startswith("TRACEEVAL_")}
    folders = {f"JUPYTER_{kind}_DIR": str(home) for kind in ("CONFIG", "DATA", "RUNTIME")}
    options = [
        *("--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--expose-app-in-browser"),
        "--LabApp.extension_manager=readonly",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    with (home / "log").open("w") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", "jupyterlab", *options], cwd=root, env=own | folders, stderr=log
        )
    try:
        deadline = time.monotonic() + PATIENCE_MS / 1000
        while not (
            found := re.search(r"http://127\.0\.0\.1:[1-9]\d*/lab\?token=\w+", (home / "log").read_text())
        ):
            assert process.poll() is None and time.monotonic() < deadline, (home / "log").read_text()
            time.sleep(0.2)
        yield SimpleNamespace(url=found[0], root=root, chromium=chromium, requested=[])
    finally:
        process.terminate()
        process.wait()


@pytest.fixture(scope="module")
def page(server):
    """The explore notebook, run to its end."""
    with sync_playwright() as playwright:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=server.chromium, args=[offline])
        page = browser.new_page(viewport={"width": 1280, "height": 720})
        page.set_default_timeout(PATIENCE_MS)
        expect.set_options(timeout=60_000)
        page.on("request", lambda request: server.requested.append(request.url))
        page.goto(server.url)
        open_notebook(page)
        page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')")
        expect(page.locator(".traceeval-picker .reading")).to_contain_text("selects")
        yield page


def open_notebook(page):
    page.wait_for_function("window.jupyterapp")
    page.evaluate(READY)


def run(page, code):
    return page.locator(".jp-Cell").nth(page.evaluate(START_CELL, code)).locator(".jp-OutputArea")


def first_view(page):
    return page.locator(".traceeval-picker").first


def reading(page):
    return first_view(page).locator(".reading").text_content()


def drag(page, start, end):
    chart = first_view(page).locator("svg")
    chart.evaluate("chart => chart.scrollIntoView({block: 'center'})")
    chart.hover()
    box, before = chart.bounding_box(), reading(page)
    page.mouse.move(box["x"] + start * box["width"], box["y"] + box["height"] / 2)
    page.mouse.down()
    page.mouse.move(box["x"] + end * box["width"], box["y"] + box["height"] / 2, steps=8)
    page.mouse.up()
    expect(first_view(page).locator(".reading")).not_to_have_text(before)


def test_every_table_and_chart_fits_the_window_and_needs_no_network(page, server):
    charts = page.locator(".jp-RenderedVegaCommon5 svg.marks")
    expect(charts).to_have_count(6)
    for shown in [*charts.all(), *page.locator(".jp-OutputArea table").all(), first_view(page)]:
        edge = shown.evaluate("shown => shown.closest('.jp-OutputArea').getBoundingClientRect().right")
        box = shown.bounding_box()
        assert box["x"] + box["width"] <= edge + 1, shown.text_content()[:200]
    assert page.locator("[data-mime-type$='stderr']").all_inner_texts() == []
    assert {url.split("/")[2] for url in server.requested if url.startswith("http")} == {
        server.url.split("/")[2]
    }


def test_progress_leaves_nothing_behind(page, server):
    code = """import os, time
from traceeval.common.progress import progress
for _ in progress(iter(lambda: os.path.exists('seen'), True), 'Reading', ' days'): time.sleep(0.1)
print('done')"""
    output = run(page, code)
    expect(output).to_contain_text("Reading")
    (server.root / "seen").touch()
    expect(output).to_have_text("done")
    assert not output.locator("[data-mime-type$='stderr']").count()


def test_a_drag_while_the_kernel_is_busy_is_what_is_saved(page, server):
    code = "import os, time\nprint('busy')\nwhile not os.path.exists('go'): time.sleep(0.05)"
    expect(run(page, code)).to_contain_text("busy")
    drag(page, 0.8, 0.5)
    value, unit, traces = re.search(r"([\d.]+) (m?s) selects ([\d,]+) of", reading(page)).groups()
    saving = run(page, "path = picker.contract().save()")
    (server.root / "go").touch()
    expect(saving).to_contain_text("eval-picked-v1")
    saved = te.load_contract(server.root / "contracts/eval-picked-v1.yml")
    assert saved.where["latency_ms_gte"] == Decimal(value) * {"ms": 1, "s": 1000}[unit]
    assert saved.evidence["selected"] == int(traces.replace(",", ""))
    expect(first_view(page).locator(".status")).to_be_empty()


def test_two_views_the_keyboard_and_python_move_one_threshold(page):
    second = run(page, "picker.value = '2s'\npicker").locator(".reading")
    expect(second).to_contain_text("≥ 2 s")
    drag(page, 0.3, 0.7)
    dragged = reading(page)
    expect(second).to_have_text(dragged)
    page.keyboard.press("ArrowRight")
    expect(second).not_to_have_text(dragged)
    page.keyboard.press("ArrowDown")
    expect(second).to_have_text(dragged)
    run(page, "picker.value = 2000")
    expect(first_view(page).locator(".reading")).to_contain_text("≥ 2 s")


def test_a_reload_keeps_the_threshold(page):
    page.evaluate("jupyterapp.commands.execute('docmanager:save')")
    drag(page, 0.3, 0.6)
    expect(first_view(page).locator(".status")).to_be_empty()
    dragged = reading(page)
    page.on("dialog", lambda dialog: dialog.accept())
    page.reload()
    open_notebook(page)
    expect(first_view(page).locator(".reading")).to_have_text(dragged)
    expect(run(page, "print(picker)")).to_contain_text(dragged)


def test_text_can_be_read_in_the_dark_theme(page):
    page.evaluate("jupyterapp.commands.execute('apputils:change-theme', {theme: 'JupyterLab Dark'})")
    expect(page.locator("body")).to_have_attribute("data-jp-theme-light", "false")
    drawn = run(page, "display(tails.chart(), costs.chart(), overlap.chart(), week.trend().chart())")
    expect(drawn.locator("svg.marks")).to_have_count(4)
    fills = "texts => texts.map(text => getComputedStyle(text).fill)"
    on_white = drawn.locator("svg.marks text").evaluate_all(fills)
    on_dark = first_view(page).locator("text").evaluate_all(fills)
    assert drawn.locator(".role-legend-label").count()
    assert max(map(brightness, on_white)) < 128 < min(map(brightness, on_dark))


def brightness(colour):
    return sum(map(int, re.findall(r"\d+", colour)[:3])) / 3

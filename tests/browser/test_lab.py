"""The notebooks in a real JupyterLab, whose Vega-Lite is older than the report's."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from xml.etree import ElementTree

import nbformat
import pytest
from playwright.sync_api import expect

from nbsrc.locations import PACKAGE
from nbsrc.report.catalog import find

SESSION = "jupyterapp.shell.currentWidget.sessionContext"


class Lab:
    """A JupyterLab server on loopback, and the browser page that shows it."""

    def __init__(self, page, folder, url):
        self.page, self.folder, self.url = page, folder, url

    def open(self, file):
        self.page.goto(self.url.replace("?", f"lab/tree/{file}?reset&"))
        self.page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.kernelDisplayStatus == 'idle'"
        )

    def command(self, name, **arguments):
        script = "async ([name, args]) => void await jupyterapp.commands.execute(name, args)"
        self.page.evaluate(script, [name, arguments])

    def run(self, name, **changes):
        """Run a copy of a notebook at smoke, as far as its first sliders, which are in view."""
        notebook = nbformat.read(find(name).path, 4)
        for cell in notebook.cells:
            for old, new in ({'preset = "quick"': 'preset = "smoke"'} | changes).items():
                cell.source = cell.source.replace(old, new)
        code = [cell.source for cell in notebook.cells if cell.cell_type == "code"]
        last = next(
            i for i, source in enumerate(code) if re.search(r"(explore|experiment)\(\n", source)
        )
        hidden = {"jupyter": {"source_hidden": True}}
        notebook.cells = [
            nbformat.v4.new_code_cell(source, metadata=hidden)
            for source in ("\n".join(["%%capture", *code[:last]]), code[last])
        ]
        nbformat.write(notebook, self.folder / "copy.ipynb")
        self.open("copy.ipynb")
        self.command("notebook:run-all-cells")


@pytest.fixture
def lab(tmp_path, page):
    token, home = secrets.token_hex(16), tmp_path / ".jupyter"
    own = dict.fromkeys(
        ("JUPYTER_CONFIG_DIR", "JUPYTER_RUNTIME_DIR", "JUPYTER_DATA_DIR"), str(home)
    )
    # An install puts this file into the environment's own folder of that name.
    (home / "jupyter_server_config.d").mkdir(parents=True)
    shutil.copy(PACKAGE / "lab" / "jupyter_server_config.json", home / "jupyter_server_config.d")
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--expose-app-in-browser"]
    options += ["--LabApp.news_url=", "--LabApp.extension_manager=readonly"]
    options += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    line = [sys.executable, "-m", "jupyterlab", *options]
    env = os.environ | own | {"JUPYTER_TOKEN": token}
    with subprocess.Popen(line, cwd=tmp_path, env=env, stderr=subprocess.DEVNULL) as server:
        while not (found := [p for p in home.glob("jpserver-*.json") if p.stat().st_size]):
            assert server.poll() is None
            time.sleep(0.1)
        yield Lab(page, tmp_path, f"{json.loads(found[0].read_bytes())['url']}?token={token}")
        server.terminate()


def picture(page, unlike=None):
    """The chart's pixels, once they differ from `unlike`."""
    script = """old => {
        const now = document.querySelector('.vega-embed canvas')?.toDataURL();
        return now != old && now;
    }"""
    return page.wait_for_function(script, arg=unlike).json_value()


def drawing(chart):
    """What JupyterLab drew, from the chart's own "Save as SVG"."""
    link = chart.locator(".vega-actions a[download$=svg]")
    link.dispatch_event("mousedown")
    expect(link).to_have_attribute("href", re.compile("^blob:"))
    return ElementTree.fromstring(link.evaluate("async a => (await fetch(a.href)).text()"))


def nudge(page, name):
    slider = page.locator(".widget-slider").filter(has=page.get_by_text(name, exact=True))
    slider.locator(".noUi-handle").press("ArrowRight")


def test_fs_live_chart_stacks_its_parts_follows_a_slider_and_keeps_its_look_in_the_dark(lab, page):
    lab.run("robust/F_variance")
    before = picture(page)
    paths = drawing(page.locator(".vega-embed")).iterfind(".//*[@aria-roledescription='area mark']")
    outlines = [re.findall(r",([-\d.]+)", path.get("d")) for path in paths]
    edges = [(ys[: len(ys) // 2], ys[len(ys) // 2 :][::-1]) for ys in outlines]
    assert len(edges) == 4  # Two panels of two parts. One part lies on the other's upper edge.
    for (top, bottom), (other_top, other_bottom) in (edges[:2], edges[2:]):
        assert bottom == other_top or other_bottom == top
    nudge(page, "M")
    moved = picture(page, unlike=before)
    lab.command("apputils:change-theme", theme="JupyterLab Dark")
    expect(page.locator("body")).to_have_attribute("data-jp-theme-light", "false", timeout=60_000)
    lab.command("notebook:run-cell")
    assert picture(page, unlike=moved) == before


def test_run_draws_what_the_sliders_say_and_stop_stops(lab, page):
    lab.run(
        "robust/J1_sinusoid",
        **{": given.slider_iterations": ': 10**6 if settings["M"] > 25 else 50'},
    )
    run, stop = (page.locator(".jupyter-button", has_text=name) for name in ("Run", "Stop"))
    run.click()
    first = picture(page)
    nudge(page, "eta_p")
    run.click()
    picture(page, unlike=first)
    nudge(page, "M")
    run.click()
    stop.click()
    expect(page.get_by_text("Stopped.")).to_be_visible(timeout=60_000)
    expect(run).to_be_enabled()


def test_saving_changes_no_file_and_a_saved_run_reopens_with_its_chart(lab, page):
    source = find("robust/D_strong_convexity").path
    shutil.copy(source.parents[1] / "jupytext.toml", lab.folder)
    pair = [source, source.with_suffix(".py")]
    copies = [lab.folder / path.name for path in pair]
    for path in pair:
        shutil.copy(path, lab.folder)
    lab.open(source.name)
    page.evaluate(f"async () => void await {SESSION}.session.kernel.info")
    copied_at = copies[1].stat().st_mtime_ns
    lab.command("docmanager:save")
    assert copies[1].stat().st_mtime_ns > copied_at
    assert [path.read_text() for path in copies] == [path.read_text() for path in pair]

    lab.command("notebook:run-all-cells")
    lab.command("docmanager:save")
    assert copies[1].read_text() == pair[1].read_text()
    page.evaluate(f"async () => void await {SESSION}.shutdown()")
    lab.open(source.name)
    page.locator(".vega-embed canvas").wait_for(state="attached")
    assert not page.locator(".jupyter-widgets").count()

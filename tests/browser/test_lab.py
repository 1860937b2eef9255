import json
import os
import secrets
import subprocess
import sys
import time

import nbformat
import pytest
from playwright.sync_api import expect

from nbsrc.report.catalog import find


@pytest.fixture
def lab(tmp_path, page):
    """Opens a copy of a notebook in a real JupyterLab on loopback, and runs it at smoke."""
    token = secrets.token_hex(16)
    own = dict.fromkeys(
        ("JUPYTER_CONFIG_DIR", "JUPYTER_RUNTIME_DIR", "JUPYTER_DATA_DIR"),
        str(tmp_path / ".jupyter"),
    )
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--expose-app-in-browser"]
    options += ["--LabApp.news_url=", "--LabApp.extension_manager=readonly"]
    options += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    line, env = (
        [sys.executable, "-m", "jupyterlab", *options],
        os.environ | own | {"JUPYTER_TOKEN": token},
    )

    def run(name, **changes):
        notebook = nbformat.read(find(name).path, 4)
        for cell in notebook.cells:
            for old, new in ({'preset = "quick"': 'preset = "smoke"'} | changes).items():
                cell.source = cell.source.replace(old, new)
        # Only the cell with the sliders stays below the code that it needs, so that it is in view.
        code = [cell for cell in notebook.cells if cell.cell_type == "code"]
        last = next(
            i for i, c in enumerate(code) if "explore(" in c.source or "experiment(" in c.source
        )
        setup = "\n".join(["%%capture", *(cell.source for cell in code[:last])])
        hidden = {"jupyter": {"source_hidden": True}}
        notebook.cells = [
            nbformat.v4.new_code_cell(s, metadata=hidden) for s in (setup, code[last].source)
        ]
        nbformat.write(notebook, tmp_path / "copy.ipynb")
        while not (
            found := [p for p in tmp_path.glob(".jupyter/jpserver-*.json") if p.stat().st_size]
        ):
            assert server.poll() is None
            time.sleep(0.1)
        page.goto(f"{json.loads(found[0].read_bytes())['url']}lab/tree/copy.ipynb?token={token}")
        page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.kernelDisplayStatus == 'idle'"
        )
        page.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")

    with subprocess.Popen(line, cwd=tmp_path, env=env, stderr=subprocess.DEVNULL) as server:
        yield run
        server.terminate()


def picture(page, unlike=None):
    """The chart's pixels, once they differ from `unlike`."""
    script = """old => {
        const now = document.querySelector('.vega-embed canvas')?.toDataURL();
        return now != old && now;
    }"""
    return page.wait_for_function(script, arg=unlike).json_value()


def nudge(page, name):
    slider = page.locator(".widget-slider").filter(has=page.get_by_text(name, exact=True))
    slider.locator(".noUi-handle").press("ArrowRight")


def test_a_slider_redraws_a_live_chart(lab, page):
    lab("tradeoff/A1_meta_rl_setup")
    before = picture(page)
    nudge(page, "updates")
    assert picture(page, unlike=before) != before


def test_run_draws_what_the_sliders_say_and_stop_stops(lab, page):
    lab(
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

import jupytext
import pytest
from click.testing import CliRunner

from nbsrc.cli import main
from nbsrc.report import render, site


@pytest.fixture
def write():
    """Make a notebook in `folder` of each percent-format script. None of them has a kernelspec."""

    def notebooks(folder, **scripts):
        for name, script in scripts.items():
            path = folder / f"{name}.ipynb"
            path.parent.mkdir(parents=True, exist_ok=True)
            jupytext.write(jupytext.reads(script, "py:percent"), path)
        return folder

    return notebooks


@pytest.fixture
def nbsrc(monkeypatch, tmp_path):
    """The command, in this process and in `tmp_path`, without its seconds of fixed cost."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(render.vl_convert, "javascript_bundle", lambda: "// Vega")
    monkeypatch.setattr(site, "hardware", lambda: "a processor")
    return lambda *arguments: CliRunner().invoke(main, list(map(str, arguments)))

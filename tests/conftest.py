import json
import os
import subprocess
import sys
from pathlib import Path

import matplotlib
import pytest
from filelock import FileLock
from hypothesis import settings

from nbsrc.report.catalog import catalog
from nbsrc.report.execute import anchor_data_folder
from tests.exercises import copy_with_solutions

anchor_data_folder()  # Tests change folder.
matplotlib.use("agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"


@pytest.fixture(scope="session")
def command():
    """Run an installed command, such as nbsrc or papermill, as a user would."""

    def run(name, *arguments, **options):
        line = [Path(sys.executable).with_name(name), *map(str, arguments)]
        return subprocess.run(line, capture_output=True, text=True, check=False, **options)

    return run


@pytest.fixture(scope="session")
def smoke_report(tmp_path_factory, command):
    """The folder of the whole report at the smoke preset, built once for all test processes.

    Each notebook ends in the solutions to its exercises, so that the same run tests them.
    """
    base = tmp_path_factory.getbasetemp()
    out = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "rapport d'été"
    with FileLock(f"{out}.lock"):
        if not out.exists():
            copies = base / "notebooks with solutions"
            for entry in catalog(NOTEBOOKS):
                copy_with_solutions(entry.path, copies / f"{entry.name}.ipynb")
            env = os.environ | {"XDG_CACHE_HOME": str(base / "cache")}
            options = ["--preset", "smoke", "--notebooks", copies, "--out", out]
            command("nbsrc", "report", *options, env=env)
    return out


@pytest.fixture(scope="session")
def smoke_claims(smoke_report):
    """The smoke report's claims, by id."""
    claims = json.loads((smoke_report / "claims.json").read_bytes())
    return {claim["id"]: claim for claim in claims}


@pytest.fixture
def variables(monkeypatch, tmp_path):
    """Run a notebook's script here at the smoke preset, and return its variables.

    `wrong` holds pairs (right text, wrong text) that are swapped in first. Nothing is drawn. What
    the notebook concludes is under "finding" and "verdicts".
    """
    import matplotlib.pyplot as plt

    from nbsrc import notebook
    from nbsrc.views import sliders, style

    def run(name, *wrong):
        source = (NOTEBOOKS / f"{name}.py").read_text(encoding="utf-8")
        for old, new in [('preset = "quick"', 'preset = "smoke"'), *wrong]:
            assert source.count(old) == 1, f"{old!r} must occur once in {name}"
            source = source.replace(old, new)
        names, concluded = {"__name__": "__main__"}, {}

        def conclude(finding, *claims):
            concluded.update(finding=finding, verdicts={c.id: c.verdict for c in claims})

        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sliders, "show_grid", lambda *_: None)
        monkeypatch.setattr(style, "display", lambda *_, **__: None)
        monkeypatch.setattr(notebook, "conclude", conclude)
        exec(compile(source, name, "exec"), names)
        plt.close("all")
        return names | concluded

    return run


@pytest.fixture
def verdicts(variables):
    """The same, but return only the verdicts by id."""
    return lambda name, *wrong: variables(name, *wrong)["verdicts"]

"""The one import for a notebook's plumbing.

It opens and closes a notebook, with checked parameters, computed prose and claims. It also hands
out the figures, tables, sliders and statistics that are listed below.
"""

import re
from collections.abc import Mapping
from dataclasses import asdict
from importlib import import_module
from itertools import pairwise
from types import SimpleNamespace
from typing import Any

import pandas as pd
from IPython import get_ipython
from IPython.display import Markdown, display

from nbsrc.experiments.claims import Claim
from nbsrc.lab import guard
from nbsrc.parameters import at_preset, check_all, check_name
from nbsrc.report.catalog import literals
from nbsrc.report.html import CLAIMS, FINDING, claims_table
from nbsrc.views.style import table, use_style

# These load on first use, so that a theory notebook never waits for the simulators.
_MODULES = [
    "data.omniglot",
    "experiments.claims",
    "experiments.table_4",
    "views.image_text",
    "views.images",
    "views.meta_rl",
    "views.sinusoid",
    "views.speed",
]
_NAMES = {
    "determinism": "generator",
    "experiments.orderings": "CLOSES NOISY SIMILAR THROUGHOUT",
    "experiments.results": "against_paper stored stored_files usable",
    "experiments.robustness": "has_sign",
    "experiments.statistics": "compile_seeds drs_lead mean_interval",
    "experiments.table_file": "read_table",
    "lab.guard": "earlier",
    "locations": "shipped",
    "parameters": "BadInput check_size",
    "problems.rl_catalog": "TABLE_1",
    "runs.progress": "Report",
    "runs.recipe": "resolve",
    "views.curves": "panels seed_curves",
    "views.experiment": "experiment stages",
    "views.robot": "animate limbs",
    "views.sliders": "chart explore including method_colours",
    "views.style": "BLUE GREEN GREY PURPLE RED SKY line method_name name_curves show table",
}


def __getattr__(name: str) -> Any:
    for module in _MODULES:
        if module.endswith(f".{name}"):
            return import_module(f"nbsrc.{module}")
    for module, names in _NAMES.items():
        if name in names.split():
            return getattr(import_module(f"nbsrc.{module}"), name)
    raise AttributeError(f"nbsrc.notebook has no {name!r}.")


def _declared() -> dict[str, Any]:
    """The parameters cell's own values, if papermill has overridden any, after checking its names.

    papermill only warns of a misspelt name. It puts its cell right after the parameters cell.
    """
    shell = get_ipython()
    for before, cell in pairwise(shell.history_manager.input_hist_raw if shell else []):
        if cell.startswith("# Parameters\n") and before:
            declared = literals(before)
            for name in re.findall(r"^(\w+) = ", cell, re.MULTILINE):
                check_name("parameter", name, declared)
            return declared
    return {}


def start(presets: Mapping[str, Mapping[str, Any]] | None = None, **given: Any) -> SimpleNamespace:
    """Check the parameters cell's values, fill each `None` from the preset, and show the result.

    Pass every parameter by name, `preset` included, and use the returned values from then on:
    they are typed, where papermill's may be text. `presets` maps a preset to the values that it
    changes from the next smaller one; it may also hold values that are not parameters. The result's
    `own_run` says whether the reader chose the values, in JupyterLab or by overriding a default.

    Put the notebook's own checks of the values in the same cell, after this call. If the cell
    fails, or the parameters change later, cells that need a result of the old values stop.
    """
    guard.watch(given)
    declared = given | _declared()
    preset = check_all({"preset": given["preset"]}, given).get("preset", "quick")
    defaults = declared | at_preset(presets or {}, preset) | {"preset": preset}
    values = defaults | check_all(given, defaults)
    use_style()
    # An author's folders change no run, and do not belong in a shared report.
    names = [name for name in given if name not in ("out", "results")]
    table(pd.DataFrame({name: [str(values[name])] for name in names if values[name] is not None}))
    own_run = guard.is_live() or any(given[name] != declared[name] for name in names)
    return SimpleNamespace(**values, own_run=own_run)


def say(text: str) -> None:
    """Show Markdown that was computed, so that prose never quotes a stale number."""
    display(Markdown(text))


def live_or_stored(given: SimpleNamespace, live: str, stored: str) -> str:
    """A finding, from the sentences on this page's run and those on a stored study, if any.

    A reader who chose the parameters gets their own run first, and the study labelled as such.
    """
    if not (live and stored):
        return live or stored
    if not given.own_run:
        return stored
    return (
        f"**Your run.** {live}\n\n**A stored study, which your parameters do not change.** {stored}"
    )


def conclude(finding: str, *claims: Claim) -> None:
    """End a notebook. The report opens with `finding` (Markdown), and indexes the claims."""
    guard.require_current()
    entries = [asdict(claim) for claim in claims]
    display({"text/markdown": finding, FINDING: {"text": finding}}, raw=True)
    if entries:
        display({"text/html": claims_table(entries), CLAIMS: {"claims": entries}}, raw=True)

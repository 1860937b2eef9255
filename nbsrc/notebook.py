"""What a notebook calls to open and close: checked parameters, computed prose, its claims."""

import re
from collections.abc import Mapping
from dataclasses import asdict
from itertools import pairwise
from types import SimpleNamespace
from typing import Any

import pandas as pd
from IPython import get_ipython
from IPython.display import Markdown, display

from nbsrc.parameters import at_preset, check_all, check_name
from nbsrc.report.catalog import literals
from nbsrc.report.html import CLAIMS, FINDING, claims_table
from nbsrc.study.claims import Claim
from nbsrc.views.style import table, use_style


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
    changes from the next smaller one; it may also hold values that are not parameters.
    """
    declared = given | _declared()
    preset = check_all({"preset": given["preset"]}, given).get("preset", "quick")
    defaults = declared | at_preset(presets or {}, preset) | {"preset": preset}
    values = defaults | check_all(given, defaults)
    use_style()
    shown = {name: [str(values[name])] for name in given if values[name] is not None}
    for path in ("out", "results"):  # The author's folders do not belong in a shared report.
        shown.pop(path, None)
    table(pd.DataFrame(shown))
    return SimpleNamespace(**values)


def say(text: str) -> None:
    """Show Markdown that was computed, so that prose never quotes a stale number."""
    display(Markdown(text))


def conclude(finding: str, *claims: Claim) -> None:
    """End a notebook. The report opens with `finding` (Markdown), and indexes the claims."""
    entries = [asdict(claim) for claim in claims]
    display({"text/markdown": finding, FINDING: {"text": finding}}, raw=True)
    if entries:
        display({"text/html": claims_table(entries), CLAIMS: {"claims": entries}}, raw=True)

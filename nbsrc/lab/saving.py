"""A Jupyter server extension that tidies a notebook of ours as it is saved.

Installing the package switches it on, through jupyter_server_config.json in this folder. Notebooks
that do not use `nbsrc` are saved as they are.
"""

import re
from collections.abc import Mapping
from typing import Any

WIDGET = "application/vnd.jupyter.widget-view+json"
USES_NBSRC = re.compile(r"^(from|import) nbsrc\b", re.MULTILINE)


def _without(entries: Mapping[str, Any], name: str) -> dict[str, Any]:
    return {key: value for key, value in entries.items() if key != name}


def _tidy_cell(cell: Mapping[str, Any]) -> dict[str, Any]:
    # The paired script holds its own blank lines.
    tidied = {**cell, "metadata": _without(cell["metadata"], "lines_to_next_cell")}
    if "outputs" in cell:
        # A widget lives in its kernel, so a saved one reopens as an error. Ours come with a still
        # form, which stays. A progress bar comes with plain text alone, and goes.
        tidied["outputs"] = [
            {**output, "data": _without(output["data"], WIDGET)} if "data" in output else output
            for output in cell["outputs"]
            if set(output.get("data", ())) != {WIDGET, "text/plain"}
        ]
    return tidied


def tidy(model: dict[str, Any], **_: Any) -> None:
    """Leave out of the notebook in `model` what holds only for this kernel or this machine."""
    if model["type"] != "notebook":
        return
    notebook = model["content"]
    if any(USES_NBSRC.search("".join(cell["source"])) for cell in notebook["cells"]):
        metadata = _without(notebook["metadata"], "language_info")  # It names Python's version.
        if set(metadata.get("jupytext", ())) == {
            "cell_metadata_filter",
            "notebook_metadata_filter",
        }:
            del metadata["jupytext"]  # These are copies of jupytext.toml's.
        cells = [_tidy_cell(cell) for cell in notebook["cells"]]
        model["content"] = {**notebook, "metadata": metadata, "cells": cells}


def _jupyter_server_extension_points() -> list[dict[str, str]]:
    return [{"module": __name__}]


def _load_jupyter_server_extension(server: Any) -> None:
    # Extensions load in the order of their names, so Jupytext has put its own manager in place.
    server.contents_manager.register_pre_save_hook(tidy)

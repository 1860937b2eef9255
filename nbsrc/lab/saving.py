"""A Jupyter server extension that tidies a notebook of ours as it is saved.

Installing the package switches it on, through jupyter_server_config.json in this folder. Notebooks
that do not use `nbsrc` are saved as they are.
"""

import re
from typing import Any

WIDGET = "application/vnd.jupyter.widget-view+json"


def tidy(model: dict[str, Any], **_: Any) -> None:
    """Remove from a notebook, in place, what holds only for this kernel or this machine."""
    if model["type"] != "notebook":
        return
    notebook = model["content"]
    code = [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]
    if not any(re.search(r"^(from|import) nbsrc\b", "".join(c["source"]), re.M) for c in code):
        return
    notebook["metadata"].pop("language_info", None)  # It names the version of Python.
    for cell in code:
        # A widget lives in its kernel, so a saved one reopens as an error. Ours come with a still
        # form, which stays. A progress bar comes with plain text alone, and goes.
        outputs = [o for o in cell["outputs"] if set(o.get("data", ())) != {WIDGET, "text/plain"}]
        for output in outputs:
            output.get("data", {}).pop(WIDGET, None)
        cell["outputs"] = outputs


def _jupyter_server_extension_points() -> list[dict[str, str]]:
    return [{"module": __name__}]


def _load_jupyter_server_extension(server: Any) -> None:
    # Extensions load in the order of their names, so Jupytext has put its own manager in place.
    server.contents_manager.register_pre_save_hook(tidy)

"""Brings Jupytext pairs in step as they are committed: no outputs, and stable cell ids.

Usage: python tools/sync_pairs.py [FILE ...]. Each pair follows its newer file.
"""

import subprocess
import sys
from pathlib import Path

import jupytext
import nbformat
from jupytext.config import load_jupytext_config

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"
# As JupyterLab writes it, so that saving there changes nothing.
KERNEL = {"display_name": "Python 3 (ipykernel)", "language": "python", "name": "python3"}


def sync(script: Path) -> None:
    """Rewrite both files of one pair."""
    pair = [script, script.with_suffix(".ipynb")]
    newer = max((path for path in pair if path.exists()), key=lambda path: path.stat().st_mtime)
    notebook = jupytext.read(newer)
    notebook.metadata = nbformat.from_dict({"kernelspec": KERNEL})
    for number, cell in enumerate(notebook.cells):
        cell.id = f"cell-{number}"
        cell.metadata = {"tags": cell.metadata["tags"]} if cell.metadata.get("tags") else {}
        if cell.cell_type == "code":
            cell.outputs, cell.execution_count = [], None
    nbformat.write(notebook, pair[1])
    jupytext.write(notebook, script, fmt="py:percent", config=load_jupytext_config(str(script)))
    subprocess.run([sys.executable, "-m", "ruff", "format", "--quiet", *pair], check=True)


if __name__ == "__main__":
    found = {
        path.with_suffix(".py") for kind in ("py", "ipynb") for path in NOTEBOOKS.rglob(f"*.{kind}")
    }
    for path in [Path(name).with_suffix(".py") for name in sys.argv[1:]] or sorted(found):
        if ".ipynb_checkpoints" not in path.parts:
            sync(path)

"""Turns the folded solutions of a notebook's exercises into cells, so that they can be run.

The tests' smoke report runs every solution. To try those of one notebook at any preset:

    python tests/exercises.py notebooks/robust/F_variance.py quick
"""

import re
import sys
import tempfile
from pathlib import Path

import nbformat

from nbsrc.cli import main

EXERCISE = re.compile(r"\*\*Exercise \d+\.\*\*")
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def exercises(path):
    """The text of each exercise in a notebook, with its solution."""
    cells = nbformat.read(path.with_suffix(".ipynb"), 4).cells
    return [c.source for c in cells if c.cell_type == "markdown" and EXERCISE.search(c.source)]


def solution(exercise):
    """The code that is folded away in an exercise."""
    return "\n".join(PYTHON_BLOCK.findall(exercise.partition("<details>")[2]))


def copy_with_solutions(path, target):
    """Write the notebook to `target`, with one more cell for each solution, tagged `solution`."""
    notebook = nbformat.read(path.with_suffix(".ipynb"), 4)
    notebook.cells += [
        nbformat.v4.new_code_cell(solution(exercise), metadata={"tags": ["solution"]})
        for exercise in exercises(path)
    ]
    target.parent.mkdir(parents=True, exist_ok=True)
    nbformat.write(notebook, target)


def solution_cells(executed):
    """The solutions' cells in an executed copy."""
    cells = nbformat.read(executed, 4).cells
    return [cell for cell in cells if "solution" in cell.metadata.get("tags", [])]


if __name__ == "__main__":
    source, preset = Path(sys.argv[1]), sys.argv[2] if sys.argv[2:] else "smoke"
    folder = Path(tempfile.mkdtemp())
    copy = folder / "notebooks" / f"{source.stem}.ipynb"
    copy_with_solutions(source, copy)
    main(["run", str(copy), "--preset", preset, "--out", str(folder)], standalone_mode=False)
    for number, cell in enumerate(solution_cells(folder / copy.name), 1):
        print(f"Solution {number} holds ({cell.metadata.papermill.duration:.1f} s).")

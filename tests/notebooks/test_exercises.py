"""Every notebook can be assigned to a class, and the solutions to its exercises are right."""

import ast

import nbformat
import pytest

from nbsrc.report.catalog import catalog
from tests.exercises import copy_with_solutions, exercises, solution, solution_cells

pytestmark = pytest.mark.xdist_group("report")

NOTEBOOKS = pytest.mark.parametrize("notebook", catalog(), ids=lambda notebook: notebook.name)


@NOTEBOOKS
def test_each_notebook_opens_with_what_it_assumes_and_closes_with_exercises(notebook):
    cells, found = nbformat.read(notebook.path, 4).cells, exercises(notebook.path)
    first_code = next(k for k, cell in enumerate(cells) if cell.cell_type == "code")
    assert any("**What this assumes.**" in cell.source for cell in cells[:first_code])
    assert len(found) in (2, 3)
    assert [cell.source for cell in cells[-len(found) :]] == found
    assert any("## Exercises" in cell.source for cell in cells[-len(found) - 1 :])
    for number, exercise in enumerate(found, 1):
        assert f"**Exercise {number}.**" in exercise
        assert "\n<details><summary>Solution</summary>\n\n" in exercise
        assert exercise.endswith("\n\n</details>")
        nodes = ast.walk(ast.parse(solution(exercise)))
        asserted = [node.test for node in nodes if isinstance(node, ast.Assert)]
        assert any(not isinstance(test, ast.Constant) for test in asserted), exercise


def test_the_solutions_pass_the_notebooks_linter(command, tmp_path, pytestconfig):
    for notebook in catalog():
        copy_with_solutions(notebook.path, tmp_path / "notebooks" / f"{notebook.name}.ipynb")
    ours = "lint.isort.known-first-party = ['nbsrc']"  # The copies do not lie beside the package.
    rules = ["--config", pytestconfig.inipath, "--config", ours, "--no-cache"]
    linted = command("ruff", "check", *rules, "notebooks", cwd=tmp_path)
    assert linted.returncode == 0, linted.stdout + linted.stderr


@NOTEBOOKS
def test_each_solution_holds_at_the_end_of_its_notebook(smoke_report, notebook):
    cells = solution_cells(smoke_report / f"{notebook.name}.ipynb")
    assert len(cells) == len(exercises(notebook.path))
    for cell in cells:
        errors = [f"{out.ename}: {out.evalue}" for out in cell.outputs if "ename" in out]
        assert cell.execution_count and not errors, f"{errors} in\n{cell.source}"

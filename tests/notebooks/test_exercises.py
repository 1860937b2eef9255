"""Every notebook can be assigned to a class, and the solutions to its exercises are right."""

import pytest

from nbsrc.report.catalog import catalog
from tests.exercises import exercises, solution_cells

pytestmark = pytest.mark.xdist_group("report")

NOTEBOOKS = pytest.mark.parametrize("notebook", catalog(), ids=lambda notebook: notebook.name)


@NOTEBOOKS
def test_each_solution_holds_at_the_end_of_its_notebook(smoke_report, notebook):
    cells = solution_cells(smoke_report / f"{notebook.name}.ipynb")
    assert len(cells) == len(exercises(notebook.path))
    for cell in cells:
        errors = [f"{out.ename}: {out.evalue}" for out in cell.outputs if "ename" in out]
        assert cell.execution_count and not errors, f"{errors} in\n{cell.source}"

"""Cells are run one by one in a real kernel, in the orders in which people run them."""

import pytest
from jupyter_client.manager import start_new_kernel

START = """
given = notebook.start(preset=preset, alpha=alpha, M=M)
if given.alpha > 0.5:
    raise notebook.BadInput("alpha must be at most 0.5 here.")
"""
COMPUTE = "total = 10 * given.M\nfor M in range(3): pass"
USE = "print(total)"


def parameters(alpha=0.1, M=4):
    return f'preset = "quick"\nalpha = {alpha}  # a rate\nM = {M}'


@pytest.fixture(scope="module")
def kernel():
    manager, client = start_new_kernel()
    yield client
    client.stop_channels()
    manager.shutdown_kernel(now=True)


@pytest.fixture
def run(kernel):
    """Runs cells, after one run of the whole notebook. Returns what the last prints or raises."""

    def run(*cells):
        for cell in cells:
            messages = []
            reply = kernel.execute_interactive(cell, output_hook=messages.append, timeout=300)
        if reply["content"]["status"] == "error":
            return [m["content"]["traceback"] for m in messages if m["msg_type"] == "error"][-1]
        return "".join(m["content"].get("text", "") for m in messages).strip()

    assert run(parameters(), "from nbsrc import notebook", START, COMPUTE, USE) == "40"
    return run


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ([parameters(M=0), START], "M must be a whole number"),
        ([parameters(alpha=0.9), START], "alpha must be at most 0.5"),
        ([parameters(M=5)], "have changed"),
        (["M = 5"], "have changed"),
        ([parameters(M="five")], "'five' is not defined"),
        ([parameters(M="five"), START], "refused"),
        ([parameters(M="")], "invalid syntax"),
        ([START.replace("M=M", "M=0")], "M must be a whole number"),
    ],
)
def test_after_a_change_or_a_refusal_cells_stop_with_one_line(run, cells, cause):
    run(*cells)
    for later in (COMPUTE, USE, "notebook.conclude('agrees')"):
        [line] = run(later)
        assert cause in line
    assert run(parameters(M=6), START, COMPUTE, USE) == "60"


def test_a_skipped_cell_is_missed_and_its_old_value_is_kept(run):
    [line] = run(parameters(M=5), START, USE)
    assert "total was made with earlier parameters" in line
    assert run("print(notebook.earlier.total)") == "40"


def test_rerunning_cells_without_an_edit_disturbs_nothing(run):
    assert run(START, "print(given.M)") == "4"  # Although the loop has left M at 2.
    assert run(parameters(), USE) == "40"


def test_a_users_own_mistakes_keep_their_usual_form_and_stop_nothing_else(run):
    assert "is not defined" in run("misspelt")[-1]
    assert len(run("notebook.check_size('size', 2, 1)")) == 1
    assert run(USE) == "40"


def test_sliders_of_earlier_parameters_are_switched_off(run):
    panels = """
import pandas as pd
from nbsrc.views import experiment, sliders
explorer = sliders.Explorer(lambda M: pd.DataFrame(), {}, {"M": [1]}, {})
panel = experiment.Panel(None, {}, {"M": [1]}, {})
"""
    state = "print({0}explorer.sliders['M'].disabled, {0}panel.run.disabled)"
    assert run(panels, state.format("")) == "False False"
    assert run(parameters(M=5), state.format("notebook.earlier.")) == "True True"

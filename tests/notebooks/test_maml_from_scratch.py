"""The notebook's plain PyTorch and `nbsrc.train` end on the same numbers."""

import pytest
import torch

NAME = "maml_from_scratch"
# Other sizes than the defaults, and a rate at which the projection sets some weights to zero.
SETTINGS = [
    ("\nseed = 0", "\nseed = 3"),
    ("\neta_p = 0.01", "\neta_p = 0.1"),
    ("\nM = 10", "\nM = 7"),
    ("\nN = 10", "\nN = 4"),
]


@pytest.fixture
def page(variables):
    """The notebook's variables. It sets torch's threads, which the other tests should not feel."""
    threads = torch.get_num_threads()
    yield lambda *changes: variables(NAME, *changes)
    torch.set_num_threads(threads)


def gaps(names):
    return names["comparison"].set_index("method").filter(like="gap")


def test_all_three_methods_end_on_the_cores_parameters_weights_and_scores(page):
    names = page(*SETTINGS)
    assert (names["weights"] == 0).any()
    assert names["runs"]["tr-maml"].task_weights.tolist() == pytest.approx(names["weights"][-1])
    for method, run in names["runs"].items():
        torch.testing.assert_close(names["trained"][method], list(run.parameters.values()))
        scores = run.evaluate(progress=False).query("updates == 1")["score"]
        assert scores.tolist() == pytest.approx(names["errors"][method].tolist(), abs=1e-12)
    assert gaps(names).shape == (3, 3)
    assert gaps(names).to_numpy().max() < 1e-12


@pytest.mark.parametrize(
    ("right", "wrong", "methods"),
    [
        ("train(f, given", "train(error_before, given", ["Joint"]),
        ("given.alpha * slope for", "given.alpha * slope.detach() for", ["MAML", "TR-MAML"]),
        ("n * p[-1][tasks] * losses", "losses", ["TR-MAML"]),
        (".clamp(min=0)", "", ["TR-MAML"]),
    ],
)
def test_a_mistake_on_the_page_shows_in_its_comparison(page, right, wrong, methods):
    largest = gaps(page(*SETTINGS, (right, wrong))).max(axis=1)
    assert largest.index[largest > 1e-6].tolist() == methods

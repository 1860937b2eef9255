import pytest

from nbsrc.runs.recipe import resolve


@pytest.mark.parametrize(
    ("problem", "method", "preset"),
    [
        ("sinusoid", "tr-maml", "quick"),
        ("omniglot", "tr-maml", "study"),
        ("mini-imagenet", "tr-joint", "smoke"),
        ("PointNavigation", "tr-promp", "quick"),
        ("ML10", "tr-drs-trpo", "paper"),
    ],
)
def test_a_hundred_times_the_iterations_take_a_tenth_of_the_default_eta_p(problem, method, preset):
    usual = resolve(problem, method, preset).settings
    for factor, share in [(1, 1), (100, 0.1)]:
        given = resolve(problem, method, preset, iterations=factor * usual.iterations).settings
        assert given.eta_p == pytest.approx(share * usual.eta_p, rel=0.01)
    assert resolve(problem, method, preset, iterations=7, eta_p=0.5).settings.eta_p == 0.5


def test_the_start_of_the_papers_sinusoid_run_keeps_its_printed_rate():
    assert resolve("sinusoid", "tr-maml", "paper", iterations=100).settings.eta_p == 1e-4

"""A theory notebook's sliders start at the values in its parameters cell."""

import pytest

from nbsrc.views import sliders


@pytest.mark.parametrize(
    ("name", "changes", "expected"),
    [
        ("tradeoff/C1_linear_model", [("alpha = 0.25  #", "alpha = 0  #")], {"alpha": 0}),
        ("robust/B_gradient_estimates", [("M = 3  #", "M = 7  #")], {"alpha": 0.5, "M": 7}),
    ],
)
def test_a_slider_starts_at_its_parameter(variables, monkeypatch, name, changes, expected):
    starts = []
    monkeypatch.setattr(sliders, "explore", lambda *_, start, **__: starts.append(start))
    variables(name, *changes)
    assert starts == [expected]

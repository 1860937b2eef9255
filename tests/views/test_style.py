import numpy as np
import pytest
from matplotlib.figure import Figure

from nbsrc.views.style import name_curves


def heights(ends):
    ax = Figure().subplots()
    for index, end in enumerate(ends):
        ax.plot([0, 1], [0.5, end], label=f"curve {index}")
    ax.set_ylim(0, 1)
    placed = {text.get_text(): text.get_position()[1] for text in name_curves(ax).texts}
    return np.array([placed[f"curve {index}"] for index in range(len(ends))])


def test_crowded_names_spread_around_their_curves_and_leave_the_others_in_place():
    assert heights([0.9, 0.41, 0.39]) == pytest.approx([0.9, 0.44, 0.36])


def test_names_keep_their_curves_order_a_line_apart_inside_the_axes():
    generator = np.random.default_rng(0)
    for count in range(9):
        ends = generator.uniform(-0.3, 1.3, count)
        placed = heights(ends)[np.argsort(ends)]
        assert (np.diff(placed) > 0.079).all()
        assert ((placed > 0) & (placed < 1)).all()

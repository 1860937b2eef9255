"""What the findings share: a figure that reads on a phone, and numbers as prose writes them."""

import hashlib
import io

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from nbsrc.report.overview import Finding
from nbsrc.views.style import count


def axes(height: float = 2.7) -> Axes:
    """One small panel."""
    return plt.subplots(figsize=(5, height))[1]


def steps(number: float) -> str:
    """'10 million' or '300,000'."""
    return f"{number / 1e6:.3g} million" if number >= 1e6 else f"{number:,.0f}"


def signed(number: float) -> str:
    """A whole number with a typographic minus sign."""
    return f"{number:,.0f}".replace("-", "−")


def length(share: float) -> str:
    """How long runs were, from their share of the paper's training."""
    if share >= 1:
        return "as long as the paper's"
    percent = np.format_float_positional(100 * share, 2, fractional=False, trim="-")
    return f"short, at {percent}% of the paper's training"


def repeats(seeds: int, share: float) -> str:
    """How many runs a figure rests on, and how long they were."""
    return f"We made {count(seeds, 'run')} of each method. They are {length(share)}."


def _plotted(ax: Axes) -> str:
    """A digest of the panel's curves and words. Four digits leave out a machine's rounding."""
    legend = ax.get_legend()
    texts = [*ax.texts, *(legend.get_texts() if legend else []), ax.xaxis.label, ax.yaxis.label]
    words = [text.get_text() for text in texts]
    words += [f"{value:.4g}" for curve in ax.lines for value in np.ravel(curve.get_xydata())]
    return hashlib.sha256(" ".join(words).encode()).hexdigest()[:16]


def finding(
    name: str, headline: str, text: str, ax: Axes, *, alt: str, basis: str, notebook: str
) -> Finding:
    """A finding with this panel as its figure."""
    figure, png = ax.get_figure(root=True), io.BytesIO()
    assert figure is not None
    plotted = _plotted(ax)
    figure.savefig(png, format="png", dpi=200, metadata={"Software": None, "Plotted": plotted})
    plt.close(figure)
    return Finding(name, headline, text, basis, notebook, png.getvalue(), alt, plotted)

"""Copies the README's figures out of the report that `make report` built."""

import base64
from itertools import pairwise
from pathlib import Path

import nbformat

REPORTS = Path(__file__).parents[1] / "reports"
FIGURES = {  # Each by its notebook and some words of its caption.
    "crossover": ("tradeoff/A2_meta_rl_results", "`crossover"),
    "robust_cheetah": ("beyond/robust_meta_rl", "`robust_meta_rl.csv"),
}

for name, (notebook, words) in FIGURES.items():
    cells = nbformat.read(REPORTS / "html" / f"{notebook}.ipynb", 4).cells
    outputs = [output.get("data", {}) for cell in cells for output in cell.get("outputs", [])]
    [png] = [
        figure["image/png"]
        for figure, caption in pairwise(outputs)
        if "image/png" in figure and words in caption.get("text/markdown", "")
    ]
    (REPORTS / "figures" / f"{name}.png").write_bytes(base64.b64decode(png))

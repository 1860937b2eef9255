"""J.1's tables of errors.

`rows` is always a sweep's table with the evaluations of sweeps/study/sinusoid.yaml.
"""

from typing import Any

import pandas as pd

from nbsrc.experiments.claims import in_words
from nbsrc.experiments.results import Study, against_paper, usable
from nbsrc.experiments.statistics import mean_interval
from nbsrc.rules import BadInput
from nbsrc.views.style import method_name, percent, table

METHODS = ["maml", "tr-maml"]
RUN = ["N", "method", "seed"]
HARD = 4.95  # The five hard tasks have amplitudes above this.
# Read by eye off the figure in sinusoid/gen_plots.ipynb of lgcollins/tr-maml.
AUTHORS = pd.DataFrame(
    {"method": METHODS, "mean": [1.0, 1.15], "worst": [4.2, 2.9], "spread": [0.85, 0.45]}
)


def evaluations(curve_tasks: int) -> list[dict[str, Any]]:
    """What a sweep must score for this module's figures."""
    return [
        {"name": "final", "at": "last", "by_task": True},
        {"name": "curve", "tasks": curve_tasks},
        {"name": "weights", "split": "train", "by_task": True, "updates": 0, "episodes": 1},
    ]


def comparable(rows: pd.DataFrame) -> Study:
    """The runs that finished. Raises if a method has none."""
    study = usable(rows, ["method", "N"])
    if set(study.rows["method"]) != set(METHODS):
        raise BadInput(f"There is nothing to compare. {study.origin}")
    return study


def final_errors(rows: pd.DataFrame) -> pd.DataFrame:
    """The last network's error (`mean`) on each test task, after one update."""
    return rows.query("evaluation == 'final' and updates == 1").astype({"task": float})


def per_seed(rows: pd.DataFrame) -> pd.DataFrame:
    """The paper's three statistics of those errors, for each run."""
    errors = final_errors(rows).groupby(RUN)["mean"]
    return errors.agg(mean="mean", worst="max").assign(spread=errors.std(ddof=0))


def paired(values: pd.Series) -> pd.DataFrame:
    """A column for each method, and a row for each number of shots and seed that has both."""
    return values.unstack("method").reindex(columns=METHODS).dropna()


def describe(study: Study) -> str:
    """How much of the paper's experiment these runs are, and where they come from."""
    rows = study.rows
    share, departures = against_paper(rows, free=["N"])
    rates = rows.query("method == 'tr-maml'").drop_duplicates("N")
    weights = " and ".join(f"{run.eta_p:g} for {run.N} shots" for run in rates.itertuples())
    first = rows.iloc[0]
    return (
        f"Each run took {first['iterations']:,} iterations, **{percent(share)} of the paper's "
        f"budget**. Seeds: {rows['seed'].nunique()}. `alpha` is {first['alpha']:g}, `lr` is "
        f"{first['lr']:g}, and `eta_p` is {weights}. Settings that differ from the paper's: "
        f"{in_words(departures) or 'none'}. {study.origin}"
    )


def show_statistics(rows: pd.DataFrame, beside_authors: bool = False) -> None:
    """The three statistics, averaged over seeds."""
    ours = per_seed(rows).groupby(["N", "method"]).agg(lambda v: str(mean_interval(v)))
    cells = ours.reset_index().rename(columns={"N": "shots"})
    text = (
        "Mean squared error over the test tasks: its mean, its largest value (worst) and its "
        "standard deviation (spread). With several seeds, brackets hold 95% intervals over them."
    )
    if beside_authors:
        theirs = AUTHORS.set_index("method").map("about {}".format).reset_index()
        theirs = theirs.assign(source="read off the authors' figure", shots="not stated")
        cells = pd.concat([cells.assign(source="ours"), theirs])[["source", *cells]]
        text += (
            " The authors' values are read by eye off a figure of five runs that comes with their "
            "code. They are approximate, and no verdict rests on them."
        )
    table(cells.assign(method=cells["method"].map(method_name)), text)

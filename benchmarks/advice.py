"""How good is `compare`'s winner on tasks that it never saw?

    python -m benchmarks.advice [TABLE ...]

Each table's tasks are dealt into three heaps. `compare` gets two of them, and its winner is scored
on the third, in turn. The yardstick is a mixed model that statsmodels fits to the same two heaps.
The runs are kept in runs/advice, so that it can be stopped and started again.
"""

import sys
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import sparse

import nbsrc
from benchmarks.tables import SOURCES, load
from nbsrc.baselines.mixed import random_effects

HEAPS = 3
EPISODES = 600  # For a table, shared out among its tasks.

Predictor = Callable[[pd.DataFrame, pd.DataFrame], np.ndarray]
"""From one task's support and its other rows, to predictions for those."""


def yardstick(
    frame: pd.DataFrame, seen: pd.Index, task: str, target: str, slopes: bool
) -> Predictor:
    """statsmodels' mixed model, with an intercept for each task, and if asked its slopes too."""
    design = pd.get_dummies(frame.drop(columns=[task, target]), drop_first=True).astype(float)
    x = sm.add_constant((design - design.loc[seen].mean()) / design.loc[seen].std().clip(1e-9))
    groups = frame.loc[seen, task].factorize()[0]
    varies = x.loc[seen].groupby(groups).nunique().max() > 1
    z = x.loc[:, (x.columns == "const") | (varies & slopes)]
    logistic = frame[target].dtype.kind not in "if"
    if logistic:
        y, labels = frame[target].factorize(sort=True)
        y, members = pd.Series(y, frame.index, float), np.eye(groups.max() + 1)[groups]
        blocks = sparse.hstack([sparse.csr_array(members * z.loc[seen, [c]].to_numpy()) for c in z])
        kinds = np.repeat(np.arange(z.shape[1]), members.shape[1])
        fit = sm.BinomialBayesMixedGLM(y[seen], x.loc[seen], blocks.tocsr(), kinds).fit_vb(
            fit_method="L-BFGS-B", mean=np.zeros(x.shape[1] + z.shape[1] + len(kinds))
        )
        fixed, G, noise = fit.fe_mean, np.diag(np.exp(2 * fit.vcp_mean)), 1.0
    else:
        y = frame[target].astype(float)
        fit = sm.MixedLM(y[seen], x.loc[seen], groups, z.loc[seen]).fit(method=["bfgs", "powell"])
        fixed, G, noise = fit.fe_params.to_numpy(), fit.cov_re.to_numpy(), fit.scale
    shared = x @ fixed

    def predict(support: pd.DataFrame, query: pd.DataFrame) -> np.ndarray:
        known = (part.loc[support.index].to_numpy()[None] for part in (z, y, shared))
        [own] = random_effects(*known, G, noise, logistic)
        scores = (shared[query.index] + z.loc[query.index] @ own).to_numpy()
        return np.asarray(labels)[(scores > 0).astype(int)] if logistic else scores

    return predict


def errors(rows: pd.DataFrame, target: str, N: int, episodes: int, predict: Predictor) -> float:
    """One task's mean squared error, or error rate. Every predictor meets the same episodes."""
    rng, found = np.random.default_rng(0), []
    for _ in range(episodes):
        shuffled = rows.iloc[rng.permutation(len(rows))]
        said, truth = predict(shuffled[:N], shuffled[N:]), shuffled[target].to_numpy()[N:]
        found.append(np.mean((said - truth) ** 2 if truth.dtype.kind in "if" else said != truth))
    return float(np.mean(found))


def judge(name: str) -> dict[str, Any]:
    """A table's row of the result."""
    (frame, columns), N = load(name), SOURCES[name].N
    task, found = frame[columns["task"]].factorize()
    heap = (np.random.default_rng(0).permutation(len(found)) % HEAPS)[task]
    scores, winners = [], []
    for k in range(HEAPS):
        seen = frame[heap != k]
        winner = nbsrc.compare(nbsrc.Table(seen, **columns), N=N, out="runs/advice").winner
        winners.append(winner.method)
        predictors: dict[str, Predictor] = {
            "winner": lambda support, query, run=winner: run.adapt(support).predict(query),
            "intercepts": yardstick(frame, seen.index, **columns, slopes=False),
            "slopes": yardstick(frame, seen.index, **columns, slopes=True),
        }
        for _, rows in frame[heap == k].groupby(task[heap == k]):
            how = rows, columns["target"], N, -(-EPISODES // len(found))
            scores.append({label: errors(*how, each) for label, each in predictors.items()})
    means = pd.DataFrame(scores).mean()
    mixed = means[["intercepts", "slopes"]].min()
    return {
        "table": name,
        "held out": SOURCES[name].held_out,
        "rows": len(frame),
        "tasks": len(found),
        "N": N,
        "winners": ", ".join(winners),
        "winner's error": means["winner"],
        "mixed model's error": mixed,
        "ratio": means["winner"] / mixed,
    }


def main(names: list[str]) -> None:
    """Print a row of CSV as each table finishes."""
    warnings.simplefilter("ignore")  # statsmodels warns of every variance that comes out as 0.
    for k, name in enumerate(names or SOURCES):
        row = pd.DataFrame([judge(name)])
        print(row.to_csv(index=False, header=not k, float_format="%.4g"), end="", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])

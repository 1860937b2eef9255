"""Finds the papers' meta-test among a sweep's evaluations, and says how a table's differs."""

from typing import Any

import pandas as pd

from nbsrc.runs.folder import checkpoint_iterations

# Gao & Sener score this many checkpoints of a run, each on this many test tasks.
CHECKPOINTS, TEST_TASKS = 21, 1000
# Collins et al. score the last network on every task of these splits.
SCORED_TASKS = {
    "sinusoid": {"test": 490},
    "omniglot": {"train": 25, "test": 20},
    "mini-imagenet": {"train": 8, "test": 4},
}


def _column(rows: pd.DataFrame, name: str, default: Any) -> pd.Series:
    """An option's column, which is absent or empty where a sweep left it at its default."""
    values = rows[name] if name in rows else pd.Series(None, rows.index, object)
    return values.where(values.notna(), default)


def _rl_departures(rows: pd.DataFrame) -> set[str]:
    """How one evaluation of one run differs from Gao & Sener's."""
    wanted = checkpoint_iterations(int(rows["iterations"].iloc[0]), CHECKPOINTS)
    follows = {
        "split": (rows["split"] == "test").all(),
        "tasks": (rows["tasks"] >= TEST_TASKS).all(),
        "test_alpha": (rows["test_alpha"] == rows["alpha"]).all(),
        "test_optimizer": (_column(rows, "test_optimizer", "sgd") == "sgd").all(),
        "test_episodes": (_column(rows, "test_episodes", 0) == 0).all(),
        "updates": (rows["updates"] == 1).any(),
        "checkpoints": set(rows["checkpoint"]) == set(wanted) and len(wanted) == CHECKPOINTS,
    }
    return {name for name, same in follows.items() if not same}


def meta_test(rows: pd.DataFrame, updates: int = 1) -> pd.DataFrame:
    """Of each RL run's evaluations, the rows of the one that is nearest to Gao & Sener's.

    Those that go on to `updates` updates come first. Evaluations may repeat one another's scores,
    so averaging over all of a table's rows would count some twice.
    """
    rows = rows.reset_index(drop=True)
    options = ["evaluation", "split", "tasks", *rows.filter(regex="^test_")]

    def distance(own: pd.DataFrame) -> tuple[bool, int, bool]:
        return (
            own["updates"].max() < updates,
            len(_rl_departures(own)),
            own["evaluation"].iloc[0] != "test",
        )

    chosen = [
        min((own for _, own in run.groupby(options, dropna=False, sort=False)), key=distance)
        for _, run in rows.groupby(["setup", "seed"], sort=False)
    ]
    return pd.concat(chosen) if chosen else rows


def _few_shot_departures(rows: pd.DataFrame, paper: Any) -> set[str]:
    """How one run's evaluation named `final` differs from Collins et al.'s."""
    if (rows["evaluation"] == "final").any():
        rows = rows[rows["evaluation"] == "final"]
    sizes = SCORED_TASKS[rows["problem"].iloc[0]]
    adapted = rows[rows["updates"] == rows["inner_steps"]]
    counts = adapted.groupby("split")["tasks"].sum()
    # Each split has as many episodes in all as the test split.
    episodes = _column(rows, "test_episodes", rows["episodes"]) * rows["split"].map(sizes)
    follows = {
        "split": set(rows["split"]) == set(sizes),
        "tasks": all(counts.get(split, size) == size for split, size in sizes.items()),
        "test_alpha": (rows["test_alpha"] == rows["alpha"]).all(),
        "test_episodes": not (episodes < paper.episodes * sizes["test"]).any(),
        "test_queries": (rows["test_queries"] == paper.test_queries).all(),
        "updates": not adapted.empty,
        "checkpoints": (rows["checkpoint"] == rows["iterations"]).all(),
    }
    return {name for name, same in follows.items() if not same}


def meta_test_departures(rows: pd.DataFrame, paper: Any) -> set[str]:
    """The columns in which one run's meta-test departs from that of the `paper`'s settings."""
    if rows["problem"].iloc[0] in SCORED_TASKS:
        return _few_shot_departures(rows, paper)
    return _rl_departures(meta_test(rows))

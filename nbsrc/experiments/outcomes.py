"""The runs of a comparison, as tables."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from nbsrc.experiments.contest import Entrant, TestedRun
from nbsrc.experiments.leads import Standings
from nbsrc.experiments.statistics import worst_score
from nbsrc.parameters import BadInput
from nbsrc.runs.training import Diverged


@dataclass(frozen=True)
class Outcomes:
    """`results` go by method, round and seed. A round tests every task once."""

    entrants: dict[str, Entrant]
    results: dict[tuple[str, int, int], TestedRun | Diverged]

    @property
    def failures(self) -> dict[tuple[str, int, int], Diverged]:
        """The runs that overflowed."""
        return {key: found for key, found in self.results.items() if isinstance(found, Diverged)}

    @cached_property
    def finished(self) -> dict[str, dict[tuple[int, int], TestedRun]]:
        """Each method's runs by round and seed. A failure takes the rest of its round with it."""
        broken, runs = {key[:2] for key in self.failures}, dict[str, dict]()
        for (method, round_, seed), result in self.results.items():
            if (method, round_) not in broken:
                runs.setdefault(method, {})[round_, seed] = result
        return runs

    @cached_property
    def rows(self) -> pd.DataFrame:
        """The test scores. A task for which the metric was undefined in any round is left out."""
        frames = [
            run.tasks.assign(method=method, round=round_, seed=seed)
            for method, runs in self.finished.items()
            for (round_, seed), run in runs.items()
        ]
        if not (frames := [frame for frame in frames if len(frame)]):
            raise BadInput("AUC needs both classes within a task, which no test task has.")
        rows = pd.concat(frames, ignore_index=True)
        counts = rows.groupby("task", sort=False)["task"].transform("size")
        return rows[counts == counts.max()]

    @cached_property
    def standings(self) -> dict[int, Standings]:
        """By the number of samples trained on.

        A user's tasks stand for others like them, and so do tasks that were drawn at random. A
        built-in problem's named tasks are the benchmark itself.
        """
        entrant = next(iter(self.entrants.values()))
        recipe, higher = entrant.recipe, entrant.higher_is_better
        is_sample = recipe.own_problem or not len(recipe.learner().problem.tasks("test"))
        return {n: Standings(own, higher, is_sample) for n, own in self.rows.groupby("samples")}

    def by_budget(self) -> pd.DataFrame:
        """Every method's summary, at each number of samples."""
        summaries = {n: found.summary(found.methods) for n, found in self.standings.items()}
        table = pd.concat(summaries, names=["samples"]).reset_index()
        return table.assign(is_baseline=[self.entrants[m].is_baseline for m in table["method"]])

    def by_task(self, methods: list[str]) -> pd.DataFrame:
        """Each task's score before and after adapting."""
        rows = self.rows[self.rows["method"].isin(methods)].eval("score = (a + b) / 2")
        return rows[["method", "seed", "samples", "task", "before", "score"]].reset_index(drop=True)

    def by_run(self, methods: list[str]) -> pd.DataFrame:
        """Each run's mean and worst task, at each number of samples."""

        def statistics(tasks: pd.DataFrame) -> pd.Series:
            a, b, shares = (tasks[name].to_numpy() for name in ("a", "b", "frequency"))
            worst = worst_score(
                tasks["worst_a"], tasks["worst_b"], self.entrants[methods[0]].higher_is_better
            )
            return pd.Series({"mean": shares @ (a + b) / 2 / shares.sum(), "worst": worst})

        rows = self.rows[self.rows["method"].isin(methods)]
        return (
            rows.groupby(["method", "seed", "samples"], sort=False).apply(statistics).reset_index()
        )

    def runs(self, methods: list[str]) -> pd.DataFrame:
        """Each run's folder and pick, or its error."""
        records = []
        for (method, _, seed), result in self.results.items():
            record = {"method": method, "seed": seed, "status": "finished", "path": result.path}
            if isinstance(result, Diverged):
                record |= {"status": "diverged", "error": str(result)}
            else:
                value, stop, alpha, updates = result.pick
                record |= {"alpha": alpha * bool(updates), "updates": updates, "stop": stop}
                record |= {"validation": result.validation}
                record |= {name: value} if (name := self.entrants[method].searched) else {}
            records += [record] if method in methods else []
        return pd.DataFrame(records)

    def failures_in_words(self, extra: list[str]) -> str:
        """A sentence to follow the verdict, if any run overflowed. `extra` ones count only then."""
        if not (failed := [f"{method} with seed {seed}" for method, _, seed in self.failures]):
            return ""
        counted = [key for key in self.results if key[0] not in extra or key in self.failures]
        count = f"{len(failed)} of {len(counted)} runs"
        return f" {count} diverged and are left out: {', '.join(failed)}."

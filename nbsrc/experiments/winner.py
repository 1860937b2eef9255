"""The run that `compare` hands back: a copy on disk that remembers what tuning picked."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from nbsrc.experiments.contest import Entrant, Pick, TestedRun, usual_pick
from nbsrc.runs.folder import Folder
from nbsrc.runs.recipe import Recipe
from nbsrc.runs.run import Run
from nbsrc.runs.training import Diverged


def find_winner(
    label: str,
    entrant: Entrant,
    runs: dict[tuple[int, int], TestedRun],
    train: Callable[[Recipe], Path],
) -> tuple[Run, Pick]:
    """From a method's runs by round and seed, the one to use and its pick.

    With a fixed split, that is the run that did best on the validation tasks. After folds it is a
    new run on all tasks, with the folds' usual pick. If that diverges, the other values of the
    searched setting are tried, from the lowest up.
    """
    recipe = entrant.recipe

    def tuned(path: Path, pick: Pick, **more: Any) -> Run:
        how = {"checkpoint": pick.stop, "alpha": pick.alpha, "updates": pick.updates}
        named = {"label": label} if entrant.is_baseline else {}  # It may borrow a network's run.
        copy = Folder(path).tuned(how | entrant.options | named | more)
        return Run(copy, recipe.problem, recipe.model, recipe.method)

    if not recipe.problem.unsplit_tasks():
        best = (max if entrant.higher_is_better else min)(runs.values(), key=lambda r: r.validation)
        return tuned(best.path, best.pick), best.pick
    usual, (first_round, seed) = usual_pick(entrant, runs.values()), min(runs)
    folds = [run for (round_, _), run in runs.items() if round_ == first_round]
    held_out = [tuned(run.path, run.pick).path.name for run in folds]
    for value in dict.fromkeys([usual.value, *sorted(entrant.values)]):
        try:
            path = train(entrant.on(recipe.problem, seed).recipe_with(value))
        except Diverged as error:
            failure = error
        else:
            pick = usual._replace(value=value)
            return tuned(path, pick, held_out=held_out), pick
    raise failure

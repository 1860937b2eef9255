"""A plan: the runs to train, and how to score each. A sweep's file or dict describes one."""

import itertools
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from nbsrc.experiments.references import References
from nbsrc.experiments.sweep_file import MAX_SIZE, parsed, size
from nbsrc.methods.method import Method
from nbsrc.parameters import BadInput, check, check_all, check_name
from nbsrc.problems.problem import Problem
from nbsrc.runs.folder import checkpoint_iterations
from nbsrc.runs.recipe import Recipe, for_method, resolve
from nbsrc.settings import SETTINGS

MAX_JOBS = 100_000
WHOLE_SWEEP = ("out", "workers", "device")  # These are no axes.
KEYS = ("problem", "method", "model", "name", "preset", "seed", *SETTINGS, "evaluate", *WHOLE_SWEEP)

Source = str | Path | Mapping[str, Any] | list[Mapping[str, Any]]


@dataclass(frozen=True)
class Evaluation:
    """One way to score a run: `Run.evaluate`'s arguments, and where to apply them."""

    name: str
    at: slice | tuple[int, ...]  # Which of the run's checkpoints, or their iterations.
    arguments: dict[str, Any] = field(default_factory=dict)
    by_task: bool = False
    twice: bool = False  # Whether each task is scored again, on other episodes.

    def checkpoints(self, recipe: Recipe) -> list[int]:
        """The iterations that it scores."""
        kept = checkpoint_iterations(recipe.settings.iterations, recipe.settings.checkpoints)
        return kept[self.at] if isinstance(self.at, slice) else list(self.at)


LAST = slice(-1, None)
Plan = dict[Recipe, list[Evaluation]]


def read(source: Source) -> list[dict[str, Any]]:
    """The grids in a YAML file, a dict, or a list of dicts."""
    content = parsed(Path(source)) if isinstance(source, str | Path) else source
    if size(content, {}) > MAX_SIZE:
        raise BadInput(f"The sweep holds over {MAX_SIZE:,} values.")
    grids = _mappings(content, "A sweep must hold settings such as `problem: sinusoid`")
    for grid in grids:
        for key in ("problem", "method"):
            if grid.get(key) is None:
                for near in get_close_matches(key, [str(name) for name in grid]):
                    check_name("key", near, KEYS)
                raise BadInput(f"The sweep needs a {key}.")
    return grids


def _mappings(content: Any, wanted: str) -> list[dict[str, Any]]:
    items = content if isinstance(content, list) and content else [content]
    if not all(isinstance(item, Mapping) for item in items):
        raise BadInput(f"{wanted}, or a list of such blocks, not {content!r:.200}.")
    return [dict(item) for item in items]


def _axes(block: Mapping[str, Any]) -> dict[str, Sequence[Any]]:
    """Each key's values. An empty value stands for the default."""
    axes: dict[str, Sequence[Any]] = {
        key: value if isinstance(value, list | tuple | range) else [value]
        for key, value in block.items()
    }
    for key, values in axes.items():
        if not values:
            raise BadInput(f"{key} is an empty list, which would leave nothing to run.")
    return axes


def _count(block: Mapping[str, Any]) -> int:
    return math.prod(map(len, _axes(block).values()))


def _points(block: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Every combination of a block's axes."""
    axes = _axes(block)
    return [
        {key: value for key, value in zip(axes, point, strict=True) if value is not None}
        for point in itertools.product(*axes.values())
    ]


def _split(grid: Mapping[str, Any]) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """A grid's block of `train`'s arguments, and its blocks under `evaluate`."""
    wanted = "evaluate must hold settings such as `updates: 5`"
    blocks = _mappings(grid.get("evaluate") or {}, wanted)
    for block in blocks:  # An evaluation scores every number of updates up to its own.
        if isinstance(counts := block.get("updates"), list | tuple | range) and counts:
            _check_jobs(len(counts))
            block["updates"] = max(check("updates", count) for count in counts)
    return {k: v for k, v in grid.items() if k not in ("evaluate", *WHOLE_SWEEP)}, blocks


def single_runs(grids: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A grid for each run of these grids."""
    return [
        run | {"evaluate": blocks, "device": grid.get("device")}
        for grid, (training, blocks) in zip(grids, map(_split, grids), strict=True)
        for run in _points(training)
    ]


def extends(grids: list[dict[str, Any]], earlier: list[dict[str, Any]]) -> bool:
    """Whether these grids hold every run and evaluation of the earlier ones. Both are JSON."""

    def jobs(grids: list[dict[str, Any]]) -> set[str]:
        return {
            json.dumps([run, way], sort_keys=True)
            for training, blocks in map(_split, grids)
            for run in _points(training)
            for block in blocks
            for way in _points(block)
        }

    return jobs(grids) >= jobs(earlier)


def _check_jobs(jobs: int) -> None:
    if jobs > MAX_JOBS:
        raise BadInput(f"The sweep has at least {jobs:,} jobs, over the cap of {MAX_JOBS:,}.")


def _evaluation(point: dict[str, Any], problem: Problem) -> Evaluation:
    known = ("split", "updates", "tasks", "alpha", *problem.evaluation_options)
    own = {"name": "test", "at": "all", "every": 1, "by_task": False, "twice": False}
    for key in point:
        check_name(f"key under evaluate for {problem.name}:", key, (*own, *known))
    name, at, every, by_task, twice = (check(k, point.get(k, v), v) for k, v in own.items())
    check_name("value of at:", at, ("all", "last"))
    arguments = check_all({k: v for k, v in point.items() if k not in own}, dict.fromkeys(known))
    checkpoints = LAST if at == "last" else slice(None, None, every)
    arguments = {"split": "test"} | dict(sorted(arguments.items()))
    return Evaluation(name, checkpoints, arguments, by_task, twice)


def _recipes(grid: dict[str, Any], references: References, codes: dict[Any, Any]) -> list[Recipe]:
    """A grid's runs. Those that share the user's code share one digest of it, kept in `codes`."""
    points = [references.resolved(point) for point in _points(grid)]
    methods = {p["method"] for p in points if isinstance(p.get("method"), Method)}
    for key in grid:
        check_name("key", key, [*KEYS, *(name for own in methods for name in own.own_settings)])
    recipes = []
    for point in points:
        problem, method = point.pop("problem", None), point.pop("method", None)
        recipe = resolve(problem, method, **for_method(point, method, methods))
        code = codes.setdefault(
            (id(recipe.problem), recipe.method, id(recipe.model)), recipe.users_code
        )
        recipes.append(replace(recipe, users_code=code))
    return recipes


def expand(grids: list[dict[str, Any]], folder: Path | None = None) -> Plan:
    """Check every run, and list each once with its evaluations, before any work starts.

    `folder` is where a `module:name` is looked for first.
    """
    parts = [_split(grid) for grid in grids]
    _check_jobs(sum(_count(training) * sum(map(_count, blocks)) for training, blocks in parts))
    plan: dict[Recipe, dict[str, Evaluation]] = {}
    jobs, references, codes = 0, References(folder or Path()), dict[Any, Any]()
    for training, blocks in parts:
        ways = [point for block in blocks for point in _points(block)]
        for recipe in _recipes(training, references, codes):
            jobs += recipe not in plan
            listed = plan.setdefault(recipe, {})
            for way in ways:
                if (key := repr(evaluation := _evaluation(way, recipe.problem))) not in listed:
                    listed[key] = evaluation
                    _check_jobs(jobs := jobs + len(evaluation.checkpoints(recipe)))
    return {recipe: list(listed.values()) for recipe, listed in plan.items()}

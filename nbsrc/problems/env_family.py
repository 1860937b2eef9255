"""A user's own family of Gymnasium environments."""

import copy
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from nbsrc.code_digest import code_digest
from nbsrc.data.store import checksum, few
from nbsrc.parameters import BadInput
from nbsrc.problems.problem import Presets
from nbsrc.problems.rl import Rates, finite_array
from nbsrc.problems.simulation.instances import Env, OwnInstances
from nbsrc.problems.simulation.play import Player
from nbsrc.problems.simulation.spaces import Actions, features
from nbsrc.problems.simulation.stepped import SteppedProblem
from nbsrc.problems.splits import SPLITS, listed, shared, split_tasks
from nbsrc.problems.task_names import ADDRESS, labels, spelt_out
from nbsrc.settings import Settings

Draw = Callable[[np.random.Generator], Any]
"""Draws one task, with the generator as its only source of randomness."""

EXAMPLES = 10  # The tasks that are drawn at once, to learn a family's spaces and time limit.
# An evaluation plays each listed task `episodes` times, and draws `tasks` from a function.
PRESETS: Presets = {
    "smoke": {"iterations": 2, "checkpoints": 3, "M": 2, "N": 2, "episodes": 2, "tasks": 2},
    "quick": {"iterations": 12, "checkpoints": 5, "M": 4, "episodes": 3, "tasks": 8},
    "study": {"iterations": 100, "checkpoints": 11, "M": 10, "N": 5, "episodes": 10, "tasks": 40},
    "paper": {"iterations": 1000, "checkpoints": 21, "M": 40, "N": 20}
    | {"episodes": 50, "tasks": 200},
}


class EnvFamily(SteppedProblem):
    """Related Gymnasium environments, one for each task. docs/environments.md has the rules.

    Args:
        make_env: Returns the environment of a task, which is any value that it understands.
        train: A list of tasks, or a function that draws one with the NumPy generator it is given.
        test: The same for testing. By default a list's are split off `train`, and a function's
            are fresh draws.
        validation: The same for validation.
        frequencies: How often each task in the list `train` naturally comes up. By default all
            come up equally often.
        seed: Decides which tasks are split off.

    Example:
        >>> poles = nbsrc.EnvFamily(make_env, train=lambda rng: rng.uniform(0.2, 1.2), test=[1.5])
        >>> nbsrc.train(poles, "promp")
    """

    name = "EnvFamily"
    rates = Rates(3e-3, 0.03, 3e-3, 0.01, 0.03, 0.01)  # Round numbers, not a search's result.
    format1 = False

    def __init__(
        self,
        make_env: Callable[[Any], Env],
        train: Sequence[Any] | Draw,
        test: Sequence[Any] | Draw | None = None,
        *,
        validation: Sequence[Any] | Draw | None = None,
        frequencies: Sequence[float] | None = None,
        seed: int = 0,
    ) -> None:
        if not callable(make_env):
            raise BadInput(
                f"make_env must be a function from a task to an environment, not {make_env!r}."
            )
        given: dict[str, Any] = {"train": train}
        for split, chosen in {"validation": validation, "test": test}.items():
            if chosen is not None or _is_function(train):
                given[split] = train if chosen is None else chosen
        self.make_env, self.is_unsplit = make_env, len(given) == 1
        self.draws: dict[str, Draw] = {k: v for k, v in given.items() if _is_function(v)}
        lists = {k: listed(k, v) for k, v in given.items() if k not in self.draws}
        examples = [task for pair in self.draws.items() for task in _examples(*pair)]
        self._divide(lists, examples, seed)
        self.weights = _checked_frequencies(frequencies, len(lists.get("train", [])))
        self._inspect([*self.members, *{spelt_out(task): task for task in examples}.values()])

    def _divide(self, given: dict[str, list[Any]], examples: list[Any], seed: int) -> None:
        """Set `members`, each task once with `train` first, and `splits`, of places among them."""
        known: dict[str, tuple[int, Any]] = {}
        places = {
            split: [known.setdefault(spelt_out(task), (len(known), task))[0] for task in tasks]
            for split, tasks in given.items()
        }
        self.members = [task for _, task in known.values()]
        self.labels = labels(self.members)
        self.content = checksum([ADDRESS.sub("", t) for t in [*known, *map(spelt_out, examples)]])
        for split, own in places.items():
            if twice := [self.labels[place] for place, n in Counter(own).items() if n > 1]:
                raise BadInput(
                    f"{split} holds {few(twice)} more than once. List each task once; frequencies= "
                    "says how often a training task comes up."
                )
        # A split that is drawn counts as given, and then has no places.
        places |= {split: [-1] for split in self.draws}
        chosen = split_tasks(
            [], places["train"], places.get("validation"), places.get("test"), seed
        )
        self.splits = {split: [] if split in self.draws else chosen[split] for split in SPLITS}
        if both := [self.labels[place] for place in shared(*map(set, self.splits.values()))]:
            raise BadInput(f"Splits must not share a task, but two hold {few(both)}.")

    def _inspect(self, tasks: list[Any]) -> None:
        """Build these tasks' environments, and take the spaces and the time limit from them."""
        with closing(OwnInstances(self.make_env)) as instances:
            # A new environment shows what `make_env` does not: a registered class, a file it read.
            unseeded = np.random.Generator, np.random.RandomState  # `reset` seeds them.
            built = [(env.spec, code_digest(env, unseeded)) for env in map(instances, tasks)]
            specs, self.environments = zip(*built, strict=True)
            assert instances.spaces
            self.observation_space, self.action_space = instances.spaces
        actions = Actions(self.action_space)
        self.choices, self.action_size = actions.choices, actions.axes + sum(actions.choices)
        self.observation_size = spaces.flatdim(self.observation_space)
        horizon = max(getattr(spec, "max_episode_steps", None) or 200 for spec in specs)
        unused = {"tasks": not self.draws, "episodes": not self.members}
        self.presets = {
            preset: {k: v for k, v in sizes.items() if not unused.get(k)} | {"horizon": horizon}
            for preset, sizes in PRESETS.items()
        }

    def unsplit_tasks(self) -> list[Any]:
        return list(self.labels) if self.is_unsplit else []

    def resplit(self, splits: Mapping[str, Sequence[Any]]) -> Self:
        family, places = copy.copy(self), {name: place for place, name in enumerate(self.labels)}
        family.splits = {split: [places[name] for name in splits[split]] for split in SPLITS}
        return family

    def prepared(self, settings: Settings, seed: int) -> Self:
        family = super().prepared(settings, seed)
        family.format1 = settings.format1
        return family

    def digest(self) -> str:
        return checksum((self.content, self.splits, self.weights.tolist()))

    def tasks(self, split: str) -> Sequence[Any]:
        return [self.labels[place] for place in self.splits[split]]

    def frequencies(self, split: str = "train") -> np.ndarray:
        if split != "train" or split in self.draws:
            return super().frequencies(split)
        weights = self.weights[self.splits[split]]
        return weights / weights.sum()

    def member(self, rng: np.random.Generator, group: int, split: str) -> Any:
        if split in self.draws:
            return self.draws[split](rng)
        return self.members[self.splits[split][group]]

    def check_task(self, task: Any) -> Any:
        return task

    def features(self, observation: Any) -> np.ndarray:
        try:
            return features(self.observation_space, observation, self.format1)
        except (TypeError, ValueError) as error:
            wanted = f"act takes one observation from {self.observation_space}"
            raise BadInput(f"{wanted}, not {observation!r:.200}. {error}") from error

    def player(self, horizon: int) -> Player:
        instances = OwnInstances(self.make_env)
        instances.spaces = (self.observation_space, self.action_space)
        control = Actions(self.action_space, self.format1)
        see = partial(features, format1=self.format1)
        return Player(instances, control, horizon, see=see, choices=self.choices)


def _is_function(tasks: Any) -> bool:
    return callable(tasks) and not isinstance(tasks, Iterable)  # An Enum is a list of tasks.


def _examples(split: str, draw: Draw) -> list[Any]:
    """Some tasks of a function, once it is seen to give the same ones for the same seed."""
    wanted = f"{split} must draw a task with the generator that it is given"
    try:
        first, again = (
            [draw(rng) for _ in range(EXAMPLES)] for rng in map(np.random.default_rng, (0, 0))
        )
    except TypeError as error:
        raise BadInput(f"{wanted}, as `lambda rng: rng.uniform()` does, but: {error}") from error
    if ADDRESS.sub("", spelt_out(first)) != ADDRESS.sub("", spelt_out(again)):
        raise BadInput(f"{wanted} and with no other, so that a seed decides the tasks.")
    if any(task is None for task in first):
        raise BadInput(f"{wanted} and return it, but it returned None.")
    return first


def _checked_frequencies(frequencies: Sequence[float] | None, count: int) -> np.ndarray:
    if frequencies is None:
        return np.ones(count)
    if not count:
        raise BadInput("frequencies is for a list of tasks. A function decides them itself.")
    wanted = "frequencies must hold a number for each training task"
    if ((weights := finite_array(frequencies, (count,), wanted)) <= 0).any():
        raise BadInput(f"frequencies must be positive, not {frequencies!r}.")
    return weights

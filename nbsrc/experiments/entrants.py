"""Who enters a comparison, and with which candidates for their settings.

It is fair by construction. All networks get the same samples, seeds, tasks and episodes, and the
same candidates. A setting that the user gives has one candidate.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from nbsrc.baselines.models import BASELINES, Baseline, is_baseline, is_estimator
from nbsrc.experiments.contest import TWIN, Entrant
from nbsrc.methods.inner_step import gradient_step
from nbsrc.methods.method import METHODS, Method
from nbsrc.methods.weighting import fixed_weights
from nbsrc.parameters import BadInput, check
from nbsrc.problems.metrics import Metric
from nbsrc.problems.problem import Problem
from nbsrc.problems.table import Table
from nbsrc.runs.recipe import EPISODE_SETTINGS, Recipe, find_method, for_method, resolve

# Candidates, as multiples of the preset's value.
TRAINING_RATES = (1, 1 / 3, 3)
ADAPTATION_RATES = (1, 0.1, 0.3, 3, 10)
UPDATES = (0, 1, 2, 3, 5, 10, 20, 30, 50, 100)
MOST_UPDATES = {"rl": 3, "images": 10}  # Where one is dear. The smoke preset has RL's limit too.
EARLIEST_STOP = 60  # Iterations. Down to about here, each candidate stop is half the one before.

NEAREST_MEAN, UNTRAINED = "nearest-mean", "untrained"
SUPERVISED = ("joint", "maml", "tr-joint", "tr-maml")
RL = ("drs-ppo", "promp", "drs-trpo", "trpo-maml")
ROBUST_RL = ("tr-drs-ppo", "tr-promp")


def baseline_names(problem: Problem) -> list[str]:
    """The baselines that suit a problem."""
    if isinstance(problem, Table):
        return list(BASELINES)
    return [UNTRAINED] * ("rl" in problem.traits) + [NEAREST_MEAN] * ("images" in problem.traits)


def _uniform_twin(method: Method) -> Method:
    plain = method.name.removeprefix("tr-")
    if method.name in METHODS:
        return METHODS[plain]
    return method.replace(name=f"{plain}-uniform", weigh=fixed_weights)


def _rounded(values: Sequence[float]) -> tuple[float, ...]:
    return tuple(dict.fromkeys(float(f"{value:.3g}") for value in values))


@dataclass(frozen=True)
class Lineup:
    """`compare`'s arguments. `given` holds those of `train`, without the ones that are None."""

    problem: Problem
    listed: Sequence[Any] | None
    preset: str
    given: Mapping[str, Any]
    metric: Metric | None
    updates: int | Sequence[int] | None
    stop_early: bool

    def entrants(self) -> tuple[dict[str, Entrant], list[str]]:
        """An entrant for each label, and the labels of the baselines that a list leaves out."""
        if self.given.get("checkpoints") is not None:
            raise BadInput("compare takes no checkpoints: it keeps one wherever it may stop.")
        methods, joint = self._methods, self._recipe(METHODS[self._usual[0]])
        recipes = {k: self._recipe(m) for k, m in methods.items() if m and not is_baseline(m)}
        twins = self._twins(recipes)
        costs = {
            k: recipe.learner().samples_per_iteration for k, recipe in (recipes | twins).items()
        }
        # With only baselines on the list, the budget is that of joint training.
        dearest = recipes[max(recipes, key=costs.__getitem__)] if recipes else joint
        cost = max(costs.values(), default=0) or joint.learner().samples_per_iteration
        quarters = {k: cost * (dearest.settings.iterations * k // 4) for k in (1, 2, 4)}
        found = {
            label: self._network(recipe, quarters[4] // costs[label], quarters)
            for label, recipe in (recipes | twins).items()
        }
        extra = [name for name in baseline_names(self.problem) if name not in methods]
        template = self._network(joint, dearest.settings.iterations, quarters)
        for label in [label for label in [*methods, *extra] if label not in found]:
            method = methods.get(label) or BASELINES.get(label)
            found[label] = self._fitted(method, template) if method else _borrowing(label, template)
        return {label: found[label] for label in [*methods, *twins, *extra]}, extra

    @property
    def _usual(self) -> tuple[str, ...]:
        if "rl" not in self.problem.traits:
            return SUPERVISED
        return RL + ROBUST_RL if len(self.problem.tasks("train")) else RL  # Weights need groups.

    @cached_property
    def _methods(self) -> dict[str, Method | None]:
        """Each listed label's Method, or None for a baseline that borrows a network's run."""
        baselines, methods = baseline_names(self.problem), dict[str, Method | None]()
        listed = [*self._usual, *baselines] if self.listed is None else self.listed
        for entry in listed if isinstance(listed, list | tuple) else []:
            if isinstance(entry, str) and entry in set(baselines) - set(BASELINES):
                methods[entry] = None
                continue
            method = find_method(entry, self.problem)
            namesake = method.name in methods and is_estimator(entry)
            methods[method.name + f" {len(methods) + 1}" * namesake] = method
        if len(methods) < 2 or len(methods) < len(listed):
            raise BadInput(
                f"methods must be a list of two or more different methods, not {listed!r}."
            )
        return methods

    def _recipe(self, method: Method, **changes: Any) -> Recipe:
        everyone = [*self._methods.values(), *map(BASELINES.get, baseline_names(self.problem))]
        given = for_method(self.given, method, everyone)
        return resolve(self.problem, method, self.preset, **given | changes)

    def _twins(self, recipes: dict[str, Recipe]) -> dict[str, Recipe]:
        """Where task frequencies are skewed, each tr- method's uniformly sampled plain twin.

        It shows what comes from sampling, and what from the weights.
        """
        robust = {k: r for k, r in recipes.items() if hasattr(r.method.weigh, "update")}
        return {
            label.removeprefix("tr-") + TWIN: self._recipe(
                _uniform_twin(recipe.method), sampling="uniform"
            )
            for label, recipe in robust.items()
            if self.given.get("sampling") != "uniform"
            and np.ptp(self.problem.prepared(recipe.settings, 0).frequencies()) > 1e-12
        }

    def _is_given(self, name: str, method: Method) -> bool:
        return name in self.given or name in method.settings

    def _network(self, recipe: Recipe, iterations: int, quarters: dict[int, int]) -> Entrant:
        method, s = recipe.method, recipe.settings
        halvings = int(np.clip(math.log2(iterations / EARLIEST_STOP), 2, 5))
        stops = [iterations // 2**k for k in range(halvings + 1 if self.stop_early else 1)]
        rate = "lr" if s.lr else "max_kl"
        searched = not self._is_given(rate, method)
        guard = {"guard": True} if "supervised" in self.problem.traits else {}
        updates = self._updates(recipe)
        return Entrant(
            replace(recipe, settings=s.replace(iterations=iterations, checkpoints=2**halvings + 1)),
            rate,
            _rounded([s[rate] * k for k in TRAINING_RATES]) if searched else (s[rate],),
            tuple(dict.fromkeys(stop for stop in stops if stop)),
            self._alphas(recipe, may_not_adapt=0 not in updates),
            updates,
            {samples: iterations * k // 4 for k, samples in quarters.items() if samples},
            self.metric.higher_is_better if self.metric else self.problem.higher_is_better,
            episodes_are_given="episodes" in self.given,
            options=guard | ({"metric": self.metric.name} if self.metric else {}),
        )

    def _alphas(self, recipe: Recipe, may_not_adapt: bool) -> tuple[float, ...]:
        """Around MAML's own rate, which for joint training in RL is not its default."""
        if self._is_given("alpha", recipe.method):
            return (recipe.settings.alpha,)
        maml = Method("MAML", adapt=gradient_step, outer=recipe.method.outer)
        usual = self._recipe(maml, model=None).settings.alpha
        return _rounded([usual * k for k in ADAPTATION_RATES] + [0] * may_not_adapt)

    def _updates(self, recipe: Recipe) -> tuple[int, ...]:
        if self.updates is not None:
            counts = self.updates if isinstance(self.updates, Sequence) else [self.updates]
            if not counts:
                raise BadInput("updates must be a number or a list of numbers, not an empty list.")
            return tuple(sorted({check("updates", count) for count in counts}))
        if self._is_given("inner_steps", recipe.method):
            return (recipe.settings.inner_steps,)
        traits = self.problem.traits | ({"rl"} if self.preset == "smoke" else set())
        most = min([limit for trait, limit in MOST_UPDATES.items() if trait in traits] or [100])
        return tuple(count for count in UPDATES if count <= most)

    def _fitted(self, method: Method, template: Entrant) -> Entrant:
        """A table's baseline, which meets the same episodes as `template`."""
        baseline, s = method.outer, template.recipe.settings
        assert isinstance(baseline, Baseline)
        own = {name: self.given[name] for name in method.own_settings if name in self.given}
        shared = {name: s[name] for name in EPISODE_SETTINGS} | {"name": template.recipe.name}
        recipe = resolve(self.problem, method, self.preset, **shared | own)
        default = recipe.settings[baseline.setting] if baseline.setting else None
        return replace(
            template,
            recipe=recipe,
            searched=baseline.setting,
            values=tuple(dict.fromkeys([default, *(() if own else baseline.choices)])),
            stops=(1,),
            alphas=_rounded(ADAPTATION_RATES) if baseline.adapts else (0.0,),
            updates=(0, 1) if baseline.adapts else (0,),
            budgets=dict.fromkeys(template.budgets, 1),
            is_baseline=True,
        )


def _borrowing(label: str, joint: Entrant) -> Entrant:
    """A baseline that uses the runs of joint training: their features, or their untrained start."""
    joint = replace(joint, alphas=(0.0,), is_baseline=True)
    if label == NEAREST_MEAN:
        return replace(joint, updates=(1,), options=joint.options | {"head": NEAREST_MEAN})
    shortest = joint.recipe.settings.replace(iterations=1, checkpoints=2)
    return replace(
        joint,
        recipe=replace(joint.recipe, settings=shortest),
        searched=None,
        values=(None,),
        stops=(0,),
        updates=(0,),
        budgets=dict.fromkeys(joint.budgets, 0),
    )

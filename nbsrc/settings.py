"""Every setting of a run, declared once. Checks, help and the manual's table all follow from this.

To add one, declare it here and read it as `settings.name` where it acts. A problem's presets may
give it another default.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from nbsrc.rules import FLAG, Rule, one_of, real, whole

# The traits that a problem or a method can have, with what the manual calls those that have them.
PROBLEM_TRAITS = {
    "supervised": "supervised problems",
    "images": "images",
    "rl": "RL",
    "robots": "robots",
    "meta-world": "Meta-World",
}
METHOD_TRAITS = {
    "adapts": "methods that adapt",
    "robust": "`tr-` methods",
    "adam": "Adam",
    "ppo": "PPO",
    "trpo": "TRPO",
}


class Setting(NamedTuple):
    """A run has a setting if it has every trait that the setting `needs`, and a default for it."""

    meaning: str
    rule: Rule
    default: Any = None  # None leaves it to each problem's presets.
    needs: str = ""
    unrecorded: Any = None  # Its value in the stored runs and tables that do not name it.

    @property
    def users(self) -> str:
        """The problems and methods that have it, in words."""
        words = PROBLEM_TRAITS | METHOD_TRAITS
        return ", with ".join(words[trait] for trait in self.needs.split()) or "all"


RATE, POSITIVE, COUNT = real(1e6), real(1e6, positive=True), whole(1, 10_000)

SETTINGS = {
    "iterations": Setting("The method's own outer steps", whole(1, 10_000_000)),
    "checkpoints": Setting(
        "Evenly spaced copies of the parameters, the untrained start included", whole(2, 1_001)
    ),
    "M": Setting("Tasks in a batch", COUNT),
    "N": Setting("Examples, images of each class, or episodes that a task adapts on", COUNT),
    "alpha": Setting("The inner step's rate. Joint training uses it only at test time", RATE),
    "second_order": Setting(
        "Whether gradients pass through the inner step's own. `False` is first-order MAML",
        FLAG,
        True,
        "adapts",
    ),
    "lr": Setting("Adam's rate", POSITIVE, needs="adam"),
    "eta_p": Setting("The task weights' rate, in Algorithm 1's units", RATE, needs="robust"),
    "sampling": Setting(
        "Whether tasks come up at their `natural` frequencies, or all equally often",
        one_of("natural", "uniform"),
        "natural",
    ),
    "episodes": Setting(
        "Fresh attempts that a task's score averages in an evaluation. In RL, the tasks drawn from "
        "each group, such as a band of goal speeds",
        COUNT,
    ),
    "kernels": Setting("`False` takes the plain path, in ordinary PyTorch", FLAG, True),
    "inner_steps": Setting("Steps in the inner loop", whole(1, 100), 1, "supervised"),
    "queries": Setting(
        "Examples on which a task is scored after adapting, in training", COUNT, needs="supervised"
    ),
    "test_queries": Setting("The same in an evaluation", COUNT, needs="supervised"),
    "ways": Setting("Classes in an episode", whole(2, 1_000), 5, "images"),
    "anneal_every": Setting(
        "Iterations between the steps by which `lr` falls along a cosine",
        whole(1, 10_000_000),
        5000,
        "images adam",
    ),
    "clamp": Setting(
        "The limit on each entry of the gradient, or 0 for none", RATE, 0.0, "images adam"
    ),
    "adapt_norm": Setting(
        "Whether the inner step also moves the scale and shift of the built-in network's batch "
        "norms. The outer step always does",
        FLAG,
        False,
        "images",
        unrecorded=True,
    ),
    "weight_rule": Setting(
        "Whether the task weights move as in Algorithm 1, or as in the authors' code",
        one_of("algorithm", "authors"),
        "algorithm",
        "images robust",
    ),
    "horizon": Setting("Steps at which an episode is cut", COUNT, needs="rl"),
    "tasks": Setting("Tasks that an evaluation draws", whole(1, 100_000), needs="rl"),
    "discount": Setting(
        "γ, by which a reward counts less for each step that it lies ahead",
        real(1),
        0.99,
        "rl",
        unrecorded=0.99,
    ),
    "gae_lambda": Setting(
        "λ of generalised advantage estimation. At 1 an advantage is the return less the baseline",
        real(1),
        1.0,
        "rl",
        unrecorded=1.0,
    ),
    "epochs": Setting("Adam steps on each batch", whole(1, 1_000), 5, "rl ppo"),
    "clip": Setting(
        "How far an action's probability ratio may move from 1 and still gain",
        real(100, positive=True),
        0.3,
        "rl ppo",
        unrecorded=0.3,
    ),
    "kl_penalty": Setting(
        "ProMP's η, the weight on the KL divergence by which the unadapted policy moves",
        RATE,
        5e-4,
        "rl ppo adapts",
    ),
    "adaptive_kl": Setting(
        "Whether η is halved or doubled to hold that divergence near 0.01",
        FLAG,
        False,
        "rl ppo adapts",
    ),
    "max_kl": Setting(
        "δ, the most KL divergence in one step", real(100, positive=True), needs="rl trpo"
    ),
    "physics": Setting(
        "Our planar kernel, or MuJoCo itself", one_of("planar", "mujoco"), "planar", "robots"
    ),
    "reward_version": Setting(
        "The paper's rewards, or today's", one_of("v1", "v2"), "v1", "meta-world"
    ),
    "observation": Setting(
        "The hand and the object, or today's 39 numbers",
        one_of("short", "full"),
        "short",
        "meta-world",
    ),
}


class Settings(Mapping[str, Any]):
    """A run's settings, as `settings.alpha` or as a mapping. One that it has no use for is None."""

    # True for a run that was stored in format 1, which must be evaluated as it was trained.
    format1 = False

    def __init__(self, values: Mapping[str, Any]) -> None:
        vars(self).update({name: value for name, value in values.items() if value is not None})

    def __getattr__(self, name: str) -> Any:
        if name in SETTINGS:
            return None
        raise AttributeError(f"There is no setting {name!r}. Declare it in Method(..., {name}=).")

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("Settings cannot change. `replace` gives a changed copy.")

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def __len__(self) -> int:
        return len(vars(self))

    def __hash__(self) -> int:
        return hash(frozenset(self.items()))

    def __repr__(self) -> str:
        return f"Settings({vars(self)})"

    def replace(self, **changes: Any) -> "Settings":
        """A copy with other values."""
        return Settings(vars(self) | changes)


def usable_with(traits: frozenset[str]) -> list[str]:
    """The names of the settings that need no trait beyond these."""
    return [name for name, setting in SETTINGS.items() if set(setting.needs.split()) <= traits]


def unrecorded(traits: frozenset[str]) -> dict[str, Any]:
    """What a stored run with these traits had, where it names no value."""
    return {name: SETTINGS[name].unrecorded for name in usable_with(traits)}


def table() -> str:
    """All settings as a Markdown table."""
    rows = [("Setting", "Meaning", "For", "Default", "Allowed"), ("---",) * 5]
    for name, setting in SETTINGS.items():
        default = "the preset's" if setting.default is None else f"`{setting.default}`"
        rows.append((f"`{name}`", setting.meaning, setting.users, default, setting.rule.allowed))
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)

"""Each problem's settings at each preset. A preset lists what it changes from the next smaller."""

from typing import Any

from nbsrc.meta.methods import METHODS
from nbsrc.parameters import at_preset

# Gao & Sener's Table 1: ProMP's lr and α, DRS+PPO's lr, TRPO-MAML's δ and α, DRS+TRPO's δ.
TABLE_1 = {
    "HopperRandParams": (1e-3, 0.01, 1e-3, 0.1, 0.01, 0.1),
    "Walker2DRandParams": (1e-3, 0.01, 1e-3, 0.1, 0.01, 0.1),
    "HalfCheetahRandVel": (1e-4, 0.01, 1e-2, 0.001, 0.01, 0.01),
    "Walker2DRandVel": (1e-3, 0.01, 1e-3, 0.1, 0.01, 0.01),
}
# The same six for PointNavigation, which is ours. They are round numbers, not a search's result.
RATES = TABLE_1 | {"PointNavigation": (3e-3, 0.3, 3e-3, 0.03, 0.3, 0.03)}

# `iterations` is MAML's. DRS samples one batch an iteration where MAML samples two, so it gets
# twice as many.
LOCOMOTION = {
    "smoke": {"iterations": 2, "checkpoints": 3, "M": 2, "N": 2, "horizon": 20, "tasks": 2},
    "quick": {"iterations": 10, "checkpoints": 3, "M": 5, "N": 2, "horizon": 200, "tasks": 5},
    "study": {"iterations": 50, "checkpoints": 6, "M": 10, "N": 5, "tasks": 20},
    "paper": {"iterations": 1000, "checkpoints": 21, "M": 40, "N": 20, "tasks": 1000},
}
POINT = {
    "smoke": {"iterations": 2, "checkpoints": 3, "M": 4, "N": 4, "horizon": 20, "tasks": 4},
    "quick": {"iterations": 20, "checkpoints": 5, "M": 10, "N": 10, "tasks": 40},
    "study": {"iterations": 200, "checkpoints": 21, "M": 20, "N": 20, "tasks": 200},
    "paper": {"iterations": 1000, "M": 40, "tasks": 1000},
}
SINUSOID = {
    "smoke": {"iterations": 20, "checkpoints": 3, "episodes": 1, "test_queries": 20},
    "quick": {"iterations": 3000, "checkpoints": 11, "episodes": 10, "test_queries": 100},
    "study": {"iterations": 70_000, "checkpoints": 15, "test_queries": 1000},
    "paper": {"checkpoints": 71},
}


def rl_preset(problem: str, method: str, preset: str, given: dict[str, Any]) -> dict[str, Any]:
    """The defaults of an RL run. Some follow from what the user has `given`."""
    adapts, _, outer = METHODS[method]
    promp_lr, promp_alpha, drs_lr, maml_kl, maml_alpha, drs_kl = RATES[problem]
    sizes = at_preset(POINT if problem == "PointNavigation" else LOCOMOTION, preset)
    varied_physics = problem.endswith("RandParams")
    # The meta-test moves DRS+PPO at its training rate, and DRS+TRPO not at all.
    rates = {
        ("ppo", True): {"lr": promp_lr, "alpha": promp_alpha},
        ("ppo", False): {"lr": drs_lr, "alpha": given.get("lr", drs_lr)},
        ("trpo", True): {"max_kl": maml_kl, "alpha": maml_alpha},
        ("trpo", False): {"max_kl": drs_kl, "alpha": 0.0},
    }[outer, adapts]
    settings = sizes | rates | {"iterations": sizes["iterations"] * (1 if adapts else 2)}
    if outer == "ppo":
        settings["epochs"] = 3 if varied_physics else 5
    if outer == "ppo" and adapts:
        settings |= {"kl_penalty": 1e-3 if varied_physics else 5e-4, "adaptive_kl": varied_physics}
    return settings | ({"second_order": True} if adapts else {})


def sinusoid_preset(
    problem: str, method: str, preset: str, given: dict[str, Any]
) -> dict[str, Any]:
    """The defaults of a sinusoid run (Collins et al., J.1)."""
    adapts, robust, _ = METHODS[method]
    sizes, N = at_preset(SINUSOID, preset), given.get("N", 5)
    settings = sizes | {"M": 25, "N": N, "queries": N, "alpha": 1e-3, "lr": 1e-3, "inner_steps": 1}
    settings["sampling"] = "uniform" if robust else "natural"
    if robust:
        # The paper gives 1e-4 for 5 shots and 2e-4 for 10. A short run needs more, or the
        # weights would have no time to travel.
        settings["eta_p"] = (2e-4 if N >= 10 else 1e-4) * (2 if preset in ("smoke", "quick") else 1)
    return settings | ({"second_order": True} if adapts else {})

"""The tables, figures, sentences and claims of notebook J.1."""

from nbsrc.views.sinusoid.figures import (
    show_errors,
    show_fits,
    show_training,
    show_weight_rates,
    slider_chart,
    slider_rows,
)
from nbsrc.views.sinusoid.results import (
    METHODS,
    RUN,
    comparable,
    describe,
    evaluations,
    final_errors,
    per_seed,
    show_statistics,
)
from nbsrc.views.sinusoid.stalls import (
    dead_and_stalled,
    early_units,
    show_stall_causes,
    show_stalls,
    show_units,
    stall_counts,
    stalled_pairs,
)
from nbsrc.views.sinusoid.trainer import learner, random_numbers, state_after
from nbsrc.views.sinusoid.verdicts import changes, error_claims, finding, time_claim

__all__ = [
    "METHODS",
    "RUN",
    "changes",
    "comparable",
    "dead_and_stalled",
    "describe",
    "early_units",
    "error_claims",
    "evaluations",
    "final_errors",
    "finding",
    "learner",
    "per_seed",
    "random_numbers",
    "show_errors",
    "show_fits",
    "show_stall_causes",
    "show_stalls",
    "show_statistics",
    "show_training",
    "show_units",
    "show_weight_rates",
    "slider_chart",
    "slider_rows",
    "stall_counts",
    "stalled_pairs",
    "state_after",
    "time_claim",
]

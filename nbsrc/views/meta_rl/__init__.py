"""The tables, figures and sentences of the three meta-RL notebooks."""

from nbsrc.views.meta_rl.crossover import show_crossover
from nbsrc.views.meta_rl.full_runs import show_full_runs, stored_studies
from nbsrc.views.meta_rl.results import (
    PAIRS,
    by_length,
    describe,
    describe_study,
    settled,
    show_curves,
    show_last_leads,
    show_maps,
    standing,
    verdict,
)
from nbsrc.views.meta_rl.robust import (
    effects,
    frontier_chart,
    last_rows_by_group,
    mean_and_worst,
    show_frontier,
    show_groups,
    show_summary,
)
from nbsrc.views.meta_rl.setup import (
    show_agreement,
    show_families,
    show_rates,
    show_reach,
    show_search,
    show_test_updates,
)
from nbsrc.views.meta_rl.sliders import learning_curve, race_chart, speed_chart, speeds
from nbsrc.views.meta_rl.what_varies import show_what_varies

__all__ = [
    "PAIRS",
    "by_length",
    "describe",
    "describe_study",
    "effects",
    "frontier_chart",
    "last_rows_by_group",
    "learning_curve",
    "mean_and_worst",
    "race_chart",
    "settled",
    "show_agreement",
    "show_crossover",
    "show_curves",
    "show_families",
    "show_frontier",
    "show_full_runs",
    "show_groups",
    "show_last_leads",
    "show_maps",
    "show_rates",
    "show_reach",
    "show_search",
    "show_summary",
    "show_test_updates",
    "show_what_varies",
    "speed_chart",
    "speeds",
    "standing",
    "stored_studies",
    "verdict",
]

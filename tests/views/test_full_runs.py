"""Full-budget runs replace the short ones pair by pair. The returns here are planted."""

import numpy as np
import pandas as pd
import pytest

from nbsrc.experiments.orderings import CLOSES
from nbsrc.experiments.results import stored
from nbsrc.locations import shipped
from nbsrc.views.findings import worth_it
from nbsrc.views.meta_rl import by_length, standing, stored_studies, verdict
from nbsrc.views.meta_rl.full_runs import RUNS, promoted
from nbsrc.views.meta_rl.results import every_update

CHEETAH = "HalfCheetahRandVel"
RESULTS = shipped("reports") / "results"


def planted(seeds):
    """Copies of the PPO pair's first full runs. DRS leads by 100 at first, and ends 50 behind."""
    first = pd.read_csv(RESULTS / "locomotion-cheetah.csv.gz").query("seed == 1")
    rng, runs = np.random.default_rng(0), []
    for method, count in seeds.items():
        rows = first[first["method"] == method]
        done = rows["checkpoint"] / rows["iterations"]
        curve = 150 * done - 100 if method == "promp" else 0 * done
        runs += [rows.assign(seed=s, mean=curve + rng.normal()) for s in range(1, count + 1)]
    return pd.concat(runs)


def folder_of(seeds, folder):
    """With short runs of both pairs, which are another robot's under the cheetah's name."""
    planted(seeds).to_csv(folder / "locomotion.csv", index=False)
    short = pd.read_csv(RESULTS / "meta_rl-walker-vel.csv.gz").assign(problem=CHEETAH)
    short.to_csv(folder / "meta_rl.csv", index=False)
    return str(folder)


@pytest.fixture(scope="module")
def complete(tmp_path_factory):
    return folder_of({"drs-ppo": 5, "promp": 5}, tmp_path_factory.mktemp("results"))


@pytest.fixture(scope="module")
def study(complete):
    return stored_studies(complete)[0]


@pytest.mark.parametrize(
    "seeds", [{"drs-ppo": 5}, {"drs-ppo": 5, "promp": 4}, {"drs-ppo": 4, "promp": 4}]
)
def test_a_pair_that_lacks_a_seed_leaves_the_short_study_as_it_is(seeds, tmp_path):
    folder = folder_of(seeds, tmp_path)
    short, full = (stored(name, RUNS, folder) for name in ("meta_rl", "locomotion"))
    assert promoted(short, full) is short
    assert promoted(None, full) is None


def test_a_complete_pair_replaces_its_own_short_runs_and_no_others(study, complete):
    short = stored("meta_rl", RUNS, complete).rows
    wanted = short.groupby(RUNS)["samples"].max().to_dict()
    wanted |= {(CHEETAH, "drs-ppo"): 320e6, (CHEETAH, "promp"): 320e6}
    assert study.rows.groupby(RUNS)["samples"].max().to_dict() == wanted
    assert study.rows.groupby(RUNS)["setup"].nunique().eq(1).all()


def test_a_complete_pair_gets_its_verdict(study):
    claim = verdict(CHEETAH, "ppo", CLOSES, [study])
    assert (claim.verdict, claim.budget_share) == ("agrees", 1)
    assert claim.note.count("the verdict stands") == 2
    assert verdict(CHEETAH, "trpo", CLOSES, [study]).verdict == "undecided"


def test_the_map_has_every_checkpoint_after_one_update_and_every_fifth_after_more(study):
    rows = every_update(study.rows).query("method == 'promp' and seed == 1")
    assert list(rows.groupby("updates").size()) == [21, 21, 5, 5, 5, 5]


def test_a_sixth_seed_of_one_method_does_not_bring_the_short_runs_back(tmp_path):
    study, _ = stored_studies(folder_of({"drs-ppo": 6, "promp": 5}, tmp_path))
    claim = verdict(CHEETAH, "ppo", CLOSES, [study])
    assert claim.budget_share == 1 and "6 of DRS and 5 of MAML" in claim.note


def test_long_and_short_runs_are_never_counted_together(study, complete):
    methods = [set(rows["method"]) for rows in by_length(study.rows)]
    assert methods == [{"drs-ppo", "promp"}, {"drs-trpo", "trpo-maml"}]
    long, short = standing(study.rows).split("After up to ")[1:]
    assert long.startswith("320,000,000") and "**0 of 1**" in long
    assert " of 1**" in short
    found = {finding.name: finding for finding in worth_it.findings(complete)}
    assert "its whole budget, joint training is ahead in **0 of 1**" in found["maml_or_joint"].text
    assert found["maml_or_joint"].headline.endswith("or train for long.")
    assert found["papers_budget"].headline.endswith("MAML ends ahead in our one comparison")
    assert " of 1**" in found["papers_rates"].text


def test_our_runs_do_not_replace_the_users_own(tmp_path, monkeypatch):
    ours = tmp_path / "reports" / "results"
    ours.mkdir(parents=True)
    planted({"drs-ppo": 5, "promp": 5}).to_csv(ours / "locomotion.csv", index=False)
    pd.read_csv(RESULTS / "meta_rl-reach.csv.gz").to_csv(tmp_path / "meta_rl.csv", index=False)
    monkeypatch.setattr("nbsrc.experiments.results.shipped", tmp_path.joinpath)
    assert set(stored_studies(None)[0].rows["problem"]) == {CHEETAH}
    assert set(stored_studies(str(tmp_path))[0].rows["problem"]) == {"ML1-Reach"}

"""The statistics and the words of a comparison, on simulated scores whose truth is known."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from nbsrc.experiments.leads import Standings, over_tasks_and_seeds
from nbsrc.experiments.verdict import Verdict, harm, lead_over_budget
from nbsrc.problems.splits import folds


def simulated(rng, effects, tasks=20, rounds=1, folds=5, luck=0.3):
    """Errors of tasks that differ widely. Each task suits some methods, and each run has luck."""
    fold = np.concatenate([rng.permutation(tasks) % folds for _ in range(rounds)])
    round_, task = np.divmod(np.arange(rounds * tasks), tasks)
    seed, hardness, frames = round_ * folds + fold, rng.lognormal(0, 1, tasks), []
    for method, effect in effects.items():
        suits = rng.normal(size=tasks) * hardness**0.5
        true = 20 + (hardness + suits)[task] + effect + luck * rng.normal(size=seed.max() + 1)[seed]
        a, b = true + 0.3 * rng.normal(size=(2, len(true)))
        columns = {"round": round_, "seed": seed, "task": task, "frequency": 1 / tasks}
        frames.append(pd.DataFrame(columns | {"method": method, "a": a, "b": b}))
    return pd.concat(frames, ignore_index=True)


def standings_of(rows, higher_is_better, tasks_are_a_sample):
    rows = rows.assign(worst_a=rows["a"], worst_b=rows["b"])
    return Standings(rows, higher_is_better, tasks_are_a_sample)


def standings(*arguments, **options):
    return standings_of(simulated(*arguments, **options), False, True)


def words(found, listed=None, baselines=()):
    return str(Verdict(found, listed or found.methods, baselines, "error"))


def at_most_5_percent(alarms, trials):
    return stats.binomtest(int(alarms), trials, 0.05, alternative="greater").pvalue > 0.01


@pytest.mark.parametrize("luck", [0, 0.3, 3])
@pytest.mark.parametrize(
    ("tasks", "count", "rounds"), [(11, 5, 1), (100, 5, 1), (30, 5, 2), (8, 1, 3)]
)
def test_a_zero_lead_is_called_real_at_most_5_percent_of_the_time(tasks, count, rounds, luck):
    rng, alarms = np.random.default_rng(0), 0
    for _ in range(300):
        seeds = np.array([rng.permutation(tasks) % count + count * k for k in range(rounds)])
        leads = rng.normal(size=tasks) + luck * rng.normal(size=count * rounds)[seeds]
        leads += 0.3 * rng.normal(size=leads.shape)
        alarms += over_tasks_and_seeds(leads, seeds).interval().sign != 0
    assert at_most_5_percent(alarms, 300)


@pytest.mark.parametrize("methods", ["ab", "abcd"])
def test_equal_methods_yield_a_winner_at_most_5_percent_of_the_time(methods):
    rng = np.random.default_rng(0)
    found = (standings(rng, dict.fromkeys(methods, 0)) for _ in range(150))
    assert at_most_5_percent(sum(not each.rivals(each.methods) for each in found), 150)


def test_an_interval_over_seeds_alone_would_find_winners_among_equals():
    """The simulation has teeth: tasks that suit one method pass for a lead."""
    rng = np.random.default_rng(0)
    tables = (simulated(rng, {"a": 0, "b": 0}, 5, rounds=5, folds=1, luck=0.1) for _ in range(40))
    assert sum(not standings_of(rows, False, False).rivals(["a", "b"]) for rows in tables) > 20


def test_a_planted_lead_is_found_four_times_in_five():
    rng = np.random.default_rng(0)
    found = [standings(rng, {"a": 0, "b": -2, "c": 0.5}, tasks=40) for _ in range(40)]
    assert sum(words(each).startswith("Use b, which is surely ahead") for each in found) >= 32


def test_without_luck_in_the_runs_the_interval_is_the_paired_t_interval_over_tasks():
    leads = np.array([[1.0, 4, 2, 3, 9, -4, 0, 5, 3, 2]])  # Each fold's mean is 2.5.
    found = over_tasks_and_seeds(leads, np.repeat(np.arange(5), 2)[None]).interval()
    assert found[1:] == pytest.approx(stats.ttest_1samp(leads[0], 0).confidence_interval())


def test_the_verdict_is_three_sentences_with_the_gap_the_tasks_and_the_worst_task():
    rows = simulated(np.random.default_rng(0), {"a": 0, "b": -8})
    by_task = rows.eval("score = (a + b) / 2").pivot(index="task", columns="method", values="score")
    use, how_much, worst = words(standings_of(rows, False, True)).split(". ")
    assert use == "Use b, which is surely ahead of a"
    assert how_much.startswith(f"On 20 test tasks, the error of b is {by_task['b'].mean():.3g}")
    assert f"a lead of {(by_task['a'] - by_task['b']).mean():.3g} (95% interval" in how_much
    assert f"better on {(by_task['b'] < by_task['a']).sum()} of the tasks" in how_much
    assert worst.startswith(f"Its worst task, {by_task['b'].idxmax()}, scores")


def test_a_lead_that_rests_on_two_tasks_is_no_win_and_says_what_would_settle_it():
    rows = simulated(np.random.default_rng(0), {"a": 0, "b": 0}, tasks=11)
    rows.loc[(rows["method"] == "a") & (rows["task"] < 2), ["a", "b"]] += 500
    said = words(standings_of(rows, False, True))
    assert "Use b for now, though we cannot tell yet whether it beats a: it leads a by 9" in said
    assert "of its gains come from 2 of them" in said
    assert 30 < int(said.partition("about ")[2].split()[0]) < 200


def test_either_will_do_only_if_the_whole_interval_is_small_beside_the_score():
    rows = simulated(np.random.default_rng(0), {"a": 0, "b": 0}, tasks=2, folds=2, luck=0)
    rows["a"] = rows["b"] = [100, 100, 200, 600]
    assert "about 14 tasks would settle" in words(
        standings_of(rows, False, True)
    )  # 2·(3.6·2/3)² + 2
    rows["a"] = rows["b"] = [100, 100, 100.1, 100.2]
    assert "either will do" in words(standings_of(rows, False, True))


@pytest.mark.parametrize(("luck", "least", "most"), [(0, 0, 6), (9, 30, 40)])
def test_more_seeds_are_asked_for_where_runs_have_luck(luck, least, most):
    rng = np.random.default_rng(0)
    said = [words(standings(rng, {"a": 0, "b": 0}, luck=luck)) for _ in range(40)]
    assert least <= sum("seeds" in each for each in said) <= most


def test_a_third_method_changes_nothing_about_the_first_two():
    rows = simulated(np.random.default_rng(0), {"a": 0, "b": -3, "c": -3.1, "d": -9})
    two, four = (standings_of(rows[rows["method"] <= last], False, True) for last in "bd")
    assert four.lead("b", "a") == two.lead("b", "a")
    finding = words(two).partition("a lead of ")[2].partition(")")[0]
    assert f"b is ahead of a by {finding})" in words(four)


def test_a_baseline_that_beats_the_whole_list_comes_first():
    found = standings(np.random.default_rng(0), {"a": 0, "b": -3, "mixed": -9})
    said = words(found, ["a", "b"], ["mixed"])
    assert said.startswith("The baseline mixed beats every method on your list")
    assert "it leads your best, b, by" in said
    assert "while the worst of mixed scores" in said
    assert "The baseline" not in words(
        standings(np.random.default_rng(0), {"a": 0, "b": -3, "mixed": 0}), ["a", "b"]
    )


def test_a_network_must_lead_the_mixed_model_by_more_than_luck_to_replace_it():
    rng, effects = np.random.default_rng(0), dict.fromkeys("abcd", 0.3) | {"mixed": 0}
    found = [standings(rng, effects, tasks=12) for _ in range(40)]
    advice = [Verdict(each, each.methods, ["mixed"], "error") for each in found]
    cautious = [v for v in advice if v.leader != v.standings.ranked(v.listed)[0]]
    assert sum(verdict.leader == "mixed" for verdict in advice) >= 28
    assert sum(each.ranked(each.methods)[0] == "mixed" for each in found) <= 20
    assert str(cautious[0]).startswith("Use mixed for now, as the safer choice, since we cannot")
    assert ": it trails " in str(cautious[0])
    assert words(standings(rng, {"a": -3, "mixed": 0}), baselines=["mixed"]).startswith("Use a")


def test_one_seed_on_a_fixed_split_cannot_tell():
    said = words(standings(np.random.default_rng(0), {"a": 0, "b": -8}, folds=1))
    assert "cannot tell yet" in said
    assert "more seeds" in said
    assert "nan" not in said


def test_a_planted_crossover_is_told():
    rng = np.random.default_rng(0)
    early, late = standings(rng, {"a": -8, "b": 0}), standings(rng, {"a": 0, "b": -8})
    [note] = lead_over_budget({50: early, 100: late}, ["a", "b"])
    assert "at 50 samples a was ahead of b" in note
    assert lead_over_budget({50: late, 100: late}, ["a", "b"]) == []


def test_the_worst_task_is_scored_without_the_bias_of_picking_it():
    rng, seed = np.random.default_rng(0), np.repeat(range(200), 50)
    rows = pd.DataFrame(rng.normal(size=(200 * 50, 2)), columns=["a", "b"])  # All truly score 0.
    rows = rows.assign(method="m", seed=seed, round=seed, task=[*range(50)] * 200, frequency=0.02)
    assert standings_of(rows, True, False).worst("m").interval().sign == 0
    assert rows.groupby("seed")["a"].min().mean() < -2


def test_the_notes_name_a_task_that_adapting_harms():
    tasks = pd.DataFrame({"method": "maml", "task": ["a", "b"], "before": [4, 1]})
    assert harm(tasks.assign(score=[1, 1.5])) == []
    assert "maml's error on the task b 20 times" in harm(tasks.assign(score=[1, 20]))[0]


@pytest.mark.parametrize("count", [2, 4, 5, 13])
def test_folds_test_every_task_once_and_never_train_or_tune_on_it(count):
    found = folds(tasks := list(range(count)), 5, seed=count)
    assert sorted(task for splits in found for task in splits["test"]) == tasks
    for train, validation, test in (splits.values() for splits in found):
        assert not {*train, *validation} & set(test)
        assert {*train, *validation, *test} == set(tasks)
        assert not set(train) & set(validation) if count >= 5 else train == validation

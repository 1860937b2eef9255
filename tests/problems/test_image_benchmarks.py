from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import nbsrc
from nbsrc.data import omniglot
from nbsrc.experiments.plan import expand, read
from nbsrc.learners.model import ConvNet
from nbsrc.methods.adam import rate
from nbsrc.runs.recipe import resolve

real = pytest.mark.skipif(not omniglot.is_present(), reason="NBSRC_DATA does not hold Omniglot")


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))


def problem(**settings):
    return resolve("omniglot", "maml", "paper", **settings).learner().problem


@pytest.mark.parametrize(("ways", "printed"), [(5, 2e-5), (10, 1.6e-5), (20, 1e-5)])
def test_the_paper_preset_holds_the_papers_settings(ways, printed):
    s = resolve("omniglot", "tr-maml", "paper", ways=ways).settings
    assert (s.iterations, s.M, s.queries, s.test_queries) == (60_000, 8, 10, 10)
    assert (s.alpha, s.inner_steps, s.second_order, s.clamp) == (0.1, 1, True, 0)
    assert (s.sampling, s.weight_rule, s.episodes * 20) == ("uniform", "algorithm", 5000)
    assert s.eta_p * 25 / 8 == pytest.approx(printed)


def test_the_meta_rate_follows_torchs_cosine_over_twelve_epochs():
    s = resolve("omniglot", "maml", "paper").settings
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 12, eta_min=1e-6)
    for epoch in range(12):
        rates = [rate(5000 * epoch + step, s) for step in (1, 5000)]
        assert rates == pytest.approx(2 * schedule.get_last_lr())
        optimizer.step()
        schedule.step()


def test_the_network_computes_the_papers_four_blocks():
    torch.manual_seed(0)
    network, x = ConvNet(28, 1, 5, transductive=True), torch.rand(6, 1, 28, 28)
    *blocks, head, bias = network.parameters()
    h = x
    for i in range(0, 16, 4):
        h = F.batch_norm(F.conv2d(h, *blocks[i : i + 2], padding=1), None, None, training=True)
        h = F.max_pool2d(F.leaky_relu(h, 0.01), 2)
    torch.testing.assert_close(network(x), h.flatten(1) @ head.T + bias, atol=1e-4, rtol=0)
    assert blocks[4].abs().max().item() == pytest.approx((6 / (2 * 64 * 9)) ** 0.5, rel=1e-3)


@pytest.mark.parametrize(
    ("name", "shapes"),
    [("images", [(5, 1), (10, 1), (10, 5), (20, 1), (20, 5)]), ("mini_imagenet", [(5, 1), (5, 5)])],
)
def test_the_sweep_files_hold_three_learners_and_three_seeds_of_every_shape(name, shapes):
    plan = expand(read(Path(__file__).parents[2] / "sweeps" / "paper" / f"{name}.yaml"))
    runs = [
        (r.settings.ways, r.settings.N, r.method.name, r.settings.sampling, r.seed) for r in plan
    ]
    learners = [("maml", "natural"), ("maml", "uniform"), ("tr-maml", "uniform")]
    assert sorted(runs) == [(*a, *b, seed) for a in shapes for b in learners for seed in (1, 2, 3)]


@real
def test_the_alphabets_split_as_in_the_authors_code():
    splits = problem().splits
    sizes = {split: (len(tasks), sum(map(len, tasks.values()))) for split, tasks in splits.items()}
    assert sizes == {"train": (25, 883), "validation": (5, 81), "test": (20, 659)}
    assert {"Tagalog", "Alphabet_of_the_Magi"} < set(splits["validation"])
    assert problem(ways=20).tasks("validation") == ["Alphabet_of_the_Magi"]
    with pytest.raises(nbsrc.BadInput, match="has 20"):
        problem(ways=21)


@real
@pytest.mark.parametrize(("ways", "share"), [(5, 0.201), (10, 0.421), (20, 0.759)])
def test_maml_mostly_meets_tifinagh(ways, share):
    assert problem(ways=ways).frequencies()[-1] == pytest.approx(share, abs=5e-4)


@real
def test_support_and_query_never_share_an_image_even_when_they_need_them_all():
    alphabets = problem(ways=20, N=10)
    rows, _ = alphabets.draw(np.random.default_rng(0), "train", np.arange(25), 20)
    assert all(len(np.unique(episode)) == 400 for episode in rows)
    assert (rows // 20 == rows[..., :1] // 20).all()  # A character has 20 drawings in a row.


@real
def test_only_training_rotates_and_a_class_turns_as_one():
    alphabets, tasks = problem(), np.arange(8)
    plain = alphabets.episodes(np.random.default_rng(0), "train", tasks, 1, 2)
    turned = alphabets.training_episodes(np.random.default_rng(0), tasks, 1, 2, adapts=True)
    before, after = (
        torch.cat([half.x.reshape(40, -1, 28, 28) for half in halves], 1)
        for halves in (plain, turned)
    )
    angles = [
        [k for k in range(4) if a.rot90(k, (1, 2)).equal(b)]
        for a, b in zip(before, after, strict=True)
    ]
    assert set(map(tuple, angles)) == {(0,), (1,), (2,), (3,)}
    assert before.unique().tolist() == [0, 1]
    assert before.mean() > 0.5  # Paper is 1.


@real
def test_the_papers_queries_see_each_other_but_a_users_never_do(tmp_path):
    run = nbsrc.train("omniglot", "maml", preset="smoke", out=tmp_path)
    learner = run.learner
    support, query = learner.problem.episodes(np.random.default_rng(0), "test", [0], 1, 2)
    own = run.adapt((support.x[0], list("abcde")))

    def sees_others(network, params):
        params = {name: value[None] for name, value in params.items()}
        few, more = (network(params, {}, query.x[:, :n], support.x)[0, 0] for n in (3, 10))
        return not torch.allclose(few, more, atol=1e-4)

    assert sees_others(learner.network, run.parameters)
    assert not sees_others(own.network, own.parameters)

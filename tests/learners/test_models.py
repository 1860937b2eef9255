"""A user's `model=` learns as it would in plain PyTorch, or is refused by the layer's name."""

import copy
import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.utils import checkpoint as checkpointing
from torch.utils.checkpoint import checkpoint

import nbsrc
from nbsrc.determinism import generator
from nbsrc.learners.model import FunctionalModel
from nbsrc.runs.recipe import resolve
from nbsrc.tensors import per_task

pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm. is deprecated")


class Planes(nbsrc.SupervisedProblem):
    name, input_size = "planes", 4

    def tasks(self, split):
        return [0.5, 1.0, 2.0]

    def episodes(self, rng, split, tasks, N, queries):
        slopes = torch.tensor(self.tasks(split), dtype=torch.float64)[tasks, None, None]
        halves = torch.tensor(rng.normal(size=(len(tasks), N + queries, 4))).split([N, queries], 1)
        return tuple(nbsrc.Examples(x, slopes * x[..., :1] - x[..., 1:2]) for x in halves)


class Net(nn.Module):
    """`forward(self, x)` over the layers given."""

    def __init__(self, forward, **layers):
        super().__init__()
        self.function = forward
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, x):
        return self.function(self, x)


def around(*middle):
    return nn.Sequential(nn.Linear(4, 8), *middle, nn.Tanh(), nn.Linear(8, 1))


def tokens(layer):
    """Each feature is one token."""
    embed = nn.Unflatten(1, (4, 1)), nn.Linear(1, 4)
    return nn.Sequential(*embed, layer, nn.Flatten(), nn.Linear(16, 1))


def tied():
    model = around(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8))
    model[3].weight = model[1].weight
    return model


def recomputed(reentrant):
    inner = nn.Sequential(nn.Linear(8, 8), nn.Tanh())
    return around(Net(lambda m, x: checkpoint(m.inner, x, use_reentrant=reentrant), inner=inner))


def embedded(**options):
    table = nn.Embedding(3, 8, **options)
    return around(Net(lambda m, x: x + m.table((x[:, 0] > 0).long()), table=table))


def pretrained():
    layer = nn.BatchNorm1d(8)
    layer(torch.randn(50, 8) * 3 + 1)
    return layer


class NormThenAbs(nn.BatchNorm1d):
    def forward(self, x):
        return super().forward(x).abs()


class SparseIdentity(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("matrix", torch.eye(8).to_sparse())

    def forward(self, x):
        return (self.matrix @ x.T).T


def encoder(**options):
    return nn.TransformerEncoderLayer(4, 2, 8, dropout=0.0, **options)


ORDINARY = {
    "batch norm": lambda: around(nn.BatchNorm1d(8)),
    "batch norm's subclass": lambda: around(NormThenAbs(8)),
    "batch norm in eval mode": lambda: around(pretrained().eval()),
    "instance norm": lambda: tokens(nn.InstanceNorm1d(4, affine=True, track_running_stats=True)),
    "layer norm": lambda: around(nn.LayerNorm(8)),
    "transformer": lambda: tokens(nn.TransformerEncoder(encoder(batch_first=True), 2)),
    "recurrent": lambda: tokens(Net(lambda m, x: m.a(x)[0], a=nn.LSTM(4, 4, batch_first=True))),
    "input changed in place": lambda: Net(lambda m, x: m.a(x.sub_(0.5)), a=around()),
    "checkpoint": lambda: recomputed(False),
    "reentrant checkpoint": lambda: recomputed(True),
    "spectral norm": lambda: around(parametrizations.spectral_norm(nn.Linear(8, 8))),
    "older spectral norm": lambda: around(nn.utils.spectral_norm(nn.Linear(8, 8))),
    "weight norm": lambda: around(parametrizations.weight_norm(nn.Linear(8, 8))),
    "older weight norm": lambda: around(nn.utils.weight_norm(nn.Linear(8, 8))),
    "pruned": lambda: around(prune.l1_unstructured(nn.Linear(8, 8), "weight", 0.5)),
    "tied weights": tied,
    "one layer twice": lambda: around(layer := nn.Linear(8, 8), nn.Tanh(), layer),
    "embedding": embedded,
    "hard sigmoid": lambda: around(nn.Hardsigmoid(inplace=True)),
    "squeeze": lambda: around(Net(lambda m, x: x[..., None].squeeze())),
}
POOLED = ["batch norm", "batch norm's subclass"]  # These pool their statistics: see below.


def built(make):
    torch.manual_seed(0)
    return make().double()


@pytest.fixture
def train(tmp_path):
    def run(model, method="maml", **settings):
        settings = {"preset": "smoke", "iterations": 3, "M": 2, "out": tmp_path} | settings
        return nbsrc.train(Planes(), method, model=model, workers=1, progress=False, **settings)

    return run


@pytest.mark.parametrize("kind", [kind for kind in ORDINARY if kind not in POOLED])
def test_joint_training_is_a_plain_pytorch_loop(train, kind):
    run, model = train(built(ORDINARY[kind]), "joint", M=1, lr=0.03), built(ORDINARY[kind])
    optimizer, losses = torch.optim.Adam(model.parameters(), 0.03), []
    for iteration in (1, 2, 3):
        rng = generator(0, "step", iteration)
        halves = Planes().episodes(rng, "train", rng.choice(3, 1, p=[1 / 3] * 3), 10, 20)
        x, y = (torch.cat(parts, 1)[0] for parts in zip(*halves, strict=True))
        optimizer.zero_grad()
        (loss := (model(x) - y).square().mean()).backward()
        optimizer.step()
        losses.append(loss.item())
    np.testing.assert_allclose(run.history["loss"], losses, rtol=1e-6)
    expected = dict([*model.named_parameters(), *model.named_buffers()])
    torch.testing.assert_close(run.parameters, expected, atol=1e-6, rtol=1e-6)


@pytest.mark.parametrize("kind", [kind for kind in ORDINARY if "spectral" not in kind])
def test_mamls_gradient_matches_finite_differences(kind):
    """Spectral norm is left out, as torch itself holds its vectors constant."""
    learner = resolve(Planes(), "maml", model=built(ORDINARY[kind]), M=2, alpha=0.1).learner()
    with learner.working(1, "cpu"):
        params, batch, _ = learner._sample(1)
        batch.weights = torch.ones(2)
        slopes, way = batch.gradient(params), {k: torch.randn_like(v) for k, v in params.items()}
        ends = [{k: v + h * way[k] for k, v in params.items()} for h in (1e-7, -1e-7)]
        high, low = (batch._differentiate(end, None)[0].sum() for end in ends)
    along = sum((slopes[k] * way[k]).sum().item() for k in way)
    assert along == pytest.approx((high - low).item() / 2e-7, 1e-4)


@pytest.mark.parametrize(
    "kind", [k for k in ORDINARY if k.endswith(("h norm", "l norm", "former", "place", "squeeze"))]
)
def test_a_trained_model_adapts_and_predicts_each_query_alone_and_nothing_changes(train, kind):
    run = train(built(ORDINARY[kind]), alpha=0.003)
    before = copy.deepcopy(run.parameters)
    scores = run.evaluate(progress=False).groupby("updates")["score"].mean()
    assert scores[1] < scores[0]
    x = np.random.default_rng(0).normal(size=(9, 4))
    model = run.adapt((x[:5], x[:5, 0]))
    np.testing.assert_allclose(model.predict(x[5:6]), model.predict(x[5:])[:1])
    torch.testing.assert_close(run.parameters, before, atol=0, rtol=0)


SAME_AS = {
    "untrained": (lambda: around(nn.BatchNorm1d(8)).eval(), lambda: around(nn.BatchNorm1d(8))),
    "subclass": (
        lambda: around(NormThenAbs(8)),
        lambda: around(nn.BatchNorm1d(8), Net(lambda m, x: x.abs())),
    ),
    "frozen": (
        lambda: around(pretrained().requires_grad_(False)),
        lambda: around(pretrained().requires_grad_(False).eval()),
    ),
    "dropout in eval mode": (lambda: around(nn.Dropout().eval()), around),
    "sparse": (lambda: embedded(sparse=True), embedded),
    "max_norm": (lambda: embedded(max_norm=100.0), embedded),
    "sparse buffer": (lambda: around(SparseIdentity()), around),
    "DataParallel": (lambda: nn.DataParallel(around()), around),
    "compiled": (lambda: torch.compile(around(), backend="aot_eager"), around),
}


@pytest.mark.filterwarnings("ignore:Your code cannot be told")
@pytest.mark.parametrize("kind", SAME_AS)
def test_two_ways_to_write_one_model_give_one_run(train, kind):
    run, twin = (train(built(make)) for make in SAME_AS[kind])
    np.testing.assert_allclose(run.history["loss"], twin.history["loss"])
    np.testing.assert_allclose(*(r.evaluate(progress=False)["score"] for r in (run, twin)))


def test_a_run_is_not_loaded_with_a_batch_norm_that_would_act_otherwise(train):
    run = train(built(lambda: around(pretrained()).eval()))
    other = built(lambda: around(nn.BatchNorm1d(8)))
    with pytest.raises(nbsrc.BadInput, match="fixed statistics"):
        nbsrc.load(run.path, problem=Planes(), model=other).evaluate()


def test_torchs_shortcuts_are_back_after_a_run(train):
    before = checkpointing.CheckpointFunction
    train(built(ORDINARY["checkpoint"]))
    assert checkpointing.CheckpointFunction is before
    assert torch.backends.mha.get_fastpath_enabled()
    assert torch.backends.cuda.flash_sdp_enabled()


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, slope):
        return 3 * ctx.saved_tensors[0] ** 2 * slope


def bag_of_words():
    return around(Net(lambda m, x: x + m.bag((x > 0).long()), bag=nn.EmbeddingBag(2, 8)))


def through_a_lambda():
    layer = nn.Linear(8, 8)
    return around(Net(lambda m, x: layer(x), layer=layer))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: around(Net(lambda m, x: torch.cdist(x, torch.eye(8).to(x)))), "'1'.* no second"),
        (bag_of_words, r"'1.bag' \(EmbeddingBag\) has no second derivative"),
        (lambda: around(Net(lambda m, x: Cube.apply(x))), r"'1' \(Net\) has no second derivative"),
        (lambda: around(Net(lambda m, x: (x - x).sqrt())), r"'1' \(Net\) has no gradient"),
        (lambda: around(Net(lambda m, x: x.exp().add_(1))), r"'1' \(Net\) has no gradient"),
        (lambda: around(nn.Linear(7, 8)), r"'1' \(Linear\) failed"),
        (lambda: around(Net(lambda m, x: x if m.training else x.no)), r"'1' \(Net\) failed"),
        (lambda: around(Net(lambda m, x: m.a[0](x), a=[nn.Linear(8, 8).double()])), "ModuleList"),
        (through_a_lambda, r"'1' \(Net\) uses a parameter that would never learn"),
        (lambda: Net(lambda m, x: m.a(x).detach(), a=around()), "reaches model's a.0.weight"),
        (lambda: tokens(encoder()), r"'2.self_attn' \(MultiheadAttention\).* depends on the other"),
        (lambda: around(nn.Softmax(0), nn.Linear(8, 8)), r"'1' \(Softmax\).* depends on the other"),
        (lambda: around(torch.jit.trace(nn.Tanh(), torch.ones(1))), "'1' .* scripted or traced"),
        (lambda: around(nn.Linear(8, 8, dtype=torch.cfloat)), "1.weight is complex"),
    ],
)
def test_what_cannot_work_is_refused_before_training_by_its_name(train, tmp_path, make, words):
    with warnings.catch_warnings(action="ignore"):
        model = built(make)
    if "Softmax" in words:
        nn.init.zeros_(model[-1].weight)  # A head of zeros must not hide the fault.
    with pytest.raises(nbsrc.BadInput, match=words):
        train(model)
    assert not list(tmp_path.iterdir())


def test_first_order_maml_needs_no_second_derivative(train):
    assert train(bag_of_words(), second_order=False).status == "finished"


def test_batch_norm_pools_the_support_with_a_hundred_values_of_its_running_statistics():
    layer, support, query = pretrained(), torch.randn(10, 8), torch.randn(3, 8)
    stand_ins = layer.running_mean + torch.tensor([[-1], [1]] * 50) * layer.running_var.sqrt()
    variance, mean = torch.var_mean(torch.cat([support, stand_ins]), 0, correction=0)
    network = FunctionalModel(layer)
    found = network(per_task(network.tensors(), 1), {}, query[None], support[None])
    torch.testing.assert_close(found[0], (query - mean) / (variance + layer.eps).sqrt())


def test_running_statistics_keep_nothing_of_their_start(train):
    small = Net(lambda m, x: x / 100 + 5)
    run = train(nn.Sequential(small, nn.BatchNorm1d(4), around()), N=1)
    np.testing.assert_allclose(run.parameters["1.running_mean"], 5, atol=0.01)
    np.testing.assert_allclose(run.parameters["1.running_var"], 1e-4, rtol=0.5)


def test_without_running_statistics_a_constant_support_blows_up_no_query(train):
    layer = nn.BatchNorm1d(1, track_running_stats=False)
    network, query = FunctionalModel(layer), torch.tensor([[[-1.0], [1.0]]])
    found = network(per_task(network.tensors(), 1), {}, query, torch.zeros(1, 9, 1))
    assert found.flatten().tolist() == pytest.approx([-3, 3])  # √9, where 1/√ε would be 316.
    with pytest.raises(nbsrc.BadInput, match=r"'1' \(BatchNorm1d\).* at least 2 examples"):
        train(around(nn.BatchNorm1d(8, track_running_stats=False)), N=1)


def test_a_parameter_that_is_never_used_is_named_and_the_rest_learn(train):
    model = Net(lambda m, x: m.used(x), used=around(), spare=nn.Linear(1, 1))
    with pytest.warns(UserWarning, match="spare.weight, spare.bias, so these will not learn"):
        run = train(model)
    assert not run.parameters["used.0.weight"].equal(model.used[0].weight)


@pytest.mark.parametrize("when", ["trial", "training"])
def test_running_out_of_memory_is_neither_swallowed_nor_blamed_on_the_model(train, when):
    def greedy(m, x):
        if torch._C._functorch.is_batchedtensor(x) and (when == "trial" or len(x) == 21):
            raise torch.OutOfMemoryError
        return x

    with pytest.raises(torch.OutOfMemoryError):
        train(around(Net(greedy)), queries=21)


def test_a_model_that_cannot_be_pickled_is_swept_in_this_process(tmp_path):
    grid = {"problem": Planes(), "method": "maml", "preset": "smoke", "iterations": 1}
    grid |= {"seed": [0, 1], "model": ORDINARY["weight norm"](), "evaluate": {"at": "last"}}
    with pytest.warns(UserWarning, match="cannot be pickled"):
        table = nbsrc.sweep(grid, out=tmp_path, workers=2)
    assert set(table["status"]) == {"finished"}

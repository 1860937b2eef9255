import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import psutil
import pytest
import torch
from PIL import Image
from torch import nn
from torch.func import functional_call
from torch.nn.functional import cross_entropy

import nbsrc
from nbsrc import BadInput, ImageFolder
from nbsrc.determinism import generator
from nbsrc.learners.model import FunctionalModel
from nbsrc.runs.recipe import resolve

METHODS = ["joint", "maml", "tr-joint", "tr-maml"]


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Ten tasks of three classes. A class is a pattern of 4 × 4 colours, under noise."""
    root, rng = tmp_path_factory.mktemp("photos d'été"), np.random.default_rng(0)
    for task, label in np.ndindex(10, 3):
        (folder := root / f"task{task}" / f"class{label}").mkdir(parents=True)
        pattern = rng.normal(128, 40, (4, 4, 3))
        for index in range(4 + task % 2):
            pixels = rng.normal(pattern, 25).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(folder / f"{index}.png")
    return root


@pytest.fixture
def copy(root, tmp_path):
    return shutil.copytree(root, tmp_path / "copy")


@pytest.fixture
def train(root, tmp_path):
    def run(method="maml", path=root, **settings):
        settings = {"preset": "smoke", "out": tmp_path, "progress": False, "queries": 2} | settings
        return nbsrc.train(ImageFolder(path, size=16), method, **settings)

    return run


def small(*middle, outputs=3):
    torch.manual_seed(0)
    body = nn.Conv2d(3, 8, 4, stride=4), *middle, nn.Tanh(), nn.Flatten()
    return nn.Sequential(*body, nn.Linear(128, outputs))


def batch_norm():
    return small(nn.BatchNorm2d(8, track_running_stats=False))


def test_tasks_split_by_seed_and_come_up_by_their_size(root):
    folder = ImageFolder(root)
    names = [folder.tasks(split) for split in ("train", "validation", "test")]
    assert list(map(len, names)) == [6, 2, 2]
    assert len(set().union(*names)) == 10
    assert ImageFolder(root).splits == folder.splits != ImageFolder(root, seed=1).splits
    given = ImageFolder(root, train=["task0", "task1"], test=["task2"])
    np.testing.assert_allclose(given.frequencies(), [12 / 27, 15 / 27])
    with pytest.raises(BadInput, match="task1/class0"):
        ImageFolder(root, train=["task0", "task1"], test=["task1"])
    with pytest.raises(BadInput, match="task99"):
        ImageFolder(root, test=["task99"])


def test_split_folders_are_followed_and_may_not_share_a_class(root, tmp_path):
    for place in ("Train/task0", "Train/task1", "test/task2"):
        shutil.copytree(root / place[-5:], tmp_path / place)
    folder = ImageFolder(tmp_path)
    assert folder.tasks("train") == folder.tasks("validation") == ["task0", "task1"]
    assert folder.tasks("test") == ["task2"]
    shutil.copytree(root / "task0" / "class1", tmp_path / "test" / "task0" / "class1")
    with pytest.raises(BadInput, match="task0/class1"):
        ImageFolder(tmp_path)


def test_clutter_is_skipped_and_other_files_are_named(copy):
    (copy / "task9").rename(copy / "tâche 字".replace("â", "a\N{COMBINING CIRCUMFLEX ACCENT}"))
    (copy / "task0/class0/0.png").rename(copy / "task0/class0/ünï.PNG")
    (copy / "task0/.ipynb_checkpoints").mkdir()
    for name in (".DS_Store", "task0/class0/._1.png", "task1/Thumbs.db", "task0/class1/a.HEIC"):
        (copy / name).write_bytes(b"\0")
    with pytest.warns(UserWarning, match=r"files: task0/class1/a\.HEIC\.$"):
        folder = ImageFolder(copy, test=["tâche 字"])
    assert len(folder.files) == 135


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda at: (at / "class1/2.png").write_bytes(b"<html>"), r"task3/class1/2\.png"),
        (lambda at: (f := at / "class1/2.png").write_bytes(f.read_bytes()[:60]), r"class1/2\.png"),
        (lambda at: shutil.rmtree(at / "class1"), "task3 has 2"),
        (lambda at: (at / "new").mkdir(), "task3/new has 0"),
        (lambda at: (at / "class1/2.png").rename(at / "2.png"), "do not fit: task3"),
        (lambda at: shutil.rmtree(at.parent), "cannot be read as a folder"),
    ],
)
def test_a_fault_in_the_tree_is_named_before_training(train, copy, tmp_path, damage, words):
    damage(copy / "task3")
    with pytest.raises(BadInput, match=words):
        train(path=copy)
    assert not list(tmp_path.glob("ImageFolder*"))


def test_a_run_is_known_by_its_pixels_and_not_by_their_place(train, copy):
    run = train(iterations=1)
    assert train(path=copy, iterations=1).path == run.path
    Image.new("L", (5, 5)).save(copy / "task3/class1/2.png")
    with pytest.raises(BadInput, match="differs"):
        nbsrc.load(run.path, problem=ImageFolder(copy, size=16)).evaluate()


def test_an_episodes_labels_follow_its_classes_and_no_image_is_in_both_halves(root):
    problem = resolve(ImageFolder(root, size=16), "maml", N=2).learner().problem
    everything = problem.scaled(np.array(problem.images.pixels)).flatten(1)
    support, query = problem.episodes(np.random.default_rng(0), "train", np.arange(6), 2, 2)
    orders = set()
    for k, task in enumerate(problem.tasks("train")):
        x, y = torch.cat([support.x[k], query.x[k]]), torch.cat([support.y[k], query.y[k]])
        files = [problem.files[row] for row in torch.cdist(x.flatten(1), everything).argmin(1)]
        assert len(set(files)) == 12
        pairs = sorted({(int(label), f.parent) for label, f in zip(y, files, strict=True)})
        assert [(label, f.parent.name) for label, f in pairs] == [(0, task), (1, task), (2, task)]
        orders.add(tuple(folder.name for _, folder in pairs))
    assert len(orders) > 1


@pytest.mark.parametrize("rule", ["algorithm", "authors"])
def test_a_step_is_algorithm_1_written_out_whether_looped_or_batched(root, rule):
    model, p = small().double(), torch.tensor([0.1, 0.1, 0.1, 0.2, 0.2, 0.3], dtype=torch.float64)
    settings = {"M": 4, "eta_p": 0.01, "weight_rule": rule, "alpha": 0.1}
    recipe = resolve(ImageFolder(root, size=16), "tr-maml", model=model, **settings)
    rng = generator(0, "step", 1)
    tasks = rng.choice(6, 4, p=np.full(6, 1 / 6))
    support, query = recipe.learner().problem.episodes(rng, "train", tasks, 1, 3)
    w, moved = dict(model.named_parameters()), p.clone()
    for k, i in enumerate(tasks):
        inner = cross_entropy(model(support.x[k].double()), support.y[k])
        slopes = torch.autograd.grad(inner, list(w.values()), create_graph=True)
        u = {name: w[name] - 0.1 * slope for name, slope in zip(w, slopes, strict=True)}
        loss = cross_entropy(functional_call(model, u, query.x[k].double()), query.y[k])
        (6 / 4 * p[i] * loss).backward()
        moved[i] += 0.01 * 6 / 4 * loss.item() * (6 * p[i] if rule == "authors" else 1)
    for one_by_one in (True, False):  # The second is how a GPU takes a batch.
        learner = recipe.learner()
        learner.state["task_weights"] = p
        with learner.working(2, "cpu"):
            learner.one_by_one = one_by_one
            learner.step(1)
        torch.testing.assert_close(learner.state["task_weights"], moved - (moved.sum() - 1) / 6)
        for name, first_moment in learner.state["adam"]["first"].items():
            torch.testing.assert_close(first_moment, 0.1 * w[name].grad)


@pytest.mark.parametrize("method", [*METHODS, "built in"])
def test_every_method_beats_its_untrained_self(train, method):
    own = {"method": method, "model": small(), "lr": 0.01} if method in METHODS else {}
    run = train(**own, iterations=60, episodes=20)
    start, end = (run.evaluate(checkpoint=at).query("updates == 1") for at in (0, 60))
    assert end["score"].mean() > start["score"].mean() + 0.1  # Two standard errors.


@pytest.mark.parametrize("adapt_norm", [None, True])
def test_the_built_in_network_learns_batch_norm_but_adapts_it_only_if_asked(
    train, root, adapt_norm
):
    run = train(adapt_norm=adapt_norm)
    adapted = run.adapt(root / "task0").parameters
    held = {name for name, value in run.parameters.items() if value.equal(adapted[name])}
    norms = {f"{layer}.{part}" for layer in (1, 5, 9, 13) for part in ("weight", "bias")}
    assert held & norms == (set() if adapt_norm else norms)
    assert not held & {"0.weight", "12.weight", "17.weight"}
    assert all((run.parameters[f"{layer}.weight"] != 1).any() for layer in (1, 5, 9, 13))


def test_joint_training_can_replace_a_normalised_head(train):
    model = small()
    nn.utils.parametrizations.weight_norm(model[-1])
    assert train("joint", model=model).evaluate()["score"].notna().all()


def test_joint_training_has_one_head_over_all_classes_and_tests_with_a_fresh_one(train):
    run = train("joint")
    assert run.parameters["17.weight"].shape == (18, 64)
    scores = run.evaluate("validation", episodes=2)
    assert scores.query("updates == 0")["score"].tolist() == pytest.approx([1 / 3, 1 / 3])
    tasks = np.repeat(np.arange(6), 2)
    support, _ = run.learner.problem.training_episodes(np.random.default_rng(0), tasks, 1, 1, False)
    assert support.y.sort().values.tolist() == [[3 * t, 3 * t + 1, 3 * t + 2] for t in tasks]


@pytest.mark.parametrize("model", [None, small(nn.Dropout())], ids=["built in", "dropout"])
def test_a_resumed_run_on_three_workers_equals_a_whole_one_on_one(train, tmp_path, model):
    def interrupt(done, total):
        if done == 2:
            raise KeyboardInterrupt

    settings = {"model": model, "name": "a", "iterations": 4, "M": 3, "anneal_every": 1}
    whole = train("tr-maml", workers=1, out=tmp_path / "whole", **settings)
    with pytest.raises(KeyboardInterrupt):
        train("tr-maml", workers=3, progress=interrupt, **settings)
    resumed = train("tr-maml", workers=3, **settings)
    torch.testing.assert_close(resumed.parameters, whole.parameters, atol=0, rtol=0)
    assert resumed.task_weights.equals(whole.task_weights)
    assert resumed.evaluate(workers=3).equals(whole.evaluate(workers=1))


@pytest.mark.parametrize(
    "model", [None, batch_norm(), small(nn.BatchNorm2d(8))], ids=["built in", "batch", "running"]
)
def test_a_query_never_sees_the_others_and_evaluation_changes_nothing(train, model):
    run = train(model=model, alpha=0.01)
    learner, before = run.learner, {k: v.clone() for k, v in run.parameters.items()}
    support, query = learner.problem.episodes(np.random.default_rng(0), "test", [0], 1, 3)
    outputs = []
    learner.problem.score = lambda out, y: outputs.append(out[0, 0]) or torch.zeros(1)
    for count in (1, 9):
        halves = support, type(query)(*(part[:, :count] for part in query))
        learner.problem.episodes = lambda *_, halves=halves: halves
        run.evaluate(tasks=1)
    torch.testing.assert_close(outputs[:2], outputs[2:], atol=1e-5, rtol=0)
    assert outputs[1].std() > 1e-3
    torch.testing.assert_close(run.parameters, before, atol=0, rtol=0)


def test_support_statistics_equal_torchs_running_ones_after_it_saw_the_support():
    torch.manual_seed(0)
    support, query = torch.randn(1, 4, 3, 5, 5) + 2, torch.randn(1, 2, 3, 5, 5)
    layer = nn.BatchNorm2d(3, track_running_stats=False)
    nn.init.normal_(layer.weight), nn.init.normal_(layer.bias)
    network = FunctionalModel(nn.Sequential(layer))
    params = {name: value[None] for name, value in network.tensors().items()}
    variance, mean = torch.var_mean(support[0], (0, 2, 3), correction=0)
    expected = nn.functional.batch_norm(query[0], mean, variance, layer.weight, layer.bias)
    torch.testing.assert_close(network(params, {}, query, support)[0], expected)


class Centre(nn.Module):
    def forward(self, x):
        return x - x.mean(0)


@pytest.mark.parametrize(
    ("method", "model", "words"),
    [
        ("maml", small(outputs=7), r"\[n, 3, 16, 16\] to outputs \[n, 3\].* gave \[9, 7\]"),
        ("joint", nn.Conv2d(1, 3, 16), r"inputs \[n, 3, 16, 16\].* it failed"),
        ("maml", small(Centre()), "depends on the others"),
        ("joint", nn.Sequential(nn.Conv2d(3, 3, 16), nn.Flatten()), "end in an nn.Linear"),
    ],
)
def test_a_model_that_cannot_serve_is_refused(train, method, model, words):
    with pytest.raises(BadInput, match=words):
        train(method, model=model)


@pytest.mark.parametrize("method", ["joint", "maml"])
def test_frozen_layers_move_neither_in_training_nor_in_adapting(train, root, method):
    model = small()
    model[0].requires_grad_(False)
    adapted = train(method, model=model).adapt(root / "task0")
    assert adapted.parameters["0.weight"].equal(model[0].weight)
    assert not adapted.parameters["3.weight"].equal(model[3].weight)


def test_a_fresh_process_adapts_and_answers_in_the_users_labels(train, root):
    run = train("joint")
    script = f"""
import nbsrc, pathlib
root = pathlib.Path({str(root)!r})
run = nbsrc.load({str(run.path)!r}, problem=nbsrc.ImageFolder(root, size=16))
cats, dogs = (sorted((root / "task0" / name).iterdir()) for name in ("class2", "class0"))
print(*run.adapt(dict(cat=cats[1:], dog=dogs[1:])).predict([dogs[0], cats[0]]))
print(run.evaluate().to_csv())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.strip() == f"dog cat\n{run.evaluate().to_csv()}".strip(), done.stderr


def test_adapt_takes_arrays_with_any_labels_and_names_what_it_cannot_use(train):
    run, images = train("joint"), np.random.default_rng(0).random((4, 20, 30))
    assert run.adapt((images[:3], np.array([9, -1, 4]))).predict(images[1::-1]).tolist() == [-1, 9]
    for examples, words in [
        ((images, [1, 2, 3, 4]), "2 to 3 classes"),
        ((images, ["a", "b"]), "4 images but 2 labels"),
        ((images, pd.Series(["a", "b", None, "a"])), "missing"),
        (images, "adapt takes a pair"),
    ]:
        with pytest.raises(BadInput, match=words):
            run.adapt(examples)


def test_memory_is_flat_from_iteration_20_to_200(train):
    torch.manual_seed(0)
    wide = nn.Conv2d(3, 64, 1), nn.Tanh(), nn.AvgPool2d(16), nn.Flatten(), nn.Linear(64, 3)
    used = {}

    def measure(done, total):
        used[done] = psutil.Process().memory_info().rss

    train(model=nn.Sequential(*wide), iterations=200, M=1, progress=measure)
    assert used[200] - used[20] < 30e6  # Keeping each graph would add over 100 MB.


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has CUDA")
def test_cuda_is_refused_where_there_is_none(train):
    with pytest.raises(BadInput, match="no CUDA device"):
        train(device="cuda")


def test_only_a_folder_with_no_fixed_split_can_be_split_anew(root):
    folder = ImageFolder(root)
    assert folder.unsplit_tasks() == [f"task{k}" for k in range(10)]
    assert not ImageFolder(root, test=["task0"]).unsplit_tasks()
    assert folder.resplit({s: folder.tasks(s) for s in folder.splits}).splits == folder.splits
    other = folder.resplit(
        {"train": ["task0", "task1"], "validation": ["task0"], "test": ["task2"]}
    )
    assert other.splits["test"] == ImageFolder(root, test=["task2"]).splits["test"]
    assert len(folder.tasks("train")) == 6

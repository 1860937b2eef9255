"""mini-ImageNet as Collins et al. use it (J.2), with details that only the authors' code gives."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nbsrc.data import mini_imagenet
from nbsrc.data.store import Decoded
from nbsrc.determinism import generator
from nbsrc.problems.images import Benchmark, Splits

# The paper scores a split on 5,000 episodes, which `episodes` shares among the test tasks.
PRESETS: dict[str, dict[str, Any]] = {
    "smoke": {"iterations": 2, "checkpoints": 2, "M": 2, "queries": 1, "episodes": 1}
    | {"anneal_every": 10_000, "clamp": 10.0},
    "quick": {"iterations": 10, "checkpoints": 3, "queries": 15, "inner_steps": 5, "episodes": 3},
    "study": {"iterations": 1000, "checkpoints": 7, "episodes": 50},
    "paper": {"iterations": Benchmark.PAPER_ITERATIONS, "episodes": 1250},
}


class MiniImageNet(Benchmark):
    """The seed deals the classes into 8 training and 4 test tasks. Validation uses the former."""

    name = "mini-imagenet"
    presets = PRESETS
    format = mini_imagenet.FORMAT

    def weight_rate(self, preset: Mapping[str, Any], given: Mapping[str, Any]) -> float:
        iterations = given.get("iterations", preset["iterations"])
        return self.converted_rate(1.6e-5, M=2, tasks=8, iterations=iterations)

    def load(self, ways: int, seed: int) -> tuple[Decoded, Splits]:
        images, classes = mini_imagenet.load()
        rng, splits = generator(seed, "start", 1), {}
        for split, sizes in (("train", (7, 7, 6, 8, 8, 9, 9, 10)), ("test", (9, 9, 10, 8))):
            pool = [key for key in classes if (key[0] == "train") == (split == "train")]
            hands = np.split(rng.permutation(len(pool)), np.cumsum(sizes)[:-1])
            splits[split] = {
                f"{split}-{number}": {pool[i][1]: classes[pool[i]] for i in hand}
                for number, hand in enumerate(hands, 1)
            }
        return images, splits | {"validation": splits["train"]}

    def scaled(self, pixels: np.ndarray) -> Tensor:
        mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
        return (super().scaled(pixels) - mean) / std

"""The paper's two image problems (J.2), with the details that only the authors' code gives."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nbsrc.data import mini_imagenet, omniglot
from nbsrc.data.store import Decoded, checksum
from nbsrc.meta.determinism import generator
from nbsrc.meta.methods import Method
from nbsrc.parameters import at_preset
from nbsrc.supervised.images import ImageProblem, Splits, image_defaults

PAPER_ITERATIONS = 60_000
# The paper scores a split on 5,000 episodes, which `episodes` shares among the test tasks.
OMNIGLOT = {
    "smoke": {"iterations": 2, "checkpoints": 2, "M": 2, "queries": 1, "episodes": 1},
    "quick": {"iterations": 60, "checkpoints": 7, "M": 8, "queries": 10, "episodes": 5},
    "study": {"iterations": 1200, "checkpoints": 7, "episodes": 50},
    "paper": {"iterations": PAPER_ITERATIONS, "episodes": 250},
}
MINI_IMAGENET = {
    "smoke": OMNIGLOT["smoke"] | {"inner_steps": 1},
    "quick": {"iterations": 10, "checkpoints": 3, "queries": 15, "inner_steps": 5, "episodes": 3},
    "study": {"iterations": 1000, "checkpoints": 7, "episodes": 50},
    "paper": {"iterations": PAPER_ITERATIONS, "episodes": 1250},
}


def _eta_p(printed: float, M: int, tasks: int, iterations: float) -> float:
    """A printed rate in Algorithm 1's units: the authors' step lacks the factor n/M.

    A shorter preset raises it as 1/√T, like Theorem 1, so that the weights can still travel.
    """
    return float(f"{printed * M / tasks * math.sqrt(PAPER_ITERATIONS / iterations):.3g}")


class Benchmark(ImageProblem):
    """A task comes up in proportion to the sets of `ways` classes that it offers."""

    def frequencies(self) -> np.ndarray:
        counts = [math.comb(len(task), self.outputs) for task in self.splits["train"].values()]
        return np.array(counts) / sum(counts)

    def digest(self) -> str:
        """Leaves out the tasks, which follow from the images, the settings and the seed."""
        return checksum(self.images.checksum)


class Omniglot(Benchmark):
    """A task is an alphabet: 25 for training, 5 for validation and 20 for testing."""

    name = "omniglot"
    format = omniglot.FORMAT
    rotates = True

    def defaults(self, method: Method, preset: str, given: dict[str, Any]) -> dict[str, Any]:
        settings, ways = at_preset(OMNIGLOT, preset), given.get("ways", 5)
        printed = 2e-5 if ways < 10 else 1.6e-5 if ways < 20 else 1e-5
        eta_p = _eta_p(printed, 8, 25, settings["iterations"])
        return image_defaults(method, eta_p, settings, given)

    def load(self, ways: int, seed: int) -> tuple[Decoded, Splits]:
        images, characters = omniglot.load()
        archives: Splits = {}
        for (archive, alphabet, character), rows in characters.items():
            archives.setdefault(archive, {}).setdefault(alphabet, {})[character] = rows
        background, test = archives.values()
        smallest = sorted(background, key=lambda alphabet: len(background[alphabet]))[:5]
        train = {name: task for name, task in background.items() if name not in smallest}
        # The paper never validates. Its five spare alphabets have only 14 to 20 characters.
        spare = {name: background[name] for name in smallest if len(background[name]) >= ways}
        return images, {"train": train, "validation": spare, "test": test}


class MiniImageNet(Benchmark):
    """The seed deals the classes into 8 training and 4 test tasks. Validation uses the former."""

    name = "mini-imagenet"
    format = mini_imagenet.FORMAT

    def defaults(self, method: Method, preset: str, given: dict[str, Any]) -> dict[str, Any]:
        settings = at_preset(MINI_IMAGENET, preset) | {"anneal_every": 10_000, "clamp": 10.0}
        eta_p = _eta_p(1.6e-5, 2, 8, settings["iterations"])
        return image_defaults(method, eta_p, settings, given)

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

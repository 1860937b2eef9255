"""Omniglot as Collins et al. use it (J.2), with the details that only the authors' code gives."""

from collections.abc import Mapping
from typing import Any

from nbsrc.data import omniglot
from nbsrc.data.store import Decoded
from nbsrc.problems.images import Benchmark, Splits

# The paper scores a split on 5,000 episodes, which `episodes` shares among the test tasks.
PRESETS = {
    "smoke": {"iterations": 2, "checkpoints": 2, "M": 2, "queries": 1, "episodes": 1},
    "quick": {"iterations": 60, "checkpoints": 7, "M": 8, "queries": 10, "episodes": 5},
    "study": {"iterations": 1200, "checkpoints": 7, "episodes": 50},
    "paper": {"iterations": Benchmark.PAPER_ITERATIONS, "episodes": 250},
}


class Omniglot(Benchmark):
    """A task is an alphabet: 25 for training, 5 for validation and 20 for testing."""

    name = "omniglot"
    presets = PRESETS
    format = omniglot.FORMAT
    rotates = True

    def weight_rate(self, preset: Mapping[str, Any], given: Mapping[str, Any]) -> float:
        ways = given.get("ways", 5)
        printed = 2e-5 if ways < 10 else 1.6e-5 if ways < 20 else 1e-5
        iterations = given.get("iterations", preset["iterations"])
        return self.converted_rate(printed, M=8, tasks=25, iterations=iterations)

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

"""Replays a meta-gradient's work on a GPU. The plain twin is to call the same function each time.

The paper's network is so small that Python takes longer to issue its thousand or so operations than
a GPU takes to do them. A *CUDA graph* records them once, and then launches them all in one call.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.utils._pytree import tree_map

Result = TypeVar("Result")

WARM_UP = 3  # Calls before the recording, in which CUDA's libraries set themselves up.


def record(work: Callable[[], Result]) -> tuple[Callable[[], None], Result]:
    """A function that repeats `work`'s operations, and the tensors that each repeat fills."""
    main, side = torch.cuda.current_stream(), torch.cuda.Stream()
    side.wait_stream(main)
    with torch.cuda.stream(side):
        for _ in range(WARM_UP):
            work()
    main.wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = work()
    return graph.replay, outputs


class CudaGraph:
    """Records a function at the first call, and replays it at every call.

    A replay runs no Python. So the function must depend on its arguments alone, which are tensors
    of fixed shapes, or dicts and tuples of them. It may not read a tensor's value on the CPU.
    """

    def __init__(self, device: str) -> None:
        self.device = device
        self._inputs: tuple[Any, ...] = ()

    def __call__(self, function: Callable[..., Result], *inputs: Any) -> Result:
        if not self._inputs:
            held = tree_map(lambda given: given.to(self.device, copy=True), inputs)
            self._replay, self._outputs = record(lambda: function(*held))
            self._inputs = held
        tree_map(torch.Tensor.copy_, self._inputs, inputs)
        self._replay()
        return tree_map(torch.clone, self._outputs)  # The next replay overwrites them.

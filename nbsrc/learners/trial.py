"""Tries on a user's model all that a run will do with it, and names the layer that cannot do it."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from nbsrc.determinism import generator, torch_seeded
from nbsrc.learners.model import FunctionalModel, describe
from nbsrc.parameters import BadInput
from nbsrc.tensors import Params, per_task, tracked

EXAMPLES = 16  # Of each half of an episode. More would show nothing new.


class Habits(NamedTuple):
    """What a model does in training, beyond giving outputs."""

    draws_random_numbers: bool = False  # As dropout does.
    updates_buffers: bool = False  # As spectral norm does.


class Trace:
    """A copy of a network that notes the tensors which pass between its layers."""

    def __init__(self, network: FunctionalModel) -> None:
        self.network = network.apart()
        self.inside = [describe("", network.module)]  # The layers that are running, innermost last.
        self.made: list[tuple[str, Tensor]] = []  # Each tensor, after the layer that made it.

        # Plain functions, since a copy of the module must still report to this very object.
        def enter(name: str, _: nn.Module, inputs: Any) -> None:
            self._note(inputs)
            self.inside.append(name)

        def leave(_: nn.Module, __: Any, outputs: Any) -> None:
            self._note(outputs)
            self.inside.pop()

        for name, layer in self.network.module.named_modules():
            layer.register_forward_pre_hook(partial(enter, describe(name, layer)), prepend=True)
            layer.register_forward_hook(leave)

    def _note(self, value: Any) -> None:
        if isinstance(value, Tensor):
            self.made.append((self.inside[-1], value.clone()))  # A later layer may change it.
        elif isinstance(value, tuple | list):
            for part in value:
                self._note(part)


@contextmanager
def _refused(message: Callable[[], str]) -> Iterator[None]:
    """Turn the model's error into a refusal. Running out of memory is no fault of the model's."""
    try:
        yield
    except Exception as error:
        if _is_out_of_memory(error):
            raise
        raise BadInput(f"{message()}: {error}") from error


def _is_out_of_memory(error: Exception) -> bool:
    on_cpu = "DefaultCPUAllocator" in str(error)  # It has no class of its own.
    return on_cpu or isinstance(error, torch.OutOfMemoryError | MemoryError)


def _fails(attempt: Callable[[], object]) -> bool:
    try:
        attempt()
    except Exception as error:
        if _is_out_of_memory(error):
            raise
        return True
    return False


def _differentiate(outputs: Tensor, params: Params, twice: bool) -> None:
    """Take the derivatives of a squared error, which must be finite wherever the outputs are."""
    if not outputs.requires_grad:
        return
    loss, leaves = (outputs - 1).abs().square().mean(), list(params.values())
    found = torch.autograd.grad(
        loss, leaves, retain_graph=True, create_graph=twice, allow_unused=True
    )
    slopes = [slope for slope in found if slope is not None]
    if curved := [slope.mean() for slope in slopes if slope.requires_grad]:
        # Unlike `grad`, `backward` also runs the node by which `once_differentiable` objects.
        torch.autograd.backward(curved, retain_graph=True)
        slopes += [leaf.grad for leaf in leaves if leaf.grad is not None]
        for leaf in leaves:
            leaf.grad = None
    if loss.isfinite() and not all(slope.isfinite().all() for slope in slopes):
        raise FloatingPointError("it is not finite at the starting weights.")


def _leaves(outputs: Tensor) -> list[Tensor]:
    """The tensors that the gradient of `outputs` reaches."""
    seen, left = set(), [outputs.grad_fn]
    while left:
        if (node := left.pop()) is not None and node not in seen:
            seen.add(node)
            left += [earlier for earlier, _ in node.next_functions]
    return [node.variable for node in seen if hasattr(node, "variable")]


def _differ(a: Tensor, b: Tensor) -> bool:
    """By more than rounding, which grows with the largest entry."""
    a, b = a.detach().double(), b.detach().double()
    return bool((a - b).abs().max() > 1e-4 * a.abs().max())


class Trial:
    """The checks, on the inputs of one episode. Each half is [1, example, ...]."""

    def __init__(self, network: FunctionalModel, support: Tensor, query: Tensor) -> None:
        self.network, self.support = network, support[:, :EXAMPLES]
        self.x = torch.cat([query[:, :EXAMPLES], self.support], dim=1)

    def _tensors(self) -> tuple[Params, Params]:
        fixed = self.network.tensors()
        return tracked({name: fixed.pop(name) for name in self.network.trained}), fixed

    def _traced(self, params: Params, fixed: Params, x: Tensor) -> tuple[Trace, Tensor]:
        trace = Trace(self.network)
        with _refused(lambda: f"On inputs {list(x.shape[1:])}, {trace.inside[-1]} failed"):
            return trace, trace.network(per_task(params, 1), fixed, x, self.support)

    @torch.enable_grad()
    def check(self, width: int, second_order: bool) -> None:
        """Refuse a model that cannot be trained, or evaluated, to give `width` outputs."""
        for training in (False, True):  # Adapting at test time takes a gradient too.
            self.network.set_training(training)
            self.check_shapes(width)
            self._check_gradient(twice=False)
        if second_order:
            self._check_gradient(twice=True)
        self._check_parameters_are_reached()
        self._check_examples_stay_apart()

    def check_shapes(self, width: int) -> None:
        """Refuse a model that does not give `width` outputs for each example."""
        sizes = ", ".join(map(str, self.x.shape[2:]))
        wanted = f"model must map inputs [n, {sizes}] to outputs [n, {width}]"
        for x in (self.x, self.support):
            try:
                _, outputs = self._traced(*self._tensors(), x)
            except BadInput as error:
                raise BadInput(f"{wanted}, but it failed. {error}") from error.__cause__
            if outputs.shape[1:] != (n := x.shape[1], width):
                raise BadInput(f"{wanted}, but for n = {n} it gave {list(outputs.shape[1:])}.")

    def _check_gradient(self, twice: bool) -> None:
        params, fixed = self._tensors()
        # MAML differentiates twice on the support, and torch may choose a kernel by its size.
        trace, outputs = self._traced(params, fixed, self.support if twice else self.x)

        def message() -> str:
            layer = self._first(trace, lambda v: _fails(lambda: _differentiate(v, params, twice)))
            if not twice:
                return f"{layer} has no gradient"
            return (
                f"{layer} has no second derivative, which MAML needs. Use another layer, or "
                "second_order=False. torch says"
            )

        with _refused(message):
            _differentiate(outputs, params, twice)

    def _first(self, trace: Trace, is_faulty: Callable[[Tensor], bool]) -> str:
        """The layer that made the first faulty tensor, which spoils all that follow from it."""
        return next((layer for layer, value in trace.made if is_faulty(value)), trace.inside[0])

    def _check_parameters_are_reached(self) -> None:
        params, fixed = self._tensors()
        trace, outputs = self._traced(params, fixed, self.x)

        def has_stray(value: Tensor) -> bool:  # Those that we hand to the model are plain tensors.
            return any(isinstance(leaf, nn.Parameter) for leaf in _leaves(value))

        if has_stray(outputs):
            raise BadInput(
                f"{self._first(trace, has_stray)} uses a parameter that would never learn, since "
                "it comes through a plain list or dict, a lambda or a global. Hold layers as "
                "attributes, or in an nn.ModuleList, nn.ModuleDict or nn.ParameterList."
            )
        reached = set(map(id, _leaves(outputs)))
        unused = [name for name, value in params.items() if id(value) not in reached]
        message = f"No gradient reaches model's {', '.join(unused[:8])}{', …' * (len(unused) > 8)}"
        if len(unused) == len(params):
            raise BadInput(f"{message}, so nothing could learn. Look for detach or no_grad.")
        if unused:
            warnings.warn(f"{message}, so these will not learn.", stacklevel=2)

    @torch.no_grad()
    def _check_examples_stay_apart(self) -> None:
        """The first example's outputs must be the same among copies of itself."""
        self.network.set_training(False)
        params, fixed = self._tensors()
        # A layer of zeros, as a head often starts, would hide all that comes before it.
        params = {k: v if v.any() else 0.1 * torch.rand_like(v) for k, v in params.items()}
        (trace, outputs), (twin, alike) = (
            self._traced(params, fixed, x) for x in (self.x, self.x[:, :1].expand_as(self.x))
        )
        if _differ(outputs[:, 0], alike[:, 0]):
            rows = self.x.shape[1:2]
            faulty = {
                id(a)
                for (_, a), (_, b) in zip(trace.made, twin.made, strict=False)
                if a.shape == b.shape and a.shape[:1] == rows and _differ(a[0], b[0])
            }
            raise BadInput(
                f"In {self._first(trace, lambda value: id(value) in faulty)}, the output for one "
                "example depends on the others in its batch, or is random outside training. Mix "
                "examples only in nn.BatchNorm layers, give layers for sequences "
                "batch_first=True, and use nn.Dropout."
            )

    def habits(self) -> Habits:
        """What one pass in training shows."""
        self.network.set_training(True)
        tensors, state = self.network.tensors(), torch.get_rng_state()
        buffers = self.network.buffers_after(tensors, self.x[0])
        # A power iteration that has settled leaves its vectors equal, until the weights move.
        nudged = tensors | {name: 1.1 * tensors[name] + 0.1 for name in self.network.trained}
        draws = not torch.equal(state, torch.get_rng_state())
        later = self.network.buffers_after(nudged, self.x[0])
        changed = [
            not v[k].to_dense().equal(tensors[k].to_dense()) for v in (buffers, later) for k in v
        ]
        return Habits(draws, any(changed))

    @torch.enable_grad()
    def can_be_batched(self, second_order: bool) -> bool:
        """Whether vmap can take it: not if it is recurrent, say, or branches on its data."""
        network, x, support = self.network.apart(), self.x[[0, 0]], self.support[[0, 0]]

        def attempt() -> None:
            for training in (True, False):
                network.set_training(training)
                params, fixed = self._tensors()
                outputs = network(per_task(params, 2), fixed, x, support)
                _differentiate(outputs, params, training and second_order)

        with warnings.catch_warnings(), torch_seeded(generator(0, "start")):
            warnings.filterwarnings("error", "There is a performance drop")
            return not _fails(attempt)

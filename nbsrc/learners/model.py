"""Any nn.Module as a function of parameters that differ from task to task."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from nbsrc.learners.normalisation import (
    SupportStatistics,
    WarmStart,
    batch_norms,
    is_pretrained_and_frozen,
)
from nbsrc.learners.shortcuts import no_shortcuts, plain_copy
from nbsrc.parameters import BadInput
from nbsrc.problems.networks import ConvNet, Perceptron, is_plain_perceptron
from nbsrc.tensors import Params


def check_module(module: nn.Module) -> None:
    """Refuse what is no module, or has no weights that we could train."""
    if not isinstance(module, nn.Module):
        raise BadInput(f"model must be a torch.nn.Module, not {module!r}.")
    for name, layer in module.named_modules():
        if isinstance(layer, torch.jit.ScriptModule):
            raise BadInput(
                f"{describe(name, layer)} is scripted or traced, so it cannot take each task's "
                "parameters. Pass the module from before torch.jit."
            )
    for name, value in [*module.named_parameters(), *module.named_buffers()]:
        if nn.parameter.is_lazy(value):
            raise BadInput(f"model's {name} is lazy: call the model once on a batch first.")
        if value.is_meta:
            raise BadInput(f"model's {name} is on the meta device, so it has no values.")
        if value.requires_grad and value.is_complex():
            raise BadInput(f"model's {name} is complex. Hold it as torch.view_as_real does.")


def describe(name: str, layer: nn.Module) -> str:
    """A layer, for a message."""
    kind = type(layer).__name__
    return f"model's layer {name!r} ({kind})" if name else f"model's own forward ({kind})"


class FunctionalModel:
    """Works on a copy, so the user's module never changes. No pass changes any tensor either.

    Frozen parameters and buffers are constants. Dropout acts in training only. Batch norms
    normalise queries by `SupportStatistics`, so that no query sees another. The paper's own
    network is exempt, and so is a layer that keeps running statistics which it brought along. With
    `keep_statistics`, every layer that has such statistics keeps them.
    """

    def __init__(self, module: nn.Module, keep_statistics: bool = False) -> None:
        check_module(module)
        self.module = module = plain_copy(module)
        self._idle: list[nn.Module] = []
        self.head: list[str] = []  # The parameters that `widen` replaced.
        # Whether vmap can take it, or a function that finds out when several tasks first come.
        self.batched: bool | Callable[[], bool] = True
        self._list_tensors()
        if not self.trained:
            raise BadInput("model has no parameter to train: all are frozen.")
        self.is_plain = is_plain_perceptron(module)

        # Layers that were put in eval mode on purpose stay in it, as in plain PyTorch.
        norms, layers = batch_norms(module), dict(module.named_modules())
        resting = {name for name in layers if module.training and not layers[name].training}
        resting |= {k for k in norms if keep_statistics or is_pretrained_and_frozen(norms[k])}
        module.train()  # The module's own `train` may hold some back too.
        self._resting = resting | {name for name in layers if not layers[name].training}
        kept = {k for k in norms if k in self._resting and norms[k].running_mean is not None}
        self._support_norms = set(norms) - kept
        self.fixed_statistics = [name for name in self.buffers if name.rpartition(".")[0] in kept]
        # A convolution, which is what the built-in network normalises, is never constant.
        self._bounded = not keep_statistics and not isinstance(module, ConvNet)
        self.transductive = isinstance(module, ConvNet) and module.transductive
        self.set_training(False)

    def _list_tensors(self) -> None:
        named = dict(self.module.named_parameters())
        self.trained = [name for name, value in named.items() if value.requires_grad]
        self.frozen = set(named) - set(self.trained)
        self.buffers = [name for name, _ in self.module.named_buffers()]
        self.names = {*named, *self.buffers}

    def tensors(self) -> Params:
        """Every parameter and buffer."""
        named = [*self.module.named_parameters(), *self.module.named_buffers()]
        return {name: value.detach().clone() for name, value in named}

    def inductive(self) -> "FunctionalModel":
        """The same network, with the exemption of the paper's lifted."""
        if not self.transductive:
            return self
        network = FunctionalModel(self.module)
        network.transductive = False
        return network

    def widen(self, outputs: int, classes: int) -> None:
        """Let the last linear layer of `outputs` units give `classes` instead."""
        layers = [
            (name, layer)
            for name, layer in self.module.named_modules()
            if isinstance(layer, nn.Linear) and layer.out_features == outputs
        ]
        if not layers or not all(value.requires_grad for value in layers[-1][1].parameters()):
            raise BadInput(
                "Joint training on images replaces the model's head, so the model must end in an "
                f"nn.Linear with {outputs} outputs that is not frozen."
            )
        name, layer = layers[-1]
        wide = nn.Linear(layer.in_features, classes, layer.bias is not None)
        wide.to(next(layer.parameters()))
        if isinstance(layer.weight, nn.Parameter) or not name:
            layer.weight, layer.bias = wide.weight, wide.bias
        else:  # A normalised weight could not start from zeros, as a fresh head does.
            self.module.set_submodule(name, layer := wide)
        self.head, self._idle = [key for key, _ in layer.named_parameters(name)], []
        self._list_tensors()

    def set_training(self, training: bool) -> None:
        """Turn dropout on or off. A batch norm that uses the support's statistics is always on."""
        for module in (self.module, *self._idle):
            for name, layer in module.named_modules():
                resting = name in self._resting or not training
                layer.training = name in self._support_norms or not resting

    def apart(self) -> "FunctionalModel":
        """The same network on a module of its own, to try things on. It takes the general path."""
        network = copy.copy(self)
        network.module, network._idle = copy.deepcopy(self.module), []
        network.is_plain, network.batched = False, True
        return network

    @contextmanager
    def _borrowed(self) -> Iterator[nn.Module]:
        """A copy that no other thread is using, since functional_call swaps its tensors."""
        try:
            module = self._idle.pop()
        except IndexError:
            module = copy.deepcopy(self.module)
        with no_shortcuts():
            yield module
        self._idle.append(module)

    def _scratch(self, params: Params) -> Params:
        """Copies that a layer may change in place, as spectral norm and `max_norm` do."""
        return {k: v if k in self.frozen else v.clone() for k, v in params.items()}

    def _forward(self, params: Params, x: Tensor, support: Tensor | None = None) -> Tensor:
        params, x, statistics = self._scratch(params), x.clone(), SupportStatistics(self._bounded)
        with self._borrowed() as module, statistics if self._needs_support else nullcontext():
            if support is not None:
                functional_call(module, params, (support.clone(),))
                statistics.on_queries = True
            outputs = functional_call(module, params, (x,))
        if not isinstance(outputs, Tensor):
            raise BadInput(f"model must return one tensor, not a {type(outputs).__name__}.")
        return outputs.to(torch.promote_types(outputs.dtype, torch.float32))

    @property
    def _needs_support(self) -> bool:
        return bool(self._support_norms) and not self.transductive

    def _cast(self, x: Tensor, params: Params) -> Tensor:
        return x.to(params[self.trained[0]]) if x.is_floating_point() else x

    def buffers_after(self, params: Params, x: Tensor, iteration: int = 1) -> Params:
        """The buffers as a plain PyTorch pass over x [example, ...] would leave them."""
        params = self._scratch({name: params[name] for name in self.names})
        with self._borrowed() as module, torch.no_grad(), WarmStart(iteration):
            functional_call(module, params, (self._cast(x, params).clone(),))
        return {name: params[name].detach() for name in self.buffers}

    def __call__(
        self, varying: Params, fixed: Params, x: Tensor, support: Tensor | None = None
    ) -> Tensor:
        """Outputs for x [task, example, ...]. `varying` has the task axis, and `fixed` has none.

        Where x holds queries, `support` holds the inputs that batch norms take statistics from.
        """

        def one_task(own: Params, *inputs: Tensor) -> Tensor:
            return self._forward(fixed | own, *inputs)

        varying = {k: v for k, v in varying.items() if k in self.names}  # A method may add others.
        given = [x, support] if self._needs_support and support is not None else [x]
        inputs = [self._cast(v, varying) for v in given]
        if self.is_plain and not fixed:
            return Perceptron.for_each_task(varying, inputs[0])
        if callable(self.batched) and len(x) > 1:
            self.batched = self.batched()
        if self.batched and len(x) > 1:
            return vmap(one_task, randomness="different")(varying, *inputs)
        tasks = ({name: value[i] for name, value in varying.items()} for i in range(len(x)))
        return torch.stack([one_task(*task) for task in zip(tasks, *inputs, strict=True)])

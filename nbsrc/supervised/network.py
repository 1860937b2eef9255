"""Any nn.Module as a function of parameters that differ from task to task."""

import copy

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap
from torch.nn.attention import SDPBackend, sdpa_kernel

from nbsrc.meta.inner import Params
from nbsrc.parameters import BadInput


class Network:
    """Works on a copy, so the user's module never changes.

    Frozen parameters and buffers are constants. Layers that track running statistics keep them
    fixed, so no query sees another and no pass changes any state. Dropout acts in training only.
    """

    def __init__(self, module: nn.Module) -> None:
        if not isinstance(module, nn.Module):
            raise BadInput(f"model must be a torch.nn.Module, not {module!r}.")
        self.module = copy.deepcopy(module)
        self.trained = [name for name, value in module.named_parameters() if value.requires_grad]
        if not self.trained:
            raise BadInput("model has no parameter to train: all are frozen.")
        # vmap has no rule for recurrent layers, and none for code that branches on its data.
        self.batched = not any(isinstance(m, nn.RNNBase | nn.RNNCellBase) for m in module.modules())

    def tensors(self) -> Params:
        """Every parameter and buffer."""
        named = [*self.module.named_parameters(), *self.module.named_buffers()]
        return {name: value.detach().clone() for name, value in named}

    def set_training(self, training: bool) -> None:
        """Turn dropout on or off."""
        for layer in self.module.modules():
            layer.training = training and not getattr(layer, "track_running_stats", False)

    def __call__(self, varying: Params, fixed: Params, x: Tensor) -> Tensor:
        """Outputs for x [task, example, ...]. `varying` has the task axis, and `fixed` has none."""

        def one_task(own: Params, inputs: Tensor) -> Tensor:
            return functional_call(self.module, fixed | own, (inputs,))

        x = x.to(next(iter(varying.values()))) if x.is_floating_point() else x
        if isinstance(self.module, Perceptron) and not fixed:
            return self.module.for_each_task(varying, x)
        with sdpa_kernel(SDPBackend.MATH):  # The fused attention has no second derivative.
            if self.batched:
                try:
                    return vmap(one_task, randomness="different")(varying, x)
                except RuntimeError:
                    self.batched = False  # A fault of the model's own recurs in the loop.
            tasks = ({name: value[i] for name, value in varying.items()} for i in range(len(x)))
            return torch.stack([one_task(*task) for task in zip(tasks, x, strict=True)])


class Perceptron(nn.Sequential):
    """Linear layers with ReLUs between them. They are so small that vmap's overhead would rule."""

    def for_each_task(self, params: Params, x: Tensor) -> Tensor:
        """What vmap gives for parameters and inputs with a task axis, in batched products."""
        for name, layer in self.named_children():
            if isinstance(layer, nn.Linear):
                x = torch.baddbmm(params[f"{name}.bias"][:, None], x, params[f"{name}.weight"].mT)
            else:
                x = layer(x)
        return x

"""A small ReLU network, for which the overhead of vmap and autograd would outweigh the arithmetic.

Layer l maps h_l to z_l = h_l W_l + b_l, and h_{l+1} = max(z_l, 0). δ_l is the slope of the loss in
z_l. Activations are [task, example, unit]. Weights are [in, out], behind a task axis once adapted.
"""

import torch
from torch import Tensor, nn

from nbsrc.meta.inner import Params
from nbsrc.supervised.problem import Examples

Layers = list[tuple[Tensor, Tensor]]


class Perceptron(nn.Sequential):
    """Two hidden layers of ReLUs."""

    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        first, second = nn.Linear(inputs, hidden), nn.Linear(hidden, hidden)
        super().__init__(first, nn.ReLU(), second, nn.ReLU(), nn.Linear(hidden, outputs))

    def _layers(self, params: Params) -> Layers:
        names = range(0, len(self), 2)
        return [(params[f"{k}.weight"].mT, params[f"{k}.bias"].unsqueeze(-2)) for k in names]

    def for_each_task(self, params: Params, x: Tensor) -> Tensor:
        """What vmap gives for parameters and inputs with a task axis, in batched products."""
        return _forward(self._layers(params), x)[-1]

    def meta_gradient(
        self, params: Params, support: Examples, query: Examples, alpha: float, weights: Tensor
    ) -> tuple[Params, list[Tensor]]:
        """Σ_k weights_k ∇ℓ_k for one MAML step on squared error, and the outputs on both halves.

        With f the support's loss and v the query's gradient at w − α∇f, ∇ℓ = v − α∇²f·v. The
        product ∇²f·v is the derivative of ∇f along v, so the product rule gives it, layer by layer.
        """
        layers = self._layers(params)
        h = _forward(layers, support.x)
        curve = 2 / support.y[0].numel()  # The second derivative of a mean of squares.
        delta = _backward(layers, h, curve * (h[-1] - support.y))
        adapted = [
            (torch.baddbmm(W, h_l.mT, d, alpha=-alpha), b.add(d.sum(1, True), alpha=-alpha))
            for (W, b), h_l, d in zip(layers, h, delta, strict=False)
        ]
        q = _forward(adapted, query.x)
        share = 2 / query.y[0].numel() * weights.to(query.y)[:, None, None]
        slopes = _backward(adapted, q, share * (q[-1] - query.y))
        v = [(q_l.mT @ d, d.sum(1, True)) for q_l, d in zip(q, slopes, strict=False)]

        dh = [torch.zeros_like(h[0])]  # d marks a derivative along v.
        for k, ((W, _), (dW, db)) in enumerate(zip(layers, v, strict=True)):
            dz = torch.baddbmm(dh[k] @ W + db, h[k], dW)
            dh.append(_where_active(dz, h[k + 1]) if k + 1 < len(layers) else dz)
        total, d_delta = {}, curve * dh[-1]
        for k in reversed(range(len(layers))):
            (W, _), (dW, db) = layers[k], v[k]
            left, right = torch.cat([dh[k], h[k]]), torch.cat([delta[k], d_delta])
            bent = left.flatten(0, 1).T @ right.flatten(0, 1)
            total[f"{2 * k}.weight"] = dW.sum(0).sub(bent, alpha=alpha).T
            total[f"{2 * k}.bias"] = db.sum((0, 1)).sub(d_delta.sum((0, 1)), alpha=alpha)
            if k:
                d_delta = _where_active(torch.baddbmm(d_delta @ W.T, delta[k], dW.mT), h[k])
        return total, [h[-1], q[-1]]


def _where_active(values: Tensor, h: Tensor) -> Tensor:
    """Times ReLU's derivative: 1 where its output h is positive, and 0 elsewhere."""
    return values * h.sign()


def _forward(layers: Layers, x: Tensor) -> list[Tensor]:
    """Each layer's input, and then the outputs."""
    h = [x]
    for k, (W, b) in enumerate(layers, 1):
        z = h[-1] @ W + b
        h.append(z.relu() if k < len(layers) else z)
    return h


def _backward(layers: Layers, h: list[Tensor], last: Tensor) -> list[Tensor]:
    """Each layer's δ, from the last one's."""
    delta = [last]
    for k in range(len(layers) - 1, 0, -1):
        delta.insert(0, _where_active(delta[0] @ layers[k][0].mT, h[k]))
    return delta

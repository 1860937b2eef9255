"""MAML on a network with two hidden layers of ReLUs, one episode at a time so that all is in cache.

Layer k maps its input u to z = u W + b. Its output h is max(z, 0), or z in the last layer, and δ is
the slope of the loss in z. So the loss has the gradient uᵀδ in W. If the network `classifies`, the
loss is the mean cross-entropy and the *score* the accuracy. Else both are the mean squared error.

Everything is float32. `parameters` is torch's W₀ᵀ, b₀, W₁ᵀ, b₁, W₂ᵀ and b₂, joined into one vector.
A half of a batch is (x, y), both [episode, example, column], and a label is y's one column.

Inside, a set of weights or a gradient is one matrix, which `_layer` cuts up, and h and δ are
[layer, example, unit]. Tuples of matrices would take much longer to compile.
"""

import math

from numpy import ndarray

from nbsrc.kernels.compiler import allocator, inlined, kernel, subroutine
from nbsrc.kernels.lanes import lane_count, load, store, where
from nbsrc.kernels.matrices import copy_into, multiply, zeros

Arrays = tuple[ndarray, ...]
Sizes = tuple[int, ...]  # The inputs, and then each layer's outputs.

LAYERS, LAST = 3, 2
TILE = 96  # Queries that an evaluation scores at once.


@inlined
def _top(sizes: Sizes, k: int) -> int:
    """The row at which layer k begins, with its b. Row 0 stays zero, for sums to start from."""
    top = 1
    for earlier in range(k):
        top += 1 + (sizes[earlier + 1] if earlier else sizes[0])
    return top


@allocator
def _room(sizes: Sizes, sets: int, passes: int, examples: int) -> Arrays:
    """Zeros for some sets of weights, and for the h and then the δ of some passes."""
    rows, columns = _top(sizes, LAYERS) + 2 * sizes[1], max(sizes[1], sizes[LAYERS])
    w, h = zeros(sets * rows, columns), zeros(2 * LAYERS * passes * examples, columns)
    return w.reshape(sets, rows, w.shape[1]), h.reshape(2 * LAYERS * passes, examples, w.shape[1])


@inlined
def _layer(w: ndarray, sizes: Sizes, k: int) -> Arrays:
    """W, b and Wᵀ. `multiply` reads its last factor by rows, so a pass each way needs both.

    The first layer holds only W, which stands in for its Wᵀ too. The others hold Wᵀ, and their W
    is a copy behind the last layer, which `_transpose` brings up to date.
    """
    top, end, inputs, outputs = _top(sizes, k), _top(sizes, k + 1), sizes[k], sizes[k + 1]
    b, held = w[top : top + 1, :outputs], w[top + 1 : end, : inputs if k else outputs]
    copy = _top(sizes, LAYERS) + (k - 1) * inputs
    return (w[copy : copy + inputs, :outputs] if k else held), b, held


@inlined
def _sides(h: ndarray, x: ndarray, sizes: Sizes, k: int) -> Arrays:
    """The parts of h or δ below layer k and above it, for the examples x. Below all is x itself."""
    return (h[k - 1] if k else x)[: len(x), : sizes[k]], h[k][: len(x), : sizes[k + 1]]


@subroutine
def _transpose(w: ndarray, sizes: Sizes) -> None:
    for k in range(1, LAYERS):
        W, _, W_T = _layer(w, sizes, k)
        copy_into(W, W_T.T)


@subroutine
def _exchange(w: ndarray, sizes: Sizes, vector: ndarray, from_vector: bool) -> None:
    """Copy a vector such as `parameters` into w, or the other way."""
    at = 0
    for k in range(LAYERS):
        W, b, W_T = _layer(w, sizes, k)
        for part in (W_T if k else W.T, b):
            for i in range(len(part)):
                for j in range(part.shape[1]):
                    if from_vector:
                        part[i, j] = vector[at]
                    else:
                        vector[at] = part[i, j]
                    at += 1


@subroutine
def _keep_active(values: ndarray, h: ndarray) -> None:
    """Multiply by ReLU's derivative: 1 where h is positive, and else 0. NaN stays NaN."""
    for i in range(len(values)):
        for j in range(0, values.shape[1], lane_count(values)):
            value = load(values, i, j)  # Storing a bare `where` would become a slow masked store.
            store(values, i, j, value - where(load(h, i, j) > 0, 0, value))


@subroutine
def _forward(w: ndarray, sizes: Sizes, x: ndarray, h: ndarray) -> None:
    """Fill in h."""
    for k in range(LAYERS):
        (W, b, _), (u, z) = _layer(w, sizes, k), _sides(h, x, sizes, k)
        multiply(z, b, u, W)
        if k < LAST:
            _keep_active(z, z)


@subroutine
def _loss(
    h: ndarray, sizes: Sizes, y: ndarray, classifies: bool, factor: float, delta: ndarray
) -> tuple[float, float]:
    """The loss and the score. Fills in the last layer's δ, for `factor` times the loss.

    Logits are replaced by probabilities. An overflow gives an accuracy of NaN, not a guess.
    """
    total, right, scale, outputs = 0.0, 0.0, factor / y.size, sizes[LAYERS]
    for i in range(len(y)):
        z, slope = h[LAST, i], delta[LAST, i]
        if not classifies:
            for j in range(outputs):
                error = z[j] - y[i, j]
                total += error * error
                slope[j] = 2 * scale * error
            continue
        label, best, normaliser = int(y[i, 0]), 0, 0.0
        for j in range(outputs):
            best = j if z[j] > z[best] else best
            right += 0 * z[j]
        largest, labelled = z[best], z[label]
        for j in range(outputs):
            z[j] = math.exp(z[j] - largest)
            normaliser += z[j]
        for j in range(outputs):
            z[j] *= 1 / normaliser
            slope[j] = scale * (z[j] - (j == label))
        total += math.log(normaliser) + (largest - labelled)
        right += best == label
    return total / y.size, (right if classifies else total) / y.size


@subroutine
def _backward(w: ndarray, sizes: Sizes, x: ndarray, h: ndarray, delta: ndarray) -> None:
    """From the last layer's δ, fill in the others."""
    for k in range(LAST, 0, -1):
        below, above = _sides(delta, x, sizes, k)
        multiply(below, w[:1, : sizes[k]], above, _layer(w, sizes, k)[2])
        _keep_active(below, h[k - 1])


@subroutine
def _add_gradient(
    out: ndarray, start: ndarray, sizes: Sizes, x: ndarray, h: ndarray, delta: ndarray
) -> None:
    """out = start + the gradient that h and δ make up. An empty `start` counts as zero."""
    zero = out[:1, : out.shape[1]]
    for k in range(LAYERS):
        _, b, held = _layer(out, sizes, k)
        _, b_start, held_start = _layer(start, sizes, k) if len(start) else (zero, zero, zero)
        u, d = _sides(h, x, sizes, k)[0], _sides(delta, x, sizes, k)[1]
        multiply(held, held_start, d.T if k else u.T, u if k else d)
        for j in range(0, b.shape[1], lane_count(b)):
            column = load(b_start, 0, j)
            for i in range(len(d)):
                column += load(d, i, j)
            store(b, 0, j, column)


@subroutine
def _loss_curvature(p: ndarray, dz: ndarray, classifies: bool, factor: float, out: ndarray) -> None:
    """Fill in how the last δ changes when the outputs change by dz. p holds the probabilities."""
    scale = factor / (len(dz) if classifies else dz.size)
    for i in range(len(dz)):
        mean = 0.0
        for j in range(dz.shape[1] if classifies else 0):
            mean += p[i, j] * dz[i, j]
        for j in range(dz.shape[1]):
            out[i, j] = scale * (p[i, j] * (dz[i, j] - mean) if classifies else 2 * dz[i, j])


@subroutine
def _differentiate_step(
    v: ndarray,
    w: ndarray,
    sizes: Sizes,
    x: ndarray,
    classifies: bool,
    alpha: float,
    kept: ndarray,
    changes: ndarray,
) -> None:
    """The first part of v ← v − α∇²f(w)·v, which carries a gradient back through an inner step.

    The step from w added uᵀδ to each W, where `kept` holds h and the δ of −αf. The Hessian-vector
    product is its derivative along v, duᵀδ + uᵀdδ. This fills in the `changes` dh and dδ by the
    product rule, and adds duᵀδ to v. The other term is left to `_add_gradient`.
    """
    h, delta, dh, d_delta = kept[:LAYERS], kept[LAYERS:], changes[:LAYERS], changes[LAYERS:]
    for k in range(LAYERS):
        (V, c, _), (du, dz) = _layer(v, sizes, k), _sides(dh, x, sizes, k)
        multiply(dz, c, _sides(h, x, sizes, k)[0], V)
        if k:
            multiply(dz, dz, du, _layer(w, sizes, k)[0])
        if k < LAST:
            _keep_active(dz, h[k])
        else:
            _loss_curvature(h[k], dz, classifies, -alpha, d_delta[k])
    for k in range(LAST, 0, -1):
        V_T, (below, above) = _layer(v, sizes, k)[2], _sides(d_delta, x, sizes, k)
        du, d = _sides(dh, x, sizes, k)[0], _sides(delta, x, sizes, k)[1]
        multiply(below, w[:1, : sizes[k]], d, V_T)
        multiply(below, below, above, _layer(w, sizes, k)[2])
        _keep_active(below, h[k - 1])
        multiply(V_T, V_T, d.T, du)


@kernel
def meta_gradient(
    parameters: ndarray,
    sizes: Sizes,
    support: Arrays,
    query: Arrays,
    classifies: bool,
    alpha: float,
    steps: int,
    second_order: bool,
    episode_weights: ndarray,
    slopes: ndarray,
    results: ndarray,
) -> None:
    """Fill `slopes` with Σ_e episode_weights_e ∇ℓ_e, where ℓ is the query's loss after `steps`.

    The three rows of `results` receive each episode's ℓ, its first score and its last.
    """
    w, passes = _room(sizes, steps + 3, steps + 1, max(support[0].shape[1], query[0].shape[1]))
    v, total = w[-2], w[-1]  # Before them, w[k] holds the weights after k steps.
    changes = passes[-2 * LAYERS :]  # The query's pass is spent by the time that these are needed.
    _exchange(w[0], sizes, parameters, True)
    _transpose(w[0], sizes)
    for e in range(len(episode_weights)):
        for step in range(steps + 1):
            inner = step < steps
            x, y = (support[0][e], support[1][e]) if inner else (query[0][e], query[1][e])
            now, h, delta = w[step], passes[2 * step * LAYERS :], passes[(2 * step + 1) * LAYERS :]
            _forward(now, sizes, x, h)
            factor = -alpha if inner else episode_weights[e]
            results[0, e], results[2, e] = _loss(h, sizes, y, classifies, factor, delta)
            if step == 0:
                results[1, e] = results[2, e]
            _backward(now, sizes, x, h, delta)
            after = w[step + 1]  # After the query's pass this is v, the gradient of ℓ.
            _add_gradient(after, now if inner else now[:0], sizes, x, h, delta)
            if inner:
                _transpose(after, sizes)
        for step in range(steps - 1 if second_order else -1, -1, -1):
            x, kept = support[0][e], passes[2 * step * LAYERS :]
            _transpose(v, sizes)
            _differentiate_step(v, w[step], sizes, x, classifies, alpha, kept, changes)
            _add_gradient(v, v, sizes, x, kept, changes[LAYERS:])
        for i in range(_top(sizes, LAYERS)):
            for j in range(0, total.shape[1], lane_count(total)):
                store(total, i, j, load(total, i, j) + load(v, i, j))
    _exchange(total, sizes, slopes, False)


@subroutine
def _blend(w: ndarray, start: ndarray, keep: bool) -> None:
    """Move w halfway back to `start`, or all the way if not `keep`."""
    for i in range(len(w)):
        for j in range(0, w.shape[1], lane_count(w)):
            old = load(start, i, j)
            store(w, i, j, 0.5 * (old + load(w, i, j)) if keep else old)


@kernel
def adapted_scores(
    parameters: ndarray,
    sizes: Sizes,
    support: Arrays,
    query: Arrays,
    classifies: bool,
    alpha: float,
    halvings: int,
    rise: float,
    stops: ndarray,
    scores: ndarray,
    outputs: ndarray,
) -> None:
    """Add to scores[k, e] episode e's score on its query, after stops[k] steps on its support.

    A step that raises the support's loss by over the share `rise` is halved, with all later ones,
    up to `halvings` times, and is then undone. With no halvings it stands.
    Unless it is empty, outputs[k, e] receives the network's outputs.
    """
    w, passes = _room(sizes, 3, 2, max(support[0].shape[1], TILE))
    h, delta, queries = passes[:LAYERS], passes[LAYERS:], query[0].shape[1]
    h_query, delta_query = passes[2 * LAYERS :], passes[3 * LAYERS :]
    _exchange(w[0], sizes, parameters, True)
    _transpose(w[0], sizes)
    for e in range(scores.shape[1]):
        now, step, loss, rate, x, y = w[0], 0, 0.0, alpha, support[0][e], support[1][e]
        if stops[-1]:
            _forward(now, sizes, x, h)
            loss, _ = _loss(h, sizes, y, classifies, -alpha, delta)
        for k in range(len(stops)):
            while step < stops[k]:
                step += 1
                before, now, limit = now, w[1 + step % 2], loss * (1 + rise)
                _backward(before, sizes, x, h, delta)
                _add_gradient(now, before, sizes, x, h, delta)
                _transpose(now, sizes)
                for halving in range(halvings + 2 if halvings or step < stops[-1] else 0):
                    if halving:
                        _blend(now, before, halving <= halvings)
                        rate /= 2
                    _forward(now, sizes, x, h)  # The next step starts from this pass.
                    loss, _ = _loss(h, sizes, y, classifies, -rate, delta)
                    if not halvings or loss <= limit:
                        break
            for top in range(0, queries, TILE):
                asked, labels = query[0][e][top : top + TILE], query[1][e][top : top + TILE]
                _forward(now, sizes, asked, h_query)
                if len(outputs):
                    copy_into(outputs[k, e][top : top + TILE], h_query[LAST])
                _, score = _loss(h_query, sizes, labels, classifies, alpha, delta_query)
                scores[k, e] += score * len(labels) / queries

# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # E. Smoothness
#
# **How sharply can the loss after adaptation curve?** The answer sets the largest safe learning
# rate in TR-MAML's two theorems for losses that are not convex. Lemma 3, in section E of Collins et
# al.'s supplement, gives an upper bound. We test it on our problems, and build one on which it is
# exact, so that training diverges just past the rate that it allows. One assumption needs stating:
# the test loss must be smooth too.
#
# **What this assumes.** You know gradient descent and Hessians. A loss is *$S$-smooth* if no
# eigenvalue of its Hessian exceeds $S$ in size. From [section A](A_assumptions.ipynb) you need an
# episode's train and test losses, the inner step between them, and our test problems Wave and Bump.
# The paper calls TR-MAML Algorithm 1. Numbers in brackets, such as (53), are those of the
# supplement's equations.
#
# Runs in about 10 seconds on two cores of an AMD EPYC.
#
# The paper's $\hat M$ and $\tilde M$ are our $S$ and $\tilde S$, since `M` is our batch size. The
# losses have a slope of at most $L$, and a third derivative of at most $\rho$.

# %% tags=["parameters"]
preset = "quick"
seed = 0
alpha = 0.5  # inner learning rate, at most 1

# %%
import math

import altair as alt
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from torch import Tensor

from nbsrc import notebook
from nbsrc.notebook import BLUE, GREEN, GREY, RED, chart, claims, explore, name_curves, show, table
from nbsrc.theory import WAVE, Constants, Quad, TheoryProblem, Wave, bounds, doubles, problems, run

presets = {"smoke": {"side": 21}, "quick": {"side": 81}}
given = notebook.start(presets, preset=preset, seed=seed, alpha=alpha)
problems.check_alpha(given.alpha)


# %% [markdown] tags=["claim:CMS-E-lemma3"]
# ## A magnifying glass
#
# Near a *minimum* of the train loss, the inner step draws neighbouring points together, and [the
# loss flattens](D_strong_convexity.ipynb). Near a *maximum* it does the opposite: points slide off
# both sides, and their distance grows by up to $1 + \alpha S$. So the inner step acts on the test
# loss like a lens, and squeezes its features together. Curvature is a second derivative, so it
# picks up that factor twice. The factor also varies from place to place, which adds
# $\alpha L \rho$. For each task's loss after adaptation, $\hat F_i$, the lemma therefore says:
#
# $$
# \| \nabla^2 \hat F_i \| \le \tilde S = S (1 + \alpha S)^2 + \alpha L \rho. \tag{53}
# $$
#
# Watch it happen with the train loss $1 + \cos\, w$, which has its crest at zero, and the test loss
# $1 - \cos\, u$, which has its trough there. All constants are 1. At $w = 0$ the curvature should
# be $(1 + \alpha)^2$; the test slope is zero there, so the last term goes unused.


# %%
def lens(alpha: float) -> pd.DataFrame:
    problem = TheoryProblem(Wave.on_line(math.pi), Wave.on_line(0), (1,), alpha, constants=WAVE)
    w = torch.linspace(-math.pi, math.pi, 101, dtype=torch.float64)[:, None]
    columns = {"w": w, "loss": problem.tasks(w)[0], "curvature": problem.hessians(w)}
    frame = pd.DataFrame({name: values.ravel().numpy() for name, values in columns.items()})
    return frame.assign(ceiling=bounds.smoothness(problem), plain=1 - np.cos(frame["w"]))


curve = chart(width=270).mark_line(color=BLUE).encode(x=alt.X("w:Q", scale=alt.Scale(nice=False)))
dashed = curve.mark_line(color=GREY, strokeDash=[5, 4])
losses = curve.encode(y=alt.Y("loss:Q", title="loss")) + dashed.encode(y="plain:Q")
bends = curve.encode(
    y=alt.Y("curvature:Q", title="second derivative", scale=alt.Scale(domain=[-3, 5.5]))
)
explore(
    lens,
    losses.properties(title="The loss after adaptation")
    | (bends + dashed.encode(y="ceiling:Q")).properties(title="Its curvature, and the bound"),
    "The dashed curve beside the loss is the same loss at `alpha` = 0. The dashed line above the "
    "curvature is the bound $\\tilde S$. Raise `alpha`, and watch the trough narrow.",
    start={"alpha": given.alpha},
    alpha=[0.0, 0.1, 0.25, 0.5, 0.75, 1.0],
)

# %% [markdown]
# ## What the number is for
#
# Gradient descent with the learning rate $\eta_w$, on a bowl of curvature $\tilde S$, multiplies
# the error by $1 - \eta_w \tilde S$ at each step, so it converges only if $\eta_w < 2/\tilde S$.
# That is the condition in [Proposition 2](G_nonconvex_rate.ipynb) and [Proposition
# 3](H_projected_rate.ipynb), and it cannot be relaxed. Make the magnification the same everywhere,
# with train loss $-w^2/2$ and test loss $u^2/2$. Then $\rho = 0$, the lemma is an equality, and
# Algorithm 1 should turn from converging to diverging exactly at $2/\tilde S$.

# %%
hill, bowl = Quad.on_line(0, curvature=-1), Quad.on_line(0)
# With ρ = 0 the value of L does not matter.
perfect = TheoryProblem(hill, bowl, (1,), given.alpha, constants=Constants(L=0, S=1, rho=0))
limit, generator = 2 / bounds.smoothness(perfect), torch.Generator().manual_seed(given.seed)
fig, ax = plt.subplots(figsize=(7, 3))
distance = {}
for share, colour in [(0.98, GREEN), (1.0, GREY), (1.02, RED)]:
    path = run(perfect, [1.0], generator, T=100, M=1, eta_w=share * limit, eta_p=0, replicas=1)
    distance[share] = path.w.abs().ravel()
    ax.semilogy(range(1, 101), distance[share], color=colour, label=f"{share:.0%} of the limit")
ax.set(title="Two percent decides convergence", xlabel="step", ylabel="distance from the minimum")
show(name_curves(ax), f"Algorithm 1 with steps near the limit $2/\\tilde S = {limit:.3f}$.")

# %% [markdown]
# The term $\alpha L \rho$ is needed too. Let the train loss be a wave at its inflection point,
# where its third derivative is largest, and give the test loss a steep slope. The first term of
# (53) does not depend on that slope, so only the second can cover the curvature that it adds.

# %%
# The test loss is centred 100 away. On W = [−1, 1] an adapted point is within 2 of the origin.
far = Constants(L=102, S=1, rho=1)
steep = TheoryProblem(Wave.on_line(math.pi / 2), Quad.on_line(100), (1,), given.alpha, 1, far)
steep_actual = steep.hessians(doubles([[0]])).abs().item()
notebook.say(
    f"With a slope near 100 the curvature is {steep_actual:.1f}. The bound is "
    f"{bounds.smoothness(steep):.1f}, of which $\\alpha L \\rho$ is {given.alpha * far.L:.1f}."
)


# %% [markdown]
# ## Ordinary problems
#
# The lemma's first term is reached only if a crest of the train loss meets a trough of the test
# loss. In Wave the two halves run in slightly different directions, so somewhere they should. In
# Bump, which has no crests, they cannot. We search a grid for the largest Hessian eigenvalue in
# absolute value.


# %%
def sharpest(problem: TheoryProblem, w: Tensor) -> float:
    return torch.linalg.eigvalsh(problem.hessians(w)).abs().max().item()


side = torch.linspace(-6, 6, given.side, dtype=torch.float64)
line = torch.linspace(-6, 6, 10 * given.side, dtype=torch.float64)[:, None]
grids = {"Wave": (problems.wave, torch.cartesian_prod(side, side)), "Bump": (problems.bump, line)}
rows = []
for name, (build, w) in grids.items():
    for rate in sorted({0.0, 0.25, 1.0, given.alpha}):
        problem = build(rate, given.seed)
        rows.append([name, rate, sharpest(problem, w), bounds.smoothness(problem)])
found = pd.DataFrame(rows, columns=["problem", "alpha", "actual", "bound"])
found["bound ÷ actual"] = found["bound"] / found["actual"]
table(
    found.rename(columns={"actual": "largest curvature"}),
    "A convex train loss never magnifies, so on Bump the lemma grows pessimistic as $\\alpha$ "
    "grows.",
    digits=3,
)


# %% [markdown] tags=["claim:C4"]
# ## An assumption to state: the test loss is smooth (erratum C4)
#
# The leading $S$ in (53) is the curvature of the test loss, and step (49) of the proof uses it in
# that way. Yet Assumption 2, in our copy of the supplement, restricts only the train loss, and
# Assumption 1 limits the test loss's height and slope but not its curvature. With a constant for
# each half, the proof gives
#
# $$
# \tilde S = S_{\text{test}} (1 + \alpha S_{\text{train}})^2 + \alpha L \rho.
# $$
#
# Take the train loss $w^2/2$, the test loss $1 - \cos\, ku$ and $\alpha = \frac12$. After
# adaptation the loss is $1 - \cos(kw/2)$, with curvature $k^2/4$ at zero. The printed bound is
# $2.25$ whatever $k$ is.


# %%
def ripple(k: int) -> dict[str, float]:
    train_only = Constants(B=2, L=k, H=0, S=1, rho=0)
    problem = TheoryProblem(bowl, Wave.on_line(0, frequency=k), (1,), 0.5, constants=train_only)
    return {
        "k": k,
        "actual": sharpest(problem, doubles([[0]])),
        "printed bound": bounds.smoothness(problem),
        "corrected bound": k**2 * (1 + problem.alpha * train_only.S) ** 2,
    }


ripples = pd.DataFrame(map(ripple, [1, 2, 3, 5, 10]))
table(
    ripples.rename(columns={"k": "frequency k", "actual": "curvature"}),
    "The curvature at $w = 0$ as the test loss ripples faster.",
)

# %% [markdown]
# This is an omission, not a flaw in the argument. The two halves of an episode are the same kind of
# loss on different data, so whoever believes that one is smooth believes it of the other.
# Proposition 2 has a similar omission: it cites Assumption 1 alone, but uses $\tilde S$ and so
# needs Assumption 2 as well.
#
# ## Verdicts

# %%
fastest = ripples.iloc[-1]
ratio = found[found["alpha"] == given.alpha].set_index("problem")["bound ÷ actual"]
tight = sharpest(perfect, doubles([[0.3]]))
lemma_claim = claims.claim(
    "CMS-E-lemma3",
    "Lemma 3: if the train and test losses curve by at most $S$, each task's loss after "
    r"adaptation curves by at most $\tilde S = S(1 + \alpha S)^2 + \alpha L \rho$.",
    claims.at_most("curvature on Wave and Bump", found["actual"], found["bound"], 1e-12),
    claims.at_most(
        "curvature with a separate $S$ for each loss", ripples["actual"], ripples["corrected bound"]
    ),
    claims.equal("equality on a hilltop", tight, bounds.smoothness(perfect), 1e-12),
    claims.equal(r"distance left by steps of $2/\tilde S$", distance[1.0][-1], 1, 1e-10),
    claims.at_most("curvature on a steep slope", steep_actual, bounds.smoothness(steep), 1e-9),
)

# %%
printed_claim = claims.claim(
    "C4",
    "As printed, Lemma 3 needs only the train loss to be smooth.",
    claims.at_most(
        r"curvature with the test loss $1 - \cos 10u$", fastest["actual"], fastest["printed bound"]
    ),
    section="E",
    note="The lemma and the theorems stand once Assumption 2 covers the test loss too.",
)

# %%
notebook.conclude(
    f"With an inner step of $\\alpha = {given.alpha:g}$, Lemma 3's bound on the curvature is "
    f"{ratio['Wave']:.1f} times the true value on our problem Wave, {ratio['Bump']:.1f} times on "
    f"Bump, and {bounds.smoothness(perfect) / tight:.2f} times in the worst case. The lemma "
    "assumes that the test loss is smooth too. Where only the train loss is, as Assumption 2 is "
    f"printed, a curvature of {fastest['actual']:g} exceeds the bound of "
    f"{fastest['printed bound']:g}.",
    lemma_claim,
    printed_claim,
)

# %% [markdown]
# ## Exercises

# %% [markdown]
# **Exercise 1.** With the train loss $-w^2/2$ and the test loss $u^2/2$, what is the largest
# learning rate that converges for $\alpha = 0$, and for $\alpha = 1$? Try $\eta_w = 0.6$ on both.
#
# <details><summary>Solution</summary>
#
# The curvature is $(1 + \alpha)^2$, so the limits are 2 and $\frac12$. A rate of 0.6 multiplies the
# error by 0.4 at each step without adaptation, and by $-1.4$ with it. A rate that is safe for
# ordinary training can thus be too large for MAML.
#
# ```python
# for step, factor in [(0, 0.4), (1, -1.4)]:
#     problem = TheoryProblem(hill, bowl, (1,), step)
#     path = run(problem, [1.0], generator, T=11, M=1, eta_w=0.6, eta_p=0, replicas=1)
#     assert math.isclose(path.w[-1].item(), factor**10)
# ```
#
# </details>

# %% [markdown]
# **Exercise 2.** Suppose that the train loss is convex and $\alpha S \le 2$. Improve the first term
# of (53), and test your bound on Quad, which has $S = 1$ and $\rho = 0$.
#
# <details><summary>Solution</summary>
#
# The eigenvalues of $I - \alpha \nabla^2 f^{\text{train}}$ then lie between $-1$ and $1$, so the
# inner step magnifies nothing. The bound becomes $S + \alpha L \rho$, which is 1 on Quad, while
# (53) grows to 4.
#
# ```python
# for step in (0, 0.3, 1):
#     assert sharpest(problems.quad(step, given.seed), doubles([[0, 0]])) <= 1 + 1e-12
# assert bounds.smoothness(problems.quad(1, given.seed)) == 4
# ```
#
# </details>

# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # D. Strong convexity
#
# **If every loss is a bowl, is it still a bowl after adaptation?** [Theorem 1](C_convex_rate.ipynb)
# needs it to be. Lemma 2, in section D of Collins et al.'s supplement, says yes if the inner step
# is short enough. We compare the curvature that it promises with the exact one, and find a case
# where they are equal. With a longer step, convexity really can be lost. One step of the printed
# proof has a gap, but the lemma stands, and we give a proof that avoids that step.
#
# **What this assumes.** You know that a function is convex if its Hessian has no negative
# eigenvalue, and *strongly convex* if every eigenvalue is at least some $\mu > 0$. From [section
# A](A_assumptions.ipynb) you need an episode's train and test losses, the inner step between them,
# and our test problems Quad and Bump. Numbers in brackets, such as (40), are those of the
# supplement's equations.
#
# Runs in about 10 seconds on two cores of an AMD EPYC.
#
# We write $S$ for the paper's smoothness $\hat M$, since `M` is our batch size. The losses curve by
# at least $\mu$ and at most $S$. Their slope is at most $L$, and their third derivative at most
# $\rho$.

# %% tags=["parameters"]
preset = "quick"
seed = 0
alpha = 0.1  # inner learning rate, below 1/S

# %%
import altair as alt
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from torch import Tensor

from nbsrc import notebook
from nbsrc.notebook import BLUE, GREY, BadInput, chart, claims, explore, name_curves, show, table
from nbsrc.theory import Constants, Quad, TheoryProblem, doubles, jacobian, problems

given = notebook.start(preset=preset, seed=seed, alpha=alpha)
S = problems.bump(0, given.seed).constants.S
if given.alpha >= 1 / S:
    raise BadInput(
        f"Lemma 2 needs alpha below 1/S, which is {1 / S:.3f} here, not {given.alpha:g}."
    )


# %% [markdown] tags=["claim:CMS-D-lemma2"]
# ## Adaptation flattens a bowl
#
# Let both halves of an episode be $S u^2/2$. The inner step sends $w$ to $(1 - \alpha S) w$, so
# the loss after it has curvature $S (1 - \alpha S)^2$. At $\alpha = 1/S$ one step lands on the
# minimum from anywhere, and the bowl is perfectly flat: the start no longer matters.
#
# The lemma says that this is the worst that can happen, apart from one more term. For
# $\alpha < 1/S$, each task's loss after adaptation, $\hat F_i$, has a curvature of at least
# $\tilde\mu$:
#
# $$
# \nabla^2 \hat F_i(w) \;\succeq\; \tilde\mu I, \qquad
# \tilde\mu = \mu (1 - \alpha S)^2 - \alpha L \rho.
# $$
#
# A parabola has $\mu = S$ and $\rho = 0$, so its curvature should equal the bound.


# %%
def modulus(problem: TheoryProblem) -> float:
    c, alpha = problem.constants, problem.alpha
    return c.mu * (1 - alpha * c.S) ** 2 - alpha * c.L * c.rho


def least_curvature(problem: TheoryProblem, w: Tensor) -> Tensor:
    """Each task's smallest Hessian eigenvalue at w [point, d], by autograd: [point, task]."""
    return torch.linalg.eigvalsh(problem.hessians(w))[..., 0]


bowl, exact = Quad.on_line(0, curvature=2), Constants(L=2, S=2, rho=0, mu=2)
parabolas = [TheoryProblem(bowl, bowl, (1,), a, 1, exact) for a in (0, 0.125, 0.25, 0.375)]
hand = pd.DataFrame(
    {
        "alpha": p.alpha,
        "lemma": modulus(p),
        "curvature": least_curvature(p, doubles([[0.3]])).item(),
    }
    for p in parabolas
)
table(
    hand.rename(columns={"lemma": "the lemma's lower bound", "curvature": "actual curvature"}),
    "The parabola $u^2$, for which $S = 2$, after an inner step of size `alpha`.",
)


# %% [markdown]
# ## Where the second term comes from
#
# Differentiate one episode's loss twice. With $J = I - \alpha \nabla^2 f^{\text{train}}(w)$, which
# is the inner step's *Jacobian*, or matrix of derivatives,
#
# $$
# \nabla^2 \ell = \underbrace{J \, \nabla^2 f^{\text{test}} \, J}_{\text{flattening}}
# - \underbrace{\alpha \, \nabla^3 f^{\text{train}} [\nabla f^{\text{test}}]}_{\text{bending}}.
# $$
#
# The eigenvalues of $J$ are at least $1 - \alpha S$, so the first part is at least
# $\mu (1 - \alpha S)^2$. The second is there because the inner step is a curved map, and walking a
# curve across a slope changes your height. Its norm is at most $\alpha \rho L$. Every episode thus
# has curvature at least $\tilde\mu$, and so has their mean. That proves the lemma.
#
# The second part can have either sign, and it grows with the slope. On Bump, whose losses are all
# strongly convex, we expect it to make the curvature negative far from the centre, where the slope
# is large.


# %%
def line(points: int) -> Tensor:
    return torch.linspace(-6, 6, points, dtype=torch.float64)[:, None]


def profile(alpha: float) -> pd.DataFrame:
    bump, w = problems.bump(alpha, given.seed), line(97)
    F, curvature = bump.tasks(w)[0].numpy(), least_curvature(bump, w).numpy()
    columns = {"w": w.ravel().numpy(), "lemma": modulus(bump)}
    return pd.concat(
        pd.DataFrame(columns | {"task": i + 1, "F": F[:, i], "curvature": curvature[:, i]})
        for i in range(bump.n)
    )


tasks = chart(width=270).mark_line().encode(x="w:Q", color="task:N")
scale = alt.Scale(domain={"unionWith": [-2, 1.5]})
bends = tasks.encode(y=alt.Y("curvature:Q", title="second derivative", scale=scale))
floor = chart(width=270).mark_line(color=GREY, strokeDash=[5, 4]).encode(x="w:Q", y="lemma:Q")
explore(
    profile,
    tasks.encode(y=alt.Y("F:Q", title="loss after adaptation")).properties(title="Bump's tasks")
    | (bends + floor).properties(title="Their curvature, and the lemma's bound"),
    "The dashed line is the lemma's lower bound $\\tilde\\mu$. Raise `alpha`, and look for a curve "
    "that dips below zero. Such a task is no longer convex, although each of its losses is.",
    start={"alpha": given.alpha},
    alpha=[0.0, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7],
)

# %% [markdown]
# ## How cautious is the lemma?
#
# Now take the least curvature over all tasks and all of $W$, for each $\alpha$. Quad's Hessians do
# not depend on $w$. For Bump we search a fine grid.

# %%
alphas = np.union1d(np.arange(0, 1 / S, 0.02), [given.alpha])
cases = {"Quad": (problems.quad, doubles([[0, 0]])), "Bump": (problems.bump, line(601))}
sweep = {}
for name, (build, w) in cases.items():
    built = [build(a, given.seed) for a in alphas.tolist()]
    least = [least_curvature(problem, w).min().item() for problem in built]
    sweep[name] = pd.DataFrame({"lemma": map(modulus, built), "least": least}, index=alphas)

fig, axes = plt.subplots(1, 2, figsize=(8, 3.2))
for ax, (name, frame) in zip(axes, sweep.items(), strict=True):
    ax.axhline(0, color="black", linewidth=0.6)
    ax.plot(alphas, frame["lemma"], color=GREY, label="bound")
    ax.plot(alphas, frame["least"], "o", color=BLUE, markersize=3, label="actual")
    outcome = "stays convex" if frame["least"].min() > 0 else "loses its convexity"
    name_curves(ax).set(title=f"{name} {outcome}", xlabel=r"$\alpha$", ylabel="least curvature")
show(fig, "Smallest Hessian eigenvalue against Lemma 2. The panels have different scales.")

# %%
positive_so_far = (sweep["Bump"] > 0).cummin()
certified, convex = (alphas[positive_so_far[column]].max() for column in ("lemma", "least"))
notebook.say(
    f"Trying $\\alpha$ in steps of 0.02, the lemma proves Bump convex up to {certified:.2f}, and "
    f"Bump is in fact convex up to {convex:.2f}. The lemma has to assume that the steepest slope, "
    "the sharpest bend and the flattest bowl all meet at one point, in every episode."
)

# %% [markdown] tags=["claim:C3"]
# ## A gap in the printed proof (C3)
#
# The supplement argues differently. It bounds $\| \nabla \hat F_i(u) - \nabla \hat F_i(v)
# \|$ from below, and in step (40) it uses, for vectors $x_j$ that belong to the episodes,
#
# $$
# \| \text{mean}_j \, J_j x_j \| \ge (1 - \alpha S) \, \| \text{mean}_j \, x_j \|.
# $$
#
# This is true of one matrix. But each episode has its own $J_j$, and different matrices can make
# vectors cancel that did not cancel before. Step (41) does the same with the test Hessians. Here
# are two quadratic episodes, with $\alpha = \frac12$, $S = 1$ and $u - v = (1, 0)$:
#
# $$
# \text{train: } \begin{pmatrix} 1 & 0 \\ 0 & 0 \end{pmatrix},
# \begin{pmatrix} 1 & 0 \\ 0 & 1 \end{pmatrix} \qquad
# \text{test: } \begin{pmatrix} 2 & 1 \\ 1 & 2 \end{pmatrix},
# \begin{pmatrix} 2 & -3 \\ -3 & 10 \end{pmatrix}.
# $$

# %%
train = doubles([[[1, 0], [0, 0]], [[1, 0], [0, 1]]])
test = doubles([[[2, 1], [1, 2]], [[2, -3], [-3, 10]]])
mu, zero = torch.linalg.eigvalsh(test).min().item(), doubles([[0, 0], [0, 0]])
mixed = TheoryProblem(
    Quad(train, zero), Quad(test, zero), (2,), 0.5, 1, Constants(L=11, S=1, rho=0, mu=mu)
)
J = torch.eye(2) - mixed.alpha * train
x = test @ J @ doubles([[1], [0]])
left, right = (J @ x).mean(0).norm().item(), (1 - mixed.alpha) * x.mean(0).norm().item()
mixed_curvature = least_curvature(mixed, zero[:1]).item()
notebook.say(
    f"Step (40) would need its left side, {left:.3f}, to be at least {right:.3f}. The lemma itself "
    f"needs only that the least curvature, {mixed_curvature:.3f}, is at least {modulus(mixed):.3f}."
)

# %% [markdown]
# The proof has a second gap. Gradients that move apart do not make a function convex: those of
# $-w^2$ move apart just as fast as those of $w^2$. Neither gap harms the result, since the argument
# by Hessians above needs neither step. That argument rests on its formula, so we check the formula
# against automatic differentiation.

# %%
bump, episode = problems.bump(given.alpha, given.seed), torch.arange(9).repeat(50)
w = line(len(episode)).requires_grad_()
f_train, f_test, one = bump.train[episode], bump.test[episode], torch.ones_like(w)
u, second = w - bump.alpha * f_train.gradient(w), f_train.hessian_times(w, one)
flattened = (1 - bump.alpha * second) ** 2 * f_test.hessian_times(u, one)
bent = bump.alpha * jacobian(second, w)[..., 0] * f_test.gradient(u)
formula = (flattened - bent).detach()
automatic = jacobian(jacobian(bump.adapted_losses(w, episode[:, None]), w), w).detach().view(-1, 1)
notebook.say(
    f"At {len(w)} points of Bump the two differ by {(formula - automatic).abs().max():.0e} at most."
)

# %% [markdown]
# ## Verdicts

# %%
lemma_claim = claims.claim(
    "CMS-D-lemma2",
    r"Lemma 2: for $\alpha S < 1$, each task's loss after adaptation has a curvature of at "
    r"least $\mu(1 - \alpha S)^2 - \alpha L \rho$.",
    *(
        claims.at_most(f"bound against curvature on {name}", f["lemma"], f["least"], 1e-12)
        for name, f in sweep.items()
    ),
    claims.at_most("the same in the example for step (40)", modulus(mixed), mixed_curvature),
    claims.equal("equality for a parabola", hand["curvature"], hand["lemma"], 1e-12),
    claims.equal("our Hessian against automatic differentiation", formula, automatic, 1e-12),
)

# %%
here = {name: frame.loc[given.alpha] for name, frame in sweep.items()}
notebook.conclude(
    f"With an inner step of $\\alpha = {given.alpha:g}$, Lemma 2 promises a curvature of at least "
    f"{here['Quad']['lemma']:.2f} on our problem Quad and {here['Bump']['lemma']:.2f} on Bump. The "
    f"least curvatures are in fact {here['Quad']['least']:.2f} and {here['Bump']['least']:.2f}. "
    f"The lemma proves that Bump stays convex for steps up to {certified:.2f}, and it does so up "
    f"to {convex:.2f}. The printed proof has a gap, which a direct look at the Hessian closes.",
    lemma_claim,
)

# %% [markdown]
# ## Exercises

# %% [markdown]
# **Exercise 1.** Let the train loss be $a u^2/2$ and the test loss $b u^2/2$. What is the curvature
# after adaptation? Can any inner step make it negative?
#
# <details><summary>Solution</summary>
#
# The step multiplies $w$ by $1 - \alpha a$, so the curvature is $b(1 - \alpha a)^2$. A square is
# never negative, however long the step. Losing convexity takes a third derivative, which a parabola
# lacks.
#
# ```python
# for step in (0.1, 0.5, 3):
#     halves = Quad.on_line(0, curvature=2), Quad.on_line(0, curvature=5)
#     curvature = least_curvature(TheoryProblem(*halves, (1,), step), doubles([[1]]))
#     assert np.isclose(curvature.item(), 5 * (1 - 2 * step) ** 2)
# ```
#
# </details>

# %% [markdown]
# **Exercise 2.** Bump has $\mu = 0.6$, $S = 1.4$ and $\rho = 0.4$. On $W = [-r, r]$ its slope is at
# most $L = r + 0.4(1 + \alpha)$. For $\alpha = 0.1$, find the largest radius $r$ at which Lemma 2
# still proves it convex.
#
# <details><summary>Solution</summary>
#
# We need $0.6 \cdot 0.86^2 > 0.04 (r + 0.44)$, so $r < 10.654$. The guarantee is lost on a wide
# enough set, because the bending term grows with the slope.
#
# ```python
# assert modulus(problems.bump(0.1, given.seed, radius=10.65)) > 0
# assert modulus(problems.bump(0.1, given.seed, radius=10.66)) < 0
# ```
#
# </details>

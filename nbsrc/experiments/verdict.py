"""A comparison in words: what to use, how much better it is, and what happens to the worst task."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from nbsrc.experiments.contest import Entrant, Pick
from nbsrc.experiments.leads import Standings, UncertainMean
from nbsrc.experiments.statistics import readable

# A true lead of this many standard errors is found four times in five, even from five runs: it is
# Student's 97.5% point for those, 2.78, plus the normal 80% point, 0.84.
DETECTABLE = 3.6
CLOSE = 0.05  # Methods that surely differ by less than this share of the score are as good.
SAFE = "mixed"  # The method to fall back on, where it has entered.


def number(value: float) -> str:
    """Three digits, and no exponent where a reader would expect none."""
    return readable(float(f"{value:.3g}"))


def _with_interval(estimate: UncertainMean) -> str:
    lead, low, high = estimate.interval()
    span = "" if math.isnan(low) else f" (95% interval {number(low)} to {number(high)})"
    return number(lead) + span


def _leads(lead: UncertainMean, other: str) -> str:
    """Such as 'leads joint by 2 (95% interval 1 to 3)'."""
    if not lead.mean and not lead.margin:
        return f"ties with {other}"
    size = lead._replace(mean=abs(lead.mean))
    return f"{'leads' if lead.mean >= 0 else 'trails'} {other} by {_with_interval(size)}"


def _listing(names: list[str], word: str) -> str:
    if len(names) > 3:
        names = [*names[:2], f"{len(names) - 2} others"]
    return f" {word} ".join([", ".join(names[:-1]), names[-1]] if len(names) > 1 else names)


@dataclass(frozen=True)
class Verdict:
    """`listed` are the methods to choose from. Any others in `standings` are there as a check."""

    standings: Standings
    listed: list[str]
    baselines: Collection[str]
    metric: str

    def __str__(self) -> str:
        return f"{self.what_to_use()} {self.how_much_better()} {self.worst_task()}"

    @cached_property
    def leader(self) -> str:
        """The listed method with the best mean, but the mixed model unless that clearly beats it.

        On few tasks, the best of many flexible methods often leads by luck, and then does worse on
        new tasks. So it must lead by half its 95% margin, which is at least one standard error.
        """
        ranked = self.standings.ranked(self.listed)
        if SAFE not in ranked or SAFE not in self.baselines:
            return ranked[0]
        leads = {method: self.standings.lead(method, SAFE) for method in ranked}
        return next((m for m, lead in leads.items() if lead.mean > lead.margin / 2), SAFE)

    @cached_property
    def _better_baseline(self) -> str | None:
        """The method with the best mean, if it is not on the list."""
        best = self.standings.ranked(self.standings.methods)[0]
        lead = self.standings.lead(best, self.leader)
        by_luck = self.leader == SAFE and not lead.mean > lead.margin / 2
        return None if best in self.listed or by_luck else best

    def _others(self, methods: list[str]) -> list[str]:
        return [method for method in self.standings.ranked(methods) if method != self.leader]

    def what_to_use(self) -> str:
        """The advice, and how sure it is."""
        standings, leader = self.standings, self.leader
        if best := self._better_baseline:
            lead = standings.lead(best, leader)
            beats = "beats" if lead.interval().sign > 0 else "seems to beat"
            return (
                f"The baseline {best} {beats} every method on your list, so add it: "
                f"it {_leads(lead, f'your best, {leader},')}."
            )
        if not (rivals := standings.rivals(self.listed, leader)):
            beaten = _listing(self._others(self.listed), "and")
            return f"Use {leader}, which is surely ahead of {beaten}."
        lead = standings.lead(leader, rivals[0])
        return (
            f"Use {leader} for now, {'though' if lead.mean >= 0 else 'as the safer choice, since'} "
            f"we cannot tell yet whether it beats {_listing(rivals, 'or')}: "
            f"it {_leads(lead, rivals[0])}, and {self._what_would_settle(lead)}."
        )

    def _what_would_settle(self, lead: UncertainMean) -> str:
        if math.isnan(lead.margin):
            return "it takes more seeds to say how sure that is"
        if abs(lead.mean) + lead.margin <= CLOSE * abs(self.standings.mean(self.leader).mean):
            return f"either will do, since they are within {CLOSE:.0%} of each other"
        error = math.hypot(lead.task_error, lead.luck_error)
        factor = (DETECTABLE * error / lead.mean) ** 2 if lead.mean else math.inf
        counts = {
            "tasks": (len(self.standings.tasks), lead.task_error),
            "seeds": (self.standings.rows["seed"].nunique(), lead.luck_error),
        }
        short = {unit: count for unit, (count, part) in counts.items() if part >= error / 2}
        if factor > 100:
            return f"only far more {' and '.join(short)} could settle that"
        # Student's interval needs about two more than a normal one would.
        needed = {unit: max(count * factor + 2, 1.5 * count) for unit, count in short.items()}
        amounts = [f"{math.ceil(float(f'{count:.2g}')):,} {unit}" for unit, count in needed.items()]
        return f"about {' and '.join(amounts)} would settle a gap of that size"

    def how_much_better(self) -> str:
        """Against the best of the other kind, network or baseline, and else the runner-up."""
        standings, leader, others = self.standings, self.leader, self._others(self.listed)
        is_baseline = leader in self.baselines
        other = next((m for m in others if (m in self.baselines) != is_baseline), others[0])
        own, theirs = standings.mean(leader).mean, standings.mean(other).mean
        count, lead = len(standings.tasks), standings.lead(leader, other)
        tasks = f"{count:,} test tasks" if count > 1 else "the one test task"
        sentence = f"On {tasks}, the {self.metric} of {leader} is {number(own)}, "
        if 0 <= own < theirs and not standings.higher_is_better:
            sentence += f"which is {1 - own / theirs:.0%} below the {number(theirs)} of {other}"
        else:
            sentence += f"against {number(theirs)} for {other}"
        # The first sentence may have given this gap already.
        if self._better_baseline or other not in standings.rivals(self.listed, leader)[:1]:
            gap = _with_interval(lead._replace(mean=abs(lead.mean)))
            sentence += f", {'a lead' if lead.mean >= 0 else 'a shortfall'} of {gap}"
        if count > 1:
            sentence += f", and it does better on {standings.wins(leader, other):,} of the tasks"
            sentence += self._concentration(standings.task_leads(leader, other)) * (lead.mean > 0)
        return sentence + self._first_pair({leader, other}) + "."

    @staticmethod
    def _concentration(leads: np.ndarray) -> str:
        """A remark if a few tasks make up most of a lead."""
        gains = np.sort(leads)[::-1].clip(0).cumsum()
        few = int(np.searchsorted(gains, 0.8 * gains[-1])) + 1
        if not gains[-1] or len(leads) < 5 or few > max(2, len(leads) // 20):
            return ""
        return f", though {gains[few - 1] / gains[-1]:.0%} of its gains come from {few} of them"

    def _first_pair(self, compared: set[str]) -> str:
        """The finding on the first two methods, which no third one changes."""
        better, other = self.standings.ranked(self.listed[:2])
        if {better, other} == compared:
            return ""
        lead = self.standings.lead(better, other)
        if not lead.mean:
            return f"; {better} ties with {other}"
        ahead = "is ahead of" if lead.interval().sign > 0 else "may be ahead of"
        return f"; {better} {ahead} {other} by {_with_interval(lead)}"

    def worst_task(self) -> str:
        """The leader's worst task, beside that of the other method that does best on its own."""
        standings, leader = self.standings, self.leader
        other = max(
            self._others(standings.methods), key=lambda m: standings.sign * standings.worst(m).mean
        )
        own, theirs = standings.worst(leader).mean, standings.worst(other).mean
        opening = f"Its worst task, {standings.worst_task(leader)}, scores {number(own)}"
        if standings.sign * (own - theirs) >= 0:
            return (
                f"{opening}, and no other method's worst is better: {other} comes closest with "
                f"{number(theirs)}, a gap of {_with_interval(standings.worst(leader, other))}."
            )
        return (
            f"{opening}, while the worst of {other} scores {number(theirs)}, which is better by "
            f"{_with_interval(standings.worst(other, leader))}."
        )


def lead_over_budget(by_budget: Mapping[int, Standings], networks: list[str]) -> list[str]:
    """A remark wherever one network was surely the best at a smaller budget, and another is now."""
    *earlier, (_, final) = sorted(by_budget.items())
    if len(networks) < 2:
        return []
    leader = final.ranked(networks)[0]
    return [
        f"The lead changes with the budget: at {samples:,} samples {then} was ahead of {leader}."
        for samples, standings in earlier
        if (then := standings.ranked(networks)[0]) != leader
        and leader not in standings.rivals(networks)
        and then not in final.rivals(networks)
    ]


def harm(by_task: pd.DataFrame) -> list[str]:
    """A remark on the test task whose error adapting multiplies most, if it doubles."""
    errors = by_task.groupby(["method", "task"], sort=False)[["before", "score"]].mean()
    factors = errors["score"] / errors["before"]
    if not factors.max() > 2:
        return []
    method, task = factors.idxmax()
    factor = number(factors.max())
    return [f"Adapting makes {method}'s error on the task {task} {factor} times as large."]


def pick_in_words(entrant: Entrant, pick: Pick) -> str:
    """What tuning picked, and where that is no adaptation or an end of what was tried."""
    last, earliest = entrant.stops[0], entrant.stops[-1]

    def edge(value: float, tried: tuple[float, ...]) -> str:
        ends = {min(tried): " (the lowest tried)", max(tried): " (the highest tried)"}
        return ends.get(value, "") if len(tried) > 1 else ""

    parts = []
    if isinstance(pick.value, str):
        parts.append(f"{entrant.searched}={pick.value}")
    elif entrant.searched:
        parts.append(f"{entrant.searched}={pick.value:g}{edge(pick.value, entrant.values)}")
    if last > earliest:
        where = {last: " (all that it had)", earliest: " (the earliest stop tried)"}
        parts.append(f"{pick.stop:,} iterations{where.get(pick.stop, '')}")
    rates = tuple(alpha for alpha in entrant.alphas if alpha)
    moves_at_zero = not entrant.recipe.method.adapts_by_gradient_step or "head" in entrant.options
    if not pick.updates or not (pick.alpha or moves_at_zero):
        parts.append("not to adapt at all")
    elif rates:
        most = " (the most tried)" * (1 < pick.updates == entrant.updates[-1] > entrant.updates[0])
        steps = (
            "a correction"
            if entrant.is_baseline
            else f"{pick.updates} update" + "s" * (pick.updates > 1) + most
        )
        parts.append(f"{steps} at alpha={pick.alpha:g}{edge(pick.alpha, rates)}")
    return ", ".join(parts) or "nothing"

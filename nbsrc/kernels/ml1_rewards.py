"""The rewards and successes of Meta-World's reach and push, for many steps at once.

A position is an array whose last axis is x, y and z, in metres. The constants are Meta-World's.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

SUCCESS_RADIUS = 0.05


class Placement(NamedTuple):
    """Where things are when an episode begins."""

    goal: np.ndarray
    puck: np.ndarray
    fingers: np.ndarray  # The point midway between the two fingertips.
    home: np.ndarray  # Where the reset sends the hand, which stops near it.


class Motion(NamedTuple):
    """Where things are after each step, as arrays of [time, simulator, ...]."""

    puck: np.ndarray
    fingers: np.ndarray
    pads: np.ndarray  # The gripper's left and right pads, [time, simulator, 2, 3].
    opening: np.ndarray  # From 0, a shut gripper, to 1.
    squeeze: np.ndarray  # The gripper's control: from −1, which opens it, to 1.


Outcome = tuple[np.ndarray, np.ndarray]  # Each step's reward, and whether it is a success.


def distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The straight-line distance between positions."""
    return np.sqrt(np.square(a - b).sum(-1))


def progress(gap: np.ndarray, first_gap: np.ndarray) -> np.ndarray:
    """v1's f(d) = max(0, 1000 (d₀ − d + exp(−d²/0.01) + exp(−d²/0.001)))."""
    bonus = np.exp(-(gap**2) / 0.01) + np.exp(-(gap**2) / 0.001)
    return 1000 * np.maximum(first_gap - gap + bonus, 0)


def closeness(gap: np.ndarray, low: float, high: float, margin: np.ndarray) -> np.ndarray:
    """v2's score for a gap: 1 from `low` to `high`, falling to 0.1 at `margin` outside them."""
    return 1 / (1 + 9 * ((gap - gap.clip(low, high)) / margin) ** 2)


def soft_and(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The Hamacher product of two scores up to 1, of which `a` is positive: 1 only if both are."""
    return a * b / (a + b - a * b)


def reach_v1(start: Placement, now: Motion) -> Outcome:
    """The fingers' progress to the goal."""
    gap = distance(now.fingers, start.goal)
    return progress(gap, distance(start.fingers, start.goal)), gap <= SUCCESS_RADIUS


def reach_v2(start: Placement, now: Motion) -> Outcome:
    """Up to 10 for the fingers' closeness to the goal."""
    gap = distance(now.fingers, start.goal)
    arrival = closeness(gap, 0, SUCCESS_RADIUS, distance(start.home, start.goal))
    return 10 * arrival, gap <= SUCCESS_RADIUS


def push_v1(start: Placement, now: Motion) -> Outcome:
    """Minus the distance to the puck, plus its progress on the table while the fingers are near."""
    reach = distance(now.fingers, now.puck)
    gap, first_gap = (distance(puck[..., :2], start.goal[:2]) for puck in (now.puck, start.puck))
    success = distance(now.puck, start.goal) <= SUCCESS_RADIUS  # As in v2, with the height.
    return (reach < 0.05) * progress(gap, first_gap) - reach, success


def push_v2(start: Placement, now: Motion) -> Outcome:
    """Up to 2 for the grasp, more once the puck is between the fingers, and 10 at the goal."""
    gap, grasp = distance(now.puck, start.goal), _grasp(start, now)
    arrival = closeness(gap, 0, SUCCESS_RADIUS, distance(start.puck, start.goal))
    holding = (distance(now.fingers, now.puck) < 0.02) & (now.opening > 0)
    on_the_way = np.where(holding, 1 + 4 * grasp + 5 * arrival, 2 * grasp)
    return np.where(gap < SUCCESS_RADIUS, 10.0, on_the_way), gap <= SUCCESS_RADIUS


def _grasp(start: Placement, now: Motion) -> np.ndarray:
    """From 0 to 1: half for having the gripper around the puck, half for squeezing it there."""
    pads = now.pads[..., 1]  # The gripper closes along y.
    margins = abs(abs(pads - start.puck[1]) - 0.05)
    beside = closeness(abs(pads - now.puck[..., 1:2]), 0.015, 0.05, margins)
    gap, first_gap = (distance(at.fingers[..., ::2], at.puck[..., ::2]) for at in (now, start))
    in_line = closeness(gap, 0, 0.005, first_gap - 0.005)  # In x and z.
    around = soft_and(soft_and(beside[..., 0], beside[..., 1]), in_line)
    return (around + soft_and(around, (around > 0.97) * now.squeeze.clip(0, 1))) / 2


REWARDS: dict[tuple[str, str], Callable[[Placement, Motion], Outcome]] = {
    ("reach-v3", "v1"): reach_v1,
    ("reach-v3", "v2"): reach_v2,
    ("push-v3", "v1"): push_v1,
    ("push-v3", "v2"): push_v2,
}

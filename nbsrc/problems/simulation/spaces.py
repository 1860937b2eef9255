"""Between Gymnasium's spaces and the vectors that a policy takes and gives. Needs no torch."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from nbsrc.parameters import BadInput

Space = spaces.Space[Any]
# A bound this far out, such as the largest float or integer, only stands for infinity.
FAR, FAR_WHOLE = 1e18, 2**31 - 1
CHOICES = spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary


def plain(value: Any) -> Any:
    """A torch tensor's numbers, whatever its device and gradient. Any other value as it is."""
    return value.tolist() if hasattr(value, "detach") else value


def _leaves(space: Any, name: str) -> Iterator[tuple[str, Space]]:
    """The spaces inside a Dict, Tuple or OneOf, in order, each with the way to it."""
    if isinstance(space, spaces.Dict | spaces.Tuple | spaces.OneOf):
        if isinstance(space, spaces.OneOf):
            yield name, spaces.Discrete(len(space))  # Which of them is meant.
        parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        for key, part in parts:
            yield from _leaves(part, f"{name}[{key!r}]")
    else:
        yield name, space


def check_spaces(env: Any) -> None:
    """Refuse, by its place, a space that is no fixed number of numbers and choices."""
    acted, seen = (
        _leaves(getattr(env, name, None), name) for name in ("action_space", "observation_space")
    )
    for name, leaf in acted:
        if not isinstance(leaf, spaces.Box | CHOICES):
            raise BadInput(
                f"{name} is {leaf!r:.100}, but a policy acts only in a Box, Discrete, "
                "MultiDiscrete or MultiBinary, or in a Tuple, Dict or OneOf of those."
            )
    for name, leaf in seen:
        try:
            spaces.flatdim(leaf)
        except (AttributeError, NotImplementedError, ValueError):
            raise BadInput(
                f"{name} is {leaf!r:.100}, but a policy sees a fixed number of numbers. "
                "Turn it into those with gymnasium.wrappers.TransformObservation."
            ) from None
    if not spaces.flatdim(env.action_space):
        raise BadInput(f"action_space is {env.action_space}, which leaves nothing to do.")


def features(space: Space, observation: Any, format1: bool = False) -> np.ndarray:
    """An observation as a vector, once it is seen to fit its space and be finite.

    A choice is one-hot. Bytes from 0 to 255, such as pixels, are scaled to [0, 1], though not for
    a run of `format1`, which never saw them so.
    """
    seen = _flattened(space, observation, format1)
    if not np.isfinite(seen).all():
        raise BadInput(f"An observation is not finite in float32: {observation!r:.200}.")
    return seen


def _flattened(space: Space, x: Any, format1: bool) -> np.ndarray:
    if isinstance(space, spaces.Box):
        if (seen := np.array(plain(x), dtype=np.float32)).shape != space.shape:
            raise BadInput(
                f"An observation has shape {seen.shape}, but observation_space says {space.shape}."
            )
        is_bytes = space.dtype == np.uint8 and not format1 and (space.high == 255).all()
        return seen.ravel() / 255 if is_bytes else seen.ravel()
    try:
        if isinstance(space, spaces.Dict):
            parts = [(part, x[key]) for key, part in space.items()]
        elif isinstance(space, spaces.Tuple):
            parts = list(zip(space.spaces, x, strict=True))
        else:
            x = _choice(space, x) if isinstance(space, CHOICES) else x
            return np.asarray(spaces.flatten(space, x), dtype=np.float32)
    except (LookupError, TypeError, ValueError) as error:
        raise BadInput(f"The observation {x!r:.200} is not in {space!r:.200}.") from error
    return np.concatenate([np.empty(0, np.float32), *(_flattened(*p, format1) for p in parts)])


def _choice(space: Space, x: Any) -> Any:
    """In the space's own type. Gymnasium would give one that is out of range another's place."""
    given = np.reshape(plain(x), space.shape or ())
    whole = given.astype(space.dtype)
    if (whole != given).any() or not space.contains(whole):
        raise ValueError("It is out of range.")
    return whole


def _choice_sizes(space: Space) -> list[int]:
    if isinstance(space, spaces.Discrete):
        return [int(space.n)]
    if isinstance(space, spaces.MultiDiscrete):
        return space.nvec.ravel().tolist()
    return [2] * spaces.flatdim(space) if isinstance(space, spaces.MultiBinary) else []


@dataclass
class Actions:
    """Turns a policy's action into one of `space`.

    The policy's action holds a number for each axis of each Box, and then an index for each choice.
    With `format1`, a Box is treated as it was for the runs that were stored in that format.
    """

    space: Space
    format1: bool = False

    def __post_init__(self) -> None:
        leaves = [leaf for _, leaf in _leaves(self.space, "")]
        boxes = [leaf for leaf in leaves if isinstance(leaf, spaces.Box)]
        self.choices = tuple(size for leaf in leaves for size in _choice_sizes(leaf))
        self.axes = sum(map(spaces.flatdim, boxes))
        self._scales = [self._scale(box) for box in boxes]

    def _scale(self, box: spaces.Box) -> tuple[np.ndarray, np.ndarray]:
        """Where the policy's 0 lies in the box, and how far its ±1 reach from there."""
        bounded, whole = box.bounded_below & box.bounded_above, box.low.dtype.kind != "f"
        precision = np.float64 if whole else np.promote_types(box.low.dtype, np.float32)
        low, high = box.low.astype(precision), box.high.astype(precision)
        nearest_zero = np.zeros_like(low)
        if not self.format1:
            far = FAR_WHOLE if whole else min(FAR, float(np.finfo(box.low.dtype.name).max))
            bounded = bounded & (low > -far) & (high < far)
            nearest_zero = nearest_zero.clip(low, high)
            if whole:  # The two end values get as wide a share as those between them.
                low, high = low - 0.5, high + 0.5
        low, high = np.where(bounded, low, -1), np.where(bounded, high, 1)
        return np.where(bounded, (high + low) / 2, nearest_zero), high / 2 - low / 2

    def __call__(self, action: np.ndarray) -> Any:
        flat = np.ravel(action)
        numbers, indices = iter(flat[: self.axes]), iter(flat[self.axes :])
        return self._built(self.space, numbers, indices, iter(self._scales))

    def _built(
        self, space: Any, numbers: Iterator[Any], indices: Iterator[Any], scales: Iterator[Any]
    ) -> Any:
        """An action of `space`, from as many of the numbers and indices as it needs."""
        if isinstance(space, spaces.Box):
            centre, reach = next(scales)
            own = np.fromiter(numbers, np.float32, centre.size).reshape(space.shape)
            control = centre + own * reach
            if space.low.dtype.kind != "f" and not self.format1:
                control = control.round()
            return np.asarray(control.clip(space.low, space.high), space.dtype)
        if isinstance(space, spaces.Discrete):
            return int(space.start) + int(next(indices))
        if isinstance(space, CHOICES):
            shape = space.shape or ()
            picked = np.fromiter(indices, np.int64, math.prod(shape)).reshape(shape)
            return np.asarray(picked + getattr(space, "start", 0), space.dtype)
        if isinstance(space, spaces.Dict):
            return {key: self._built(part, numbers, indices, scales) for key, part in space.items()}
        chosen = int(next(indices)) if isinstance(space, spaces.OneOf) else None
        parts = tuple(self._built(part, numbers, indices, scales) for part in space.spaces)
        return parts if chosen is None else (chosen, parts[chosen])

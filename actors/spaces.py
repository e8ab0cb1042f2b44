"""Translation between an env's spaces and a network's inputs and outputs.

Spaces are held as plain data, so that a checkpoint can describe them without the env.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from actors.errors import InputError

Description = dict[str, Any]
MAX_FEATURES = 1 << 22


def describe_observations(space: spaces.Space) -> Description:
    match space:
        case spaces.Box() | spaces.MultiBinary():
            return {"kind": "array", "shape": list(space.shape), "dtype": str(space.dtype)}
        case spaces.Discrete() | spaces.MultiDiscrete():
            sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
            starts = np.ravel(space.start).tolist()
            return {"kind": "choices", "sizes": np.ravel(sizes).tolist(), "starts": starts}
        case spaces.Dict() | spaces.Tuple():
            items = sorted(space.items()) if isinstance(space, spaces.Dict) else enumerate(space)
            parts = [[key, describe_observations(part)] for key, part in items]
            return {"kind": "parts", "parts": parts}
    raise InputError(
        f"The env observes {space}, which troupe cannot feed to a network. Wrap the env so that "
        "it gives Box, Discrete, MultiDiscrete or MultiBinary values, or a Dict or Tuple of them."
    )


def describe_actions(space: spaces.Space) -> Description:
    match space:
        case spaces.Discrete():
            return {"kind": "discrete", "n": int(space.n), "start": int(space.start)}
        case spaces.Box():
            bounds = {"low": space.low.tolist(), "high": space.high.tolist()}
            return {"kind": "box", "dtype": str(space.dtype), **bounds}
    raise InputError(
        f"The env acts in {space}, and troupe serves Discrete and Box actions. "
        "Wrap the env so that it takes one of those."
    )


def _features(description: Description) -> int:
    match description["kind"]:
        case "array":
            return math.prod(description["shape"])
        case "choices":
            return sum(description["sizes"])
    return sum(_features(part) for _, part in description["parts"])


def _flatten(description: Description, values: Any, count: int) -> NDArray[np.float32]:
    match description["kind"]:
        case "array":
            return np.array(values, np.float32).reshape(count, _features(description))
        case "choices":
            sizes = np.array(description["sizes"])
            chosen = np.reshape(values, (count, len(sizes))) - description["starts"]
            if ((chosen < 0) | (chosen >= sizes)).any():
                raise ValueError(f"The observation {values} lies outside the env's space.")
            one_hot = np.zeros((count, sizes.sum()), np.float32)
            np.put_along_axis(one_hot, chosen + sizes.cumsum() - sizes, 1.0, axis=1)
            return one_hot
    return np.hstack([_flatten(part, values[key], count) for key, part in description["parts"]])


class ObservationCodec:
    """Images become uint8 [channels, height, width]; all else becomes a float32 vector."""

    def __init__(self, description: Description) -> None:
        self._description = description
        shape = description.get("shape", [])
        self.is_image = (
            description.get("dtype") == "uint8" and len(shape) in (2, 3) and sorted(shape)[-2] > 4
        )
        self._channels_last = self.is_image and len(shape) == 3 and shape[2] < shape[0]
        self.shape: tuple[int, ...] = (_features(description),)
        if self._channels_last:
            self.shape = (shape[2], shape[0], shape[1])
        elif self.is_image:
            self.shape = (1, *shape)[-3:]
        if math.prod(self.shape) > MAX_FEATURES:
            raise InputError(
                f"One observation has {math.prod(self.shape):,} values, over the limit of "
                f"{MAX_FEATURES:,}. Wrap the env to make it smaller."
            )

    def encode(self, observations: Any, count: int) -> NDArray:
        """A fresh [count, *shape] array from a batch, or from one observation if `count` is 1."""
        if not self.is_image:
            return _flatten(self._description, observations, count)
        images = np.array(observations, np.uint8)
        if self._channels_last:
            return images.reshape(count, *self._description["shape"]).transpose(0, 3, 1, 2)
        return images.reshape(count, *self.shape)

    def check_shape(self, observation: Any) -> None:
        """Catch an array that has the right size but another layout, such as a transposed image."""
        expected = self._description.get("shape")
        if expected is not None and list(np.shape(observation)) != expected:
            raise ValueError(f"Its shape is {np.shape(observation)}, not {tuple(expected)}.")

    def encode_each(self, observations: Sequence[Any]) -> NDArray:
        """Like `encode`, for a list of single observations."""
        if self._description["kind"] == "parts":
            return np.concatenate([self.encode(one, 1) for one in observations])
        return self.encode(observations, len(observations))


class ActionCodec:
    """Networks choose an index from 0, or a point whose bounded axes run from -1 to 1."""

    def __init__(self, description: Description) -> None:
        self.is_discrete = description["kind"] == "discrete"
        if self.is_discrete:
            self.size: int = description["n"]
            self._start: int = description["start"]
            return
        self._dtype = np.dtype(description["dtype"])
        self._low, self._high = np.array(description["low"]), np.array(description["high"])
        self.size = self._low.size
        # Some envs write "unbounded" as the largest float.
        bounded = np.maximum(np.abs(self._low), np.abs(self._high)) < 1e18
        low, high = np.where(bounded, self._low, -1.0), np.where(bounded, self._high, 1.0)
        self._radius = (high - low) / 2
        self._centre = np.clip((high + low) / 2, self._low, self._high)

    def decode(self, actions: NDArray) -> NDArray:
        """The env's actions for a batch of the network's, always within bounds."""
        if self.is_discrete:
            return actions + self._start
        points = self._centre + self._radius * actions.reshape(len(actions), *self._low.shape)
        if self._dtype.kind != "f":
            points = points.round()
        return np.minimum(np.maximum(points, self._low), self._high).astype(self._dtype)

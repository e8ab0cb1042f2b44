"""From a network's outputs to an env's actions, within its masks."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from actors.errors import InputError
from actors.spaces.descriptions import Description

MAX_JOINT_ACTIONS = 1 << 16
# Finite, so that a probability of zero times its logarithm is still zero.
FORBIDDEN = -1e30
UNBOUNDED = 1e18  # Some envs write infinity as the largest float.


def masked[T: (Tensor, NDArray)](outputs: T, masks: T | None) -> T:
    """Logits or Q values, with `FORBIDDEN` wherever the float `masks` are 0."""
    return outputs if masks is None else outputs + (1 - masks) * FORBIDDEN


class ActionCodec:
    """Networks choose indices from 0, or a point whose bounded axes run from -1 to 1.

    Each axis of a MultiDiscrete or MultiBinary space is a choice of its own, with outputs of its
    own. If they are `joint`, as Q values must be, each combination is one output instead.
    """

    def __init__(self, description: Description, joint: bool = False) -> None:
        self.is_discrete, is_multi = description["kind"] != "box", description["kind"] == "multi"
        self.is_grouped, self.is_joint = is_multi and not joint, is_multi and joint
        self.dtype = np.dtype(description.get("dtype", "int64"))
        if not self.is_discrete:
            self._init_box(description)
            return
        self.starts = np.array(description["starts" if is_multi else "start"])
        sizes = np.ravel(description["sizes" if is_multi else "n"])
        self.mask_size, firsts = int(sizes.sum()), sizes.cumsum() - sizes
        self.size: int = math.prod(sizes.tolist()) if self.is_joint else self.mask_size
        if self.is_joint and self.size > MAX_JOINT_ACTIONS:
            raise InputError(
                f"Q-learning needs a value for each of the env's {self.size:,} combinations of "
                f"actions, and the limit is {MAX_JOINT_ACTIONS:,}. Use another algorithm, like ppo."
            )
        # For each axis, which of the env's mask entries are its own; padded to the widest.
        self.groups = firsts[:, None] + np.minimum(np.arange(sizes.max()), sizes[:, None] - 1)
        self._unpadded = (np.arange(sizes.max()) < sizes[:, None]).astype(np.float32)
        self._sent: dict[torch.device, list[Tensor]] = {}
        if self.is_joint:
            self.combinations = np.indices(sizes.tolist()).reshape(len(sizes), -1).T
            self.mask_entries = self.combinations + firsts

    def _init_box(self, description: Description) -> None:
        self.low, self.high = np.array(description["low"]), np.array(description["high"])
        self.size = self.low.size
        bounded = np.maximum(np.abs(self.low), np.abs(self.high)) < UNBOUNDED
        low, high = np.where(bounded, self.low, -1.0), np.where(bounded, self.high, 1.0)
        self.radius = (high - low) / 2
        self.centre = np.clip((high + low) / 2, self.low, self.high)
        lows, highs = (
            np.where(np.abs(edge) < UNBOUNDED, edge - self.centre, side * np.inf)
            for side, edge in ((-1, self.low), (1, self.high))
        )
        # In the network's units, flat
        self.limits = tuple(
            np.where(bounded, side, edge).ravel().astype(np.float32)
            for side, edge in ((-1, lows), (1, highs))
        )

    def by_axis[T: (Tensor, NDArray)](self, outputs: T) -> T:
        """Grouped outputs [..., size] as [..., axes, choices]. Others stay as they are."""
        if not self.is_grouped:
            return outputs
        if isinstance(outputs, Tensor):
            groups, unpadded = self._grouping_on(outputs.device)
            return masked(outputs[..., groups], unpadded)
        return masked(outputs[..., self.groups], self._unpadded)

    def _grouping_on(self, device: torch.device) -> list[Tensor]:
        """A GPU gets them once, since a CUDA graph cannot copy from NumPy."""
        grouping = self._sent.get(device) or [
            torch.as_tensor(each, device=device) for each in (self.groups, self._unpadded)
        ]
        if not torch.compiler.is_exporting():
            self._sent[device] = grouping
        return grouping

    def greedy(self, outputs: NDArray) -> NDArray:
        return self.by_axis(outputs).argmax(-1) if self.is_discrete else outputs

    def decode(self, actions: NDArray) -> NDArray:
        """The env's actions for a batch of the network's, always within bounds."""
        if self.is_discrete:
            choices = self.combinations[actions] if self.is_joint else actions
            choices = choices.reshape(len(actions), *self.starts.shape)
            return (choices + self.starts).astype(self.dtype, copy=False)
        points = self.centre + self.radius * actions.reshape(len(actions), *self.low.shape)
        if self.dtype.kind != "f":
            points = points.round()
        return np.minimum(np.maximum(points, self.low), self.high).astype(self.dtype)

    def encode(self, actions: Any) -> NDArray:
        """Undo `decode`, for a batch. A ValueError says how they do not fit the space."""
        given, shape = np.asarray(actions), (self.starts if self.is_discrete else self.low).shape
        if given.dtype.kind not in "biuf" or given.size != len(given) * math.prod(shape):
            raise ValueError(f"each is {given.dtype}{list(given.shape[1:])}, not of shape {shape}")
        if not np.isfinite(given := given.reshape(len(given), *shape)).all():
            raise ValueError("one is not finite")
        if not self.is_discrete:
            offsets = given.clip(self.low, self.high) - self.centre
            points = offsets / np.where(self.radius > 0, self.radius, 1.0)
            return points.reshape(len(given), -1).astype(np.float32)
        choices, sizes = (given - self.starts).reshape(len(given), -1), self._unpadded.sum(1)
        if (wrong := ((choices < 0) | (choices >= sizes) | (choices % 1 != 0)).any(1)).any():
            raise ValueError(f"{given[wrong][0]} lies outside the action space")
        choices = choices.astype(np.int64)
        if self.is_joint:
            return np.ravel_multi_index(tuple(choices.T), sizes.astype(int).tolist())
        return choices if self.is_grouped else choices[:, 0]

    def allows(self, masks: NDArray, actions: NDArray) -> NDArray[np.bool_]:
        """Whether each of a batch of encoded actions is one that its mask allows."""
        entries = actions + self.groups[:, 0] if self.is_grouped else actions[:, None]
        return np.take_along_axis(masks, entries, 1).all(1)

    def vectors(self, actions: Tensor) -> Tensor:
        """Encoded actions as a network's inputs [..., size]: one-hot, or as the env got them."""
        if not self.is_discrete:
            lows, highs = (torch.as_tensor(each, device=actions.device) for each in self.limits)
            return actions.clamp(lows, highs)
        firsts = torch.as_tensor(self.groups[:, 0], device=actions.device)
        chosen = actions + firsts if self.is_grouped else actions[..., None]
        return actions.new_zeros(*chosen.shape[:-1], self.size).scatter_(-1, chosen, 1).float()

    def is_mask(self, mask: Any, may_be_stacked: bool, may_be_empty: bool = False) -> bool:
        """Whether it has the right entries, and leaves a choice on every axis."""
        try:
            entries = self._entries(mask, may_be_stacked)
        except TypeError, ValueError:
            return False
        if entries.dtype != bool and not (entries.dtype.kind in "iuf" and entries.min() >= 0):
            return False  # Such as the 0 and minus infinity that some add to logits
        return may_be_empty or bool(entries[self.groups].any(axis=1).all())

    def read_masks(self, masks: Sequence[Any], may_be_stacked: bool) -> NDArray:
        """An env's masks as floats [B, size]. A final one may be None or empty, and allows all."""
        none = np.zeros(self.mask_size)
        rows = [none if mask is None else self._entries(mask, may_be_stacked) for mask in masks]
        allowed = np.array(rows, bool)
        allowed[~allowed[:, self.groups].any(axis=2).all(axis=1)] = True
        joint = allowed[:, self.mask_entries].all(axis=2) if self.is_joint else allowed
        return joint.astype(np.float32)

    def _entries(self, mask: Any, may_be_stacked: bool) -> NDArray:
        """Within a stacked observation there is a stack of masks, whose last counts."""
        flat = np.hstack(mask) if isinstance(mask, tuple) else np.asarray(mask)
        return flat.reshape(-1 if may_be_stacked else 1, self.mask_size)[-1]

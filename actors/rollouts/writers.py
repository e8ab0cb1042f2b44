"""Between unrolls and the n-step transitions that a replay holds.

Each env is a stream of rows. A row has one step and the frame that it led to; a row that is
not `valid` has the first frame of an episode. A transition is a window on that stream: K rows whose
frames are its observation, then its n steps.
"""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from actors.agent import Arrays
from actors.policies.base import Policy
from actors.rollouts.unrolls import Unroll

# So that a transition whose error was once zero is looked at again.
LEAST_PRIORITY = 1e-4


class Items(NamedTuple):
    """The arguments of the replay client's `add_windows`, and the timesteps that they add."""

    rows: Arrays  # [B, R, ...]
    window: int
    priorities: NDArray | None  # [B, R - window + 1]
    keep: NDArray[np.bool_]  # The same
    steps: int


class ReplayWriter(Protocol):
    def items(self, unroll: Unroll) -> Items | None:
        """What to insert, now that this unroll has been played. Every unroll comes, in order."""


class Streams:
    """It leads each env's new rows with the `window - 1` before them, which at first are zeros."""

    def __init__(self, window: int) -> None:
        self.window, self._earlier = window, dict[str, NDArray]()

    def extend(self, new: Arrays) -> Arrays:
        """From arrays [T, B, ...] to rows [B, window - 1 + T, ...]."""
        rows: Arrays = {}
        for name, array in new.items():
            if name not in self._earlier:
                shape = (array.shape[1], self.window - 1, *array.shape[2:])
                self._earlier[name] = np.zeros(shape, array.dtype)
            rows[name] = np.concatenate([self._earlier[name], array.swapaxes(0, 1)], axis=1)
            self._earlier[name] = rows[name][:, 1 - self.window :]
        return rows


class NStepWriter:
    """With the Q values "action" and "value" among the extras, priorities are n-step errors."""

    def __init__(self, policy: Policy, n_step: int, gamma: float) -> None:
        self._frame_stack, self._unit = policy.spec.frame_stack, policy.reward_scale.unit
        self._window, self._gamma = self._frame_stack + n_step, gamma
        self._streams, self._has_begun = Streams(self._window), False

    def items(self, unroll: Unroll) -> Items:
        extras, depth, recorded, priorities = unroll.extras, self._frame_stack, {}, None
        if "value" in extras:
            taken = np.take_along_axis(extras["action"], unroll.actions[..., None], 2)[..., 0]
            recorded = {"taken": taken, "values": extras["value"][1:]}
        rows = self._extend(unroll, recorded)
        keep = rows["valid"][:, depth:][:, : len(unroll.valid)]
        if recorded:
            priorities = self._errors(rows).reshape(keep.shape) + LEAST_PRIORITY
        stored = {name: array for name, array in rows.items() if name not in recorded}
        return Items(stored, self._window, priorities, keep, int(keep.sum()))

    def _errors(self, rows: Arrays) -> NDArray:
        windows = {
            name: sliding_window_view(array, self._window, axis=1).reshape(-1, self._window)
            for name, array in rows.items()
            if name not in ("frames", "actions")
        }
        returns, discounts, steps = n_step(windows, self._frame_stack, self._gamma)
        future = windows["values"][np.arange(len(steps)), self._frame_stack - 1 + steps]
        targets = returns / float(self._unit) + discounts * future
        return np.abs(targets - windows["taken"][:, self._frame_stack])

    def _extend(self, unroll: Unroll, recorded: Arrays) -> Arrays:
        frames = unroll.observations[:, :, -(unroll.observations.shape[2] // self._frame_stack) :]
        rows = self._streams.extend(unroll.steps() | recorded | {"frames": frames[1:]})
        if not self._has_begun:
            rows["frames"][:, self._window - 2], self._has_begun = frames[0], True
        return rows


class NStep(NamedTuple):
    """A transition's target is `returns + discounts * value of the state after steps`."""

    returns: NDArray[np.float32]
    discounts: NDArray[np.float32]
    steps: NDArray[np.int64]


def n_step(windows: Arrays, frame_stack: int, gamma: float) -> NStep:
    """Sum up windows [N, K + n]. Either ending cuts one short; only termination ends its future."""
    rewards, terminated, truncated = (
        windows[name][:, frame_stack:] for name in ("rewards", "terminated", "truncated")
    )
    ended = terminated | truncated
    reached = ended.cumsum(axis=1) == ended
    steps = reached.sum(axis=1)
    returns = np.where(reached, rewards, 0.0) @ gamma ** np.arange(rewards.shape[1])
    discounts = np.where((terminated & reached).any(axis=1), 0.0, gamma**steps)
    return NStep(returns.astype(np.float32), discounts.astype(np.float32), steps)


def to_transitions(windows: Arrays, frame_stack: int, gamma: float) -> Arrays:
    """Unpack windows [N, K + n, ...], whose frames this takes over.

    Where a discount is 0 and n is above 1, the next observation may be any.
    """
    returns, discounts, steps = n_step(windows, frame_stack, gamma)
    frames, begins = windows["frames"], ~windows["valid"][:, :frame_stack]
    # ALE pads the first stacks of a game with zeros.
    frames[:, :frame_stack][begins.cumsum(axis=1) < begins.sum(axis=1, keepdims=True)] = 0
    # Only a truncation needs another state than the window's last, and so a copy of the frames.
    following = frames[:, -frame_stack:]
    if ((steps < frames.shape[1] - frame_stack) & (discounts > 0)).any():
        following = frames[np.arange(len(steps))[:, None], steps[:, None] + np.arange(frame_stack)]
    shape = (len(steps), -1, *frames.shape[3:])
    return {
        # A view with a gap after each frame, which the network's first copy closes
        "observations": frames[:, :frame_stack].reshape(shape),
        "actions": windows["actions"][:, frame_stack].reshape(len(steps), -1),
        "returns": returns,
        "discounts": discounts,
        "next_observations": following.reshape(shape),
    }

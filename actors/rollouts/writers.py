"""Between unrolls and the n-step transitions that a replay holds.

Each env copy is a stream of rows. A row has one step and the frame that it led to; a row that is
not `valid` has the first frame of an episode. A transition is a window on that stream: K rows whose
frames are its observation, then its n steps.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from actors.policies.base import Arrays
from actors.rollouts.unrolls import Unroll


class Streams:
    """Turns unrolls into rows, led by the earlier rows that their windows reach back to."""

    def __init__(self, frame_stack: int, n_step: int) -> None:
        self.window, self._frame_stack = frame_stack + n_step, frame_stack
        self._earlier: Arrays = {}

    def extend(self, unroll: Unroll, **recorded: NDArray) -> Arrays:
        """Arrays [B, window - 1 + T, ...]. What is `recorded` is [T, B], like the steps."""
        frames = unroll.observations[:, :, -(unroll.observations.shape[2] // self._frame_stack) :]
        new = unroll.steps() | recorded | {"frames": frames[1:]}
        if not self._earlier:
            for name, array in new.items():
                shape = (array.shape[1], self.window - 1, *array.shape[2:])
                self._earlier[name] = np.zeros(shape, array.dtype)
            self._earlier["frames"][:, -1] = frames[0]
        rows = {
            name: np.concatenate([self._earlier[name], array.swapaxes(0, 1)], axis=1)
            for name, array in new.items()
        }
        self._earlier = {name: array[:, 1 - self.window :] for name, array in rows.items()}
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
    """Unpack windows [N, K + n, ...], whose frames this takes over."""
    returns, discounts, steps = n_step(windows, frame_stack, gamma)
    frames, begins = windows["frames"], ~windows["valid"][:, :frame_stack]
    # ALE pads the first stacks of a game with zeros.
    frames[:, :frame_stack][begins.cumsum(axis=1) < begins.sum(axis=1, keepdims=True)] = 0
    following = frames[np.arange(len(steps))[:, None], steps[:, None] + np.arange(frame_stack)]
    shape = (len(steps), -1, *frames.shape[3:])
    return {
        # A view with a gap after each frame, which the network's first copy closes
        "observations": frames[:, :frame_stack].reshape(shape),
        "actions": windows["actions"][:, frame_stack, None],
        "returns": returns,
        "discounts": discounts,
        "next_observations": following.reshape(shape),
    }

"""Sending each frame of a stack once, and stacking frames again where they are used."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def unstack(observations: NDArray) -> NDArray:
    """The frames [T + K, B, H, W] of stacks [T + 1, B, K, H, W] whose newest frame is last."""
    return np.concatenate([observations[0, :, :-1].swapaxes(0, 1), observations[:, :, -1]])


def restack(frames: Tensor, valid: Tensor) -> Tensor:
    """Undo `unstack`, with channels last in memory. `valid` [T, B] is false where an env reset."""
    rows = len(valid) + 1
    depth = len(frames) - rows + 1
    if depth == 4 and frames.is_cpu:
        stacks = _interleave_four(frames.numpy())
    else:
        stacks = torch.stack([frames[k : k + rows] for k in range(depth)], dim=-1)
    for t, copy in (~valid).nonzero().tolist():
        # ALE pads the first stacks of a game with zeros.
        for age in range(min(depth - 1, rows - t - 1)):
            stacks[t + 1 + age, copy, :, :, : depth - 1 - age] = 0
    return stacks.movedim(-1, 2)


def _interleave_four(frames: NDArray) -> Tensor:
    """A pixel's four bytes are one word, into which each new frame is shifted: much quicker."""
    stacks = torch.empty(*frames.shape, 4, dtype=torch.uint8)
    words = stacks.numpy().view("<u4")[..., 0]
    for t, frame in enumerate(frames):
        np.right_shift(words[t - 1], 8, out=words[t])
        stacks.numpy()[t, ..., 3] = frame
    return stacks[3:]

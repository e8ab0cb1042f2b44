"""Sending each frame of a stack once, and stacking frames again where they are used."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional


def unstack(observations: NDArray) -> NDArray:
    """The frames [T + K, B, H, W] of stacks [T + 1, B, K, H, W] whose newest frame is last."""
    return np.concatenate([observations[0, :, :-1].swapaxes(0, 1), observations[:, :, -1]])


def restack(frames: Tensor, first: Tensor) -> Tensor:
    """Undo `unstack`, with channels last in memory. `first` [T + 1, B] marks new games."""
    rows = len(first)
    depth = len(frames) - rows + 1
    if depth == 4 and frames.is_cpu:
        stacks = _interleave_four(frames.numpy())
    else:
        stacks = torch.stack([frames[k : k + rows] for k in range(depth)], dim=-1)
    stacks = stacks.movedim(-1, 2)
    # ALE pads the first stacks of a game with zeros, where an earlier game's frames would be.
    games = functional.pad(first, (0, 0, depth - 1, 0)).cumsum(0).unfold(0, depth, 1)
    is_padding = games != games[..., -1:]
    if not frames.is_cpu:  # Finding the few would make the host wait.
        return stacks.masked_fill_(is_padding[..., None, None], 0)
    stacks.numpy()[is_padding.numpy().nonzero()] = 0
    return stacks


def with_channels_last(images: Tensor) -> Tensor:
    """Images [B, C, H, W] of bytes, reordered in memory."""
    is_done = images.is_contiguous(memory_format=torch.channels_last)
    if is_done or images.shape[1] != 4 or not images.is_cpu or torch.compiler.is_exporting():
        return images.contiguous(memory_format=torch.channels_last)
    # Shifting planes into the words of their pixels takes under half the time.
    planes = images.numpy()
    words = planes[:, 3].astype("<u4", order="C")
    for channel in (2, 1, 0):
        words <<= 8
        words |= planes[:, channel]
    return torch.from_numpy(words[..., None].view(np.uint8)).movedim(-1, 1)


def _interleave_four(frames: NDArray) -> Tensor:
    """A pixel's four bytes are one word, into which each new frame is shifted: much quicker."""
    stacks = torch.empty(*frames.shape, 4, dtype=torch.uint8)
    words = stacks.numpy().view("<u4")[..., 0]
    for t, frame in enumerate(frames):
        np.right_shift(words[t - 1], 8, out=words[t])
        stacks.numpy()[t, ..., 3] = frame
    return stacks[3:]

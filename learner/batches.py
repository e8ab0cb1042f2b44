"""From the actors' arrays to tensors on the learner's device."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from actors.frames import restack
from actors.policy import Arrays, Policy
from learner.returns import Outcomes

Batch = dict[str, Tensor]


def to_batch(unrolls: Sequence[Arrays], device: torch.device) -> Batch:
    """Join time-major unrolls side by side. Frames reach the device once, and are stacked there."""
    batch = {
        name: torch.from_numpy(np.concatenate([part[name] for part in unrolls], axis=1)).to(device)
        for name in unrolls[0]
    }
    if "frames" in batch:
        batch["observations"] = restack(batch.pop("frames"), batch["valid"])
    return batch


def outcomes_of(batch: Batch, policy: Policy) -> Outcomes:
    """The batch's outcomes, with rewards in the unit of the policy's values."""
    rewards = batch["rewards"] / policy.reward_scale.unit
    return Outcomes(rewards, batch["terminated"], batch["truncated"], batch["valid"])


def minibatches(steps: Batch, size: int, epochs: int, rng: np.random.Generator) -> Iterator[Batch]:
    """Each epoch, the valid steps of [T, B, ...] tensors, shuffled into nearly equal parts."""
    flat = {name: tensor.flatten(0, 1) for name, tensor in steps.items()}
    (valid,) = flat["valid"].nonzero(as_tuple=True)
    if not len(valid):
        return
    for _ in range(epochs):
        shuffled = valid[torch.from_numpy(rng.permutation(len(valid))).to(valid.device)]
        for chosen in shuffled.tensor_split(max(1, round(len(valid) / size))):
            yield {name: _rows(tensor, chosen) for name, tensor in flat.items()}


def _rows(tensor: Tensor, chosen: Tensor) -> Tensor:
    if tensor.ndim == 4:  # Images are selected as they lie in memory, with channels last.
        return tensor.movedim(1, -1).index_select(0, chosen).movedim(-1, 1)
    return tensor.index_select(0, chosen)

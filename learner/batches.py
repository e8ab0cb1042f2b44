"""From the actors' arrays to tensors on the learner's device."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from actors.frames import restack
from actors.memory import Memory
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


def forward_over(
    batch: Batch, policy: Callable[..., tuple[Tensor, Tensor]]
) -> tuple[Tensor, Tensor]:
    """Action outputs [T, B, A] and values [T + 1, B]. The last values carry no gradient."""
    observations, valid = batch["observations"], batch["valid"]
    memory = Memory(batch["memory"][0], valid) if "memory" in batch else None
    results = policy(observations[:-1].flatten(0, 1), memory)
    outputs, values = (result.unflatten(0, valid.shape) for result in results)
    with torch.no_grad():
        last = policy(observations[-1], memory and memory.peek())[1]
    return outputs, torch.cat([values, last[None]])


def minibatches(
    steps: Batch, states: Tensor | None, size: int, epochs: int, rng: np.random.Generator
) -> Iterator[tuple[Batch, Memory | None]]:
    """Each epoch, the steps of [T, B, ...] tensors, shuffled into nearly equal, flat parts.

    With an LSTM's first `states` [1, B, ...] a part has whole unrolls; else any valid steps.
    """
    flat = {name: tensor.flatten(0, 1) for name, tensor in steps.items()}
    (valid,), (rows, copies) = flat["valid"].nonzero(as_tuple=True), steps["valid"].shape
    row_starts = copies * torch.arange(rows, device=valid.device)[:, None]
    units = valid if states is None else torch.arange(copies, device=valid.device)
    for _ in range(epochs if len(valid) else 0):
        shuffled = units[torch.from_numpy(rng.permutation(len(units))).to(valid.device)]
        for chosen in shuffled.tensor_split(min(len(units), max(1, round(len(valid) / size)))):
            memory = None
            if states is not None:
                memory = Memory(states[0, chosen], steps["valid"][:, chosen])
                chosen = (row_starts + chosen).flatten()
            yield {name: _rows(tensor, chosen) for name, tensor in flat.items()}, memory


def _rows(tensor: Tensor, chosen: Tensor) -> Tensor:
    if tensor.ndim == 4:  # Images are selected as they lie in memory, with channels last.
        return tensor.movedim(1, -1).index_select(0, chosen).movedim(-1, 1)
    return tensor.index_select(0, chosen)

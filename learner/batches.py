"""From the actors' arrays to tensors on the learner's device."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from actors.networks.recurrent import Memory
from actors.policies.base import Arrays, Policy
from actors.spaces.frames import restack
from actors.transfers import join, upload
from learner.returns import Outcomes

Batch = dict[str, Tensor]


def to_batch(unrolls: Sequence[Arrays], device: torch.device) -> Batch:
    """Join time-major unrolls side by side. Frames reach the device once, and are stacked there."""
    joined = {name: join([part[name] for part in unrolls], 1, device) for name in unrolls[0]}
    batch = upload(joined, device)
    if "frames" in batch:
        batch["observations"] = restack(batch.pop("frames"), batch["valid"])
    return batch


def outcomes_of(batch: Batch, policy: Policy) -> Outcomes:
    """The batch's outcomes, with rewards in the unit of the policy's values."""
    rewards = batch["rewards"] / policy.reward_scale.unit
    return Outcomes(rewards, batch["terminated"], batch["truncated"], batch["valid"])


def memory_of(batch: Batch) -> Memory | None:
    """The LSTM's state before a batch or a minibatch."""
    if "memory" not in batch:
        return None
    (states,) = batch["memory"]
    return Memory(states, batch["valid"].reshape(-1, len(states)))


def forward_over(
    batch: Batch, policy: Callable[..., tuple[Tensor, Tensor]]
) -> tuple[Tensor, Tensor]:
    """Action outputs [T, B, A] and values [T + 1, B]. The last values carry no gradient."""
    observations, valid = batch["observations"], batch["valid"]
    memory = memory_of(batch)
    results = policy(observations[:-1].flatten(0, 1), memory)
    outputs, values = (result.unflatten(0, valid.shape) for result in results)
    with torch.no_grad():
        last = policy(observations[-1], memory and memory.peek())[1]
    return outputs, torch.cat([values, last[None]])


def minibatches(
    steps: Batch, size: int, epochs: int, rng: np.random.Generator, keep_invalid: bool = False
) -> Iterator[Batch]:
    """Each epoch, the steps of [T, B, ...] tensors, shuffled into nearly equal, flat parts.

    With an LSTM's `memory` a part has whole unrolls; else any valid steps. With `keep_invalid`
    it has the others too, so that shapes repeat and the host need not wait for a count.
    """
    flat = {name: tensor.flatten(0, 1) for name, tensor in steps.items() if name != "memory"}
    (rows, copies), device = steps["valid"].shape, steps["valid"].device
    grid = torch.arange(rows * copies, device=device).view(rows, copies)
    usable = grid.flatten() if keep_invalid else grid[steps["valid"]]
    units = grid[0] if "memory" in steps else usable
    parts = min(len(units), max(1, round(len(usable) / size)))
    for _ in range(epochs if len(usable) else 0):
        order = upload({"order": torch.from_numpy(rng.permutation(len(units)))}, device)["order"]
        for chosen in units[order].tensor_split(parts):
            memory = {}
            if "memory" in steps:
                memory, chosen = {"memory": steps["memory"][:, chosen]}, grid[:, chosen].flatten()
            yield {name: _rows(tensor, chosen) for name, tensor in flat.items()} | memory


def _rows(tensor: Tensor, chosen: Tensor) -> Tensor:
    if tensor.ndim == 4:  # Images are selected as they lie in memory, with channels last.
        return tensor.movedim(1, -1).index_select(0, chosen).movedim(-1, 1)
    return tensor.index_select(0, chosen)

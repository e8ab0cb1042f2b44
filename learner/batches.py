"""From the actors' arrays to tensors on the learner's device."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from actors.agent import Arrays
from actors.policies.base import Heads, Policy
from actors.spaces.frames import restack
from actors.transfers import join, upload
from learner.returns import Outcomes

Batch = dict[str, Tensor]


def to_batch(unrolls: Sequence[Arrays], device: torch.device) -> Batch:
    """Join time-major unrolls side by side. Frames reach the device once, and are stacked there."""
    joined = {name: join([part[name] for part in unrolls], 1, device) for name in unrolls[0]}
    batch = upload(joined, device)
    if "frames" in batch:
        batch["observations"] = restack(batch.pop("frames"), batch["first"])
    return batch


def unjoined(parts: Sequence[Arrays], device: torch.device) -> Sequence[Arrays]:
    """In place of `to_batch`, for packets that hold gradients."""
    return parts


def outcomes_of(batch: Batch, policy: Policy) -> Outcomes:
    """The batch's outcomes, with rewards in the unit of the policy's values."""
    rewards = batch["rewards"] / policy.reward_scale.unit
    return Outcomes(rewards, batch["terminated"], batch["truncated"], batch["valid"])


def recurrence(batch: Batch) -> tuple[Tensor | None, Tensor | None]:
    """The `state` and `first` that a policy takes with a minibatch."""
    return (batch["state"][0], batch["first"]) if "state" in batch else (None, None)


def heads_over(batch: Batch, policy: Callable[..., tuple[Heads, Any]]) -> Heads:
    """The heads [T, B, ...] over unrolls. "value" is [T + 1, B], and its last row has no graph."""
    observations, (state, first) = batch["observations"], recurrence(batch)
    firsts = (None, None) if first is None else (first[:-1], first[-1])
    heads, state = policy(observations[:-1].flatten(0, 1), state, firsts[0])
    heads = {name: each.unflatten(0, batch["valid"].shape) for name, each in heads.items()}
    with torch.no_grad():
        last = policy(observations[-1], state, firsts[1])[0]["value"]
    return heads | {"value": torch.cat([heads["value"], last[None]])}


def forward_over(batch: Batch, policy: Policy) -> tuple[Tensor, Tensor]:
    """The action outputs [T, B, A] and the values [T + 1, B]."""
    heads = heads_over(batch, policy)
    return heads["action"], heads["value"]


def minibatches(
    steps: Batch, size: int, epochs: int, rng: np.random.Generator, keep_invalid: bool = False
) -> Iterator[Batch]:
    """Each epoch, the steps of [T, B, ...] tensors, shuffled into nearly equal, flat parts.

    With a recurrent `state` a part has whole unrolls; else any valid steps. With `keep_invalid`
    it has the others too, so that shapes repeat and the host need not wait for a count.
    """
    flat = {name: tensor.flatten(0, 1) for name, tensor in steps.items() if name != "state"}
    (rows, envs), device = steps["valid"].shape, steps["valid"].device
    grid = torch.arange(rows * envs, device=device).view(rows, envs)
    usable = grid.flatten() if keep_invalid else grid[steps["valid"]]
    units = grid[0] if "state" in steps else usable
    parts = min(len(units), max(1, round(len(usable) / size)))
    for _ in range(epochs if len(usable) else 0):
        order = upload({"order": torch.from_numpy(rng.permutation(len(units)))}, device)["order"]
        for chosen in units[order].tensor_split(parts):
            state = {}
            if "state" in steps:
                state, chosen = {"state": steps["state"][:, chosen]}, grid[:, chosen].flatten()
            yield {name: _rows(tensor, chosen) for name, tensor in flat.items()} | state


def _rows(tensor: Tensor, chosen: Tensor) -> Tensor:
    if tensor.ndim == 4:  # Images are selected as they lie in memory, with channels last.
        return tensor.movedim(1, -1).index_select(0, chosen).movedim(-1, 1)
    return tensor.index_select(0, chosen)

"""From the actors' arrays to tensors on the learner's device."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from actors.agent import Arrays
from actors.policies.base import Heads, Policy
from actors.spaces.frames import restack
from actors.transfers import join, upload
from learner.group import current_group
from learner.returns import Outcomes

Batch = dict[str, Tensor]
_STEPS_PER_PASS = 2048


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


@torch.no_grad()
def forward_in_parts(batch: Batch, policy: Policy) -> tuple[Tensor, Tensor]:
    """`forward_over` without a graph, and in bounded memory."""
    (rows, envs), passes = batch["valid"].shape, []
    for first in range(0, envs, width := max(1, _STEPS_PER_PASS // rows)):
        part = {name: each[:, first : first + width] for name, each in batch.items()}
        passes.append(forward_over(part, policy))
    outputs, values = (torch.cat(parts, 1) for parts in zip(*passes, strict=True))
    return outputs, values


def step_count(batch: Batch) -> Tensor | int:
    """Of the steps that count in its loss."""
    return batch["valid"].sum() if "valid" in batch else len(next(iter(batch.values())))


def minibatches(
    steps: Batch, size: int, epochs: int, rng: np.random.Generator, keep_invalid: bool = False
) -> Iterator[Batch]:
    """Each epoch, the steps of [T, B, ...] tensors, shuffled into nearly equal, flat parts.

    With a recurrent `state` a part has whole unrolls; else any valid steps. With `keep_invalid`
    it has the others too, so that shapes repeat and the host need not wait for a count.
    Several learners shuffle all of their steps together, and each takes its own of every part.
    """
    flat = {name: tensor.flatten(0, 1) for name, tensor in steps.items() if name != "state"}
    (rows, envs), device, group = steps["valid"].shape, steps["valid"].device, current_group()
    grid, usable = _places(steps["valid"], keep_invalid)
    units = grid[0] if "state" in steps else usable
    parts = min(len(units), max(1, round(len(usable) / size)))
    for _ in range(epochs if len(usable) else 0):
        group.follow_leader([order := torch.from_numpy(rng.permutation(len(units)))])
        shares = [_own(part, keep_invalid) for part in units[order].tensor_split(parts)]
        uploaded = upload({"shares": torch.cat(shares)}, device)["shares"]
        for share in uploaded.split(list(map(len, shares))):
            chosen, state = share.clamp(min=0) if group.size > 1 else share, {}
            if "state" in steps:
                state, share = {"state": steps["state"][:, chosen]}, share.repeat(rows)
                chosen = (envs * torch.arange(rows, device=device)[:, None] + chosen).flatten()
            part = {name: _rows(tensor, chosen) for name, tensor in flat.items()} | state
            yield part | {"valid": part["valid"] & (share >= 0)} if group.size > 1 else part


def _places(valid: Tensor, keep_invalid: bool) -> tuple[Tensor, Tensor]:
    """The flat index here of each step [T, B] of the whole batch, and of those that are used.

    It is -1 where another learner holds the step.
    """
    group, (rows, envs) = current_group(), valid.shape
    widths = list(map(int, group.gather(envs)))
    margins = sum(widths[: group.rank]), sum(widths[group.rank + 1 :])
    grid = functional.pad(torch.arange(rows * envs).view(rows, envs), margins, value=-1)
    if keep_invalid:
        return grid, grid.flatten()
    return grid, grid[group.sum(functional.pad(valid.cpu().int(), margins)) > 0]


def _own(part: Tensor, repeats_shapes: bool) -> Tensor:
    """The entries that this learner holds, padded with -1 to at least one, or to a usual length."""
    if (learners := current_group().size) == 1:
        return part
    own, mean = part[part >= 0], math.ceil(len(part) / learners)
    unit = math.ceil(mean / 4)
    length = mean + unit * max(1, math.ceil((len(own) - mean) / unit)) if repeats_shapes else 1
    return functional.pad(own, (0, max(0, length - len(own))), value=-1)


def _rows(tensor: Tensor, chosen: Tensor) -> Tensor:
    if tensor.ndim == 4:  # Images are selected as they lie in memory, with channels last.
        return tensor.movedim(1, -1).index_select(0, chosen).movedim(-1, 1)
    return tensor.index_select(0, chosen)

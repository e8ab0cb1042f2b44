"""A policy as its user calls it: raw observations in, actions for the env out."""

from collections.abc import Mapping
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from actors.agent import Mode
from actors.errors import InputError
from actors.policies.agents import PolicyAgent
from actors.policies.base import Policy
from actors.policies.q import QPolicy
from actors.spaces.actions import FORBIDDEN, masked
from actors.spaces.observations import MASK_KEY


def _row(batch: Any, index: int) -> Any:
    """One observation of a vector env's batch, whose Dicts and Tuples hold a batch of each part."""
    if isinstance(batch, Mapping):
        return {key: _row(part, index) for key, part in batch.items()}
    return tuple(_row(part, index) for part in batch) if isinstance(batch, tuple) else batch[index]


class TrainedPolicy:
    """A `mask` is as the env gives it in its info. One within the observation is found there.

    Only acting moves an LSTM on, so ask anything else about an observation before acting on it.
    """

    def __init__(self, policy: Policy, mode: Mode = "greedy") -> None:
        self._policy, self.mode = policy.requires_grad_(False), mode
        self._rng, self._agent = np.random.default_rng(), PolicyAgent(policy, 1)
        self._batch_agent: PolicyAgent | None = None

    def reset(self, seed: int | None = None, *, rows: ArrayLike | None = None) -> None:
        """Call at the start of an episode. A seed makes sampled actions repeatable.

        With `rows`, as indices or booleans, only those rows of `act_batch` start anew.
        """
        if rows is None:
            self._agent.state, self._batch_agent = torch.zeros_like(self._agent.state), None
        elif self._batch_agent and np.size(rows):
            count = len(self._batch_agent.state)
            try:
                ids = np.unique(np.arange(count)[np.asarray(rows)])
            except IndexError as error:
                raise InputError(f"Give indices or booleans for {count} rows: {error}.") from error
            self._batch_agent.begin(ids, ids)
        if seed is not None:
            self._rng = np.random.default_rng(seed)

    def act(self, obs: Any, mask: Any = None, *, greedy: bool | None = None) -> Any:
        """The best action, or a sampled one: as `greedy` says, or else as `mode` does."""
        action = self._act(self._agent, *self._read_one(obs, mask), greedy)[0]
        return int(action) if self._policy.spec.actions["kind"] == "discrete" else action

    def act_batch(
        self, observations: Any, masks: Any = None, *, greedy: bool | None = None
    ) -> NDArray:
        """`act` in one forward pass, on a vector env's batch or on a list of observations.

        With an LSTM each row has its own state, apart from that of `act`.
        """
        if not isinstance(observations, list):
            try:
                part = reduce(getitem, self._policy.observations.parts[0].path, observations)
                observations = [_row(observations, index) for index in range(len(part))]
            except (TypeError, LookupError) as error:
                raise InputError(
                    f"This is not a batch of the policy's observations: {error!r}. Give a list of "
                    "them, or what a Gymnasium vector env returns."
                ) from error
        if not (count := len(observations)) or (masks is not None and len(masks) != count):
            raise InputError("Give one or more observations, and with masks, one for each.")
        encoded, masks = self._read(observations, masks, may_be_final=True)
        agent = self._batch_agent
        if agent and len(agent.state) != count and self._policy.state_size:
            raise InputError(
                f"The policy holds recurrent states for {len(agent.state)} rows, not {count}. "
                "Call reset() before changing the size of the batch."
            )
        if not agent or len(agent.state) != count:
            agent = self._batch_agent = PolicyAgent(self._policy, count)
        return self._act(agent, encoded, masks, greedy)

    def value(self, obs: Any, mask: Any = None) -> float:
        """V(s) or the best action's Q, in the rewards that training saw (clipped on Atari)."""
        if not self._policy.has_value:
            raise InputError(
                "Policies found by es, hill_climb or reinforce without a learned baseline have no "
                "value function."
            )
        heads = self._peek(obs, mask, needs_mask=isinstance(self._policy, QPolicy))
        return float(heads["value"] * self._policy.reward_scale.unit)

    def action_probs(self, obs: Any, mask: Any = None) -> NDArray[np.float32]:
        """One for each action; for several axes, a row for each, padded with zeros."""
        if not (self._policy.is_stochastic and self._policy.actions.is_discrete):
            raise InputError("Only actor-critic policies with discrete actions have action_probs.")
        return self._policy.actions.by_axis(self._peek(obs, mask)["action"][0]).softmax(-1).numpy()

    def q_values(self, obs: Any, mask: Any = None) -> NDArray:
        """One for each action or combination of actions; minus infinity for those masked."""
        if not isinstance(self._policy, QPolicy):
            raise InputError("Only Q-learning policies have q_values.")
        values, unit = self._peek(obs, mask)["action"][0].numpy(), self._policy.reward_scale.unit
        return np.where(values > FORBIDDEN / 2, values, -np.inf) * float(unit)

    def _act(
        self, agent: PolicyAgent, encoded: NDArray, masks: NDArray | None, greedy: bool | None
    ) -> NDArray:
        policy, greedy = self._policy, self.mode == "greedy" if greedy is None else greedy

        def choose(outputs: NDArray) -> NDArray:
            outputs = masked(outputs, masks)
            return policy.greedy(outputs) if greedy else policy.sample(outputs, self._rng)

        agent.choose = choose
        if masks is not None and policy.spec.masked:  # A search must know them from its start.
            encoded[:, -masks.shape[1] :] = masks
        return policy.actions.decode(agent.act(np.arange(len(encoded)), encoded)[0])

    def _peek(self, obs: Any, mask: Any, needs_mask: bool = True) -> dict[str, Tensor]:
        encoded, masks = self._read_one(obs, mask, needs_mask)
        inputs, _ = self._policy.observations.split(torch.from_numpy(encoded))
        allowed = None if masks is None else torch.from_numpy(masks)
        with torch.no_grad():
            return self._policy.from_inputs(inputs, allowed, self._agent.state)[0]

    def _read_one(
        self, obs: Any, mask: Any, needs_mask: bool = True
    ) -> tuple[NDArray, NDArray | None]:
        return self._read([obs], None if mask is None else [mask], needs_mask)

    def _read(
        self, rows: list[Any], masks: Any, needs_mask: bool = True, may_be_final: bool = False
    ) -> tuple[NDArray, NDArray | None]:
        """The masks come apart from the encoding, since any policy may be given them.

        A vector env also wants actions for final observations, whose masks may allow none.
        """
        (codec, actions), is_masked = self._policy.codecs, self._policy.spec.masked
        try:
            for obs in rows:
                codec.check(obs)
            encoded = codec.encode_each(rows)
        except (ValueError, TypeError, LookupError) as error:
            raise InputError(
                f"This is not one observation of the policy's env: {error} "
                "troupe.make_env(run) builds the env as it was in training."
            ) from error
        if masks is None and is_masked and codec.holds_mask:
            return encoded, actions.read_masks([obs[MASK_KEY] for obs in rows], may_be_stacked=True)
        if masks is None and is_masked and needs_mask:
            raise InputError(
                "This policy was trained with action masks, and would choose forbidden actions "
                'without one. Pass mask=info["action_mask"], from the last reset or step.'
            )
        if masks is None:
            return encoded, None
        given = [mask for mask in masks if not (may_be_final and mask is None)]
        if not (
            actions.is_discrete and all(actions.is_mask(m, False, may_be_final) for m in given)
        ):
            raise InputError("A mask has one entry per discrete action, at least one of them true.")
        return encoded, actions.read_masks(masks, may_be_stacked=False)

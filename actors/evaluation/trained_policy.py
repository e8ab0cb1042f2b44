"""A policy as its user calls it: one raw observation in, one action for the env out."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from actors.errors import InputError
from actors.policies.agents import PolicyAgent
from actors.policies.base import Policy
from actors.policies.q import QPolicy
from actors.spaces.actions import FORBIDDEN, masked
from actors.spaces.observations import MASK_KEY

_THE_ENV = np.arange(1)


class TrainedPolicy:
    """A `mask` is as the env gives it in its info. One within the observation is found there.

    Only `act` moves an LSTM on, so ask anything else about an observation before acting on it.
    """

    def __init__(self, policy: Policy) -> None:
        self._policy = policy.requires_grad_(False)
        self._rng, self._agent = np.random.default_rng(), PolicyAgent(policy, 1)

    def reset(self, seed: int | None = None) -> None:
        """Call at the start of an episode. A seed makes sampled actions repeatable."""
        self._agent.begin(_THE_ENV, _THE_ENV)
        if seed is not None:
            self._rng = np.random.default_rng(seed)

    def act(self, obs: Any, mask: Any = None, *, greedy: bool = True) -> Any:
        """The best action, or a sampled one."""
        policy, (encoded, masks) = self._policy, self._read(obs, mask)

        def choose(outputs: NDArray) -> NDArray:
            outputs = masked(outputs, masks)
            return policy.actions.greedy(outputs) if greedy else policy.sample(outputs, self._rng)

        self._agent.choose = choose
        action = policy.actions.decode(self._agent.act(_THE_ENV, encoded)[0])[0]
        return int(action) if policy.spec.actions["kind"] == "discrete" else action

    def value(self, obs: Any, mask: Any = None) -> float:
        """V(s) or max Q(s, a), in the rewards that training saw (clipped ones on Atari)."""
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

    def _peek(self, obs: Any, mask: Any, needs_mask: bool = True) -> dict[str, Tensor]:
        encoded, masks = self._read(obs, mask, needs_mask)
        inputs, _ = self._policy.observations.split(torch.from_numpy(encoded))
        allowed = None if masks is None else torch.from_numpy(masks)
        return self._policy.from_inputs(inputs, allowed, self._agent.state)[0]

    def _read(self, obs: Any, mask: Any, needs_mask: bool = True) -> tuple[NDArray, NDArray | None]:
        """The mask comes apart from the encoding, since any policy may be given one."""
        (codec, actions), is_masked = self._policy.codecs, self._policy.spec.masked
        try:
            codec.check(obs)
            encoded = codec.encode(obs, 1)
        except (ValueError, TypeError, LookupError) as error:
            raise InputError(
                f"This is not one observation of the policy's env: {error} "
                "troupe.make_env(run) builds the env as it was in training."
            ) from error
        if mask is None and is_masked and codec.holds_mask:
            return encoded, actions.read_masks([obs[MASK_KEY]], may_be_stacked=True)
        if mask is None and is_masked and needs_mask:
            raise InputError(
                "This policy was trained with action masks, and would choose forbidden actions "
                'without one. Pass mask=info["action_mask"], from the last reset or step.'
            )
        if mask is None:
            return encoded, None
        if not (actions.is_discrete and actions.is_mask(mask, may_be_stacked=False)):
            raise InputError("A mask has one entry per discrete action, at least one of them true.")
        return encoded, actions.read_masks([mask], may_be_stacked=False)

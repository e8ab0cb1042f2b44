"""A policy as its user calls it: one raw observation in, one action for the env out."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from actors.errors import InputError
from actors.policies.base import Policy
from actors.policies.numpy_forward import small_forward
from actors.spaces.actions import FORBIDDEN, masked
from actors.spaces.observations import MASK_KEY


class TrainedPolicy:
    """A `mask` is as the env gives it in its info. One within the observation is found there.

    Only `act` moves an LSTM on, so ask anything else about an observation before acting on it.
    """

    def __init__(self, policy: Policy) -> None:
        self._policy = policy.requires_grad_(False)
        self._rng, self._memory = np.random.default_rng(), policy.fresh_memory(1)
        self._quick = small_forward(policy, rows=1)

    def reset(self, seed: int | None = None) -> None:
        """Call at the start of an episode. A seed makes sampled actions repeatable."""
        self._memory = self._policy.fresh_memory(1)
        if seed is not None:
            self._rng = np.random.default_rng(seed)

    def act(self, obs: Any, mask: Any = None, *, greedy: bool = True) -> Any:
        """The best action, or a sampled one."""
        policy, actions = self._policy, self._policy.actions
        inputs, masks = self._read(obs, mask)
        if self._quick:
            outputs = self._quick(inputs)
        else:
            outputs = policy.from_inputs(torch.from_numpy(inputs), None, self._memory)[0].numpy()
        if greedy or policy.spec.head != "actor_critic":
            chosen = actions.greedy(masked(outputs, masks))
        else:
            chosen = policy.sample(masked(outputs, masks), self._rng)
        action = actions.decode(chosen)[0]
        return int(action) if policy.spec.actions["kind"] == "discrete" else action

    def value(self, obs: Any, mask: Any = None) -> float:
        """V(s) or max Q(s, a), in the rewards that training saw (clipped ones on Atari)."""
        if self._policy.spec.head == "direct" or self._policy.spec.critic == "none":
            raise InputError(
                "Policies found by es, hill_climb or reinforce without a learned baseline have no "
                "value function."
            )
        needs_mask = self._policy.spec.head == "q"
        return float(self._peek(obs, mask, needs_mask)[1] * self._policy.reward_scale.unit)

    def action_probs(self, obs: Any, mask: Any = None) -> NDArray[np.float32]:
        """One for each action; for several axes, a row for each, padded with zeros."""
        if self._policy.spec.head != "actor_critic" or not self._policy.actions.is_discrete:
            raise InputError("Only actor-critic policies with discrete actions have action_probs.")
        return self._policy.actions.by_axis(self._peek(obs, mask)[0][0]).softmax(-1).numpy()

    def q_values(self, obs: Any, mask: Any = None) -> NDArray:
        """One for each action or combination of actions; minus infinity for those masked."""
        if self._policy.spec.head != "q":
            raise InputError("Only Q-learning policies have q_values.")
        values = self._peek(obs, mask)[0][0].numpy()
        return np.where(values > FORBIDDEN / 2, values, -np.inf) * float(
            self._policy.reward_scale.unit
        )

    def _peek(self, obs: Any, mask: Any, needs_mask: bool = True) -> tuple[Tensor, Tensor]:
        inputs, masks = self._read(obs, mask, needs_mask)
        return self._policy.from_inputs(
            torch.from_numpy(inputs),
            None if masks is None else torch.from_numpy(masks),
            self._memory and self._memory.peek(),
        )

    def _read(self, obs: Any, mask: Any, needs_mask: bool = True) -> tuple[NDArray, NDArray | None]:
        codec, actions = self._policy.observations, self._policy.actions
        try:
            codec.check(obs)
            inputs, _ = codec.split_arrays(codec.encode(obs, 1))
        except (ValueError, TypeError, LookupError) as error:
            raise InputError(
                f"This is not one observation of the policy's env: {error} "
                "troupe.make_env(run) builds the env as it was in training."
            ) from error
        is_masked = self._policy.spec.masked
        if mask is None and is_masked and codec.holds_mask:
            return inputs, actions.read_masks([obs[MASK_KEY]], may_be_stacked=True)
        if mask is None and is_masked and needs_mask:
            raise InputError(
                "This policy was trained with action masks, and would choose forbidden actions "
                'without one. Pass mask=info["action_mask"], from the last reset or step.'
            )
        if mask is None:
            return inputs, None
        if not (actions.is_discrete and actions.is_mask(mask, may_be_stacked=False)):
            raise InputError("A mask has one entry per discrete action, at least one of them true.")
        return inputs, actions.read_masks([mask], may_be_stacked=False)

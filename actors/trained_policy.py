"""A policy as its user calls it: one raw observation in, one action for the env out."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from actors.errors import InputError
from actors.policy import Policy


class TrainedPolicy:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy.requires_grad_(False)
        self._rng = np.random.default_rng()

    def reset(self, seed: int | None = None) -> None:
        """Call at the start of an episode. A seed makes sampled actions repeatable."""
        if seed is not None:
            self._rng = np.random.default_rng(seed)

    def act(self, obs: Any, mask: Any = None, *, greedy: bool = True) -> Any:
        """The best action, or a sampled one. `mask` is true for each Discrete action allowed."""
        policy = self._policy
        outputs = self._outputs(obs, mask)
        if greedy or policy.spec.head != "actor_critic":
            chosen = policy.greedy(outputs)
        else:
            chosen = policy.sample(outputs, self._rng)
        action = policy.actions.decode(chosen)[0]
        return int(action) if policy.actions.is_discrete else action

    def value(self, obs: Any) -> float:
        """V(s) or max Q(s, a), in the rewards that training saw (clipped ones on Atari)."""
        if self._policy.spec.head == "direct":
            raise InputError("Policies found by es or hill_climb have no value function.")
        return float(self._policy(self._encode(obs))[1] * self._policy.reward_scale.unit)

    def action_probs(self, obs: Any, mask: Any = None) -> NDArray[np.float32]:
        if self._policy.spec.head != "actor_critic" or not self._policy.actions.is_discrete:
            raise InputError("Only actor-critic policies with Discrete actions have action_probs.")
        return torch.from_numpy(self._outputs(obs, mask)[0]).softmax(0).numpy()

    def q_values(self, obs: Any) -> NDArray[np.float32]:
        if self._policy.spec.head != "q":
            raise InputError("Only Q-learning policies have q_values.")
        return self._outputs(obs, None)[0] * float(self._policy.reward_scale.unit)

    def _encode(self, obs: Any) -> Tensor:
        codec = self._policy.observations
        try:
            codec.check_shape(obs)
            return torch.from_numpy(codec.encode(obs, 1))
        except (ValueError, TypeError, LookupError) as error:
            raise InputError(
                f"This is not one observation of the policy's env: {error} "
                "troupe.make_env(run) builds the env as it was in training."
            ) from error

    def _outputs(self, obs: Any, mask: Any) -> NDArray:
        outputs = self._policy.action_outputs(self._encode(obs)).numpy()
        if mask is None:
            return outputs
        allowed, actions = np.asarray(mask, bool), self._policy.actions
        if not actions.is_discrete or allowed.shape != (actions.size,) or not allowed.any():
            raise InputError("A mask has one entry per Discrete action, at least one of them true.")
        return np.where(allowed, outputs, -np.inf)

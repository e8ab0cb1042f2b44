"""The agents that play one policy, or at random."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from actors.agent import Ids
from actors.policies.base import ACTION, Policy
from actors.policies.numpy_forward import small_forward
from actors.spaces.actions import masked
from actors.spaces.codecs import Codecs


class PolicyAgent:
    """`choose` maps "action" outputs to actions, by default greedily. The extras are the heads.

    With `keeps_graphs` they are tensors that a loss can go back through. Otherwise they are
    arrays, and a small network, which runs in NumPy, gives only "action". With `records_states`
    they include the recurrent "states" that the steps began with.
    """

    def __init__(
        self,
        policy: Policy,
        envs: int,
        choose: Callable[[NDArray], NDArray] | None = None,
        want: Collection[str] = ACTION,
        keeps_graphs: bool = False,
    ) -> None:
        self.policy, self.choose = policy, choose or policy.greedy
        self.state = policy.flat.new_zeros(envs, policy.state_size)
        self._want, self._keeps_graphs, self.records_states = want, keeps_graphs, False
        self._numpy = None if keeps_graphs else small_forward(policy, envs)

    def begin(self, ids: Ids, episodes: NDArray) -> None:
        if self.policy.state_size:
            self.state = self.state.index_fill(0, self.policy.on_device(ids), 0.0)

    def act(self, ids: Ids, observations: NDArray) -> tuple[NDArray, dict[str, Any]]:
        if self._numpy:
            inputs, masks = self.policy.observations.split_arrays(observations)
            outputs = masked(self._numpy(inputs), masks)
            return self.choose(outputs), {"action": outputs}
        is_part = self.policy.state_size and len(ids) < len(self.state)
        rows = self.policy.on_device(ids) if is_part else None
        with torch.set_grad_enabled(self._keeps_graphs):
            before = self.state if rows is None else self.state[rows]
            heads, after = self.policy(self.policy.on_device(observations), before, want=self._want)
        self.state = after if rows is None else self.state.index_copy(0, rows, after)
        if self._keeps_graphs:
            return self.choose(heads["action"].numpy(force=True)), {k: heads[k] for k in self._want}
        extras = {name: heads[name].numpy(force=True) for name in self._want}
        extras |= {"states": before.numpy(force=True)} if self.records_states else {}
        return self.choose(extras["action"]), extras


class RandomAgent:
    def __init__(self, codecs: Codecs, rng: np.random.Generator) -> None:
        self._codecs, self._rng = codecs, rng

    def begin(self, ids: Ids, episodes: NDArray) -> None:
        """It has no state."""

    def act(self, ids: Ids, observations: NDArray) -> tuple[NDArray, dict[str, Any]]:
        codec, actions = self._codecs
        outputs = self._rng.uniform(-1, 1, (len(ids), actions.size))
        return actions.greedy(masked(outputs, codec.split_arrays(observations)[1])), {}

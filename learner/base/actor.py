"""What the actors have in common that play one policy, whose weights the learner sends."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from actors.networks.normalization import Moments
from actors.networks.precision import reusing_lowered_weights
from actors.networks.recurrent import Memory
from actors.policies.base import Arrays
from actors.policies.numpy_forward import small_forward
from actors.rollouts.unrolls import Unroll, Unroller
from actors.spaces.actions import masked
from actors.spaces.frames import unstack
from learner.base.settings import RateSettings, UnrollingSettings
from learner.protocol import (
    ActorContext,
    Packet,
    Params,
    Setup,
)

RateT = TypeVar("RateT", bound=RateSettings)
UnrollingT = TypeVar("UnrollingT", bound=UnrollingSettings)
# Steps that share a lowered weight add their gradients in its precision, which drowns late terms.
_MOST_LOWERED_TERMS = 32


@dataclass
class Payload:
    arrays: Arrays
    observation_moments: Moments | None
    return_moments: Moments | None


class PolicyActor[RateT: RateSettings]:
    """Subclasses write `collect`, whose task is the number of steps learned from so far."""

    def __init__(self, setup: Setup[RateT], context: ActorContext) -> None:
        self.settings, self.rng = setup.settings, context.rng
        self.policy = setup.new_policy()
        self._version, self._quick = -1, small_forward(self.policy, setup.copies)
        self.memory: Memory | None = None

    def set_params(self, params: Params) -> None:
        self.policy.load(params.arrays)
        self._version = params.version

    def action_outputs(self, observations: NDArray) -> NDArray:
        """Without a graph."""
        if self._quick:
            inputs, masks = self.policy.observations.split_arrays(observations)
            return masked(self._quick(inputs), masks)
        with torch.no_grad():
            return self.policy.action_outputs(torch.from_numpy(observations), self.memory).numpy()

    def sample(self, outputs: NDArray) -> NDArray:
        return self.policy.sample(outputs, self.rng)


class UnrollActor(PolicyActor[UnrollingT]):
    def __init__(self, setup: Setup[UnrollingT], context: ActorContext) -> None:
        super().__init__(setup, context)
        self._unroller = Unroller(
            setup.source,
            self.policy,
            copies=setup.copies,
            threads=context.threads,
            rng=context.rng,
            on_step=context.on_step,
        )
        self.memory = self._unroller.memory

    def unroll(self, choose: Callable[[NDArray], NDArray]) -> tuple[Unroll, Tensor]:
        """`choose` maps action outputs to actions. Also return those outputs, [T, B, A]."""
        outputs = []

        def act(observations: NDArray) -> NDArray:
            outputs.append(self.action_outputs(observations))
            return choose(outputs[-1])

        return self._play_with(act), torch.from_numpy(np.array(outputs))

    def unroll_with_values(
        self, choose: Callable[[NDArray], NDArray]
    ) -> tuple[Unroll, Tensor, Tensor]:
        """Also return the values [T + 1, B]. With gradients on, both have their graphs."""
        if self._quick and not torch.is_grad_enabled():
            unroll, chosen_from = self.unroll(choose)
            seen = torch.from_numpy(unroll.observations)
            return unroll, chosen_from, self.policy(seen.flatten(0, 1))[1].view(seen.shape[:2])
        outputs, values = [], []

        def act(observations: NDArray) -> NDArray:
            step_outputs, step_values = self.policy(torch.from_numpy(observations), self.memory)
            outputs.append(step_outputs)
            values.append(step_values)
            return choose(step_outputs.detach().numpy())

        unroll = self._play_with(act)
        with torch.no_grad():
            last = torch.from_numpy(unroll.observations[-1])
            values.append(self.policy(last, self.memory and self.memory.peek())[1])
        return unroll, torch.stack(outputs), torch.stack(values)

    def _play_with(self, act: Callable[[NDArray], NDArray]) -> Unroll:
        length = self.settings.unroll
        is_long_sum = torch.is_grad_enabled() and length > _MOST_LOWERED_TERMS
        with nullcontext() if is_long_sum else reusing_lowered_weights():
            return self._unroller.unroll(length, act)

    def log_probs(self, outputs: Tensor, unroll: Unroll) -> NDArray:
        actions = torch.from_numpy(unroll.actions)
        return self.policy.log_probs_and_entropy(outputs, actions)[0].numpy()

    def unroll_packet(self, unroll: Unroll, **recorded: NDArray) -> Packet:
        """The unroll itself, with what was recorded while acting."""
        if self.policy.spec.frame_stack > 1:
            seen = {"frames": unstack(unroll.observations)}
        else:
            seen = {"observations": unroll.observations}
        if unroll.memory is not None:
            seen["memory"] = unroll.memory.numpy()[None]
        return self.packet(unroll, unroll.steps() | seen | recorded)

    def packet(self, unroll: Unroll, arrays: Arrays) -> Packet:
        payload = Payload(arrays, None, None)
        if self.policy.normalizer.enabled:
            payload.observation_moments = self._unroller.observation_moments(unroll)
        if self.settings.wants_return_moments:
            payload.return_moments = self._unroller.return_moments(unroll, self.settings.gamma)
        return Packet(self._version, int(unroll.valid.sum()), unroll.episodes, payload)

    def close(self) -> None:
        self._unroller.close()

"""What the algorithms that learn by gradients from unrolls have in common."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Annotated, Any, ClassVar, Generic, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from actors.frames import unstack
from actors.moments import Moments
from actors.policy import Arrays, Head, Policy
from actors.seeds import stream
from actors.settings import Count, NonNegative, Positive, Share
from actors.unrolls import Unroll, Unroller
from learner.checkpoints import State
from learner.inbox import Inbox
from learner.losses import masked_mean, standardize, value_loss
from learner.optimizer import Optimizer
from learner.protocol import (
    ActorContext,
    AlgorithmSettings,
    Metrics,
    Order,
    Packet,
    Params,
    Setup,
)

Momentum = Annotated[Share, Field(lt=1)]
UnrollLength = Annotated[Count, Field(le=100_000)]


def linear_schedule(start: float, end: float, steps: int | None, step: int) -> float:
    """Go from `start` to `end` over `steps` and stay there; without `steps`, stay at `start`."""
    return start if steps is None else start + (end - start) * min(1.0, step / steps)


def as_metrics(figures: dict[str, Any]) -> Metrics:
    return {
        name: value.item() if isinstance(value, Tensor) else float(value)
        for name, value in figures.items()
    }


class GradientSettings(AlgorithmSettings):
    serves_lstm: ClassVar = True

    gamma: Share = 0.99
    unroll: UnrollLength = 32
    momentum: Momentum = 0.9
    lr: Positive = 1e-3
    lr_decay_steps: Count | None = None
    lr_final_share: Share = 0.1
    muon_lr: NonNegative = 0.0
    muon_decay_steps: Count | None = None
    max_grad_norm: Positive = 0.5
    scale_rewards: bool = True


class ActorCriticSettings(GradientSettings):
    head: ClassVar[Head] = "actor_critic"

    entropy_weight: NonNegative = 0.001
    value_weight: NonNegative = 0.5
    normalize_advantages: bool = True

    def weigh(self, advantages: Tensor, valid: Tensor) -> Tensor:
        """The advantages as the policy's loss takes them."""
        return standardize(advantages, valid) if self.normalize_advantages else advantages

    def loss(
        self, policy_loss: Tensor, values: Tensor, targets: Tensor, entropy: Tensor, valid: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The policy's loss plus the critic's, less an entropy bonus; and those three terms."""
        critic_loss, mean_entropy = value_loss(values, targets, valid), masked_mean(entropy, valid)
        total = policy_loss + self.value_weight * critic_loss - self.entropy_weight * mean_entropy
        terms = {"policy_loss": policy_loss, "value_loss": critic_loss, "entropy": mean_entropy}
        return total, terms


SettingsT = TypeVar("SettingsT", bound=GradientSettings)


@dataclass
class Payload:
    arrays: Arrays
    observation_moments: Moments | None
    return_moments: Moments | None


class GradientActor(Generic[SettingsT]):
    """Subclasses write `collect`, whose task is the number of steps learned from so far."""

    def __init__(self, setup: Setup[SettingsT], context: ActorContext) -> None:
        self.settings, self.rng = setup.settings, context.rng
        self.policy = Policy(setup.spec)
        self._version = -1
        self._unroller = Unroller(
            setup.source,
            self.policy,
            copies=setup.copies,
            threads=context.threads,
            rng=context.rng,
            on_step=context.on_step,
        )
        self.memory = self._unroller.memory

    def set_params(self, params: Params) -> None:
        self.policy.load(params.arrays)
        self._version = params.version

    def unroll(self, choose: Callable[[Tensor], NDArray]) -> Unroll:
        return self._unroller.unroll(self.settings.unroll, choose)

    def unroll_with_values(
        self, choose: Callable[[NDArray], NDArray]
    ) -> tuple[Unroll, Tensor, Tensor]:
        """Also return the action outputs [T, B, A] that `choose` saw, and the values [T + 1, B]."""
        outputs, values = [], []

        def act(observations: Tensor) -> NDArray:
            step_outputs, step_values = self.policy(observations, self.memory)
            outputs.append(step_outputs)
            values.append(step_values)
            return choose(step_outputs.detach().numpy())

        unroll = self.unroll(act)
        with torch.no_grad():
            last = torch.from_numpy(unroll.observations[-1])
            values.append(self.policy(last, self.memory and self.memory.peek())[1])
        return unroll, torch.stack(outputs), torch.stack(values)

    def sample(self, outputs: NDArray) -> NDArray:
        return self.policy.sample(outputs, self.rng)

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
        if self.settings.scale_rewards:
            payload.return_moments = self._unroller.return_moments(unroll, self.settings.gamma)
        return Packet(self._version, int(unroll.valid.sum()), unroll.episodes, payload)

    def close(self) -> None:
        self._unroller.close()


class GradientLearner(Generic[SettingsT]):
    """Subclasses write `learn`, which calls `step` once for each gradient."""

    def __init__(self, setup: Setup[SettingsT], device: str, inbox: Inbox) -> None:
        self.settings, self.inbox = setup.settings, inbox
        self.rng = stream(setup.seed)
        self.policy = Policy(setup.spec, int(self.rng.integers(2**63)), device)
        self.optimizer = Optimizer(
            self.policy,
            self.settings.momentum,
            self.settings.max_grad_norm,
        )
        self.version = self.trained_steps = 0
        self._params: Params | None = None

    def learn(self, parts: Sequence[Arrays]) -> dict[str, Any]:
        """Update from one batch of packets, and return figures to report."""
        raise NotImplementedError

    @property
    def lr(self) -> float:
        settings = self.settings
        final = settings.lr * settings.lr_final_share
        return linear_schedule(settings.lr, final, settings.lr_decay_steps, self.trained_steps)

    def step(self) -> dict[str, float]:
        settings, done = self.settings, self.trained_steps
        muon_lr = linear_schedule(settings.muon_lr, 0.0, settings.muon_decay_steps, done)
        return {"grad_norm": self.optimizer.step(self.lr, muon_lr)}

    def orders(self, actors: Sequence[int]) -> Iterator[tuple[int, Order]]:
        for actor in self.inbox.assign(actors, self.version):
            if self._params is None or self._params.version != self.version:
                self._params = Params(self.version, self.policy.export())
            yield actor, Order(self._params, self.trained_steps)

    def receive(self, actor: int, packet: Packet) -> bool:
        self.inbox.put(actor, packet)
        return True

    def forget(self, actor: int) -> None:
        self.inbox.forget(actor)

    def take(self) -> list[Packet] | None:
        return self.inbox.take()

    def update(self) -> Metrics | None:
        packets = self.take()
        if packets is None:
            return None
        payloads: list[Payload] = [packet.payload for packet in packets]
        if returns := [p.return_moments for p in payloads if p.return_moments]:
            self.policy.reward_scale.update(reduce(Moments.merge, returns))
        figures = self.learn([payload.arrays for payload in payloads])
        # Afterwards, so that the learner saw the same inputs as the actors did.
        if seen := [p.observation_moments for p in payloads if p.observation_moments]:
            self.policy.normalizer.update(reduce(Moments.merge, seen))
        lags = [self.version - packet.version for packet in packets]
        figures |= {"lr": self.lr, "policy_lag": np.mean(lags), "policy_lag_max": max(lags)}
        figures["queue_depth"] = self.inbox.depth
        self.version += 1
        self.trained_steps += sum(packet.steps for packet in packets)
        return as_metrics(figures)

    def state_dict(self) -> State:
        return {
            "version": self.version,
            "trained_steps": self.trained_steps,
            "optimizer": self.optimizer.state_dict(),
            "rng": self.rng.bit_generator.state,
        }

    def load_state_dict(self, state: State) -> None:
        self.version, self.trained_steps = state["version"], state["trained_steps"]
        self.optimizer.load_state_dict(state["optimizer"])
        self.rng.bit_generator.state = state["rng"]

    def close(self) -> None:
        """It holds nothing but memory."""

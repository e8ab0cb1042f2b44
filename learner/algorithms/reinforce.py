"""REINFORCE (Williams 1992): the policy gradient from the returns of whole episodes."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from pydantic import model_validator
from torch import Tensor

from actors.networks.normalization import Moments
from actors.networks.precision import reusing_lowered_weights
from actors.policies.base import Arrays, PolicySpec
from actors.settings import Positive
from actors.whole_episodes import EpisodePlayer
from learner.algorithms.a2c import SynchronousLearner
from learner.base.actor import Payload, PolicyActor
from learner.base.settings import PolicyGradientSettings
from learner.checkpoints import State
from learner.protocol import ActorContext, Packet, Plan, Setup

_BYTES_PER_PASS, _IMAGES_MEASURED = 8 << 20, 256
_BASELINE_RATE = 0.3


class ReinforceSettings(PolicyGradientSettings):
    plays_whole_games: ClassVar = True
    image_defaults: ClassVar = {"lr": 5e-4}
    box_defaults: ClassVar = {"entropy_weight": 0.0}

    lr: Positive = 3e-3
    baseline: Literal["none", "mean", "value"] = "value"

    @model_validator(mode="after")
    def _has_a_critic_to_weigh(self) -> Self:
        if self.baseline != "value" and self.value_weight != 0.5:
            raise ValueError("algorithm.value_weight would be ignored without baseline: value.")
        return self

    def policy_options(self) -> dict[str, Any]:
        return {"critic": "value" if self.baseline == "value" else "none"}

    def plan(self, spec: PolicySpec) -> Plan:
        return Plan(16 if spec.network == "mlp" else 4, shared_out=False, learner="light")


class ReinforceActor(PolicyActor[ReinforceSettings]):
    """Each env copy plays one episode. The task is the running mean return."""

    def __init__(self, setup: Setup[ReinforceSettings], context: ActorContext) -> None:
        super().__init__(setup, context)
        self._gradient = self.policy.gradient_buffer()
        self._player = EpisodePlayer(
            setup.source,
            self.policy,
            setup.copies,
            lambda seen: self.sample(self.action_outputs(seen)),
            self.rng,
            context.on_step,
        )
        self._on_step, self.close = context.on_step, self._player.close

    def collect(self, task: float) -> Packet:
        policy, settings, unit = self.policy, self.settings, float(self.policy.reward_scale.unit)
        has_critic = settings.baseline == "value"
        with reusing_lowered_weights():
            steps, episodes = self._player.play(
                settings.gamma, self._values if has_critic else None
            )
        arrays = steps.observations, steps.actions, steps.returns / unit
        size, terms = (
            max(1, _BYTES_PER_PASS // steps.observations[0].nbytes),
            defaultdict[str, float](float),
        )
        self._gradient.zero_()
        parts = (torch.from_numpy(array).split(size) for array in arrays)
        for observations, actions, returns in zip(*parts, strict=True):
            outputs, values = policy(observations)
            values = values if has_critic else returns  # Then the critic's loss is zero.
            baseline = {"none": 0.0, "mean": task / unit, "value": values.detach()}
            log_probs, entropy = policy.log_probs_and_entropy(outputs, actions)
            policy_loss = -(log_probs * (returns - baseline[settings.baseline])).mean()
            everything = torch.ones(len(returns), dtype=torch.bool)
            loss, metrics = settings.loss(policy_loss, values, returns, entropy, everything)
            # A sum over each episode's steps. A mean over them would favour short episodes.
            (loss * len(returns) / len(episodes)).backward()
            share = len(returns) / len(steps.returns)
            for name, figure in metrics.items():
                terms[name] += figure.item() * share
            self._on_step()
        sent: dict[str, Any] = {name: np.array(term) for name, term in terms.items()}
        sent |= {"gradient": self._gradient.numpy().copy(), "mean_return": steps.returns.mean()}
        stride = 1 + len(steps.returns) // _IMAGES_MEASURED * bool(policy.observations.images)
        seen = policy.measure(steps.observations[::stride]) if policy.normalizer.enabled else None
        scale = Moments.of(steps.returns) if settings.scale_rewards else None
        return Packet(self._version, len(steps.returns), episodes, Payload(sent, seen, scale))

    @torch.no_grad()
    def _values(self, observations: Tensor) -> Tensor:
        return self.policy(observations)[1] * self.policy.reward_scale.unit


class ReinforceLearner(SynchronousLearner[ReinforceSettings]):
    mean_return = 0.0  # Of earlier batches only, so that it leaves the gradient unbiased

    def task(self) -> float:
        return self.mean_return

    def learn(self, parts: Sequence[Arrays]) -> dict[str, Any]:
        metrics = super().learn(parts)
        self.mean_return += _BASELINE_RATE * (float(metrics["mean_return"]) - self.mean_return)
        return metrics

    def state_dict(self) -> State:
        return super().state_dict() | {"mean_return": self.mean_return}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.mean_return = state["mean_return"]

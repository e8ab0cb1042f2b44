"""What SAC and TD3 share: two critics with slow targets, and a policy that climbs them."""

from functools import partial
from typing import Annotated, Any, ClassVar, cast

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from actors.agent import Arrays
from actors.policies.continuous import DeterministicPolicy
from actors.rollouts.unrolls import Unroll
from actors.rollouts.writers import LEAST_PRIORITY, to_transitions
from actors.settings import Count, Positive, Share
from learner.base.actor import ReplayActor
from learner.base.hindsight import Hindsight
from learner.base.learner import BatchLearner
from learner.base.settings import UnrollLength
from learner.batches import Batch
from learner.protocol import ActorContext, ReplayNeeds, Setup
from learner.sources.replay import Place, ReplaySource
from learner.training.side_thread import SideThread
from learner.training.trainer import Trainer


class TwinCriticSettings(Hindsight):
    serves_discrete_actions: ClassVar = False
    fixed_on_resume: ClassVar[tuple[str, ...]] = ("n_step", "layer_norm")
    total_envs: ClassVar = 4
    network_defaults: ClassVar = {"hidden": [256, 256], "activation": "relu"}
    image_defaults: ClassVar = {"batch_size": 64, "samples_per_insert": 16.0, "lr": 3e-4}

    unroll: UnrollLength = 8
    samples_per_insert: Positive | None = 128.0
    tau: Annotated[Share, Field(gt=0)] = 0.02
    policy_every: Count = 2
    layer_norm: bool = True

    def policy_options(self) -> dict[str, Any]:
        return {"layer_norm": self.layer_norm}

    def replay_needs(self, is_atari: bool) -> ReplayNeeds:
        """A policy that starts on too little random play keeps the first gait that it finds."""
        return super().replay_needs(is_atari)._replace(min_size_per_axis=1000)


class TwinCriticActor(ReplayActor):
    """It acts at random until learning starts."""

    policy: DeterministicPolicy

    def __init__(self, setup: Setup[Any], context: ActorContext) -> None:
        super().__init__(setup, context)
        assert setup.replay
        self._random_steps = setup.replay.min_size

    def choose(self, outputs: NDArray) -> NDArray:
        return self.policy.sample(outputs, self.rng)

    def explore(self, place: Place) -> Unroll:
        return self.unroll(self._at_random if place.step < self._random_steps else self.choose)

    def _at_random(self, outputs: NDArray) -> NDArray:
        """Through tanh, this distribution is uniform."""
        raw = self.rng.logistic(0, 0.5, (len(outputs), self.policy.actions.size))
        return self.policy.squash.arrays(raw.astype(np.float32))


class TwinCriticLearner[S: TwinCriticSettings, P: DeterministicPolicy](BatchLearner[S]):
    """`loss` is the policy's. Batches have standard normal "noise" and "next_noise" [B, A]."""

    policy: P

    def __init__(self, setup: Setup[S], device: str) -> None:
        super().__init__(setup, device)
        self.networks["target"] = self.target = cast(P, setup.new_policy(0, device))
        self._side = SideThread(self.policy.flat.is_cpu and setup.spec.network == "mlp")

    def make_trainers(self, graphs: bool) -> dict[str, Trainer]:
        critics = Trainer(self.policy.critics, self.settings, self.critic_loss, graphs)
        return super().make_trainers(graphs) | {"critics": critics}

    def make_source(self, setup: Setup[S]) -> ReplaySource:
        def decode(windows: Arrays) -> Arrays:
            steps = to_transitions(windows, 1, self.settings.gamma)
            noise = self.rng.standard_normal((2, *steps["actions"].shape), np.float32)
            return steps | {"noise": noise[0], "next_noise": noise[1]}

        return ReplaySource(setup, self.policy, decode, self.rng)

    def learn_from(self, batch: Batch) -> dict[str, Any]:
        critics, policy, step = (
            self.trainers["critics"],
            self.trainers["policy"],
            self.trained_steps,
        )
        if not self.version:  # Only now has the policy any weights that were transferred.
            self.target.load_state_dict(self.policy.state_dict())
        metrics: Batch = {}
        if self.version % self.settings.policy_every:
            judged = critics.backward(batch)
        else:  # Both gradients are taken before either step, so that two threads can take them.
            states = {key: batch[key] for key in ("observations", "noise")}
            works = partial(critics.backward, batch), partial(policy.backward, states)
            judged, metrics = self._side.both(*works)
            self.after_policy_step(metrics := policy.apply(step, states, metrics))
        judged = critics.apply(step, batch, judged)
        judged["critic_grad_norm"] = judged.pop("grad_norm")
        self.target.critics.flat.lerp_(self.policy.critics.flat, self.settings.tau)
        return judged | metrics

    def close(self) -> None:
        self._side.close()
        super().close()

    def after_policy_step(self, metrics: Batch) -> None:
        raise NotImplementedError

    def next_values(self, inputs: Tensor, noise: Tensor) -> Tensor:
        """What the states that transitions lead to are worth, [B]."""
        raise NotImplementedError

    def inputs(self, observations: Tensor) -> Tensor:
        return self.policy.inputs(observations, self.policy.torso_dtype)

    @staticmethod
    def lower_q(network: DeterministicPolicy, inputs: Tensor, actions: Tensor) -> Tensor:
        """Its gradient reaches the actions, and not the critics' torso."""
        with torch.no_grad():
            features = network.critic_features(inputs)
        return network.critics(features, actions).min(0).values

    @torch.no_grad()
    def targets(self, batch: Batch) -> Tensor:
        future = self.next_values(self.inputs(batch["next_observations"]), batch["next_noise"])
        return (batch["returns"] / self.policy.reward_scale.unit).addcmul_(
            batch["discounts"], future
        )

    def critic_loss(self, batch: Batch) -> tuple[Tensor, Batch]:
        policy, targets = self.policy, self.targets(batch)
        features = policy.critic_features(self.inputs(batch["observations"]))
        errors = policy.critics(features, batch["actions"]) - targets
        loss = (batch["weights"] * errors.square()).mean()
        metrics = {"value_loss": loss, "q_mean": targets.mean() * policy.reward_scale.unit}
        if self.settings.prioritized:
            metrics["priorities"] = errors.detach().abs().mean(0) + LEAST_PRIORITY
        return loss, metrics

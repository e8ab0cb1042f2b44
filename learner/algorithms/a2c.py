"""A2C: actors compute n-step actor-critic gradients from the same weights, which are averaged."""

from typing import Any, ClassVar

from actors.policies.base import PolicySpec
from learner.base.actor import UnrollActor
from learner.base.learner import BatchLearner
from learner.base.settings import ActorCriticSettings
from learner.batches import forward_over, outcomes_of, unjoined
from learner.losses import explained_variance, policy_gradient_loss
from learner.protocol import ActorContext, Algorithm, Packet, Plan, Setup
from learner.returns import lambda_advantages
from learner.sources.packet_queue import PacketQueue


class A2CSettings(ActorCriticSettings):
    image_defaults: ClassVar = {
        "unroll": 20,
        "lr": 7e-4,
        "entropy_weight": 0.01,
        "normalize_advantages": False,
    }
    box_defaults: ClassVar = {"lr": 5e-4, "entropy_weight": 0.0}

    def plan(self, spec: PolicySpec) -> Plan:
        return Plan(copies=32, shared_out=False, learner="light", unroll=self.unroll)


class GradientActor(UnrollActor):
    def __init__(self, setup: Setup[A2CSettings], context: ActorContext) -> None:
        # On images the graphs from acting are kept, so that only the backward pass is left. A small
        # network costs by the call, so there one more pass over all steps beats a graph for each.
        self.keeps_graphs = self.records_values = bool(setup.spec.observation_codec().images)
        super().__init__(setup, context)
        self._gradient = self.policy.gradient_buffer()

    def collect(self, task: int) -> Packet:
        policy, settings, unroll = self.policy, self.settings, self.unroll()
        batch = {name: policy.on_device(array) for name, array in unroll.steps().items()}
        if self.keeps_graphs:
            outputs, values = unroll.extras["action"], unroll.extras["value"]
        else:
            seen = {name: policy.on_device(a) for name, a in self.arrays_of(unroll).items()}
            outputs, values = forward_over(seen, policy)
        log_probs, entropy = policy.log_probs_and_entropy(outputs, batch["actions"])
        advantages = lambda_advantages(outcomes_of(batch, policy), values, settings.gamma, 1.0)
        valid, targets = batch["valid"], values[:-1].detach() + advantages
        policy_loss = policy_gradient_loss(log_probs, settings.weigh(advantages, valid), valid)
        loss, metrics = settings.loss(policy_loss, values[:-1], targets, entropy, valid)
        metrics["explained_variance"] = explained_variance(values[:-1], targets, valid)
        self._gradient.zero_()
        loss.backward()
        arrays = {name: value.numpy(force=True) for name, value in metrics.items()}
        arrays["gradient"] = self._gradient.to("cpu", copy=True).numpy()
        return self.packet(unroll, arrays)


class A2CLearner(BatchLearner[A2CSettings]):
    def make_source(self, setup: Setup[A2CSettings]) -> PacketQueue:
        return PacketQueue(self.policy, "one_from_each", max_lag=0, join=unjoined)

    def learn_from(self, batch: Any) -> dict[str, Any]:
        return self.apply_gradients(batch)


ALGORITHM = Algorithm(A2CSettings, GradientActor, A2CLearner)

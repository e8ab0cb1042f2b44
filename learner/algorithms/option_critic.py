"""Option-critic (Bacon et al. 2017), with a cost for switching options (Harb et al. 2018)."""

from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from actors.policies.options import OptionPolicy
from actors.settings import Count, NonNegative, Share
from learner.base.actor import UnrollActor
from learner.base.learner import BatchLearner
from learner.base.settings import ActorCriticSettings, UnrollSettings
from learner.batches import Batch, outcomes_of
from learner.losses import masked_mean, policy_gradient_loss
from learner.protocol import ActorContext, Algorithm, Packet, Setup
from learner.returns import lambda_advantages


class OptionCriticSettings(ActorCriticSettings, UnrollSettings):
    head: ClassVar = "options"
    serves_lstm: ClassVar = False
    fixed_on_resume: ClassVar = ("options",)
    image_defaults: ClassVar = {"lr": 5e-4, "entropy_weight": 0.01}
    box_defaults: ClassVar = {"lr": 5e-4, "entropy_weight": 0.0}

    batch_steps: Count = 1024
    options: Annotated[Count, Field(ge=2, le=16)] = 4
    switch_cost: NonNegative = 0.1
    option_epsilon: Share = 0.1
    gae_lambda: Share = 0.95

    def policy_options(self) -> dict[str, Any]:
        return {"options": {"count": self.options}}


class OptionCriticActor(UnrollActor):
    other_heads = "option", "chosen"
    policy: OptionPolicy

    def __init__(self, setup: Setup[OptionCriticSettings], context: ActorContext) -> None:
        super().__init__(setup, context)
        generator = torch.Generator().manual_seed(int(self.rng.integers(2**63)))
        self.policy.exploring = generator, self.settings.option_epsilon

    def collect(self, task: Any) -> Packet:
        unroll = self.unroll()
        recorded = {name: unroll.extras[name] for name in self.other_heads}
        return self.packet(unroll, self.arrays_of(unroll) | recorded)


class OptionCriticLearner(BatchLearner[OptionCriticSettings]):
    policy: OptionPolicy

    def loss(self, batch: Batch) -> tuple[Tensor, Batch]:
        policy, settings, valid, option = (
            self.policy,
            self.settings,
            batch["valid"],
            batch["option"],
        )
        seen = batch["observations"]
        heads = policy.of_all_options(*policy.observations.split(seen.flatten(0, 1)))
        outputs, values, stop_logits = (each.unflatten(0, seen.shape[:2]) for each in heads)

        def own(each: Tensor) -> Tensor:
            return each.take_along_dim(option[..., None], 2)[..., 0]

        # An option may stop in the state that its step leads to, so it is judged there.
        stops, staying, later = (
            own(stop_logits[1:]).sigmoid(),
            own(values[1:]).detach(),
            values[1:].detach(),
        )
        switching = later.amax(2).lerp(later.mean(2), settings.option_epsilon)
        goes_on = valid & ~batch["terminated"]
        stop_loss = masked_mean(stops * (staying - switching + settings.switch_cost), goes_on)

        outcomes, taken, stops = outcomes_of(batch, policy), own(values[:-1]), stops.detach()
        costs = settings.gamma * settings.switch_cost * stops * goes_on
        followed = torch.cat([taken, staying[-1:].lerp(switching[-1:], stops[-1:])]).detach()
        advantages = lambda_advantages(
            outcomes._replace(rewards=outcomes.rewards - costs),
            followed,
            settings.gamma,
            settings.gae_lambda,
        )
        outputs = outputs[:-1].take_along_dim(option[..., None, None], 2)[:, :, 0]
        log_probs, entropy = policy.log_probs_and_entropy(outputs, batch["actions"])
        policy_loss = policy_gradient_loss(log_probs, settings.weigh(advantages, valid), valid)
        loss, metrics = settings.loss(
            policy_loss, taken, followed[:-1] + advantages, entropy, valid
        )
        shares = {
            f"option_{k}_share": masked_mean((option == k).float(), valid)
            for k in range(settings.options)
        }
        length = valid.sum() / (batch["chosen"] & valid).sum().clamp(min=1)
        return loss + stop_loss, metrics | shares | {"option_length": length}


ALGORITHM = Algorithm(OptionCriticSettings, OptionCriticActor, OptionCriticLearner)

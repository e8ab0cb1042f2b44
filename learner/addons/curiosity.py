"""Curiosity (Pathak et al. 2017): a reward for steps whose outcome a model fails to foresee.

The model works on features that are trained only to tell which action was taken, so that what the
agent cannot affect does not interest it.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from actors.networks.flat_module import FlatModule
from actors.networks.torsos import NETWORKS, make_torso
from actors.policies.base import Policy
from actors.settings import Positive, Settings
from learner.addons.addon import Addon
from learner.batches import Batch, minibatches
from learner.losses import batch_mean, masked_mean

_FEATURES, _WIDTH, _MINIBATCH = 32, 128, 128
_FORWARD_SHARE, _SCALE_RATE = 0.2, 0.05


class CuriositySettings(Settings):
    weight: Positive = 0.05
    lr: Positive = 1e-3


def _perceptron(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, _WIDTH), nn.ReLU(), nn.Linear(_WIDTH, outputs))


class Curiosity(Addon):
    def __init__(
        self, settings: CuriositySettings, policy: Policy, rng: np.random.Generator
    ) -> None:
        self._weight, network = settings.weight, FlatModule()
        spec, size, actions = policy.spec, _FEATURES, policy.actions.size
        name = spec.network if spec.network in NETWORKS else "mlp"
        layers, width = make_torso(name, policy.observations, [_WIDTH], False, spec.max_pixels)
        # Else features grow where the agent is most often, and the errors with them.
        norm = nn.LayerNorm(size, elementwise_affine=False)
        network.encoder = self._encoder = nn.Sequential(layers, nn.Linear(width, size), norm)
        network.inverse_model = self._inverse_model = _perceptron(2 * size, actions)
        network.forward_model = self._forward_model = _perceptron(size + actions, size)
        network.register_buffer("mean_error", torch.tensor(0.0))
        super().__init__(network, policy, rng, lr=settings.lr)

    def loss(self, batch: Batch) -> tuple[Tensor, Batch]:
        before, after = self._encode(batch["before"]), self._encode(batch["after"])
        return torch.lerp(*self._errors(before, after, batch["actions"]), _FORWARD_SHARE).mean(), {}

    def see(self, batch: Batch) -> dict[str, Any]:
        observations, mean_error = batch["observations"], self.network.get_buffer("mean_error")
        # The observation after a termination may be anything.
        usable = batch["valid"] & ~batch["terminated"]
        steps = {"before": observations[:-1], "after": observations[1:], "valid": usable}
        steps |= {"actions": batch["actions"]}
        with torch.no_grad():
            features = self._encode(observations.flatten(0, 1)).unflatten(0, observations.shape[:2])
            inverse, forward = self._errors(features[:-1], features[1:], batch["actions"])
        # In several steps, or the policy would settle on a surprise before it wears off.
        for part in minibatches(steps, _MINIBATCH, 1, self.rng):
            self.trainer.train(part, 0)

        # Relative to the recent mean, so that one weight suits every env.
        forward_loss = batch_mean(forward, usable)
        mean_error.lerp_(forward_loss, _SCALE_RATE if mean_error else 1.0)
        surprise = (forward / (mean_error + 1e-12)).where(usable, 0.0)
        bonus = self._weight * self.policy.reward_scale.unit * surprise
        batch["env_rewards"], batch["rewards"] = batch["rewards"], batch["rewards"] + bonus
        return {
            "curiosity_reward": masked_mean(bonus, usable),
            "curiosity_inverse_loss": masked_mean(inverse, usable),
            "curiosity_forward_loss": forward_loss,
        }

    def _encode(self, observations: Tensor) -> Tensor:
        return self._encoder(self.policy.inputs(observations))

    def _errors(self, before: Tensor, after: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """Of the inverse model's guess at each action, and the forward model's at its outcome."""
        policy, guesses = self.policy, self._inverse_model(torch.cat([before, after], -1))
        vectors = policy.actions.vectors(actions)
        if policy.actions.is_discrete:
            inverse = -policy.log_probs_and_entropy(guesses, actions)[0]
        else:
            inverse = (guesses - vectors).square().mean(-1)
        foreseen = self._forward_model(torch.cat([before.detach(), vectors], -1))
        return inverse, (foreseen - after.detach()).square().mean(-1)

"""Curiosity (Pathak et al. 2017): a reward for steps whose outcome a model fails to foresee.

The model works on features that are trained only to tell which action was taken, so that what the
agent cannot affect does not interest it.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from actors.networks import NETWORKS, make_torso
from actors.policy import Policy
from actors.settings import Positive, Settings
from learner.addons.addon import Addon
from learner.batches import Batch
from learner.losses import masked_mean

_FEATURES, _WIDTH, _FORWARD_SHARE, _SCALE_RATE = 32, 128, 0.2, 0.05


class CuriositySettings(Settings):
    weight: Positive = 0.05
    lr: Positive = 1e-3


def _perceptron(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, _WIDTH), nn.ReLU(), nn.Linear(_WIDTH, outputs))


class Curiosity(Addon):
    mean_error: Tensor

    def __init__(
        self, settings: CuriositySettings, policy: Policy, rng: np.random.Generator
    ) -> None:
        super().__init__()
        self._settings, self._held = settings, (policy,)  # In a tuple, torch takes it for no layer.
        spec, size, actions = policy.spec, _FEATURES, policy.actions.size
        name = spec.network if spec.network in NETWORKS else "mlp"
        layers, width = make_torso(name, policy.observations, [_WIDTH], False, spec.max_pixels)
        self.encoder = nn.Sequential(layers, nn.Linear(width, size))
        self.inverse_model = _perceptron(2 * size, actions)
        self.forward_model = _perceptron(size + actions, size)
        self.register_buffer("mean_error", torch.tensor(0.0))
        self.finish(policy.flat.device, rng)

    def see(self, batch: Batch) -> dict[str, Any]:
        (policy,), observations = self._held, batch["observations"]
        # The observation after a termination may be anything.
        usable = batch["valid"] & ~batch["terminated"]
        features = self.encoder(policy.inputs(observations.flatten(0, 1)))
        features = features.unflatten(0, observations.shape[:2])
        actions, inverse_errors = self._guess_actions(features, batch["actions"])
        before, after = features[:-1].detach(), features[1:].detach()
        foreseen = before + self.forward_model(torch.cat([before, actions], -1))
        errors = (foreseen - after).square().mean(-1)
        inverse_loss, forward_loss = (
            masked_mean(inverse_errors, usable),
            masked_mean(errors, usable),
        )
        torch.lerp(inverse_loss, forward_loss, _FORWARD_SHARE).backward()
        self.optimizer.step(self._settings.lr)

        # Relative to the recent mean, so that one weight suits every env.
        self.mean_error.lerp_(forward_loss.detach(), _SCALE_RATE if self.mean_error else 1.0)
        surprise = (errors.detach() / (self.mean_error + 1e-12)).sqrt().where(usable, 0.0)
        bonus = self._settings.weight * policy.reward_scale.unit * surprise
        batch["env_rewards"], batch["rewards"] = batch["rewards"], batch["rewards"] + bonus
        return {
            "curiosity_reward": masked_mean(bonus, usable),
            "curiosity_inverse_loss": inverse_loss,
            "curiosity_forward_loss": forward_loss,
        }

    def _guess_actions(self, features: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """The actions as vectors, and the error of the inverse model's guess at each."""
        codec = self._held[0].actions
        guesses = self.inverse_model(torch.cat([features[:-1], features[1:]], -1))
        if not codec.is_discrete:
            return (actions := actions.clamp(-1, 1)), (guesses - actions).square().mean(-1)
        errors = -self._held[0].log_probs_and_entropy(guesses, actions)[0]
        if not codec.is_grouped:
            return functional.one_hot(actions, codec.size).float(), errors
        firsts = torch.as_tensor(codec.groups[:, 0], device=actions.device)
        return functional.one_hot(actions + firsts, codec.size).sum(-2).float(), errors

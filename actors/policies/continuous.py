"""The policies of SAC and TD3, which squash their outputs into a Box and have twin critics."""

import math
from collections.abc import Collection

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from actors.networks.critics import TwinCritics
from actors.networks.squashing import Squashing
from actors.networks.torsos import NETWORKS, Layers, dense_layers
from actors.policies.base import ACTION, Heads, Policy, PolicySpec
from actors.settings import Precision

_CRITIC_WIDTHS = [256, 256]  # Unless the policy is an mlp, whose widths they then have
_WIDE = 256
_LOG_STDS = -10.0, 2.0


class DeterministicPolicy(Policy):
    """Its "action" outputs are not yet squashed. The "value" is the lower Q of the best action.

    The critics are saved with it, but are no part of `flat`, so actors never get them.
    """

    has_value = True

    def __init__(
        self,
        spec: PolicySpec,
        seed: int | None = None,
        device: str = "cpu",
        precision: Precision = "float32",
    ) -> None:
        super().__init__(spec, seed, device, precision)
        self.squash = Squashing(self.actions).to(device)
        if spec.network == "mlp":
            torso, width = nn.Sequential(nn.Flatten()), math.prod(self.observations.shape)
        else:
            torso, width = self.new_torso((seed or 0) + 1)
        widths = [width + self.actions.size, *(spec.hidden or _CRITIC_WIDTHS)]
        bodies: list[nn.Module] = [
            Layers(*dense_layers(widths, spec.layer_norm, spec.activation, True)) for _ in range(2)
        ]
        self.critics = TwinCritics(torso, bodies, widths[-1], self.torso_dtype)
        is_ours = spec.network in NETWORKS
        if seed is not None:
            self.critics.initialize(torch.Generator().manual_seed(seed + 1), with_torso=is_ours)
        self.critics.flatten_weights(device, channels_last=is_ours)

    @property
    def is_wide_mlp(self) -> bool:  # type: ignore[override]
        return len(self.spec.hidden) > 1 and min(self.spec.hidden) >= _WIDE

    def heads(
        self, inputs: Tensor, features: Tensor, masks: Tensor | None, want: Collection[str]
    ) -> Heads:
        outputs = self.action_head(features)
        if "value" not in want:
            return {"action": outputs}
        values = self.critics(self.critic_features(inputs), self.best(outputs))
        return {"action": outputs, "value": values.amin(0)}

    def outputs(self, inputs: Tensor) -> Tensor:
        """The "action" outputs for inputs that are normalised already."""
        return self.heads(inputs, self.through(self.torso, inputs), None, ACTION)["action"]

    def critic_features(self, inputs: Tensor) -> Tensor:
        return self.through(self.critics.torso, inputs)

    def best(self, outputs: Tensor) -> Tensor:
        return self.squash(outputs[:, : self.actions.size])

    def greedy(self, outputs: NDArray) -> NDArray:
        return self.squash.arrays(outputs[:, : self.actions.size])


class SquashedGaussianPolicy(DeterministicPolicy):
    """Its "action" outputs are the means and then the log standard deviations of a Gaussian."""

    is_stochastic, outputs_per_action = True, 2

    def gaussian(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Its means and log standard deviations [B, A], before squashing."""
        means, log_stds = outputs.chunk(2, 1)
        return means, log_stds.clamp(*_LOG_STDS)

    def draw(self, outputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Actions from standard normal noise, and their log-probabilities in the unit space."""
        means, log_stds = self.gaussian(outputs)
        raw = torch.addcmul(means, log_stds.exp(), noise)
        costs = torch.addcmul(log_stds + self.squash.log_slopes(raw), noise, noise, value=0.5)
        return self.squash(raw), -0.5 * math.log(2 * math.pi) * noise.shape[1] - costs.sum(1)

    def sample(self, outputs: NDArray, rng: np.random.Generator) -> NDArray:
        means, log_stds = outputs[:, : self.actions.size], outputs[:, self.actions.size :]
        noise = rng.standard_normal(means.shape, np.float32)
        return self.squash.arrays(means + noise * np.exp(log_stds.clip(*_LOG_STDS)))

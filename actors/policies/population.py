"""Many sets of weights for one network, each playing its own episode in one batched pass."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from actors.envs.vec_env import Indices
from actors.networks.normalization import Moments
from actors.policies.base import Policy
from actors.policies.numpy_forward import numpy_forward
from actors.spaces.actions import masked

# Odd strides, so that the normaliser's sample does not fall in step with the episodes.
_STEPS_PER_SAMPLE, _STEPS_PER_IMAGE_SAMPLE = 11, 61


@torch.no_grad()
def normalize_virtually(policy: Policy, reference: NDArray) -> None:
    """Virtual batch normalisation (Salimans et al. 2016), folded into the policy's weights.

    On the reference observations, every hidden channel gets a deviation of 1 and a mean equal
    to its former bias. The policy stays a plain network, so acting costs nothing extra.
    """

    def fold(layer: nn.Module, inputs: object, outputs: Tensor) -> Tensor:
        assert isinstance(layer, nn.Linear | nn.Conv2d) and layer.bias is not None
        axis = -1 if isinstance(layer, nn.Linear) else 1
        by_channel = outputs.movedim(axis, 1)
        normalized, mean, gain = torch.native_batch_norm(
            by_channel, None, layer.bias, None, None, training=True, momentum=0.0, eps=1e-3
        )
        layer.weight.movedim(0, -1).mul_(gain)
        layer.bias.sub_((mean - layer.bias) * gain)
        return normalized.movedim(1, axis)

    layers = [m for m in policy.torso.modules() if isinstance(m, nn.Linear | nn.Conv2d)]
    hooks = [layer.register_forward_hook(fold) for layer in layers if layer.bias is not None]
    policy.action_outputs(torch.tensor(reference))
    for hook in hooks:
        hook.remove()


class Population:
    """Plays each episode with the weights that `write_weights(episode, out)` gives it."""

    def __init__(
        self, policy: Policy, seats: Tensor, write_weights: Callable[[int, NDArray], None]
    ) -> None:
        """`seats` [env copies, len(policy.flat)] is scratch space."""
        self.moments: Moments | None = None  # Of a sample of the observations
        self.policy, self._write_weights = policy, write_weights
        self._seats, self._steps = seats, 0
        self._use(seats, np.arange(len(seats)))

    def seat(self, copies: Indices, episodes: Indices) -> None:
        if len(self._copies) < len(self._seats) and not np.isin(copies, self._copies).all():
            # A new wave begins, after the rows of the last one have moved up.
            self._use(self._seats, np.arange(len(self._seats)))
        rows = self._weights.numpy()
        for row, episode in zip(self._copies.searchsorted(copies), episodes.tolist(), strict=True):
            self._write_weights(episode, rows[row])

    def act(self, copies: Indices, observations: NDArray) -> NDArray:
        observations, masks = self.policy.observations.split_arrays(observations)
        self._observe(observations)
        # Idle rows are computed along with the rest until there are enough to repay moving up.
        if len(copies) <= 0.75 * len(self._copies):
            kept = self._weights[torch.from_numpy(self._copies.searchsorted(copies))]
            self._use(self._weights[: len(copies)].copy_(kept), copies)
        if len(copies) == len(self._copies):
            outputs = self._network(observations)
        else:
            rows = self._copies.searchsorted(copies)
            padded = np.zeros((len(self._copies), *observations.shape[1:]), observations.dtype)
            padded[rows] = observations
            outputs = self._network(padded)[rows]
        return self.policy.actions.decode(self.policy.actions.greedy(masked(outputs, masks)))

    def _use(self, weights: Tensor, copies: Indices) -> None:
        self._weights, self._copies = weights, copies
        self._network = numpy_forward(self.policy, weights)

    def _observe(self, observations: NDArray) -> None:
        policy = self.policy
        stride = _STEPS_PER_IMAGE_SAMPLE if policy.observations.images else _STEPS_PER_SAMPLE
        if self._steps % stride == 0 and policy.normalizer.enabled:
            seen = policy.normalizer.measure(observations)
            self.moments = self.moments.merge(seen) if self.moments else seen
        self._steps += 1

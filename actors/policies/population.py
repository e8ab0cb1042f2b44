"""Many sets of weights for one network, each playing its own episode in one batched pass."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from actors.agent import Ids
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
    policy(torch.tensor(reference))
    for hook in hooks:
        hook.remove()


class PopulationAgent:
    """Plays each episode with the weights that `write_weights(episode, out)` gives it."""

    def __init__(
        self, policy: Policy, scratch: Tensor, write_weights: Callable[[int, NDArray], None]
    ) -> None:
        """`scratch` [envs, len(policy.flat)] is scratch space."""
        self.moments: Moments | None = None  # Of a sample of the observations
        self.policy, self._write_weights = policy, write_weights
        self._scratch, self._steps = scratch, 0
        self._use(scratch, np.arange(len(scratch)))

    def begin(self, ids: Ids, episodes: Ids) -> None:
        if len(self._ids) < len(self._scratch) and not np.isin(ids, self._ids).all():
            # A new wave begins, after the rows of the last one have moved up.
            self._use(self._scratch, np.arange(len(self._scratch)))
        rows = self._weights.numpy()
        for row, episode in zip(self._ids.searchsorted(ids), episodes.tolist(), strict=True):
            self._write_weights(episode, rows[row])

    def act(self, ids: Ids, observations: NDArray) -> tuple[NDArray, dict]:
        observations, masks = self.policy.observations.split_arrays(observations)
        self._observe(observations)
        # Idle rows are computed along with the rest until there are enough to repay moving up.
        if len(ids) <= 0.75 * len(self._ids):
            kept = self._weights[torch.from_numpy(self._ids.searchsorted(ids))]
            self._use(self._weights[: len(ids)].copy_(kept), ids)
        if len(ids) == len(self._ids):
            outputs = self._network(observations)
        else:
            rows = self._ids.searchsorted(ids)
            padded = np.zeros((len(self._ids), *observations.shape[1:]), observations.dtype)
            padded[rows] = observations
            outputs = self._network(padded)[rows]
        return self.policy.actions.greedy(masked(outputs, masks)), {}

    def _use(self, weights: Tensor, ids: Ids) -> None:
        self._weights, self._ids = weights, ids
        self._network = numpy_forward(self.policy, weights)

    def _observe(self, observations: NDArray) -> None:
        policy = self.policy
        stride = _STEPS_PER_IMAGE_SAMPLE if policy.observations.images else _STEPS_PER_SAMPLE
        if self._steps % stride == 0 and policy.normalizer.enabled:
            seen = policy.normalizer.measure(observations)
            self.moments = self.moments.merge(seen) if self.moments else seen
        self._steps += 1

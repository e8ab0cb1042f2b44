"""Many sets of weights for one network, each playing its own episode in one batched pass."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from actors.arenas import Indices
from actors.moments import Moments
from actors.networks import Residual
from actors.policy import Policy

Layer = Callable[[NDArray], NDArray]
# Odd strides, so that the normaliser's sample does not fall in step with the episodes.
_STEPS_PER_SAMPLE, _STEPS_PER_IMAGE_SAMPLE = 11, 61


def batched_network(policy: Policy, weights: Tensor) -> Layer:
    """A function that passes row i of its input through the network with `weights[i]`."""
    views: dict[object, Tensor] = dict(
        zip(policy.parameters(), policy.views_of(weights), strict=True)
    )

    def lift(module: nn.Module) -> Layer:
        if isinstance(module, nn.Linear):
            # NumPy's batched product with vectors is about eight times as fast as torch's.
            matrices, biases = views[module.weight].numpy(), views[module.bias].numpy()
            return lambda x: np.matvec(matrices, x) + biases
        if module is policy.normalizer:
            return policy.normalizer.for_arrays()
        if isinstance(module, nn.Tanh):
            return np.tanh
        if isinstance(module, nn.Conv2d):
            kernels, offsets = views[module.weight], views[module.bias]
            return lambda x: _convolve_each(module, kernels, offsets, torch.from_numpy(x)).numpy()
        if not isinstance(module, nn.Sequential):
            return lambda x: module.forward(torch.from_numpy(x)).numpy()  # It has no weights.
        layers = [lift(child) for child in module]

        def in_sequence(x: NDArray) -> NDArray:
            for layer in layers:
                x = layer(x)
            return x

        return (lambda x: x + in_sequence(x)) if isinstance(module, Residual) else in_sequence

    return lift(nn.Sequential(policy.normalizer, *policy.torso, policy.action_head))


def _convolve_each(layer: nn.Conv2d, kernels: Tensor, biases: Tensor, images: Tensor) -> Tensor:
    # Side by side, the members are the groups of one convolution.
    grouped = images.flatten(0, 1)[None], kernels.flatten(0, 1), biases.flatten()
    outputs = torch.conv2d(*grouped, layer.stride, layer.padding, groups=len(images))
    return outputs[0].unflatten(0, (len(images), -1))


@torch.no_grad()
def normalize_virtually(policy: Policy, reference: NDArray) -> None:
    """Virtual batch normalisation (Salimans et al. 2016), folded into the policy's weights.

    On the reference observations, every hidden channel gets a deviation of 1 and a mean equal
    to its former bias. The policy stays a plain network, so acting costs nothing extra.
    """

    def fold(layer: nn.Module, inputs: object, outputs: Tensor) -> Tensor:
        assert isinstance(layer, nn.Linear | nn.Conv2d) and layer.bias is not None
        by_channel = outputs.movedim(1, -1)
        variance, mean = torch.var_mean(by_channel.flatten(0, -2), dim=0, correction=0)
        gain = (variance + 1e-3).rsqrt()
        normalized = (by_channel - mean) * gain + layer.bias
        layer.weight.movedim(0, -1).mul_(gain)
        layer.bias.sub_((mean - layer.bias) * gain)
        return normalized.movedim(-1, 1)

    layers = [m for m in policy.torso.modules() if isinstance(m, nn.Linear | nn.Conv2d)]
    hooks = [layer.register_forward_hook(fold) for layer in layers]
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
        self._policy, self._write_weights = policy, write_weights
        self._seats, self._steps = seats, 0
        self._use(seats, np.arange(len(seats)))

    def seat(self, copies: Indices, episodes: Indices) -> None:
        if len(self._copies) < len(self._seats):  # Rows move up only as a wave ends.
            self._use(self._seats, np.arange(len(self._seats)))
        rows = self._weights.numpy()
        for row, episode in zip(self._copies.searchsorted(copies), episodes.tolist(), strict=True):
            self._write_weights(episode, rows[row])

    def act(self, copies: Indices, observations: NDArray) -> NDArray:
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
        return self._policy.actions.decode(self._policy.greedy(outputs))

    def _use(self, weights: Tensor, copies: Indices) -> None:
        self._weights, self._copies = weights, copies
        self._network = batched_network(self._policy, weights)

    def _observe(self, observations: NDArray) -> None:
        policy = self._policy
        stride = _STEPS_PER_IMAGE_SAMPLE if policy.observations.is_image else _STEPS_PER_SAMPLE
        if self._steps % stride == 0 and policy.normalizer.enabled:
            seen = policy.normalizer.measure(observations)
            self.moments = self.moments.merge(seen) if self.moments else seen
        self._steps += 1

"""A policy's network on NumPy arrays, with a set of weights for each row of the batch."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from actors.networks.custom import CustomTorso
from actors.networks.torsos import Residual, Select, SideBySide
from actors.policies.base import ACTION, Policy
from actors.policies.registry import NUMPY_HEADS

Layer = Callable[[NDArray], NDArray]
_MOST_PRODUCTS = 1 << 18  # Above this, NumPy's BLAS would start threads of its own.


def numpy_forward(policy: Policy, weights: Tensor) -> Layer:
    """A function that passes row i of its input through the network with `weights[i]`.

    A single row of weights serves all. It gives the action outputs, with no LSTM or mask.
    """
    views: dict[object, Tensor] = dict(
        zip(policy.parameters(), policy.views_of(weights), strict=True)
    )

    def lift(module: nn.Module) -> Layer:
        if isinstance(module, nn.Linear):
            # NumPy's batched product with vectors is about eight times as fast as torch's.
            matrices, biases = views[module.weight].numpy(), views[module.bias].numpy()
            if len(weights) == 1:
                return lambda x: x @ matrices[0].T + biases
            return lambda x: np.matvec(matrices, x) + biases
        if module is policy.normalizer:
            return policy.normalizer.for_arrays()
        if isinstance(module, nn.Tanh):
            return np.tanh
        if isinstance(module, nn.ReLU):
            return lambda x: np.maximum(x, 0)
        if isinstance(module, nn.LayerNorm):
            gains, shifts = views[module.weight].numpy(), views[module.bias].numpy()
            return lambda x: _standardize_rows(x, module.eps) * gains + shifts
        if isinstance(module, Select):
            return module.of_array
        if isinstance(module, SideBySide):
            branches = [lift(branch) for branch in module]
            return lambda x: np.hstack([branch(x) for branch in branches])
        if isinstance(module, CustomTorso):
            return _with_vmap(module, views)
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

    if type(policy) not in NUMPY_HEADS.values():  # A subclass's own code must not be passed over.
        return _with_vmap(_ActionOutputs(policy), views)
    torso, head = lift(nn.Sequential(policy.normalizer, *policy.torso)), policy.numpy_action(lift)
    return lambda x: head(torso(x))


def small_forward(policy: Policy, rows: int) -> Layer | None:
    """For a network and batch so small that torch's cost per call would be most of the time."""
    is_small = rows * max(weight.numel() for weight in policy.parameters()) <= _MOST_PRODUCTS
    is_plain = policy.spec.network == "mlp" and policy.torso_dtype == torch.float32
    is_plain &= policy.flat.is_cpu
    is_served = is_small and is_plain and not policy.lstm and type(policy) in NUMPY_HEADS.values()
    return numpy_forward(policy, policy.flat[None]) if is_served else None


class _ActionOutputs(nn.Module):
    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, inputs: Tensor) -> Tensor:
        return self.policy.from_inputs(inputs, None, want=ACTION)[0]["action"]


def _with_vmap(module: nn.Module, views: dict[object, Tensor]) -> Layer:
    weights = {name: views[weight] for name, weight in module.named_parameters()}
    each = torch.vmap(lambda w, x: torch.func.functional_call(module, w, x[None])[0])
    return lambda x: each(weights, torch.from_numpy(x)).numpy()


def _convolve_each(layer: nn.Conv2d, kernels: Tensor, biases: Tensor, images: Tensor) -> Tensor:
    """As a batched product with patches: in memory, both have their channels last."""
    side, stride, padding = layer.kernel_size[0], layer.stride[0], int(layer.padding[0])
    pixels = functional.pad(images, [padding] * 4) if padding else images
    patches = pixels.unfold(2, side, stride).unfold(3, side, stride).movedim(1, -1)
    rows, columns = patches.flatten(3).flatten(1, 2), kernels.movedim(2, -1).flatten(2).mT
    outputs = torch.baddbmm(biases[:, None], rows, columns)
    return outputs.unflatten(1, patches.shape[1:3]).movedim(-1, 1)


def _standardize_rows(x: NDArray, epsilon: float) -> NDArray:
    centred = x - x.sum(axis=1, keepdims=True) / x.shape[1]
    return centred / np.sqrt(np.vecdot(centred, centred) / x.shape[1] + epsilon)[:, None]

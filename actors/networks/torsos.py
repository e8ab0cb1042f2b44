"""The torsos: from a normalised observation to features."""

import math
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from actors.errors import InputError
from actors.process import require_memory
from actors.settings import Activation
from actors.spaces.observations import ObservationCodec

# (channels, kernel, stride) of each convolution, then the width of the dense layer.
CONVOLUTIONAL = {
    "small_cnn": ([(16, 4, 2), (32, 4, 2), (32, 3, 2)], 128),
    "mnih2013": ([(16, 8, 4), (32, 4, 2)], 256),
    "nature": ([(32, 8, 4), (64, 4, 2), (64, 3, 1)], 512),
}
NETWORKS = ("mlp", *CONVOLUTIONAL, "impala_resnet")
_PLAIN_WIDTH = 128
_FEW_VALUES = 8192
_MIN_PART_SIDE = 5  # As for a lone image


class FlattenPixels(nn.Module):
    """Flattens with channels last, which is the order in memory and so costs no copy."""

    def forward(self, x: Tensor) -> Tensor:
        return x.movedim(-3, -1).flatten(-3)


class _NumpyTanh(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        context.save_for_backward(y := torch.from_numpy(np.tanh(x.detach().numpy())))
        return y

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return torch.ops.aten.tanh_backward(gradient, *context.saved_tensors)


class Tanh(nn.Tanh):
    """On a CPU, NumPy's is several times as fast, and torch's would be a third of an update."""

    def forward(self, x: Tensor) -> Tensor:
        is_plain = x.is_cpu and x.dtype == torch.float32 and not torch.compiler.is_exporting()
        is_large = is_plain and x.ndim == 2 and x.numel() > _FEW_VALUES
        return _NumpyTanh.apply(x) if is_large else x.tanh()


_ACTIVATIONS: dict[str, type[nn.Module]] = {
    "tanh": Tanh,
    "leaky_relu": nn.LeakyReLU,
    "elu": nn.ELU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
}


def _activation(name: Activation, inplace: bool = False) -> nn.Module:
    return nn.ReLU(inplace) if name in ("auto", "relu") else _ACTIVATIONS[name]()


class Layers(nn.Sequential):
    """It skips its layers' hooks, whose look-up is a large part of a small network's time."""

    def forward(self, x: Tensor) -> Tensor:
        for layer in self:
            x = layer.forward(x)
        return x


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class Select(nn.Module):
    """A span of a flat input, in its own shape."""

    def __init__(self, where: slice, shape: tuple[int, ...]) -> None:
        super().__init__()
        self._where, self._shape = where, shape

    def forward(self, x: Tensor) -> Tensor:
        return x[:, self._where].unflatten(1, self._shape)

    def of_array(self, x: NDArray) -> NDArray:
        return x[:, self._where].reshape(-1, *self._shape)


class InputLayer(nn.Linear):
    """Computes in float32 even within a torso that does not: 8 bits do not suit every input."""

    def forward(self, x: Tensor) -> Tensor:
        if not (torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda")):
            return super().forward(x)
        with torch.autocast(x.device.type, enabled=False):
            return super().forward(x.float())


class SideBySide(nn.ModuleList):
    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([branch(x) for branch in self], dim=1)


def min_side(name: str, takes_parts: bool = False) -> int | None:
    """The smallest image that a network can convolve; None if it gets its inputs as they are."""
    if takes_parts:
        return _MIN_PART_SIDE
    if name not in CONVOLUTIONAL:
        return 8 if name == "impala_resnet" else None
    side = 1
    for _, kernel, stride in reversed(CONVOLUTIONAL[name][0]):
        side = (side - 1) * stride + kernel
    return side


def make_torso(
    name: str,
    codec: ObservationCodec,
    hidden: list[int],
    layer_norm: bool,
    max_pixels: int | None,
    activation: Activation = "auto",
) -> tuple[nn.Sequential, int]:
    """The layers, and how many features they give. `hidden` is the `mlp`'s widths."""
    layers: list[nn.Module] = [FlattenPixels()] if codec.is_image else []
    if activation == "auto" and name == "mlp" and not layer_norm:
        activation = "tanh"
    if name != "mlp":
        branches = [
            _image_layers(name, image.shape, max_pixels, activation) for image in codec.images
        ]
        hidden = [256 if name == "impala_resnet" else CONVOLUTIONAL[name][1]]
        layers = branches[0] if codec.is_image else [_side_by_side(codec, branches, activation)]
    with torch.no_grad():
        widths = [nn.Sequential(*layers)(torch.zeros(1, *codec.shape)).shape[1], *hidden]
    weights = sum(inputs * outputs for inputs, outputs in pairwise(widths))
    require_memory(  # Four bytes each, in up to two torsos, twice while they are being flattened
        16 * weights,
        f"A network with {weights:,} weights",
        "Lower network.hidden or network.max_pixels.",
    )
    layers += dense_layers(widths, layer_norm, activation, takes_inputs=name == "mlp")
    return nn.Sequential(*layers), widths[-1]


def dense_layers(
    widths: list[int], layer_norm: bool, activation: Activation, takes_inputs: bool
) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers.append((InputLayer if takes_inputs and not layers else nn.Linear)(inputs, outputs))
        if layer_norm:
            layers.append(nn.LayerNorm(outputs))
        layers.append(_activation(activation, inplace=True))
    return layers


def _side_by_side(
    codec: ObservationCodec, branches: list[list[nn.Module]], activation: Activation
) -> SideBySide:
    """Convolutions for each image, and a dense layer for the plain features."""
    modules = SideBySide(
        nn.Sequential(Select(image.where, image.shape), *layers)
        for image, layers in zip(codec.images, branches, strict=True)
    )
    if plain := codec.images[0].where.start:
        dense = InputLayer(plain, _PLAIN_WIDTH)
        modules.append(
            nn.Sequential(Select(slice(plain), (plain,)), dense, _activation(activation))
        )
    return modules


def _image_layers(
    name: str, shape: tuple[int, ...], max_pixels: int | None, activation: Activation
) -> list[nn.Module]:
    (channels, height, width), needed = shape, min_side(name) or 1
    if name != "impala_resnet" and min(height, width) < needed:
        raise InputError(
            f"network.name: {name} needs larger images than {height}x{width}. "
            "Use larger frames, or network.name=auto."
        )
    wanted = math.ceil(math.sqrt(height * width / (max_pixels or math.inf)))
    shrink = min(wanted, min(height, width) // needed)
    layers: list[nn.Module] = [nn.AvgPool2d(shrink)] if shrink > 1 else []
    if name == "impala_resnet":
        return [*layers, *_impala_resnet(channels, activation), FlattenPixels()]
    for outputs, kernel, stride in CONVOLUTIONAL[name][0]:
        layers += [
            nn.Conv2d(channels, outputs, kernel, stride),
            _activation(activation, inplace=True),
        ]
        channels = outputs
    return [*layers, FlattenPixels()]


def _impala_resnet(channels: int, activation: Activation) -> list[nn.Module]:
    """The deep network of Espeholt et al. (2018), figure 3."""

    def convolution(inputs: int, outputs: int) -> nn.Module:
        return nn.Conv2d(inputs, outputs, 3, padding=1)

    def half_block(width: int) -> list[nn.Module]:
        return [_activation(activation), convolution(width, width)]

    layers: list[nn.Module] = []
    for inputs, width in pairwise([channels, 16, 32, 32]):
        layers += [convolution(inputs, width), nn.MaxPool2d(3, stride=2, padding=1)]
        layers += [Residual(*half_block(width), *half_block(width)) for _ in range(2)]
    return [*layers, _activation(activation)]


def initialize(module: nn.Module, gain: float, generator: torch.Generator) -> None:
    """Orthogonal weights and zero biases."""
    blocks = [block for block in module.modules() if isinstance(block, Residual)]
    for layer in module.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d | nn.ConvTranspose2d):
            # Layers inside a residual block start small, or each block would triple the variance.
            layer_gain = gain / 2 if any(layer in block for block in blocks) else gain
            weight = nn.init.orthogonal_(torch.empty(layer.weight.shape), layer_gain, generator)
            layer.weight.data.copy_(weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)

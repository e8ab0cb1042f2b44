"""The torsos: from a normalised observation to features."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from actors.errors import InputError

# (channels, kernel, stride) of each convolution, then the width of the dense layer.
CONVOLUTIONAL = {
    "small_cnn": ([(16, 4, 2), (32, 4, 2), (32, 3, 2)], 128),
    "mnih2013": ([(16, 8, 4), (32, 4, 2)], 256),
    "nature": ([(32, 8, 4), (64, 4, 2), (64, 3, 1)], 512),
}


class FlattenPixels(nn.Module):
    """Flattens with channels last, which is the order in memory and so costs no copy."""

    def forward(self, x: Tensor) -> Tensor:
        return x.movedim(-3, -1).flatten(-3)


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def make_torso(
    name: str, shape: tuple[int, ...], hidden: list[int], layer_norm: bool
) -> tuple[nn.Sequential, int]:
    """The layers, and how many features they give. `hidden` is the `mlp`'s widths."""
    layers: list[nn.Module] = []
    if name == "impala_resnet":
        layers, hidden = _impala_resnet(shape[0]), [256]
    elif name != "mlp":
        layers, hidden = _convolutions(name, shape), [CONVOLUTIONAL[name][1]]
    if len(shape) == 3:
        layers.append(FlattenPixels())
    with torch.no_grad():
        widths = [nn.Sequential(*layers)(torch.zeros(1, *shape)).shape[1], *hidden]
    for inputs, outputs in pairwise(widths):
        layers.append(nn.Linear(inputs, outputs))
        if layer_norm:
            layers.append(nn.LayerNorm(outputs))
        layers.append(nn.Tanh() if name == "mlp" and not layer_norm else nn.ReLU(inplace=True))
    return nn.Sequential(*layers), widths[-1]


def _convolutions(name: str, shape: tuple[int, ...]) -> list[nn.Module]:
    layers: list[nn.Module] = []
    inputs, side = shape[0], min(shape[1:])
    for outputs, kernel, stride in CONVOLUTIONAL[name][0]:
        if side < kernel:
            raise InputError(
                f"network.name: {name} needs larger images than {shape[1]}x{shape[2]}. "
                "Use larger frames, or network.name=auto."
            )
        layers += [nn.Conv2d(inputs, outputs, kernel, stride), nn.ReLU(inplace=True)]
        inputs, side = outputs, (side - kernel) // stride + 1
    return layers


def _impala_resnet(channels: int) -> list[nn.Module]:
    """The deep network of Espeholt et al. (2018), figure 3."""

    def convolution(inputs: int, outputs: int) -> nn.Module:
        return nn.Conv2d(inputs, outputs, 3, padding=1)

    layers: list[nn.Module] = []
    for inputs, width in pairwise([channels, 16, 32, 32]):
        layers += [convolution(inputs, width), nn.MaxPool2d(3, stride=2, padding=1)]
        layers += [
            Residual(nn.ReLU(), convolution(width, width), nn.ReLU(), convolution(width, width))
            for _ in range(2)
        ]
    return [*layers, nn.ReLU()]


def initialize(module: nn.Module, gain: float, generator: torch.Generator) -> None:
    """Orthogonal weights and zero biases."""
    for name, layer in module.named_modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            # Layers inside a residual block start small, or each block would triple the variance.
            layer_gain = gain / 2 if "." in name else gain
            weight = nn.init.orthogonal_(torch.empty(layer.weight.shape), layer_gain, generator)
            layer.weight.data.copy_(weight)
            assert layer.bias is not None
            nn.init.zeros_(layer.bias)

"""From any real numbers to points within a Box, in the action codec's units."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from actors.spaces.actions import ActionCodec

# So far beyond a bound, tanh and softplus have come within 0.02 of it, and pass on little gradient.
_TANH_REACH, _SOFTPLUS_REACH = 1.5, 4.0
_SATURATION_WEIGHT = 0.01


class Squashing(nn.Module):
    """It is tanh on a bounded axis, softplus on a half-open one, and else the identity."""

    lows: Tensor
    highs: Tensor
    _is_bounded: Tensor
    _signs: Tensor  # Of the open direction on a half-open axis, and 0 on others
    _edges: Tensor
    _least: Tensor
    _most: Tensor

    def __init__(self, codec: ActionCodec) -> None:
        super().__init__()
        lows, highs = codec.limits
        has_low, has_high = np.isfinite(lows), np.isfinite(highs)
        is_bounded = has_low & has_high
        signs = has_low.astype(float) - has_high
        edges = np.where(signs > 0, lows, np.where(signs < 0, highs, 0.0))
        self._is_plain = bool(is_bounded.all())
        arrays = {"lows": lows, "highs": highs, "_signs": signs, "_edges": edges}
        reach = np.where(is_bounded, _TANH_REACH, _SOFTPLUS_REACH)
        arrays |= {"_least": lows - reach, "_most": highs + reach}
        for name, array in arrays.items():
            self.register_buffer(name, torch.tensor(array, dtype=torch.float32), persistent=False)
        self.register_buffer("_is_bounded", torch.tensor(is_bounded), persistent=False)

    def forward(self, raw: Tensor) -> Tensor:
        if self._is_plain:
            return raw.tanh()
        half_open = self._edges + self._signs * functional.softplus(self._inwards(raw))
        return raw.tanh().where(self._is_bounded, half_open.where(self._signs != 0, raw))

    def log_slopes(self, raw: Tensor) -> Tensor:
        # This is log(1 - tanh²), which as written would be minus infinity from 9 on.
        of_tanh = 2 * (functional.logsigmoid(2 * raw) - raw) + 2 * math.log(2)
        if self._is_plain:
            return of_tanh
        return of_tanh.where(
            self._is_bounded, self._signs.abs() * functional.logsigmoid(self._inwards(raw))
        )

    def saturation(self, raw: Tensor) -> Tensor:
        """A loss that keeps outputs from where they would be stuck."""
        return (
            _SATURATION_WEIGHT * (raw - raw.detach().clamp(self._least, self._most)).square().mean()
        )

    def arrays(self, raw: NDArray) -> NDArray:
        if self._is_plain:
            return np.tanh(raw)
        return self(torch.from_numpy(raw).to(self.lows.device)).numpy(force=True)

    def _inwards(self, raw: Tensor) -> Tensor:
        """The distance from the edge, so that outputs far from it pass unchanged."""
        return self._signs * (raw - self._edges)

"""Running means and variances, which actors measure and the learner adds up."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from actors.spaces.frames import with_channels_last
from actors.spaces.observations import ImageSpan
from actors.transfers import upload

CLIP = 10.0


class Moments(NamedTuple):
    samples: int
    mean: NDArray
    variance: NDArray

    @classmethod
    def of(cls, values: NDArray) -> Moments:
        """The moments over the first axis, which must not be empty."""
        mean = values.mean(axis=0, dtype=np.float64)
        deviations = values - mean
        squares = np.einsum("i...,i...->...", deviations, deviations)
        return cls(len(values), np.asarray(mean), np.asarray(squares / len(values)))

    def merge(self, other: Moments) -> Moments:
        """The moments of both sets together (Chan et al. 1979)."""
        samples = self.samples + other.samples
        share, gap = other.samples / samples, other.mean - self.mean
        variance = (1 - share) * (self.variance + share * gap**2) + share * other.variance
        return Moments(samples, np.asarray(self.mean + share * gap), np.asarray(variance))


class RunningMoments(nn.Module):
    """Moments as buffers, so that they are saved with the weights."""

    samples: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("samples", torch.tensor(0))
        self.register_buffer("mean", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("variance", torch.zeros(shape, dtype=torch.float64))

    def start_on_host(self) -> None:
        """Only NumPy reads them, which would have to wait for a GPU that held them."""
        self.samples, self.mean, self.variance = (
            torch.zeros_like(each, device="cpu")
            for each in (self.samples, self.mean, self.variance)
        )

    def _absorb(self, new: Moments) -> Moments:
        merged = Moments(int(self.samples), self.mean.numpy(), self.variance.numpy()).merge(new)
        self.samples.fill_(merged.samples)
        self.mean.copy_(torch.from_numpy(merged.mean))
        self.variance.copy_(torch.from_numpy(merged.variance))
        return merged


def _standardize[T: (Tensor, NDArray)](values: T, centre: T, scale: T) -> T:
    return ((values - centre) * scale).clip(-CLIP, CLIP)


class ObservationNormalizer(RunningMoments):
    """Centres every feature or pixel, and divides it by its deviation.

    Pixels share one deviation, because most of them hardly ever change. The frames of a stack
    share their statistics.
    """

    centre: Tensor
    scale: Tensor

    def __init__(
        self,
        shape: tuple[int, ...],
        frame_stack: int,
        enabled: bool,
        images: Sequence[ImageSpan] = (),
    ) -> None:
        """`images` are those within a flat input."""
        super().__init__((shape[0] // frame_stack, *shape[1:]))
        self.enabled, self.is_frozen, self._is_image = enabled, False, len(shape) == 3
        layout = torch.channels_last if self._is_image else torch.contiguous_format
        centre = torch.zeros(1, *shape).contiguous(memory_format=layout)
        self.register_buffer("centre", centre)
        self.register_buffer("scale", torch.full_like(centre, 1 / 255 if self._is_image else 1.0))
        self._images = () if self._is_image else images
        for image in self._images:
            self.scale[:, image.where] = 1 / 255 if image.is_bytes else 1.0

    def forward(self, observations: Tensor, image_dtype: torch.dtype = torch.float32) -> Tensor:
        if self._is_image:
            # Reordering bytes is cheaper than reordering floats.
            images = with_channels_last(observations).to(image_dtype)
            if self.enabled:
                images.sub_(self.centre.to(image_dtype))
            return images.mul_(self.scale[0, 0, 0, 0])
        if self._images:  # Pixels are not clipped: a small ball is many deviations.
            scaled, plain = (observations - self.centre) * self.scale, self._images[0].where.start
            limit = CLIP if self.enabled else torch.inf
            return torch.cat([scaled[:, :plain].clamp(-limit, limit), scaled[:, plain:]], dim=1)
        if not self.enabled:
            return observations
        return _standardize(observations, self.centre, self.scale)

    def for_arrays(self) -> Callable[[NDArray], NDArray]:
        """`forward` on NumPy arrays, whose calls cost a third of torch's on a small batch."""
        if self._is_image or self._images or not self.enabled:
            return lambda observations: self(torch.from_numpy(observations)).numpy()
        return partial(_standardize, centre=self.centre.numpy(), scale=self.scale.numpy())

    def measure(self, observations: NDArray) -> Moments:
        """The moments of observations [N, ...], for `update`; of stacks, the newest frame's."""
        moments = Moments.of(observations[:, -len(self.mean) :])
        if not self._is_image:
            return moments
        # In full they would be most of a compressed packet, and pixels share one variance anyway.
        return Moments(moments.samples, moments.mean.astype(np.float32), moments.variance.mean())

    def update(self, new: Moments) -> None:
        if self.is_frozen:
            return
        _, mean, variance = self._absorb(new)
        deviation: NDArray | float
        if self._is_image:
            deviation = np.sqrt(max(variance.mean(), 1.0))
        else:
            variance = variance.copy()
            for image in self._images:
                variance[image.where] = max(variance[image.where].mean(), float(image.is_bytes))
            # A feature that has not varied yet keeps its units, and does not blow up when it does.
            deviation = np.where(variance > 1e-14 * (1 + mean**2), np.sqrt(variance), 1.0)
        scaling = {"centre": torch.from_numpy(mean), "scale": torch.as_tensor(1 / deviation)}
        if self._is_image:  # Rounded, so that they are the same in every precision.
            scaling = {name: tensor.bfloat16() for name, tensor in scaling.items()}
        for name, tensor in upload(scaling, self.centre.device).items():
            self.get_buffer(name).copy_(tensor)


class RewardScale(RunningMoments):
    """The unit in which a network holds values: the root mean square of discounted reward sums."""

    unit: Tensor

    def __init__(self) -> None:
        super().__init__(())
        self.register_buffer("unit", torch.tensor(1.0))

    def update(self, new: Moments) -> None:
        _, mean, variance = self._absorb(new)
        self.unit.fill_(float(np.sqrt(variance + mean**2)) or 1.0)

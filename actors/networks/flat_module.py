"""A network whose weights are all views of one vector."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn


class FlatModule(nn.Module):
    """Copying its weights, clipping their gradient or stepping an optimiser is one operation."""

    flat: Tensor
    torso_dtype = torch.float32  # In which its hidden layers compute
    average: Tensor | None = None  # Of recent values of `flat`, if its learner keeps one

    def named_parameters(self, *args: Any, **kwargs: Any) -> Iterator[tuple[str, nn.Parameter]]:
        """A FlatModule within it is saved with it, but keeps its weights in a vector of its own."""
        inner = (child for child in self.children() if isinstance(child, FlatModule))
        apart = {weight for child in inner for weight in child.parameters()}
        return (
            named for named in super().named_parameters(*args, **kwargs) if named[1] not in apart
        )

    def flatten_weights(self, device: str | torch.device, channels_last: bool = True) -> None:
        """Call it once all layers are there."""
        self.to(device)
        self._channels_last = channels_last
        self.flat = torch.empty(sum(weight.numel() for weight in self.parameters()), device=device)
        for weight, view in zip(self.parameters(), self.views_of(self.flat), strict=True):
            weight.data = view.copy_(weight.data)

    def views_of(self, flat: Tensor) -> list[Tensor]:
        """Cut [..., len(self.flat)] into one view per weight, in the order of `parameters()`."""
        weights = list(self.parameters())
        parts = flat.split([weight.numel() for weight in weights], dim=-1)
        return [
            part.unflatten(-1, weight.movedim(1, -1).shape).movedim(-1, -3)
            if weight.ndim == 4 and self._channels_last
            else part.view((*part.shape[:-1], *weight.shape))
            for weight, part in zip(weights, parts, strict=True)
        ]

    def gradient_buffer(self) -> Tensor:
        """A vector laid out like `flat`, into which backward passes add from now on."""
        gradient = torch.zeros_like(self.flat)
        for weight, view in zip(self.parameters(), self.views_of(gradient), strict=True):
            weight.grad = view
        return gradient

    def weights_to_keep(self) -> dict[str, Tensor]:
        """Its `state_dict`, with the `average` in place of the newest weights."""
        if self.average is None:
            return self.state_dict()
        averages = dict(zip(self.parameters(), self.views_of(self.average), strict=True))
        named = self.named_parameters(remove_duplicate=False)
        return self.state_dict() | {name: averages[weight] for name, weight in named}

"""The user's own torso."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from actors import plugins
from actors.errors import InputError
from actors.spaces.observations import ObservationCodec, Part


def _find(reference: str) -> Any:
    return plugins.find(reference, "network.name", nn.Module, "torch.nn.Module")


def takes_parts(name: str) -> bool:
    """Whether it names a user's network that asks for a Dict or Tuple observation part by part."""
    return ":" in name and bool(getattr(_find(name), "takes_parts", False))


def _shape_of(part: Part) -> tuple[int, ...]:
    return part.image or tuple(part.description.get("shape") or [part.size])


def _by_key(parts: list[Part], values: Iterable[Any]) -> dict[Any, Any]:
    """A value for each part, nested as in the observation. A Tuple's keys are its positions."""
    tree: dict[Any, Any] = {}
    for part, value in sorted(zip(parts, values, strict=True), key=lambda pair: pair[0].path):
        branch = tree
        for key in part.path[:-1]:
            branch = branch.setdefault(key, {})
        branch[part.path[-1]] = value
    return tree


class CustomTorso(nn.Module):
    def __init__(
        self,
        reference: str,
        kwargs: dict[str, Any],
        codec: ObservationCodec,
        seed: int,
        in_parts: bool = False,
    ) -> None:
        super().__init__()
        kind, lone = _find(reference), codec.parts[0]
        is_reshaped = not codec.is_image and not lone.path and lone.description.get("shape")
        self._shape = tuple(lone.description["shape"]) if is_reshaped else codec.shape
        key, example = f"network.name: {reference}", torch.zeros(2, *codec.shape)
        if in_parts and not lone.path:
            raise InputError(
                f"{key} sets takes_parts, but the env's observation is no Dict or Tuple. "
                "Remove takes_parts, and take one tensor."
            )
        self._parts = parts = codec.parts if in_parts else []
        shape = _by_key(parts, map(_shape_of, parts)) if in_parts else self._shape
        shown = shape if in_parts else [2, *self._shape]

        def build(seed: int) -> Any:
            torch.default_generator.manual_seed(seed)
            self.network = plugins.construct(kind, key, shape, kwargs)
            return self.eval()(example)  # Lazy layers take their sizes.

        with torch.random.fork_rng(devices=[]), torch.no_grad():
            try:
                build(seed)
                # Only its state is sent and saved, so whatever else is random must come out alike
                # in every process.
                state, features = self.state_dict(), build(0)
            except InputError:
                raise
            except Exception as error:
                raise InputError(
                    f"{key} failed on inputs of shape {shown}, {plugins.explain(error)}"
                ) from error
        self.load_state_dict(state)
        if not isinstance(features, Tensor) or features.ndim != 2 or len(features) != 2:
            found = (
                list(features.shape) if isinstance(features, Tensor) else type(features).__name__
            )
            raise InputError(
                f"{key} gave {found} for a batch of 2. It should give one tensor of features, "
                "[batch, width]; troupe adds the heads."
            )
        if any(isinstance(layer, nn.modules.batchnorm._BatchNorm) for layer in self.modules()):
            raise InputError(
                f"{key} has batch normalisation, with which actors and learner would compute "
                "different things. Use LayerNorm or GroupNorm."
            )
        for layer in self.modules():
            if isinstance(layer, nn.RNNBase):  # Otherwise cuDNN refuses the backward pass.
                layer.train().dropout = 0.0
        self.width: int = features.shape[1]

    def forward(self, x: Tensor) -> Tensor:
        # In torch's usual layout, on which a user's `view` relies.
        if not (parts := self._parts):
            return self.network(x.reshape(-1, *self._shape).contiguous())
        spans = zip(parts, x.split([part.size for part in parts], dim=1), strict=True)
        inputs = (span.unflatten(1, _shape_of(part)).contiguous() for part, span in spans)
        return self.network(_by_key(parts, inputs))

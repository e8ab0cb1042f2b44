"""The user's own torso."""

from typing import Any

import torch
from torch import Tensor, nn

from actors import plugins
from actors.errors import InputError
from actors.spaces.observations import ObservationCodec


class CustomTorso(nn.Module):
    def __init__(
        self, reference: str, kwargs: dict[str, Any], codec: ObservationCodec, seed: int
    ) -> None:
        super().__init__()
        kind = plugins.find(reference, "network.name", nn.Module, "torch.nn.Module")
        lone = codec.parts[0]
        is_reshaped = not codec.is_image and not lone.path and lone.description.get("shape")
        self._shape = tuple(lone.description["shape"]) if is_reshaped else codec.shape
        key, example = f"network.name: {reference}", torch.zeros(2, *codec.shape)

        def build(seed: int) -> Any:
            torch.default_generator.manual_seed(seed)
            self.network = plugins.construct(kind, key, self._shape, kwargs)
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
                    f"{key} failed on inputs of shape {[2, *self._shape]}, {plugins.explain(error)}"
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
        self.width: int = features.shape[1]

    def forward(self, x: Tensor) -> Tensor:
        # In torch's usual layout, on which a user's `view` relies.
        return self.network(x.reshape(-1, *self._shape).contiguous())

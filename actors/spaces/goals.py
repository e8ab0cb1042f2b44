"""Reading and replacing the goals within encoded observations."""

import numpy as np
from numpy.typing import NDArray

from actors.errors import InputError
from actors.spaces.observations import ObservationCodec, Part

KEYS = "achieved_goal", "desired_goal"


class GoalCodec:
    def __init__(self, codec: ObservationCodec) -> None:
        spans, start = {}, 0
        for part in codec.parts:
            size = part.size * (1 if part.is_bytes else 4)
            spans[part.path], start = (part, slice(start, start + size)), start + size
        if any((key,) not in spans for key in KEYS):
            raise InputError(
                "algorithm.her needs Dict observations whose achieved_goal and desired_goal are "
                "arrays or choices. Wrap the env so that it gives those, or remove algorithm.her."
            )
        (achieved, self._achieved), (desired, self._desired) = (spans[key,] for key in KEYS)
        if _form(achieved) != _form(desired):
            raise InputError(
                "algorithm.her: achieved_goal and desired_goal have different spaces, so one "
                "cannot stand in for the other. Give both the same space."
            )
        self._part = achieved

    def achieved(self, observations: NDArray) -> NDArray:
        """Of a batch [N, ...], as the env gave them."""
        return self._decode(observations.view(np.uint8)[:, self._achieved])

    def desired(self, observations: NDArray) -> NDArray:
        return self._decode(observations.view(np.uint8)[:, self._desired])

    def relabel(self, observations: NDArray, reached: NDArray) -> None:
        """In place, make the goal of `observations` the one achieved in `reached`."""
        observations.view(np.uint8)[..., self._desired] = reached.view(np.uint8)[
            ..., self._achieved
        ]

    def _decode(self, data: NDArray) -> NDArray:
        part, described = self._part, self._part.description
        values = data.copy() if part.is_bytes else data.copy().view(np.float32)
        if described["kind"] == "choices":
            count = len(described["sizes"])
            shape = described.get("axes", [count] if count > 1 else [])
            return part.options[1][values.nonzero()[1]].reshape(len(values), *shape)
        shape = described["shape"]
        if part.has_channels_last:
            values = np.moveaxis(values.reshape(-1, shape[-1], *shape[-3:-1]), 1, -1)
        return values.reshape(len(data), *shape).astype(described["dtype"])


def _form(part: Part) -> tuple[object, ...]:
    return part.description | {"dtype": None}, part.is_bytes

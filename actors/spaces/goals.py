"""Reading and replacing the goals within encoded observations."""

import numpy as np
from numpy.typing import NDArray

from actors.errors import InputError
from actors.spaces.observations import ObservationCodec, Part

KEYS = "achieved_goal", "desired_goal"


class GoalCodec:
    def __init__(self, codec: ObservationCodec) -> None:
        spans = codec.spans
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
        return self._part.decode(observations.view(np.uint8)[:, self._achieved])

    def desired(self, observations: NDArray) -> NDArray:
        return self._part.decode(observations.view(np.uint8)[:, self._desired])

    def relabel(self, observations: NDArray, reached: NDArray) -> None:
        """In place, make the goal of `observations` the one achieved in `reached`."""
        observations.view(np.uint8)[..., self._desired] = reached.view(np.uint8)[
            ..., self._achieved
        ]


def _form(part: Part) -> tuple[object, ...]:
    return part.description | {"dtype": None}, part.is_bytes

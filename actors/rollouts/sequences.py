"""Between unrolls and the sequences that a replay holds for a recurrent network."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from actors.agent import Arrays
from actors.rollouts.unrolls import Unroll
from actors.rollouts.writers import Items


class SequenceWriter:
    """An item is one env's unroll, led by the last `burn_in` observations before it.

    It holds the recurrent state from before those, and each frame of a stack once.
    """

    def __init__(
        self, frame_stack: int, burn_in: int, priorities_of: Callable[[Unroll], NDArray]
    ) -> None:
        self._frame_stack, self._burn_in, self._priorities_of = frame_stack, burn_in, priorities_of
        self._earlier: Arrays = {}

    def items(self, unroll: Unroll) -> Items:
        seen, older = unroll.observations, self._frame_stack - 1
        new = {"frames": seen[:, :, -1] if older else seen, "first": unroll.first}
        new["state"] = unroll.extras["states"]
        streams = {}
        for name, array in new.items():
            lead = self._burn_in + older * (name == "frames")
            # Before the first unroll there is nothing, and `first` clears the state after that.
            earlier = self._earlier.get(name, np.zeros((lead, *array.shape[1:]), array.dtype))
            streams[name] = np.concatenate([earlier, array])
            self._earlier[name] = streams[name][len(unroll.valid) :][:lead]
        streams |= unroll.steps() | {"state": streams["state"][:1]}
        rows = {name: array.swapaxes(0, 1)[:, None] for name, array in streams.items()}
        keep = unroll.valid.any(0)[:, None]
        return Items(rows, 1, self._priorities_of(unroll)[:, None], keep, int(unroll.valid.sum()))

"""What chooses the actions of a batch of envs."""

from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

type Arrays = dict[str, NDArray]
Mode = Literal["greedy", "sampled"]  # How a trained policy chooses its actions
type Ids = NDArray[np.intp]  # The numbers of some envs of a batch, in ascending order


class Agent(Protocol):
    """It owns any recurrent state. `Unroller.unroll` and `play` are the loops that drive it."""

    def begin(self, ids: Ids, episodes: NDArray) -> None:
        """These envs start episodes. Under `play`, `episodes` are their places among the seeds."""

    def act(self, ids: Ids, observations: NDArray) -> tuple[NDArray, dict[str, Any]]:
        """Encoded actions for encoded observations, and extras to record with each step."""

"""Reward functions for `algorithm.her_reward`, for envs with goals that bring none."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def within_5_cm(achieved_goal: NDArray, desired_goal: NDArray, info: Any) -> NDArray:
    """That of the Fetch tasks: 0 at the goal, and -1 elsewhere."""
    return -1.0 * (np.linalg.norm(achieved_goal - desired_goal, axis=-1) > 0.05)

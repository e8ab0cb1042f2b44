"""Seeds for everything random, derived from the run's seed."""

import numpy as np
from numpy.typing import NDArray


def stream(seed: int, *key: int) -> np.random.Generator:
    """A generator independent of that of any other seed or key."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


def env_seeds(rng: np.random.Generator, count: int) -> NDArray[np.int64]:
    """Distinct seeds, in the 31 bits that simulators written in C accept."""
    return rng.choice(2**31 - 1, size=count, replace=False)

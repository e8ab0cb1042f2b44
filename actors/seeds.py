"""Seeds for everything random, derived from the run's seed."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray


def stream(seed: int, *key: int) -> np.random.Generator:
    """A generator independent of that of any other seed or key."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


def env_seeds(rng: np.random.Generator, count: int) -> NDArray[np.int64]:
    """Distinct seeds, in the 31 bits that simulators written in C accept."""
    return rng.choice(2**31 - 1, size=count, replace=False)


def seed_globals(seed: int, *key: int) -> None:
    """Seed the generators that many envs draw from: Python's, NumPy's and torch's."""
    words = np.random.SeedSequence([seed, len(key) + 1], spawn_key=key).generate_state(6)
    random.seed(words[:2].tobytes())
    np.random.seed(words[2:5])
    torch.default_generator.manual_seed(int(words[5]))


@contextmanager
def own_globals(seed: int, *key: int) -> Iterator[None]:
    """Seed those generators within the block, and then give the caller's back as they were."""
    python, numpy = random.getstate(), np.random.get_state(legacy=False)
    with torch.random.fork_rng(devices=[]):
        seed_globals(seed, *key)
        try:
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)

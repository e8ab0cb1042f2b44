"""EnvPool's C++ simulators in place of Gymnasium's Python ones."""

import warnings
from difflib import get_close_matches
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec
from numpy.typing import NDArray

from actors.arguments import to_pass
from actors.errors import InputError
from actors.settings import EnvSettings

# What troupe sets itself, since its bookkeeping depends on it.
_RESERVED = ("num_envs", "batch_size", "num_threads", "seed", "env_seed", "max_num_players")


def find_spec(settings: EnvSettings) -> EnvSpec:
    try:
        import envpool
    except ModuleNotFoundError as error:
        raise InputError(
            "env.backend: envpool is not installed. In troupe's folder, run: "
            "pip install '.[envpool]'"
        ) from error
    known = envpool.list_all_envs()
    config = envpool.make_spec(settings.id).config._asdict() if settings.id in known else {}
    if settings.id.startswith("ALE/") or "noop_max" in config:
        raise InputError(
            "env.backend: Atari already runs in C++, through ALE. Remove env.backend, and use an "
            "id such as ALE/Pong-v5."
        )
    if not config:
        raise InputError(
            f"env.id: EnvPool has no {settings.id}; its nearest are "
            f"{', '.join(get_close_matches(settings.id, known, cutoff=0))}. Or remove env.backend."
        )
    if config["max_num_players"] > 1:
        raise InputError(f"env.id: {settings.id} has several players, and troupe trains one.")
    allowed = [key for key in config if key not in _RESERVED]
    if unknown := [key for key in settings.kwargs if key not in allowed]:
        raise InputError(
            f"env.kwargs: EnvPool's {settings.id} takes no {unknown[0]}. "
            f"It has: {', '.join(allowed)}."
        )
    limit = config["max_episode_steps"]
    return EnvSpec(settings.id, max_episode_steps=limit if limit < 2**31 - 1 else None)


def make_pool(settings: EnvSettings, seeds: NDArray | list[int], threads: int) -> Any:
    """A vector env with one env per seed. EnvPool cannot be seeded again later."""
    import envpool

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*precision lowered")
        pool = envpool.make(
            settings.id,
            "gymnasium",
            num_envs=len(seeds),
            num_threads=min(threads, len(seeds)),
            seed=np.asarray(seeds).tolist(),
            **to_pass(settings.kwargs, "env.kwargs"),
        )
        # The spaces are built on first use, which should be while that warning is off.
        _ = pool.single_observation_space, pool.single_action_space
    return pool

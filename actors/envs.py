"""Finding the user's env and building copies of it."""

import importlib
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, find_highest_version, get_env_id, parse_env_id
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from numpy.typing import NDArray

from actors import envpool_backend, shock  # noqa: F401 (Importing Shock registers it.)
from actors.atari import is_atari, make_atari
from actors.errors import InputError
from actors.settings import AtariSettings, EnvSettings
from actors.single_copy import SingleCopy

_DEFAULT_MAX_LENGTH = 10_000
_EXTRAS = {"gymnasium.envs.mujoco": "mujoco", "gymnasium.envs.box2d": "box2d"}


@dataclass(frozen=True)
class EnvSource:
    """Builds one env. It carries the registration, so an actor needs no registry of its own."""

    settings: EnvSettings
    spec: EnvSpec

    @property
    def frame_stack(self) -> int:
        """How many channels of an observation are the latest frames, zero-padded at a reset."""
        return self.settings.atari.frame_stack if self.settings.atari else 1

    @property
    def max_length(self) -> int:
        """Where episodes that are played out are cut: the registration's limit, if it has one."""
        if self.settings.atari:
            return -(-self.settings.atari.max_frames // self.settings.atari.frame_skip)
        limit = self.settings.kwargs.get("max_episode_steps") or self.spec.max_episode_steps
        return limit if isinstance(limit, int) and limit > 0 else _DEFAULT_MAX_LENGTH

    def single(self) -> gym.Env:
        settings, atari = self.settings, self.settings.atari
        if atari:
            game = self.spec.kwargs["game"]
            return SingleCopy(lambda _: make_atari(game, atari, 1, 1), reset_takes_seed=True)
        if settings.backend == "envpool":
            return SingleCopy(
                lambda seed: envpool_backend.make_pool(settings, [seed], 1), reset_takes_seed=False
            )
        kwargs: dict[str, Any] = settings.kwargs
        return gym.make(self.spec, disable_env_checker=True, **kwargs)

    def vector(self, seeds: NDArray, threads: int) -> tuple[VectorEnv, Any, dict[str, Any]]:
        """One copy per seed, resetting on the step after an ending; and what `reset` returned."""
        if self.settings.atari:
            atari = make_atari(self.spec.kwargs["game"], self.settings.atari, len(seeds), threads)
            return atari, *atari.reset(seed=seeds)
        if self.settings.backend == "envpool":
            pool = envpool_backend.make_pool(self.settings, seeds, threads)
            return pool, *pool.reset()
        if own := self.own_vector(len(seeds)):
            return own, *own.reset(seed=int(seeds[0]))
        copies = SyncVectorEnv([self.single] * len(seeds), copy=False)
        return copies, *copies.reset(seed=seeds.tolist())

    def own_vector(self, count: int) -> VectorEnv | None:
        """The vector class that the env is registered with, if it resets as troupe expects."""
        if self.settings.atari or not self.spec.vector_entry_point or self.spec.additional_wrappers:
            return None
        kwargs: dict[str, Any] = self.settings.kwargs
        own = gym.make_vec(self.spec, count, "vector_entry_point", **kwargs)
        if own.metadata.get("autoreset_mode") == AutoresetMode.NEXT_STEP:
            return own
        own.close()
        return None

    def spaces(self) -> tuple[gym.Space, gym.Space]:
        """The observation and action spaces, from a copy that is built but never played."""
        try:
            env = self.single()
        except (gym.error.DependencyNotInstalled, ModuleNotFoundError) as error:
            extra = _EXTRAS.get(".".join(str(self.spec.entry_point).split(".")[:3]))
            remedy = f"In troupe's folder, run: pip install '.[{extra}]'" if extra else error
            raise InputError(
                f"env.id: {self.settings.id} needs a package that is not installed. {remedy}"
            ) from error
        except TypeError as error:
            if "unexpected keyword argument" not in str(error) or not self.settings.kwargs:
                raise
            cause = str(error).split(" was raised from")[0]
            raise InputError(f"env.kwargs: {cause}. Remove or correct that key.") from error
        env.close()
        return env.observation_space, env.action_space


def find_env(settings: EnvSettings) -> EnvSource:
    """Look the env up, and fill in the settings that depend on it."""
    is_pooled = settings.backend == "envpool"
    spec = envpool_backend.find_spec(settings) if is_pooled else _find_spec(settings.id)
    atari = settings.atari
    if is_atari(spec):
        if settings.kwargs:
            raise InputError(
                f"env.kwargs ({', '.join(settings.kwargs)}) would be ignored on Atari. "
                f"Use env.atari, which has: {', '.join(AtariSettings.model_fields)}."
            )
        atari = atari or AtariSettings()
        if atari.sticky_actions == "auto":
            sticky = spec.kwargs["repeat_action_probability"]
            atari = atari.model_copy(update={"sticky_actions": sticky})
    elif atari:
        raise InputError(f"env.atari would be ignored: {settings.id} is no Atari game. Remove it.")
    clip = atari is not None if settings.clip_rewards == "auto" else settings.clip_rewards
    return EnvSource(settings.model_copy(update={"atari": atari, "clip_rewards": clip}), spec)


def _find_spec(env_id: str) -> EnvSpec:
    module, _, name = env_id.rpartition(":")
    try:
        if module:
            importlib.import_module(module)
        namespace, base, version = parse_env_id(name)
        if version is None:
            name = get_env_id(namespace, base, find_highest_version(namespace, base))
        return gym.spec(name)
    except ModuleNotFoundError as error:
        raise InputError(
            f"env.id: cannot import {module} ({error}). Install it, or start troupe in the "
            "folder that holds it."
        ) from error
    except gym.error.Error as error:
        raise InputError(
            f"env.id: {env_id} is unknown. {error} If a package of its own registers this env, "
            "install it and write env.id as package:Name-v0."
        ) from error

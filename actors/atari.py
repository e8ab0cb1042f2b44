"""Atari through ALE's C++ vector env."""

from typing import Any

import gymnasium as gym
import numpy as np
from ale_py.vector_env import AtariVectorEnv
from gymnasium.envs.registration import EnvSpec

from actors.settings import AtariSettings


def is_atari(spec: EnvSpec) -> bool:
    return spec.entry_point == "ale_py.env:AtariEnv"


def make_atari(game: str, protocol: AtariSettings, count: int, threads: int) -> AtariVectorEnv:
    return AtariVectorEnv(
        game,
        count,
        num_threads=min(threads, count),
        img_height=protocol.frame_size,
        img_width=protocol.frame_size,
        frameskip=protocol.frame_skip,
        maxpool=protocol.frame_skip > 1,
        stack_num=protocol.frame_stack,
        repeat_action_probability=float(protocol.sticky_actions),
        noop_max=protocol.noop_max,
        use_fire_reset=protocol.fire_on_reset,
        full_action_space=protocol.full_action_space,
        max_num_frames_per_episode=protocol.max_frames,
        # ALE would hide the raw score and restart the game on a lost life, so troupe does both.
        reward_clipping=False,
        episodic_life=False,
        life_loss_info=False,
    )


class SingleAtari(gym.Env):
    """One copy of the vector env, so that a policy sees exactly the frames it was trained on."""

    def __init__(self, game: str, protocol: AtariSettings) -> None:
        self._env = make_atari(game, protocol, count=1, threads=1)
        self.observation_space = self._env.single_observation_space
        self.action_space = self._env.single_action_space

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        observations: Any
        observations, info = self._env.reset(seed=None if seed is None else seed % (2**31 - 1))
        return observations[0], {"lives": int(info["lives"][0])}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observations, rewards, terminated, truncated, info = self._env.step(np.array([int(action)]))
        lives = {"lives": int(info["lives"][0])}
        return observations[0], float(rewards[0]), bool(terminated[0]), bool(truncated[0]), lives

    def close(self) -> None:
        self._env.close()

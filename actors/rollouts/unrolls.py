"""Stepping many env copies with one policy, for a fixed number of steps at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from actors.env_batches import make_batch
from actors.envs.conforming import require_finite
from actors.envs.source import EnvSource
from actors.networks.normalization import Moments
from actors.policies.base import Arrays, Policy
from actors.seeds import env_seeds
from actors.timing import actor_watch

_IMAGE_ROWS_PER_SAMPLE = 8


class Episode(NamedTuple):
    score: float
    length: int
    info: dict[str, float] | None = None  # The chosen keys of its last step's info


@dataclass
class Unroll:
    """T steps of B copies, time-major.

    The row of observations after an ending holds the episode's final one. The step taken from
    it only resets the env, and is not `valid`. A lost life is `terminated` with no such step.
    """

    observations: NDArray  # [T + 1, B, ...]
    actions: NDArray  # [T, B, ...], as the policy chose them
    rewards: NDArray[np.float32]  # [T, B], clipped if the env's settings say so
    terminated: NDArray[np.bool_]  # [T, B]
    truncated: NDArray[np.bool_]  # [T, B]
    valid: NDArray[np.bool_]  # [T, B]
    episodes: list[Episode]  # Whole games that ended here, with their raw scores
    episode_envs: list[int]  # The copy that played each
    memory: Tensor | None  # The LSTM's state before the first step

    def steps(self) -> Arrays:
        """The arrays with one entry per step."""
        names = ("actions", "rewards", "terminated", "truncated", "valid")
        return {name: getattr(self, name) for name in names}


class Unroller:
    def __init__(
        self,
        source: EnvSource,
        policy: Policy,
        *,
        copies: int,
        threads: int,
        rng: np.random.Generator,
        on_step: Callable[[], None],
    ) -> None:
        self._policy, self._on_step, self._copies = policy, on_step, copies
        self._clip_rewards = source.settings.clip_rewards
        self.memory = policy.fresh_memory(copies)
        self._playing = np.ones(copies, bool)
        self._scores = np.zeros(copies)
        self._lengths = np.zeros(copies, np.int64)
        self._discounted = np.zeros(copies)
        self._env = make_batch(source, policy, env_seeds(rng, copies), threads, on_step)
        try:
            self._observations = self._env.first()
            floats = policy.observations.floats(self._observations)
            require_finite(floats, "observation", self._lengths)
        except BaseException:
            self.close()
            raise
        atari = source.settings.atari
        self._lives = self._env.lives() if atari and atari.life_loss else None

    def unroll(self, length: int, choose: Callable[[NDArray], NDArray]) -> Unroll:
        """Play on from where the last unroll stopped.

        `choose` maps observations to actions, and runs the policy with `self.memory`.
        """
        policy, copies = self._policy, self._copies
        observations = np.empty((length + 1, *self._observations.shape), self._observations.dtype)
        rewards = np.empty((length, copies), np.float32)
        terminated, truncated, valid = np.empty((3, length, copies), bool)
        actions: list[NDArray] = []
        episodes: list[Episode] = []
        players: list[int] = []
        observations[0], memory, first_state = self._observations, self.memory, None
        if memory:
            memory.state = first_state = memory.state.detach()
        actor_watch.lap("learning")
        for t in range(length):
            actions.append(choose(observations[t]))
            actor_watch.lap("inference")
            step = self._env.step(policy.actions.decode(actions[t]))
            actor_watch.lap("env")
            observations[t + 1], reward, terminated[t], truncated[t] = step
            valid[t] = self._playing
            if memory:
                memory.state = memory.state * torch.from_numpy(self._playing)[:, None]
            rewards[t] = reward = np.where(self._playing, reward, 0.0)
            self._scores += reward
            self._lengths += self._playing
            require_finite(rewards[t], "reward", self._lengths)
            if not np.isfinite(floats := policy.observations.floats(observations[t + 1])).all():
                # Nothing is learned from a terminal observation, so that one may be anything.
                floats[terminated[t]] = 0.0
                require_finite(floats, "observation", self._lengths)
            ended = terminated[t] | truncated[t]
            self._playing = ~ended
            if ended.any():
                (over,) = ended.nonzero()
                infos = map(self._env.final_info, over.tolist())
                scores, lengths = self._scores[over].tolist(), self._lengths[over].tolist()
                episodes += map(Episode, scores, lengths, infos, strict=False)
                players += over.tolist()
                self._scores[ended] = self._lengths[ended] = 0
            if self._lives is not None:
                before, self._lives = self._lives, self._env.lives()
                terminated[t] |= (self._lives < before) & valid[t]
            self._on_step()
        self._observations = observations[-1]
        if self._clip_rewards:
            rewards.clip(-1.0, 1.0, out=rewards)
        steps = np.array(actions), rewards, terminated, truncated, valid
        return Unroll(observations, *steps, episodes, players, first_state)

    def observation_moments(self, unroll: Unroll) -> Moments:
        seen = unroll.observations[1:]
        if self._policy.observations.images:
            seen = seen[(len(seen) - 1) % _IMAGE_ROWS_PER_SAMPLE :: _IMAGE_ROWS_PER_SAMPLE]
        return self._policy.measure(seen.reshape(-1, *seen.shape[2:]))

    def return_moments(self, unroll: Unroll, gamma: float) -> Moments:
        """The moments of each episode's discounted sum so far. Call it once on every unroll."""
        keep = gamma * ~(unroll.terminated | unroll.truncated)
        sums = unroll.rewards.astype(np.float64)
        for t in range(len(sums)):
            sums[t] += self._discounted
            self._discounted = sums[t] * keep[t]
        return Moments.of(sums.ravel())

    def close(self) -> None:
        self._env.close()

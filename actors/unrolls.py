"""Stepping many env copies with one policy, for a fixed number of steps at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from actors.envs import EnvSource
from actors.errors import RunError
from actors.moments import Moments
from actors.policy import Arrays, Policy
from actors.seeds import env_seeds

_IMAGE_ROWS_PER_SAMPLE = 8


class Episode(NamedTuple):
    score: float
    length: int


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
    episode_copies: list[int]  # The copy that played each

    def steps(self) -> Arrays:
        """The arrays with one entry per step."""
        names = ("actions", "rewards", "terminated", "truncated", "valid")
        return {name: getattr(self, name) for name in names}


def require_finite(values: NDArray, field: str, steps: NDArray) -> None:
    """Refuse values [B, ...] with a NaN or an infinity. `steps` [B] count within the episode."""
    if not np.isfinite(values).all():
        first = tuple(np.argwhere(~np.isfinite(values))[0])
        raise RunError(
            f"The env gave {values[first]} in its {field} on step {steps[first[0]]} of an "
            "episode. Make it return finite numbers."
        )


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
        self._env, observations, info = source.vector(env_seeds(rng, copies), threads)
        atari = source.settings.atari
        self._lives = info["lives"].copy() if atari and atari.life_loss else None
        self._observations = policy.observations.encode(observations, copies)
        self._playing = np.ones(copies, bool)
        self._scores = np.zeros(copies)
        self._lengths = np.zeros(copies, np.int64)
        self._discounted = np.zeros(copies)
        require_finite(self._observations, "observation", self._lengths)

    def unroll(self, length: int, choose: Callable[[Tensor], NDArray]) -> Unroll:
        """Play on from where the last unroll stopped. `choose` maps observations to actions."""
        policy, copies = self._policy, self._copies
        observations = np.empty((length + 1, *self._observations.shape), self._observations.dtype)
        rewards = np.empty((length, copies), np.float32)
        terminated, truncated, valid = np.empty((3, length, copies), bool)
        actions: list[NDArray] = []
        episodes: list[Episode] = []
        players: list[int] = []
        observations[0] = self._observations
        for t in range(length):
            actions.append(choose(torch.from_numpy(observations[t])))
            step = self._env.step(policy.actions.decode(actions[t]))
            seen, reward, terminated[t], truncated[t], info = step
            observations[t + 1] = policy.observations.encode(seen, copies)
            valid[t] = self._playing
            rewards[t] = reward = np.where(self._playing, reward, 0.0)
            self._scores += reward
            self._lengths += self._playing
            require_finite(rewards[t], "reward", self._lengths)
            if not policy.observations.is_image and not np.isfinite(observations[t + 1]).all():
                # Nothing is learned from a terminal observation, so that one may be anything.
                observations[t + 1, terminated[t]] = 0.0
                require_finite(observations[t + 1], "observation", self._lengths)
            ended = terminated[t] | truncated[t]
            self._playing = ~ended
            if ended.any():
                episodes += map(
                    Episode, self._scores[ended].tolist(), self._lengths[ended].tolist()
                )
                players += ended.nonzero()[0].tolist()
                self._scores[ended] = self._lengths[ended] = 0
            if self._lives is not None:
                terminated[t] |= (info["lives"] < self._lives) & valid[t]
                self._lives = info["lives"].copy()
            self._on_step()
        self._observations = observations[-1]
        if self._clip_rewards:
            rewards.clip(-1.0, 1.0, out=rewards)
        return Unroll(
            observations,
            np.array(actions),
            rewards,
            terminated,
            truncated,
            valid,
            episodes,
            players,
        )

    def observation_moments(self, unroll: Unroll) -> Moments:
        seen = unroll.observations[1:]
        if self._policy.observations.is_image:
            seen = seen[::-_IMAGE_ROWS_PER_SAMPLE]
        return self._policy.normalizer.measure(seen.reshape(-1, *seen.shape[2:]))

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

"""Rollouts of a fixed length, in which episodes begin and end wherever they fall."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from numpy.typing import NDArray

from actors.agent import Agent, Arrays
from actors.envs.conforming import require_finite
from actors.envs.vec_env import VecEnv
from actors.networks.normalization import Moments
from actors.rollouts.stagger import Stagger
from actors.timing import actor_watch


class Episode(NamedTuple):
    score: float
    length: int
    info: dict[str, float] | None = None  # The chosen keys of its last step's info


@dataclass
class Unroll:
    """T steps of B envs, time-major.

    The row of observations after an ending holds the episode's final one. The step taken from
    it only resets the env, and is not `valid`. A lost life is `terminated` with no such step.
    """

    observations: NDArray  # [T + 1, B, ...]
    first: NDArray[np.bool_]  # [T + 1, B]: whether an observation starts an episode
    actions: NDArray  # [T, B, ...], as the agent chose them
    rewards: NDArray[np.float32]  # [T, B], clipped if the env's settings say so
    terminated: NDArray[np.bool_]  # [T, B]
    truncated: NDArray[np.bool_]  # [T, B]
    valid: NDArray[np.bool_]  # [T, B]: whether a step counts in the loss
    extras: dict[str, Any]  # [T, B, ...], from the agent
    episodes: list[Episode]  # Whole games that ended here, with their raw scores
    episode_envs: list[int]  # The env that played each
    is_padded: bool = False  # Whether observations that no valid step follows may be blank

    def steps(self) -> Arrays:
        """The arrays with one entry per step."""
        names = ("actions", "rewards", "terminated", "truncated", "valid")
        return {name: getattr(self, name) for name in names}

    def discounted_sums(self, before: NDArray, gamma: NDArray | float) -> tuple[NDArray, NDArray]:
        """Each episode's discounted sum so far [T, B], and what the next unroll adds to."""
        keep = gamma * ~(self.terminated | self.truncated)
        sums = np.where(self.valid, self.rewards, 0.0).astype(np.float64)
        for t in range(len(sums)):
            sums[t] += before
            before = sums[t] * keep[t]
        return sums, before


class Unroller:
    def __init__(
        self, envs: VecEnv, seeds: NDArray, on_step: Callable[[], None], staggers: bool = False
    ) -> None:
        """It closes the envs if they fail to start. It `staggers` those that have an `end`."""
        self._stagger = Stagger(seeds) if staggers and hasattr(envs, "end") else None
        self.envs, self._on_step, count = envs, on_step, envs.num_envs
        self._ids, self._floats = np.arange(count), envs.codecs.observations.floats
        self.playing, self._first = np.ones((2, count), bool)
        self._scores, self._discounted = np.zeros((2, count))
        self._lengths = np.zeros(count, np.int64)
        try:
            self.observations = envs.reset(seeds)
            require_finite(self._floats(self.observations), "observation", self._lengths)
        except BaseException:
            envs.close()
            raise
        atari = envs.source.settings.atari
        self._lives = envs.lives() if atari and atari.life_loss else None
        # The envs whose next step is an episode's first, and those whose next only resets them
        self._beginning: NDArray | None = self._ids
        self._ended: NDArray | None = None

    def unroll(self, agent: Agent, length: int) -> Unroll:
        """Play on from where the last unroll stopped."""
        envs, count = self.envs, len(self._ids)
        observations = np.empty((length + 1, *self.observations.shape), self.observations.dtype)
        rewards = np.empty((length, count), np.float32)
        terminated, truncated, valid = np.empty((3, length, count), bool)
        chosen, episodes, players = [], list[Episode](), list[int]()
        observations[0] = self.observations
        actor_watch.lap("learning")
        for t in range(length):
            if self._beginning is not None:
                agent.begin(self._beginning, self._beginning)
            chosen.append(agent.act(self._ids, observations[t]))
            actor_watch.lap("inference")
            step = envs.step(chosen[t][0])
            actor_watch.lap("env")
            observations[t + 1], reward, terminated[t], truncated[t] = step
            valid[t], self._beginning = self.playing, self._ended
            rewards[t] = reward = np.where(self.playing, reward, 0.0)
            self._scores += reward
            self._lengths += self.playing
            require_finite(rewards[t], "reward", self._lengths)
            if not np.isfinite(floats := self._floats(observations[t + 1])).all():
                # Nothing is learned from a terminal observation, so that one may be anything.
                floats[terminated[t]] = 0.0
                require_finite(floats, "observation", self._lengths)
            self.playing = ~(ended := terminated[t] | truncated[t])
            self._ended = over = ended.nonzero()[0] if ended.any() else None
            if self._stagger and not self._stagger.is_over:
                truncated[t] |= self._cut_short(self._stagger.cuts(self._lengths, ended, length))
            if over is not None:
                scores, lengths = self._scores[over].tolist(), self._lengths[over].tolist()
                episodes += map(
                    Episode, scores, lengths, map(envs.final_info, over.tolist()), strict=True
                )
                players += over.tolist()
                self._scores[over] = self._lengths[over] = 0
            if self._lives is not None:
                before, self._lives = self._lives, envs.lives()
                terminated[t] |= (self._lives < before) & valid[t]
            self._on_step()
        first = np.concatenate([self._first[None], ~valid])
        self.observations, self._first = observations[-1], first[-1]
        if envs.source.settings.clip_rewards:
            rewards.clip(-1.0, 1.0, out=rewards)
        actions, recorded = zip(*chosen, strict=True)
        extras = {name: _stack([each[name] for each in recorded]) for name in recorded[0]}
        steps = np.array(actions), rewards, terminated, truncated, valid
        return Unroll(observations, first, *steps, extras, episodes, players)

    def _cut_short(self, is_cut: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """These episodes are not whole, and so are never reported."""
        if is_cut.any():
            cast(Any, self.envs).end(is_cut.nonzero()[0])
            self.playing &= ~is_cut
            self._ended = (~self.playing).nonzero()[0]
            self._scores[is_cut] = self._lengths[is_cut] = 0
        return is_cut

    def return_moments(self, unroll: Unroll, gamma: float) -> Moments:
        """The moments of each episode's discounted sum so far. Call it once on every unroll."""
        sums, self._discounted = unroll.discounted_sums(self._discounted, gamma)
        return Moments.of(sums.ravel())


def _stack(rows: list[Any]) -> Any:
    return torch.stack(rows) if isinstance(rows[0], torch.Tensor) else np.array(rows)

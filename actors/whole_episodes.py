"""Playing one episode on every env copy, and keeping each step with its return."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from actors.envs.source import EnvSource
from actors.envs.vec_env import Indices, Step, make_arena
from actors.policies.base import Policy
from actors.rollouts.episodes import play
from actors.rollouts.unrolls import Episode
from actors.seeds import env_seeds


class Steps(NamedTuple):
    """Of all episodes, in one axis."""

    observations: NDArray
    actions: NDArray
    returns: NDArray[np.float32]


class EpisodePlayer:
    def __init__(
        self,
        source: EnvSource,
        policy: Policy,
        copies: int,
        choose: Callable[[NDArray], NDArray],
        rng: np.random.Generator,
        on_step: Callable[[], None],
    ) -> None:
        self.policy, self._source, self._rng, self._on_step = policy, source, rng, on_step
        self._choose = choose
        self._arena = make_arena(source, policy, copies, False, on_step)
        self._rows: list[tuple[Indices, NDArray, NDArray]] = []
        self.close = self._arena.close

    def seat(self, copies: Indices, episodes: Indices) -> None:
        """All copies play the one policy."""

    def act(self, copies: Indices, observations: NDArray) -> NDArray:
        actions = self._choose(observations)
        self._rows.append((copies, observations, actions))
        return self.policy.actions.decode(actions)

    def play(
        self, gamma: float, value: Callable[[Tensor], Tensor] | None
    ) -> tuple[Steps, list[Episode]]:
        """An episode that a time limit cuts off gets the `value` of its last state, if given."""
        source, size, rewards = self._source, self._arena.size, []
        future = np.zeros(size)

        def note(step: Step) -> None:
            observations, reward, terminated, truncated = step
            rewards.append(reward.clip(-1, 1) if source.settings.clip_rewards else reward.copy())
            is_cut = (truncated | (len(rewards) >= source.max_length)) & ~terminated
            if value and is_cut.any():
                last = torch.from_numpy(observations[is_cut])
                future[self._rows[-1][0][is_cut]] = value(last).numpy()

        seeds = env_seeds(self._rng, size)
        played = play(self._arena, self, seeds, source.max_length, self._on_step, on_result=note)
        (playing, observations, actions), returns = zip(*self._rows, strict=True), []
        self._rows = []
        for copies, reward in zip(playing[::-1], rewards[::-1], strict=True):
            future[copies] = reward + gamma * future[copies]
            returns.append(future[copies].astype(np.float32))
        episodes = map(
            Episode, played.scores.tolist(), played.lengths.tolist(), played.infos, strict=False
        )
        return Steps(*map(np.concatenate, (observations, actions, returns[::-1]))), list(episodes)

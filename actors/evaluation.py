"""Scoring a policy on fresh episodes."""

from contextlib import closing
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from actors.arenas import Indices, make_arena
from actors.envs import EnvSource
from actors.episodes import play
from actors.policy import Policy
from actors.process import compute_threads
from actors.seeds import env_seeds, stream

_COPIES = 16


@dataclass(frozen=True)
class Evaluation:
    """Raw whole-episode scores. `capped` counts the episodes cut short at `max_length`."""

    returns: list[float]
    lengths: list[int]
    mean: float
    capped: int
    max_length: int


class _GreedyPlayer:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy

    def seat(self, copies: Indices, episodes: Indices) -> None:
        """The policy is the same in every episode."""

    def act(self, copies: Indices, observations: NDArray) -> NDArray:
        outputs = self._policy.action_outputs(torch.from_numpy(observations)).numpy()
        return self._policy.actions.decode(self._policy.greedy(outputs))


def evaluate_policy(
    policy: Policy, source: EnvSource, episodes: int, seed: int, max_length: int | None
) -> Evaluation:
    """Every episode that starts is played out, so short ones are not favoured."""
    max_length = max_length or source.max_length
    seeds = env_seeds(stream(seed), episodes)
    arena = make_arena(source, policy.observations, min(episodes, _COPIES), exact_seeds=True)
    with closing(arena), compute_threads(1), torch.inference_mode():
        scores, lengths, capped = play(arena, _GreedyPlayer(policy), seeds, max_length)
    mean = float(np.mean(scores))
    return Evaluation(scores.tolist(), lengths.tolist(), mean, int(capped.sum()), max_length)

"""Playing a list of episodes to their ends, with an equal share for each env copy."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from actors.envs.conforming import require_finite
from actors.envs.vec_env import Arena, Indices, Step
from actors.policies.base import Policy
from actors.seeds import env_seeds
from actors.spaces.actions import masked
from actors.timing import actor_watch

_STEPS_PER_RANDOM_OBSERVATION = 16


class Player(Protocol):
    policy: Policy

    def seat(self, copies: Indices, episodes: Indices) -> None:
        """These copies now begin these episodes of the list."""

    def act(self, copies: Indices, observations: NDArray) -> NDArray:
        """The env's actions for the copies still playing."""


class Played(NamedTuple):
    """One entry per episode, in the order of the seeds, whichever ended first."""

    scores: NDArray[np.float64]
    lengths: NDArray[np.int64]
    capped: NDArray[np.bool_]
    infos: NDArray[np.object_]  # As in `Episode`


def play(
    arena: Arena,
    player: Player,
    seeds: NDArray,
    max_length: int,
    on_step: Callable[[], None] = lambda: None,
    first: int = 0,
    on_result: Callable[[Step], None] = lambda step: None,
) -> Played:
    """Play one episode per seed. The player is told of them as numbers from `first` on."""
    total = len(seeds)
    if total > arena.size and not arena.refills:
        waves = [
            play(
                arena,
                player,
                seeds[first:][: arena.size],
                max_length,
                on_step,
                first,
                on_result,
            )
            for first in range(0, total, arena.size)
        ]
        return Played(*map(np.concatenate, zip(*waves, strict=True)))
    played = Played(*(np.empty(total, dtype) for dtype in (float, np.int64, bool, object)))
    floats = player.policy.observations.floats
    # Giving the next episode to whichever copy falls free would favour those with short ones.
    started = min(arena.size, total)
    copies, episodes = np.arange(started), np.arange(started)
    scores, lengths = np.zeros(started), np.zeros(started, np.int64)
    player.seat(copies, first + episodes)
    actor_watch.lap("learning")
    observations = arena.start(copies, seeds[episodes])
    actor_watch.lap("env")
    while len(copies):
        require_finite(floats(observations), "observation", lengths)
        actions = player.act(copies, observations)
        actor_watch.lap("inference")
        observations, rewards, terminated, truncated = step = arena.step(copies, actions)
        actor_watch.lap("env")
        on_result(step)
        ended = terminated | truncated
        scores += rewards
        lengths += 1
        require_finite(scores, "reward", lengths)
        on_step()
        (over,) = (ended | (lengths >= max_length)).nonzero()
        if not len(over):
            continue
        played.scores[episodes[over]] = scores[over]
        played.lengths[episodes[over]] = lengths[over]
        played.capped[episodes[over]] = ~ended[over]
        played.infos[episodes[over]] = list(map(arena.final_info, over.tolist()))
        episodes[over] += started
        has_more = episodes[over] < total
        refilled, idle = over[has_more], over[~has_more]
        if len(refilled):
            scores[refilled] = lengths[refilled] = 0
            player.seat(copies[refilled], first + episodes[refilled])
            actor_watch.lap("learning")
            observations[refilled] = arena.start(copies[refilled], seeds[episodes[refilled]])
            actor_watch.lap("env")
        if len(idle):
            busy = np.ones(len(copies), bool)
            busy[idle] = False
            copies, episodes, observations = copies[busy], episodes[busy], observations[busy]
            scores, lengths = scores[busy], lengths[busy]
    return played


def random_observations(
    arena: Arena, policy: Policy, count: int, rng: np.random.Generator, on_step: Callable[[], None]
) -> tuple[NDArray, int]:
    """Observations spread over random play, and the steps that it took."""
    copy, actions, ended = np.arange(1), policy.actions, np.ones(1, bool)
    seen: list[NDArray] = []
    steps = count * _STEPS_PER_RANDOM_OBSERVATION
    while len(seen) < steps:
        if ended[0]:
            observations, length = arena.start(copy, env_seeds(rng, 1)), 0
        require_finite(policy.observations.floats(observations), "observation", np.array([length]))
        seen.append(observations)
        _, masks = policy.observations.split_arrays(observations)
        choice = actions.greedy(masked(rng.uniform(-1, 1, (1, actions.size)), masks))
        observations, _, terminated, truncated = arena.step(copy, actions.decode(choice))
        ended = terminated | truncated
        length += 1
        on_step()
    return np.concatenate([seen[i] for i in rng.choice(steps, count, replace=False)]), steps

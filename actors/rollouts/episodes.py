"""Playing whole episodes, one for each seed."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from actors.agent import Agent, Ids
from actors.envs.conforming import require_finite
from actors.envs.vec_env import VecEnv
from actors.policies.agents import RandomAgent
from actors.rollouts.unrolls import Episode
from actors.seeds import env_seeds
from actors.timing import actor_watch

_STEPS_PER_RANDOM_OBSERVATION = 16
# Gets the envs that have stepped, their observations and actions, and the result of the step.
type Recorder = Callable[[Ids, NDArray, NDArray, tuple[NDArray, ...]], object]


class Played(NamedTuple):
    """One entry per episode, in the order of the seeds, whichever ended first."""

    scores: NDArray[np.float64]
    lengths: NDArray[np.int64]
    infos: NDArray[np.object_]  # As in `Episode`
    capped: NDArray[np.bool_]

    def episodes(self, which: NDArray | slice = np.s_[:]) -> list[Episode]:
        return list(map(Episode, *(column[which].tolist() for column in self[:3]), strict=True))


def play(
    envs: VecEnv, agent: Agent, seeds: NDArray, max_length: int, record: Recorder, first: int = 0
) -> Played:
    """The agent is told of the episodes as numbers from `first` on.

    Each env plays an equal share. Giving the next episode to whichever env falls free would
    favour those whose episodes are short.
    """
    total, count = len(seeds), min(envs.num_envs, len(seeds))
    if total > count and not envs.can_restart_one:
        starts = range(0, total, count)
        waves = [play(envs, agent, seeds[i : i + count], max_length, record, i) for i in starts]
        return Played(*map(np.concatenate, zip(*waves, strict=True)))
    played = Played(*(np.empty(total, dtype) for dtype in (float, np.int64, object, bool)))
    ids, episodes = np.arange(count), np.arange(count)
    scores, lengths = np.zeros(count), np.zeros(count, np.int64)

    def begin(rows: NDArray) -> NDArray:
        agent.begin(ids[rows], first + episodes[rows])
        actor_watch.lap("learning")
        observations = envs.reset(seeds[episodes[rows]], ids[rows])
        actor_watch.lap("env")
        return observations

    observations = begin(ids)
    while len(ids):
        require_finite(envs.codecs.observations.floats(observations), "observation", lengths)
        actions, _ = agent.act(ids, observations)
        actor_watch.lap("inference")
        step = envs.step(actions, ids)
        actor_watch.lap("env")
        record(ids, observations, actions, step)
        observations, rewards, terminated, truncated = step
        ended = terminated | truncated
        scores += rewards
        lengths += 1
        require_finite(scores, "reward", lengths)
        (over,) = (ended | (lengths >= max_length)).nonzero()
        if not len(over):
            continue
        infos = list(map(envs.final_info, over.tolist()))
        results: Any = scores[over], lengths[over], infos, ~ended[over]
        for column, values in zip(played, results, strict=True):
            column[episodes[over]] = values
        episodes[over] += count
        if len(refilled := over[episodes[over] < total]):
            scores[refilled] = lengths[refilled] = 0
            observations[refilled] = begin(refilled)
        if len(refilled) < len(over):
            busy = episodes < total
            ids, episodes, observations = ids[busy], episodes[busy], observations[busy]
            scores, lengths = scores[busy], lengths[busy]
    return played


def random_observations(
    envs: VecEnv, count: int, rng: np.random.Generator, on_step: Callable[[], None]
) -> tuple[NDArray, int]:
    """Observations spread over random play of the first env, and the steps that it took."""
    agent, ids, has_ended = RandomAgent(envs.codecs, rng), np.arange(1), True
    seen: list[NDArray] = []
    steps = count * _STEPS_PER_RANDOM_OBSERVATION
    while len(seen) < steps:
        if has_ended:
            observations, length = envs.reset(env_seeds(rng, 1), ids), np.zeros(1, int)
        require_finite(envs.codecs.observations.floats(observations), "observation", length)
        seen.append(observations)
        observations, _, terminated, truncated = envs.step(agent.act(ids, observations)[0], ids)
        has_ended, length = terminated[0] or truncated[0], length + 1
        on_step()
    return np.concatenate([seen[i] for i in rng.choice(steps, count, replace=False)]), steps

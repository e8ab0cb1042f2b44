"""Scoring a policy on fresh episodes."""

import math
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actors.agent import Mode
from actors.envs.source import EnvSource
from actors.envs.vec_env import is_batched, make_seated_envs, make_vec_env
from actors.evaluation.atari_scores import human_normalized
from actors.evaluation.contests import MOST_GAMES, score_seats
from actors.policies.agents import PolicyAgent
from actors.policies.base import Policy
from actors.process import compute_threads
from actors.rollouts.episodes import Played, play
from actors.seeds import env_seeds, stream

MOST_ENVS = 16


@dataclass(frozen=True)
class Evaluation:
    """Raw whole-episode scores. `capped` counts the episodes cut short at `max_length`."""

    returns: list[float]
    lengths: list[int]
    mean: float
    capped: int
    max_length: int
    interval: tuple[float, float] | None  # 95%, for the mean; None after a single episode
    human_normalized: float | None  # On Atari: 0 for random play, 1 for a human's
    info: dict[str, float]  # The mean of each of `env.info_keys`
    mode: Mode
    env_steps: int  # Of training, when the weights were taken
    by_agent: dict[str, float]  # In an env with several agents, each one's mean return
    opponents: list[str]  # If the policy was trained by self-play, whom it has played

    def summary(self) -> str:
        lines = [
            f"Mean return {self.mean:.2f} over {len(self.returns)} episodes, "
            f"from {min(self.returns):.2f} to {max(self.returns):.2f}.",
            f"Actions were {self.mode}, and the weights are those of step {self.env_steps:,}.",
        ]
        if self.interval:
            lines.append("95% confidence interval: {:.2f} to {:.2f}.".format(*self.interval))
        if self.human_normalized is not None:
            lines.append(f"Human-normalised: {self.human_normalized:.1%}.")
        if self.opponents:
            lines.append(f"It took each side in turn against {' and '.join(self.opponents)}.")
        lines += [f"Mean return of {name}: {mean:.2f}." for name, mean in self.by_agent.items()]
        return "\n".join(lines + [f"Mean {key}: {mean:.3g}." for key, mean in self.info.items()])


def confidence_interval(values: NDArray) -> tuple[float, float] | None:
    """Student's 95% interval for the mean."""
    from scipy.special import stdtrit  # Only here, since it is slow to load.

    if len(values) < 2:
        return None
    radius = stdtrit(len(values) - 1, 0.975) * values.std(ddof=1) / math.sqrt(len(values))
    return float(values.mean() - radius), float(values.mean() + radius)


def episode_seeds(seed: int, episodes: int) -> NDArray[np.int64]:
    return env_seeds(stream(seed), episodes)


def agent_for(policy: Policy, envs: int, mode: Mode, rng: np.random.Generator) -> PolicyAgent:
    return PolicyAgent(policy, envs, partial(policy.sample, rng=rng) if mode == "sampled" else None)


def score_episodes(
    policy: Policy, source: EnvSource, envs: Any, seeds: NDArray, mode: Mode,
    rng: np.random.Generator, record: Callable[..., object],
) -> Played:  # fmt: skip
    """One episode for each seed. The `envs` have seats if their source has."""
    if source.seats:
        return score_seats(policy, source, envs, seeds, mode, rng, record)
    return play(envs, agent_for(policy, envs.num_envs, mode, rng), seeds, source.max_length, record)


def evaluate_policy(
    policy: Policy,
    source: EnvSource,
    episodes: int,
    seed: int,
    most_envs: int,
    mode: Mode = "greedy",
    env_steps: int = 0,
) -> Evaluation:
    """Every episode that starts is played out, so short ones are not favoured."""
    seeds, keys = episode_seeds(seed, episodes), source.settings.info_keys
    count = min(episodes, most_envs)
    if source.seats:
        keys, count = source.seats.names, min(episodes, MOST_GAMES) if is_batched(source) else count
        envs: Any = make_seated_envs(source, count)
    else:
        envs = make_vec_env(
            source, policy.codecs, count, subsets=True, exact_seeds=True, may_be_fewer=True
        )
    with closing(envs), compute_threads(1):
        played = score_episodes(policy, source, envs, seeds, mode, stream(seed, 1), lambda *_: 0)
    mean, game = float(played.scores.mean()), source.settings.atari and source.spec.kwargs["game"]
    found = {key: [info[key] for info in played.infos if key in info] for key in keys}
    means = {key: float(np.mean(values)) for key, values in found.items() if values}
    return Evaluation(
        returns=played.scores.tolist(),
        lengths=played.lengths.tolist(),
        mean=mean,
        capped=int(played.capped.sum()),
        max_length=source.max_length,
        interval=confidence_interval(played.scores),
        human_normalized=human_normalized(game, mean) if game else None,
        info={} if source.seats else means,
        mode=mode,
        env_steps=env_steps,
        by_agent=means if source.seats else {},
        opponents=list(source.opponents),
    )

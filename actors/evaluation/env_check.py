"""Playing an env at random, to find what would spoil a run."""

import textwrap
import time
import traceback
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import gymnasium as gym
import numpy as np

from actors.envs.conforming import require_finite
from actors.envs.plain import PlainEnvs
from actors.envs.source import EnvSource
from actors.errors import InputError, RunError
from actors.policies.agents import RandomAgent
from actors.policies.base import Policy
from actors.seeds import seed_globals

_SECONDS, _LEAST_STEPS, _MAX_STEPS, _COMPARED_STEPS = 3.0, 3, 5000, 50


class Finding(NamedTuple):
    level: Literal["ok", "note", "fix"]
    text: str

    def __str__(self) -> str:
        return f"{self.level.upper() if self.level == 'fix' else self.level:<6}{self.text}"


@dataclass
class _Play:
    trace: list[tuple[bytes, float]] = field(default_factory=list)  # Its first steps
    rewards: list[float] = field(default_factory=list)
    episodes: int = 0
    step_s: float = 0.0


def _play(envs: PlainEnvs, seed: int, steps: int) -> _Play:
    """The same random actions each time, from this seed of the env."""
    agent, ids, play = RandomAgent(envs.codecs, np.random.default_rng(0)), np.arange(1), _Play()
    seed_globals(seed)
    seen, length = envs.reset(np.array([seed])), np.zeros(1, int)
    deadline = time.monotonic() + _SECONDS
    while len(play.rewards) < (steps if time.monotonic() < deadline else _LEAST_STEPS):
        require_finite(envs.codecs.observations.floats(seen), "observation", length)
        actions, started = agent.act(ids, seen)[0], time.perf_counter()
        seen, rewards, terminated, truncated = envs.step(actions)
        play.step_s, length = play.step_s + time.perf_counter() - started, length + 1
        require_finite(rewards, "reward", length)
        play.rewards.append(rewards[0])
        if len(play.trace) < _COMPARED_STEPS:
            play.trace.append((seen.tobytes(), rewards[0]))
        if terminated[0] or truncated[0]:
            seen, length, play.episodes = envs.step(actions)[0], length * 0, play.episodes + 1
    return play


def _agree(first: _Play, second: _Play) -> bool:
    return all(a == b for a, b in zip(first.trace, second.trace, strict=False))


def check_env(source: EnvSource, policy: Policy, needs_several: bool) -> Iterator[Finding]:
    """`needs_several` says whether a run would hold more than one env in a process."""
    name = source.settings.id
    env = source.spare[0] if source.spare else source.single()
    with closing(PlainEnvs(replace(source, spare=source.spare or [env]), policy.codecs, 1)) as envs:
        masks = ", within its action masks" if policy.spec.masked else ""
        yield Finding("ok", f"{name} observes {_brief(env.observation_space)}")
        yield Finding("ok", f"It acts in {_brief(env.action_space)}{masks}")
        has_limit = source.time_limit(env) is not None
        try:
            play = _play(envs, 1, _MAX_STEPS)
            again, other = (_play(envs, seed, _COMPARED_STEPS) for seed in (1, 2))
            if needs_several:
                source.single(1).close()
        except InputError, RunError:
            raise
        except Exception as error:
            raise RunError(f"{name} raised an error:\n{traceback.format_exc().strip()}") from error

    steps = len(play.rewards)
    yield Finding("ok", f"{steps:,} random steps and {play.episodes:,} episodes gave no NaN.")
    yield Finding("ok", f"One env makes {steps / play.step_s:,.0f} steps a second.")
    yield from (Finding("fix", text) for text in source.watch.warnings.values())
    if not _agree(play, again):
        yield Finding(
            "fix",
            "The same seed gave different episodes. Call super().reset(seed=seed) in reset, draw "
            "only from self.np_random, and carry nothing over between episodes.",
        )
    elif _agree(play, other):
        yield Finding("note", "Two seeds began alike. If the env should be random, use its seed.")
    else:
        yield Finding("ok", "The same seed repeats its episodes, and another does not.")
    if not play.episodes and not has_limit:
        yield Finding(
            "note",
            "No episode ended, and without one there is no score. If none ever ends, set "
            "env.kwargs.max_episode_steps.",
        )
    if not any(play.rewards):
        yield Finding("note", "Random play earned no reward, so learning may be slow to start.")


def _brief(space: gym.Space) -> str:
    return textwrap.shorten(str(space), 200)

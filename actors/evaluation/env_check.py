"""Playing an env at random, to find what would spoil a run."""

import textwrap
import time
import traceback
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import gymnasium as gym
import numpy as np

from actors.envs.conforming import require_finite
from actors.envs.source import EnvSource
from actors.errors import InputError, RunError
from actors.policies.base import Policy
from actors.seeds import seed_globals
from actors.spaces.actions import masked
from actors.spaces.observations import MASK_KEY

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


def _play(env: gym.Env, policy: Policy, seed: int, steps: int) -> _Play:
    """The same random actions each time, from this seed of the env."""
    actions, play, holds_mask = policy.actions, _Play(), policy.observations.holds_mask
    rng, deadline = np.random.default_rng(0), time.monotonic() + _SECONDS
    seed_globals(seed)
    (observation, info), length, masks = env.reset(seed=seed), 0, None
    while len(play.rewards) < (steps if time.monotonic() < deadline else _LEAST_STEPS):
        if policy.spec.masked:
            mask = (observation if holds_mask else info)[MASK_KEY]
            masks = actions.read_masks([mask], may_be_stacked=holds_mask)
        encoded = policy.observations.encode_each([observation], masks)
        require_finite(policy.observations.floats(encoded), "observation", np.array([length]))
        choice = actions.greedy(masked(rng.uniform(-1, 1, (1, actions.size)), masks))
        action, started = actions.decode(choice)[0], time.perf_counter()
        observation, reward, terminated, truncated, info = env.step(action)
        play.step_s, length = play.step_s + time.perf_counter() - started, length + 1
        play.rewards.append(float(reward))
        require_finite(np.array(play.rewards[-1:]), "reward", np.array([length]))
        if len(play.trace) < _COMPARED_STEPS:
            play.trace.append((encoded.tobytes(), play.rewards[-1]))
        if terminated or truncated:
            (observation, info), length, play.episodes = env.reset(), 0, play.episodes + 1
    return play


def _agree(first: _Play, second: _Play) -> bool:
    return all(a == b for a, b in zip(first.trace, second.trace, strict=False))


def check_env(source: EnvSource, policy: Policy, needs_several: bool) -> Iterator[Finding]:
    """`needs_several` says whether a run would hold more than one copy in a process."""
    name = source.settings.id
    with closing(source.single()) as env:
        masks = ", within its action masks" if policy.spec.masked else ""
        yield Finding("ok", f"{name} observes {_brief(env.observation_space)}")
        yield Finding("ok", f"It acts in {_brief(env.action_space)}{masks}")
        has_limit = source.time_limit(env) is not None
        try:
            play = _play(env, policy, 1, _MAX_STEPS)
            again, other = (_play(env, policy, seed, _COMPARED_STEPS) for seed in (1, 2))
            if needs_several:
                source.single(1).close()
        except InputError, RunError:
            raise
        except Exception as error:
            raise RunError(f"{name} raised an error:\n{traceback.format_exc().strip()}") from error

    steps = len(play.rewards)
    yield Finding("ok", f"{steps:,} random steps and {play.episodes:,} episodes gave no NaN.")
    yield Finding("ok", f"One copy makes {steps / play.step_s:,.0f} steps a second.")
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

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

from actors.actions import masked
from actors.env_checks import EnvChecks, require_finite
from actors.envs import EnvSource
from actors.errors import InputError, RunError
from actors.policy import Policy
from actors.spaces import misfit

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
    final_keys: set[str] = field(default_factory=set)
    out_of_bounds: str | None = None


def _play(env: gym.Env, name: str, policy: Policy, seed: int, steps: int) -> _Play:
    """The same random actions each time, from this seed of the env."""
    checks, actions, play = EnvChecks(name, env.observation_space), policy.actions, _Play()
    rng, deadline = np.random.default_rng(0), time.monotonic() + _SECONDS
    checks.has_warned = True  # Bounds are reported as a finding instead.
    (observation, info), length = checks.reset(env, seed), 0
    while len(play.rewards) < (steps if time.monotonic() < deadline else _LEAST_STEPS):
        checks.observation(observation)
        play.out_of_bounds = play.out_of_bounds or misfit(env.observation_space, observation, True)
        masks = checks.masks(actions, [observation], [info], False) if policy.spec.masked else None
        encoded = policy.observations.encode_each([observation], masks)
        require_finite(policy.observations.floats(encoded), "observation", np.array([length]))
        choice = actions.greedy(masked(rng.uniform(-1, 1, (1, actions.size)), masks))
        action, started = actions.decode(choice)[0], time.perf_counter()
        observation, reward, terminated, truncated, info = checks.step(env, action)
        play.step_s, length = play.step_s + time.perf_counter() - started, length + 1
        play.rewards.append(checks.numbers([reward], "reward")[0])
        require_finite(np.array(play.rewards[-1:]), "reward", np.array([length]))
        if len(play.trace) < _COMPARED_STEPS:
            play.trace.append((encoded.tobytes(), play.rewards[-1]))
        if terminated or truncated:
            play.episodes, play.final_keys = play.episodes + 1, play.final_keys | set(info)
            (observation, info), length = checks.reset(env, None), 0
    return play


def _agree(first: _Play, second: _Play) -> bool:
    return all(a == b for a, b in zip(first.trace, second.trace, strict=False))


def check_env(source: EnvSource, policy: Policy) -> Iterator[Finding]:
    name = source.settings.id
    with closing(source.single()) as env:
        masks = ", within its action masks" if policy.spec.masked else ""
        yield Finding("ok", f"{name} observes {_brief(env.observation_space)}")
        yield Finding("ok", f"It acts in {_brief(env.action_space)}{masks}")
        has_limit = source.time_limit(env) is not None
        try:
            play = _play(env, name, policy, 1, _MAX_STEPS)
            again, other = (_play(env, name, policy, seed, _COMPARED_STEPS) for seed in (1, 2))
        except (InputError, RunError):
            raise
        except Exception as error:
            raise RunError(f"{name} raised an error:\n{traceback.format_exc().strip()}") from error

    steps = len(play.rewards)
    yield Finding("ok", f"{steps:,} random steps and {play.episodes:,} episodes gave no NaN.")
    yield Finding("ok", f"One copy makes {steps / play.step_s:,.0f} steps a second.")
    if play.out_of_bounds:
        yield Finding("fix", f"{name}: {play.out_of_bounds}. Correct the value, or the space.")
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
    for key in source.settings.info_keys if play.episodes else ():
        if key not in play.final_keys:
            found = ", ".join(sorted(map(str, play.final_keys))) or "nothing"
            yield Finding("fix", f"env.info_keys: no last step had {key!r}. They had: {found}.")


def _brief(space: gym.Space) -> str:
    return textwrap.shorten(str(space), 200)

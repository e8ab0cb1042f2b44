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
from actors.envs.vec_env import make_seated_envs
from actors.errors import InputError, RunError
from actors.evaluation.opponents import opponent_lineup
from actors.policies.agents import RandomAgent
from actors.policies.base import Policy
from actors.policies.team import TeamPolicy
from actors.rollouts.lineups import play_lineups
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


def check_seats(source: EnvSource, policy: Policy) -> Iterator[Finding]:
    """For a game or a PettingZoo env, which the probe has checked move by move already."""
    assert source.seats
    name, game, seats = source.settings.id, source.game, source.seats
    if game:
        traits = ["chance"] * game.has_chance + [game.secrecy or "perfect information"]
        yield Finding(
            "ok",
            f"{name} is a game with {game.players} players, {game.actions:,} actions, "
            f"{len(game.symmetries)} symmetries and {' and '.join(traits)}. Its clones are sound.",
        )
    if isinstance(policy, TeamPolicy):
        for place, member in enumerate(policy.names):
            agents = [
                agent
                for agent, own in zip(seats.names, policy.of_seat, strict=True)
                if own == place
            ]
            yield Finding(
                "ok", f"The policy {member} plays {textwrap.shorten(', '.join(agents), 200)}."
            )
    lengths, capped, started = list[int](), 0, time.monotonic()
    with closing(make_seated_envs(source, 1)) as envs:
        lineup = opponent_lineup("random", source, envs, np.random.default_rng(0))
        seating = np.zeros((1, len(seats.names)), np.intp)
        while sum(lengths) < _MAX_STEPS and time.monotonic() - started < _SECONDS:
            seeds, limit = np.array([len(lengths)]), source.max_length
            try:
                results = play_lineups(envs, [lineup], seating, seeds, limit, lambda *_: None)
            except InputError, RunError:
                raise
            except Exception as error:
                raise RunError(
                    f"{name} raised an error:\n{traceback.format_exc().strip()}"
                ) from error
            lengths, capped = lengths + results.lengths.tolist(), capped + int(results.capped[0])
    yield Finding(
        "ok", f"{len(lengths):,} random episodes took {np.mean(lengths):,.0f} steps each."
    )
    if capped:
        yield Finding(
            "note",
            f"{capped} of them did not end, and were cut off after {source.max_length:,} steps as "
            "nobody's win. env.kwargs.max_episode_steps changes that.",
        )

"""Building one env, to learn what a run must know before it starts."""

import traceback
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np

from actors.envs.petting_zoo_probe import probe_seats
from actors.envs.seats import Seats, SeatSpaces
from actors.envs.source import EnvSource
from actors.errors import InputError, RunError
from actors.games.facts import probe_game
from actors.games.game import is_game
from actors.settings import EnvSettings
from actors.spaces.actions import ActionCodec
from actors.spaces.descriptions import Description, describe_actions, describe_observations
from actors.spaces.observations import MASK_KEY

_LEARNING_WRAPPERS = (gym.wrappers.NormalizeObservation, gym.wrappers.NormalizeReward)


@dataclass(frozen=True)
class EnvFacts:
    source: EnvSource  # With no `auto` left in its settings
    observations: Description
    actions: Description
    learning_wrapper: str | None  # One whose running statistics no checkpoint would hold
    computes_rewards: bool  # Whether a compute_reward of goals gives the rewards of its steps


def probe_env(source: EnvSource, keep: ExitStack | None = None, render: bool = False) -> EnvFacts:
    """With `keep`, that env is the next that the source hands out, or is closed with that stack."""

    def close_spare() -> None:
        while source.spare:
            source.spare.pop().close()

    try:
        with ExitStack() as stack:
            env = source.single(render=render)
            if not isinstance(env, gym.Env) and is_game(env):
                return _read_game(source, env)
            source.spare.append(env)
            (keep or stack).callback(close_spare)
            return _read(source, env) if isinstance(env, gym.Env) else _read_agents(source, env)
    except InputError:
        raise
    except Exception as error:
        raise RunError(
            f"{source.settings.id} failed to start:\n{traceback.format_exc().strip()}"
        ) from error


def _read(source: EnvSource, env: gym.Env) -> EnvFacts:
    settings, actions = source.settings, describe_actions(env.action_space)
    has_mask = settings.action_mask is True
    if has_mask and actions["kind"] == "box":
        raise InputError(f"env.action_mask would be ignored: {settings.id} has Box actions.")
    if settings.backend == "gymnasium" and (source.is_wrapped or not settings.atari):
        _, info = env.reset(seed=0)
        if settings.action_mask == "auto" and actions["kind"] != "box":
            has_mask = env.get_wrapper_attr("holds_mask") or MASK_KEY in info
            has_mask = has_mask or _steps_with_a_mask(env, ActionCodec(actions))
    if settings.action_mask == "auto":
        source.watch.masks = has_mask or "unexpected"
    settings = settings.model_copy(update={"action_mask": has_mask})
    max_length = source.time_limit(env) or source.max_length
    source = replace(source, settings=settings, max_length=max_length)
    observations = describe_observations(env.observation_space)
    return EnvFacts(source, observations, actions, _learning_wrapper(env), _computes_rewards(env))


def _read_game(source: EnvSource, first: Any) -> EnvFacts:
    settings = source.settings
    _refuse_keys(settings, "a game", "index_kwarg", *["action_mask"] * (not settings.action_mask))
    game = probe_game(settings.id, source.game_factory())
    spaces = SeatSpaces(
        describe_observations(gym.spaces.Box(-np.inf, np.inf, game.shape)),
        describe_actions(gym.spaces.Discrete(game.actions)),
        masked=True,
    )
    players = list(range(game.players))
    names = [f"player_{player}" for player in players]
    source = replace(
        source,
        settings=settings.model_copy(update={"action_mask": True}),
        max_length=source.time_limit(first) or game.max_length,
        game=game,
        seats=Seats(names, [spaces] * game.players, players, game.is_zero_sum, bool(game.secrecy)),
    )
    return EnvFacts(source, spaces.observations, spaces.actions, None, False)


def _read_agents(source: EnvSource, env: Any) -> EnvFacts:
    _refuse_keys(source.settings, "a PettingZoo env, which its factory can wrap")
    seats = probe_seats(source.settings.id, env, source.settings.action_mask)
    source = replace(source, seats=seats, max_length=source.time_limit(env) or source.max_length)
    return EnvFacts(source, *seats.spaces[0][:2], None, False)


def _refuse_keys(settings: EnvSettings, kind: str, *more: str) -> None:
    if type(limit := settings.kwargs.get("max_episode_steps", 1)) is not int or limit < 1:
        raise InputError(f"env.kwargs.max_episode_steps is {limit!r}. Give a whole number from 1.")
    plain = EnvSettings(id=settings.id, clip_rewards=False)
    for key in ("wrappers", "frame_stack", "info_keys", "clip_rewards", *more):
        if getattr(settings, key) != getattr(plain, key):
            raise InputError(
                f"env.{key} would be ignored, since {settings.id} is {kind}. Remove it."
            )


def _steps_with_a_mask(env: gym.Env, actions: ActionCodec) -> bool:
    """Some envs give none until the first step."""
    with suppress(Exception):  # An actor will meet the same fault, and is there to report it.
        (action,) = actions.decode(actions.greedy(np.zeros((1, actions.size))))
        return MASK_KEY in env.step(action)[4]
    return False


def _computes_rewards(env: gym.Env) -> bool:
    while isinstance(env, gym.Wrapper) and not hasattr(type(env), "compute_reward"):
        if isinstance(env, gym.RewardWrapper | gym.wrappers.NormalizeReward):
            return False
        env = env.env
    return hasattr(env, "compute_reward")


def _learning_wrapper(env: gym.Env) -> str | None:
    while isinstance(env, gym.Wrapper):
        if isinstance(env, _LEARNING_WRAPPERS) and env.update_running_mean:
            return type(env).__name__
        env = env.env
    return None

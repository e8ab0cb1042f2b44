"""Playing episodes for a dataset, with observations and actions as the env has them."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from actors.envs.source import EnvSource
from actors.evaluation.trained_policy import TrainedPolicy
from actors.spaces.observations import MASK_KEY

type Step = tuple[Any, Any, Any, float, bool, bool]


def steps_of(policy: TrainedPolicy, env: gym.Env, source: EnvSource, seed: int) -> Iterator[Step]:
    """One episode's observations and masks, each with the action and outcome that led to it."""
    (seen, info), action, outcome = env.reset(seed=seed), None, (0.0, False, False)
    policy.reset(seed)
    for count in itertools.count(1):
        mask = info.get(MASK_KEY) if source.settings.action_mask else None
        yield seen, mask, action, *outcome
        if any(outcome[1:]):
            return
        seen, reward, terminated, truncated, info = env.step(action := policy.act(seen, mask))
        outcome = (
            float(reward),
            terminated,
            truncated or (count >= source.max_length and not terminated),
        )


def recorded(policy: TrainedPolicy, env: gym.Env, source: EnvSource, seed: int) -> dict[str, Any]:
    """One episode, with the fields of Minari's EpisodeBuffer."""
    seen, masks, actions, *outcomes = zip(*steps_of(policy, env, source, seed), strict=True)
    names = "rewards", "terminations", "truncations"
    episode: dict[str, Any] = {
        name: np.array(each[1:]) for name, each in zip(names, outcomes, strict=True)
    }
    if masks[0] is not None:  # A final observation need not have one.
        rows = [np.hstack(masks[0] if mask is None else mask) for mask in masks]
        episode["infos"] = {MASK_KEY: np.array(rows, bool)}
    episode["observations"] = _stacked(env.observation_space, seen)
    return episode | {"actions": _stacked(env.action_space, actions[1:]), "seed": seed}


def _stacked(space: gym.Space, values: Sequence[Any]) -> Any:
    if isinstance(space, gym.spaces.Dict):
        return {key: _stacked(part, [each[key] for each in values]) for key, part in space.items()}
    if isinstance(space, gym.spaces.Tuple):
        return tuple(_stacked(part, [each[i] for each in values]) for i, part in enumerate(space))
    # In the space's type, unless the env gives what that cannot hold
    exact = np.array(values)
    return typed if np.array_equal(typed := exact.astype(space.dtype), exact) else exact

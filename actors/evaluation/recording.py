"""Playing episodes for a dataset, with observations and actions as the env has them."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from actors.agent import Mode
from actors.envs.games import GameSeats
from actors.envs.source import EnvSource
from actors.errors import InputError
from actors.evaluation.contests import MOST_GAMES
from actors.evaluation.trained_policy import TrainedPolicy
from actors.policies.base import Policy
from actors.rollouts.lineups import Move, play_lineups, policy_lineup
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


def _recorded_games(
    policy: Policy, mode: Mode, source: EnvSource, seeds: NDArray
) -> Iterator[dict[str, Any]]:
    """The policy plays itself after a few random moves. The reward is the first player's."""
    assert source.game
    game, envs = source.game, GameSeats(source, min(len(seeds), MOST_GAMES), lambda: None)
    lineup = policy_lineup(policy, envs, mode, np.random.default_rng(seeds))
    games: dict[int, list[tuple[NDArray, Any]]] = defaultdict(list)

    def note(episodes: NDArray, move: Move) -> None:
        for episode, seen, action in zip(episodes.tolist(), *move[2:4], strict=True):
            games[episode].append((seen, action))

    envs.openings = [0] if game.has_chance else list(range(1 + int(game.mean_length / 2)))
    for wave in np.array_split(seeds, -(-len(seeds) // MOST_GAMES)):
        seating = np.zeros((len(wave), game.players), np.intp)
        returns, _, capped = play_lineups(envs, [lineup], seating, wave, source.max_length, note)
        for episode in sorted(games):
            seen, actions = map(np.array, zip(*games.pop(episode), strict=True))
            seen = np.pad(seen, [(0, 1), (0, 0)], "edge")  # The last position is never judged.
            is_last = np.arange(len(actions)) == len(actions) - 1
            yield {
                "observations": seen[:, : game.features].reshape(-1, *game.shape),
                "infos": {MASK_KEY: seen[:, game.features :] > 0},
                "actions": actions,
                "rewards": is_last * returns[episode, 0],
                "terminations": is_last & ~capped[episode],
                "truncations": is_last & capped[episode],
            }


def recording(
    policy: Policy, mode: Mode, source: EnvSource, seeds: NDArray
) -> tuple[tuple[gym.Space, gym.Space], Iterator[dict[str, Any]]]:
    """The spaces of observations and actions, and an episode for each seed."""
    if game := source.game:
        spaces = gym.spaces.Box(-np.inf, np.inf, game.shape), gym.spaces.Discrete(game.actions)
        return spaces, _recorded_games(policy, mode, source, seeds)
    if source.seats:
        raise InputError(f"A Minari dataset holds one agent, and {source.settings.id} has several.")
    env, player = source.spare[0], TrainedPolicy(policy, mode)
    episodes = (recorded(player, env, source, seed) for seed in seeds.tolist())
    return (env.observation_space, env.action_space), episodes


def _stacked(space: gym.Space, values: Sequence[Any]) -> Any:
    if isinstance(space, gym.spaces.Dict):
        return {key: _stacked(part, [each[key] for each in values]) for key, part in space.items()}
    if isinstance(space, gym.spaces.Tuple):
        return tuple(_stacked(part, [each[i] for each in values]) for i, part in enumerate(space))
    # In the space's type, unless the env gives what that cannot hold
    exact = np.array(values)
    return typed if np.array_equal(typed := exact.astype(space.dtype), exact) else exact

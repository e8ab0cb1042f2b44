"""Maximum causal entropy IRL (Ziebart 2010), for envs that show their transition table."""

import os
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike, NDArray

from actors.datasets.episodes import Dataset
from actors.errors import InputError
from actors.networks.normalization import Moments
from actors.process import require_memory
from actors.spaces.actions import ActionCodec
from actors.spaces.codecs import Codecs
from actors.spaces.descriptions import describe_actions, describe_observations
from actors.spaces.observations import ObservationCodec
from learner.algorithms.value_iteration import Table, read_table

# By chance, a sample may have visits that no policy has on average. This keeps rewards finite.
_WEIGHT_DECAY, _MAX_ITERATIONS = 1e-5, 2000


@dataclass(frozen=True)
class Recovered:
    """States and actions are counted from 0. Visits are the mean number in an episode."""

    rewards: NDArray[np.float64]  # [states], for arriving in each
    policy: NDArray[np.float64]  # [states, actions], the chances at an episode's first step
    visits: NDArray[np.float64]  # [states], of the soft-optimal policy for those rewards
    expert_visits: NDArray[np.float64]  # [states]


def maxent_irl(env: gym.Env | str, dataset: Any, features: ArrayLike | None = None) -> Recovered:
    """The rewards under which the most random optimal policy visits states as the expert does.

    `dataset` is a Minari dataset, or its folder or id. Rewards are linear in `features`
    [states, F], or by default free for each state. Episodes last as long as the longest shown.
    """
    from scipy.optimize import minimize  # Only here, since it is slow to load.
    from scipy.sparse import identity

    table = read_table(env, "maxent_irl")
    states, actions = table.shape
    basis: Any = identity(states) if features is None else np.asarray(features, float)
    if basis.ndim != 2 or basis.shape[0] != states or not np.isfinite(basis.sum()):
        raise InputError(
            f"features should be finite numbers, with a row for each of {states} states."
        )
    starts, arrivals, horizon = _counts(table, dataset)
    require_memory(8.0 * horizon * states * actions, f"A policy for {horizon:,} steps", "Use airl.")

    def dual(weights: NDArray) -> tuple[float, NDArray]:
        values, policies = _soft_plan(table, rewards := basis @ weights, horizon)
        loss = starts @ values - arrivals @ rewards + 0.5 * _WEIGHT_DECAY * weights @ weights
        return loss, basis.T @ (
            _arrivals(table, starts, policies) - arrivals
        ) + _WEIGHT_DECAY * weights

    options = {"maxiter": _MAX_ITERATIONS, "gtol": 1e-5, "ftol": 1e-10}
    rewards = (
        basis
        @ minimize(dual, np.zeros(basis.shape[1]), jac=True, method="L-BFGS-B", options=options).x
    )
    policies = _soft_plan(table, rewards, horizon)[1]
    return Recovered(
        rewards, policies[0], starts + _arrivals(table, starts, policies), starts + arrivals
    )


def _counts(table: Table, dataset: Any) -> tuple[NDArray, NDArray, int]:
    """The mean number of starts and arrivals in each state, and the longest episode's length."""
    name = os.fspath(dataset.storage.data_path if hasattr(dataset, "storage") else dataset)
    seen, acts = (
        describe_observations(table.model.observation_space),
        describe_actions(table.model.action_space),
    )
    codecs = Codecs(ObservationCodec(seen), ActionCodec(acts))
    checked = Dataset.check(name, seen, acts, codecs, Moments.of)
    lengths = checked.lengths
    numbers = getattr(dataset, "episode_indices", np.arange(len(lengths))).tolist()
    starts, arrivals = np.zeros((2, table.shape[0]))
    horizon = int(lengths[numbers].max())
    for number, episode in zip(numbers, checked.read(numbers, codecs), strict=True):
        if not episode.terminated and lengths[number] < horizon:
            raise InputError(
                f"Episode {number} is cut off after {lengths[number]} steps, and another lasts "
                f"{horizon}, so no policy has their visits. Give all of them one time limit."
            )
        starts += episode.observations[0]
        arrivals += episode.observations[1:].sum(0)
    return starts / len(numbers), arrivals / len(numbers), horizon


def _soft_plan(table: Table, rewards: NDArray, horizon: int) -> tuple[NDArray, NDArray]:
    """The soft values of first states, and the policy [horizon, states, actions]."""
    paid, values = table._replace(rewards=rewards[table.following]), np.zeros(table.shape[0])
    policies = np.empty((horizon, *table.shape))
    for step in reversed(range(horizon)):
        q_values = paid.back_up(values, 1.0)
        values = np.logaddexp.reduce(q_values, axis=1)
        policies[step] = np.exp(q_values - values[:, None])
    return values, policies


def _arrivals(table: Table, starts: NDArray, policies: NDArray) -> NDArray:
    here, total = starts, np.zeros(len(starts))
    for policy in policies:
        flows = (here[:, None] * policy).ravel()[table.entries] * table.chances
        total += np.bincount(table.following, flows, len(starts))
        here = np.bincount(table.following, np.where(table.terminated, 0.0, flows), len(starts))
    return total

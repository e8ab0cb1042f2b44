"""Monte Carlo tree search from many roots at once, with one evaluation for all of their leaves."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from actors.games.game import MOVE, Rules, States, Turns
from actors.search.evaluation import Evaluate

type Root = Literal["gumbel", "puct"]
MAX_SIMULATIONS = 100_000
_NOISE_WEIGHT, _NOISE_TOTAL = 0.25, 10.0  # The Dirichlet's alpha is this total over the moves.
_ROUNDS_PER_SIMULATION = 64  # Chance may act this often in each, on average.


class Nodes(NamedTuple):
    """N new nodes. `logits` and `values` have rows only for those in which a player moves."""

    states: States
    turns: Turns
    logits: NDArray[np.float32]
    values: NDArray[np.float32]  # For each player
    rewards: NDArray[np.float32] | None = None  # For each player, on the way to the node


type Expand = Callable[[States, NDArray[np.int64], NDArray[np.int64]], Nodes]  # Players, actions


class Searched(NamedTuple):
    actions: NDArray[np.int64]
    policy: NDArray[np.float32]  # [B, actions], the target for the network
    values: NDArray[np.float32]  # [B, players], under that policy
    visits: NDArray[np.int64]  # [B, actions]
    qs: NDArray[np.float32]  # [B, actions], for the mover, where there are visits
    nodes: int  # In all trees


class GameModel:
    """It expands nodes by a game's own rules."""

    def __init__(self, rules: Rules, evaluate: Evaluate) -> None:
        self._rules, self._evaluate = rules, evaluate

    def nodes(self, states: States) -> Nodes:
        turns = self._rules.turns(states)
        if not turns.kinds.any():
            return Nodes(states, turns, *self._evaluate(states, turns.players))
        if not len(moving := np.flatnonzero(turns.kinds == MOVE)):
            return Nodes(states, turns, turns.weights, turns.returns)
        return Nodes(states, turns, *self._evaluate(states[moving], turns.players[moving]))

    def expand(self, states: States, players: NDArray, actions: NDArray) -> Nodes:
        return self.nodes(self._rules.after(states, actions))


@cache
def _halving_schedule(most_considered: int, simulations: int) -> NDArray[np.int32]:
    """By number of moves and simulation: the visits that the move to be tried has had so far."""
    table = np.tile(np.arange(simulations, dtype=np.int32), (most_considered + 1, 1))
    for considered in range(2, most_considered + 1):
        phases, left, visits, order = math.ceil(math.log2(considered)), considered, 0, list[int]()
        while len(order) < simulations:
            for _ in range(max(1, simulations // (phases * left))):
                order += [visits] * left
                visits += 1
            left = max(2, left // 2)
        table[considered] = order[:simulations]
    return table


def _with_room(array: NDArray, length: int) -> NDArray:
    if len(array) >= length:
        return array
    larger = np.zeros((2 * length, *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger


@dataclass(frozen=True)
class MCTS:
    simulations: int
    root: Root = "gumbel"
    max_return: float | None = 1.0  # Without it, Qs are scaled by the range of those in the tree.
    gamma: float = 1.0
    considered_moves: int = 16
    q_scale: float = 0.2  # Gumbel's c_scale, for Qs that span 1
    puct: float = 1.0  # PUCT's c, for the same

    def draw_noise(self, legal: NDArray, rng: np.random.Generator) -> NDArray[np.float32]:
        """For exploration at the roots, whose legal moves are [B, actions]."""
        if self.root == "gumbel":
            return rng.gumbel(size=legal.shape).astype(np.float32)
        alphas = _NOISE_TOTAL / np.maximum(1, np.count_nonzero(legal, axis=1, keepdims=True))
        return rng.gamma(alphas.clip(max=1.0), size=legal.shape).astype(np.float32)

    def search(
        self, roots: Nodes, expand: Expand, noise: NDArray | None = None, seeds: NDArray | int = 0
    ) -> Searched:
        """No root may await chance. `seeds` decide what chance does within each tree."""
        from actors.search import trees as kernel  # Only here, since numba is an extra.

        (count, players), width = roots.turns.returns.shape, roots.turns.weights.shape[1]
        trees, room = np.zeros(count, kernel.TREE), count * (self.simulations + 1)
        trees["node"], trees["low"], trees["high"], trees["random"] = -1, np.inf, -np.inf, seeds
        nodes = np.empty(room, kernel.NODE)
        edges = np.empty(room * min(width, 8), kernel.EDGE)
        means, rewards = np.zeros((2, room, players), np.float32)
        states = np.empty((room, *roots.states.shape[1:]), roots.states.dtype)
        is_noisy, puct = noise is not None, float(self.puct * (self.root == "puct"))
        noise = np.zeros((count, width), np.float32) if noise is None else noise
        schedule = _halving_schedule(min(self.considered_moves, self.simulations), self.simulations)
        scales = float(self.q_scale), puct, 2.0 * (self.max_return or 0)
        # With more players or larger scores, a return that looks like the best may not be.
        gamma, best_return = float(self.gamma), 1.0 if self.max_return == 1 else np.inf
        new, growing, used, edges_used = roots, np.arange(count), 0, 0
        for _ in range(_ROUNDS_PER_SIMULATION * self.simulations):
            end = used + len(growing)
            if end > len(nodes):
                nodes, means, rewards, states = (
                    _with_room(each, end) for each in (nodes, means, rewards, states)
                )
            edges = _with_room(edges, edges_used + new.turns.weights.size)
            states[used:end] = new.states
            if new.rewards is not None:
                rewards[used:end] = new.rewards
            edges_used = kernel.grow(
                trees, nodes, edges, means, rewards, growing, used, edges_used,
                *new.turns, new.logits, new.values, gamma, best_return,
            )  # fmt: skip
            if not used and puct and is_noisy:
                kernel.add_dirichlet(nodes, edges, noise, _NOISE_WEIGHT)
            used = end
            growing, parents, actions = kernel.select(
                trees, nodes, edges, means, noise, schedule, self.simulations, *scales
            )
            if not len(growing):
                break
            new = expand(states[parents], nodes["player"][parents], actions)
        policy, qs = np.zeros((2, count, width), np.float32)
        found = (
            np.zeros(count, np.int64),
            policy,
            means[:count].copy(),
            np.zeros((count, width), np.int64),
            qs,
        )
        kernel.conclude(trees, nodes, edges, means, rewards, noise, gamma, *scales, *found)
        return Searched(*found, used)

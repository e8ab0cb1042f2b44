"""The agents that choose moves by searching a game, given a function that judges positions."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from actors.agent import Ids
from actors.envs.games import Boards
from actors.games.game import MOVE, States, draw
from actors.search.afterstates import MOST_MOVES, best_turns
from actors.search.alpha_beta import AlphaBeta, stack
from actors.search.evaluation import Evaluate, values_of
from actors.search.mcts import MCTS, GameModel, Searched

type Choice = tuple[NDArray, dict[str, Any]]


def chosen(found: Searched, mcts: MCTS, rng: np.random.Generator | None) -> Choice:
    """Given a generator it explores. Gumbel's noise has done that; PUCT draws by its visits."""
    actions = draw(found.policy, rng) if rng and mcts.root == "puct" else found.actions
    move_values = np.where(found.visits > 0, found.qs, np.nan)
    return actions, {"policy": found.policy, "values": found.values, "move_values": move_values}


class MCTSAgent:
    def __init__(
        self, boards: Boards, evaluate: Evaluate, mcts: MCTS, rng: np.random.Generator,
        explores: bool = False,
    ) -> None:  # fmt: skip
        self._boards, self._model = boards, GameModel(boards.rules, evaluate)
        self._mcts, self._rng, self._explores = mcts, rng, explores

    def begin(self, ids: Ids, episodes: NDArray) -> None:
        """Each move has a new tree."""

    def act(self, ids: Ids, observations: NDArray) -> Choice:
        roots, mcts, rng = self._model.nodes(self._boards.states_of(ids)), self._mcts, self._rng
        noise = mcts.draw_noise(roots.turns.weights, rng) if self._explores else None
        found = mcts.search(roots, self._model.expand, noise, rng.integers(2**32, size=len(ids)))
        return chosen(found, mcts, rng if self._explores else None)


class AlphaBetaAgent:
    """Its extras have the "leaves" whose evaluations are the "values"."""

    def __init__(
        self, boards: Boards, evaluate: Evaluate, depth: int, rng: np.random.Generator
    ) -> None:
        self._boards, self._search = boards, AlphaBeta(boards.rules, evaluate, depth, rng)
        self._shallower = AlphaBeta(boards.rules, evaluate, depth - 1, rng)
        self.on_bounds: Any = None  # Gets the `Bounds` that each game's search has found.

    def begin(self, ids: Ids, episodes: NDArray) -> None:
        """Each move has a new tree."""

    def act(self, ids: Ids, observations: NDArray) -> Choice:
        states = self._boards.states_of(ids)
        lines, found = self._search.search(states)
        if self.on_bounds:
            self.on_bounds(found)
        return np.array([line.action for line in lines]), {
            "values": np.array([line.values for line in lines], np.float32),
            "leaves": stack([line.leaf.state for line in lines], states),
            "has_leaf": np.ones(len(ids), bool),
        }

    def judge(self, states: States, mover: int) -> NDArray:
        """The mover's values of the positions that it has just moved to."""
        return np.array([line.values[mover] for line in self._shallower.search(states)[0]])


class LookaheadAgent:
    """It plans a whole turn at once. The extras are those of `AlphaBetaAgent`."""

    def __init__(self, boards: Boards, evaluate: Evaluate, rng: np.random.Generator) -> None:
        self._boards, self._evaluate, self._rng = boards, evaluate, rng
        self._moves = np.zeros((0, MOST_MOVES + 1), np.int64)  # Those left of each plan, then -1
        self._leaves, self._values = boards.rules.start(0), np.zeros((0, boards.rules.players), "f")

    def begin(self, ids: Ids, episodes: NDArray) -> None:
        if (lacking := ids[-1] + 1 - len(self._moves)) > 0:
            self._moves = np.pad(self._moves, [(0, lacking), (0, 0)], constant_values=-1)
            self._values = np.pad(self._values, [(0, lacking), (0, 0)])
            self._leaves = np.concatenate([self._leaves, self._boards.rules.start(lacking)])
        self._moves[ids] = -1

    def act(self, ids: Ids, observations: NDArray) -> Choice:
        rules, due = self._boards.rules, ids[self._moves[ids, 0] < 0]
        turns = rules.turns(states := self._boards.states_of(due))
        self._leaves[due], self._values[due], is_open = states, turns.returns, turns.kinds == MOVE
        if len(due := due[is_open]):
            plans = best_turns(rules, self._evaluate, states[is_open], self._rng)
            self._moves[due, :-1], self._leaves[due], self._values[due] = plans
        actions = self._moves[ids, 0].clip(min=0)
        self._moves[ids, :-1] = self._moves[ids, 1:]
        extras = {"values": self._values[ids], "leaves": self._leaves[ids]}
        return actions, extras | {"has_leaf": self._moves[ids, 0] < 0}

    def judge(self, states: States, mover: int) -> NDArray:
        turns = (rules := self._boards.rules).turns(states)
        values = values_of(self._evaluate, states, turns)
        if (goes_on := (turns.kinds == MOVE) & (turns.players == mover)).any():
            values[goes_on] = best_turns(rules, self._evaluate, states[goes_on], self._rng).values
        return values[:, mover]

"""Alpha-beta search, with the expectation where chance acts.

Each game's search is a generator that yields the positions whose children it needs, so that one
evaluation serves all games. With more than two players, the others are taken to be in league.
"""

import math
from collections.abc import Generator, Hashable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from actors.errors import InputError
from actors.games.game import CHANCE, OVER, Rules, States, Turns
from actors.search.evaluation import Evaluate, values_of

MAX_DEPTH, _SHALLOW = 100, 4
_MOST_EXPANSIONS = 100_000  # For one move of one game


class Node(NamedTuple):
    state: Any
    player: int
    kind: int
    values: list[float]  # The evaluation, for each player
    key: Hashable
    action: int  # That led here
    chance: float


class Line(NamedTuple):
    """Best play from a position."""

    values: list[float]
    leaf: Node  # Whose evaluation that is; where chance acts, one drawn by its probability
    action: int = 0


class Bounds(NamedTuple):
    """What a search has found of one player's value in a position."""

    node: Node
    seat: int
    low: float
    high: float


type Task[T] = Generator[Node, list[Node], T]


class _Search:
    def __init__(self, seat: int, rng: np.random.Generator) -> None:
        self._seat, self._rng = seat, rng
        self.known: dict[tuple[Hashable, int], tuple[Bounds, Line]] = {}

    def best(self, node: Node, depth: int, alpha: float, beta: float, level: int = 0) -> Task[Line]:
        seat, window = self._seat, (alpha, beta)
        if node.kind == OVER or not depth or level > 2 * MAX_DEPTH:
            return Line(node.values, node)
        if known := self.known.get((node.key, depth)):
            (_, _, low, high), line = known
            if low == high or low >= beta or high <= alpha:
                return line
        children = yield node
        if node.kind == CHANCE:
            window, line = (-math.inf, math.inf), (yield from self._expect(children, depth, level))
        else:
            sign, found = 1 if node.player == seat else -1, None
            if level:
                children.sort(key=lambda child: -sign * child.values[seat])
            else:  # The first of equal moves is kept, so this chooses among them at random.
                self._rng.shuffle(children)
            for child in children[: 1 if depth == 1 and level else None]:
                reply = yield from self.best(child, depth - 1, alpha, beta, level + 1)
                value = reply.values[seat]
                if found is None or sign * value > sign * found.values[seat]:
                    found = Line(reply.values, reply.leaf, child.action)
                    alpha, beta = (
                        (max(alpha, value), beta) if sign > 0 else (alpha, min(beta, value))
                    )
                if alpha >= beta:
                    break
            assert found
            line = found
        value = line.values[seat]
        is_exact = depth == 1 and node.kind != CHANCE and level > 0
        low = value if is_exact or value > window[0] else -math.inf
        high = value if is_exact or value < window[1] else math.inf
        self.known[node.key, depth] = Bounds(node, seat, low, high), line
        return line

    def _expect(self, children: list[Node], depth: int, level: int) -> Task[Line]:
        lines, chances = [], np.array([child.chance for child in children])
        for child in children:
            lines.append((yield from self.best(child, depth, -math.inf, math.inf, level + 1)))
        chances /= chances.sum()
        values = (chances @ [line.values for line in lines]).tolist()
        return Line(values, lines[self._rng.choice(len(lines), p=chances)].leaf)


class AlphaBeta:
    """`depth` counts players' moves."""

    def __init__(
        self, rules: Rules, evaluate: Evaluate, depth: int, rng: np.random.Generator
    ) -> None:
        self._rules, self._evaluate, self._depth, self._rng = rules, evaluate, depth, rng

    def search(self, states: States) -> tuple[list[Line], list[list[Bounds]]]:
        """For each position its line, and the bounds of all that it expanded, the root's last."""
        if self._depth <= _SHALLOW:
            return self._search_together(states)
        # One goes first, to show how many fit in memory together, if any does.
        lines, bounds = self._search_together(states[:1])
        together = max(1, _MOST_EXPANSIONS // (1 + len(bounds[0])))
        for first in range(1, len(states), together):
            found = self._search_together(states[first : first + together])
            lines, bounds = lines + found[0], bounds + found[1]
        return lines, bounds

    def _search_together(self, states: States) -> tuple[list[Line], list[list[Bounds]]]:
        roots = self._nodes(states, np.zeros(len(states), int), np.ones(len(states)))
        searches = [_Search(root.player, self._rng) for root in roots]
        tasks = {
            row: search.best(root, self._depth, -math.inf, math.inf)
            for row, (search, root) in enumerate(zip(searches, roots, strict=True))
        }
        lines: dict[int, Line] = {}
        answers: Any = [None] * len(tasks)
        for _ in range(_MOST_EXPANSIONS):
            asked = []
            for (row, task), answer in zip(list(tasks.items()), answers, strict=True):
                try:
                    asked.append(task.send(answer))
                except StopIteration as end:
                    lines[row] = end.value
                    del tasks[row]
            if not asked:
                bounds = [[each for each, _ in search.known.values()] for search in searches]
                return [lines[row] for row in range(len(roots))], bounds
            answers = self._children(stack([node.state for node in asked], states))
        reach = "the end" if self._depth == MAX_DEPTH else f"a depth of {self._depth}"
        raise InputError(
            f"This game is too large to search to {reach}: one move took over "
            f"{_MOST_EXPANSIONS:,} positions. Give a smaller depth, as in minimax:4."
        )

    def _children(self, states: States) -> list[list[Node]]:
        weights = self._rules.turns(states).weights
        parents, actions = weights.nonzero()
        after = self._rules.after(states[parents], actions)
        nodes = self._nodes(after, actions, weights[parents, actions])
        ends = parents.searchsorted(np.arange(len(states) + 1)).tolist()
        return [nodes[begin:end] for begin, end in pairwise(ends)]

    def _nodes(self, states: States, actions: NDArray, chances: NDArray) -> list[Node]:
        turns: Turns = self._rules.turns(states)
        values = values_of(self._evaluate, states, turns).tolist()
        columns = states, turns.players.tolist(), turns.kinds.tolist(), values
        keys = self._rules.keys(states)
        return list(map(Node, *columns, keys, actions.tolist(), chances.tolist(), strict=True))


def stack(states: list[Any], like: States) -> States:
    if like.dtype == object:
        return np.fromiter(states, object, len(states))
    return np.array(states, like.dtype).reshape(len(states), *like.shape[1:])

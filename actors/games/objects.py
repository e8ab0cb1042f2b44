"""The rules of a game that is written as a Python class."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actors.errors import InputError
from actors.games.game import CHANCE, MOVE, OVER, Game, States, Turns, optional


def no_legal_move(name: str, game: Game) -> InputError:
    return InputError(
        f"{name} has a position with no legal move that is not over. Let returns() end the game "
        f"there, or give the player a move that passes. The position:\n{game!s:.1000}"
    )


class ObjectRules:
    """Its states are arrays of `Game`s."""

    def __init__(
        self, name: str, new_game: Callable[[], Game], players: int, actions: int, features: int
    ) -> None:
        self._name, self._new_game, self._features = name, new_game, features
        self.players, self.actions = players, actions

    def start(self, count: int) -> States:
        return np.fromiter((self._new_game() for _ in range(count)), object, count)

    def after(self, states: States, actions: NDArray[np.int64]) -> States:
        games = [game.clone() for game in states.tolist()]
        for game, action in zip(games, actions.tolist(), strict=True):
            game.apply(action)
        return np.fromiter(games, object, len(games))

    def turns(self, states: States) -> Turns:
        games, count = states.tolist(), len(states)
        kinds, returns = self.kinds(games), np.zeros((count, self.players), np.float32)
        weights = np.zeros((count, self.actions), np.float32)
        if len(moving := np.flatnonzero(kinds == MOVE)):
            weights[moving] = masks = self.masks(states[moving].tolist())
            if not (has_move := masks.any(1)).all():
                raise no_legal_move(self._name, games[moving[has_move.argmin()]])
        if len(over := np.flatnonzero(kinds == OVER)):
            returns[over] = [game.returns() for game in states[over].tolist()]
        for row in np.flatnonzero(kinds == CHANCE).tolist():
            chances = games[row].chances()
            if (lacking := max(chances) + 1 - weights.shape[1]) > 0:
                weights = np.pad(weights, [(0, 0), (0, lacking)])
            for outcome, probability in chances.items():
                weights[row, outcome] = probability
        # Whoever is named once a game is over does not matter.
        players = np.array([game.player or 0 for game in games], np.int64) % self.players
        return Turns(players, kinds, weights, returns)

    def kinds(self, games: list[Any]) -> NDArray[np.int64]:
        found = (
            OVER if game.returns() is not None else CHANCE if optional(game, "chances") else MOVE
            for game in games
        )
        return np.fromiter(found, np.int64, len(games))

    def masks(self, games: list[Any]) -> NDArray[np.float32]:
        return np.array([game.legal_mask() for game in games], np.float32)

    def observe(self, states: States) -> NDArray[np.float32]:
        observations = np.zeros((len(states), self._features), np.float32)
        for row, game in enumerate(states.tolist()):
            if game.returns() is None:
                observations[row] = np.asarray(game.observation()).ravel()
        return observations

    def keys(self, states: States) -> list[Hashable]:
        return [(game.player, optional(game, "key")) for game in states.tolist()]

    def distinct(self, states: States, groups: NDArray[np.int64]) -> NDArray[np.int64]:
        firsts: dict[Hashable, int] = {}
        for row, key in enumerate(zip(groups.tolist(), self.keys(states), strict=True)):
            firsts.setdefault(key, row)
        return np.fromiter(firsts.values(), np.int64, len(firsts))

    def game(self, state: Any) -> Game:
        return state.clone()

"""Games as envs: with one agent that plays every side, or with a seat for each player."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from actors.agent import Ids
from actors.envs.seats import SeatStep
from actors.envs.source import EnvSource
from actors.games.game import MOVE, Rules, States
from actors.games.table import Games
from actors.spaces.codecs import Codecs


class Boards(NamedTuple):
    """What an agent needs in order to search."""

    rules: Rules
    max_length: int
    states_of: Callable[[Ids], States]  # From the ids that it is asked to act for
    on_step: Callable[[], None]  # A sign of life during a long search


def _observe(games: Games, ids: Ids, codecs: Codecs) -> NDArray:
    seen = games.rules.observe(games.states[ids])
    return codecs.observations.encode(seen, len(ids), games.masks[ids])


class GameEnvs:
    """A `VecEnv` that steps all of its games at once. Its reward is the first player's.

    Each game begins with a random number of random moves, up to `opening_moves`.
    """

    can_restart_one = False

    def __init__(
        self,
        source: EnvSource,
        codecs: Codecs,
        count: int,
        opening_moves: int,
        on_step: Callable[[], None],
    ) -> None:
        self.source, self.codecs, self.num_envs = source, codecs, count
        self._games = games = Games(source.rules(), count, source.max_length)
        self.boards = Boards(games.rules, source.max_length, games.states.__getitem__, on_step)
        self._ids, self._opening_moves = np.arange(count), opening_moves
        self._has_ended, self._history = np.zeros(count, bool), list[tuple[NDArray, NDArray]]()

    def reset(self, seeds: NDArray, ids: Ids | None = None) -> NDArray:
        self._games.rng = np.random.default_rng(seeds)
        self._restart(self._ids)
        return _observe(self._games, self._ids, self.codecs)

    def step(self, actions: NDArray, ids: Ids | None = None) -> tuple[NDArray, ...]:
        games, playing = self._games, ~self._has_ended
        movers = games.players.copy()
        games.move(self._ids[playing], actions[playing])
        self._restart(self._ids[~playing])
        terminated, truncated = (each & playing for each in games.endings(self._ids))
        self._has_ended, payoffs = terminated | truncated, games.returns * terminated[:, None]
        self._history.append((movers, payoffs))
        return _observe(games, self._ids, self.codecs), payoffs[:, 0], terminated, truncated

    def take_history(self) -> tuple[NDArray, ...]:
        """Of the steps since the last call: who moved [T, B], and all rewards [T, B, players]."""
        history, self._history = self._history, []
        return tuple(map(np.array, zip(*history, strict=True)))

    def final_info(self, row: int) -> None:
        """Games have no infos."""

    def method(self, name: str) -> Any:
        return None

    def lives(self) -> NDArray:
        return np.ones(self.num_envs, int)

    def close(self) -> None:
        """Games hold nothing but memory."""

    def _restart(self, ids: Ids) -> None:
        if len(ids):
            self._games.restart(
                ids, self._games.rng.integers(self._opening_moves + 1, size=len(ids))
            )


class GameSeats:
    """`SeatedEnvs`. A game that is cut off is worth 0 to all, so it counts as terminated."""

    def __init__(self, source: EnvSource, count: int, on_step: Callable[[], None]) -> None:
        assert source.seats
        # The numbers of random opening moves to draw from. Games with equal seeds open alike.
        self.seats, self.openings = source.seats, [0]
        self.games = games = Games(source.rules(), count, source.max_length)
        self._players, self._actions = games.rules.players, np.zeros(count, np.int64)
        self.acting = np.zeros((count, self._players), bool)
        self.has_appeared = ~self.acting
        self.boards = Boards(
            games.rules,
            source.max_length,
            lambda rows: games.states[rows // self._players],
            on_step,
        )

    def reset(self, ids: Ids, seeds: NDArray | None = None) -> None:
        games = self.games
        if any(self.openings) and seeds is not None:
            for place, seed in enumerate(seeds.tolist()):
                games.rng = np.random.default_rng(seed)
                games.restart(ids[place : place + 1], int(games.rng.choice(self.openings)))
        else:
            games.rng = games.rng if seeds is None else np.random.default_rng(seeds)
            games.restart(ids)
        self._note_movers(ids, games.kinds[ids] == MOVE)

    def observe(self, rows: Ids, codecs: Codecs) -> NDArray:
        return _observe(self.games, rows // self._players, codecs)

    def state(self, ids: Ids) -> NDArray:
        return np.zeros((len(ids), 0), np.float32)

    def choose(self, rows: Ids, actions: NDArray, codecs: Codecs) -> None:
        self._actions[rows // self._players] = actions

    def step(self, ids: Ids) -> SeatStep:
        self.games.move(ids, self._actions[ids])
        self.boards.on_step()
        is_over, is_cut = self.games.endings(ids)
        self._note_movers(ids, ~(has_ended := is_over | is_cut))
        ended = has_ended[:, None].repeat(self._players, 1)
        return SeatStep(self.games.returns[ids], ended, ended & is_cut[:, None], has_ended)

    def _note_movers(self, ids: Ids, goes_on: NDArray) -> None:
        movers = self.games.players[ids, None] == np.arange(self._players)
        self.acting[ids] = movers & goes_on[:, None]

    def close(self) -> None:
        """Games hold nothing but memory."""

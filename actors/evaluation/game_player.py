"""A trained policy as one player of one game, which is given as the moves so far."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from actors.agent import Mode
from actors.envs.games import GameSeats
from actors.envs.source import EnvSource
from actors.errors import InputError
from actors.games.game import CHANCE, MOVE, OVER, Game, States
from actors.policies.base import Policy
from actors.policies.searching import SearchPolicy
from actors.rollouts.lineups import policy_lineup
from actors.search.mcts import MAX_SIMULATIONS


class MoveView(NamedTuple):
    """What a player makes of one legal move. Either figure is None if it has no such thing."""

    action: int
    is_chosen: bool
    share: float | None  # Of its policy, after any search
    value: float | None  # The return that it expects for the mover


def check_simulations(simulations: int | None, policies: Sequence[Policy]) -> None:
    if simulations is None:
        return
    if type(simulations) is not int or not 1 <= simulations <= MAX_SIMULATIONS:
        raise InputError(f"Give 1 to {MAX_SIMULATIONS:,} simulations, not {simulations!r}.")
    if not any("simulations" in policy.spec.search for policy in policies):
        raise InputError("Simulations would be ignored, since only alphazero and muzero make any.")


class GamePlayer:
    """Where chance acts, its outcomes are among the moves. Seed `rng` to repeat random choices."""

    def __init__(self, policy: Policy, source: EnvSource, mode: Mode) -> None:
        self._policy, self._mode, self.rng = policy, mode, np.random.default_rng()
        self._envs = GameSeats(source, 1, lambda: None)
        self._rules, self.max_length = self._envs.boards.rules, source.max_length
        self._start, self.players = self._rules.start(1), self._rules.players

    def check(self, simulations: int | None) -> None:
        check_simulations(simulations, [self._policy])

    def game(self, moves_so_far: Sequence[int] = ()) -> Game:
        """The position after these moves."""
        return self._rules.game(self._replay(moves_so_far)[-1][0])

    def move(self, moves_so_far: Sequence[int] = (), simulations: int | None = None) -> int:
        """Its move for whoever is next."""
        return self._think(moves_so_far, simulations)[0]

    def view(
        self, moves_so_far: Sequence[int] = (), simulations: int | None = None
    ) -> list[MoveView]:
        """Every legal move, with the one that it chooses first."""
        choice, extras, agent = self._think(moves_so_far, simulations)
        games = self._envs.games
        legal, unknown = np.flatnonzero(games.masks[0]), np.full(self._rules.actions, np.nan)
        shares = extras.get("policy", [unknown])[0][legal]
        values = extras.get("move_values", [unknown])[0][legal]
        if hasattr(agent, "judge"):
            after = self._rules.after(games.states.repeat(len(legal), 0), legal)
            values = agent.judge(after, games.players[0])
        elif not isinstance(self._policy, SearchPolicy) and self._policy.is_stochastic:
            odds = np.exp((logits := extras["action"][0][legal]) - logits.max())
            shares = odds / odds.sum()
        views = [
            MoveView(
                action, action == choice, *(None if np.isnan(n) else float(n) for n in figures)
            )
            for action, *figures in zip(legal.tolist(), shares, values, strict=True)
        ]
        return sorted(views, key=lambda v: (not v.is_chosen, -(v.share or 0), -(v.value or 0)))

    def _think(self, moves: Sequence[int], simulations: int | None) -> tuple[int, Any, Any]:
        self.check(simulations)
        envs, line, first = self._envs, self._replay(moves), np.zeros(1, np.intp)
        if (kind := self._rules.turns(line[-1]).kinds[0]) != MOVE:
            cause = "chance acts next. Add its outcome" if kind == CHANCE else "the game is over"
            raise InputError(f"There is no move to choose: after these moves, {cause}.")
        lineup = policy_lineup(self._policy, envs, self._mode, self.rng, simulations)
        row: NDArray = self._rules.turns(line[-1]).players
        player = lineup.players[lineup.of_seat[row[0]]]
        player.agent.begin(row, row)
        for states in line if self._policy.spec.lstm_size else line[-1:]:
            turns = self._rules.turns(states)
            if turns.kinds[0] == MOVE and turns.players[0] == row[0]:
                envs.games.place(first, states)
                actions, extras = player.agent.act(row, player.observe(envs, row))
        return int(actions[0]), extras, player.agent

    def _replay(self, moves: Sequence[int]) -> list[States]:
        line = [self._start]
        for number, move in enumerate(moves, 1):
            _, (kind,), (weights,), _ = self._rules.turns(line[-1])
            legal = np.flatnonzero(weights).tolist()
            if not isinstance(move, int | np.integer) or move not in legal:
                cause = "the game is over" if kind == OVER else f"the legal ones are {legal!s:.200}"
                raise InputError(f"Move {number} of those so far is {move!r}, but {cause}.")
            line.append(self._rules.after(line[-1], np.array([move], np.int64)))
        return line

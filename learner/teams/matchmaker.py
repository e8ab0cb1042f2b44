"""The actor's side of a league: who takes which seat in each episode, and how it ends."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actors.agent import Ids
from actors.envs.seats import SeatedEnvs
from actors.policies.base import Policy
from actors.rollouts.lineups import Player, policy_lineup
from learner.protocol import Params, Setup
from learner.teams.layout import MAIN, teams_of_envs

_MOST_GUESTS = 6  # Snapshots that an actor holds at once
_NOBODY = -2


class Matchmaker:
    """Its lineups are the teams that learn, then the main agent unrecorded, then the guests."""

    def __init__(
        self, setup: Setup[Any], envs: SeatedEnvs, players: list[Player], main: Policy,
        rng: np.random.Generator,
    ) -> None:  # fmt: skip
        """It adds to the `players`, which have one for each part."""
        self._setup, self._envs, self._players, self._rng = setup, envs, players, rng
        self._teams, self._of_seat = teams_of_envs(setup), np.array(setup.spec.options["of_seat"])
        self._size, self._frozen = self._of_seat.max() + 1, self._teams[-1] + 1
        self.owners = self._teams[:, None] * self._size + self._of_seat  # [envs, seats]
        self._guests: list[Policy] = []
        self._numbers: list[int] = []  # Of the snapshot that each guest holds
        self._invited: list[int] = []  # The guests whom new episodes may meet
        self._guest_of, self._side = np.full(setup.copies, _NOBODY), np.zeros(setup.copies, int)
        self._results: dict[tuple[int, int], NDArray] = defaultdict(lambda: np.zeros(2))
        if setup.league:
            players += policy_lineup(main, envs, "sampled", rng, is_live=True).players

    def invite(self, snapshots: Sequence[Params]) -> None:
        """A guest plays its episodes out, so a snapshot may find no place."""
        self._invited = [
            self._numbers.index(s.version) for s in snapshots if s.version in self._numbers
        ]
        for snapshot in snapshots:
            if snapshot.version not in self._numbers and (guest := self._free_guest()) is not None:
                self._guests[guest].load(snapshot.arrays)
                self._numbers[guest] = snapshot.version
                self._invited.append(guest)

    def seat(self, ids: Ids) -> None:
        """For the next episode of these envs."""
        if not (league := self._setup.league):
            return
        rng, teams, seats = self._rng, self._teams[ids], self._envs.seats
        guests = np.where(teams > 0, MAIN, _NOBODY)
        if self._invited:
            meets = (teams == 0) & (rng.random(len(ids)) < float(league.past_share))
            guests[meets] = np.array(self._invited)[
                rng.integers(len(self._invited), size=meets.sum())
            ]
        self._guest_of[ids], self._side[ids] = guests, rng.integers(seats.side_count, size=len(ids))
        # In plain self-play, games against the past only give the ratings.
        learners = np.where((guests >= 0) & (league.opponents == "latest"), self._frozen, teams)
        is_own = (self._side[ids, None] == seats.sides) | (guests == _NOBODY)[:, None]
        lineups = np.where(is_own, learners[:, None], self._frozen + 1 + guests[:, None])
        self.owners[ids] = lineups * self._size + self._of_seat

    def note(self, ids: Ids, returns: NDArray) -> None:
        """These envs' episodes have ended, with these returns [ids, seats]."""
        if not (is_rated := self._guest_of[ids] != _NOBODY).any():
            return
        ids, returns, game = ids[is_rated], returns[is_rated], self._setup.source.game
        if game and game.is_zero_sum:  # In poker it is not the number of hands won that counts.
            margins = (returns[np.arange(len(ids)), self._side[ids]] / game.max_return).clip(-1, 1)
        else:
            margins = self._envs.seats.results(returns, self._side[ids])
        pairs = zip(self._teams[ids].tolist(), self._guest_of[ids].tolist(), strict=True)
        for (team, guest), margin in zip(pairs, margins.tolist(), strict=True):
            self._results[team, MAIN if team else self._numbers[guest]] += 1, (1 + margin) / 2

    def take_results(self) -> dict[tuple[int, int], tuple[int, float]]:
        results = {
            pair: (int(games), float(points)) for pair, (games, points) in self._results.items()
        }
        self._results.clear()
        return results

    def _free_guest(self) -> int | None:
        if free := set(range(len(self._guests))) - {*self._guest_of.tolist(), *self._invited}:
            return min(free)
        if len(self._guests) == _MOST_GUESTS:
            return None
        self._guests.append(guest := self._setup.new_policy())
        self._numbers.append(_NOBODY)
        self._players += policy_lineup(
            guest, self._envs, "sampled", self._rng, is_live=True
        ).players
        return len(self._guests) - 1

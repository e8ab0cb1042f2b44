"""The learner's side of a league (Vinyals et al. 2019): snapshots, and their Elo ratings."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from actors.agent import Arrays
from learner.checkpoints import State
from learner.protocol import LeagueSettings, Metrics, Params

_ELO = 400 / math.log(10)
_REMEMBERED_GAMES, _RATING_INERTIA = 200, 25.0
_LEAST_PRIORITY = 0.02  # So that an opponent who seems beaten is still tried now and then


@dataclass
class Record:
    """A team's recent games against one opponent, and its share of their points."""

    games: float = 0.0
    score: float = 0.5

    def add(self, games: int, points: float) -> None:
        earlier = min(self.games, _REMEMBERED_GAMES) + 1
        self.games, self.score = (
            self.games + games,
            (earlier * self.score + points) / (earlier + games),
        )

    @property
    def lead(self) -> float:
        """In Elo."""
        score = min(0.99, max(0.01, self.score))
        return _ELO * math.log(score / (1 - score))


@dataclass
class Snapshot:
    params: Params  # Its version is its number.
    kind: str  # main or exploiter
    env_steps: int
    rating: float  # As it was when it was taken
    record: Record  # The main agent's against it

    def described(self) -> dict[str, Any]:
        own = {"number": self.params.version, "kind": self.kind, "env_steps": self.env_steps}
        return own | {"rating": self.rating} | vars(self.record)


class League:
    def __init__(self, settings: LeagueSettings, rng: np.random.Generator) -> None:
        self._settings, self._rng = settings, rng
        self.snapshots: dict[int, Snapshot] = {}
        self.rating, self._count = 0.0, 0  # The main agent's; its first snapshot has 0.

    def add(self, arrays: Arrays, kind: str, env_steps: int, lead: float = 0.0) -> None:
        """If the league is full, the snapshot that is most surely beaten makes room."""
        while len(self.snapshots) >= self._settings.size:
            del self.snapshots[max(self.snapshots, key=lambda n: self.snapshots[n].record.score)]
        params, self._count = Params(self._count, arrays), self._count + 1
        self.snapshots[params.version] = Snapshot(
            params, kind, env_steps, self.rating + lead, Record()
        )

    def chances(self) -> np.ndarray:
        """With `prioritized`, they grow with the square of how often a snapshot wins."""
        scores = np.array([each.record.score for each in self.snapshots.values()])
        is_even = self._settings.opponents != "prioritized"
        weights = np.ones_like(scores) if is_even else (1 - scores) ** 2 + _LEAST_PRIORITY
        return weights / weights.sum()

    def draw(self) -> Params:
        return list(self.snapshots.values())[
            self._rng.choice(len(self.snapshots), p=self.chances())
        ].params

    def note(self, number: int, games: int, points: float) -> None:
        """The main agent's games against a snapshot, which may have left the league since."""
        if snapshot := self.snapshots.get(number):
            snapshot.record.add(games, points)
            expected = 1 / (1 + math.exp((snapshot.rating - self.rating) / _ELO))
            information = games * max(0.05, expected * (1 - expected)) + _RATING_INERTIA
            self.rating += _ELO * (points - games * expected) / information

    def metrics(self) -> Metrics:
        worst = min((each.record.score for each in self.snapshots.values()), default=0.5)
        return {
            "league_rating": self.rating,
            "league_snapshots": len(self.snapshots),
            "league_worst_score": worst,
        }

    def line(self, env_steps: int) -> dict[str, Any]:
        snapshots = [each.described() for each in self.snapshots.values()]
        return {"env_steps": env_steps, "rating": self.rating, "snapshots": snapshots}

    def state_dict(self) -> State:
        weights = {
            str(number): {name: torch.from_numpy(a) for name, a in each.params.arrays.items()}
            for number, each in self.snapshots.items()
        }
        return self.line(0) | {"count": self._count, "weights": weights}

    def load_state_dict(self, state: State) -> None:
        self.rating, self._count, self.snapshots = state["rating"], state["count"], {}
        for each in state["snapshots"]:
            arrays = {
                name: t.numpy().copy() for name, t in state["weights"][str(each["number"])].items()
            }
            self.snapshots[each["number"]] = Snapshot(
                Params(each["number"], arrays), each["kind"], each["env_steps"], each["rating"],
                Record(each["games"], each["score"]),
            )  # fmt: skip

"""Scoring a policy in an env with several agents, and playing it against others."""

import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actors.agent import Mode
from actors.envs.source import EnvSource
from actors.evaluation.opponents import opponent_lineup
from actors.policies.base import Policy
from actors.rollouts.episodes import Played
from actors.rollouts.lineups import Lineup, Move, mean_return, play_lineups, policy_lineup

MOST_GAMES = 128  # At once
_Z = 1.96


def _sides_in_turn(source: EnvSource, episodes: int) -> tuple[NDArray, NDArray]:
    """The side that a contestant takes in each episode, and its seats [episodes, seats]."""
    assert source.seats
    sides = np.arange(episodes) % source.seats.side_count
    return sides, sides[:, None] == source.seats.sides


def score_seats(
    policy: Policy, source: EnvSource, envs: Any, seeds: NDArray, mode: Mode,
    rng: np.random.Generator, on_steps: Callable[[NDArray], object],
) -> Played:  # fmt: skip
    """A score is the mean return of the policy's agents, and an info has each one's by its name.

    If the source has opponents, the policy takes each side in turn against each of them.
    """
    lineups = [policy_lineup(policy, envs, mode, rng)]
    lineups += [opponent_lineup(name, source, envs, rng) for name in source.opponents]
    seating = np.zeros((len(seeds), envs.acting.shape[1]), np.intp)
    if source.opponents:
        rounds = np.arange(len(seeds))[:, None] // envs.seats.side_count
        seating = ~_sides_in_turn(source, len(seeds))[1] * (1 + rounds % len(source.opponents))
    returns, lengths, capped = play_lineups(
        envs,
        lineups,
        seating,
        seeds,
        source.max_length,
        lambda which, _: on_steps(np.unique(which)),
    )
    names, is_own = np.array(envs.seats.names, object), (seating == 0) & ~np.isnan(returns)
    infos = [
        dict(zip(names[own], row[own].tolist(), strict=True))
        for row, own in zip(returns, is_own, strict=True)
    ]
    return Played(mean_return(returns, is_own), lengths, np.array(infos), capped)


@dataclass(frozen=True)
class Match:
    """As the first contestant sees it. A game that is cut off is among the draws."""

    wins: int
    draws: int
    losses: int
    points: float  # Its share of them, with half for a draw
    interval: tuple[float, float]  # Wilson's, at 95%, for that share
    games: int
    distinct_games: int
    cut_off: int
    mean_return: float

    def summary(self) -> str:
        low, high = self.interval
        return (
            f"{self.wins:,} wins, {self.draws:,} draws and {self.losses:,} losses in "
            f"{self.games:,} games, of which {self.distinct_games:,} were distinct"
            + (f" and {self.cut_off:,} cut off.\n" if self.cut_off else ".\n")
            + f"That is {self.points:.1%} of the points (95% interval: {low:.1%} to {high:.1%})."
        )


def wilson_interval(share: float, count: int) -> tuple[float, float]:
    centre = (share + _Z**2 / (2 * count)) / (1 + _Z**2 / count)
    radius = _Z * math.sqrt(share * (1 - share) * count + _Z**2 / 4) / (count + _Z**2)
    return max(0.0, centre - radius), min(1.0, centre + radius)


def play_match(source: EnvSource, envs: Any, lineups: Sequence[Lineup], seeds: NDArray) -> Match:
    """The first lineup takes each side in turn, with the same seed, and the second all others."""
    games, (sides, is_own) = len(seeds), _sides_in_turn(source, len(seeds))
    digests = sides.tolist()

    def digest(episodes: NDArray, move: Move) -> None:
        for episode, seen, action in zip(episodes.tolist(), *move[2:4], strict=True):
            digests[episode] = hash(
                (digests[episode], zlib.crc32(seen.tobytes()), action.tobytes())
            )

    seeds = seeds[np.arange(games) // envs.seats.side_count]
    returns, _, capped = play_lineups(envs, lineups, 1 - is_own, seeds, source.max_length, digest)
    results = envs.seats.results(returns, sides)
    wins, draws, losses = (int((results == each).sum()) for each in (1, 0, -1))
    points = (wins + draws / 2) / games
    return Match(
        wins, draws, losses, points, wilson_interval(points, games), games, len(set(digests)),
        int(capped.sum()), float(mean_return(returns, is_own).mean()),
    )  # fmt: skip

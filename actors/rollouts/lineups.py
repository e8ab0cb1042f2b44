"""Playing whole episodes in which several agents share the seats."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from actors.agent import Agent, Ids, Mode
from actors.envs.conforming import require_finite
from actors.envs.seats import SeatedEnvs, SeatStep
from actors.policies.agents import PolicyAgent
from actors.policies.base import Policy
from actors.policies.central_critic import CentralCriticPolicy
from actors.policies.searching import SearchPolicy
from actors.policies.team import TeamPolicy
from actors.spaces.codecs import Codecs
from actors.timing import actor_watch


class Player(NamedTuple):
    """An agent, whose ids are rows of `SeatedEnvs`, and how it sees them."""

    agent: Agent
    codecs: Codecs
    state_at: int = 0  # If not 0, the env's state goes into its observations at this column.

    def observe(self, envs: SeatedEnvs, rows: Ids) -> NDArray:
        seen, at = envs.observe(rows, self.codecs), self.state_at
        if at:
            state = envs.state(rows // envs.acting.shape[1])
            seen = np.concatenate([seen[:, :at], state, seen[:, at:]], 1)
        return seen


class Lineup(NamedTuple):
    """One contestant, which has a player for whichever seat it is given."""

    players: list[Player]
    of_seat: NDArray[np.intp]


def mean_return(returns: NDArray, among: NDArray | bool = True) -> NDArray:
    """Over the last axis, and over the agents that had a part. Without any, it is 0."""
    counts = among & ~np.isnan(returns)
    return returns.sum(-1, where=counts) / np.maximum(1, counts.sum(-1))


def player_of(policy: Policy, agent: Agent) -> Player:
    if isinstance(policy, CentralCriticPolicy):
        return Player(agent, (own := policy.own_codecs), own.observations.shape[0])
    return Player(agent, policy.codecs)


def policy_lineup(
    policy: Policy,
    envs: Any,
    mode: Mode,
    rng: np.random.Generator,
    simulations: int | None = None,
    is_live: bool = False,
) -> Lineup:
    """If it `is_live`, it follows later changes of the policy's weights."""

    def player(member: Policy) -> Player:
        if isinstance(member, CentralCriticPolicy) and not is_live:
            member = member.without_critic()  # So it plays whatever the env's state is like.
        if isinstance(member, SearchPolicy):
            return player_of(member, member.agent(envs.boards, rng, simulations))
        choose = partial(member.sample, rng=rng) if mode == "sampled" else None
        return player_of(member, PolicyAgent(member, envs.acting.size, choose))

    if isinstance(policy, TeamPolicy):
        return Lineup(list(map(player, policy.policies())), np.array(policy.of_seat))
    return Lineup([player(policy)], np.zeros(envs.acting.shape[1], np.intp))


class Move(NamedTuple):
    player: int
    rows: Ids
    observations: NDArray
    actions: NDArray
    extras: dict[str, Any]


def begin(players: Sequence[Player], owners: NDArray, ids: Ids, which: Any = True) -> None:
    """Agents of these envs start anew. `owners` [envs, seats] says which player has each row."""
    rows = ids[:, None] * owners.shape[1] + np.arange(owners.shape[1])
    whose = owners.ravel()[rows := rows[np.broadcast_to(which, rows.shape)]]
    for player in np.bincount(whose).nonzero()[0].tolist():
        own = rows[whose == player]
        players[player].agent.begin(own, own)


def begin_leavers(players: Sequence[Player], owners: NDArray, ids: Ids, step: SeatStep) -> None:
    """An agent that has left an episode may come back, and must then remember nothing."""
    if (has_left := (step.terminated | step.truncated) & ~step.is_over[:, None]).any():
        begin(players, owners, ids, has_left)


def choose(
    envs: SeatedEnvs, players: Sequence[Player], owners: NDArray, lengths: NDArray
) -> Iterator[Move]:
    """Each player chooses for all of its rows that are acting, in one call."""
    acting = np.flatnonzero(envs.acting)
    whose = owners.ravel()[acting]
    for number in np.bincount(whose).nonzero()[0].tolist():
        player, rows = players[number], acting[whose == number]
        seen = player.observe(envs, rows)
        ages = lengths[rows // owners.shape[1]]
        require_finite(player.codecs.observations.floats(seen), "observation", ages)
        actions, extras = player.agent.act(rows, seen)
        envs.choose(rows, actions, player.codecs)
        yield Move(number, rows, seen, actions, extras)


class Results(NamedTuple):
    returns: NDArray[np.float64]  # [episodes, seats]; NaN for an agent that had no part
    lengths: NDArray[np.int64]
    capped: NDArray[np.bool_]  # Whether troupe has cut it off


def play_lineups(
    envs: SeatedEnvs,
    lineups: Sequence[Lineup],
    seating: NDArray,
    seeds: NDArray,
    max_length: int,
    on_move: Callable[[NDArray, Move], object],
) -> Results:
    """`seating` [episodes, seats] says which lineup has each seat. `on_move` gets the episodes."""
    (count, seats), total = envs.acting.shape, len(seeds)
    players = [player for lineup in lineups for player in lineup.players]
    firsts = np.cumsum([0, *(len(lineup.players) for lineup in lineups)])
    table = np.array([lineup.of_seat for lineup in lineups]) + firsts[:-1, None]
    results = Results(np.zeros((total, seats)), np.zeros(total, np.int64), np.zeros(total, bool))
    for first in range(0, total, count):
        wave = np.s_[first : first + count]
        returns, lengths, capped = (column[wave] for column in results)
        owners, ids = np.zeros((count, seats), np.intp), np.arange(len(returns))
        owners[ids], envs.acting[:] = table[seating[wave], np.arange(seats)], False
        envs.reset(ids, seeds[wave])
        begin(players, owners, ids)
        while len(ids):
            for move in choose(envs, players, owners, lengths):
                on_move(first + move.rows // seats, move)
            actor_watch.lap("inference")
            step = envs.step(ids)
            actor_watch.lap("env")
            returns[ids] += step.rewards
            lengths[ids] += 1
            require_finite(returns[ids], "reward", lengths[ids])
            capped[ids] = step.truncated.any(1) & (lengths[ids] >= max_length)
            begin_leavers(players, owners, ids, step)
            ids = ids[~step.is_over]
        returns[~envs.has_appeared[: len(returns)]] = np.nan
    return results

"""The actor of a run with several agents. It steps the envs for the algorithm's own actors."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
from torch import nn

from actors.envs.conforming import require_finite
from actors.envs.vec_env import make_seated_envs
from actors.networks.precision import reusing_lowered_weights
from actors.policies.agents import PolicyAgent
from actors.policies.team import part_of
from actors.rollouts import lineups
from actors.rollouts.seat_streams import SeatStreams
from actors.rollouts.unrolls import Episode
from actors.seeds import env_seeds
from actors.timing import actor_watch
from learner.protocol import ActorContext, Packet, Params, Setup
from learner.teams.layout import Played, parts_of
from learner.teams.matchmaker import Matchmaker

_MOST_NAMED_AGENTS = 16  # With more, returns are reported by policy.
_PATIENCE = 4  # An unroll ends after so many times the env steps that it should take.


class TeamActor:
    def __init__(
        self, make_actor: Callable[..., Any], setup: Setup[Any], context: ActorContext
    ) -> None:
        self._envs = envs = make_seated_envs(setup.source, setup.copies, context.on_step)
        with ExitStack() as on_failure:
            on_failure.callback(envs.close)
            self._ids, self._unroll, self._version = (
                np.arange(setup.copies),
                setup.settings.unroll,
                -1,
            )
            self._parts, self._streams, self._players = (
                list[Any](),
                list[SeatStreams](),
                list[Any](),
            )
            for _, rows, own in parts_of(setup):
                self._streams.append(streams := SeatStreams(envs, rows, self._unroll))
                self._parts.append(part := make_actor(own, replace(context, streams=streams)))
                agent = PolicyAgent(part.policy, envs.acting.size)
                agent.records_states = part.policy.state_size > 0
                self._players.append(lineups.player_of(part.policy, agent))
                streams.attach(self._players[-1], part.policy)
            main: Any = setup.new_policy()
            main.members = nn.ModuleList(part.policy for part in self._parts[: len(main.names)])
            self._matchmaker = Matchmaker(setup, envs, self._players, main, context.rng)
            self.set_others, self.close = self._matchmaker.invite, envs.close
            self._groups = {} if setup.source.game else _reported_groups(envs.seats.names, main)
            self._returns, self._lengths = np.zeros(envs.acting.shape), np.zeros_like(self._ids)
            self._start(self._ids, env_seeds(context.rng, setup.copies))
            on_failure.pop_all()

    def set_params(self, params: Params) -> None:
        self._version = params.version
        for number, part in enumerate(self._parts):
            part.set_params(Params(params.version, part_of(params.arrays, number)))

    def collect(self, task: Any) -> Packet:
        for part, player in zip(self._parts, self._players, strict=False):
            player.agent.choose = part.chooser(task)
        steps, episodes = 0, list[Episode]()
        actor_watch.lap("learning")
        with reusing_lowered_weights():
            for _ in range(_PATIENCE * self._unroll * self._envs.acting.shape[1]):
                if any(streams.is_full for streams in self._streams):
                    break
                episodes += self._step()
                steps += len(self._ids)
        packets = [replace(part.collect(task), steps=steps) for part in self._parts]
        return Packet(
            self._version, steps, episodes, Played(packets, self._matchmaker.take_results())
        )

    def _step(self) -> list[Episode]:
        envs, owners = self._envs, self._matchmaker.owners
        for move in lineups.choose(envs, self._players, owners, self._lengths):
            if move.player < len(self._streams):
                self._streams[move.player].acted(move)
        actor_watch.lap("inference")
        step = envs.step(self._ids)
        self._returns += step.rewards
        self._lengths += 1
        require_finite(self._returns, "reward", self._lengths)
        for streams in self._streams:
            streams.stepped(step)
        lineups.begin_leavers(self._players, owners, self._ids, step)
        episodes = self._end(over) if len(over := step.is_over.nonzero()[0]) else []
        actor_watch.lap("env")
        return episodes

    def _end(self, ids: Any) -> list[Episode]:
        returns = np.where(self._envs.has_appeared[ids], self._returns[ids], np.nan)
        lengths = self._lengths[ids].tolist()
        self._matchmaker.note(ids, returns)
        means = [lineups.mean_return(returns[:, seats]).tolist() for seats in self._groups.values()]
        infos: list[Any] = [
            dict(zip(self._groups, row, strict=True)) for row in zip(*means, strict=True)
        ]
        scores = lineups.mean_return(returns) if self._groups else returns[:, 0]
        self._start(ids)
        return list(map(Episode, scores.tolist(), lengths, infos or [None] * len(ids), strict=True))

    def _start(self, ids: Any, seeds: Any = None) -> None:
        self._returns[ids] = self._lengths[ids] = 0
        self._envs.reset(ids, seeds)
        self._matchmaker.seat(ids)
        lineups.begin(self._players, self._matchmaker.owners, ids)


def _reported_groups(agents: list[str], team: Any) -> dict[str, Any]:
    """The seats over which each return in an episode's info is a mean."""
    if len(agents) <= _MOST_NAMED_AGENTS:
        return {f"return/{name}": [seat] for seat, name in enumerate(agents)}
    places = np.array(team.of_seat)
    return {f"return/{name}": np.flatnonzero(places == n) for n, name in enumerate(team.names)}

"""The learner of a run with several agents. It has the algorithm's own for each policy."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from statistics import fmean
from typing import Any

from torch import nn

from actors.policies.team import prefixed
from actors.seeds import stream
from learner.checkpoints import State
from learner.protocol import POLICY_PREFIX, Algorithm, Metrics, Order, Packet, Params, Setup
from learner.teams.actor import TeamActor
from learner.teams.layout import parts_of
from learner.teams.league import League, Record

_SNAPSHOT_SHARE, _FEWEST_UPDATES = 0.05, 10  # By default, of the run so far, and at least
# An exploiter joins the league and starts again once it wins so surely, or after so many snapshots.
_EXPLOITED, _ENOUGH_GAMES, _EXPLOITER_LIFE = 0.7, 100, 4


class TeamLearner:
    def __init__(self, make_learner: Callable[..., Any], setup: Setup[Any], device: str) -> None:
        self._setup, self._rng = setup, stream(setup.seed, 5)
        self._parts = [make_learner(part.setup, device) for part in parts_of(setup)]
        self._teams: list[Any] = []
        while (first := sum(len(team.names) for team in self._teams)) < len(self._parts):
            team: Any = setup.new_policy()
            team.members = nn.ModuleList(
                p.policy for p in self._parts[first : first + len(team.names)]
            )
            self._teams.append(team)
        self.policy, self._published = self._teams[0], (list[Params](), Params(-1, {}))
        self.league = League(setup.league, self._rng) if setup.league else None
        self._exploiters = [(Record(), 0) for _ in self._teams[1:]]  # Each with its age
        self._snapshot_at = 0, 0  # The steps and updates of the last

    @property
    def version(self) -> int:
        return self._parts[0].version

    @property
    def trained_steps(self) -> int:
        return self._parts[0].trained_steps

    def orders(self, actors: Sequence[int]) -> Iterator[tuple[int, Order]]:
        if self.league and not self.league.snapshots:
            self.league.add(self.policy.export(), "main", 0)
        for each in zip(*(part.orders(actors) for part in self._parts), strict=True):
            (actor, first), newest = each[0], [order.params for _, order in each]
            if newest != self._published[0]:
                self._published = (
                    newest,
                    Params(newest[0].version, prefixed(p.arrays for p in newest)),
                )
            others = (self.league.draw(),) if self.league else ()
            yield actor, Order(self._published[1], first.task, others)

    def receive(self, actor: int, packet: Packet) -> bool:
        for part, own in zip(self._parts, packet.payload.packets, strict=True):
            part.receive(actor, own)
        for (team, opponent), result in packet.payload.results.items():
            if team:
                self._exploiters[team - 1][0].add(*result)
            elif self.league:
                self.league.note(opponent, *result)
        return True

    def forget(self, actor: int) -> None:
        for part in self._parts:
            part.forget(actor)

    def update(self) -> Metrics | None:
        results, names = [part.update() for part in self._parts], self.policy.names
        if results[0] is None:
            return None
        own = dict(zip(names, results, strict=False))
        keys = dict.fromkeys(key for each in own.values() for key in each)
        metrics = {key: fmean(each[key] for each in own.values() if key in each) for key in keys}
        if len(names) > 1:
            metrics |= {
                f"{POLICY_PREFIX}{name}/{key}": v for name in own for key, v in own[name].items()
            }
        if self.league:
            if self._is_snapshot_due():
                self._take_snapshots(self.league)
            metrics |= self.league.metrics()
        return metrics

    def state_dict(self) -> State:
        state: State = {"parts": {str(n): part.state_dict() for n, part in enumerate(self._parts)}}
        state["exploiters"] = {
            str(n): {"weights": team.weights_to_keep(), "record": vars(record), "age": age}
            for n, (team, (record, age)) in enumerate(
                zip(self._teams[1:], self._exploiters, strict=True)
            )
        }
        state |= {"league": self.league.state_dict()} if self.league else {}
        return state | {
            "snapshot_at": list(self._snapshot_at),
            "rng": self._rng.bit_generator.state,
        }

    def load_state_dict(self, state: State) -> None:
        """An exploiter that is added at a resume starts as a copy of the main agent."""
        for n, team in enumerate(self._teams[1:]):
            saved = state["exploiters"].get(str(n))
            team.load_state_dict(saved["weights"] if saved else self.policy.state_dict())
            self._exploiters[n] = (
                (Record(**saved["record"]), saved["age"]) if saved else (Record(), 0)
            )
        for n, part in enumerate(self._parts):
            part.load_state_dict(
                state["parts"].get(str(n)) or state["parts"][str(n % len(self.policy.names))]
            )
        if self.league and "league" in state:
            self.league.load_state_dict(state["league"])
        self._snapshot_at, self._rng.bit_generator.state = tuple(state["snapshot_at"]), state["rng"]

    def close(self) -> None:
        for part in self._parts:
            part.close()

    def _is_snapshot_due(self) -> bool:
        assert self._setup.league
        (steps, updates), every = self._snapshot_at, self._setup.league.snapshot_every_steps
        if every != "auto":
            return self.trained_steps - steps >= every
        return self.version - updates >= max(_FEWEST_UPDATES, _SNAPSHOT_SHARE * self.version)

    def _take_snapshots(self, league: League) -> None:
        steps, size = self.trained_steps, len(self.policy.names)
        self._snapshot_at = steps, self.version
        league.add(self.policy.export(), "main", steps)
        starts = [each.params.arrays for each in league.snapshots.values() if each.kind == "main"]
        for n, (record, age) in enumerate(self._exploiters):
            has_won = record.games >= _ENOUGH_GAMES and record.score >= _EXPLOITED
            self._exploiters[n] = record, age + 1
            if has_won or age + 1 >= _EXPLOITER_LIFE:
                league.add(self._teams[n + 1].export(), "exploiter", steps, record.lead)
                self._teams[n + 1].load(starts[self._rng.integers(len(starts))])
                for part in self._parts[(n + 1) * size : (n + 2) * size]:
                    part.forget_earlier_weights()
                self._exploiters[n] = Record(), 0
        self._setup.log_league(league.line(steps))


def for_teams(algorithm: Algorithm) -> Algorithm:
    """The same algorithm, for an env with several agents."""
    actor, learner = partial(TeamActor, algorithm.actor), partial(TeamLearner, algorithm.learner)
    return Algorithm(algorithm.settings, actor, learner)  # type: ignore[arg-type]

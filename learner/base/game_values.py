"""Learning a game's values from a search. Algorithms differ in which of its nodes they train."""

from typing import Annotated, Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from actors.agent import Arrays
from actors.envs.probe import EnvFacts
from actors.errors import InputError
from actors.games.game import OVER, States
from actors.policies.base import PolicySpec
from actors.policies.searching import ValuePolicy, from_mover
from actors.rollouts.unrolls import Unroll
from actors.search.alpha_beta import Bounds, stack
from actors.settings import Count, Positive, Share
from learner.base.learner import BatchLearner
from learner.base.self_play import Backlog, SelfPlayActor, SelfPlaySettings
from learner.base.settings import Transferring, UnrollLength
from learner.batches import Batch, minibatches
from learner.losses import masked_mean
from learner.protocol import ActorContext, Packet, Plan, Setup
from learner.sources.packet_queue import PacketQueue

Depth = Annotated[Count, Field(le=12)]
type Targets = tuple[States, NDArray, NDArray]  # With the lowest and highest values [N, players]


class ValueSettings(SelfPlaySettings, Transferring):
    head: ClassVar = "game_values"
    network_defaults: ClassVar = {"hidden": [128]}
    envs_per_actor: ClassVar = 32

    gamma: Share = 1.0
    scale_rewards: bool = False
    max_grad_norm: Positive = 10.0
    unroll: UnrollLength = 4
    minibatch_steps: Count = 128
    average_steps: Count | None = 200_000

    def unused_keys(self) -> dict[str, str]:
        keys = dict.fromkeys(("gamma", "scale_rewards"), "an env that has rewards")
        return super().unused_keys() | keys

    def check_env(self, facts: EnvFacts) -> None:
        super().check_env(facts)
        if facts.source.game and not facts.source.game.observes_chance:
            raise InputError(
                f"{self.name} judges positions in which chance is still to act, and there the "
                f"observation() of {facts.source.settings.id} fails or has another shape. Let it "
                "work there too, or use alphazero."
            )

    def policy_options(self) -> dict[str, Any]:
        return {"search": {"depth": getattr(self, "depth", None)}}

    def plan(self, spec: PolicySpec) -> Plan:
        return Plan(self.envs_per_actor, False, "light", unroll=self.unroll, step_cost=0.5)

    def require_split(self, learners: int) -> None:
        raise InputError(
            f"learner.count: the actors of {self.name} do nearly all of its work. Remove it, or "
            "raise actors.count."
        )


class ValueActor(SelfPlayActor):
    policy: ValuePolicy

    def targets(self, unroll: Unroll) -> Targets:
        raise NotImplementedError

    def collect(self, task: Any) -> Packet:
        states, low, high = self.targets(unroll := self.unroll())
        assert self.boards
        rules = self.boards.rules
        turns = rules.turns(states)
        rows: Arrays = {"inputs": rules.observe(states), "valid": turns.kinds != OVER}
        viewers = self.policy.viewers(turns.players)
        rows |= {"low": from_mover(low, viewers), "high": from_mover(high, viewers)}
        return self.packet(unroll, {name: each[None] for name, each in rows.items()})


class LeafActor(ValueActor):
    """The position at the end of each move's best line is trained towards the lambda-return."""

    def __init__(self, setup: Setup[Any], context: ActorContext) -> None:
        super().__init__(setup, context)
        self._backlog = Backlog(1.0, self.settings.value_lambda)

    def targets(self, unroll: Unroll) -> Targets:
        rows = self._backlog.add(unroll, {k: unroll.extras[k] for k in ("leaves", "has_leaf")})
        returns = rows["returns"][rows["has_leaf"]]
        return rows["leaves"][rows["has_leaf"]], returns, returns


class BoundsActor(ValueActor):
    """Positions that the search has expanded are trained towards what it has found of them."""

    nodes: ClassVar[slice]  # Of each search's, among which the root is the last
    _found: list[Bounds]

    def targets(self, unroll: Unroll) -> Targets:
        found, self._found = self._found, []
        low, high = np.full((2, len(found), unroll.extras["values"].shape[-1]), np.inf, np.float32)
        places = np.arange(len(found)), [each.seat for each in found]
        low = -low
        low[places], high[places] = [each.low for each in found], [each.high for each in found]
        return stack([each.node.state for each in found], unroll.extras["leaves"][0]), low, high

    def make_searcher(self, boards: Any) -> Any:
        searcher: Any = super().make_searcher(boards)
        self._found = []
        searcher.on_bounds = lambda games: self._found.extend(
            bounds for game in games for bounds in game[self.nodes]
        )
        return searcher


class ValueLearner(BatchLearner[ValueSettings]):
    policy: ValuePolicy

    def make_source(self, setup: Setup[Any]) -> PacketQueue:
        return PacketQueue(self.policy, 1, max_lag=None)

    def learn_from(self, batch: Batch) -> dict[str, Any]:
        metrics: dict[str, Any] = {}
        self.trainers["policy"].use_graphs(False)  # No two batches have the same size.
        for part in minibatches(batch, self.settings.minibatch_steps, 1, self.rng):
            metrics = self.train(part)
        return metrics

    def loss(self, batch: Batch) -> tuple[Tensor, Batch]:
        """A value within its bounds has no error."""
        values = self.policy.from_inputs(batch["inputs"], None, want=())[0]["values"]
        errors = values - values.detach().clamp(batch["low"], batch["high"])
        loss = masked_mean((errors / (self.policy.max_return or 1)).square().sum(1), batch["valid"])
        return loss, {"value_loss": loss}

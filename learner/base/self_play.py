"""What the algorithms share in which one agent plays every side of a game."""

import math
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from pydantic import Field

from actors.agent import Agent, Arrays
from actors.envs.games import Boards, GameEnvs
from actors.envs.probe import EnvFacts
from actors.envs.vec_env import VecEnv
from actors.errors import InputError
from actors.files import require_extra
from actors.networks.precision import reusing_lowered_weights
from actors.policies.base import PolicySpec
from actors.rollouts.unrolls import Unroll
from actors.search.mcts import MAX_SIMULATIONS, Root
from actors.settings import Auto, Count, Positive, Whole
from learner.base.actor import UnrollActor
from learner.base.settings import OffPolicySettings
from learner.protocol import ActorContext, AlgorithmSettings, Plan, Setup
from learner.returns import Outcomes, lambda_advantages

Simulations = Annotated[Count, Field(le=MAX_SIMULATIONS)]
_NEGLIGIBLE, _LONGEST_WAIT, _MOST_OPENING_MOVES = 0.02, 1000, 16


class SelfPlaySettings(AlgorithmSettings):
    serves_games: ClassVar = True
    serves_envs: ClassVar = False  # Whether it also learns in a Gymnasium env
    searches: ClassVar = True
    serves_box_actions: ClassVar = False
    opening_share: ClassVar = 0.4  # Of a random game's length, for `auto`

    opening_moves: Annotated[Whole, Field(le=1000)] | Auto = "auto"

    def check_env(self, facts: EnvFacts) -> None:
        game, name = facts.source.game, facts.source.settings.id
        if not (game or (self.serves_envs and not facts.source.seats)):
            raise InputError(
                f"algorithm.name: {self.name} plays games, and {name} is none. Give a game such as "
                "troupe/ConnectFour-v0 or open_spiel/othello, or use ppo."
            )
        if game and game.secrecy and self.searches:
            raise InputError(
                f"algorithm.name: {self.name} searches ahead from the true position, and {name} "
                f"has {game.secrecy}. Use ppo or impala, which learn it by self-play."
            )
        if not game and self.opening_moves != "auto":
            raise InputError(f"algorithm.opening_moves would be ignored: {name} is no game.")


class MCTSSettings(SelfPlaySettings, OffPolicySettings):
    """For a learner that trains on searched positions from a replay buffer."""

    learner_remedy: ClassVar = "Raise algorithm.simulations, or lower algorithm.samples_per_insert"

    simulations: Simulations = 16
    play_simulations: Simulations = 200
    root: Root = "gumbel"
    value_weight: Positive = 1.0
    average_steps: Count | None = 100_000

    def unused_keys(self) -> dict[str, str]:
        return super().unused_keys() | {"prioritized": "an algorithm that learns Q values"}

    def policy_options(self) -> dict[str, Any]:
        return {
            "search": {"simulations": self.play_simulations, "root": self.root, "gamma": self.gamma}
        }

    def plan(self, spec: PolicySpec) -> Plan:
        require_extra("games", "numba")
        cost = 0.5 * self.simulations / self.play_simulations  # Small batches search slowly.
        return Plan(self.total_envs, False, "overlaps", unroll=self.unroll, step_cost=cost)


class SelfPlayActor(UnrollActor):
    """An unroll's extras have the "players" [T, B] who moved, and "payoffs" [T, B, players]."""

    def __init__(self, setup: Setup[Any], context: ActorContext) -> None:
        super().__init__(setup, context)
        self.boards: Boards | None = getattr(self._unroller.envs, "boards", None)
        self.searcher = self.make_searcher(self.boards)

    def make_envs(self, setup: Setup[Any], context: ActorContext) -> VecEnv:
        if not (game := setup.source.game):
            return super().make_envs(setup, context)
        if (opening := self.settings.opening_moves) == "auto":
            usual = min(_MOST_OPENING_MOVES, round(self.settings.opening_share * game.mean_length))
            opening = 0 if game.has_chance else usual  # Chance varies the games by itself.
        return GameEnvs(setup.source, self.policy.codecs, setup.copies, opening, context.on_step)

    def make_searcher(self, boards: Boards | None) -> Agent | None:
        """None leaves the choice to the policy's own outputs."""
        policy: Any = self.policy
        return policy.agent(boards, self.rng, getattr(self.settings, "simulations", None), True)

    def unroll(self, choose: Any = None) -> Unroll:
        if self.searcher:
            with reusing_lowered_weights():
                unroll = self._unroller.unroll(self.searcher, self.settings.unroll)
        else:
            unroll = super().unroll(choose)
        if isinstance(envs := self._unroller.envs, GameEnvs):
            players, payoffs = envs.take_history()
        else:
            players, payoffs = np.zeros(unroll.valid.shape, np.int64), unroll.rewards[..., None]
        unroll.extras |= {"players": players, "payoffs": payoffs}
        return unroll


def returns_by_seat(steps: Any, values: torch.Tensor, gamma: float, lam: float) -> torch.Tensor:
    """Each seat's lambda-return [T, B, players], given its `values` [T + 1, B, players].

    A game that was cut off is not over, so its return rests on the value of its last position.
    """
    flags = (steps[name][..., None] for name in ("terminated", "truncated", "valid"))
    return values[:-1] + lambda_advantages(Outcomes(steps["payoffs"], *flags), values, gamma, lam)


class Backlog:
    """It holds each step until its game has ended, or later ones hardly matter to its return."""

    def __init__(self, gamma: float, lam: float) -> None:
        self._gamma, self._lam, self._held, fading = gamma, lam, dict[str, Any](), gamma * lam
        wait = math.log(_NEGLIGIBLE, fading) if 0 < fading < 1 else _LONGEST_WAIT * fading
        self._wait = min(_LONGEST_WAIT, math.ceil(wait))

    def add(self, unroll: Unroll, columns: Arrays) -> Arrays:
        """The rows that are ready of `columns` [T, B, ...], with their "returns" [N, players]."""
        extras = unroll.extras
        new = (
            columns | unroll.steps() | {"payoffs": extras["payoffs"], "waits": unroll.valid.copy()}
        )
        new["values"] = extras.get("values", np.zeros_like(extras["payoffs"]))
        held = (
            {k: np.concatenate([self._held[k], v]) for k, v in new.items()} if self._held else new
        )
        # The last row only lends its value.
        keys = "payoffs", "terminated", "truncated", "valid"
        steps = {key: torch.from_numpy(held[key][:-1]) for key in keys}
        returns = returns_by_seat(steps, torch.from_numpy(held["values"]), self._gamma, self._lam)
        is_ready = np.logical_or.accumulate((held["terminated"] | held["truncated"])[-2::-1])[::-1]
        is_ready = is_ready[: len(returns)].copy()
        is_ready[: max(0, len(is_ready) - self._wait)] = True
        places = (is_ready & held["waits"][:-1]).nonzero()
        held["waits"][places] = False
        oldest = min(len(returns), *np.flatnonzero(held["waits"].any(1)), len(returns))
        self._held = {name: array[oldest:] for name, array in held.items()}
        return {name: held[name][places] for name in columns} | {"returns": returns.numpy()[places]}

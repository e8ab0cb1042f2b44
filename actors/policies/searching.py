"""The policies that play a game by searching it. Their networks judge positions."""

from collections.abc import Collection
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from actors.agent import Agent
from actors.envs.games import Boards
from actors.games.game import States
from actors.networks.torsos import InputLayer
from actors.policies.base import Heads, Policy
from actors.policies.game_agents import AlphaBetaAgent, LookaheadAgent, MCTSAgent
from actors.search.evaluation import Evaluate, with_rollouts
from actors.search.mcts import MCTS
from actors.spaces.actions import masked

_ROWS_PER_PASS = 1024  # So that a pass stays within the processor's cache


def by_seat(relative: NDArray, movers: NDArray) -> NDArray:
    """From [N, players] counted from the mover, to a column for each seat."""
    rows, count = relative.shape
    seats = (np.arange(count) - movers[:, None]) % count
    return relative.take(seats + np.arange(0, rows * count, count)[:, None])


def from_mover(absolute: NDArray, movers: NDArray) -> NDArray:
    """Undo `by_seat`."""
    return by_seat(absolute, -movers)


class SearchPolicy(Policy):
    """Its head "values" [B, players] has the mover's first, and then the others' in turn."""

    has_value, is_one_pass, is_wide_mlp, usual_activation = True, False, True, "relu"
    centring: Tensor  # It takes the players' mean from each value, faster than `mean` would.

    @property
    def players(self) -> int:
        return self.spec.game.get("players", 1)

    @property
    def max_return(self) -> float | None:
        return self.spec.game.get("max_return")

    def new_torso(self, seed: int = 0) -> tuple[nn.Sequential, int]:
        torso, width = super().new_torso(seed)
        first = next(iter(torso), None)
        if isinstance(first, InputLayer) and self.spec.game and not self.normalizer.enabled:
            torso[0] = nn.Linear(first.in_features, first.out_features)  # A board suits bfloat16.
        return torso, width

    def add_heads(self) -> None:
        self.value_head = nn.Linear(self.width, self.players)
        self.register_buffer("centring", torch.eye(self.players) - 1 / self.players, False)

    def values(self, features: Tensor) -> Tensor:
        values = self.value_head(features)
        if self.spec.game.get("is_zero_sum"):
            values = values @ self.centring
        return values.tanh() if self.max_return == 1 else values * (self.max_return or 1)

    def heads(
        self, inputs: Tensor, features: Tensor, masks: Tensor | None, want: Collection[str]
    ) -> Heads:
        heads = {"action": masked(self.action_head(features), masks)} if "action" in want else {}
        return heads | {"values": self.values(features)}

    def viewers(self, movers: NDArray) -> NDArray:
        """The players whose values come first."""
        return movers

    def evaluator(self, boards: Boards, want: Collection[str]) -> Evaluate:
        """Unless it is to give "action" logits, those have no columns."""

        @torch.no_grad()
        def evaluate(states: States, movers: NDArray) -> tuple[NDArray, NDArray]:
            boards.on_step()
            if len(states) > _ROWS_PER_PASS:
                spans = (
                    np.s_[n : n + _ROWS_PER_PASS] for n in range(0, len(states), _ROWS_PER_PASS)
                )
                logits, values = zip(*(evaluate(states[s], movers[s]) for s in spans), strict=True)
                return np.concatenate(logits), np.concatenate(values)
            heads, _ = self.from_inputs(
                self.on_device(boards.rules.observe(states)), None, want=want
            )
            relative = heads["values"].numpy(force=True)
            outputs = heads["action"].numpy(force=True) if want else relative[:, :0]
            return outputs, by_seat(relative, self.viewers(movers))

        return evaluate

    def mcts(self, simulations: int | None) -> MCTS:
        search = self.spec.search
        return MCTS(
            simulations or search["simulations"], search["root"], self.max_return, search["gamma"]
        )

    def agent(
        self, boards: Any, rng: np.random.Generator, simulations: int | None, explores: bool = False
    ) -> Agent:
        """Its extras include the searched "values" [B, players], by seat."""
        raise NotImplementedError


class AlphaZeroPolicy(SearchPolicy):
    def agent(
        self, boards: Any, rng: np.random.Generator, simulations: int | None, explores: bool = False
    ) -> Agent:
        evaluate = self.evaluator(boards, ["action"])
        if weight := self.spec.search["rollout_weight"]:
            evaluate = with_rollouts(evaluate, weight, boards.rules, boards.max_length, rng)
        return MCTSAgent(boards, evaluate, self.mcts(simulations), rng, explores)


class ValuePolicy(SearchPolicy):
    """It has values alone. Without a search `depth`, it looks to the end of its turn."""

    is_wide_mlp = False

    def add_heads(self) -> None:
        del self.action_head
        super().add_heads()

    def viewers(self, movers: NDArray) -> NDArray:
        """A linear evaluator could not tell whose a piece is, if the board is not turned round."""
        return 0 * movers if self.spec.game["has_one_view"] else movers

    def agent(
        self, boards: Any, rng: np.random.Generator, simulations: int | None, explores: bool = False
    ) -> Agent:
        evaluate, depth = self.evaluator(boards, []), self.spec.search["depth"]
        if depth:
            return AlphaBetaAgent(boards, evaluate, depth, rng)
        return LookaheadAgent(boards, evaluate, rng)

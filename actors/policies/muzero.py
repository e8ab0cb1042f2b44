"""A policy that searches a model which it has learned."""

from collections.abc import Collection
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from actors.agent import Agent, Ids
from actors.games.game import States, Turns
from actors.networks.torsos import Layers
from actors.policies.base import ACTION_AND_VALUE, Heads
from actors.policies.game_agents import Choice, chosen
from actors.policies.searching import SearchPolicy, by_seat
from actors.search.mcts import MCTS, Nodes, Searched


class MuZeroPolicy(SearchPolicy):
    """The model also foresees who moves next, as a number of seats on from the last mover."""

    gains: ClassVar = SearchPolicy.gains | {"dynamics_torso": 1.0, "step_head": 0.01}
    has_joint_actions = True

    def add_heads(self) -> None:
        super().add_heads()
        width = self.width
        self.embedding = nn.Embedding(self.actions.size, width)
        self.dynamics_torso = Layers(
            nn.Linear(width, width), nn.ReLU(True), nn.Linear(width, width)
        )
        self.step_head = nn.Linear(width, 2 * self.players)

    def represent(self, inputs: Tensor) -> Tensor:
        features = self.through(self.torso, self.normalizer(inputs, self.torso_dtype))
        return functional.layer_norm(features, [self.width])

    def imagine(self, hidden: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The next hidden state, rewards counted from the mover, and the next mover's logits."""
        hidden = hidden + self.through(self.dynamics_torso, hidden + self.embedding(actions))
        hidden = functional.layer_norm(hidden, [self.width])
        rewards, shifts = self.step_head(hidden).chunk(2, -1)
        return hidden, rewards * (self.max_return or 1), shifts

    @torch.no_grad()
    def search(
        self, inputs: Tensor, masks: Tensor | None, movers: NDArray, mcts: MCTS,
        rng: np.random.Generator | None = None,
    ) -> Searched:  # fmt: skip
        """Only the root knows which moves are legal. Given a generator, it explores."""
        everything = np.ones((count := len(inputs), self.actions.size), np.float32)
        kinds, returns = np.zeros(count, np.int64), np.zeros((count, self.players), np.float32)

        def nodes(hidden: Tensor, players: NDArray, legal: NDArray, rewards: Any) -> Nodes:
            turns = Turns(players, kinds[: len(players)], legal, returns[: len(players)])
            values = by_seat(self.values(hidden).numpy(force=True), players)
            logits = self.action_head(hidden).numpy(force=True)
            return Nodes(hidden.numpy(force=True), turns, logits, values, rewards)

        def expand(states: States, players: NDArray, actions: NDArray) -> Nodes:
            hidden, rewards, shifts = self.imagine(self.on_device(states), self.on_device(actions))
            following = (players + shifts.numpy(force=True).argmax(1)) % self.players
            earned = by_seat(rewards.numpy(force=True), players)
            return nodes(hidden, following, everything[: len(players)], earned)

        legal = everything if masks is None else masks.contiguous().numpy(force=True)
        roots = nodes(self.represent(inputs), movers, legal, None)
        return mcts.search(roots, expand, mcts.draw_noise(legal, rng) if rng else None)

    def from_inputs(
        self,
        inputs: Tensor,
        masks: Tensor | None,
        state: Tensor | None = None,
        first: Tensor | None = None,
        want: Collection[str] = ACTION_AND_VALUE,
    ) -> tuple[Heads, Tensor | None]:
        """The highest "action" output is that of the search's choice."""
        found = self.search(inputs, masks, np.zeros(len(inputs), np.int64), self.mcts(None))
        found.policy[np.arange(len(inputs)), found.actions] += 1
        heads = {"action": found.policy, "value": found.values[:, 0]}
        return {name: self.on_device(each) for name, each in heads.items()}, state

    def agent(
        self, boards: Any, rng: np.random.Generator, simulations: int | None, explores: bool = False
    ) -> Agent:
        """`boards` may be None. They serve only to tell who is to move."""
        return _MuZeroAgent(self, boards, self.mcts(simulations), rng if explores else None)

    def _initialize(self, generator: torch.Generator) -> None:
        super()._initialize(generator)
        nn.init.normal_(self.embedding.weight, generator=generator)


class _MuZeroAgent:
    def __init__(
        self, policy: MuZeroPolicy, boards: Any, mcts: MCTS, rng: np.random.Generator | None
    ) -> None:
        self._policy, self._boards, self._mcts, self._rng = policy, boards, mcts, rng

    def begin(self, ids: Ids, episodes: NDArray) -> None:
        """Each move has a new tree."""

    def act(self, ids: Ids, observations: NDArray) -> Choice:
        policy, boards = self._policy, self._boards
        movers = boards.rules.turns(boards.states_of(ids)).players if boards else 0 * ids
        inputs, masks = policy.observations.split(policy.on_device(observations))
        found = policy.search(inputs, masks, movers, self._mcts, self._rng)
        return chosen(found, self._mcts, self._rng)

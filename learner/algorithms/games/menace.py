"""MENACE (Michie 1963): moves are drawn from boxes of beads, and good ones earn more beads.

In a Gymnasium env it is BOXES (Michie and Chambers 1968): an action earns beads for a better
return than is usual from its box.
"""

from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from actors.envs.probe import EnvFacts
from actors.errors import InputError
from actors.policies.base import PolicySpec
from actors.policies.boxes import MOST_EDGES, BoxesPolicy
from actors.policies.searching import from_mover
from actors.settings import Count, Positive, Share
from actors.spaces.actions import ActionCodec
from learner.base.learner import BatchLearner
from learner.base.self_play import Backlog, SelfPlayActor, SelfPlaySettings
from learner.base.settings import UnrollLength
from learner.batches import Batch
from learner.protocol import ActorContext, Algorithm, Packet, Plan, Setup
from learner.sources.packet_queue import PacketQueue
from learner.training.trainer import Trainer

_WIN, _DRAW, _LOSS = 3.0, 1.0, -1.0  # Michie's numbers of beads
_FIRST_BEADS, _LEAST_SHARE, _MOST_ENTRIES = 4.0, 0.005, 1 << 24


class MenaceSettings(SelfPlaySettings):
    head: ClassVar = "boxes"
    serves_envs: ClassVar = True
    searches: ClassVar = False
    opening_share: ClassVar = 0.6
    network_defaults: ClassVar = {"hidden": [], "normalize_observations": False}
    fixed_on_resume: ClassVar = ("boxes", "edges")
    game_defaults: ClassVar = {"gamma": 1.0}
    scale_rewards: ClassVar = False

    gamma: Share = 0.98
    unroll: UnrollLength = 16
    boxes: Count = 16_384
    most_beads: Positive = 200.0
    edges: list[Annotated[list[float], Field(max_length=MOST_EDGES)]] | None = None

    def lr_at(self, step: int) -> float:
        return 1.0

    def policy_options(self) -> dict[str, Any]:
        return {"critic": "none", "options": {"boxes": self.boxes}}

    def check_env(self, facts: EnvFacts) -> None:
        super().check_env(facts)
        if self.edges and facts.source.game:
            raise InputError("algorithm.edges would be ignored, since each position has a box.")
        if self.boxes * (actions := ActionCodec(facts.actions, True).size) > _MOST_ENTRIES:
            raise InputError(
                f"algorithm.boxes: {self.boxes:,} boxes of {actions:,} colours are too many. Lower "
                f"it to {_MOST_ENTRIES // actions:,}, or use alphazero."
            )

    def plan(self, spec: PolicySpec) -> Plan:
        codec = spec.observation_codec()
        if spec.network != "mlp" or spec.hidden or codec.images:
            raise InputError("menace has boxes, and no network or images. Remove them, or use ppo.")
        if self.edges and len(self.edges) != codec.shape[0]:
            raise InputError(f"algorithm.edges needs a list for each of {codec.shape[0]} features.")
        return Plan(256 if spec.game else 32, False, "light", unroll=self.unroll)


class MenaceActor(SelfPlayActor):
    def __init__(self, setup: Setup[Any], context: ActorContext) -> None:
        super().__init__(setup, context)
        self._backlog = Backlog(self.settings.gamma, 1.0)

    def make_searcher(self, boards: Any) -> None:
        """It draws beads."""

    def collect(self, task: Any) -> Packet:
        unroll = self.unroll()
        columns = {"observations": unroll.observations[:-1], "actions": unroll.actions}
        rows = self._backlog.add(unroll, columns | {"players": unroll.extras["players"]})
        returns = from_mover(rows["returns"], rows.pop("players"))
        rivals = returns[:, 1:].max(1) if returns.shape[1] > 1 else 0
        rows["returns"] = returns[:, 0] - rivals
        return self.packet(unroll, {name: each[None] for name, each in rows.items()})


class MenaceLearner(BatchLearner[MenaceSettings]):
    policy: BoxesPolicy

    def make_trainers(self, graphs: bool) -> dict[str, Trainer]:
        return {}

    def make_source(self, setup: Setup[MenaceSettings]) -> PacketQueue:
        return PacketQueue(self.policy, 1, max_lag=None)

    def learn_from(self, batch: Batch) -> dict[str, Any]:
        policy, most = self.policy, self.settings.most_beads
        inputs, returns = policy.inputs(batch["observations"][0]), batch["returns"][0]
        if not len(inputs):
            return {}
        if (policy.keys < 0).all() and not policy.spec.game:
            self._set_edges(inputs)
        keys, situations = policy.keys_of(inputs).unique(return_inverse=True)
        earned = returns.new_zeros(len(keys), policy.actions.size)
        reward = self._reward(returns, situations)
        earned.index_put_((situations, batch["actions"][0]), reward, accumulate=True)
        boxes = self._boxes_of(keys)
        has_box, beads = boxes >= 0, policy.beads.data.flatten(0, 1)
        filled = (beads[boxes[has_box]] + earned[has_box]).clamp(min=0)
        filled *= most / filled.sum(1, keepdim=True).clamp(min=most)
        # No colour dies out, or one unlucky game would rule a good move out for ever.
        beads[boxes[has_box]] = filled.clamp(min=_LEAST_SHARE * most)
        return {"boxes": (policy.keys >= 0).sum(), "boxless_share": 1 - has_box.float().mean()}

    def _reward(self, returns: Tensor, situations: Tensor) -> Tensor:
        if self.policy.spec.game.get("players", 1) > 1:
            return torch.where(returns > 0, _WIN, torch.where(returns < 0, _LOSS, _DRAW))
        usual = situations.bincount(returns) / situations.bincount()
        advantages = returns - usual[situations]
        return advantages / (advantages.square().mean().sqrt() + 1e-8)

    def _boxes_of(self, keys: Tensor) -> Tensor:
        """New situations get a box each, or -1 if their shelves are full."""
        labels = self.policy.keys
        shelves = keys % len(labels)
        for row in (labels[shelves] != keys[:, None]).all(1).nonzero()[:, 0].tolist():
            if -1 in (held := labels[shelves[row]].tolist()):
                labels[shelves[row], held.index(-1)] = keys[row]
                self.policy.beads.data[shelves[row], held.index(-1)] = _FIRST_BEADS
        is_it = labels[shelves] == keys[:, None]
        return (shelves * labels.shape[1] + is_it.int().argmax(1)).where(is_it.any(1), -1)

    def _set_edges(self, inputs: Tensor) -> None:
        """By default, a feature is cut into thirds of what the first episodes have shown."""
        thirds = inputs.quantile(inputs.new_tensor([1 / 3, 2 / 3]), 0).T
        is_flag = ((inputs == 0) | (inputs == 1)).all(0)
        usual = thirds.where(~is_flag[:, None], 0.5).tolist()
        for row, edges in zip(self.policy.edges, self.settings.edges or usual, strict=True):
            row[: len(edges)] = inputs.new_tensor(edges)


ALGORITHM = Algorithm(MenaceSettings, MenaceActor, MenaceLearner)

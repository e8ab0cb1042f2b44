"""An add-on: a network beside the policy, which only the learner holds and trains."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from actors.networks.flat_module import FlatModule
from actors.networks.torsos import initialize
from actors.policies.base import Policy
from learner.batches import Batch
from learner.checkpoints import State
from learner.training.settings import GradientSettings
from learner.training.trainer import Trainer


class Addon:
    def __init__(
        self, network: FlatModule, policy: Policy, rng: np.random.Generator, **schedule: Any
    ) -> None:
        """`schedule` has the learning rate's keys of `GradientSettings`."""
        self.network, self.policy, self.rng = network, policy, rng
        initialize(network, 1.0, torch.Generator().manual_seed(int(rng.integers(2**63))))
        network.flatten_weights(policy.flat.device)
        settings = GradientSettings(name="addon", max_grad_norm=10.0, **schedule)
        self.trainer = Trainer(network, settings, self.loss)
        self.trainer.optimizer.may_wait = True  # Nobody reads its norms later.

    def loss(self, batch: Batch) -> tuple[Tensor | None, Batch]:
        raise NotImplementedError

    def see(self, batch: Batch) -> dict[str, Any]:
        """Take in a fresh batch, whose rewards it may replace. Return metrics."""
        return {}

    def before_step(self, step: int) -> Batch:
        """Add to the policy's gradient. Return metrics."""
        return {}

    def state_dict(self) -> State:
        optimizer = self.trainer.optimizer.state_dict()
        return {"weights": self.network.state_dict(), "optimizer": optimizer}

    def load_state_dict(self, state: State) -> None:
        self.network.load_state_dict(state["weights"])
        self.trainer.optimizer.load_state_dict(state["optimizer"])

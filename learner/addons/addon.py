"""An add-on: a network beside the policy, which only the learner holds."""

from typing import Any

import numpy as np
import torch

from actors.networks.flat_module import FlatModule
from actors.networks.torsos import initialize
from learner.batches import Batch
from learner.checkpoints import State
from learner.training.optimizer import Optimizer

_MOMENTUM, _MAX_GRAD_NORM = 0.9, 10.0


class Addon(FlatModule):
    def finish(self, device: torch.device, rng: np.random.Generator) -> None:
        """Call it once all layers are there."""
        initialize(self, 1.0, torch.Generator().manual_seed(int(rng.integers(2**63))))
        self.flatten_weights(device)
        self.optimizer = Optimizer(self, _MOMENTUM, _MAX_GRAD_NORM)
        self.optimizer.may_wait = True  # Nobody reads its norms later.

    def see(self, batch: Batch) -> dict[str, Any]:
        """Take in a fresh batch, whose rewards it may replace. Return metrics to report."""
        return {}

    def before_step(self, lr: float) -> dict[str, Any]:
        """Add to the policy's gradient."""
        return {}

    def save(self) -> State:
        return {"weights": self.state_dict(), "optimizer": self.optimizer.state_dict()}

    def restore(self, state: State) -> None:
        self.load_state_dict(state["weights"])
        self.optimizer.load_state_dict(state["optimizer"])

"""The hyperparameters of gradient descent, and their schedules."""

from typing import Annotated, ClassVar

from pydantic import Field

from actors.settings import Count, NonNegative, Positive, Share
from learner.protocol import AlgorithmSettings

Momentum = Annotated[Share, Field(lt=1)]


def linear_schedule(start: float, end: float, steps: int | None, step: int) -> float:
    """Go from `start` to `end` over `steps` and stay there; without `steps`, stay at `start`."""
    return start if steps is None else start + (end - start) * min(1.0, step / steps)


class GradientSettings(AlgorithmSettings):
    acts_on_gpus: ClassVar = True

    gamma: Share = 0.99
    lr: Positive = 1e-3
    lr_decay_steps: Count | None = None
    lr_final_share: Share = 0.1
    momentum: Momentum = 0.9
    muon_lr: NonNegative = 0.0
    muon_decay_steps: Count | None = None
    max_grad_norm: Positive = 0.5
    scale_rewards: bool = True

    def unused_keys(self) -> dict[str, str]:
        decay = {} if self.lr_decay_steps else {"lr_final_share": "algorithm.lr_decay_steps"}
        muon = {} if self.muon_lr else {"muon_decay_steps": "an algorithm.muon_lr above 0"}
        return decay | muon

    def lr_at(self, step: int) -> float:
        return linear_schedule(self.lr, self.lr * self.lr_final_share, self.lr_decay_steps, step)

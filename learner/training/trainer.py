"""One trained network, with its loss, optimiser, schedule and CUDA graph."""

from collections.abc import Callable

from torch import Tensor

from actors.networks.flat_module import FlatModule
from learner.batches import Batch
from learner.training.cuda_graph import GraphedUpdate
from learner.training.optimizer import Optimizer
from learner.training.settings import GradientSettings, linear_schedule

# Gives the loss and metrics. The loss is None if the function has run the backward pass itself.
type Loss = Callable[[Batch], tuple[Tensor | None, Batch]]


class Trainer:
    """`step` is the run's trained env steps, which the learning rate's schedule follows."""

    def __init__(
        self, network: FlatModule, settings: GradientSettings, loss: Loss, graphs: bool = False
    ) -> None:
        """With `graphs`, `train` runs as a CUDA graph, so `loss` must keep to its rules."""
        self.optimizer = Optimizer(network, settings.momentum, settings.max_grad_norm)
        self.before_step: list[Callable[[int], Batch]] = []  # Each may add to the gradient.
        self.graphed = GraphedUpdate(self.update, network.flat.device) if graphs else None
        self._settings, self._loss, self._step = settings, loss, 0
        self._weights = [weight for weight in network.parameters() if weight.requires_grad]

    def train(self, batch: Batch, step: int) -> Batch:
        """One gradient step on the loss of a batch. Return its metrics."""
        self._schedule(step)
        return self.graphed(batch, self.optimizer.has_muon) if self.graphed else self.update(batch)

    def apply(self, step: int) -> Batch:
        """Clip and apply the gradient that is there."""
        self._schedule(step)
        return self._apply()

    def update(self, batch: Batch) -> Batch:
        loss, metrics = self._loss(batch)
        if loss is not None:
            loss.backward(inputs=self._weights)  # Other networks in the loss have their trainers.
        return {name: value.detach() for name, value in metrics.items()} | self._apply()

    def _apply(self) -> Batch:
        metrics: Batch = {}
        for hook in self.before_step:
            metrics |= hook(self._step)
        return metrics | {"grad_norm": self.optimizer.apply()}

    def _schedule(self, step: int) -> None:
        settings, self._step = self._settings, step
        muon_lr = linear_schedule(settings.muon_lr, 0.0, settings.muon_decay_steps, step)
        self.optimizer.set_rates(settings.lr_at(step), muon_lr)

"""One trained network, with its loss, optimiser, schedule and CUDA graphs."""

from collections.abc import Callable

from torch import Tensor

from actors.networks.flat_module import FlatModule
from learner.batches import Batch, step_count
from learner.group import current_group
from learner.training.cuda_graph import Graphed
from learner.training.optimizer import Optimizer
from learner.training.settings import GradientSettings, linear_schedule

# Gives the loss and metrics. The loss is None if the function has run the backward pass itself.
type Loss = Callable[[Batch], tuple[Tensor | None, Batch]]
# Learners on unlike processors round differently, so their weights would slowly drift apart.
_STEPS_BETWEEN_SYNCS = 100


class Trainer:
    """`step` is the run's trained env steps, which the learning rate's schedule follows.

    Among several learners it applies the gradient of all their steps, so a loss must be a mean
    over its batch's valid steps.
    """

    def __init__(
        self, network: FlatModule, settings: GradientSettings, loss: Loss, graphs: bool = False
    ) -> None:
        """With `graphs`, `train` runs as CUDA graphs, so `loss` must keep to their rules."""
        self.optimizer = optimizer = Optimizer(network, settings.momentum, settings.max_grad_norm)
        self.before_step: list[Callable[[int], Batch]] = []  # Each may add to the gradient.
        self._settings, self._loss, self._flat = settings, loss, network.flat
        self._weights = [weight for weight in network.parameters() if weight.requires_grad]
        # Two graphs, since the sum over learners comes between them.
        self.backward = Graphed(self._backward, [optimizer.gradient])
        self.descend = Graphed(lambda _: {"grad_norm": optimizer.apply()}, optimizer.written)
        self.use_graphs(graphs)

    def use_graphs(self, are_used: bool) -> None:
        self.backward.switch(are_used)
        self.descend.switch(are_used)

    def train(self, batch: Batch, step: int) -> Batch:
        """One gradient step on the loss of a batch. Return its metrics."""
        return self.apply(step, batch, self.backward(batch))

    def apply(self, step: int, batch: Batch | None = None, metrics: Batch | None = None) -> Batch:
        """Clip and apply the gradient that is there, which is that of `batch`."""
        settings, optimizer, group = self._settings, self.optimizer, current_group()
        metrics = dict(metrics or {})
        for hook in self.before_step:
            metrics |= hook(step)
        if group.size > 1:
            metrics = group.average(optimizer.gradient, step_count(batch) if batch else 1, metrics)
            if group.is_due(self, _STEPS_BETWEEN_SYNCS):
                group.follow_leader([self._flat])
        muon_lr = linear_schedule(settings.muon_lr, 0.0, settings.muon_decay_steps, step)
        optimizer.set_rates(settings.lr_at(step), muon_lr)
        return metrics | self.descend({}, optimizer.has_muon)

    def _backward(self, batch: Batch) -> Batch:
        loss, metrics = self._loss(batch)
        if loss is not None:
            loss.backward(inputs=self._weights)  # Other networks in the loss have their trainers.
        return {name: value.detach() for name, value in metrics.items()}

"""A stochastic computation graph (Schulman et al. 2015): one of several networks for each input."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

_BASELINE_RATE = 0.05
_MOST_UNTRAINED = 10_000  # Calls in a row, as in the steps of a recurrent model


class Router(nn.Module):
    """`router` gives a logit for each of the `experts`, and only the chosen one runs on an input.

    In training the choice is sampled, and otherwise it is the likeliest. No gradient passes
    through a choice, so minimise `loss`, which trains it by the score function.
    """

    baseline: Tensor

    def __init__(
        self, router: nn.Module, experts: Iterable[nn.Module], balance: float = 0.0
    ) -> None:
        """`balance` weighs a loss that keeps all experts in use over a batch."""
        super().__init__()
        self.router, self.experts, self.balance = router, nn.ModuleList(experts), balance
        if not self.experts:
            raise ValueError("A Router needs at least one expert.")
        self.register_buffer("baseline", torch.tensor(0.0))  # For batches of one
        self.choices: Tensor | None = None  # Of the last call
        self._untrained: list[tuple[Tensor, Tensor]] = []  # Log-probabilities, and the choices

    def forward(self, inputs: Tensor) -> Tensor:
        """For a batch [B, ...]. All experts must give outputs of one shape."""
        logits, count = self.router(inputs), len(self.experts)
        if logits.shape != (len(inputs), count):
            raise ValueError(
                f"The router gave {list(logits.shape)}, but should give [{len(inputs)}, {count}]: "
                "a logit for each input and expert."
            )
        log_probs = logits.float().log_softmax(1)
        chances = log_probs.detach().exp()
        self.choices = choices = (
            chances.multinomial(1)[:, 0] if self.training else chances.argmax(1)
        )
        if self.training and log_probs.requires_grad:
            self._untrained.append((log_probs, choices))
        if len(self._untrained) > _MOST_UNTRAINED:
            raise RuntimeError("The choices are never trained. Minimise `loss`, or call eval().")
        order = choices.argsort(stable=True)
        parts = inputs[order].split(choices.bincount(minlength=count).tolist())
        outputs = [
            expert(part) for expert, part in zip(self.experts, parts, strict=True) if len(part)
        ]
        return torch.cat(outputs)[order.argsort()] if outputs else self.experts[0](inputs)

    def loss(self, losses: Tensor) -> Tensor:
        """The mean of each input's loss [B], with a gradient that also trains the choices."""
        return losses.mean() + self.choice_loss(losses)

    def choice_loss(self, losses: Tensor) -> Tensor:
        """A term of value 0 that trains the choices made since the last one, by these losses.

        With several Routers in a model, add each one's to the mean loss.
        """
        untrained, self._untrained = self._untrained, []
        if losses.ndim != 1 or any(len(choices) != len(losses) for _, choices in untrained):
            raise ValueError(
                f"Give one loss for each input (reduction='none'), not {list(losses.shape)}. "
                "Call this after every forward pass in training."
            )
        costs, count = losses.detach().float(), len(losses)
        # The mean of the other inputs' losses, which does not depend on this one's choice
        advantages = costs - ((costs.sum() - costs) / (count - 1) if count > 1 else self.baseline)
        total = costs.new_zeros(())
        for log_probs, choices in untrained:
            total = total + (log_probs.gather(1, choices[:, None])[:, 0] * advantages).mean()
            if self.balance:
                shares = log_probs.logsumexp(0).log_softmax(0)
                total = total + self.balance * (shares.exp() * shares).sum()
        if untrained:
            self.baseline.lerp_(costs.mean().to(self.baseline), _BASELINE_RATE)
        return total - total.detach()

"""Adam or RMSProp, with Muon on top, on a policy's flat weight vector."""

import math

import torch
from torch import Tensor

# The functional form: torch's optimiser classes import its compiler, which takes seconds.
from torch.optim.adam import adam

from actors.errors import RunError
from actors.flat_module import FlatModule

_RMSPROP_DECAY = 0.95


def orthogonalize(matrix: Tensor) -> Tensor:
    """Bring all singular values near 1, by the Newton-Schulz iteration of Jordan et al. (2024)."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalize(matrix.T).T
    x = matrix / (matrix.norm() + 1e-12)
    # Each round multiplies x by a polynomial in its small Gram matrix. Collecting those factors
    # touches the wide x twice instead of ten times.
    gram, product = x @ x.T, torch.eye(len(x), device=x.device)
    for remaining in reversed(range(5)):
        factor = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        factor.diagonal().add_(3.4445)
        product = factor @ product
        if remaining:
            gram = factor @ gram @ factor
    return product @ x


class Optimizer:
    """Steps the policy along `gradient`, into which its backward passes add.

    Adam steps every weight. Muon can add a second step to the hidden layers, of equal length in
    every direction of their momentum. That finds features sooner, but it also moves weights that
    the current data does not pin down, which is why it can be faded out.
    """

    def __init__(self, policy: FlatModule, momentum: float, max_grad_norm: float) -> None:
        self.rmsprop_epsilon: float | None = None  # If set, centred RMSProp replaces Adam.
        self.gradient = policy.gradient_buffer()
        self._weights, self._beta1, self._max_grad_norm = policy.flat, momentum, max_grad_norm
        self._momentum, self._squares = torch.zeros_like(policy.flat), torch.zeros_like(policy.flat)
        self._steps = torch.zeros((), device=policy.flat.device)
        names = (name for name, _ in policy.named_parameters())
        self._named = list(zip(names, policy.views_of(self.gradient), strict=True))[::-1]
        sizes = [weight.numel() for weight in policy.parameters()]
        parts = (vector.split(sizes) for vector in (policy.flat, self.gradient, self._momentum))
        self._hidden = [
            [view.view(len(weight), -1) for view in views]
            for (name, weight), *views in zip(policy.named_parameters(), *parts, strict=True)
            if weight.ndim > 1 and "torso" in name
        ]

    @torch.no_grad()
    def step(self, lr: float, muon_lr: float = 0.0) -> float:
        """Apply the gradient, clear it, and return the norm that it had before clipping."""
        norm = math.sqrt(self.gradient.dot(self.gradient))
        if not math.isfinite(norm):
            raise RunError(
                f"The loss's gradient is no longer finite, first in {self._first_unsound()}, "
                "so it was not applied. The env's numbers were finite. "
                "Lower algorithm.lr, or scale down the env's rewards and observations."
            )
        if norm > self._max_grad_norm:
            self.gradient.mul_(self._max_grad_norm / norm)
        if self.rmsprop_epsilon:
            self._rmsprop(lr, self.rmsprop_epsilon)
        else:
            self._adam(lr)
        for weight, gradient, momentum in self._hidden if muon_lr else ():
            direction = orthogonalize(gradient.lerp(momentum, self._beta1))
            # Scaled so that a rate means about what it does for Adam.
            weight.sub_(direction, alpha=muon_lr * 0.2 * math.sqrt(max(weight.shape)))
        self.gradient.zero_()
        return norm

    def _first_unsound(self) -> str:
        """The layer nearest to the loss whose gradient is not finite."""
        unsound = (name for name, gradient in self._named if not gradient.norm().isfinite())
        return next(unsound, "their sum")

    def _adam(self, lr: float) -> None:
        adam(
            [self._weights], [self.gradient], [self._momentum], [self._squares], [], [self._steps],
            fused=True, amsgrad=False, maximize=False, weight_decay=0.0,
            lr=lr, beta1=self._beta1, beta2=0.999, eps=1e-8,
        )  # fmt: skip

    def _rmsprop(self, lr: float, epsilon: float) -> None:
        """As DQN and Ape-X have it, with epsilon under the root. Torch's is outside."""
        gradient, mean, squares = self.gradient, self._momentum, self._squares
        mean.lerp_(gradient, 1 - _RMSPROP_DECAY)
        squares.mul_(_RMSPROP_DECAY).addcmul_(gradient, gradient, value=1 - _RMSPROP_DECAY)
        deviations = squares.addcmul(mean, mean, value=-1).clamp_(min=0).add_(epsilon).sqrt_()
        self._weights.addcdiv_(gradient, deviations, value=-lr)

    def state_dict(self) -> dict[str, Tensor]:
        return {"momentum": self._momentum, "squares": self._squares, "steps": self._steps}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        for name, tensor in self.state_dict().items():
            tensor.copy_(state[name])

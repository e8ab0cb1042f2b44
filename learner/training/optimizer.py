"""Adam or RMSProp, with Muon on top, on a policy's flat weight vector."""

import math
from functools import reduce

import torch
from torch import Tensor

# The functional form: torch's optimiser classes import its compiler, which takes seconds.
from torch.optim.adam import adam

from actors.errors import RunError
from actors.networks.flat_module import FlatModule

_RMSPROP_DECAY = 0.95
_MUON_ROWS = 128


def unsound_gradient(where: str = "") -> RunError:
    return RunError(
        f"The loss's gradient is no longer finite{where}, so it was not applied. The env's numbers "
        "were finite. Lower algorithm.lr, or scale down the env's rewards and observations."
    )


def orthogonalize(matrix: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """Bring all singular values near 1, by the Newton-Schulz iteration of Jordan et al. (2024)."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalize(matrix.T, dtype).T
    if len(matrix) > _MUON_ROWS:  # Block by block, since the cost per row grows with the rows.
        blocks = matrix.tensor_split(math.ceil(len(matrix) / _MUON_ROWS))
        return torch.cat([orthogonalize(block, dtype) for block in blocks])
    x = (matrix / (matrix.norm() + 1e-12)).to(dtype)
    # Each round multiplies x by a polynomial in its small Gram matrix. Collecting those factors
    # touches the wide x twice instead of ten times, but below float32 it lets errors explode.
    for rounds in [5] if dtype == torch.float32 else [1] * 5:
        gram, factors = x @ x.T, []
        for remaining in reversed(range(rounds)):
            factors.append(factor := torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315))
            factor.diagonal().add_(3.4445)
            if remaining:
                gram = factor @ gram @ factor
        x = reduce(torch.mm, [*reversed(factors), x])
    return x


class Optimizer:
    """Steps the policy along `gradient`, into which its backward passes add.

    Adam steps every weight. Muon can add a second step to the hidden layers, of equal length in
    every direction of their momentum. That finds features sooner, but it also moves weights that
    the current data does not pin down, which is why it can be faded out.
    """

    def __init__(self, policy: FlatModule, momentum: float, max_grad_norm: float) -> None:
        self.may_wait = policy.flat.is_cpu  # For the gradient's norm, before it is applied
        self.rmsprop_epsilon: float | None = None  # If set, centred RMSProp replaces Adam.
        self.gradient = policy.gradient_buffer()
        self._weights, self._beta1, self._max_grad_norm = policy.flat, momentum, max_grad_norm
        self._momentum, self._squares = torch.zeros_like(policy.flat), torch.zeros_like(policy.flat)
        scalars = (policy.flat.new_zeros(()) for _ in range(4))
        self._steps, self._lr, self._muon_lr, self._taint = scalars
        # All that `apply` changes
        self.written = [self._weights, self.gradient, *self.state_dict().values(), self._taint]
        self.has_muon, self._muon_dtype = False, policy.torso_dtype
        names = (name for name, _ in policy.named_parameters())
        self._named = list(zip(names, policy.views_of(self.gradient), strict=True))[::-1]
        sizes = [weight.numel() for weight in policy.parameters()]
        parts = (vector.split(sizes) for vector in (policy.flat, self.gradient, self._momentum))
        self._hidden = [
            [view.view(len(weight), -1) for view in views]
            for (name, weight), *views in zip(policy.named_parameters(), *parts, strict=True)
            if weight.ndim > 1 and "torso" in name
        ]

    def set_rates(self, lr: float, muon_lr: float) -> None:
        """They lie in tensors, so that a CUDA graph of `apply` sees them change."""
        self._lr.fill_(lr)
        self._muon_lr.fill_(muon_lr)
        self.has_muon = muon_lr > 0

    @torch.no_grad()
    def apply(self) -> Tensor:
        """Apply the gradient, clear it, and return the norm that it had before clipping."""
        norm = self._clip()
        if self.rmsprop_epsilon:
            self._rmsprop(self.rmsprop_epsilon)
        else:
            self._adam()
        for weight, gradient, momentum in self._hidden if self.has_muon else ():
            direction = orthogonalize(gradient.lerp(momentum, self._beta1), self._muon_dtype)
            # Scaled so that a rate means about what it does for Adam.
            weight.addcmul_(direction, self._muon_lr, value=-0.2 * math.sqrt(max(weight.shape)))
        self.gradient.zero_()
        return norm

    def _clip(self) -> Tensor:
        norm, limit = self.gradient.dot(self.gradient).sqrt(), self._max_grad_norm
        if not self.may_wait:
            # A gradient that is not finite becomes zero, and every norm from then on says so.
            self.gradient.mul_((limit / norm).clamp(max=1.0)).nan_to_num_(0.0, 0.0, 0.0)
            return norm + self._taint.add_(norm * 0.0)
        if not math.isfinite(length := float(norm)):
            raise unsound_gradient(f", first in {self._first_unsound()}")
        if length > limit:
            self.gradient.mul_(limit / length)
        return norm

    def _first_unsound(self) -> str:
        """The layer nearest to the loss whose gradient is not finite."""
        unsound = (name for name, gradient in self._named if not gradient.norm().isfinite())
        return next(unsound, "their sum")

    def _adam(self) -> None:
        adam(
            [self._weights], [self.gradient], [self._momentum], [self._squares], [], [self._steps],
            fused=True, amsgrad=False, maximize=False, weight_decay=0.0,
            lr=self._lr, beta1=self._beta1, beta2=0.999, eps=1e-8,
        )  # fmt: skip

    def _rmsprop(self, epsilon: float) -> None:
        """As DQN and Ape-X have it, with epsilon under the root. Torch's is outside."""
        gradient, mean, squares = self.gradient, self._momentum, self._squares
        mean.lerp_(gradient, 1 - _RMSPROP_DECAY)
        squares.mul_(_RMSPROP_DECAY).addcmul_(gradient, gradient, value=1 - _RMSPROP_DECAY)
        variances = squares.addcmul(mean, mean, value=-1).clamp_(min=0).add_(epsilon)
        self._weights.addcmul_(variances.rsqrt_().mul_(gradient), self._lr, value=-1)

    def state_dict(self) -> dict[str, Tensor]:
        return {"momentum": self._momentum, "squares": self._squares, "steps": self._steps}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        for name, tensor in self.state_dict().items():
            tensor.copy_(state[name])

"""Adam and Muon on a policy's flat weight vector."""

import math
from typing import Literal

import torch
from torch import Tensor

# The functional form: torch's optimiser classes import its compiler, which takes seconds.
from torch.optim.adam import adam

from actors.errors import RunError
from actors.policy import Policy

OptimizerName = Literal["adam", "muon"]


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
        product = factor if remaining == 4 else factor @ product
        if remaining:
            gram = factor @ gram @ factor
    return product @ x


class Optimizer:
    """Steps the policy along `gradient`, into which its backward passes add.

    Muon gives every direction of a hidden layer's momentum the same step, scaled to the size
    that Adam's would have. Heads, biases and norms are left to Adam.
    """

    def __init__(
        self, policy: Policy, name: OptimizerName, momentum: float, max_grad_norm: float
    ) -> None:
        self.gradient = policy.gradient_buffer()
        self._max_grad_norm = max_grad_norm
        self._beta1, self._beta2 = momentum, 0.99 if name == "muon" else 0.999
        # At Muon's rate, each step of a head would shake the outputs more than actions differ.
        self._adam_share = 0.25 if name == "muon" else 1.0
        self._momentum, self._squares = torch.zeros_like(policy.flat), torch.zeros_like(policy.flat)
        vectors = (policy.flat, self.gradient, self._momentum, self._squares)
        self._matrices: list[list[Tensor]] = []
        adam_groups = [list(vectors)]
        if name == "muon":
            adam_groups, start = [], 0
            for label, weight in policy.named_parameters():
                group = [vector[start : start + weight.numel()] for vector in vectors]
                start += weight.numel()
                if weight.ndim > 1 and "torso" in label:
                    self._matrices.append([part.view(len(weight), -1) for part in group[:3]])
                else:
                    adam_groups.append(group)
        self._adam = [list(column) for column in zip(*adam_groups, strict=True)]
        self._steps = torch.zeros(len(adam_groups), device=policy.flat.device)

    @torch.no_grad()
    def step(self, lr: float) -> float:
        """Apply the gradient, clear it, and return the norm that it had before clipping."""
        norm = math.sqrt(self.gradient.dot(self.gradient))
        if not math.isfinite(norm):
            raise RunError(
                "The gradient is no longer finite, so the update was not applied. Lower "
                "algorithm.lr, or scale down the env's rewards and observations."
            )
        if norm > self._max_grad_norm:
            self.gradient.mul_(self._max_grad_norm / norm)
        for weight, gradient, momentum in self._matrices:
            momentum.lerp_(gradient, 1 - self._beta1)
            direction = orthogonalize(gradient.lerp(momentum, self._beta1))
            weight.sub_(direction, alpha=lr * 0.2 * math.sqrt(max(weight.shape)))
        weights, gradients, momenta, squares = self._adam
        adam(
            weights, gradients, momenta, squares, [], list(self._steps.unbind()),
            fused=True, amsgrad=False, maximize=False, weight_decay=0.0,
            lr=lr * self._adam_share, beta1=self._beta1, beta2=self._beta2, eps=1e-8,
        )  # fmt: skip
        self.gradient.zero_()
        return norm

    def state_dict(self) -> dict[str, Tensor]:
        return {"momentum": self._momentum, "squares": self._squares, "steps": self._steps}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        for name, tensor in self.state_dict().items():
            tensor.copy_(state[name])

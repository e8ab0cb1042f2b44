"""The value rescaling of Pohlen et al. (2018), in forms that subtract no nearly equal numbers."""

from torch import Tensor

_EPSILON = 1e-3


def rescale(values: Tensor) -> Tensor:
    """h(x) = sign(x) (sqrt(|x| + 1) - 1) + epsilon x"""
    return values / ((values.abs() + 1).sqrt() + 1) + _EPSILON * values


def unscale(rescaled: Tensor) -> Tensor:
    """The inverse of h. It solves a quadratic for sqrt(|x| + 1) - 1, which takes x's sign."""
    linear = 1 + 2 * _EPSILON
    roots = 2 * rescaled / (linear + (linear**2 + 4 * _EPSILON * rescaled.abs()).sqrt())
    return roots * (roots.abs() + 2)

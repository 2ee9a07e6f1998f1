"""Closed forms that autograd can differentiate to any order, also at zero variance and at ρ = ±1.

Pair functions take the variances q_u and q_v, the covariance c, and the determinant q_u q_v − c².
Those of `closed_forms` are faster and never overflow, but take ρ and √q, which are singular there.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

PairFunction = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class SmoothForm:
    """E[φ(u)], E[φ(u) φ(v)] and E[φ′(u) φ′(v)]."""

    mean: Callable[[Tensor], Tensor]
    values: PairFunction
    slopes: PairFunction


def _root(knee: float, q_u: Tensor, q_v: Tensor, determinant: Tensor) -> Tensor:
    """√((knee + q_u)(knee + q_v) − c²)."""
    return (determinant + knee * (knee + q_u) + knee * q_v).sqrt()


def _erf_values(q_u: Tensor, q_v: Tensor, c: Tensor, determinant: Tensor) -> Tensor:
    return 2 / math.pi * torch.atan(c / _root(0.5, q_u, q_v, determinant))


def _erf_slopes(q_u: Tensor, q_v: Tensor, c: Tensor, determinant: Tensor) -> Tensor:
    return 2 / math.pi / _root(0.5, q_u, q_v, determinant)


def _gelu_values(q_u: Tensor, q_v: Tensor, c: Tensor, determinant: Tensor) -> Tensor:
    root, w_u, w_v = _root(1, q_u, q_v, determinant), 1 / (1 + q_u), 1 / (1 + q_v)
    tangent = c / root
    linear = c * (math.pi / 2 + tangent.atan() + tangent * w_u * w_v)
    return (linear + root * (q_u * w_u) * (q_v * w_v)) / (2 * math.pi)


def _gelu_slopes(q_u: Tensor, q_v: Tensor, c: Tensor, determinant: Tensor) -> Tensor:
    tangent, w_u, w_v = c / _root(1, q_u, q_v, determinant), 1 / (1 + q_u), 1 / (1 + q_v)
    curved = tangent * (w_u + w_v + w_u * w_v * (1 + tangent.square()))
    return 0.25 + (tangent.atan() + curved) / (2 * math.pi)


def _sines(q_u: Tensor, q_v: Tensor, c: Tensor, determinant: Tensor) -> Tensor:
    middle = q_u / 2 + q_v / 2
    return (torch.expm1(c - middle) - torch.expm1(-c - middle)) / 2


def _cosines(q_u: Tensor, q_v: Tensor, c: Tensor, determinant: Tensor) -> Tensor:
    middle = q_u / 2 + q_v / 2
    return (torch.exp(c - middle) + torch.exp(-c - middle)) / 2


ERF = SmoothForm(torch.zeros_like, _erf_values, _erf_slopes)
GELU = SmoothForm(lambda q: q / (2 * math.pi * (1 + q)).sqrt(), _gelu_values, _gelu_slopes)
SIN = SmoothForm(torch.zeros_like, _sines, _cosines)
COS = SmoothForm(lambda q: torch.exp(-q / 2), _cosines, _sines)

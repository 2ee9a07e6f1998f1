"""`differentiable_moments` for sign, and for φ(h) = odd · h + even · |h|, which is the ReLU family."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...networks.activations import Activation
from ...primitives.arrays import asin_
from ...transforms import only_to_order

_PARALLEL = 1 - 1e-14  # beyond it, 1 − |ρ| is rounding


def _odd_and_even(phi: Activation) -> tuple[float, float]:
    left, right = phi.unit_values
    return (right - left) / 2, (right + left) / 2


def _order_limit(
    phi: Activation, order: int, where: str, at_zero: str | None, *tensors: Tensor
) -> Tensor:
    """A zero that refuses derivatives beyond `order`, or from `order` on for a variance at 0."""
    if at_zero:
        why = f"{at_zero} has no finite derivative of order {order} at 0 when {where}; make it positive"
        return only_to_order(order - 1, why, *tensors)
    why = f"activation {phi}: there is no derivative of order {order + 1} when {where}"
    return only_to_order(order, why, *tensors)


def _power_of_scale(phi: Activation, q: Tensor, at_zero: str | None) -> Tensor:
    """q^(degree / 2), and 0 at 0."""
    silent = q == 0
    safe = q.masked_fill(silent, 1)
    power = (safe.sqrt() if phi.degree else torch.ones_like(q)).masked_fill(silent, 0)
    return power + _order_limit(phi, 1, "an input is zero", at_zero, q) if silent.any() else power


def mean(phi: Activation, q: Tensor, at_zero: str | None) -> Tensor:
    _, even = _odd_and_even(phi)
    if not even:
        return torch.zeros_like(q)
    return even * math.sqrt(2 / math.pi) * _power_of_scale(phi, q, at_zero)


def mean_square(phi: Activation, q: Tensor, at_zero: str | None) -> Tensor:
    return phi.unit_square * (q if phi.degree else _power_of_scale(phi, q, at_zero))


def refuse_sign(phi: Activation) -> None:
    if phi.degree == 0:
        raise ValueError(f"activation {phi} jumps, so it has no NTK")


def mean_square_slope(phi: Activation, q: Tensor) -> Tensor:
    refuse_sign(phi)
    return torch.full_like(q, phi.unit_square)


class _Angles(NamedTuple):
    scales: Tensor  # √(q_u q_v), with 1 in place of a variance of 0
    rho: Tensor  # 0 at singular pairs
    singular: Tensor | None  # None if no pair is
    side: Tensor | None  # ±1 at parallel pairs, and 0 at others


def _angles(
    phi: Activation, q_u: Tensor, q_v: Tensor, c: Tensor, at_zero: str | None, parallel_order: int
) -> _Angles:
    silent_u, silent_v = q_u == 0, q_v == 0
    scales = q_u.masked_fill(silent_u, 1).sqrt() * q_v.masked_fill(silent_v, 1).sqrt()
    rho = c / scales
    any_silent, any_parallel = silent_u.any() or silent_v.any(), rho.abs().max() > _PARALLEL
    if not any_silent and not any_parallel:
        return _Angles(scales, rho, None, None)
    parallel = rho.abs() > _PARALLEL
    side = rho.detach().sign() * parallel
    if any_silent:
        side = side + _order_limit(phi, 1, "an input is zero", at_zero, q_u, q_v, c)
    if any_parallel:
        # Equal inputs stay equal when a variance changes; other parallel ones part.
        unequal = (rho < 0) | ~torch.isclose(q_u, q_v, rtol=1e-12, atol=0)
        parting = at_zero if (parallel & unequal).any() else None
        side = side + _order_limit(
            phi, parallel_order, "two inputs are parallel", parting, q_u, q_v, c
        )
    singular = parallel | silent_u | silent_v
    return _Angles(scales, rho.masked_fill(singular, 0), singular, side)


def _sign_product(
    phi: Activation, q_u: Tensor, q_v: Tensor, c: Tensor, at_zero: str | None
) -> Tensor:
    angles = _angles(phi, q_u, q_v, c, at_zero, parallel_order=1)
    regular = angles.rho.asin() * (2 / math.pi)
    return regular if angles.side is None else regular + angles.side


def slope_product(
    phi: Activation, q_u: Tensor, q_v: Tensor, c: Tensor, at_zero: str | None
) -> Tensor:
    refuse_sign(phi)
    odd, even = _odd_and_even(phi)
    if not even:
        return torch.full_like(c, odd**2)
    return odd**2 + even**2 * _sign_product(phi, q_u, q_v, c, at_zero)


def product(phi: Activation, q_u: Tensor, q_v: Tensor, c: Tensor, at_zero: str | None) -> Tensor:
    odd, even = _odd_and_even(phi)
    if not phi.degree:
        return odd**2 * _sign_product(phi, q_u, q_v, c, at_zero)
    if not even:
        return odd**2 * c
    angles = _angles(phi, q_u, q_v, c, at_zero, parallel_order=2)
    regular = angles.scales * _UnitProduct.apply(phi, angles.rho)
    if angles.singular is None or angles.side is None:
        return regular
    return torch.where(angles.singular, (odd**2 + even**2 * angles.side) * c, regular)


class _UnitProduct(torch.autograd.Function):
    """E[φ(u) φ(v)] at unit variances. Autograd would find its slope as a difference of poles."""

    @staticmethod
    def forward(context: Any, phi: Activation, rho: Tensor) -> Tensor:
        assert phi.closed_form
        context.odd, context.even = _odd_and_even(phi)
        context.save_for_backward(rho)
        one = rho.new_ones(())
        return phi.closed_form.values(rho.detach(), one, one)

    @staticmethod
    def backward(context: Any, outer: Tensor) -> tuple[None, Tensor]:
        angle = asin_(context.saved_tensors[0].clone())
        return None, outer * angle.mul_(2 / math.pi * context.even**2).add_(context.odd**2)

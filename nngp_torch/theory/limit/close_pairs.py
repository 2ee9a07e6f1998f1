"""The recursion for pairs so nearly parallel that ρ itself would lose their distance.

It carries 1 − ρ and 1 + ρ, each to relative accuracy, as the mean square of a difference.
"""

import torch
from torch import Tensor

from ...arguments import AccuracyError
from ..gaussian.adaptive_quadrature import EPS
from ..gaussian.pair_quadrature import Side, integrate_pairs
from .diagonal import Step, reciprocal
from .error_growth import BUDGET, from_scales, grown

_PLAIN_ERROR = 4e-12  # the relative error of a gap that may be taken from ρ


def _exact_product(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """a·b as its rounded value and the exact remainder (Dekker)."""
    a_high, b_high = (v * (2**27 + 1) - (v * (2**27 + 1) - v) for v in (a, b))
    a_low, b_low, product = a - a_high, b - b_high, a * b
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def input_gaps(u: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    """1 − |ρ| to relative accuracy, and ρ, for the rows of u and v."""
    u, v = (w / torch.exp2(w.abs().amax(1, keepdim=True).frexp().exponent.double()) for w in (u, v))
    pivot = u.abs().argmax(1, keepdim=True)
    # u_k v − v_k u, formed exactly, has v's part across u and little along it.
    first, first_rest = _exact_product(v, u.gather(1, pivot))
    second, second_rest = _exact_product(u, v.gather(1, pivot))
    mixed = (first - second) + (first_rest - second_rest)
    unit, inverse_length = u * reciprocal(u.norm(dim=1))[:, None], reciprocal(v.norm(dim=1))
    across = mixed - unit * (mixed * unit).sum(1, keepdim=True)
    sine = across.norm(dim=1) * reciprocal(u.abs().amax(1)) * inverse_length
    rho = (unit * v).sum(1) * inverse_length
    return torch.where(rho.abs() > 0.5, sine.square() / (1 + rho.abs()), 1 - rho.abs()), rho


def _both_gaps(gap: Tensor, rho: Tensor) -> tuple[Tensor, Tensor]:
    return torch.where(rho < 0, 2 - gap, gap), torch.where(rho < 0, gap, 2 - gap)


def _half_square_difference(a: Tensor, b: Tensor) -> Tensor:
    return (a - b).square() / 2


def close_pair_kernels(
    steps: list[Step], x: Tensor, rows: Tensor, columns: Tensor, tolerance: float
) -> Tensor:
    """K¹ … Kᴸ [L, pairs] of the pairs (rows, columns), or an `AccuracyError`."""
    gap, rho = input_gaps(x[rows], x[columns])
    # Inputs that are parallel but for their last bit have no meaningful angle.
    error = torch.where(gap < EPS**2, gap, 8 * EPS * gap)
    kernels = []
    for number, step in enumerate(steps, start=1):
        gap, rho, error = _add_bias(step, rows, columns, gap, rho, error)
        gap, rho, error = _activate(step, rows, columns, gap, rho, error, tolerance)
        norm = step.moments.square.sqrt()
        kernels.append(rho * norm[rows] * norm[columns])
        if not (error < BUDGET).all():
            raise AccuracyError(
                f"the recursion amplifies rounding beyond 1e-9 by layer {number}, for two nearly "
                "parallel inputs; make them equal or move them apart, or reduce depth or weight_var"
            )
    return torch.stack(kernels)


def _add_bias(
    step: Step, rows: Tensor, columns: Tensor, gap: Tensor, rho: Tensor, error: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    if not step.bias.any():
        return gap, rho, error
    au, av, bu, bv = step.signal[rows], step.signal[columns], step.bias[rows], step.bias[columns]
    minus, plus = (au * av * each for each in _both_gaps(gap, rho))
    minus = minus + _half_square_difference(au, av) + _half_square_difference(bu, bv)
    plus = plus + _half_square_difference(au, av) + _half_square_difference(bu, -bv)
    new_gap = torch.minimum(minus, plus)
    twins = (gap == 0) & (error == 0) & (au == av)
    mismatch = (_half_square_difference(au, av) + _half_square_difference(bu, bv)).sqrt()
    wobble = (au * bu + av * bv) / 2 * (step.below_error[rows] + step.below_error[columns])
    error = au * av * error + ~twins * wobble * (2 * mismatch + wobble)
    return new_gap, (plus - minus) / 2, error


def _activate(
    step: Step,
    rows: Tensor,
    columns: Tensor,
    gap: Tensor,
    rho: Tensor,
    error: Tensor,
    tolerance: float,
) -> tuple[Tensor, Tensor, Tensor]:
    moments = step.moments
    su, sv, inverse = moments.scale[rows], moments.scale[columns], reciprocal(moments.square.sqrt())
    new_rho = moments.values(rho.clamp(-1, 1), rows, columns, tolerance)
    new_rho = (new_rho * inverse[rows] * inverse[columns]).clamp(-1, 1)
    new_gap = 1 - new_rho.abs()
    fresh = torch.full_like(gap, moments.error(tolerance))
    close = torch.minimum(gap, new_gap) * _PLAIN_ERROR < fresh
    if close.any():
        side = torch.ones_like(gap).copysign(new_rho)
        u = Side(moments.activation, su[close], inverse[rows][close])
        v = Side(moments.activation, sv.copysign(rho)[close], (side * inverse[columns])[close])
        value, misfit = integrate_pairs(_half_square_difference, u, v, gap[close], noise=8 * EPS)
        silent = (inverse[rows] * inverse[columns])[close] == 0
        new_gap[close] = torch.where(silent, 1.0, value)
        # Rounding in φ(u) − φ(v) mostly averages out over the nodes; the misfit measures the rest.
        fresh[close] = misfit / 4 + EPS / 8 * value.sqrt()
        new_rho = side * (1 - new_gap)
    # Elsewhere the gap went through ρ, and took on its rounding.
    error = error + EPS * ~close
    twins = (gap == 0) & (error == 0) & (su == sv)
    if moments.activation.degree is not None:  # the norms of parallel inputs don't matter to it
        parallel = (gap == 0) & (error == 0) & (rho > 0)
        twins, new_gap, fresh = twins | parallel, new_gap * ~parallel, fresh * ~parallel
        new_rho = torch.where(parallel, 1.0, new_rho)
    fresh += ~twins * from_scales(moments.drift, step, rows, columns, new_gap)
    return new_gap, new_rho, grown(step, rows, columns, error, gap, new_gap) + fresh

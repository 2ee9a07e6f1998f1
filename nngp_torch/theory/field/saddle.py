"""The action's stationary points (eqs. 26–30), and the large-deviation rate of the last kernel."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...arguments import AccuracyError
from ...inputs import as_float64, entry_sizes
from ...networks.mlp import MLP
from ...torch_settings import in_any_mode
from ...workers import exact_arithmetic
from ..limit.api import kernels
from .action import action, as_source, first_kernel, is_regular, symmetric
from .layer_rate import can_occur, rests_at, square_range
from .paths import RESIDUAL, Path, Problem, unconverged

_NEARLY_ZERO = 1e-24  # the rate is continuous at an atom, and within 1e-7 of it here


@dataclass(frozen=True)
class Saddle:
    """With a source, λᴸ = 0 and Kᴸ drops out of the action, so both arrays end at layer L − 1."""

    value: float  # extr S, the limit of log Z / N
    kernels: Tensor  # K⁰ … Kᴸ
    tilts: Tensor  # λ = −i K̂, with a zero for layer 0
    residual: float


@dataclass(frozen=True)
class Rate:
    value: float  # Pr(Kᴸ ≈ kernel) ≍ exp(−N value)
    path: Tensor | None  # the most likely K⁰ … Kᴸ; None if the kernel can't occur
    tilts: Tensor | None


def _typical(net: MLP, x: Any, feature: str) -> Tensor:
    first_kernel(net, x, feature)
    with torch.no_grad():
        typical = kernels(net, x).cpu()
    if not all(map(is_regular, typical[1:])):
        raise ValueError(
            f"x gives a singular kernel at some layer, and {feature} needs invertible ones"
        )
    return typical


def source_problem(net: MLP, x: Any, source: Any) -> tuple[Problem, Tensor]:
    """The last layer gives −½ α bᵀΣᴸb exactly. Also a guess at how far that shrinks the kernels."""
    typical, alpha = _typical(net, x, "the saddle")[:-1], net.layers[-1].ratio
    b = as_source(source, typical.shape[-1])
    pull = alpha * net.weight_var * torch.outer(b, b) / 2
    offset = alpha * net.bias_var * float(b.sum()) ** 2 / 2
    shrink = (1 + 2 * (pull * typical[-1]).sum()) ** -1.5
    return Problem(net, typical, pull=pull, offset=offset), shrink * torch.eye(
        len(b), dtype=b.dtype
    )


def end_problem(net: MLP, x: Any, kernel: Any) -> tuple[Problem, Tensor]:
    """Also the kernel as a multiple of the typical one."""
    typical = _typical(net, x, "the rate")
    end = symmetric("kernel", kernel, typical.shape[1:])
    if end.numel() == 1 and end == 0 and _can_vanish(net):
        end = _NEARLY_ZERO * typical[-1]
    inverse = torch.linalg.inv(torch.linalg.cholesky(typical[-1]))
    return Problem(net, typical, end=end), inverse @ end @ inverse.T


def _can_vanish(net: MLP) -> bool:
    for layer in reversed(net.layers):
        if rests_at(layer.activation, 0):
            return True
        if net.bias_var or layer.activation(torch.zeros(1, dtype=torch.float64)).any():
            break
    return False


@in_any_mode
def saddle(net: MLP, x: Any, source: Any = None, start: Any = None) -> Saddle:
    """Solve eqs. 27–30, with `source` [P] on every neuron of the last layer.

    `start` [L, P, P] gives the kernels to start from. Without it, several starts are tried, and the
    dominant saddle is returned. It raises `AccuracyError` if the residual stays above 1e-6.
    """
    with exact_arithmetic():
        if source is None:
            problem = Problem(net, _typical(net, x, "the saddle"))
            start = problem.typical[1:] if start is None else start
        else:
            problem, ratio = source_problem(net, x, source)
        if start is None:
            best: Path | None = problem.minima(ratio)[0]
        else:
            best = problem.evaluate(
                symmetric("start", start, (net.depth, *problem.typical.shape[1:]))[: problem.free]
            )
            if best is None:
                raise ValueError("start has a kernel that can't occur")
            best = problem.descend(best)
    if best is None or not best.residual < RESIDUAL:
        raise unconverged(best)
    return Saddle(-best.cost, best.kernels, best.tilts, best.residual)


@in_any_mode
def fluctuations(net: MLP, x: Any) -> Tensor:
    """N Cov K^ℓ [L+1, P, P, P, P], from the action's Hessian at the saddle without sources."""
    point = saddle(net, x)
    points = point.kernels.shape[-1]
    u, v = torch.triu_indices(points, points)
    place = torch.zeros(points, points, dtype=torch.long)
    place[u, v] = place[v, u] = torch.arange(len(u))
    centre = torch.stack([point.kernels[1:, u, v], point.tilts[1:, u, v]])
    hessian = torch.autograd.functional.hessian(
        lambda t: action(net, x, t[0][:, place], t[1][:, place]), centre
    )
    inverse = torch.linalg.inv(torch.as_tensor(hessian).reshape(centre.numel(), -1)).view(
        *centre.shape, *centre.shape
    )
    same_layer = -torch.einsum("lalb->lab", inverse[0, :, :, 0])[:, place[:, :, None, None], place]
    return torch.cat([torch.zeros_like(same_layer[:1]), same_layer])


@in_any_mode
def rate(net: MLP, x: Any, kernel: Any) -> Rate:
    """The large-deviation rate of Kᴸ = `kernel`: the least cost of any path that ends there."""
    given = as_float64("kernel", kernel)
    if given.ndim == 2 and given.shape[0] == given.shape[1] and not torch.allclose(given, given.T):
        return Rate(math.inf, None, None)
    with exact_arithmetic():
        problem, ratio = end_problem(net, x, given)
        assert problem.end is not None
        activation = net.layers[-1].activation
        if not can_occur(activation, problem.end):
            refuse_an_edge_with_an_atom("kernel", net, problem.end)
            return Rate(math.inf, None, None)
        minima = problem.minima(ratio)
    return (
        Rate(max(0.0, minima[0].cost), minima[0].kernels, minima[0].tilts)
        if minima
        else Rate(math.inf, None, None)
    )


def refuse_an_edge_with_an_atom(name: str, net: MLP, kernel: Tensor) -> None:
    """On the edge of its range a kernel has a finite rate only if φ is flat somewhere."""
    activation, squares = net.layers[-1].activation, kernel.diagonal()
    low, high = square_range(activation)
    semidefinite = torch.linalg.eigvalsh(kernel / entry_sizes(kernel))[0] > -1e-12
    within = (
        semidefinite
        and ((squares >= low) & (squares <= high)).all()
        and not (low == 0 and rests_at(activation, 0) and kernel.min() < 0)
    )
    flat = any(
        rests_at(layer.activation, edge)
        for layer in net.layers
        for edge in square_range(layer.activation)
    )
    if within and flat and (len(kernel) > 1 or rests_at(activation, float(kernel))):
        raise AccuracyError(f"{name} is on the edge of what can occur; move it slightly inside")

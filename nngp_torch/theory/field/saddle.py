"""The action's stationary points (eqs. 26–30), and the large-deviation rate of the last kernel."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor

from ...arguments import AccuracyError
from ...display import KERNELS, Displayed
from ...inputs import Values, as_float64, correlations
from ...networks.network import Inputs, Network
from ...networks.program.chain import DenseChain
from ...torch_settings import in_any_mode
from ...workers import exact_arithmetic
from ..finite_width.fluctuations import places_in_triangle
from ..limit.api import program_kernels
from .action import action, as_source, field_chain, is_regular, symmetric
from .descent import descend
from .layer_rate import can_occur, rests_at, square_range
from .paths import RESIDUAL, KernelPath, PathCost
from .search import minima, unconverged

_NEARLY_ZERO = 1e-24  # the rate is continuous at an atom, and within 1e-7 of it here


@dataclass(frozen=True)
class Saddle(Displayed):
    """The arrays cover every hidden dense layer 1 … M, as `action` takes them, after layer 0.

    With a source, λᴹ = 0 and Kᴹ drops out of the action, so both end at layer M − 1.
    """

    value: float  # extr S, the limit of log Z / N
    kernels: Tensor  # K⁰ … Kᴹ
    tilts: Tensor  # λ = −i K̂, with a zero for layer 0
    residual: float

    axes: ClassVar = {"kernels": KERNELS, "tilts": KERNELS}


@dataclass(frozen=True)
class Rate(Displayed):
    """The arrays cover layer 0 and every hidden dense layer 1 … M, of which the last is layer L."""

    value: float  # Pr(Kᴸ ≈ kernel) ≍ exp(−N value)
    path: Tensor | None  # the most likely K⁰ … Kᴹ; None if the kernel can't occur
    tilts: Tensor | None

    axes: ClassVar = {"path": KERNELS, "tilts": KERNELS}


def free_cost(net: Network, x: Inputs, feature: str) -> PathCost:
    """The cost of paths that may end anywhere, whose minimum is the limit."""
    chain, x = field_chain(net, x, feature)
    chain = chain.with_numbers()
    with torch.no_grad():
        typical = program_kernels(chain.program, x.detach())
    if not all(map(is_regular, typical[1:])):
        raise ValueError(
            f"x gives a singular kernel at some layer, and {feature} needs invertible ones"
        )
    return PathCost(chain, typical)


def with_source(cost: PathCost, source: Values) -> PathCost:
    """A `free_cost` with this source [P] on every neuron of the last layer."""
    return PathCost(cost.chain, cost.typical[:-1], source=as_source(source, cost.typical.shape[-1]))


def ending_at(cost: PathCost, kernel: Values) -> PathCost:
    """A `free_cost` with the last kernel held at this value [P, P]."""
    end = symmetric("kernel", kernel, cost.typical.shape[1:])
    if end.numel() == 1 and end == 0 and _can_vanish(cost.chain):
        end = _NEARLY_ZERO * cost.typical[-1]
    return replace(cost, end=end)


def _can_vanish(chain: DenseChain) -> bool:
    """Whether the last kernel is exactly zero with some probability."""
    for layer in reversed(chain.layers):
        if rests_at(layer.activation, 0):
            return True
        if layer.bias_var or layer.activation(torch.zeros(1, dtype=torch.float64)).any():
            break
    return False


@in_any_mode
def saddle(
    net: Network, x: Inputs, source: Values | None = None, start: Values | None = None
) -> Saddle:
    """The stationary point of `action` (eqs. 27–30), or `AccuracyError` if a residual of 1e-6 stays.

    net: a chain of dense layers with Gaussian weights.
    x: up to three inputs, [P, n₀].
    source: [P], on every neuron of the last layer.
    start: kernels [M, P, P] to start from, for every hidden dense layer. Without them, several starts
        are tried, and the dominant saddle is returned.
    """
    with exact_arithmetic():
        free = free_cost(net, x, "the saddle")
        cost = free if source is None else with_source(free, source)
        best: KernelPath | None
        if start is not None:
            best = _descend_from(cost, symmetric("start", start, free.typical[1:].shape))
        elif source is None:
            best = _descend_from(cost, free.typical[1:])
        else:
            best = next(iter(minima(cost)), None)
    if best is None or not best.residual < RESIDUAL:
        raise unconverged(best)
    return Saddle(-best.cost, best.kernels, best.tilts, best.residual)


def _descend_from(cost: PathCost, kernels: Tensor) -> KernelPath:
    path = cost.evaluate(kernels[: cost.free])
    if path is None:
        raise ValueError("start has a kernel that can't occur")
    return descend(cost, path)


@in_any_mode
def fluctuations(net: Network, x: Inputs) -> Tensor:
    """N Cov K^ℓ [L+1, P, P, P, P] of the layers that `kernels` gives, from the action's Hessian.

    net: a chain of dense layers with Gaussian weights.
    x: up to three inputs, [P, n₀].
    """
    chain, x = field_chain(net, x, "the saddle")
    point, place = saddle(net, x), places_in_triangle(len(x))
    u, v = torch.triu_indices(len(x), len(x))

    def action_of_entries(entries: Tensor) -> Tensor:
        kernels, tilts = entries[:, :, place]
        return action(net, x, kernels, tilts)

    centre = torch.stack([point.kernels[1:, u, v], point.tilts[1:, u, v]])
    hessian = torch.as_tensor(torch.autograd.functional.hessian(action_of_entries, centre))
    inverse = torch.linalg.inv(hessian.reshape(centre.numel(), -1)).view_as(hessian)
    among_kernels = -inverse[0, :, :, 0]
    same_layer = torch.einsum("lalb->lab", among_kernels)[:, place[:, :, None, None], place]
    return torch.cat([torch.zeros_like(same_layer[:1]), same_layer])[list(chain.observed)]


@in_any_mode
def rate(net: Network, x: Inputs, kernel: Values) -> Rate:
    """The large-deviation rate of Kᴸ = `kernel`: the least cost of any path that ends there.

    net: a chain of dense layers with Gaussian weights.
    x: up to three inputs, [P, n₀].
    kernel: [P, P], or a number for one input.
    """
    impossible, given = Rate(math.inf, None, None), as_float64("kernel", kernel)
    is_square = given.ndim == 2 and given.shape[0] == given.shape[1]
    if is_square and not torch.allclose(given, given.T):
        return impossible
    with exact_arithmetic():
        cost = ending_at(free_cost(net, x, "the rate"), given)
        assert cost.end is not None
        if not can_occur(cost.chain.layers[-1].activation, cost.end):
            refuse_an_edge_with_an_atom("kernel", cost.chain, cost.end)
            return impossible
        paths = minima(cost)
    if not paths:
        return impossible
    return Rate(max(0.0, paths[0].cost), paths[0].kernels, paths[0].tilts)


def refuse_an_edge_with_an_atom(name: str, chain: DenseChain, kernel: Tensor) -> None:
    """On the edge of its range a kernel has a finite rate only if φ is flat somewhere."""
    activation, squares = chain.layers[-1].activation, kernel.diagonal()
    low, high = square_range(activation)
    semidefinite = torch.linalg.eigvalsh(correlations(kernel))[0] > -1e-12
    squares_in_range = ((squares >= low) & (squares <= high)).all()
    wrong_sign = low == 0 and rests_at(activation, 0) and kernel.min() < 0
    on_the_edge = semidefinite and squares_in_range and not wrong_sign
    some_layer_is_flat = any(
        rests_at(layer.activation, edge)
        for layer in chain.layers
        for edge in square_range(layer.activation)
    )
    may_have_an_atom = some_layer_is_flat and (
        len(kernel) > 1 or rests_at(activation, float(kernel))
    )
    if on_the_edge and may_have_an_atom:
        raise AccuracyError(f"{name} is on the edge of what can occur; move it slightly inside")

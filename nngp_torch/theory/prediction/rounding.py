"""What rounding does to a network's kernels, as conditioning needs to know it."""

import math

import numpy as np
import torch
from torch import Tensor

from ...inputs import distinct_rows, reciprocal
from ...networks.activations import Activation
from ...networks.program.operations import Pointwise, Tokens
from ...networks.program.program import Program
from ..gaussian.expectations import jumps
from ..limit.limit_values import LimitValues
from ..limit.matrices import Limit
from ..limit.plan import plan_of
from .conditioning import Spectrum

_UNRELATED = 8  # inputs of each kind, which test whether a direction is exactly null
_UNSEEN = 100  # within this many times the least resolved eigenvalue, a component is rounding
_COLLAPSED = 1e-6  # a kernel that varies by a smaller share hardly tells inputs apart
_LITTLE_NOISE = 1e-5  # as a share of the largest variance
_BENDING = (2.0, 5.0)  # sizes of an argument over which activations are far from linear


def _activations(program: Program) -> set[Activation]:
    """Those that are averaged over."""
    operations = (node.operation for node in program.nodes if node.random)
    return {each.activation for each in operations if isinstance(each, Pointwise)}


def has_closed_form(program: Program) -> bool:
    return all(phi.closed_form for phi in _activations(program))


def kernel_rounding(program: Program) -> float:
    """The typical relative error of a kernel entry, with the `tightest` series."""
    return 1e-15 if has_closed_form(program) else 1e-13


@torch.no_grad()
def is_nearly_noiseless(program: Program, x: Tensor, noise_var: float) -> bool:
    """Whether conditioning could amplify the usual truncation of series, so they must be `tightest`."""
    if has_closed_form(program):
        return False
    variances = Limit(program.with_numbers(), x.detach()).readout_variances()
    return noise_var < _LITTLE_NOISE * float(variances.max())


def takes_tokens(program: Program) -> bool:
    """Whether the inputs' entries are names, which become one-hot features, and not sizes."""
    return isinstance(program.nodes[program.observations[0].kernel].operation, Tokens)


def _has_kinks(program: Program) -> bool:
    return any(jumps(phi.derivative) for phi in _activations(program))


def _sines(covariances: Tensor, variances: Tensor) -> Tensor:
    """√(1 − ρ²) from covariances [P, P + T] and variances [P + T]."""
    inverse = reciprocal(variances.sqrt())
    rho = covariances * inverse[: len(covariances), None] * inverse
    return (1 - rho.square()).clamp(min=0).sqrt()


@torch.no_grad()
def tangent_rounding(program: Program, x: Tensor, test: Tensor) -> Tensor:
    """The typical relative errors [P, P + T] of the NTK between x and both x and `test`."""
    both = torch.cat([x, test]).detach()
    rounding = x.new_full((len(x), len(both)), kernel_rounding(program))
    if not _has_kinks(program):
        return rounding
    # At a kink E[φ′φ′] follows the angle arccos ρ, which loses up to half the digits near ρ = ±1.
    # Inputs come closest to opposite at the first layer, and to parallel there or at the last.
    plan = plan_of(program)
    outputs = plan.first_weights, plan.readout
    limit = LimitValues(program, plan.rules, outputs, torch.cat([both[: len(x)], both]))
    first, last = map(_sines, limit.kernels(len(x)), limit.diagonals()[:, len(x) :])
    sines = torch.minimum(first, last).clamp(min=math.sqrt(kernel_rounding(program)))
    # An input's entry with itself or with a repeat needs no angle.
    index = distinct_rows(both)[1]
    index = torch.arange(len(both), device=x.device) if index is None else index
    return torch.where(index[: len(x), None] == index, rounding, rounding / sines)


@torch.no_grad()
def zeros_are_exact(apparent: int, program: Program, x: Tensor, tangent: bool) -> bool:
    """Whether all the `apparent` zero eigenvalues of the readout's covariance, or the NTK, are exact.

    Those come from inputs with dependent features: repeats, mirror images, or more than a linear
    network has dimensions. Tiny or close inputs can look dependent to the last digit, but unlike the
    others they no longer do once they are spread out.
    """
    x = x.detach()
    repeats = len(x) - len(distinct_rows(x)[0]) if program.inputs_are_separate else 0
    if apparent == repeats:
        return True
    program = program.with_numbers()
    return all(
        _unseen_directions(program, inputs, tangent) == apparent
        for inputs in (x, _spread_out(program, x))
    )


def _spread_out(program: Program, x: Tensor) -> Tensor:
    """Inputs with the exact dependences of x, but of ordinary sizes and distances."""
    activations = _activations(program)
    affines = [affine for _, affine in program.affines()] + [program.readout]
    if takes_tokens(program) or not x.any():
        return x
    if all(phi.degree is not None for phi in activations):
        if not any(affine.bias_var for affine in affines):  # an input's size then only rescales it
            rows = x.flatten(1)
            return (rows * reciprocal(rows.abs().amax(1, keepdim=True))).view_as(x)
        if all(phi.is_identity for phi in activations):
            return x / x.abs().max()
    # What is left is entries that are equal or opposite, and their ranks keep that.
    magnitudes, ranks = x.abs().unique(return_inverse=True)
    evenly = x.sign() * (ranks + 0.5 * bool(magnitudes[0]))
    gain = math.sqrt(affines[0].weight_var) or 1.0
    size = (gain * x.square().mean().sqrt()).clamp(*_BENDING) / gain
    return evenly * (size / evenly.square().mean().sqrt())


def _unseen_directions(program: Program, x: Tensor, tangent: bool) -> int:
    """How many eigenvalues seem to be exactly zero; 0 if in doubt.

    An eigenvalue λ that is merely tiny still shows, at about √λ, in the kernel with unrelated
    inputs, unless the network gives all inputs nearly the same features.
    """
    generator, shape = np.random.default_rng(0), (_UNRELATED, *x.shape[1:])
    sizes = (float(x.square().mean().sqrt()), 1.0, 3.0)  # of x, and where activations bend
    normals = [x.new_tensor(size * generator.standard_normal(shape)) for size in sizes]
    # Only x's own entries mean anything as tokens.
    shuffled = x.flatten()[generator.integers(x.numel(), size=shape)]
    alone = Limit(program, x, tightest=True)
    beside = Limit(program, torch.cat([x, *normals, shuffled]), tightest=True)
    # With kinks the NTK is too rough for this. Its null directions are among the covariance's.
    if tangent and not _has_kinks(program):
        train, columns = alone.tangent(), beside.tangent(len(x))
    else:
        train, columns = alone.kernel(readout=True), beside.kernel(len(x), readout=True)
    spectrum = Spectrum(train, kernel_rounding(program))
    if not train.any():
        return len(x)
    scale = (columns.norm(dim=0) / train.max()).clamp(min=1)
    seen = (spectrum.null_lengths(columns) > _UNSEEN * spectrum.floor * scale).any()
    collapsed = columns.std(1).max() < _COLLAPSED * columns.abs().max()
    # A spectrum that falls smoothly through the floor goes on falling below it.
    no_gap = (~spectrum.null & (spectrum.values < _UNSEEN * spectrum.floor)).any()
    return 0 if seen or collapsed or no_gap else int(spectrum.null.sum())

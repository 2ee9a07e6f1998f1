"""The limit kernel's public functions, and those for the package's other parts."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...inputs import as_inputs, with_columns_of
from ...networks.network import Inputs, Network, prepared
from ...networks.program.program import Program
from ...torch_settings import in_any_mode
from .backward import backward_limit
from .limit_values import LimitValues
from .matrices import Limit
from .plan import NoFormula as NoFormula
from .plan import plan_of


class Problem(NamedTuple):
    """A network's program on one set of inputs, or on two in a row."""

    program: Program
    x: Tensor
    split: int | None  # where the second set begins


def problem_of(
    net: Network,
    x: Inputs,
    x2: Inputs | None = None,
    names: tuple[str, str] = ("x", "x2"),
    readout: bool = True,
) -> Problem:
    """Checks the arguments, which messages call by their `names`. `readout` is whether it is needed."""
    bound, first = prepared(net, x, names[0])
    program = bound.program if readout else bound.program_of_layers
    if x2 is None:
        return Problem(program(first), first, None)
    packed = bound.packed_alike(with_columns_of(x, x2, names))
    second = as_inputs(names[1], packed, net.input_axes).to(first.device)
    if second.shape[1:] != first.shape[1:]:
        raise ValueError(
            f"{names[1]} has inputs of shape {list(second.shape[1:])} but {names[0]} of "
            f"{list(first.shape[1:])}"
        )
    both = torch.cat([first, second])
    return Problem(program(both), both, len(first))


@in_any_mode
def kernels(net: Network, x: Inputs) -> Tensor:
    """K⁰ … Kᴸ [L+1, P, P] of the infinitely wide network, to 1e-9 of √(K_μμ K_νν).

    x: P inputs, in the shape that `net` takes.

    Differentiable in the inputs and in variances that were given to `net` as tensors. Raises
    `AccuracyError` where that accuracy can't be reached, and ValueError, naming the layer, for a
    network whose limit has no formula.
    """
    program, inputs, _ = problem_of(net, x, readout=False)
    return Limit(program, inputs).kernels()


@in_any_mode
def kernel(net: Network, x: Inputs, x2: Inputs | None = None, readout: bool = False) -> Tensor:
    """The last of `kernels`, Kᴸ [P, P2], between P inputs x and P2 inputs x2.

    x2: by default x itself. If it is given, its inputs have dropout masks of their own.
    readout: whether to give the readout's covariance Σ^(L+1) instead.
    """
    program, inputs, split = problem_of(net, x, x2, readout=readout)
    return Limit(program, inputs).kernel(split, readout)


@in_any_mode
def ntk(net: Network, x: Inputs, x2: Inputs | None = None) -> Tensor:
    """The readout's neural tangent kernel [P, P2], with respect to the N(0, 1) parameters.

    x and x2 are as for `kernel`. Layers with `trainable=False` are left out.
    """
    program, inputs, split = problem_of(net, x, x2)
    return Limit(program, inputs).tangent(split)


@in_any_mode
def backward_kernels(net: Network, x: Inputs) -> Tensor:
    """G¹ … Gᴸ [L, P, P] of the infinitely wide network, as accurate as `ntk`, without derivatives.

    G^ℓ_μν = Σ δ^ℓ_μ δ^ℓ_ν over neurons and equal sites, where δ^ℓ_μ = ∂f_μ/∂h^ℓ_μ for the readout f.

    x: P inputs, in the shape that `net` takes.
    """
    program, inputs, _ = problem_of(net, x)
    return backward_limit(program, inputs)


def require_formula(program: Program) -> None:
    """Raises `NoFormula` if the limit can only be sampled, and ValueError if it isn't the NNGP."""
    plan_of(program)


def program_kernels(program: Program, x: Tensor) -> Tensor:
    """`kernels` [L+1, P, P], for a program and its checked inputs."""
    return Limit(program, x).kernels()


def neuron_covariances(program: Program, x: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """The first `most` inputs that aren't silent, and Σ¹ … Σᴸ [L, tested, tested] between them.

    Σ is the mean product over the channels of a layer's `neurons`, at the central site.
    """
    plan, x = plan_of(program), x.detach()
    variances = LimitValues(program, plan.rules, plan.neurons, x).diagonals()
    tested = (variances > 0).all(0).nonzero()[:most, 0]
    if not len(tested):
        raise ValueError("data: every input is zero, so there is nothing to measure")
    return tested, LimitValues(program, plan.rules, plan.neurons, x[tested]).kernels()

"""The parameter of a network's expansion in 1/N, measured on a few trial networks.

A layer's map is expanded about the limit of the kernel below it. It is singular where a variance or
a pair's gap 1 − |ρ| vanishes, so what must be small is the relative variance of those two. That is
5 Σ 1/n in a ReLU network; under sign it is 1 / the number of neurons that tell two inputs apart.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..inputs import correlations
from ..networks.module import FromModule
from ..networks.network import Network
from ..networks.program.operations import Pointwise
from ..networks.program.program import Program
from ..options import MAX_SEED
from ..sampling.api import sample
from ..sampling.infinite_width import has_formula
from ..theory.gaussian.expectations import jumps
from ..theory.limit.api import kernels
from .widths import Widths

_TRIAL_DRAWS = 100
_TRIAL_INPUTS = 8
_TRIAL_NEURONS = 2**16  # in one trial network; beyond this, ε is scaled from a narrower one
_PARALLEL = 1e-11  # a gap this small is rounding
_INTEGRATION_ERROR = 1e-8  # the limit may show such a gap where an odd activation leaves none
_NEVER_DISTINGUISHED = 50.0  # ε of a pair that no trial network tells apart


def _gaps(kernel: Tensor) -> Tensor:
    return 1 - correlations(kernel).abs()


def _are_distinct(kernels: Tensor) -> Tensor:
    """Whether each of K⁰ … Kᴸ tells each pair of inputs apart."""
    gaps = _gaps(kernels)
    return gaps > torch.where(gaps[0] > _PARALLEL, _PARALLEL, _INTEGRATION_ERROR)


def _telling_inputs(limit: Tensor) -> Tensor:
    """The first inputs, and the closest pairs in the first and the last hidden layer."""
    points = limit.shape[-1]
    chosen: list[int] = []
    ends = limit[[0, 1, -1]]
    for gaps in torch.where(_are_distinct(ends), _gaps(ends), 1.0)[1:]:
        chosen += divmod(int(gaps.argmin()), points)
    return torch.tensor(list(dict.fromkeys([*chosen, *range(points)]))[:_TRIAL_INPUTS])


def _log_variance(values: Tensor) -> Tensor:
    """Var log of values [draws, ...] if they are lognormal. Unlike that, it survives zeros."""
    values = values.clamp(min=0) / values.amax(0)
    spread = 4 * (values.mean(0) / values.sqrt().mean(0).square()).log()
    return spread.nan_to_num(nan=_NEVER_DISTINGUISHED)


def _trial(
    net: Network, x: Tensor, width: int, limit: Tensor | None, settles: Sequence[bool]
) -> np.ndarray:
    """ε [L] at one width. Each layer inherits that of the layers below."""
    draws = sample(net, x, width, _TRIAL_DRAWS, seed=MAX_SEED, neurons=0, device="cpu").kernels
    typical = draws.mean(0) if limit is None else limit
    variances = _log_variance(draws.diagonal(dim1=-2, dim2=-1))
    variances *= typical.diagonal(dim1=-2, dim2=-1) > 0
    gaps = _gaps(draws)
    of_gaps = _log_variance(gaps * (gaps > _PARALLEL / 100)) * _are_distinct(typical)
    by_layer = torch.maximum(variances.amax(1), of_gaps.amax((1, 2)))[1:]
    # A kernel that stays random has a spread at any width, which is no term of the expansion.
    of_relu = 5 * torch.arange(1, len(by_layer) + 1) / width
    by_layer = by_layer.where(torch.tensor(settles), of_relu)
    return by_layer.cummax(0).values.numpy()


def _leading_power(program: Program) -> float:
    """The first correction is N^(-power): 1/N, unless the weights slow the central limit theorem."""
    laws = {affine.law for _, affine in program.affines()}
    powers = [1.0] + [law.moments / 2 - 1 for law in laws if law.moments > 2]
    on_a_lattice = any(law.name == "rademacher" for law in laws)
    activations = {
        n.operation.activation for n in program.nodes if isinstance(n.operation, Pointwise)
    }
    if on_a_lattice and any(map(jumps, activations)):
        powers.append(0.5)  # h then has an atom on the jump
    return min(powers)


def _for_the_program(series: list[Widths], program: Program) -> Iterator[Widths]:
    """With what the weights' law and attention's heads add to the expansion."""
    power = _leading_power(program)
    with_heads = (affine.width for _, affine in program.affines() if affine.width.multiple > 1)
    heads_per_width = {each.ratio / each.multiple for each in with_heads}
    for widths in series:
        widths = replace(widths, power=power).with_expansion_at_least(
            widths.values**-power, f"corrections fall as N^(-{power:.2g})"
        )
        for heads in (share * widths.values for share in heads_per_width):
            widths = widths.with_expansion_at_least(1 / heads, "attention has too few heads")
            nearly_whole = np.abs(heads - heads.round()) < 0.01 * heads
            widths = widths.needing(nearly_whole, "use widths that hold whole heads", cure=None)
        yield widths


def widths_by_layer(
    net: Network,
    x: Tensor,
    widths: Sequence[int],
    draws: int,
    limit: Tensor | None = None,
    settles: Sequence[bool] | None = None,
) -> list[Widths]:
    """For claims about each of layers 1 … L. `limit` is K⁰ … Kᴸ, if that is at hand.

    `settles` says by layer whether the kernel stops being random as N → ∞; by default all do.

    The trial networks are those of the theory, so that a fault of the real ones, such as a
    bottleneck, shows as a failure and not as a reason to wait for larger widths.
    """
    ideal = net.idealised()
    program = None if isinstance(net, FromModule) else net.program(x)
    if limit is None and has_formula(ideal, x):
        limit = kernels(ideal, x)
    if limit is not None and program and program.inputs_are_separate:
        chosen = _telling_inputs(limit)
        x, limit = x[chosen], limit[:, chosen[:, None], chosen]
    widest_trial = max(widths[0], _TRIAL_NEURONS // net.depth)
    if isinstance(net, FromModule):  # it may take no other widths
        widest_trial = max(n for n in widths if n <= widest_trial)
    trial_widths = np.minimum(widths, widest_trial)
    settles = settles or [True] * net.depth
    trials = {n: _trial(ideal, x, n, limit, settles) for n in set(trial_widths.tolist())}
    expansion = np.stack([trials[n] for n in trial_widths], 1) * trial_widths / widths
    # The trials are noisy, and a narrower network is never the closer to its limit.
    expansion = np.maximum.accumulate(expansion[:, ::-1], 1)[:, ::-1]
    series = [Widths.of(widths, draws, each) for each in expansion]
    return list(_for_the_program(series, program)) if program else series

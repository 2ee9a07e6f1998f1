"""Deciding whether networks were drawn precisely enough.

One that wasn't is drawn again from the same normals at the next precision. All of them compute the
same function of those normals, so the retry selects nothing and the law is untouched.
"""

import math

import torch
from torch import Tensor

from ..arguments import AccuracyError
from ..inputs import LARGEST_KERNEL, SMALLEST_KERNEL, out_of_range
from ..networks.activations import Activation
from ..networks.program import operations as ops
from .batch import Precision
from .plan import Plan
from .scales import mean_square, needs_true_values

PRECISIONS = (
    Precision(torch.float32, by_qr=False),
    Precision(torch.float64, by_qr=False),
    Precision(torch.float64, by_qr=True),
)
_RANGE = 1e24  # of mean squares about their unit, well inside float32's 1e38
_TINY = 1e-100  # only where all networks' kernels are below this does a zero mean underflow


def float32_scales(activation: Activation) -> tuple[float, float]:
    """The deviations of h between which float32 holds φ(h), its square and their fluctuations."""
    return activation.cached(_float32_scales)


def _float32_scales(activation: Activation) -> tuple[float, float]:
    scales = 2.0 ** torch.arange(-40, 41, dtype=torch.float64)
    h = scales[:, None] * torch.special.ndtri(torch.arange(0.3, 256, dtype=torch.float64) / 256)
    exact = activation(h)
    error = (activation(h.float()) - exact).square().mean(1).sqrt()
    square = exact.square().mean(1)
    good = (error < 3e-6 * exact.std(1)) & (exact.square().std(1) > 0.02 * square)
    good &= (square > 1e-20) & (square < 1e20)
    run = (~good).cumsum(0)[good]
    longest = scales[good][run == run.mode().values].tolist() if len(run) else [math.inf, 0.0]
    return longest[0], longest[-1]


def fits_float32(plan: Plan, lowest: list[float], highest: list[float]) -> bool:
    """From the extremes of the nonzero diagonals of K⁰ … Kᴸ, which bound the values between them."""
    low: list[float] = []
    high: list[float] = []
    for place, node in enumerate(plan.program.nodes[:-1]):
        operation, sources = node.operation, node.operation.sources
        if node.random:
            low.append(mean_square(operation, [low[each] for each in sources]))
            high.append(mean_square(operation, [high[each] for each in sources]))
        else:
            low.append(plan.least_fixed_squares[place])
            high.append(plan.squares[place])
        for layer in plan.kernel_layers.get(place, ()):
            low[place], high[place] = min(lowest[layer], highest[layer]), highest[layer]
        is_made_in_float32 = node.random or place in plan.kernel_layers
        unit = plan.scales[place] ** 2 if is_made_in_float32 else high[place]
        if not _within(low[place], high[place], unit / _RANGE, unit * _RANGE):
            return False
        if node.random and needs_true_values(operation):
            least, most = 1 / _RANGE, _RANGE
            if isinstance(operation, ops.Pointwise):
                least, most = (scale**2 for scale in float32_scales(operation.activation))
            if not all(_within(low[each], high[each], least, most) for each in sources):
                return False
    return True


def _within(low: float, high: float, least: float, most: float) -> bool:
    return (low == 0 or low >= least) and high <= most


def precision_losses(
    squares: Tensor, pivots: Tensor, precision: Precision, widest: int
) -> tuple[Tensor | None, list[float], list[float]]:
    """Which networks lost precision, if any; and the extremes of the others' nonzero diagonals.

    `squares` are those diagonals, [layers, P, draws]. Unless a network lost precision, this is a
    block's one read from the device.
    """
    # Rounding must stay a hundred times below the sampling noise, gap / √n, of any direction.
    sound = pivots > 100 * torch.finfo(precision.dtype).eps * math.sqrt(widest)
    sound &= squares.sum((0, 1)).isfinite()
    # The others become zeros, and zeros become huge for the minimum. `where` would be slower.
    squares = (squares * sound).nan_to_num_(0.0).flatten(1)
    highest = squares.amax(1)
    is_zero = squares.sign().neg_().add_(1)
    lowest = squares.add_(is_zero, alpha=torch.finfo(squares.dtype).max).amin(1)
    all_sound, low, high = torch.stack([sound.all().expand_as(lowest), lowest, highest]).tolist()
    return None if all_sound[0] else (~sound).nonzero()[:, 0], low, high


def require_range(squares: Tensor, depth: int) -> None:
    """Refuse kernels that float64 can't hold, from their diagonals [layers, P, draws]."""
    too_large = ~(squares.amax((1, 2)) < LARGEST_KERNEL)
    # One network's tiny value is negligible beside others of ordinary size: GELU far below zero.
    tiny = ((squares > 0) & (squares < SMALLEST_KERNEL)).any(2)
    largest = squares.amax(2)
    vanished = (largest[1:] == 0) & (largest[:-1] > 0) & (largest[:-1] < _TINY)
    too_small = (tiny & (largest < _TINY)).any(1)
    too_small[1 : depth + 1] |= vanished[:depth].any(1)
    outside = too_large | too_small
    if outside.any():
        layer = int(outside.nonzero()[0])
        if layer > depth:
            raise AccuracyError(
                "the gradients are NaN or leave float64's range; move weight_var toward its critical "
                "value, or reduce depth"
            )
        if squares[layer].isnan().any() and not squares[layer].isinf().any():
            raise ValueError(f"activation of layer {layer} gave NaN for a sampled pre-activation")
        raise out_of_range(layer, bool(too_large[layer]))

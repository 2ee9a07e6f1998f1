"""The sampler's public functions."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..arguments import as_list, flag, positive_number, whole_number
from ..memory import require_memory
from ..networks.network import Inputs, Network, prepared
from ..options import MAX_DRAWS, MAX_WIDTH
from ..primitives.arrays import empty_result
from ..torch_settings import in_any_mode
from .chunk import Chunk
from .ensemble import Ensemble
from .estimating import Request
from .observing import Observer
from .packing import Parts
from .results import Estimate, Samples

Device = str | torch.device
DType = str | torch.dtype


def home_of(x: Inputs) -> torch.device:
    return x.device if isinstance(x, Tensor) else torch.device("cpu")


@in_any_mode
def sample(
    net: Network,
    x: Inputs,
    width: int = 256,
    draws: int = 1000,
    seed: int = 0,
    neurons: int = 2,
    method: str = "auto",
    device: Device = "auto",
    dtype: DType = "auto",
    backward: bool = False,
) -> Samples:
    """The kernels of `draws` random networks, and the first `neurons` of each of their layers.

    x: P inputs, in the shape that `net` takes.
    width: N; a layer has round(N · its ratio) neurons.
    seed: the same seed, arguments and device give the same networks.
    method: "weights" draws the weights, "conditional" only their products, "auto" the cheaper.
    device: "cpu", "cuda" or "cuda:1"; "auto" takes CUDA if there is one. Results are on that of x.
    dtype: "float64" draws the normals in float64 too; otherwise it is used where it is needed.
    backward: also run each network backwards from a scalar readout f, for its `ntk` in the N(0, 1)
        parameters, and its `backward_kernels` G^ℓ = δ^ℓ δ^ℓᵀ, where δ^ℓ = ∂f/∂h^ℓ.
    """
    home, backward = home_of(x), flag("backward", backward)
    ensemble = Ensemble(net, x, width, seed, method, device, dtype, backward=backward)
    draws, points = whole_number("draws", draws, high=MAX_DRAWS), ensemble.points
    neurons = whole_number("neurons", neurons, low=0, high=max(2, *ensemble.widths))
    counts = [min(neurons, n) for n in ensemble.widths]
    size = draws * points * (ensemble.matrices * points + sum(counts))
    require_memory(8 * size, home, "draws, or use estimate, whose memory doesn't grow")

    def empty(*shape: int) -> Tensor:
        return empty_result((draws, *shape, points), home)

    matrices = empty(ensemble.matrices, points)
    fields = {layer: empty(n) for layer, n in enumerate(counts, start=1)}

    def store(chunk: Chunk) -> None:
        rows = slice(chunk.start, chunk.start + len(chunk))
        matrices[rows] = chunk.matrices
        if neurons:
            for layer, target in fields.items():
                target[rows] = chunk.neurons(layer, neurons)

    ensemble.keep(neurons)
    ensemble.run(store, lambda _: None, range(draws))
    if not backward:
        return Samples(matrices, fields)
    parts = Parts.of(matrices)
    return Samples(parts.kernels, fields, parts.ntk, parts.backward_kernels)


@in_any_mode
def estimate(
    net: Network,
    x: Inputs,
    width: float = 256,
    draws: int | None = None,
    seed: int = 0,
    observe: Observer | None = None,
    control_variate: bool = False,
    method: str = "auto",
    device: Device = "auto",
    dtype: DType = "auto",
    target_error: float | None = None,
    layers: int | Sequence[int] | None = None,
    backward: bool = False,
) -> Estimate:
    """The mean kernel [L+1, P, P] of every layer with its standard error, in memory that doesn't grow.

    width: N, or `math.inf` for the limit of any network. That is exact where `kernels` is, and is
        otherwise extrapolated from very wide samples, by default to a `target_error` of 0.003,
        or for a module to the error that some seconds reach.
    draws: 10,000 by default. With `target_error`, the most that it may use.
    target_error: draw until every error is below this share of √(K_μμ K_νν).
    observe: maps a `Chunk` to named tensors [len(chunk), ...], on several threads at once.
    control_variate: for a chain of dense layers, an estimator whose noise is O(1/N).
    layers: the numbers of those to report, in place of 0 … L; with many inputs, fewer is faster.
    backward: also give the `ntk` and the `backward_kernels`, each with its variance and error.
    The other arguments are those of `sample`.
    """
    draws = None if draws is None else whole_number("draws", draws, low=2, high=MAX_DRAWS)
    target = None if target_error is None else positive_number("target_error", target_error)
    if observe is not None and not callable(observe):
        raise ValueError(f"observe must be a function of a chunk; got {observe!r}")
    home, control_variate = home_of(x), flag("control_variate", control_variate)
    net, x = prepared(net, x)
    options: dict[str, Any] = {"seed": seed, "method": method, "device": device, "dtype": dtype}
    options["backward"] = flag("backward", backward)
    is_infinite = isinstance(width, float) and width == math.inf
    if not is_infinite:
        width = whole_number("width", width, high=MAX_WIDTH)
        net.widths(width)  # before the depth, since a module's build may take few other widths
    request = Request(net, x, options, draws, target, _chosen_layers(layers, net.depth), observe)
    if is_infinite:
        means = request.in_the_limit()
    elif control_variate:
        means = request.with_the_control_variate(int(width))
    else:
        means = request.at_width(int(width))
    return means.as_estimate(home)


def _chosen_layers(layers: int | Sequence[int] | None, depth: int) -> list[int] | slice:
    """Negative numbers count from the end."""
    if layers is None:
        return slice(None)
    numbers = [whole_number("layers", n, low=-depth - 1, high=depth) for n in as_list(layers)]
    if not numbers:
        raise ValueError("layers must name at least one")
    return [number % (depth + 1) for number in numbers]

"""The sampler's public functions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor

from ..arguments import as_list, flag, positive_number, whole_number
from ..display import HIDDEN_KERNELS, KERNEL, KERNELS, Displayed
from ..inputs import entry_sizes
from ..memory import require_memory
from ..networks.module import FromModule
from ..networks.network import Inputs, Network, dense_chain, prepared
from ..networks.program.chain import Reported
from ..options import MAX_DRAWS, MAX_WIDTH
from ..primitives.arrays import empty_result
from ..theory.limit.api import NoFormula, backward_kernels, kernels, ntk
from ..torch_settings import in_any_mode
from .accumulators import Moments, Tally
from .chunk import Chunk
from .control_variate import THEORY_ERROR, ControlVariate
from .ensemble import Ensemble
from .infinite_width import has_formula, sampled_limit
from .observing import Observer
from .packing import Parts
from .running import RunningMean, draws_for

Device = str | torch.device
DType = str | torch.dtype

_PILOT_DRAWS = 200


@dataclass(frozen=True)
class Samples(Displayed):
    kernels: Tensor  # [draws, L+1, P, P]
    neurons: dict[int, Tensor]  # pre-activations [draws, neurons, P] of layers 1 … L
    ntk: Tensor | None = None  # [draws, P, P], after a backward pass
    backward_kernels: Tensor | None = None  # [draws, L, P, P]

    axes: ClassVar = {
        "kernels": ("draw", *KERNELS),
        "neurons": ("draw", "neuron", "input"),
        "ntk": ("draw", *KERNEL),
        "backward_kernels": ("draw", *HIDDEN_KERNELS),
    }


@dataclass(frozen=True)
class Statistic(Displayed):
    mean: Tensor
    variance: Tensor  # between networks; zero at infinite width
    stderr: Tensor  # of the mean


@dataclass(frozen=True)
class Estimate(Displayed):
    mean: Tensor  # [L+1, P, P]
    stderr: Tensor
    draws: int
    observed: dict[str, Moments]  # each with .mean, .variance and .stderr
    ntk: Statistic | None = None  # [P, P], after a backward pass
    backward_kernels: Statistic | None = None  # [L, P, P]

    axes: ClassVar = {
        "mean": KERNELS,
        "stderr": KERNELS,
        "ntk": KERNEL,
        "backward_kernels": HIDDEN_KERNELS,
    }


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
        for layer, target in fields.items() if neurons else ():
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
    The other arguments are those of `sample`.
    """
    draws = None if draws is None else whole_number("draws", draws, low=2, high=MAX_DRAWS)
    target = None if target_error is None else positive_number("target_error", target_error)
    if observe is not None and not callable(observe):
        raise ValueError(f"observe must be a function of a chunk; got {observe!r}")
    home, control_variate = home_of(x), flag("control_variate", control_variate)
    backward, (net, x) = flag("backward", backward), prepared(net, x)
    options: dict[str, Any] = {"seed": seed, "method": method, "device": device, "dtype": dtype}
    options["backward"] = backward
    ensemble_at: Callable[..., Ensemble] = partial(Ensemble, net, x, **options)
    if isinstance(net, FromModule) and width != math.inf:
        net.widths(width)  # type: ignore[arg-type]  # its build may take few other widths
    chosen, observed = _chosen_layers(layers, net.depth), Tally()
    if isinstance(width, float) and width == math.inf:
        if observe:
            raise ValueError("observe needs a finite width")
        if (mean := _exact_limit(net, x, backward)) is not None:
            stderr, drawn = torch.zeros_like(mean), 0
        else:
            mean, stderr, drawn = sampled_limit(net, x, options, draws, target, chosen)
        std: Tensor | None = torch.zeros_like(mean) if backward else None
    else:
        width = whole_number("width", width, high=MAX_WIDTH)
        measures_only_the_chosen = not (observe or backward or isinstance(net, FromModule))
        if control_variate:
            running = _steadied_mean(net, x, width, ensemble_at, observe, backward)
        elif isinstance(chosen, list) and any(chosen) and measures_only_the_chosen:
            program, measured = net.program(x), sorted({0, *chosen})
            observations = tuple(program.observations[n] for n in measured)
            running = RunningMean(
                ensemble_at(width, program=replace(program, observations=observations))
            )
            chosen = [measured.index(layer) for layer in chosen]
        else:
            running = RunningMean(ensemble_at(width), observe)
        result = _drawn(running, draws, target, slice(None) if backward else chosen)
        mean, stderr, drawn, observed = result.mean, result.stderr, result.count, running.observed
        std = result.std if backward else None
        if control_variate:
            stderr = torch.hypot(stderr, THEORY_ERROR * entry_sizes(mean))
    mean, stderr, observed = mean.to(home), stderr.to(home), observed.to(home)
    if std is None:
        return Estimate(mean[chosen], stderr[chosen], drawn, observed)
    means, variances, errors = map(Parts.of, (mean, std.to(home).square(), stderr))
    return Estimate(
        means.kernels[chosen],
        errors.kernels[chosen],
        drawn,
        observed,
        Statistic(means.ntk, variances.ntk, errors.ntk),
        Statistic(means.backward_kernels, variances.backward_kernels, errors.backward_kernels),
    )


def _exact_limit(net: Network, x: Tensor, backward: bool) -> Tensor | None:
    """The matrices in the order of `Parts`; None if they have no formula."""
    if not has_formula(net, x):
        return None
    with torch.no_grad():
        if not backward:
            return kernels(net, x)
        try:
            return torch.cat([kernels(net, x), backward_kernels(net, x), ntk(net, x)[None]])
        except NoFormula:
            return None


def _steadied_mean(
    net: Network,
    x: Tensor,
    width: int,
    ensemble_at: Callable[..., Ensemble],
    observe: Observer | None,
    backward: bool,
) -> RunningMean:
    """That of the control variate."""
    if backward:
        raise ValueError("control_variate serves the forward kernels only; drop it or backward")
    chain, x = dense_chain(net, x, "control_variate", width)
    if observe and chain.reported != tuple(map(Reported, range(chain.depth + 1))):
        raise ValueError("observe with control_variate needs an activation after every Dense")
    ensemble = ensemble_at(width, program=chain.program)
    steadied = ControlVariate(chain, x, width, ensemble.device)
    reported = chain.with_numbers().reported_means
    return RunningMean(ensemble, observe, lambda kernels: reported(steadied(kernels)))


def _chosen_layers(layers: int | Sequence[int] | None, depth: int) -> list[int] | slice:
    """Negative numbers count from the end."""
    if layers is None:
        return slice(None)
    numbers = [whole_number("layers", n, low=-depth - 1, high=depth) for n in as_list(layers)]
    if not numbers:
        raise ValueError("layers must name at least one")
    return [number % (depth + 1) for number in numbers]


def _drawn(
    running: RunningMean, draws: int | None, target_error: float | None, layers: list[int] | slice
) -> Moments:
    most = draws or (10_000 if target_error is None else 10**9)
    wanted = most if target_error is None else min(most, _PILOT_DRAWS)
    while True:
        running.draw_until(wanted)
        result = running.kernels
        if target_error is None:
            return result
        error = float((result.stderr / entry_sizes(result.mean))[layers].max())
        if error <= target_error:
            return result
        wanted = draws_for(target_error, error, result.count, most)

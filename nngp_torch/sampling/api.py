"""The sampler's public functions."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..arguments import flag, positive_number, whole_number
from ..inputs import entry_sizes
from ..memory import require_memory
from ..networks.network import Network
from ..options import MAX_DRAWS
from ..primitives import empty_result
from ..torch_settings import in_any_mode
from .accumulators import Moments, Tally
from .chunk import Chunk
from .control_variate import THEORY_ERROR, ControlVariate
from .ensemble import Ensemble
from .observing import Observer, observed

_PILOT_DRAWS = 200


@dataclass(frozen=True)
class Samples:
    kernels: Tensor  # [draws, L+1, P, P]
    neurons: dict[int, Tensor]  # pre-activations [draws, neurons, P] of layers 1 … L


@dataclass(frozen=True)
class Estimate:
    mean: Tensor  # [L+1, P, P]
    stderr: Tensor
    draws: int
    observed: dict[str, Moments]  # each with .mean, .variance and .stderr


def home_of(x: Any) -> torch.device:
    return x.device if isinstance(x, Tensor) else torch.device("cpu")


@in_any_mode
def sample(
    net: Network,
    x: Any,
    width: int = 256,
    draws: int = 1000,
    seed: int = 0,
    neurons: int = 2,
    method: str = "auto",
    device: Any = "auto",
    dtype: Any = "auto",
) -> Samples:
    """The kernels of `draws` random networks, and the first `neurons` of each of their layers."""
    ensemble, home = Ensemble(net, x, width, seed, method, device, dtype), home_of(x)
    draws, points = whole_number("draws", draws, high=MAX_DRAWS), ensemble.points
    neurons = whole_number("neurons", neurons, low=0, high=max(2, *ensemble.widths))
    counts = [min(neurons, n) for n in ensemble.widths]
    size = draws * points * ((ensemble.net.depth + 1) * points + sum(counts))
    require_memory(8 * size, home, "draws, or use estimate, whose memory doesn't grow")

    def empty(*shape: int) -> Tensor:
        return empty_result((draws, *shape, points), home)

    result = Samples(
        empty(ensemble.net.depth + 1, points),
        {layer: empty(n) for layer, n in enumerate(counts, start=1)},
    )

    def store(chunk: Chunk) -> None:
        rows = slice(chunk.start, chunk.start + len(chunk))
        result.kernels[rows] = chunk.kernels
        for layer, target in result.neurons.items() if neurons else ():
            target[rows] = chunk.neurons(layer, neurons)

    ensemble.keep(neurons)
    ensemble.run(store, lambda _: None, draws)
    return result


@in_any_mode
def estimate(
    net: Network,
    x: Any,
    width: int = 256,
    draws: int | None = None,
    seed: int = 0,
    observe: Observer | None = None,
    control_variate: bool = False,
    method: str = "auto",
    device: Any = "auto",
    dtype: Any = "auto",
    target_error: float | None = None,
) -> Estimate:
    """The mean kernel of every layer with its standard error, in memory that doesn't grow.

    It draws 10,000 networks by default. With `target_error` it draws until every standard error is
    below that share of √(K_μμ K_νν), and `draws` is the most that it may use.
    `observe(chunk)` returns named tensors [len(chunk), ...]; it runs on several threads at once.
    """
    ensemble = Ensemble(net, x, width, seed, method, device, dtype)
    default = 10_000 if target_error is None else 10**9
    most = whole_number("draws", default if draws is None else draws, low=2, high=MAX_DRAWS)
    if observe is not None and not callable(observe):
        raise ValueError(f"observe must be a function of a chunk; got {observe!r}")
    steadier = None
    if flag("control_variate", control_variate):
        steadier = ControlVariate(net, x, width, ensemble.device)
    kernels, observables = Tally(), Tally()

    def measure(chunk: Chunk) -> tuple[Tally, Tally]:
        own = Tally(kernels=Moments.of(steadier(chunk.kernels) if steadier else chunk.packed))
        return own, observed(observe, chunk) if observe else Tally()

    def receive(parts: tuple[Tally, Tally]) -> None:
        nonlocal kernels, observables
        kernels, observables = kernels.merged(parts[0]), observables.merged(parts[1])

    target = None if target_error is None else positive_number("target_error", target_error)

    def total() -> Moments:
        return kernels["kernels"] if steadier else ensemble.packing.moments(kernels["kernels"])

    def needed() -> int:
        if target is None:
            return most
        return _draws_needed(total(), target, most) if kernels else _PILOT_DRAWS

    ensemble.run_until(measure, receive, most, needed)
    result, home = total(), home_of(x)
    stderr = result.stderr
    if steadier:
        stderr = torch.hypot(stderr, THEORY_ERROR * entry_sizes(result.mean))
    return Estimate(result.mean.to(home), stderr.to(home), result.count, observables.to(home))


def _draws_needed(total: Moments, target_error: float, most: int) -> int:
    excess = float((total.stderr / entry_sizes(total.mean)).max()) / target_error
    needed = total.count * excess**2
    if excess > 1 and (needed > 2 * most or total.count >= most):
        raise ValueError(
            f"target_error {target_error:g} needs about {needed:.1e} draws, above the limit of "
            f"{most:,}; loosen it, raise draws, or use control_variate=True"
        )
    # Overshooting makes a stop at a luckily small error unlikely, and with it any bias.
    return 0 if excess <= 1 else min(most, math.ceil(1.15 * needed))

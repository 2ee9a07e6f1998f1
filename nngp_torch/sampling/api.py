"""The sampler's public functions."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..arguments import whole_number
from ..networks.mlp import MLP
from ..options import MAX_DRAWS
from ..workers import require_memory
from .accumulators import Moments, Tally
from .chunk import Chunk
from .ensemble import Ensemble
from .observing import Observer, observed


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


def sample(
    net: MLP,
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
    size = draws * points * ((net.depth + 1) * points + sum(counts))
    require_memory(8 * size, home, "draws, or use estimate, whose memory doesn't grow")

    def empty(*shape: int) -> Tensor:
        return torch.empty(draws, *shape, points, dtype=torch.float64, device=home)

    result = Samples(
        empty(net.depth + 1, points), {layer: empty(n) for layer, n in enumerate(counts, start=1)}
    )

    def store(chunk: Chunk) -> None:
        rows = slice(chunk.start, chunk.start + len(chunk))
        result.kernels[rows] = chunk.kernels
        for layer, target in result.neurons.items() if neurons else ():
            target[rows] = chunk.neurons(layer, neurons)

    ensemble.run(store, lambda _: None, draws)
    return result


def estimate(
    net: MLP,
    x: Any,
    width: int = 256,
    draws: int = 10_000,
    seed: int = 0,
    observe: Observer | None = None,
    method: str = "auto",
    device: Any = "auto",
    dtype: Any = "auto",
) -> Estimate:
    """The mean kernel of every layer with its standard error, in memory that doesn't grow.

    `observe(chunk)` returns named tensors [len(chunk), ...]; it runs on several threads at once.
    """
    ensemble = Ensemble(net, x, width, seed, method, device, dtype)
    draws = whole_number("draws", draws, low=2, high=MAX_DRAWS)
    if observe is not None and not callable(observe):
        raise ValueError(f"observe must be a function of a chunk; got {observe!r}")
    kernels, observables = Tally(), Tally()

    def measure(chunk: Chunk) -> tuple[Tally, Tally]:
        own = Tally(kernels=Moments.of(chunk.kernels))
        return own, observed(observe, chunk) if observe else Tally()

    def receive(parts: tuple[Tally, Tally]) -> None:
        nonlocal kernels, observables
        kernels, observables = kernels.merged(parts[0]), observables.merged(parts[1])

    ensemble.run(measure, receive, draws)
    total = kernels.to(home_of(x))["kernels"]
    return Estimate(total.mean, total.stderr, total.count, observables.to(home_of(x)))

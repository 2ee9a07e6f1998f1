"""Running a set of chains side by side until they have mixed, or until that is out of reach."""

import math
from concurrent.futures import CancelledError
from dataclasses import dataclass
from threading import Event

import numpy as np
import torch
from torch import Tensor

from ...arguments import AccuracyError
from ...inputs import LARGEST_KERNEL, SMALLEST_KERNEL, out_of_range
from ...primitives.streams import NetworkSequence, Stream
from .. import stream_keys
from .averages import LEAST_BATCHES, Averages, Batch, coarsened, traces_of
from .hamiltonian import State, Target, advance, warm_up
from .hidden_layers import HiddenLayers
from .mixing import Mixing
from .problem import ChainProblem
from .readout import Readout

_FIRST_BATCH = 16  # states
_SAFE_PIVOT = 1e-11  # below this share of its diagonal entry, rounding shows in the evidence
_FLOAT32_CONDITION = 1e5  # of the training covariance, up to which forces may be in float32
_FLOAT32_RANGE = 1e8  # and of every layer's activations, either way from 1


@dataclass(frozen=True)
class ChainResult:
    """Without `has_mixed`, its numbers aren't the posterior's."""

    averages: Averages
    mixing: Mixing
    has_mixed: bool
    steps_needed: float  # in each chain, roughly, for them to mix
    functions: Tensor | None  # [draws, T, outputs], if the covariance was asked for


def _checked_size(a: Tensor, layer: int) -> float:
    """The root mean square of a layer's activations, if float64 can hold their kernel."""
    square = float(a.square().mean())
    too_large = not square < LARGEST_KERNEL
    if too_large or (square < SMALLEST_KERNEL and a.any()):
        raise out_of_range(layer, too_large)
    return math.sqrt(square)


def _require_an_evidence(features: Tensor, y: Tensor, noise: float) -> None:
    can_fit = noise > 0 or features.shape[2] >= len(y)
    if not can_fit or not (Readout(features, y, noise).least_pivot > _SAFE_PIVOT).all():
        raise AccuracyError(
            "noise_var is too small: at this width the training kernel is singular, or nearly; "
            "raise it"
        )


def _start(
    problem: ChainProblem, layers: HiddenLayers, y: Tensor, stream: Stream, stop: Event
) -> tuple[State, Target]:
    """Draws from the prior, and the functions that move them."""
    noise = problem.noise_var
    position = stream.normals((layers.size,), torch.float64)
    activations = enumerate(layers.activations(position, stream), start=1)
    sizes = [_checked_size(a, layer) for layer, a in activations]
    features = layers.features(position)
    sizes.append(_checked_size(features, len(sizes) + 1))
    _require_an_evidence(features, y, noise)
    in_range = all(1 / _FLOAT32_RANGE < size < _FLOAT32_RANGE for size in sizes)
    largest_eigenvalue = float(features.square().sum((1, 2)).max() + y.square().sum())  # a bound
    single = in_range and largest_eigenvalue < _FLOAT32_CONDITION * noise
    force_targets = y.float() if single else y

    def energy(position: Tensor) -> Tensor:
        if stop.is_set():
            raise CancelledError
        return Readout(layers.features(position), y, noise).energy()

    def slope(position: Tensor) -> Tensor:
        with torch.enable_grad():
            leaf = position.to(force_targets.dtype).detach().requires_grad_()
            features = layers.features(leaf)
            by_features = Readout(features.detach(), force_targets, noise).slope()
            # Passing it as `grad_outputs` would import SymPy, and check shapes slowly at each step.
            linearised = features.flatten() @ by_features.flatten()
        return torch.autograd.grad(linearised, leaf)[0].double()

    target = Target(energy, slope if layers.has_slope[-1] else None)
    return State.at(position, target), target


def run_chains(
    problem: ChainProblem,
    seed: int,
    device: torch.device,
    number: int = 0,
    stop: Event | None = None,
) -> ChainResult:
    """Sets with different `number`s are independent. Setting `stop` ends the run from another thread."""
    problem.require_memory(device)
    layers, y = HiddenLayers(problem, device), problem.y.detach().to(device)
    chains = problem.chains_on(device)
    key = problem.width, stream_keys.CHAINS, number
    sequence = NetworkSequence(seed, key, device, layers.size)
    stream = sequence.stream(np.arange(chains))
    state, target = _start(problem, layers, y, stream, stop or Event())
    # The shortest run must fit in the allowance.
    most_steps = max(1, problem.max_steps // (2 * LEAST_BATCHES * _FIRST_BATCH))
    state, tuning = warm_up(state, target, stream, most_steps)

    batches: list[Batch] = []
    states, wanted = 0, LEAST_BATCHES * _FIRST_BATCH
    while True:
        while states < wanted:
            batch = Batch(problem, chains, y)
            for _ in range(len(batches[0].traces) if batches else _FIRST_BATCH):
                state, _ = advance(state, target, tuning, stream)
                activations = list(layers.activations(state.position, stream))
                batch.add(activations, layers.readout_features(activations[-1]), stream)
            states += len(batch.traces)
            batches = coarsened([*batches, batch])
        mixing = Mixing.of(traces_of(batches))
        shortfall = mixing.shortfall(problem.effective_draws)
        # Short chains flatter their effective size, so a forecast beyond the allowance is final.
        steps_needed = states * shortfall * tuning.cost
        if shortfall <= 1 or steps_needed > problem.max_steps:
            break
        wanted = math.ceil(states * min(2.0, 1.1 * shortfall))

    inputs = layers.inputs[: problem.kernel_inputs]
    averages = Averages(batches, inputs @ inputs.T / inputs.shape[1], mixing.effective_draws)
    drawn = [each for batch in batches for each in batch.functions]
    functions = torch.cat(drawn) if drawn else None
    return ChainResult(averages, mixing, shortfall <= 1, steps_needed, functions)

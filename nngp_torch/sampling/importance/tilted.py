"""Importance sampling of one input's kernel, from a mixture of tilted networks.

Each component tilts the standardised pre-activation z = h / √Σ of each layer, so its tilt follows
every draw's own Σ. The laws of z are histograms on one grid, which makes the weights exact.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ...networks.activations import Activation
from ...networks.program.chain import DenseChain
from ...primitives.streams import NetworkSequence
from ...theory.field.paths import KernelPath
from .. import stream_keys
from ..blocks import Blocks
from .alias import DiscreteLaws

_BIN_RATIO = 1.004  # of neighbouring edges; the weights' noise from binning is then 4e-6 a neuron
_IRRELEVANT = 15.0  # nats by which a path may be less likely than the best, and still be drawn
_BYTES_FOR_A_NEURON = 64  # about eight arrays are alive at a time


@dataclass(frozen=True)
class Proposal:
    """For the mean of exp(log_value(Kᵐ)). `paths` are where it comes from, the cheapest first."""

    chain: DenseChain
    paths: list[KernelPath]
    log_value: Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class WeightedDraws:
    """Each draw's share of the mean, in units of exp(−N · the least cost)."""

    shares: Tensor

    def __len__(self) -> int:
        return len(self.shares)


def _log_densities(activation: Activation, scale: Tensor, tilt: Tensor, z: Tensor) -> Tensor:
    """[components, points], each up to a constant."""
    return tilt[:, None] * activation(scale[:, None] * z).square() / 2 - z.square() / 2


def _edges(activation: Activation, scale: Tensor, tilt: Tensor) -> Tensor:
    """Geometric on both sides of zero, as far as any component reaches."""
    radii = 2.0 ** torch.arange(0, 20, 0.25, dtype=torch.float64)
    z = torch.cat([-radii, radii, radii.new_zeros(1)])
    log = _log_densities(activation, scale, tilt, z)
    reach = max(12.0, 1.2 * float(z.abs()[(log > log.amax(1, keepdim=True) - 60).any(0)].max()))
    finest = 1e-4 / max(1.0, float((tilt.abs().sqrt() * scale).max()))
    positive = torch.arange(
        math.log(finest), math.log(reach), math.log(_BIN_RATIO), dtype=z.dtype
    ).exp()
    return torch.cat([-positive.flip(0), z.new_zeros(1), positive])


class _Histograms:
    """The histograms [components, bins] of one layer."""

    def __init__(
        self, activation: Activation, scale: Tensor, tilt: Tensor, device: torch.device
    ) -> None:
        edges = _edges(activation, scale, tilt)
        middles, sizes = (edges[1:] + edges[:-1]) / 2, edges.diff()
        log = _log_densities(activation, scale, tilt, middles)
        # The floor keeps every bin possible, and so the estimate unbiased.
        mass = (log + sizes.log()).softmax(1).clamp(min=1e-14)
        mass /= mass.sum(1, keepdim=True)
        self.low, self.sizes = edges[:-1].to(device), sizes.to(device)
        self.laws, self.log_density = DiscreteLaws(mass, device), (mass / sizes).log().to(device)


class TiltedEnsemble(Blocks):
    """Networks of one width, drawn from a proposal. Its chunks are `WeightedDraws`."""

    def __init__(
        self, proposal: Proposal, width: int, seed: int, device: str | torch.device
    ) -> None:
        chain, self._proposal = proposal.chain, proposal
        self._widths = chain.widths(width)[: len(proposal.paths[0].rates)]
        super().__init__(width, seed, device)
        self.log_unit = -width * proposal.paths[0].cost
        paths = [
            path for path in proposal.paths if -width * path.cost > self.log_unit - _IRRELEVANT
        ]
        # Mostly by how likely each path is, and partly evenly, as a defence against what N doesn't show.
        costs = torch.tensor([path.cost for path in paths], dtype=torch.float64)
        likely = (-width * costs).softmax(0)
        self._mixture = (0.7 * likely + 0.3 / len(paths)).to(self.device)
        kernels = torch.stack([path.kernels[:, 0, 0] for path in paths])
        tilts = torch.stack([path.tilts[1:, 0, 0] for path in paths])
        self._first = float(paths[0].kernels[0])
        self._histograms = [
            _Histograms(layer.activation, layer.affine.covariance(below).sqrt(), tilt, self.device)
            for layer, below, tilt in zip(chain.layers, kernels.T, tilts.T)
        ]
        widest = max(self._widths, default=1)
        self.block_size = max(1, min(self._limits.draws, self._limits.tile // 2 // widest))
        key = self.width, stream_keys.TILTED_NETWORKS
        self._sequence = NetworkSequence(self.seed, key, self.device, widest)

    def bytes_for_a_block(self, kept: int) -> int:
        return _BYTES_FOR_A_NEURON * self.block_size * max(self._widths, default=1)

    def _chunk(self, networks: range) -> WeightedDraws:
        layers = self._proposal.chain.layers
        stream, draws = self._sequence.stream(np.array(networks)), len(networks)
        choice = torch.searchsorted(self._mixture.cumsum(0)[:-1], stream.uniforms())
        kernel = self._mixture.new_full((draws,), self._first)
        log_prior = torch.zeros_like(kernel)
        log_components = self._mixture.log()[:, None].repeat(1, draws)
        for layer, tables, n in zip(layers, self._histograms, self._widths):
            bins = tables.laws.draw(choice, stream.uniforms(n))
            z = tables.low.take(bins).addcmul_(tables.sizes.take(bins), stream.uniforms(n))
            log_prior -= (z.square().sum(1) + n * math.log(2 * math.pi)) / 2
            log_components += torch.stack([each.take(bins).sum(1) for each in tables.log_density])
            scale = layer.affine.covariance(kernel).sqrt()
            kernel = layer.activation(z.mul_(scale[:, None])).square().mean(1)
        log_share = log_prior - log_components.logsumexp(0) + self._proposal.log_value(kernel)
        return WeightedDraws((log_share - self.log_unit).exp())

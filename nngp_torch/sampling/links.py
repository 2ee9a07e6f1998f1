"""The plan for drawing each layer at given widths: its terms, its scale, and the cheaper method."""

import math
from dataclasses import dataclass

from torch import Tensor

from ..inputs import LARGEST_KERNEL, SMALLEST_KERNEL, out_of_range
from ..networks.activations import Activation
from ..networks.network import Network
from ..networks.weights import WeightLaw
from ..networks.wiring import Sites, Wiring
from ..primitives import is_large
from .factors import Affine


@dataclass(frozen=True)
class Term:
    """One summand of h."""

    affine: Affine
    source: Tensor | None  # inputs, the same in every network; None for the layer below
    factor: Tensor | None  # theirs, where it can be made once
    largest_array: int  # numbers for one draw
    held: int  # those of them that last, as a tied matrix does


@dataclass(frozen=True)
class Link:
    """One layer. Homogeneous activations are drawn at unit size, which is h / `scale`."""

    activation: Activation
    wiring: Wiring
    width: int
    sites: Sites
    terms: list[Term]
    keep: float
    scale: float
    least_added: float  # to Σ_μμ by the bias and the drive, but for silent inputs
    most_added: float

    @property
    def output_scale(self) -> float:
        return self.scale if self.activation.degree == 1 else 1.0

    @property
    def unit(self) -> float:
        """The typical size of the kernel."""
        return self.output_scale**2 * self.activation.unit_square


@dataclass(frozen=True)
class _Planner:
    """What the terms of one layer share."""

    method: str
    law: WeightLaw
    wiring: Wiring
    rows: int
    width: int
    depth: int

    def _conditional(self, directions: int, fan_in: int, sites: Sites) -> bool:
        """Whether to factor Σ, and not draw the weights."""
        if self.method == "conditional" and not self.law.gaussian:
            raise ValueError(
                f"method conditional is exact only for Gaussian weights, not {self.law.name}"
            )
        if self.method != "auto":
            return self.method == "conditional"
        # A convolution pays extra for its Gram matrix, a tied matrix for its reflections, and a
        # large Σ of barely full rank for its conditioning.
        margin = 2.5 if sites or self.wiring.tied else 1.5 if is_large(self.rows) else 1
        return self.law.gaussian and fan_in > margin * directions

    def term(
        self, name: str, gain: float, bias: float, source: Tensor | None, fan_in: int, sites: Sites
    ) -> Term:
        rows, n, tied = self.rows, self.width, self.wiring.tied
        directions = rows * self.depth if tied else rows  # a tied matrix meets every step's rows
        conditional = self._conditional(directions, fan_in + bool(bias), sites)
        window = self.wiring.window if sites else None
        affine = Affine(gain, bias, conditional, self.law, window, sites, name if tied else None)
        factor = None
        if source is not None and self.law.gaussian and not tied:
            factor = affine.exact_factor(source)
        rank = min(directions, fan_in) if conditional or not self.law.entries else fan_in
        arrays = rows * max(n, rank, fan_in * bool(sites))
        held = max(arrays, rank * (n + fan_in) * tied)
        return Term(affine, source, factor, max(arrays, rank * n), held)


def plan_links(
    net: Network, x: Tensor, features: Tensor, unit: float, widths: list[int], method: str
) -> list[Link]:
    """`features` are the network's of `x`, and `unit` is their largest mean square."""
    sites, fan_in = tuple(features.shape[1:-1]), features.shape[-1]
    first = features.reshape(1, -1, fan_in)
    links, variance = [], 0.0
    input_scale = scale_below = 1.0
    for number, (layer, wiring, n) in enumerate(zip(net.layers, net.wirings, widths), start=1):
        drive, driven = None, [0.0]
        if wiring.drive_var:
            drive = net.drive(x, number)[None]
            driven = (wiring.drive_var * drive.square().mean(-1)).flatten().tolist()
        least_added = wiring.bias_var + min(filter(None, driven), default=0.0)
        most_added = wiring.bias_var + max(driven)
        variance = wiring.weight_var * unit + wiring.keep**2 * variance + most_added
        if variance and not SMALLEST_KERNEL < variance < LARGEST_KERNEL:
            raise out_of_range(number, variance > 1)
        scale = 1.0 if layer.activation.degree is None else variance**0.5 or 1.0

        rows = len(x) * math.prod(wiring.output(sites))
        planner = _Planner(method, layer.law, wiring, rows, n, net.depth)
        bias, terms = wiring.bias_var**0.5 / scale, []
        if wiring.weight_var or drive is None:
            fan_in *= wiring.taps(sites)
            gain = input_scale / scale * (wiring.weight_var / fan_in) ** 0.5
            source = first if number == 1 else None
            terms.append(planner.term("W", gain, bias * (drive is None), source, fan_in, sites))
        if drive is not None:
            gain = (wiring.drive_var / drive.shape[-1]) ** 0.5 / scale
            terms.append(planner.term("U", gain, bias, drive, drive.shape[-1], ()))

        sites, keep = wiring.output(sites), wiring.keep * scale_below / scale
        link = Link(layer.activation, wiring, n, sites, terms, keep, scale, least_added, most_added)
        links.append(link)
        fan_in, unit, input_scale, scale_below = n, link.unit, link.output_scale, scale
    return links

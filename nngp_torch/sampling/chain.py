"""A network of given widths as a chain of layer steps, read from its wiring."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ..inputs import LARGEST_KERNEL, SMALLEST_KERNEL, out_of_range
from ..networks.activations import Activation
from ..networks.network import Layer, Network
from ..networks.wiring import Sites, Wiring, central_site
from ..primitives import empty_result, is_large
from .factors import Affine, gram
from .precision import LEVELS, float32_scales
from .step import Drawing, Scaled


@dataclass(frozen=True)
class _Term:
    affine: Affine
    source: Tensor | None  # inputs, the same in every network; None for the layer below
    factor: Tensor | None  # theirs, where it can be made once


@dataclass(frozen=True)
class _Link:
    """One layer. Homogeneous activations are drawn at unit size, which is h / `scale`."""

    activation: Activation
    wiring: Wiring
    width: int
    sites: Sites
    terms: list[_Term]
    keep: float
    scale: float
    constant: tuple[
        float, float
    ]  # the least, but for silent inputs, and the most that bias and drive add to Σ_μμ
    unit: float  # the typical size of the kernel
    multiplier: float  # from the Gram matrix to the kernel


class Chain:
    levels = LEVELS

    def __init__(self, net: Network, x: Tensor, width: int, method: str) -> None:
        self._method, self._depth, self._pooled, self._points = (
            method,
            net.depth,
            net.pooled,
            len(x),
        )
        self.widths, features = net.widths(width), net.features(x)
        sites, first = tuple(features.shape[1:-1]), features.reshape(1, -1, features.shape[-1])
        self.first_kernel = gram(self._view(first, sites))[0] / self._view(first, sites).shape[-1]
        self._first_unit = unit = float(first.square().mean(-1).max())
        self._any_silent = not net.bias_var and not (net.plain and x.any(1).all())
        self.largest_array = self.held = 0  # numbers for one draw: in one array, and all along
        self._links: list[_Link] = []
        fan_in, a_scale, h_scale, variance = first.shape[-1], 1.0, 1.0, 0.0
        for number, (layer, wiring, n) in enumerate(
            zip(net.layers, net.wirings, self.widths), start=1
        ):
            drive = net.drive(x, number)[None] if wiring.drive_var else None
            driven = (
                [0.0]
                if drive is None
                else (wiring.drive_var * drive.square().mean(-1)).flatten().tolist()
            )
            constant = (
                wiring.bias_var + min(filter(None, driven), default=0.0),
                wiring.bias_var + max(driven),
            )
            variance = wiring.weight_var * unit + wiring.keep**2 * variance + constant[1]
            if variance and not SMALLEST_KERNEL < variance < LARGEST_KERNEL:
                raise out_of_range(number, variance > 1)
            phi, keep = layer.activation, wiring.keep * h_scale
            h_scale = 1.0 if phi.degree is None else variance**0.5 or 1.0
            rows, bias = len(x) * math.prod(wiring.output(sites)), wiring.bias_var**0.5 / h_scale
            terms = []
            if wiring.weight_var or drive is None:
                total = fan_in * wiring.taps(sites)
                gain, source = (
                    a_scale / h_scale * (wiring.weight_var / total) ** 0.5,
                    first if number == 1 else None,
                )
                terms.append(
                    self._term(
                        "W",
                        layer,
                        wiring,
                        gain,
                        bias * (drive is None),
                        source,
                        (rows, total, n),
                        sites,
                    )
                )
            if drive is not None:
                gain = (wiring.drive_var / drive.shape[-1]) ** 0.5 / h_scale
                terms.append(
                    self._term(
                        "U", layer, wiring, gain, bias, drive, (rows, drive.shape[-1], n), ()
                    )
                )
            sites, fan_in, a_scale = wiring.output(sites), n, h_scale if phi.degree == 1 else 1.0
            unit, terms_in_view = (
                a_scale**2 * phi.unit_square,
                n * (1 if net.pooled else math.prod(sites)),
            )
            self._links.append(
                _Link(
                    phi,
                    wiring,
                    n,
                    sites,
                    terms,
                    keep / h_scale,
                    h_scale,
                    constant,
                    unit,
                    a_scale**2 / terms_in_view,
                )
            )
        self._multipliers = x.new_tensor([link.multiplier for link in self._links])[:, None, None]

    def _term(
        self,
        name: str,
        layer: Layer,
        wiring: Wiring,
        gain: float,
        bias: float,
        source: Tensor | None,
        shape: tuple[int, int, int],
        sites: Sites,
    ) -> _Term:
        """Choose between drawing the weights and factoring Σ."""
        (rows, fan_in, n), law = shape, layer.law
        if self._method == "conditional" and not law.gaussian:
            raise ValueError(
                f"method conditional is exact only for Gaussian weights, not {law.name}"
            )
        # A tied matrix meets every step's rows. A convolution pays extra for its Gram matrix,
        # and a large Σ of barely full rank for its conditioning.
        directions = rows * self._depth if wiring.tied else rows
        margin = 2.5 if sites or wiring.tied else 1.5 if is_large(rows) else 1
        cheaper = fan_in + bool(bias) > margin * directions and law.gaussian
        conditional = self._method == "conditional" or (self._method == "auto" and cheaper)
        window = wiring.window if sites else None
        affine = Affine(
            gain, bias, conditional, law, window, tuple(sites), name if wiring.tied else None
        )
        rank = min(directions, fan_in) if conditional or not law.entries else fan_in
        sizes = (rank * n, rows * n, rows * rank, rows * fan_in * bool(sites), self._points**2)
        self.largest_array = max(self.largest_array, *sizes)
        self.held = max(self.held, rank * (n + fan_in) * wiring.tied, *sizes[1:])
        once = source is not None and law.gaussian and not wiring.tied
        return _Term(
            affine, source, affine.exact_factor(source) if once and source is not None else None
        )

    def _view(self, a: Tensor, sites: Sites) -> Tensor:
        """The features [draws, P, ...] whose Gram matrix is a layer's kernel."""
        if not sites:
            return a
        a = a.unflatten(1, (self._points, -1))
        return a.mean(2) if self._pooled else a.flatten(2)

    def _draw(
        self, drawing: Drawing, term: _Term, a: Tensor | None, a_gram: Tensor | None, n: int
    ) -> Tensor:
        if term.factor is not None:
            return drawing.multiply(term.factor, n, term.affine.law)
        if term.source is not None:
            a, a_gram = term.source, None
        assert a is not None
        return drawing.preactivate(term.affine, a, a_gram, n, self._any_silent)

    def kernels(self, drawing: Drawing) -> Tensor:
        """Draw every layer, and return K⁰ … Kᴸ in float64."""
        grams: list[Tensor] = []
        a = a_gram = carried = None
        for link, following in zip(self._links, [*self._links[1:], None]):
            h = self._draw(drawing, link.terms[0], a, a_gram, link.width)
            for term in link.terms[1:]:
                h += self._draw(drawing, term, a, a_gram, link.width)
            if link.keep and carried is not None:
                h.add_(carried, alpha=link.keep)
            seen = (
                central_site(h.unflatten(1, (-1, *link.sites)), 2, len(link.sites))
                if link.sites
                else h
            )
            held = drawing.keep(Scaled(seen, link.scale))
            carried = h if following and following.keep else None
            a = (
                link.activation(h)
                if held or carried is not None
                else link.activation.overwriting(h)
            )
            grams.append(gram(self._view(a, link.sites)))
            a_gram = None if link.sites else grams[-1]
            if link.sites or not following:
                drawing.watch(grams[-1])
        shape = (len(grams[0]), len(grams) + 1, *grams[0].shape[1:])
        large = is_large(shape[-1])
        result = (
            empty_result(shape, grams[0].device) if large else self.first_kernel.new_empty(shape)
        )
        result[:, 0] = self.first_kernel
        if large:  # layer by layer, without a second copy of them all
            for target, each, link in zip(result.unbind(1)[1:], grams, self._links):
                target.copy_(each).mul_(link.multiplier)
        else:
            result[:, 1:].copy_(torch.stack(grams, 1)).mul_(self._multipliers)
        return result

    def fits_float32(self, lowest: list[float], highest: list[float]) -> bool:
        """From the extremes of the nonzero diagonals of K⁰ … Kᴸ."""
        units, low, high = [self._first_unit, *(link.unit for link in self._links)], 0.0, 0.0
        if not all(
            1e-24 * unit <= a and b <= 1e24 * unit for unit, a, b in zip(units, lowest, highest)
        ):
            return False
        for link, below_low, below_high in zip(self._links, lowest, highest):
            wiring = link.wiring
            low = (
                wiring.weight_var * min(below_low, below_high)
                + wiring.keep**2 * low
                + link.constant[0]
            )
            high = wiring.weight_var * below_high + wiring.keep**2 * high + link.constant[1]
            if 0 < low < 1e-24 * link.scale**2:
                return False
            if link.activation.degree is None:
                least, most = float32_scales(link.activation)
                if 0 < low < least**2 or high > most**2:
                    return False
        return True

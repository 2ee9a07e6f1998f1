"""A network of given widths as a chain of layer steps, read from its wiring."""

import math

from torch import Tensor

from ..networks.network import Network
from ..networks.wiring import Sites, central_site
from .grams import gram, gram_panels
from .links import Link, Term, plan_links
from .precision import LEVELS, float32_scales
from .step import Drawing


class Chain:
    levels = LEVELS

    def __init__(self, net: Network, x: Tensor, width: int, method: str) -> None:
        self._pooled, self._points = net.pooled, len(x)
        self._any_silent = not net.bias_var and not (net.plain and x.any(1).all())
        self.widths = net.widths(width)
        features = net.features(x)
        self._first_unit = float(features.square().mean(-1).max())
        self._links = links = plan_links(net, x, features, self._first_unit, self.widths, method)
        first = self._view(features.reshape(1, -1, features.shape[-1]), features.shape[1:-1])
        self.first_kernel = gram(first)[0] / first.shape[-1]
        self.multipliers = [
            link.output_scale**2 / link.width / (1 if net.pooled else math.prod(link.sites))
            for link in links
        ]
        terms = [term for link in links for term in link.terms]
        self.largest_array = max(term.largest_array for term in terms)
        self.held = max(term.held for term in terms)

    def _view(self, a: Tensor, sites: Sites) -> Tensor:
        """The features [draws, P, ...] whose Gram matrix is a layer's kernel."""
        if not sites:
            return a
        a = a.unflatten(1, (self._points, -1))
        return a.mean(2) if self._pooled else a.flatten(2)

    def _draw(
        self, drawing: Drawing, term: Term, a: Tensor | None, panels: list[Tensor] | None, n: int
    ) -> Tensor:
        if term.factor is not None:
            return drawing.multiply(term.factor, n, term.affine.law)
        if term.source is not None:
            a, panels = term.source, None
        assert a is not None
        return drawing.preactivate(term.affine, a, panels, n, self._any_silent)

    def grams(self, drawing: Drawing) -> list[list[Tensor]]:
        """Draw every layer, and return the panels of their Gram matrices."""
        grams: list[list[Tensor]] = []
        a = panels = carried = None
        for link, following in zip(self._links, [*self._links[1:], None]):
            h = self._draw(drawing, link.terms[0], a, panels, link.width)
            for term in link.terms[1:]:
                h += self._draw(drawing, term, a, panels, link.width)
            if link.keep and carried is not None:
                h.add_(carried, alpha=link.keep)
            held = drawing.keep(_observed(h, link), link.scale)
            carried = h if following and following.keep else None
            a = link.activation(h) if held or carried is h else link.activation.overwriting(h)
            grams.append(gram_panels(self._view(a, link.sites)))
            panels = None if link.sites else grams[-1]
            if link.sites or not following:
                drawing.watch(grams[-1])
        return grams

    def fits_float32(self, lowest: list[float], highest: list[float]) -> bool:
        """From the extremes of the nonzero diagonals of K⁰ … Kᴸ."""
        units = [self._first_unit, *(link.unit for link in self._links)]
        if not all(1e-24 * u <= a and b <= 1e24 * u for u, a, b in zip(units, lowest, highest)):
            return False
        low = high = 0.0  # of Σ_μμ
        for link, below_low, below_high in zip(self._links, lowest, highest):
            weight_var, kept = link.wiring.weight_var, link.wiring.keep**2
            low = weight_var * min(below_low, below_high) + kept * low + link.least_added
            high = weight_var * below_high + kept * high + link.most_added
            if 0 < low < 1e-24 * link.scale**2:
                return False
            if link.activation.degree is None:
                least, most = float32_scales(link.activation)
                if 0 < low < least**2 or high > most**2:
                    return False
        return True


def _observed(h: Tensor, link: Link) -> Tensor:
    if not link.sites:
        return h
    return central_site(h.unflatten(1, (-1, *link.sites)), 2, len(link.sites))

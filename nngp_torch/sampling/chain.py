"""A network of given widths as a chain of layer steps."""

import torch
from torch import Tensor

from ..inputs import LARGEST_KERNEL, SMALLEST_KERNEL, out_of_range
from ..networks.mlp import MLP
from .step import Affine, Drawing, Scaled, exact_factor, gram


class Chain:
    """Homogeneous activations are drawn at unit size; `units` holds each kernel's true size."""

    def __init__(self, net: MLP, x: Tensor, widths: list[int], method: str) -> None:
        self._net, self._widths, rows = net, widths, len(x)
        self.first_kernel = x @ x.T / x.shape[1]
        self.units = [float(self.first_kernel.max()) or 1.0]
        self._affines: list[Affine] = []
        self._scales: list[float] = []
        zero, silent, scale, fan_in = x.new_zeros(1), (~x.any(1)).double(), 1.0, x.shape[1]
        some_silent, multipliers, self.largest_array = bool(silent.any()), [], 0
        for number, (layer, n) in enumerate(zip(net.layers, widths), start=1):
            phi, variance = layer.activation, net.weight_var * self.units[-1] + net.bias_var
            if not SMALLEST_KERNEL < variance < LARGEST_KERNEL:
                raise out_of_range(number, variance > 1)
            h_scale = 1.0 if phi.degree is None else variance**0.5
            rank, some_silent = fan_in + bool(net.bias_var), some_silent and not net.bias_var
            if method == "conditional" and not layer.law.gaussian:
                raise ValueError(
                    f"method conditional is exact only for Gaussian weights, not {layer.law.name}"
                )
            cheaper = method == "auto" and rank > rows and layer.law.gaussian
            conditional = method == "conditional" or cheaper
            gain = scale / h_scale * (net.weight_var / fan_in) ** 0.5
            mask = silent if some_silent else None
            self._affines.append(
                Affine(gain, net.bias_var**0.5 / h_scale, conditional, layer.law, mask)
            )
            self._scales.append(h_scale)
            size = (rows if conditional or not layer.law.entries else max(rank, rows)) * max(
                n, rows
            )
            self.largest_array = max(self.largest_array, size)
            scale, fan_in = h_scale if phi.degree == 1 else 1.0, n
            some_silent = some_silent and not phi(zero).any()
            self.units.append(scale**2 * phi.unit_square)
            multipliers.append(scale**2 / n)
        self._multipliers = x.new_tensor(multipliers)[:, None, None]
        first = self._affines[0]
        self._first_factor = exact_factor(first, x[None]) if first.law.gaussian else x[None]

    def walk(self, drawing: Drawing) -> list[Tensor]:
        """Draw every layer, and return the Gram matrices of their activations."""
        a, grams = self._first_factor, list[Tensor]()
        for layer, n, affine, scale in zip(
            self._net.layers, self._widths, self._affines, self._scales
        ):
            a = drawing.preactivate(affine, a, grams[-1] if grams else None, n)
            kept_whole = drawing.keep(Scaled(a, scale))
            a = layer.activation(a) if kept_whole else layer.activation.overwriting(a)
            grams.append(gram(a))
        drawing.watch(grams[-1])
        return grams

    def kernels(self, grams: list[Tensor]) -> Tensor:
        """K⁰ … Kᴸ in float64, from the Gram matrices of `walk`."""
        result = self.first_kernel.new_empty(len(grams[0]), len(grams) + 1, *grams[0].shape[1:])
        result[:, 0] = self.first_kernel
        result[:, 1:].copy_(torch.stack(grams, 1)).mul_(self._multipliers)
        return result

"""The claims that sampled networks reach the Gaussian-process limit, and at which rates."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from torch import Tensor

from ...networks.network import Network
from ..claims import Claim, Decided, FallsAs, IsZero, PassesTests, TendsToZero
from ..expansion import widths_by_layer
from ..verdicts import HOLDS, NOT_APPLICABLE
from .width_result import GAUSSIANITY, INDEPENDENCE, Estimate, WidthResult

KERNEL_MARGIN, MOMENT_MARGIN = 0.01, 0.05
_NOISY = 0.1  # relative error of the kernel's spread, above which a few networks dominate it
_ROUNDING = 1e-6

_MEAN_KERNEL = "Mean kernel tends to the recursion"
_CHARACTERISTIC = "Z (eq. 7) tends to its Gaussian value"


class Decay(NamedTuple):
    exponent: float
    if_it_decays: str
    if_it_is_zero: str


DECAYS = {
    "kernel_rms_error": Decay(-0.5, "Kernel error falls as 1/√N", "Kernel error is zero"),
    "kernel_spread": Decay(-0.5, "Kernel's spread falls as 1/√N", "Kernel's spread is zero"),
    "excess_kurtosis": Decay(-1, "Excess kurtosis falls as 1/N", "Excess kurtosis is zero"),
    "neuron_dependence": Decay(
        -1, "Dependence between neurons falls as 1/N", "Squares of neurons are uncorrelated"
    ),
    "layer_dependence": Decay(
        -1, "Dependence between layers falls as 1/N", "Squares in adjacent layers are uncorrelated"
    ),
}


def _by_width(estimates: Iterable[Estimate], layer: int) -> tuple[np.ndarray, np.ndarray]:
    """One layer's values and errors [widths, ...]."""
    values, errors = zip(*((each.value[layer - 1], each.stderr[layer - 1]) for each in estimates))
    return np.stack(values), np.stack(errors)


class LimitClaims:
    """Iterate over it for the claims. `widths` says, by layer, where averages can be trusted."""

    def __init__(self, net: Network, x: Tensor, results: list[WidthResult]) -> None:
        self._net, self._results = net, results
        self._draws = min(result.draws for result in results)
        measurement = results[0].measurement
        self._spread = "kernel_rms_error" if measurement.predicts else "kernel_spread"
        limit = measurement.kernels if measurement.predicts else None
        self.widths = widths_by_layer(net, x, [r.width for r in results], self._draws, limit)
        for index, widths in enumerate(self.widths):
            spread, error = self._series(self._spread, index + 1)
            steady = (error <= _NOISY * spread) | (spread < _ROUNDING) | bool(self.fixed_layers)
            if self._moments(index + 1) > 8:
                why = "a few networks dominate the averages; use more draws"
                self.widths[index] = widths.needing(steady, why)

    @property
    def fixed_layers(self) -> list[int]:
        if self._net.wired or len(self._results) == 1:
            return list(self._net.fixed_widths)
        # A module doesn't declare its fixed widths, but they show.
        ends = zip(self._results[0].widths, self._results[-1].widths)
        return [layer for layer, (first, last) in enumerate(ends, start=1) if first == last]

    def _moments(self, layer: int) -> float:
        """The weights up to this layer have finite moments below this order."""
        return min(each.law.moments for each in self._net.layers[:layer])

    def _series(self, quantity: str, layer: int) -> tuple[np.ndarray, np.ndarray]:
        return _by_width((result.quantities[quantity] for result in self._results), layer)

    def __iter__(self) -> Iterator[Claim]:
        for layer in range(1, self._net.depth + 1):
            if self._results[0].measurement.is_silent(layer):
                yield Decided("Kernel is zero", HOLDS, "the layer gives only zeros", layer=layer)
                continue
            # The error of a fourth moment needs the eighth.
            if self._moments(layer) <= 8:
                yield from self._with_heavy_tails(layer)
                continue
            yield from self._on_the_mean_kernel(layer)
            yield self._on_decay(self._spread, layer)
            yield self._on_decay("excess_kurtosis", layer)
            yield self._on_decay("neuron_dependence", layer)
            if layer > 1:
                yield self._on_decay("layer_dependence", layer)
            yield self._on_skewness(layer)
            yield self._on_the_characteristic_function(layer)
            if layer == 1 and self._net.wired:
                yield from self._on_the_first_layer()

    def _with_heavy_tails(self, layer: int) -> Iterator[Claim]:
        """Only averages of bounded values have honest errors."""
        error, stderr = _by_width((result.bounded_error for result in self._results), layer)
        yield TendsToZero(
            "Kernel tends to the recursion",
            self.widths[layer - 1],
            error**2,
            2 * error * stderr + _ROUNDING**2,
            layer=layer,
            margin=KERNEL_MARGIN**2,
            what="the squared relative error",
        )
        yield self._on_the_characteristic_function(layer)

    def _on_the_mean_kernel(self, layer: int) -> Iterator[Claim]:
        if not self._net.wired:
            yield Decided(_MEAN_KERNEL, NOT_APPLICABLE, "a module has no theory", layer=layer)
            return
        gaps, errors = _by_width((result.kernel_gaps for result in self._results), layer)
        rows, columns = np.triu_indices(gaps.shape[-1])
        gaps, errors, widths = (
            gaps[:, rows, columns],
            errors[:, rows, columns],
            self.widths[layer - 1],
        )
        yield TendsToZero(_MEAN_KERNEL, widths, gaps, errors, layer=layer, margin=KERNEL_MARGIN)
        # Above layer 1, a mean is exact only while the map from the layer below is linear.
        if not self._net.layers[0].law.gaussian or (layer > 1 and not self._net.plain):
            return
        above_first = self._net.layers[1:layer]
        if all(
            each.activation.name == "identity" and each.activation.degree for each in above_first
        ):
            exact, statement = np.ones(len(rows), bool), "Mean kernel has no bias"
        elif all(each.activation.degree == 1 and each.law.entries for each in above_first):
            exact, statement = rows == columns, "Mean kernel has no bias on the diagonal"
        else:
            return
        yield IsZero(
            statement,
            widths,
            gaps[:, exact],
            errors[:, exact],
            layer=layer,
            margin=KERNEL_MARGIN,
            what="the relative difference",
        )

    def _is_exactly_zero(self, quantity: str, layer: int) -> bool:
        """As it is above a layer whose variances are the same in every network."""
        if not self._net.wired or (layer > 1 and not self._net.plain):
            return False
        law = self._net.layers[layer - 1].law
        needs = {"excess_kurtosis": law.gaussian, "neuron_dependence": law.entries is not None}
        fixed_variances = all(result.fixed_variances[layer - 1] for result in self._results)
        return needs.get(quantity, True) and fixed_variances

    def _on_decay(self, quantity: str, layer: int) -> Claim:
        decay, widths = DECAYS[quantity], self.widths[layer - 1]
        values, errors = self._series(quantity, layer)
        if (np.abs(values) < _ROUNDING).all():
            return Decided(decay.if_it_is_zero, HOLDS, "it is zero to rounding", layer=layer)
        if quantity != self._spread:
            if self._is_exactly_zero(quantity, layer):
                return IsZero(
                    decay.if_it_is_zero, widths, values, errors, layer=layer, margin=MOMENT_MARGIN
                )
            # Beyond an MLP we can't tell beforehand what is exactly zero.
            if not self._net.plain and not (np.abs(values) > 4 * errors).any():
                statement = decay.if_it_decays.replace("falls as 1/N", "tends to zero")
                return TendsToZero(
                    statement, widths, values, errors, layer=layer, margin=MOMENT_MARGIN, what="it"
                )
        return FallsAs(
            decay.if_it_decays,
            widths,
            values,
            errors,
            layer=layer,
            exponent=decay.exponent,
            quantity=quantity,
        )

    def _on_skewness(self, layer: int) -> Claim:
        measured = self.widths[layer - 1], *self._series("skewness", layer)
        if self._net.wired and (layer == 1 or not self._net.shares_neurons):
            return IsZero("Skewness is zero", *measured, layer=layer, margin=MOMENT_MARGIN)
        # A neuron that carries its own past is correlated with its variance.
        return TendsToZero(
            "Skewness tends to zero", *measured, layer=layer, margin=MOMENT_MARGIN, what="it"
        )

    def _on_the_characteristic_function(self, layer: int) -> Claim:
        if not self._net.wired:
            return Decided(_CHARACTERISTIC, NOT_APPLICABLE, "a module has no theory", layer=layer)
        parts = [
            self._series(f"characteristic_{part}", layer) for part in ("real_gap", "imaginary")
        ]
        gaps, errors = np.stack(parts, -1)
        return TendsToZero(
            _CHARACTERISTIC,
            self.widths[layer - 1],
            gaps,
            errors,
            layer=layer,
            margin=KERNEL_MARGIN,
            what="the difference",
        )

    def _on_the_first_layer(self) -> Iterator[Claim]:
        law = self._net.layers[0].law
        families = {GAUSSIANITY: law.gaussian, INDEPENDENCE: law.entries is not None}
        statements = {GAUSSIANITY: "exactly Gaussian", INDEPENDENCE: "exactly independent"}
        for family in (family for family, is_exact in families.items() if is_exact):
            p_values = [
                test.outcome.p_value
                for result in self._results
                for test in result.tests
                if (test.family, test.layer) == (family, 1) and test.name not in result.quantities
            ]
            yield PassesTests(f"Neurons are {statements[family]}", p_values, self._draws, layer=1)

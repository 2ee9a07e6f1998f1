"""The claims that sampled networks reach the Gaussian-process limit, and at which rates."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from torch import Tensor

from ...networks.network import Network
from ..claims import Claim, Decided, FallsAs, IsZero, PassesTests, TendsToZero
from ..expansion import widths_by_layer
from ..verdicts import HOLDS, NOT_APPLICABLE
from .characteristic import LAYERS
from .layer_facts import Unbiased
from .width_result import GAUSSIANITY, INDEPENDENCE, Estimate, WidthResult

KERNEL_MARGIN, MOMENT_MARGIN = 0.01, 0.05
_NOISY = 0.1  # relative error of the kernel's spread, above which a few networks dominate it
_ROUNDING = 1e-6

_OF_ONE_LAYER = ("marginal_ks", "mahalanobis_ks", "neuron_hsic")
_DISTANCE = "kernel_rms_error"
_MEAN_KERNEL = "Mean kernel tends to the recursion"
_CHARACTERISTIC = "Z (eq. 7) tends to its Gaussian value"


class Decay(NamedTuple):
    exponent: float
    if_it_decays: str
    if_it_is_zero: str


DECAYS = {
    "kernel_rms_error": Decay(-0.5, "Kernel error falls as 1/√N", "Kernel error is zero"),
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
        self._results = results
        self._reference, self._facts = results[0].reference, results[0].facts
        self._draws = min(result.draws for result in results)
        widths, limit = [result.width for result in results], self._reference.kernels
        settles = [facts.settles for facts in self._facts]
        self.widths = widths_by_layer(net, x, widths, self._draws, limit, settles)
        for layer, facts in enumerate(self._facts, start=1):
            if facts.of_a_module and facts.outlook.has_limit:
                # Biases of variance 1/N can be far larger than a small limit.
                bias, error = self._series("kernel_bias", layer)
                self.widths[layer - 1] = self.widths[layer - 1].with_expansion_at_least(
                    np.nan_to_num(np.abs(bias) - 2 * error), "the mean kernel is far from its limit"
                )
            # A bottleneck or heavy-tailed weights make the averages noisy at any width.
            if facts.has_eighth_moment and facts.settles and not self.fixed_layers:
                spread, error = self._series(_DISTANCE, layer)
                steady = (error <= _NOISY * spread) | (spread < _ROUNDING)
                why = "a few networks dominate the averages; use more draws"
                self.widths[layer - 1] = self.widths[layer - 1].needing(steady, why)

    @property
    def fixed_layers(self) -> list[int]:
        """Those whose neurons don't grow in number from the narrowest width to the widest."""
        narrowest, widest = self._results[0], self._results[-1]
        if widest.width < 2 * narrowest.width or self._facts[0].of_a_module:
            return []
        ends = zip(narrowest.widths, widest.widths, self._facts)
        return [n for n, (a, b, facts) in enumerate(ends, start=1) if a == b and facts.gaussian]

    def _series(self, quantity: str, layer: int) -> tuple[np.ndarray, np.ndarray]:
        return _by_width((result.quantities[quantity] for result in self._results), layer)

    def __iter__(self) -> Iterator[Claim]:
        for layer, facts in enumerate(self._facts, start=1):
            if self._reference.is_silent(layer):
                yield Decided("Kernel is zero", HOLDS, "the layer gives only zeros", layer=layer)
            elif not facts.outlook.has_limit:
                yield Decided(_MEAN_KERNEL, NOT_APPLICABLE, "the layer has no limit", layer=layer)
            elif not facts.has_eighth_moment:
                yield self._on_the_bounded_error(layer)
                yield from self._on_the_characteristic_function(layer)
            else:
                yield from self._on_the_mean_kernel(layer)
                if facts.outlook.stays_random:
                    why = "the kernel stays random at any width"
                    yield Decided(DECAYS[_DISTANCE].if_it_decays, NOT_APPLICABLE, why, layer=layer)
                else:
                    yield self._on_decay(_DISTANCE, layer)
                if facts.gaussian:
                    yield from self._on_the_neurons(layer)

    def _on_the_neurons(self, layer: int) -> Iterator[Claim]:
        yield self._on_decay("excess_kurtosis", layer)
        if not self._facts[layer - 1].of_a_module or self._results[-1].widths[layer - 1] > 1:
            yield self._on_decay("neuron_dependence", layer)
        if layer > 1 and self._facts[layer - 2].gaussian:
            yield self._on_decay("layer_dependence", layer)
        yield self._on_skewness(layer)
        yield from self._on_the_characteristic_function(layer)
        if self._facts[layer - 1].reads_the_inputs:
            yield from self._on_the_exact_law(layer)

    def _on_the_bounded_error(self, layer: int) -> Claim:
        error, stderr = _by_width((result.bounded_error for result in self._results), layer)
        return TendsToZero(
            "Kernel tends to the recursion",
            self.widths[layer - 1],
            error**2,
            2 * error * stderr + _ROUNDING**2,
            layer=layer,
            margin=KERNEL_MARGIN**2,
            theory_error=4 * float(self._limit_stderr(layer).max()) ** 2,
            what="the squared relative error",
        )

    def _limit_stderr(self, layer: int) -> np.ndarray:
        """Of the compared entries, in units of √(K_μμ K_νν)."""
        entries = self._reference.entries
        return (entries.of(self._reference.kernel_stderr[layer]) / entries.sizes[layer]).numpy()

    def _on_the_mean_kernel(self, layer: int) -> Iterator[Claim]:
        gaps, errors = _by_width((result.kernel_gaps for result in self._results), layer)

        def on_entries(
            kind: type[IsZero | TendsToZero], statement: str, entries: np.ndarray
        ) -> Claim:
            return kind(
                statement,
                self.widths[layer - 1],
                gaps[:, entries],
                errors[:, entries],
                layer=layer,
                margin=KERNEL_MARGIN,
                theory_stderr=self._limit_stderr(layer)[entries],
                what="the relative difference",
            )

        compared = self._reference.entries
        diagonal = (compared.rows == compared.columns).numpy()
        triangle = np.ones_like(diagonal)
        yield on_entries(TendsToZero, _MEAN_KERNEL, triangle)
        unbiased = self._facts[layer - 1].unbiased
        if unbiased is Unbiased.EVERYWHERE:
            yield on_entries(IsZero, "Mean kernel has no bias", triangle)
        elif unbiased is Unbiased.ON_THE_DIAGONAL:
            yield on_entries(IsZero, "Mean kernel has no bias on the diagonal", diagonal)

    def _is_exactly_zero(self, quantity: str, layer: int) -> bool:
        """As it is where the variances of h are the same in every network."""
        facts = self._facts[layer - 1]
        if facts.law is None:
            return False
        above_fixed = all(result.fixed_variances[layer - 1] for result in self._results)
        fixed_variances = facts.reads_the_inputs or (facts.in_a_chain and above_fixed)
        needs = {
            "excess_kurtosis": facts.law.gaussian,
            "neuron_dependence": facts.law.entries is not None,
            "layer_dependence": facts.in_a_chain,
        }
        return fixed_variances and needs[quantity]

    def _on_decay(self, quantity: str, layer: int) -> Claim:
        decay, widths = DECAYS[quantity], self.widths[layer - 1]
        values, errors = self._series(quantity, layer)
        if (np.abs(values) < _ROUNDING).all():
            return Decided(decay.if_it_is_zero, HOLDS, "it is zero to rounding", layer=layer)
        if quantity != _DISTANCE:
            if self._is_exactly_zero(quantity, layer):
                return IsZero(
                    decay.if_it_is_zero, widths, values, errors, layer=layer, margin=MOMENT_MARGIN
                )
            # Beyond a dense chain we can't tell beforehand what is exactly zero.
            if not self._facts[layer - 1].in_a_chain and not (np.abs(values) > 4 * errors).any():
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
        if self._facts[layer - 1].law:  # a fresh matrix is as likely as its negative
            return IsZero("Skewness is zero", *measured, layer=layer, margin=MOMENT_MARGIN)
        # A neuron that carries its own past is correlated with its variance.
        return TendsToZero(
            "Skewness tends to zero", *measured, layer=layer, margin=MOMENT_MARGIN, what="it"
        )

    def _on_the_characteristic_function(self, layer: int) -> Iterator[Claim]:
        if not self._reference.knows_covariances:
            why = "the neurons' covariance has no formula"
            yield Decided(_CHARACTERISTIC, NOT_APPLICABLE, why, layer=layer)
            return
        if not all(facts.gaussian for facts in self._facts[max(0, layer - LAYERS) : layer]):
            return
        parts = [
            self._series(f"characteristic_{part}", layer) for part in ("real_gap", "imaginary")
        ]
        gaps, errors = np.stack(parts, -1)
        yield TendsToZero(
            _CHARACTERISTIC,
            self.widths[layer - 1],
            gaps,
            errors,
            layer=layer,
            margin=KERNEL_MARGIN,
            what="the difference",
        )

    def _on_the_exact_law(self, layer: int) -> Iterator[Claim]:
        law = self._facts[layer - 1].law
        assert law is not None
        families = {GAUSSIANITY: law.gaussian, INDEPENDENCE: law.entries is not None}
        statements = {GAUSSIANITY: "exactly Gaussian", INDEPENDENCE: "exactly independent"}
        for family in (family for family, is_exact in families.items() if is_exact):
            p_values = [
                test.outcome.p_value
                for result in self._results
                for test in result.tests
                if (test.family, test.layer) == (family, layer) and test.name in _OF_ONE_LAYER
            ]
            yield PassesTests(
                f"Neurons are {statements[family]}", p_values, self._draws, layer=layer
            )

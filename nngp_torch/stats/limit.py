"""Whether, and how fast, sampled networks reach the Gaussian-process limit."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from ..networks.network import Network
from ..theory.expectations import jumps
from .claims import (
    Ladder,
    Ruling,
    plain_ladder,
    rule_on_limit,
    rule_on_rate,
    rule_on_tests,
    rule_on_vanishing,
    rule_on_zero,
)
from .rung import GAUSSIANITY, INDEPENDENCE, Rung
from .verdicts import HOLDS, NOT_APPLICABLE, Judge, Verdict

KERNEL_MARGIN, MOMENT_MARGIN = 0.01, 0.05
_CLAIMS_EACH_LAYER = 9
_HEAVY_SPREAD = 0.75  # of log tr K; ReLU reaches it where Σ 1/n is 0.15
_HEAVY_INVERSE_WIDTHS = 0.15
_SCARCE = 0.25
_NOISY = 0.1  # relative error of the RMS error, above which a few networks dominate it

_MEAN_KERNEL = "Mean kernel tends to the recursion"
_CHARACTERISTIC = "Z (eq. 7) tends to its Gaussian value"
_NO_THEORY = NOT_APPLICABLE, "there is no theory for a user's own module"

# quantity: (exponent, claim if it decays, claim if it is exactly zero)
RATES = {
    "kernel_rms_error": (-0.5, "Kernel error falls as 1/√N", "Kernel error is zero"),
    "excess_kurtosis": (-1.0, "Excess kurtosis falls as 1/N", "Excess kurtosis is zero"),
    "neuron_dependence": (
        -1.0,
        "Dependence between neurons falls as 1/N",
        "Squares of neurons are uncorrelated",
    ),
    "layer_dependence": (
        -1.0,
        "Dependence between layers falls as 1/N",
        "Squares in adjacent layers are uncorrelated",
    ),
}


class LimitAnalysis:
    """`verdicts`, the fitted `exponents`, and which widths are `reliable` [L, widths]."""

    def __init__(self, net: Network, rungs: list[Rung], analyses: int = 1) -> None:
        self._net, self._rungs = net, rungs
        draws = min(rung.draws for rung in rungs)
        self._judge = Judge(_CLAIMS_EACH_LAYER * net.depth * analyses, draws)
        # A module doesn't declare its fixed widths, but they show.
        still = [
            n for n, (a, b) in enumerate(zip(rungs[0].widths, rungs[-1].widths), start=1) if a == b
        ]
        self.fixed_layers = still if len(rungs) > 1 and not net.wired else list(net.fixed_widths)
        self.exponents: list[dict[str, Any]] = []
        self.verdicts: list[Verdict] = []
        self.reliable: list[np.ndarray] = []
        for layer, ladder in enumerate(self._ladders(), start=1):
            self.reliable.append(ladder.usable)
            for claim, (status, reason) in self._rulings(layer, ladder):
                self.verdicts.append(Verdict(claim, status, reason, layer))

    def series(self, quantity: str, layer: int) -> tuple[np.ndarray, np.ndarray]:
        """One quantity's estimates and errors over the widths."""
        pairs = [[float(each[layer - 1]) for each in r.quantities[quantity]] for r in self._rungs]
        values, errors = np.array(pairs).T
        return values, errors

    def _ladders(self) -> Iterator[Ladder]:
        base = plain_ladder(np.array([float(r.width) for r in self._rungs]), self._judge.draws)
        heavy, growing = np.zeros(len(self._rungs), bool), np.zeros(len(self._rungs))
        bottleneck, jumped, scarcity = False, False, np.zeros(len(self._rungs))
        jumping = {phi for phi in {each.activation for each in self._net.layers} if jumps(phi)}
        for index, layer in enumerate(self._net.layers):
            bottleneck |= index + 1 in self.fixed_layers
            if index + 1 not in self.fixed_layers:
                growing += [1 / rung.widths[index] for rung in self._rungs]
            # A bottleneck's spread is no reason to wait for larger widths: it never goes away.
            spread = np.array([float(rung.log_spread[index]) for rung in self._rungs])
            heavy |= growing > _HEAVY_INVERSE_WIDTHS if bottleneck else spread > _HEAVY_SPREAD
            rms, error = self.series("kernel_rms_error", index + 1)
            noisy = (error > _NOISY * rms) & (rms > 1e-6) & (not bottleneck)
            # Above a jump, what must be small is 1 / the number of neurons that tell two inputs apart.
            jumped |= layer.activation in jumping
            if jumped and index:
                gap = self._rungs[0].probe.least_gap(index)
                scarcity = np.maximum(
                    scarcity, [2 / (gap * r.widths[index - 1]) for r in self._rungs]
                )
            scarce = (scarcity > _SCARCE) & (not bottleneck)
            if scarce.any():
                obstacle = (
                    f"up to N = {base.widths[scarce].max():.0f} too few neurons tell the closest inputs "
                    "apart, and the activation jumps; use larger widths"
                )
            elif heavy.any():
                obstacle = (
                    f"up to N = {base.widths[heavy].max():.0f} the kernel is so heavy-tailed "
                    "(Σ 1/n is large) that averages and their errors mislead; use larger widths"
                )
            else:
                obstacle = "a few networks dominate the averages; use more draws"
            usable = base.usable & ~heavy & ~noisy & ~scarce
            yield Ladder(
                base.widths,
                usable,
                obstacle if base.usable.any() else base.obstacle,
                np.maximum(rms**2, 2 * scarcity),
            )

    def _rulings(self, layer: int, ladder: Ladder) -> Iterator[tuple[str, Ruling]]:
        judge = self._judge
        laws = [each.law for each in self._net.layers[:layer]]
        if any(law.moments <= 2 for law in laws):  # no average of activities means anything
            values, errors = np.array(
                [[each[layer - 1] for each in r.bounded_error] for r in self._rungs]
            ).T
            everywhere = plain_ladder(ladder.widths, judge.draws)
            yield (
                "Kernel tends to the recursion",
                rule_on_vanishing(judge, everywhere, values, errors)[0],
            )
            return
        if self._net.wired:
            yield from self._on_the_mean_kernel(layer, ladder)
        else:
            yield from ((claim, _NO_THEORY) for claim in (_MEAN_KERNEL, _CHARACTERISTIC))
        for quantity in RATES:
            if quantity != "layer_dependence" or layer > 1:
                yield self._on_decay(quantity, layer, ladder)
        skewness = self.series("skewness", layer)
        if self._net.wired and (layer == 1 or not self._net.shares_neurons):
            yield "Skewness is zero", rule_on_zero(judge, ladder, *skewness, MOMENT_MARGIN, "it")
        else:  # a neuron that carries its own past is correlated with its variance
            values, errors = (each[:, None] for each in skewness)
            yield (
                "Skewness tends to zero",
                rule_on_limit(
                    judge, ladder, values, errors, MOMENT_MARGIN, "it", MOMENT_MARGIN / 2
                ),
            )
        if not self._net.wired:
            return
        parts = [self.series(f"characteristic_{n}", layer) for n in ("real_gap", "imaginary")]
        gaps, errors = np.stack(parts, -1)
        yield (
            _CHARACTERISTIC,
            rule_on_limit(
                judge,
                ladder.only(np.isfinite(gaps).all(1)),
                gaps,
                errors,
                KERNEL_MARGIN,
                "the difference",
            ),
        )
        exact = (
            (GAUSSIANITY, "Gaussian", laws[0].gaussian),
            (INDEPENDENCE, "independent", laws[0].entries),
        )
        for family, claim, expected in exact:
            if layer == 1 and expected:
                p_values = [
                    outcome.p_value
                    for rung in self._rungs
                    for kind, at, name, outcome in rung.tests
                    if (kind, at) == (family, 1) and name not in rung.quantities
                ]
                yield f"Neurons are exactly {claim}", rule_on_tests(judge, p_values)

    def _on_the_mean_kernel(self, layer: int, ladder: Ladder) -> Iterator[tuple[str, Ruling]]:
        rows, columns = torch.triu_indices(*self._rungs[0].probe.kernels.shape[1:])
        gaps, errors = (
            torch.stack(
                [r.kernel_gaps[part][layer - 1, rows, columns] for r in self._rungs]
            ).numpy()
            for part in (0, 1)
        )
        what = "the relative difference"
        yield (
            _MEAN_KERNEL,
            rule_on_limit(self._judge, ladder, gaps, errors, KERNEL_MARGIN, what),
        )
        # Above layer 1, a mean is exact only while the map from the layer below is linear.
        if not self._net.layers[0].law.gaussian or (layer > 1 and not self._net.plain):
            return
        above_first = [each.activation for each in self._net.layers[1:layer]]
        if all(phi.name == "identity" and phi.degree for phi in above_first):
            exact, claim = np.ones(len(rows), bool), "Mean kernel has no bias"
        elif all(phi.degree == 1 for phi in above_first):
            exact, claim = (rows == columns).numpy(), "Mean kernel has no bias on the diagonal"
        else:
            return
        gaps, errors = gaps[:, exact], errors[:, exact]
        yield claim, rule_on_zero(self._judge, ladder, gaps, errors, KERNEL_MARGIN, what)

    def _vanishes(self, quantity: str, layer: int) -> bool:
        """Whether it is zero at every width, as it is above a layer whose variances don't vary."""
        if not self._net.wired or (layer > 1 and not self._net.plain):
            return False
        law = self._net.layers[layer - 1].law
        needs = {"excess_kurtosis": law.gaussian, "neuron_dependence": law.entries is not None}
        return needs.get(quantity, True) and all(r.fixed_variances[layer - 1] for r in self._rungs)

    def _on_decay(self, quantity: str, layer: int, ladder: Ladder) -> tuple[str, Ruling]:
        expected, decays, vanishes = RATES[quantity]
        values, errors = self.series(quantity, layer)
        if quantity == "kernel_rms_error":
            if (values < 1e-6).all():
                return vanishes, (HOLDS, "every network has the limit kernel, to rounding")
        elif self._vanishes(quantity, layer):
            return vanishes, rule_on_zero(self._judge, ladder, values, errors, MOMENT_MARGIN, "it")
        ruling, fit = rule_on_rate(self._judge, ladder, values, errors, expected)
        if fit is None and quantity != "kernel_rms_error" and not self._net.plain:
            # Beyond an MLP we can't tell beforehand what is exactly zero.
            zero = rule_on_zero(self._judge, ladder, values, errors, MOMENT_MARGIN / 10, "it")
            if zero[0] == HOLDS and not (np.abs(values) > 4 * errors).any():
                return vanishes, zero
        if fit:
            self.exponents.append(fit.row(quantity, layer, expected))
        return decays, ruling

"""The estimates and tests at one width."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, cast

import torch
from scipy import special
from torch import Tensor

from ...inputs import correlations
from ...primitives import triangles
from ...sampling.accumulators import Moments, Tally
from ..dependence import hsic_test, kernel_features
from ..gaussianity import Outcome, mahalanobis_test, marginal_test, whitener
from . import characteristic
from .layer_facts import LayerFacts
from .measurement import KernelErrors, frobenius_norm
from .neuron_moments import moment_statistics
from .reference import Reference

GAUSSIANITY, INDEPENDENCE = "gaussianity", "independence"
_MOMENT_TESTS = {
    "skewness": GAUSSIANITY,
    "excess_kurtosis": GAUSSIANITY,
    "neuron_dependence": INDEPENDENCE,
    "layer_dependence": INDEPENDENCE,
}


class Estimate(NamedTuple):
    value: Tensor
    stderr: Tensor

    def where(self, defined: Tensor) -> "Estimate":
        return Estimate(self.value.where(defined, torch.nan), self.stderr)


class Test(NamedTuple):
    family: str
    layer: int
    name: str
    outcome: Outcome


def _back_to(met: list[bool], layers: int) -> Tensor:
    """[L]: whether a layer meets a condition, and so many below it do too."""
    return torch.tensor([all(met[max(0, n - layers) : n + 1]) for n in range(len(met))])


@dataclass(frozen=True)
class WidthResult:
    reference: Reference
    facts: list[LayerFacts]
    width: int
    tally: Tally

    @cached_property
    def widths(self) -> list[int]:
        return [round(n) for n in self.tally["widths"].mean.tolist()]

    @property
    def kernels(self) -> Moments:
        """Of the lower triangles [L, P (P + 1) / 2] of K¹ … Kᴸ."""
        return cast(Moments, self.tally["triangles"])

    @property
    def draws(self) -> int:
        return self.kernels.count

    @cached_property
    def _kernel_errors(self) -> tuple[KernelErrors, KernelErrors]:
        """Their means, and the standard errors of those."""
        return KernelErrors(*self.tally["errors"].mean), KernelErrors(*self.tally["errors"].stderr)

    @cached_property
    def quantities(self) -> dict[str, Estimate]:
        """Estimates [L] by name. NaN marks one that doesn't exist at a layer."""
        has_limit, of_kernels = self.reference.has_limit[1:], {}
        if has_limit.any():
            of_kernels = {name: each.where(has_limit) for name, each in self._distances.items()}
        if not has_limit.all():
            of_kernels["kernel_spread"] = self._spread.where(~has_limit)
        return of_kernels | self._of_neurons

    @property
    def _of_neurons(self) -> dict[str, Estimate]:
        tested, found = [each.neurons_are_tested for each in self.facts], {}
        for name, estimate in moment_statistics(self.tally["neurons"], self.widths).items():
            below = 1 if name == "layer_dependence" else 0
            found[name] = Estimate(*estimate).where(_back_to(tested, below))
        if self.reference.knows_covariances:
            z = self.tally["characteristic"]
            defined = _back_to([each.gaussian for each in self.facts], characteristic.LAYERS - 1)
            gap = z.mean[:, 0] - characteristic.predicted(len(self.widths))
            found["characteristic_real_gap"] = Estimate(gap, z.stderr[:, 0]).where(defined)
            imaginary = Estimate(z.mean[:, 1], z.stderr[:, 1])
            found["characteristic_imaginary"] = imaginary.where(defined)
        return found

    @property
    def _distances(self) -> dict[str, Estimate]:
        """From the limit, whose own error counts if it was sampled."""
        (mean, stderr), own_error = self._kernel_errors, self.reference.relative_error
        rms, square_error = mean.square.sqrt(), torch.hypot(stderr.square, 2 * own_error.square())
        return {
            "kernel_rms_error": Estimate(rms, (square_error / (2 * rms)).nan_to_num()),
            "kernel_bias": Estimate(
                mean.along_the_limit, torch.hypot(stderr.along_the_limit, own_error)
            ),
        }

    @property
    def _spread(self) -> Estimate:
        """Of the kernel about this width's own mean, in units of that mean's size."""
        deviation = frobenius_norm(self.kernels.std)
        spread = deviation / frobenius_norm(self.kernels.mean)
        # The noise of the squared distance from the pilot's kernel bounds that of the spread's square.
        in_pilot_units = deviation / torch.linalg.matrix_norm(self.reference.kernels[1:])
        relative_error = self._kernel_errors[1].square / (2 * in_pilot_units.square())
        return Estimate(spread, (relative_error * spread).nan_to_num())

    @property
    def bounded_error(self) -> Estimate:
        mean, stderr = self._kernel_errors
        return Estimate(mean.bounded, stderr.bounded)

    @cached_property
    def kernel_gaps(self) -> Estimate:
        """Mean kernel minus limit [L, the reference's `entries`], in units of √(K_μμ K_νν)."""
        kernel, entries = self.kernels, self.reference.entries
        kernel = Moments(
            kernel.count, kernel.mean[:, entries.places], kernel.spread[:, entries.places]
        )
        theory, size = entries.of(self.reference.kernels[1:]), entries.sizes[1:]
        # Rounding, and events too rare to have been drawn, don't show in the spread.
        floor = 1e-7 + 3 / (self.draws * torch.tensor(self.widths, dtype=torch.float64))
        error = torch.hypot(kernel.stderr / size, floor[:, None])
        return Estimate((kernel.mean - theory) / size, error)

    @cached_property
    def fixed_variances(self) -> Tensor:
        """[L+1]: whether the kernel's diagonal is the same in every network."""
        mean, spread = (
            triangles.diagonal(each) for each in (self.kernels.mean, self.kernels.spread)
        )
        are_fixed = (Moments(self.draws, mean, spread).std <= 1e-7 * mean).all(1)
        return torch.cat([are_fixed.new_ones(1), are_fixed])

    def neuron(self, layer: int, which: int = 0) -> Tensor:
        """The first or last neuron's h [draws, tested], in units of its predicted deviation."""
        mean, covariance = (each[layer - 1] for each in self._normal_law)
        h = self.tally["raw"].values[:, layer - 1, :, which].double()
        return (h - mean) / covariance.diagonal().sqrt().clamp(min=1e-150)

    @cached_property
    def _normal_law(self) -> tuple[Tensor, Tensor]:
        """The normal law to test against. A measured one rests on all neurons, so it is nearly exact."""
        if self.reference.knows_covariances:
            covariance = correlations(self.reference.covariances)
            return torch.zeros_like(covariance[:, 0]), covariance
        second = self.tally["second"].mean
        mean = second[:, -1, :-1]
        return mean, second[:, :-1, :-1] - mean[:, None] * mean[..., None]

    @cached_property
    def tests(self) -> list[Test]:
        return [*self._tests_of_samples(), *self._tests_of_means()]

    def _tests_of_samples(self) -> Iterator[Test]:
        below = None
        for layer, covariance in enumerate(correlations(self._normal_law[1]), start=1):
            whiten = whitener(covariance)
            varies = whiten.shape[1] > 0
            if not (varies and self.facts[layer - 1].neurons_are_tested):
                below = None
                continue
            white = self.neuron(layer) @ whiten
            yield Test(GAUSSIANITY, layer, "marginal_ks", marginal_test(self.neuron(layer)))
            yield Test(GAUSSIANITY, layer, "mahalanobis_ks", mahalanobis_test(white))
            first, last = kernel_features(white), kernel_features(self.neuron(layer, 1) @ whiten)
            if self.widths[layer - 1] > 1:
                yield Test(INDEPENDENCE, layer, "neuron_hsic", hsic_test(first, last))
            if below is not None:
                yield Test(INDEPENDENCE, layer, "layer_hsic", hsic_test(first, below))
            below = last

    def _tests_of_means(self) -> Iterator[Test]:
        families = _MOMENT_TESTS | {"characteristic_real_gap": GAUSSIANITY}
        for name, family in ((n, f) for n, f in families.items() if n in self.quantities):
            values, errors = self.quantities[name]
            for layer, z in enumerate((values / errors).tolist(), start=1):
                if abs(z) < torch.inf:
                    yield Test(family, layer, name, Outcome(z, float(2 * special.ndtr(-abs(z)))))

"""The estimates and tests at one width."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from scipy import special
from torch import Tensor

from ..inputs import entry_sizes
from ..sampling.accumulators import Tally
from . import characteristic
from .dependence import hsic_test, kernel_features
from .gaussianity import Outcome, mahalanobis_test, marginal_test, whitener
from .neuron_moments import moment_statistics
from .probe import Probe, correlations

GAUSSIANITY, INDEPENDENCE = "gaussianity", "independence"
_MOMENT_TESTS = {
    "skewness": GAUSSIANITY,
    "excess_kurtosis": GAUSSIANITY,
    "neuron_dependence": INDEPENDENCE,
    "layer_dependence": INDEPENDENCE,
}


@dataclass(frozen=True)
class Rung:
    probe: Probe
    width: int
    tally: Tally

    @cached_property
    def widths(self) -> list[int]:
        return [round(n) for n in self.tally["widths"].mean.tolist()]

    @property
    def draws(self) -> int:
        return int(self.tally["kernel"].count)

    @cached_property
    def quantities(self) -> dict[str, tuple[Tensor, Tensor]]:
        """Estimates [L] and their errors. NaN marks one that doesn't exist at a layer."""
        errors, z = self.tally["errors"], self.tally["characteristic"]
        rms = errors.mean[0].sqrt()
        of_neurons = moment_statistics(self.tally["neurons"], self.widths)
        if not self.probe.predicts:  # the spread about the mean kernel, in units of its size
            kernel, pilot = self.tally["kernel"], self.probe.kernels[1:]
            spread = torch.linalg.matrix_norm(kernel.std[1:]) / torch.linalg.matrix_norm(
                kernel.mean[1:]
            )
            measured = (
                spread * torch.linalg.matrix_norm(kernel.mean[1:]) / torch.linalg.matrix_norm(pilot)
            )
            error = (errors.stderr[0] / (2 * measured.square()) * spread).nan_to_num()
            return {"kernel_rms_error": (spread, error), **of_neurons}
        limit = characteristic.predicted(len(self.widths))
        return {
            "kernel_rms_error": (rms, (errors.stderr[0] / (2 * rms)).nan_to_num()),
            "kernel_bias": (errors.mean[1], errors.stderr[1]),
            **of_neurons,
            "characteristic_real_gap": (z.mean[:, 0] - limit, z.stderr[:, 0]),
            "characteristic_imaginary": (z.mean[:, 1], z.stderr[:, 1]),
        }

    @property
    def bounded_error(self) -> tuple[Tensor, Tensor]:
        return self.tally["errors"].mean[4], self.tally["errors"].stderr[4]

    @cached_property
    def kernel_gaps(self) -> tuple[Tensor, Tensor]:
        """Mean kernel minus limit [L, P, P] in units of √(K_μμ K_νν), and its error."""
        kernel, theory = self.tally["kernel"], self.probe.kernels[1:]
        size = entry_sizes(theory)
        # Rounding, and events too rare to have been drawn, don't show in the spread.
        floor = 1e-7 + 3 / (self.draws * torch.tensor(self.widths, dtype=torch.float64))
        error = torch.hypot(kernel.stderr[1:] / size, floor[:, None, None])
        return (kernel.mean[1:] - theory) / size, error

    @cached_property
    def log_spread(self) -> Tensor:
        """Var log tr K [L] if it is lognormal. Unlike that variance, it survives dead networks."""
        ratio, root = self.tally["errors"].mean[2:4]
        return (4 * (ratio / root.square()).log()).nan_to_num(nan=torch.inf)

    @cached_property
    def fixed_variances(self) -> Tensor:
        """[L+1]: whether the kernel's diagonal is the same in every network."""
        kernel = self.tally["kernel"]
        return (kernel.std <= 1e-7 * kernel.mean).diagonal(dim1=1, dim2=2).all(1)

    def neuron(self, layer: int, which: int = 0) -> Tensor:
        """The first or last neuron's h [draws, tested], in units of its predicted deviation."""
        mean, covariance = (each[layer - 1] for each in self._reference)
        h = self.tally["raw"].values[:, layer - 1, :, which].double()
        return (h - mean) / covariance.diagonal().sqrt().clamp(min=1e-150)

    @cached_property
    def _reference(self) -> tuple[Tensor, Tensor]:
        """The normal law to test against. A measured one rests on all neurons, so it is nearly exact."""
        if self.probe.predicts:
            covariance = correlations(self.probe.covariances)
            return torch.zeros_like(covariance[:, 0]), covariance
        second = self.tally["second"].mean
        mean = second[:, -1, :-1]
        return mean, second[:, :-1, :-1] - mean[:, None] * mean[..., None]

    @cached_property
    def tests(self) -> list[tuple[str, int, str, Outcome]]:
        """(family, layer, test, outcome) for every test."""
        return [*self._tests_of_samples(), *self._tests_of_means()]

    def _tests_of_samples(self) -> Iterator[tuple[str, int, str, Outcome]]:
        below = None
        for layer, covariance in enumerate(correlations(self._reference[1]), start=1):
            whiten = whitener(covariance)
            white = self.neuron(layer) @ whiten
            yield GAUSSIANITY, layer, "marginal_ks", marginal_test(self.neuron(layer))
            yield GAUSSIANITY, layer, "mahalanobis_ks", mahalanobis_test(white)
            first, last = kernel_features(white), kernel_features(self.neuron(layer, 1) @ whiten)
            if self.widths[layer - 1] > 1:
                yield INDEPENDENCE, layer, "neuron_hsic", hsic_test(first, last)
            if below is not None:
                yield INDEPENDENCE, layer, "layer_hsic", hsic_test(first, below)
            below = last

    def _tests_of_means(self) -> Iterator[tuple[str, int, str, Outcome]]:
        families = _MOMENT_TESTS | {"characteristic_real_gap": GAUSSIANITY}
        for name, family in ((n, f) for n, f in families.items() if n in self.quantities):
            values, errors = self.quantities[name]
            for layer, z in enumerate((values / errors).tolist(), start=1):
                if abs(z) < torch.inf:
                    yield family, layer, name, Outcome(z, float(2 * special.ndtr(-abs(z))))

"""Do the 1/N terms of the kernel's mean and covariance match sampled networks?"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

import nngp_torch as nngp
from nngp_torch import stats
from nngp_torch.arguments import whole_number
from nngp_torch.lab import Experiment, Findings, Row, Study
from nngp_torch.sampling import THEORY_ERROR, ControlVariate, Tally

from .figures.corrections import plot

MARGIN = 0.1  # of the largest coefficient
NEGLIGIBLE = 1e-6  # a coefficient that the theory can't tell from zero
_INTEGRATION_MARGIN = 4  # from the estimated error of an integral to a bound on it


@dataclass(frozen=True)
class Prediction:
    """For layers 1 … L. The coefficients of 1/N are in units of `size`."""

    limit: Tensor  # [L, entries]
    size: Tensor  # √(K_μμ K_νν), [L, entries]
    shift: Tensor  # [L, entries]
    covariance: Tensor  # [L, pairs of entries]
    covariance_error: Tensor  # from the integration


@dataclass(frozen=True)
class Estimates:
    """Of one quantity: [widths, L, ...], or [widths, ...] for one layer."""

    values: np.ndarray
    errors: np.ndarray

    def of_layer(self, layer: int) -> "Estimates":
        return Estimates(self.values[:, layer - 1], self.errors[:, layer - 1])


@dataclass(frozen=True)
class Measurements:
    shift: Estimates  # times N
    covariance: Estimates  # times N
    kernel_bias: Estimates  # the shift along its predicted direction
    shift_remainder: Estimates  # that, less the prediction
    covariance_remainder: Estimates  # the sum of the diagonal's variances, less the prediction
    remainder_floor: np.ndarray  # the theory's own error in that, which its `errors` include


@dataclass
class Corrections(Experiment):
    """Everything is measured in units of √(K_μμ K_νν), over the entries μ ≤ ν."""

    plot = staticmethod(plot)

    def __post_init__(self) -> None:
        feature = "experiment=corrections"
        self.chain, self.x = nngp.dense_chain(self.job.net, self.job.inputs(), feature)
        self.chain.require_gaussian(feature)
        self.chain.require_activations(feature)
        self.chain.source.require_limit()
        self.reported = torch.tensor(self.chain.observed[1:])
        points = whole_number("data.points", len(self.x), high=8)
        self.mu, self.nu = torch.triu_indices(points, points)
        self.first, self.second = torch.triu_indices(len(self.mu), len(self.mu))  # pairs of entries
        self.on_diagonal = self.mu == self.nu
        self._control_variates: dict[int, ControlVariate] = {}

    def studies(self) -> dict[int, Study]:
        """The control variate needs every dense layer's kernel, reported or not."""
        net = nngp.as_mlp(self.chain)
        return {n: Study(net, self.chain.features(self.job.inputs(n)), n) for n in self.job.widths}

    @cached_property
    def theory(self) -> Prediction:
        # Of the network that is drawn, which has a module's limit variances at every width.
        net, x, layers = nngp.as_mlp(self.chain), self.chain.features(self.x), self.reported
        limit, terms = nngp.kernels(net, x)[layers], nngp.corrections(net, x, covariance=True)
        assert terms.covariance is not None
        assert terms.covariance_error is not None
        mu, nu, a, b = self.mu, self.nu, self.first, self.second
        size = nngp.entry_sizes(limit)[:, mu, nu]
        covariance, error = (
            each[layers][:, mu[a], nu[a], mu[b], nu[b]] / size[:, a] / size[:, b]
            for each in (terms.covariance, terms.covariance_error)
        )
        return Prediction(
            limit[:, mu, nu], size, terms.mean[layers][:, mu, nu] / size, covariance, error
        )

    def prepare(self) -> None:
        _ = self.theory

    def measure(self, chunk: nngp.Chunk) -> dict[str, Tensor]:
        device = chunk.kernels.device
        if chunk.width not in self._control_variates:
            made = ControlVariate(self.chain, self.x, chunk.width, device)
            self._control_variates[chunk.width] = made
        control_variate = self._control_variates[chunk.width]
        limit, size = self.theory.limit.to(device), self.theory.size.to(device)
        plain, steady = (
            (kernels[:, self.reported][..., self.mu, self.nu] - limit) / size
            for kernels in (chunk.kernels, control_variate(chunk.kernels))
        )
        squares = control_variate.squares(chunk.kernels)[:, self.reported - 1]
        direction = torch.nn.functional.normalize(self.theory.shift.to(device), dim=1, eps=1e-6)
        return {
            "shift": steady,
            "products": plain[..., self.first] * plain[..., self.second],
            "bias": (steady * direction).sum(2),
            "trace": (squares / size[:, self.on_diagonal].square()).sum(2),
        }

    def analyse(self, tallies: dict[int, Tally]) -> Findings:
        found, widths = self._measurements(tallies), list(tallies)
        by_layer = self.widths_by_layer(tallies)
        claims = [
            claim
            for layer, in_chain in enumerate(self.chain.observed[1:], start=1)
            for claim in self._claims(layer, by_layer[in_chain - 1], found)
        ]
        mu, nu = self.mu.tolist(), self.nu.tolist()
        entries = [{"mu": m, "nu": n} for m, n in zip(mu, nu)]
        pairs = [entries[a] | {"mu2": mu[b], "nu2": nu[b]} for a, b in zip(self.first, self.second)]
        tables = {
            "shift": list(_entry_rows(widths, entries, found.shift, self.theory.shift)),
            "covariance": list(
                _entry_rows(widths, pairs, found.covariance, self.theory.covariance)
            ),
            "orders": list(self._order_rows(widths, found)),
            "scaling": stats.exponent_rows(claims),
        }
        note = "Entries are N times the measurement, in units of √(K_μμ K_νν)."
        return Findings(tables, notes=[note], claims=claims)

    def _measurements(self, tallies: dict[int, Tally]) -> Measurements:
        def stacked(name: str) -> Estimates:
            parts = [tally[name] for tally in tallies.values()]
            return Estimates(np.stack([p.mean for p in parts]), np.stack([p.stderr for p in parts]))

        shift, products, bias, trace = map(stacked, ("shift", "products", "bias", "trace"))
        first, second, diagonal = self.first.numpy(), self.second.numpy(), self.on_diagonal.numpy()
        n = np.array(list(tallies), dtype=float)[:, None]
        n_by_entry = n[..., None]
        covariance = products.values - shift.values[..., first] * shift.values[..., second]
        variances = trace.values - (shift.values[..., diagonal] ** 2).sum(2)
        is_diagonal_variance = (first == second) & diagonal[first]
        predicted_variances = self.theory.covariance.numpy()[:, is_diagonal_variance].sum(1) / n
        predicted_bias = self.theory.shift.norm(dim=1).numpy() / n
        integration = self.theory.covariance_error.numpy()[:, is_diagonal_variance]
        floor = (NEGLIGIBLE + _INTEGRATION_MARGIN * integration).sum(1) / n
        return Measurements(
            shift=Estimates(
                n_by_entry * shift.values, n_by_entry * (shift.errors + THEORY_ERROR) + NEGLIGIBLE
            ),
            covariance=Estimates(
                n_by_entry * covariance, n_by_entry * products.errors + NEGLIGIBLE
            ),
            kernel_bias=bias,
            shift_remainder=Estimates(bias.values - predicted_bias, bias.errors + NEGLIGIBLE / n),
            covariance_remainder=Estimates(variances - predicted_variances, trace.errors + floor),
            remainder_floor=floor,
        )

    def _order_rows(self, widths: list[int], found: Measurements) -> Iterator[Row]:
        quantities = {
            "kernel_bias": found.kernel_bias,
            "shift_remainder": found.shift_remainder,
            "covariance_remainder": found.covariance_remainder,
        }
        for layer, in_chain in enumerate(self.chain.observed[1:], start=1):
            for place, width in enumerate(widths):
                for quantity, estimates in quantities.items():
                    yield self.studies_by_key[width].columns(in_chain) | {
                        "layer": layer,
                        "quantity": quantity,
                        "estimate": float(estimates.values[place, layer - 1]),
                        "stderr": float(estimates.errors[place, layer - 1]),
                    }

    def _claims(
        self, layer: int, widths: stats.Widths, found: Measurements
    ) -> Iterator[stats.Claim]:
        def tends_to(
            statement: str, measured: Estimates, predicted: np.ndarray, error: float = 0.0
        ) -> stats.Claim:
            unit = np.abs(predicted).max()
            return stats.TendsToZero(
                statement,
                widths,
                (measured.values - predicted) / unit,
                measured.errors / unit,
                layer=layer,
                margin=MARGIN,
                theory_error=(error + NEGLIGIBLE) / unit,
            )

        def falls_as(statement: str, quantity: str, measured: Estimates, power: int) -> stats.Claim:
            values, errors = measured.values, measured.errors
            return stats.FallsAs(
                statement, widths, values, errors, layer=layer, exponent=power, quantity=quantity
            )

        shift = self.theory.shift[layer - 1].numpy()
        if np.abs(shift).max() > NEGLIGIBLE:
            bias = found.kernel_bias.of_layer(layer)
            times_n = Estimates(widths.values * bias.values, widths.values * bias.errors)
            size = np.linalg.norm(shift, axis=0, keepdims=True)
            yield tends_to("N × shift tends to the prediction", found.shift.of_layer(layer), shift)
            yield falls_as("The bias falls as 1/N", "kernel_bias", bias, -1)
            yield tends_to("The shift's remainder is of higher order", times_n, size)
        covariance = self.theory.covariance[layer - 1].numpy()
        if np.abs(covariance).max() > NEGLIGIBLE:
            error = _INTEGRATION_MARGIN * float(self.theory.covariance_error[layer - 1].max())
            statement = "N × covariance tends to the prediction"
            yield tends_to(statement, found.covariance.of_layer(layer), covariance, error)
            # The 1/N term is exact in the first layer, and wherever the activation saturates.
            remainder = found.covariance_remainder.of_layer(layer)
            is_exact = (np.abs(remainder.values) <= found.remainder_floor[:, layer - 1]).all()
            if self.chain.observed[layer] > 1 and not is_exact:
                statement = "The covariance's remainder falls as 1/N²"
                yield falls_as(statement, "covariance_remainder", remainder, -2)


def _entry_rows(
    widths: list[int], entries: list[dict[str, int]], found: Estimates, predicted: Tensor
) -> Iterator[Row]:
    for layer, theory in enumerate(predicted.tolist(), start=1):
        measured = found.of_layer(layer)
        for width, values, errors in zip(
            widths, measured.values.tolist(), measured.errors.tolist()
        ):
            for entry, value, error, expected in zip(entries, values, errors, theory):
                numbers = {"estimate": value, "stderr": error, "theory": expected}
                yield {"width": width, "layer": layer, **entry, **numbers}

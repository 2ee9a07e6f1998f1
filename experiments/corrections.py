"""Do the 1/N terms of the kernel's mean and covariance match sampled networks?"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

import nngp_torch as nngp
from nngp_torch import stats
from nngp_torch.arguments import whole_number
from nngp_torch.inputs import entry_sizes
from nngp_torch.lab import Experiment, Findings
from nngp_torch.sampling.accumulators import Tally
from nngp_torch.sampling.control_variate import THEORY_ERROR, ControlVariate

from .figures.corrections import plot

MARGIN = 0.1  # of the largest coefficient
NEGLIGIBLE = 1e-6  # a coefficient that the theory can't tell from zero


@dataclass
class Corrections(Experiment):
    """Everything is measured in units of √(K_μμ K_νν), over the entries μ ≤ ν."""

    plot = staticmethod(plot)

    def __post_init__(self) -> None:
        self.net, self.x = self.job.mlp("corrections"), self.job.inputs()
        self.net.require_gaussian("experiment=corrections")
        self.net.require_limit()
        points = whole_number("data.points", len(self.x), high=8)
        self.u, self.v = torch.triu_indices(points, points)
        self.a, self.b = torch.triu_indices(len(self.u), len(self.u))
        self._steadiers: dict[int, ControlVariate] = {}

    @cached_property
    def theory(self) -> dict[str, Tensor]:
        limit, terms = nngp.kernels(self.net, self.x)[1:], nngp.corrections(self.net, self.x, True)
        assert terms.covariance is not None
        assert terms.covariance_error is not None
        u, v, a, b, size = self.u, self.v, self.a, self.b, entry_sizes(limit)[:, self.u, self.v]
        covariance, error = (
            each[1:, u[a], v[a], u[b], v[b]] / size[:, a] / size[:, b]
            for each in (terms.covariance, terms.covariance_error)
        )
        shift = terms.mean[1:, u, v] / size
        return {
            "limit": limit[:, u, v],
            "size": size,
            "shift": shift,
            "covariance": covariance,
            "error": error,
        }

    def prepare(self) -> None:
        _ = self.theory

    def measure(self, chunk: nngp.Chunk) -> dict[str, Tensor]:
        device = chunk.kernels.device
        if chunk.width not in self._steadiers:
            self._steadiers[chunk.width] = ControlVariate(self.net, self.x, chunk.width, device)
        steadier = self._steadiers[chunk.width]
        limit, size, predicted = (
            self.theory[name].to(device) for name in ("limit", "size", "shift")
        )
        plain, steady = (
            (each[:, 1:, self.u, self.v] - limit) / size
            for each in (chunk.kernels, steadier(chunk.kernels))
        )
        direction = torch.nn.functional.normalize(predicted, dim=1, eps=1e-6)
        return {
            "shift": steady,
            "products": plain[..., self.a] * plain[..., self.b],
            "bias": (steady * direction).sum(2),
            "trace": (steadier.squares(chunk.kernels) / size[:, self.u == self.v].square()).sum(2),
        }

    def _at_width(self, n: int, tally: Tally) -> dict[str, tuple[Tensor, Tensor]]:
        shift, products, bias, trace = (tally[k] for k in ("shift", "products", "bias", "trace"))
        covariance = products.mean - shift.mean[:, self.a] * shift.mean[:, self.b]
        diagonal = self.u == self.v
        leading = self.theory["covariance"][:, (self.a == self.b) & diagonal[self.a]].sum(1) / n
        remainder = trace.mean - shift.mean[:, diagonal].square().sum(1) - leading
        return {
            "shift": (n * shift.mean, n * (shift.stderr + THEORY_ERROR) + 1e-6),
            "covariance": (n * covariance, n * products.stderr + 1e-6),
            "kernel_bias": (bias.mean, bias.stderr),
            "shift_remainder": (bias.mean - self.theory["shift"].norm(dim=1) / n, bias.stderr),
            "covariance_remainder": (remainder, trace.stderr),
        }

    def analyse(self, tallies: dict[Any, Tally]) -> Findings:
        found = {n: self._at_width(n, tally) for n, tally in tallies.items()}
        tables: dict[str, list[dict[str, Any]]] = {
            "shift": [],
            "covariance": [],
            "orders": [],
        }
        mu, nu = self.u.tolist(), self.v.tolist()
        entries = {
            "shift": [{"mu": m, "nu": n} for m, n in zip(mu, nu)],
            "covariance": [
                {"mu": mu[a], "nu": nu[a], "mu2": mu[b], "nu2": nu[b]}
                for a, b in zip(self.a, self.b)
            ],
        }
        claims: list[stats.Claim] = []
        for index, widths in enumerate(self.widths_by_layer(tallies)):
            for n, results in found.items():
                for name, (values, errors) in results.items():
                    if name in entries:
                        numbers = zip(
                            *(t[index].tolist() for t in (values, errors, self.theory[name]))
                        )
                        tables[name] += [
                            {"width": n, "layer": index + 1}
                            | entry
                            | dict(zip(("estimate", "stderr", "theory"), row))
                            for entry, row in zip(entries[name], numbers)
                        ]
                    else:
                        row = {
                            "quantity": name,
                            "estimate": float(values[index]),
                            "stderr": float(errors[index]),
                        }
                        tables["orders"].append(self.studies_by_key[n].columns(index + 1) | row)
            series = {
                name: np.array(
                    [[t[index].numpy() for t in found[n][name]] for n in found]
                ).swapaxes(0, 1)
                for name in results
            }
            claims += self._claims(index + 1, widths, series)
        tables["scaling"] = stats.exponent_rows(claims)
        note = "Entries are N times the measurement, in units of √(K_μμ K_νν)."
        return Findings(tables, notes=[note], claims=claims)

    def _claims(
        self, layer: int, widths: stats.Widths, series: dict[str, np.ndarray]
    ) -> Iterator[stats.Claim]:
        shift, covariance, integration_error = (
            self.theory[name][layer - 1].numpy() for name in ("shift", "covariance", "error")
        )

        def tends_to(
            statement: str, measured: np.ndarray, predicted: np.ndarray, error: float = 0.0
        ) -> stats.Claim:
            (values, errors), unit = measured, np.abs(predicted).max()
            return stats.TendsToZero(
                statement,
                widths,
                (values - predicted) / unit,
                errors / unit,
                layer=layer,
                margin=MARGIN,
                theory_error=(error + NEGLIGIBLE) / unit,
            )

        def falls_as(statement: str, quantity: str, exponent: float) -> stats.Claim:
            values, errors = series[quantity]
            return stats.FallsAs(
                statement, widths, values, errors, layer=layer, exponent=exponent, quantity=quantity
            )

        if np.abs(shift).max() > NEGLIGIBLE:
            yield tends_to("N × shift tends to the prediction", series["shift"], shift)
            yield falls_as("The bias falls as 1/N", "kernel_bias", -1)
            bias, size = (
                series["kernel_bias"] * widths.values,
                np.linalg.norm(shift, axis=0, keepdims=True),
            )
            yield tends_to("The shift's remainder is of higher order", bias, size)
        if np.abs(covariance).max() > NEGLIGIBLE:
            statement, error = "N × covariance tends to the prediction", integration_error.max()
            yield tends_to(statement, series["covariance"], covariance, 4 * error)
            if layer > 1:
                statement = "The covariance's remainder falls as 1/N²"
                yield falls_as(statement, "covariance_remainder", -2)

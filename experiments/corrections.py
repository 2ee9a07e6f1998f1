"""Do the 1/N terms of the kernel's mean and covariance match sampled networks?"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

import nngp_torch as nngp
from nngp_torch.arguments import whole_number
from nngp_torch.inputs import entry_sizes
from nngp_torch.lab import Experiment, Findings, Verdict
from nngp_torch.sampling.accumulators import Tally
from nngp_torch.sampling.control_variate import THEORY_ERROR, ControlVariate
from nngp_torch.stats import claims
from nngp_torch.stats.verdicts import Judge

from .figures.corrections import plot

MARGIN = 0.1  # of the largest coefficient
DEEPEST = 0.35
EXPONENTS = {"kernel_bias": -1.0, "covariance_remainder": -2.0}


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
            "scaling": [],
        }
        mu, nu = self.u.tolist(), self.v.tolist()
        entries = {
            "shift": [{"mu": m, "nu": n} for m, n in zip(mu, nu)],
            "covariance": [
                {"mu": mu[a], "nu": nu[a], "mu2": mu[b], "nu2": nu[b]}
                for a, b in zip(self.a, self.b)
            ],
        }
        verdicts = []
        for index in range(self.net.depth):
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
                        tables["orders"].append(self.job.studies[n].columns(index + 1) | row)
            series = {
                name: np.array(
                    [[t[index].numpy() for t in found[n][name]] for n in found]
                ).swapaxes(0, 1)
                for name in results
            }
            for claim, ruling in self._rulings(index, series, list(found), tables["scaling"]):
                verdicts.append(Verdict(claim, *ruling, index + 1))
        return Findings(
            tables, verdicts, ["Entries are N times the measurement, in units of √(K_μμ K_νν)."]
        )

    def _rulings(
        self,
        index: int,
        series: dict[str, np.ndarray],
        widths: list[int],
        scaling: list[dict[str, Any]],
    ) -> Iterator[tuple[str, claims.Ruling]]:
        judge, ladder = Judge(5 * self.net.depth, self.job.draws), self.ladder(widths, DEEPEST)
        live = {
            name: float(self.theory[name][index].abs().max()) for name in ("shift", "covariance")
        }
        for name, largest in live.items():
            if largest > 1e-6:
                values, errors = series[name]
                # The integration's error is the same at every width, so it doesn't average out.
                slack = (
                    4 * float(self.theory["error"][index].max()) / largest * (name == "covariance")
                )
                gaps = (values - self.theory[name][index].numpy()) / largest
                what = "the relative difference"
                ruling = claims.rule_on_limit(
                    judge, ladder, gaps, errors / largest, MARGIN, what, slack
                )
                yield f"N × {name} tends to the prediction", ruling
        for quantity, claim, exists in (
            ("kernel_bias", "The bias falls as 1/N", live["shift"] > 1e-6),
            (
                "covariance_remainder",
                "The covariance's remainder falls as 1/N²",
                index > 0 and live["covariance"] > 1e-6,
            ),
        ):
            if exists:
                values, errors = series[quantity]
                ruling, fit = claims.rule_on_rate(
                    judge, ladder, values, errors, EXPONENTS[quantity]
                )
                scaling += [fit.row(quantity, index + 1, EXPONENTS[quantity])] if fit else []
                yield claim, ruling
        if live["shift"] > 1e-6:
            values, errors = series["shift_remainder"] * ladder.widths**2
            yield (
                "The shift's remainder is bounded by 1/N²",
                claims.rule_on_bound(judge, ladder, values, errors, "N² × it"),
            )

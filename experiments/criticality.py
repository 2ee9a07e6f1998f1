"""For which variances does a signal survive great depth?"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

import nngp_torch as nngp
from nngp_torch import stats
from nngp_torch.arguments import as_list, positive_number, whole_number
from nngp_torch.lab import Experiment, Findings, Study
from nngp_torch.sampling.accumulators import Tally
from nngp_torch.stats.convergence.measurement import correlations

from .figures.criticality import plot

MARGIN = 0.03


def _correlation(net: Any, kernels: Tensor) -> Tensor:
    """Of the first two inputs' pre-activations at layers 1 … L+1."""
    return correlations(net.weight_var * kernels + net.bias_var)[..., 0, 1]


@dataclass
class Criticality(Experiment):
    max_weight_var: float = 4.0
    max_bias_var: float = 0.3
    grid: int = 50
    sampled_weight_vars: Any = None

    plot = staticmethod(plot)

    def __post_init__(self) -> None:
        self.net = self.job.mlp("criticality")
        positive_number("max_weight_var", self.max_weight_var)
        positive_number("max_bias_var", self.max_bias_var)
        self.grid = whole_number("grid", self.grid, low=2, high=400)
        self.activation = self.net.layers[0].activation
        if any(layer.activation is not self.activation for layer in self.net.layers):
            raise ValueError(
                "network.activation must be one for all layers in experiment=criticality"
            )
        whole_number("data.points", len(self.job.data.x), low=2)

    @cached_property
    def critical(self) -> float:
        return float(nngp.critical_weight_var(self.activation, self.net.bias_var))

    def studies(self) -> dict[Any, Study]:
        centre = self.critical if np.isfinite(self.critical) else self.net.weight_var
        given = as_list(self.sampled_weight_vars or [centre / 2, centre, 2 * centre])
        return {
            (weight_var, width): Study(
                self.net.replace(weight_var=weight_var),
                self.job.data.x[:2],
                width,
                {"weight_var": weight_var},
            )
            for weight_var in (
                positive_number("experiment.sampled_weight_vars", each) for each in given
            )
            for width in self.job.widths
        }

    def measure(self, chunk: nngp.Chunk) -> dict[str, Tensor]:
        return {"correlation": _correlation(chunk.net, chunk.kernels)}

    def analyse(self, tallies: dict[Any, Tally]) -> Findings:
        flow, claims = [], list[stats.Claim]()
        sampled = list(dict.fromkeys(weight_var for weight_var, _ in tallies))
        for weight_var in sampled:
            widths = np.array([width for each, width in tallies if each == weight_var])
            study = self.studies_by_key[weight_var, widths[0]]
            theory = _correlation(study.net, nngp.kernels(study.net, study.x)).numpy()
            moments = [tallies[weight_var, width]["correlation"] for width in widths]
            means = np.stack([m.mean for m in moments])
            errors = np.stack([m.stderr for m in moments])
            flow += [
                {"weight_var": weight_var, "width": width, "layer": index + 1}
                | {
                    "estimate": means[row, index],
                    "stderr": errors[row, index],
                    "theory": theory[index],
                }
                for row, width in enumerate(widths)
                for index in range(len(theory))
            ]
            own = {key: tally for key, tally in tallies.items() if key[0] == weight_var}
            claims.append(
                stats.TendsToZero(
                    f"Correlations follow the recursion at σ_w² = {weight_var:.3g}",
                    self.widths_by_layer(own)[-1],
                    means - theory,
                    np.hypot(errors, 1e-6),
                    margin=MARGIN,
                    what="the difference",
                )
            )
        note = f"At bias_var {self.net.bias_var:g}, χ₁ = 1 at " + (
            f"weight_var {self.critical:.6g}." if np.isfinite(self.critical) else "no weight_var."
        )
        return Findings({"flow": flow, **self._plane()}, notes=[note], claims=claims)

    def _plane(self) -> dict[str, Any]:
        weight_vars = np.linspace(0, self.max_weight_var, self.grid + 1)[1:]
        bias_vars = np.linspace(0, self.max_bias_var, self.grid)
        weight, bias = (each.ravel() for each in np.meshgrid(weight_vars, bias_vars))
        plane = pd.DataFrame(
            {
                "weight_var": weight,
                "bias_var": bias,
                **vars(nngp.phases(self.activation, weight, bias)),
            }
        )
        plane["phase"] = np.where(
            np.isinf(plane["variance"]),
            "unbounded",
            np.where(plane["chi"] > 1, "chaotic", "ordered"),
        )
        line = pd.DataFrame(
            {
                "bias_var": bias_vars,
                "weight_var": nngp.critical_weight_var(self.activation, bias_vars),
            }
        )
        here = nngp.phases(self.activation, self.net.weight_var, self.net.bias_var)
        values = vars(here) | {
            "critical_weight_var": torch.tensor(self.critical, dtype=torch.float64)
        }
        point = [
            {"quantity": name, "estimate": float(value)}
            for name, value in values.items()
            if not value.isnan()
        ]
        return {"phases": plane, "critical_line": line.dropna(), "fixed_point": point}

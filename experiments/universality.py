"""Which laws of the weights reach the Gaussian limit, and how fast?"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

import nngp_torch as nngp
from nngp_torch import stats
from nngp_torch.arguments import as_list, flag
from nngp_torch.inputs import entry_sizes
from nngp_torch.lab import Experiment, Findings, Study
from nngp_torch.networks.weights import as_law
from nngp_torch.sampling.accumulators import Tally
from nngp_torch.stats.convergence.measurement import bounded

from .figures.universality import plot

FIXED, GROWING = "rademacher layer 1, n₀ = 1", "rademacher layer 1, n₀ = N"
MARGIN = 0.02


@dataclass
class Universality(Experiment):
    laws: Any = field(default_factory=list)
    gaussian_first_layer: bool = True

    plot = staticmethod(plot)

    def __post_init__(self) -> None:
        self.net = self.job.mlp("universality")
        self.net.replace(weights="gaussian").require_limit()
        try:
            self.laws = {law.name: law for law in map(as_law, as_list(self.laws))}
        except ValueError as error:
            raise ValueError(f"laws: {error}") from error
        if flag("gaussian_first_layer", self.gaussian_first_layer) and self.net.depth < 2:
            raise ValueError("network.depth must be at least 2 when layer 1 stays Gaussian")

    def studies(self) -> dict[Any, Study]:
        """Each law on the data; then the exception, a lone ±1 layer on an input of ones."""
        studies = {}
        lone = self.net.replace(
            depth=1, activation=self.net.layers[0].activation, ratios=1, weights="rademacher"
        )
        for n in self.job.widths:
            for name, law in self.laws.items():
                weights = ["gaussian" if self.gaussian_first_layer else law] + [law] * (
                    self.net.depth - 1
                )
                studies[name, n] = Study(
                    self.net.replace(weights=weights), self.job.inputs(n), n, {"law": name}
                )
            for name, dimension in ((FIXED, 1), (GROWING, n)):
                studies[name, n] = Study(
                    lone, torch.ones(1, dimension, dtype=torch.float64), n, {"law": name}
                )
        return studies

    @cached_property
    def limits(self) -> dict[nngp.Network, Tensor]:
        nets = {study.net: study.x for study in self.studies_by_key.values()}
        return {net: nngp.kernels(net.idealised(), x)[-1] for net, x in nets.items()}

    def prepare(self) -> None:
        _ = self.limits

    def measure(self, chunk: nngp.Chunk) -> dict[str, Tensor]:
        limit = self.limits[chunk.net].to(chunk.kernels)
        gap = (chunk.kernels[:, -1] - limit) / entry_sizes(limit)
        return {"error": bounded(gap.square().mean((1, 2)).sqrt()), "gap": bounded(gap.flatten(1))}

    def analyse(self, tallies: dict[Any, Tally]) -> Findings:
        rows = [
            {
                "law": name,
                "width": width,
                "quantity": f"error, {name}",
                "estimate": float(tally["error"].mean),
                "stderr": float(tally["error"].stderr),
            }
            for (name, width), tally in tallies.items()
        ]
        claims: list[stats.Claim] = []
        for name in dict.fromkeys(name for name, _ in tallies):
            claims += self._claims(name, {k: tally for k, tally in tallies.items() if k[0] == name})
        note = (
            "Weights of infinite variance miss the Gaussian limit. So does a non-Gaussian layer 1 at "
            "fixed n₀, unless the activation hides it, as relu does for one input."
        )
        tables = {"universality": rows, "scaling": stats.exponent_rows(claims)}
        return Findings(tables, notes=[note], claims=claims)

    def _claims(self, name: str, tallies: dict[Any, Tally]) -> Iterator[stats.Claim]:
        """A small lasting offset hides under single networks' noise, but not from their mean."""
        net, widths = (
            self.studies_by_key[next(iter(tallies))].net,
            self.widths_by_layer(tallies)[-1],
        )
        reaches = stats.TendsToZero(
            f"Reaches the Gaussian limit: {name}",
            widths,
            np.stack([tally["gap"].mean for tally in tallies.values()]),
            np.stack([tally["gap"].stderr + 1e-6 for tally in tallies.values()]),
            margin=MARGIN,
            what="the mean's offset",
        )
        first, moments = net.layers[0].law, min(layer.law.moments for layer in net.layers)
        dimension_grows = name == GROWING or (name != FIXED and self.job.data.dimension_ratio)
        first_is_normal = first.gaussian or first.entries is None or dimension_grows
        if moments <= 2 or not first_is_normal:
            yield stats.Differs(f"Misses the Gaussian limit: {name}", reaches)
            return
        yield reaches
        errors = np.array([[t["error"].mean, t["error"].stderr] for t in tallies.values()])
        if moments > 4 and errors[:, 0].max() > 1e-6:
            yield stats.FallsAs(
                f"Kernel error falls as 1/√N: {name}",
                widths,
                *errors.T,
                layer=net.depth,
                exponent=-0.5,
                quantity=f"error, {name}",
            )

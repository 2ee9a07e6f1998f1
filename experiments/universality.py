"""Which laws of the weights reach the Gaussian limit, and how fast?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

import nngp_torch as nngp
from nngp_torch import stats
from nngp_torch.arguments import ArgumentError, as_list, flag
from nngp_torch.lab import Experiment, Findings, Study
from nngp_torch.sampling import Tally

from .figures.universality import plot
from .series import by_series

FIXED, GROWING = "rademacher layer 1, n₀ = 1", "rademacher layer 1, n₀ = N"
MARGIN = 0.02
Key = tuple[str, int]  # a study's law and width


@dataclass
class Universality(Experiment):
    laws: str | Sequence[str] = field(default_factory=list)
    gaussian_first_layer: bool = True

    plot = staticmethod(plot)

    def __post_init__(self) -> None:
        self.chain, _ = nngp.dense_chain(self.job.net, self.job.inputs(), "experiment=universality")
        gaussian = nngp.as_law("gaussian")
        self.chain.with_affines(lambda affine: replace(affine, law=gaussian)).source.require_limit()
        try:
            laws = {law.name: law for law in map(nngp.as_law, as_list(self.laws))}
        except ArgumentError as error:
            raise ArgumentError("laws", error.problem) from error
        if flag("gaussian_first_layer", self.gaussian_first_layer) and self.chain.depth < 2:
            raise ValueError("network.depth must be at least 2 when layer 1 stays Gaussian")
        self.nets: dict[str, nngp.MLP] = {}
        for name, law in laws.items():
            first, later = gaussian if self.gaussian_first_layer else law, self.chain.depth - 1
            self.nets[name] = nngp.as_mlp(self.chain).replace(weights=[first, *[law] * later])
        layer = self.chain.layers[0]
        self.lone = nngp.MLP(1, layer.activation, 1, layer.weight_var, layer.bias_var, "rademacher")

    def studies(self) -> dict[Key, Study]:
        """Each law on the data; then the exception, a lone ±1 layer on an input of ones."""
        studies = {}
        for n in self.job.widths:
            x = self.chain.features(self.job.inputs(n))
            for name, net in self.nets.items():
                studies[name, n] = Study(net, x, n, {"law": name})
            for name, dimension in ((FIXED, 1), (GROWING, n)):
                ones = torch.ones(1, dimension, dtype=torch.float64)
                studies[name, n] = Study(self.lone, ones, n, {"law": name})
        return studies

    @cached_property
    def limits(self) -> dict[nngp.Network, Tensor]:
        nets = {study.net: study.x for study in self.studies_by_key.values()}
        return {net: nngp.kernels(net.idealised(), x)[-1] for net, x in nets.items()}

    def prepare(self) -> None:
        _ = self.limits

    def measure(self, chunk: nngp.Chunk) -> dict[str, Tensor]:
        limit = self.limits[chunk.net].to(chunk.kernels)
        gap = (chunk.kernels[:, -1] - limit) / nngp.entry_sizes(limit)
        error = gap.square().mean((1, 2)).sqrt()
        return {"error": stats.bounded(error), "gap": stats.bounded(gap.flatten(1))}

    def analyse(self, tallies: dict[Key, Tally]) -> Findings:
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
        for name, own in by_series(tallies).items():
            claims += self._claims(name, own)
        note = (
            "Weights of infinite variance miss the Gaussian limit. So does a non-Gaussian layer 1 at "
            "fixed n₀, unless the activation hides it, as relu does for one input."
        )
        tables = {"universality": rows, "scaling": stats.exponent_rows(claims)}
        return Findings(tables, notes=[note], claims=claims)

    def _claims(self, name: str, tallies: dict[Key, Tally]) -> Iterator[stats.Claim]:
        """A small lasting offset hides under single networks' noise, but not from their mean."""
        net, widths = self.nets.get(name, self.lone), self.widths_by_layer(tallies)[-1]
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
        errors = np.array([float(tally["error"].mean) for tally in tallies.values()])
        if moments > 4 and errors.max() > 1e-6:
            # The error also holds the mean's offset, which falls faster and bends the power law.
            offset_share = np.square(reaches.values).mean(1) / np.maximum(errors, 1e-6) ** 2
            yield stats.FallsAs(
                f"Kernel error falls as 1/√N: {name}",
                widths.with_expansion_at_least(
                    offset_share, "the error is mostly the mean's offset"
                ),
                errors,
                np.array([float(tally["error"].stderr) for tally in tallies.values()]),
                layer=net.depth,
                exponent=-0.5,
                quantity=f"error, {name}",
            )

"""Which laws of the weights reach the Gaussian limit, and how fast?"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

import nngp_torch as nngp
from nngp_torch.arguments import as_list, flag
from nngp_torch.inputs import entry_sizes
from nngp_torch.lab import Experiment, Findings, Study, Verdict
from nngp_torch.networks.weights import as_law
from nngp_torch.sampling.accumulators import Tally
from nngp_torch.stats.claims import rule_on_limit, rule_on_vanishing
from nngp_torch.stats.probe import bounded
from nngp_torch.stats.verdicts import FAILS, HOLDS, NOT_RESOLVED, Judge

from .figures.universality import plot

FIXED, GROWING = "rademacher layer 1, n₀ = 1", "rademacher layer 1, n₀ = N"
DEEPEST = 0.2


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
        nets = {study.net: study.x for study in self.job.studies.values()}
        return {net: nngp.kernels(net.idealised(), x)[-1] for net, x in nets.items()}

    def prepare(self) -> None:
        _ = self.limits

    def measure(self, chunk: nngp.Chunk) -> dict[str, Tensor]:
        limit = self.limits[chunk.net].to(chunk.kernels)
        gap = (chunk.kernels[:, -1] - limit) / entry_sizes(limit)
        return {"error": bounded(gap.square().mean((1, 2)).sqrt()), "gap": bounded(gap.flatten(1))}

    def analyse(self, tallies: dict[Any, Tally]) -> Findings:
        rows, scaling, verdicts = [], [], []
        names = list(dict.fromkeys(name for name, _ in tallies))
        judge = Judge(2 * len(names), self.job.draws)
        for name in names:
            found = {n: tally for (law, n), tally in tallies.items() if law == name}
            net = self.job.studies[name, min(found)].net
            error, gap = (
                [
                    np.array([getattr(t[key], part).numpy() for t in found.values()])
                    for part in ("mean", "stderr")
                ]
                for key in ("error", "gap")
            )
            rows += [
                {
                    "law": name,
                    "width": n,
                    "quantity": f"error, {name}",
                    "estimate": value,
                    "stderr": stderr,
                }
                for n, value, stderr in zip(found, *error)
            ]
            ruling, fit = rule_on_vanishing(judge, self.ladder(found), error[0], error[1])
            scaling += [fit.row(f"error, {name}", net.depth, -0.5)] if fit else []
            # A small lasting offset hides under single networks' noise, but not from their mean. Its
            # correction is of order 1/N, or 1/√N for weights on a lattice or with heavy tails.
            ladder = self.ladder(found, DEEPEST)
            slower = replace(ladder, widths=ladder.widths**0.5, smallness=ladder.widths**-0.5 * 2)
            offsets = [
                rule_on_limit(
                    judge, each, gap[0], gap[1] + 1e-6, 0.02, "the mean's offset", slack=0.003
                )
                for each in (ladder, slower)
            ]
            if ruling[0] != FAILS and all(status == FAILS for status, _ in offsets):
                ruling = offsets[0]
            elif ruling[0] == HOLDS and any(layer.law.moments <= 2 for layer in net.layers):
                ruling = (
                    NOT_RESOLVED,
                    "the variance is infinite, but no offset shows yet; use more draws",
                )
            verdicts.append(Verdict(f"Reaches the Gaussian limit: {name}", *ruling))
        note = (
            "Infinite variance should fail, and so should a non-Gaussian layer 1 at fixed n₀, "
            "unless the activation hides it, as relu does for one input."
        )
        return Findings({"universality": rows, "scaling": scaling}, verdicts, [note])

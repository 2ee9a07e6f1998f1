"""The exact law of the readout at finite width, beside samples and its approximations."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import stats
from torch import Tensor

import nngp_torch as nngp
from nngp_torch.arguments import positive_number
from nngp_torch.lab import Experiment, Findings, Study
from nngp_torch.sampling.accumulators import Tally
from nngp_torch.stats import PassesTests, chi_square_test

from .figures.prior import plot

BINS = 40


@dataclass
class Prior(Experiment):
    """The readout is in units of its deviation. Its law is even, so sizes are binned."""

    reach: float = 12.0

    neurons = 1
    plot = staticmethod(plot)

    def __post_init__(self) -> None:
        self.net, self.x = self.job.mlp("prior"), self.job.inputs()[:1]
        self.edges = torch.linspace(
            0, positive_number("reach", self.reach), BINS + 1, dtype=torch.float64
        )
        self.laws = {n: nngp.exact_prior(self.net, self.x, n) for n in self.job.widths}
        self.deviation = self.laws[self.job.widths[0]].variance ** 0.5

    def studies(self) -> dict[Any, Study]:
        """The readout is one more layer, of one neuron."""
        layers, depth = self.net.layers, self.net.depth + 1
        longer = self.net.replace(
            depth=depth,
            activation=[*(layer.activation for layer in layers), "identity"],
            ratios=[*(layer.ratio for layer in layers), 1],
            fixed_widths=self.net.fixed_widths | {depth: 1},
        )
        return {n: Study(longer, self.x, n) for n in self.job.widths}

    def measure(self, chunk: nngp.Chunk) -> dict[str, Tensor]:
        z = chunk.neurons(chunk.net.depth, 1).flatten() / self.deviation
        # The atom, the bins, and what lies beyond.
        cell = torch.bucketize(z.abs(), self.edges.to(z))
        return {
            "cells": cell[:, None] == torch.arange(BINS + 2, device=z.device),
            "moments": torch.stack([z**2, z**4], 1),
        }

    def analyse(self, tallies: dict[Any, Tally]) -> Findings:
        tables: dict[str, list[dict[str, Any]]] = {"density": [], "histogram": [], "moments": []}
        p_values, edges = [], self.edges.tolist()
        z = np.linspace(0, self.reach, 241)[1:]
        for n, tally in tallies.items():
            law, cells, moments = self.laws[n], tally["cells"], tally["moments"]
            gaussian, y = stats.norm.pdf(z), z * self.deviation
            columns = {
                "z": z,
                "exact": law.pdf(y).numpy() * self.deviation,
                "gaussian": gaussian,
                "edgeworth": gaussian * (1 + law.leading_kurtosis / 24 * (z**4 - 6 * z**2 + 3)),
                "exact_cdf": law.cdf(y).numpy(),
                "exact_sf": law.sf(y).numpy(),
            }
            tables["density"] += [
                {"width": n} | dict(zip(columns, row)) for row in zip(*columns.values())
            ]
            beyond = 2 * law.sf(self.edges * self.deviation)
            expected = torch.cat([beyond.new_tensor([law.atom]), -beyond.diff(), beyond[-1:]])
            p_values.append(chi_square_test(cells.mean, expected, cells.count).p_value)
            densities = torch.stack([cells.mean, cells.stderr, expected], 1)[1:-1] / (2 * edges[1])
            tables["histogram"] += [
                {"width": n, "low": low, "high": high}
                | dict(zip(("estimate", "stderr", "theory"), row))
                for low, high, row in zip(edges, edges[1:], densities.tolist())
            ]
            fourth = law.moment(4) / self.deviation**2 / self.deviation**2
            for quantity, sampled, place, exact in (
                ("atom", cells, 0, law.atom),
                ("second_moment", moments, 0, 1.0),
                ("fourth_moment", moments, 1, fourth),
            ):
                numbers = {
                    "estimate": float(sampled.mean[place]),
                    "stderr": float(sampled.stderr[place]),
                }
                # The sample's fourth moment has an honest error only while the eighth is within reach.
                sound = quantity == "atom" or law.leading_kurtosis < np.log(cells.count) / 5
                tables["moments"].append(
                    {"width": n, "quantity": quantity}
                    | numbers
                    | {"theory": exact, "reliable": sound}
                )
        claim = PassesTests("Samples follow the exact law", p_values, self.job.draws)
        note = (
            f"The readout is for the first input, in units of its deviation, {self.deviation:.6g}."
        )
        return Findings(tables, notes=[note], claims=[claim])

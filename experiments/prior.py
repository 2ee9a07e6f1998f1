"""The exact law of the readout at finite width, beside samples and its approximations."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from scipy import stats
from torch import Tensor

import nngp_torch as nngp
from nngp_torch.arguments import positive_number
from nngp_torch.lab import Experiment, Findings, Row, Study
from nngp_torch.sampling import Moments, Tally
from nngp_torch.stats import PassesTests, chi_square_test

from .figures.prior import plot

BINS = 40


@dataclass
class Prior(Experiment):
    """The readout is in units of its deviation. Its law is even, so sizes are binned."""

    reach: float = 12.0

    neurons = 1
    first_draws = 100_000  # a test of few draws would pass whatever the tails are
    plot = staticmethod(plot)

    def __post_init__(self) -> None:
        chain, x = nngp.dense_chain(self.job.net, self.job.inputs(), "experiment=prior")
        self.net, self.x = nngp.as_mlp(chain), chain.features(x)[:1]
        self.edges = torch.linspace(
            0, positive_number("reach", self.reach), BINS + 1, dtype=torch.float64
        )
        self.laws = {n: nngp.exact_prior(self.job.net, x[:1], n) for n in self.job.widths}
        self.deviation = self.laws[self.job.widths[0]].variance ** 0.5

    def studies(self) -> dict[int, Study]:
        """The readout is one more layer, of one neuron, which has the variances' last entries."""
        layers, depth = self.net.layers, self.net.depth + 1
        longer = self.net.replace(
            depth=depth,
            activation=[*(layer.activation for layer in layers), "identity"],
            ratios=[*(layer.ratio for layer in layers), 1],
            weights="gaussian",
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

    def analyse(self, tallies: dict[int, Tally]) -> Findings:
        tables: dict[str, list[Row]] = {"density": [], "histogram": [], "moments": []}
        p_values = []
        for n, tally in tallies.items():
            cells, expected = tally["cells"], self._cell_probabilities(n)
            tables["density"] += self._density_rows(n)
            tables["histogram"] += self._histogram_rows(n, cells, expected)
            tables["moments"] += self._moment_rows(n, cells, tally["moments"])
            p_values.append(chi_square_test(cells.mean, expected, cells.count).p_value)
        claim = PassesTests("Samples follow the exact law", p_values, self.job.draws)
        note = (
            f"The readout is for the first input, in units of its deviation, {self.deviation:.6g}."
        )
        return Findings(tables, notes=[note], claims=[claim])

    def _cell_probabilities(self, width: int) -> Tensor:
        law = self.laws[width]
        beyond = 2 * law.sf(self.edges * self.deviation)
        return torch.cat([beyond.new_tensor([law.atom]), -beyond.diff(), beyond[-1:]])

    def _density_rows(self, width: int) -> Iterator[Row]:
        law, z = self.laws[width], np.linspace(0, self.reach, 241)[1:]
        gaussian, y = stats.norm.pdf(z), z * self.deviation
        columns = {
            "z": z,
            "exact": law.pdf(y).numpy() * self.deviation,
            "gaussian": gaussian,
            "edgeworth": gaussian * (1 + law.leading_kurtosis / 24 * (z**4 - 6 * z**2 + 3)),
            "exact_cdf": law.cdf(y).numpy(),
            "exact_sf": law.sf(y).numpy(),
        }
        for index in range(len(z)):
            yield {"width": width} | {name: values[index] for name, values in columns.items()}

    def _histogram_rows(self, width: int, cells: Moments, expected: Tensor) -> Iterator[Row]:
        edges = self.edges.tolist()
        for cell, (low, high) in enumerate(pairwise(edges), start=1):
            length = 2 * edges[1]  # a cell lies on both sides of zero
            yield {
                "width": width,
                "low": low,
                "high": high,
                "estimate": float(cells.mean[cell]) / length,
                "stderr": float(cells.stderr[cell]) / length,
                "theory": float(expected[cell]) / length,
            }

    def _moment_rows(self, width: int, cells: Moments, moments: Moments) -> list[Row]:
        law = self.laws[width]
        fourth = law.moment(4) / self.deviation**2 / self.deviation**2
        # The sample's fourth moment has an honest error only while the eighth is within reach.
        light_tails = bool(law.leading_kurtosis < np.log(cells.count) / 5)

        def row(quantity: str, sampled: Moments, place: int, exact: float, reliable: bool) -> Row:
            return {
                "width": width,
                "quantity": quantity,
                "estimate": float(sampled.mean[place]),
                "stderr": float(sampled.stderr[place]),
                "theory": exact,
                "reliable": reliable,
            }

        return [
            row("atom", cells, 0, law.atom, reliable=True),
            row("second_moment", moments, 0, 1.0, reliable=light_tails),
            row("fourth_moment", moments, 1, fourth, reliable=light_tails),
        ]

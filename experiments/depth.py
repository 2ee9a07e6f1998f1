"""With depth in proportion to width there is no Gaussian process: log K becomes normal instead."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

import nngp_torch as nngp
from nngp_torch import stats
from nngp_torch.arguments import positive_number
from nngp_torch.lab import Experiment, Findings, Study
from nngp_torch.sampling.accumulators import JointMoments, Prefix, Tally

from .figures.depth import plot

MARGIN = 0.1
CLAIMS = {
    "mean": "log K has mean −σ²/2",
    "variance": "log K has variance σ² = c Σ 1/n",
    "third_cumulant": "log K loses its third cumulant",
    "fourth_cumulant": "log K loses its fourth cumulant",
}


def _cumulants(sums: Tensor) -> dict[str, Tensor]:
    m1, m2, m3, m4 = (sums[1:] / sums[0]).unbind()
    variance = m2 - m1**2
    fourth = m4 - 4 * m1 * m3 + 6 * m1**2 * m2 - 3 * m1**4 - 3 * variance**2
    return dict(zip(CLAIMS, (m1, variance, m3 - 3 * m1 * m2 + 2 * m1**3, fourth))) | {
        "dead": 1 - sums[0]
    }


@dataclass
class Depth(Experiment):
    """log(Kᴸ / Kᴸ_∞) of the first input, among the networks whose kernel isn't zero."""

    depth_over_width: float = 0.125

    plot = staticmethod(plot)

    def __post_init__(self) -> None:
        self.net, self.x = self.job.mlp("depth"), self.job.inputs()[:1]
        positive_number("depth_over_width", self.depth_over_width)
        self.net.require_gaussian("experiment=depth")
        self.net.require_limit()
        layer = self.net.layers[0]
        if (
            layer.activation.degree != 1
            or self.net.bias_var
            or len(set(self.net.layers)) > 1
            or not self.x.any()
        ):
            raise ValueError(
                "network: experiment=depth needs one of identity, relu, leaky_relu and abs, one "
                "ratio, no bias, and a first input that isn't zero"
            )
        ends = layer.activation(torch.tensor([-1.0, 1.0], dtype=torch.float64)).square()
        self.gain = self.net.weight_var * float(ends.mean())
        self.noise = float(3 * ends.square().mean() / ends.mean() ** 2 - 1)  # c = Var φ² / (E φ²)²

    def studies(self) -> dict[Any, Study]:
        depths = {n: max(1, round(n * self.depth_over_width)) for n in self.job.widths}
        return {n: Study(self.net.replace(depth=depth), self.x, n) for n, depth in depths.items()}

    def measure(self, chunk: nngp.Chunk) -> dict[str, Any]:
        first, last = chunk.kernels[:, 0, 0, 0], chunk.kernels[:, -1, 0, 0]
        log = last.log() - first.log() - chunk.net.depth * np.log(self.gain)
        powers = torch.where(
            last[:, None] > 0, log[:, None] ** torch.arange(5, device=log.device), 0.0
        )
        return {"powers": JointMoments.of(powers), "raw": Prefix.of(log, chunk.start, 20_000)}

    def analyse(self, tallies: dict[Any, Tally]) -> Findings:
        rows, histogram = [], []
        for n, tally in tallies.items():
            study, logs = self.studies_by_key[n], tally["raw"].values.numpy()
            if np.isfinite(logs).sum() < 2:
                raise ValueError(f"widths: at {n}, nearly every network is dead; use larger widths")
            place = study.columns(study.net.depth)
            spread = self.noise * place["sum_inverse_width"]
            theory = {"mean": -spread / 2, "variance": spread}
            for name, (value, error) in stats.delta_method(tally["powers"], _cumulants).items():
                numbers = {
                    "estimate": float(value),
                    "stderr": float(error),
                    "theory": theory.get(name, 0.0),
                }
                rows.append(place | {"quantity": name} | numbers)
            edges = np.linspace(-5, 5, 41) * spread**0.5 - spread / 2
            counts = np.histogram(logs[np.isfinite(logs)], edges)[0] / (
                len(logs) * (edges[1] - edges[0])
            )
            histogram += [
                {"width": n, "low": a, "high": b, "density": c}
                for a, b, c in zip(edges, edges[1:], counts)
            ]
        note = (
            f"Each width has its own depth, and network.depth is unused. Here c = {self.noise:g}."
        )
        tables = {"log_kernel": rows, "histogram": histogram}
        return Findings(tables, notes=[note], claims=list(self._claims(pd.DataFrame(rows))))

    def _claims(self, table: pd.DataFrame) -> Iterator[stats.Claim]:
        variance = table[table["quantity"] == "variance"]
        # The expansion is in one layer's noise, c/n; the cumulants' terms are a few times that.
        expansion = 3 * self.noise / variance["n"].to_numpy()
        widths = stats.Widths.of(
            variance["width"], self.job.draws, expansion, "the layers are too narrow"
        )
        for order, (name, statement) in enumerate(CLAIMS.items(), start=1):
            rows = table[table["quantity"] == name]
            unit = variance["theory"].to_numpy() ** (order / 2) * max(1, order - 2)
            yield stats.TendsToZero(
                statement,
                widths,
                (rows["estimate"] - rows["theory"]) / unit,
                rows["stderr"] / unit,
                margin=MARGIN,
                what="the scaled difference",
            )
        concentrates = stats.TendsToZero(
            "The kernel concentrates",
            widths,
            variance["estimate"],
            variance["stderr"],
            margin=0.01,
            what="the variance of log K",
        )
        yield stats.Differs(
            "The kernel stays random, so there is no Gaussian process", concentrates
        )

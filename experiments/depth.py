"""With depth in proportion to width there is no Gaussian process: log K becomes normal instead."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

import nngp_torch as nngp
from nngp_torch import stats
from nngp_torch.arguments import positive_number
from nngp_torch.lab import Experiment, Findings, Row, Study
from nngp_torch.sampling import JointMoments, Prefix, Tally

from .figures.depth import plot

MARGIN = 0.1
RAW_DRAWS = 20_000  # kept for the histogram
CLAIMS = {
    "mean": "log K has mean −σ²/2",
    "variance": "log K has variance σ² = c Σ 1/n",
    "third_cumulant": "log K loses its third cumulant",
    "fourth_cumulant": "log K loses its fourth cumulant",
}


def _cumulants(sums: Tensor) -> dict[str, Tensor]:
    """From the means of (log K)⁰ … (log K)⁴, to which dead networks add zero."""
    alive = sums[0]
    m1, m2, m3, m4 = (sums[1:] / alive).unbind()
    variance = m2 - m1**2
    return {
        "mean": m1,
        "variance": variance,
        "third_cumulant": m3 - 3 * m1 * m2 + 2 * m1**3,
        "fourth_cumulant": m4 - 4 * m1 * m3 + 6 * m1**2 * m2 - 3 * m1**4 - 3 * variance**2,
        "dead": 1 - alive,
    }


@dataclass
class Depth(Experiment):
    """log(Kᴸ / Kᴸ_∞) of the first input, among the networks whose kernel isn't zero."""

    depth_over_width: float = 0.125

    plot = staticmethod(plot)

    def __post_init__(self) -> None:
        feature = "experiment=depth"
        chain, x = nngp.dense_chain(self.job.net, self.job.inputs(), feature)
        positive_number("depth_over_width", self.depth_over_width)
        chain.require_gaussian(feature)
        chain.source.require_limit()
        chain.require_one_value(feature, "activation", "ratios", "weight_var", "bias_var")
        self.layer, self.x = chain.layers[0], chain.features(x)[:1]
        if self.layer.activation.degree != 1 or self.layer.bias_var or not self.x.any():
            raise ValueError(
                f"network: {feature} needs one of identity, relu, leaky_relu and abs, no bias, and "
                "a first input that isn't zero"
            )
        phi = self.layer.activation
        self.gain = float(self.layer.weight_var) * phi.unit_square  # of the limit, in one layer
        self.noise = phi.square_noise  # c

    def studies(self) -> dict[int, Study]:
        layer, studies = self.layer, {}
        for n in self.job.widths:
            depth = max(1, round(n * self.depth_over_width))
            net = nngp.MLP(depth, layer.activation, layer.ratio, layer.weight_var)
            studies[n] = Study(net, self.x, n)
        return studies

    def measure(self, chunk: nngp.Chunk) -> dict[str, JointMoments | Prefix]:
        first, last = chunk.kernels[:, 0, 0, 0], chunk.kernels[:, -1, 0, 0]
        log = last.log() - first.log() - chunk.net.depth * np.log(self.gain)
        powers = torch.where(
            last[:, None] > 0, log[:, None] ** torch.arange(5, device=log.device), 0.0
        )
        return {"powers": JointMoments.of(powers), "raw": Prefix.of(log, chunk.start, RAW_DRAWS)}

    def analyse(self, tallies: dict[int, Tally]) -> Findings:
        cumulants: list[Row] = []
        histogram: list[Row] = []
        for n, tally in tallies.items():
            logs = tally["raw"].values.numpy()
            if np.isfinite(logs).sum() < 2:
                raise ValueError(f"widths: at {n}, nearly every network is dead; use larger widths")
            cumulants += self._cumulant_rows(n, tally["powers"])
            histogram += self._histogram_rows(n, logs)
        note = (
            f"Each width has its own depth, and network.depth is unused. Here c = {self.noise:g}."
        )
        tables = {"log_kernel": cumulants, "histogram": histogram}
        return Findings(tables, notes=[note], claims=list(self._claims(pd.DataFrame(cumulants))))

    def _predicted_variance(self, width: int) -> float:
        return self.noise * sum(1 / n for n in self.studies_by_key[width].net.widths(width))

    def _cumulant_rows(self, width: int, powers: JointMoments) -> Iterator[Row]:
        study, variance = self.studies_by_key[width], self._predicted_variance(width)
        theory = {"mean": -variance / 2, "variance": variance}
        for name, (value, error) in stats.delta_method(powers, _cumulants).items():
            yield study.columns(study.net.depth) | {
                "quantity": name,
                "estimate": float(value),
                "stderr": float(error),
                "theory": theory.get(name, 0.0),
            }

    def _histogram_rows(self, width: int, logs: np.ndarray) -> Iterator[Row]:
        variance = self._predicted_variance(width)
        edges = np.linspace(-5, 5, 41) * variance**0.5 - variance / 2
        counts, _ = np.histogram(logs[np.isfinite(logs)], edges)
        densities = counts / (len(logs) * (edges[1] - edges[0]))
        for low, high, density in zip(edges, edges[1:], densities):
            yield {"width": width, "low": low, "high": high, "density": density}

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

"""The spectrum of a dense chain's input-output Jacobian, for `gradients`."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from torch import Tensor

import nngp_torch as nngp
from nngp_torch import stats
from nngp_torch.lab import Row
from nngp_torch.sampling import JacobianEnsemble, JointMoments, Tally
from nngp_torch.theory import JacobianTheory

LAWS = ("gaussian", "orthogonal")
MARGINS = {"mean": 0.02, "relative variance": 0.05}
ROUNDING = 1e-9  # an orthogonal linear network's eigenvalues are all equal
SPECTRUM_WIDTH, SPECTRUM_NETWORKS = 128, 8  # for the figure, which needs whole matrices
SPECTRUM_POINTS = 100


def _mean_and_relative_variance(moments: Tensor) -> dict[str, Tensor]:
    return {"mean": moments[0], "relative variance": moments[1] / moments[0] ** 2 - 1}


class Jacobians:
    """At an input of dimension N with the mean square of x [1, ...]. Eigenvalues are in units of
    their predicted mean, and the prediction is that for `theory_chain`."""

    def __init__(
        self, chain: nngp.DenseChain, theory_chain: nngp.DenseChain, x: Tensor, seed: int
    ) -> None:
        self._chain, self._seed = chain, seed
        self._mean_square = float(chain.features(x).square().mean())
        self.theory = JacobianTheory.of(theory_chain, x)
        self._limit_ratios = np.array([layer.ratio for layer in theory_chain.layers])

    def _ensemble(self, law: str, width: int) -> JacobianEnsemble:
        gains = self.theory.gains.tolist()
        return JacobianEnsemble(self._chain, law, self._mean_square, gains, width, self._seed)

    def _ratios(self, width: int) -> np.ndarray:
        """As they are rounded at this width."""
        return np.maximum(1, np.round(self._limit_ratios * width)) / width

    def measure(self, chunk: nngp.Chunk) -> dict[str, JointMoments]:
        networks = range(chunk.start, chunk.start + len(chunk))
        return {
            law: JointMoments.of(self._ensemble(law, chunk.width).moments(networks, chunk.device))
            for law in LAWS
        }

    def rows(self, tallies: dict[int, Tally]) -> Iterator[Row]:
        for width, tally in tallies.items():
            ratios = self._ratios(width)
            for law in LAWS:
                found = stats.delta_method(tally[law], _mean_and_relative_variance, ROUNDING)
                for (name, (value, error)), theory in zip(
                    found.items(), (1.0, self.theory.relative_variance(ratios, law))
                ):
                    yield {
                        "law": law,
                        "width": width,
                        "quantity": f"{name}, {law}",
                        "estimate": float(value),
                        "stderr": float(error),
                        "theory": theory,
                        "log10_predicted_mean": self.theory.log10_mean(ratios),
                    }

    def usable_widths(self, widths: stats.Widths) -> stats.Widths:
        """A network's mean square eigenvalue varies as the square of its gradient does."""
        of_gradients = np.sum((3 * self.theory.slope_kurtosis - 1) / self._limit_ratios)
        cause = "the squared eigenvalues are heavy-tailed"
        return widths.with_expansion_at_least(3 * of_gradients / widths.values, cause)

    def claims(self, table: pd.DataFrame, widths: stats.Widths) -> Iterator[stats.Claim]:
        widths = replace(widths, power=1.0)  # whatever law the network's own weights have
        for law in LAWS:
            for name, margin in MARGINS.items():
                rows = table[table["quantity"] == f"{name}, {law}"]
                unit = rows["theory"].clip(lower=1)
                yield stats.TendsToZero(
                    f"The Jacobian's spectrum has its predicted {name}: {law} weights",
                    widths,
                    (rows["estimate"] - rows["theory"]) / unit,
                    rows["stderr"] / unit,
                    margin=margin,
                    theory_error=1e-6,
                )

    def spectrum_rows(self) -> Iterator[Row]:
        """Quantiles of the eigenvalues of a few whole Jacobians."""
        width = max(SPECTRUM_WIDTH, int(2 / self._limit_ratios.min()))
        shares = (np.arange(SPECTRUM_POINTS) + 0.5) / SPECTRUM_POINTS
        for law in LAWS:
            ensemble = self._ensemble(law, width)
            values = np.concatenate([ensemble.eigenvalues(n) for n in range(SPECTRUM_NETWORKS)])
            for share, value in zip(shares, np.quantile(values.clip(min=0), shares)):
                yield {"law": law, "width": width, "share_below": share, "eigenvalue": value}

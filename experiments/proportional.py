"""The posterior at fixed P/N, beside the Gaussian process, its 1/N correction and the renormalised kernel."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

import nngp_torch as nngp
from nngp_torch import stats
from nngp_torch.arguments import ArgumentError, positive_number, whole_number
from nngp_torch.lab import Experiment, Findings, Row, Study
from nngp_torch.sampling import (
    MOST_TRAINING_INPUTS,
    Accumulator,
    ChainDraws,
    ChainProblem,
    PooledChains,
    Prefix,
    Tally,
)
from nngp_torch.theory import PosteriorMixture, renormalisation

from .figures.proportional import plot
from .posterior_methods import SETS_AS_DRAWS, UNMIXED, labelled_targets

MOST_ROWS = 10**6  # of batches' estimates, which is no limit in practice


class Replicates(NamedTuple):
    """Independent estimates of a posterior, one in each row. An exact one has a single row."""

    mean: Tensor  # [rows, test]
    variance: Tensor  # [rows, test]
    alignment: Tensor  # yᵀKᴸy / yᵀy, [rows]; NaN where a theory says nothing of it


def _average(rows: Tensor) -> tuple[Tensor, Tensor]:
    """With its standard error."""
    mean = rows.mean(0)
    return mean, (rows.var(0) / len(rows)).sqrt() if len(rows) > 1 else 0 * mean


def _mean_square_gap(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Between two sets of estimates [rows, test], less what their noise adds; with its standard error."""
    gap, tests = first.mean(0) - second.mean(0), first.shape[1]
    noise = gap.new_zeros(tests, tests)
    for rows in (first, second):
        if len(rows) > 1:
            noise += rows.T.cov() / len(rows)
    variance = 4 * gap @ noise @ gap + 2 * noise.square().sum()
    return (gap @ gap - noise.trace()) / tests, variance.sqrt() / tests


def _distance(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """The root of `_mean_square_gap`. Its error stays finite at zero."""
    square, error = _mean_square_gap(first, second)
    square = square.clamp(min=0)
    return square.sqrt(), (square + error).sqrt() - square.sqrt()


@dataclass
class Proportional(Experiment):
    """The first P = `inputs_per_width` · N rows of the data train, and the last `test` are held out."""

    inputs_per_width: float = 2.0
    test: int = 50
    targets: str | None = "parity"
    noise_var: float = 0.1

    plot = staticmethod(plot)

    def __post_init__(self) -> None:
        feature = "experiment=proportional"
        self.chain, self.x = nngp.dense_chain(self.job.net, self.job.inputs(), feature)
        self.chain.require_gaussian(feature, readout_too=True)
        self.chain.source.require_limit()
        self.test = whole_number("test", self.test, high=min(len(self.x) - 1, MOST_TRAINING_INPUTS))
        self.noise_var = positive_number("noise_var", self.noise_var)
        self.y = labelled_targets(self.targets, self.job.data.y, len(self.x))
        ratio = positive_number("inputs_per_width", self.inputs_per_width)
        self.train = {n: max(1, round(ratio * n)) for n in self.job.widths}
        needed, most = max(self.train.values()), min(len(self.x) - self.test, MOST_TRAINING_INPUTS)
        if needed > most:
            problem = (
                f"asks for {needed:,} training inputs at the largest width; the most is {most:,}"
            )
            raise ArgumentError("inputs_per_width", problem)

    def studies(self) -> dict[int, Study]:
        studies = {}
        for n, train in self.train.items():
            x, y, test = self.x[:train], self.y[:train, None], self.x[-self.test :]
            problem = ChainProblem(self.chain, n, x, y, test, self.noise_var)
            studies[n] = Study(self.job.net, x, n, chains=problem)
        return studies

    def _alignment(self, kernels: Tensor) -> Tensor:
        unit = torch.nn.functional.normalize(self.y[: kernels.shape[-1]].to(kernels), dim=0)
        return kernels @ unit @ unit

    def measure(self, chunk: ChainDraws) -> dict[str, Accumulator]:
        rows = torch.zeros(0, dtype=torch.float64)
        if chunk.result:
            rows = chunk.result.averages.rows(
                lambda b: torch.column_stack(
                    [b.mean[..., 0], b.variance[..., 0], self._alignment(b.kernels[:, -1])]
                )
            ).cpu()
        return chunk.measured() | {"batches": Prefix(MOST_ROWS, rows)}

    @cached_property
    def factors(self) -> dict[int, float]:
        """Q₁⋯Q_L by width."""
        return {
            n: renormalisation(
                nngp.kernel(self.job.net, self.x[:train], readout=True),
                self.y[:train],
                self.noise_var,
                self.chain.widths(n),
            )
            for n, train in self.train.items()
        }

    def prepare(self) -> None:
        _ = self.factors

    def _theories(self, width: int) -> dict[str, Replicates]:
        train, factor = self.train[width], self.factors[width]
        x, y = torch.cat([self.x[:train], self.x[-self.test :]]), self.y[:train]
        kernel = nngp.kernel(self.job.net, x)[None]
        mixture = PosteriorMixture(self.chain, y, self.noise_var)
        gp, shift = mixture.given(kernel), mixture.first_order(x)
        alignment = self._alignment(kernel[:, :train, :train])
        # Q Σ + noise is Q (Σ + noise / Q).
        scaled = PosteriorMixture(self.chain, y, self.noise_var / factor).given(kernel)
        return {
            "gp": Replicates(gp.mean, gp.variance, alignment),
            "first_order": Replicates(
                gp.mean + shift.mean / width,
                gp.variance + shift.variance / width,
                alignment + self._alignment(shift.kernels[:, -1, :train, :train]) / width,
            ),
            "renormalised": Replicates(
                scaled.mean, factor * scaled.variance, alignment * torch.nan
            ),
        }

    def _summary(self, found: dict[str, Replicates]) -> Iterator[Row]:
        for source, each in found.items():
            quantities = {
                "test_error": _mean_square_gap(each.mean, self.y[None, -self.test :]),
                "predictive_variance": _average(each.variance.mean(1)),
                "alignment": _average(each.alignment),
            }
            if source != "sampled" and "sampled" in found:
                quantities["distance"] = _distance(each.mean, found["sampled"].mean)
            for quantity, (value, error) in quantities.items():
                if value.isfinite():
                    names = {"source": source, "quantity": quantity}
                    yield names | {"estimate": float(value), "stderr": float(error)}

    def _predictions(self, found: dict[str, Replicates]) -> Iterator[Row]:
        inputs = range(len(self.x) - self.test, len(self.x))
        for source, each in found.items():
            for quantity, rows in (("mean", each.mean), ("variance", each.variance)):
                values, errors = (part.tolist() for part in _average(rows))
                for test, value, error in zip(inputs, values, errors):
                    names = {"source": source, "input": test, "quantity": quantity}
                    yield names | {"estimate": value, "stderr": error}

    def analyse(self, tallies: dict[int, Tally]) -> Findings:
        tables: dict[str, list[Row]] = {"proportional": [], "predictions": [], "chains": []}
        unmixed = []
        for width, tally in tallies.items():
            sets, found = PooledChains(tally), self._theories(width)
            if sets.has_mixed:
                mean, variance, alignment = tally["batches"].values.split(
                    [self.test, self.test, 1], 1
                )
                found["sampled"] = Replicates(mean, variance, alignment[:, 0])
            else:
                unmixed.append(width)
            sizes = {"width": width, "train": self.train[width]}
            tables["proportional"] += [sizes | row for row in self._summary(found)]
            tables["predictions"] += [sizes | row for row in self._predictions(found)]
            mixing = {"sets": sets.sets, "rhat": sets.rhat, "effective_draws": sets.effective_draws}
            tables["chains"].append(sizes | mixing | {"renormalisation": self.factors[width]})
        return Findings(
            tables, notes=[SETS_AS_DRAWS], claims=[_on_mixing(tables["chains"], unmixed)]
        )


def _on_mixing(rows: list[Row], unmixed: list[int]) -> stats.Claim:
    """The theories are approximations here, so their distances are measured and not judged."""
    statement = "The chains have mixed at every width"
    if unmixed:
        return stats.Decided(statement, "not resolved", f"at N = {unmixed}, {UNMIXED}")
    rhat, effective = max(r["rhat"] for r in rows), min(r["effective_draws"] for r in rows)
    reason = f"R̂ is at most {rhat:.3f}, with at least {effective:,.0f} effective draws"
    return stats.Decided(statement, "holds", reason)

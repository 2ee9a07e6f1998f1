"""The exact Bayesian posterior at finite width, beside the Gaussian process and its first correction."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

import nngp_torch as nngp
from nngp_torch import stats
from nngp_torch.arguments import (
    ArgumentError,
    as_list,
    finite_number,
    positive_number,
    whole_number,
)
from nngp_torch.lab import Experiment, Findings, Row
from nngp_torch.sampling import JointMoments, Tally
from nngp_torch.theory import PosteriorMixture, PosteriorShift

from .figures.posterior import plot

LEAST_EFFECTIVE = 500
LARGEST_LOG_WEIGHT = 200.0


def _ratios(sums: Tensor) -> dict[str, Tensor]:
    """From the means of w, w f and w f²."""
    mean = sums[:, 1] / sums[:, 0]
    return {"mean": mean, "variance": sums[:, 2] / sums[:, 0] - mean.square()}


@dataclass(frozen=True)
class Comparison:
    """Some of the posterior's numbers, with their theory. Each array ends in an axis over `labels`."""

    labels: list[Row]  # the columns that name each number
    values: np.ndarray  # [widths, numbers]
    errors: np.ndarray
    gp: np.ndarray  # the Gaussian process's
    slopes: np.ndarray  # independent estimates [replicates, numbers] of the coefficient of 1/N
    size: np.ndarray  # the unit in which differences are judged

    def rows(self, widths: Sequence[int], reliable: np.ndarray) -> Iterator[Row]:
        slope = self.slopes.mean(0)
        for place, width in enumerate(widths):
            for index, label in enumerate(self.labels):
                yield {
                    "width": width,
                    **label,
                    "estimate": self.values[place, index],
                    "stderr": self.errors[place, index],
                    "gp": self.gp[index],
                    "first_order": self.gp[index] + slope[index] / width,
                    "reliable": bool(reliable[place]),
                }

    def claims(self, subject: str, widths: stats.Widths) -> Iterator[stats.Claim]:
        size = self.size.clip(1e-300)
        gaps, errors = (self.values - self.gp) / size, self.errors / size + 1e-8
        statement = f"{subject} tend to the Gaussian process's"
        yield stats.TendsToZero(statement, widths, gaps, errors, margin=0.02)

        slopes, n = self.slopes / size, widths.values[:, None]
        slope, slope_error = slopes.mean(0), slopes.std(0, ddof=1) / len(slopes) ** 0.5
        unit = max(np.abs(slope).max(), 1e-6)
        yield stats.TendsToZero(
            f"{subject} have the predicted 1/N term",
            widths,
            (n * gaps - slope) / unit,
            n * errors / unit,
            margin=0.25,
            theory_error=0.01 + 5 * slope_error.max() / unit,
        )


@dataclass(frozen=True)
class WeightedMoments:
    """Posterior moments [widths, numbers] of the test outputs, and then of the kernels' entries."""

    mean: np.ndarray
    mean_error: np.ndarray
    variance: np.ndarray
    variance_error: np.ndarray

    @classmethod
    def of(cls, tallies: dict[int, Tally]) -> "WeightedMoments":
        found = [stats.delta_method(tally["sums"], _ratios) for tally in tallies.values()]
        mean, mean_error = map(np.stack, zip(*(each["mean"] for each in found)))
        variance, variance_error = map(np.stack, zip(*(each["variance"] for each in found)))
        return cls(mean, mean_error, variance, variance_error)


def _effective_draws(tally: Tally) -> float:
    if tally["clipped"].mean:
        return 0.0
    weight = tally["weight"]
    relative_variance = (weight.spread / weight.mean) ** 2 / weight.count
    return float((weight.count / (1 + relative_variance)).nan_to_num())


@dataclass
class Posterior(Experiment):
    targets: float | Sequence[float] | None = None
    train: int = 3
    noise_var: float = 0.1

    plot = staticmethod(plot)

    def __post_init__(self) -> None:
        feature = "experiment=posterior"
        self.chain, self.x = nngp.dense_chain(self.job.net, self.job.inputs(), feature)
        self.chain.require_gaussian(feature, readout_too=True)
        self.chain.source.require_limit()
        points = whole_number("data.points", len(self.x), low=2, high=12)
        self.y = torch.tensor(self._training_targets(points), dtype=torch.float64)
        self.tests = range(len(self.y), points)
        self.noise_var = positive_number("noise_var", self.noise_var)
        self.mixture = PosteriorMixture(self.chain, self.y, self.noise_var)
        self.mu, self.nu = torch.triu_indices(points, points)

    def _training_targets(self, points: int) -> list[float]:
        labels = self.job.data.y
        if self.targets is not None:
            targets = [finite_number("targets", each) for each in as_list(self.targets)]
            if not 0 < len(targets) < points:
                problem = f"must have from 1 to {points - 1} entries; got {len(targets)}"
                raise ArgumentError("targets", problem)
            return targets
        if labels is None or labels.size != points:
            raise ArgumentError(
                "targets", "must be listed, unless the data have one column of labels"
            )
        train = whole_number("train", self.train, high=points - 1)
        numbers = labels.astype(int) if labels.dtype == bool else labels
        return [finite_number("data.labels", each) for each in numbers.flatten()[:train].tolist()]

    @cached_property
    def limit(self) -> Tensor:
        return nngp.kernels(self.job.net, self.x)

    @cached_property
    def first_order(self) -> PosteriorShift:
        return self.mixture.first_order(self.x)

    def prepare(self) -> None:
        _ = self.limit, self.first_order

    def _entries(self, kernels: Tensor) -> Tensor:
        """Those with μ ≤ ν of layers 1 … L, in one axis, from kernels [..., L+1, P, P]."""
        return kernels[..., 1:, self.mu, self.nu].flatten(-2)

    def measure(self, chunk: nngp.Chunk) -> dict[str, Tensor | JointMoments]:
        drawn = self.mixture.given(chunk.kernels[:, -1])
        log_weight = drawn.log_evidence - float(self.mixture.given(self.limit[-1]).log_evidence)
        weight = log_weight.clamp(max=LARGEST_LOG_WEIGHT).exp()[:, None]
        entries = self._entries(chunk.kernels)
        first = torch.cat([drawn.mean, entries], 1)
        second = torch.cat([drawn.mean_square, torch.zeros_like(entries)], 1)
        sums = torch.stack([weight.expand_as(first), weight * first, weight * second], 2)
        return {
            "sums": JointMoments.of(sums),
            "weight": weight[:, 0],
            "clipped": log_weight > LARGEST_LOG_WEIGHT,
        }

    def analyse(self, tallies: dict[int, Tally]) -> Findings:
        moments = WeightedMoments.of(tallies)
        predictions, kernels = self._predictions(moments), self._kernels(moments)
        effective = np.array([_effective_draws(tally) for tally in tallies.values()])
        reliable = effective >= LEAST_EFFECTIVE
        widths = self._widths(tallies).needing(
            reliable,
            f"the effective sample size collapses to {effective.min():.0f}; use more draws, more "
            "noise or smaller targets",
        )
        tables = {
            "predictions": list(predictions.rows(list(tallies), reliable)),
            "posterior_kernel": list(kernels.rows(list(tallies), reliable)),
            "weights": [
                {"width": width, "quantity": "effective_sample_size", "estimate": size}
                for width, size in zip(tallies, effective.tolist())
            ],
        }
        claims = [
            *predictions.claims("Predictions", widths),
            *kernels.claims("Posterior kernels", widths),
        ]
        sizes = ", ".join(f"{size:,.0f}" for size in effective)
        return Findings(tables, notes=[f"Effective sample sizes by width: {sizes}."], claims=claims)

    def _predictions(self, moments: WeightedMoments) -> Comparison:
        """The test inputs' means, and then their variances."""
        gp, count = self.mixture.given(self.limit[-1]), len(self.tests)
        prior = self.chain.source.readout.covariance(self.limit[-1]).diagonal()[self.tests]
        return Comparison(
            labels=[
                {"input": test, "quantity": f"{name}[{test}]"}
                for name in ("mean", "variance")
                for test in self.tests
            ],
            values=np.hstack([moments.mean[:, :count], moments.variance[:, :count]]),
            errors=np.hstack([moments.mean_error[:, :count], moments.variance_error[:, :count]]),
            gp=np.hstack([gp.mean, gp.variance]),
            slopes=np.hstack([self.first_order.mean, self.first_order.variance]),
            size=np.hstack([prior.sqrt(), prior]),
        )

    def _kernels(self, moments: WeightedMoments) -> Comparison:
        return Comparison(
            labels=[
                {"layer": layer, "mu": mu, "nu": nu}
                for layer in range(1, len(self.limit))
                for mu, nu in zip(self.mu.tolist(), self.nu.tolist())
            ],
            values=moments.mean[:, len(self.tests) :],
            errors=moments.mean_error[:, len(self.tests) :],
            gp=self._entries(self.limit).numpy(),
            slopes=self._entries(self.first_order.kernels).numpy(),
            size=self._entries(nngp.entry_sizes(self.limit)).numpy(),
        )

    def _widths(self, tallies: dict[int, Tally]) -> stats.Widths:
        """Besides the prior's fluctuations, the evidence's pull on the kernels must be small."""
        y, widths = self.y, self.widths_by_layer(tallies)[-1]
        covariance = nngp.kernel(self.job.net, self.x[: len(y)], readout=True)
        covariance.diagonal().add_(self.noise_var)
        pull = len(y) + float(y @ torch.linalg.solve(covariance, y))
        inverse_widths = np.array([sum(1 / n for n in self.chain.widths(each)) for each in tallies])
        return widths.with_expansion_at_least(
            pull * inverse_widths, "the data move the kernels too far"
        )

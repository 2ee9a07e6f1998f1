"""The exact Bayesian posterior at finite width, beside the Gaussian process and its first correction."""

from collections.abc import Iterator, Mapping, Sequence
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
    choice,
    finite_number,
    positive_number,
    whole_number,
)
from nngp_torch.lab import Experiment, Findings, Row, Study, style
from nngp_torch.sampling import (
    MOST_TRAINING_INPUTS,
    Accumulator,
    Averages,
    ChainDraws,
    ChainProblem,
    Estimate,
    PooledChains,
    Tally,
)
from nngp_torch.theory import PosteriorMixture, PosteriorShift

from .figures.posterior import plot
from .posterior_methods import (
    CHAINS,
    MOST_TO_REWEIGHT,
    REWEIGHTING,
    UNMIXED,
    Reweighting,
    Sampled,
    labelled_targets,
)

MOST_INPUTS = 2 * MOST_TRAINING_INPUTS


@dataclass(frozen=True)
class Comparison:
    """Some of the posterior's numbers, with their theory. Each array ends in an axis over `labels`."""

    labels: list[Row]  # the columns that name each number
    values: np.ndarray  # [widths, numbers]
    errors: np.ndarray
    gp: np.ndarray  # the Gaussian process's
    slopes: np.ndarray  # independent estimates [replicates, numbers] of the coefficient of 1/N
    size: np.ndarray  # the unit in which differences are judged

    @property
    def slope_error(self) -> np.ndarray:
        return self.slopes.std(0, ddof=1) / len(self.slopes) ** 0.5

    def rows(self, widths: Sequence[int], reliable: np.ndarray) -> Iterator[Row]:
        slope, slope_error = self.slopes.mean(0), self.slope_error
        for place, width in enumerate(widths):
            for index, label in enumerate(self.labels):
                yield {
                    "width": width,
                    **label,
                    "estimate": self.values[place, index],
                    "stderr": self.errors[place, index],
                    "gp": self.gp[index],
                    "first_order": self.gp[index] + slope[index] / width,
                    "first_order_stderr": slope_error[index] / width,
                    "reliable": bool(reliable[place]),
                }

    def claims(
        self, subject: str, widths: stats.Widths, caution: np.ndarray
    ) -> Iterator[stats.Claim]:
        """`caution` multiplies each width's errors."""
        size = self.size.clip(1e-300)
        gaps, errors = (self.values - self.gp) / size, caution[:, None] * self.errors / size + 1e-8
        statement = f"{subject} tend to the Gaussian process's"
        yield stats.TendsToZero(statement, widths, gaps, errors, margin=0.02)

        slope, slope_error = self.slopes.mean(0) / size, self.slope_error / size
        n = widths.values[:, None]
        unit = max(np.abs(slope).max(), 1e-6)
        yield stats.TendsToZero(
            f"{subject} have the predicted 1/N term",
            widths,
            (n * gaps - slope) / unit,
            n * errors / unit,
            margin=0.25,
            theory_error=0.01 + 5 * slope_error.max() / unit,
        )


@dataclass
class Posterior(Experiment):
    """Its numbers are the test inputs' means, their variances, and then entries of the kernels."""

    targets: float | Sequence[float] | str | None = None
    train: int = 3
    noise_var: float = 0.1
    sampler: str | None = None

    first_draws = 4000  # reweighting keeps only some of them
    plot = staticmethod(plot)

    def __post_init__(self) -> None:
        feature = "experiment=posterior"
        self.chain, self.x = nngp.dense_chain(self.job.net, self.job.inputs(), feature)
        self.chain.require_gaussian(feature, readout_too=True)
        self.chain.require_activations(feature)
        self.chain.source.require_limit()
        self.sampler = choice("sampler", self.sampler or "auto", ("auto", REWEIGHTING, CHAINS))
        most = MOST_TO_REWEIGHT if self.sampler == REWEIGHTING else MOST_INPUTS
        points = whole_number("data.points", len(self.x), low=2, high=most)
        self.y = self._training_targets(points)
        self.tests = range(len(self.y), points)
        self.noise_var = positive_number("noise_var", self.noise_var)
        self.mixture = PosteriorMixture(self.chain, self.y, self.noise_var)
        self.has_few_inputs = points <= MOST_TO_REWEIGHT
        # With many inputs, the table has the kernels of a few training inputs, and the arrays all.
        inputs = range(points if self.has_few_inputs else len(self.y))
        shown = torch.tensor(style.spread_out(inputs, MOST_TO_REWEIGHT))
        self.mu, self.nu = shown[torch.triu_indices(len(shown), len(shown))]

    def _training_targets(self, points: int) -> Tensor:
        most, labels = min(points - 1, MOST_TRAINING_INPUTS), self.job.data.y
        if self.targets is None and (labels is None or labels.size != points):
            raise ArgumentError(
                "targets", "must be listed, unless the data have one column of labels"
            )
        if self.targets is None or isinstance(self.targets, str):
            train = whole_number("train", self.train, high=most)
            return labelled_targets(self.targets, labels, points)[:train]
        listed = [finite_number("targets", each) for each in as_list(self.targets)]
        if not 0 < len(listed) <= most:
            raise ArgumentError("targets", f"must have from 1 to {most} entries; got {len(listed)}")
        return torch.tensor(listed, dtype=torch.float64)

    @cached_property
    def limit(self) -> Tensor:
        return nngp.kernels(self.job.net, self.x)

    @cached_property
    def reweighting(self) -> Reweighting:
        return Reweighting(self.mixture, self.limit[-1])

    @cached_property
    def first_order(self) -> PosteriorShift:
        return self.mixture.first_order(self.x)

    def _needs_chains(self, width: int) -> bool:
        if self.sampler != "auto":
            return self.sampler == CHAINS
        if not self.has_few_inputs:
            return True
        has_observables = self.job.config["observables"]  # which are of prior draws
        return not has_observables and self.reweighting.collapses(self.job.net, self.x, width)

    def _problem(self, width: int) -> ChainProblem:
        x, test = self.x[: len(self.y)], self.x[len(self.y) :]
        given = x, self.y[:, None], test, self.noise_var
        return ChainProblem(self.chain, width, *given, test_kernels=self.has_few_inputs)

    def studies(self) -> dict[int, Study]:
        net, inputs = self.job.net, self.job.inputs
        return {
            n: Study(net, inputs(n), n, chains=self._problem(n) if self._needs_chains(n) else None)
            for n in self.job.widths
        }

    def prepare(self) -> None:
        _ = self.reweighting, self.first_order

    def _entries(self, kernels: Tensor) -> Tensor:
        """Those of the table, in one axis, from kernels [..., L, P, P]."""
        return kernels[..., self.mu, self.nu].flatten(-2)

    def _chains_numbers(self, averages: Averages) -> Estimate:
        return averages.of(
            lambda b: torch.cat([b.mean[..., 0], b.variance[..., 0], self._entries(b.kernels)], 1)
        )

    def measure(self, chunk: nngp.Chunk | ChainDraws) -> Mapping[str, Tensor | Accumulator]:
        if isinstance(chunk, ChainDraws):
            found = chunk.measured(numbers=self._chains_numbers, kernels=Averages.kernels)
            return found | Reweighting.nothing()
        return self.reweighting.measure(chunk.kernels[:, -1], self._entries(chunk.kernels[:, 1:]))

    def upgraded(self, study: Study, stored: Tally) -> Tally:
        """A run that predates the chains keeps its weighted draws, until a set of chains joins them."""
        return Tally({**self.measure(ChainDraws(0, None)), **stored}) if study.chains else stored

    def analyse(self, tallies: dict[int, Tally]) -> Findings:
        tallies = {width: tally for width, tally in tallies.items() if tally.draws}
        if not tallies:
            return Findings({})
        sampled = [Sampled.of(tally, len(self.tests)) for tally in tallies.values()]
        values, errors = (np.stack(each) for each in zip(*(s.numbers for s in sampled)))
        split = 2 * len(self.tests)
        predictions = self._predictions(values[:, :split], errors[:, :split])
        kernels = self._kernels(values[:, split:], errors[:, split:])
        reliable = np.array([each.is_reliable for each in sampled])
        obstacle = Sampled.obstacle(sampled)
        cure: stats.Cure = None if obstacle == UNMIXED else "draws"
        widths = self._widths(tallies).needing(reliable, obstacle, cure)
        tables = {
            "predictions": list(predictions.rows(list(tallies), reliable)),
            "posterior_kernel": list(kernels.rows(list(tallies), reliable)),
            "weights": [each.row(width) for width, each in zip(tallies, sampled)],
        }
        caution = np.array([each.caution for each in sampled])
        claims = [
            *predictions.claims("Predictions", widths, caution),
            *kernels.claims("Posterior kernels", widths, caution),
        ]
        arrays = {
            f"posterior_kernels/{width}/{name}": part
            for (width, tally), each in zip(tallies.items(), sampled)
            if each.method == CHAINS and each.is_reliable
            for name, part in zip(("mean", "stderr"), PooledChains(tally)["kernels"])
        }
        notes = Sampled.notes(dict(zip(tallies, sampled)))
        return Findings(tables, notes=notes, arrays=arrays, claims=claims)

    def _predictions(self, values: np.ndarray, errors: np.ndarray) -> Comparison:
        """The test inputs' means, and then their variances."""
        gp = self.mixture.given(self.limit[-1])
        prior = self.chain.source.readout.covariance(self.limit[-1]).diagonal()[self.tests]
        return Comparison(
            labels=[
                {"input": test, "quantity": f"{name}[{test}]"}
                for name in ("mean", "variance")
                for test in self.tests
            ],
            values=values,
            errors=errors,
            gp=np.hstack([gp.mean, gp.variance]),
            slopes=np.hstack([self.first_order.mean, self.first_order.variance]),
            size=np.hstack([prior.sqrt(), prior]),
        )

    def _kernels(self, values: np.ndarray, errors: np.ndarray) -> Comparison:
        return Comparison(
            labels=[
                {"layer": layer, "mu": mu, "nu": nu}
                for layer in range(1, len(self.limit))
                for mu, nu in zip(self.mu.tolist(), self.nu.tolist())
            ],
            values=values,
            errors=errors,
            gp=self._entries(self.limit[1:]).numpy(),
            slopes=self._entries(self.first_order.kernels[:, 1:]).numpy(),
            size=self._entries(nngp.entry_sizes(self.limit[1:])).numpy(),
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

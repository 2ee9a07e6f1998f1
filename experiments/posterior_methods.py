"""The two ways to a finite network's posterior, as the experiments on it use them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

import nngp_torch as nngp
from nngp_torch import stats
from nngp_torch.arguments import ArgumentError, choice, finite_number
from nngp_torch.lab import Row
from nngp_torch.sampling import (
    DRAWS_FOR_A_SET,
    Accumulator,
    Estimate,
    JointMoments,
    Moments,
    PooledChains,
    Tally,
)
from nngp_torch.theory import PosteriorMixture

REWEIGHTING, CHAINS = "reweighting", "chains"
MOST_TO_REWEIGHT = 12  # inputs
LEAST_EFFECTIVE = 500  # weighted draws
LARGEST_LOG_WEIGHT = 200.0
PILOT_DRAWS, LEAST_EFFECTIVE_IN_THE_PILOT = 1000, 100
# The chains' errors come from 32 batches or more. Where claims are refuted, near 4.5 standard errors,
# Student's quantile for so few is this much larger than the normal one.
CAUTION_FOR_CHAINS = 1.25
SETS_AS_DRAWS = f"Each set of Markov chains counts as {DRAWS_FOR_A_SET:,} of the run's draws."
UNMIXED = "the chains haven't mixed; use more noise or smaller targets"


def labelled_targets(targets: str | None, labels: np.ndarray | None, points: int) -> Tensor:
    """The labels as they are, or with "parity" +1 for the even ones and −1 for the odd."""
    if labels is None or labels.size != points:
        raise ArgumentError("targets", "can be read only from data with one column of labels")
    numbers = labels.astype(int) if labels.dtype == bool else labels
    values = [finite_number("data.labels", each) for each in numbers.flatten().tolist()]
    y = torch.tensor(values, dtype=torch.float64)
    if targets is None:
        return y
    choice("targets", targets, ["parity"])
    if not torch.equal(y, y.round()):
        raise ArgumentError("targets", "can be parity only if the labels are whole numbers")
    return 1 - 2 * (y % 2)


class Reweighting:
    """Prior draws, weighted by their evidence beside that of the limit's Kᴸ."""

    def __init__(self, mixture: PosteriorMixture, limit: Tensor) -> None:
        self._mixture, self._log_unit = mixture, float(mixture.given(limit).log_evidence)

    def collapses(self, net: nngp.Network, x: Tensor, width: int) -> bool:
        """By a pilot that is the same for every seed, device and number of draws."""
        kernels = nngp.sample(net, x, width, PILOT_DRAWS, device="cpu").kernels
        shares = self._mixture.given(kernels[:, -1]).log_evidence.softmax(0)
        return float(1 / shares.square().sum()) < LEAST_EFFECTIVE_IN_THE_PILOT

    def measure(self, last: Tensor, entries: Tensor) -> dict[str, Tensor | Accumulator]:
        """From each draw's Kᴸ, and the `entries` [draws, ...] of its kernels."""
        drawn = self._mixture.given(last)
        log_weight = drawn.log_evidence - self._log_unit
        weight = log_weight.clamp(max=LARGEST_LOG_WEIGHT).exp()[:, None]
        first = torch.cat([drawn.mean, entries], 1)
        second = torch.cat([drawn.mean_square, torch.zeros_like(entries)], 1)
        sums = torch.stack([weight.expand_as(first), weight * first, weight * second], 2)
        return {
            "sums": JointMoments.of(sums),
            "weight": weight[:, 0],
            "clipped": log_weight > LARGEST_LOG_WEIGHT,
        }

    @staticmethod
    def nothing() -> dict[str, Accumulator]:
        """The measurements of no draws."""
        zero = torch.zeros((), dtype=torch.float64)
        none = Moments(0, zero, zero)
        return {"sums": JointMoments(0, zero, zero), "weight": none, "clipped": none}


def _ratios(sums: Tensor) -> dict[str, Tensor]:
    """From the means of w, w f and w f²."""
    mean = sums[:, 1] / sums[:, 0]
    return {"mean": mean, "variance": sums[:, 2] / sums[:, 0] - mean.square()}


def _effective_draws(tally: Tally) -> float:
    if tally["clipped"].mean:
        return 0.0
    return float(tally["weight"].effective_count.nan_to_num())


@dataclass(frozen=True)
class Sampled:
    """The posterior at one width, by either method."""

    method: str
    numbers: Estimate
    effective_draws: float
    is_reliable: bool
    rhat: float | None = None

    @classmethod
    def of(cls, tally: Tally, tests: int) -> Self:
        """Its numbers are the means of so many `tests`, their variances, and the kernels' entries."""
        if "numbers" in tally and tally["numbers"].count:
            sets = PooledChains(tally)
            return cls(CHAINS, sets["numbers"], sets.effective_draws, sets.has_mixed, sets.rhat)
        found, effective = stats.delta_method(tally["sums"], _ratios), _effective_draws(tally)
        numbers = (
            torch.cat([means[:tests], variances[:tests], means[tests:]])
            for means, variances in zip(found["mean"], found["variance"])
        )
        return cls(REWEIGHTING, Estimate(*numbers), effective, effective >= LEAST_EFFECTIVE)

    @property
    def caution(self) -> float:
        return CAUTION_FOR_CHAINS if self.method == CHAINS else 1.0

    def row(self, width: int) -> Row:
        return {
            "width": width,
            "quantity": "effective_sample_size",
            "estimate": self.effective_draws,
            "method": self.method,
            "rhat": self.rhat,
        }

    @staticmethod
    def obstacle(sampled: Sequence["Sampled"]) -> str:
        """Why some of these aren't reliable."""
        collapsed = [
            s.effective_draws for s in sampled if s.method == REWEIGHTING and not s.is_reliable
        ]
        if not collapsed:
            return UNMIXED
        return (
            f"the effective sample size collapses to {min(collapsed):.0f}; use more draws, or "
            "experiment.sampler=chains"
        )

    @staticmethod
    def notes(by_width: dict[int, "Sampled"]) -> list[str]:
        sizes = ", ".join(f"{s.effective_draws:,.0f} ({s.method})" for s in by_width.values())
        notes = [f"Effective sample sizes by width: {sizes}."]
        if any(each.method == CHAINS for each in by_width.values()):
            notes.append(SETS_AS_DRAWS)
        return notes + [
            f"No answer at N = {width}, where R̂ is {each.rhat:.2f}: {UNMIXED}."
            for width, each in by_width.items()
            if each.method == CHAINS and not each.is_reliable
        ]

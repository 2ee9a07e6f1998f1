"""The exact Bayesian posterior at finite width, beside the Gaussian process and its first correction."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

import nngp_torch as nngp
from nngp_torch import stats
from nngp_torch.arguments import as_list, finite_number, positive_number, whole_number
from nngp_torch.inputs import as_float64, entry_sizes
from nngp_torch.lab import Experiment, Findings
from nngp_torch.sampling.accumulators import JointMoments, Tally
from nngp_torch.theory.finite_width.posterior import Task

from .figures.posterior import plot

LEAST_EFFECTIVE = 500
LARGEST_LOG_WEIGHT = 200.0


def _ratios(sums: Tensor) -> dict[str, Tensor]:
    """From the means of w, w f and w f²."""
    mean = sums[:, 1] / sums[:, 0]
    return {"mean": mean, "variance": sums[:, 2] / sums[:, 0] - mean.square()}


@dataclass
class Posterior(Experiment):
    targets: Any = None
    train: int = 3
    noise_var: float = 0.1

    plot = staticmethod(plot)

    def __post_init__(self) -> None:
        net, self.x, labels = self.job.mlp("posterior"), self.job.inputs(), self.job.data.y
        net.require_gaussian("experiment=posterior")
        net.require_limit()
        points = whole_number("data.points", len(self.x), low=2, high=12)
        if self.targets is not None:
            y = as_float64("targets", [finite_number("targets", t) for t in as_list(self.targets)])
        elif labels is None or labels.size != points:
            raise ValueError("targets: list them, or use data with one column of labels")
        else:
            y = as_float64("data.labels", labels).flatten()[
                : whole_number("train", self.train, high=points - 1)
            ]
        whole_number("targets: their number", len(y), high=points - 1)
        self.task = Task(net, y, positive_number("noise_var", self.noise_var))
        self.u, self.v = torch.triu_indices(points, points)

    @cached_property
    def limit(self) -> Tensor:
        return nngp.kernels(self.task.net, self.x)

    @cached_property
    def first_order(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.task.first_order(self.x)

    def prepare(self) -> None:
        _ = self.limit, self.first_order

    def measure(self, chunk: nngp.Chunk) -> dict[str, Any]:
        log_evidence, mean, square = self.task.given(chunk.kernels[:, -1])
        log_weight = log_evidence - float(self.task.given(self.limit[-1])[0])
        weight = log_weight.clamp(max=LARGEST_LOG_WEIGHT).exp()[:, None]
        entries = chunk.kernels[:, 1:, self.u, self.v].flatten(1)
        first = torch.cat([mean, entries], 1)
        second = torch.cat([square, torch.zeros_like(entries)], 1)
        return {
            "sums": JointMoments.of(
                torch.stack([weight.expand_as(first), weight * first, weight * second], 2)
            ),
            "weight": weight[:, 0],
            "clipped": log_weight > LARGEST_LOG_WEIGHT,
        }

    def analyse(self, tallies: dict[Any, Tally]) -> Findings:
        _, mean, square = self.task.given(self.limit[-1])
        tests, depth = range(len(self.task.y), len(self.x)), self.task.net.depth

        def in_order(kernels: Tensor, means: Tensor, variances: Tensor) -> np.ndarray:
            return torch.cat([means, kernels[1:, self.u, self.v].flatten(), variances]).numpy()

        gp = in_order(self.limit, mean, square - mean**2)
        slopes = np.stack([in_order(*replicate) for replicate in zip(*self.first_order)])
        slope, slope_error = slopes.mean(0), slopes.std(0, ddof=1) / len(slopes) ** 0.5
        prior = self.task.net.weight_var * self.limit[-1].diagonal()[tests] + self.task.net.bias_var
        size = in_order(entry_sizes(self.limit), prior.sqrt(), prior).clip(1e-300)
        pairs = list(zip(self.u.tolist(), self.v.tolist()))
        names = [
            *({"input": t, "quantity": f"mean[{t}]"} for t in tests),
            *({"layer": layer + 1, "mu": u, "nu": v} for layer in range(depth) for u, v in pairs),
            *({"input": t, "quantity": f"variance[{t}]"} for t in tests),
        ]
        tables: dict[str, list[dict[str, Any]]] = {
            "predictions": [],
            "posterior_kernel": [],
            "weights": [],
        }
        found, sound = [], []
        for n, tally in tallies.items():
            weight, results = tally["weight"], stats.delta_method(tally["sums"], _ratios)
            effective = weight.count / (1 + (weight.spread / weight.mean) ** 2 / weight.count)
            effective = float(effective.nan_to_num()) * (not tally["clipped"].mean)
            found.append(
                [torch.cat([a, b[: len(tests)]]).numpy() for a, b in zip(*results.values())]
            )
            sound.append(effective >= LEAST_EFFECTIVE)
            tables["weights"].append(
                {"width": n, "quantity": "effective_sample_size", "estimate": effective}
            )
            for name, value, error, limit, term in zip(names, *found[-1], gp, slope):
                numbers = {
                    "estimate": value,
                    "stderr": error,
                    "gp": limit,
                    "first_order": limit + term / n,
                }
                table = tables["posterior_kernel" if "mu" in name else "predictions"]
                table.append({"width": n} | name | numbers | {"reliable": sound[-1]})
        least = min(row["estimate"] for row in tables["weights"])
        widths = self._widths(tallies).needing(
            np.array(sound),
            f"the effective sample size collapses to {least:.0f}; use more draws, more noise or "
            "smaller targets",
        )
        values, errors = np.array(found).swapaxes(0, 1)
        gaps, errors, slope = (values - gp) / size, errors / size + 1e-8, slope / size
        claims, times_n = list[stats.Claim](), widths.values[:, None]
        is_kernel = np.array(["mu" in name for name in names])
        for subject, part in (("Predictions", ~is_kernel), ("Posterior kernels", is_kernel)):
            statement = f"{subject} tend to the Gaussian process's"
            claims.append(
                stats.TendsToZero(statement, widths, gaps[:, part], errors[:, part], margin=0.02)
            )
            unit = max(np.abs(slope[part]).max(), 1e-6)
            claims.append(
                stats.TendsToZero(
                    f"{subject} have the predicted 1/N term",
                    widths,
                    (times_n * gaps - slope)[:, part] / unit,
                    (times_n * errors)[:, part] / unit,
                    margin=0.25,
                    theory_error=0.01 + 5 * (slope_error / size)[part].max() / unit,
                )
            )
        sizes = ", ".join(f"{row['estimate']:,.0f}" for row in tables["weights"])
        return Findings(tables, notes=[f"Effective sample sizes by width: {sizes}."], claims=claims)

    def _widths(self, tallies: dict[Any, Tally]) -> stats.Widths:
        """Besides the prior's fluctuations, the evidence's pull on the kernels must be small."""
        net, y, widths = self.task.net, self.task.y, self.widths_by_layer(tallies)[-1]
        covariance = nngp.kernel(net, self.x[: len(y)], readout=True)
        covariance.diagonal().add_(self.task.noise_var)
        pull = len(y) + float(y @ torch.linalg.solve(covariance, y))
        inverse_widths = np.array([sum(1 / n for n in net.widths(width)) for width in tallies])
        return widths.with_expansion_at_least(
            pull * inverse_widths, "the data move the kernels too far"
        )

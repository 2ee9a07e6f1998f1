"""How well does the limit kernel predict, and do finite networks predict the same?"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

import nngp_torch as nngp
from nngp_torch.arguments import as_list, positive_number, whole_number
from nngp_torch.lab import Experiment, Findings, Row, Study, encode_targets
from nngp_torch.networks import Program, Rescaled
from nngp_torch.sampling import Tally, require_memory
from nngp_torch.stats import FallsAs, exponent_rows, scores
from nngp_torch.theory import Posterior, condition, require_formula

from .figures.regression import plot

Rows = list[Row]

MOST_TEST, MOST_TRAIN = 1000, 4096  # by default
WEIGHT_FACTORS, BIAS_VARS = (1 / 8, 2), (1e-3, 1)  # the ends of the evidence's grid


def _doubling_sizes(largest: int) -> list[int]:
    """Up to seven powers of two that stand clear of `largest` on a log axis, and itself."""
    powers = [2**k for k in range(2, largest.bit_length()) if 2**k < largest / 1.3]
    return [*powers[-7:], largest]


@dataclass
class Regression(Experiment):
    task: str = "auto"
    test: int | None = None
    train_sizes: int | list[int] | None = None
    noise_var: float = 1e-3
    grid: int = 9
    evidence_train: int = 500
    sampled_train: int = 32

    large_matrices = True
    plot = staticmethod(plot)

    def __post_init__(self) -> None:
        self.x = self.job.inputs()
        self.readout = self._program_with_exact_limit().readout
        self.y, self.classify = encode_targets(self.job.data.y, self.task)
        total = whole_number("data.points", len(self.y), low=4)
        default = min(MOST_TEST, max(2, total // 4))
        self.test = whole_number("test", default if self.test is None else self.test, 2, total - 1)
        most = total - self.test
        sizes = self.train_sizes or _doubling_sizes(min(most, MOST_TRAIN))
        self.sizes = sorted({whole_number("train_sizes", n, high=most) for n in as_list(sizes)})
        self.noise_var = positive_number("noise_var", self.noise_var, or_zero=True)
        self.grid = whole_number("grid", self.grid, low=0, high=100)
        self.x_test, self.y_test = self.x[most:], self.y[most:]
        self.few = min(whole_number("sampled_train", self.sampled_train), self.sizes[-1])
        self.evidence_train = whole_number("evidence_train", self.evidence_train)
        self.x_few = self.x_test[: max(1, self.few // 2)]

    def _program_with_exact_limit(self) -> Program:
        try:
            program = self.job.net.program(self.x).with_numbers()
            program.require_limit()
            require_formula(program)
        except ValueError as error:
            raise ValueError(
                f"network must have an exact limit for experiment=regression ({error})"
            ) from error
        return program

    def check_memory(self) -> None:
        entries = self.sizes[-1] * (self.sizes[-1] + len(self.x_test))
        needed = 4 * 8 * entries  # four float64 copies of the kernel
        require_memory(needed, torch.device("cpu"), "experiment.train_sizes or experiment.test")

    def studies(self) -> dict[int, Study]:
        x = torch.cat([self.x[: self.few], self.x_few])
        return {width: Study(self.job.net, x, width) for width in self.job.widths}

    def _fit(self, net: nngp.Network, count: int, x_test: Tensor) -> Posterior:
        x = self.x[:count].to(self.job.compute_device)
        result = nngp.posterior(net, x, self.y[:count], x_test, self.noise_var)
        mean, variance = result.mean.cpu(), result.variance.cpu()
        return replace(result, mean=mean, variance=variance)

    @cached_property
    def limit_mean(self) -> Tensor:
        return self._fit(self.job.net, self.few, self.x_few).mean

    def prepare(self) -> None:
        _ = self.limit_mean

    def measure(self, chunk: nngp.Chunk) -> dict[str, Tensor]:
        """Each network predicts with its own kernel."""
        covariance = self.readout.covariance(chunk.kernels[:, -1])
        few = self.few
        mean = condition(
            covariance[:, :few, :few],
            covariance[:, :few, few:],
            covariance.diagonal(dim1=1, dim2=2)[:, few:],
            self.y[:few].to(covariance),
            self.noise_var,
            rounding=None,  # a narrow network's kernel is singular, and it fits what it can
        ).mean
        return {"distance": (mean - self.limit_mean.to(mean)).square().mean((1, 2))}

    def analyse(self, tallies: dict[int, Tally]) -> Findings:
        curve: Rows = []
        for count in self.sizes:
            fit = self._fit(self.job.net, count, self.x_test)
            curve += [
                {"train_size": count} | row
                for row in scores.errors(fit.mean, self.y_test, self.classify)
            ]
        variance, squares = fit.variance + self.noise_var, (fit.mean - self.y_test).square()
        finite = [
            {"width": n, "quantity": "prediction_rms_distance"} | scores.root(t["distance"])
            for n, t in tallies.items()
        ]
        widths = self.widths_by_layer(tallies)[-1]
        approach = FallsAs(
            "Sampled kernels' predictions approach the limit's as 1/√N",
            widths.with_expansion_at_least(
                1.5 * self.few / widths.values, "the sampled kernels are nearly singular"
            ),
            *scores.columns(finite),
            layer=self.job.net.depth,
            exponent=-0.5,
            quantity="prediction_rms_distance",
        )
        evidence, chosen, notes = self._by_evidence() if self.grid else ([], [], [])
        tables = {
            "learning_curve": curve,
            "calibration": scores.by_variance(variance, squares),
            "coverage": scores.coverage(variance, squares),
            "slice": self._slice(),
            "evidence": evidence,
            "chosen": chosen,
            "finite_width": finite,
            "scaling": exponent_rows([approach]),
        }
        claims = [approach, scores.errors_follow_variances(variance, squares)]
        headline = scores.sentence(
            curve[-1], f"{count:,} training and {len(self.x_test):,} test inputs"
        )
        arrays = {"mean": fit.mean, "variance": fit.variance}
        return Findings(tables, notes=[headline, *notes], arrays=arrays, claims=claims)

    def _by_evidence(self) -> tuple[Rows, Rows, list[str]]:
        """The evidence over a grid of variances, the test error at its maximum, and notes."""
        count = min(self.evidence_train, self.sizes[-1])
        candidates: list[tuple[Row, nngp.Network]] = []
        for factor in np.geomspace(*WEIGHT_FACTORS, self.grid):
            for bias_var in np.geomspace(*BIAS_VARS, self.grid):
                columns, net = self._with_variances(float(factor), float(bias_var))
                try:
                    evidence = float(self._fit(net, count, self.x_test[:1]).log_evidence)
                except nngp.AccuracyError:
                    continue  # a kernel this degenerate is no candidate
                candidates.append((columns | {"log_evidence": evidence}, net))
        if not candidates:
            return [], [], ["No variances on the grid give a usable kernel; raise noise_var."]
        rows = [row for row, _ in candidates]
        best, net = max(candidates, key=lambda candidate: candidate[0]["log_evidence"])
        fit = self._fit(net, self.sizes[-1], self.x_test)
        chosen = [best | row for row in scores.errors(fit.mean, self.y_test, self.classify)]
        weight = "weight_var" if "weight_var" in best else "weight_var_factor"
        where = (
            f"the grid's best evidence, {weight} {best[weight]:.3g} and bias_var "
            f"{best['bias_var']:.3g}"
        )
        notes, values = [scores.sentence(chosen[-1], where)], [row[weight] for row in rows]
        if best[weight] in (min(values), max(values)) or best["bias_var"] == max(BIAS_VARS):
            notes.append(
                "That is on the grid's edge, so the maximum may lie beyond: change the network's "
                "weight_var, or rescale the data."
            )
        return rows, chosen, notes

    def _with_variances(self, factor: float, bias_var: float) -> tuple[Row, nngp.Network]:
        """The network with its weight variances times `factor`, and the columns that say so."""
        net = self.job.net
        own = getattr(net, "weight_var", None)
        if isinstance(own, int | float):
            variances = {"weight_var": factor * own, "bias_var": bias_var}
            return variances, net.replace(**variances)
        return {"weight_var_factor": factor, "bias_var": bias_var}, Rescaled(net, factor, bias_var)

    def _slice(self) -> dict[str, Tensor]:
        """A one-dimensional problem: a known function on the ellipse through two of the inputs."""
        angle = torch.linspace(-math.pi, math.pi, 201, dtype=torch.float64)
        x = torch.einsum("ta,a...->t...", torch.stack([angle.cos(), angle.sin()], 1), self.x[:2])
        try:
            self.job.net.program(x)
        except ValueError:  # it takes tokens, and nothing lies between those
            return {}
        train, truth = torch.tensor([20, 45, 60, 72, 105, 160]), (2 * angle).sin() / 2
        fit = nngp.posterior(self.job.net, x[train], truth[train], x, max(self.noise_var, 1e-4))
        marked = torch.isin(torch.arange(len(angle)), train)
        return {
            "angle": angle,
            "truth": truth,
            "train": marked,
            "mean": fit.mean,
            "std": fit.variance.sqrt(),
        }

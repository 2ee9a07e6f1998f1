"""How well does the limit kernel predict, and do finite networks predict the same?"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

import nngp_torch as nngp
from nngp_torch.arguments import as_list, flag, whole_number
from nngp_torch.lab import Experiment, Findings, Row, Study
from nngp_torch.networks import UpToTheReadout
from nngp_torch.sampling import Tally, require_memory
from nngp_torch.stats import FallsAs, exponent_rows, scores
from nngp_torch.theory import (
    Fit,
    Predictor,
    Prior,
    Process,
    Settings,
    condition,
    fixed_variance,
    require_formula,
)

from .figures.regression import plot
from .regression_evidence import evidence_map, fitted_rows, fitted_sentence
from .regression_scores import assessed, error_rows
from .regression_split import Split

MOST_TEST, MOST_TRAIN = 1000, 4096  # by default


def _doubling_sizes(largest: int) -> list[int]:
    """Up to seven powers of two that stand clear of `largest` on a log axis, and itself."""
    powers = [2**k for k in range(2, largest.bit_length()) if 2**k < largest / 1.3]
    return [*powers[-7:], largest]


@dataclass
class Regression(Experiment):
    task: str = "auto"
    test: int | None = None
    train_sizes: int | list[int] | None = None
    # Stored configs without these two keys ran without either.
    shuffle: bool | str = False
    scale: bool = False
    noise_var: float | str = "auto"
    grid: int = 7
    evidence_train: int = 1000
    sampled_train: int = 32

    large_matrices = True
    fits_variances = True
    plot = staticmethod(plot)

    def __post_init__(self) -> None:
        job = self.job
        self._require_exact_limit()
        total = whole_number("data.points", len(job.data.x), low=4)
        default = min(MOST_TEST, max(2, total // 4))
        self.test = whole_number("test", default if self.test is None else self.test, 2, total - 1)
        most = total - self.test
        sizes = self.train_sizes or _doubling_sizes(min(most, MOST_TRAIN))
        self.sizes = sorted({whole_number("train_sizes", n, high=most) for n in as_list(sizes)})
        self.grid = whole_number("grid", self.grid, low=0, high=100)
        self.few = min(whole_number("sampled_train", self.sampled_train), self.sizes[-1])
        self.split = Split.of(job, self.task, self.shuffle, self.sizes[-1], self.test)
        self.settings = Settings(
            Prior(job.net),
            tuple(job.inputs().shape[1:]),
            is_table=not job.data.shape,
            fitted=job.variances_to_fit,
            noise_var=fixed_variance("noise_var", self.noise_var),
            classes=self.split.classes is not None,
            scale_features=flag("scale", self.scale),
            scale_targets=self.scale,
            evidence_rows=whole_number("evidence_train", self.evidence_train),
        )
        self.check_memory()

    def _require_exact_limit(self) -> None:
        try:
            require_formula(self.job.net.program(self.job.inputs()).with_numbers())
        except ValueError as error:
            raise ValueError(
                f"network must have an exact limit for experiment=regression ({error})"
            ) from error

    def check_memory(self) -> None:
        entries = self.sizes[-1] * (self.sizes[-1] + len(self.split.x_test))
        needed = 4 * 8 * entries  # four float64 copies of the kernel
        require_memory(needed, torch.device("cpu"), "experiment.train_sizes or experiment.test")

    @cached_property
    def fit(self) -> Fit:
        return Fit.of(self.settings, self.split.x_train, self.split.y_train)

    def _predictor(self, count: int) -> Predictor:
        """Of the first training rows, with the scaling and the variances of all."""
        return self.fit.given(self.split.x_train[:count], self.split.y_train[:count])

    @cached_property
    def small(self) -> Process:
        """The limit on the few rows that finite networks get, and on the first process's targets."""
        fit, x, y = self.fit, self.split.x_train[: self.few], self.split.y_train[: self.few]
        first = replace(fit, variances=fit.variances[:1])
        return first.given(x, y).processes[0]

    @property
    def rows_few(self) -> Tensor:
        return self.split.x_test[: max(1, self.few // 2)]

    @cached_property
    def x_few(self) -> Tensor:
        return self.fit.inputs(self.rows_few)

    @cached_property
    def limit_mean(self) -> Tensor:
        return self.small.mean(self.x_few)

    def studies(self) -> dict[int, Study]:
        """They stand in for those of `as_drawn` in plans, which can't wait for the fit."""
        rows = torch.cat([self.split.x_train[: self.few], self.rows_few])
        x = self.settings.feature_scaling(rows).applied(rows).reshape(-1, *self.settings.shape)
        return {width: Study(self.job.net, x.cpu(), width) for width in self.job.widths}

    def as_drawn(self, study: Study) -> Study:
        x = torch.cat([self.small.x, self.x_few]).cpu()
        net = self.small.prior.net
        if isinstance(self.job.net, nngp.FromModule):
            net = UpToTheReadout(net)
        return replace(study, net=net.for_inputs(x), x=x)

    @cached_property
    def readout_covariance(self) -> Callable[[Tensor], Tensor]:
        return self.small.prior.program(self.small.x).with_numbers().readout.covariance

    def prepare(self) -> None:
        _ = self.limit_mean

    def measure(self, chunk: nngp.Chunk) -> dict[str, Tensor]:
        """Each network predicts with its own kernel."""
        covariance, few = self.readout_covariance(chunk.kernels[:, -1]), len(self.small.x)
        mean = condition(
            covariance[:, :few, :few],
            covariance[:, :few, few:],
            covariance.diagonal(dim1=1, dim2=2)[:, few:],
            self.small.y.to(covariance),
            self.small.noise_var,
            rounding=None,  # a narrow network's kernel is singular, and it fits what it can
        ).mean
        return {"distance": (mean - self.limit_mean.to(mean)).square().mean((1, 2))}

    def analyse(self, tallies: dict[int, Tally]) -> Findings:
        split, curve = self.split, list[Row]()
        for count in self.sizes:
            predictor = self._predictor(count)
            rows = error_rows(split, predictor.mean(split.x_test))
            curve += [{"train_size": count} | row for row in rows]
        on_test = assessed(split, predictor)
        finite = [
            {"width": n, "quantity": "prediction_rms_distance"} | scores.root(t["distance"])
            for n, t in tallies.items()
        ]
        approach, chosen = self._approach(tallies, finite), fitted_rows(self.fit, split)
        tables = {
            **on_test.tables,
            "learning_curve": curve,
            "chosen": chosen,
            "evidence": evidence_map(self.fit, split, self.grid),
            "finite_width": finite,
            "scaling": exponent_rows([approach]),
        }
        notes = [*on_test.notes, *split.notes, fitted_sentence(self.fit, chosen[0])]
        return Findings(
            tables, notes=notes, arrays=on_test.arrays, claims=[*on_test.claims, approach]
        )

    def _approach(self, tallies: dict[int, Tally], finite: list[Row]) -> FallsAs:
        widths = self.widths_by_layer(tallies)[-1]
        return FallsAs(
            "Sampled kernels' predictions approach the limit's as 1/√N",
            widths.with_expansion_at_least(
                1.5 * self.few / widths.values, "the sampled kernels are nearly singular"
            ),
            *scores.columns(finite),
            layer=self.job.net.depth,
            exponent=-0.5,
            quantity="prediction_rms_distance",
        )

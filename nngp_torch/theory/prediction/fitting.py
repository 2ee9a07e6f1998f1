"""Regression and classification on a table, for the experiment and the estimators alike."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import scipy
import torch
from torch import Tensor

from ...arguments import ArgumentError, positive_number
from ...inputs import as_inputs, distinct_rows, first_places
from ...memory import require_memory
from ...networks.network import Network
from .evidence import Variances, most_evident
from .process import Prior, Process
from .scaling import Scaling, feature_scaling, target_scaling

AUTO = "auto"  # in place of a variance that is to be fitted
_BY_CHANCE = 0.6  # of the repeats; two classes alone give 0.5, if one feature is listed twice
_SHARPNESS = (1e-2, 1e3)  # the range of the factor between class scores and log probabilities


def fixed_variance(name: str, value: object) -> float | None:
    """None for "auto"."""
    if not isinstance(value, str):
        return positive_number(name, value, or_zero=True)
    if value.lower() != AUTO:
        raise ArgumentError(name, f"must be a number or {AUTO}; got {value!r}")
    return None


def one_hot(index: Tensor, classes: int) -> Tensor:
    """Targets [P, classes] for the classes' numbers: one-hot, less its mean."""
    return torch.nn.functional.one_hot(index, classes).double() - 1 / classes


def _without_equal_rows(x: Tensor, y: Tensor) -> Tensor:
    """The places of the rows to keep, so that an input that always has the same target counts once."""
    places, index = torch.arange(len(x), device=x.device), distinct_rows(x)[1]
    if index is None:
        return places
    first = first_places(index)[index]
    has_other_targets = torch.isin(index, index[(y != y[first]).any(1)])
    return places[(places == first) | has_other_targets]


def _repeat_by_chance(x: Tensor, y: Tensor) -> bool:
    """Whether rows repeat nearly as often with each column shuffled, as where all take few values."""
    generator, features, targets = np.random.default_rng(0), x.flatten(1).cpu(), y.cpu()
    shuffled = torch.from_numpy(generator.permuted(features.numpy(), axis=0))
    actual, by_chance = (
        len(y) - len(distinct_rows(torch.cat([each, targets], 1))[0])
        for each in (features, shuffled)
    )
    return by_chance > _BY_CHANCE * actual


def without_copies(x: Tensor, y: Tensor) -> Tensor:
    """The places of the rows that are measurements of their own.

    Copies would prove that there is no noise. But in a table of categories and counts equal rows are
    expected, and they are the evidence for how sure the target is.
    """
    kept = _without_equal_rows(x, y)
    if len(kept) < len(x) and _repeat_by_chance(x, y):
        return torch.arange(len(x), device=x.device)
    return kept


@dataclass(frozen=True)
class Settings:
    """How to fit a table."""

    prior: Prior
    shape: tuple[int, ...]  # of one input, as the network takes it
    is_table: bool  # false for images and sequences, even if the network takes them as rows
    fitted: Collection[str]  # of "weight_var" and "bias_var"
    noise_var: float | None  # in the targets' units; None is fitted
    classes: bool  # whether the targets are `one_hot`; they then share one process, unscaled
    scale_features: bool = True
    scale_targets: bool = True
    evidence_rows: int = 1000  # at most so many, chosen at random, decide the variances

    def feature_scaling(self, rows: Tensor) -> Scaling:
        if not self.scale_features:
            return Scaling.none(rows)
        x = rows.reshape(-1, *self.shape)
        return feature_scaling(self.prior.program(x), x, self.is_table)


class Forecast(NamedTuple):
    """Of new targets, noise included, in their own units."""

    mean: Tensor  # [T, outputs]
    std: Tensor  # [T, outputs]


@dataclass(frozen=True)
class Fit:
    """The scalings and variances that training rows [P, features] and targets [P, outputs] give."""

    settings: Settings
    features: Scaling
    targets: Scaling
    variances: list[Variances]  # in scaled units, for each of `columns`

    @classmethod
    def of(cls, settings: Settings, rows: Tensor, y: Tensor) -> Self:
        features, targets = settings.feature_scaling(rows), Scaling.none(y)
        if settings.scale_targets and not settings.classes:
            targets = target_scaling(y)
        fit = cls(settings, features, targets, [])
        require_memory(8 * (len(fit.columns) + 2) * len(y) ** 2, y.device, "the training rows")
        free = [*settings.fitted, *(["noise_var"] if settings.noise_var is None else [])]
        x, scaled = fit.evidence_data(rows, y)
        variances = []
        for columns in fit.columns:
            unit = float(targets.spread[columns.start])
            noise_var = (settings.noise_var or 0.0) / unit / unit
            variances.append(most_evident(settings.prior, x, scaled[:, columns], noise_var, free))
        return replace(fit, variances=variances)

    @property
    def columns(self) -> list[slice]:
        """The targets of each process. Each has its own, as one may be far noisier than another."""
        outputs = len(self.targets.centre)
        if self.settings.classes:
            return [slice(0, outputs)]
        return [slice(n, n + 1) for n in range(outputs)]

    @property
    def networks(self) -> list[Network]:
        return [each.network(self.settings.prior.net) for each in self.variances]

    @property
    def noise_vars(self) -> Tensor:
        """[outputs], in the targets' units."""
        spread = self.targets.spread
        return spread.new_tensor([each.noise_var for each in self.variances]) * spread.square()

    def inputs(self, rows: Tensor) -> Tensor:
        """As the network takes them."""
        scaled = as_inputs("the scaled table", self.features.applied(rows))
        return scaled.reshape(-1, *self.settings.shape)

    def _distinct(self, rows: Tensor, y: Tensor) -> Tensor:
        """The places of the rows that say something new, which without noise no repeat does."""
        if self.settings.noise_var == 0:
            return _without_equal_rows(rows, y)
        return without_copies(rows, y)

    def evidence_data(self, rows: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """The scaled inputs and targets that decide the variances."""
        kept = self._distinct(rows, y)
        chosen = np.random.default_rng(0).permutation(len(kept))[: self.settings.evidence_rows]
        kept = kept[np.sort(chosen)]
        return self.inputs(rows[kept]), self.targets.applied(y[kept])

    def given(self, rows: Tensor, y: Tensor) -> "Predictor":
        """Conditioned on these rows, which are usually the training rows."""
        # With classes, or a noise that the user states, equal rows may well be separate observations.
        copies_are_suspect = self.settings.noise_var is None and not self.settings.classes
        if copies_are_suspect or self.settings.noise_var == 0:
            kept = self._distinct(rows, y)
            rows, y = rows[kept], y[kept]
        x, scaled = self.inputs(rows), self.targets.applied(y)
        processes = [
            Process(replace(self.settings.prior, net=net), x, scaled[:, columns], each.noise_var)
            for net, each, columns in zip(self.networks, self.variances, self.columns)
        ]
        return Predictor(self, processes)


@dataclass(frozen=True)
class Predictor:
    """Its methods take rows [T, features] as they stand in the table."""

    fit: Fit
    processes: list[Process]

    def mean(self, rows: Tensor) -> Tensor:
        """[T, outputs]."""
        x = self.fit.inputs(rows)
        return self.fit.targets.undone(torch.cat([each.mean(x) for each in self.processes], 1))

    def forecast(self, rows: Tensor) -> Forecast:
        x, targets = self.fit.inputs(rows), self.fit.targets
        parts = [each.predict(x) for each in self.processes]
        variance = torch.stack([part.variance for part in parts], 1)
        noise = variance.new_tensor([each.noise_var for each in self.processes])
        return Forecast(
            targets.undone(torch.cat([part.mean for part in parts], 1)),
            self.units * (variance + noise).sqrt(),
        )

    @property
    def units(self) -> Tensor:
        """[outputs]: from a process's standard deviations to the targets'.

        A mean and a noise that P rows estimate widen a variance by (P + 1) / (P − 3), as in Student's
        prediction interval.
        """
        settings, spread = self.fit.settings, self.fit.targets.spread
        if settings.classes or settings.noise_var is not None:
            return spread
        count = len(self.processes[0].x)
        return spread * math.sqrt((count + 1) / max(1, count - 3))

    @property
    def log_evidence(self) -> float:
        """Of the scaled targets, summed over them."""
        return sum(float(each.given.log_evidence) for each in self.processes)

    def probabilities(self, mean: Tensor) -> Tensor:
        """Of the classes, [T, classes], from their `mean` scores."""
        return (self._sharpness * mean).softmax(1)

    @cached_property
    def _sharpness(self) -> float:
        """The factor with which training rows, each left out in turn, predict their classes best."""
        (process,) = self.processes
        kept = without_copies(process.x, process.y)
        if len(kept) < len(process.x):  # a copy would give the answer away
            process = Process(process.prior, process.x[kept], process.y[kept], process.noise_var)
        scores, (count, classes) = process.left_out_means(), process.y.shape
        # As if two more rows of any class had been seen, so that few rows never give certainty.
        shares = (count * (process.y + 1 / classes) + 2 / classes) / (count + 2)

        def loss(log_factor: float) -> float:
            surprise = -float((shares * (math.exp(log_factor) * scores).log_softmax(1)).sum())
            return surprise + 1e-6 * log_factor  # of equally good factors, the least sure

        return math.exp(scipy.optimize.minimize_scalar(loss, bounds=np.log(_SHARPNESS)).x)

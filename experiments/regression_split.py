"""The rows that `regression` trains on, and those that it tests on."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from nngp_torch.arguments import ArgumentError
from nngp_torch.lab import Job, encode_targets
from nngp_torch.theory import without_copies

_UNLIKE = 5  # standard errors between the training and the test targets' means, which get a note
_TARGET_RANGE = 1e140  # beyond it, or below its inverse, squared errors leave float64's range


def _numbered(name: str, count: int) -> list[str]:
    return [f"{name} {number}" for number in range(count)]


def _is_sorted_by_class(one_hot: Tensor) -> bool:
    changes = int(one_hot.argmax(1).diff().count_nonzero())
    return changes == one_hot.shape[1] - 1


@dataclass(frozen=True)
class Split:
    """A table's training and test rows [rows, features], and their targets [rows, outputs]."""

    x_train: Tensor
    y_train: Tensor
    x_test: Tensor
    y_test: Tensor
    x_new: Tensor | None
    test_rows: np.ndarray  # their numbers in the data, from 0
    is_shuffled: bool
    classes: np.ndarray | None  # the labels, if the targets are one-hot
    targets: list[str]  # the names: one for classes, and otherwise one for each output
    features: list[str]

    @classmethod
    def of(cls, job: Job, task: str, shuffle: bool | str, train: int, test: int) -> Self:
        """The first `train` rows and the last `test`."""
        data, device = job.data, job.compute_device
        y, classify = encode_targets(data.y, task)
        if any(size and not 1 / _TARGET_RANGE < size < _TARGET_RANGE for size in y.abs().amax(0)):
            raise ValueError("data.labels gives squared errors outside float64's range; rescale it")
        if shuffle == "auto":  # the last rows would be of a class that was hardly seen
            shuffle = classify and _is_sorted_by_class(y)
        if not isinstance(shuffle, bool):
            raise ArgumentError("shuffle", f"must be auto, true or false; got {shuffle!r}")
        order = np.random.default_rng(0).permutation(len(y)) if shuffle else np.arange(len(y))
        classes = np.unique(np.asarray(data.y)) if classify else None
        if classes is not None and classes.dtype.kind == "f" and (classes % 1 == 0).all():
            classes = classes.astype(np.int64)
        count = 1 if classify else y.shape[1]
        targets = data.target_names or (["target"] if count == 1 else _numbered("target", count))
        return cls(
            x_train=data.x[order[:train]].to(device),
            y_train=y[order[:train]].to(device),
            x_test=data.x[order[-test:]].to(device),
            y_test=y[order[-test:]].to(device),
            x_new=None if data.new_x is None else data.new_x.to(device),
            test_rows=order[-test:],
            is_shuffled=shuffle,
            classes=classes,
            targets=list(targets),
            features=list(data.feature_names or _numbered("feature", data.x.shape[1])),
        )

    @cached_property
    def unseen(self) -> Tensor:
        """The places of the test rows that are no copies of earlier rows."""
        x, y = torch.cat([self.x_train, self.x_test]), torch.cat([self.y_train, self.y_test])
        kept = without_copies(x, y) - len(self.x_train)
        return kept[kept >= 0]

    @property
    def notes(self) -> list[str]:
        notes, train, test = [], self.y_train, self.y_test
        error = torch.cat([train, test]).std(0) * (1 / len(train) + 1 / len(test)) ** 0.5
        if self.is_shuffled:
            notes.append("The rows were shuffled before the test rows were set aside.")
        elif ((train.mean(0) - test.mean(0)).abs() > _UNLIKE * error).any():
            notes.append(
                "The test rows' targets are unlike the training rows'. If the table is sorted, set "
                "experiment.shuffle=true."
            )
        if given := [name for name in self.targets if name in self.features]:
            notes.append(f"{given[0]} is both a target and a feature; take it out of data.columns.")
        if copies := len(test) - len(self.unseen):
            notes.append(
                f"{copies:,} of the {len(test):,} test rows are copies of earlier rows. They count in "
                "the test errors, and not in the verdict on calibration."
            )
        return notes

"""From labels to regression targets."""

import numpy as np
import torch
from torch import Tensor

from ...arguments import ArgumentError, choice
from ...inputs import as_float64
from ...theory.prediction.fitting import one_hot

_MOST_CLASSES = 100


def encode_targets(labels: np.ndarray | None, task: str) -> tuple[Tensor, bool]:
    """Targets [P, outputs], and whether they stand for classes: one-hot, less its mean.

    With `task` auto, text is a class, and so are whole numbers that repeat often.
    """
    task = choice("task", task, ("auto", "classification", "regression"))
    if labels is None:
        raise ValueError("data has no labels; use digits, openml, or a file with data.labels")
    if task != "regression" and labels.size == len(labels):
        classes, index = np.unique(labels.ravel(), return_inverse=True)
        whole = labels.dtype.kind != "f" or (labels == labels.round()).all()
        few = len(classes) <= min(_MOST_CLASSES, max(10, len(labels) / 10), len(labels) / 2)
        look_like_classes = labels.dtype.kind in "US" or (whole and few and len(classes) > 1)
        if task == "classification" or look_like_classes:
            if not 2 <= len(classes) <= 10 * _MOST_CLASSES:
                raise ArgumentError(
                    "task",
                    f"is classification, which needs 2 to 1,000 classes; got {len(classes):,}",
                )
            return one_hot(torch.from_numpy(index), len(classes)), True
    if task == "classification":
        raise ArgumentError("task", "is classification, which needs one column of labels")
    return as_float64("data.labels", labels).reshape(len(labels), -1), False

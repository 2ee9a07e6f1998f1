"""What a prediction holds."""

from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ...arguments import whole_number
from ...display import Axes, Displayed
from ...memory import require_memory
from ...torch_settings import in_any_mode


@dataclass(frozen=True)
class Prediction(Displayed):
    """The network's output at T test inputs, without noise. A list of times adds a leading axis.

    Outputs are independent, and share their variance.
    """

    mean: Tensor  # [T] or [T, outputs], like the targets
    variance: Tensor  # [T]
    _: KW_ONLY
    covariance: Tensor | None = None  # [T, T], if it was asked for

    def _axes(self) -> dict[str, Axes]:
        inputs = ("time", "input")[-self.variance.ndim :]
        outputs = (*inputs, "output")[: self.mean.ndim]
        return {"mean": outputs, "variance": inputs, "covariance": (*inputs, "input_2")}

    @in_any_mode
    def sample(self, draws: int, seed: int = 0) -> Tensor:
        """Functions [draws, *mean.shape] from the Gaussian with this mean and covariance."""
        if self.covariance is None:
            raise ValueError("samples need the covariance; pass covariance=True")
        shape = whole_number("draws", draws), *self.mean.shape
        require_memory(24 * shape[0] * self.mean.numel(), self.mean.device, "draws")
        generator = np.random.default_rng(whole_number("seed", seed, low=0))
        mean, root = self.mean.detach(), square_root(self.covariance.detach())
        normals = torch.from_numpy(generator.standard_normal(shape)).to(mean)
        has_outputs = mean.ndim > self.variance.ndim
        columns = normals if has_outputs else normals[..., None]
        return mean + torch.einsum("...st,d...to->d...so", root, columns).reshape(shape)

    def with_zero_added(self, zero: Tensor) -> Self:
        """Every tensor then depends on `zero`, which can refuse derivatives."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        moved: dict[str, Any] = {k: v + zero for k, v in values.items() if isinstance(v, Tensor)}
        return replace(self, **moved)


@dataclass(frozen=True)
class Posterior(Prediction):
    """The Gaussian process's `Prediction`, with the evidence of the training data."""

    log_evidence: Tensor  # summed over outputs


def square_root(covariance: Tensor) -> Tensor:
    """The symmetric one, which a singular covariance has too, and which is the same on every device."""
    values, vectors = torch.linalg.eigh(covariance)
    return (vectors * values.clamp(min=0).sqrt()[..., None, :]) @ vectors.mT


def with_variances(covariance: Tensor, variance: Tensor) -> Tensor:
    """Exactly symmetric, and with exactly this diagonal."""
    return ((covariance + covariance.mT) / 2).diagonal_scatter(variance, dim1=-2, dim2=-1)

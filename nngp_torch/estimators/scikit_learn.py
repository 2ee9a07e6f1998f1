"""A regressor and a classifier with scikit-learn's conventions."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from ..arguments import flag, whole_number
from ..inputs import as_float64, require_same_rows
from ..memory import require_memory
from ..networks.network import Network
from ..theory.prediction.fitting import AUTO, Fit, Settings, fixed_variance, one_hot
from ..theory.prediction.process import Prior
from ..torch_settings import in_any_mode
from ..workers import pick_device
from .arguments import checked_network, network_shape


class _Estimator(BaseEstimator):
    def __init__(
        self,
        network: Network | None = None,
        *,
        kernel: str = "nngp",
        weight_var: float | str | None = AUTO,
        bias_var: float | str | None = AUTO,
        noise_var: float | str = AUTO,
        scale: bool = True,
        evidence_rows: int = 1000,
        input_shape: Sequence[int] | None = None,
        device: str = "auto",
    ) -> None:
        self.network, self.kernel, self.device = network, kernel, device
        self.weight_var, self.bias_var, self.noise_var = weight_var, bias_var, noise_var
        self.scale, self.evidence_rows, self.input_shape = scale, evidence_rows, input_shape

    def _validated(
        self, X: ArrayLike, y: ArrayLike, **options: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        require_same_rows(X, y, ("X", "y"))
        return validate_data(
            self, X, y, dtype=np.float64, allow_nd=True, ensure_min_samples=2, **options
        )

    def _settings(self, rows: Tensor, classes: bool) -> Settings:
        net, fitted = checked_network(self.network), []
        for name, value in (("weight_var", self.weight_var), ("bias_var", self.bias_var)):
            if value is None:
                continue
            if (fixed := fixed_variance(name, value)) is None:
                fitted.append(name)
            else:
                net = net.replace(**{name: fixed})
        shape = self._shape if len(self._shape) > 1 else self.input_shape
        return Settings(
            Prior(net, self.kernel),
            network_shape(net, rows, shape),
            shape is None,
            fitted,
            fixed_variance("noise_var", self.noise_var),
            classes,
            scale_features=flag("scale", self.scale),
            scale_targets=self.scale,
            evidence_rows=whole_number("evidence_rows", self.evidence_rows, low=2),
        )

    @torch.no_grad()
    def _fit(self, X: np.ndarray, targets: Tensor, classes: bool) -> Fit:
        self._shape, device = X.shape[1:], pick_device(self.device)
        rows, targets = as_float64("X", X).flatten(1).to(device), targets.to(device)
        fit = Fit.of(self._settings(rows, classes), rows, targets)
        self._predictor = fit.given(rows, targets)
        self.log_evidence_ = self._predictor.log_evidence
        return fit

    def _rows(self, X: ArrayLike) -> Tensor:
        check_is_fitted(self)
        array = validate_data(self, X, dtype=np.float64, allow_nd=True, reset=False)
        if array.shape[1:] != self._shape:
            raise ValueError(
                f"X has inputs of shape {list(array.shape[1:])}, but was fitted with {list(self._shape)}"
            )
        return as_float64("X", array).flatten(1).to(self._predictor.fit.targets.centre.device)


class NNGPRegressor(MultiOutputMixin, RegressorMixin, _Estimator):
    """Gaussian process regression with the kernel of an infinitely wide network.

    network: any whose limit has a formula; by default three ReLU layers.
    kernel: "nngp", or "ntk", whose mean is that of gradient flow with the noise as its ridge.
    weight_var, bias_var: "auto" fits it by the evidence, a number sets it in every layer, and None
        keeps the network's own.
    noise_var: "auto", or a number in the target's units, squared.
    scale: whether to centre and scale the features and targets by the training rows.
    evidence_rows: at most so many rows decide the variances. Predictions use all.
    input_shape: of one input, if the rows of X are flattened images or sequences.
    device: "auto", "cpu" or "cuda".

    After `fit` it has `network_` and `noise_var_`, for several targets one for each, and
    `log_evidence_`, of the scaled targets.
    """

    @in_any_mode
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """X: [P, features], or [P, ...] as the network takes it. y: [P] or [P, targets]."""
        X, y = self._validated(X, y, multi_output=True, y_numeric=True)
        fit = self._fit(X, as_float64("y", y).reshape(len(y), -1), classes=False)
        self._is_flat = y.ndim == 1
        self.network_ = fit.networks[0] if self._is_flat else fit.networks
        self.noise_var_ = self._like_targets(fit.noise_vars)[()]
        return self

    def _like_targets(self, values: Tensor) -> np.ndarray:
        """Without the last axis, if y had none."""
        return (values[..., 0] if self._is_flat else values).cpu().numpy()

    @in_any_mode
    @torch.no_grad()
    def predict(self, X: ArrayLike, return_std: bool = False, return_cov: bool = False) -> Any:
        """The mean [T] or [T, targets], and if asked the standard deviation or the covariance.

        Both include the noise. The first has the mean's shape; the second is [T, T] or [T, T, targets].
        """
        if return_std and return_cov:
            raise ValueError("pass return_std or return_cov, not both")
        rows = self._rows(X)
        if return_std:
            forecast = self._predictor.forecast(rows)
            return self._like_targets(forecast.mean), self._like_targets(forecast.std)
        mean = self._like_targets(self._predictor.mean(rows))
        if not return_cov:
            return mean
        fit, processes = self._predictor.fit, self._predictor.processes
        require_memory(32 * len(processes) * len(rows) ** 2, rows.device, "the rows of X")
        matrices: list[Any] = [
            p.predict(fit.inputs(rows), covariance=True).covariance for p in processes
        ]
        for matrix, process in zip(matrices, processes):
            matrix.diagonal().add_(process.noise_var)
        return mean, self._like_targets(torch.stack(matrices, -1) * self._predictor.units.square())

    @in_any_mode
    @torch.no_grad()
    def sample_y(self, X: ArrayLike, n_samples: int = 1, random_state: int = 0) -> np.ndarray:
        """Functions [T, n_samples] or [T, targets, n_samples] from the posterior, without noise."""
        rows = self._rows(X)
        fit, processes = self._predictor.fit, self._predictor.processes
        require_memory(32 * len(rows) ** 2, rows.device, "the rows of X")
        seeds = np.random.default_rng(random_state).integers(2**63, size=len(processes))
        draws = [
            process.predict(fit.inputs(rows), covariance=True).sample(n_samples, seed)
            for process, seed in zip(processes, seeds)
        ]
        return np.moveaxis(self._like_targets(fit.targets.undone(torch.cat(draws, -1))), 0, -1)


class NNGPClassifier(ClassifierMixin, _Estimator):
    """Classification as regression on one-hot targets, less their mean, which are not scaled.

    The arguments are those of `NNGPRegressor`. After `fit` it has `classes_`, `network_`,
    `noise_var_` and `log_evidence_`.
    """

    @in_any_mode
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """X: [P, features], or [P, ...] as the network takes it. y: [P] labels."""
        X, y = self._validated(X, y)
        check_classification_targets(y)
        self.classes_, index = np.unique(y, return_inverse=True)
        fit = self._fit(X, one_hot(torch.from_numpy(index), len(self.classes_)), classes=True)
        self.network_, self.noise_var_ = fit.networks[0], fit.variances[0].noise_var
        return self

    @in_any_mode
    @torch.no_grad()
    def _scores(self, X: ArrayLike) -> Tensor:
        rows = self._rows(X)
        return self._predictor.mean(rows).cpu()

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """The posterior means [T, classes]; for two classes [T], the second's less the first's."""
        scores = self._scores(X).numpy()
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The label with the highest mean, [T]."""
        index = self._scores(X).argmax(1).numpy()
        return self.classes_[index]

    @in_any_mode
    @torch.no_grad()
    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """[T, classes]: a softmax of the means, as sharp as leaving out training rows supports."""
        scores = self._scores(X)
        return self._predictor.probabilities(scores).numpy()

"""The limit kernels as scikit-learn's estimators. `estimators.gpytorch` has a kernel for GPyTorch."""

from .scikit_learn import NNGPClassifier, NNGPRegressor

__all__ = ["NNGPClassifier", "NNGPRegressor"]

"""The measurements of the limit as tidy rows."""

from itertools import accumulate
from typing import Any

import numpy as np
from scipy import special
from torch import Tensor

from .gaussianity import marginal_values
from .limit import RATES, LimitAnalysis
from .rung import GAUSSIANITY, INDEPENDENCE, Rung

Rows = list[dict[str, Any]]
KERNEL_INPUTS = 16
_BINS = np.linspace(-5, 5, 41)


def estimates(rungs: list[Rung], analysis: LimitAnalysis, coefficients: dict[str, Tensor]) -> Rows:
    """`reliable` is false where heavy tails or too few draws make an average misleading.

    `coefficients` [L] predict some quantities, as multiples of their expected power of N.
    """
    rows = []
    for number, rung in enumerate(rungs):
        sums = list(accumulate(1 / n for n in rung.widths))
        for quantity, (values, errors) in rung.quantities.items():
            power = RATES[quantity][0] if quantity in RATES else -1
            predicted = (coefficients.get(quantity, values * np.nan) * rung.width**power).tolist()
            rows += [
                {
                    "width": rung.width,
                    "layer": index + 1,
                    "n": rung.widths[index],
                    "sum_inverse_width": sums[index],
                    "quantity": quantity,
                    "estimate": value,
                    "stderr": error,
                    "predicted": predicted[index],
                    "reliable": bool(analysis.reliable[index][number]),
                }
                for index, (value, error) in enumerate(zip(values.tolist(), errors.tolist()))
                if np.isfinite([value, error]).all()
            ]
    return rows


def kernel_entries(rungs: list[Rung]) -> dict[str, np.ndarray]:
    """Columns, and not rows: a deep network has millions of entries."""
    shown = np.s_[:, :KERNEL_INPUTS, :KERNEL_INPUTS]
    kernels = [rung.tally["kernel"] for rung in rungs]
    estimate = np.stack([kernel.mean[shown] for kernel in kernels])
    which, layer, mu, nu = np.indices(estimate.shape).reshape(4, -1)
    return {
        "width": np.array([rung.width for rung in rungs])[which],
        "layer": layer,
        "mu": mu,
        "nu": nu,
        "estimate": estimate.ravel(),
        "stderr": np.stack([kernel.stderr[shown] for kernel in kernels]).ravel(),
        "theory": np.stack([rung.probe.kernels[shown] for rung in rungs]).ravel()
        * (1 if rungs[0].probe.predicts else np.nan),
    }


def tests(rungs: list[Rung]) -> dict[str, Rows]:
    tables: dict[str, Rows] = {GAUSSIANITY: [], INDEPENDENCE: []}
    for rung in rungs:
        for family, layer, name, outcome in sorted(rung.tests, key=lambda test: test[1]):
            tables[family].append(
                {"width": rung.width, "layer": layer, "test": name} | vars(outcome)
            )
    return tables


def marginals(rungs: list[Rung]) -> dict[str, Rows]:
    """Histograms and quantiles of the last layer's h, in units of its predicted deviation."""
    histogram, quantiles = [], []
    for rung in rungs:
        layer = len(rung.widths)
        values = marginal_values(rung.neuron(layer)).numpy()
        place = {"width": rung.width, "layer": layer}
        scale, counts = len(values) * (_BINS[1] - _BINS[0]), np.histogram(values, _BINS)[0]
        errors = np.sqrt(counts * (1 - counts / len(values)))
        histogram += [
            place | {"low": low, "high": high, "density": count / scale, "stderr": error / scale}
            for low, high, count, error in zip(_BINS, _BINS[1:], counts, errors)
        ]
        normal = np.linspace(-1, 1, 41) * special.ndtri(1 - 1 / (2 + len(values) / 3))
        levels = special.ndtr(normal)
        errors = np.sqrt(levels * (1 - levels) / len(values) * 2 * np.pi) * np.exp(normal**2 / 2)
        quantiles += [
            place | {"normal": z, "sampled": value, "stderr_if_normal": error}
            for z, value, error in zip(normal, np.quantile(values, levels), errors)
        ]
    return {"histogram": histogram, "quantiles": quantiles}

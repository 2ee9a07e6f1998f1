"""The measurements of the limit as tidy rows."""

from itertools import accumulate
from typing import Any

import numpy as np
import torch
from scipy import special
from torch import Tensor

from ...primitives import triangles
from ...sampling.accumulators import Moments
from ..gaussianity import marginal_values
from .answers import MEASURED, LayerAnswer
from .layer_facts import LayerFacts
from .limit_claims import DECAYS, LimitClaims
from .width_result import GAUSSIANITY, INDEPENDENCE, WidthResult

Rows = list[dict[str, Any]]
KERNEL_INPUTS = 16
_BINS = np.linspace(-5, 5, 41)


def estimates(
    results: list[WidthResult], claims: LimitClaims, coefficients: dict[str, Tensor]
) -> Rows:
    """`reliable` is false where heavy tails or too few draws make an average misleading.

    `coefficients` [L] predict some quantities, as multiples of their expected power of N.
    """
    rows = []
    for number, result in enumerate(results):
        sums = list(accumulate(1 / n for n in result.widths))
        for quantity, (values, errors) in result.quantities.items():
            power = DECAYS[quantity].exponent if quantity in DECAYS else -1
            predicted = (coefficients.get(quantity, values * np.nan) * result.width**power).tolist()
            rows += [
                {
                    "width": result.width,
                    "layer": index + 1,
                    "n": result.widths[index],
                    "sum_inverse_width": sums[index],
                    "quantity": quantity,
                    "estimate": value,
                    "stderr": error,
                    "predicted": predicted[index],
                    "reliable": bool(claims.widths[index].usable[number]),
                }
                | _for_a_module(result.facts, index, quantity)
                for index, (value, error) in enumerate(zip(values.tolist(), errors.tolist()))
                if np.isfinite([value, error]).all()
            ]
    return rows


def answers(found: list[LayerAnswer], widest: int) -> Rows:
    """Their distances are in the table `convergence`."""
    rows = []
    for answer in found:
        named = {
            "variance": (answer.variance, MEASURED),
            "variance_exponent": (answer.exponent, MEASURED),
            "limit_variance": (answer.limit, "limit" if answer.distances else "none"),
        }
        for threshold, own in answer.crossings.items():
            named[f"width_for_{100 * threshold:g}_percent"] = own.width, own.how
        place = {"layer": answer.layer, "largest_width": widest}
        rows += [
            place | {"quantity": quantity, **value._asdict(), "how": how}
            for quantity, (value, how) in named.items()
        ]
    return rows


def _for_a_module(facts: list[LayerFacts], index: int, quantity: str) -> dict[str, bool]:
    """Its quantities are measured even where they are not expected to fall."""
    own = facts[index]
    if not own.of_a_module:
        return {}
    if quantity.startswith("kernel"):
        return {"falls": own.settles}
    below = facts[index - 1 if quantity == "layer_dependence" else index]
    return {"falls": own.gaussian and below.gaussian}


def _first_entries(result: WidthResult) -> tuple[Tensor, Tensor]:
    """The mean K⁰ … Kᴸ of the first inputs, and its error."""
    given, kernels = result.reference.kernels[:1, :KERNEL_INPUTS, :KERNEL_INPUTS], result.kernels
    count = triangles.entries_of(given.shape[-1])
    first = Moments(kernels.count, kernels.mean[:, :count], kernels.spread[:, :count])
    mean, stderr = triangles.whole(first.mean), triangles.whole(first.stderr)
    return torch.cat([given, mean]), torch.cat([torch.zeros_like(given), stderr])


def kernel_entries(results: list[WidthResult]) -> dict[str, np.ndarray]:
    """Columns, and not rows: a deep network has millions of entries."""
    shown = np.s_[:, :KERNEL_INPUTS, :KERNEL_INPUTS]
    estimate, stderr = map(np.stack, zip(*map(_first_entries, results)))
    which, layer, mu, nu = np.indices(estimate.shape).reshape(4, -1)
    reference = results[0].reference
    theory = reference.kernels[shown].numpy()[layer, mu, nu]
    columns = {
        "width": np.array([result.width for result in results])[which],
        "layer": layer,
        "mu": mu,
        "nu": nu,
        "estimate": estimate.ravel(),
        "stderr": stderr.ravel(),
        "theory": np.where(reference.has_limit.numpy()[layer], theory, np.nan),
    }
    if reference.relative_error.nansum() > 0:
        columns["theory_stderr"] = reference.kernel_stderr[shown].numpy()[layer, mu, nu]
    return columns


def tests(results: list[WidthResult]) -> dict[str, Rows]:
    tables: dict[str, Rows] = {GAUSSIANITY: [], INDEPENDENCE: []}
    for result in results:
        for test in sorted(result.tests, key=lambda test: test.layer):
            place = {"width": result.width, "layer": test.layer, "test": test.name}
            tables[test.family].append(place | vars(test.outcome))
    return tables


def marginals(results: list[WidthResult]) -> dict[str, Rows]:
    """Histograms and quantiles of the last Gaussian layer's h, in units of its predicted deviation."""
    histogram, quantiles = [], []
    for result in results:
        gaussian = [n for n, facts in enumerate(result.facts, start=1) if facts.gaussian]
        layer = max(gaussian, default=len(result.widths))
        values = marginal_values(result.neuron(layer)).numpy()
        place = {"width": result.width, "layer": layer}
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

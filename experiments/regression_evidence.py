"""The variances that `regression` has fitted, and the evidence around them."""

from dataclasses import replace
from itertools import product

import numpy as np
from torch import Tensor

import nngp_torch as nngp
from nngp_torch.lab import Row
from nngp_torch.theory import Fit, Prior, Process, Variances

from .regression_split import Split

_WEIGHT_REACH, _BIAS_REACH = 3, 30  # the map goes this many times above and below the centre
_CENTRAL_BIAS = 0.1  # where the network has none, or several


def _columns(net: nngp.Network, variances: Variances) -> Row:
    """A network with one weight_var shows it; any other shows the factor on its own."""
    weight, bias = (getattr(net, name, None) for name in ("weight_var", "bias_var"))
    row: Row = {"weight_var_factor": variances.weight_factor}
    if isinstance(weight, int | float):
        row = {"weight_var": variances.weight_factor * weight}
    own_bias = bias if isinstance(bias, int | float) else None
    return row | {"bias_var": own_bias if variances.bias_var is None else variances.bias_var}


def _log_evidence(fit: Fit, variances: Variances, x: Tensor, y: Tensor) -> float:
    prior = Prior(variances.network(fit.settings.prior.net))
    try:
        return float(Process(prior, x, y, variances.noise_var).given.log_evidence)
    except nngp.AccuracyError:
        return np.nan


def fitted_rows(fit: Fit, split: Split) -> list[Row]:
    """One for each target, with the noise in its units."""
    x, y = fit.evidence_data(split.x_train, split.y_train)
    return [
        {"target": name}
        | _columns(fit.settings.prior.net, variances)
        | {"noise_var": noise_var, "log_evidence": _log_evidence(fit, variances, x, y[:, columns])}
        for name, variances, noise_var, columns in zip(
            split.targets, fit.variances, fit.noise_vars.tolist(), fit.columns
        )
    ]


def fitted_sentence(fit: Fit, row: Row) -> str:
    fitted = {*fit.settings.fitted, *(["noise_var"] if fit.settings.noise_var is None else [])}
    parts = [
        f"{name} {value:.4g} ({'fitted' if name.removesuffix('_factor') in fitted else 'fixed'})"
        for name, value in row.items()
        if "_var" in name and value is not None
    ]
    which = f" for {row['target']}" if len(fit.variances) > 1 else ""
    scaled = "; the data are scaled by the training rows" if fit.settings.scale_features else ""
    return f"Variances{which}: {', '.join(parts)}{scaled}."


def evidence_map(fit: Fit, split: Split, size: int) -> list[Row]:
    """Of the first target, on a grid around the network's variances, at its noise."""
    net, centre, steps = fit.settings.prior.net, fit.variances[0], np.linspace(-1, 1, size)
    bias_var, rows = _columns(net, centre)["bias_var"] or _CENTRAL_BIAS, []
    x, y = fit.evidence_data(split.x_train, split.y_train)
    for across, up in product(steps.tolist(), steps.tolist()):
        variances = replace(
            centre,
            weight_factor=centre.weight_factor * _WEIGHT_REACH**across,
            bias_var=bias_var * _BIAS_REACH**up,
        )
        evidence = _log_evidence(fit, variances, x, y[:, fit.columns[0]])
        if np.isfinite(evidence):
            rows.append(_columns(net, variances) | {"log_evidence": evidence})
    return rows

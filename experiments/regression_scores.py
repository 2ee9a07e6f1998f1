"""What `regression` says of its predictions: errors, baselines, calibration and tables."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from nngp_torch.lab import Row, Table
from nngp_torch.stats import Claim, scores
from nngp_torch.theory import Forecast, Predictor, Scaling

from .regression_split import Split

_LEVEL = 0.95  # of the intervals in the tables
_RIDGE = 1e-10  # as a share of the mean eigenvalue; it only settles dependent columns
_CURVE_POINTS = 200


@dataclass
class Assessment:
    """Parts of the experiment's findings."""

    tables: dict[str, Table] = field(default_factory=dict)
    claims: list[Claim] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    arrays: dict[str, Tensor] = field(default_factory=dict)


def error_rows(split: Split, mean: Tensor) -> list[Row]:
    """On the test rows, for each target."""
    classify = split.classes is not None
    columns = [slice(None)] if classify else [slice(n, n + 1) for n in range(mean.shape[1])]
    return [
        {"target": name} | row
        for name, each in zip(split.targets, columns)
        for row in scores.errors(mean[:, each], split.y_test[:, each], classify)
    ]


def _least_squares(split: Split) -> Tensor:
    """Its predictions for the test rows, with an intercept."""
    scaling, centre = Scaling.of(split.x_train), split.y_train.mean(0)
    x, test = scaling.applied(split.x_train), scaling.applied(split.x_test)
    y = split.y_train - centre
    is_tall = len(x) > x.shape[1]
    gram = x.T @ x if is_tall else x @ x.T
    gram.diagonal().add_(_RIDGE * (float(gram.diagonal().mean()) or 1.0))
    weights = torch.linalg.solve(gram, x.T @ y) if is_tall else x.T @ torch.linalg.solve(gram, y)
    return centre + test @ weights


def _baselines(split: Split, mean: Tensor) -> list[Row]:
    constant = split.y_train.mean(0).expand_as(mean)
    models = {"constant": constant, "linear": _least_squares(split), "network": mean}
    return [{"model": name} | row for name in models for row in error_rows(split, models[name])]


def _headline(split: Split, baselines: list[Row]) -> str:
    quantity = "mean_squared_error" if split.classes is None else "accuracy"
    first = (row for row in baselines if row["target"] == split.targets[0])
    constant, linear, network = (row for row in first if row["quantity"] == quantity)
    which = f" for {split.targets[0]}," if len(split.targets) > 1 else ""
    return scores.sentence(
        network,
        f"{len(split.x_train):,} training and {len(split.x_test):,} test inputs;{which} a constant "
        f"has {constant['estimate']:.4g}, and linear least squares {linear['estimate']:.4g}",
    )


def _intervals(split: Split, rows: np.ndarray, forecast: Forecast, **more: Tensor) -> pd.DataFrame:
    """One line for each row and target."""
    reach = scores.half_width(_LEVEL) * forecast.std
    columns = (
        more | forecast._asdict() | {"low": forecast.mean - reach, "high": forecast.mean + reach}
    )
    keys = {"row": rows.repeat(len(split.targets)), "target": split.targets * len(rows)}
    return pd.DataFrame(
        keys | {name: each.flatten().cpu().numpy() for name, each in columns.items()}
    )


def _labels(classes: np.ndarray, rows: np.ndarray, probabilities: Tensor) -> pd.DataFrame:
    chances = probabilities.cpu().numpy()
    best = {"row": rows, "predicted": classes[chances.argmax(1)], "probability": chances.max(1)}
    return pd.DataFrame(best | {f"p({label})": each for label, each in zip(classes, chances.T)})


def _own_data(split: Split, predictor: Predictor) -> dict[str, Table]:
    """The first target against the feature that follows it most closely, and with one feature the fit."""
    x, y = (Scaling.of(each).applied(each) for each in (split.x_train, split.y_train[:, :1]))
    place = int((x.T @ y).abs().argmax())
    values = torch.cat([split.x_train[:, place], split.x_test[:, place]]).cpu()
    tables: dict[str, Table] = {
        "data": pd.DataFrame(
            {
                "part": ["train"] * len(split.x_train) + ["test"] * len(split.x_test),
                "feature": split.features[place],
                "value": values,
                "observed": torch.cat([split.y_train[:, 0], split.y_test[:, 0]]).cpu(),
            }
        )
    }
    whole_numbers_only = bool((values % 1 == 0).all())  # they may be tokens
    if len(split.features) == 1:
        along = torch.linspace(values.min(), values.max(), _CURVE_POINTS, dtype=values.dtype)
        along = along.round().unique() if whole_numbers_only else along
        forecast = predictor.forecast(along[:, None].to(x))
        rows = _intervals(
            split, np.arange(len(along)), forecast, value=along[:, None].expand_as(forecast.mean)
        )
        tables["curve"] = rows.drop(columns="row")
    return tables


def _of_numbers(split: Split, predictor: Predictor, forecast: Forecast) -> Assessment:
    tables = _own_data(split, predictor)
    tables["predictions"] = _intervals(split, split.test_rows, forecast, observed=split.y_test)
    if split.x_new is not None:
        new = predictor.forecast(split.x_new)
        tables["new_predictions"] = _intervals(split, np.arange(len(split.x_new)), new)
    residuals = ((split.y_test - forecast.mean) / forecast.std)[split.unseen]
    by_target = dict(zip(split.targets, residuals.nan_to_num().T))  # 0 / 0 is an exact hit
    return Assessment(
        tables, [scores.intervals_are_calibrated(by_target, len(predictor.processes[0].x))]
    )


def _of_classes(
    split: Split, classes: np.ndarray, predictor: Predictor, mean: Tensor
) -> Assessment:
    probabilities, truth = predictor.probabilities(mean), split.y_test.argmax(1)
    table = _labels(classes, split.test_rows, probabilities)
    table.insert(1, "observed", classes[truth.cpu().numpy()])
    tables: dict[str, Table] = {"predictions": table}
    if split.x_new is not None:
        new = predictor.probabilities(predictor.mean(split.x_new))
        tables["new_predictions"] = _labels(classes, np.arange(len(new)), new)
    confidence, is_right = probabilities.amax(1), probabilities.argmax(1) == truth
    tables["reliability"] = scores.by_variance(confidence, is_right[:, None].double())
    kept = split.unseen
    claim = scores.probabilities_are_calibrated(
        confidence[kept], is_right[kept], len(split.x_train)
    )
    return Assessment(tables, [claim])


def assessed(split: Split, predictor: Predictor) -> Assessment:
    forecast = predictor.forecast(split.x_test)
    if split.classes is None:
        found = _of_numbers(split, predictor, forecast)
    else:
        found = _of_classes(split, split.classes, predictor, forecast.mean)
    errors, (first, *_) = (split.y_test - forecast.mean).cpu(), predictor.fit.columns
    variances, baselines = forecast.std.square().cpu(), _baselines(split, forecast.mean)
    variance, squares = variances[:, 0], errors[:, first].square()
    found.tables["baselines"] = baselines
    found.tables["calibration"] = scores.by_variance(variance, squares)
    found.tables["coverage"] = scores.coverage((errors / forecast.std.cpu()).nan_to_num())
    found.claims.append(scores.errors_follow_variances(variance, squares))
    found.notes.append(_headline(split, baselines))
    widening = float(predictor.units[0] / predictor.fit.targets.spread[0]) ** 2
    without_noise = (variance / widening - float(predictor.fit.noise_vars[0])).clamp(min=0)
    found.arrays = {"mean": forecast.mean.cpu(), "variance": without_noise}
    return found

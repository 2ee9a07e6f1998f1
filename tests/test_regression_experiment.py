"""`experiment=regression` on a user's own table."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import ROOT, findings
from sklearn.datasets import load_diabetes, load_iris, load_linnerud
from sklearn.linear_model import LinearRegression

from nngp_torch import lab
from nngp_torch.estimators import NNGPRegressor
from nngp_torch.lab.cli import report_main
from nngp_torch.lab.running.setup import Setup
from nngp_torch.stats import judge, scores

pytestmark = pytest.mark.usefixtures("cli")  # for its empty folder

DIABETES = load_diabetes(as_frame=True).frame
SMALL = "experiment=regression data=file data.path=table.csv widths=[32] draws=4 experiment.grid=2"


def analysed(table, options, new=None, **written):
    table.to_csv("table.csv", index=False)
    if new is not None:
        new.to_csv("new.csv", **{"index": False} | written)
        options += " data.predict=new.csv"
    return findings(*f"{SMALL} {options}".split())


def test_diabetes_untouched(cli):
    DIABETES.to_csv("table.csv", index=False)
    DIABETES.tail(3).drop(columns="target").to_csv("new.csv", index=False)
    command = f"{SMALL} data.labels=target data.predict=new.csv out=run"
    assert cli(command, plots=True).code == 0
    run, x, y = lab.load("run"), DIABETES.drop(columns="target"), DIABETES["target"]
    rows = run.tables["predictions"]
    assert np.array_equal(rows["observed"], y[rows["row"]])
    assert rows["observed"].between(rows["low"], rows["high"]).mean() == pytest.approx(
        0.95, abs=0.03
    )
    mean, std = NNGPRegressor().fit(x[:332], y[:332]).predict(x[332:], return_std=True)
    assert np.allclose(rows[["mean", "std"]].T, [mean, std], rtol=1e-3)
    assert np.allclose(run.tables["new_predictions"]["high"], rows["high"].tail(3))
    errors = run.tables["baselines"].set_index("model")["estimate"]
    linear = LinearRegression().fit(x[:332], y[:332]).predict(x[332:])
    assert errors["linear"] == pytest.approx(((linear - y[332:]) ** 2).mean())
    assert errors["constant"] == pytest.approx(((y[:332].mean() - y[332:]) ** 2).mean())
    assert errors["network"] < 3176
    assert run.verdicts["verdict"][0] == "holds"
    Path("run/tables/new_predictions.csv").unlink()
    Path("new.csv").unlink()
    assert cli("run", entry=report_main).code == 0
    assert lab.load("run").tables["new_predictions"].equals(run.tables["new_predictions"])


def test_fixed_variances_are_kept_and_may_fail(cli):
    fixed = (
        "network.weight_var=2 experiment.noise_var=1e-3 experiment.scale=false network.bias_var=0.1"
    )
    found = analysed(DIABETES, f"data.labels=target {fixed}")
    (row,) = found.tables["chosen"]
    assert (row["weight_var"], row["bias_var"], row["noise_var"]) == (2, 0.1, 1e-3)
    assert found.verdicts[0].verdict == "fails"
    assert "must be a number here" in cli("network.weight_var=auto").err


def test_the_test_rows_decide_nothing():
    table = DIABETES[:80]
    changed = pd.concat([table[:60], 50 * table[60:]])
    first, second = (analysed(each, "data.labels=target") for each in (table, changed))
    assert first.tables["chosen"] == second.tables["chosen"]


@pytest.mark.parametrize(
    ("columns", "written"),
    [
        (["bp", "age", "bmi"], {}),
        (["age", "bmi", "bp"], {"header": False}),
        (["age", "target", "bmi", "bp"], {"header": False}),
        (["sex", "target", "bp", "bmi", "age"], {"index": True, "sep": ";", "decimal": ","}),
    ],
)
def test_new_rows_are_matched_and_preprocessed_alike(columns, written):
    table = DIABETES[["age", "target", "bmi", "bp"]][:40]
    options = "data.labels=target data.preprocess=[center,normalize] experiment.test=2"
    tables = analysed(table, options, DIABETES[columns][38:40], **written).tables
    assert np.allclose(tables["new_predictions"]["mean"], tables["predictions"]["mean"])


def test_new_rows_without_a_feature_are_refused():
    with pytest.raises(ValueError, match=r"predict: the file lacks the feature 'sex'"):
        analysed(DIABETES, "data.labels=target", DIABETES.drop(columns="sex"))


def test_several_targets_in_few_rows():
    table = load_linnerud(as_frame=True).frame
    rows = analysed(table, "data.labels=[Weight,Pulse]").tables["predictions"]
    assert [*rows["observed"]] == [table[name][n] for n, name in zip(rows["row"], rows["target"])]
    assert len(rows) == 10


def test_copies_of_training_rows_prove_no_calibration():
    found = analysed(pd.concat([DIABETES[:120]] * 3), "data.labels=target")
    assert found.verdicts[0].verdict == "not resolved"
    assert any("90 of the 90 test rows are copies" in note for note in found.notes)


def test_a_sorted_table_of_named_classes():
    iris = load_iris(as_frame=True)
    table = iris.frame.assign(target=iris.target_names[iris.target])
    in_order = analysed(table, "data.labels=target experiment.shuffle=false")
    assert any("are unlike" in note for note in in_order.notes)
    found = analysed(table, "data.labels=target", table[:1])
    rows = found.tables["predictions"]
    assert [*rows["observed"]] == [*table["target"][rows["row"]]]
    assert (rows["observed"] == rows["predicted"]).mean() > 0.85
    assert [*found.tables["new_predictions"]["predicted"]] == ["setosa"]


@pytest.mark.parametrize(
    ("count", "spread", "expected"),
    [(1000, 1, "holds"), (1000, 1.4, "fails"), (1000, 0.5, "fails"), (10, 1, "not resolved")],
)
def test_the_verdict_on_calibration(count, spread, expected):
    residuals = spread * torch.randn(count, generator=torch.Generator().manual_seed(0))
    (verdict,) = judge([scores.intervals_are_calibrated({"y": residuals}, 3 * count)])
    assert verdict.verdict == expected


def test_a_run_of_the_first_release_is_redrawn(cli):
    shutil.copytree(ROOT / "tests/stored/regression-format-1", "run")
    before = lab.load("run").tables
    assert cli("run", entry=report_main, plots=True).code == 0
    assert all(table.equals(before[name]) for name, table in lab.load("run").tables.items())
    assert {path.stem for path in Path("run/plots").iterdir()} >= {"uncertainty", "evidence"}


def test_dummy_columns_and_new_rows_without_the_index():
    table = DIABETES[["bmi", "target"]][:24].assign(heavy=DIABETES.bmi > 0)
    numbers = analysed(table.astype(float), "data.labels=target", table[:3].astype(float))
    indexed = table.rename_axis("patient").reset_index()
    truths = analysed(indexed, "data.labels=target data.index=true", table[:3])
    pd.testing.assert_frame_equal(*(each.tables["new_predictions"] for each in (numbers, truths)))


def test_planning_fits_nothing_and_the_fitted_network_is_drawn():
    setup = Setup.of(lab.compose("experiment=regression", "data.points=40", "widths=[8]"))
    setup.check_resources()
    assert "fit" not in vars(setup.experiment)
    drawn = setup.experiment.as_drawn(setup.studies[8])
    assert repr(drawn.net) == repr(setup.experiment.fit.networks[0]) != repr(setup.job.net)
    assert drawn.x.shape == setup.studies[8].x.shape

"""Networks that a config gives as lists of layers."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import ROOT, f64, kernel_error, reference

import nngp_torch as nngp
from nngp_torch import lab
from nngp_torch import layers as nl
from nngp_torch.lab.cli import report_main
from nngp_torch.lab.running.setup import Setup

QUICK = "data.points=3 widths=[8,16] draws=60"
PRESETS = ["myrtle5", "wide_resnet", "graph", "transformer"]
MINE = """
weight_var: 1.5
layers:
  - {layer: Dense, weight_var: "${network.weight_var}"}
  - relu
  - layer: Residual
    branch: [Dense, tanh, {layer: Dense, bias_var: 0.1}]
"""


@pytest.fixture(autouse=True)
def my_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.yaml").write_text(MINE)


def job_of(*overrides):
    return Setup.of(lab.compose(*overrides)).job


@pytest.mark.parametrize("case", reference("layers"), ids=lambda case: case["name"])
def test_a_file_gives_the_reference_kernel(case):
    Path("net.yaml").write_text(json.dumps({key: case[key] for key in ("channels", "layers")}))
    np.save("x.npy", case["x"])
    job = job_of("network=net.yaml", "data=file", "data.path=x.npy")
    kernel = nngp.kernel(job.net, f64(case["x"]), readout=True)
    assert kernel_error(kernel, f64(case["kernel"])) < 1e-4


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("layers: [Dense, relu]", (64,)),
        ("layers: [Flatten, Dense, relu]", (64,)),
        ("layers: [Dense, relu, Flatten]", (1, 8, 8)),
        ("{channels: last, layers: [Dense, relu]}", (8, 8)),
    ],
)
def test_images_keep_their_sites_for_a_network_that_is_written_for_them(text, shape):
    Path("net.yaml").write_text(text)
    assert job_of("network=net.yaml").inputs().shape[1:] == shape


def test_overrides_reach_their_layers_alone():
    layers = job_of(
        "network=myrtle5",
        "network.weight_var=1.5",
        "network.activation=erf",
        "network.layers.0.weight_var=3",
        "+network.layers.2.ratio=2",
        "network.layers.1=tanh",
    ).net.layers
    assert layers[0] == nl.Conv(weight_var=3)
    assert layers[2] == nl.Conv(weight_var=1.5, ratio=2)
    assert [layers[1].kind, layers[3].kind] == ["tanh", "erf"]


def test_an_override_may_replace_the_only_use_of_a_value():
    assert (
        job_of("network=mine.yaml", "network.layers.0.weight_var=3").net.layers[0].weight_var == 3
    )


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/experiment/*")), ids=lambda p: p.stem)
def test_no_experiment_changes_a_list_of_layers(path):
    network = lab.compose("network=mine.yaml", f"experiment={path.stem}")["network"]
    assert network == lab.compose("network=mine.yaml")["network"]


def test_experiments_still_adjust_other_networks():
    network = lab.compose("experiment=regression")["network"]
    assert (network["depth"], network["weight_var"], network["bias_var"]) == (3, "auto", "auto")


def test_variances_by_layer():
    net = job_of("network.depth=2", "network.weight_var=[300,2]", "network.bias_var=[1,0,3]").net
    x = torch.eye(2, dtype=torch.float64)
    # K⁰ = 1/2, and relu halves each variance.
    expected = 2 * (2 * (300 / 2 + 1) / 2) / 2 + 3
    assert float(nngp.kernel(net, x, readout=True)[0, 0]) == pytest.approx(expected)


def test_users_layers_and_activations():
    Path("own.py").write_text(
        "from nngp_torch import layers as nl\n"
        "def cube(h): return h**3\n"
        "class Times(nl.Layer):\n"
        "    def __init__(self, by): self.by = by\n"
        "    def __call__(self, x): return x * self.by\n"
    )
    Path("net.yaml").write_text("- Dense\n- {layer: 'own.py:Times', by: 2}\n- own.py:cube\n")
    job = job_of("network=net.yaml", "data=pair")
    assert float(nngp.kernel(job.net, job.inputs())[0, 0]) == pytest.approx(15 * 2**6)


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ("+network.layers.2.filter_size=0", "network.layers.2.filter_size must be"),
        ("network.layers.2.filter_size=5", "+network.layers.2.filter_size=5"),
        ("+network.layers.2.strid=2", "network.layers.2.strid is no argument of that layer; did"),
        ("network.layers.1=rleu", "network.layers.1 must be one of"),
        ("network.layers.1=3", "network.layers.1 must be an activation's name"),
        ("network.layers.1=Dropout", "network.layers.1.rate is required"),
        ("network.layers.99=relu", "network.layers.99 is not in the list"),
        ("network.layers.0.layer=Cnov", "did you mean Conv"),
        ("network.layers.4.size=20", "network.layers: AvgPool 4"),
        ("network.layers=[]", "network.layers must be a list"),
        ("network.channels=middle", "network.channels must be"),
        ("network.weight_var=-1", "network.weight_var must be"),
        ("network.activation=[relu,tanh]", "must be one activation"),
        ("+network.wieght_var=3", "network.wieght_var is used by no layer; did you mean network.w"),
        ("experiment=regression network.depth=3", "network.depth is not a config key"),
        (
            "network=mine.yaml network.layers.0.weight_var=3 network.weight_var=2",
            "used by no layer",
        ),
        ("network=mine.yaml +network.layers.2.branch.2.ratio=0", "layers.2.branch.2.ratio must"),
        ("network=absent.yaml", "no file absent.yaml"),
        ("network=graph network.adjacency=absent.csv", "adjacency: there is no file"),
        ("network=transformer experiment=regression", "must have an exact limit"),
        ("data.dimension_ratio=1", "data.dimension_ratio"),
    ],
)
def test_errors_name_the_key(cli, overrides, words):
    result = cli(overrides if "network=" in overrides else f"network=myrtle5 {overrides}")
    assert (result.code, result.err.count("\n")) == (1, 1)
    assert words in result.err
    assert not Path("outputs").exists()


def test_a_misspelt_key_in_a_file_is_refused(cli):
    Path("mine.yaml").write_text(MINE + "chanels: last\n")
    assert "did you mean network.channels" in cli("network=mine.yaml").err


@pytest.mark.parametrize("preset", PRESETS)
def test_presets_run_and_name_their_layers(cli, preset):
    assert cli(f"network={preset} {QUICK} out=run").code == 0
    run = lab.load("run")
    names = dict(zip(run.tables["kernel"]["layer"], run.tables["kernel"]["name"]))
    assert list(names.values()) == ["input", *job_of(f"network={preset}").net.names]
    assert names[1] in set(run.verdicts["name"])


def test_names_in_the_console_the_report_and_legends(cli):
    Path("own.py").write_text("def trace(chunk): return chunk.kernels[:, :, 0, 0]\n")
    result = cli(f"network=mine.yaml {QUICK} data.points=5 observables=[own.py:trace] out=run")
    assert "relu 1" in result.out
    assert "<td>relu 1" in Path("run/report.html").read_text()
    _, (axis,) = lab.panels()
    rows = lab.load("run").tables["observables"].replace({"relu 1": "_$a$"})
    lab.style.by_layer(axis, rows)
    labels = [text.get_text().strip() for text in axis.legend().get_texts()]
    assert labels == ["input", r"_\$a\$", "tanh 2.1", "Residual 2"]
    assert cli("run", entry=report_main).code == 0


def test_default_names_add_no_column(cli):
    assert cli(f"{QUICK} out=run").code == 0
    assert "name" not in lab.load("run").tables["kernel"]


def test_sweeps_over_layers_and_files(cli):
    Path("other.yaml").write_text(MINE.replace("1.5", "3"))
    assert cli(f"-m network=mine.yaml,other.yaml network.layers.1=relu,erf {QUICK} out=s").code == 0
    first = lab.load("s").tables["kernel"].query("layer == 1 and width == 8 and mu == 0 == nu")
    assert list(first["name"]) == ["relu 1", "erf 1"] * 2
    assert list(first["theory"])[::2] == pytest.approx([0.75, 1.5])


ADJACENCY = np.roll(np.eye(8), 1, axis=1) + np.diag(np.arange(8))


@pytest.mark.parametrize(
    ("file", "save"),
    [
        ("a.npy", lambda path: np.save(path, ADJACENCY)),
        ("a.txt", lambda path: np.savetxt(path, ADJACENCY)),
        ("a.csv", lambda path: np.savetxt(path, ADJACENCY, fmt="%d", delimiter=",")),
        ("a.csv", lambda path: pd.DataFrame(ADJACENCY).to_csv(path)),
        ("a.csv", lambda path: pd.DataFrame(ADJACENCY).to_csv(path, index=False)),
    ],
)
def test_an_adjacency_from_a_file(file, save, tmp_path):
    save(file)
    net = job_of("network=graph", f"network.adjacency={file}").net
    assert np.array_equal(net.layers[2].adjacency, ADJACENCY)


def test_changes_to_layers_and_their_files_are_refused(cli):
    np.save("a.npy", ADJACENCY)
    command = f"network=graph network.adjacency=a.npy {QUICK} out=run"
    assert cli(command).code == cli(command).code == 0
    changed = cli(f"{command} network.layers.3.bias_var=1").err
    assert "network.layers.3.bias_var was 0.0 and is now 1" in changed
    np.save("a.npy", ADJACENCY.T)
    assert "the file a.npy changed" in cli(command).err


def test_tokens_reach_an_embedding_intact(cli):
    Path("net.yaml").write_text(
        "channels: last\nlayers: [{layer: Embedding, vocabulary: 16}, relu, GlobalAvgPool]"
    )
    assert cli(f"network=net.yaml data=tokens {QUICK} out=run").code == 0
    arrays = lab.load("run").arrays
    equal = (arrays["x"][:, None] == arrays["x"]).mean(-1)
    assert set(arrays["x"].ravel()) <= set(range(16))
    assert np.allclose(arrays["kernel_theory"][0], equal)
    assert "whole numbers" in cli("network=net.yaml").err


def test_regression_uses_the_readouts_own_variances():
    Path("net.yaml").write_text(
        "[{layer: Dense, weight_var: 5}, relu, {layer: Dense, weight_var: 0.01, bias_var: 0.3}]"
    )
    small = "experiment=regression data.points=60 experiment.grid=2 draws=40 widths=[256,4096]"
    small += " experiment.noise_var=1e-3 experiment.scale=false"
    tables = lab.analyse(lab.compose("network=net.yaml", *small.split())).tables
    narrow, wide = (row["estimate"] for row in tables["finite_width"])
    assert 3 < narrow / wide < 5  # other variances would leave a bias that doesn't fall
    job = job_of("network=net.yaml", *small.split())
    row = tables["evidence"][0]
    scaled = nngp.Sequential(
        nl.Dense(5 * row["weight_var_factor"], row["bias_var"]),
        "relu",
        nl.Dense(0.01 * row["weight_var_factor"], row["bias_var"]),
    )
    x, y = job.inputs()[:45], np.eye(10)[job.data.y[:45]] - 0.1
    assert row["log_evidence"] == pytest.approx(nngp.posterior(scaled, x, y, x, 1e-3).log_evidence)


def test_regression_on_tokens(cli):
    x = np.random.default_rng(0).integers(4, size=(60, 5))
    np.savez("tokens.npz", x=x, y=x[:, 0])
    Path("net.yaml").write_text(
        "channels: last\nlayers: [{layer: Embedding, vocabulary: 4}, relu, Flatten]"
    )
    command = "experiment=regression network=net.yaml data=file data.path=tokens.npz"
    assert cli(f"{command} experiment.grid=2 widths=[16,32] draws=20 out=run", plots=True).code == 0
    curve = lab.load("run").tables["learning_curve"].query("quantity == 'accuracy'")
    assert curve["estimate"].iloc[-1] == 1

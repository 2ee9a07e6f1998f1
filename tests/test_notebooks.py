import pydoc
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import normal_inputs
from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from torch import nn

import nngp_torch as nngp
from nngp_torch import lab, stats
from nngp_torch import layers as nl

SMALL = "network.depth=1", "data.points=2", "widths=[8,16]", "draws=100", "plots=false"
X, NET = normal_inputs(3, 4), nngp.MLP(2)


def test_run_does_what_the_command_does(cli):
    folder = Path("it's ${a}, é")
    run = lab.run(*SMALL, out=folder)
    assert cli(f"{' '.join(SMALL)} out=command").code == 0
    assert run.path == folder
    assert run.to_frame("kernel").equals(lab.load("command").tables["kernel"])
    assert run.to_frame().equals(lab.run(*SMALL, out=folder).verdicts)
    assert len(repr(run).splitlines()) < 20
    assert "it&#x27;s" in run._repr_html_()
    for wrong, message in [("drws=3", "draws"), ("--nonsense", "no flag"), (3, "strings")]:
        with pytest.raises(ValueError, match=message):
            lab.run(wrong)


def test_a_sweep_raises_after_its_other_runs(cli, monkeypatch):
    monkeypatch.setattr("nngp_torch.lab.running.combining.save_plots", lambda *_: [])
    with pytest.raises(ValueError, match="1 of 2 runs failed"):
        lab.run("-m", *SMALL, "network.activation=relu,'<b>'", out="sweep")
    sweep = lab.load("sweep")
    assert "network.activation=relu" in repr(sweep)
    assert "&lt;b&gt;" in sweep._repr_html_()
    assert "<b>" not in sweep._repr_html_()


def test_run_leaves_the_process_as_it_was_and_sees_edits(cli, tmp_path):
    Path("mine.py").write_text("from beside_mine import GAIN\nphi = lambda h: GAIN * h")
    Path("own.yaml").write_text("key: 1")

    def state():
        settings = torch.get_num_threads(), torch.get_rng_state().tolist(), Path.cwd()
        return settings, list(sys.path), signal.getsignal(signal.SIGTERM), compose("own").key

    GlobalHydra.instance().clear()  # the command leaves its own, in a process that then ends
    with initialize_config_dir(str(tmp_path), version_base=None):
        before, kernels = state(), []
        for gain in (1, 10):
            Path("beside_mine.py").write_text(f"GAIN = {gain}")
            run = lab.run(*SMALL, "network.activation=mine.py:phi")
            kernels.append(run.arrays["kernel_theory"][1])
        assert state() == before
    np.testing.assert_allclose(kernels[1], 100 * kernels[0])


def test_results_print_briefly_and_become_frames():
    estimate = nngp.estimate(NET, X, 8, 20, backward=True, observe=lambda c: {"<i>": c.kernels})
    posterior = nngp.posterior(NET, X, X[:, :2], 2 * X, 0.1)
    verdicts = stats.judge([stats.Decided("<i>", "holds", "it does")])
    samples, phases = nngp.sample(NET, X, 8, 50), nngp.phases("relu", [1.0, 3.0])
    others = [
        nngp.corrections(nngp.MLP(1), X),
        nngp.exact_prior(NET, X[:1], 4),
        verdicts[0],
        verdicts,
    ]
    for result in (estimate, posterior, samples, phases, *others, lab.Findings({}, verdicts)):
        assert len(repr(result)) < 1500
        assert "<i>" not in result._repr_html_()
        assert len(result.to_frame())
    entry = estimate.to_frame().set_index(["layer", "row", "column"]).loc[2, 0, 1]
    assert (entry["mean"], entry["stderr"]) == (estimate.mean[2, 0, 1], estimate.stderr[2, 0, 1])
    assert entry["ntk.mean"] == estimate.ntk.mean[0, 1]
    assert set(estimate.to_frame("backward_kernels")["hidden_layer"]) == {1, 2}
    entry = posterior.to_frame().set_index(["input", "output"]).loc[2, 1]
    assert (entry["mean"], entry["variance"]) == (posterior.mean[2, 1], posterior.variance[2])
    assert list(phases.to_frame()["chi"]) == pytest.approx([0.5, 1.5])
    with pytest.raises(ValueError, match="kernels"):
        samples.to_frame("nonsense")


def test_the_library_imports_pandas_only_for_a_frame():
    code = (
        "import sys, nngp_torch as n; p = n.phases('relu', 2); repr(p), p._repr_html_(); "
        "assert 'pandas' not in sys.modules; p.to_frame()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_different_networks_have_different_reprs():
    class Scale(nl.Layer):
        def __init__(self, gains):
            self.gains = gains

        def __call__(self, x):
            return x

    def scaled(gain):
        return lambda h: gain * h

    def build(n, bias=True):
        return nn.Linear(3, n, bias)

    activations = ["leaky_relu", nngp.leaky_relu(0.2), lambda h: h.sin(), lambda h: h.cos()]
    activations += [scaled(1), scaled(2), nn.ELU(1), nn.ELU(2), nn.PReLU(), nn.PReLU(init=0.3)]
    activations += [nngp.Activation(torch.tanh, name="relu"), "relu"]
    variances = torch.tensor([1, 1.00001, 1.00002], dtype=torch.float64)
    layers = [nl.Aggregate(np.diag(np.arange(50) == n) * 1.0) for n in (24, 25)]
    layers += [*(nl.Dense(each) for each in variances), Scale(1), Scale(2), nl.Conv(stride=2)]
    builds = [build, partial(build, bias=False), lambda n: build(n), lambda n: build(2 * n)]
    nets = [nngp.MLP(2, each) for each in activations]
    nets += [nngp.Sequential(nl.Dense(), each) for each in (*activations, *layers)]
    nets += [nngp.MLP(weight_var=each) for each in variances]
    nets += [nngp.FromModule(each) for each in builds]
    assert len(set(map(repr, nets))) == len(nets)
    assert repr(nngp.MLP(2, scaled(1))) == repr(nngp.MLP(2, scaled(1)))
    assert (
        repr(nngp.Sequential(nl.Dense(2.0), "relu")) == "Sequential(Dense(weight_var=2.0), 'relu')"
    )


def test_a_network_has_its_repr_under_a_transform():
    def shown(weight_var):
        assert "weight_var=2.5" in repr(nngp.MLP(weight_var=weight_var))
        return weight_var

    assert torch.func.grad(shown)(torch.tensor(2.5)) == 1


@pytest.mark.parametrize(
    ("package", "name"), [(nngp, "estimate"), (lab, "run"), (stats, "judge"), (nl, "Dense")]
)
def test_dir_and_help_show_the_public_names(package, name):
    assert set(dir(package)) >= set(package.__all__)
    assert f"{name}(" in pydoc.render_doc(package, renderer=pydoc.plaintext)

"""What keeps commands quick: triangles, summaries of neurons, parallel figures and quick planning."""

import logging
import os
import shutil
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import ROOT, normal_inputs
from matplotlib.figure import Figure
from omegaconf import OmegaConf
from pretend_gpu import pretend_gpu

import nngp_torch as nngp
from nngp_torch import lab
from nngp_torch.lab.cli import launching, report_main
from nngp_torch.lab.config.composing import Composer, argument_parser
from nngp_torch.lab.config.plain import as_plain
from nngp_torch.lab.config.sweeping import JobConfigs, swept_jobs
from nngp_torch.lab.report.rendering import all_rendered
from nngp_torch.lab.running.notices import showing_notices
from nngp_torch.lab.running.setup import Setup
from nngp_torch.lab.running.slots import Slots
from nngp_torch.lab.store.arrays import narrowed
from nngp_torch.primitives import sums
from nngp_torch.sampling import Moments, Tally
from nngp_torch.sampling.ensemble import Ensemble
from nngp_torch.stats import convergence
from nngp_torch.stats.convergence import neuron_summary
from nngp_torch.stats.convergence.neuron_moments import mean_squares, moment_statistics

TINY = "data=pair network.depth=1 widths=8 draws=20"


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("length", [1, 7, 16, 531, 4100])
def test_compiled_sums_equal_their_twins(dtype, length):
    a = normal_inputs(15, length).view(3, 5, length).to(dtype)
    rows, factors = torch.tensor([4, 0, 2]), torch.tensor([0.5, 2, 1], dtype=dtype)
    exact = torch.stack(
        [(a.double()[:, rows] * factors[:, None]).pow(p).sum(2) for p in (1, 2, 3, 4)], 1
    )
    for function in (sums.power_sums, sums._power_sums_by_torch):
        tolerance = 100 * torch.finfo(dtype).eps * float(exact.max())
        torch.testing.assert_close(function(a, rows, factors), exact, rtol=0, atol=tolerance)
    arguments = a, normal_inputs(5, 1, seed=1)[:, 0], normal_inputs(5, length, seed=2)
    arguments += (normal_inputs(1, length, seed=3)[0],)
    torch.testing.assert_close(
        sums.deviation_sums(*arguments), sums._deviation_sums_by_torch(*arguments)
    )


@pytest.mark.parametrize("inputs", ["data.points=[0,1,0,2]", "data=pair data.correlation=0.995"])
def test_a_tally_is_that_of_the_networks_themselves(inputs, monkeypatch):
    """With repeated inputs, networks drawn again at a finer precision, and networks passed over."""
    monkeypatch.setattr(neuron_summary, "ALL_SUMMARISED", 50)
    setup = Setup.of(lab.compose(*inputs.split(), "widths=12", "network.depth=3", "device=cpu"))
    study = setup.studies[12]
    tally = setup.sampled_tally(study, 400)
    drawn = nngp.sample(study.net, study.x, 12, 400, neurons=12, device="cpu")
    limit = nngp.kernels(study.net, study.x)
    errors = (drawn.kernels - limit).square().sum((2, 3)) / limit.square().sum((1, 2))
    torch.testing.assert_close(tally["errors"].mean[0], errors.mean(0)[1:])
    rows, columns = torch.tril_indices(len(study.x), len(study.x))
    torch.testing.assert_close(tally["triangles"].std, drawn.kernels.std(0)[1:, rows, columns])
    taken = [n for n in range(400) if n < 50 or n % 16 == 0]
    squares = torch.stack([h[taken].square().mean((0, 1)) for h in drawn.neurons.values()])
    variances = limit[:-1].diagonal(dim1=1, dim2=2)
    assert tally["neurons"].count == len(taken)
    torch.testing.assert_close(
        mean_squares(tally["neurons"]), squares / variances, rtol=1e-5, atol=0
    )


def test_blocks_in_which_no_network_is_summarised_change_nothing(monkeypatch):
    monkeypatch.setattr(neuron_summary, "ALL_SUMMARISED", 0)
    setup = Setup.of(lab.compose("widths=8", "network.depth=2", "device=cpu"))
    ensemble, total = setup.ensemble_to_measure(setup.studies[8]), Tally()
    parts = []
    for networks in (range(1, 3), range(3, 9), range(9, 40), range(40, 41), range(1, 41)):
        ensemble.run(setup.measure, parts.append, networks)
    for part in parts[:-1]:
        total = total.merged(part)
    for name in ("neurons", "characteristic"):
        assert total[name].count == 2
        torch.testing.assert_close(total[name].mean, parts[-1][name].mean, rtol=1e-5, atol=1e-6)


def test_a_module_s_tally_of_format_1_is_brought_to_the_present_units():
    def build(width):
        return torch.nn.Sequential(torch.nn.Linear(3, width), torch.nn.Linear(width, width))

    net, x = nngp.FromModule(build, ["0", "1"]), normal_inputs(2, 3)
    net = net.for_inputs(x)
    present = convergence.Reference.of(net, x, 2, 16, 0.01)
    other_units = present.covariances * torch.tensor([0.5, 3.0])[:, None, None]
    earlier = convergence.Reference(**vars(present) | {"covariances": other_units})
    tallies = []
    for reference in (present, earlier):
        ensemble = Ensemble(net, x, 16, device="cpu")
        ensemble.summariser = convergence.NeuronSummariser(reference)
        ensemble.run(convergence.LimitMeasurement(reference), tallies.append, range(200))
    now, old = tallies
    del old["triangles"]
    kernels = nngp.sample(net, x, 16, 200, device="cpu").kernels
    old |= {"kernel": Moments.of(kernels), "errors": Moments.of(torch.ones(200, 5, 2))}
    new = convergence.upgraded(Tally(old), present, net, x, 16)
    torch.testing.assert_close(new["errors"].mean[:2], now["errors"].mean[:2])
    torch.testing.assert_close(new["raw"].values, now["raw"].values, rtol=0.1, atol=0)
    before, after = (moment_statistics(each["neurons"], [16, 16]) for each in (old, new))
    torch.testing.assert_close(after, before, equal_nan=True)


def test_many_inputs_are_stored_as_triangles_and_read_back_whole(cli):
    job = "data=sphere data.points=520 network.depth=1 widths=16 device=cpu out=run"
    assert cli(f"{job} draws=3").code == cli(f"{job} draws=6").code == 0
    arrays = lab.load("run").arrays
    net, x = nngp.MLP(1, "relu"), arrays["x"]
    direct = nngp.estimate(net, x, 16, 6, device="cpu")
    assert np.allclose(arrays["kernel_estimate"][0], direct.mean, rtol=1e-6, atol=1e-12)
    assert np.allclose(arrays["kernel_stderr"][0], direct.stderr, rtol=1e-5, atol=1e-12)
    assert np.allclose(arrays["kernel_theory"], nngp.kernels(net, x), rtol=1e-12)
    assert Path("run/arrays.npz").stat().st_size < arrays["kernel_estimate"].nbytes


@pytest.mark.parametrize(("size", "dtype"), [(1, "f4"), (0, "f4"), (1e-42, "f8"), (1e60, "f8")])
def test_only_what_fits_is_narrowed(size, dtype):
    assert narrowed(np.full(2**18, size * 1.1)).dtype == dtype


@pytest.mark.parametrize("stored", ["format-1", "format-2"])
def test_stored_runs_continue(cli, stored, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)  # they were drawn on a CPU
    shutil.copytree(ROOT / "tests" / "stored" / stored, "run")
    before = lab.load("run")
    assert cli("data=pair network.depth=2 widths=[4,8,16] draws=10000 out=run").code == 0
    tables = (run.tables["kernel"] for run in (before, lab.load("run")))
    old, new = (table.query("layer == 1 and width > 4").reset_index() for table in tables)
    assert (new.stderr / old.stderr).between(0.07, 0.14).all()
    assert ((new.estimate - new.theory).abs() < 4 * new.stderr).all()


def test_figures_from_other_processes_are_the_same():
    def figures():
        for number in range(3):
            figure = Figure(figsize=(1, 1), layout="constrained")
            figure.add_subplot().set(title=number, xticks=[], yticks=[])
            yield figure

    with lab.style.matplotlib.rc_context(lab.style.SETTINGS):
        alone, shared = ([each.png for each in all_rendered(list(figures()), n)] for n in (1, 2))
        assert alone == shared
        assert len(set(alone)) == 3
        broken = list(figures())
        broken[1].text(0, 0, r"$\nonsense$")
        with pytest.raises(ValueError, match="nonsense"):
            all_rendered(broken, 2)


def test_a_large_sweep_leaves_its_runs_figures_until_asked(cli):
    assert "wait for nngp-report" in cli(f"-m {TINY} seed=range(9) out=s").out
    assert "not drawn yet" in Path("s/3/report.html").read_text()
    assert cli("s/3", entry=report_main).code == 0
    assert "not drawn yet" not in Path("s/3/report.html").read_text()
    assert cli(f"-m {TINY} seed=range(9) plots=true out=s").code == 0
    assert "not drawn yet" not in Path("s/4/report.html").read_text()
    assert "plots must be" in cli(f"{TINY} plots=some").err


@pytest.mark.parametrize(
    "sweep",
    [
        "network=mlp,graph network.weight_var=1,2 seed=4,5",
        "+presets.points=3,4 widths=[8,16],[4] ++draws=5,6",
        "network.fixed_widths={1:2},{2:3},null",
        "network=graph network.layers.1=relu,tanh",
    ],
)
def test_a_sweep_s_configs_are_those_that_hydra_composes(sweep):
    composer = Composer(argument_parser().parse_args(sweep.split()))
    jobs = swept_jobs(composer, composer.master(True)[0])
    configs = JobConfigs(composer, jobs[0][1])
    for (overrides, _), quick in zip(jobs, [configs.job(each, Path("o")) for each, _ in jobs]):
        assert quick.config == as_plain(composer.compose(overrides), out=Path("o"))
        assert set(overrides) <= set(OmegaConf.create(quick.hydra_files()[".hydra/overrides.yaml"]))


def test_joblib_starts_one_worker_for_each_gpu(cli, monkeypatch):
    asked = []

    def parallel(n_jobs, **_):
        asked.append(n_jobs)
        raise RuntimeError("not started")

    monkeypatch.setattr(
        import_module("hydra_plugins.hydra_joblib_launcher._core"), "Parallel", parallel
    )
    monkeypatch.setattr(launching, "usable_cores", lambda: 16)
    cli(f"-m launcher=joblib {TINY} seed=range(5) device=cpu")
    with pretend_gpu(monkeypatch):
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
        cli(f"-m launcher=joblib {TINY} seed=range(5) device=cuda")
    assert asked == [5, 2]


def test_a_lasting_worker_stays_with_its_gpu(tmp_path):
    kept, other = Slots(tmp_path, 2, 2, are_kept=True), Slots(tmp_path / "link", 2, 2)
    os.symlink(tmp_path, other.folder)  # the same locks, as another process would see them
    with other.take() as busy, kept.take() as first:
        assert (busy.slot, first.slot) == (0, 1)
    with kept.take() as again:
        assert again == first


def test_workers_show_a_notice_once(tmp_path, capsys):
    for _ in range(2):
        with showing_notices(tmp_path):
            logging.getLogger("nngp_torch").info("Compiling")
    assert capsys.readouterr().out == "Compiling\n"


def test_the_digits_are_scikit_learn_s():
    from sklearn.datasets import load_digits

    data = Setup.of(lab.compose("data.points=null", "data.preprocess=[]")).job.data
    assert np.array_equal(data.x, load_digits().data / 16)
    assert np.array_equal(data.y, load_digits().target)

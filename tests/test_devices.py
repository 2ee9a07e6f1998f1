from contextlib import nullcontext

import numpy as np
import pytest
import torch
from conftest import analyse, job_config, normal_inputs
from laws import Z_BOUND
from pretend_gpu import GPU, PretendGpu, placed, pretend_gpu

import nngp_torch as nngp
from nngp_torch.sampling import control_variate, lazy_matrix, sizing
from nngp_torch.sampling.batch import Batch
from nngp_torch.sampling.ensemble import Ensemble
from nngp_torch.sampling.precision import PRECISIONS

needs_the_stand_in = pytest.mark.skipif(torch.cuda.is_available(), reason="there is a real GPU")

NETWORKS = {
    "relu": (nngp.MLP(3), (4, 6)),
    "hardtanh": (nngp.MLP(2, "hardtanh", bias_var=0.1), (4, 6)),
    "conv": (nngp.ConvNet(readout="average", stride=2), (2, 2, 4, 4)),
    "resnet": (nngp.ResNet(3, activation="tanh"), (3, 6)),
    "rnn": (nngp.RNN(), (2, 3, 2)),
}


@pytest.fixture
def gpu(monkeypatch):
    """The real one, if there is one."""
    with nullcontext() if torch.cuda.is_available() else pretend_gpu(monkeypatch):
        yield


@pytest.fixture
def small_blocks(gpu, monkeypatch):
    monkeypatch.setitem(sizing.LIMITS, "cuda", sizing.Limits(2**14, 2, 32, 2**20))


def inputs(shape):
    x = normal_inputs(1, torch.Size(shape).numel()).view(shape)
    return torch.cat([x, x[:1], 1.001 * x[:1], 0 * x[:1]]).to(GPU)


@needs_the_stand_in
def test_the_stand_in_catches_a_stray_tensor(gpu):
    with pytest.raises(AssertionError, match="mixes devices"):
        torch.ones(2, device=GPU) + torch.ones(2)


@pytest.mark.parametrize("name", NETWORKS)
def test_no_tensor_is_made_on_the_wrong_device(name, small_blocks):
    net, x = NETWORKS[name][0], inputs(NETWORKS[name][1])
    results = [nngp.kernels(net, x), nngp.posterior(net, x, torch.ones(len(x)), x, 0.1).mean]
    results += [nngp.sample(net, x, 40, 70, device="cuda").kernels]
    results += [
        nngp.estimate(net, x, 8, 70, control_variate=isinstance(net, nngp.MLP), device="cuda").mean
    ]
    results += [
        nngp.time_kernels(net, x)
        if name == "rnn"
        else nngp.gradient_flow(net, x, torch.ones(len(x)), x, 1.0)
    ]
    assert all(each.device == GPU for each in results)


def test_the_limit_of_every_layer(gpu):
    nl, x = nngp.layers, inputs((2, 2, 4))
    net = nngp.Sequential(
        [nl.Conv(bias_var=0.1), nl.Dropout(0.1), "sigmoid", nl.LayerNorm()],
        [nl.Attention(scaling="tied", causal=True), nl.AvgPool(2)],
        [nl.Concat("relu", [nl.Dense(), "erf"]), nl.Flatten(), nl.LayerNorm()],
    )
    signs = nngp.ConvNet(activation="sign", readout="average", bias_var=0.1)
    results = nngp.kernels(net, x), nngp.ntk(net, x), nngp.kernel(signs, x[[0, 1, 4]])
    assert all(each.device == GPU for each in results)


def test_markov_chains(gpu):
    x = inputs((1, 6))
    net = nngp.MLP(2, "erf", ratios=[4, 1], bias_var=0.1)
    fit = nngp.posterior(net, x[:3], torch.ones(3), x, 1.0, width=4, covariance=True, device="cuda")
    assert fit.mean.device == fit.kernels.device == fit.sample(2).device == GPU


def test_the_rest_of_the_library(small_blocks):
    many, x = normal_inputs(300, 8).sign().to(GPU), inputs((2, 6))
    assert nngp.kernel(nngp.MLP(3, "tanh"), many).device == GPU
    assert nngp.kernels(nngp.MLP(3, "sign"), x[:1] + 1e-6 * x[:2]).device == GPU
    assert nngp.corrections(nngp.MLP(2), x).mean.device == GPU
    for weights in ("orthogonal", "student_t", "rademacher"):
        assert (
            nngp.estimate(
                nngp.MLP(2, weights=weights, bias_var=0.1), x, 8, 70, device="cuda"
            ).mean.device
            == GPU
        )
    assert nngp.tail(nngp.MLP(1), x[:1], 16, 2.0, draws=1000, device="cuda").log_probability < 0


@pytest.mark.parametrize(
    "choice",
    [
        "network=resnet",
        *(
            f"experiment={name}"
            for name in (
                "convergence",
                "corrections",
                "depth",
                "posterior",
                "prior",
                "recurrent",
                "universality",
            )
        ),
    ],
)
def test_experiments(choice, small_blocks):
    assert analyse(job_config(choice, "widths=[16,24]", "draws=70"), device="cuda").verdicts


@needs_the_stand_in
@pytest.mark.parametrize("level", PRECISIONS, ids=str)
@pytest.mark.parametrize("name", NETWORKS)
def test_the_layer_loop_never_waits_for_the_device(name, level, gpu):
    ensemble = Ensemble(NETWORKS[name][0], inputs(NETWORKS[name][1]), 64, device="cuda")
    grams = torch.empty(4, *ensemble.packing.shape, dtype=level.dtype, device=GPU)
    before = PretendGpu.reads
    ensemble._sampler.draw(Batch(ensemble._sequence.stream(np.arange(4)), level, 2, grams))
    assert PretendGpu.reads == before
    grams[-1][0].sum().item()
    assert PretendGpu.reads == before + 1


@needs_the_stand_in
def test_blocks_are_sized_for_a_gpu(gpu):
    assert (
        Ensemble(nngp.MLP(4), normal_inputs(8, 64), 1024, device="cuda").block_size * 8 * 1024
        >= 2**24
    )


@needs_the_stand_in
def test_blocks_fit_in_the_memory_that_is_free(gpu, monkeypatch):
    def bytes_needed():
        ensemble = Ensemble(nngp.MLP(4), normal_inputs(8, 64), 1024, device="cuda")
        return ensemble.bytes_for_a_block(1024)

    assert bytes_needed() > 2 * 10**9
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (2 * 10**9, 8 * 10**10))
    assert bytes_needed() < 2 * 10**9


@needs_the_stand_in
@pytest.mark.parametrize("dtype", ["auto", "float64"])
def test_no_factorisation_loops_over_the_networks(dtype, gpu):
    for net, x in (
        (nngp.RNN(), inputs((2, 3, 2))),
        (nngp.MLP(2, weights="orthogonal"), inputs((4, 6))),
        (nngp.MLP(3, "identity"), inputs((6, 2))),  # singular, so Cholesky's factor fails
        (nngp.MLP(2, "identity"), inputs((40, 2))),
    ):
        nngp.estimate(net, x, 96, 10, device="cuda", dtype=dtype)
    assert not PretendGpu.counts["looped matrices"]
    torch.linalg.qr(torch.ones(5, 2, 2, device=GPU))
    assert PretendGpu.counts["looped matrices"] == 5


@needs_the_stand_in
@pytest.mark.parametrize(
    ("draw", "numbers"),
    [
        (lambda n: nngp.estimate(nngp.MLP(2), torch.eye(4), 64, n, device="cuda"), 2 * 4 * 64),
        (lambda n: nngp.tail(nngp.MLP(1), [[1.0]], 64, 1.0, draws=n, device="cuda"), 2 * 64),
        (
            lambda n: nngp.estimate(
                nngp.MLP(2, weights="uniform"), torch.eye(4), 16, n, device="cuda"
            ),
            (4 + 16) * 16,
        ),
    ],
    ids=["estimate", "tail", "weights"],
)
def test_a_run_draws_little_more_than_it_was_asked_for(draw, numbers, gpu):
    draw(5000)
    assert 1 <= PretendGpu.counts["random numbers"] / (5000 * numbers) < 2


def test_only_the_modules_asked_for_are_built(gpu):
    built = []

    def build(width):
        built.append(width)
        return torch.nn.Sequential(torch.nn.Linear(3, width), torch.nn.ReLU())

    nngp.estimate(nngp.FromModule(build, ["1"]), torch.eye(3), 8, 2, device="cuda")
    assert len(built) < 50


def test_observe_gets_slices_that_batched_routines_can_take(gpu, monkeypatch):
    sizes = []

    def top(chunk):
        sizes.append(chunk.kernels.shape[:2].numel())
        return {"top": torch.linalg.eigvalsh(chunk.kernels)[..., -1], "h": chunk.h[2][:, 0]}

    arguments = nngp.MLP(4), torch.eye(2, device=GPU), 4, 7000
    found = nngp.estimate(*arguments, observe=top, device="cuda").observed
    assert max(sizes) <= 32_000 < sum(sizes) == 5 * 7000
    samples = nngp.sample(*arguments, device="cuda")
    expected = torch.linalg.eigvalsh(samples.kernels)[..., -1].mean(0)
    torch.testing.assert_close(found["top"].mean, expected)
    torch.testing.assert_close(found["h"].mean, samples.neurons[2][:, 0].mean(0))


def test_the_control_variate_works_in_slices(gpu, monkeypatch):
    def steadied():
        net = nngp.MLP(2, "elu")
        return nngp.estimate(net, torch.eye(3), 32, 50, control_variate=True, device="cuda").mean

    whole, variances, next_kernels = steadied(), [], control_variate.next_kernels

    def counted(layer, kernels):
        variances.append(kernels.shape[:2].numel())
        return next_kernels(layer, kernels)

    monkeypatch.setattr(control_variate, "next_kernels", counted)
    monkeypatch.setattr(control_variate, "_VARIANCES_AT_ONCE", 64)
    torch.testing.assert_close(steadied(), whole, rtol=0, atol=1e-11)
    assert max(variances) <= 64 < sum(variances)


def test_networks_do_not_depend_on_the_blocks(gpu, monkeypatch):
    def kernels(draws):
        return nngp.sample(nngp.MLP(2), torch.eye(3, device=GPU), 16, draws, device="cuda").kernels

    many = kernels(300)
    monkeypatch.setitem(sizing.LIMITS, "cuda", sizing.Limits(2**14, 2, 32, 2**20))
    torch.testing.assert_close(kernels(100), many[:100], rtol=0, atol=1e-5)
    assert len(many[:, 1, 0, 0].unique()) > 290


def test_workers_have_autocast_off(gpu):
    seen = []

    def look(chunk):
        seen.append(torch.is_autocast_enabled("cuda"))
        return chunk.kernels

    torch.set_autocast_enabled("cuda", True)  # torch.autocast would refuse without a real GPU
    try:
        nngp.estimate(nngp.MLP(1), torch.eye(2), 8, 10, observe=look, device="cuda")
        assert seen == [False]
        assert torch.is_autocast_enabled("cuda")
    finally:
        torch.set_autocast_enabled("cuda", False)


@pytest.fixture
def through_autograd(monkeypatch):
    def on_the_stand_in(context, gradient, backward=lazy_matrix._Product.backward):
        with PretendGpu():  # autograd leaves it
            return backward(context, placed(gradient, True))

    monkeypatch.setattr(lazy_matrix._Product, "backward", staticmethod(on_the_stand_in))


def test_the_gradients_experiment(small_blocks, through_autograd):
    config = job_config("experiment=gradients", "widths=[16,24]", "draws=70")
    assert analyse(config, device="cuda").verdicts


@pytest.mark.parametrize("name", NETWORKS)
def test_the_backward_pass(name, small_blocks, through_autograd):
    net, x = NETWORKS[name][0], inputs(NETWORKS[name][1])
    found = nngp.sample(net, x, 40, 70, device="cuda", backward=True).ntk
    assert found.device == GPU
    error = (found.mean(0) - nngp.ntk(net, x)).abs() - Z_BOUND * found.std(0) / 70**0.5
    assert (error.cpu() <= 5 / 40 * nngp.entry_sizes(found.mean(0)).cpu()).all()

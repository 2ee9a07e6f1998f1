import numpy as np
import pytest
import torch
from conftest import analyse, job_config, normal_inputs
from pretend_gpu import GPU, PretendGpu, pretend_gpu

import nngp_torch as nngp
from nngp_torch.sampling import blocks
from nngp_torch.sampling.batch import Batch
from nngp_torch.sampling.ensemble import Ensemble
from nngp_torch.sampling.precision import PRECISIONS

pytestmark = pytest.mark.skipif(
    torch.cuda.is_available(), reason="the other tests use the real one"
)

NETWORKS = {
    "relu": (nngp.MLP(3), (4, 6)),
    "hardtanh": (nngp.MLP(2, "hardtanh", bias_var=0.1), (4, 6)),
    "conv": (nngp.ConvNet(readout="average", stride=2), (2, 2, 4, 4)),
    "resnet": (nngp.ResNet(3, activation="tanh"), (3, 6)),
    "rnn": (nngp.RNN(), (2, 3, 2)),
}


@pytest.fixture
def gpu(monkeypatch):
    with pretend_gpu(monkeypatch):
        yield


@pytest.fixture
def small_blocks(gpu, monkeypatch):
    monkeypatch.setitem(blocks._LIMITS, "cuda", blocks.Limits(2**14, 2, 32, 2**20))


def inputs(shape):
    x = normal_inputs(1, torch.Size(shape).numel()).view(shape)
    return torch.cat([x, x[:1], 1.001 * x[:1], 0 * x[:1]]).to(GPU)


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


def test_blocks_are_sized_for_a_gpu(gpu):
    assert (
        Ensemble(nngp.MLP(4), normal_inputs(8, 64), 1024, device="cuda").block_size * 8 * 1024
        >= 2**24
    )

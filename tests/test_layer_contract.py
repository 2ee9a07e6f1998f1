"""What holds for every layer and every composition: torch's law when narrow, and the limit when wide."""

import math

import pytest
import torch
from compositions import (
    DENSE,
    EVERY_LAYER,
    IMAGES,
    SIGNALS,
    TOKENS,
    VECTORS,
    WITHOUT_A_FORMULA,
    random_composition,
)
from conftest import findings, normal_inputs, nothing_fails, statuses
from laws import Z_BOUND, features, largest_z, sampled_features
from plain_networks import plain_samples
from scipy import sparse

import nngp_torch as nngp
from nngp_torch import layers as nl
from nngp_torch.inputs import entry_sizes
from nngp_torch.networks.program.window import Window
from nngp_torch.sampling import infinite_width

RANDOM = {f"random {seed}": random_composition(seed) for seed in range(16)}
NETWORKS = EVERY_LAYER | RANDOM
pytestmark = pytest.mark.filterwarnings("ignore:There is a performance drop")  # torch's, under vmap


@pytest.mark.parametrize("name", NETWORKS)
def test_narrow_networks_have_the_law_of_torchs(name, device):
    net, x = NETWORKS[name]
    plain = features(*plain_samples(net, x, 4, 4000))

    def distance(net, **options):
        return largest_z(
            sampled_features(nngp.sample(net, x, 4, 6000, device=device, **options)), plain
        )

    assert distance(net, method="weights") < Z_BOUND
    assert distance(net, method="conditional", seed=1) < Z_BOUND
    assert distance(net.replace(bias_var=1.0)) > Z_BOUND


def sampled_limit(net, x, monkeypatch, **options):
    with monkeypatch.context() as patch:
        patch.setattr("nngp_torch.sampling.estimating.has_formula", lambda *_, **__: False)
        return nngp.estimate(net, x, math.inf, **options)


@pytest.mark.parametrize("name", NETWORKS)
def test_the_limit_is_that_of_wide_samples_or_refused_by_name(name, device):
    net, x = NETWORKS[name]
    if not infinite_width.has_formula(net, x):
        assert name in WITHOUT_A_FORMULA or name.startswith("random")
        layer = WITHOUT_A_FORMULA.get(name, r"\w+ \d")
        with pytest.raises(ValueError, match=rf"{layer}.*estimate\(.*width=math.inf"):
            nngp.kernel(net, x)
        return
    assert name not in WITHOUT_A_FORMULA
    limit, wide = (
        nngp.kernels(net, x.to(device)).cpu(),
        nngp.estimate(net, x, 2000, 60, device=device),
    )
    slack = Z_BOUND * wide.stderr + 5 / 2000 * entry_sizes(limit)  # the second is for the 1/N term
    assert ((wide.mean - limit).abs() <= slack).all()
    assert ((wide.mean - 1.1 * limit).abs() > slack)[-1].any()
    assert torch.allclose(nngp.kernel(net, x), limit[-1])


def test_most_random_compositions_have_a_formula():
    known = [infinite_width.has_formula(net, x) for net, x in RANDOM.values()]
    assert len(known) / 2 <= sum(known) < len(known)


def test_an_exact_limit_has_no_error():
    net, x = EVERY_LAYER["Concat"]
    result = nngp.estimate(net, x, math.inf)
    assert torch.equal(result.mean, nngp.kernels(net, x))
    assert not result.stderr.any()


def test_a_sampled_limit_has_an_honest_error(monkeypatch):
    net, x = nngp.MLP(6, "sign"), VECTORS[:2]  # its 1/N term is large
    exact = nngp.kernels(net, x)[-1, 0, 1]
    results = [
        sampled_limit(net, x, monkeypatch, seed=seed, target_error=0.003) for seed in range(20)
    ]
    z = torch.stack([(r.mean[-1, 0, 1] - exact) / r.stderr[-1, 0, 1] for r in results])
    assert all((r.stderr / entry_sizes(r.mean)).max() <= 0.003 for r in results)
    assert z.mean().abs() < Z_BOUND / 20**0.5
    assert 0.4 < z.std() < 1.8


@pytest.mark.parametrize(
    ("net", "x"),
    [
        (nngp.MLP(3, "sign"), torch.stack([VECTORS[0], VECTORS[0] + 0.003 * VECTORS[1]])),
        (nngp.Sequential(nl.Concat([], DENSE), "relu", DENSE, "tanh"), 3 * normal_inputs(2, 300)),
    ],
    ids=["close inputs at a jump", "many inputs beside the neurons"],
)
def test_a_sampled_limit_starts_where_the_expansion_holds(net, x, monkeypatch):
    result, exact = sampled_limit(net, x, monkeypatch), nngp.kernels(net, x)
    assert ((result.mean - exact).abs() <= Z_BOUND * result.stderr + 1e-7).all()


@pytest.mark.parametrize("scaling", ["sqrt", "tied"])
def test_causal_attention_without_logits_is_a_running_mean(scaling):
    attention = nl.Attention(2, scaling, logit_scale=0, causal=True)
    mean = nl.Aggregate(torch.ones(6, 6).tril() / torch.arange(1, 7)[:, None])
    result = nngp.estimate(nngp.Sequential(attention), SIGNALS, 8, 2000)
    exact = nngp.kernel(nngp.Sequential(mean), SIGNALS)
    assert ((result.mean[-1] - exact).abs() < Z_BOUND * result.stderr[-1]).all()


def test_an_adjacency_may_be_sparse():
    matrix = normal_inputs(3, 4).relu()
    for given in (matrix.to_sparse(), sparse.csr_array(matrix.numpy())):
        assert torch.equal(nl.Aggregate(given).adjacency, matrix)


def test_the_limit_of_max_pooling_against_an_exact_law():
    """The larger of two independent standard normals has mean 1/√π and mean square 1."""
    x = 2 * torch.eye(4).view(2, 2, 4)
    net = nngp.Sequential(nl.Dense(), nl.MaxPool(2), channels="last")
    result = nngp.estimate(net, x, math.inf, target_error=1e-3)
    exact = torch.tensor([[1, 1 / math.pi], [1 / math.pi, 1]])
    assert ((result.mean[-1] - exact).abs() < Z_BOUND * result.stderr[-1]).all()
    assert 0 < result.stderr.max() <= 1.01e-3


def test_convergence_counts_a_sampled_limits_error():
    overrides = ["network=transformer", "data.points=2", "widths=[16,32,64,128]", "draws=1000"]
    coarse = findings(*overrides, "experiment.limit_error=0.02")
    assert nothing_fails(coarse)
    assert statuses(coarse, "Mean kernel tends") == {"not resolved"}
    assert coarse.tables["kernel"]["theory_stderr"].max() > 0
    wrong = findings(*overrides, "experiment.limit_error=0.005", "experiment.theory_weight_var=0.5")
    assert "fails" in statuses(wrong, "Mean kernel tends")


@pytest.mark.parametrize(
    ("net", "equal", "x"),
    [
        (nngp.MLP(2, "tanh", 1, 1.8, 0.2), [DENSE, "tanh", DENSE, "tanh", DENSE], VECTORS),
        (
            nngp.ResNet(2, 0.5),
            [nl.Dense(), nl.Residual("relu", nl.Dense(), scale=0.5), "relu"],
            VECTORS,
        ),
        (nngp.ConvNet(1, readout="average"), [nl.Conv(), "relu", nl.GlobalAvgPool()], IMAGES),
    ],
)
def test_the_built_in_networks_are_such_programs(net, equal, x):
    equal = nngp.Sequential(equal)
    assert torch.allclose(nngp.ntk(net, x), nngp.ntk(equal, x), rtol=1e-12)
    ours, theirs = (nngp.sample(each, x, 16, 20).kernels[:, -1] for each in (net, equal))
    assert torch.allclose(ours, theirs, rtol=1e-4, atol=1e-6)


def test_circular_transposed_convolution_is_the_transpose():
    forward = Window.sliding((6,), (3,), (2,), (1,), "circular").averaging_matrices()[0]
    backward = Window.transposed((3,), (3,), (2,), (1,), "circular").averaging_matrices()[0]
    assert torch.equal(forward, backward.T)


@pytest.mark.parametrize(
    ("layers", "x", "words"),
    [
        ([nl.Conv()], VECTORS, "Conv 0: its input has no pixels"),
        ([DENSE, nl.AvgPool(7)], SIGNALS, "AvgPool 1: its window"),
        (
            [DENSE, nl.Residual(nl.Dense(ratio=2))],
            VECTORS,
            "Residual 1: it adds 1 N channels to 2 N",
        ),
        ([nl.Residual(DENSE)], VECTORS, "Residual 0: it adds 4 channels"),
        ([DENSE, nl.Residual(nl.Conv(stride=2))], SIGNALS, "Residual 1: it adds sites"),
        ([DENSE, nl.Concat([nl.AvgPool(2)], [])], SIGNALS, "Concat 1: it joins sites"),
        ([DENSE, nl.Residual(nl.Conv((3, 3)))], SIGNALS, r"Conv 1\.0: filter_size has 2 entries"),
        ([nl.Aggregate([[1, 2]])], SIGNALS, "Aggregate 0: adjacency has 2 columns"),
        ([DENSE, nl.Embedding(5)], TOKENS, "Embedding 1: it must be the network's first"),
        ([nl.Embedding(3)], TOKENS, "x must hold whole numbers from 0 to 2"),
    ],
)
def test_a_layer_that_does_not_fit_is_named(layers, x, words):
    for function in (nngp.kernel, nngp.sample):
        with pytest.raises(ValueError, match=f"^{words}"):
            function(nngp.Sequential(layers), x)

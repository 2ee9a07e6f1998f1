"""Random legitimate setups: ones in which every claim that an experiment makes is true."""

import json
from pathlib import Path

import numpy as np
from random_layers import layer_list, variance
from random_modules import module_source

import nngp_torch as nngp
from nngp_torch.options import ACTIVATIONS

HOMOGENEOUS = ["identity", "relu", "leaky_relu", "abs"]
LAWS = ["uniform", "rademacher", "orthogonal", "student_t2.2", "student_t3", "student_t5"]


def listed(values):
    return f"[{','.join(map(str, values))}]"


def widths(rng, narrowest, widest):
    """Three to seven, as people choose them: mostly doubling."""
    first, ratio = rng.choice(narrowest), rng.choice([2, 2, 2, 1.5, 4])
    while first * ratio**2 > widest:
        first, ratio = max(2, first // 2), min(ratio, 2)
    values = [round(first * ratio**step) for step in range(rng.choice([3, 4, 5, 5, 6, 7]))]
    return f"widths={listed(n for n in values if n <= widest)}"


def draws(rng, most):
    return f"draws={round(most / 10 ** rng.choice([0, 0, 0.5, 1, 1.3]))}"


def inputs(rng, folder, points, repeats=True):
    """Ordinary, close, repeated, singular or one-dimensional ones."""
    kinds = ["digits", "sphere", "circle", "close", "one-dimensional", "unequal", "repeated"]
    kind = rng.choice(kinds if repeats else kinds[:-1])
    if kind in ("digits", "sphere", "circle"):
        return [f"data={kind}", f"data.points={points}"]
    x = rng.standard_normal((points, 1 if kind == "one-dimensional" else rng.integers(2, 7)))
    if kind == "close":
        x[-1] = x[0] + 10 ** rng.uniform(-4, -0.5) * x[-1]
    elif kind == "repeated":
        x[-1] = x[0]
    elif kind == "unequal":
        x *= 10 ** rng.uniform(-1, 1, (points, 1))
    path = Path(folder, f"{kind}.npz")
    np.savez(path, x=x, y=np.sin(2 * x[:, 0]))
    return ["data=file", f"data.path={path}"]


def network(rng, depths, activations=ACTIVATIONS, biases=True, by_layer=False):
    """With `by_layer`, some have variances of their own in each layer and the readout."""
    depth = rng.choice(depths)
    by_layer = by_layer and rng.random() < 0.3

    def variances():
        return listed(variance(rng) for _ in range(depth + 1)) if by_layer else variance(rng)

    return [
        f"network.depth={depth}",
        f"network.activation={rng.choice(activations)}",
        f"network.weight_var={variances()}",
        f"network.bias_var={variances() if biases and rng.random() < 0.4 else 0}",
    ]


def ratios(rng):
    return f"network.ratios={rng.choice(['uniform', 'uniform', 'taper', 'hourglass'])}"


def convergence(rng, folder):
    data = inputs(rng, folder, rng.integers(1, 5))
    sizes = widths(rng, [4, 16, 32, 64], 1024), draws(rng, 8000)
    return [*network(rng, [1, 2, 3, 4, 8], by_layer=True), ratios(rng), *data, *sizes]


def convergence_of_other_laws(rng, folder):
    weights = f"network.weights={listed(['gaussian', *rng.choice(LAWS, 2)])}"
    sizes = widths(rng, [8, 16, 32], 128), draws(rng, 2000)
    return [*network(rng, [3], by_layer=True), weights, *inputs(rng, folder, 3), *sizes]


def convergence_of_resnets(rng, folder):
    scale = f"network.branch_scale={rng.choice([0.3, 1])}"
    sizes = widths(rng, [8, 32, 64], 512), draws(rng, 5000)
    return ["network=resnet", *network(rng, [2, 3, 6]), scale, *inputs(rng, folder, 3), *sizes]


def convergence_of_convnets(rng, folder):
    readout = f"network.readout={rng.choice(['flatten', 'average'])}"
    sizes = widths(rng, [2, 4, 8], 48), draws(rng, 1500)
    return ["network=conv", *network(rng, [1, 2, 3]), readout, *inputs(rng, folder, 2), *sizes]


def sequences(rng, folder):
    x = rng.standard_normal((2, rng.integers(2, 6), rng.integers(1, 4)))
    if rng.random() < 0.3:
        x[1, :-1] = x[0, :-1]
    np.save(Path(folder, "sequences.npy"), x)
    return ["data=file", f"data.path={folder}/sequences.npy"]


def convergence_of_rnns(rng, folder):
    tied, sizes = f"network.tied={rng.random() < 0.7}", widths(rng, [8, 32, 64], 512)
    data = sequences(rng, folder)
    return ["network=rnn", *network(rng, ["null"]), tied, *data, sizes, draws(rng, 4000)]


def convergence_of_modules(rng, folder):
    source, is_a_sequence = Path(folder, "model.py"), rng.random() < 0.4
    source.write_text(module_source(rng, is_a_sequence))
    module = ["network=module", f"network.build={source}:build"]
    if rng.random() < 0.4:
        module.append(f"network.match_width={rng.choice([32, 256])}")
    data = (
        ["data=tokens", "data.length=3"] if is_a_sequence else ["data=sphere", "data.dimension=3"]
    )
    first = rng.choice([16, 32])
    sizes = f"widths={listed(first * 2 ** np.arange(rng.choice([3, 4])))}", draws(rng, 1500)
    return [*module, *data, f"data.points={rng.integers(1, 4)}", *sizes]


def composition(rng, folder, with_formula):
    sites = [(), (6,), (4, 4)][rng.integers(3)]
    points, channels = rng.integers(2, 4), rng.integers(1, 4)
    is_sequence = len(sites) == 1
    shape = (*sites, channels) if is_sequence else (channels, *sites)
    x = rng.standard_normal((points, *shape))
    if rng.random() < 0.3:
        x[-1] = x[0] + rng.choice([0, 1e-3, 0.1]) * x[-1]
    np.save(Path(folder, "inputs.npy"), x)
    described = {
        "_target_": "nngp_torch.Sequential",
        "channels": "last" if is_sequence else "first",
        "layers": layer_list(rng, sites, with_formula),
    }
    Path(folder, "network.yaml").write_text(json.dumps(described))
    sizes = widths(rng, [8, 16, 32], 128 if sites else 512), draws(rng, 1500 if sites else 4000)
    return [f"network={folder}/network.yaml", "data=file", f"data.path={folder}/inputs.npy", *sizes]


def convergence_of_compositions(rng, folder):
    return composition(rng, folder, with_formula=True)


def convergence_without_a_formula(rng, folder):
    error = f"experiment.limit_error={rng.choice(['null', 0.003, 0.01])}"
    return [*composition(rng, folder, with_formula=False), error]


def corrections(rng, folder):
    data, sizes = inputs(rng, folder, rng.integers(1, 4)), widths(rng, [8, 16, 32, 64], 256)
    net = network(rng, [1, 2, 3], by_layer=True)
    # With a kink and no closed form, the control variate can need an integral for every draw.
    is_slow = net[1].endswith(("=elu", "=selu", "=hardtanh"))
    return ["experiment=corrections", *net, *data, sizes, draws(rng, 300 if is_slow else 10_000)]


def criticality(rng, folder):
    sampled = f"experiment.sampled_weight_vars=[{variance(rng)}]", "experiment.grid=2"
    sizes = widths(rng, [16, 64, 128], 1024), draws(rng, 2000)
    data = inputs(rng, folder, 2)
    return ["experiment=criticality", *network(rng, [3, 8, 15]), *sampled, *data, *sizes]


def depth(rng, folder):
    shape = f"experiment.depth_over_width={rng.choice([0.03, 0.125, 0.3])}"
    net = network(rng, [1], HOMOGENEOUS, biases=False)
    return ["experiment=depth", *net, shape, widths(rng, [8, 16, 32], 256), draws(rng, 20_000)]


def gradients(rng, folder):
    is_exact = rng.random() < 0.4
    activations = HOMOGENEOUS if is_exact else [name for name in ACTIVATIONS if name != "sign"]
    net = network(rng, [1, 2, 3, 6], activations, by_layer=True)
    sizes = widths(rng, [4, 16, 32, 64, 128], 1024), draws(rng, 5000)
    data = inputs(rng, folder, rng.integers(1, 4))
    return ["experiment=gradients", *net, ratios(rng), *data, *sizes]


def gradients_of_other_networks(rng, folder):
    kinds = [
        convergence_of_resnets,
        convergence_of_convnets,
        convergence_of_rnns,
        convergence_of_other_laws,
        convergence_of_modules,
        convergence_of_compositions,
        convergence_without_a_formula,
    ]
    while True:
        overrides = kinds[rng.integers(len(kinds))](rng, folder)
        layers = Path(folder, "network.yaml")
        described = layers.read_text() if f"network={layers}" in overrides else ""
        if "network.activation=sign" not in overrides and '"sign"' not in described:
            return ["experiment=gradients", *(o for o in overrides if "limit_error" not in o)]


def posterior(rng, folder):
    train = rng.choice([1, 2, 3, 6, 10])
    targets = (rng.choice([0.3, 1, 2]) * rng.standard_normal(train)).round(2)
    task = (
        f"experiment.targets={listed(targets)}",
        f"experiment.noise_var={10 ** rng.uniform(-2, 0):.2g}",
    )
    data = inputs(rng, folder, train + 2, repeats=False)
    sizes = widths(rng, [8, 16, 32, 64], 256), draws(rng, 20_000)
    return ["experiment=posterior", *network(rng, [1, 2], by_layer=True), *task, *data, *sizes]


def posterior_by_chains(rng, folder):
    train = rng.choice([4, 12, 16])
    targets = (0.5 * rng.standard_normal(train)).round(2)
    task = f"experiment.targets={listed(targets)}", f"experiment.noise_var={rng.choice([0.3, 1])}"
    net, data = network(rng, [1, 1, 2], by_layer=True), inputs(rng, folder, train + 2)
    sizes = "experiment.sampler=chains", "widths=[64,128,256]", "draws=100000"
    return ["experiment=posterior", *net, *task, *data, *sizes]


def prior(rng, folder):
    net = network(rng, [1, 2, 5], ["identity", "relu", "abs"], biases=False, by_layer=True)
    return ["experiment=prior", *net, ratios(rng), widths(rng, [4, 8], 128), draws(rng, 50_000)]


def recurrent(rng, folder):
    sizes = widths(rng, [8, 32, 64], 512), draws(rng, 3000)
    return ["experiment=recurrent", *network(rng, ["null"]), *sequences(rng, folder), *sizes]


def regression(rng, folder):
    """Targets that the network itself draws, with noise, so that its intervals are right."""
    rows, activation = rng.choice([20, 60, 200, 500]), str(rng.choice(ACTIVATIONS))
    depth, weight_var, bias_var = rng.integers(1, 4), rng.choice([1, 2]), rng.choice([0.1, 0.5])
    is_slow_for_close_inputs = activation in ("elu", "selu", "hardtanh")
    x = rng.standard_normal((rows, 10 if is_slow_for_close_inputs else rng.choice([1, 3, 10])))
    net = nngp.MLP(depth, activation, weight_var=weight_var, bias_var=bias_var)
    covariance = nngp.kernel(net, x, readout=True).numpy()
    noise_var = float(f"{10 ** rng.uniform(-3, 0) * covariance.diagonal().mean():.2g}")
    root = np.linalg.cholesky(covariance + noise_var * np.eye(rows))
    y = root @ rng.standard_normal((rows, rng.choice([1, 1, 2])))
    task = ["experiment.grid=0", "experiment.sampled_train=8"]
    task += [f"network.depth={depth}", f"network.activation={activation}"]
    kind = rng.choice(["known", "fitted", "fitted", "classes"])
    if kind == "known":
        task += [f"network.weight_var={weight_var}", f"network.bias_var={bias_var}"]
        task += [f"experiment.noise_var={noise_var}", "experiment.scale=false"]
    elif kind == "fitted":  # in any units
        x, y = x * 10 ** rng.uniform(-3, 3, x.shape[1]) + 5, y * 10 ** rng.uniform(-3, 3) - 7
    else:
        y = y[:, 0] > np.median(y[:, 0])
    path = Path(folder, "drawn.npz")
    np.savez(path, x=x, y=y)
    sizes = widths(rng, [16, 64, 128], 2048), draws(rng, 1000)
    return ["experiment=regression", *task, "data=file", f"data.path={path}", *sizes]


def saddle(rng, folder):
    multiple = f"experiment.multiples=[{rng.choice([0.1, 0.5, 0.8, 1.3])}]"
    source = f"experiment.source={10 ** rng.uniform(-1, 0.5):.2g}"
    net = network(rng, [2], [*HOMOGENEOUS, "tanh", "erf"])
    sizes = widths(rng, [16, 64, 128], 1024), draws(rng, 3000)
    return ["experiment=saddle", *net, multiple, source, *sizes]


def universality(rng, folder):
    law = f"experiment.laws=[{rng.choice([*LAWS, 'student_t1.5'])}]"
    sizes = widths(rng, [8, 16, 32], 192), draws(rng, 1500)
    return ["experiment=universality", *network(rng, [2, 3]), law, *inputs(rng, folder, 2), *sizes]


KINDS = [
    convergence,
    corrections,
    convergence_of_resnets,
    posterior,
    criticality,
    convergence_of_convnets,
    depth,
    universality,
    convergence,
    prior,
    convergence_of_rnns,
    recurrent,
    corrections,
    regression,
    convergence_of_other_laws,
    saddle,
    convergence,
    posterior_by_chains,
    convergence_of_modules,
    convergence_of_compositions,
    convergence_without_a_formula,
    convergence_of_compositions,
    gradients,
    gradients_of_other_networks,
]


def setup(number, folder):
    """The overrides of one setup, whose files go into `folder`. The kinds take turns."""
    overrides = KINDS[number % len(KINDS)](np.random.default_rng(number), folder)
    return [*overrides, f"seed={number}"]

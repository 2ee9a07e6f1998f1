"""The peers `jax` and `neural_tangents`, each in its own environment.

Usage: peer_jax.py PEER. It answers each line of JSON, a task and its case, with a line.
"""

import json
import sys
import types
import warnings
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from cases import CORNER, VOCABULARY, Case
from timing import best_seconds

PEER = sys.argv[1]
if PEER == "neural_tangents":
    # An empty module in its place spares the import of TensorFlow.
    sys.modules["neural_tangents.experimental"] = types.ModuleType("experimental")
    import neural_tangents as nt
    from jax.extend import source_info_util
    from neural_tangents import stax

    # Its structured derivatives look for these where an older JAX had them.
    jax.interpreters.ad.source_info_util = source_info_util
    jax.interpreters.ad.config = jax.config

    warnings.simplefilter("ignore")


class NoSuchLayer(Exception):
    pass


def stax_layer(layer, width):
    """`width` is None for the limit."""
    kind, given = (layer, {}) if isinstance(layer, str) else layer
    n, bias_var = width or 1, given.get("bias_var")
    deviations = {"W_std": given.get("weight_var", 1) ** 0.5, "b_std": bias_var and bias_var**0.5}
    branches = [stax_network(branch, width) for branch in given.get("branches", [])]
    match kind:
        case "relu" | "erf" | "gelu":
            return getattr(stax, kind.title())()
        case "tanh":
            return stax.ElementwiseNumerical(jnp.tanh, deg=25)
        case "Dense":
            return stax.Dense(n, **deviations)
        case "Embedding":  # of one-hot inputs
            return stax.Dense(n, W_std=VOCABULARY**0.5)
        case "Conv" | "ConvTranspose":
            padding = "VALID" if given.get("padding") == "valid" else "SAME"
            strides = (given.get("stride", 1),) * 2
            return getattr(stax, kind)(n, (3, 3), strides, padding, **deviations)
        case "AvgPool":
            return stax.AvgPool((given["size"],) * 2, (given["size"],) * 2)
        case "GlobalAvgPool" | "Flatten" | "Aggregate":
            return getattr(stax, kind)()
        case "Residual":
            both = stax.parallel(stax.Identity(), *branches)
            return stax.serial(stax.FanOut(2), both, stax.FanInSum())
        case "Concat":
            every = stax.parallel(*branches)
            return stax.serial(stax.FanOut(len(branches)), every, stax.FanInConcat())
        case "LayerNorm":
            return stax.LayerNorm(eps=1e-5)
        case "RMSNorm" if width is None:  # of a Gaussian with mean zero, the limits are equal
            return stax.LayerNorm(eps=1e-5)
        case "Dropout":
            return stax.Dropout(1 - given["rate"])
        case "Attention" if given.get("scaling") == "tied":
            return stax.GlobalSelfAttention(n, n, n, 1, linear_scaling=True)
        case "Attention" if width:
            size = given["head_dim"]
            return stax.GlobalSelfAttention(n, size, size, n // size, linear_scaling=False)
    raise NoSuchLayer


def stax_network(layers, width):
    return stax.serial(*(stax_layer(layer, width) for layer in layers))


def inputs(case, dtype):
    """With the channels last, and the keywords that stax's layers take."""
    x = case.inputs(dtype)
    if case.kinds[0] == "Embedding":
        return np.eye(VOCABULARY, dtype=dtype)[x.astype(int)], {}
    x = np.moveaxis(x, 1, -1)
    if "Aggregate" not in case.kinds:
        return x, {}
    adjacency = np.array(case.layers[case.kinds.index("Aggregate")][1]["adjacency"], dtype)
    sites = x.shape[1:-1]
    return x, {"pattern": np.tile(adjacency.T.reshape(sites * 2), (len(x), *[1] * 2 * len(sites)))}


def by_stax(layer, width, key, a, **keywords):
    initialise, apply, _ = stax_layer(layer, width)
    for_weights, for_dropout = jax.random.split(key)
    return apply(initialise(for_weights, a.shape)[1], a, rng=for_dropout, **keywords)


def by_hand(layer, width, key, a):
    match layer:
        case "relu":
            return jax.nn.relu(a)
        case ["Dense", {"weight_var": variance}]:
            return a @ jax.random.normal(key, (a.shape[1], width)) * (variance / a.shape[1]) ** 0.5
        case ["Conv", {"weight_var": variance}]:
            weights = jax.random.normal(key, (3, 3, a.shape[-1], width))
            axes = ("NHWC", "HWIO", "NHWC")
            h = jax.lax.conv_general_dilated(a, weights, (1, 1), "SAME", dimension_numbers=axes)
            return h * (variance / 9 / a.shape[-1]) ** 0.5
        case ["Flatten", _]:
            return a.reshape(len(a), -1)
    raise NoSuchLayer


def sampling(case, budget):
    """At the batch size that suits it best."""
    jax.config.update("jax_enable_x64", False)
    (x, keywords), apply = inputs(case, "float32"), by_hand if PEER == "jax" else by_stax

    def one_network(key):
        a, reported = x, []
        for layer, layer_key in zip(case.layers, jax.random.split(key, len(case.layers))):
            a = apply(layer, case.width, layer_key, a, **keywords)
            if isinstance(layer, str):
                reported.append(a.reshape(len(a), -1))
        return jnp.stack([a @ a.T / a.shape[1] for a in reported[-1 if case.last_only else 0 :]])

    @partial(jax.jit, static_argnums=1)
    def mean(seed, batch):
        keys = jax.random.split(jax.random.PRNGKey(seed), batch)
        return one_network(keys[0]) if batch == 1 else jax.vmap(one_network)(keys).mean(0)

    corners, counts, times = [], [], []

    def call(batch):
        corners.append(np.asarray(mean(len(corners), batch))[-1, :CORNER, :CORNER].copy())
        counts.append(batch)

    for batch in case.batches([2**18, 2**22] if budget else [2**18]):
        times.append(best_seconds(partial(call, batch), budget / 2) / batch)
    if PEER == "neural_tangents" and case.last_only and x.ndim == 2:
        initialise, apply_all, _ = stax_network(case.layers, case.width)
        own = nt.monte_carlo_kernel_fn(initialise, apply_all, jax.random.PRNGKey(0), 64)
        times.append(best_seconds(lambda: own(x, None, "nngp").block_until_ready(), budget) / 64)
    corner = np.average(corners, 0, counts).tolist()
    return {"seconds": min(times), "corner": corner, "draws": sum(counts)}


def sampled_ntk(case, budget):
    jax.config.update("jax_enable_x64", False)
    (x, _), corners = inputs(case, "float32"), []
    initialise, apply, _ = stax.serial(stax_network(case.layers, case.width), stax.Dense(1))
    method = nt.NtkImplementation.STRUCTURED_DERIVATIVES
    ntk = nt.empirical_ntk_fn(apply, vmap_axes=0, implementation=method)

    @jax.jit
    def one_network(seed):
        return ntk(x, None, initialise(jax.random.PRNGKey(seed), x.shape)[1])

    def call():
        corners.append(np.asarray(one_network(len(corners)))[:CORNER, :CORNER].copy())

    seconds = best_seconds(call, budget)
    return {"seconds": seconds, "corner": np.mean(corners, 0).tolist(), "draws": len(corners)}


def kernel(case, budget):
    jax.config.update("jax_enable_x64", True)
    x, keywords = inputs(case, "float64")
    if keywords:
        keywords["pattern"] = (keywords["pattern"],) * 2
    readout = [["Dense", {}]] if case.get == "ntk" else []
    function = stax_network(case.layers + readout, None)[2]
    jitted, x, corner = jax.jit(lambda x: function(x, None, case.get, **keywords)), jnp.array(x), []

    def call():
        corner[:] = np.asarray(jitted(x))[:CORNER, :CORNER].tolist()

    return {"seconds": best_seconds(call, budget), "corner": corner}


def empirical_ntk(case, budget):
    """`case.method` names the implementation."""
    jax.config.update("jax_enable_x64", False)

    def apply(parameters, a):
        remaining = iter(parameters)
        for kind in [*case.kinds, "Dense"]:
            if kind == "Dense":
                weight, bias = next(remaining)
                a = a @ weight + bias
            elif kind == "Conv":
                (weight, bias), axes = next(remaining), ("NHWC", "HWIO", "NHWC")
                a = jax.lax.conv_general_dilated(a, weight, (1, 1), "SAME", None, None, axes) + bias
            elif kind == "Flatten":
                a = jnp.moveaxis(a, -1, 1).reshape(len(a), -1)
            else:
                a = jax.nn.relu(a) if kind == "relu" else a.mean((1, 2))
        return a

    parameters = [
        (jnp.array(weight.transpose(*range(2, weight.ndim), 1, 0)), jnp.array(bias))
        for weight, bias in case.parameters()
    ]
    implementation = nt.NtkImplementation[case.method]
    function = nt.empirical_ntk_fn(apply, vmap_axes=0, implementation=implementation)
    jitted, corner = jax.jit(lambda x, parameters: function(x, None, parameters)), []
    x = jnp.array(inputs(case, "float32")[0])

    def call():
        corner[:] = np.asarray(jitted(x, parameters))[:CORNER, :CORNER].tolist()

    return {"seconds": best_seconds(call, budget), "corner": corner}


TASKS = {
    "sampling": sampling,
    "sampled_ntk": sampled_ntk,
    "kernel": kernel,
    "empirical_ntk": empirical_ntk,
}

if __name__ == "__main__":
    for line in sys.stdin:
        task, fields, budget = json.loads(line)
        try:
            answer = TASKS[task](Case(**fields), budget)
        except NoSuchLayer:
            answer = None
        jax.clear_caches()
        print(json.dumps(answer), flush=True)

"""The peers' side of the benchmark, run in each peer's own environment.

Usage: peers.py PEER TASK CASE_JSON. It prints the seconds for each network, or for the kernel.
"""

import json
import sys
import types
import warnings

import numpy as np
from timing import best_seconds

DEPTH, KERNEL_DEPTH, DIMENSION = 4, 8, 64


def inputs(points, dtype="float32"):
    return np.random.default_rng(0).standard_normal((points, DIMENSION)).astype(dtype)


def images(points):
    return np.random.default_rng(0).standard_normal((points, 1, 28, 28))


def fastest_batch(make_call, width, points):
    """Seconds for each network, at the batch size that suits the peer."""
    batches = {
        max(1, numbers // max(width**2, points**2, width * DIMENSION))
        for numbers in (2**18, 2**21, 2**24)
    }
    return min(best_seconds(make_call(batch), budget=0.7) / batch for batch in batches)


def torch_sampling(width, points, device="cpu"):
    import torch

    x = torch.from_numpy(inputs(points)).to(device)

    def make_call(batch):
        def call():
            a, total = x.expand(batch, -1, -1), []
            for _ in range(DEPTH):
                weights = torch.randn(batch, a.shape[-1], width, device=device)
                a = torch.relu(a @ weights / a.shape[-1] ** 0.5)
                total.append((a @ a.mT).sum(0) / width)
            return torch.stack(total).cpu()

        return call

    return fastest_batch(make_call, width, points)


def jitted_sampling(one_network, width, points):
    import jax

    def make_call(batch):
        keys = jax.random.split(jax.random.PRNGKey(0), batch)
        mean = jax.jit(lambda keys: jax.vmap(one_network)(keys).mean(0))
        return lambda: mean(keys).block_until_ready()

    return fastest_batch(make_call, width, points)


def jax_sampling(width, points):
    import jax
    import jax.numpy as jnp

    x = inputs(points)

    def one_network(key):
        a, kernels = x, []
        for layer_key in jax.random.split(key, DEPTH):
            a = jax.nn.relu(
                a @ jax.random.normal(layer_key, (a.shape[1], width)) / a.shape[1] ** 0.5
            )
            kernels.append(a @ a.T / width)
        return jnp.stack(kernels)

    return jitted_sampling(one_network, width, points)


def neural_tangents():
    # An empty module in its place spares the import of TensorFlow.
    sys.modules["neural_tangents.experimental"] = types.ModuleType("experimental")
    import neural_tangents

    warnings.simplefilter("ignore")
    return neural_tangents


def neural_tangents_sampling(width, points):
    """The faster of its layers under jit and its Monte Carlo function, which gives the last kernel only."""
    import jax

    nt, x = neural_tangents(), inputs(points)
    layer = nt.stax.serial(nt.stax.Dense(width), nt.stax.Relu())

    def one_network(key):
        a, kernels = x, []
        for layer_key in jax.random.split(key, DEPTH):
            a = layer[1](layer[0](layer_key, a.shape)[1], a)
            kernels.append(a @ a.T / width)
        return jax.numpy.stack(kernels)

    init, apply, _ = nt.stax.serial(*[layer] * DEPTH)
    draws = max(2, min(64, 2**22 // width**2))
    monte_carlo = nt.monte_carlo_kernel_fn(init, apply, jax.random.PRNGKey(0), draws)
    own = best_seconds(lambda: monte_carlo(x, None, "nngp").block_until_ready(), 0.7) / draws
    return min(own, jitted_sampling(one_network, width, points))


def timed_kernel(function, x):
    import jax

    jitted, x = jax.jit(function), jax.numpy.asarray(x)
    return best_seconds(lambda: jitted(x).block_until_ready(), budget=1)


def jax_kernel(activation, points, readout=None, get="nngp"):
    import jax.numpy as jnp

    def relu_kernel(x):
        kernel = x @ x.T / x.shape[1]
        for _ in range(KERNEL_DEPTH):
            size = jnp.sqrt(jnp.outer(jnp.diag(kernel), jnp.diag(kernel)))
            rho = jnp.clip(kernel / size, -1, 1)
            kernel = size * (jnp.sqrt(1 - rho**2) + (jnp.pi - jnp.arccos(rho)) * rho) / (2 * jnp.pi)
        return kernel

    if (activation, readout, get) == ("relu", None, "nngp"):
        return timed_kernel(relu_kernel, inputs(points, "float64"))
    return None


def neural_tangents_kernel(activation, points, readout=None, get="nngp"):
    import jax.numpy as jnp

    stax = neural_tangents().stax
    phi = {"relu": stax.Relu, "erf": stax.Erf, "gelu": stax.Gelu}.get(activation)
    phi = phi() if phi else stax.ElementwiseNumerical(jnp.tanh, deg=25)
    if readout:
        last = stax.Flatten() if readout == "flatten" else stax.GlobalAvgPool()
        layers = [*[stax.Conv(1, (3, 3), padding="SAME"), phi] * 4, last]
        x = images(points).transpose(0, 2, 3, 1)
    else:
        layers, x = [*[stax.Dense(1), phi] * KERNEL_DEPTH, stax.Dense(1)], inputs(points, "float64")
    kernel = stax.serial(*layers)[2]
    return timed_kernel(lambda x: kernel(x, None, get), x)


if __name__ == "__main__":
    peer, task, case = sys.argv[1:]
    print(json.dumps(globals()[f"{peer}_{task}"](**json.loads(case))))

"""The peers' side of the benchmark, run in each peer's own environment.

Usage: peers.py PEER CASES_JSON. It prints one number a case: seconds for each network, or for
the kernel.
"""

import json
import sys
import types

import numpy as np
from timing import best_seconds

DEPTH, DIMENSION = 4, 64


def inputs(points, dtype="float32"):
    return np.random.default_rng(0).standard_normal((points, DIMENSION)).astype(dtype)


def fastest_batch(make_call, width):
    """Seconds for each network, at the batch size that suits the peer."""
    batches = {max(1, numbers // width**2) for numbers in (2**18, 2**21, 2**24)}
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

    return fastest_batch(make_call, width)


def jitted_sampling(one_network, width):
    import jax

    def make_call(batch):
        keys = jax.random.split(jax.random.PRNGKey(0), batch)
        mean = jax.jit(lambda keys: jax.vmap(one_network)(keys).mean(0))
        return lambda: mean(keys).block_until_ready()

    return fastest_batch(make_call, width)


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

    return jitted_sampling(one_network, width)


def neural_tangents():
    # An empty module in its place spares the import of TensorFlow.
    sys.modules["neural_tangents.experimental"] = types.ModuleType("experimental")
    import neural_tangents

    return neural_tangents


def neural_tangents_sampling(width, points):
    """The faster of its Monte Carlo function and its network under jit, for the last layer only."""
    import jax

    nt, x = neural_tangents(), inputs(points)
    init, apply, _ = nt.stax.serial(*[nt.stax.Dense(width), nt.stax.Relu()] * DEPTH)

    def one_network(key):
        a = apply(init(key, x.shape)[1], x)
        return a @ a.T / width

    draws = max(2, min(64, 2**22 // width**2))
    monte_carlo = nt.monte_carlo_kernel_fn(init, apply, jax.random.PRNGKey(0), draws)
    own = best_seconds(lambda: monte_carlo(x, None, "nngp").block_until_ready(), 0.7) / draws
    return min(own, jitted_sampling(one_network, width))


if __name__ == "__main__":
    for task, arguments in json.loads(sys.argv[2]):
        function = globals().get(f"{sys.argv[1]}_{task}")
        print(json.dumps(function and function(**arguments)), flush=True)

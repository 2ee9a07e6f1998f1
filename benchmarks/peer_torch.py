"""The peer `torch`: explicit weights, for a batch of networks at once or one by one."""

import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import numpy as np
import torch
from cases import CORNER
from timing import best_seconds

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from plain_networks import PlainNetwork


def _mlp(case, x, batch):
    """Each layer's mean kernel. Written out, since that is faster than `vmap`."""
    a, kernels = x.expand(batch, -1, -1), []
    dense_layers = case.layers[::2]
    for number, (_, given) in enumerate(dense_layers, start=1):
        weights = torch.randn(batch, a.shape[-1], case.width)
        a = (a @ weights).mul_((given["weight_var"] / a.shape[-1]) ** 0.5).relu_()
        if not case.last_only or number == len(dense_layers):
            kernels.append((a @ a.mT).sum(0) / (batch * case.width))
    return torch.stack(kernels)


def _mlp_ntk(case, x, batch):
    """The mean NTK [1, P, P], as Σ G ⊙ Σ over the layers and the readout."""
    a, layers = x.expand(batch, -1, -1), []
    for _, given in case.layers[::2]:
        weights = torch.randn(batch, a.shape[-1], case.width)
        variance = given["weight_var"] / a.shape[-1]
        covariance = variance * (a @ a.mT)
        a = (a @ weights).mul_(variance**0.5).relu_()
        layers.append((weights, variance, covariance, a > 0))
    ntk, delta = a @ a.mT / case.width, torch.randn(batch, 1, case.width) / case.width**0.5
    for weights, variance, covariance, active in reversed(layers):
        delta = delta * active
        ntk += (delta @ delta.mT) * covariance
        delta = (delta @ weights.mT).mul_(variance**0.5)
    return ntk.mean(0, keepdim=True)


def _any_network(case, net, x, batch):
    def one_network(_):
        plain = PlainNetwork(net, case.width)
        plain(x)
        reported = [a.flatten(1) for _, a in plain.seen[-1 if case.last_only else 0 :]]
        return torch.stack([a @ a.T / a.shape[1] for a in reported])

    if batch == 1:  # plain conv2d, which vmap would make a grouped one
        return one_network(None)
    return torch.vmap(one_network, randomness="different")(torch.arange(batch)).mean(0)


def sampling(case, net, settings):
    """At the batch size that suits it best."""
    x = torch.from_numpy(case.inputs("float32")).to(settings.device)
    is_mlp = set(case.kinds) == {"Dense", "relu"} and x.ndim == 2
    by_hand = _mlp_ntk if case.get == "ntk" else _mlp
    mean = partial(by_hand, case, x) if is_mlp else partial(_any_network, case, net, x)
    corners, counts = [], []

    def call(batch):
        with x.device if x.is_cuda else nullcontext():  # a default device slows every call
            corners.append(mean(batch)[-1, :CORNER, :CORNER].tolist())
        counts.append(batch)

    sizes = [2**22, 2**25, 2**28] if x.is_cuda else [2**15, 2**18, 2**21, 2**23]
    batches = case.batches([2**18] if settings.quick else sizes)
    seconds = min(best_seconds(partial(call, n), settings.budget / 3) / n for n in batches)
    return {"seconds": seconds, "corner": np.average(corners, 0, counts), "draws": sum(counts)}

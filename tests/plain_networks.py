"""The `torch.nn` network that equals a `Sequential`, written from torch's own layers."""

import math

import torch
from torch.nn import functional

from nngp_torch import layers as nl
from nngp_torch.networks.layers.base import Activate


class PlainNetwork:
    """Each call draws a network, channels first, and gives every reported layer's h and a."""

    def __init__(self, net, width):
        self.net, self.width, self.seen = net, width, []

    def __call__(self, x):
        hidden = (
            self.net.layers[:-1] if isinstance(self.net.layers[-1], nl.Dense) else self.net.layers
        )
        is_tokens = isinstance(hidden[0], nl.Embedding)
        self.seen, self.wide = [], False
        a = self.through(
            hidden, x if self.net.channels == "first" or is_tokens else x.movedim(-1, 1)
        )
        return self.seen if self.seen and self.seen[-1][1] is a else [*self.seen, (a, a)]

    def through(self, layers, a):
        for layer in layers:
            a = self.layer(layer, a)
        return a

    def linear(self, a, neurons, weight_var=1.0, bias_var=0.0):
        weights = torch.randn(neurons, a.shape[1], dtype=a.dtype) * (weight_var / a.shape[1]) ** 0.5
        bias = torch.randn(neurons, dtype=a.dtype) * bias_var**0.5
        self.wide = True
        return functional.linear(a.movedim(1, -1), weights, bias).movedim(-1, 1)

    def convolution(self, layer, a):
        dimensions, transposed = a.ndim - 2, isinstance(layer, nl.ConvTranspose)
        size, stride, dilation = (
            [each] * dimensions if isinstance(each, int) else list(each)
            for each in (layer.filter_size, layer.stride, layer.dilation)
        )
        pad = [0 if layer.padding == "valid" else d * (k // 2) for k, d in zip(size, dilation)]
        neurons = round(self.width * layer.ratio)
        channels = (a.shape[1], neurons) if transposed else (neurons, a.shape[1])
        deviation = (layer.weight_var / a.shape[1] / math.prod(size)) ** 0.5
        weights = deviation * torch.randn(*channels, *size, dtype=a.dtype)
        bias = layer.bias_var**0.5 * torch.randn(neurons, dtype=a.dtype)
        if layer.padding == "circular":
            assert not transposed
            a, pad = functional.pad(a, [p for p in pad[::-1] for _ in "ab"], "circular"), 0
        self.wide, name = True, "conv_transpose" if transposed else "conv"
        return getattr(functional, f"{name}{dimensions}d")(
            a, weights, bias, stride, pad, dilation=dilation
        )

    def attention(self, layer, a):
        channels, tokens = a.shape[1] if self.wide else self.width, a.flatten(2)
        tied = layer.scaling == "tied"
        size = channels if tied else layer.head_dim
        heads = max(1, round(channels / size))
        q, k, v = (self.linear(tokens, heads * size).unflatten(1, (heads, size)) for _ in range(3))
        logits = layer.logit_scale * (q.mT @ q / size if tied else q.mT @ k / size**0.5)
        if layer.causal:
            logits = logits + torch.full(logits.shape[-2:], -math.inf).triu(1)
        mixed = (v @ logits.softmax(-1).mT).flatten(1, 2)
        return self.linear(mixed, channels, layer.weight_var, layer.bias_var).unflatten(
            2, a.shape[2:]
        )

    def layer(self, layer, a):
        last = a.movedim(1, -1)
        match layer:
            case Activate():
                self.seen.append((a, layer.activation.fn(a).clone()))
                return self.seen[-1][1]
            case nl.Dense():
                return self.linear(
                    a, round(self.width * layer.ratio), layer.weight_var, layer.bias_var
                )
            case nl.Conv():
                return self.convolution(layer, a)
            case nl.Embedding():
                table = torch.randn(layer.vocabulary + a.shape[1], self.width, dtype=a.dtype)
                self.wide = True
                return (table[a.long()] + layer.positions * table[layer.vocabulary :]).mT
            case nl.Attention():
                return self.attention(layer, a)
            case nl.AvgPool() | nl.MaxPool():
                kind = "avg" if isinstance(layer, nl.AvgPool) else "max"
                return getattr(functional, f"{kind}_pool{a.ndim - 2}d")(a, layer.size, layer.stride)
            case nl.GlobalAvgPool():
                return a.flatten(2).mean(2)
            case nl.Flatten():
                return (
                    a if a.ndim == 2 else (a if self.net.channels == "first" else last).flatten(1)
                )
            case nl.Aggregate():
                mixed = a.flatten(2) @ layer.adjacency.to(a).T
                return mixed.view_as(a) if mixed.numel() == a.numel() else mixed
            case nl.LayerNorm():
                return functional.layer_norm(last, last.shape[-1:], eps=layer.eps).movedim(-1, 1)
            case nl.RMSNorm():
                return functional.rms_norm(last, last.shape[-1:], eps=layer.eps).movedim(-1, 1)
            case nl.BatchNorm():
                return functional.batch_norm(a, None, None, training=True, eps=layer.eps)
            case nl.Dropout():
                return functional.dropout(a, layer.rate)
            case nl.Residual():
                branch = self.through(layer.branch, a)
                return self.through(layer.skip, a) + layer.scale * branch
            case nl.Concat():
                return torch.cat([self.through(branch, a) for branch in layer.branches], 1)
        raise NotImplementedError(layer)


@torch.no_grad()
def plain_samples(net, x, width, draws, seed=1):
    """Kernels [draws, L, P, P] and the first two neurons [draws, L, 2, P], at the central site."""

    def one_network(_):
        layers = PlainNetwork(net, width)(x)
        kernels = [a.flatten(1) @ a.flatten(1).T / a[0].numel() for _, a in layers]
        centres = [h[(..., *(extent // 2 for extent in h.shape[2:]))] for h, _ in layers]
        return torch.stack(kernels), torch.stack([h.T[:2] for h in centres])

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return torch.vmap(one_network, randomness="different")(torch.arange(draws))

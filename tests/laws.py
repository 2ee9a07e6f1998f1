"""Independent networks, and a two-sample comparison of laws."""

import torch
from scipy import stats
from torch import nn

Z_BOUND = 4.75  # two-sided 2e-6 a comparison: a thousand of them raise a false alarm once in 500


def redraw(module, generator, weight_var, bias_var):
    nn.init.normal_(
        module.weight, std=(weight_var / module.weight[0].numel()) ** 0.5, generator=generator
    )
    if module.bias is not None:
        nn.init.normal_(module.bias, std=bias_var**0.5, generator=generator)


@torch.no_grad()
def plain_mlp(x, widths, activations, weight_var, bias_var, draws, seed=1):
    """Kernels [draws, L, P, P] and two neurons [draws, L, 2, P] of a torch.nn network."""
    generator = torch.Generator().manual_seed(seed)
    linears = [nn.Linear(m, n, dtype=x.dtype) for m, n in zip([x.shape[1], *widths], widths)]
    kernels, neurons = [], []
    for _ in range(draws):
        a = x
        for linear, activation in zip(linears, activations):
            redraw(linear, generator, weight_var, bias_var)
            h = linear(a)
            a = activation(h)
            kernels.append(a @ a.T / a.shape[1])
            neurons.append(h.T[:2])
    return tuple(torch.stack(each).unflatten(0, (draws, -1)) for each in (kernels, neurons))


def features(kernels, neurons):
    """Bounded statistics of each network, with products that couple layers and neurons."""
    first = torch.cat([kernels.flatten(1), neurons.flatten(1), neurons.flatten(1) ** 2], 1).tanh()
    by_layer = [kernels[:, :, 0, 0], kernels[:, :, 0, -1], neurons[..., 0].flatten(1) ** 2]
    coupled = torch.cat(by_layer, 1).tanh()
    return torch.cat([first, (coupled[:, :, None] * coupled[:, None]).flatten(1)], 1)


def sampled_features(samples):
    return features(samples.kernels[:, 1:], torch.stack(list(samples.neurons.values()), 1)).cpu()


def largest_z(a, b):
    error = (a.var(0) / len(a) + b.var(0) / len(b)).sqrt()
    return float(((a.mean(0) - b.mean(0)).abs() / (error + 1e-6)).max())


def z_of_mean(values, expected):
    return float((values.mean(0) - expected).abs() / (values.std(0) / len(values) ** 0.5))


def is_uniform(p_values):
    return stats.kstest(p_values, "uniform").pvalue > 1e-4

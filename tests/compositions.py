"""A network around every layer, and seeded random compositions."""

import numpy as np
import torch
from conftest import normal_inputs

import nngp_torch as nngp
from nngp_torch import layers as nl

VECTORS, SIGNALS = normal_inputs(3, 4), normal_inputs(2, 12).view(2, 2, 6)
IMAGES, VOLUMES = normal_inputs(2, 40).view(2, 2, 5, 4), normal_inputs(2, 36).view(2, 2, 3, 2, 3)
TOKENS = torch.tensor([[0, 2, 2, 1], [0, 1, 4, 1]], dtype=torch.float64)
WIDE = nl.Dense(ratio=2)
SMALL = IMAGES[..., :3, :2]
DENSE, CONV = nl.Dense(1.8, 0.2), nl.Conv(weight_var=1.8, bias_var=0.2)


def around(*layers, x=VECTORS, channels="first"):
    """With layers before and after, so that a mistake in either direction shows."""
    first = [] if isinstance(layers[0], nl.Embedding) else [DENSE]
    return nngp.Sequential(first, layers, DENSE, "relu", channels=channels), x


EVERY_LAYER = {
    "Dense": around("tanh", nl.Dense(0.7, 0.1, ratio=2), "relu"),
    "Conv": around("relu", nl.Conv((3, 2), (2, 1), weight_var=2), "relu", x=IMAGES),
    "Conv, dilated": around(nl.Conv(3, 1, "circular", 2), "erf", x=SIGNALS),
    "Conv, valid": around("relu", nl.Conv(2, 1, "valid", (2, 1, 1)), nl.GlobalAvgPool(), x=VOLUMES),
    "ConvTranspose": around("relu", nl.ConvTranspose(3, 2, bias_var=0.1), "relu", x=SIGNALS),
    "ConvTranspose, valid": around(nl.ConvTranspose(2, (2, 1), "valid", 2), nl.AvgPool(2), x=SMALL),
    "AvgPool": around("relu", nl.AvgPool((3, 2), 2), CONV, nl.AvgPool(2), "relu", x=IMAGES),
    "MaxPool": around("relu", nl.MaxPool(3, 2), x=SIGNALS),
    "GlobalAvgPool": around("gelu", nl.GlobalAvgPool(), x=IMAGES),
    "Flatten": around(nl.Flatten(), "erf", x=SIGNALS),
    "Aggregate": around(nl.Aggregate(normal_inputs(3, 2, seed=5)), "relu", x=SIGNALS, channels="last"),
    "Residual": around(nl.Residual("relu", DENSE, scale=0.5), "tanh"),
    "Residual, with a skip": around("relu", nl.Residual(WIDE, "relu", skip=[WIDE, "cos"])),
    "Residual, correlated": around(nl.Residual("relu")),
    "Concat": around(nl.Concat(["relu", nl.Dense(4, ratio=2)], []), "erf"),
    "LayerNorm": around("relu", nl.LayerNorm(), x=SIGNALS),
    "RMSNorm": around(nl.RMSNorm(0.1), "relu"),
    "BatchNorm": around(nl.BatchNorm(), "relu", x=SIGNALS),
    "Dropout": around("relu", nl.Dropout(0.3), x=VECTORS[[0, 0, 1]]),
    "Embedding": around(nl.Embedding(7, positions=True), "relu", x=TOKENS),
    "Attention": around(nl.Attention(2, logit_scale=2, weight_var=2, causal=True), x=SIGNALS),
    "Attention, tied": around(nl.Attention(scaling="tied", logit_scale=1.5, bias_var=0.1), x=IMAGES),
    "activations in a row": around("tanh", "abs"),
    "on the inputs": (nngp.Sequential("tanh", nl.MaxPool(2), nl.LayerNorm(0.1), CONV, "relu"), SIGNALS),
}  # fmt: skip
WITHOUT_A_FORMULA = {
    "MaxPool": "MaxPool 2",
    "Residual, correlated": "Residual 1",
    "BatchNorm": "BatchNorm 1",
    "Attention": "Attention 1",
}


def _keeping_the_shape(rng, has_sites, nesting):
    """One or two layers whose result has the sites and the channels of their input."""
    dense = nl.Dense(rng.uniform(0.7, 2), rng.choice([0, 0.2]))
    activation = str(rng.choice(["relu", "tanh", "erf", "gelu", "abs", "cos"]))
    choices = [[dense], [dense, activation], [activation, dense], [nl.LayerNorm(0.01)]]
    choices += [[nl.RMSNorm(0.01)], [nl.Dropout(0.2)], [activation]]
    if has_sites:
        choices += [
            [CONV, activation],
            [nl.Conv(padding="circular")],
            [nl.Attention(scaling="tied")],
        ]
    if nesting:
        first, second = (_keeping_the_shape(rng, has_sites, nesting - 1) for _ in range(2))
        choices += [[nl.Residual(first, dense, scale=0.7)], [nl.Residual(first, skip=second)]]
        choices += [[nl.Concat(first, second), *rng.choice([[activation], [nl.RMSNorm()]]), dense]]
    return choices[rng.integers(len(choices))]


def random_composition(seed):
    rng = np.random.default_rng(seed)
    x = [VECTORS, SIGNALS, IMAGES][rng.integers(3)]
    layers, has_sites = [DENSE], x.ndim > 2
    shrinking = [nl.AvgPool(2), nl.AvgPool(2, 1), nl.Conv(stride=2), nl.Conv(2, padding="valid")]
    for stage in range(3):
        layers += _keeping_the_shape(rng, has_sites, nesting=2)
        if has_sites and stage == 0:
            layers.append(shrinking[rng.integers(len(shrinking))])
        if has_sites and stage == 1 and rng.random() < 0.7:
            layers += [nl.Flatten() if rng.random() < 0.5 else nl.GlobalAvgPool(), DENSE]
            has_sites = False
    return nngp.Sequential(layers, nl.Dense()), x

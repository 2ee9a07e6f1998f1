"""The jobs that we and the peers both do. It needs only NumPy, so that every peer can read it.

A layer is an activation's name, or a class of `nngp_torch.layers` by name with its arguments.
"""

from dataclasses import dataclass, replace

import numpy as np

VOCABULARY = 32
CORNER = 3  # the first inputs, on which the two sides' last kernels are compared


@dataclass(frozen=True)
class Case:
    name: str
    layers: list
    shape: tuple  # of the inputs, channels first; [P, tokens] for Embedding
    target: float | None = None  # for the ratio to the fastest peer, on the CPU
    width: int | None = None
    method: str = "auto"
    last_only: bool = False  # sample the last layer's kernel, and not every layer's
    get: str = "nngp"  # or "ntk"
    gpu_target: str = ""
    outputs: int = 1  # for the empirical NTK

    @property
    def kinds(self):
        return [layer if isinstance(layer, str) else layer[0] for layer in self.layers]

    def inputs(self, dtype="float64"):
        generator = np.random.default_rng(0)
        if self.kinds[0] == "Embedding":
            return generator.integers(VOCABULARY, size=self.shape).astype(dtype)
        return generator.standard_normal(self.shape).astype(dtype)

    def parameters(self):
        """A weight and a bias for each layer that has them, and for a readout, in torch's shapes."""
        generator, (channels, *sites), shapes = np.random.default_rng(1), self.shape[1:], []
        for kind in self.kinds:
            if kind in ("Dense", "Conv"):
                shapes.append((self.width, channels, *[3] * len(sites)))
                channels = self.width
            elif kind == "Flatten":
                channels *= int(np.prod(sites))
        return [
            (
                generator.standard_normal(shape, "float32") * float(2 / np.prod(shape[1:])) ** 0.5,
                generator.standard_normal(shape[0], "float32") / 10,
            )
            for shape in [*shapes, (self.outputs, channels)]
        ]

    def tiny(self):
        width = self.width and min(self.width, 64)
        return replace(self, shape=(CORNER, *self.shape[1:]), width=width)

    def batches(self, sizes):
        """Networks at once, for which a peer's largest array holds about `sizes` numbers."""
        points, sites = self.shape[0], int(np.prod(self.shape[2:]))
        weights = self.width * max(self.width, self.shape[1]) * (9 if sites > 1 else 1)
        largest = max(weights, points**2, points * sites * self.width)
        return sorted({max(1, size // largest) for size in sizes})


def layer(kind, **arguments):
    return kind, arguments


DENSE, CONV = layer("Dense", weight_var=2), layer("Conv", weight_var=2)
FLATTEN, POOL, GLOBAL_POOL = layer("Flatten"), layer("AvgPool", size=2), layer("GlobalAvgPool")


def _sampled_mlp(width, points, target, name="MLP", **options):
    return Case(name, [DENSE, "relu"] * 4, (points, 64), target, width, **options)


SAMPLING = [
    _sampled_mlp(8, 4, 8),
    _sampled_mlp(64, 4, 75),
    _sampled_mlp(256, 8, 110),
    _sampled_mlp(1024, 8, 500, gpu_target="100×, and 2,000,000 a second"),
    _sampled_mlp(4096, 8, 4000),
    _sampled_mlp(512, 256, 2),
    _sampled_mlp(128, 1000, 1.5),
    _sampled_mlp(128, 1000, 1.5, "MLP, `layers=-1`", last_only=True),
    _sampled_mlp(1024, 8, 5, 'MLP, `method="weights"`', method="weights"),
    Case("ConvNet", [*[CONV, "relu"] * 3, FLATTEN], (4, 3, 16, 16), 2, 64),
]
SAMPLED_NTK = [_sampled_mlp(256, 8, None, get="ntk"), _sampled_mlp(1024, 8, 100, get="ntk")]


def _mlp(activation, **variances):
    return [layer("Dense", **variances), activation] * 8


def _convnet(activation, readout):
    return [*[CONV, activation] * 4, readout]


_MYRTLE = [CONV, "relu", CONV, "relu", POOL, CONV, "relu", POOL, CONV, "relu", GLOBAL_POOL]
KERNELS = [
    Case("ReLU", _mlp("relu"), (4096, 64)),
    Case("ReLU with biases", _mlp("relu", weight_var=2, bias_var=0.1), (4096, 64), 15),
    Case("erf", _mlp("erf"), (4096, 64), 10),
    Case("GELU", _mlp("gelu"), (4096, 64), 8),
    Case("tanh", _mlp("tanh"), (256, 64)),
    Case("ReLU's NTK", _mlp("relu"), (4096, 64), 12, get="ntk"),
    Case("ReLU ConvNet, flattened", _convnet("relu", FLATTEN), (256, 1, 28, 28), 20),
    Case("ReLU ConvNet, pooled", _convnet("relu", GLOBAL_POOL), (12, 1, 28, 28), 40),
    Case("GELU ConvNet, pooled", _convnet("gelu", GLOBAL_POOL), (8, 1, 28, 28), 15),
    Case("Myrtle-5", _MYRTLE, (8, 3, 32, 32), 30),
]

_RING = (np.eye(64) + np.roll(np.eye(64), 1, 0) + np.roll(np.eye(64), -1, 0)) / 3
# Each stands between Dense and [Dense, ReLU, Flatten], on 8×8 sites.
_LAYERS = {
    "Dense": ["relu", DENSE, "relu"],
    "Conv": ["relu", CONV, "relu"],
    "ConvTranspose": ["relu", layer("ConvTranspose", stride=2, padding="valid"), "relu"],
    "AvgPool": ["relu", POOL],
    "MaxPool": ["relu", layer("MaxPool", size=2)],
    "GlobalAvgPool": ["relu", GLOBAL_POOL],
    "Flatten": ["relu", FLATTEN],
    "Aggregate": ["relu", layer("Aggregate", adjacency=_RING)],
    "Residual": [layer("Residual", branches=[["relu", DENSE]]), "relu"],
    "Concat": [layer("Concat", branches=[["relu", DENSE], ["erf", DENSE]])],
    "LayerNorm": [layer("LayerNorm"), "relu"],
    "RMSNorm": [layer("RMSNorm"), "relu"],
    "BatchNorm": [layer("BatchNorm"), "relu"],
    "Dropout": ["relu", layer("Dropout", rate=0.2)],
    "Attention": [layer("Attention", head_dim=16)],
    "Attention, tied": [layer("Attention", scaling="tied")],
}


def _around_every_layer(points, **options):
    last, embedding = [DENSE, "relu", FLATTEN], layer("Embedding", vocabulary=VOCABULARY)
    return [
        *(
            Case(name, [DENSE, *layers, *last], (points, 3, 8, 8), **options)
            for name, layers in _LAYERS.items()
        ),
        Case("Embedding", [embedding, "relu", *last], (points, 64), **options),
    ]


LAYER_SAMPLING = _around_every_layer(4, width=128, last_only=True)
LAYER_KERNELS = _around_every_layer(32)

_MLP, _CONVS = [DENSE, "relu"] * 3, [CONV, "relu"] * 3
EMPIRICAL = [
    Case(name, layers, shape, 2, width, outputs=outputs)
    for name, layers, shape, width in [
        ("MLP", _MLP, (64, 256), 512),
        ("MLP", _MLP, (2000, 256), 512),
        ("ConvNet, flattened", [*_CONVS, FLATTEN], (32, 3, 16, 16), 32),
        ("ConvNet, flattened", [*_CONVS, FLATTEN], (256, 3, 16, 16), 32),
        ("ConvNet, pooled", [*_CONVS, GLOBAL_POOL], (2000, 3, 16, 16), 32),
    ]
    for outputs in ((1,) if GLOBAL_POOL in layers else (1, 10))
]

"""The source of random modules, with and without a Gaussian limit."""

ON_VECTORS = [
    "nn.Linear(n, n), act()",
    "nn.Linear(n, 2 * n), act(), nn.Linear(2 * n, n, bias=False), nn.LayerNorm(n), act()",
    "nn.Dropout(0.2), nn.Linear(n, n), act()",
    "nn.Linear(n, 3), act(), nn.Linear(3, n), act()",
]
ON_SEQUENCES = [
    "nn.TransformerEncoderLayer(n, n // 4, 2 * n, 0.0, batch_first=True)",
    "nn.TransformerEncoderLayer(n, n // 8, n, 0.1, batch_first=True, norm_first=True)",
    "nn.TransformerEncoderLayer(n, 2, n, 0.0, batch_first=True)",
    "Recurrent(nn.GRU(n, n, batch_first=True))",
    "Recurrent(nn.LSTM(n, n, batch_first=True))",
]
DEVIATIONS = [None, None, "1.4 * fan_in**-0.5", "1.4 * fan_in**-0.5", "fan_in**-0.5", "0.1"]

SOURCE = """
from torch import nn

class Recurrent(nn.Module):
    def __init__(self, cell):
        super().__init__()
        self.cell = cell

    def forward(self, x):
        return self.cell(x)[0]

def build(n):
    act = nn.{activation}
    module = nn.Sequential({layers})
    for parameter in module.parameters():
        if parameter.ndim > 1:
            fan_in = 1 if parameter is module[0].weight and {is_a_sequence} else parameter.shape[1]
            if deviation := {deviation}:
                nn.init.normal_(parameter, std=deviation)
    return module
"""


def module_source(rng, is_a_sequence):
    """A sequence is of tokens below 16, and a vector has three entries."""
    first = "nn.Embedding(16, n)" if is_a_sequence else "nn.Linear(3, n), act()"
    blocks = rng.choice(ON_SEQUENCES if is_a_sequence else ON_VECTORS, rng.integers(1, 3))
    readout = [f"nn.Linear(n, {rng.choice([1, 5])})"] if rng.random() < 0.5 else []
    return SOURCE.format(
        activation=rng.choice(["ReLU", "Tanh", "GELU"]),
        layers=", ".join([first, *blocks, *readout]),
        is_a_sequence=is_a_sequence,
        deviation=DEVIATIONS[rng.integers(len(DEVIATIONS))],
    )

import json
from pathlib import Path

import pytest
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent
DEVICES = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]


@pytest.fixture(params=DEVICES)
def device(request):
    return request.param


def reference(name):
    return json.loads((ROOT / "tests" / "reference" / f"{name}.json").read_text())


def f64(values, device="cpu"):
    return torch.tensor(values, dtype=torch.float64, device=device)


def normal_inputs(points, dimension, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(points, dimension, generator=generator, dtype=torch.float64)


def kernel_error(actual, expected):
    """The largest difference, in units of √(K_μμ K_νν)."""
    norm = expected.diagonal(dim1=-2, dim2=-1).sqrt()
    size = (norm[..., :, None] * norm[..., None, :]).clamp(min=1e-300)
    return float(((actual - expected).abs() / size).max())

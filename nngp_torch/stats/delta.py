"""Errors of functions of several means."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..sampling.accumulators import JointMoments
from ..torch_settings import in_any_mode


@in_any_mode
def delta_method(
    joint: JointMoments, functions: Callable[[Tensor], dict[str, Tensor]], floor: float = 0.0
) -> dict[str, tuple[Tensor, Tensor]]:
    """Values and standard errors. `functions` maps the means [..., k] to named values [...]."""
    results = {}
    with torch.enable_grad():
        mean = joint.mean.clone().requires_grad_()
        for name, values in functions(mean).items():
            (slope,) = torch.autograd.grad(values.sum(), mean, retain_graph=True)
            spread = (slope[..., None, :] @ joint.covariance @ slope[..., None])[..., 0, 0]
            results[name] = values.detach(), (spread.clamp(min=0) / joint.count + floor**2).sqrt()
    return results

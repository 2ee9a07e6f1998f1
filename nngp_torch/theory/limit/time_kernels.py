"""A recurrent network's limit kernel over all pairs of times."""

from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from ...memory import require_memory
from ...networks.architectures import RNN
from ...networks.network import Inputs, prepared
from ...networks.program.builder import Value
from ...networks.program.operations import Variance
from ...networks.program.program import Program
from ...torch_settings import in_any_mode
from ...workers import exact_arithmetic
from ..gaussian.expectations import expectations
from .limit_values import LimitValues
from .matrices import Limit
from .plan import plan_of


class _Resumed(RNN):
    """An RNN that starts from a state a⁰, which its inputs hold as one more step at their end."""

    @classmethod
    def like(cls, net: RNN) -> Self:
        return cls(**net._arguments())  # type: ignore[arg-type]

    def features(self, x: Tensor) -> Tensor:
        return x[:, -1]

    def preactivation(
        self, layer: int, h: Value, a: Value, weight_var: Variance, bias_var: Variance
    ) -> Value:
        usual = super().preactivation(layer, h, a, weight_var, bias_var)
        return usual + self._affine(layer, a, weight_var, 0.0) if layer == 1 else usual


@in_any_mode
def time_kernels(net: RNN, x: Inputs) -> Tensor:
    """K [T, T, P, P], where K[t, s, μ, ν] pairs step t + 1 of input μ with step s + 1 of input ν.

    x: P sequences [P, T, n₀].

    Shared weights give Σ^(t,s) = σ_w² K^(t-1,s-1) + σ_u² x^t·x^s / n₀ + σ_b². Fresh ones give 0.
    """
    if not isinstance(net, RNN):
        raise ValueError(f"net must be an RNN for time_kernels; got {type(net).__name__}")
    bound, x = prepared(net, x)
    assert isinstance(bound, RNN)
    x, (points, steps, dimension) = x.detach(), x.shape
    entries = points * steps * steps * (2 * points + dimension + 16)
    require_memory(8 * entries, x.device, "the steps or the inputs")
    if len({layer.activation for layer in bound.layers}) > 1:
        raise ValueError("activation must be the same at every step for time_kernels")
    program = bound.program(x).with_numbers()
    equal_times = Limit(program, x).kernels()[1:]
    result = x.new_empty(steps, steps, points, points)
    if not bound.tied:
        means = _mean_activations(bound, program, x)
        result = torch.einsum("tm,sn->tsmn", means, means).contiguous()
    elif steps > 1:
        lagged = _lagged_kernels(bound, x, equal_times)
        for t in range(steps - 1):
            later = lagged[t, : steps - 1 - t]
            result[t, t + 1 :], result[t + 1 :, t] = later, later.mT
    for t in range(steps):
        result[t, t] = equal_times[t]
    return result


def _mean_activations(net: RNN, program: Program, x: Tensor) -> Tensor:
    """E[a^t] [T, P]."""
    plan = plan_of(program)
    variances = LimitValues(program, plan.rules, plan.neurons, x).diagonals()
    with exact_arithmetic():
        moments = expectations(net.layers[0].activation, variances.sqrt().flatten())
        return moments.mean.view_as(variances)


def _lagged_kernels(net: RNN, x: Tensor, equal_times: Tensor) -> Tensor:
    """[T − 1, T − 1, P, P]: by t, and by the lag 1, 2, … of the second input.

    That input is the rest of its sequence, resumed from its state. The first one starts from zero,
    so of that state only the norm matters. Entries beyond the sequence's end have no meaning.
    """
    points, steps, _ = x.shape
    norms = equal_times.diagonal(dim1=1, dim2=2).sqrt()
    sequences = []
    for lag in range(steps):
        rest = functional.pad(x[:, lag:], (0, 0, 0, lag + 1))
        if lag:
            rest[:, -1] = norms[lag - 1, :, None]
        sequences.append(rest)
    inputs = torch.cat(sequences)
    program = _Resumed.like(net).program(inputs).with_numbers()
    kernels = Limit(program, inputs).kernels(split=points)[1:-1]
    return kernels.unflatten(2, (steps - 1, points)).transpose(1, 2)

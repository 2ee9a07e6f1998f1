"""A limit kernel for GPyTorch's models and solvers. It needs `pip install nngp-torch[gpytorch]`."""

from collections.abc import Sequence
from typing import Any

import torch
from gpytorch.constraints import Positive
from gpytorch.kernels import Kernel
from torch import Tensor

from ..arguments import choice, flag
from ..inputs import as_inputs
from ..networks.network import Network
from ..networks.rescaled import Rescaled
from ..theory.prediction.process import KERNELS, Prior
from ..torch_settings import in_any_mode
from .arguments import checked_network, network_shape

_BLOCK = 64  # pairs of inputs, in a matrix that is made for its diagonal


class NNGPKernel(Kernel):
    """The readout's covariance, or its NTK, between rows [..., P, features] and [..., P2, features].

    network: any whose limit has a formula; by default three ReLU layers.
    kernel: "nngp" or "ntk".
    input_shape: of one input, if the rows are flattened images or sequences.
    learn_variances: whether `weight_factor` and `bias_factor` are trained. They start at 1, and
        multiply every layer's own variance.

    Other keywords, such as `active_dims` and `batch_shape`, are those of GPyTorch's `Kernel`. It
    computes in float64, and returns the inputs' dtype.
    """

    def __init__(
        self,
        network: Network | None = None,
        kernel: str = "nngp",
        input_shape: Sequence[int] | None = None,
        learn_variances: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.network, self.kind = checked_network(network), choice("kernel", kernel, KERNELS)
        self.input_shape, learn = input_shape, flag("learn_variances", learn_variances)
        for name in ("raw_weight_factor", "raw_bias_factor"):
            start = torch.zeros(*self.batch_shape, 1, 1)
            self.register_parameter(name, torch.nn.Parameter(start, requires_grad=learn))
            self.register_constraint(name, Positive(transform=torch.exp, inv_transform=torch.log))

    @property
    def weight_factor(self) -> Tensor:
        return self.raw_weight_factor_constraint.transform(self.raw_weight_factor)

    @weight_factor.setter
    def weight_factor(self, value: Tensor | float) -> None:
        self._set_factor("raw_weight_factor", value)

    @property
    def bias_factor(self) -> Tensor:
        return self.raw_bias_factor_constraint.transform(self.raw_bias_factor)

    @bias_factor.setter
    def bias_factor(self, value: Tensor | float) -> None:
        self._set_factor("raw_bias_factor", value)

    def _set_factor(self, name: str, value: Tensor | float) -> None:
        raw = getattr(self, name)
        factor = torch.as_tensor(value, dtype=raw.dtype, device=raw.device)
        if not (factor > 0).all():
            raise ValueError(f"{name.removeprefix('raw_')} must be positive; got {value}")
        self.initialize(
            **{name: self.constraint_for_parameter_name(name).inverse_transform(factor)}
        )

    @in_any_mode
    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **options: Any) -> Tensor:
        """[..., P, P2], or with `diag` [..., P]."""
        if options.get("last_dim_is_batch"):
            raise ValueError("last_dim_is_batch is not supported; make the features a batch axis")
        tensors = x1, x2, self.weight_factor, self.bias_factor
        batch = torch.broadcast_shapes(*(each.shape[:-2] for each in tensors))
        members = zip(*(t.expand(*batch, -1, -1).reshape(-1, *t.shape[-2:]) for t in tensors))
        results = torch.stack([self._of_one(diag, *member) for member in members])
        return results.reshape(*batch, *results.shape[1:]).to(x1.dtype)

    def _of_one(self, diag: bool, x1: Tensor, x2: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        shape = network_shape(self.network, x1, self.input_shape)
        first, second = (as_inputs("x", x).reshape(-1, *shape) for x in (x1, x2))
        if not Prior(self.network).program(first).inputs_are_separate:
            raise ValueError(
                "network has dropout or batch norm, so its kernel is no function of two inputs, "
                "as GPyTorch needs; use NNGPRegressor, or take that layer out"
            )
        net = Rescaled(self.network, weight.double().squeeze(), None, bias.double().squeeze())
        prior = Prior(net, self.kind)
        # Equal values may still be two tensors, each with a gradient of its own.
        is_one_tensor = x1.is_set_to(x2) and x1.requires_grad == x2.requires_grad
        has_gradients = x1.requires_grad or x2.requires_grad
        if is_one_tensor or (not has_gradients and torch.equal(x1, x2)):
            return prior.variance(first) if diag else prior.covariance(first)
        if not diag:
            return prior.covariance(first, second)
        blocks = zip(first.split(_BLOCK), second.split(_BLOCK))
        return torch.cat([prior.covariance(*pair).diagonal() for pair in blocks])

"""From a path to the nearest minimum of its cost, by BFGS.

The cost is undefined where a kernel can't occur, and flat to rounding near its minimum, so steps are
only ever halved. SciPy's BFGS, with its Wolfe search, needs 30 to 80% more single-site integrals.
"""

import torch
from torch import Tensor

from .paths import RESIDUAL, KernelPath, PathCost

_LONGEST_STEP = 2.0  # in the logarithm of a kernel
_HALVINGS = 12
_COST_NOISE = 1e-9
_SUFFICIENT_DECREASE = 1e-4  # Armijo's


class _LogCoordinates:
    """A vector Y for the free kernels K = R exp(Y) Rᵀ, which stay positive definite."""

    def __init__(self, origin: Tensor) -> None:
        self._roots = torch.linalg.cholesky(origin)

    def kernels(self, y: Tensor) -> Tensor:
        square = y.view_as(self._roots)
        return self._roots @ torch.linalg.matrix_exp((square + square.mT) / 2) @ self._roots.mT

    def slope(self, y: Tensor, path: KernelPath) -> Tensor:
        """The cost's gradient in Y, where `path` is the one at y."""
        with torch.enable_grad():
            leaf = y.clone().requires_grad_()
            return torch.autograd.grad((self.kernels(leaf) * path.gradient).sum(), leaf)[0]


def descend(cost: PathCost, path: KernelPath) -> KernelPath:
    """The best path found. Its residual says whether it is a minimum."""
    if not cost.free:
        return path
    origin = cost.free_part(path.kernels)
    coordinates, y = _LogCoordinates(origin), origin.new_zeros(origin.numel())
    slope, inverse_hessian = coordinates.slope(y, path), _first_inverse_hessian(cost, path)
    for _ in range(40 + 5 * len(y)):
        if path.residual < RESIDUAL / 100:
            break
        step = -inverse_hessian @ slope
        step /= max(1.0, float(step.abs().max()) / _LONGEST_STEP)
        for _ in range(_HALVINGS):
            trial = cost.attempt(coordinates.kernels(y + step), path)
            if trial and _improves(trial, path, float(slope @ step)):
                break
            step /= 2
        else:
            break
        y, path, earlier_slope = y + step, trial, slope
        slope = coordinates.slope(y, path)
        inverse_hessian = _updated(inverse_hessian, step, slope - earlier_slope)
    return path


def _first_inverse_hessian(cost: PathCost, path: KernelPath) -> Tensor:
    entries = path.kernels[0].numel()
    if any(layer.activation.degree != 1 for layer in cost.chain.layers):
        return torch.eye(cost.free * entries, dtype=torch.float64) / max(1.0, path.cost)
    # Homogeneous layers pay for their change of scale, so the cost is that of a Brownian bridge.
    layers = torch.arange(1, cost.free + 1, dtype=torch.float64)
    bridge = torch.minimum(layers, layers[:, None]) - torch.outer(layers, layers) / (cost.free + 1)
    return 2 * torch.kron(bridge, torch.eye(entries, dtype=torch.float64))


def _improves(trial: KernelPath, path: KernelPath, predicted_change: float) -> bool:
    if trial.residual < path.residual:  # close to the minimum, only the residual tells
        return trial.cost < path.cost + _COST_NOISE
    return trial.cost < path.cost + _SUFFICIENT_DECREASE * predicted_change


def _updated(inverse_hessian: Tensor, step: Tensor, slope_change: Tensor) -> Tensor:
    curvature = step @ slope_change
    if not curvature > 0:  # the cost is concave here, so take longer steps
        return 2 * inverse_hessian
    turn = torch.eye(len(step), dtype=step.dtype) - torch.outer(step, slope_change) / curvature
    return turn @ inverse_hessian @ turn.T + torch.outer(step, step) / curvature

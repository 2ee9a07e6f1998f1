"""The input-output Jacobian J = ∂aᴸ/∂x of dense chains, at an input x of dimension N."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..networks.program.chain import DenseChain
from ..networks.weights import LAWS
from ..primitives.streams import NetworkSequence
from . import stream_keys
from .batch import Batch, Precision
from .lazy_matrix import Matrix

_NUMBERS_AT_ONCE = 2**18  # in one vector for each layer of some networks


@dataclass(frozen=True)
class JacobianEnsemble:
    """Networks with the layers of `chain` and weights of the `law` "gaussian" or "orthogonal".

    Both laws are isotropic, so of the input only its `mean_square` matters. Each layer's factor of JᵀJ
    is divided by its entry in `gains` and by its n_ℓ / n_(ℓ-1), which keeps deep networks in range.
    """

    chain: DenseChain
    law: str
    mean_square: float
    gains: Sequence[float]
    width: int
    seed: int

    def moments(self, networks: range, device: torch.device) -> Tensor:
        """Unbiased estimates [networks, 2] of the mean eigenvalue of JᵀJ, and of the mean square.

        One vector goes through each network and back, so that no whole matrix is drawn.
        """
        step = max(1, _NUMBERS_AT_ONCE // (self.width + sum(self.chain.widths(self.width))))
        parts = []
        for start in range(0, len(networks), step):
            batch = self._batch(networks[start : start + step], device)
            z = batch.normals(1, self.width)
            z /= z.norm(dim=2, keepdim=True)
            image = self._products(batch, z, lazily=True)
            parts.append(torch.cat([(image * z).sum(2), image.square().sum(2)], 1))
        return torch.cat(parts)

    def eigenvalues(self, network: int) -> Tensor:
        """All N of one network's JᵀJ, on the CPU."""
        batch = self._batch(range(network, network + 1), torch.device("cpu"))
        identity = torch.eye(self.width, dtype=torch.float64, device="cpu")[None]
        return torch.linalg.eigvalsh(self._products(batch, identity, lazily=False)[0])

    def _batch(self, networks: range, device: torch.device) -> Batch:
        sequence = NetworkSequence(
            self.seed, (self.width, stream_keys.JACOBIANS[self.law]), device, self.width
        )
        no_kernels = torch.empty(0, dtype=torch.float64, device=device)
        stream = sequence.stream(np.arange(networks.start, networks.stop))
        return Batch(stream, Precision(torch.float64, by_qr=True), 0, no_kernels)

    def _products(self, batch: Batch, rows: Tensor, lazily: bool) -> Tensor:
        """rows JᵀJ, for rows [draws, any, N]."""
        a = torch.full_like(rows[:, :1], math.sqrt(self.mean_square))
        factors: list[tuple[Matrix, Tensor]] = []
        for layer, n, gain in zip(self.chain.layers, self.chain.widths(self.width), self.gains):
            weight_var, fan_in = float(layer.weight_var), a.shape[-1]
            matrix = batch.matrix(LAWS[self.law], fan_in, n, lazily)
            h = matrix.times(a, math.sqrt(weight_var / fan_in))
            if layer.bias_var:
                h.add_(batch.normals(1, n), alpha=math.sqrt(layer.bias_var))
            a = layer.activation(h)
            slopes = layer.activation.derivative(h) * math.sqrt(weight_var / gain / n)
            rows = matrix.times(rows) * slopes
            factors.append((matrix, slopes))
        for matrix, slopes in reversed(factors):
            rows = matrix.times(rows * slopes, transposed=True)
        return rows

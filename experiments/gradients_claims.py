"""The tables and claims of `gradients` that every network has."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

import nngp_torch as nngp
from nngp_torch import stats
from nngp_torch.lab import Row, Study
from nngp_torch.sampling import Tally

from .gradients_reference import Reference, mean_diagonal

MARGIN = 0.02
SAMPLED_MARGIN = 0.1  # for a limit that was itself sampled
ROUNDING = 1e-6  # of float32 networks
COMPARED_INPUTS = 64  # the worst of more entries than theirs would only be a larger noise
NTK = -1  # its place after G¹ … Gᴸ
MEAN_GRADIENTS, MEAN_NTK = "Mean gradients tend to the mean field", "Mean NTK tends to its limit"
SPREAD = "The NTK's spread falls as 1/√N"


@dataclass(frozen=True)
class Measurements:
    """Both lists are by width."""

    tallies: list[Tally]
    references: list[Reference]
    forward: stats.Widths  # as the forward pass's expansion in 1/N allows

    @cached_property
    def means(self) -> Tensor:
        """[widths, L+1, P, P]."""
        pairs = zip(self.tallies, self.references)
        return torch.stack([r.matrices + r.sizes * tally["gaps"].mean for tally, r in pairs])

    @cached_property
    def errors(self) -> Tensor:
        pairs = zip(self.tallies, self.references)
        return torch.stack([r.sizes * tally["gaps"].stderr for tally, r in pairs])

    @cached_property
    def mean_diagonals(self) -> np.ndarray:
        """[widths, L+1]."""
        pairs = zip(self.tallies, self.references)
        return np.stack([tally["diagonals"].mean * r.diagonal_units for tally, r in pairs])

    @cached_property
    def relative_spreads(self) -> Tensor:
        """Each entry's standard deviation, in units of its own width's √(mean_μμ mean_νν)."""
        pairs = zip(self.tallies, self.references)
        deviations = torch.stack([r.sizes * tally["gaps"].std for tally, r in pairs])
        return deviations / nngp.entry_sizes(self.means.clamp(min=0))

    @cached_property
    def widths(self) -> list[stats.Widths]:
        """For G¹ … Gᴸ and the NTK. Few neurons may carry a gradient where many carry the signal."""
        variances = self.relative_spreads.diagonal(dim1=2, dim2=3).amax(2).square().log1p().numpy()
        expansions = np.maximum.accumulate(variances[::-1])[::-1]
        cause = "the gradients are heavy-tailed"
        return [self.forward.with_expansion_at_least(each, cause) for each in expansions.T]

    @cached_property
    def ntk_spread(self) -> tuple[np.ndarray, np.ndarray]:
        """The root mean square of its `relative_spreads` at each width, and the error of that."""
        spread = self.relative_spreads[:, NTK].square().mean((1, 2)).sqrt().numpy()
        variances = np.array([float(t["gaps"].variance[NTK].mean()) for t in self.tallies])
        errors = np.array([float(t["ntk_square"].stderr) for t in self.tallies])
        return spread, spread * errors / (2 * variances + 1e-300)

    def _diagonal_row(self, place: int, matrix: int) -> Row:
        reference, diagonals = self.references[place], self.tallies[place]["diagonals"]
        row = {
            "estimate": self.mean_diagonals[place, matrix],
            "stderr": float(diagonals.stderr[matrix] * reference.diagonal_units[matrix]),
            "theory": np.nan,
            "theory_stderr": np.nan,
            "reliable": bool(self.widths[matrix].usable[place]),
        }
        if reference.stderr is not None:
            row["theory"] = float(mean_diagonal(reference.matrices[matrix]))
            row["theory_stderr"] = float(mean_diagonal(reference.stderr[matrix]))
        return row

    def gradient_rows(self, studies: list[Study]) -> Iterator[Row]:
        for place, study in enumerate(studies):
            for layer in range(1, len(self.widths)):
                row = self._diagonal_row(place, layer - 1)
                yield study.columns(layer) | {"quantity": "squared_gradient"} | row

    def ntk_rows(self, studies: list[Study]) -> Iterator[Row]:
        for place, (study, spread, error) in enumerate(zip(studies, *self.ntk_spread)):
            row = self._diagonal_row(place, NTK)
            yield study.columns() | {"quantity": "ntk_diagonal"} | row
            measured = {"estimate": spread, "stderr": error, "reliable": row["reliable"]}
            yield study.columns() | {"quantity": "ntk_spread"} | measured

    def ntk_entry_rows(self, studies: list[Study], most: int) -> Iterator[Row]:
        points = min(most, self.means.shape[-1])
        for place, (study, reference) in enumerate(zip(studies, self.references)):
            for row, column in torch.tril_indices(points, points).T.tolist():
                entry = NTK, row, column
                has_limit = reference.stderr is not None
                yield {
                    "width": study.width,
                    "row": row,
                    "column": column,
                    "estimate": float(self.means[place][entry]),
                    "stderr": float(self.errors[place][entry]),
                    "theory": float(reference.matrices[entry]) if has_limit else np.nan,
                }

    def arrays(self) -> dict[str, Tensor]:
        found, reference = {"mean": self.means, "stderr": self.errors}, self.references[0]
        if reference.stderr is not None:
            found |= {"limit": reference.matrices, "limit_stderr": reference.stderr}
        return {
            f"{matrix}_{name}": array[..., part, :, :]
            for name, array in found.items()
            for matrix, part in (("backward_kernels", slice(NTK)), ("ntk", NTK))
        }

    def claims(self, finite_moments: float, no_limit: str) -> Iterator[stats.Claim]:
        """The weights' moments below `finite_moments` exist; `no_limit` says why there is none."""
        no_errors = "the weights' tails leave it without an honest error"
        obstacle = no_errors if finite_moments <= 4 else no_limit
        if obstacle:
            for statement in (MEAN_GRADIENTS, MEAN_NTK):
                yield stats.Decided(statement, "not applicable", obstacle)
        else:
            for layer in range(1, len(self.widths)):
                yield self._on_a_mean(MEAN_GRADIENTS, layer - 1, layer)
            yield self._on_a_mean(MEAN_NTK, NTK, None)
        spread, errors = self.ntk_spread
        if finite_moments <= 8:
            yield stats.Decided(SPREAD, "not applicable", no_errors)
        elif spread.max() < ROUNDING:
            yield stats.Decided(SPREAD, "not applicable", "every network has the same NTK")
        else:
            widths = self.widths[NTK]
            yield stats.FallsAs(
                SPREAD, widths, spread, errors, exponent=-0.5, quantity="ntk_spread"
            )

    def _on_a_mean(self, statement: str, matrix: int, layer: int | None) -> stats.Claim:
        reference = self.references[0]
        assert reference.stderr is not None
        points = min(COMPARED_INPUTS, self.means.shape[-1])
        entries = (matrix, *torch.tril_indices(points, points))
        theory_stderr = (reference.stderr[entries] / reference.sizes[entries]).numpy()
        return stats.TendsToZero(
            statement,
            self.widths[matrix],
            np.stack([tally["gaps"].mean[entries] for tally in self.tallies]),
            np.stack([tally["gaps"].stderr[entries] + ROUNDING for tally in self.tallies]),
            layer=layer,
            margin=SAMPLED_MARGIN if theory_stderr.any() else MARGIN,
            theory_error=ROUNDING,
            theory_stderr=theory_stderr,
        )

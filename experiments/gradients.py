"""Are the gradients healthy, and do they and the NTK follow their mean-field theory?"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from torch import Tensor

import nngp_torch as nngp
from nngp_torch import stats
from nngp_torch.arguments import positive_number
from nngp_torch.lab import Experiment, Findings, Row, Study, Table
from nngp_torch.sampling import Accumulator, Tally, require_memory
from nngp_torch.theory import exact_gradient_errors

from .figures.gradients import plot
from .gradients_claims import Measurements
from .gradients_health import health
from .gradients_jacobian import Jacobians
from .gradients_reference import Reference, mean_diagonal, stacked

EXACT_MARGIN = 0.05
TABLE_INPUTS = 16  # whose entries of the NTK are in a table; `arrays` has all


@dataclass
class Gradients(Experiment):
    theory_weight_var: float | None = None
    limit_error: float = 0.01

    plot = staticmethod(plot)

    def __post_init__(self) -> None:
        net, self.x = self.job.net, self.job.inputs()
        positive_number("limit_error", self.limit_error)
        if self.job.data.dimension_ratio:
            raise ValueError("data.dimension_ratio doesn't apply to experiment=gradients")
        if not self.x.any():
            raise ValueError("data: every input is zero, so there is nothing to measure")
        self.first = int(self.x.flatten(1).any(1).nonzero()[0])  # the first input that isn't zero
        self.is_module = isinstance(net, nngp.FromModule)
        # A module is held against its own limit, which a uniform first layer changes.
        self.ideal, self.no_limit = net if self.is_module else net.idealised(), ""
        if self.theory_weight_var is not None:
            if self.is_module:
                raise ValueError("theory_weight_var doesn't apply to a module")
            weight_var = positive_number("theory_weight_var", self.theory_weight_var)
            self.ideal = self.ideal.replace(weight_var=weight_var)
        self.chain = None if self.is_module else nngp.DenseChain.of(net.program(self.x))

    def studies(self) -> dict[int, Study]:
        return {n: Study(self.job.net, self.x, n, backward=True) for n in self.job.widths}

    def check_memory(self) -> None:
        entries = (self.job.net.depth + 1) * len(self.x) ** 2
        arrays = 6 * len(self.job.widths) + 8  # tallies, references, claims and their temporaries
        require_memory(8 * entries * arrays, torch.device("cpu"), "data.points or network.depth")

    @cached_property
    def references(self) -> dict[int, Reference]:
        """By width. Without a limit, networks are measured in units of their own."""
        try:
            limit = Reference.limit(self.ideal, self.x, self.limit_error)
        except ValueError as error:
            if not (self.is_module or isinstance(error, nngp.AccuracyError)):
                raise
            cause = str(error).partition(";")[0]  # what follows is advice for `estimate`
            self.no_limit = f"no limit was found to experiment.limit_error: {cause}"
            return {n: Reference.scale(self.job.net, self.x, n) for n in self.job.widths}
        return dict.fromkeys(self.job.widths, limit)

    @cached_property
    def jacobians(self) -> Jacobians | None:
        if self.chain is None:
            return None
        theory_chain, x = nngp.dense_chain(self.ideal, self.x, "the Jacobian")
        jacobians = Jacobians(self.chain, theory_chain, x[self.first, None], self.job.seed)
        return jacobians if jacobians.theory.gains.all() else None

    def prepare(self) -> None:
        _ = self.references, self.jacobians

    def measure(self, chunk: nngp.Chunk) -> dict[str, Tensor | Accumulator]:
        reference = self.references[chunk.width]
        matrices = stacked(chunk.backward_kernels, chunk.ntk)
        gaps = (matrices - reference.matrices.to(matrices)) / reference.sizes.to(matrices)
        measured: dict[str, Tensor | Accumulator] = {
            "gaps": gaps,
            "diagonals": mean_diagonal(matrices) / reference.diagonal_units.to(matrices),
            "ntk_square": gaps[:, -1].square().mean((1, 2)),
            "first_square": gaps[:, :-1, self.first, self.first].square(),
        }
        return measured | (self.jacobians.measure(chunk) if self.jacobians else {})

    def analyse(self, tallies: dict[int, Tally]) -> Findings:
        references = [self.references[n] for n in tallies]
        found = Measurements(list(tallies.values()), references, self._forward_widths(tallies))
        studies = [self.studies_by_key[n] for n in tallies]
        tables: dict[str, Table] = {
            "gradients": list(found.gradient_rows(studies)),
            "ntk": list(found.ntk_rows(studies)),
            "ntk_entries": list(found.ntk_entry_rows(studies, TABLE_INPUTS)),
        }
        claims = list(found.claims(self._finite_moments(), self.no_limit))
        if rows := list(self._exact_rows(tallies)):
            tables["second_moments"] = table = pd.DataFrame(rows)
            claims += self._exact_claims(table, found)
        if self.jacobians:
            widths = self.jacobians.usable_widths(found.forward)
            tables["jacobian"] = table = pd.DataFrame(self.jacobians.rows(tallies))
            table["reliable"] = table["width"].map(dict(zip(tallies, widths.usable)))
            tables["spectrum"] = list(self.jacobians.spectrum_rows())
            claims += self.jacobians.claims(table, widths)
        tables["scaling"] = stats.exponent_rows(claims)
        names = [f'"{name}"' if self.is_module else name for name in self.job.net.names]
        statement = health(found.mean_diagonals[-1, :-1], names)
        note = f"{statement} Sizes are root mean squares of ‖∂f/∂h‖ at width {max(tallies):,}."
        if self.x.ndim > 2 and not isinstance(self.job.net, nngp.RNN):
            note += " An average over S sites by itself divides those before it by √S."
        notes = [note, *self._on_the_limit()]
        return Findings(tables, notes=notes, arrays=found.arrays(), claims=claims)

    def _on_the_limit(self) -> Iterator[str]:
        if self.is_module:
            return
        try:
            self.job.net.program(self.x).require_limit()
        except ValueError:
            yield (
                "The limit shown is that of the same network with wide Gaussian layers, "
                "which isn't this network's own."
            )

    def _forward_widths(self, tallies: dict[int, Tally]) -> stats.Widths:
        """The last layer's; for a module, whose last few may be narrow, the last that concentrates."""
        by_layer = self.widths_by_layer(tallies)
        if self.is_module:
            fall = math.sqrt(min(tallies) / max(tallies))
            wide = [each for each in by_layer if each.expansion[-1] <= fall * each.expansion[0]]
            by_layer = wide or by_layer
        return by_layer[-1]

    def _finite_moments(self) -> float:
        """The weights' moments below this order are finite."""
        if self.is_module:
            return math.inf
        program = self.job.net.program(self.x)
        laws = [program.readout.law, *(affine.law for _, affine in program.affines())]
        return min(law.moments for law in laws)

    def _exact_rows(self, tallies: dict[int, Tally]) -> Iterator[Row]:
        if self.chain is None or not self.jacobians:  # no chain, or one without gradients
            return
        for width, tally in tallies.items():
            exact, square = exact_gradient_errors(self.chain, width), tally["first_square"]
            for layer, theory in enumerate([] if exact is None else exact, start=1):
                yield self.studies_by_key[width].columns(layer) | {
                    "quantity": "gradient_mean_square_error",
                    "estimate": float(square.mean[layer - 1]),
                    "stderr": float(square.stderr[layer - 1]),
                    "theory": theory,
                    "reliable": True,
                }

    def _exact_claims(self, table: pd.DataFrame, found: Measurements) -> Iterator[stats.Claim]:
        """The law is exact at any width, but the errors of a heavy-tailed square mislead."""
        for _, rows in table.groupby("layer"):
            tails = 3 * np.log1p(rows["theory"].to_numpy())
            cause = "the squared gradients are heavy-tailed"
            widths = stats.Widths.of(rows["width"], found.forward.draws, tails, cause)
            table.loc[rows.index, "reliable"] = widths.usable
            yield stats.IsZero(
                "Gradients have their exact second moment",
                widths,
                rows["estimate"] / rows["theory"] - 1,
                rows["stderr"] / rows["theory"],
                layer=int(rows["layer"].iloc[0]),
                margin=EXACT_MARGIN,
                what="the relative difference",
            )

"""Do wide networks become a Gaussian process, and how fast?"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd
import torch

import nngp_torch as nngp
from nngp_torch.arguments import positive_number, whole_number
from nngp_torch.lab import Experiment, Findings, observable_rows
from nngp_torch.memory import require_memory
from nngp_torch.options import MAX_WIDTH
from nngp_torch.sampling.accumulators import Tally
from nngp_torch.stats import exponent_rows
from nngp_torch.stats.convergence import tables as limit_tables
from nngp_torch.stats.convergence.limit_claims import LimitClaims
from nngp_torch.stats.convergence.measurement import LimitMeasurement
from nngp_torch.stats.convergence.width_result import WidthResult
from nngp_torch.theory.finite_width.corrections import leading_terms

from .figures.convergence import plot

SCALING_COLUMNS = ["quantity", "layer", "exponent", "stderr", "expected", "low", "high"]


@dataclass
class Convergence(Experiment):
    tested_inputs: int = 8
    theory_weight_var: float | None = None
    theory_bias_var: float | None = None

    neurons = MAX_WIDTH
    plot = staticmethod(plot)

    def __post_init__(self) -> None:
        self.tested_inputs = whole_number("tested_inputs", self.tested_inputs, high=64)
        if self.theory_weight_var is not None:
            positive_number("theory_weight_var", self.theory_weight_var)
        if self.theory_bias_var is not None:
            positive_number("theory_bias_var", self.theory_bias_var, or_zero=True)

    def check_memory(self) -> None:
        entries = (self.job.net.depth + 1) * len(self.job.data.x) ** 2
        needed = 8 * entries * (6 * len(self.job.studies) + 8)
        require_memory(needed, torch.device("cpu"), "data.points, network.depth or the widths")

    @cached_property
    def theory(self) -> nngp.Network:
        variances = {"weight_var": self.theory_weight_var, "bias_var": self.theory_bias_var}
        return self.job.net.idealised().replace(
            **{k: v for k, v in variances.items() if v is not None}
        )

    def _predictions(self) -> tuple[dict[str, torch.Tensor], list[str]]:
        """The leading finite-width terms, or a note on why there are none."""
        if not isinstance(self.job.net, nngp.MLP):
            return {}, []
        try:
            self.job.net.require_limit()
            self.job.net.require_gaussian("them")
            return leading_terms(self.theory, self.job.inputs(), self.measurement.tested), []
        except ValueError as error:
            return {}, [
                f"Dashed lines show only the expected slope, without 1/N predictions ({error})."
            ]

    @cached_property
    def measurement(self) -> LimitMeasurement:
        job = self.job
        if not job.net.wired:
            return LimitMeasurement.of_pilot(
                job.net, job.inputs(), self.tested_inputs, job.widths[-1]
            )
        return LimitMeasurement.of_limit(self.theory, job.inputs(), self.tested_inputs)

    def prepare(self) -> None:
        _ = self.measurement

    def measure(self, chunk: nngp.Chunk) -> dict[str, Any]:
        return self.measurement(chunk)

    def analyse(self, tallies: dict[Any, Tally]) -> Findings:
        net, studies = self.job.net, self.job.studies
        results = [WidthResult(self.measurement, n, tally) for n, tally in tallies.items()]
        limit_claims = LimitClaims(net, self.job.inputs(), results)
        claims = list(limit_claims)
        predictions, notes = self._predictions()
        own = limit_tables.estimates(results, limit_claims, predictions)
        taken = {row["quantity"] for row in own}
        users = [
            row | {"quantity": f"observed_{row['quantity']}"} if row["quantity"] in taken else row
            for row in observable_rows(studies, tallies)
        ]
        tables = {
            "kernel": limit_tables.kernel_entries(results),
            "convergence": pd.DataFrame(own + users).drop(columns="std", errors="ignore"),
            "scaling": pd.DataFrame(exponent_rows(claims), columns=SCALING_COLUMNS),
            **limit_tables.tests(results),
            **limit_tables.marginals(results),
        }
        arrays = {
            "widths": list(tallies),
            "kernel_theory": self.measurement.kernels,
            "kernel_estimate": torch.stack([tally["kernel"].mean for tally in tallies.values()]),
            "kernel_stderr": torch.stack([tally["kernel"].stderr for tally in tallies.values()]),
        }
        if not self.measurement.predicts:
            del arrays["kernel_theory"]
        notes = [*self._notes(limit_claims.fixed_layers), *notes]
        return Findings(tables, notes=notes, arrays=arrays, claims=claims)

    def _notes(self, fixed: list[int]) -> Iterator[str]:
        if fixed:
            yield (
                f"Layer {', '.join(map(str, fixed))} has a fixed width, so the limit is no Gaussian "
                "process. The claims are those of a network in which every layer is wide."
            )
        if not self.job.net.gaussian:
            yield "The comparison is with the limit of the same network with Gaussian weights."
        if (self.theory_weight_var, self.theory_bias_var) != (None, None):
            yield "The theory uses experiment.theory_* variances in place of the network's."

"""Do wide networks become a Gaussian process, and how fast?"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd
import torch

import nngp_torch as nngp
from nngp_torch import stats, theory
from nngp_torch.arguments import positive_number, whole_number
from nngp_torch.lab import Experiment, Findings, observable_rows
from nngp_torch.sampling import ALL_NEURONS, Accumulator, Tally, require_memory
from nngp_torch.stats import convergence

from .figures.convergence import plot

SCALING_COLUMNS = ["quantity", "layer", "exponent", "stderr", "expected", "low", "high"]
LIMIT_ERROR = 1.5e-3


@dataclass
class Convergence(Experiment):
    tested_inputs: int = 8
    theory_weight_var: float | None = None
    theory_bias_var: float | None = None
    limit_error: float | None = None

    neurons = ALL_NEURONS
    plot = staticmethod(plot)

    def __post_init__(self) -> None:
        self.tested_inputs = whole_number("tested_inputs", self.tested_inputs, high=64)
        self.theory_variances: dict[str, float] = {}
        if self.theory_weight_var is not None:
            value = positive_number("theory_weight_var", self.theory_weight_var)
            self.theory_variances["weight_var"] = value
        if self.theory_bias_var is not None:
            value = positive_number("theory_bias_var", self.theory_bias_var, or_zero=True)
            self.theory_variances["bias_var"] = value
        if self.theory_variances and isinstance(self.job.net, nngp.FromModule):
            raise ValueError("theory_weight_var and theory_bias_var don't apply to a module")
        if self.limit_error is not None:
            positive_number("limit_error", self.limit_error)

    def check_memory(self) -> None:
        entries = (self.job.net.depth + 1) * len(self.job.data.x) ** 2
        arrays = 6 * len(self.job.widths) + 8  # tallies, results and their temporaries
        reduce = "data.points, network.depth or the widths"
        require_memory(8 * entries * arrays, torch.device("cpu"), reduce)

    @cached_property
    def theory(self) -> nngp.Network:
        return self.job.net.idealised().replace(**self.theory_variances)

    @cached_property
    def measurement(self) -> convergence.LimitMeasurement:
        x, error = self.job.inputs(), self.limit_error or LIMIT_ERROR
        return convergence.LimitMeasurement(
            convergence.Reference.of(self.theory, x, self.tested_inputs, self.job.widths[-1], error)
        )

    def prepare(self) -> None:
        _ = self.measurement

    def measure(self, chunk: nngp.Chunk) -> dict[str, Accumulator]:
        return self.measurement(chunk)

    def analyse(self, tallies: dict[Any, Tally]) -> Findings:
        net, x, reference = self.job.net, self.job.inputs(), self.measurement.reference
        facts = convergence.layer_facts(net, x)
        results = [convergence.WidthResult(reference, facts, n, t) for n, t in tallies.items()]
        limit_claims = convergence.LimitClaims(net, x, results)
        claims, (predictions, remarks) = list(limit_claims), self._predictions()
        own = convergence.tables.estimates(results, limit_claims, predictions)
        taken = {row["quantity"] for row in own}
        users = [
            row | {"quantity": f"observed_{row['quantity']}"} if row["quantity"] in taken else row
            for row in observable_rows(self.studies_by_key, tallies)
        ]
        tables = {
            "kernel": convergence.tables.kernel_entries(results),
            "convergence": pd.DataFrame(own + users).drop(columns="std", errors="ignore"),
            "scaling": pd.DataFrame(stats.exponent_rows(claims), columns=SCALING_COLUMNS),
            **convergence.tables.tests(results),
            **convergence.tables.marginals(results),
        }
        arrays = {
            "widths": list(tallies),
            "kernel_estimate": torch.stack([tally["kernel"].mean for tally in tallies.values()]),
            "kernel_stderr": torch.stack([tally["kernel"].stderr for tally in tallies.values()]),
        }
        if reference.is_limit:
            arrays["kernel_theory"] = reference.kernels
        notes = [*self._notes(limit_claims.fixed_layers), *remarks]
        return Findings(tables, notes=notes, arrays=arrays, claims=claims)

    def _predictions(self) -> tuple[dict[str, torch.Tensor], list[str]]:
        """The leading finite-width terms of a dense chain, or a note on why there are none."""
        x, feature = self.job.inputs(), "them"
        try:
            own = nngp.dense_chain(self.job.net, x, feature)[0]
        except ValueError:
            return {}, []
        try:
            own.program.require_limit()
            if not own.program.gaussian_weights:
                raise ValueError("those of other laws than the Gaussian differ")
            chain = nngp.dense_chain(self.theory, x, feature)[0]
            return theory.leading_terms(chain, x, self.measurement.reference.tested), []
        except ValueError as error:
            return {}, [
                f"Dashed lines show only the expected slope, without 1/N predictions ({error})."
            ]

    def _notes(self, fixed: list[int]) -> Iterator[str]:
        net, reference = self.job.net, self.measurement.reference
        if fixed:
            yield (
                f"Layer {', '.join(map(str, fixed))} has a fixed width, so the limit is no Gaussian "
                "process. The claims are those of a network in which every layer is wide."
            )
        if reference.is_limit and not net.program(self.job.inputs()).gaussian_weights:
            yield "The comparison is with the limit of the same network with Gaussian weights."
        if reference.is_limit and not reference.knows_covariances:
            yield (
                "The limit has no formula, so it was sampled, to a relative error of "
                f"{self.limit_error or LIMIT_ERROR:g} (experiment.limit_error). The verdicts count that."
            )
        if self.theory_variances:
            yield "The theory uses experiment.theory_* variances in place of the network's."

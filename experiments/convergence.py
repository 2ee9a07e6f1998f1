"""Do wide networks become a Gaussian process, and how fast?"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch

import nngp_torch as nngp
from nngp_torch import stats, theory
from nngp_torch.arguments import positive_number, whole_number
from nngp_torch.lab import Experiment, Findings, Study, Symmetric, narrowed, observable_rows
from nngp_torch.sampling import Accumulator, Summariser, Tally, require_memory
from nngp_torch.stats import convergence

from .figures.convergence import plot

SCALING_COLUMNS = ["quantity", "layer", "exponent", "stderr", "expected", "low", "high"]
_MOST_PREDICTED_INPUTS = 512  # the 1/N terms of a kernel take the memory of 80 kernels


@dataclass
class Convergence(Experiment):
    tested_inputs: int = 8
    theory_weight_var: float | None = None
    theory_bias_var: float | None = None
    limit_error: float | None = None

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
        arrays = 2 * len(self.job.widths) + 4  # tallies, results and their temporaries
        reduce = "data.points, network.depth or the widths"
        require_memory(8 * entries * arrays, torch.device("cpu"), reduce)

    @cached_property
    def theory(self) -> nngp.Network:
        if isinstance(self.job.net, nngp.FromModule):  # it is held against its own limit
            return self.job.net
        return self.job.net.idealised().replace(**self.theory_variances)

    @cached_property
    def measurement(self) -> convergence.LimitMeasurement:
        x, error = self.job.inputs(), self.limit_error
        return convergence.LimitMeasurement(
            convergence.Reference.of(
                self.theory, x, self.tested_inputs, self.job.reference_width, error
            )
        )

    def prepare(self) -> None:
        _ = self.measurement

    @cached_property
    def facts(self) -> list[convergence.LayerFacts]:
        return convergence.layer_facts(self.job.net, self.job.inputs(), self.measurement.reference)

    def summariser(self, study: Study) -> Summariser:
        stride = 1
        if self.facts[0].in_a_chain:
            stride = convergence.stride_for(len(study.x) * max(study.net.widths(study.width)))
        return convergence.NeuronSummariser(self.measurement.reference, stride)

    def upgraded(self, study: Study, stored: Tally) -> Tally:
        reference = self.measurement.reference
        return convergence.upgraded(stored, reference, study.net, study.x, study.width)

    def measure(self, chunk: nngp.Chunk) -> dict[str, Accumulator]:
        return self.measurement(chunk)

    def analyse(self, tallies: dict[Any, Tally]) -> Findings:
        net, x, reference = self.job.net, self.job.inputs(), self.measurement.reference
        results = [convergence.WidthResult(reference, self.facts, n, t) for n, t in tallies.items()]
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
        arrays = {"widths": list(tallies), **self._kernel_arrays(results)}
        notes = [*self._notes(limit_claims.fixed_layers), *remarks]
        findings = Findings(tables, notes=notes, arrays=arrays, claims=claims)
        answers = convergence.layer_answers(results, limit_claims, findings.verdicts)
        findings.tables = {
            "answers": convergence.tables.answers(answers, results[-1].width),
            **tables,
        }
        findings.answers = convergence.opening(
            answers, [facts.outlook for facts in self.facts], net.names
        )
        return findings

    def _kernel_arrays(self, results: list[convergence.WidthResult]) -> dict[str, Symmetric]:
        reference = self.measurement.reference
        limit = list(reference.triangles.numpy())
        no_error, shape = np.zeros(()), (len(results), *reference.kernels.shape)
        means, errors = [], []
        for kernels in (result.kernels for result in results):
            means += [limit[0], *map(narrowed, kernels.mean.numpy())]
            errors += [no_error, *map(narrowed, kernels.stderr.numpy())]
        arrays = {
            "kernel_estimate": Symmetric(shape, means),
            "kernel_stderr": Symmetric(shape, errors),
        }
        if reference.has_limit[1:].any():
            known = [k if exists else k * np.nan for k, exists in zip(limit, reference.has_limit)]
            arrays["kernel_theory"] = Symmetric(shape[1:], known)
        return arrays

    def _predictions(self) -> tuple[dict[str, torch.Tensor], list[str]]:
        """The leading finite-width terms of a dense chain, or a note on why there are none."""
        x, feature = self.job.inputs(), "them"
        try:
            own = nngp.dense_chain(self.job.net, x, feature, readout=False)[0]
        except ValueError:
            return {}, []
        try:
            own.program.require_limit()
            if not own.program.gaussian_weights:
                raise ValueError("those of other laws than the Gaussian differ")
            chain = nngp.dense_chain(self.theory, x, feature, readout=False)[0]
            tested = self.measurement.reference.tested
            if len(x) <= _MOST_PREDICTED_INPUTS:
                return theory.leading_terms(chain, x, tested), []
            terms = theory.leading_terms(chain, x[tested], torch.arange(len(tested)))
            return {name: terms[name] for name in terms if not name.startswith("kernel")}, [
                f"With over {_MOST_PREDICTED_INPUTS} inputs the kernel's error has no 1/N "
                "prediction; nngp_torch.corrections gives it."
            ]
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
        is_a_module = isinstance(net, nngp.FromModule)
        if not is_a_module and not net.program(self.job.inputs()).gaussian_weights:
            yield "The comparison is with the limit of the same network with Gaussian weights."
        if reference.is_sampled:
            error = reference.worst_error
            yield (
                f"The limit has no formula, so it was sampled, to a relative error of {error:.2g} "
                "(experiment.limit_error). The verdicts count that."
            )
        if len(self.job.data.x) > convergence.COMPARED_INPUTS:
            yield (
                "Claims on the mean kernel test its diagonal, and every entry among the first "
                f"{convergence.COMPARED_INPUTS} inputs. The kernel's error covers all entries."
            )
        if self.theory_variances:
            yield "The theory uses experiment.theory_* variances in place of the network's."

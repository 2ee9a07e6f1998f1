"""For which variances does a signal survive great depth?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from torch import Tensor

import nngp_torch as nngp
from nngp_torch import stats
from nngp_torch.arguments import as_list, positive_number, whole_number
from nngp_torch.lab import Experiment, Findings, Row, Study
from nngp_torch.sampling import Tally

from .figures.criticality import plot
from .series import by_series

MARGIN = 0.03
Key = tuple[float, int]  # a study's weight_var and width


@dataclass(frozen=True)
class Flow:
    """The correlation of two inputs' pre-activations at layers 1 … L+1, for one weight_var."""

    weight_var: float
    widths: list[int]
    means: np.ndarray  # [widths, L+1]
    errors: np.ndarray
    theory: np.ndarray  # [L+1]

    def rows(self) -> Iterator[dict[str, float]]:
        for width, means, errors in zip(self.widths, self.means, self.errors):
            for layer, (mean, error, theory) in enumerate(zip(means, errors, self.theory), start=1):
                place = {"weight_var": self.weight_var, "width": width, "layer": layer}
                yield place | {"estimate": mean, "stderr": error, "theory": theory}


@dataclass
class Criticality(Experiment):
    """For a chain whose hidden layers share their activation and variances, which the readout takes too."""

    max_weight_var: float = 4.0
    max_bias_var: float = 0.3
    grid: int = 50
    sampled_weight_vars: float | Sequence[float] | None = None

    plot = staticmethod(plot)

    def __post_init__(self) -> None:
        feature = "experiment=criticality"
        chain, x = nngp.dense_chain(self.job.net, self.job.inputs(), feature)
        chain.require_one_value(feature, "activation", "weight_var", "bias_var")
        positive_number("max_weight_var", self.max_weight_var)
        positive_number("max_bias_var", self.max_bias_var)
        self.grid = whole_number("grid", self.grid, low=2, high=400)
        whole_number("data.points", len(x), low=2)
        layer = chain.layers[0]
        self.activation = layer.activation
        self.weight_var, self.bias_var = float(layer.weight_var), float(layer.bias_var)
        self.net, self.x = nngp.as_mlp(chain).replace(bias_var=self.bias_var), chain.features(x)[:2]

    @cached_property
    def critical(self) -> float:
        return float(nngp.critical_weight_var(self.activation, self.bias_var))

    def studies(self) -> dict[Key, Study]:
        centre = self.critical if np.isfinite(self.critical) else self.weight_var
        studies = {}
        for given in as_list(self.sampled_weight_vars or [centre / 2, centre, 2 * centre]):
            weight_var = positive_number("experiment.sampled_weight_vars", given)
            net = self.net.replace(weight_var=weight_var)
            for width in self.job.widths:
                studies[weight_var, width] = Study(net, self.x, width, {"weight_var": weight_var})
        return studies

    def _correlations(self, net: nngp.Network, kernels: Tensor) -> Tensor:
        """Of the two inputs' h at layers 1 … L+1, which all have the variances of layer 1."""
        chain, _ = nngp.dense_chain(net, self.x, "experiment=criticality")
        return stats.correlations(chain.covariance(1, kernels))[..., 0, 1]

    def measure(self, chunk: nngp.Chunk) -> dict[str, Tensor]:
        return {"correlation": self._correlations(chunk.net, chunk.kernels)}

    def analyse(self, tallies: dict[Key, Tally]) -> Findings:
        rows: list[dict[str, float]] = []
        claims: list[stats.Claim] = []
        for weight_var, own in by_series(tallies).items():
            flow = self._flow(weight_var, own)
            rows += flow.rows()
            claims.append(
                stats.TendsToZero(
                    f"Correlations follow the recursion at σ_w² = {weight_var:.3g}",
                    self.widths_by_layer(own)[-1],
                    flow.means - flow.theory,
                    np.hypot(flow.errors, 1e-6),
                    margin=MARGIN,
                    what="the difference",
                )
            )
        tables = {
            "flow": rows,
            "phases": self._plane(),
            "critical_line": self._critical_line(),
            "fixed_point": self._fixed_point(),
        }
        where = f"weight_var {self.critical:.6g}" if np.isfinite(self.critical) else "no weight_var"
        note = f"At bias_var {self.bias_var:g}, χ₁ = 1 at {where}."
        return Findings(tables, notes=[note], claims=claims)

    def _flow(self, weight_var: float, tallies: dict[Key, Tally]) -> Flow:
        net = self.net.replace(weight_var=weight_var)
        moments = [tally["correlation"] for tally in tallies.values()]
        return Flow(
            weight_var,
            widths=[width for _, width in tallies],
            means=np.stack([each.mean for each in moments]),
            errors=np.stack([each.stderr for each in moments]),
            theory=self._correlations(net, nngp.kernels(net, self.x)).numpy(),
        )

    @property
    def _bias_vars(self) -> np.ndarray:
        return np.linspace(0, self.max_bias_var, self.grid)

    def _plane(self) -> pd.DataFrame:
        weight_vars = np.linspace(0, self.max_weight_var, self.grid + 1)[1:]
        weight, bias = (each.ravel() for each in np.meshgrid(weight_vars, self._bias_vars))
        found = nngp.phases(self.activation, weight, bias)
        plane = pd.DataFrame({"weight_var": weight, "bias_var": bias, **vars(found)})
        plane["phase"] = np.select(
            [np.isinf(plane["variance"]), plane["chi"] > 1], ["unbounded", "chaotic"], "ordered"
        )
        return plane

    def _critical_line(self) -> pd.DataFrame:
        weight_vars = nngp.critical_weight_var(self.activation, self._bias_vars)
        return pd.DataFrame({"bias_var": self._bias_vars, "weight_var": weight_vars}).dropna()

    def _fixed_point(self) -> list[Row]:
        here = nngp.phases(self.activation, self.weight_var, self.bias_var)
        values = {name: float(value) for name, value in vars(here).items()}
        values["critical_weight_var"] = self.critical
        return [
            {"quantity": name, "estimate": value}
            for name, value in values.items()
            if not np.isnan(value)
        ]

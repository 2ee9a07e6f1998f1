"""The paper's field theory against real networks: the action, log Z / N, and rare kernels."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial

import numpy as np
import pandas as pd

import nngp_torch as nngp
from nngp_torch import stats
from nngp_torch.arguments import (
    ArgumentError,
    as_list,
    finite_number,
    positive_number,
    whole_number,
)
from nngp_torch.lab import Experiment, Findings, Row, Study
from nngp_torch.sampling import (
    Moments,
    Proposal,
    Tally,
    WeightedDraws,
    log_mean,
    source_proposal,
    tail_proposal,
)
from nngp_torch.theory import field_chain, square_range

from .figures.saddle import plot

SOURCE = "source"
LEAST_EFFECTIVE = 100
MARGIN = 0.03
Event = str | float  # SOURCE, or a tail's multiple
Key = tuple[Event, int]  # with the width


@dataclass
class Saddle(Experiment):
    """For the first input. A tail is Kᴸ beyond a multiple of its limit."""

    source: float = 1.0
    multiples: float | Sequence[float] = field(default_factory=list)

    plot = staticmethod(plot)

    def __post_init__(self) -> None:
        self.chain, x = field_chain(self.job.net, self.job.inputs()[:1], "experiment=saddle")
        # Every dense layer is a step of the path, and its ratio is changed below.
        self.net, self.x = nngp.as_mlp(self.chain), self.chain.features(x)
        whole_number("network.depth", self.chain.depth, low=2, high=20)
        self.source = finite_number("source", self.source)
        self.limit = nngp.kernels(self.net, self.x)
        self.tails = self._checked_multiples()
        self.events: list[Event] = [SOURCE, *self.tails]
        self._tail, self._source = cache(self._tail_proposal), cache(self._source_proposals)

    def _checked_multiples(self) -> list[float]:
        multiples = [positive_number("multiples", each) for each in as_list(self.multiples)]
        squares = square_range(self.chain.layers[-1].activation)
        low, high = (each / float(self.limit[-1]) for each in squares)
        if not multiples or not all(low < each < high and each != 1 for each in multiples):
            raise ArgumentError(
                "multiples",
                f"must lie between {low:.3g} and {high:.3g}, where Kᴸ can be, and not be 1",
            )
        return multiples

    def _tail_proposal(self, ratios: tuple[float, ...], multiple: float) -> Proposal:
        threshold = multiple * float(self.limit[-1])
        proposal = tail_proposal(self.net.replace(ratios=ratios), self.x, threshold, multiple > 1)
        assert proposal is not None
        return proposal

    def _source_proposals(self, ratios: tuple[float, ...]) -> Callable[[int], Proposal]:
        return source_proposal(self.net.replace(ratios=ratios), self.x, self.source)

    def _proposal(self, name: Event, width: int) -> Proposal:
        """At the ratios that rounding really gives: the measurement is precise enough to tell."""
        ratios = tuple(n / width for n in self.net.widths(width))
        return self._source(ratios)(width) if name == SOURCE else self._tail(ratios, name)

    def studies(self) -> dict[Key, Study]:
        return {
            (name, n): Study(self.net, self.x, n, proposal=partial(self._proposal, name, n))
            for name in self.events
            for n in self.job.widths
        }

    def measure(self, chunk: WeightedDraws) -> dict[str, Moments]:
        return {"shares": Moments.of(chunk.shares)}

    @cached_property
    def plain_gp(self) -> float:
        variance = float(self.chain.covariance(self.chain.depth, self.limit[-2]))
        return -self.chain.layers[-1].ratio * self.source**2 * variance / 2

    def _rows(self, name: Event, tallies: dict[Key, Tally]) -> Iterator[Row]:
        for width in (width for each, width in tallies if each == name):
            cost = self._proposal(name, width).paths[0].cost
            found = log_mean(tallies[name, width]["shares"], -width * cost)
            if not math.isfinite(found.log_probability):
                continue
            more: Row
            if name == SOURCE:
                quantity, sign, more = "log_z_over_n", 1, {"gp": self.plain_gp}
            else:
                quantity, sign, more = f"rate at {name:g}", -1, {"multiple": name}
            yield {
                "width": width,
                "quantity": quantity,
                "estimate": sign * found.log_probability / width,
                "stderr": found.stderr / width,
                "theory": -sign * cost,
                **more,
                "effective_sample_size": found.effective_sample_size,
                "reliable": found.effective_sample_size >= LEAST_EFFECTIVE,
            }

    def _tends_to(self, statement: str, rows: pd.DataFrame, gaps: pd.Series) -> stats.TendsToZero:
        """`gaps` are the differences from the target at each width."""
        unit = max(rows["theory"].abs().max(), 1e-9)
        # The prefactor of the exponential settles only once N × its rate is well above 1.
        expansion = 1.5 / (rows["width"].to_numpy() * unit)
        widths = stats.Widths.of(rows["width"], self.job.draws, expansion, "N × rate is too small")
        widths = widths.needing(
            rows["reliable"].to_numpy(), "the effective sample size is too small; use more draws"
        )
        errors = rows["stderr"] / unit + 1e-7
        return stats.TendsToZero(statement, widths, gaps / unit, errors, margin=MARGIN)

    def _claims(self, name: Event, rows: pd.DataFrame) -> Iterator[stats.Claim]:
        gaps = rows["estimate"] - rows["theory"]
        if name == SOURCE:
            yield self._tends_to("log Z / N tends to extr S", rows, gaps)
            plain = self._tends_to("It is the plain GP's", rows, rows["estimate"] - rows["gp"])
            yield stats.Differs("log Z / N misses the plain GP's value", plain)
            return
        # A tail's probability has the prefactor 1/√N of Bahadur and Rao.
        gaps -= np.log(rows["width"]) / (2 * rows["width"])
        yield self._tends_to(f"−log Pr / N tends to the rate at {name:g} × the limit", rows, gaps)

    def analyse(self, tallies: dict[Key, Tally]) -> Findings:
        tables: dict[str, list[Row]] = {"free_energy": [], "tails": []}
        claims: list[stats.Claim] = []
        for name in self.events:
            if rows := list(self._rows(name, tallies)):
                tables["free_energy" if name == SOURCE else "tails"] += rows
                claims += self._claims(name, pd.DataFrame(rows))
        tables |= {"action": self._surface(), "rate": self._rate_curve()}
        note = "A source on every neuron moves the kernels, which a plain Gaussian process ignores."
        return Findings(tables, notes=[note], claims=claims)

    def _surface(self) -> list[Row]:
        """S over (K¹, λ¹). With the later tilts at zero, only layer 1 contributes."""
        typical, layer = float(self.limit[1]), self.chain.layers[0]
        variance = self.chain.covariance(1, self.limit[0])
        rows: list[Row] = []
        for tilt in np.linspace(-0.3, 0.3, 25) / max(typical, float(variance) / 2):
            try:
                log_z = float(nngp.log_single_site(layer.activation, variance, tilt))
            except ValueError:
                continue  # outside the domain
            kernels = np.linspace(0.2, 1.8, 25) * typical
            rows += [
                {
                    "kernel": k,
                    "tilt": tilt,
                    "action": layer.ratio * (log_z - tilt * k / 2),
                    "limit": typical,
                }
                for k in kernels
            ]
        return rows

    def _rate_curve(self) -> list[Row]:
        multiples = np.geomspace(min(1, *self.tails), max(1, *self.tails), 9).tolist()
        return [
            {"multiple": each, "rate": nngp.rate(self.net, self.x, each * self.limit[-1]).value}
            for each in sorted({1.0, *multiples})
        ]

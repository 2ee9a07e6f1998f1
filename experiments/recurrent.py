"""Tied and untied weights share a limit at equal times. Where do they differ?"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

import nngp_torch as nngp
from nngp_torch import stats
from nngp_torch.lab import Experiment, Findings, Row, Study
from nngp_torch.sampling import ALL_NEURONS, Tally

from .figures.recurrent import plot
from .series import by_series

Key = tuple[str, int]  # "tied" or "untied", and the width

MARGIN = 0.02
MOST_STEPS = 200
ROUNDING = 1e-7  # of single precision, below which no relative error can be trusted


@dataclass
class Recurrent(Experiment):
    """The kernel of the first input between all pairs of times."""

    neurons = ALL_NEURONS
    plot = staticmethod(plot)

    def __post_init__(self) -> None:
        net, self.x = self.job.net, self.job.inputs()[:1]
        if not isinstance(net, nngp.RNN) or not 2 <= net.depth <= MOST_STEPS:
            raise ValueError(
                f"network must be rnn, with 2 to {MOST_STEPS} steps, for experiment=recurrent"
            )
        self.nets = {"tied": net.replace(tied=True), "untied": net.replace(tied=False)}
        self.activations = [layer.activation for layer in net.layers]

    def studies(self) -> dict[Key, Study]:
        return {
            (kind, n): Study(net, self.x, n, {"weights": kind})
            for n in self.job.widths
            for kind, net in self.nets.items()
        }

    @cached_property
    def limits(self) -> dict[str, Tensor]:
        return {kind: nngp.time_kernels(net, self.x)[..., 0, 0] for kind, net in self.nets.items()}

    def prepare(self) -> None:
        _ = self.limits

    def measure(self, chunk: nngp.Chunk) -> dict[str, Tensor]:
        steps = zip(self.activations, chunk.h.values())
        a = torch.stack([activation(h[..., 0]) for activation, h in steps], 1)  # [draws, T, n]
        gap = chunk.kernels[:, 1:, 0, 0] - self.limits["tied"].diagonal().to(a)
        return {"kernel": a @ a.mT / a.shape[-1], "square_gap": gap.square()}

    def analyse(self, tallies: dict[Key, Tally]) -> Findings:
        times: list[Row] = []
        fluctuations: list[Row] = []
        for (kind, width), tally in tallies.items():
            times += self._time_rows(kind, width, tally)
            fluctuations += self._fluctuation_rows(kind, width, tally)
        tables = {"time_kernel": times, "fluctuations": fluctuations}
        note = "The two limits are equal at equal times. At finite width the two networks differ."
        claims = [*self._on_the_limits(tallies), *self._on_the_fluctuations(tallies)]
        return Findings(tables, notes=[note], claims=claims)

    def _time_rows(self, kind: str, width: int, tally: Tally) -> list[Row]:
        mean, stderr, limit = tally["kernel"].mean, tally["kernel"].stderr, self.limits[kind]
        return [
            {
                "weights": kind,
                "width": width,
                "t": t + 1,
                "s": s + 1,
                "estimate": float(mean[t, s]),
                "stderr": float(stderr[t, s]),
                "theory": float(limit[t, s]),
            }
            for t, s in np.ndindex(limit.shape)
        ]

    def _fluctuation_rows(self, kind: str, width: int, tally: Tally) -> list[Row]:
        gap = tally["square_gap"]
        square_size = nngp.entry_sizes(self.limits["tied"]).diagonal() ** 2
        estimates, errors = width * gap.mean / square_size, width * gap.stderr / square_size
        return [
            {
                "width": width,
                "layer": step,
                "quantity": f"N × relative variance, {kind}",
                "estimate": float(estimate),
                "stderr": float(error),
            }
            for step, (estimate, error) in enumerate(zip(estimates, errors), start=1)
        ]

    def _on_the_limits(self, tallies: dict[Key, Tally]) -> Iterator[stats.Claim]:
        size = nngp.entry_sizes(self.limits["tied"])
        equal = torch.eye(len(size), dtype=torch.bool)
        for kind, own in by_series(tallies).items():
            kernels, widths = [t["kernel"] for t in own.values()], self.widths_by_layer(own)[-1]
            gaps = torch.stack([(kernel.mean - self.limits[kind]) / size for kernel in kernels])
            errors = torch.stack([kernel.stderr / size + ROUNDING for kernel in kernels])
            for where, mask in (("at equal times", equal), ("across times", ~equal)):
                statement = f"{kind.capitalize()} weights reach their limit {where}"
                yield stats.TendsToZero(
                    statement, widths, gaps[:, mask], errors[:, mask], margin=MARGIN
                )

    def _on_the_fluctuations(self, tallies: dict[Key, Tally]) -> Iterator[stats.Claim]:
        """The mean square distance of the last step's kernel from the limit."""
        both = [n for n in self.job.widths if ("tied", n) in tallies and ("untied", n) in tallies]
        if not both:
            return
        tied, untied = ([tallies[kind, n]["square_gap"] for n in both] for kind in self.nets)
        units = np.array([max(float(each.mean[-1]), 1e-300) for each in untied])
        differences = [float(a.mean[-1] - b.mean[-1]) for a, b in zip(tied, untied)]
        errors = [float(torch.hypot(a.stderr[-1], b.stderr[-1])) for a, b in zip(tied, untied)]
        widths = self.widths_by_layer({("tied", n): tallies["tied", n] for n in both})[-1]
        alike = stats.IsZero(
            "They fluctuate alike",
            widths,
            differences / units,
            errors / units + ROUNDING,
            margin=0.1,
            what="the relative difference of their variances",
        )
        yield stats.Differs("Tied and untied kernels fluctuate differently", alike)

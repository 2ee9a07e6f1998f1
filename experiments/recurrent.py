"""Tied and untied weights share a limit at equal times. Where do they differ?"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

import nngp_torch as nngp
from nngp_torch.inputs import entry_sizes
from nngp_torch.lab import Experiment, Findings, Study, Verdict
from nngp_torch.options import MAX_WIDTH
from nngp_torch.sampling.accumulators import Tally
from nngp_torch.stats.claims import rule_on_agreement, rule_on_limit
from nngp_torch.stats.verdicts import Judge

from .figures.recurrent import plot

MARGIN = 0.02
DEEPEST = 0.2


@dataclass
class Recurrent(Experiment):
    """The kernel of the first input between all pairs of times."""

    neurons = MAX_WIDTH
    plot = staticmethod(plot)

    def __post_init__(self) -> None:
        net, self.x = self.job.net, self.job.inputs()[:1]
        if not isinstance(net, nngp.RNN) or not 2 <= net.depth <= 200:
            raise ValueError("network must be rnn, with 2 to 200 steps, for experiment=recurrent")
        self.nets = {"tied": net.replace(tied=True), "untied": net.replace(tied=False)}

    def studies(self) -> dict[Any, Study]:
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
        a = chunk.net.layers[0].activation(torch.stack([h[..., 0] for h in chunk.h.values()], 1))
        gap = chunk.kernels[:, 1:, 0, 0] - self.limits["tied"].diagonal().to(a)
        return {"kernel": a @ a.mT / a.shape[-1], "square_gap": gap.square()}

    def analyse(self, tallies: dict[Any, Tally]) -> Findings:
        times, spread, verdicts, judge = [], [], [], Judge(5, self.job.draws)
        size = entry_sizes(self.limits["tied"])
        equal = torch.eye(len(size), dtype=torch.bool)
        for (kind, n), tally in tallies.items():
            kernel, gap = tally["kernel"], tally["square_gap"]
            times += [
                {"weights": kind, "width": n, "t": t + 1, "s": s + 1}
                | {
                    name: float(each[t, s])
                    for name, each in (
                        ("estimate", kernel.mean),
                        ("stderr", kernel.stderr),
                        ("theory", self.limits[kind]),
                    )
                }
                for t, s in np.ndindex(size.shape)
            ]
            scaled = n * torch.stack([gap.mean, gap.stderr], 1) / size.diagonal()[:, None] ** 2
            spread += [
                {
                    "width": n,
                    "layer": t,
                    "quantity": f"N × relative variance, {kind}",
                    "estimate": value,
                    "stderr": error,
                }
                for t, (value, error) in enumerate(scaled.tolist(), start=1)
            ]
        for kind in dict.fromkeys(kind for kind, _ in tallies):
            found = {n: tally["kernel"] for (each, n), tally in tallies.items() if each == kind}
            gaps = torch.stack([(k.mean - self.limits[kind]) / size for k in found.values()])
            errors = torch.stack([k.stderr / size + 1e-7 for k in found.values()])
            for where, mask in (("at equal times", equal), ("across times", ~equal)):
                pair = gaps[:, mask].numpy(), errors[:, mask].numpy()
                ruling = rule_on_limit(
                    judge, self.ladder(found, DEEPEST), *pair, MARGIN, "the relative difference"
                )
                verdicts.append(
                    Verdict(f"{kind.capitalize()} weights reach their limit {where}", *ruling)
                )
        last = [
            row
            for row in spread
            if (row["width"], row["layer"]) == (spread[-1]["width"], len(size))
        ]
        if len(last) == 2:
            tied, untied = last
            unit = max(untied["estimate"], 1e-12)
            difference = (
                np.array(
                    [
                        tied["estimate"] - untied["estimate"],
                        np.hypot(tied["stderr"], untied["stderr"]),
                    ]
                )
                / unit
            )
            ruling = rule_on_agreement(
                judge, difference[:1], difference[1:], 0.1, "the relative difference"
            )
            verdicts.append(
                Verdict("Tied and untied kernels fluctuate alike at finite width", *ruling)
            )
        note = (
            "The two limits are equal at equal times. At finite width the two networks differ, "
            "so the last claim may well fail."
        )
        return Findings({"time_kernel": times, "fluctuations": spread}, verdicts, [note])

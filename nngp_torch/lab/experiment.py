"""What an experiment is: `measure`, `analyse` and `plot`. The lab runs the loop around them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, TypeAlias

import pandas as pd
from numpy.typing import ArrayLike
from torch import Tensor

from ..display import Displayed, Overview
from ..networks.network import Network
from ..sampling.accumulators import Accumulator, Tally
from ..sampling.chains.problem import ChainProblem
from ..sampling.importance.tilted import Proposal
from ..sampling.summaries import Summariser
from ..stats.claims import Claim
from ..stats.expansion import widths_by_layer
from ..stats.rule import judge
from ..stats.verdicts import Answers, Verdict, Verdicts
from ..stats.widths import Widths
from .job import Job
from .overviews import named_table, run_overview
from .style import Plot

Row: TypeAlias = dict[str, Any]  # by column
Table: TypeAlias = pd.DataFrame | Sequence[Row] | Mapping[str, ArrayLike]
Tables: TypeAlias = Mapping[str, pd.DataFrame]  # as they are read back, by name
StudyKey: TypeAlias = Any  # each experiment chooses its own: a width, or a tuple of settings


@dataclass(frozen=True)
class Study:
    """A population of networks to draw."""

    net: Network
    x: Tensor
    width: int
    label: Row = field(default_factory=dict)  # table columns that tell it from others
    proposal: Callable[[], Proposal] | None = None  # for importance sampling in place of the prior
    chains: ChainProblem | None = None  # for Markov chains on a posterior in place of the prior
    backward: bool = False  # whether chunks also hold the NTK and the gradients

    def columns(self, layer: int | None = None) -> Row:
        """The leading columns of a table row about `layer`."""
        widths = self.net.widths(self.width)[:layer]
        return self.label | {
            "width": self.width,
            "layer": layer,
            "n": widths[-1] if layer else None,
            "sum_inverse_width": sum(1 / n for n in widths),
        }


@dataclass
class Findings(Displayed):
    """Each table is a data frame, a list of rows, or columns by name. Each of the `claims` adds a verdict.

    `arrays` holds tensors, arrays or lists of numbers that are too large for a table.
    """

    tables: Mapping[str, Table]
    verdicts: list[Verdict] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    arrays: Mapping[str, object] = field(default_factory=dict)
    claims: list[Claim] = field(default_factory=list)
    answers: Answers | None = None

    def __post_init__(self) -> None:
        self.verdicts = Verdicts([*self.verdicts, *judge(self.claims)])

    def _overview(self) -> Overview:
        notes = [*(self.answers.sentences if self.answers else ()), *self.notes]
        return run_overview("Findings", [v.record for v in self.verdicts], notes, self.tables)

    def to_frame(self, name: str | None = None) -> pd.DataFrame:
        """The verdicts, or the table of this `name`."""
        return named_table(name, self.tables, [v.record for v in self.verdicts])


@dataclass
class Experiment:
    """Subclass it as a dataclass, whose fields are the keys under `experiment` in the config."""

    job: Job
    # Whether `analyse` may use all cores, at the cost of its last bits.
    large_matrices: ClassVar[bool] = False
    fits_variances: ClassVar[bool] = False  # whether it heeds `job.variances_to_fit`
    neurons: ClassVar[int] = 0  # how many of each layer `measure` reads
    first_draws: ClassVar[int] = 400  # of each study, with which `draws=auto` starts

    def studies(self) -> dict[StudyKey, Study]:
        """The networks to draw: by default the job's network at each width, keyed by width."""
        return {n: Study(self.job.net, self.job.inputs(n), n) for n in self.job.widths}

    @cached_property
    def studies_by_key(self) -> dict[StudyKey, Study]:
        """What `studies` returned. It is called only once."""
        return self.studies()

    def as_drawn(self, study: Study) -> Study:
        """For what is too slow to find while jobs are planned, such as fitted variances.

        The result has the study's layers and width, and no more inputs.
        """
        return study

    def widths_by_layer(self, tallies: Mapping[StudyKey, Tally]) -> list[Widths]:
        """For claims about each layer, from the tallies of studies that differ only in width."""
        studies = [self.as_drawn(self.studies_by_key[key]) for key in tallies]
        draws = min(tally.draws for tally in tallies.values())
        return widths_by_layer(studies[0].net, studies[0].x, [s.width for s in studies], draws)

    def check_memory(self) -> None:
        """Refuse if the experiment's own arrays can't fit."""

    def prepare(self) -> None:
        """Work that should succeed, or fail, before any network is drawn."""

    def summariser(self, study: Study) -> Summariser | None:
        """What gives `chunk.summaries`: for sums over all neurons, far quicker than holding them."""
        return None

    def upgraded(self, study: Study, stored: Tally) -> Tally:
        """A tally that an earlier release may have stored, as `measure` would give it now."""
        return stored

    def measure(self, chunk: Any) -> Mapping[str, Tensor | Accumulator]:
        """Named tensors [len(chunk), ...], as for `observe`, or ready accumulators.

        `chunk` is a `Chunk`. For a study with a `proposal` it is the weighted draws of that, and for
        one with `chains` it is `ChainDraws`.
        """
        return {}

    def analyse(self, tallies: dict[StudyKey, Tally]) -> Findings:
        """Tables and verdicts. In an unfinished run, some studies have no tally yet."""
        raise NotImplementedError(f"{type(self).__name__} must define analyse")

    @staticmethod
    def plot(tables: Tables) -> Iterable[Plot]:
        """Figures from the tables alone, so that they can be redrawn from disk."""
        return ()

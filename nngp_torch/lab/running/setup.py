"""A config as objects that are ready to run."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, cast

from ...memory import require_memory
from ...sampling.accumulators import Tally
from ...sampling.blocks import Blocks
from ...sampling.chains.sets import DRAWS_FOR_A_SET, ChainSets
from ...sampling.chunk import Chunk
from ...sampling.ensemble import Ensemble
from ...sampling.importance.tilted import TiltedEnsemble
from ...sampling.observing import Observer, observed
from ...stats.looks import looking
from ...workers import exact_arithmetic, pick_device
from ..config.building import build_experiment, build_job
from ..config.critical_variance import with_critical_resolved
from ..config.schema import AUTO, FREE_KEYS, Config, flatten, normalised, sizes_of
from ..config.user_code import CodeLoader
from ..data.dataset import Dataset
from ..experiment import Experiment, Findings, Study, StudyKey
from ..job import Job
from ..observables import measure_observables
from ..store.folder import Folder, reference_width
from ..store.identity import Identity

_WORK_OF_ANY_DRAW = 500  # beside the numbers that it makes


@dataclass(frozen=True)
class Setup:
    """A job, the experiment that was made for it, and the user's observables.

    `job` is as it was asked for. The experiment's own has the widths and draws that auto chose.
    """

    job: Job
    experiment: Experiment
    studies: dict[StudyKey, Study]
    observables: list[Observer]
    identity: Identity
    code: CodeLoader
    draws: dict[StudyKey, int]  # to be made

    @classmethod
    def of(
        cls, config: Config, data: Dataset | None = None, code: CodeLoader | None = None
    ) -> Self:
        """With `data` in place of the config's. Raises `ValueError`, naming the key of a bad value."""
        config, code = normalised(config), code or CodeLoader()
        config = with_critical_resolved(config, code)
        job = build_job(config, code, data)
        observables = [code.load("observables", spec) for spec in config["observables"]]
        experiment = build_experiment(_with_numbers(job, job.widths), code)
        studies = experiment.studies_by_key
        if observables and any(study.proposal for study in studies.values()):
            raise ValueError(
                "observables can't be measured here: this experiment draws tilted networks"
            )
        if observables and any(study.chains for study in studies.values()):
            raise ValueError("observables can't be measured here: this run uses Markov chains")
        settings = {key: value for key, value in config.items() if key not in FREE_KEYS}
        identity = Identity(
            dict(flatten(settings)), dict(code.digests), dict(code.file_digests), job.data.digest()
        )
        draws = experiment.first_draws if config["draws"] == AUTO else config["draws"]
        return cls(
            job, experiment, studies, observables, identity, code, dict.fromkeys(studies, draws)
        )

    @property
    def is_auto(self) -> bool:
        return bool(self.job.config["draws"] == AUTO)

    @property
    def sizes(self) -> Config:
        return sizes_of(self.job.config)

    @cached_property
    def names(self) -> dict[StudyKey, str]:
        """Of the studies: a width, and a place among those of that width. Other widths change none."""
        names, seen = {}, Counter[int]()
        for key, study in self.studies.items():
            names[key] = f"{study.width}.{seen[study.width]}"
            seen[study.width] += 1
        return names

    @property
    def draws_by_name(self) -> dict[str, int]:
        return {self.names[key]: draws for key, draws in self.draws.items() if draws}

    @property
    def draws_by_width(self) -> dict[int, int]:
        """The most of any study, for the widths that have some."""
        return dict(sorted((self.studies[k].width, n) for k, n in self.draws.items() if n))

    def draws_from(self, by_name: Mapping[str, int]) -> dict[StudyKey, int]:
        """For auto: these, but at least the first draws at each width that was asked for."""
        added = set(self.experiment.job.widths) - set(self.job.widths)
        first = self.experiment.first_draws
        return {
            key: max(by_name.get(self.names[key], 0), 0 if study.width in added else first)
            for key, study in self.studies.items()
        }

    def in_whole_sets(self, draws: dict[StudyKey, int]) -> dict[StudyKey, int]:
        """Rounded up where there are Markov chains: a part of a set costs as much as all of it."""
        return {
            key: count + (-count % DRAWS_FOR_A_SET if self.studies[key].chains else 0)
            for key, count in draws.items()
        }

    def with_draws(self, draws: dict[StudyKey, int]) -> Self:
        return replace(self, draws=draws)

    def with_widths(self, widths: Iterable[int], began_with: int | None = None) -> Self:
        """With the experiment made anew for them."""
        own, widths = self.experiment.job, sorted(set(widths))
        began_with = began_with or own.reference_width
        if (widths, began_with) == (own.widths, own.reference_width):
            return self
        job = replace(_with_numbers(self.job, widths), began_with=began_with)
        experiment = build_experiment(job, self.code)
        studies = experiment.studies_by_key
        return replace(
            self, experiment=experiment, studies=studies, draws=dict.fromkeys(studies, job.draws)
        )

    def in_folder(self, folder: Folder) -> Self:
        """As it continues what the folder holds."""
        progress = folder.progress if self.is_auto else None
        widths = [*self.job.widths, *(progress.added_widths if progress else ())]
        setup = self.with_widths(widths, reference_width(folder.require_manifest()))
        return setup.with_draws(setup.draws_from(progress.planned)) if progress else setup

    def analyse(self, tallies: dict[StudyKey, Tally], look: int | None) -> Findings:
        """`look` counts the times that auto has judged, this one included."""
        experiment = self.experiment
        if self.is_auto:
            config = experiment.job.config | {"draws": min(self.draws[key] for key in tallies)}
            experiment.job = replace(experiment.job, config=config)
        with exact_arithmetic(keep_threads=experiment.large_matrices), looking(look):
            return experiment.analyse(tallies)

    def work(self, width: int, device: str) -> float:
        """Of one draw of each study of this width, roughly. It doesn't depend on the clock."""
        total = 0
        for study in (study for study in self.studies.values() if study.width == width):
            if study.proposal or study.chains:
                total += len(study.x) * sum(study.net.widths(width))
            else:
                total += cast(Ensemble, self.ensemble(study, device)).work
            total += _WORK_OF_ANY_DRAW
        return total

    def ensemble(self, study: Study, device: str | None = None) -> Blocks:
        """The study's networks, on the config's device unless another is given."""
        config, seed = self.job.config, self.job.seed
        device = device or config["device"]
        if study.proposal:
            return TiltedEnsemble(study.proposal(), study.width, seed, device)
        if study.chains:
            return ChainSets(study.chains, seed, device)
        options = seed, config["method"], device, config["dtype"]
        return Ensemble(study.net, study.x, study.width, *options, backward=study.backward)

    def ensemble_to_measure(self, study: Study, device: str | None = None) -> Blocks:
        """One whose chunks hold what the experiment reads."""
        study = self.experiment.as_drawn(study)
        ensemble = self.ensemble(study, device)
        ensemble.summariser = self.experiment.summariser(study)
        ensemble.keep(self.experiment.neurons)
        return ensemble

    def measure(self, chunk: Chunk) -> Tally:
        own = observed(self.experiment.measure, chunk)
        return Tally(own | measure_observables(self.observables, chunk))

    def sampled_tally(self, study: Study, draws: int, device: str | None = None) -> Tally:
        """The measurements of the study's first `draws` networks, which aren't stored."""
        return self.ensemble_to_measure(study, device).tally(self.measure, range(draws))

    def check_resources(self, wanted: str | None = None) -> None:
        """Refuse now what would fail later for want of a device or of memory."""
        self.experiment.check_memory()
        device = pick_device(wanted or self.job.config["device"])
        for study in self.studies.values():
            if not study.proposal:
                with exact_arithmetic():  # waking other threads would take longer than this
                    needed = self.ensemble(study, str(device)).bytes_for_a_block(
                        self.experiment.neurons
                    )
                require_memory(needed, device, "the widths, network.depth or data.points")


def _with_numbers(job: Job, widths: list[int]) -> Job:
    """For an experiment, which never sees draws=auto."""
    draws = Experiment.first_draws if job.config["draws"] == AUTO else job.config["draws"]
    return replace(job, config=job.config | {"widths": widths, "draws": draws})

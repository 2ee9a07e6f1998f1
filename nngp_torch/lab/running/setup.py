"""A config as objects that are ready to run."""

from dataclasses import dataclass
from typing import Self

from ...memory import require_memory
from ...sampling.accumulators import Tally
from ...sampling.blocks import Blocks
from ...sampling.chains.sets import ChainSets
from ...sampling.chunk import Chunk
from ...sampling.ensemble import Ensemble
from ...sampling.importance.tilted import TiltedEnsemble
from ...sampling.observing import Observer, observed
from ...workers import exact_arithmetic, pick_device
from ..config.building import build_experiment, build_job
from ..config.schema import FREE_KEYS, Config, flatten, normalised
from ..config.user_code import CodeLoader
from ..data.dataset import Dataset
from ..experiment import Experiment, Study, StudyKey
from ..job import Job
from ..observables import measure_observables
from ..store.identity import Identity


@dataclass(frozen=True)
class Setup:
    """A job, the experiment that was made for it, and the user's observables."""

    job: Job
    experiment: Experiment
    studies: dict[StudyKey, Study]
    observables: list[Observer]
    identity: Identity

    @classmethod
    def of(
        cls, config: Config, data: Dataset | None = None, code: CodeLoader | None = None
    ) -> Self:
        """With `data` in place of the config's. Raises `ValueError`, naming the key of a bad value."""
        config, code = normalised(config), code or CodeLoader()
        job = build_job(config, code, data)
        observables = [code.load("observables", spec) for spec in config["observables"]]
        experiment = build_experiment(job, code)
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
        return cls(job, experiment, studies, observables, identity)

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
        ensemble = self.ensemble(study, device)
        ensemble.summariser = self.experiment.summariser(study)
        ensemble.keep(self.experiment.neurons)
        return ensemble

    def measure(self, chunk: Chunk) -> Tally:
        own = observed(self.experiment.measure, chunk)
        return Tally(own | measure_observables(self.observables, chunk))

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

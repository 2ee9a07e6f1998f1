"""Running a job without a folder, figures or a report."""

from functools import reduce

from ...sampling.accumulators import Tally
from ..config.schema import Config
from ..experiment import Findings, Study
from .setup import Setup


def analyse(config: Config) -> Findings:
    """Draw the networks of a config from `compose`, and return its experiment's findings."""
    setup = Setup.of(config)
    setup.experiment.prepare()
    tallies = {
        key: sampled_tally(setup, study, setup.job.draws).to("cpu")
        for key, study in setup.studies.items()
    }
    return setup.experiment.analyse(tallies)


def sampled_tally(setup: Setup, study: Study, draws: int, device: str | None = None) -> Tally:
    """The measurements of the study's first `draws` networks."""
    parts: list[Tally] = []
    ensemble = setup.ensemble(study, device)
    ensemble.keep(setup.experiment.neurons)
    ensemble.run(setup.measure, parts.append, range(draws))
    return reduce(Tally.merged, parts)

"""Running a job without a folder, figures or a report."""

from ...sampling.accumulators import Tally
from ..config.schema import Config
from ..experiment import Findings, Study
from ..store.arrays import Symmetric
from .setup import Setup


def analyse(config: Config) -> Findings:
    """Draw the networks of a config from `compose`, and return its experiment's findings."""
    setup = Setup.of(config)
    setup.experiment.prepare()
    tallies = {
        key: sampled_tally(setup, study, setup.job.draws).to("cpu")
        for key, study in setup.studies.items()
    }
    findings = setup.experiment.analyse(tallies)
    findings.arrays = {
        name: array.whole() if isinstance(array, Symmetric) else array
        for name, array in findings.arrays.items()
    }
    return findings


def sampled_tally(setup: Setup, study: Study, draws: int, device: str | None = None) -> Tally:
    """The measurements of the study's first `draws` networks."""
    total = Tally()

    def receive(part: Tally) -> None:
        nonlocal total
        total = total.merged(part)

    setup.ensemble_to_measure(study, device).run(setup.measure, receive, range(draws))
    return total

"""Running a job without a folder, figures or a report."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..config.schema import Config
from ..experiment import Findings
from ..store.arrays import Symmetric
from ..store.folder import Folder
from .planning import begin_run
from .resolving import Resolver, why_it_stopped
from .setup import Setup


def analyse(config: Config) -> Findings:
    """Draw the networks of a config from `compose`, and return its experiment's findings."""
    setup = Setup.of(config)
    if setup.is_auto:
        with temporary_resolver(setup) as resolver:
            findings = resolver.run()
        note = why_it_stopped(resolver.setup, resolver.progress, findings.verdicts)
        findings.notes.insert(0, note)
    else:
        setup.experiment.prepare()
        tallies = {
            key: setup.sampled_tally(study, setup.draws[key]).to("cpu")
            for key, study in setup.studies.items()
        }
        findings = setup.experiment.analyse(tallies)
    findings.arrays = {
        name: array.whole() if isinstance(array, Symmetric) else array
        for name, array in findings.arrays.items()
    }
    return findings


@contextmanager
def temporary_resolver(setup: Setup, work_of_draws: int | None = None) -> Iterator[Resolver]:
    with tempfile.TemporaryDirectory(prefix="nngp-") as path:
        folder = Folder(Path(path))
        begin_run(setup, folder, {})
        yield Resolver(setup, folder, setup.job.config["device"], work_of_draws)

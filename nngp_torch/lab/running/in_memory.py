"""Drawing a study's networks without storing them."""

from ...sampling.accumulators import Tally
from ..experiment import Study
from .setup import Setup


def sampled_tally(setup: Setup, study: Study, draws: int, device: str | None = None) -> Tally:
    """The measurements of the study's first `draws` networks."""
    total = Tally()

    def receive(part: Tally) -> None:
        nonlocal total
        total = total.merged(part)

    setup.ensemble_to_measure(study, device).run(setup.measure, receive, range(draws))
    return total

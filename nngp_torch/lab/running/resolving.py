"""`draws=auto`: drawing and judging in turn, until the claims are resolved or the budget is spent."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict

from ...options import MAX_DRAWS, MAX_WIDTH
from ...stats.verdicts import NOT_RESOLVED, Verdict
from ..experiment import Findings, StudyKey
from ..store.folder import Folder
from ..store.progress import BUDGET_SPENT, NO_CURE, RESOLVED, Progress
from .allotting import Allotter, ByWidth
from .sampling import Advance, sample_missing, stores, study_names
from .setup import Setup

_LEAST_SHARE = 0.05  # of the budget; a smaller rest isn't worth another look


def open_claims(verdicts: list[Verdict], named: list[str]) -> list[Verdict]:
    """The unresolved ones among those whose words include one of the `named`, or among all."""

    def matching(words: str) -> list[Verdict]:
        found = [each for each in verdicts if words.lower() in each.claim.lower()]
        if words and not found:
            claims = "; ".join(dict.fromkeys(each.claim for each in verdicts)) or "none"
            raise ValueError(f"resolve: no claim has the words {words!r}; the claims are: {claims}")
        return found

    wanted = {id(each): each for words in named or [""] for each in matching(words)}
    return [each for each in wanted.values() if each.verdict == NOT_RESOLVED]


def why_it_stopped(setup: Setup, progress: Progress, verdicts: list[Verdict]) -> str:
    """A note for the results."""
    config, by_width = setup.job.config, setup.draws_by_width.items()
    which = "named claim" if config["resolve"] else "claim"
    left = len(open_claims(verdicts, config["resolve"]))
    unresolved = f"{left} {which}{' is' if left == 1 else 's are'} not resolved"
    reasons = {
        RESOLVED: f"every {which} is resolved" if verdicts else "there is no claim to resolve",
        BUDGET_SPENT: f"the budget of {config['budget']:g} s is spent, and {unresolved}; "
        "a larger budget= with the same out= continues",
        NO_CURE: f"{unresolved}, and neither more draws nor any width that can be drawn here would help",
    }
    return (
        f"draws=auto stopped at look {progress.looks}: {reasons[str(progress.stopped)]}. "
        f"Draws by width: {'; '.join(f'{draws:,} at {n:,}' for n, draws in by_width)}."
    )


class Resolver:
    """Which draws it makes depends on the clock only once the budget runs short.

    With `work_of_draws`, not even then: the budget is the work of that many at each given width.
    """

    def __init__(
        self, setup: Setup, folder: Folder, device: str, work_of_draws: int | None = None
    ) -> None:
        self.setup, self._folder, self._device = setup, folder, device
        self.progress = folder.progress or Progress()
        self._work: dict[int, float] = {}
        self._work_done = 0.0
        self._budget: float = setup.job.config["budget"]
        self._clock: Callable[[], float] = time.perf_counter
        if work_of_draws:
            self._budget = work_of_draws * sum(map(self._work_at, setup.job.widths))
            self._clock = lambda: self._work_done
        self._start = self._clock() - self.progress.spent
        self._analysis = 0.0  # what the last one took of the budget

    @property
    def _spent(self) -> float:
        return self._clock() - self._start

    @property
    def _left(self) -> float:
        """For drawing: the next analysis must fit too."""
        return self._budget - self._spent - self._analysis

    def run(self, advance: Advance = lambda _: None) -> Findings:
        """The last look's findings. `setup` then has its widths and draws."""
        for findings in self.looks(advance):
            last = findings
        return last

    def looks(self, advance: Advance = lambda _: None) -> Iterator[Findings]:
        progress = self.progress
        progress.stopped = None
        self.setup.experiment.prepare()
        stored = {key: s.most_draws() for key, s in stores(self.setup, self._folder).items()}
        self._plan(
            self.setup.in_whole_sets({k: max(stored[k], self.setup.draws[k]) for k in stored})
        )
        try:
            while not progress.stopped:
                self._draw(advance)
                findings = self._look()
                yield findings
                progress.stopped = self._plan_the_next(findings.verdicts)
        finally:
            self._save()

    def _save(self) -> None:
        self.progress.spent = self._spent
        names = study_names(self.setup, self._folder.require_manifest())
        self._folder.amend_manifest({"studies": names, "progress": asdict(self.progress)})

    def _plan(self, draws: dict[StudyKey, int]) -> None:
        self.setup = self.setup.with_draws(draws)
        self.progress.planned = self.setup.draws_by_name
        self._save()

    def _draw(self, advance: Advance) -> None:
        """The planned networks, or as many as there is time for."""
        setup, by_key, shown = self.setup, stores(self.setup, self._folder), self._spent
        required = setup.draws_from(self.progress.judged)

        def stored() -> dict[StudyKey, int]:
            return {key: store.most_draws(setup.draws[key]) for key, store in by_key.items()}

        def show(_: float) -> None:
            nonlocal shown
            shown, earlier = self._spent, shown
            advance((shown - earlier) / self._budget)

        def may_stop(key: StudyKey, drawn: int) -> bool:
            return drawn >= required[key] and self._left <= 0

        before, began = stored(), self._clock()
        sample_missing(setup, self._folder, 0, self._device, show, may_stop)
        after = stored()
        work = sum((after[key] - before[key]) * self._work_of(setup, key) for key in after)
        self._work_done += work
        if work:
            self.progress.cost_of_work = (self._clock() - began) / work
        least = setup.experiment.first_draws  # a width with fewer would hold back the others
        self._plan({key: drawn if drawn >= least else 0 for key, drawn in after.items()})

    def _look(self) -> Findings:
        setup, progress, began = self.setup, self.progress, self._clock()
        progress.looks = progress.look_at(setup.draws_by_name)
        progress.judged = setup.draws_by_name
        self._save()
        tallies = {
            key: store.total(setup.draws[key])[0]
            for key, store in stores(setup, self._folder).items()
            if setup.draws[key]
        }
        findings = setup.analyse(tallies, progress.looks)
        self._analysis = self._clock() - began
        return findings

    def _plan_the_next(self, verdicts: list[Verdict]) -> str | None:
        """Or say why there is no next look."""
        unresolved = open_claims(verdicts, self.setup.job.config["resolve"])
        if not unresolved:
            return RESOLVED
        draws = self.setup.draws_by_width
        allotter = Allotter(draws, self._work_at, self.setup.experiment.first_draws)
        if not (wishes := allotter.wishes(unresolved)):
            return NO_CURE
        left, cost = self._left, self.progress.cost_of_work
        if left < _LEAST_SHARE * self._budget:
            return BUDGET_SPENT
        granted = allotter.granted(wishes, left / cost if cost else math.inf)
        if granted == draws:
            return BUDGET_SPENT
        self._grant(granted)
        return None

    def _grant(self, granted: ByWidth) -> None:
        progress = self.progress
        added = granted.keys() - self.setup.draws_by_width.keys()
        progress.added_widths = sorted({*progress.added_widths, *added})
        self.setup = setup = self.setup.with_widths(
            [*self.setup.job.widths, *progress.added_widths]
        )
        setup.experiment.prepare()
        planned = setup.draws_from(progress.planned)
        draws = {
            key: min(MAX_DRAWS, max(planned[key], granted.get(study.width, 0)))
            for key, study in setup.studies.items()
        }
        self._plan(setup.in_whole_sets(draws))

    def _work_of(self, setup: Setup, key: StudyKey) -> float:
        width = setup.studies[key].width
        return self._work_at(width) / sum(each.width == width for each in setup.studies.values())

    def _work_at(self, width: int) -> float:
        if width not in self._work:
            self._work[width] = self.setup.work(width, self._device) or self._work_if_added(width)
        return self._work[width]

    def _work_if_added(self, width: int) -> float:
        if width > MAX_WIDTH:
            return math.inf
        try:
            wider = self.setup.with_widths([*self.setup.experiment.job.widths, width])
            wider.check_resources(self._device)
            for study in wider.studies.values():
                if study.width == width and not study.chains:  # a user's module may refuse it
                    wider.ensemble(study, self._device).run(len, lambda _: None, range(1))
            return wider.work(width, self._device) or math.inf
        except ValueError:  # the network, the experiment or the memory doesn't allow it
            return math.inf

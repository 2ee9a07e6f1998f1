"""How far a run with `draws=auto` has come. Its manifest holds this."""

from dataclasses import dataclass, field

# Why it stopped. Stored runs have these words.
RESOLVED, BUDGET_SPENT, NO_CURE = "resolved", "budget spent", "no cure"


@dataclass
class Progress:
    """Numbers of draws are by the names of the studies."""

    added_widths: list[int] = field(default_factory=list)
    planned: dict[str, int] = field(default_factory=dict)
    judged: dict[str, int] = field(default_factory=dict)  # at the last look
    looks: int = 0
    spent: float = 0.0  # of the budget
    cost_of_work: float = 0.0  # the budget that a unit of work took, when last measured
    stopped: str | None = None

    def look_at(self, draws: dict[str, int]) -> int:
        """The number of a look at these draws. Judging the same ones again is no new look."""
        return self.looks if draws == self.judged else self.looks + 1

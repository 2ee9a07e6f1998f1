"""Timing and tables, for every side of the benchmark. It needs only the standard library."""

import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    device: str = "cpu"
    quick: bool = False  # tiny jobs, which show only that the benchmark runs

    @property
    def budget(self):
        """Seconds of repeated calls for one figure."""
        return 0.0 if self.quick else 0.5


def best_seconds(call, budget):
    """The shortest call within the budget, after one that warms up and compiles."""
    call()
    times = []
    while not times or sum(times) < budget:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def seconds_for_a_network(draw, budget):
    """`draw(count)` is timed at a count that takes most of the budget."""
    count = 32 if budget else 512  # without a budget, enough for an honest error
    while (seconds := best_seconds(lambda count=count: draw(count), 0)) < budget / 2:
        count = int(count * min(32, 0.8 * budget / seconds))
    return min(seconds, best_seconds(lambda: draw(count), budget)) / count


def figure(number):
    """Three digits, without an exponent."""
    if number is None:
        return ""
    rounded = float(f"{number:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:g}"


def table(headings, rows):
    """In Markdown."""
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)

"""Timing shared by every side of the benchmark. It needs only the standard library."""

import time


def best_seconds(call, budget=2.0):
    """The shortest of at least two timed calls, after one that warms up and compiles."""
    call()
    times, began = [], time.perf_counter()
    while len(times) < 2 or time.perf_counter() - began < budget:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def table(title, headings, rows):
    """Print Markdown."""
    lines = [headings, ["---"] * len(headings), *rows]
    print(
        f"\n{title}\n",
        *("| " + " | ".join(map(str, line)) + " |" for line in lines),
        sep="\n",
        flush=True,
    )

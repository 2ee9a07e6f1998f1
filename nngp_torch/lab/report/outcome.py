"""Verdicts and errors, condensed for people."""

from collections.abc import Iterable
from itertools import groupby
from typing import Any

from ...stats.verdicts import STATUSES


def one_line(error: BaseException) -> str:
    text = " ".join(str(error).split())
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return text if isinstance(error, ValueError) and text else f"{type(error).__name__}: {text}"


def layer_ranges(layers: Iterable[int | None]) -> str:
    """1, 2, 3, 7 as "1–3, 7"."""
    numbered = enumerate(sorted(layer for layer in layers if layer is not None))
    runs = [[n for _, n in run] for _, run in groupby(numbered, lambda pair: pair[1] - pair[0])]
    parts = [f"{run[0]}–{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    return ", ".join(parts if len(parts) < 6 else [*parts[:4], "…", parts[-1]])


def _distance_from_holding(verdict: dict[str, Any]) -> list[float]:
    """Larger widths are a dearer cure than more draws. Stored runs may lack all but the layer."""
    return [verdict.get(key) or 0 for key in ("width_needed", "draws_needed", "bound", "layer")]


def condensed(verdicts: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """One row for each claim and verdict, with its layers, and the reason of the worst."""
    groups: dict[str, dict[str, list[dict[str, Any]]]] = {}
    for verdict in verdicts:
        groups.setdefault(verdict["claim"], {}).setdefault(verdict["verdict"], []).append(verdict)
    rows = []
    for members in (each for claim in groups.values() for each in claim.values()):
        worst = max(members, key=_distance_from_holding)
        reason = worst["reason"]
        if len(members) > 1:
            reason = f"layer {worst['layer']}: {reason}"
        rows.append(worst | {"layers": layer_ranges(m["layer"] for m in members), "reason": reason})
    return rows


def worst_by_claim(verdicts: list[dict[str, Any]]) -> dict[str, dict[str, Any]]:
    rank = {status: place for place, status in enumerate(STATUSES)}
    worst: dict[str, dict[str, Any]] = {}
    for row in condensed(verdicts):
        held = worst.setdefault(row["claim"], row)
        if rank.get(row["verdict"], 0) < rank.get(held["verdict"], 0):
            worst[row["claim"]] = row
    return worst

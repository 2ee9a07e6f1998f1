"""Verdicts and errors, condensed for people."""

from ...listing import ranges
from ...stats.verdicts import STATUSES
from ..store.files import Record


def one_line(error: BaseException) -> str:
    text = " ".join(str(error).split())
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return text if isinstance(error, ValueError) and text else f"{type(error).__name__}: {text}"


def _layers_of(verdicts: list[Record]) -> str:
    """By their names, if they have any."""
    names = {each["layer"]: each.get("name") for each in verdicts if each["layer"] is not None}
    if all(names.values()):
        return ranges(names, lambda layer: str(names[layer]), " to ")
    return ranges(names, str, "–")


def _distance_from_holding(verdict: Record) -> list[float]:
    """Larger widths are a dearer cure than more draws. Stored runs may lack all but the layer."""
    return [verdict.get(key) or 0 for key in ("width_needed", "draws_needed", "bound", "layer")]


def condensed(verdicts: list[Record]) -> list[Record]:
    """One row for each claim and verdict, with its layers, and the reason of the worst."""
    groups: dict[str, dict[str, list[Record]]] = {}
    for verdict in verdicts:
        groups.setdefault(verdict["claim"], {}).setdefault(verdict["verdict"], []).append(verdict)
    rows = []
    for members in (each for claim in groups.values() for each in claim.values()):
        worst = max(members, key=_distance_from_holding)
        reason = worst["reason"]
        if len(members) > 1:
            layer = worst.get("name") or f"layer {worst['layer']}"
            reason = f"{layer}: {reason}"
        rows.append(worst | {"layers": _layers_of(members), "reason": reason})
    return rows


def worst_by_claim(verdicts: list[Record]) -> dict[str, Record]:
    rank = {status: place for place, status in enumerate(STATUSES)}
    worst: dict[str, Record] = {}
    for row in condensed(verdicts):
        held = worst.setdefault(row["claim"], row)
        if rank.get(row["verdict"], 0) < rank.get(held["verdict"], 0):
            worst[row["claim"]] = row
    return worst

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


def worst_first(verdicts: list[Record]) -> list[Record]:
    """The rows of `condensed`. A status that an experiment has made up counts as the worst."""
    rank = {status: place for place, status in enumerate(STATUSES)}
    return sorted(condensed(verdicts), key=lambda row: rank.get(row["verdict"], 0))


def worst_by_claim(verdicts: list[Record]) -> dict[str, Record]:
    """With the claims in the order in which they were made."""
    worst: dict[str, Record] = {}
    for row in worst_first(verdicts):
        worst.setdefault(row["claim"], row)
    return {verdict["claim"]: worst[verdict["claim"]] for verdict in verdicts}


def verdicts_by_run(sweep_summary: Record) -> dict[str, list[Record]]:
    by_run: dict[str, list[Record]] = {job["run"]: [] for job in sweep_summary["jobs"]}
    for verdict in sweep_summary["verdicts"]:
        by_run[verdict["run"]].append(verdict)
    return by_run

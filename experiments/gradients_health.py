"""Where gradients vanish or explode, in plain words."""

from collections.abc import Sequence

import numpy as np

TOLERATED = 10  # the factor by which a gradient's size may differ from the last layer's


def _listed(layers: np.ndarray, names: Sequence[str]) -> str:
    """Runs of neighbours are given by their ends."""
    runs = np.split(layers, np.flatnonzero(np.diff(layers) > 1) + 1)
    ends = [dict.fromkeys([names[run[0]], names[run[-1]]]) for run in runs]
    return ", ".join(" to ".join(each) for each in ends)


def health(squares: np.ndarray, names: Sequence[str]) -> str:
    """From each layer's mean squared gradient."""
    alive = np.flatnonzero(squares > 0)
    if not len(alive):
        return "Gradients vanish: they are zero at every layer."
    sizes, top = np.sqrt(squares) / np.sqrt(squares[alive[-1]]), names[alive[-1]]
    findings = []
    if len(zero := np.flatnonzero(squares == 0)):
        findings.append(f"Gradients vanish: they are zero at {_listed(zero, names)}.")
    small, large = alive[sizes[alive] < 1 / TOLERATED], alive[sizes[alive] > TOLERATED]
    for verb, layers in (("vanish", small), ("explode", large)):
        if len(layers):
            worst = layers[np.abs(np.log(sizes[layers])).argmax()]
            each_layer = sizes[worst] ** (1 / (alive[-1] - worst))
            findings.append(
                f"Gradients {verb} at {_listed(layers, names)}: at {names[worst]} they have "
                f"{sizes[worst]:.3g} times their size at {top}, a factor of {each_layer:.3g} a layer."
            )
    return " ".join(findings) or (
        f"Gradients neither vanish nor explode: every layer's have from {sizes.min():#.3g} to "
        f"{sizes.max():#.3g} times their size at {top}."
    )

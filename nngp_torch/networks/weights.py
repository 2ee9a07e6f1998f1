"""Laws of the weights. Each is made from standard normals, so it runs on any device."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..arguments import ArgumentError, choice

Normals = Callable[[], Tensor]  # each call gives a fresh array


@dataclass(frozen=True)
class WeightLaw:
    """Entries have unit variance, unless theirs is infinite."""

    name: str
    entries: Callable[[Normals], Tensor] | None  # None if they aren't independent
    moments: float = math.inf  # those below this order are finite

    @property
    def gaussian(self) -> bool:
        return self.name == "gaussian"

    def __repr__(self) -> str:
        return self.name


def _student_t(degrees: float) -> WeightLaw:
    spread = degrees - 2 if degrees > 2 else degrees

    def entries(normals: Normals) -> Tensor:
        # Bailey's polar method, with the angle and the radius of two normals.
        first = normals()
        square = normals().square_().addcmul_(first, first).clamp_(min=1e-30)
        return first.mul_((square / degrees).expm1_().mul_(spread).div_(square).sqrt_())

    return WeightLaw(f"student_t({degrees:g})", entries, degrees)


LAWS = {
    "gaussian": WeightLaw("gaussian", lambda normals: normals()),
    "uniform": WeightLaw("uniform", lambda normals: normals().mul_(0.5**0.5).erf_().mul_(3**0.5)),
    "rademacher": WeightLaw(
        "rademacher", lambda normals: torch.signbit(z := normals()).to(z).mul_(2).sub_(1)
    ),
    "student_t": _student_t(5),
    "orthogonal": WeightLaw("orthogonal", None),
}


def as_law(value: Any) -> WeightLaw:
    """A name. Student's t takes its degrees of freedom as student_t(3) or student_t3."""
    if isinstance(value, WeightLaw):
        return value
    name = str(value).lower().replace("-", "_")
    if match := re.fullmatch(r"student_t[(_:]?(\d+\.?\d*)\)?", name):
        if float(match[1]) < 0.5:
            raise ArgumentError(
                "weights", f"must have at least 0.5 degrees of freedom for student_t; got {value!r}"
            )
        return _student_t(float(match[1]))
    return LAWS[choice("weights", name, LAWS)]

"""Laws of the weights. Each is made from normal or uniform numbers, so it runs on any device."""

import math
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from torch import Tensor

from ..arguments import ArgumentError, choice

if TYPE_CHECKING:  # the limit alone needs no generator
    from ..primitives.streams import Entries, Source


@dataclass(frozen=True)
class WeightLaw:
    """Entries have unit variance, unless theirs is infinite."""

    name: str
    entries: "Entries | None"  # None if they aren't independent
    moments: float = math.inf  # those below this order are finite

    @property
    def gaussian(self) -> bool:
        return self.name == "gaussian"

    def __repr__(self) -> str:
        return self.name


def _student_t(degrees: float) -> WeightLaw:
    spread = degrees - 2 if degrees > 2 else degrees

    def entries(source: "Source") -> Tensor:
        # Bailey's polar method, with the angle and the radius of two normals.
        first = source.normals()
        square = source.normals().square_().addcmul_(first, first).clamp_(min=1e-30)
        return first.mul_((square / degrees).expm1_().mul_(spread).div_(square).sqrt_())

    return WeightLaw(f"student_t({degrees:g})", entries, degrees)


LAWS = {
    "gaussian": WeightLaw("gaussian", lambda source: source.normals()),
    "uniform": WeightLaw("uniform", lambda source: source.centred_uniforms().mul_(3**0.5)),
    "rademacher": WeightLaw("rademacher", lambda source: source.centred_uniforms().sign_()),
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

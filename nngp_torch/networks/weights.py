"""Laws of the weights. Each is made from normal or uniform numbers, so it runs on any device."""

import math
import re
from dataclasses import dataclass
from functools import partial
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

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return repr(self.name)


# Named functions, so that a network can be pickled.
def _gaussian(source: "Source") -> Tensor:
    return source.normals()


def _uniform(source: "Source") -> Tensor:
    return source.centred_uniforms().mul_(3**0.5)


def _rademacher(source: "Source") -> Tensor:
    return source.centred_uniforms().sign_()


def _student_entries(degrees: float, source: "Source") -> Tensor:
    """Bailey's polar method, with the angle and the radius of two normals."""
    spread, first = degrees - 2 if degrees > 2 else degrees, source.normals()
    square = source.normals().square_().addcmul_(first, first).clamp_(min=1e-30)
    return first.mul_((square / degrees).expm1_().mul_(spread).div_(square).sqrt_())


def _student_t(degrees: float) -> WeightLaw:
    return WeightLaw(f"student_t({degrees:g})", partial(_student_entries, degrees), degrees)


LAWS = {
    "gaussian": WeightLaw("gaussian", _gaussian),
    "uniform": WeightLaw("uniform", _uniform),
    "rademacher": WeightLaw("rademacher", _rademacher),
    "student_t": _student_t(5),
    "orthogonal": WeightLaw("orthogonal", None),
}


def as_law(value: Any) -> WeightLaw:
    """The law of the weights with this name. Student's t has its degrees of freedom, as in student_t3."""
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

"""What the `convergence` experiment measures, and what it claims."""

from . import tables
from .layer_facts import layer_facts
from .limit_claims import LimitClaims
from .measurement import LimitMeasurement
from .reference import Reference
from .width_result import WidthResult

__all__ = ["LimitClaims", "LimitMeasurement", "Reference", "WidthResult", "layer_facts", "tables"]

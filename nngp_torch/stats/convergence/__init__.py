"""What the `convergence` experiment measures, and what it claims."""

from . import tables
from .answers import layer_answers
from .format_1 import upgraded
from .layer_facts import LayerFacts, layer_facts
from .limit_claims import LimitClaims
from .measurement import LimitMeasurement
from .neuron_summary import NeuronSummariser, stride_for
from .opening import opening
from .reference import COMPARED_INPUTS, Reference
from .width_result import WidthResult

__all__ = [
    "COMPARED_INPUTS",
    "LayerFacts",
    "LimitClaims",
    "LimitMeasurement",
    "NeuronSummariser",
    "Reference",
    "WidthResult",
    "layer_answers",
    "layer_facts",
    "opening",
    "stride_for",
    "tables",
    "upgraded",
]

"""What the `convergence` experiment measures, and what it claims."""

from . import tables
from .answers import LayerAnswer, layer_answers
from .format_1 import upgraded
from .layer_facts import LayerFacts, layer_facts
from .limit_claims import LimitClaims
from .measurement import LimitMeasurement
from .neuron_summary import NeuronSummariser, stride_for
from .reference import COMPARED_INPUTS, Reference
from .width_result import WidthResult

__all__ = [
    "COMPARED_INPUTS",
    "LayerAnswer",
    "LayerFacts",
    "LimitClaims",
    "LimitMeasurement",
    "NeuronSummariser",
    "Reference",
    "WidthResult",
    "layer_answers",
    "layer_facts",
    "stride_for",
    "tables",
    "upgraded",
]

"""Choosing how to draw a module, and saying once if that is the slow way."""

import warnings

from torch import Tensor

from ...networks.module import FromModule
from ...networks.modules.laws import Unreadable
from ...networks.program.operations import Tokens
from ...networks.program.program import Program
from ...options import SLOWER_SAMPLING
from .by_building import BuildingSampler
from .by_graph import GraphSampler

# Beyond these a graph is sampled about as fast, and converting it takes long.
_WIDEST, _MOST_ENTRIES = 4096, 2**20


def program_to_sample(net: FromModule, x: Tensor, width: int) -> Program | None:
    """One with exactly the module's law at this width, if there is one and it is worth finding."""
    if x[0].numel() * width > _MOST_ENTRIES or width > _WIDEST or net.graph_change:
        return None
    try:
        conversion = net.programs(x).conversion(width)
    except ValueError:
        return None
    nodes = conversion.program.nodes
    has_one_hot_features = any(isinstance(node.operation, Tokens) for node in nodes)
    return conversion.program if conversion.keeps_neurons and not has_one_hot_features else None


def module_sampler(
    net: FromModule, x: Tensor, width: int, method: str, backward: bool
) -> GraphSampler | BuildingSampler:
    sampler: GraphSampler | BuildingSampler
    try:
        sampler = GraphSampler(net.graph(width), net.survey(), x, method, backward)
        cause, effect = sampler.obstacle, "every weight is drawn"
        needs = {"method conditional": method == "conditional"}
    except Unreadable as error:
        sampler = BuildingSampler(net.survey(), x, width)  # which names the module's own errors
        cause, effect = str(error), "the module is built anew for every draw"
        needs = {
            "method conditional": method == "conditional",
            "match_width": net.match_width not in (None, width),
            "backward=True": backward,
        }
    if cause and any(needs.values()):
        feature = next(name for name, is_asked in needs.items() if is_asked)
        advice = "; empirical_ntk takes any one module" if feature == "backward=True" else ""
        raise ValueError(f"{feature} can't serve this module: {cause}{advice}")
    if cause and method == "auto" and not net.notices:
        net.notices.add(cause)
        warnings.warn(f"{SLOWER_SAMPLING}, since {effect}: {cause}.", stacklevel=2)
    return sampler

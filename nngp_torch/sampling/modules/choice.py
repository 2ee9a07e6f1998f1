"""Choosing how to draw a module, and saying once if that is the slow way."""

import warnings

from torch import Tensor

from ...networks.module import FromModule
from ...networks.modules.laws import Unreadable
from .by_building import BuildingSampler
from .by_graph import GraphSampler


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
        warnings.warn(f"Sampling is slower, since {effect}: {cause}.", stacklevel=2)
    return sampler

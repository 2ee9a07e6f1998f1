"""Telling exactly parallel arguments of sign, as for blank patches or a shared prefix.

Sign turns an error ε of a correlation near ±1 into √ε, so these must not be left to rounding.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ..rules.base import Entries, Rule
from ..rules.channels import ChannelAverage, Gram, Sum, Weights
from ..rules.nonlinear import Activate, Rescale
from ..rules.sites import SiteAverage
from ..statistics import Statistics
from .close_pairs import input_gaps
from .growth import ROUNDING

_ENTRIES_AT_ONCE = 2**20


def exactly_parallel(
    rules: Sequence[Rule], slot: int, rho: Tensor, candidates: Tensor, at: Entries
) -> Tensor:
    """Those of the `candidates` whose correlation `rho`, in a Gaussian slot, is exactly ±1.

    They must have inherited no error, so that earlier activations are exactly parallel for them.
    """
    exact, count = torch.zeros_like(candidates), math.prod(at.sites)
    for side in (1, -1):
        chosen = candidates & (side * rho > 0)
        if not chosen.any():
            continue
        vectors, places = [], []
        for index, orientation in zip(at.indices, (1, side)):
            flat = index.expand_as(rho)[chosen]
            inputs, numbers = (flat // count).unique(return_inverse=True)
            features = _vectors(rules, slot, at.statistics, inputs, orientation)
            if features is None:
                return exact
            vectors.append(features.flatten(0, -2))
            chunk = max(1, _ENTRIES_AT_ONCE // features.shape[-1])
            places.append((numbers * count + flat % count).split(chunk))
        left, right = vectors
        gaps = [input_gaps(left[rows], right[columns])[0] for rows, columns in zip(*places)]
        exact[chosen] = torch.cat(gaps) < ROUNDING**2
    return exact


def _vectors(
    rules: Sequence[Rule], slot: int, statistics: Statistics, inputs: Tensor, orientation: int
) -> Tensor | None:
    """Vectors [inputs, *sites, any] whose products are a slot's kernel, or None if we know none.

    An earlier activation is one coordinate: its norm, with the sign of `orientation`.
    """
    needed = {slot}
    for rule in reversed(rules[: slot + 1]):
        if rule.slot in needed and not isinstance(rule, Activate):
            needed.update(rule.sources)
    vectors: dict[int, Tensor] = {}
    for rule in (rules[each] for each in sorted(needed)):
        if isinstance(rule, Activate):
            norm = statistics.variances[rule.slot][inputs].sqrt()
            vectors[rule.slot] = orientation * norm[..., None]
            continue
        result = _mapped(rule, [vectors[each] for each in rule.sources], statistics, inputs)
        if result is None:
            return None
        vectors[rule.slot] = result
    return vectors[slot]


def _mapped(
    rule: Rule, sources: Sequence[Tensor], statistics: Statistics, inputs: Tensor
) -> Tensor | None:
    match rule:
        case Gram():
            features = rule.features(statistics, inputs)
            return features.reshape(len(inputs), *rule.sites, -1) / features.shape[-1] ** 0.5
        case Weights():
            affine = rule.affine(statistics)
            seen = affine.window.patches(sources[0]).flatten(-2) if affine.window else sources[0]
            bias = torch.ones_like(seen[..., :1]) * affine.bias_var**0.5
            return torch.cat([seen * affine.weight_var**0.5, bias], -1)
        case Sum() if not rule.uses_means:
            return torch.cat([c * each for c, each in zip(rule.coefficients, sources)], -1)
        case ChannelAverage():
            return torch.cat([share**0.5 * each for share, each in zip(rule.shares, sources)], -1)
        case SiteAverage():
            return sources[0].flatten(1) / math.prod(rule.source_sites) ** 0.5
        case Rescale():
            return sources[0] * statistics.gains[rule.slot][inputs][..., None]
    return None

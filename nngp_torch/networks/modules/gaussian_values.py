"""Following a module's graph to see whose neurons become Gaussian at infinite width."""

from collections import defaultdict

from .graph import Call, Variable, kind_of
from .growth import PRODUCTS, SLOW, Growth, factor_of, is_a_copy, is_a_matrix
from .laws import Draw
from .products import is_lookup, product_of


class GaussianValues:
    """The variables whose neurons tend to one centred Gaussian law. Any doubt leaves one out."""

    def __init__(self, growth: Growth) -> None:
        self._growth = growth
        self._memories: set[int] = set()
        uses: dict[Draw, set[object]] = defaultdict(set)
        for call, source in growth.graph.random_sources():
            product = product_of(call)
            for piece in source.pieces:
                uses[piece.draw].add(product and product.strides)
        # A matrix that is also used transposed leaves a term that isn't Gaussian.
        self._used_in_two_ways = {draw for draw, ways in uses.items() if len(ways) > 1}
        self._sites_only: set[int] = set()  # memory with no axis of neurons

    def __contains__(self, variable: Variable) -> bool:
        return variable.memory in self._memories

    def follow(self, call: Call) -> None:
        if is_a_copy(call) and call.results[0].memory == call.sources[0].memory:
            return
        change = self._memories.add if self._is_gaussian(call) else self._memories.discard
        change(call.results[0].memory)
        if not self._growth.grows(call) and not any(source.law for source in call.sources):
            self._sites_only.add(call.results[0].memory)

    def _is_a_term(self, call: Call, value: object) -> bool:
        """Whether it is Gaussian, zero, or vanishes."""
        if not isinstance(value, Variable):
            return not value
        if value.law is None:
            return value in self if value.constant is None else not value.constant.any()
        growth, pieces = self._growth, value.law.pieces
        if any(piece.shift for piece in pieces):
            return False
        if is_lookup(call):  # the row for padding may be zeros
            return all(piece.draw.kind == "gaussian" for piece in pieces)
        if any(value.law.constants[gap].any() for gap in value.law.gaps()):
            return False
        if len({piece.scale for piece in pieces}) > 1:
            return False
        if growth.fan_in_power(call, value) > 0:
            return not any(piece.draw in self._used_in_two_ways for piece in pieces)
        is_normal = all(piece.draw.kind == "gaussian" for piece in pieces)
        return is_normal or growth.gain_power(call, value) < -SLOW

    def _is_a_factor(self, value: object) -> bool:
        """Whether it is the same for all neurons, as a norm's scale is."""
        if not isinstance(value, Variable):
            return True
        if value.constant is not None:
            return bool((value.constant == value.constant.flatten()[:1]).all())
        return value.memory in self._sites_only

    def _is_gaussian(self, call: Call) -> bool:
        kind, args, wider = kind_of(call), call.args, self._growth.wider(call)

        def are_terms(*values: object) -> bool:
            return all(self._is_a_term(call, value) for value in values)

        if is_lookup(call) or (factor_of(call) and call.sources[0].constant is None):
            return are_terms(call.sources[0])
        if kind in PRODUCTS:
            weights = [each for each in call.sources if each.law and is_a_matrix(call, each)]
            bias = args[2:3] if kind == "convolution" else args[:-2]
            return len(weights) == 1 and are_terms(*weights, *bias)
        if kind in ("add", "sub"):
            return are_terms(*args[:2])
        if kind == "mul":
            return any(are_terms(a) and self._is_a_factor(b) for a, b in (args[:2], args[1::-1]))
        if kind == "native_layer_norm":
            over_the_neurons = args[1] != wider.args[1]
            return over_the_neurons and are_terms(args[0], args[3]) and self._is_a_factor(args[2])
        if kind == "cat":
            axis = args[1] if len(args) > 1 else 0
            over_sites = call.results[0].shape[axis] == wider.results[0].shape[axis]
            return over_sites and are_terms(*args[0])
        return False

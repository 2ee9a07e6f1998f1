"""What stands between each layer of a module and a Gaussian limit, as far as its graph shows."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto

from .graph import Call, Variable
from .growth import Growth, factor_of, is_a_copy, kind_of
from .products import fan_in_of, is_lookup

_SLOW = 0.2  # a power of N below this comes from rounded sizes, or from a fixed part of a sum
_PRODUCTS = "mm", "addmm", "bmm", "baddbmm", "mv", "convolution"
MATCH_WIDTH = "set match_width=N, which keeps every variance × fan-in as it is at that width"


class Effect(Enum):
    NO_LIMIT = auto()  # the kernel diverges or vanishes
    STAYS_RANDOM = auto()  # only the mean kernel has a limit
    FEW_NEURONS = auto()  # the same, because the layer itself doesn't grow
    NOT_GAUSSIAN = auto()  # the kernel has a limit, but not that of Gaussian weights


@dataclass(frozen=True)
class Obstacle:
    effect: Effect
    kind: str  # a layer is told of the first obstacle of each kind
    cause: str  # names the parameter or the submodule
    remedy: str = ""


@dataclass(frozen=True)
class Outlook:
    """What becomes of one layer as N → ∞."""

    obstacles: tuple[Obstacle, ...] = ()
    gaussian: bool = False  # its neurons are known to tend to one centred Gaussian law

    def first(self, *effects: Effect) -> Obstacle | None:
        return next((each for each in self.obstacles if each.effect in effects), None)

    @property
    def has_limit(self) -> bool:
        return not self.first(Effect.NO_LIMIT)

    @property
    def stays_random(self) -> bool:
        return bool(self.first(Effect.STAYS_RANDOM, Effect.FEW_NEURONS))


def outlooks(growth: Growth) -> dict[str, Outlook]:
    """By layer. A value inherits the obstacles of all that it is computed from."""
    obstacles: dict[int, dict[str, Obstacle]] = defaultdict(dict)  # by memory, and by kind
    causes, laws = _Causes(growth), _GaussianValues(growth)
    for call in (call for call in growth.graph.calls if call.results):
        inherited = [each for source in call.sources for each in obstacles[source.memory].values()]
        has_weights = kind_of(call) in _PRODUCTS and any(source.law for source in call.sources)
        if has_weights or growth.grows(call):
            inherited = [_as_a_bottleneck(each) for each in inherited]
        for each in (*inherited, *causes.of(call)):
            for result in call.results:
                obstacles[result.memory].setdefault(each.kind, each)
        laws.follow(call)
    found = {}
    for name, layer in growth.graph.layers.items():
        own = Outlook(tuple(obstacles[layer.a.memory].values()))
        is_a_mixture = own.first(Effect.NO_LIMIT, Effect.STAYS_RANDOM)
        found[name] = replace(own, gaussian=layer.h in laws and not is_a_mixture)
    return found


def vanishing_parameter(growth: Growth) -> str | None:
    """The first matrix whose variance × fan-in falls with the width."""
    for call, source in growth.graph.random_sources():
        if _is_a_matrix(call, source) and growth.gain_power(call, source) < -_SLOW:
            return _name_of(call, source)
    return None


def _as_a_bottleneck(obstacle: Obstacle) -> Obstacle:
    if obstacle.effect is not Effect.FEW_NEURONS:
        return obstacle
    cause = f"a bottleneck: {obstacle.cause}"
    return Obstacle(Effect.STAYS_RANDOM, "bottleneck", cause, "let it grow with the width")


def _name_of(call: Call, source: Variable) -> str:
    assert source.law is not None
    piece = source.law.pieces[0]
    what = "a random tensor" if piece.draw.is_initial else "the noise"
    return piece.parameter or f"{what} in {call.submodule or 'the module'}"


def _is_a_matrix(call: Call, source: Variable) -> bool:
    if kind_of(call) == "convolution":
        return source is call.args[1]
    return kind_of(call) in _PRODUCTS and any(source is each for each in call.args[-2:])


class _Causes:
    """The obstacles that arise in a call itself."""

    def __init__(self, growth: Growth) -> None:
        self._growth = growth
        tables = (call.args[0].law for call in growth.graph.calls if is_lookup(call))
        self._looked_up = {piece.draw for law in tables for piece in law.pieces}

    def of(self, call: Call) -> Iterator[Obstacle]:
        random = (source for source in call.sources if source.law)
        for source in sorted(random, key=lambda each: not _is_a_matrix(call, each)):
            yield from self._of_a_random_source(call, source)
        if kind_of(call) in _PRODUCTS and kind_of(call) != "convolution":
            yield from self._of_a_product_of_activities(call)

    def _of_a_random_source(self, call: Call, source: Variable) -> Iterator[Obstacle]:
        assert source.law is not None
        growth, name, piece = self._growth, _name_of(call, source), source.law.pieces[0]
        sums_many, power = growth.fan_in_power(call, source) > 0, growth.gain_power(call, source)
        if _is_a_matrix(call, source):
            with_factors = power + growth.factor_power(call)
            power = min(power, with_factors, key=abs)
        if power > _SLOW:
            is_fixed = abs(power - growth.fan_in_power(call, source)) < 0.01
            kind = f"a fixed standard deviation, {abs(piece.scale):.3g}"
            cause = (
                f"{kind if is_fixed else 'a diverging layer'}: the variance × fan-in of {name} "
                f"grows as N^{power:.2g}"
            )
            yield Obstacle(Effect.NO_LIMIT, "scale", cause, MATCH_WIDTH)
        elif sums_many and piece.draw in self._looked_up and not growth.grows(call):
            if power > _SLOW - 1:
                cause = (
                    f"a diverging layer: the readout is tied to {name}, so the logits of the inputs' "
                    "own tokens grow as √N"
                )
                yield Obstacle(
                    Effect.NO_LIMIT, "tied", cause, "untie it, or leave it out of layers"
                )
        if power < -_SLOW:
            return
        if not growth.grows(call):
            cause = f"{name} gives a fixed number of neurons"
            yield Obstacle(Effect.FEW_NEURONS, "few neurons", cause)
        elif not sums_many and piece.draw.kind == "uniform" and piece.draw.is_initial:
            cause = f"a uniform parameter: {name} is not summed over the width"
            if _is_a_matrix(call, source):
                cause = f"a uniform first layer: {name} has only {fan_in_of(call, source)} inputs"
            remedy = "draw it and its bias with nn.init.normal_"
            yield Obstacle(Effect.NOT_GAUSSIAN, "uniform", cause, remedy)

    def _of_a_product_of_activities(self, call: Call) -> Iterator[Obstacle]:
        """Sums over the width of fixed number stay random under 1/√N, and concentrate under 1/N."""
        growth, (left, right) = self._growth, call.args[-2:]
        if not (left.computed and right.computed) or growth.grows(call):
            return
        power = growth.fan_in_power(call, left)
        if power > 0 and power + growth.factor_power(call) > -0.5:
            place = call.submodule or "the module"
            cause = f"a fixed number of heads: {place} has no more of them at a larger width"
            remedy = "keep the heads' size fixed, as in heads = width // 64"
            yield Obstacle(Effect.STAYS_RANDOM, "heads", cause, remedy)


class _GaussianValues:
    """The variables whose neurons tend to one centred Gaussian law. Any doubt leaves one out."""

    def __init__(self, growth: Growth) -> None:
        self._growth = growth
        self._memories: set[int] = set()
        sizes: dict[object, set[tuple[int, ...]]] = defaultdict(set)
        for call, source in growth.graph.random_sources():
            for piece in source.law.pieces if source.law else ():
                sizes[piece.draw].add((fan_in_of(call, source), *source.law.strides))  # type: ignore[union-attr]
        # A matrix that is also used transposed leaves a term that isn't Gaussian.
        self._used_in_two_ways = {draw for draw, ways in sizes.items() if len(ways) > 1}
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
        return is_normal or growth.gain_power(call, value) < -_SLOW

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
        if kind in _PRODUCTS:
            weights = [each for each in call.sources if each.law and _is_a_matrix(call, each)]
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

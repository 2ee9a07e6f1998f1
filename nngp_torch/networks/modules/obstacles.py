"""What stands between each layer of a module and a Gaussian limit, as far as its graph shows."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto

from .gaussian_values import GaussianValues
from .graph import Call, Variable, kind_of
from .growth import PRODUCTS, SLOW, Growth, is_a_matrix
from .products import fan_in_of, is_lookup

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
    causes, laws = _Causes(growth), GaussianValues(growth)
    for call in (call for call in growth.graph.calls if call.results):
        inherited = [each for source in call.sources for each in obstacles[source.memory].values()]
        has_weights = kind_of(call) in PRODUCTS and any(source.law for source in call.sources)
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
        if is_a_matrix(call, source) and growth.gain_power(call, source) < -SLOW:
            return _name_of(call, source)
    return None


def _as_a_bottleneck(obstacle: Obstacle) -> Obstacle:
    if obstacle.effect is not Effect.FEW_NEURONS:
        return obstacle
    cause = f"a bottleneck: {obstacle.cause}"
    return Obstacle(Effect.STAYS_RANDOM, "bottleneck", cause, "let it grow with the width")


def _name_of(call: Call, source: Variable) -> str:
    piece = source.pieces[0]
    what = "a random tensor" if piece.draw.is_initial else "the noise"
    return piece.parameter or f"{what} in {call.submodule or 'the module'}"


class _Causes:
    """The obstacles that arise in a call itself."""

    def __init__(self, growth: Growth) -> None:
        self._growth = growth
        tables = (call.args[0].law for call in growth.graph.calls if is_lookup(call))
        self._looked_up = {piece.draw for law in tables for piece in law.pieces}

    def of(self, call: Call) -> Iterator[Obstacle]:
        random = (source for source in call.sources if source.law)
        for source in sorted(random, key=lambda each: not is_a_matrix(call, each)):
            yield from self._of_a_random_source(call, source)
        if kind_of(call) in PRODUCTS and kind_of(call) != "convolution":
            yield from self._of_a_product_of_activities(call)

    def _of_a_random_source(self, call: Call, source: Variable) -> Iterator[Obstacle]:
        growth, name, piece = self._growth, _name_of(call, source), source.pieces[0]
        sums_many, power = growth.fan_in_power(call, source) > 0, growth.gain_power(call, source)
        if is_a_matrix(call, source) and abs(power) > SLOW:  # a factor such as 1/√N may cancel it
            power += growth.factor_power(call)
        if power > SLOW:
            is_fixed = (
                abs(growth.gain_power(call, source) - growth.fan_in_power(call, source)) < 0.01
            )
            kind = f"a fixed standard deviation, {abs(piece.scale):.3g}"
            cause = (
                f"{kind if is_fixed else 'a diverging layer'}: the variance × fan-in of {name} "
                f"grows as N^{power:.2g}"
            )
            yield Obstacle(Effect.NO_LIMIT, "scale", cause, MATCH_WIDTH)
        is_a_tied_readout = sums_many and piece.draw in self._looked_up and not growth.grows(call)
        if is_a_tied_readout and power > SLOW - 1:
            cause = (
                f"a diverging layer: the readout is tied to {name}, so the logits of the inputs' "
                "own tokens grow as √N"
            )
            yield Obstacle(Effect.NO_LIMIT, "tied", cause, "untie it, or leave it out of layers")
        if power < -SLOW:
            return
        if not growth.grows(call):
            cause = f"{name} gives a fixed number of neurons"
            yield Obstacle(Effect.FEW_NEURONS, "few neurons", cause)
        elif not sums_many and piece.draw.kind == "uniform" and piece.draw.is_initial:
            cause = f"a uniform parameter: {name} is not summed over the width"
            if is_a_matrix(call, source):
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

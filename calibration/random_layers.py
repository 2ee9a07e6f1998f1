"""Random lists of layers, as a config describes them. Every layer has variances of its own."""

from nngp_torch.options import ACTIVATIONS


def variance(rng):
    return float(f"{10 ** rng.uniform(-1, 2):.3g}")


def one_of(rng, choices):
    return choices[rng.integers(len(choices))]


def weighted(rng, layer="Dense", **arguments):
    bias_var = variance(rng) if rng.random() < 0.3 else 0
    return {"layer": layer, "weight_var": variance(rng), "bias_var": bias_var, **arguments}


def activation(rng):
    return str(rng.choice(ACTIVATIONS))


def block(rng, sites, nesting):
    """From a Gaussian value to a Gaussian value of the same shape, with a formula for its limit."""
    between = [[], [], [{"layer": "Dropout", "rate": 0.2}], ["LayerNorm"], ["RMSNorm"]]
    last = [weighted(rng)]
    if sites:
        last += [weighted(rng, "Conv", padding=one_of(rng, ["zeros", "circular"]))]
        last += [weighted(rng, "Attention", scaling="tied", causal=bool(rng.integers(2)))]
    plain = [activation(rng), *one_of(rng, between), one_of(rng, last)]
    if not nesting:
        return plain
    inner = block(rng, sites, nesting - 1)
    residual = {"layer": "Residual", "branch": inner, "scale": one_of(rng, [0.3, 1])}
    joined = {"layer": "Concat", "branches": [inner, [weighted(rng, ratio=2)]]}
    narrowed = ["Dense"] if plain[-1]["layer"] == "Attention" else []  # which keeps its channels
    return one_of(rng, [plain, ["LayerNorm", *plain], [residual], [joined, *plain, *narrowed]])


def block_without_a_formula(rng, sites):
    choices = [
        ["BatchNorm", activation(rng)],
        [{"layer": "Residual", "branch": [activation(rng)]}],
        [activation(rng), {"layer": "Dropout", "rate": 0.2}, activation(rng)],
    ]
    if sites:
        choices += [
            [activation(rng), {"layer": "MaxPool", "size": 2, "stride": 1}],
            [activation(rng), {"layer": "AvgPool", "size": 2, "stride": 1}, activation(rng)],
            ["LayerNorm", {"layer": "Attention", "head_dim": 2}],
        ]
    return [*one_of(rng, choices), weighted(rng)]


def resizing(rng, sites):
    choices = [
        {"layer": "AvgPool", "size": 2},
        weighted(rng, "Conv", stride=2),
        weighted(rng, "Conv", filter_size=2, padding="valid"),
        weighted(rng, "ConvTranspose", filter_size=2, padding="valid"),
    ]
    if len(sites) == 1:
        choices.append({"layer": "Aggregate", "adjacency": rng.random((3, *sites)).tolist()})
    return one_of(rng, choices)


def layer_list(rng, sites, with_formula):
    """For inputs with these sites, which may be none."""
    layers = [weighted(rng, "Conv" if sites else "Dense"), *block(rng, sites, rng.integers(3))]
    if sites:
        layers.append(resizing(rng, sites))
    if not with_formula:
        layers += block_without_a_formula(rng, sites)
    elif rng.random() < 0.5:
        layers += block(rng, sites, nesting=1)
    layers.append(activation(rng))
    if sites:
        layers.append(one_of(rng, ["Flatten", "GlobalAvgPool"]))
    return [*layers, weighted(rng)]

"""`empirical_ntk` beside the recipes of `torch.func` and the implementations of neural-tangents."""

from dataclasses import replace
from functools import partial

import cases
import numpy as np
import torch
import versus
from cases import CORNER
from timing import best_seconds, figure, table
from torch import func, nn

import nngp_torch as nngp

_LARGEST_JACOBIAN = 2**29  # numbers
_MOST_PASSES = 2**14  # pairs of inputs × outputs; NTK-vector products make a pass for each
WITHOUT_PARAMETERS = {
    "relu": [nn.ReLU()],
    "Flatten": [nn.Flatten()],
    "GlobalAvgPool": [nn.AdaptiveAvgPool2d(1), nn.Flatten()],
}


def _module(case):
    layers, remaining = [], iter(case.parameters())
    for kind in [*case.kinds, "Dense"]:
        if kind in WITHOUT_PARAMETERS:
            layers += WITHOUT_PARAMETERS[kind]
            continue
        weight, bias = map(torch.from_numpy, next(remaining))
        sizes = weight.shape[1], len(weight)
        layers.append(nn.Linear(*sizes) if kind == "Dense" else nn.Conv2d(*sizes, 3, padding=1))
        layers[-1].load_state_dict({"weight": weight, "bias": bias})
    return nn.Sequential(*layers)


def _for_one_input(module):
    parameters = {name: each.detach() for name, each in module.named_parameters()}
    return parameters, lambda given, x: func.functional_call(module, given, x[None])[0]


def jacobian_contraction(module, x):
    parameters, apply = _for_one_input(module)
    jacobians = func.vmap(func.jacrev(apply), (None, 0))(parameters, x).values()
    rows = [each.flatten(1) for each in jacobians]
    return sum(each @ each.T for each in rows) / module[-1].out_features


def ntk_vector_products(module, x):
    parameters, apply = _for_one_input(module)

    def row(one):
        value, pull_back = func.vjp(lambda given: apply(given, one), parameters)

        def for_an_output(unit):
            pushed = func.jvp(
                partial(func.functional_call, module, args=x), (parameters,), pull_back(unit)
            )
            return pushed[1] @ unit

        return func.vmap(for_an_output)(torch.eye(len(value), device=x.device)).mean(0)

    return func.vmap(row, chunk_size=8)(x)


def _timed(function, module, x, settings):
    corner = []

    def call():
        corner[:] = function(module, x)[:CORNER, :CORNER].tolist()

    return {"seconds": best_seconds(call, settings.budget), "corner": corner}


def _row(case, settings):
    module = _module(case).to(settings.device)
    x = torch.from_numpy(case.inputs("float32")).to(settings.device)
    entries = len(x) * case.outputs * sum(each.numel() for each in module.parameters())
    jacobian_fits, has_few_pairs = (
        entries <= _LARGEST_JACOBIAN,
        len(x) ** 2 * case.outputs <= _MOST_PASSES,
    )

    def by_torch(recipe, runs):
        return _timed(recipe, module, x, settings) if runs else None

    def by_neural_tangents(method, runs=True):
        if not runs or settings.device != "cpu":
            return None
        return versus.ask(
            "neural_tangents", "empirical_ntk", replace(case, method=method), settings
        )

    answers = [
        by_torch(jacobian_contraction, jacobian_fits),
        by_torch(ntk_vector_products, has_few_pairs),
        by_neural_tangents("JACOBIAN_CONTRACTION", jacobian_fits),
        by_neural_tangents("NTK_VECTOR_PRODUCTS", has_few_pairs),
        by_neural_tangents("STRUCTURED_DERIVATIVES"),
    ]
    ours = _timed(nngp.empirical_ntk, module, x, settings)

    def agrees(answer):
        return np.allclose(answer["corner"], ours["corner"], 0, 1e-3 * np.max(ours["corner"]))

    times = [figure(each and each["seconds"]) for each in [ours, *answers]]
    return [
        case.name,
        f"{len(x):,}",
        case.outputs,
        *times,
        versus.ratio(ours["seconds"], answers, agrees),
    ]


def empirical_ntk(settings):
    rows = [_row(case, settings) for case in versus.sized(cases.EMPIRICAL, settings)]
    peers = ["func: J", "func: V", "nt: J", "nt: V", "nt: S"]
    return table(["network", "P", "outputs", "ours", *peers, "ratio"], rows)

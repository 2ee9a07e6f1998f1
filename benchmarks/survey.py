"""Calls that have no peer: the statistics, the control variate, hard cases and other functions."""

import time
from functools import partial

import torch
from timing import best_seconds, figure, seconds_for_a_network, table

import nngp_torch as nngp

RELU, TANH = nngp.MLP(4, weight_var=2), nngp.MLP(4, "tanh", weight_var=1.5, bias_var=0.05)


def normals(*shape, device="cpu"):
    generator = torch.Generator().manual_seed(0)
    return torch.randn(shape, generator=generator, dtype=torch.float64).to(device)


def statistics(settings):
    """Networks a second with all of `convergence`'s measurements, and through `estimate`."""
    from nngp_torch.lab.running.setup import Setup

    setup, rows = Setup.of(nngp.lab.compose("widths=[32,256,2048]", "device=cpu")), []
    setup.experiment.prepare()
    for study in setup.studies.values():
        plain = partial(nngp.estimate, setup.job.net, setup.job.inputs(), study.width, device="cpu")
        measured, estimated = (
            seconds_for_a_network(draw, settings.budget)
            for draw in (partial(setup.sampled_tally, study), plain)
        )
        rates = [figure(1 / measured), figure(1 / estimated)]
        rows.append([f"{study.width:,}", *rates, f"{estimated / measured:.2f}×", "0.5×"])
    return table(["N", "`convergence`", "`estimate`", "ratio", "target"], rows)


def control_variate(settings):
    """How much sooner, by the clock, the last layer's worst entry reaches a given error."""
    rows, x, draws = [], normals(8, 64), 64 if settings.quick else 8192
    for activation, target in (("relu", 1000), ("tanh", 300)):
        net, costs = nngp.MLP(3, activation), []
        for steady in (False, True):
            options = {"control_variate": steady, "device": settings.device}
            call = partial(nngp.estimate, net, x, 1024, draws, **options)
            costs.append(best_seconds(call, settings.budget) * call().stderr[-1].max().item() ** 2)
        rows.append([activation, f"{figure(costs[0] / costs[1])}×", f"{target:,}×"])
    return table(["activation", "sooner", "target"], rows)


def _seconds(call):
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def _seconds_to_analyse(*overrides):
    """Of an experiment's theory and analysis, without its sampling."""
    from nngp_torch.lab.running.setup import Setup

    setup = Setup.of(nngp.lab.compose(*overrides, "draws=200", "device=cpu"))
    seconds = _seconds(setup.experiment.prepare)
    tallies = {key: setup.sampled_tally(study, 200) for key, study in setup.studies.items()}
    return seconds + _seconds(lambda: setup.experiment.analyse(tallies))


def cliffs(settings):
    """Each is timed once, since a second call could reuse the first one's integrals."""
    points, scale, depth = (3, 2, 2) if settings.quick else (300, 1200, 30)
    elu, sine = nngp.MLP(40, "elu", bias_var=0.1), nngp.MLP(3, "sin", weight_var=2)
    line = torch.linspace(-1, 1, 9, dtype=torch.float64)[:, None]
    for activation in ("softplus", "cos"):  # loads the compiled code
        nngp.kernel(nngp.MLP(2, activation), normals(300, 64))
    deep_tanh = ["network.activation=tanh", f"network.depth={depth}"]
    rows = [
        [
            '`kernel(MLP(40, "elu", bias_var=0.1), x)`, P = 300',
            _seconds(lambda: nngp.kernel(elu, normals(points, 64))),
            1,
        ],
        [
            '`kernel(MLP(3, "sin", weight_var=2), 1200 * x)`, 9 inputs in [−1, 1]',
            _seconds(lambda: nngp.kernel(sine, scale * line)),
            0.1,
        ],
    ]
    for variances in (["weight_var=0.1", "bias_var=5"], ["weight_var=5", "bias_var=0.1"]):
        seconds = _seconds_to_analyse(*deep_tanh, *(f"network.{each}" for each in variances))
        rows.append([f"`convergence`'s analysis: tanh, L = 30, {', '.join(variances)}", seconds, 2])
    return table(["call", "seconds", "target"], [[a, figure(b), c] for a, b, c in rows])


def _calls(device):
    """name: (what grows, its size, the call at a size)."""
    at, one = partial(normals, device=device), [[1.0]]

    def estimate(net, shape=(8, 64), **options):
        return (
            "draws",
            500,
            lambda s: nngp.estimate(net, at(*shape), 256, s, device=device, **options),
        )

    def predict(function, **options):
        return (
            "P",
            200,
            lambda s: function(RELU, at(s, 64), at(s, 10), at(100 + s, 64)[s:], **options),
        )

    return {
        "estimate, tanh": estimate(TANH),
        "estimate, float64": estimate(RELU, dtype="float64"),
        "estimate, singular inputs": estimate(nngp.MLP(4, "identity"), (8, 2)),
        "estimate, orthogonal weights": estimate(RELU.replace(weights="orthogonal")),
        "estimate, ResNet": estimate(nngp.ResNet(10)),
        "estimate, RNN of 8 steps": estimate(nngp.RNN(), (4, 8, 8)),
        "sample": ("draws", 2000, lambda s: nngp.sample(RELU, at(8, 64), 256, s, device=device)),
        "tail": ("draws", 5000, lambda s: nngp.tail(RELU, one, 256, 4.0, draws=s, device=device)),
        "kernels, tanh, P = 8": ("depth", 100, lambda s: nngp.kernels(TANH.replace(depth=s), at(8, 64))),
        "kernel, with its gradient": ("P", 200, lambda s: nngp.kernel(RELU, at(s, 64).requires_grad_()).sum().backward()),
        "time_kernels, P = 8": ("steps", 20, lambda s: nngp.time_kernels(nngp.RNN(), at(8, s, 4))),
        "posterior": predict(nngp.posterior, noise_var=0.01),
        "gradient_flow": predict(nngp.gradient_flow, time=10.0),
        "phases, tanh": ("cells", 250, lambda s: nngp.phases("tanh", torch.linspace(0.1, 4, s), 0.05)),
        "corrections, tanh": ("P", 20, lambda s: nngp.corrections(TANH, at(s, 64))),
        "saddle": ("depth", 1, lambda s: nngp.saddle(RELU.replace(depth=s), one, 1.0)),
    }  # fmt: skip


def functions(settings):
    rows = []
    for name, (grows, size, call) in _calls(settings.device).items():
        small = best_seconds(partial(call, size), settings.budget / 5)
        large = None if settings.quick else _seconds(partial(call, 10 * size))
        rows.append([name, f"{grows} {size:,}", figure(small), figure(large)])
    return table(["call", "size", "seconds", "at 10×"], rows)

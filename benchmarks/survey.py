"""Every public function and every experiment: time, floor, peak memory and growth."""

import json
import multiprocessing
import resource
import subprocess
import sys
import tempfile
import time
from functools import cache
from importlib.resources import files
from pathlib import Path

import torch
from timing import best_seconds, table

import nngp_torch as nngp

RSS_UNIT = 1 if sys.platform == "darwin" else 1024  # bytes in a unit of ru_maxrss
RELU, TANH = nngp.MLP(4, weight_var=2), nngp.MLP(4, "tanh", weight_var=1.5, bias_var=0.05)


def x(*shape, device):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0), dtype=torch.float64).to(
        device
    )


def pairs(points, depth=4):
    return depth * points * (points + 1) // 2


def module(width):
    return torch.nn.Sequential(
        torch.nn.Linear(64, width), torch.nn.ReLU(), torch.nn.Linear(width, width), torch.nn.ReLU()
    )


def cases(d):
    """name: (what grows, its size, the call at a size, the floor's (normals, arccosines, flops))."""

    def at(*shape):
        return x(*shape, device=d)

    def estimate(net, inputs, width, draws, **options):
        return nngp.estimate(net, inputs, width, draws, device=d, **options)

    def gradient(points):
        nngp.kernel(RELU, at(points, 64).requires_grad_()).sum().backward()

    def predict(function, points, **options):
        return function(
            RELU, at(points, 64), at(points, 10), at(100 + points, 64)[points:], **options
        )

    def drawn(n, p, draws, depth=4):
        return depth * n * p * draws, 0, 4 * depth * n * p * p * draws

    one = [[1.0]]
    return {
        "estimate, P = 1, N = 2": ("draws", 10**5, lambda s: estimate(RELU, one, 2, s), lambda s: drawn(2, 1, s)),
        "estimate, P = 4": ("N", 10**5, lambda s: estimate(RELU, at(4, 64), s, 8), lambda s: drawn(s, 4, 8)),
        "estimate, N = 2,048": ("P", 200, lambda s: estimate(RELU, at(s, 64), 2048, 2), lambda s: drawn(2048, s, 2)),
        "estimate, P = 8, N = 256": ("depth", 100, lambda s: estimate(RELU.replace(depth=s), at(8, 64), 256, 200), lambda s: drawn(256, 8, 200, s)),
        "estimate, tanh": ("draws", 2000, lambda s: estimate(TANH, at(8, 64), 256, s), lambda s: drawn(256, 8, s)),
        "estimate, float64": ("draws", 1000, lambda s: estimate(RELU, at(8, 64), 256, s, dtype="float64"), lambda s: drawn(256, 8, s)),
        "estimate, singular inputs": ("draws", 1000, lambda s: estimate(nngp.MLP(4, "identity"), at(8, 2), 256, s), lambda s: drawn(256, 8, s)),
        "estimate, ConvNet": ("draws", 100, lambda s: estimate(nngp.ConvNet(), at(4, 1, 8, 8), 64, s), lambda s: drawn(64, 256, s, 1)),
        "estimate, ResNet": ("depth", 100, lambda s: estimate(nngp.ResNet(s, 0.03), at(8, 64), 256, 200), lambda s: drawn(256, 8, 200, s)),
        "estimate, RNN": ("N", 400, lambda s: estimate(nngp.RNN(), at(4, 8, 8), s, 200), lambda s: drawn(s, 4, 200, 16)),
        "estimate, FromModule": ("draws", 200, lambda s: estimate(nngp.FromModule(module, ["1", "3"]), at(8, 64), 128, s), lambda s: (192 * 128 * s, 0, 0)),
        "sample": ("draws", 2000, lambda s: nngp.sample(RELU, at(8, 64), 256, s, device=d), lambda s: drawn(256, 8, s)),
        "kernels, P = 1": ("depth", 1, lambda s: nngp.kernels(RELU.replace(depth=s), one), lambda s: (0, s, 0)),
        "kernels, P = 8": ("depth", 100, lambda s: nngp.kernels(RELU.replace(depth=s), at(8, 64)), lambda s: (0, pairs(8, s), 0)),
        "kernels, tanh, P = 8": ("depth", 100, lambda s: nngp.kernels(TANH.replace(depth=s), at(8, 64)), lambda s: (0, pairs(8, s), 0)),
        "kernel": ("P", 200, lambda s: nngp.kernel(RELU, at(s, 64)), lambda s: (0, pairs(s), 0)),
        "kernel, tanh": ("P", 200, lambda s: nngp.kernel(TANH, at(s, 64)), lambda s: (0, pairs(s), 0)),
        "kernel, hardtanh": ("P", 200, lambda s: nngp.kernel(TANH.replace(activation="hardtanh"), at(s, 64)), lambda s: (0, pairs(s), 0)),
        "kernel, equal norms, P = 2,000": ("depth", 100, lambda s: nngp.kernel(RELU.replace(depth=s), at(2000, 64).sign()), lambda s: (0, pairs(2000, 1), 0)),
        "kernel, with its gradient": ("P", 200, gradient, lambda s: (0, 2 * pairs(s), 0)),
        "ntk": ("P", 200, lambda s: nngp.ntk(RELU, at(s, 64)), lambda s: (0, pairs(s), 0)),
        "time_kernels, P = 8": ("steps", 20, lambda s: nngp.time_kernels(nngp.RNN(), at(8, s, 4)), lambda s: (0, pairs(8 * s, 1), 0)),
        "posterior": ("P", 200, lambda s: predict(nngp.posterior, s, noise_var=0.01), lambda s: (0, pairs(s), 2 * s**3 / 3)),
        "gradient_flow": ("P", 200, lambda s: predict(nngp.gradient_flow, s, time=10.0), lambda s: (0, pairs(s), 8 * s**3)),
        "phases, tanh": ("cells", 250, lambda s: nngp.phases("tanh", torch.linspace(0.1, 4, s), 0.05), lambda s: (0, 300 * s, 0)),
        "critical_weight_var, tanh": ("cells", 50, lambda s: nngp.critical_weight_var("tanh", torch.linspace(0, 1, s)), lambda s: (0, 300 * s, 0)),
        "corrections, tanh": ("P", 50, lambda s: nngp.corrections(TANH, at(s, 64)), lambda s: (0, 37 * pairs(s), 0)),
        "corrections, covariance, P = 8": ("depth", 1, lambda s: nngp.corrections(TANH.replace(depth=s), at(8, 64), True), lambda s: (0, 2**22 * s, 0)),
        "exact_prior, N = 100": ("depth", 5, lambda s: nngp.exact_prior(RELU.replace(depth=s), one, 100).pdf(torch.linspace(0.1, 20, 200)), lambda s: (0, 10**5, 0)),
        "action and log_single_site": ("depth", 2, lambda s: nngp.action(TANH.replace(depth=s), one, torch.ones(s, 1, 1) / 2, torch.ones(s, 1, 1)), lambda s: (0, 300 * s, 0)),
        "saddle": ("depth", 2, lambda s: nngp.saddle(RELU.replace(depth=s), one, 1.0), lambda s: (0, 300 * s, 0)),
        "fluctuations": ("depth", 2, lambda s: nngp.fluctuations(TANH.replace(depth=s), one), lambda s: (0, 300 * s, 0)),
        "rate": ("depth", 1, lambda s: nngp.rate(RELU.replace(depth=s), one, 0.1), lambda s: (0, 300 * s, 0)),
        "tail, N = 256": ("draws", 10**4, lambda s: nngp.tail(RELU.replace(depth=3), one, 256, 10.0, draws=s, device=d), lambda s: drawn(256, 1, s, 3)),
    }  # fmt: skip


@cache
def unit_seconds(device):
    """One normal, one float64 arccosine and one float32 flop in plain torch, on all cores."""
    single = torch.empty(2**20, device=device)
    double, square = single.double().uniform_(), single.view(1024, -1).clone().normal_()
    cores = torch.get_num_threads() if device == "cpu" else 1  # normal_ uses one of them
    works = (
        (single.normal_, 2**20 * cores),
        (double.acos, 2**20),
        (lambda: square @ square, 2**31),
    )
    return [
        best_seconds(lambda work=work: work().flatten()[0].item(), 0.3) / count
        for work, count in works
    ]


def measured(name, size, device):
    call = cases(device)[name][2]
    began = time.perf_counter()
    call(size)
    seconds = time.perf_counter() - began
    if seconds < 1.5:
        seconds = best_seconds(lambda: call(size), 0.3)
    host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * RSS_UNIT
    return seconds, host if device == "cpu" else torch.cuda.max_memory_allocated()


def functions(device):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["survey"])
    rows = []
    with context.Pool(1, maxtasksperchild=1) as pool:  # a fresh process for each peak
        for name, (grows, size, _, counts) in cases(device).items():
            (small, low), (large, high) = (
                pool.apply(measured, (name, s, device)) for s in (size, 10 * size)
            )
            floor = sum(
                count * unit for count, unit in zip(counts(10 * size), unit_seconds(device))
            )
            times = [f"{small:.2g}", f"{large:.2g}", f"{floor:.1g}"]
            rows.append(
                [name, f"{grows} {size:,}", *times, f"{low / 1e6:,.0f}", f"{high / 1e6:,.0f}"]
            )
    headings = ["call", "size", "seconds", "at 10×", "its floor", "peak MB", "at 10×"]
    table("Functions, at a size and at ten times that size", headings, rows)


def process(command):
    """Seconds and peak megabytes, from a small go-between: a child inherits its parent's peak."""
    script = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], capture_output=True)
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
    seconds, peak = subprocess.check_output([sys.executable, "-c", script, *command]).split()
    return [f"{float(seconds):.1f}", f"{int(peak) * RSS_UNIT / 1e6:,.0f}"]


def commands(device):
    nngp_command = Path(sys.executable).with_name("nngp")
    rows = [["`import torch`, the floor", *process([sys.executable, "-c", "import torch"]), "", ""]]
    rows += [
        [f"`nngp {each}`", *process([nngp_command, each]), "", ""]
        for each in ("--help", "network.depth=0")
    ]
    choices = [
        f"experiment={Path(f.name).stem}" for f in (files("nngp_configs") / "experiment").iterdir()
    ]
    for choice in [*sorted(choices), "network=conv", "network=resnet", "network=rnn"]:
        with tempfile.TemporaryDirectory() as folder:
            command = [nngp_command, choice, f"device={device}"]
            default = process([*command, f"out={folder}/default"])
            draws = json.loads(Path(folder, "default", "summary.json").read_text())["config"][
                "draws"
            ]
            rows.append(
                [
                    f"`nngp {choice}`",
                    *default,
                    *process([*command, f"draws={draws // 10}", f"out={folder}/tenth"]),
                ]
            )
    table(
        "Commands", ["command", "seconds", "peak MB", "with a tenth of the draws", "peak MB"], rows
    )

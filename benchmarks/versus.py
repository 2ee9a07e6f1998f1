"""Ours beside the peers, in one run. Each row also checks that they compute the same kernel."""

import json
import math
import subprocess
import venv
from dataclasses import asdict
from functools import cache
from pathlib import Path

import cases
import numpy as np
import peer_torch
import torch
from cases import CORNER
from timing import best_seconds, figure, seconds_for_a_network, table

import nngp_torch as nngp

HERE = Path(__file__).parent
# The pip calls for each peer's environment. neural-tangents needs an older JAX than the current one.
ENVIRONMENTS = {
    "jax": [["jax"]],
    "neural_tangents": [
        ["jax==0.4.30", "jaxlib==0.4.30", "numpy<2", "scipy<1.14", "frozendict"],
        ["--no-deps", "neural-tangents==0.6.5"],
    ],
}
DIFFERS = "the results differ"
WITHOUT_A_FORMULA, SAMPLED_LIMIT_ERROR = ("MaxPool", "BatchNorm", "Attention"), 0.02


@cache
def _process_of(peer):
    """One for the whole run; it ends when we do."""
    folder = HERE.parent / ".peers" / peer
    if not (folder / "installed").exists():
        venv.create(folder, with_pip=True)
        for packages in ENVIRONMENTS[peer]:
            subprocess.run([folder / "bin" / "pip", "-q", "install", *packages], check=True)
        (folder / "installed").touch()
    command = [folder / "bin" / "python", HERE / "peer_jax.py", peer]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def ask(peer, task, case, settings):
    """Its seconds and a corner of its last kernel; None if it lacks a layer."""
    process = _process_of(peer)
    request = json.dumps([task, asdict(case), settings.budget], default=np.ndarray.tolist)
    print(request, file=process.stdin, flush=True)
    return json.loads(process.stdout.readline())


def _our_layer(layer):
    if isinstance(layer, str):
        return layer
    kind, given = layer[0], dict(layer[1])
    branches = [[_our_layer(each) for each in branch] for branch in given.pop("branches", [])]
    return getattr(nngp.layers, kind)(*branches, **given)


def network(case):
    return nngp.Sequential(*map(_our_layer, case.layers))


def ratio(ours, answers, agrees):
    answers = [each for each in answers if each]
    if not all(map(agrees, answers)):
        return DIFFERS
    return f"{figure(min(each['seconds'] for each in answers) / ours)}×" if answers else ""


def _target(case, settings):
    if settings.device != "cpu":
        return case.gpu_target
    return f"{case.target:,}×" if case.target else ""


def _sampling_row(case, jax_peers, settings):
    net, x, results = network(case), case.inputs(), []
    answers = [peer_torch.sampling(case, net, settings)]
    backward = case.get == "ntk"
    task = "sampled_ntk" if backward else "sampling"
    answers += [ask(peer, task, case, settings) for peer in jax_peers]
    options = {
        "method": case.method,
        "layers": -1 if case.last_only else None,
        "backward": backward,
    }

    def draw(count):
        results[:] = [nngp.estimate(net, x, case.width, count, device=settings.device, **options)]

    def agrees(answer):
        (result,) = results
        last = (
            (result.ntk.mean, result.ntk.stderr)
            if backward
            else (result.mean[-1], result.stderr[-1])
        )
        mean, error = (each[:CORNER, :CORNER].numpy() for each in last)
        error_of_both = error * math.sqrt(1 + result.draws / answer["draws"])
        return (abs(mean - answer["corner"]) < 6 * error_of_both).all()

    ours = seconds_for_a_network(draw, settings.budget)
    rates = [figure(1 / ours), *(figure(each and 1 / each["seconds"]) for each in answers)]
    return [*rates, ratio(ours, answers, agrees)]


def _kernel_row(case, peers, settings):
    net, x, corner = network(case), torch.from_numpy(case.inputs()).to(settings.device), []
    answers = [ask(peer, "kernel", case, settings) for peer in peers]

    def call():
        if case.name in WITHOUT_A_FORMULA:
            error = 0.1 if settings.quick else SAMPLED_LIMIT_ERROR
            limit = nngp.estimate(net, x, math.inf, device=x.device, target_error=error).mean[-1]
        else:
            limit = (nngp.ntk if case.get == "ntk" else nngp.kernel)(net, x)
        corner[:] = limit[:CORNER, :CORNER].tolist()

    def agrees(answer):
        # neural-tangents' quadrature for tanh is coarse, and its NTK loses half the digits at ρ = 1.
        tolerance = 1e-3 if "tanh" in case.kinds else 1e-6
        return np.allclose(answer["corner"], corner, rtol=0, atol=tolerance * np.max(corner))

    ours = best_seconds(call, settings.budget)
    times = [figure(ours), *(figure(each and each["seconds"]) for each in answers)]
    return [*times, ratio(ours, answers, agrees)]


def sized(every_case, settings):
    return [case.tiny() if settings.quick else case for case in every_case]


def _on_the_cpu(peers, settings):
    """The JAX peers are installed for the CPU alone."""
    return peers if settings.device == "cpu" else []


def sampling(settings):
    return _sampling_table(cases.SAMPLING, ["jax", "neural_tangents"], settings)


def sampled_ntk(settings):
    return _sampling_table(cases.SAMPLED_NTK, ["neural_tangents"], settings)


def _sampling_table(every_case, jax_peers, settings):
    peers, rows = _on_the_cpu(jax_peers, settings), []
    for case in sized(every_case, settings):
        job = [case.name, f"{case.width:,}", f"{case.shape[0]:,}"]
        rows.append([*job, *_sampling_row(case, peers, settings), _target(case, settings)])
    return table(["network", "N", "P", "ours", "torch", *peers, "ratio", "target"], rows)


def kernels(settings):
    peers, rows = _on_the_cpu(["neural_tangents"], settings), []
    for case in sized(cases.KERNELS, settings):
        job = [case.name, f"{case.shape[0]:,}"]
        rows.append([*job, *_kernel_row(case, peers, settings), _target(case, settings)])
    return table(["kernel", "P", "ours", *peers, "ratio", "target"], rows)


def layer_sampling(settings):
    peers = _on_the_cpu(["neural_tangents"], settings)
    every_case = sized(cases.LAYER_SAMPLING, settings)
    rows = [[case.name, *_sampling_row(case, peers, settings)] for case in every_case]
    return table(["layer", "ours", "torch", *peers, "ratio"], rows)


def layer_kernels(settings):
    peers, rows = _on_the_cpu(["neural_tangents"], settings), []
    for case in sized(cases.LAYER_KERNELS, settings):
        if case.name in WITHOUT_A_FORMULA:
            rows.append([f"{case.name}, sampled", *_kernel_row(case.tiny(), peers, settings)])
        else:
            rows.append([case.name, *_kernel_row(case, peers, settings)])
    return table(["layer", "ours", *peers, "ratio"], rows)

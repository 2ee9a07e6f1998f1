"""The sampling and kernel tables: ours beside the peers, in one run."""

import json
import os
import subprocess
import sys
import venv
from pathlib import Path

import torch
from peers import DEPTH, KERNEL_DEPTH, images, inputs
from timing import best_seconds, table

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
# (N, P, method, target ratio to the fastest peer)
SAMPLING = [
    (64, 4, "auto", 25),
    (256, 8, "auto", 50),
    (1024, 8, "auto", 150),
    (4096, 8, "auto", 1000),
    (512, 256, "auto", 1.5),
    (1024, 8, "weights", 1.5),
    (8, 4, "auto", 2),
    (128, 1000, "auto", 2),
]
# (case, target ratio to neural-tangents)
KERNELS = [
    ({"activation": "relu", "points": 4096}, 7),
    ({"activation": "erf", "points": 4096}, 5),
    ({"activation": "gelu", "points": 4096}, 4),
    ({"activation": "tanh", "points": 512}, 100),
    ({"activation": "relu", "points": 256, "readout": "flatten"}, 3),
    ({"activation": "relu", "points": 12, "readout": "average"}, 3),
    ({"activation": "relu", "points": 4096, "get": "ntk"}, 2),
]


def python_of(peer):
    if peer not in ENVIRONMENTS:
        return sys.executable
    folder = HERE.parent / ".peers" / peer
    if not (folder / "installed").exists():
        venv.create(folder, with_pip=True)
        for packages in ENVIRONMENTS[peer]:
            subprocess.run([folder / "bin" / "pip", "-q", "install", *packages], check=True)
        (folder / "installed").touch()
    return folder / "bin" / "python"


def peer_seconds(peer, task, case):
    environment = os.environ | {"JAX_ENABLE_X64": str(int(task == "kernel"))}
    command = [python_of(peer), HERE / "peers.py", peer, task, json.dumps(case)]
    return json.loads(subprocess.check_output(command, env=environment))


def seconds_for_a_network(width, points, method, device):
    net, x = nngp.MLP(DEPTH), inputs(points)

    def call(draws):
        return lambda: nngp.estimate(net, x, width, draws, method=method, device=device)

    draws = 32
    while best_seconds(call(draws), budget=0) < 0.4:
        draws *= 2
    return best_seconds(call(draws), budget=4) / draws


def sampling(device):
    on_gpu = device != "cpu"
    names = ["torch"] if on_gpu else ["torch", "jax", "neural_tangents"]
    rows = []
    for width, points, method, target in SAMPLING:
        case = {"width": width, "points": points} | ({"device": device} if on_gpu else {})
        theirs = [peer_seconds(name, "sampling", case) for name in names]
        ours = seconds_for_a_network(width, points, method, device)
        rates = [f"{1 / seconds:,.{int(seconds > 0.1)}f}" for seconds in (ours, *theirs)]
        ratios = [f"{min(theirs) / ours:,.1f}×", "" if on_gpu else f"{target:,}×"]
        rows.append([width, points, method, *rates, *ratios])
    table("Networks a second", ["N", "P", "method", "ours", *names, "ratio", "target"], rows)


def seconds_for_a_kernel(device, activation, points, readout=None, get="nngp"):
    net = nngp.ConvNet(4, readout=readout) if readout else nngp.MLP(KERNEL_DEPTH, activation)
    x = torch.from_numpy(images(points) if readout else inputs(points, "float64")).to(device)
    function = nngp.ntk if get == "ntk" else nngp.kernel
    return best_seconds(lambda: function(net, x)[0, 0].item(), budget=3)


def kernels(device):
    rows = []
    for case, target in KERNELS:
        tangents, by_hand = (
            peer_seconds(name, "kernel", case) for name in ("neural_tangents", "jax")
        )
        ours = seconds_for_a_kernel(device, **case)
        name = " ".join(str(value) for key, value in case.items() if key != "points")
        times = [f"{seconds:.3g}" if seconds else "" for seconds in (ours, tangents, by_hand)]
        rows.append([name, case["points"], *times, f"{tangents / ours:.1f}×", f"{target}×"])
    table(
        "Seconds for a kernel",
        ["kernel", "P", "ours", "neural_tangents", "jax", "ratio", "target"],
        rows,
    )


def control_variate(device):
    """How much sooner, by the clock, the last layer's worst entry reaches a given error."""
    rows, x = [], inputs(8)
    for activation, target in (("relu", 1000), ("tanh", 300)):
        net, costs = nngp.MLP(3, activation), []
        for steady in (False, True):

            def call(net=net, steady=steady):
                return nngp.estimate(net, x, 1024, 8192, control_variate=steady, device=device)

            costs.append(best_seconds(call) * call().stderr[-1].max().item() ** 2)
        rows.append([activation, f"{costs[0] / costs[1]:,.0f}×", f"{target:,}×"])
    table("Control variate against plain averaging", ["activation", "sooner", "target"], rows)

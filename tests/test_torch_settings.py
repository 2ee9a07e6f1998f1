import dataclasses
import inspect
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from conftest import ROOT, f64, normal_inputs
from torch import nn

import nngp_torch as nngp
from nngp_torch import workers


def smooth():
    return nngp.MLP(2, "gelu", weight_var=f64(1.5), bias_var=0.1)


def own():
    gain = f64(0.7)
    return nngp.MLP(2, [lambda h: torch.tanh(gain * h), nn.PReLU(init=0.2)], bias_var=0.1)


def module():
    def build(width):
        return nn.Sequential(nn.Linear(4, width), nn.Tanh())

    return nngp.FromModule(build, ["1"])


def trained():
    with torch.random.fork_rng([]), torch.inference_mode(False):
        torch.default_generator.manual_seed(0)
        return nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 2))


def x(points=3):
    return normal_inputs(points, 4)


def observe(chunk):
    return {"square": chunk.h[1].float().mT @ chunk.h[1].float()}


# Networks and inputs are made inside each call, and so in the mode under test.
CALLS = {
    "entry_sizes": lambda: nngp.entry_sizes(x() @ x().T),
    "kernel": lambda: [nngp.kernel(net, x(), x(2), readout=True) for net in (smooth(), own())],
    "kernels": lambda: nngp.kernels(nngp.ConvNet(), x(8).view(2, 1, 4, 4).float()),
    "ntk": lambda: [nngp.ntk(net, x()) for net in (smooth(), own())],
    "empirical_ntk": lambda: nngp.empirical_ntk(trained(), x().float()),
    "backward_kernels": lambda: [nngp.backward_kernels(net, x()) for net in (smooth(), own())],
    "posterior": lambda: nngp.posterior(smooth(), x(), x()[:, 0], 2 * x(), f64(0.1)),
    "gradient_flow": lambda: nngp.gradient_flow(own(), x(), x(), 2 * x(), f64([1, 10])),
    "time_kernels": lambda: nngp.time_kernels(nngp.RNN(), x(4).view(2, 2, 4)),
    "phases": lambda: nngp.phases("erf", f64([0.5, 3]), 0.1),
    "critical_weight_var": lambda: nngp.critical_weight_var("erf", f64([0, 0.1])),
    "corrections": lambda: nngp.corrections(smooth(), x(2)),
    "exact_prior": lambda: nngp.exact_prior(nngp.MLP(2), x(1), 8).cdf(f64([-1, 0.5])),
    "log_single_site": lambda: nngp.log_single_site("tanh", f64([[1]]), f64([[0.2]]), f64([0.3])),
    "action": lambda: nngp.action(nngp.MLP(1), x(1), f64([[[1]]]), f64([[[0.1]]])),
    "saddle": lambda: nngp.saddle(nngp.MLP(2), x(1), f64([0.5])),
    "rate": lambda: nngp.rate(nngp.MLP(2), x(1), f64([[0.7]])),
    "fluctuations": lambda: nngp.fluctuations(smooth(), x(1)),
    "tail": lambda: nngp.tail(nngp.MLP(1), x(1), 16, 2.0, draws=500),
    "sample": lambda: [nngp.sample(net, x(), 8, 10) for net in (own(), module())],
    "estimate": lambda: [
        (each := nngp.estimate(smooth(), x(), 8, 20, 0, observe, control_variate=True)).mean,
        each.observed["square"].mean,
    ],
    "leaky_relu": lambda: nngp.leaky_relu(0.3).derivative(x()),
}
MODES = {
    "inference_mode": torch.inference_mode,
    "no_grad": torch.no_grad,
    "autocast": lambda: torch.autocast("cpu"),
}


def read(getter):
    try:
        return getter()
    except RuntimeError:  # torch refuses some mixtures of its old and new settings
        return "refused"


def legacy_precisions():
    return [
        read(lambda: torch.backends.cudnn.allow_tf32),
        read(lambda: torch.backends.cuda.matmul.allow_tf32),
        read(torch.get_float32_matmul_precision),
    ]


def precisions():
    """Under each value of the generic setting, which shows the ones that inherit it."""
    known, found = torch.backends, []
    parts = [known.cuda.matmul, known.cudnn, known.cudnn.conv, known.cudnn.rnn]
    parts += [known.mkldnn, known.mkldnn.matmul, known.mkldnn.conv, known.mkldnn.rnn]
    for generic in ("none", "ieee", "tf32", known.fp32_precision):
        known.fp32_precision = generic
        found.append([generic, *(part.fp32_precision for part in parts), *legacy_precisions()])
    return found


def settings():
    return [
        torch.get_num_threads(),
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        torch.is_autocast_enabled("cpu"),
        torch.get_default_dtype(),
        torch.get_default_device(),
        torch.get_rng_state().tolist(),
        precisions(),
    ]


def test_every_public_function_is_listed():
    functions = {name for name in nngp.__all__ if inspect.isfunction(getattr(nngp, name))}
    only_describe_networks = {"as_law", "as_mlp", "dense_chain"}
    assert functions - only_describe_networks == set(CALLS)


def numbers(result):
    if isinstance(result, list):
        return [numbers(each) for each in result]
    return vars(result) if dataclasses.is_dataclass(result) else result


@pytest.mark.parametrize("name", CALLS)
def test_modes_change_nothing_and_are_left_alone(name):
    results = []
    for mode in (*MODES.values(), torch.enable_grad):
        with mode():
            before = settings()
            results.append(numbers(CALLS[name]()))
            assert settings() == before
    for result in results[:-1]:
        torch.testing.assert_close(result, results[-1], rtol=0, atol=0)


def check_precision_settings():
    """Each setting adds to the ones before it."""
    known, inside = torch.backends, []

    def look(chunk):
        inside.append([known.cuda.matmul.fp32_precision, known.mkldnn.matmul.fp32_precision])
        inside.append(legacy_precisions())
        return chunk.kernels

    for change in (
        lambda: None,
        lambda: setattr(known, "fp32_precision", "tf32"),
        lambda: setattr(known.cuda.matmul, "fp32_precision", "tf32"),
        lambda: setattr(known, "fp32_precision", "none"),
        lambda: torch.set_float32_matmul_precision("medium"),
        lambda: setattr(known.cuda.matmul, "allow_tf32", True),
        lambda: torch.set_num_threads(3),
    ):
        change()
        before = settings()
        nngp.estimate(smooth(), x(), 8, 4, observe=look)
        with pytest.raises(ZeroDivisionError):
            nngp.estimate(module(), x(), 8, 4, observe=lambda chunk: 1 / 0)
        assert settings() == before
        assert set(inside[-2]) <= {"none", "ieee"}
        assert inside[-1] == [True, False, "highest"]


def test_precision_settings_return_exactly():
    # In a process of its own, since torch's initial settings can't be set again.
    script = "import test_torch_settings as t; t.check_precision_settings()"
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT / "tests")


def test_workers_take_the_callers_cuda_device_and_stream(monkeypatch):
    stream, taken = SimpleNamespace(device=torch.device("cuda", 1)), []
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: stream)
    monkeypatch.setattr(torch.cuda, "set_device", taken.append)
    monkeypatch.setattr(torch.cuda, "set_stream", taken.append)
    workers.run_in_order(abs, [1], lambda _: None, torch.device("cpu"))
    assert taken == [stream.device, stream]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_side_stream_and_cuda_autocast():
    stream, seen = torch.cuda.Stream(), []

    def look(chunk):
        seen.append((torch.cuda.current_stream(), torch.is_autocast_enabled("cuda")))
        return chunk.kernels

    plain = nngp.estimate(smooth(), x(), 32, 100, observe=lambda chunk: chunk.kernels)
    with torch.cuda.stream(stream), torch.autocast("cuda"):
        found = nngp.estimate(smooth(), x(), 32, 100, observe=look)
    assert torch.equal(found.mean, plain.mean)
    assert all(each == (stream, False) for each in seen)
